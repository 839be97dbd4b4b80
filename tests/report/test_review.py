"""What a reviewer asks for, from sums, against the same on pooled rows."""

import numpy as np
import pandas as pd
import pytest
from lifelines import KaplanMeierFitter
from scipy.special import expit
from sklearn.inspection import partial_dependence
from sklearn.metrics import confusion_matrix, log_loss, roc_auc_score

import fedboost as fb
from fedboost.protocol.site.tally import Tally
from fedboost.runs.diagnosis import Curves
from fedboost.runs.report.overlay import overlay
from fedboost.runs.report.record import StoredRun
from fedboost.runs.report.risks import Decisions
from tests.joint.test_survival import stays


def patients(seed, count):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {"age": rng.normal(60, 10, count).round(), "stage": rng.choice([3.0, 6, 7], count)}
    )
    table = table.assign(sex=rng.choice(["f", "m"], count), site=rng.choice(list("abc"), count))
    odds = (table["age"] - 60) / 10 + (table["sex"] == "m") + (table["stage"] - 6) / 2 - 1
    return table.assign(ill=(rng.random(count) < expit(odds)) * 1)


@pytest.fixture(scope="module", params=[False, True], ids=["plain", "secure"])
def reviewed(request):
    test = patients(1, 600)
    settings = {"target": "ill", "client": "site", "domain": "sex", "secure": request.param}
    run = fb.run(data=patients(0, 900), test=test, **settings)
    return run, test.assign(risk=run.ensemble.predict_proba(test)[:, 1])


def test_each_domain_has_the_figures_of_its_own_rows(reviewed):
    run, test = reviewed
    for group, (name, rows) in zip(run.summary["groups"], test.groupby("sex"), strict=True):
        assert (group["name"], group["rows"], group["events"]) == (
            name,
            len(rows),
            rows["ill"].sum(),
        )
        figures = group["figures"]
        assert figures["auc"]["value"] == pytest.approx(
            roc_auc_score(rows["ill"], rows["risk"]), abs=1e-3
        )
        assert figures["loss"]["value"] == pytest.approx(log_loss(rows["ill"], rows["risk"]))
        assert all(each["low"] < each["value"] < each["high"] for each in figures.values())
    assert "calibration-by-domain" in run.figures()


def test_predictive_values_net_benefit_and_counts_are_those_of_the_rows(reviewed):
    run, test = reviewed
    curves = Curves(**run.summary["diagnosis"]["curves"])
    cleared, alarms, missed, hits = confusion_matrix(test["ill"], test["risk"] >= 0.5).ravel()
    shares = [
        a / (a + b)
        for a, b in [(hits, missed), (cleared, alarms), (hits, alarms), (cleared, missed)]
    ]
    expected = [*(f"{share:.1%}" for share in shares), f"{(hits - alarms) / len(test):.3f}"]
    assert Decisions.of(curves).cells(0.5) == expected
    assert sum(curves.rows) == len(test)
    assert np.dot(curves.rows, curves.observed) == pytest.approx(test["ill"].sum())
    assert np.dot(curves.rows, curves.promised) == pytest.approx(test["risk"].sum(), rel=1e-3)


def test_effects_are_scikit_learns_partial_dependence(reviewed):
    run, test = reviewed
    effects = {each["column"]: each for each in run.summary["diagnosis"]["effects"]}
    assert effects["sex"]["values"] == ["f", "m"] and effects["stage"]["values"] == [3, 6, 7]
    for name, effect in effects.items():
        asked = {"custom_values": {name: effect["values"]}, "method": "brute"}
        theirs = partial_dependence(run.ensemble, test[["age", "sex", "stage"]], [name], **asked)
        assert effect["curves"]["1"] == pytest.approx(theirs["average"][0], abs=0.02)


