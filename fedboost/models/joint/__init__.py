"""Boosted trees and a linear model that all sites fit together, from sums over their rows."""

from fedboost.models.joint.fitting import Fitting
from fedboost.models.joint.model import Model
from fedboost.models.joint.participant import FoldedRows, Participant

__all__ = ["Fitting", "FoldedRows", "Model", "Participant"]
