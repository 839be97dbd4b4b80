"""The product's logger. Users' text in a record never acts on a terminal."""

import logging

from fedboost.base.errors import printable

log = logging.getLogger("fedboost")


def _as_text(record: logging.LogRecord) -> bool:
    record.msg, record.args = printable(record.getMessage()), ()
    return True


log.addFilter(_as_text)
