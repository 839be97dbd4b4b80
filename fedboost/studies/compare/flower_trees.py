"""XGBoost's trees, each grown at one site, and joined by Flower's own strategies.

Flower sends the whole model every round, and parses it again for every reply, so its time grows
with the square of the rounds. Here it joins only each round's trees, and the rows' margins carry
the earlier ones. The model is the same, and the bytes are counted as if it had travelled whole.

The baselines are given for free the categories and the mean target of all sites, and the
best of a grid of settings and their best round, both chosen on held-out training rows.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import FedXgbBagging, FedXgbCyclic
from sklearn.preprocessing import OneHotEncoder

from fedboost.core.arrays import Flags, Floats
from fedboost.core.sampling import generator
from fedboost.protocol.flower_internals import DirectMessages
from fedboost.protocol.site.recipes import MOST_CATEGORIES
from fedboost.studies.compare.boosters import CodedRows, library
from fedboost.studies.compare.split import Attempt, Mark, NotApplicable, Split
from fedboost.studies.output import quiet_log
from fedboost.studies.replay import marked_rounds

RATES = (0.1, 0.3, 1.0)  # of a round: bagging divides it among the round's trees
DEPTHS = (3, 6)
RIDGES = (1.0, 30.0)  # on the leaves' values
PATIENCE = 20  # rounds without a gain; cyclic also gets two turns of every site


def bagging(split: Split) -> Attempt:
    return _tuned(TreeTraining(split, cyclic=False), split)


def cyclic(split: Split) -> Attempt:
    return _tuned(TreeTraining(split, cyclic=True), split)


@dataclass(frozen=True)
class TreeSetting:
    rate: float
    depth: int
    ridge: float = 1.0

    def __str__(self) -> str:
        return f"rate {self.rate:.2g}, depth {self.depth}, ridge {self.ridge:g}"


class TreeTraining:
    """The rounds of `FedXgbCyclic` or `FedXgbBagging` on one split, at any setting."""

    def __init__(self, split: Split, cyclic: bool) -> None:
        self._split = split
        self.cyclic = cyclic
        training = [site.training for site in split.sites]
        table = CodedRows(split.plan.data, training)
        self.table = table
        self._xgboost = library("xgboost")
        self.owners = np.repeat(np.arange(len(training)), [len(part) for part in training])
        self.held = np.concatenate([part.folds(split.plan.seed) == 0 for part in training])
        if self.held.all() or not self.held.any():
            raise NotApplicable("there are too few rows to choose its settings")
        self._objective = table.objective("xgboost")
        if table.family.margin_count > 1:
            # One tree for all labels, since bagging keeps only the first tree of a reply.
            self._objective["multi_strategy"] = "multi_output_tree"
        self._start = _start(table)

    def validated(self, setting: TreeSetting) -> tuple[float, int]:
        """Return the least loss on the held-out third of the training rows, and its round."""
        table = self.table
        held = self.held
        assert table.rows.y is not None
        judge = self._split.pooled(np.empty(0), table.rows)
        y = table.rows.y
        patience = max(PATIENCE, 2 * len(self._split.sites)) if self.cyclic else PATIENCE
        best = np.inf, 0
        for number, predicted, _ in self.rounds(setting, ~held, table.X[:0]):
            losses, _ = judge.pointwise(table.scores(predicted, y))
            best = min(best, (losses[held].mean(), number))
            if number >= best[1] + patience:
                break
        return best

    def tested(self, setting: TreeSetting, rounds: int) -> list[Mark]:
        """Train on all training rows for this many rounds, and return marks on the test rows."""
        table = self.table
        test = self._split.test_rows
        due = set(marked_rounds(self._split.experiment.rounds))
        everyone = np.ones_like(self.held)
        marks = []
        for number, predicted, sent in self.rounds(setting, everyone, table.coded(test)):
            if number in due or number == rounds:
                scores = table.scores(predicted[len(table.X) :], test.y)
                marks.append(self._split.mark(scores, number, sent))
            if number == rounds:
                break
        return marks

    def rounds(
        self, setting: TreeSetting, fitting: Flags, X: Floats
    ) -> Iterator[tuple[int, Floats, int]]:
        """Yield each round's number, its predictions (training rows, then `X`), and the bytes."""
        experiment = self._split.experiment
        table = self.table
        sites = [np.flatnonzero(fitting & (self.owners == at)) for at in np.unique(self.owners)]
        sites = [rows for rows in sites if len(rows)]
        matrices = [self._matrix(table.X[rows], table.y[rows]) for rows in sites]
        cohort = 1 if self.cyclic else min(experiment.clients_per_round or len(sites), len(sites))
        parameters = self._objective | {"eta": setting.rate / cohort, "max_depth": setting.depth}
        parameters |= {"lambda": setting.ridge, "nthread": 1, "verbosity": 0}
        followed = self._matrix(np.vstack([table.X, X]))
        margins = np.full((followed.num_row(), *np.shape(self._start)), self._start, np.float32)
        sent = 0
        whole = 0  # the size of the model with every tree so far
        yield 0, table.family.expected(margins), sent
        for number in range(1, experiment.rounds + 1):
            if self.cyclic:
                drawn = [(number - 1) % len(sites)]
            else:
                rng = generator(experiment.seed, "averaging", number)
                drawn = np.sort(rng.choice(len(sites), cohort, replace=False)).tolist()
            replies = []
            for site in drawn:
                matrices[site].set_base_margin(margins[sites[site]])
                tree = self._xgboost.train(parameters, matrices[site], 1).save_raw("json")
                metrics = MetricRecord({"num-examples": len(sites[site])})
                replies.append(RecordDict({"arrays": _record(tree), "metrics": metrics}))
            joined = self._joined(number, replies)
            sent += cohort * (_record(b"").count_bytes() + whole)
            sent += sum(record.count_bytes() for reply in replies for record in reply.values())
            growth = _size_of_trees(joined) if whole else len(joined)
            if self.cyclic and whole:  # the site returns the earlier trees too
                sent += whole + growth - len(joined)
            whole += growth
            followed.set_base_margin(margins)
            booster = self._xgboost.Booster({"nthread": 1}, model_file=bytearray(joined))
            margins = booster.predict(followed, output_margin=True)
            if not np.abs(margins).max() < 1e6:  # too high a rate diverges, and is not chosen
                return
            yield number, table.family.expected(margins), sent

    def _joined(self, number: int, replies: list[RecordDict]) -> bytes:
        strategy = FedXgbCyclic() if self.cyclic else FedXgbBagging()
        if isinstance(strategy, FedXgbBagging):
            strategy.current_bst = b""
        request = DirectMessages(self._split.experiment.timeout).request("train", 1, "", {})
        messages = [Message(reply, reply_to=request) for reply in replies]
        arrays, _ = strategy.aggregate_train(number, messages)
        assert arrays is not None
        return arrays["0"].numpy().tobytes()

    def _matrix(self, X: Floats, y: Floats | None = None) -> Any:
        """Return rows as XGBoost takes them.

        Categories are one-hot, since a tree for many labels cannot split on them otherwise.
        """
        categorical = self.table.categorical
        if categorical.any():
            X = np.hstack([X[:, ~categorical], self._one_hot.transform(X[:, categorical])])
        return self._xgboost.DMatrix(X, y, nthread=1)

    @cached_property
    def _one_hot(self) -> Any:
        encoder = OneHotEncoder(
            max_categories=MOST_CATEGORIES, handle_unknown="ignore", sparse_output=False
        )
        return encoder.fit(self.table.X[:, self.table.categorical])


