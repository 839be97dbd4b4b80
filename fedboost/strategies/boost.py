"""FedBoost and AFLBoost as Flower strategies.

Hamer, Mohri and Suresh, "FedBoost: Communication-Efficient Algorithms for Federated Learning",
ICML 2020.
"""

import copy
import logging
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy
from rich.filesize import decimal

from fedboost.base.config import Learning, Running, checked
from fedboost.base.errors import FedBoostError
from fedboost.base.log import log
from fedboost.base.mode import COHORT
from fedboost.core.arrays import Floats
from fedboost.core.families import check_task
from fedboost.core.loss_register import loss_named
from fedboost.models.ensemble import Ensemble, mixture
from fedboost.models.pool import Pool, with_shared_tensors
from fedboost.protocol.flower_internals import keep_flower_offline, refuse_privacy_tools
from fedboost.protocol.privacy.noise import allowance
from fedboost.protocol.privacy.sampled import accounting
from fedboost.runs.summary import Fault
from fedboost.strategies.federation.accounts import all_failed
from fedboost.strategies.methods import method_for
from fedboost.strategies.stages.context import RunContext, RunOptions
from fedboost.strategies.stages.scoring import score_of
from fedboost.strategies.stages.sequence import SET_UP, STAGES, go_through
from fedboost.strategies.stages.weighing import Weighing

TIMEOUT = 3600.0  # Flower's own default
_FLOWERS_LOG = logging.getLogger("flwr")  # which `flwr run` shows


class _Usual(int):
    """A default that can be told from the same number when a user gives it."""


_USUAL_COHORT = _Usual(COHORT)


