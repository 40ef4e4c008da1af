"""Gaussian and Poisson constraints on one parameter each, evaluated all at once and without RooFit."""

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import scipy

from roosig.basics.arrays import Array
from roosig.likelihood.terms import FURTHEST_OUTSIDE, ROUNDED_ZERO, CountTerm, GaussianTerm, Merged, Term, Throw
from roosig.model.evaluator import TermEvaluator
from roosig.model.parameters import Parameters
from roosig.model.templates import SimpleConstraint

# A range that ends so many widths from any mean of a Gaussian takes less than 3e-7 of it, and is ignored.
OPEN_RANGE = 5.0
# A Gaussian's two nodes, in widths from the measured value; see `GaussianTerm`.
SIDES = np.array([1.0, -1.0])


class Constraints(Merged):
    """Terms that each have a ``line``, on another parameter than all the rest. Arrays are ``[point, term]``."""

    terms: Sequence[Any]

    def __init__(self, terms: Sequence[Any]) -> None:
        super().__init__(terms)
        self.parameters = np.array([term.line.column for term in terms])
        self.intercept, self.slope, self.measured = map(self.table, ("intercept", "slope", "measured"))

    def table(self, name: str) -> Array:
        """Return ``[signal point, term]``, with one row if all are the same."""
        return np.array([getattr(term.line, name) for term in self.terms]).T

    @abstractmethod
    def slopes(self, points: Array) -> tuple[Array, Array]:
        """Return ∂ ln r / ∂θ as ``[point, node]`` and ∂T / ∂θ as ``[point, term]``, each by its own parameter."""

    @abstractmethod
    def expansion(self, points: Array, weights: Array) -> tuple[Array, Array]:
        """Return the slope and the curvature of each term's NLL, for ``weights[point, node]``."""


class LinearCount(CountTerm):
    def __init__(self, evaluator: TermEvaluator, line: SimpleConstraint) -> None:
        super().__init__(evaluator)
        self.line = line

    @property
    def family(self) -> Hashable:
        return LinearCount

    @staticmethod
    def merged(terms: Sequence[Any]) -> "Counts":
        return Counts(terms)


class Counts(Constraints):
    def rates(self, points: Array, nodes: Array | None = None) -> tuple[Array, Array]:
        means = self.intercept + self.slope * points[:, self.parameters]
        return np.fmax(means, self.floor), np.where(means > -ROUNDED_ZERO, means, np.nan)

    def slopes(self, points: Array) -> tuple[Array, Array]:
        means = self.rates(points)[0]
        return self.slope / means, np.broadcast_to(self.slope, means.shape)

    def expansion(self, points: Array, weights: Array) -> tuple[Array, Array]:
        log_slope = self.slopes(points)[0]
        return self.slope - weights * log_slope, weights * log_slope**2

    def sampled(self, rates: Array, total: Array) -> Array:
        return np.asarray(rates.sum(axis=1))


class LinearGaussian(GaussianTerm):
    """``ends`` are those of the measurement's range, or infinite where they cut nothing off."""

    def __init__(self, evaluator: TermEvaluator, line: SimpleConstraint, ends: Array, sigma: float) -> None:
        super().__init__(evaluator, np.array([[sigma**2]]))
        self.line, self.ends = line, ends

    @property
    def family(self) -> Hashable:
        return LinearGaussian

    @staticmethod
    def merged(terms: Sequence[Any]) -> "Gaussians":
        return Gaussians(terms)


