"""A linear model trained by Flower's own `FedAvg` and `QFedAvg`.

Flower aggregates. The cohort is drawn here, since Flower's draw takes no seed. The baseline is
given for free what would cost it messages or luck: features scaled on all rows, the best of a grid
of settings, and its best round, both chosen on training rows.
"""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import FedAvg, QFedAvg
from sklearn.pipeline import Pipeline

from fedboost.core.arrays import Floats
from fedboost.core.families import Scale, Supervised
from fedboost.core.families.many_labels import ManyLabels
from fedboost.core.sampling import generator
from fedboost.data.inputs import Batch, conform
from fedboost.protocol.flower_internals import DirectMessages
from fedboost.protocol.site.recipes import recipes
from fedboost.studies.compare.split import Attempt, NotApplicable, Split
from fedboost.studies.output import quiet_log
from fedboost.studies.replay import marked_rounds

RATES = (0.03, 0.1, 0.3, 1.0, 3.0)  # in round 1; they fall in a line to nothing
FAIR_RATES = (0.1, 0.3, 1.0)  # q-FedAvg shortens its own steps
LOCAL_STEPS = (1, 10, 50)
FAIRNESS = (0.2, 1.0, 5.0)  # q-FedAvg's q
BATCH = 128


def federated_averaging(split: Split) -> Attempt:
    """Try FedAvg, tuned for the mean loss."""
    return _tuned(split, "FedAvg", RATES, (None,))


def fair_averaging(split: Split) -> Attempt:
    """Try q-FedAvg, tuned for the worst domain, which is what it is meant to help."""
    return _tuned(split, "QFedAvg", FAIR_RATES, FAIRNESS)


def _tuned(
    split: Split, name: str, rates: Sequence[float], fairness: Sequence[float | None]
) -> Attempt:
    model = _Linear(split)
    variants = list(product(LOCAL_STEPS, fairness))
    return split.tuned(
        name, rates, variants, lambda rate, variant: _train(split, model, _Setting(rate, *variant))
    )


@dataclass(frozen=True)
class _Setting:
    rate: float
    steps: int
    fairness: float | None = None

    def __str__(self) -> str:
        fairness = f", q {self.fairness:g}" if self.fairness else ""
        return f"rate {self.rate:.2g}, local steps {self.steps}{fairness}"


class _Linear:
    """Softmax or least-squares regression, with the preprocessing of the sites' linear models."""

    def __init__(self, split: Split) -> None:
        schema = split.plan.data.across_sites()
        # Even two labels get a column of weights each, as is usual with FedAvg.
        family = ManyLabels(len(schema.labels)) if schema.labels else schema.family
        if not isinstance(family, Supervised):
            raise NotApplicable("the linear model is for classification and regression")
        self._family = family
        batches = [conform(site.training, schema) for site in split.sites if len(site.training)]
        rows = Batch.joined(batches)
        self.rows = rows
        fitted = recipes(schema, split.plan.seed, None)["linear"](rows)
        if not isinstance(fitted.model, Pipeline) or fitted.features is None or rows.y is None:
            raise NotApplicable("there is nothing for a linear model to learn")
        self.X, self.test_X = (
            np.insert(fitted.model[0].transform(each.inputs.encoded(fitted.features)), 0, 1, axis=1)
            for each in (rows, split.test_rows)
        )
        self._scale = Scale(rows.y.mean(), rows.y.std())
        Y = family.truths(rows.y, self._scale)
        ends = np.cumsum([len(batch) for batch in batches])[:-1]
        self.clients = list(zip(np.split(self.X, ends), np.split(Y, ends), strict=True))
        self.start = np.zeros((self.X.shape[1], Y.shape[1]), np.float32)

    def scores(self, weights: Floats, X: Floats, y: Any) -> Floats:
        """Return the rows' scores, bounded as the pool's predictors are."""
        outputs = self._family.predictions(self._predict(weights, X), self._scale)
        return self._family.scores(self._family.bounded(outputs), y)

    def reply(self, client: int, weights: Floats, setting: _Setting, rng: Any) -> RecordDict:
        """Return a client's weights after its local steps."""
        X, Y = self.clients[client]
        metrics = MetricRecord({"num-examples": len(X)})
        if setting.fairness:
            metrics["train_loss"] = float(self._losses(weights, X, Y).sum() / len(X))
        for _ in range(setting.steps):
            rows = rng.integers(len(X), size=BATCH) if len(X) > BATCH else slice(None)
            batch = X[rows]
            gradient = batch.T @ (self._predict(weights, batch) - Y[rows]) / len(batch)
            weights = weights - setting.rate * (gradient + weights / len(self.X))
        return RecordDict({"arrays": _record(weights), "metrics": metrics})

    def _predict(self, weights: Floats, X: Floats) -> Floats:
        return self._family.expected(X @ weights)

    def _losses(self, weights: Floats, X: Floats, Y: Floats) -> Floats:
        """Return the terms of the loss that q-FedAvg weighs a client by."""
        values = self._predict(weights, X)
        if self._family.link == "log odds":
            return -Y * np.log(values + 1e-12)
        return self._family.losses(values, Y)


