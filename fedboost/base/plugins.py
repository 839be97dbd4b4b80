"""Importing the user's own code, by the name that a flag or a site's config gives."""

import importlib
import sys
from functools import reduce
from pathlib import Path
from typing import Any

from fedboost.base.errors import FedBoostError


def import_named(reference: str) -> Any:
    """Import `module:function`, or just `module`. The working directory is searched too."""
    module, _, attribute = (part.strip() for part in reference.partition(":"))
    if not all(part.isidentifier() for part in module.split(".")) or module.endswith(".py"):
        raise FedBoostError(
            f"{reference!r} is not module:function; for load() in my/data.py, write my.data:load"
        )
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    importlib.invalidate_caches()
    try:
        found = importlib.import_module(module)
    except Exception as error:
        # The module may be there, and lack something that it imports itself.
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            raise FedBoostError(
                f"{reference}: no module {module!r} is installed or in {Path.cwd()}"
            ) from None
        raise FedBoostError(f"{reference}: importing it raised {error!r}") from error
    try:
        return reduce(getattr, attribute.split("."), found) if attribute else found
    except AttributeError:
        raise FedBoostError(f"{reference}: module {module!r} has no {attribute!r}") from None


def unregistered(names: str) -> str:
    """Return the message for a model that uses classes or functions which are not registered."""
    return (
        f"it uses {names}, which this process has not been told to trust. If you do trust it, "
        "call fedboost.register on it first, in your program or in a module given to --plugin"
    )
