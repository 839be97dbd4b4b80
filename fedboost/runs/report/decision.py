"""Whether joining is better than staying alone, in plain words."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from fedboost.base.errors import listing
from fedboost.core.families import as_supervised
from fedboost.runs.report.numbers import counted, number
from fedboost.runs.summary import Score, SiteGain, SiteResult, Summary

LEVEL = 0.001  # losses that are within this share of each other are called level
# An interval that holds zero shows "no clear difference" if it is this narrow, beside the loss
# alone, or rests on this many rows or persons. Otherwise the rows were too few.
NARROW = 0.1
ENOUGH_ROWS = 200
UNCLEAR = "no clear difference"
TOO_FEW = "too few rows to tell"
Mixture = Literal["shared", "personal"]
_SUBJECTS: dict[Mixture, str] = {"shared": "the shared model", "personal": "each site's own model"}


def loss_name(summary: Summary) -> str:
    return summary.loss or summary.family.loss.title


def site_verdict(site: SiteResult, mixture: Mixture = "personal") -> str:
    """Return in a word or two whether a site gains by this mixture."""
    gain = getattr(site, f"{mixture}_gain")
    return _verdict(gain, site.alone or 0, site.observations) if gain else site.verdict


def decision(summary: Summary) -> list[str]:
    """Say whether joining beats staying alone: with the shared model, and with each site's own."""
    if compared := [site for site in summary.sites if site.shared_gain]:
        return [_over_sites(summary, compared, mixture) for mixture in _SUBJECTS]
    if summary.hides_clients:
        return ["The clients are hidden, so this run does not show whether any one of them gains."]
    if summary.method == "private":
        return ["Each site finds in its own store whether it gains by joining."]
    if not summary.test:
        return ["No test rows were scored, so this run does not show how well its model predicts."]
    if _has_sums(summary):
        return [_from_sums(summary, mixture) for mixture in _SUBJECTS]
    if summary.sites or summary.privacy:
        why = "the sites had no models of their own"
    else:
        why = "only joint models and method exact give each site a model of its own"
    return [f"This run does not show whether the shared model beats staying alone: {why}."]


def own_rate(summary: Summary) -> str:
    """Return the name of the baseline that knows only each site's training targets."""
    family = as_supervised(summary.family, "a site's own rate")
    return f"each site's own {family.average}"


def beats_own_rate(summary: Summary) -> bool:
    """Return whether the columns clearly say more of a row than its site does."""
    rate = summary.test.get("site_rate")
    return rate is not None and rate.loss - summary.test["ensemble"].loss > (rate.margin or 0)


def against_own_rate(summary: Summary) -> list[str]:
    """Say whether the shared model beats each site's own rate, if that was scored."""
    rate = summary.test.get("site_rate")
    if rate is None:
        return []
    standing = "clearly better" if beats_own_rate(summary) else "not clearly better"
    return [
        f"The shared model is {standing} than predicting {own_rate(summary)}: its "
        f"{loss_name(summary)} is {number(summary.test['ensemble'].loss)}, against "
        f"{number(rate.loss)}."
    ]


def loses_to_staying_alone(summary: Summary) -> bool:
    if sites := [site for site in summary.sites if site.shared_gain]:
        return _mean(sites, "shared") > _mean(sites, "alone")
    return "alone" in summary.test and summary.test["ensemble"].loss > summary.test["alone"].loss


def _verdict(gain: SiteGain, alone: float, rows: int) -> str:
    if gain.verdict != TOO_FEW or gain.low is None:
        return gain.verdict
    is_narrow = gain.mean - gain.low <= NARROW * abs(alone)
    return UNCLEAR if is_narrow or rows >= ENOUGH_ROWS else TOO_FEW