def _train(split: Split, model: _Linear, setting: _Setting) -> Attempt:
    """Run the rounds, and keep them up to the one that is best on the training rows."""
    training = split.pooled(np.empty(0), model.rows)
    due = {0, *marked_rounds(split.experiment.rounds)}
    marks = []
    objectives = []
    with (
        _without_flower_overhead(),
        np.errstate(all="ignore"),
    ):  # too high a rate diverges, and is not chosen
        for number, weights, sent in _rounds(split, model, setting):
            if number in due:
                losses = training.pointwise(model.scores(weights, model.X, model.rows.y))[0]
                objectives.append(
                    training.means(losses).max() if setting.fairness else losses.mean()
                )
                test_scores = model.scores(weights, model.test_X, split.test_rows.y)
                marks.append(split.mark(test_scores, number, sent))
    best = int(np.nanargmin(objectives))
    return Attempt(marks[: best + 1], str(setting), float(objectives[best]))


def _rounds(split: Split, model: _Linear, setting: _Setting) -> Iterator[tuple[int, Floats, int]]:
    """Yield each round's number, the model after it, and the bytes so far."""
    experiment = split.experiment
    messages = DirectMessages(experiment.timeout)
    clients = len(model.clients)
    cohort = min(experiment.clients_per_round or clients, clients)
    weights: Any = model.start
    sent = 0
    yield 0, weights, sent
    for number in range(1, experiment.rounds + 1):
        rng = generator(experiment.seed, "averaging", number)
        arrays = _record(weights)
        cooled = replace(setting, rate=setting.rate * (1 - (number - 1) / experiment.rounds))
        replies = []
        for client in np.sort(rng.choice(clients, cohort, replace=False)).tolist():
            content = model.reply(client, weights, cooled, rng)
            sent += arrays.count_bytes() + sum(record.count_bytes() for record in content.values())
            replies.append(Message(content, reply_to=messages.request("train", client, "", {})))
        strategy = QFedAvg(cooled.rate, cooled.fairness) if cooled.fairness else FedAvg()
        if isinstance(strategy, QFedAvg):
            strategy.current_arrays = arrays
        averaged, _ = strategy.aggregate_train(number, replies)
        assert averaged is not None
        weights = averaged["linear"].numpy()
        if not np.isfinite(weights).all():
            return
        yield number, weights, sent


def _record(weights: Floats) -> ArrayRecord:
    return ArrayRecord({"linear": Array(weights.astype(np.float32))})


@contextmanager
def _without_flower_overhead() -> Iterator[None]:
    """Quieten Flower's log, and freeze the heap: QFedAvg collects garbage at every reply."""
    gc.freeze()
    try:
        with quiet_log("flwr"):
            yield
    finally:
        gc.unfreeze()
