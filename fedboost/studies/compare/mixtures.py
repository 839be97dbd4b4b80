"""Contenders that mix the pool: the product's methods, and simpler ways to choose weights."""

from typing import Any

import numpy as np

from fedboost import protocol
from fedboost.core.arrays import Floats
from fedboost.core.personal import personal_prior, refit
from fedboost.core.problem import Reply
from fedboost.server.experiment import strategy_for
from fedboost.strategies.boost import session_of
from fedboost.strategies.exchange import Traffic
from fedboost.studies.central import optimum
from fedboost.studies.compare.bench import Attempt, Bench, Mark, NotApplicable
from fedboost.studies.replay import by_site
from fedboost.studies.tracking import marked_rounds, track

PAPER_STEPS = (0.001, 0.01, 0.1, 1.0)
CENTRAL_TOLERANCE = 1e-4


def boosted(bench: Bench, setting: str = "", **changes: Any) -> Attempt:
    """A run of the real strategy."""
    strategy = strategy_for(bench.experiment.model_copy(update=changes))
    weights = track(strategy, bench.grid, bench.experiment.rounds)
    history = session_of(strategy).history
    final = weights[len(history)]
    sent = np.cumsum([0, *(row["bytes_down"] + row["bytes_up"] for row in history)])
    marks = [_mark(bench, each, number, sent[number]) for number, each in weights.items()]
    return Attempt(marks, setting, bench.fitting.objective(final), final)


def as_published(bench: Bench) -> Attempt:
    if isinstance(bench.experiment.budget, str):
        raise NotApplicable("it takes a budget in predictors, not in bytes")
    squared = bench.fitting.targets is not None
    unit = bench.fitting.objective(_uniform(bench)) if squared else 1

    def attempt(step: float, sampling: str) -> Attempt:
        step /= unit or 1
        described = f"{sampling} sampling, step {step:.2g}"
        return boosted(bench, described, method="paper", sampling=sampling, step_size=step)

    return bench.tuned("paper", PAPER_STEPS, ("weighted", "uniform"), attempt)


def personal(bench: Bench, shared: Attempt) -> Attempt:
    """What each site makes of the weights of method exact, with no further message."""
    assert shared.weights is not None
    priors = [personal_prior(shared.weights, _makers(bench) == site.name) for site in bench.sites]
    last = shared.marks[-1]
    return Attempt([bench.mark(_refitted(bench, priors), last.rounds, last.bytes)])


def alone(bench: Bench) -> Attempt:
    """Each site's best mixture of its own models and of any that were given to all."""
    makers = _makers(bench)
    at_hand = [(makers == site.name) | (makers == "") for site in bench.sites]
    priors = [own / own.sum() if own.any() else _uniform(bench) for own in at_hand]
    without = sum(not own.any() for own in at_hand)
    setting = f"{without:,} sites with no model of their own use the others'" if without else ""
    return Attempt([bench.mark(_refitted(bench, priors), 0, 0)], setting)


def uniform(bench: Bench) -> Attempt:
    return Attempt([_mark(bench, _uniform(bench), 0, 0)])


def by_training_size(bench: Bench) -> Attempt:
    origins = [packed.header.origin for packed in bench.pool.packed]
    rows = np.array([(origin and origin.rows) or 0 for origin in origins], float)
    if not rows.all():
        raise NotApplicable("the training size of a given model is not known")
    return Attempt([_mark(bench, rows / rows.sum(), 0, 0)])


def best_single(bench: Bench) -> Attempt:
    """Every client is sent the pool, and reports each predictor's loss."""
    clients = _Clients(bench)
    losses = clients.mean(protocol.SURVEY, _uniform(bench), 2 * len(bench.pool))
    best = int(losses[: len(bench.pool)].argmin())
    weights = (np.arange(len(bench.pool)) == best).astype(float)
    return Attempt([_mark(bench, weights, clients.rounds, clients.sent)], bench.pool.names[best])


def expectation_maximisation(bench: Bench) -> Attempt:
    """The messages, the certificate and the tolerance of method exact, with EM as the solver."""
    if bench.fitting.targets is not None:
        raise NotApplicable("EM is for log loss")
    clients, weights, most = _Clients(bench), _uniform(bench), bench.experiment.rounds
    marks, due = [_mark(bench, weights, 0, 0)], marked_rounds(most)
    while True:
        responsibilities = -clients.mean(protocol.EXACT, weights, len(weights))
        done = responsibilities.max() - 1 <= bench.experiment.tolerance or clients.rounds >= most
        weights = weights * responsibilities / (weights @ responsibilities)
        if done or clients.rounds in due:
            marks.append(_mark(bench, weights, clients.rounds, clients.sent))
        if done:
            return Attempt(marks, objective=bench.fitting.objective(weights), weights=weights)


def central(bench: Bench) -> Attempt:
    found = optimum(bench.fitting, CENTRAL_TOLERANCE)
    mark = bench.mark(found.weights @ bench.test.scores, None, None)
    return Attempt([mark], objective=found.loss, weights=found.weights)


class _Clients:
    """Asks all clients a question, delivering the pool first within the budget, as exact does."""

    def __init__(self, bench: Bench) -> None:
        self._session = bench.session(method="exact")
        self._session.exchange.traffic = self._traffic = Traffic()
        self.rounds = 0

    @property
    def sent(self) -> int:
        return self._traffic.down + self._traffic.up

    def mean(self, kind: str, weights: Floats, width: int) -> Floats:
        """The mean over all rows of the `width` values in each reply."""
        courier, question = self._session.courier, {"weights": weights.tobytes()}

        def read(name: str, fields: protocol.Fields) -> Reply | None:
            answered = courier.receipt(name, fields) == "answered"
            return protocol.read_reply(fields, width, None) if answered else None

        replies: dict[str, Reply] = {}
        while waiting := [n for n in self._session.formulation.clients if n not in replies]:
            requests = {name: courier.request(name, kind, question) for name in waiting}
            outcome = self._session.exchange.ask("round", requests, read)
            if outcome.errors:
                raise NotApplicable(next(iter(outcome.errors.values())))
            replies |= {name: reply for name, reply in outcome.answers.items() if reply}
            self.rounds += 1
        values, sizes = zip(*((r.values[0], r.sizes[0]) for r in replies.values()), strict=True)
        return np.asarray(np.average(values, axis=0, weights=sizes))


def _mark(bench: Bench, weights: Floats, rounds: int, sent: int) -> Mark:
    return bench.mark(weights @ bench.test.scores, rounds, bench.setup_bytes + int(sent))


def _uniform(bench: Bench) -> Floats:
    return np.full(len(bench.pool), 1 / len(bench.pool))


def _makers(bench: Bench) -> Any:
    """The site that each predictor came from; nothing for one that was given."""
    origins = (packed.header.origin for packed in bench.pool.packed)
    return np.array([origin.site if origin else "" for origin in origins])


def _refitted(bench: Bench, priors: list[Floats]) -> Floats:
    """Test scores when each site refits the weights on its own rows, from its prior."""
    tests = by_site(bench.test.scores, [site.test for site in bench.sites])
    parts = zip(bench.sites, bench.site_scores, priors, tests, strict=True)
    return np.concatenate(
        [refit(site.examples, scores, prior) @ test for site, scores, prior, test in parts]
    )
