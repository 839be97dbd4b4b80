"""After the last round: survey the pool on fitting rows, prune, and score on test rows."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fedboost import protocol
from fedboost.config import Running, size_in_bytes
from fedboost.core.arrays import Floats
from fedboost.core.pruning import count_to_keep, ranking
from fedboost.core.sampling import generator
from fedboost.core.simplex import worst_loss
from fedboost.errors import FedBoostError
from fedboost.protocol import Fields, TestReport
from fedboost.strategies.exchange import TRIES, Traffic, all_failed
from fedboost.strategies.remembered import RememberedRounds
from fedboost.strategies.session import Session


@dataclass
class Evaluation:
    kept: int  # how many of the heaviest predictors the saved model has
    best: int = 0  # the best single predictor on fitting rows
    fit: dict[str, float] = field(default_factory=dict)
    curve: dict[int, float] = field(default_factory=dict)  # the true objective, by round
    reports: dict[str, TestReport] = field(default_factory=dict)
    holders: list[str] = field(default_factory=list)
    traffic: Traffic = field(default_factory=Traffic)


def check_budget(session: Session, running: Running) -> None:
    """Refuse, before round 1, a byte budget that the final evaluation could not keep to."""
    limit, (weighers, testers) = session.settings.byte_budget, _panel(session, running)
    if limit and weighers and testers:
        setup, numbers = session.setup, 8 * len(session.pool)
        domains = max(len(setup.members[name].sizes) for name in weighers)
        survey = 2 * numbers * (domains if setup.plan.by_domain else 1)
        if (needed := protocol.FRAMING + 200 + max(survey, len(session.plan) + numbers)) > limit:
            raise FedBoostError(
                f"the budget of {limit:,} bytes is too small: the final evaluation needs {needed:,}"
            )


def evaluate(session: Session, running: Running) -> Evaluation:
    weights = session.rounds.weights()
    most = _most_kept(session, weights, running.keep)
    weighers, testers = _panel(session, running)
    exact = isinstance(session.rounds, RememberedRounds)
    if not weighers or not (testers or running.prune_tolerance is not None):
        return Evaluation(min(most or len(weights), len(weights)))

    panel = _Panel(session, weighers, testers, exact)
    session.exchange.traffic = traffic = Traffic()
    objectives = panel.objectives(protocol.SURVEY, weights, 2 * len(weights))
    singles, pruned = np.split(objectives, 2)
    unit = float(pruned[-1]) if session.setup.data.task == "regression" else 1.0
    kept = count_to_keep(weights, pruned, unit, running.prune_tolerance, most)
    best = int(singles.argmin())
    fit = {"ensemble": pruned[kept - 1], "unpruned": pruned[-1], "best_single": singles[best]}

    question = {"weights": weights.tobytes(), "kept": kept, "best": best}
    reports = panel.ask(testers, protocol.TEST, question, _read_report)
    curve = {}
    if isinstance(session.exchange.grid, protocol.Simulator):
        curve = panel.true_losses()
        fit["uniform"] = curve.pop(0)
    holders = panel.courier.holders() if exact else []
    return Evaluation(kept, best, fit, curve, reports, holders, traffic)


class _Panel:
    """The clients that are asked. Each is sent what it lacks of the pool, within the budget."""

    def __init__(self, session: Session, weighers: list[str], testers: list[str], exact: bool):
        self._session, self._weighers = session, weighers
        everyone = sorted({*weighers, *testers})
        self.courier = session.courier if exact else session.courier_for(everyone)

    def ask(
        self, names: list[str], kind: str, question: Fields, read: Callable[[str, Fields], Any]
    ) -> dict[str, Any]:
        def unwrap(name: str, fields: Fields) -> Any:
            receipt = self.courier.receipt(name, fields)
            return read(name, fields) if receipt == "answered" else receipt

        answers: dict[str, Any] = {}
        errors: dict[str, str] = {}
        setbacks: Counter[str] = Counter()
        waiting = names
        while waiting:
            requests = {name: self.courier.request(name, kind, question) for name in waiting}
            outcome = self._session.exchange.ask("evaluation", requests, unwrap)
            errors |= outcome.errors
            for name in waiting:
                answer = outcome.answers.get(name, "missing")
                if not isinstance(answer, str):
                    answers[name] = answer
                elif answer != "kept":
                    setbacks[name] += 1
            waiting = [
                name
                for name in waiting
                if name not in answers and name not in errors and setbacks[name] < TRIES // 2
            ]
        if names and not answers:
            failure = all_failed(errors, "in the final evaluation")
            raise FedBoostError(f"{failure}. --resume --evaluation-clients 0 saves the weights")
        return dict(sorted(answers.items()))

    def objectives(self, kind: str, weights: Floats, width: int) -> Floats:
        """The run's objective for each of `width` losses that every client reports by domain."""
        setup, cap = self._session.setup, self._session.formulation.problem.cap

        def domains(name: str) -> dict[str, float]:
            held = setup.members[name].sizes
            return held if setup.plan.by_domain else {"": sum(held.values())}

        def read(name: str, fields: Fields) -> Any:
            return protocol.read_reply(fields, width, np.array(list(domains(name).values())))

        sums: dict[str, Floats] = {}
        sizes: Counter[str] = Counter()
        replies = self.ask(self._weighers, kind, {"weights": weights.tobytes()}, read)
        for name, reply in replies.items():
            for domain, size, row in zip(domains(name), reply.sizes, reply.values, strict=True):
                sums[domain] = sums.get(domain, 0) + size * row
                sizes[domain] += size
        losses = np.array([sums[domain] / sizes[domain] for domain in sums])
        return worst_loss(losses.T, cap or 1.0)

    def true_losses(self) -> dict[int, float]:
        """The objective along the run, and at round 0 that of uniform weights.

        Only a simulator can afford this. It is outside the protocol, so no byte of it counts.
        """
        session, exchange = self._session, self._session.exchange
        uniform = np.full(len(session.pool), 1 / len(session.pool))
        mixtures = {0: uniform, **session.snapshots, len(session.history): session.rounds.weights()}
        exchange.traffic, exchange.limit = Traffic(), None
        table = np.array(list(mixtures.values()))
        losses = self.objectives(protocol.MEASURE, table, len(table))
        return dict(zip(mixtures, losses.tolist(), strict=True))


