"""Where PyTorch computes: on a GPU if there is one, and otherwise on all the cores."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import psutil

from fedboost.models.large.hub import need_neural


@cache
def device() -> Any:
    torch = need_neural("torch")
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


@contextmanager
def scoring() -> Iterator[None]:
    """Compute with no gradients, and with the threads that a simulation denies to small arrays.

    `OMP_NUM_THREADS` limits them, as it does for the workers of an engine.
    """
    torch = need_neural("torch")
    before = torch.get_num_threads()
    torch.set_num_threads(_threads())
    try:
        with torch.no_grad():
            yield
    finally:
        torch.set_num_threads(before)


def _threads() -> int:
    limit = os.environ.get("OMP_NUM_THREADS", "")
    if limit.isdecimal() and int(limit):
        return int(limit)
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(allowed or 1, max(psutil.cpu_count(logical=False) or 0, 2))
