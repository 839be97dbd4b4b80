"""Each part against a direct computation or an independent solver."""

from dataclasses import replace
from itertools import islice, product

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

from fedboost.models.joint import FoldedRows, linear
from fedboost.models.joint.bins import TERM_UNIT
from fedboost.models.joint.layout import codes_of_cells, unpaired
from fedboost.models.joint.splits import best_splits
from tests.joint.tables import fit, hashed, is_sweeping, plain, rounds, surveyed, table


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-200, 0), (1e300, 0), (1, 1.7e9)])
def test_edges_are_quantiles(scale, shift):
    values = np.random.default_rng(0).lognormal(size=20_000) * scale + shift
    bins = surveyed(plain(values[:, None], np.arange(20_000) % 2), 2).setup.bins
    marks = np.arange(1, 255) / 255
    assert len(bins.keys) > 200
    nearest = bins.keys[np.abs(bins.keys - np.quantile(values, marks)[:, None]).argmin(axis=1)]
    np.testing.assert_allclose(np.mean(values <= nearest[:, None], axis=1), marks, atol=0.008)


def test_a_common_value_takes_one_bin_and_few_values_one_each():
    rng = np.random.default_rng(0)
    X = np.c_[rng.exponential(size=9000) * (rng.random(9000) < 0.1), rng.integers(-3, 4, 9000) / 10]
    bins = surveyed(plain(X, np.arange(9000) % 2), 2).setup.bins
    assert 900 / 40 < bins.sizes[0] < 900 / 10  # the other rows, at about twenty to a bin
    np.testing.assert_array_equal(bins.cells(X)[1], np.rint(X[:, 1] * 10) + 4)


def spans_surveyed(rows):
    """Each range that the server had a count of, and that of the range that it was cut from."""
    for fitting, total in rounds(rows, 2):
        if fitting.survey is None:
            return
        due, asked = fitting._pass(fitting.survey)
        yield asked, fitting.survey.counts[due], total[asked.totals :]


@pytest.mark.parametrize("visits", [1, 12])
@pytest.mark.parametrize("seed", range(3))
def test_no_range_is_cut_into_pieces_that_expect_fewer_than_five_persons(seed, visits):
    rng = np.random.default_rng(seed)
    heaped = np.where(
        rng.random(300) < 0.7, rng.integers(11, 16, 300) * 10, rng.normal(130, 20, 300)
    )
    X = np.c_[heaped.round(), rng.lognormal(8, 2, 300), rng.normal(19_000, 30, 300).round()]
    persons = np.repeat(np.arange(300), visits)
    rows = replace(plain(X[persons], persons % 2), persons=persons)
    _, *later = spans_surveyed(rows)
    assert later
    for asked, counts, _ in later:
        assert (counts / visits / asked.pieces).min() >= 5


def test_a_category_needs_five_persons_however_many_rows_they_have():
    names, persons = ["four"] * 40 + ["five"] * 5, np.r_[np.arange(40) % 4, 4:9]
    count = np.arange(45)
    rows = FoldedRows.of(hashed(names)[:, None], count % 2, count % 5, [True], persons=persons)
    cells = surveyed(rows, 2).setup.bins.cells(hashed(["four", "five"])[:, None])
    assert cells.tolist() == [[0, 1]]


def test_a_category_needs_five_rows_among_all_sites():
    names = ["five"] * 5 + ["four"] * 4 + [*range(100)] * 6 + [*range(100, 3000)]
    X = np.append(hashed(names), [-1] * 9)[:, None]
    rows = FoldedRows.of(X, np.arange(len(X)) % 2, np.arange(len(X)) % 5, [True])
    fitting = next(each for each, _ in rounds(rows, 2, [slice(3), slice(3, None)]) if each.setup)
    bins = fitting.setup.bins
    assert sorted(bins.cells(hashed(["five", *range(100)])[:, None])[0]) == [*range(1, 102)]
    assert not bins.cells(np.append(hashed(["four", "new", 100]), -1)[:, None]).any()