def _panel(session: Session, running: Running) -> tuple[list[str], list[str]]:
    """Who is asked about fitting rows, and who about test rows: a seeded sample, or all."""
    members, most = session.setup.members, running.evaluation_clients
    if most and isinstance(session.rounds, RememberedRounds):  # each gets its own weights, too
        present = sorted(members.keys() - session.departed)
        return [name for name in present if members[name].sizes], present
    names = list(members)
    shuffled = [
        names[at] for at in generator(session.settings.seed, "panel").permutation(len(names))
    ]
    weighers = [name for name in shuffled if members[name].sizes][:most]
    testers = [name for name in shuffled if members[name].test_rows][:most]
    return sorted(weighers), sorted(testers)


def _most_kept(session: Session, weights: Floats, keep: int | str | None) -> int | None:
    if not isinstance(keep, str):
        return keep
    order = ranking(weights)
    sizes = np.cumsum(np.array(session.pool.sizes)[order])
    if sizes[0] > size_in_bytes(keep):
        raise FedBoostError(
            f"keep: the heaviest predictor, {session.pool.names[order[0]]!r}, alone takes "
            f"{sizes[0]:,} bytes; give a larger size and --resume"
        )
    return int(np.count_nonzero(sizes <= size_in_bytes(keep)))


def _read_report(name: str, fields: Fields) -> TestReport:
    return protocol.unsqueezed(TestReport, protocol.field(fields, "report", bytes))
