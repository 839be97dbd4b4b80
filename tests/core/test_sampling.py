import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedboost.base.config import Learning
from fedboost.core.problem import Problem
from fedboost.core.sampling import Lottery, chances_within_bytes, draw_within_bytes, explore
from fedboost.core.simplex import scale_capped
from fedboost.strategies.methods.paper import Paper, inclusion_chances

WEIGHTS = np.array([0.4, 0.25, 0.15, 0.1, 0.05, 0.03, 0.02])
weights = st.lists(st.floats(1e-6, 1), min_size=2, max_size=40).map(lambda w: np.array(w) / sum(w))


def within_chance(frequencies, chances, draws):
    return (np.abs(frequencies - chances) <= 4.5 * np.sqrt(chances * (1 - chances) / draws)).all()


@pytest.mark.parametrize("sampling", ["uniform", "weighted"])
def test_the_papers_draw_is_unbiased_with_the_known_variance(sampling):
    method = Paper(Problem(7, clients=1, cohort=1, budget=3, seed=0), Learning(sampling=sampling))
    state, boosted = method.start(WEIGHTS), np.zeros((8000, 7))
    for number, row in enumerate(boosted):
        draw = method.ask(state, number).draw
        for picks in draw.picks:
            row[picks] = draw.weights[picks] / draw.chances[picks]
    chances = np.full(7, 3 / 7) if sampling == "uniform" else np.minimum(1, 3 * WEIGHTS)
    assert boosted.mean(axis=0) == pytest.approx(WEIGHTS, abs=0.015)
    variance = (WEIGHTS**2 * (1 - chances) / chances).sum()
    assert ((boosted - WEIGHTS) ** 2).sum(axis=1).mean() == pytest.approx(variance, rel=0.03)


@given(weights, st.integers(1, 30))
def test_weighted_sampling_bounds_the_sampling_term(weights, budget):
    chances = inclusion_chances(weights, budget, "weighted")
    assert (weights**2 / chances).sum() <= 1 / budget + (weights[chances == 1] ** 2).sum() + 1e-12
    assert chances.sum() <= budget + 1e-9


@given(weights, st.integers(1, 40), st.integers(0, 99))
def test_a_lottery_draws_exactly_its_number_of_distinct_items(weights, count, seed):
    count, rng = min(count, len(weights)), np.random.default_rng(seed)
    draws = Lottery(scale_capped(explore(weights), count), rng).draw(rng, 20)
    assert draws.shape == (20, count)
    assert (np.diff(draws) > 0).all()


def test_a_lottery_keeps_to_its_chances():
    chances, rng = scale_capped(WEIGHTS, 3), np.random.default_rng(0)
    draws = np.vstack([Lottery(chances, rng).draw(rng, 5) for _ in range(2000)])
    assert within_chance(np.bincount(draws.ravel()) / len(draws), chances, len(draws))


@given(weights, st.integers(0, 99), st.floats(2, 10))
def test_a_draw_in_bytes_never_exceeds_its_room(weights, seed, slack):
    rng = np.random.default_rng(seed)
    sizes = np.round(10 ** rng.uniform(2, 4, len(weights)))
    room = slack * sizes.max()
    chances = chances_within_bytes(explore(weights), sizes, room)
    assert max(sizes[draw_within_bytes(chances, sizes, rng)].sum() for _ in range(30)) <= room


def test_a_draw_in_bytes_keeps_to_its_chances():
    sizes, rng = np.array([900.0, 10, 500, 40, 700, 300, 800]), np.random.default_rng(0)
    chances = chances_within_bytes(explore(WEIGHTS), sizes, 2000)
    drawn = np.concatenate([draw_within_bytes(chances, sizes, rng) for _ in range(8000)])
    assert within_chance(np.bincount(drawn) / 8000, chances, 8000)
