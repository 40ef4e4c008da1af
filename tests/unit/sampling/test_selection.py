"""Keeping the candidates that matter, on a Gaussian tail whose p is known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from roosig.likelihood.batch import Batch
from roosig.sampling.selection import CANDIDATES, LEAST_SHARE, Selection, chances
from unit.support import seeded, seeds

TOYS, NULL_SHARE = 256, 0.12


def candidates(z, rng):
    """Their exact Z, and their weights, which follow a statistic that differs from it by 0.15."""
    linear = rng.normal(np.where(rng.random(CANDIDATES * TOYS) < NULL_SHARE, 0, z))
    log_weight = -np.logaddexp(np.log(NULL_SHARE), np.log1p(-NULL_SHARE) + z * linear - z**2 / 2)
    return linear + rng.normal(0, 0.15, len(linear)), log_weight


def terms(z, quick, runs=600):
    """What each kept toy of each run adds to p, in units of the true p."""
    rng, p = np.random.default_rng(1), stats.norm.sf(z / np.hypot(1, 0.15))
    selection, found = Selection(z, 1.0, 0.15, np.log(5 * p)), []
    for _ in range(runs):
        exact, log_weight = candidates(z, rng)
        rows, log_weight = selection.kept(quick(exact, rng), log_weight, rng)
        assert len(set(rows)) == TOYS
        found.append(np.exp(log_weight) * (exact[rows] > z) / p)
    return np.array(found)


@pytest.mark.parametrize("z", [2.5, 5.0])
def test_p_is_right_and_its_error_honest_with_half_the_variance(z):
    found = terms(z, lambda exact, rng: exact + rng.normal(0, 0.15, len(exact)))
    assert found.mean() == pytest.approx(1, rel=0.015)
    # The error takes the toys for independent, and so errs on the safe side.
    assert 0.85 < found.mean(axis=1).std() / (found.std() / np.sqrt(TOYS)) < 1.03
    exact, log_weight = map(
        np.concatenate, zip(*(candidates(z, np.random.default_rng(k)) for k in range(50)), strict=True)
    )
    plain = np.exp(log_weight) * (exact > z)
    assert found.var() < plain.var() / plain.mean() ** 2 / 2


@pytest.mark.parametrize("quick", [lambda exact, rng: 10 - exact, lambda exact, rng: exact * np.nan])
def test_a_quick_statistic_that_misleads_does_not_bias_p(quick):
    with np.errstate(invalid="ignore"):
        assert terms(5.0, quick).mean() == pytest.approx(1, rel=0.03)


@seeded
@given(st.integers(1, 200), st.floats(0, 300), seeds)
def test_chances_add_up_within_their_limits(count, spread, seed):
    chance = chances(np.random.default_rng(seed).normal(0, spread, CANDIDATES * count), count)
    assert chance.sum() == pytest.approx(count, rel=1e-12)
    assert np.all((chance < 1 + 1e-6) & (chance > (1 - 1e-6) * LEAST_SHARE / CANDIDATES))


@seeded
@given(st.lists(st.integers(0, 3), min_size=1, max_size=8), seeds)
def test_a_batch_keeps_the_rows_of_the_datasets_that_are_taken(rows, seed):
    rng = np.random.default_rng(seed)
    batch = Batch(rng.random((len(rows), 3)), [rng.random((sum(rows), 2))], [np.cumsum([0, *rows])])
    datasets = np.flatnonzero(rng.random(len(rows)) < 0.6)
    taken = batch.taken(datasets)
    assert np.array_equal(taken.weights, batch.weights[datasets])
    assert all(np.array_equal(taken.dataset(new)[0], batch.dataset(old)[0]) for new, old in enumerate(datasets))
