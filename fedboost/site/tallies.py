"""What a client says of its test rows."""

import math
from typing import Self

from pydantic import model_validator

from fedboost.data.schema import Record

AUC_BINS = 1024


class Tally(Record):
    """One mixture on one client's test rows."""

    losses: list[float]  # the mean of each domain
    correct: float | None = None  # rows whose label it got right
    ranks: tuple[list[int], list[int]] | None = None  # two labels: a histogram of each's scores


class TestReport(Record):
    domains: list[str]
    sizes: list[float]
    tallies: dict[str, Tally]
    gains: dict[str, tuple[float, float, float]] = {}  # over staying alone: mean, low, high
    personal: dict[int, float] | None = None  # a simulated site's own weights, by place

    @model_validator(mode="after")
    def _adds_up(self) -> Self:
        rows, domains = sum(self.sizes), len(self.domains)
        numbers = [*self.sizes, *(self.personal or {}).values()]
        sound = len(self.sizes) == domains and min(self.sizes, default=1) > 0 <= min([0, *numbers])
        for tally in self.tallies.values():
            numbers += tally.losses
            sound &= len(tally.losses) == domains and 0 <= (tally.correct or 0) <= rows
            for counts in tally.ranks or ():
                sound &= len(counts) == AUC_BINS and min(counts) >= 0 and sum(counts) <= rows
        for mean, low, high in self.gains.values():
            numbers.append(mean)
            sound &= low <= mean <= high and math.isfinite(low) == math.isfinite(high)
        sound &= self.tallies.keys() >= {"ensemble", "uniform", "best_single"} or not domains
        sound &= bool(domains or not self.tallies) and (not self.gains or "personal" in self.gains)
        if not (sound and all(abs(number) < 1e150 for number in numbers)):
            raise ValueError("its test figures do not add up")
        return self
