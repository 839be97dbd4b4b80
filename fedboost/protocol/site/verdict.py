"""Whether a site gains by joining, from its report on its test rows."""

from typing import Any

import numpy as np

from fedboost.core.families import Family
from fedboost.protocol.site.report import TestReport, ranked
from fedboost.runs.summary import SiteGain, SiteResult

_RANKED = "ensemble", "personal", "alone"


def site_result(name: str, report: TestReport, family: Family) -> SiteResult:
    losses = {
        mixture: float(np.average(tally.losses, weights=report.sizes))
        for mixture, tally in report.tallies.items()
    }
    gains = {mixture: SiteGain.between(*gain) for mixture, gain in report.gains.items()}
    rankings = {
        mixture: value
        for mixture, tally in report.tallies.items()
        if mixture in _RANKED and tally.ranks and (value := ranked(family, tally.ranks)) is not None
    }
    figures: dict[str, Any] = {family.ranking_figures[0].key: rankings} if rankings else {}
    otherwise: Any = "no model of its own" if losses else "too few rows to tell"
    return SiteResult(
        name=name,
        test_rows=report.count,
        test_persons=report.persons,
        alone=losses.get("alone"),
        shared=losses.get("ensemble"),
        personal=losses.get("personal"),
        shared_gain=gains.get("ensemble"),
        personal_gain=gains.get("personal"),
        test_weight=None if report.rows is None else sum(report.sizes),
        verdict=gains["personal"].verdict if gains else otherwise,
        **figures,
    )
