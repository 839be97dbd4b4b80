"""How the server divides a run's ε among its stages."""

import math
from dataclasses import dataclass
from typing import Literal

from fedboost.base.config import Learning
from fedboost.protocol.privacy.noise import allowance, in_rows, noise_for

Stage = Literal["joint", "weights", "test"]
TEST_SHARE = 0.04
WEIGHTS_SHARE = 0.3  # where there is a joint model too


@dataclass(frozen=True)
class Budget:
    epsilon: float
    delta: float
    sites: int
    colluding: int
    joint: bool
    weighs: bool  # whether the pool will have more than one predictor

    @classmethod
    def of(cls, settings: Learning, sites: int, weighs: bool) -> "Budget":
        assert settings.epsilon is not None
        terms = settings.epsilon, settings.delta, sites, settings.colluding
        return cls(*terms, settings.joint, weighs)

    @property
    def honest(self) -> int:
        return self.sites - self.colluding

    def noise(self, stage: Stage, part: float = 1) -> int:
        """What each site adds, in steps, to a question that takes this part of a stage's share."""
        weights = self.weighs * (WEIGHTS_SHARE if self.joint else 1 - TEST_SHARE)
        share = {"joint": 1 - TEST_SHARE - weights, "weights": weights, "test": TEST_SHARE}[stage]
        allowed = allowance(self.epsilon, self.delta) * share * part
        return noise_for(allowed * (1 - 1e-6), self.honest)  # so that rounding never overspends

    def deviation(self, stage: Stage, part: float = 1) -> float:
        """Of each number of such a question's sum."""
        return float(in_rows(self.noise(stage, part) * math.sqrt(self.sites)))