class Gaussians(Constraints):
    """With the mean h widths above the measured value, ln r = -(±1 - h)² / 2. The total is ln of the share in range."""

    floor, is_poisson = GaussianTerm.floor, False

    def __init__(self, terms: Sequence[Any]) -> None:
        super().__init__(terms)
        self.ends = np.array([term.ends for term in terms]).T
        self._observed, self._widths = np.array([(term.observed[0, 0], term.root[0, 0]) for term in terms]).T
        self._ranges = np.array([term.spec.region[0, 0] for term in terms]).T
        self.cut = np.flatnonzero(np.isfinite(self.ends).any(axis=0))
        self.sigma = np.ones((1, len(terms))) if terms[0].line.sigma is None else self.table("sigma")

    def pulls(self, points: Array) -> tuple[Array, Array, Array, Array]:
        """Return h and its slope, and the total and its slope."""
        means = self.intercept + self.slope * points[:, self.parameters]
        total, total_slope = self.share_in_range(means, self.sigma)
        return (means - self.measured) / self.sigma, self.slope / self.sigma, total, total_slope * self.slope

    def share_in_range(self, means: Array, sigma: Array) -> tuple[Array, Array]:
        """Return its log, and the slope of that by the mean."""
        log_share, slope = np.zeros((2, *means.shape))
        if len(cut := self.cut):
            ends = (self.ends[:, None, cut] - means[:, cut]) / sigma[:, cut]
            share, density = np.diff(scipy.special.ndtr(ends), axis=0)[0], np.exp(-(ends**2) / 2) / np.sqrt(2 * np.pi)
            log_share[:, cut], slope[:, cut] = np.log(share), (density[0] - density[1]) / (share * sigma[:, cut])
        return log_share, slope

    def _at_nodes(self, above: Array, below: Array) -> Array:
        values = np.empty((*above.shape[:-1], self.size))
        values[..., ::2], values[..., 1::2] = above, below
        return values

    def rates(self, points: Array, nodes: Array | None = None) -> tuple[Array, Array]:
        pull, _, total, _ = self.pulls(points)
        return np.fmax(np.exp(self._at_nodes(1 - pull, 1 + pull) ** 2 / -2), self.floor), total

    def slopes(self, points: Array) -> tuple[Array, Array]:
        pull, slope, _, total_slope = self.pulls(points)
        return self._at_nodes((1 - pull) * slope, (-1 - pull) * slope), total_slope

    def expansion(self, points: Array, weights: Array) -> tuple[Array, Array]:
        (pull, slope, _, total_slope), above, below = self.pulls(points), weights[:, ::2], weights[:, 1::2]
        return total_slope + slope * (pull * (above + below) - (above - below)), np.broadcast_to(slope**2, pull.shape)

    def fluctuating(self, slopes: Array) -> Array:
        half = (slopes[..., ::2] - slopes[..., 1::2]) / 2
        return self._at_nodes(half, -half)

    def expected(self, rates: Array) -> Array:
        return np.asarray((1 + self.fluctuating(np.log(rates))) / 2)

    def variance(self, rates: Array) -> Array:
        return np.broadcast_to(self.volume, rates.shape)

    def _means(self, rates: Array) -> Array:
        return np.asarray(self._observed + self._widths * np.log(rates[:, ::2] / rates[:, 1::2]) / 2)

    def sampled(self, rates: Array, total: Array) -> Array:
        means, (low, high), reach = self._means(rates), self._ranges, FURTHEST_OUTSIDE * self._widths
        drawable = np.all((means > low - reach) & (means < high + reach), axis=1)
        return np.where(drawable, self.share_in_range(means, self.sigma)[0].sum(axis=1), np.nan)

    def weigh(self, values: Array, counts: Array) -> Array:
        drawn = (values - self._observed) / self._widths
        return self._at_nodes(1 + drawn, 1 - drawn) / 2

    def draw(self, throw: Throw) -> tuple[Array, Array]:
        means, (low, high) = np.repeat(self._means(throw.rates), throw.toys, axis=0), self._ranges
        values = means + self._widths * throw.rng.standard_normal(means.shape)
        while (outside := (values < low) | (values > high)).any():
            values[outside] = throw.rng.normal(means[outside], self._widths[np.nonzero(outside)[1]])
        return values, np.ones(len(values), int)


def possible_means(line: SimpleConstraint, parameters: Parameters) -> Array:
    """Return ``[signal point, (lowest, highest)]``, over the range of the parameter."""
    return np.sort(line.intercept[:, None] + line.slope[:, None] * parameters.ranges[line.column], axis=1)


def binding_ends(evaluator: TermEvaluator, line: SimpleConstraint, parameters: Parameters) -> Array:
    """The ends of a Gaussian measurement's range, with those that cut nothing off at infinity."""
    assert line.sigma is not None
    ends: Array = evaluator.spec.region[0, 0] if evaluator.spec.observables else SIDES * -np.inf
    room = (possible_means(line, parameters) - ends) * SIDES / line.sigma[:, None]
    return np.asarray(np.where(room.min(axis=0) >= OPEN_RANGE, SIDES * -np.inf, ends))


def linear_term(evaluator: TermEvaluator, line: SimpleConstraint, parameters: Parameters) -> Term | None:
    """The term of a constraint that is the same at all signal points; None if only RooFit can normalise it."""
    line = line.at_first_point()
    if line.sigma is not None:
        return LinearGaussian(evaluator, line, binding_ends(evaluator, line, parameters), line.sigma[0])
    return None if evaluator.spec.cuts_counts(possible_means(line, parameters)) else LinearCount(evaluator, line)
