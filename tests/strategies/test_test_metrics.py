"""`Result.evaluate_metrics_clientapp`, in a Flower app of the user's own."""

import numpy as np
import pytest
from flwr.app import ArrayRecord, ConfigRecord
from sklearn.metrics import accuracy_score, log_loss

from fedboost import ClientData, FedBoost
from tests.support import Wire, pool, rows, sites

TEST = {name: rows(20 + at, 30 + at) for at, name in enumerate(sites())}
TESTED = {name: ClientData(name, *own, test=TEST[name]) for name, own in sites().items()}


@pytest.mark.parametrize("method", ["adaptive", "exact"])
def test_they_are_those_of_the_returned_weights_on_the_pooled_test_rows(method):
    strategy = FedBoost(pool(), method=method)
    result = strategy.start(Wire(TESTED), ArrayRecord(), 4)
    model, (X, y) = (
        strategy.ensemble(result.arrays),
        map(np.concatenate, zip(*TEST.values(), strict=True)),
    )
    ((last, metrics),) = result.evaluate_metrics_clientapp.items()
    assert (last, metrics["num-examples"]) == (4, len(y))
    assert metrics["loss"] == pytest.approx(log_loss(y, model.predict_proba(X)))
    assert metrics["accuracy"] == pytest.approx(accuracy_score(y, model.predict(X)))


@pytest.mark.parametrize(("clients", "config"), [(sites(), {}), (TESTED, {"test": False})])
def test_without_test_rows_or_if_told_so_nothing_more_is_asked(clients, config):
    grid, config = Wire(clients), ConfigRecord(config)
    result = FedBoost(pool()).start(grid, ArrayRecord(), 2, evaluate_config=config)
    assert result.evaluate_metrics_clientapp == {}
    assert grid.log[-1].stage == "round 2"
