"""Validation by sites: each is scored by a model that never saw it."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit, logit
from sklearn.metrics import log_loss, roc_auc_score

import fedboost as fb
from fedboost.base.refusals import Reason
from fedboost.protocol.queries.validation import CountRemaining, ScoreUnseen, ShowUnseen, SumUnseen
from fedboost.protocol.site.validation import site_groups
from tests.privacy.consortium import Consortium, stop_at, with_plan

SHIFTS = {"ash": 0, "birch": 0.2, "cedar": -0.2, "dale": 2}
SETTINGS = {"target": "ill", "client": "site", "importance": 0}


def patients(count=1000):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(count, 2)).round(2), columns=["age", "dose"])
    table["site"] = rng.choice(list(SHIFTS), count)
    odds = table["age"] - table["dose"] / 2 + table["site"].map(SHIFTS)
    return table.assign(ill=(rng.random(count) < expit(odds)) * 1)


def test_it_agrees_with_leaving_a_site_out_by_hand(tmp_path):
    table = patients()
    run = fb.run(data=table, validate="sites", out=tmp_path / "run", **SETTINGS)
    found = pd.read_csv(tmp_path / "run/validation.csv", index_col="site").loc["dale"]

    unseen = table[table["site"] == "dale"]
    by_hand = fb.run(data=table.drop(unseen.index), evaluation_clients=0, **SETTINGS)
    risks = by_hand.ensemble.predict_proba(unseen)[:, 1]
    y = unseen["ill"]
    binomial = sm.families.Binomial()
    expected = {
        "rows": len(y),
        "events": y.sum(),
        "loss": log_loss(y, risks),
        "auc": roc_auc_score(y, risks),
        "calibration_slope": sm.GLM(y, sm.add_constant(logit(risks)), binomial)
        .fit()
        .params.iloc[1],
        "calibration_intercept": sm.GLM(y, 0 * y + 1, binomial, logit(risks)).fit().params.iloc[0],
    }
    assert found[list(expected)].to_dict() == pytest.approx(expected, abs=0.02)
    assert found["calibration_intercept_low"] < SHIFTS["dale"] < found["calibration_intercept_high"]

    page = (tmp_path / "run/report.html").read_text()
    assert "At a new site" in page and 'aria-label="Calibration intercept"' in page
    plain = fb.run(data=table, evaluation_clients=0, **SETTINGS)
    assert run.weights.tolist() == plain.weights.tolist()


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    settings = {"target": "ill", "validate": "sites", "importance": 0, "budget": "30kB"}
    grid = Consortium(tmp_path_factory.mktemp("sites"), settings, patients(600))
    return grid, grid.serve()


def test_a_secure_server_gets_only_pooled_figures_and_each_site_its_page(secure):
    grid, run = secure
    found = run.summary["validation"]
    assert found["sites"] == [] and not (grid.experiment.out / "validation.csv").exists()
    assert sorted(map(len, found["groups"])) == [2, 2]
    assert "all but a group" in (grid.experiment.out / "report.html").read_text()

    simulated = fb.run(data=patients(600), validate="sites", secure=True, budget="30kB", **SETTINGS)
    shown = simulated.summary["validation"]
    for key, figure in found["pooled"].items():
        assert figure == pytest.approx(shown["pooled"][key])
    for site in shown["sites"]:
        page = (grid.folder(site["name"]) / "store/validation.html").read_text()
        assert f"Here the AUC is {site['figures']['auc']['value']:.3f}" in page
        assert not any(other in page for other in SHIFTS if other != site["name"])


def test_a_site_lets_only_its_own_groups_be_left_out_and_keeps_its_figures(secure):
    grid, _ = secure
    fields = grid.asked(CountRemaining)
    (one, other), (third, _) = site_groups(SHIFTS, is_secure=True)
    assert "sums" in grid.ask("ash", CountRemaining, fields)
    for group in [one], [one, third], [one, other, third]:
        assert (
            grid.ask("ash", CountRemaining, with_plan(fields, left_out=tuple(group)))
            == Reason.LEFT_OUT
        )
    padded = fields | {"roster": [*fields["roster"], *map(str, range(4))]}
    for group in site_groups(padded["roster"], is_secure=True):
        if len(set(group) & set(SHIFTS)) == 1:
            assert (
                grid.ask("ash", CountRemaining, with_plan(padded, left_out=group))
                == Reason.LEFT_OUT
            )
    for query in ScoreUnseen, ShowUnseen:
        assert grid.ask("ash", query, grid.asked(SumUnseen)) == Reason.NOT_A_SUM


def test_a_site_that_has_not_allowed_it_stops_the_run_before_any_fit(tmp_path):
    grid = Consortium(tmp_path, {"target": "ill"}, patients(200))
    with pytest.raises(fb.FedBoostError, match="allow-validation"):
        grid.serve(validate="sites")
    assert not any("joint" in each.message.metadata.message_type for each in grid.log)


@pytest.mark.parametrize("count", range(2, 30))
def test_groups_hold_each_site_once_and_none_alone_under_masks(count):
    names = [f"site {at}" for at in range(count)]
    for is_secure in False, True:
        groups = site_groups(names, is_secure)
        assert groups == site_groups(names[::-1], is_secure)
        if is_secure and count < 4:
            assert not groups
            continue
        assert sorted(name for group in groups for name in group) == sorted(names)
        assert (min(map(len, groups)) == 1) == (not is_secure and count <= 10)


@pytest.mark.parametrize(
    ("sites", "settings", "cause"),
    [
        (4, {"joint": False}, "this run has none"),
        (3, {"secure": True}, "needs 4 sites"),
        (1, {}, "needs two sites"),
    ],
)
def test_what_cannot_be_validated_is_refused(sites, settings, cause):
    table = patients(200)
    table = table[table["site"].isin(list(SHIFTS)[:sites])]
    with pytest.raises(fb.FedBoostError, match=cause):
        fb.run(data=table, validate="sites", **SETTINGS, **settings)


def test_a_users_own_validation_file_is_never_lost(tmp_path):
    (tmp_path / "validation.csv").write_text("age,ill\n1,0\n")
    settings = {"data": patients(200), "out": tmp_path, "overwrite": True, **SETTINGS}
    fb.run(evaluation_clients=0, **settings)
    with pytest.raises(fb.FedBoostError, match="never replaced"):
        fb.run(validate="sites", **settings)
    assert (tmp_path / "validation.csv").read_text() == "age,ill\n1,0\n"
    assert fb.Run.load(tmp_path).summary["task"] == "classification"


def test_a_column_that_one_site_of_a_group_has_is_in_no_fit_of_a_secure_validation():
    table = patients(400)
    table.loc[table["site"] == "ash", "dose"] = np.nan
    run = fb.run(data=table, validate="sites", secure=True, evaluation_clients=0, **SETTINGS)
    assert run.summary["validation"]["unused_columns"] == ["dose"]
    assert run.ensemble.required_columns == ["age", "dose"]


def test_the_statement_tells_of_a_validation_that_was_broken_off(tmp_path):
    settings = {"target": "ill", "validate": "sites", "evaluation_clients": 0}
    grid = stop_at(Consortium(tmp_path, settings, patients(200)), CountRemaining)
    assert grid.serve(resume=True, validate=None).summary["privacy"]["validated"]
