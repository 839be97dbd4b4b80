"""The rounds of method `exact`: deliver the pool once, then exchange weights and gradients."""

import time
from dataclasses import dataclass

import numpy as np

from fedboost import protocol
from fedboost.core.arrays import Floats, Ints
from fedboost.core.exact import Exact, ExactState
from fedboost.core.problem import Reply
from fedboost.protocol import Fields
from fedboost.strategies.courier import Courier
from fedboost.strategies.exchange import Exchange, Outcome, Requests, all_failed
from fedboost.strategies.formulation import Formulation

# A client has left for good after this many strikes in a row, or two that span the wait.
STRIKES = 21
STRIKES_AN_ERROR = 7


@dataclass
class RememberedState:
    exact: ExactState
    strikes: Ints  # (clients,)


class RememberedRounds:
    ledger = False

    def __init__(
        self,
        formulation: Formulation,
        exchange: Exchange,
        courier: Courier,
        start: Floats,
        tolerance: float,
        relative: bool,
    ) -> None:
        self._formulation, self._exchange, self._courier = formulation, exchange, courier
        self._tolerance, self._relative = tolerance, relative
        self._method = Exact(formulation.problem)
        self._places = {name: place for place, name in enumerate(formulation.clients)}
        self._silent_since: dict[str, float] = {}
        self._asked: list[str] = []
        self.state = RememberedState(self._method.start(start), np.zeros(len(self._places), int))

    @property
    def finished(self) -> bool:
        return self.state.exact.solver.certified(self._tolerance, self._relative)

    @property
    def departed(self) -> list[str]:
        return [name for name, at in self._places.items() if not self.state.exact.present[at]]

    def weights(self) -> Floats:
        return self._method.output(self.state.exact)

    def domain_weights(self) -> dict[str, float]:
        live = np.flatnonzero(self._method.domain_sizes(self.state.exact.present))
        names, weights = self._formulation.domains, self.state.exact.solver.stage_domain_weights
        return {names[at]: float(w) for at, w in zip(live, weights, strict=True) if names}

    def requests(self, round_number: int) -> Requests:
        """Ask those who have yet to answer at the solver's point: all, unless some were missing."""
        question = {"weights": self.state.exact.solver.ask().tobytes()}
        names = self._formulation.clients
        self._asked = [names[at] for at in np.flatnonzero(self.state.exact.awaited)]
        for name in self._asked:
            self._silent_since.setdefault(name, time.monotonic())
        return {name: self._courier.request(name, protocol.EXACT, question) for name in self._asked}

    def read(self, name: str, fields: Fields) -> Reply | str:
        receipt = self._courier.receipt(name, fields)
        if receipt != "answered":
            return receipt
        problem = self._formulation.problem
        sizes = self._formulation.sizes(self._places[name])
        return protocol.read_reply(fields, problem.predictors, sizes)

    def absorb(self, round_number: int, outcome: Outcome) -> dict[str, float]:
        state = self.state
        replies = {
            self._places[name]: answer
            for name, answer in outcome.answers.items()
            if isinstance(answer, Reply)
        }
        gone = np.zeros(len(self._places), bool)
        for name in self._asked:
            gone[self._places[name]] = self._has_left(name, outcome)
        loss = self._method.update(state.exact, replies)
        if gone.any():
            if not (state.exact.present & ~gone).any():
                raise all_failed(outcome.errors, f"by round {round_number}")
            for at in np.flatnonzero(gone):
                self._exchange.blame(self._formulation.clients[at], "left", "the run goes on")
            state.exact = self._method.without(state.exact, gone)
        solver = state.exact.solver
        bounds = {"best_loss": solver.upper, "lower_bound": solver.lower}
        return {"loss": loss} | {key: b if np.isfinite(b) else np.nan for key, b in bounds.items()}

    def _has_left(self, name: str, outcome: Outcome) -> bool:
        place, answer, strikes = self._places[name], outcome.answers.get(name), self.state.strikes
        if answer is not None:
            del self._silent_since[name]
        if isinstance(answer, Reply) or (answer == "kept" and strikes[place] < STRIKES_AN_ERROR):
            strikes[place] = 0
        elif answer == "lost":
            self._exchange.blame(name, "lost its store", "the predictors are sent again")
            strikes[place] += STRIKES_AN_ERROR
        elif answer is None:
            strikes[place] += STRIKES_AN_ERROR if name in outcome.errors else 1
        waited = time.monotonic() - self._silent_since.get(name, np.inf) > self._exchange.wait
        return bool(strikes[place] >= STRIKES or (strikes[place] >= 2 and waited))
