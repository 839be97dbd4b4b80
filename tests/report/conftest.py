import numpy as np
import pytest

from fedboost import AFLBoost, FedBoost, simulate
from fedboost.models.predictors.categorical import Categorical

HOSTILE = [
    "<script>window.ran = 1</script>",
    "$x$",
    "=1+1",
    "東京病院",
    "مستشفى",
    r"$\frac{$",
    "_hidden",
    "NA",
    '"><img src=x onerror="window.ran=1">',
    "long" * 50,
]


def _run(folder, kind=FedBoost, rounds=20, tested=True, dropout=0.0, **settings):
    """Hostile names for clients and predictors. Symbol k is drawn in proportion to 1/(k+1)."""
    rng, count = np.random.default_rng(0), len(HOSTILE)
    law = 1 / np.arange(1, count + 1)
    pool = {name: Categorical({at: 0.9}, rest=0.01) for at, name in enumerate(HOSTILE)}
    clients, test = (
        {name: (None, rng.choice(count, 60, p=law / law.sum())) for name in HOSTILE}
        for _ in range(2)
    )
    strategy = kind(pool, **settings)
    simulate(strategy, clients, rounds, test=test if tested else None, out=folder, dropout=dropout)
    return folder


@pytest.fixture(scope="session")
def hostile():
    return HOSTILE


@pytest.fixture(scope="session")
def make_run():
    return _run


@pytest.fixture(scope="session")
def exact_run(tmp_path_factory):
    return _run(tmp_path_factory.mktemp("exact"), AFLBoost, method="exact", dropout=0.1, rounds=60)


@pytest.fixture(scope="session")
def seeded_runs(tmp_path_factory):
    return [_run(tmp_path_factory.mktemp("seed"), budget=8, seed=seed) for seed in range(2)]
