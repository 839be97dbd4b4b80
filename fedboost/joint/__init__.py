"""Boosted trees and a linear model that all sites fit together, from sums over their rows."""

from fedboost.joint.fitting import Fitting
from fedboost.joint.member import Member, Rows
from fedboost.joint.model import Model
from fedboost.joint.own import Candidate, candidates, prior

__all__ = ["Candidate", "Fitting", "Member", "Model", "Rows", "candidates", "prior"]