def overall_gain(summary: Summary, mixture: Mixture) -> SiteGain | None:
    """Return the gain over staying alone, at all the sites that could be compared."""
    if sites := [site for site in summary.sites if site.shared_gain]:
        mean = _mean(sites, "alone") - _mean(sites, mixture)
        margin = _margin(sites, mixture)
    elif _has_sums(summary):
        mean = summary.test["alone"].loss - _score(summary, mixture).loss
        margins = summary.privacy.margins if summary.privacy else None
        margin = (margins or {}).get(mixture, math.inf)
    else:
        return None
    return SiteGain.between(mean, mean - margin, mean + margin)


def _has_sums(summary: Summary) -> bool:
    return "alone" in summary.test and summary.test["alone"].rows == summary.test["ensemble"].rows


def _score(summary: Summary, mixture: Mixture) -> Score:
    return summary.test["ensemble" if mixture == "shared" else mixture]


def _from_sums(summary: Summary, mixture: Mixture) -> str:
    """Answer from a secure run's totals. One that stored no margins goes by the means."""
    score = _score(summary, mixture)
    alone = summary.test["alone"]
    margins = summary.privacy.margins if summary.privacy else None
    margin = LEVEL * abs(alone.loss) if margins is None else margins.get(mixture, math.inf)
    verdict = _joined_verdict(score.loss, alone.loss, margin, score.persons or score.rows)
    return _answer(summary, mixture, verdict, score.loss, alone.loss)


def _joined_verdict(loss: float, alone: float, margin: float, rows: float) -> str:
    if abs(alone - loss) > margin:
        return "gains" if loss < alone else "loses"
    return UNCLEAR if margin <= NARROW * abs(alone) or rows >= ENOUGH_ROWS else TOO_FEW


def _mean(sites: Sequence[SiteResult], key: str) -> float:
    sizes = [site.test_weight or site.test_rows for site in sites]
    return float(np.average([getattr(site, key) for site in sites], weights=sizes))


def _margin(sites: Sequence[SiteResult], mixture: Mixture) -> float:
    """Return half of the interval on the mean gain. Sites' errors are independent."""
    gains = [getattr(site, f"{mixture}_gain") for site in sites]
    if all(each.low is None for each in gains):
        return math.inf
    sizes = np.array([site.test_weight or site.test_rows for site in sites])
    return float(math.hypot(*(sizes * [each.margin for each in gains])) / sizes.sum())


def _over_sites(summary: Summary, sites: Sequence[SiteResult], mixture: Mixture) -> str:
    """Answer from the sites' own results, and name those that clearly gain or lose."""
    alone = _mean(sites, "alone")
    loss = _mean(sites, mixture)
    margin = _margin(sites, mixture)
    gains = [getattr(site, f"{mixture}_gain") for site in sites]
    verdict = _joined_verdict(loss, alone, margin, sum(site.observations for site in sites))
    if sum(not site.test_rows for site in summary.sites) > len(summary.sites) / 2:
        return (
            f"Is {_SUBJECTS[mixture]} better than staying alone? This run cannot tell: only "
            f"{len(sites):,} of the {len(summary.sites):,} sites could be compared."
        )
    better = sum(each.mean > 0 for each in gains)
    worse = sum(each.mean < 0 for each in gains)
    where = [
        f"It scores better at {better:,} of {counted(len(sites), 'site')}, and worse at {worse:,}."
    ]
    if others := len(summary.sites) - len(sites):
        where.append(
            f"Not compared, for want of test rows or of rows to fit on: {counted(others, 'site')}."
        )
    for word, clear in ("better", "gains"), ("worse", "loses"):
        if names := [site.name for site in sites if site_verdict(site, mixture) == clear]:
            where.append(f"Clearly {word} at: {listing(names)}.")
    return " ".join([_answer(summary, mixture, verdict, loss, alone), *where])


def _answer(summary: Summary, mixture: Mixture, verdict: str, loss: float, alone: float) -> str:
    answer = {"gains": "Yes", "loses": "No, it is worse"}.get(verdict, verdict.capitalize())
    return (
        f"Is {_SUBJECTS[mixture]} better than staying alone? {answer}: its {loss_name(summary)} "
        f"is {number(loss)}, against {number(alone)} alone."
    )
