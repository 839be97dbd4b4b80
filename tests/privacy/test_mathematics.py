"""Masks, fixed point, noise and its accounts, against closed forms."""

from fractions import Fraction

import numpy as np
import pytest
from cryptography.hazmat.primitives.serialization import load_ssh_private_key
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

from fedboost import FedBoostError
from fedboost.protocol import keys
from fedboost.protocol.privacy import names, noise
from fedboost.protocol.privacy.masks import Masks, card, new_run_key
from fedboost.protocol.privacy.numbers import Coded, Figures
from tests.privacy.accounts import exact_gaussian_epsilon, renyi_epsilon


@pytest.fixture(scope="module")
def masks():
    pairs = {name: keys.site_key() for name in "abc"}
    secrets = {name: new_run_key() for name in pairs}
    cards = {
        name: card(name, "run", secrets[name], load_ssh_private_key(pairs[name][0], None))
        for name in pairs
    }
    peers = {name: pair[1] for name, pair in pairs.items()}
    return [Masks(name, "run", secrets[name], cards, peers) for name in pairs]


def added(parts):
    return parts[0].plus((1, part) for part in parts[1:])


@given(
    arrays(np.int64, (3, 4), elements=st.integers(-(2**61), 2**61)),
    arrays(float, (3, 5), elements=st.floats(-1e30, 1e30)),
)
def test_masks_cancel_in_the_sum_over_all_sites(masks, counts, reals):
    hidden = [
        own.hide(Coded.of(Figures(*part)), b"topic")
        for own, *part in zip(masks, counts, reals, strict=True)
    ]
    found = added(hidden).figures()
    assert found.counts.tolist() == counts.sum(axis=0).tolist()
    exact = [float(sum(map(Fraction, column))) for column in reals.T]
    assert found.reals == pytest.approx(exact, rel=1e-15, abs=1e-37)
    with pytest.raises(FedBoostError, match="do not cancel"):
        added(hidden[:2]).figures()


@pytest.mark.parametrize("value", [np.inf, np.nan, 1e36])
def test_a_number_that_could_overflow_stays_at_its_site(value):
    with pytest.raises(FedBoostError, match="finite numbers below"):
        Coded.of(Figures(reals=np.array([1, value])))


@given(st.lists(st.sets(st.text(st.characters(codec="utf-8", min_codepoint=1), max_size=30))))
def test_a_name_that_comes_out_of_a_sum_has_its_true_count(held):
    tables = [names.scattered(dict.fromkeys(own, 1), 16, 0) for own in [set(), *held]]
    found = dict(names.gathered(sum(tables)))
    assert found == {name: sum(name in own for own in held) for name in found}
    assert found or len(set().union(*held)) != 1


@given(arrays(float, (6, 3)), arrays(np.int64, 6, elements=st.integers(0, 2)), st.booleans())
def test_no_row_or_person_moves_a_sum_by_more_than_is_charged(vectors, persons, by_person):
    """Whatever a query gives, infinities and NaN too."""
    others = persons != persons[0] if by_person else np.arange(6) > 0
    whole = noise.bounded_sum(vectors, persons if by_person else None)
    rest = noise.bounded_sum(vectors[others], persons[others] if by_person else None)
    assert sum(step**2 for step in (whole - rest).tolist()) <= noise.SENSITIVITY**2


def test_the_noise_is_gaussian_and_never_the_same():
    draws = noise.noised(np.full(5_000, 7), 100_000) - 7
    assert stats.kstest(draws, stats.norm(0, 100_000).cdf).pvalue > 1e-9
    assert draws.std() == pytest.approx(100_000, rel=0.07)
    assert (draws != noise.noised(np.full(5_000, 7), 100_000) - 7).mean() > 0.99


@pytest.mark.parametrize("delta", [1e-5, 1e-12])
@pytest.mark.parametrize("epsilon", [0.001, 0.1, 1, 8, 100])
def test_epsilon_agrees_with_other_calculations(epsilon, delta):
    honest, sums = 9, 60
    deviation = noise.noise_for(noise.allowance(epsilon, delta) / sums, honest)
    rho = sums * noise.SENSITIVITY**2 / (2 * honest * deviation**2)
    reported = noise.epsilon_of(sums * noise.cost(deviation, honest), delta)
    assert reported == pytest.approx(renyi_epsilon(rho, delta), rel=1e-4)
    assert exact_gaussian_epsilon(rho, delta) <= reported <= epsilon
    assert reported > 0.999 * epsilon
