"""Times to an event. Two wards have constant hazards, so their curves are known."""

import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from lifelines import KaplanMeierFitter
from scipy.optimize import approx_fprime

import fedboost as fb
from fedboost import AFLBoost, ClientData, FedBoost, simulate
from fedboost.base.config import Columns
from fedboost.core.families import Scale, family_of
from fedboost.core.life_table import Exits, LifeTable
from fedboost.data.check import examine
from fedboost.data.rows import read_rows
from fedboost.protocol.queries.times import CountExits
from fedboost.server.experiment import resolve_data
from fedboost.strategies.stages.census.intervals import FEWEST_EVENTS, life_table
from tests.privacy.consortium import Consortium

RUN = "run --data stays.csv --target days --event died --client site --importance 0"
WARDS = pd.DataFrame({"ward": [0, 1]})
HAZARDS = np.array([0.02, 0.08])
TIMES = np.array([5.0, 12, 25])


def stays(count=1500, hazards=HAZARDS, seed=0):
    """Site a follows its patients for a much shorter time, and has more of the riskier ward."""
    rng = np.random.default_rng(seed)
    site = rng.choice(["a", "b"], count)
    ward = (rng.random(count) < np.where(site == "a", 0.7, 0.3)).astype(int)
    times = rng.exponential(1 / hazards[ward])
    ends = rng.uniform(0, np.where(site == "a", 25, 80))
    days = np.minimum(times, ends).round(3)
    return pd.DataFrame({"site": site, "ward": ward, "days": days, "died": (times <= ends) * 1})


def curves(hazards=HAZARDS):
    return np.exp(-np.outer(hazards, TIMES))


def clients(table, **beside):
    return [
        ClientData(
            name,
            rows[["ward"]],
            rows[["days", "died"]],
            **{key: rows[at] for key, at in beside.items()},
        )
        for name, rows in table.groupby("site")
    ]


def test_curves_are_learned_predicted_exported_and_adapted(fedboost):
    stays().to_csv("stays.csv", index=False)
    assert "concordance" in fedboost(f"{RUN} --secure")
    assert fb.load("run").predict_survival(WARDS, TIMES) == pytest.approx(curves(), abs=0.04)

    WARDS.to_csv("wards.csv", index=False)
    for _ in range(2):  # its own file may be replaced
        fedboost("predict run wards.csv --at 5 --at 12.0 --at 25 --out curves.csv --overwrite")
    predicted = pd.read_csv("curves.csv")
    assert list(predicted) == ["survival_5", "survival_12.0", "survival_25"]
    assert predicted.to_numpy() == pytest.approx(fb.load("run").predict_survival(WARDS, TIMES))
    assert "knows times from 0 to" in fedboost("predict run wards.csv --at 900", fails=True)
    assert "repeat --at" in fedboost("predict run wards.csv --at 5,12", fails=True)

    fedboost("export run --like wards.csv --at 5 --at 12 --at 25")
    (exported,) = onnxruntime.InferenceSession("model.onnx").run(None, {"ward": [[0.0], [1.0]]})
    assert exported == pytest.approx(predicted.to_numpy(), abs=1e-6)

    stays(hazards=2 * HAZARDS, seed=1).drop(columns="site").to_csv("other.csv", index=False)
    fedboost("adapt run other.csv --out adapted.fedboost")
    adapted = fb.load("adapted.fedboost").predict_survival(WARDS, TIMES)
    assert adapted == pytest.approx(curves(2 * HAZARDS), abs=0.05)


def test_weights_count_as_repeated_rows():
    table = stays(2400)
    thinned = table[(table["died"] == 1) | (table.index % 3 == 0)]  # as in a case-cohort study
    thinned = thinned.assign(weight=3 - 2 * thinned["died"])
    weighted = clients(thinned, weight="weight")
    run = simulate(FedBoost(joint=True, task="survival"), weighted, evaluation_clients=0)
    expected = [
        KaplanMeierFitter().fit(rows["days"], rows["died"], weights=rows["weight"]).predict(TIMES)
        for _, rows in thinned.groupby("ward")
    ]
    assert run.ensemble.predict_survival(WARDS, TIMES) == pytest.approx(
        np.array(expected), abs=0.025
    )


