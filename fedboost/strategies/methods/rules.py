"""Which of its rules method `adaptive` follows. A checkpoint records the choice."""

from dataclasses import dataclass
from typing import Any, Literal

from fedboost.core.problem import Problem
from fedboost.strategies.methods.adaptive import Adaptive, ledger_fits
from fedboost.strategies.methods.cached import Cached
from fedboost.strategies.methods.method import Method
from fedboost.strategies.methods.steady import Steady

RULES: dict[str, type[Method[Any]]] = {"plain": Adaptive, "steady": Steady, "cached": Cached}
# Rounds between a client's visits, beyond which its last reply is too old to stand in for it.
LONGEST_WAIT = 30
LONGEST_WAIT_WORST_DOMAIN = 100


@dataclass(frozen=True)
class Rule:
    name: Literal["plain", "steady", "cached"]
    ledger: bool
    kept: bool  # whether clients keep their scores


def rule_for(problem: Problem, ledger: bool, kept: bool) -> Rule:
    """Return the rule that comes nearest to the optimum, given what each side may remember."""
    ledger &= ledger_fits(problem)
    # With momentum, α and λ circle each other; and a density needs its many small weights.
    steady = problem.cap is None and problem.supervised
    if not kept:
        return Rule("steady" if steady and not ledger else "plain", ledger, kept)
    longest = LONGEST_WAIT if problem.cap is None else LONGEST_WAIT_WORST_DOMAIN
    if ledger and problem.clients <= longest * problem.cohort:
        return Rule("cached", True, kept)
    if _is_tight(problem) or (problem.cap is None and not problem.supervised):
        return Rule("cached", False, kept)
    return Rule("steady" if steady else "plain", False, kept)


def _is_tight(problem: Problem) -> bool:
    """Return whether a message may hold too few predictors to judge one by the others."""
    if problem.sizes is None:
        return problem.budget < 2
    return bool(problem.budget < min(problem.sizes.sum(), 2 * problem.sizes.max()))
