"""The demo's data: scikit-learn's 1,797 handwritten digits, split unevenly among clients."""

from typing import Any

import numpy as np

from fedboost.core.sampling import generator

CLIENTS = 12
SETTINGS = {"loader": "fedboost.sims.demo:clients", "budget": 8, "joint": False}


def clients(count: int = CLIENTS) -> dict[str, tuple[Any, Any]]:
    """Return clients that differ in size, each of which sees some digits far more than others."""
    from sklearn.datasets import load_digits

    X, y = load_digits(return_X_y=True, as_frame=True)
    rng = generator(0, "demo")
    shares = rng.dirichlet(np.ones(10), count).T / np.arange(1, count + 1)  # (digits, clients)
    owners = np.array([rng.choice(count, p=shares[digit] / shares[digit].sum()) for digit in y])
    return {
        f"site-{owner + 1:02}": (X[owners == owner], y[owners == owner].to_numpy())
        for owner in range(count)
    }
