"""What every method is to the rest of the product."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar, cast

import numpy as np

from fedboost.base.config import SAMPLINGS, Learning, SamplingRule
from fedboost.base.errors import FedBoostError
from fedboost.base.plugins import import_named
from fedboost.core.arrays import Floats
from fedboost.core.problem import Problem
from fedboost.core.sampling import Draw
from fedboost.protocol.query import Query

State = TypeVar("State")


@dataclass(frozen=True)
class Needs:
    """What a method asks of the rest of a run."""

    all_clients: bool = False  # all keep the pool and answer each query; otherwise there are draws
    single_replies: bool = False  # it reads each client's reply; otherwise only their sum
    positive_weights: bool = False  # a weight that started at zero would stay there


@dataclass(frozen=True)
class Request:
    """One query, whose replies are summed; or one for each client of the draw."""

    queries: Sequence[Query[Any]]
    draw: Draw | None = None


@dataclass(frozen=True)
class Solution:
    """The best that a method has so far."""

    weights: Floats  # α
    domain_weights: Floats  # λ, for the domains that have rows
    bounds: tuple[float, float] | None = None  # if it can prove them: its loss, and the least
    finished: bool = False
    ledger: bool = False  # whether the state holds single clients' replies


def sampling_rule(settings: Learning) -> SamplingRule | None:
    """Return the user's own function, if `sampling` is one or names one."""
    given = settings.sampling
    if given in SAMPLINGS:
        return None
    rule = import_named(given) if isinstance(given, str) else given
    if not callable(rule):
        raise FedBoostError(f"sampling: {given} is not a function")
    return cast(SamplingRule, rule)


class Method(ABC, Generic[State]):
    """A way to learn the weights. All that lasts from round to round is in its state.

    A state is a dataclass of arrays and numbers, and is what a checkpoint stores.
    """

    needs: ClassVar[Needs]

    def __init__(self, problem: Problem, settings: Learning) -> None:
        self.problem = problem
        self.settings = settings
        self.sampling_function = sampling_rule(settings)

    def own_chances(self, weights: Floats) -> Floats:
        """Return γ from the user's own sampling function, or raise if it is unsound."""
        assert self.sampling_function is not None
        budget = int(self.problem.budget)
        try:
            chances = np.array(self.sampling_function(weights.copy(), budget), float)
        except Exception as error:
            raise FedBoostError(f"sampling: the function raised {error!r}") from error
        if chances.shape != weights.shape or not np.all((chances > 0) & (chances <= 1 + 1e-9)):
            raise FedBoostError(
                f"sampling: the function must return {len(weights)} probabilities, one a "
                "predictor, each above 0 and at most 1"
            )
        if chances.sum() > budget * (1 + 1e-9):
            raise FedBoostError(
                f"sampling: the probabilities sum to {chances.sum():g}, over the budget of {budget}"
            )
        return np.asarray(np.minimum(chances, 1))

    @abstractmethod
    def start(self, weights: Floats) -> State:
        """Return the state before the first round."""

    @abstractmethod
    def ask(self, state: State, round_number: int) -> Request:
        """Return what a round asks of the clients."""

    @abstractmethod
    def update(self, state: State, round_number: int, request: Request, answer: Any) -> float:
        """Change the state, and return the loss that the clients saw, or NaN.

        `answer` is a `Total`; or with `single_replies`, the replies by place in the draw. With
        `all_clients` it is never a partial sum.
        """

    @abstractmethod
    def solution(self, state: State) -> Solution:
        """Return the weights that the run would put out if it stopped now."""
