"""Settings of the process that make simulated rounds quick, and the same on any machine."""

from importlib import import_module
from typing import Any

from threadpoolctl import threadpool_limits


def one_thread() -> Any:
    """Limit numerical libraries to a thread each: for good, or as a context manager.

    Clients' arrays are small, so more threads only fight each other, and change the last bits.
    """
    import_module("sklearn")  # a limit holds only for the libraries that are loaded by then
    return threadpool_limits(1)
