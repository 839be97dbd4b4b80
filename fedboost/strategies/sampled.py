"""The rounds of methods `adaptive` and `paper`: each client gets a small draw from the pool."""

from dataclasses import replace
from typing import Any

import numpy as np

from fedboost import protocol
from fedboost.config import Learning
from fedboost.core.adaptive import Adaptive
from fedboost.core.arrays import Floats
from fedboost.core.ledger import ledger_fits
from fedboost.core.paper import Paper
from fedboost.core.problem import Draw, Problem, Reply
from fedboost.errors import FedBoostError
from fedboost.predictors.pool import Pool
from fedboost.protocol import Fields
from fedboost.strategies.exchange import Outcome, Requests
from fedboost.strategies.faults import log
from fedboost.strategies.formulation import Formulation
from fedboost.strategies.gathering import too_large

FEWEST_ADVISED = 8
_BESIDE_EACH = 3 * 8 + protocol.FRAMING_A_PREDICTOR  # a predictor's key, weight and chance


class SampledRounds:
    finished = False

    def __init__(
        self, settings: Learning, formulation: Formulation, plan: bytes, pool: Pool, start: Floats
    ) -> None:
        self._formulation, self._plan = formulation, plan
        self._keys = np.array([packed.key for packed in pool.packed], "<u8")
        self._payloads = np.array([packed.payload for packed in pool.packed], object)
        self._method: Any
        self.ledger = False
        if settings.method == "paper":
            self._method = Paper(
                formulation.problem,
                settings.sampling,
                settings.mirror,
                settings.step_size,
                settings.domain_step_size,
                settings.l1,
            )
        else:
            problem = _within_budget(formulation.problem, settings, plan, pool)
            self.ledger = settings.ledger and ledger_fits(problem)
            self._method = Adaptive(problem, self.ledger)
        self.state = self._method.start(start)
        self._draw: Draw
        self._members: dict[str, tuple[int, int]] = {}  # place in the cohort, and in the population

    def weights(self) -> Floats:
        return np.asarray(self._method.output(self.state))

    def domain_weights(self) -> dict[str, float]:
        return dict(
            zip(self._formulation.domains, self.state.domain_weights.tolist(), strict=False)
        )

    def requests(self, round_number: int) -> Requests:
        draw = self._draw = self._method.draw(self.state, round_number)
        names = self._formulation.clients
        self._members = {names[at]: (member, at) for member, at in enumerate(draw.clients.tolist())}
        # The whole cohort's values are looked up at once, and each message takes its slice.
        picks = np.concatenate([np.zeros(0, np.int64), *draw.picks])
        keys, payloads = self._keys[picks].tobytes(), self._payloads[picks].tolist()
        kind, numbers = protocol.JUDGE, {"weights": draw.weights[picks]}
        if isinstance(self._method, Paper):
            kind, numbers["weights"] = protocol.GRADIENT, numbers["weights"] / draw.chances[picks]
        else:
            numbers["chances"] = draw.chances[picks]
        columns = [(key, values.tobytes()) for key, values in numbers.items()]
        requests, end = {}, 0
        for name, count in zip(self._members, map(len, draw.picks), strict=True):
            start, end = end, end + count
            span = slice(8 * start, 8 * end)
            fields = {"plan": self._plan, "keys": keys[span], "predictors": payloads[start:end]}
            for key, column in columns:
                fields[key] = column[span]
            requests[name] = kind, fields
        return requests

    def read(self, name: str, fields: Fields) -> Reply:
        member, client = self._members[name]
        width = len(self._draw.picks[member])
        return protocol.read_reply(fields, width, self._formulation.sizes(client))

    def absorb(self, round_number: int, outcome: Outcome) -> dict[str, float]:
        replies = {self._members[name][0]: reply for name, reply in outcome.answers.items()}
        return {"loss": self._method.update(self.state, round_number, self._draw, replies)}


def _within_budget(problem: Problem, settings: Learning, plan: bytes, pool: Pool) -> Problem:
    """Check the budget. If it is in bytes, leave room in it for all but the predictors."""
    if settings.byte_budget is None:
        if problem.budget < min(2, len(pool)):
            raise FedBoostError(
                "budget: one predictor a round carries no information; give 2 or more"
            )
        if problem.budget < min(FEWEST_ADVISED, len(pool)):
            log.warning("A budget below %d predictors learns slowly.", FEWEST_ADVISED)
        return problem
    sizes = np.array(pool.sizes, float) + _BESIDE_EACH
    overhead = protocol.FRAMING + len(plan) + protocol.FIELD_NAMES
    if (needed := min(sizes.sum(), 2 * sizes.max()) + overhead) > problem.budget:
        largest = int(sizes.argmax())
        raise too_large(pool.names[largest], pool.sizes[largest], settings.byte_budget, int(needed))
    return replace(problem, budget=problem.budget - overhead, sizes=sizes)
