"""The opening of the report, on made-up results."""

import pytest

from fedboost.runs.report.decision import decision, site_verdict
from fedboost.runs.report.page import page_of
from fedboost.runs.report.record import StoredRun
from fedboost.runs.summary import SiteGain, SiteResult


def site(name, shared, margin, rows=50):
    """Alone its loss is 1, and with its own model 0.8."""
    gains = {
        f"{key}_gain": SiteGain.between(1 - loss, 1 - loss - margin, 1 - loss + margin)
        for key, loss in {"shared": shared, "personal": 0.8}.items()
    }
    verdict = gains["personal_gain"].verdict
    return SiteResult(
        name=name, test_rows=rows, alone=1, shared=shared, personal=0.8, verdict=verdict, **gains
    )


@pytest.mark.parametrize(
    ("shared", "margin", "answer"),
    [
        (0.9, 0.05, "Yes: its log loss is 0.9000, against 1.000 alone"),
        (1.2, 0.05, "No, it is worse"),
        (0.99, 0.05, "No clear difference"),
        (0.99, 0.5, "Too few rows to tell"),
    ],
)
def test_the_answer_follows_the_sites_intervals(exact_run, shared, margin, answer):
    summary = StoredRun.load(exact_run).summary
    summary.sites = [site(name, shared, margin) for name in "ab"]
    assert f"Is the shared model better than staying alone? {answer}" in decision(summary)[0]


def test_an_unclear_verdict_is_told_from_too_few_rows_and_stored_as_before():
    narrow, wide, many = site("a", 1, 0.05), site("b", 1, 0.5), site("c", 1, 0.5, rows=5000)
    told = [site_verdict(each, "shared") for each in (narrow, wide, many)]
    assert told == ["no clear difference", "too few rows to tell", "no clear difference"]
    assert narrow.shared_gain.verdict == "too few rows to tell"


def test_a_model_that_loses_to_staying_alone_is_not_praised_for_beating_uniform_weights(exact_run):
    run = StoredRun.load(exact_run)
    run.summary.test["uniform"].worst_domain_loss = 99
    run.summary.sites = [site("a", 0.9, 0.01), site("b", 0.9, 0.01)]
    assert "better than uniform weights" in page_of([run])[0]
    run.summary.sites[1] = site("b", 1.5, 0.01)
    page = page_of([run])[0]
    assert "better than uniform weights" not in page
    assert "Clearly better at: a. Clearly worse at: b." in page


def test_a_few_sites_do_not_speak_for_those_without_test_rows(exact_run):
    summary = StoredRun.load(exact_run).summary
    untested = [
        SiteResult(name=name, test_rows=0, verdict="too few rows to tell") for name in "bcde"
    ]
    summary.sites = [site("a", 0.5, 0.01), *untested]
    assert "cannot tell: only 1 of the 5 sites" in decision(summary)[0]
