"""Under masks: what one site alone has, a budget in bytes, and starting from an earlier run."""

import numpy as np
import pandas as pd
import pytest

from fedboost import FedBoost, FedBoostError, simulate
from fedboost.protocol import messages as protocol
from fedboost.protocol.queries.census import CountColumns, CountNames
from fedboost.protocol.queries.joint import FitJointly
from fedboost.runs.report.decision import decision
from fedboost.runs.report.record import StoredRun
from fedboost.runs.summary import SiteResult
from tests.privacy.consortium import SCHEMA, Consortium, patients, write_pool
from tests.support import SITES, linear_only, sites

TWO_SITES = patients().query('site in ["basel", "bern"]')


def bodies(run):
    return [each.body for each in run.pool.packed]


@pytest.mark.parametrize("declared", [False, True])
def test_a_column_that_one_site_alone_has_is_never_asked_about(tmp_path, declared):
    rows = patients()
    rows["titre"] = np.where(rows["site"] == "bern", rows["age"] / 7, np.nan)
    schema = SCHEMA + "titre = { range = [0, 20], gaps = true }\n"
    grid = Consortium(
        tmp_path, {"schema": tmp_path / "schema.toml"} if declared else {}, rows, schema
    )
    run = grid.serve(evaluation_clients=0)
    assert "titre" in " ".join(run.summary["notes"])
    assert [name for name, _ in run.pool.packed[0].header.features] == ["age", "dose", "ward"]
    if not declared:
        assert "titre" not in grid.asked(CountColumns)["columns"]


def test_a_lone_domain_is_refused_before_any_name_is_asked_for(tmp_path):
    rows = patients()
    rows.loc[rows.index[rows["site"] == "zug"][:20], "ward"] = "isolation"
    settings = {"pool": write_pool(tmp_path), "strategy": "aflboost", "domain": "ward"}
    grid = Consortium(tmp_path, settings, rows)
    with pytest.raises(FedBoostError, match="one site alone has") as refusal:
        grid.serve()
    assert "isolation" not in str(refusal.value)
    named = [e.fields["of"] for e in grid.log if e.message.metadata.message_type == CountNames.kind]
    assert set(named) == {"labels"}


def test_a_target_of_rare_labels_is_not_listed(tmp_path):
    rows = patients().assign(outcome=[f"case {at}" for at in range(400)])
    with pytest.raises(FedBoostError, match="too many labels for its rows"):
        Consortium(tmp_path, {}, rows).serve()


def test_a_budget_in_bytes_binds_every_masked_message(tmp_path):
    grid = Consortium(tmp_path, {"budget": "30kB"}, TWO_SITES)
    run = grid.serve()
    both = (each for e in grid.log for each in (e.message, e.reply))
    assert max(protocol.framed_size(dict(each.content["fedboost"])) for each in both) <= 30_000
    assert any("offset" in each.fields for each in grid.log)  # some reply came in pieces
    whole = Consortium(tmp_path / "whole", {}, TWO_SITES).serve(evaluation_clients=0)
    losses = [each.summary["certificate"]["loss"] for each in (run, whole)]
    assert losses[0] == pytest.approx(losses[1], rel=0.05)


def test_a_secure_run_starts_from_another_and_fits_again_only_for_new_rows(tmp_path):
    def run_from(earlier, out):
        count = len(grid.log)
        start = earlier and tmp_path / earlier
        run = grid.serve(start_from=start, out=tmp_path / out, evaluation_clients=0)
        kinds = {each.message.metadata.message_type for each in grid.log[count:]}
        return run, FitJointly.kind in kinds

    grid = Consortium(tmp_path, {}, TWO_SITES)
    first, _ = run_from(None, "first")
    second, fitted = run_from("first", "second")
    assert (bodies(second), fitted) == (bodies(first), False)
    assert second.weights == pytest.approx(first.weights, abs=0.02)

    path = grid.folder("bern") / "data/bern.csv"
    pd.read_csv(path)[10:].to_csv(path, index=False)
    third, fitted = run_from("second", "third")
    assert fitted
    assert bodies(third) != bodies(first)


def test_no_sites_own_model_is_carried_into_a_secure_run(tmp_path):
    given = {"models": linear_only, "evaluation_clients": 0}
    earlier = simulate(FedBoost(joint=True, contributors=2), sites(), out=tmp_path / "a", **given)
    run = simulate(FedBoost(joint=True, secure=True), sites(), start_from=tmp_path / "a", **given)
    assert len(earlier.pool) > 3
    assert [each.header.format for each in run.pool.packed] == ["joint"] * 3


@pytest.mark.parametrize(("target", "weight"), [("outcome", None), ("age", "cost")])
def test_the_servers_decision_is_that_of_the_sites_own_intervals(tmp_path, target, weight):
    rows = patients().assign(cost=lambda rows: 1e9 * (1 + rows["patient"] % 3))
    rows = rows.drop(columns=["patient", *["cost"] * (weight is None)])
    rows["age"] *= 1e9  # so that a squared loss squared is past any sum's range
    grid = Consortium(tmp_path, {"target": target, "weight": weight}, rows)
    grid.serve()
    summary = StoredRun.load(tmp_path / "run").summary
    assert not summary.sites
    said = decision(summary)
    files = (grid.folder(name) / "store/verdict.json" for name in SITES)
    summary.sites = [SiteResult.model_validate_json(file.read_bytes()) for file in files]
    sizes = np.array([site.test_weight or site.test_rows for site in summary.sites])
    halves = [(site.shared_gain.high - site.shared_gain.low) / 2 for site in summary.sites]
    expected = np.linalg.norm(sizes * halves) / sizes.sum()
    assert summary.privacy.margins["shared"] == pytest.approx(expected, rel=1e-6)
    assert all(map(str.startswith, decision(summary), said))
