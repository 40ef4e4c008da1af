"""The choice of the toys that are fitted, on a Gaussian tail whose p is known."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from roosig.sampling import thinning as module
from roosig.sampling.thinning import Thinning
from roosig.stats.estimate import Tally
from roosig.stats.toys import Toys

Z = 5.0


def tuned(scatter, toy_cost):
    rng = np.random.default_rng(0)
    return Thinning(Z).tuned(rng.normal(Z, 1, 96), rng.normal(0, scatter, 48), toy_cost)[0]


def thrown(thinning, scatter, count, seed):
    rng, toys = np.random.default_rng(seed), Toys.blank(seed, 0, count)
    z = rng.normal(Z, 1, count)
    z_quick = z + rng.normal(0, scatter, count)
    toys.log_weight[:], toys.q_quick[:] = Z**2 / 2 - Z * z, z_quick**2
    toys.fit_chance[:] = thinning.chance(z_quick, toys.log_weight, 0)
    toys.fitted[:] = rng.random(count) < toys.fit_chance
    toys.q[:] = np.where(toys.fitted, z**2, toys.q_quick)
    return toys


@pytest.mark.parametrize("scatter", [0.02, 0.1])
def test_dear_fits_are_few_and_the_error_is_honest(scatter):
    thinning = tuned(scatter, toy_cost=0.03)
    runs = [thrown(thinning, scatter, 4000, seed) for seed in range(300)]
    tallies = [Tally.of(toys, Z**2) for toys in runs]
    ratio = np.exp([tally.log_p for tally in tallies]) / stats.norm.sf(Z)
    error = np.sqrt(np.mean([tally.relative_error**2 for tally in tallies]))
    assert ratio.mean() == pytest.approx(1, abs=0.01)
    assert ratio.std() == pytest.approx(error, rel=0.15)
    assert np.mean([toys.fitted.sum() for toys in runs]) * (error / 0.05) ** 2 < 600


def test_cheap_fits_are_more():
    dear, cheap = (thrown(tuned(0.1, cost), 0.1, 4000, 1).fitted.mean() for cost in (0.03, 1.0))
    assert cheap > 1.5 * dear


def test_a_heavy_toy_that_is_put_in_the_tail_is_fitted():
    thinning = replace(Thinning(Z, band=0.1, floor=0.02), heavy=-12.0)
    chance = thinning.chance(np.array([6.0, 6.0, 3.0]), np.array([-17.0, -9.0, -3.0]), 0)
    assert chance == pytest.approx([0.02, 1, 0.02])


def test_light_toys_are_fitted_less_at_no_cost_in_precision():
    usual = tuned(0.1, toy_cost=0.03)
    fits, scatters = [], []
    # The second spares the toys that are lighter than those on the threshold.
    for thinning in (usual, replace(usual, heavy=-(Z**2) / 2)):
        runs = [thrown(thinning, 0.1, 4000, seed) for seed in range(200)]
        ratio = np.exp([Tally.of(toys, Z**2).log_p for toys in runs]) / stats.norm.sf(Z)
        assert ratio.mean() == pytest.approx(1, abs=0.012)
        fits.append(np.mean([toys.fitted.sum() for toys in runs]))
        scatters.append(ratio.std())
    assert fits[1] < 0.85 * fits[0]
    assert scatters[1] < 1.05 * scatters[0]


def test_rough_fits_are_for_their_window(monkeypatch):
    quick, rough = np.array([2.0, 4.7, 4.7, 5.2, 7.0]), np.array([np.nan, 4.6, 1.0, 5.6, np.nan])
    search = SimpleNamespace(quick=SimpleNamespace(quick_z=lambda *_: quick.copy()))
    monkeypatch.setattr(module, "rough_fits", lambda _, __, rows, *___: SimpleNamespace(q=rough[rows] ** 2))
    thinning = Thinning(Z, band=0.01, floor=0.04, rough_steps=2, rough_window=(4, 6))
    assert thinning.quick_z(search, None, quick) == pytest.approx([2.0, 4.6, 1.0, 5.6, 7.0])


def test_a_heavy_toy_just_short_of_the_tail_gets_its_boost():
    thinning = Thinning(Z, band=0.01, floor=0.04, rough_steps=2, heavy=0)
    chance = thinning.chance(np.array([4.7, 4.7, 4.0]), np.log([2, 50, 50]), 0)
    assert chance == pytest.approx([0.08, 0.16, 0.04])
