"""The sum of the sites' tallies is the tally of all their reports."""

import numpy as np
import pytest

from fedboost.core.families.two_labels import AUC_BINS
from fedboost.data.schema import Column, Schema
from fedboost.protocol.site import report as reports
from fedboost.protocol.site.tally import Tally

SCHEMA = Schema(task="classification", labels=(0, 1), columns=(Column(name="x", kind="number"),))
DOMAINS = ["north", "south"]


def report(domain, size, loss, correct, first_bin, rate_margin, **others):
    ranks = np.zeros((2, AUC_BINS))
    ranks[0, first_bin] = ranks[1, first_bin + 1] = size / 2
    mixture = reports.MixtureReport(losses=[loss], correct=correct, ranks=ranks.tolist())
    mixtures = dict.fromkeys(["ensemble", "uniform", "best_single", reports.SITE_RATE], mixture)
    return reports.TestReport(
        domains=[domain], sizes=[size], tallies=mixtures, rate_margin=rate_margin, **others
    )


SITES = [
    report("north", 10.5, 0.5, 6, 100, 3.0, rows=7, spread=[1] * 36, shuffled=[0.25]),
    report("south", 20, 0.25, 18, 200, 4.0, spread=[2] * 36, shuffled=[0.5]),
    reports.TestReport(domains=[], sizes=[], tallies={}),
]


def summed_in_parts(step=-2):
    parts = []
    for site in SITES:
        tally = Tally.blank(SCHEMA, DOMAINS, unit=0.5)
        tally.add([site])
        parts.append(tally.as_part(step))
    total = Tally.blank(SCHEMA, DOMAINS, unit=0.5)
    counts = sum(part.counts for part in parts)
    total.read(np.concatenate([counts, sum(part.reals for part in parts)]), step)
    return total


@pytest.mark.parametrize("tally", [Tally.of_reports(SITES, SCHEMA), summed_in_parts()])
def test_either_way_gives_the_totals(tally):
    ensemble = tally.mixtures["ensemble"]
    assert (ensemble.sites, ensemble.rows, ensemble.correct) == (2, 27, 24)
    assert ensemble.sizes.tolist() == [10.5, 20]
    assert ensemble.losses.tolist() == [5.25, 5]
    assert (ensemble.ranks[0, 100], ensemble.ranks[1, 201]) == (5.25, 10)
    assert tally.spread.tolist() == [3] * 36
    assert (tally.shufflers, tally.shuffled.tolist()) == (2, [0.75])
    assert tally.rate_margin == pytest.approx(5)
    assert "alone" not in tally.tested


def test_a_secure_sum_has_no_bin_of_a_sites_own_rate():
    assert not summed_in_parts().mixtures[reports.SITE_RATE].ranks.any()


def test_a_sum_that_one_site_left_out_is_unknown():
    lacking = SITES[1].model_copy(update={"spread": []})
    assert np.isnan(Tally.of_reports([SITES[0], lacking], SCHEMA).spread).all()
