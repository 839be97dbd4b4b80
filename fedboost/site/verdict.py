"""Whether a site gains by joining, from its report on its test rows."""

from typing import Any

import numpy as np

from fedboost.site.tallies import TestReport
from fedboost.summary import SiteGain, SiteResult


def site_result(name: str, report: TestReport) -> SiteResult:
    losses = {
        mixture: float(np.average(tally.losses, weights=report.sizes))
        for mixture, tally in report.tallies.items()
    }
    gains = {mixture: _gain(*gain) for mixture, gain in report.gains.items()}
    otherwise: Any = "no model of its own" if losses else "too few rows to tell"
    return SiteResult(
        name=name,
        test_rows=round(sum(report.sizes)),
        alone=losses.get("alone"),
        shared=losses.get("ensemble"),
        personal=losses.get("personal"),
        shared_gain=gains.get("ensemble"),
        personal_gain=gains.get("personal"),
        verdict=gains["personal"].verdict if gains else otherwise,
    )


def _gain(mean: float, low: float, high: float) -> SiteGain:
    verdict: Any = "gains" if low > 0 else "loses" if high < 0 else "too few rows to tell"
    interval = {"low": low, "high": high} if np.isfinite(low) else {}
    return SiteGain(mean=mean, verdict=verdict, **interval)
