"""Asymptotic p-values and significances, in logs so that 40 sigma is no special case."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
import scipy

from roosig.basics.arrays import Array

ONE_SIDED, TWO_SIDED = (0.5, 0.5), (0.0, 1.0)
# Within these limits the standard library will do. Outside them, p or 1 - p loses its digits, and SciPy is used.
LOWEST_LOG_P, HIGHEST_LOG_P, HIGHEST_Z = -700, -1e-9, 37
# It keeps the log of q = 0 finite.
TINY = 1e-300
# With more than three bounded POIs, so many draws estimate the weights, each to 0.004 or better.
CONE_DRAWS = 20_000


def z_of(log_p: float) -> float:
    """Z = isf(p).

    >>> round(z_of(math.log(2.8665e-7)), 3)
    5.0
    """
    # scipy.special takes longer to import than a counting model takes to solve.
    if LOWEST_LOG_P < log_p < HIGHEST_LOG_P:
        return -NormalDist().inv_cdf(math.exp(log_p))
    return float(-scipy.special.ndtri_exp(log_p))


def z_values(log_p: Array) -> Array:
    return np.array([z_of(value) for value in log_p])


def z_error(log_p: float, relative_error: float) -> float:
    """The error of Z that goes with a relative error of p; NaN where Z is infinite."""
    if not math.isfinite(z := z_of(log_p)):
        return math.nan
    return relative_error * math.sqrt(2 * math.pi) * math.exp(log_p + z**2 / 2)


def signed_root(q: Any) -> Any:
    """√q with the sign of q, which is negative for a deficit of the uncapped statistic."""
    return np.sign(q) * np.sqrt(np.abs(q))


def signed_square(z: Any) -> Any:
    return z * np.abs(z)


def log_tail(z: Array | float) -> Array:
    """ln P(Z > z) for a standard normal Z."""
    if np.ndim(z) == 0 and z < HIGHEST_Z:
        return np.asarray(math.log(math.erfc(z / math.sqrt(2)) / 2))
    return np.asarray(scipy.special.log_ndtr(np.negative(z)))


def _log_chi2_tail(q: Array, dof: int) -> Array:
    if dof <= 2:
        return np.asarray(math.log(2) + log_tail(np.sqrt(q)) if dof == 1 else -q / 2)
    step = (dof / 2 - 1) * np.log(np.maximum(q, TINY) / 2) - q / 2 - math.lgamma(dof / 2)
    return np.asarray(np.logaddexp(_log_chi2_tail(q, dof - 2), step))


def log_p(q: Array | float, weights: Sequence[float]) -> Array:
    """ln P(q' >= q) when q' is chi-squared with k degrees of freedom in the share ``weights[k]`` of cases."""
    q = np.maximum(np.asarray(q, float), 0)
    tails = [math.log(weight) + _log_chi2_tail(q, dof) for dof, weight in enumerate(weights) if dof and weight]
    return np.where(q > 0, np.logaddexp.reduce(tails), 0.0)


@dataclass(frozen=True)
class Wilks:
    """The law of q in large samples: chi-squared with k degrees of freedom in the share ``weights[k]`` of cases.

    An ``uncapped`` q is the signed square of a standard normal number. See Cowan, Cranmer, Gross and Vitells,
    arXiv:1007.1727.

    >>> round(math.exp(Wilks(ONE_SIDED).log_p(9.0)), 5)
    0.00135
    """

    weights: tuple[float, ...]
    uncapped: bool = False

    def log_p(self, q: Array | float) -> Array:
        """ln P(q' >= q)."""
        return log_tail(signed_root(q)) if self.uncapped else log_p(q, self.weights)


def _orthant(covariance: Array) -> float:
    """The chance that two or three centred normal variables are all positive."""
    count, sigma = len(covariance), np.sqrt(np.diag(covariance))
    correlations = (covariance / np.outer(sigma, sigma))[np.triu_indices(count, 1)]
    return float((1 + 2 / math.pi * np.arcsin(np.clip(correlations, -1, 1)).sum()) / 2**count)


def cone_weights(factor: Array, rises: Array, falls: Array) -> tuple[float, ...]:
    """The weights for POIs whose scores are ``factor @ normal``, and which may only rise, only fall, or both.

    A weight is the chance that so many POIs end away from their bounds.
    """
    count, bounded = len(factor), rises != falls
    weights = np.zeros(count + 1)
    if bounded.sum() <= 1:
        weights[count - bounded.sum() :] = 1 / (1 + bounded.sum())
        return tuple(weights.tolist())
    signed = factor * np.where(rises, 1, -1)[:, None]
    covariance = np.linalg.pinv(signed @ signed.T)[np.ix_(bounded, bounded)]
    if len(covariance) <= 3:
        # The weights of odd and of even degrees of freedom each add up to a half.
        none, every = _orthant(np.linalg.pinv(covariance)), _orthant(covariance)
        weights[count - len(covariance) :] = (
            (0.5 - every, 0.5, every) if len(covariance) == 2 else (none, 0.5 - every, 0.5 - none, every)
        )
        return tuple(weights.tolist())
    values, vectors = np.linalg.eigh(np.linalg.pinv(covariance))
    design = np.sqrt(np.maximum(values, 0))[:, None] * vectors.T
    draws = np.random.default_rng(0).normal(size=(CONE_DRAWS, len(design)))
    off_bound = [np.count_nonzero(scipy.optimize.nnls(design, draw)[0]) for draw in draws]
    weights[count - len(design) :] = np.bincount(off_bound, minlength=len(design) + 1) / len(draws)
    return tuple(weights.tolist())