class FedBoost(Strategy):
    """Learn the mixture of a pool of fitted predictors that has the least mean loss.

    Parameters
    ----------
    models : list, dict or Pool, optional
        Fitted models, never refitted. Without them, clients contribute the pool.
    budget : int or str
        The most that a message holds: a number of predictors, or bytes as in `"2MB"`.
    clients_per_round : int or None
        None means all. Method `exact` always asks all. With `unit="client"` the default is 1,000.
    method : {"adaptive", "exact", "paper", "em"}
        By default `adaptive`, or `exact` with `joint=True`.
    seed : int
    **settings
        Any other learning setting of the reference, such as `joint`, `secure`, `epsilon`,
        `cache`, `tolerance`, `contributors`, or `sampling` and `step_size` for method `paper`.
    """

    by_domain: ClassVar[bool] = False

    def __init__(
        self,
        models: Mapping[Any, Any] | Iterable[Any] | Pool | None = None,
        budget: int | str = 32,
        clients_per_round: int | None = _USUAL_COHORT,
        method: str | None = None,
        seed: int = 0,
        **settings: Any,
    ) -> None:
        keep_flower_offline()
        settings |= {"budget": budget, "seed": seed}
        if clients_per_round is not _USUAL_COHORT:
            settings["clients_per_round"] = clients_per_round or 0
        if method is not None:
            settings["method"] = method
        self.settings = checked(Learning, settings)
        method_for(self.settings)
        if self.settings.task:
            check_task(self.settings.task)
        if self.settings.loss:
            loss_named(self.settings.loss)
        self._given = Pool(() if models is None else models)
        if models is not None and not len(self._given):
            raise FedBoostError("the pool is empty; leave it out to have the clients contribute")
        _refuse_unprotected(self.settings, self.by_domain, self._given)
        if not self.settings.mode.terms:  # there, a site knows each model by its own copy's digest
            self._given = with_shared_tensors(self._given)
        self._weighing: Weighing | None = None

    @property
    def pool(self) -> Pool:
        """The given predictors, and once a run has started the contributed ones too."""
        return self._weighing.run.pool if self._weighing else self._given

    @property
    def faults(self) -> list[Fault]:
        """The clients whose replies were left out, with how often and why."""
        return list(self._weighing.run.accounts.faults.values()) if self._weighing else []

    def ensemble(self, arrays: ArrayRecord) -> Ensemble:
        """Return the estimator for the weights in `Result.arrays`, or those `evaluate_fn` gets."""
        run = weighing_of(self).run
        weights = _weights(arrays)
        if weights is None or len(weights) != len(run.pool):
            raise FedBoostError(f"the arrays must hold {len(run.pool)} 'weights'")
        if not (weights.min() >= 0 and abs(weights.sum() - 1) < 1e-4):
            raise FedBoostError("the weights must sum to 1, with none negative")
        return mixture(run.pool, weights, run.setup.data)

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord,
        num_rounds: int = 3,
        timeout: float = TIMEOUT,
        train_config: ConfigRecord | None = None,
        evaluate_config: ConfigRecord | None = None,
        evaluate_fn: Callable[[int, ArrayRecord], MetricRecord | None] | None = None,
    ) -> Result:
        """Set up, then run until `num_rounds` or, with `exact`, until the optimum is proven.

        Empty `initial_arrays` mean uniform weights. The two configs are not sent: the clients'
        handlers have no settings, and their bytes would count against the budget. If clients have
        test rows, `evaluate_metrics_clientapp` scores the last round's weights on those, unless
        `evaluate_config` has `test` set to false.
        """
        result = Result()
        changes: dict[str, Any] = {"timeout": timeout, "importance": 0, "rounds": num_rounds}
        if num_rounds < 1 or not (evaluate_config or ConfigRecord()).get("test", True):
            changes["evaluation_clients"] = 0
        running = Running().model_copy(update=changes)

        def hold_rounds(weighing: Weighing) -> None:
            self._begin(weighing, initial_arrays)
            self._hold_rounds(grid, num_rounds, result, train_config, evaluate_fn, aloud=True)

        context = self._context(grid, RunOptions(running, settings={}), hold_rounds)
        go_through(STAGES, context)
        if metrics := _test_metrics(context):
            result.evaluate_metrics_clientapp[len(context.run.history)] = metrics
        return result

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Address this round's messages. The method's own state, not `arrays`, decides them."""
        refuse_privacy_tools()
        if self._weighing is None:  # another loop than `start` is calling
            options = RunOptions(Running(timeout=TIMEOUT), settings={})
            context = self._context(grid, options, hold_rounds=lambda weighing: None)
            go_through(SET_UP, context)
            self._begin(context.weighing, arrays)
        weighing = weighing_of(self)
        request = self._request = weighing.method.ask(weighing.state, server_round)
        federation = weighing.federation
        messages = federation.open_round(f"round {server_round}", request.queries, request.draw)
        if federation.aggregator.hides_clients:
            weighing.run.checkpoint()  # the round is paid for, even if a kill now loses its sum
        return messages

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Take a step. Returns the output weights so far, and the round's loss and bytes."""
        weighing = weighing_of(self)
        loss = np.nan
        returns = weighing.federation.close_round(replies, weighing.method.needs.single_replies)
        if returns.departures:  # what the method has learnt was about another objective
            weighing.start()
        elif returns.answer is not None:
            loss = weighing.method.update(
                weighing.state, server_round, self._request, returns.answer
            )
        solution = weighing.method.solution(weighing.state)
        row = weighing.run.end_round(server_round, loss, solution, returns)
        metrics = {name.replace("_", "-"): value for name, value in row.items() if name != "round"}
        return _record(solution.weights), MetricRecord(dict(metrics))

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Send nothing: a round is one exchange, and its replies carry the loss."""
        return []

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        return None

    def summary(self) -> None:
        mode = self.settings.mode
        if mode.terms and len(self.pool) == 1:  # there is nothing to weigh
            return
        log.info(
            "%s, method %s: %d predictors, budget %s.",
            type(self).__name__,
            mode.method_title,
            len(self.pool),
            self.settings.budget,
        )

    def _context(
        self, grid: Grid, options: RunOptions, hold_rounds: Callable[[Weighing], None]
    ) -> RunContext:
        """Forget any earlier run, and return the context for a new one."""
        self._weighing = None
        return RunContext(grid, self.settings, self._given, self.by_domain, options, hold_rounds)

    def _begin(self, weighing: Weighing, arrays: ArrayRecord) -> None:
        """Take up a weighing, from the weights in `arrays` if there are any."""
        self._weighing = weighing
        self.summary()
        if arrays:
            weighing.start(_weights(arrays))

    def _hold_rounds(
        self,
        grid: Grid,
        rounds: int,
        result: Result,
        config: ConfigRecord | None = None,
        evaluate_fn: Callable[[int, ArrayRecord], MetricRecord | None] | None = None,
        aloud: bool = False,
    ) -> None:
        """Hold rounds until the method has finished or there have been so many, into `result`.

        If `aloud`, each round has a line in Flower's log, as with Flower's own strategies.
        """
        weighing = weighing_of(self)
        history = weighing.run.history
        result.arrays = _record(weighing.solution().weights)
        while True:
            evaluated = evaluate_fn(len(history), result.arrays) if evaluate_fn else None
            if evaluated is not None:
                result.evaluate_metrics_serverapp[len(history)] = evaluated
            number = len(history) + 1
            is_spent = weighing.federation.aggregator.is_spent
            if number > rounds or weighing.solution().finished or is_spent:
                break
            messages = self.configure_train(number, result.arrays, config or ConfigRecord(), grid)
            replies = weighing.federation.carry(messages)
            arrays, metrics = self.aggregate_train(number, replies)
            result.arrays = arrays or result.arrays
            result.train_metrics_clientapp[number] = metrics or MetricRecord()
            if aloud and len(history) == number:
                _FLOWERS_LOG.info("[ROUND %d/%d] %s", number, rounds, round_in_words(history[-1]))
        was_heard = any(row.get("replies", 1) for row in history)
        if any(row["asked"] for row in history) and not was_heard:
            errors = {each.client: each.detail for each in self.faults if each.kind != "missing"}
            raise all_failed(errors, "in every round" if errors else "in any round")


class AFLBoost(FedBoost):
    """Learn the mixture that has the least loss on its worst-served domain.

    It takes the arguments of `FedBoost`. A domain is a client, unless `ClientData.domain` says
    otherwise. `domain_cap` limits any one domain's weight: 0.25 guards the worst four together.
    """

    by_domain = True


# A strategy's attributes are public, so the rest of the package goes through these functions.


def weighing_of(strategy: FedBoost) -> Weighing:
    if strategy._weighing is None:
        raise FedBoostError("the strategy has not been started")
    return strategy._weighing


def whole_run_context(strategy: FedBoost, grid: Grid, options: RunOptions) -> RunContext:
    """Return the context of a run that will be saved and reported on."""

    def hold_rounds(weighing: Weighing) -> None:
        result = Result()
        strategy._begin(weighing, ArrayRecord())
        strategy._hold_rounds(grid, options.running.rounds, result)
        if result.arrays["weights"].numpy().tolist() != weighing.solution().weights.tolist():
            raise FedBoostError(
                f"{type(strategy).__name__} changes the weights that aggregate_train returns, "
                "but a run saves and tests the method's own; call the strategy's start instead"
            )

    context = strategy._context(grid, options, hold_rounds)
    context.wants_report = True
    return context


def given_pool(strategy: FedBoost) -> Pool:
    return strategy._given


def unstarted(strategy: FedBoost) -> FedBoost:
    """Return a copy without any earlier run, whose grid could not go to another process."""
    fresh = copy.copy(strategy)
    fresh._weighing = None
    return fresh


def _refuse_unprotected(settings: Learning, by_domain: bool, pool: Pool) -> None:
    """Refuse, before any site is asked, what the mode's protection cannot cover."""
    mode = settings.mode
    if mode.only_sums and (settings.point_masses or settings.divergence):
        raise FedBoostError("a secure run is for classification or regression, not for a density")
    if mode.terms and by_domain:
        raise FedBoostError(
            "AFLBoost has no private form for rows; use it with --secure alone, or --unit client"
        )
    if mode.client_terms:
        if not len(pool):
            raise FedBoostError("unit client weighs a pool of public models; give one with --pool")
        if by_domain != bool(settings.domains):
            raise FedBoostError(
                "with unit client, AFLBoost and only AFLBoost needs the names of its domains, "
                "as --domains A --domains B, since no client may tell them"
            )
        accounting()
    if terms := mode.terms or mode.client_terms:
        allowance(terms.epsilon, terms.delta)  # which raises if its library is missing


