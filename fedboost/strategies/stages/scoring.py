"""Turning the tally of the test rows into each mixture's score."""

import math
from typing import Any

import numpy as np

from fedboost.core.families import Family
from fedboost.core.families.figures import ACCURACY, BRIER, RMSE_OF_ROWS
from fedboost.protocol.site.report import SITE_RATE, ranked
from fedboost.protocol.site.tally import MixtureTally, Tally
from fedboost.runs.plan import Plan
from fedboost.runs.summary import Score

DomainLosses = dict[str, tuple[float, float]]  # the mean loss and the size of each domain


def domain_losses(tally: Tally, name: str) -> DomainLosses:
    """Return a mixture's loss in each domain that has test rows."""
    mixture = tally.mixtures[name]
    sums = zip(tally.domains, mixture.losses.tolist(), mixture.sizes.tolist(), strict=True)
    return {domain: (loss / size, size) for domain, loss, size in sorted(sums) if size > 0}


def score_of(tally: Tally, name: str, plan: Plan) -> Score:
    """Return a mixture's loss, with the figures that the family lists."""
    mixture = tally.mixtures[name]
    family = plan.data.family
    losses, sizes = np.array(list(domain_losses(tally, name).values())).T
    loss = float(np.average(losses, weights=sizes))
    figures: dict[str, Any] = {} if plan.loss else family.figures_from_loss(loss)
    score = Score(loss=loss, worst_domain_loss=losses.max(), rows=int(mixture.rows), **figures)
    if mixture.observations < mixture.rows:
        score.persons = int(mixture.observations)
    if name == SITE_RATE:
        score.margin = tally.rate_margin / mixture.size
    if ACCURACY in family.figures:
        score.accuracy = float(mixture.correct) / mixture.size
    if RMSE_OF_ROWS in family.figures:
        score.rmse = math.sqrt(mixture.squared_error / mixture.size)
    if family.ranking:
        score = score.model_copy(update=_of_ranks(mixture, family))
    if tally.unknown.size:
        score.unknown_share = float(tally.unknown[0]) / mixture.size
    if tally.text_bytes.any():
        bytes_a_word = float(tally.text_bytes[0]) / tally.mixtures["ensemble"].size
        score.bits_per_byte = None if plan.loss else loss / np.log(2) / bytes_a_word
    return score


def _of_ranks(mixture: MixtureTally, family: Family) -> dict[str, float | None]:
    """Return the figures that come from a mixture's table of risks."""
    overall, within = family.ranking_figures
    ahead, weight = mixture.within.tolist()
    found = {
        overall.key: ranked(family, mixture.ranks) if mixture.ranks.size else None,
        within.key: ahead / weight if weight else None,
    }
    if BRIER in family.figures and family.ranking:
        brier = family.ranking.brier(mixture.ranks.reshape(family.ranking.shape))
        found[BRIER.key] = brier.value if brier else None
    return found