def test_aflboost_weighs_models_that_the_sites_contribute():
    strategy = AFLBoost(task="survival", method="exact", cross_fit=False)
    run = simulate(strategy, clients(stays()), evaluation_clients=0)
    assert sorted(run.pool.names) == ["0/linear", "0/trees", "1/linear", "1/trees"]
    assert run.summary["certificate"]["proven"]
    assert run.ensemble.predict_survival(WARDS, TIMES) == pytest.approx(curves(), abs=0.07)


def test_gradients_and_curvatures_are_those_of_the_likelihood():
    family = family_of("survival", life_table=LifeTable((1, 2, 4, 8), (0.8, 0.6, 0.5, 0.2)))
    y = np.array([[0, 1], [2, 1], [3, 1], [3, 0], [8, 0], [9, 1]], float)
    truths = family.truths(y, Scale())
    margins = np.random.default_rng(0).normal(size=(len(y), 3)) / 2

    def slopes(function):
        steps = approx_fprime(
            np.zeros(3), lambda by: function(family.expected(margins + by), truths).ravel()
        )
        return steps.reshape(len(y), -1, 3)

    expected = family.expected(margins)
    likelihoods = family.scores(family.predictions(expected, Scale()), y)
    assert family.losses(expected, truths) == pytest.approx(-np.log(likelihoods))
    assert family.gradients(expected, truths) == pytest.approx(
        slopes(family.losses)[:, 0], abs=1e-5
    )
    exact = np.diagonal(slopes(family.gradients), axis1=1, axis2=2)
    found = family.curvatures(expected, truths)
    assert np.delete(found, 3, axis=0) == pytest.approx(np.delete(exact, 3, axis=0), abs=1e-5)
    assert (found[3] >= exact[3]).all()  # censored within an interval, so only a bound


def agreed(y, asked=None):
    def summed(query):
        if isinstance(query, CountExits):
            ([] if asked is None else asked).append(query)
            return query.by_piece(y)
        return np.append(len(y), Exits.of(y, query.ends).sums(np.ones(len(y)), len(query.ends)))

    return life_table(summed)


def test_events_are_counted_only_in_halves_of_stretches_that_hold_thirty():
    y = pd.read_csv(Path(__file__).parents[2] / "examples/follow-up.csv")[
        ["days", "died"]
    ].to_numpy()
    asked = []
    assert agreed(y, asked).ends[-1] == 1826
    times = y[y[:, 1] == 1, 0]
    passes = [query.ends for query in asked if query.of_events]
    assert len(passes[0]) == 1
    for before, after in pairwise(passes):
        held, _ = np.histogram(-times, -np.append(0, before)[::-1])
        assert (held[::-1][np.searchsorted(before, np.setdiff1d(after, before))] >= 30).all()


@pytest.mark.parametrize("count", [20, 100, 5000])
@pytest.mark.parametrize("kind", ["days", "years", "ages", "seconds"])
def test_each_interval_has_enough_events(kind, count):
    rng = np.random.default_rng(0)
    times = {
        "days": rng.exponential(40, count).round(),
        "years": rng.integers(1, 6, count),
        "ages": rng.normal(80, 3, count),
        "seconds": rng.lognormal(15, 3, count),
    }[kind]
    y = np.column_stack([times, np.ones(count)])
    table = agreed(y)
    assert table.is_sound and table.ends[-1] >= times.max()
    assert np.bincount(table.exits(y).intervals).min() >= FEWEST_EVENTS
    if count == 5000:
        assert table.ends == (1, 2, 3, 4, 5) if kind == "years" else len(table.ends) >= 20


