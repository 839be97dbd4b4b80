"""The product's logger. Users' text in a record never acts on a terminal."""

import logging

from fedboost.base.errors import printable

log = logging.getLogger("fedboost")


def _make_printable(record: logging.LogRecord) -> bool:
    record.msg = printable(record.getMessage())
    record.args = ()
    return True


log.addFilter(_make_printable)
