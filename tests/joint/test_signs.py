"""No prediction leaves the sign of its targets, though a linear model's margin does."""

import numpy as np
import pandas as pd
import pytest

from fedboost import FedBoost, simulate
from tests.support import linear_only


@pytest.mark.parametrize(("sign", "secure"), [(1, False), (-1, True)])
def test_counts_are_predicted_on_their_own_side_of_zero(sign, secure):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"dose": rng.normal(size=300)})
    y = sign * rng.poisson(4 * X["dose"].clip(0)).astype(float)
    clients = {name: (X[at::3], y[at::3]) for at, name in enumerate("abc")}
    strategy = FedBoost(joint=True, task="regression", secure=secure)
    run = simulate(strategy, clients, test=clients, models=linear_only)
    new = pd.DataFrame({"dose": np.linspace(-5, 5, 101)})
    assert (sign * run.pool.packed[1].model.predict(new.to_numpy())).min() < 0
    for model in run.ensemble, run.ensemble_for("a"):
        predicted = sign * model.predict(new)
        assert predicted.min() >= 0 and predicted.max() > 4