def _test_metrics(context: RunContext) -> MetricRecord | None:
    """Return the score of the method's weights on the test rows, if clients have any."""
    tally = context.evaluation.tally
    if tally is None or not tally.tested:
        return None
    name = "unpruned" if "unpruned" in tally.tested else "ensemble"  # epsilon pays for only one
    score = score_of(tally, name, context.run.setup.plan)
    values = score.model_dump(exclude_none=True, exclude={"rows"}) | {"num-examples": score.rows}
    return MetricRecord({name.replace("_", "-"): value for name, value in values.items()})


def round_in_words(row: Mapping[str, float]) -> str:
    """Describe a row of the history."""
    facts = [f"{row['replies']} of {row['asked']} replied"] if "replies" in row else []
    if np.isfinite(row["loss"]):
        facts.append(f"loss {row['loss']:.6g}")
    facts.append(f"{decimal(int(row['bytes_down']))} sent")
    return ", ".join(facts)


def _record(weights: Floats) -> ArrayRecord:
    return ArrayRecord({"weights": Array(weights)})


def _weights(arrays: ArrayRecord) -> Floats | None:
    if not arrays:
        return None
    if len(arrays) > 1 and "weights" not in arrays:
        raise FedBoostError("the arrays must be empty, or hold 'weights'")
    return np.asarray(arrays.get("weights", next(iter(arrays.values()))).numpy(), float)
