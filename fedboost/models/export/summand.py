"""The one form that every predictor takes in an export: some sums, and what they stand for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from fedboost.core.arrays import Floats
from fedboost.core.families import Survival
from fedboost.core.families.supervised import Link
from fedboost.models.export.graph import Graph
from fedboost.models.export.trees import Branches


@dataclass(frozen=True)
class Summand:
    """A predictor as sums of a base, trees and other nodes, which `link` turns into answers.

    For labels, a single sum is that of the second of two.
    """

    base: Floats  # (sums,)
    link: Link = "direct"
    classes: Any = None  # None: all the data's labels, in their order
    forests: Sequence[Branches] = ()
    computed: Callable[[Graph], str] | None = None  # adds nodes of its own, of shape (rows, sums)
    scale: float = 1.0  # of all that is added to the base
    survival: Survival | None = None  # its own family, if its sums are terms of a log hazard
