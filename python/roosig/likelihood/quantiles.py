"""Constraints that differ between signal points, as MC statistics do that include the signal.

One toy has the same quantile of such a measurement at every point. So a dataset holds a standard normal number in its
place, and the term is a unit Gaussian in that. Its mean h is the signed root of the constraint's deviance from a
reference value x, which makes h² / 2 the NLL of x itself. x is one of three things:

- The observed value, in the fits of the observed data, whose number is 0.
- The mean in the null ensemble, for throwing toys. That is exact for a Gaussian that no range cuts off.
- For any other, the toy's own value at that signal point, in its exact fits.
"""

from collections.abc import Hashable, Sequence
from copy import copy
from typing import Any

import numpy as np
import scipy

from roosig.basics.arrays import Array
from roosig.likelihood.constraints import SIDES, Gaussians, LinearGaussian, binding_ends
from roosig.model.evaluator import TermEvaluator
from roosig.model.parameters import Parameters
from roosig.model.templates import SimpleConstraint
from roosig.model.terms import TermSpec

# Within so many standard deviations of its zero, the root of a deviance is taken as linear, to avoid 0 / 0.
LINEAR_ROOT = 1e-6


def poisson_quantiles(numbers: Array, means: Array) -> Array:
    """The counts that have the quantiles of these standard normal numbers. Each tail keeps its own digits.

    >>> poisson_quantiles(np.array([-3.0, 0.0, 8.0]), np.full(3, 4.0)).tolist()
    [0.0, 4.0, 29.0]
    """
    tail = scipy.special.ndtr(-np.abs(numbers))

    def reaches(counts: Array) -> Array:
        upper = scipy.special.pdtrc(counts, means) <= tail
        return np.asarray(np.where(numbers > 0, upper, scipy.special.pdtr(counts, means) >= tail))

    # The Cornish-Fisher expansion is seldom off by more than one, and ten times faster than SciPy's inverse.
    counts = np.round(means + np.sqrt(means) * numbers + (numbers**2 - 1) / 6).clip(0)
    while (short := ~reaches(counts) & np.isfinite(counts)).any():
        counts += short
    while (over := reaches(counts - 1)).any():
        counts -= over
    return np.asarray(counts)


def _gaussian_quantiles(numbers: Array, means: Array, sigma: Array, ends: Array) -> Array:
    """The same for Gaussians that are cut off at ``ends[(low, high), term]``."""
    side = np.where(numbers > 0, -1, 1)
    below, above = np.sort(scipy.special.ndtr(side * (ends[:, None] - means) / sigma), axis=0)
    return np.asarray(
        means + side * sigma * scipy.special.ndtri(below + (above - below) * scipy.special.ndtr(side * numbers))
    )


class SharedQuantile(LinearGaussian):
    """``centre`` is the parameter's value in the null ensemble, and ``numbers`` are those of some toys."""

    centre: float | None = None
    numbers: Array | None = None

    def __init__(self, evaluator: TermEvaluator, line: SimpleConstraint, parameters: Parameters) -> None:
        name = f"quantile of {evaluator.name}"
        self._spec = TermSpec(name, (name,), np.zeros((1, 1)), SIDES[None, None] * -np.inf)
        ends = SIDES * -np.inf if line.sigma is None else binding_ends(evaluator, line, parameters)
        super().__init__(evaluator, line, ends, 1.0)
        self.lookup = parameters

    @property
    def spec(self) -> TermSpec:
        return self._spec

    @property
    def is_exact(self) -> bool:
        """Whether the unit Gaussian is the likelihood of its datasets."""
        return self.centre is None or (self.line.sigma is not None and not np.isfinite(self.ends).any())

    @property
    def family(self) -> Hashable:
        return SharedQuantile, self.line.sigma is None, self.is_exact

    @staticmethod
    def merged(terms: Sequence[Any]) -> "SharedQuantiles":
        return SharedQuantiles(terms)

    def centred(self, ensemble: Array) -> "SharedQuantile":
        """The term for toys about this point."""
        other = copy(self)
        other.centre = float(ensemble[self.line.column])
        return other

    def with_numbers(self, numbers: Array) -> "SharedQuantile":
        """The term for the exact fits of some toys. A point takes one more column, which says whose fit it is."""
        other = copy(self)
        other.numbers = numbers
        return other


class SharedQuantiles(Gaussians):
    terms: Sequence[SharedQuantile]

    def __init__(self, terms: Sequence[SharedQuantile]) -> None:
        super().__init__(terms)
        self._first, self._is_gaussian = terms[0], terms[0].line.sigma is not None
        if self._first.centre is not None:
            self.measured = self.intercept + self.slope * np.array([term.centre for term in terms])
        if self._first.numbers is not None:
            self._numbers = np.stack([np.asarray(term.numbers) for term in terms], axis=1)
            self._own = np.full((len(self._numbers), *self.measured.shape), np.nan)

    def _references(self, points: Array, index: Array, sigma: Array) -> Array:
        if self._first.numbers is None:
            return np.asarray(self.measured[index])
        toy = points[:, -1].astype(int)
        if (new := np.isnan(self._own[toy, index, 0])).any():
            given = self._numbers[toy[new]], self.measured[index[new]]
            found = (
                _gaussian_quantiles(*given, sigma[new], self.ends) if self._is_gaussian else poisson_quantiles(*given)
            )
            self._own[toy[new], index[new]] = found
        return np.asarray(self._own[toy, index])

    def pulls(self, points: Array) -> tuple[Array, Array, Array, Array]:
        index = self._first.lookup.nearest_points(points)
        slope, sigma = self.slope[index], self.sigma[index * self._is_gaussian]
        means, x = self.intercept[index] + slope * points[:, self.parameters], self._references(points, index, sigma)
        # RooFit's NLL of the observed data, which ours must equal, has a constant that differs between the points.
        is_observed, zero = self._first.centre is None, 0 * means
        if self._is_gaussian:
            is_own = is_observed or self._first.numbers is not None
            total, total_slope = self.share_in_range(means, sigma) if is_own else (zero, zero)
            return (means - x) / sigma, slope / sigma, total + is_observed * np.log(sigma), total_slope * slope
        excess = means - x
        pull = np.copysign(np.sqrt(2 * np.abs(excess - scipy.special.xlog1py(x, excess / x))), excess)
        by_mean = np.where(np.abs(pull) > LINEAR_ROOT, excess / (means * pull), means**-0.5)
        saturated = x - scipy.special.xlogy(x, x) + scipy.special.gammaln(x + 1)
        return pull, slope * by_mean, np.where(means >= 0, is_observed * saturated, np.nan), zero

    def sampled(self, rates: Array, total: Array) -> Array:
        return np.zeros(len(rates))
