"""How the server divides a run's ε among its stages."""

import math
from dataclasses import dataclass
from typing import Literal

from fedboost.base.mode import Mode, Terms
from fedboost.protocol.privacy.noise import allowance, in_rows, noise_for

Stage = Literal["joint", "weights", "test"]
TEST_SHARE = 0.04
WEIGHTS_SHARE = 0.3  # where there is a joint model too


@dataclass(frozen=True)
class Budget:
    """The noise that keeps a run's stages together within its terms."""

    terms: Terms
    sites: int
    joint: bool  # whether there is a joint model to pay for
    weighs: bool  # whether the pool will have more than one predictor

    @classmethod
    def of(cls, mode: Mode, sites: int, weighs: bool) -> "Budget":
        assert mode.terms is not None
        return cls(mode.terms, sites, mode.joint, weighs)

    def noise(self, stage: Stage, part: float = 1) -> int:
        """Return what each site adds, in steps, to a question with this part of a stage's share."""
        weights = 0.0
        if self.weighs:
            weights = WEIGHTS_SHARE if self.joint else 1 - TEST_SHARE
        share = {"joint": 1 - TEST_SHARE - weights, "weights": weights, "test": TEST_SHARE}[stage]
        allowed = allowance(self.terms.epsilon, self.terms.delta) * share * part
        honest = self.sites - self.terms.colluding
        return noise_for(allowed * (1 - 1e-6), honest)  # so that rounding never overspends

    def deviation(self, stage: Stage, part: float = 1) -> float:
        """Return the standard deviation of each number in such a question's sum."""
        return float(in_rows(self.noise(stage, part) * math.sqrt(self.sites)))
