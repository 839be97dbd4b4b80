import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog, minimize
from scipy.special import rel_entr

from fedboost.core.simplex import capped_softmax, project, softmax, worst_loss


@st.composite
def points_and_caps(draw):
    point = np.array(draw(st.lists(st.floats(-3, 3), min_size=2, max_size=7)))
    return point, draw(st.floats(1 / len(point), 1))


def nearest(distance, count, cap):
    total = {"type": "eq", "fun": lambda x: x.sum() - 1}
    start, bounds = np.full(count, 1 / count), [(1e-12, cap)] * count
    return minimize(distance, start, bounds=bounds, constraints=total, tol=1e-13).x


@given(points_and_caps())
def test_projection_is_the_nearest_point(case):
    point, cap = case
    expected = nearest(lambda x: ((x - point) ** 2).sum(), len(point), cap)
    assert project(point, cap) == pytest.approx(expected, abs=1e-4)


@given(points_and_caps())
def test_capped_softmax_is_the_nearest_in_divergence(case):
    logits, cap = case
    expected = nearest(lambda x: rel_entr(x, softmax(logits)).sum(), len(logits), cap)
    assert capped_softmax(logits, cap) == pytest.approx(expected, abs=1e-4)


@given(points_and_caps())
def test_worst_loss_solves_its_linear_programme(case):
    losses, cap = case
    found = linprog(-losses, A_eq=[np.ones(len(losses))], b_eq=[1], bounds=(0, cap))
    assert worst_loss(losses, cap) == pytest.approx(-found.fun, abs=1e-6)


def test_huge_values_do_not_overflow():
    assert softmax(np.array([1e6, 1e6, -1e6])).tolist() == [0.5, 0.5, 0]
    assert project(np.array([1e18, 0.0])).tolist() == [1, 0]


@pytest.mark.parametrize(("lead", "cap"), [([40, 0], 1), ([80, 40, 0], 0.5)])
def test_a_weight_that_falls_far_behind_can_come_back(lead, cap):
    behind = capped_softmax(np.array(lead, float), cap)
    assert behind[-1] > 0
    push = np.zeros(len(lead))
    push[-1] = 200
    assert capped_softmax(np.log(behind) + push, cap)[-1] == pytest.approx(cap)
