"""CLs from weighted toys of one Gaussian measurement, whose limits are known in closed form."""

import numpy as np
import pytest
from scipy import special, stats

from roosig.stats.band import BAND
from roosig.stats.cls_estimate import ClsToys
from roosig.stats.cls_limits import point_limits
from roosig.stats.knots import Knots

KNOTS = Knots(np.array([[0.5, 2.0], [2.0, 5.0]]))


def profiles(x):
    best = np.maximum(x, 0)
    return np.c_[best, (x[:, None] - KNOTS.values) ** 2 - ((x - best) ** 2)[:, None]]


def gaussian_toys(observed, count, chance, rng):
    """The quick statistic is biased and noisy, which the toys that are fitted must make up for."""
    centres = np.array([-1.5, 0, 0, 1.5, 3])
    x = rng.normal(rng.choice(centres, count))
    mixture = special.logsumexp(stats.norm.logpdf(x[:, None], centres), axis=1, b=1 / len(centres), keepdims=True)
    log_weights, ones = stats.norm.logpdf(x[:, None], np.r_[0, KNOTS.values]) - mixture, np.ones(count)
    quick, share = profiles(x + rng.normal(0.1, 0.05, count)), (rng.random(count) < chance) / chance
    return ClsToys(KNOTS, profiles(np.array([observed]))[0], log_weights, quick, profiles(x), share, ones, ones, False)


@pytest.mark.parametrize("chance", [1.0, 0.2])
def test_limits_are_unbiased_and_scatter_by_their_errors(chance):
    rng, x = np.random.default_rng(0), np.r_[0.7, BAND]
    with np.errstate(all="ignore"):
        found = [point_limits(gaussian_toys(x[0], 3000, chance, rng), 0.95, 1) for _ in range(100)]
    values, errors = np.array([own.values for own in found]), np.array([own.errors for own in found])
    assert values.mean(axis=0) == pytest.approx(x + stats.norm.isf(0.05 * stats.norm.cdf(x)), rel=0.006)
    assert values.std(axis=0) / np.sqrt((errors**2).mean(axis=0)) == pytest.approx(1, abs=0.22)
