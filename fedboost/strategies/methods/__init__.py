"""The ways to learn the weights, and the one table of them."""

from typing import Any

from fedboost.base.config import ALL, SAMPLINGS, Learning
from fedboost.base.errors import FedBoostError, listing
from fedboost.base.migrations import STEADY
from fedboost.base.mode import COHORT, Protection
from fedboost.strategies.methods.adaptive import Adaptive
from fedboost.strategies.methods.cached import CachedOnSums
from fedboost.strategies.methods.em import ExpectationMaximisation
from fedboost.strategies.methods.exact import Exact
from fedboost.strategies.methods.hidden import Hidden
from fedboost.strategies.methods.method import Method
from fedboost.strategies.methods.paper import Paper
from fedboost.strategies.methods.private import PrivateWeights

METHODS: dict[str, type[Method[Any]]] = {
    "adaptive": Adaptive,
    "exact": Exact,
    "paper": Paper,
    "em": ExpectationMaximisation,
}


def method_named(name: str) -> type[Method[Any]]:
    if name == STEADY:
        return Adaptive
    if name not in METHODS:
        raise FedBoostError(f"method: should be one of {listing(METHODS)}, not {name!r}")
    return METHODS[name]


def method_for(settings: Learning) -> type[Method[Any]]:
    """Return the method that learns the weights, or raise if it does not suit the mode."""
    mode = settings.mode
    method = method_named(mode.method)
    if mode.joint and not method.needs.all_clients:
        raise FedBoostError(
            f"joint models need every site in every round, but method {settings.method} samples "
            "them; use method exact"
        )
    if mode.protection is Protection.MASKED and method is Adaptive:
        _refuse_beside_masks(settings)
        return CachedOnSums
    if mode.only_sums and (method.needs.single_replies or not method.needs.all_clients):
        raise FedBoostError(
            f"this secure run has only sums over all sites, but method {settings.method} samples "
            "them; use method exact"
        )
    if mode.client_terms:
        return Hidden
    if mode.terms and method is not Exact:
        raise FedBoostError(f"epsilon has a method of its own; leave out method {settings.method}")
    if settings.cache not in (0, ALL) and method is not Adaptive:
        raise FedBoostError(f"cache is for method adaptive, not {settings.method}; leave it out")
    if settings.sampling not in SAMPLINGS and method.needs.all_clients:
        raise FedBoostError(f"sampling: method {settings.method} draws no predictors")
    return PrivateWeights if mode.terms else method


def _refuse_beside_masks(settings: Learning) -> None:
    if settings.cache != ALL or not settings.ledger or settings.method == STEADY:
        raise FedBoostError(
            "under masks the sites keep all that they have scored, and the server has only their "
            "totals; leave out cache and ledger"
        )
    if settings.clients_per_round not in (COHORT, 0, None):
        raise FedBoostError(
            "secure sums need every site in every round; leave out clients-per-round"
        )
