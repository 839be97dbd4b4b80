"""From what the clients said to the problem that the mathematics solves."""

from dataclasses import dataclass

import numpy as np

from fedboost.config import Learning
from fedboost.core.arrays import Floats
from fedboost.core.problem import Census, Problem
from fedboost.data.describe import MOST_ASKED
from fedboost.errors import FedBoostError
from fedboost.strategies.faults import log
from fedboost.strategies.setup import Setup

MOST_DOMAINS_ADVISED = 1_000


@dataclass(frozen=True)
class Formulation:
    problem: Problem
    clients: list[str]  # those with rows to weigh the pool on, in name order
    domains: list[str]  # AFLBoost's; empty for FedBoost

    def sizes(self, client: int) -> Floats | None:
        """The rows that a client has of each of its domains, if known."""
        census = self.problem.census
        if census is None:
            return None
        return census.sizes[census.starts[client] : census.starts[client + 1]]


def check_population(settings: Learning, by_domain: bool, population: int) -> None:
    if population > MOST_ASKED and (by_domain or settings.method == "exact"):
        raise FedBoostError(
            f"{'AFLBoost' if by_domain else 'method exact'} needs every client's size, so it "
            f"takes at most {MOST_ASKED:,} clients, not {population:,}"
        )


def formulate(setup: Setup, names: list[str], predictors: int, settings: Learning) -> Formulation:
    census, domains, cap = None, [], None
    if setup.complete:
        sizes = {name: member.sizes for name, member in setup.members.items() if member.sizes}
        names = list(sizes)
        if not names:
            raise FedBoostError("no client has a row to weigh the pool on")
        if setup.plan.by_domain:
            domains = sorted({domain for held in sizes.values() for domain in held})
            cap = _cap(settings.domain_cap, len(domains))
        census = _census(list(sizes.values()), domains)
    cohort = min(settings.clients_per_round or len(names), len(names))
    budget = settings.byte_budget or int(settings.budget)
    problem = Problem(predictors, len(names), cohort, budget, settings.seed, census, cap)
    return Formulation(problem, names, domains)


def _cap(cap: float, domains: int) -> float:
    if cap * domains < 1 - 1e-9:
        raise FedBoostError(
            f"domain-cap: {domains} domains' weights cannot sum to 1 if each is at most {cap:g}"
        )
    if domains > MOST_DOMAINS_ADVISED:
        log.warning("%d domains are too many to weigh well; group them with --domain.", domains)
    return cap


def _census(sizes: list[dict[str, float]], domains: list[str]) -> Census:
    places = {name: place for place, name in enumerate(domains)}
    if domains:
        cells = [(at, places[name], n) for at, held in enumerate(sizes) for name, n in held.items()]
    else:
        cells = [(at, 0, sum(held.values())) for at, held in enumerate(sizes)]
    return Census(*(np.array(column) for column in zip(*cells, strict=True)))
