"""The questions behind the plots of how a prediction moves with a column."""

import math
from dataclasses import dataclass

import numpy as np

from fedboost.base.refusals import Reason, Refusal
from fedboost.core.arrays import Floats
from fedboost.data.schema import Record
from fedboost.protocol.query import ArraySum, Query
from fedboost.protocol.site.view import Site

MOST_VALUES = 100  # of all columns together


class Settings(Record):
    """The values to try, by column: numbers, dates in days, or the names of categories."""

    values: dict[str, list[float] | list[str]]

    @property
    def count(self) -> int:
        return sum(map(len, self.values.values()))


@dataclass
class SumEffects(ArraySum):
    """The weight of some test rows, and then the mixture's summed outputs at each setting."""

    kind = "evaluate.fedboost_effects"
    needs = "pool"
    weights: Floats
    tried: Settings
    width: int  # of one row's outputs
    share: int  # of the test rows to use, in millionths

    def length(self) -> int:
        return 1 + self.tried.count * self.width

    def values(self, site: Site) -> Floats:
        from fedboost.protocol.site.effects import summed_outputs

        family = site.plan().data.family
        if self.tried.count > MOST_VALUES or self.width != math.prod(family.output_shape):
            raise Refusal(Reason.QUESTION, "it is about other outputs than the plan's")
        found = summed_outputs(site, self.weights, self.tried.values, self.share)
        return np.zeros(self.length()) if found is None else found


class Usual(Record):
    """By column: its common categories with their rows, or some round numbers that span it."""

    categories: dict[str, dict[str, int]] = {}  # noqa: RUF012
    numbers: dict[str, list[float]] = {}  # noqa: RUF012


@dataclass
class Shown:
    usual: Usual


@dataclass
class ShowValues(Query[Shown]):
    """A simulated site's usual values, which no real server sees. A real site refuses."""

    kind = "evaluate.fedboost_values"
    reply = Shown
    needs = "plan"
    counted = False
    columns: list[str]

    def answer(self, site: Site) -> Shown:
        from fedboost.protocol.site.effects import common_categories, round_quantiles

        if not site.simulated:
            raise Refusal(Reason.NOT_A_SUM)
        batch = site.rows().weighing
        asked = [each for each in batch.inputs.schema.columns if each.name in self.columns]
        categories = {
            each.name: common_categories(batch, each) for each in asked if each.kind == "category"
        }
        numbers = {
            each.name: round_quantiles(batch, each) for each in asked if each.kind != "category"
        }
        return Shown(Usual(categories=categories, numbers=numbers))
