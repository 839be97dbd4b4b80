"""Boosted trees and a linear model that all sites fit together, from sums over their rows."""

from fedboost.joint.fitting import Fitting
from fedboost.joint.model import Model
from fedboost.joint.own import Candidate, candidates, prior
from fedboost.joint.participant import FoldedRows, Participant

__all__ = ["Candidate", "Fitting", "FoldedRows", "Model", "Participant", "candidates", "prior"]
