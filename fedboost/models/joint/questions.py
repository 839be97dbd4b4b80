"""What the server sends to the sites. Its reply is one vector of integers, to be summed."""

import zlib
from dataclasses import dataclass

from fedboost.base.codec import Octets, Singles, to_arrays
from fedboost.models.joint.bins import Bins
from fedboost.models.joint.histograms import Rounding
from fedboost.models.joint.layout import Layout
from fedboost.models.joint.model import Trees
from fedboost.models.joint.survey import SurveyPass
from fedboost.models.joint.sweep import ColumnSweep
from fedboost.models.joint.target import Target

MARK = b"fbj2"


@dataclass(frozen=True)
class Design:
    """What the survey settled."""

    target: Target
    bins: Bins
    layout: Layout
    unit: float | None = None  # the mean of the rows' weights, if they have any
    trees: Trees | None = None  # finished ones, whose margins a linear model is to add to
    weights: Singles | None = None  # or those of a finished linear model, for trees to add to

    @property
    def checksum(self) -> int:
        return zlib.crc32(b"".join(array.tobytes() for array in to_arrays(self).values()))


@dataclass(frozen=True)
class Question:
    """Either a pass of the survey, or a round of the trees or a sweep, the linear model or both."""

    survey: SurveyPass | None = None
    setup: Design | None = None  # with it, the question needs nothing that a site remembers
    log: Octets | None = None  # (rounds, bytes): the latest news, or with `setup` all of it
    checksum: int = 0  # of the setup and all news, these included
    rounding: Rounding | None = None  # given if the trees' sums are wanted
    sweep: ColumnSweep | None = None  # in their place
    weights: Singles | None = None  # given if the linear model's are
