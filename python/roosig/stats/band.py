"""The significances that experiments with a signal would report: their quantiles, and the chance to reach a level.

Toys with the signal give the law of q. Each q then has the Z of its p under the null, with ties counted, which is
what that experiment would report. With few counts both are steps, and the median is not the Asimov dataset's.
"""

import bisect
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from roosig.basics.arrays import Array
from roosig.stats import wilks
from roosig.stats.estimate import Tally, tail_start
from roosig.stats.toys import Toys

# The quantiles of a band, in standard deviations, and the Z at which the power is given.
BAND, MEDIAN, POWER_LEVELS = (-2, -1, 0, 1, 2), (0,), (3, 5)
# A quantile's error is taken from how far it moves when its share of the toys does by so many standard errors.
# One would do for a smooth law; more show a step that lies near.
REACH = 3
# Fits of the same counts give the same q to this.
ROUNDING = 1e-6


def rising(z: Array) -> Array:
    """A band in which no excess, whose p is 1, stands as 0, or as the next value if that is negative.

    >>> rising(np.array([-np.inf, -0.2, 1.0])).tolist(), rising(np.array([-np.inf, 0.4, 1.0])).tolist()
    ([-0.2, -0.2, 1.0], [0.0, 0.4, 1.0])
    """
    return np.maximum.accumulate(np.where(z == -np.inf, z[np.isfinite(z)].min(initial=0), z))


@dataclass(frozen=True, eq=False)
class SignalLaw:
    """The law of q from toys that are all fitted, and whose weights are for the signal hypothesis."""

    toys: Toys

    @cached_property
    def _sorted(self) -> tuple[Array, Array]:
        order = np.argsort(self.toys.q, kind="stable")
        weight = np.exp(self.toys.log_weight[order] - self.toys.log_weight.max())
        return self.toys.q[order], weight / weight.sum()

    @property
    def q(self) -> Array:
        """That of each toy, rising."""
        return self._sorted[0]

    @cached_property
    def distinct_q(self) -> Array:
        """The values of q that differ by more than the rounding of a fit."""
        return np.asarray(self.q[np.r_[True, np.diff(self.q) > ROUNDING]])

    def below(self, count: int) -> tuple[float, float]:
        """The chance of the lowest ``count`` toys, and its standard error."""
        low, high = np.split(self._sorted[1], [count])
        share = float(low.sum())
        return share, math.sqrt((1 - share) ** 2 * (low @ low) + share**2 * (high @ high))

    def quantiles(self, sigmas: tuple[int, ...]) -> Array:
        """Return ``[quantile, (value, low, high)]``, where the last two are `REACH` standard errors away."""
        shares, cumulative = np.exp(wilks.log_tail(-np.array(sigmas, float))), self._sorted[1].cumsum()
        errors = [self.below(int(place))[1] for place in np.searchsorted(cumulative, shares)]
        wanted = shares[:, None] + REACH * np.outer(errors, [0, -1, 1])
        return np.asarray(self.q[np.searchsorted(cumulative[:-1], wanted)])


def spread(values: Array) -> Array:
    """The standard error of each row that `SignalLaw.quantiles` gives, in whatever unit it has been put."""
    return np.asarray(np.abs(values - values[:, :1]).max(axis=1) / REACH)


@dataclass(frozen=True, eq=False)
class ToyBand:
    """Quantiles of Z from toys.

    Attributes:
        signal: The law of q with the signal.
        nulls: Null toys for the tail near some of the quantiles, by the place of that among the ``sigmas``.
        sigmas: The quantiles, in standard deviations.
        is_capped: Whether q cannot be negative, so that p is 1 at zero.
    """

    signal: SignalLaw
    nulls: Mapping[int, Toys]
    sigmas: tuple[int, ...]
    is_capped: bool

    @cached_property
    def _quantiles(self) -> Array:
        return self.signal.quantiles(self.sigmas)

    @property
    def q(self) -> Array:
        return np.asarray(self._quantiles[:, 0])

    def _nearest(self, q: float) -> int:
        distances = np.abs(wilks.signed_root(self.q) - wilks.signed_root(q))
        return min(self.nulls, key=lambda place: distances[place], default=0)

    def significance(self, q: float) -> tuple[float, float]:
        """The Z of a value of q and its error, by the null toys that were aimed nearest to it."""
        if q <= 0 and self.is_capped:
            return -math.inf, 0.0
        tally = Tally.of(self.nulls[self._nearest(q)], float(tail_start(q)))
        return wilks.z_of(tally.log_p), wilks.z_error(tally.log_p, tally.relative_error)

    def z(self) -> tuple[Array, Array]:
        """The quantiles of Z, and their errors from both kinds of toys. One that no null toy reaches is NaN."""
        z, errors = np.array([[self.significance(q) for q in row] for row in self._quantiles]).transpose(2, 0, 1)
        is_known = np.isfinite(z).all(axis=1)
        # Where the null toys are too few to tell Z, the step in √q stands for that in Z.
        steps = spread(np.where(is_known[:, None], z, wilks.signed_root(self._quantiles)))
        values = rising(np.where(z[:, 0] == np.inf, np.nan, z[:, 0]))
        return values, np.where(np.isnan(values), np.nan, np.hypot(steps, np.nan_to_num(errors[:, 0])))

    def _threshold(self, level: float) -> float:
        """The lowest q among the signal toys whose Z reaches a level; their largest if there is none."""
        values = self.signal.distinct_q
        return float(values[bisect.bisect_left(values[:-1], level, key=lambda q: self.significance(q)[0])])

    def _short_of(self, level: float) -> tuple[float, float]:
        q = self._threshold(level)
        is_reached = self.significance(q)[0] >= level
        return self.signal.below(int(np.searchsorted(self.signal.q, q)) if is_reached else len(self.signal.q))

    def power_slip(self, level: float) -> tuple[float, int]:
        """The error of the power that comes from the null toys, and the place of those that decide it."""
        q = self._threshold(level)
        reach = REACH * np.nan_to_num(self.significance(q)[1])
        shares = [self._short_of(level + step)[0] for step in (0, -reach, reach)]
        return float(spread(np.array([shares]))[0]), self._nearest(q)

    def power(self, level: float) -> tuple[float, float]:
        """The chance that Z reaches a level, and its error."""
        below, error = self._short_of(level)
        return min(max(1 - below, 0.0), 1.0), math.hypot(error, self.power_slip(level)[0])