def _start(table: CodedRows) -> Any:
    """Return the margins before any tree: the labels' log odds, or a standardised target's mean."""
    if not table.labels:
        return 0.0
    logarithms = np.log(np.bincount(table.y.astype(int), minlength=table.labels) + 1.0)
    return logarithms if table.family.margin_count > 1 else logarithms[1] - logarithms[0]


def _tuned(training: TreeTraining, split: Split) -> Attempt:
    validated = cache(training.validated)
    variants = list(product(DEPTHS, RIDGES))
    described: dict[str, TreeSetting] = {}

    def attempt(rate: float, variant: tuple[int, float]) -> Attempt:
        setting = TreeSetting(rate, *variant)
        described[str(setting)] = setting
        return Attempt((), str(setting), validated(setting)[0])

    with quiet_log("flwr"):
        best = split.tuned(f"trees, cyclic {training.cyclic}", RATES, variants, attempt)
        setting = described[best.setting]
        marks = training.tested(setting, validated(setting)[1])
    return Attempt(marks, best.setting, best.objective)


def _size_of_trees(model: bytes) -> int:
    """Return the length of the list of trees in a model's JSON, which they add to another's."""
    start = model.index(b"[", model.index(b'"trees":'))
    return json.JSONDecoder().raw_decode(model[start:].decode())[1]


def _record(model: bytes) -> ArrayRecord:
    return ArrayRecord([np.frombuffer(model, np.uint8)])