@pytest.mark.parametrize("trained_at", [["a"], ["a", "b"]])
def test_a_secure_run_has_no_figures_for_a_domain_of_one_site(trained_at):
    table, test = patients(0, 300), patients(1, 300)
    table.loc[table["site"].isin(trained_at) & (table["age"] > 65), "sex"] = "x"
    test.loc[(test["site"] == "a") & (test["age"] > 65), "sex"] = "x"
    run = fb.run(
        data=table, test=test, target="ill", client="site", domain="sex", secure=True, importance=0
    )
    assert "groups" not in run.summary
    assert any("no figures by domain" in note for note in run.summary["notes"])


def test_nor_has_secure_aflboost_a_test_loss_for_such_a_domain(monkeypatch):
    table, test = patients(0, 300), patients(1, 300)
    table.loc[table["site"].isin(["a", "b"]) & (table["age"] > 65), "sex"] = "x"
    test.loc[test.index[test["site"] == "a"][0], "sex"] = "x"
    summed, read = [], Tally.read
    monkeypatch.setattr(Tally, "read", lambda *given: summed.append(given[0]) or read(*given))
    settings = {"strategy": "aflboost", "secure": True, "importance": 0, "rounds": 5}
    run = fb.run(data=table, test=test, target="ill", client="site", domain="sex", **settings)
    assert [len(tally.domains) for tally in summed] == [1]
    assert [each["name"] for each in run.summary["domains"]] == ["f", "m", "x"]
    assert not any(each["losses"] or each["test_rows"] for each in run.summary["domains"])
    assert run.summary["test"]["ensemble"]["rows"] == 300


@pytest.mark.parametrize("strategy", ["fedboost", "aflboost"])
def test_a_resumed_run_looks_again_for_a_domain_that_one_site_tests(strategy, tmp_path):
    table, test = patients(0, 300), patients(1, 300)
    for rows in table, test:
        rows["ward"] = rows.pop("sex").mask(rows["site"].isin(["a", "b"]) & (rows["age"] > 65), "x")
    settings = {"target": "ill", "client": "site", "domain": "ward", "strategy": strategy}
    settings |= {"data": table, "secure": True, "importance": 0, "rounds": 5, "out": tmp_path}
    assert "x" in [group["name"] for group in fb.run(test=test, **settings).summary["groups"]]
    test.loc[(test["site"] == "b") & (test["ward"] == "x"), "ward"] = "f"
    summary = fb.run(test=test, resume=True, **settings).summary
    assert "groups" not in summary and not any(each["losses"] for each in summary["domains"])
    assert any("no figures by domain" in note for note in summary["notes"])
    assert summary["privacy"]["domains"]  # their names did leave, before the resume
    page = (tmp_path / "report.html").read_text()
    assert "the worst first" not in page and "The worst domain is" not in page
    compared = " ".join(overlay([StoredRun.load(tmp_path)] * 2)[0].sentences)
    assert "Lowest test loss" in compared and "worst domain" not in compared


def test_risk_groups_have_the_curves_of_their_rows():
    test = stays(1200, seed=1)
    settings = {"target": "days", "event": "died", "client": "site", "importance": 0}
    run = fb.run(data=stays(600), test=test, **settings)
    found = run.summary["diagnosis"]
    for group, (_, rows) in zip(found["risk_groups"], test.groupby("ward"), strict=True):
        times = found["times"][: len(group["observed"])]
        curve = (
            KaplanMeierFitter().fit(rows["days"], rows["died"]).survival_function_at_times(times)
        )
        # Within a wide interval, most of whose rows are censored, the two rest on other guesses.
        followed = np.array([(rows["days"] > time).sum() >= 50 for time in times])
        assert followed.sum() > 8
        observed = np.array(group["observed"])
        assert observed[followed] == pytest.approx(curve[followed].tolist(), abs=0.015)
        predicted = run.ensemble.predict_survival(rows, found["times"]).mean(axis=0)
        assert (group["rows"], *group["predicted"]) == pytest.approx([len(rows), *predicted])
