"""Compiled loops, and the threads that run them on all cores.

No result may depend on the number of threads. So each task works on rows of its own, and what the
tasks return is put together in their order.
"""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Task = TypeVar("Task")
Result = TypeVar("Result")

_this_thread = threading.local()
_compiling = threading.Lock()
_helpers: list[Callable[..., Any]] = []  # that Numba has not been told of yet


def compiled(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Have Numba compile a function when it is first called, and keep the result on disk.

    It then runs without Python's lock, and checks no index: its caller must.
    """

    @cache
    def kernel() -> Any:
        import numba.extending

        while _helpers:
            numba.extending.register_jitable(error_model="numpy")(_helpers.pop())
        try:
            return numba.njit(function, nogil=True, error_model="numpy", cache=True)
        except RuntimeError:  # no folder can be written, so each process compiles for itself
            return numba.njit(function, nogil=True, error_model="numpy")

    @wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        with _compiling:
            ready: Callable[Arguments, Result] = kernel()
        return ready(*arguments, **options)

    return call


def compiled_helper(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Let `compiled` functions of the same file call this one."""
    _helpers.append(function)
    return function


def thread_count() -> int:
    """Return how many threads to compute with: `OMP_NUM_THREADS`, or else one for each core."""
    import psutil

    limit = os.environ.get("OMP_NUM_THREADS", "")
    if limit.isdecimal() and int(limit):
        return int(limit)
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(allowed or 1, max(psutil.cpu_count(logical=False) or 0, 2))


def in_threads(work: Callable[[Task], Result], tasks: Iterable[Task]) -> list[Result]:
    """Return what each task gives. Tasks within a task run one after the other."""
    tasks = list(tasks)
    pool = _pool(os.getpid()) if len(tasks) > 1 else None
    if pool is None or hasattr(_this_thread, "is_worker"):
        return [work(task) for task in tasks]
    futures = [pool.submit(work, task) for task in tasks]
    try:
        return [future.result() for future in futures]
    finally:  # after a failure too, no task may go on behind the caller's back
        wait([future for future in futures if not future.cancel()])


@cache
def _pool(process: int) -> ThreadPoolExecutor | None:
    """Return a process's threads. A forked process has none of its parent's."""
    count = thread_count()
    return ThreadPoolExecutor(count, initializer=_mark_as_worker) if count > 1 else None


def _mark_as_worker() -> None:
    _this_thread.is_worker = True
