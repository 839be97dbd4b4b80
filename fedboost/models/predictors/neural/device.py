"""Where PyTorch computes: on a GPU if there is one, and otherwise on all the cores."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from fedboost.base.cores import thread_count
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
    torch.set_num_threads(thread_count())
    try:
        with torch.no_grad():
            yield
    finally:
        torch.set_num_threads(before)
