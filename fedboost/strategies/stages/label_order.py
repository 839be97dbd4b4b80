"""Checking, before round 1, a guess at what a model's numbered labels stand for."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from fedboost.base.errors import FedBoostError, listing
from fedboost.core.arrays import Floats, Ints
from fedboost.models.outputs import NAME_THEM
from fedboost.protocol.queries.evaluation import MOST_CONFUSED, Confusion
from fedboost.strategies.federation.federation import Federation
from fedboost.strategies.stages.state import RunState

MOST_CLIENTS = 10
MOST_MODELS = 20
PLAIN_GAIN = 0.2  # in the mean share of a label's rows that a model gets right
PLAIN_ERRORS = 4  # standard errors of that gain


def refuse_contradicted_labels(federation: Federation, run: RunState) -> None:
    """Raise if the rows plainly show another order. Under ε they cannot be asked for free."""
    setup = run.setup
    labels = setup.data.labels
    size = 8 * len(labels) ** 2 * max(len(setup.domains), 1)
    if setup.plan.terms or len(labels) > MOST_CONFUSED or size > (federation.limit or np.inf) / 2:
        return
    largest = sorted(setup.weighers, key=lambda name: -setup.members[name].rows)
    for name in setup.guessed[:MOST_MODELS]:
        chosen = np.array([each == name for each in run.pool.names], float)
        total = federation.sum("set-up", Confusion(chosen, len(labels)), largest[:MOST_CLIENTS])
        table = total.sums.sum(axis=0)[:-2].reshape(len(labels), -1)
        order = plainly_better_order(table)
        if order is not None:
            width = dict(run.pool.items())[name].model.outcomes or len(labels)
            meant = ",".join(str(labels[at]) for at in order[:width])
            raise FedBoostError(
                f"predictor {name!r} only numbers its labels, and the rows contradict their sorted "
                f"order ({listing(labels)}); {NAME_THEM}. They suggest --pool-labels "
                f"{f'{name}={meant}'!r}"
            )


def plainly_better_order(table: Floats) -> Ints | None:
    """Return the label that each answer rather stands for, from rows by answer and by label.

    Each label counts the same, so a model that always gives one answer suits every order alike.
    """
    rows = table.sum(axis=0)
    shares = table / np.maximum(rows, 1)
    held = np.count_nonzero(rows)
    answers, order = linear_sum_assignment(shares, maximize=True)
    gain = (shares[answers, order].sum() - np.trace(shares)) / held
    error = np.sqrt((1 / rows[rows > 0]).sum()) / held  # at most
    return order if gain > max(PLAIN_GAIN, PLAIN_ERRORS * error) else None
