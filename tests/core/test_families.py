import numpy as np
import pytest
from pydantic import ValidationError
from scipy.special import expit

from fedboost import FedBoostError
from fedboost.core.families import (
    Numbers,
    Scale,
    TargetSummary,
    as_supervised,
    check_task,
    family_of,
    register_family,
)
from fedboost.core.families.counts import Counts
from fedboost.data.client_data import ClientData
from fedboost.data.client_rows import ClientRows
from fedboost.data.inputs import conform
from fedboost.data.schema import Column, Schema

SCALE = Scale(3.0, 2.0)
SUPERVISED = [("classification", 2), ("classification", 4), ("regression", 0), ("count", 0)]


def some_rows(family):
    rng = np.random.default_rng(0)
    return rng.normal(size=(30, family.margin_count)), rng.integers(family.labels or 9, size=30)


@pytest.mark.parametrize(("task", "labels"), SUPERVISED)
def test_gradients_and_curvatures_are_the_derivatives_of_the_loss(task, labels):
    family = family_of(task, labels)
    margins, y = some_rows(family)
    truths = family.truths(y.astype(float), SCALE)
    expected = family.expected(margins)
    for at, step in enumerate(1e-4 * np.eye(family.margin_count)):
        below, here, above = (
            family.losses(family.expected(margins + each), truths) for each in (-step, 0, step)
        )
        gradients = family.gradients(expected, truths)[:, at]
        assert gradients == pytest.approx((above - below) / 2e-4, abs=1e-6)
        curvatures = family.curvatures(expected, truths)[:, at]
        assert curvatures == pytest.approx((above - 2 * here + below) / 1e-8, abs=1e-5)


@pytest.mark.parametrize(("task", "labels"), SUPERVISED)
def test_a_joint_models_loss_is_reported_as_the_mixtures(task, labels):
    family = family_of(task, labels)
    margins, y = some_rows(family)
    expected = family.expected(margins)
    own = family.losses(expected, family.truths(y.astype(float), SCALE)).mean()
    scores = family.scores(family.predictions(expected, SCALE), y)
    assert family.reported_loss(own, SCALE) == pytest.approx(family.loss.value(scores, y).mean())


@pytest.mark.parametrize(("task", "labels"), SUPERVISED)
def test_the_link_that_an_export_reads_gives_the_predictions(task, labels):
    family = family_of(task, labels)
    margins, _ = some_rows(family)
    sums = family.margin_scale(SCALE).restored(margins)
    if labels == 2:
        sums = np.hstack([np.zeros_like(sums), sums])
    by_link = {
        "direct": sums[:, 0],
        "logarithm": np.exp(sums[:, 0]),
        "log odds": np.exp(sums) / np.exp(sums).sum(axis=1, keepdims=True),
    }
    predictions = family.predictions(family.expected(margins), SCALE)
    assert predictions == pytest.approx(by_link[family.link])


def test_the_base_margin_gives_the_labels_shares_with_half_a_row_added():
    two = family_of("classification", 2).base_margin(TargetSummary(np.array([1, 8])))
    assert expit(two) == pytest.approx([0.85])
    family = family_of("classification", 3)
    many = family.base_margin(TargetSummary(np.array([0, 1, 2.5])))
    assert family.expected(many) == pytest.approx([0.1, 0.3, 0.6])


def test_labels_are_floored_and_tallied_by_label():
    family = family_of("classification", 3)
    y = np.array([0, 0, 2, -1])
    outputs = family.bounded(np.eye(3)[[0, 1, 2, 2]])
    floor = 0.001 / 3
    assert family.scores(outputs, y) == pytest.approx([0.999 + floor, floor, 0.999 + floor, floor])
    sums = family.error_sums(outputs, y, np.array([1.0, 2, 4, 8]))
    assert sums.reshape(3, -1)[:, :3].tolist() == [[3, 0, 4], [1, 2, 12], [1, 0, 4]]
    assert sums.reshape(3, -1)[:, -1] == pytest.approx([15, 15 * (0.999 + floor), 5])
    assert len(sums) == family.error_sums_length
    shares = np.array([[2.5, 0.5, 1.5]]) / 4.5
    assert family.constant(y, np.ones(4), 1) == pytest.approx(0.999 * shares + floor)
    assert family.uninformed() == pytest.approx(np.full((1, 3), 1 / 3))


def test_numbers_are_clipped_and_tallied_by_prediction():
    family = family_of("regression", low=0, high=384)
    answers = family.bounded(np.array([-5.0, 10.5, 10.7]))
    y = np.array([1, 12.5, 9.7])
    sums = family.error_sums(answers, y, np.array([1.0, 1, 3]))
    assert len(sums) == family.error_sums_length
    assert sums.reshape(3, -1)[:, [0, 10]].T.ravel() == pytest.approx([1, 1, 1, 4, -1, 7])
    assert family.constant(y, np.array([1.0, 1, 0]), 1) == pytest.approx([6.75])
    assert family.uninformed().tolist() == [192]
    assert family.figures_from_loss(9) == {"rmse": 3}


@pytest.mark.parametrize(
    ("targets", "clipping"), [((3, 4), (2, 5)), ((1, 4), (0, 7)), ((-4, -1), (-7, 0))]
)
def test_the_clipping_range_is_thrice_the_targets_but_keeps_their_sign(targets, clipping):
    assert family_of("regression").clipping_range(*targets) == clipping


def test_under_epsilon_errors_count_against_the_declared_range():
    family = family_of("regression", low=0, high=12)
    assert family.private_gradients(np.array([5.0]), np.array([1.0])).tolist() == [1]
    assert (family.loss_cap(), family.loss_cap(spread=0.5)) == (9, 4)
    labels = family_of("classification", 2)
    assert labels.private_gradients(np.array([0.25]), np.array([1])).tolist() == [-4]


def test_a_task_must_be_in_the_register():
    assert check_task("count") == "count"
    with pytest.raises(FedBoostError, match=r"one of classification, .*regression, .*not 'ranks'"):
        check_task("ranks")
    with pytest.raises(ValidationError, match="task"):
        Schema(task="ranks")
    with pytest.raises(FedBoostError, match="a forest is for a table with a target, not for text"):
        as_supervised(family_of("text"), "a forest")


def test_a_family_that_is_incomplete_or_takes_anothers_task_is_refused():
    with pytest.raises(FedBoostError, match="needs a `task` of one word"):
        register_family(type("Nameless", (Counts,), {"task": "two words"}))
    with pytest.raises(FedBoostError, match="Half lacks base_margin, curvatures"):
        register_family(type("Half", (Numbers,), {"task": "half"}))
    with pytest.raises(FedBoostError, match="regression has a family already"):
        register_family(type("Rival", (Counts,), {"task": "regression"}))


def test_a_family_checks_the_targets_of_a_clients_rows():
    schema = Schema.model_construct(task="count", columns=(Column(name="x0", kind="number"),))
    rows = ClientRows.training(ClientData("bern", np.zeros((2, 1)), np.array([1, -1])))
    with pytest.raises(FedBoostError, match="a count cannot be negative"):
        conform(rows, schema)