def test_no_sum_depends_on_where_in_its_interval_an_event_lies():
    y = stays()[["days", "died"]].to_numpy()
    table = agreed(y)
    family = family_of("survival", life_table=table)
    moved = y.copy()
    moved[y[:, 1] == 1, 0] = np.take(table.ends, table.exits(y).intervals)[y[:, 1] == 1]
    outputs = np.tile(table.survival, (len(y), 1))

    def seen(rows):
        cells = family.risk_cells(None, family.answers(outputs), rows)
        sums = table.exits(rows).sums(np.ones(len(y)), len(table.ends))
        return family.truths(rows, Scale()), family.scores(outputs, rows), sums, *cells

    assert all(map(np.array_equal, seen(y), seen(moved)))


@pytest.mark.parametrize(
    ("event", "column", "values"),
    [
        ("died", "died", ["No", "Yes"]),
        ("died", "died", [False, True]),
        ("status", "status", ["Censored", "Dead"]),
        ("status==2", "status", [1, 2]),
        ("CNSR=0", "CNSR", [1, 0]),
    ],
)
def test_an_event_is_read_however_it_is_written(tmp_path, event, column, values):
    table = stays(60)
    written = table.drop(columns="died").assign(**{column: np.take(values, table["died"])})
    written.to_csv(tmp_path / "stays.csv", index=False)
    rows, _ = read_rows(tmp_path / "stays.csv", Columns(target="days", event=event))
    assert rows.y.tolist() == table[["days", "died"]].to_numpy().tolist()
    assert list(rows.X) == ["site", "ward"]


@pytest.mark.parametrize(
    ("change", "flags", "cause"),
    [
        (lambda t: t.assign(died=t["died"] + 1), "", "as in --event 'died==2'"),
        (lambda t: t.assign(censored=1 - t["died"]), "--event censored", "'censored==0'"),
        (lambda t: t.assign(days=t["days"] - 1), "", "a time to an event must be from 0"),
        (lambda t: t.assign(died=(t.index < 9) * 1), "", "needs 15 persons with an event"),
        (lambda t: t, "--event days", "both --target and --event"),
        (lambda t: t, "--target days>3", "a column of times"),
        (lambda t: t, "--task regression", "--event is for --task survival"),
        (lambda t: t, "--epsilon 1", "the task survival has no private form"),
        (lambda t: t, "--epsilon 1 --unit client", "the task survival has no private form"),
    ],
)
def test_what_is_no_time_to_an_event_is_refused(fedboost, change, flags, cause):
    change(stays(120)).to_csv("stays.csv", index=False)
    assert cause in fedboost(f"{RUN} {flags}", fails=True)


def test_two_columns_need_their_task_and_that_task_needs_two(fedboost):
    with pytest.raises(fb.FedBoostError, match="give task survival"):
        simulate(FedBoost(joint=True), clients(stays(120)))
    stays(120).to_csv("stays.csv", index=False)
    line = "run --data stays.csv --target days --task survival"
    assert "name the column of events with --event" in fedboost(line, fails=True)


def test_a_site_gives_events_only_if_its_config_allows(tmp_path):
    settings = {"target": "days", "event": "died", "importance": 0}
    grid = Consortium(tmp_path, settings, stays(300))
    assert 0.5 < grid.serve().summary["test"]["ensemble"]["concordance"] < 0.8
    grid.configure("a", **{"allow-targets": ["days"]})
    with pytest.raises(fb.FedBoostError, match="or its event"):
        grid.serve(overwrite=True)


def test_the_check_counts_each_sites_events(tmp_path):
    table = stays(200)
    table.to_csv(tmp_path / "stays.csv", index=False)
    flags = {"target": "days", "event": "died", "client": "site", "test_fraction": 0}
    found = examine(resolve_data(None, flags | {"data": tmp_path / "stays.csv"}, drafting=False))
    assert [site.events for site in found.sites] == table.groupby("site")["died"].sum().tolist()


@pytest.mark.parametrize("client", [None, "a"])
def test_a_stored_run_of_survival_opens(client):
    stored = Path(__file__).parents[1] / "fixtures/survival-1"
    model = fb.Run.load(stored).ensemble_for(client) if client else fb.load(stored)
    expected = json.loads((stored / "expected.json").read_text())[client or "shared"]
    np.testing.assert_allclose(model.predict_survival(WARDS, TIMES), expected)
    np.testing.assert_allclose(expected, curves(), atol=0.1)
