"""Every question that a client answers. A new one is a subclass of `Query` in this folder."""

import pkgutil
from importlib import import_module
from typing import Any

from fedboost.protocol.query import QUERIES, Query


def all_queries() -> list[type[Query[Any]]]:
    """Return the queries of this folder, and any others that the program has defined."""
    for module in pkgutil.iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
    return list(QUERIES.values())
