"""Running every contender, seed after seed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cache, partial
from typing import Any

import pandas as pd
from threadpoolctl import threadpool_limits

from fedboost.base.config import Experiment
from fedboost.studies.compare import averaging, flower_trees, joint_run, mixtures, pooled
from fedboost.studies.compare.split import Attempt, NotApplicable, Split

# The kinds of contender.
OURS = "fedboost"
FEDERATED = "baseline"
CENTRAL = "needs all rows in one place"

# The contenders' names.
JOINT = "FedBoost joint"
JOINT_PERSONAL = "FedBoost joint, own models"
MEAN = "FedBoost exact"
ADAPTIVE = "FedBoost adaptive"
PAPER = "FedBoost paper"
PERSONAL = "FedBoost exact, own weights"
WORST = "AFLBoost exact"
WORST_ADAPTIVE = "AFLBoost adaptive"
UNIFORM = "uniform weights"
ALONE = "each site alone"
EM = "federated EM"
AVERAGING = "FedAvg, linear model"
FAIR_AVERAGING = "QFedAvg, linear model"
BAGGING = "FedXgbBagging"
CYCLIC = "FedXgbCyclic"
POOLED = "model of pooled rows"
LIGHTGBM = "LightGBM on pooled rows"


@dataclass(frozen=True)
class Comparison:
    """How every contender did, at every seed."""

    marks: pd.DataFrame  # a row for each seed, method and round at which it was judged
    left_out: dict[str, str]  # why a method did not take part
    notes: Sequence[str] = ()  # on how the data was read

    @property
    def results(self) -> pd.DataFrame:
        """A row for each seed and method."""
        return self.marks.groupby(["seed", "method"]).tail(1)


def run_comparison(
    experiment: Experiment, seeds: int, announce: Callable[[int, str], None]
) -> Comparison:
    """Run every contender at each seed.

    All mixtures of sites' models share one pool, cross-fitted unless the experiment says not.
    """
    shared = {"strategy": "fedboost", "cross_fit": experiment.cross_fit is not False}
    rows: list[dict[str, Any]] = []
    left_out: dict[str, str] = {}
    chosen: dict[str, Any] = {}
    with threadpool_limits(1):
        for seed in range(experiment.seed, experiment.seed + seeds):
            announce(seed, "fitting and scoring the pool")
            split = Split(experiment.model_copy(update=shared | {"seed": seed}), chosen)
            for name, kind, enter in contenders(split):
                announce(seed, name)
                try:
                    attempt = enter()
                except NotApplicable as reason:
                    left_out[name] = str(reason)
                    continue
                entry = {"seed": seed, "method": name, "kind": kind}
                for mark in attempt.marks:
                    rows.append(entry | asdict(mark) | {"setting": attempt.setting})
    marks = pd.DataFrame(rows).astype({"rounds": "Int64", "bytes": "Int64"})
    return Comparison(marks, left_out, split.notes)


def contenders(split: Split) -> Iterator[tuple[str, str, Callable[[], Attempt]]]:
    """Yield each contender's name, its kind, and the function that runs it."""
    joint = cache(partial(joint_run.summarised, split))
    yield JOINT, OURS, lambda: joint_run.entry(joint(), "ensemble")
    yield JOINT_PERSONAL, OURS, lambda: joint_run.entry(joint(), "personal")
    boosted = partial(mixtures.boosted, split)
    exact = cache(partial(boosted, method="exact"))
    yield MEAN, OURS, exact
    yield PERSONAL, OURS, lambda: mixtures.personal(split, exact())
    yield ADAPTIVE, OURS, partial(boosted, method="adaptive")
    yield PAPER, OURS, partial(mixtures.as_published, split)
    yield WORST, OURS, partial(boosted, strategy="aflboost", method="exact")
    yield WORST_ADAPTIVE, OURS, partial(boosted, strategy="aflboost", method="adaptive")
    for name, kind, enter in (
        (UNIFORM, FEDERATED, mixtures.uniform),
        ("weights by training size", FEDERATED, mixtures.by_training_size),
        ("best single predictor", FEDERATED, mixtures.best_single),
        (ALONE, FEDERATED, mixtures.alone),
        (EM, FEDERATED, mixtures.expectation_maximisation),
        (AVERAGING, FEDERATED, averaging.federated_averaging),
        (FAIR_AVERAGING, FEDERATED, averaging.fair_averaging),
        (BAGGING, FEDERATED, flower_trees.bagging),
        (CYCLIC, FEDERATED, flower_trees.cyclic),
        ("central optimum", CENTRAL, mixtures.central),
        ("stacking", CENTRAL, pooled.stacking),
        (POOLED, CENTRAL, pooled.pooled_model),
        (LIGHTGBM, CENTRAL, pooled.lightgbm),
    ):
        yield name, kind, partial(enter, split)