def test_histograms_are_sums_of_gradients_and_curvatures():
    rows = table(2)
    fitting, total = next(
        pair for pair in rounds(rows, 2) if pair[0].setup and not is_sweeping(pair[0])
    )
    bins, layout, news = fitting.setup.bins, fitting.setup.layout, fitting.growth.news[0]
    found = unpaired(total[layout.reply_length(0) : layout.reply_length(5)].reshape(5, -1))
    chance = (rows.y.sum() + 0.5) / (len(rows.y) + 1)
    expected, cells = np.zeros_like(found), bins.cells(rows.X)
    for fold, place, row in product(range(5), range(layout.viewed), range(len(rows.y))):
        if row == 0:
            codes = codes_of_cells(news, bins)[fold, place, cells[news["columns"][fold, place]]]
        if rows.folds[row] != fold:
            expected[:, fold, codes[row]] += chance - rows.y[row], chance * (1 - chance)
    np.testing.assert_allclose(found / fitting.setup.target.most_steps, expected, atol=1e-4)


def test_leaves_take_a_shortened_newton_step_from_all_trees_before():
    rows = table(0)
    fitting = fit(rows, 0)
    model, pace = fitting.result()["trees"], fitting.growth.pace
    trees, cells = model.trees, model.bins.cells(rows.X)
    truths, training = (rows.y - model.target.centre) / model.target.spread, rows.folds != 3
    margins, right = np.zeros(len(truths)), np.unpackbits(trees.right, axis=1)

    def leaf_of(node, row):
        while node < len(trees.columns):
            node = trees.children[node, right[node, cells[trees.columns[node], row]]]
        return node - len(trees.columns)

    assert len(trees.roots) > 20
    for root in trees.roots[:, 3]:
        leaves = np.array([leaf_of(root, row) for row in range(len(truths))])
        for leaf in np.unique(leaves):
            residuals = (truths - margins)[training & (leaves == leaf)]
            expected = pace.rate * residuals.sum() / (len(residuals) + pace.ridge)
            assert len(residuals) >= 5
            assert trees.values[leaf, 0] == pytest.approx(expected, abs=3e-4)
        margins += trees.values[leaves, 0]
    np.testing.assert_allclose(model.margins(rows.X, rows.folds)[~training, 0], margins[~training])


def test_the_held_out_loss_is_that_of_the_finished_model():
    rows = table(4)
    fitting = fit(rows, 4)
    chances = fitting.result()["trees"].predict(rows.X, rows.folds)
    loss = -np.log(chances[np.arange(len(rows.y)), rows.y.astype(int)]).mean()
    assert loss == pytest.approx(fitting.growth.losses.min())


@pytest.mark.parametrize("categorical", [False, True])
def test_the_best_split_is_the_best_of_all_that_are_allowed(categorical):
    rng = np.random.default_rng(0)
    sums = np.array([rng.integers(-50, 50, (30, 6)), rng.integers(1, 20, (30, 6))], float)
    found = best_splits(sums, np.zeros((30, 6), int), np.full((30, 6), categorical), 1e-9, 1, 0)
    sides = np.array(list(islice(product([0, 1], repeat=6), 1, 63)))
    if not categorical:
        sides = sides[(np.diff(sides[:, 1:]) >= 0).all(axis=1)]

    def score(right, left):
        return right[0] ** 2 / right[1] + left[0] ** 2 / left[1]

    best = score(sums @ sides.T, sums @ (1 - sides.T)).max(axis=1)
    chosen = score((sums * found.right).sum(axis=-1), (sums * ~found.right).sum(axis=-1))
    np.testing.assert_allclose(chosen, best)


@pytest.mark.parametrize("labels", [0, 2, 3])
def test_the_linear_model_is_scikit_learns(labels, monkeypatch):
    monkeypatch.setattr(linear, "TOLERANCE", 1e-8)
    monkeypatch.setattr(linear, "STAGE_STEPS", 30)
    monkeypatch.setattr(linear, "LEAST_PENALTY", 3)
    rows = table(labels)
    fitting = fit(rows, labels)
    model, penalty = fitting.result()["linear"], fitting.descent.best_penalty
    terms = model.bins.terms(rows.X, model.bins.cells(rows.X)).toarray()[:, 1:] / TERM_UNIT
    held = rows.folds == 1
    solver = LogisticRegression(C=1 / penalty, tol=1e-8) if labels else Ridge(penalty)
    solver.fit(terms[~held], rows.y[~held])
    expected = solver.predict_proba(terms[held]) if labels else solver.predict(terms[held])
    np.testing.assert_allclose(model.predict(rows.X, rows.folds)[held], expected, atol=0.01)
