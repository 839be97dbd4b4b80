"""FedBoost and AFLBoost as Flower strategies.

Hamer, Mohri and Suresh, "FedBoost: Communication-Efficient Algorithms for Federated Learning",
ICML 2020.
"""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from fedboost.config import Learning, Method, checked
from fedboost.core.arrays import Floats
from fedboost.errors import FedBoostError
from fedboost.mods import refuse_privacy_tools
from fedboost.offline import stay_offline
from fedboost.predictors.pool import Pool
from fedboost.predictors.vetting import pool_task
from fedboost.strategies.exchange import Exchange
from fedboost.strategies.faults import log
from fedboost.strategies.formulation import check_population
from fedboost.strategies.host import Host
from fedboost.strategies.roster import call_roll
from fedboost.strategies.session import Session
from fedboost.strategies.setup import set_up
from fedboost.strategies.transport import is_flowers
from fedboost.summary import Fault

if TYPE_CHECKING:
    from fedboost.predictors.ensemble import Ensemble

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
    method : {"adaptive", "exact", "paper"}
    seed : int
    **settings
        Any other learning setting of the reference, such as `tolerance`, `ledger`,
        `contributors`, `sites`, or `sampling` and `step_size` for method `paper`.
    """

    _by_domain: ClassVar[bool] = False

    def __init__(
        self,
        models: Mapping[Any, Any] | Iterable[Any] | Pool | None = None,
        budget: int | str = 32,
        clients_per_round: int | None = 10,
        method: Method = "adaptive",
        seed: int = 0,
        **settings: Any,
    ) -> None:
        stay_offline()
        settings |= {"budget": budget, "clients_per_round": clients_per_round or 0}
        self.settings = checked(Learning, settings | {"method": method, "seed": seed})
        self._given = Pool(() if models is None else models)
        if models is not None and not len(self._given):
            raise FedBoostError("the pool is empty; leave it out to have the clients contribute")
        self._host = Host()
        self._session: Session | None = None

    @property
    def pool(self) -> Pool:
        """The given predictors, and once a run has started the contributed ones too."""
        return self._session.pool if self._session else self._given

    @property
    def faults(self) -> list[Fault]:
        """The clients whose replies were left out, with how often and why."""
        return list(self._session.exchange.faults.entries.values()) if self._session else []

    def ensemble(self, arrays: ArrayRecord) -> "Ensemble":
        """The estimator for the weights in `Result.arrays`, or in those given to `evaluate_fn`."""
        from fedboost.predictors.ensemble import mixture

        session, weights = session_of(self), _weights(arrays)
        if weights is None or len(weights) != len(session.pool):
            raise FedBoostError(f"the arrays must hold {len(session.pool)} 'weights'")
        if not (weights.min() >= 0 and abs(weights.sum() - 1) < 1e-4):
            raise FedBoostError("the weights must sum to 1, with none negative")
        return mixture(session.pool, weights, session.setup.data)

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
        handlers have no settings, and their bytes would count against the budget.
        """
        session = self._set_up(grid, initial_arrays, timeout)
        result = Result(arrays=_record(session.rounds.weights()))
        number = len(session.history)
        while True:
            if evaluate_fn and (metrics := evaluate_fn(number, result.arrays)) is not None:
                result.evaluate_metrics_serverapp[number] = metrics
            if number >= num_rounds or session.rounds.finished:
                break
            number += 1
            config = train_config or ConfigRecord()
            messages = list(self.configure_train(number, result.arrays, config, grid))
            replies = session.exchange.carry(messages)
            if self._host.dropout:
                replies = session.exchange.drop_some(
                    replies, self._host.dropout, self.settings.seed
                )
            arrays, metrics = self.aggregate_train(number, replies)
            result.arrays = arrays or result.arrays
            result.train_metrics_clientapp[number] = metrics or MetricRecord()
            self._host.round_done(session)
        session.check_that_someone_answered()
        return result

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Address this round's messages. The method's own state, not `arrays`, decides them."""
        refuse_privacy_tools()
        session = self._session or self._set_up(grid, arrays, TIMEOUT)
        return session.open_round(server_round)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Take a step. Returns the output weights so far, and the round's loss and bytes."""
        session = session_of(self)
        row = session.close_round(server_round, replies)
        metrics = {name.replace("_", "-"): value for name, value in row.items() if name != "round"}
        return _record(session.rounds.weights()), MetricRecord(dict(metrics))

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
        log.info(
            "%s, method %s: %d predictors, budget %s.",
            *(type(self).__name__, settings.method, len(self.pool), settings.budget),
        )

    def _set_up(self, grid: Grid, arrays: ArrayRecord, timeout: float) -> Session:
        settings, host = self.settings, self._host
        self._session = None
        exchange = Exchange(grid, timeout, settings.wait, settings.byte_budget)
        task = settings.task or pool_task(self._given)
        task = task or (host.earlier.plan.data.task if host.earlier else None)
        returning = host.former_clients() if is_flowers(grid) else ()  # others have all at once
        roster = call_roll(exchange, settings, task, returning)
        check_population(settings, self._by_domain, len(roster.names))
        setup, pool = host.former_setup(roster) or set_up(
            exchange, roster, settings, self._given, task, self._by_domain, host.earlier
        )
        names = list(setup.members) if setup.complete else roster.names
        session = Session(settings, exchange, setup, names, pool, _weights(arrays), host.earlier)
        self._session = session
        self.summary()
        host.ready(session)
        return session


class AFLBoost(FedBoost):
    """Learn the mixture that has the least loss on its worst-served domain.

    It takes the arguments of `FedBoost`. A domain is a client, unless `ClientData.domain` says
    otherwise. `domain_cap` limits any one domain's weight: 0.25 guards the worst four together.
    """

    _by_domain = True


# A strategy's attributes are public, so the rest of the package goes through these functions.


def session_of(strategy: FedBoost) -> Session:
    if strategy._session is None:
        raise FedBoostError("the strategy has not been started")
    return strategy._session


def given_pool(strategy: FedBoost) -> Pool:
    return strategy._given


def unstarted(strategy: FedBoost) -> FedBoost:
    """A copy without any earlier run, whose grid could not go to another process."""
    fresh = copy.copy(strategy)
    fresh._session = None
    return fresh


@contextmanager
def hosted(strategy: FedBoost, host: Host) -> Iterator[None]:
    strategy._host = host
    try:
        yield
    finally:
        strategy._host = Host()


def _record(weights: Floats) -> ArrayRecord:
    return ArrayRecord({"weights": Array(weights)})


def _weights(arrays: ArrayRecord) -> Floats | None:
    if not arrays:
        return None
    if len(arrays) > 1 and "weights" not in arrays:
        raise FedBoostError("the arrays must be empty, or hold 'weights'")
    return np.asarray(arrays.get("weights", next(iter(arrays.values()))).numpy(), float)
