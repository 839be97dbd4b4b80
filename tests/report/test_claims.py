"""The report claims only what holds: within sites, and against each site's own rate."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, recall_score, roc_auc_score

import fedboost
from fedboost import ClientData, FedBoost, simulate
from fedboost.cli.predict import score_file
from fedboost.data.event import with_event
from fedboost.data.schema import Schema
from tests.support import linear_only

RATES = {"a": 0.08, "b": 0.12, "c": 0.5, "d": 0.6}


def hospital(name, seed, rows=250):
    """No column says anything of a patient, but `beds` tells the hospitals apart."""
    rng = np.random.default_rng([seed, ord(name)])
    X = pd.DataFrame(
        {"age": rng.normal(60, 9, rows), "beds": rng.normal(9 + 9 * RATES[name], 1, rows)}
    )
    return X, np.where(rng.random(rows) < RATES[name], "dead", "well")


@pytest.fixture(scope="module", params=[False, True], ids=["plain", "secure"])
def run(request):
    clients = {name: ClientData(name, *hospital(name, 0), test=hospital(name, 1)) for name in RATES}
    return simulate(FedBoost(joint=True, secure=request.param), clients, models=linear_only)


def test_auc_within_sites_gives_no_credit_for_telling_them_apart(run):
    aucs, weights = [], []
    for name in RATES:
        X, y = hospital(name, 1)
        aucs.append(roc_auc_score(y == "dead", run.ensemble.predict_proba(X)[:, 0]))
        weights.append(np.var(y == "dead") * len(y))
    score = run.summary["test"]["ensemble"]
    assert score["auc_within_sites"] == pytest.approx(np.average(aucs, weights=weights), abs=0.004)
    assert score["auc"] > 0.7 > 0.56 > score["auc_within_sites"]


def test_each_sites_own_rate_is_a_baseline(run):
    rates = [((hospital(name, 0)[1] == "dead").sum() + 0.5) / 251 for name in RATES]
    dead = np.concatenate([hospital(name, 1)[1] == "dead" for name in RATES])
    score = run.summary["test"]["site_rate"]
    assert score["loss"] == pytest.approx(log_loss(dead, np.repeat(rates, 250)), abs=2e-4)
    assert score["auc_within_sites"] == pytest.approx(0.5)
    assert ("auc" in score) == ("privacy" not in run.summary)  # its sums would show each site's


def test_the_curves_and_the_threshold_are_about_the_rarer_label(run, tmp_path):
    X, y = map(np.concatenate, zip(*(hospital(name, 1) for name in RATES), strict=True))
    pd.DataFrame(X, columns=["age", "beds"]).to_csv(file := tmp_path / "new.csv", index=False)
    flagged = score_file(run.ensemble, file, {}, threshold="0.3")["prediction"]
    curves = run.summary["diagnosis"]["curves"]
    assert (curves["label"], curves["share"]) == ("dead", pytest.approx(np.mean(y == "dead")))
    recall = curves["recall"][curves["thresholds"].index(0.3)]
    assert recall == pytest.approx(recall_score(y, flagged, pos_label="dead"), abs=0.02)


def test_the_picture_shows_each_gain_with_its_interval(run):
    axes = run.figures()["gains"].axes[0]
    names = [label.get_text() for label in axes.get_yticklabels()]
    drawn = dict(zip(names, axes.collections[0].get_segments(), strict=True))
    assert drawn.keys() == {"all sites", *RATES}
    for site in run.summary["sites"]:
        gain = site["shared_gain"]
        assert drawn[site["name"]][:, 0] == pytest.approx([gain["low"], gain["high"]])


@pytest.mark.parametrize(
    ("labels", "event"),
    [(("dead", "well"), 0), ((1, 2), 0), ((0, 1), 1), ((False, True), 1), (("No", "Yes"), 1)],
)
def test_labels_that_say_yes_and_no_settle_the_event(labels, event):
    assert with_event(Schema(task="classification", labels=labels), (10, 90)).event == event


def test_the_page_opens_with_the_outcome_the_warnings_and_the_picture(tmp_path):
    parts = ((name, *hospital(name, 0)) for name in RATES)
    frame = pd.concat(X.assign(site=name, state=y, bill=y == "dead") for name, X, y in parts)
    keys = {"target": "state", "client": "site", "models": "tests.support:linear_only"}
    fedboost.run(frame, **keys, out=tmp_path / "run")
    page = (tmp_path / "run" / "report.html").read_text()
    opening = page[page.index("<h1>") : page.index("</section>")]
    assert re.findall(r"<h[12]>(.*?)<", opening) == [
        "Predicting state = dead",
        "Warnings",
        "Decision",
    ]
    assert "gives the target away" in opening and "Gain over staying alone" in opening
