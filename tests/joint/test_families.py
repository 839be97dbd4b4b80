"""The joint models fit any family, without knowing which."""

from dataclasses import replace

import numpy as np
import pytest

from fedboost import FedBoostError
from fedboost.base import codec
from fedboost.models.joint import Fitting, FoldedRows, Model, Participant
from tests.joint.tables import fit, plain, reply, table


def fitted(rows, task):
    """Two sites, with the server's and the sites' state stored and read back in every round."""
    fitting = Fitting.start(rows.categorical, 0, seed=0, task=task)
    halves = (FoldedRows.of(rows.X[at::2], rows.y[at::2], rows.folds[at::2], [0]) for at in (0, 1))
    sites = [Participant(half) for half in halves]
    while not fitting.finished:
        fitting.update(sum(reply(site, fitting) for site in sites))
        fitting = Fitting.from_arrays(fitting.to_arrays())
        sites = [Participant.from_arrays(site.to_arrays()) for site in sites]
    return [Model.from_bytes(model.to_bytes()) for model in fitting.result().values()]


def test_counts_are_fitted_to_each_groups_mean():
    rng = np.random.default_rng(0)
    group = rng.integers(2, size=2000)
    y = rng.poisson(np.where(group, 6, 2))
    means = [y[group == each].mean() for each in (0, 1)]
    for model in fitted(plain(group[:, None], y), "count"):
        assert model.predict([[0], [1]]) == pytest.approx(means, rel=0.04)


def test_a_site_refuses_targets_that_the_family_cannot_have():
    with pytest.raises(FedBoostError, match="a count cannot be negative"):
        fitted(plain(np.zeros((10, 1)), np.arange(10) - 1), "count")


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ("ranks", "not 'ranks'"),
        ("text", "is for a table with a target"),
        ("classification", "damaged: its labels"),
        ("zählen", "damaged: the type of target.task"),
    ],
)
def test_a_stored_model_must_name_a_task_that_suits_it(task, message):
    model = fit(table(0, 40), 0).result()["linear"]
    assert "target.task" not in codec.to_arrays(model)
    renamed = replace(model, target=replace(model.target, task=task))
    with pytest.raises(FedBoostError, match=message):
        Model.from_bytes(renamed.to_bytes())
