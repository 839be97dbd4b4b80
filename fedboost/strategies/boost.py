"""FedBoost and AFLBoost as Flower strategies.

Hamer, Mohri and Suresh, "FedBoost: Communication-Efficient Algorithms for Federated Learning",
ICML 2020.
"""

import copy
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from fedboost.base.config import COHORT, Learning, checked
from fedboost.base.errors import FedBoostError
from fedboost.base.log import log
from fedboost.core.arrays import Floats
from fedboost.core.loss_register import loss_named
from fedboost.models.ensemble import Ensemble, mixture
from fedboost.models.pool import Pool
from fedboost.protocol.flower_internals import keep_flower_offline, refuse_privacy_tools
from fedboost.runs.summary import Fault
from fedboost.strategies.federation.accounts import all_failed
from fedboost.strategies.federation.roll_call import call_roll
from fedboost.strategies.federation.secure import federation_for
from fedboost.strategies.methods import method_for
from fedboost.strategies.stages.agreement import announce, task_of
from fedboost.strategies.stages.joining import is_due
from fedboost.strategies.stages.opening import open_run
from fedboost.strategies.stages.private_joining import joining_for
from fedboost.strategies.stages.scoring import final_score
from fedboost.strategies.stages.secret_agreement import refuse_unprotected
from fedboost.strategies.stages.weighing import Weighing

TIMEOUT = 3600.0  # Flower's own default


class FedBoost(Strategy):
    """Learn the mixture of a pool of fitted predictors that has the least mean loss.

    Parameters
    ----------
    models : list, dict or Pool, optional
        Fitted models, never refitted. Without them, clients contribute the pool.
    budget : int or str
        The most that a message holds: a number of predictors, or bytes as in `"2MB"`.
    clients_per_round : int or None
        None means all. Method `exact` always asks all.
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
        clients_per_round: int | None = COHORT,
        method: str | None = None,
        seed: int = 0,
        **settings: Any,
    ) -> None:
        keep_flower_offline()
        settings |= {"budget": budget, "clients_per_round": clients_per_round or 0}
        settings |= {"seed": seed} if method is None else {"seed": seed, "method": method}
        self.settings = checked(Learning, settings)
        method_for(self.settings)
        if self.settings.loss:
            loss_named(self.settings.loss)
        self._given = Pool(() if models is None else models)
        if models is not None and not len(self._given):
            raise FedBoostError("the pool is empty; leave it out to have the clients contribute")
        refuse_unprotected(self.settings, self.by_domain)
        self._weighing: Weighing | None = None
        self._handed_over = False

    @property
    def pool(self) -> Pool:
        """The given predictors, and once a run has started the contributed ones too."""
        return self._weighing.run.pool if self._weighing else self._given

    @property
    def faults(self) -> list[Fault]:
        """The clients whose replies were left out, with how often and why."""
        return list(self._weighing.run.accounts.faults.values()) if self._weighing else []

    def ensemble(self, arrays: ArrayRecord) -> Ensemble:
        """The estimator for the weights in `Result.arrays`, or in those given to `evaluate_fn`."""
        run, weights = weighing_of(self).run, _weights(arrays)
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
        alone = not self._handed_over  # a whole run has an evaluation of its own
        weighing = self._set_up(grid, initial_arrays, timeout)
        result, history = Result(arrays=_record(weighing.solution().weights)), weighing.run.history
        while True:
            if evaluate_fn and (metrics := evaluate_fn(len(history), result.arrays)) is not None:
                result.evaluate_metrics_serverapp[len(history)] = metrics
            number = len(history) + 1
            if number > num_rounds or weighing.method.solution(weighing.state).finished:
                break
            config = train_config or ConfigRecord()
            messages = list(self.configure_train(number, result.arrays, config, grid))
            arrays, metrics = self.aggregate_train(number, weighing.federation.carry(messages))
            result.arrays = arrays or result.arrays
            result.train_metrics_clientapp[number] = metrics or MetricRecord()
        if any(row["asked"] for row in history) and not any(row["replies"] for row in history):
            errors = {each.client: each.detail for each in self.faults if each.kind != "missing"}
            raise all_failed(errors, "in every round" if errors else "in any round")
        wanted = alone and num_rounds > 0 and (evaluate_config or ConfigRecord()).get("test", True)
        if wanted and (tested := _test_metrics(weighing)):
            result.evaluate_metrics_clientapp[len(history)] = tested
        return result

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Address this round's messages. The method's own state, not `arrays`, decides them."""
        refuse_privacy_tools()
        weighing = self._weighing or self._set_up(grid, arrays, TIMEOUT)
        request = self._request = weighing.method.ask(weighing.state, server_round)
        return weighing.federation.open_round(
            f"round {server_round}", request.queries, request.draw
        )

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Take a step. Returns the output weights so far, and the round's loss and bytes."""
        weighing, loss = weighing_of(self), np.nan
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
        """Nothing: a round is one exchange, and its replies carry the loss."""
        return []

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        return None

    def summary(self) -> None:
        settings = self.settings
        if settings.epsilon and len(self.pool) == 1:  # there is nothing to weigh
            return
        method = "private" if settings.epsilon else settings.method
        log.info(
            "%s, method %s: %d predictors, budget %s.",
            *(type(self).__name__, method, len(self.pool), settings.budget),
        )

    def _set_up(self, grid: Grid, arrays: ArrayRecord, timeout: float) -> Weighing:
        """The first stages of a run, unless a whole run has been through them."""
        if not self._handed_over:
            settings, given, self._weighing = self.settings, self._given, None
            federation, task = federation_for(grid, settings, timeout), task_of(settings, given)
            roster = call_roll(federation, settings, task)
            run = open_run(federation, roster, settings, given, task, self.by_domain)
            announce(settings, run.setup)
            if is_due(settings, run):
                joining_for(federation, run, settings).fit()
            hand_over(self, Weighing(federation, run, settings, roster.names))
        weighing, self._handed_over = weighing_of(self), False
        if arrays and not weighing.run.history:
            weighing.start(_weights(arrays))
        return weighing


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


def hand_over(strategy: FedBoost, weighing: Weighing) -> None:
    """Have the strategy's next start carry on with this, and say what it will do."""
    strategy._weighing, strategy._handed_over = weighing, True
    strategy.summary()


def given_pool(strategy: FedBoost) -> Pool:
    return strategy._given


def unstarted(strategy: FedBoost) -> FedBoost:
    """A copy without any earlier run, whose grid could not go to another process."""
    fresh = copy.copy(strategy)
    fresh._weighing = None
    return fresh


def _test_metrics(weighing: Weighing) -> MetricRecord | None:
    try:
        score = final_score(weighing)
    except FedBoostError as error:  # the weights are still worth returning
        log.warning("There are no test metrics: %s", str(error).partition(". --resume")[0])
        return None
    if score is None:
        return None
    values = score.model_dump(exclude_none=True, exclude={"rows"}) | {"num-examples": score.rows}
    return MetricRecord({name.replace("_", "-"): value for name, value in values.items()})


def _record(weights: Floats) -> ArrayRecord:
    return ArrayRecord({"weights": Array(weights)})


def _weights(arrays: ArrayRecord) -> Floats | None:
    if not arrays:
        return None
    if len(arrays) > 1 and "weights" not in arrays:
        raise FedBoostError("the arrays must be empty, or hold 'weights'")
    return np.asarray(arrays.get("weights", next(iter(arrays.values()))).numpy(), float)
