"""The parts that a run is given for its protection. The stages are the same for all."""

from collections.abc import Callable
from dataclasses import dataclass

from fedboost.base.config import Running
from fedboost.base.mode import Protection
from fedboost.strategies.federation.aggregator import Aggregator, PlainAggregator
from fedboost.strategies.federation.central import CentralAggregator
from fedboost.strategies.federation.masked import MaskedAggregator, NoisedAggregator
from fedboost.strategies.stages.census.base import CensusTaker
from fedboost.strategies.stages.census.described import DescribedCensus
from fedboost.strategies.stages.census.public import PublicCensus
from fedboost.strategies.stages.census.summed import DeclaredCensus, SummedCensus
from fedboost.strategies.stages.evaluation import Evaluation
from fedboost.strategies.stages.joining import ExactFit, JointFit
from fedboost.strategies.stages.private_joining import PrivateFit
from fedboost.strategies.stages.testing import (
    evaluate_by_site,
    evaluate_hidden,
    evaluate_masked,
    evaluate_noised,
)
from fedboost.strategies.stages.weighing import Weighing


@dataclass(frozen=True)
class Parts:
    aggregator: type[Aggregator]  # adds up the replies
    census: type[CensusTaker]  # learns what the plan needs to know of the sites' data
    joint_fit: type[JointFit] | None  # fits the joint models
    evaluate: Callable[[Weighing, Running], Evaluation]  # gets the test tally


PARTS = {
    Protection.PLAIN: Parts(PlainAggregator, DescribedCensus, ExactFit, evaluate_by_site),
    Protection.MASKED: Parts(MaskedAggregator, SummedCensus, ExactFit, evaluate_masked),
    Protection.NOISED: Parts(NoisedAggregator, DeclaredCensus, PrivateFit, evaluate_noised),
    Protection.CENTRAL: Parts(CentralAggregator, PublicCensus, None, evaluate_hidden),
}
