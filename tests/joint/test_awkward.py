"""Few columns and many, placeholders, many categories, and many rows to a person."""

from dataclasses import replace
from itertools import combinations, islice
from pathlib import Path

import numpy as np
import pytest

from fedboost.base import codec
from fedboost.base.errors import FedBoostError
from fedboost.models.joint import Fitting, Model, Participant, limits
from fedboost.models.joint.bins import HASH_SLACK
from fedboost.models.joint.questions import MARK, Question
from fedboost.models.joint.sweep import GRADIENT_STEPS, GROUPS, TOTALS
from tests.joint.tables import fit, is_sweeping, plain, postcodes, reply, rounds, surveyed, table

FIXTURES = Path(__file__).parents[1] / "fixtures" / "joint-2"


def unexplained(model, rows):
    """The share of the target's variance that is left, by the folds that never saw each row."""
    return np.mean((model.predict(rows.X, rows.folds) - rows.y) ** 2) / rows.y.var()


@pytest.mark.parametrize("columns", [2, 3, 40])
def test_two_columns_that_matter_only_together_are_found(columns):
    X = np.random.default_rng(0).normal(size=(600, columns))
    rows = plain(X, np.sign(X[:, 0] * X[:, -1]))
    assert unexplained(fit(rows, 0).result()["trees"], rows) < 0.15


@pytest.mark.parametrize("limit", [None, 45_000])
def test_the_one_column_that_matters_is_found_among_many(limit):
    X = np.random.default_rng(0).normal(size=(400, 150))
    rows = plain(X, np.cos(4 * X[:, 97]))
    for fitting, total in rounds(rows, 0, limit=limit):
        if total is not None:
            assert max(total.nbytes, len(fitting.question())) <= (limit or np.inf)
    assert unexplained(fitting.result()["trees"], rows) < 0.25


def test_a_sweep_of_noise_finds_no_lead():
    rng = np.random.default_rng(0)
    rows = plain(rng.normal(size=(300, 60)), rng.integers(2, size=300))
    leads = next(
        each.growth.leads for each, _ in rounds(rows, 2) if each.growth and each.growth.leads
    )
    assert leads.shown.all() and not leads.strengths.any()


def test_a_sweep_sums_gradients_by_group_and_by_pair():
    rng = np.random.default_rng(0)
    rows = plain(rng.integers(2, size=(200, 3)), rng.integers(2, size=200))
    fitting, total = next(pair for pair in rounds(rows, 2) if pair[0].setup)
    X, gradients = rows.X[:, fitting.search.pending], ((rows.y.sum() + 0.5) / 201 - rows.y) / 2
    counts, sums = total[TOTALS : TOTALS + 6 * GROUPS].reshape(2, 3, GROUPS)
    assert total[0] == 200
    np.testing.assert_array_equal(counts[counts > 0], np.c_[(1 - X).sum(0), X.sum(0)].ravel())
    by_group = np.c_[gradients @ (1 - X), gradients @ X].ravel()
    np.testing.assert_allclose(sums[counts > 0] / GRADIENT_STEPS, by_group, atol=0.002)
    by_pair = [gradients @ (one * other) for one, other in combinations(2 * X.T - 1, 2)]
    np.testing.assert_allclose(
        total[TOTALS + 6 * GROUPS :][:3] / GRADIENT_STEPS, by_pair, atol=0.002
    )


def test_a_sweep_of_columns_that_do_not_exist_is_refused():
    rows = table(2)
    question = codec.from_bytes(Question, surveyed(rows, 2).catch_up(), MARK)
    question.sweep.columns[0] = 4
    with pytest.raises(FedBoostError, match="damaged: its sweep"):
        Participant(rows).answer(codec.to_bytes(question, MARK))


@pytest.mark.parametrize("share", [0.001, 0.05, 0.6])
@pytest.mark.parametrize(
    ("centre", "width", "placeholder"), [(47.37, 0.02, 0), (2.1, 0.2, 9999), (-1.7e9, 3600, 0)]
)
def test_placeholders_leave_the_other_values_bins_of_about_equal_count(
    centre, width, placeholder, share
):
    values = centre + width * np.random.default_rng(0).random(3000)
    values[: (placeholders := int(share * 3000))] = placeholder
    bins = surveyed(plain(values[:, None], np.arange(3000) % 2), 2).setup.bins
    assert np.bincount(bins.cells(values[placeholders:, None])[0]).max() < 80


@pytest.fixture(scope="module")
def many_categories(short_forests):
    return fit(postcodes(9000), 0)


def test_categories_past_a_columns_cells_are_learned(many_categories):
    new = postcodes(2000, seed=1)
    for model in many_categories.result().values():
        assert model.bins.sizes[1] + len(model.bins.surplus.keys) > 590
        stored = Model.from_bytes(model.to_bytes())
        assert np.mean((stored.predict(new.X) - new.y) ** 2) < 0.1 * new.y.var()


def test_a_budget_keeps_the_commonest_categories_that_fit():
    for fitting, total in rounds(postcodes(9000), 0, limit=30_000):
        assert max(total.nbytes, len(fitting.question())) <= 30_000
        if fitting.setup and not is_sweeping(fitting):
            break
    surplus, counts = fitting.setup.bins.surplus, np.unique_counts(postcodes(9000).X[:, 1])
    kept = np.isin(counts.values // 2**HASH_SLACK, fitting.setup.bins.categories(1))
    assert len(surplus.keys) > 50 and counts.counts[kept].min() >= counts.counts[~kept].max()


@pytest.mark.parametrize(("name", "value"), [("columns", 0), ("columns", 2), ("keys", np.nan)])
def test_surplus_categories_that_make_no_sense_are_refused(name, value):
    model = Model.from_bytes((FIXTURES / "model.joint").read_bytes())
    getattr(model.bins.surplus, name)[0] = value
    with pytest.raises(FedBoostError, match="damaged"):
        Model.from_bytes(model.to_bytes())


def test_the_second_stored_formats_still_open():
    """A linear model of `postcodes(9000)`, and a fit of `table(2, 100)` just after its survey."""
    model, new = Model.from_bytes((FIXTURES / "model.joint").read_bytes()), postcodes(2000, seed=1)
    assert np.mean((model.predict(new.X) - new.y) ** 2) < 0.1 * new.y.var()
    fitting, site = (
        Fitting.from_arrays(np.load(FIXTURES / "fitting.npz")),
        Participant(table(2, 100)),
    )
    while not fitting.finished:
        fitting.update(reply(site, fitting))
    new = table(2, seed=1)
    assert np.mean(fitting.result()["trees"].predict(new.X).argmax(axis=1) == new.y) > 0.75


def test_no_leafs_value_stands_for_fewer_than_five_persons():
    rng, persons = np.random.default_rng(0), np.arange(600) % 60
    X, y = rng.normal(size=(60, 2)), rng.normal(size=60)
    rows = plain(X[persons] + rng.normal(0, 0.01, (600, 2)), (3 * X[:, 0] + y)[persons])
    model = fit(replace(rows, persons=persons), 0).result()["trees"]
    trees, training = model.trees, rows.folds != 0
    cells, fewest = model.bins.cells(rows.X[training]), []
    for roots in islice(trees.roots, 10):
        values = replace(trees, roots=roots[None]).margins(cells, 0)[:, 0]
        fewest += [len(set(persons[training][values == each])) for each in set(values) - {0}]
    assert min(fewest) == limits.FEWEST_ROWS
