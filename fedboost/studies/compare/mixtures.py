"""Contenders that mix the pool: the product's methods, and simpler ways to choose weights."""

from typing import Any

import numpy as np

from fedboost.core.arrays import Floats
from fedboost.core.personal import personal_prior, refit
from fedboost.protocol.queries.evaluation import ScorePrunings
from fedboost.server.preparation import strategy_for
from fedboost.strategies.boost import weighing_of
from fedboost.studies.central import optimum
from fedboost.studies.compare.split import Attempt, Mark, NotApplicable, Split
from fedboost.studies.replay import by_site, track

PAPER_STEPS = (0.001, 0.01, 0.1, 1.0)
CENTRAL_TOLERANCE = 1e-4


def boosted(split: Split, setting: str = "", **changes: Any) -> Attempt:
    """Run the real strategy, with these changes to the experiment."""
    strategy = strategy_for(split.experiment.model_copy(update=changes))
    weights = track(strategy, split.grid, split.experiment.rounds)
    history = weighing_of(strategy).run.history
    final = weights[len(history)]
    sent = np.cumsum([0, *(row["bytes_down"] + row["bytes_up"] for row in history)])
    marks = [_mark(split, each, number, sent[number]) for number, each in weights.items()]
    return Attempt(marks, setting, split.fitting.objective(final), final)


def as_published(split: Split) -> Attempt:
    """Try method `paper`, with its sampling and its step size tuned."""
    if isinstance(split.experiment.budget, str):
        raise NotApplicable("it takes a budget in predictors, not in bytes")
    squared = split.fitting.targets is not None
    unit = split.fitting.objective(_uniform(split)) if squared else 1

    def attempt(step: float, sampling: str) -> Attempt:
        step /= unit or 1
        described = f"{sampling} sampling, step {step:.2g}"
        return boosted(split, described, method="paper", sampling=sampling, step_size=step)

    return split.tuned("paper", PAPER_STEPS, ("weighted", "uniform"), attempt)


def personal(split: Split, shared: Attempt) -> Attempt:
    """Judge what each site makes of the weights of method exact, with no further message."""
    assert shared.weights is not None
    priors = [personal_prior(shared.weights, _makers(split) == site.name) for site in split.sites]
    last = shared.marks[-1]
    return Attempt([split.mark(_refitted(split, priors), last.rounds, last.bytes)])


def alone(split: Split) -> Attempt:
    """Judge each site's best mixture of its own models and of any that were given to all."""
    makers = _makers(split)
    at_hand = [(makers == site.name) | (makers == "") for site in split.sites]
    priors = [own / own.sum() if own.any() else _uniform(split) for own in at_hand]
    without = sum(not own.any() for own in at_hand)
    setting = f"{without:,} sites with no model of their own use the others'" if without else ""
    return Attempt([split.mark(_refitted(split, priors), 0, 0)], setting)


def uniform(split: Split) -> Attempt:
    return Attempt([_mark(split, _uniform(split), 0, 0)])


def by_training_size(split: Split) -> Attempt:
    origins = [packed.header.origin for packed in split.pool.packed]
    rows = np.array([origin.rows if origin and origin.rows else 0 for origin in origins], float)
    if not rows.all():
        raise NotApplicable("the training size of a given model is not known")
    return Attempt([_mark(split, rows / rows.sum(), 0, 0)])


def best_single(split: Split) -> Attempt:
    """Judge the best predictor. Every client is sent the pool, and reports each one's loss."""
    federation = split.weighing(method="exact").federation
    sums = federation.sum("survey", ScorePrunings(_uniform(split)), federation.clients).sums
    best = int(sums[0, : len(split.pool)].argmin())
    traffic = federation.accounts.traffic["survey"]
    weights = (np.arange(len(split.pool)) == best).astype(float)
    rounds = federation.accounts.exchanges["survey"]
    return Attempt(
        [_mark(split, weights, rounds, traffic.down + traffic.up)], split.pool.names[best]
    )


def expectation_maximisation(split: Split) -> Attempt:
    if split.fitting.targets is not None:
        raise NotApplicable("EM is for log loss")
    return boosted(split, method="em")


def central(split: Split) -> Attempt:
    found = optimum(split.fitting, CENTRAL_TOLERANCE)
    mark = split.mark(split.mixed(found.weights), None, None)
    return Attempt([mark], objective=found.loss, weights=found.weights)


def _mark(split: Split, weights: Floats, rounds: int, sent: int) -> Mark:
    return split.mark(split.mixed(weights), rounds, split.setup_bytes + int(sent))


def _uniform(split: Split) -> Floats:
    return np.full(len(split.pool), 1 / len(split.pool))


def _makers(split: Split) -> Any:
    """Return the site that each predictor came from, or nothing for one that was given."""
    origins = (packed.header.origin for packed in split.pool.packed)
    return np.array([origin.site if origin else "" for origin in origins])


def _refitted(split: Split, priors: list[Floats]) -> Floats:
    """Return the test scores when each site refits the weights on its own rows, from its prior."""
    tests = by_site(split.test_scores, [site.test for site in split.sites])
    parts = zip(split.sites, split.site_scores, priors, tests, strict=True)
    return np.concatenate(
        [
            split.examples.mixed(refit(site.examples, scores, prior), test)
            for site, scores, prior, test in parts
        ]
    )
