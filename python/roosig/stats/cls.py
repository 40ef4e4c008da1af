"""CLs curves, the limits that they give, and their form in large samples.

    CLs(μ) = P(q̃_μ ≥ t | μ) / P(q̃_μ ≥ t | 0)

(Junk, hep-ex/9902006; Read, J. Phys. G 28 (2002) 2693). There are six curves. The threshold t of the first is the
observed q̃_μ, and those of the others are quantiles of the background's, from -2 to +2 sigma.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from roosig.basics.arrays import Array
from roosig.stats.band import BAND

# The places of the curves in any array that has all six.
CURVES, OBSERVED, MEDIAN, EXPECTED = 6, 0, 3, slice(1, None)
# The formulas divide by the root of q, so they take it between these. Less is rounding, and more is certain exclusion.
LEAST_Q, LARGEST_Q = 1e-8, 1e12
# ln CLs is kept above this, where it is as good as zero and still a number to interpolate.
LEAST_LOG = -700.0


@dataclass(frozen=True, eq=False)
class Limits:
    """Upper limits and their errors from the number of toys, as ``[point, curve]``.

    A limit is infinite where its curve does not end in exclusion. Blind limits have NaN for the observed one.
    """

    values: Array
    errors: Array

    @property
    def observed(self) -> Array:
        return self.values[:, OBSERVED]

    @property
    def observed_error(self) -> Array:
        return self.errors[:, OBSERVED]

    @property
    def expected(self) -> Array:
        return self.values[:, EXPECTED]

    @property
    def expected_error(self) -> Array:
        return self.errors[:, EXPECTED]


@dataclass(frozen=True, eq=False)
class ClsCurve:
    """``cls[value, curve]`` at rising values ``mu`` of the POI, at one signal point."""

    mu: Array
    cls: Array
    observed_error: Array

    @property
    def observed(self) -> Array:
        return self.cls[:, OBSERVED]

    @property
    def expected(self) -> Array:
        return self.cls[:, EXPECTED]


def asymptotic_log_cls(q_observed: Array, q_asimov: Array) -> Array:
    """Return ln CLs as ``[value, curve]``, from q̃_μ of the data and of the background's Asimov dataset.

    The law of q̃_μ is that of Cowan, Cranmer, Gross and Vitells (arXiv:1007.1727). With a = √q_A, data that lie x
    standard deviations above the background have CLs = Φ(x - a) / Φ(x).

    >>> np.exp(asymptotic_log_cls(np.array([1.96**2]), np.array([1.96**2]))).round(3)
    array([[0.05 , 0.002, 0.01 , 0.05 , 0.2  , 0.528]])
    """
    q, a = np.clip(q_observed, 0, LARGEST_Q), np.sqrt(np.clip(q_asimov, LEAST_Q, LARGEST_Q))
    x = np.where(q <= a**2, a - np.sqrt(q), (a**2 - q) / (2 * a))
    x = np.c_[x, np.tile(BAND, (len(x), 1))]
    return np.asarray(np.maximum(scipy.special.log_ndtr(x - a[:, None]) - scipy.special.log_ndtr(x), LEAST_LOG))


def in_sigmas(log_cls: Array | float) -> Array:
    """The z with CLs = 2 Φ(-z). In large samples it is nearly linear in μ, so it serves to interpolate."""
    return np.asarray(-scipy.special.ndtri_exp(log_cls - np.log(2)))


def last_crossing(mu: Array, margin: Array) -> tuple[float, int]:
    """The largest μ at which a ``margin`` falls below zero, and the index of the value before it.

    That μ is infinite if the last margin is not negative, and NaN if all are. A margin of NaN excludes nothing.

    >>> last_crossing(np.arange(4.0), np.array([1.0, -1.0, 3.0, -1.0]))
    (2.75, 2)
    """
    if not len(allowed := np.flatnonzero(~(margin < 0))):
        return np.nan, 0
    if (last := int(allowed[-1])) == len(mu) - 1:
        return np.inf, last
    share = margin[last] / (margin[last] - margin[last + 1])
    return float(mu[last] + share * (mu[last + 1] - mu[last])), last
