"""Nuisance parameters that move or reshape the signal, such as an energy scale or a resolution.

Take the signal's excess, over the square root of the expected counts, as a unit vector. A nuisance parameter turns it
by some angle for each of its standard deviations. Where it can turn it far, the likelihood has a minimum at each bump
of the data within reach, and the tail of q has a contribution from each position. Every parameter is treated alike:
a small angle just gives a single position.
"""

from dataclasses import dataclass

import numpy as np

from roosig.basics.arrays import Array, Rows, chunks, finite
from roosig.likelihood.derivatives import Derivatives
from roosig.likelihood.likelihood import Likelihood
from roosig.search.asimov import Asimov

# Fits start at this angle from each other, which for a Gaussian peak is 0.9 of its width. Newton steps climb a bump
# from further than half of that. A larger angle could miss minima, and so bias q low.
START_SPACING = 0.64
# Starts reach this many standard deviations. The fitted shifts of tail toys scatter by √2, and pass it once in 2,500.
REACH = 5.0
# With more combinations than this, the directions are moved one at a time.
MOST_STARTS = 1000
# A parameter that changes the signal by less than this share in one standard deviation is left out. It only saves time.
NEGLIGIBLE = 1e-3
# A parameter only scales bins if it turns the ratio of signal to background by less than this share of the signal.
COMMON_SCALE = 0.2
# A parameter leads a direction if its contribution is this share of the largest.
LEADING_SHARE = 0.2
# The starts on each side along a parameter whose effect folds back.
FOLD_STARTS = 3
# A start is kept if it is beyond the reach by less than this share of the spacing. More only costs time.
ROUND_UP = 0.25


@dataclass(frozen=True, eq=False)
class Shifts(Rows):
    """The independent directions in which the null fit's errors turn the signal, by falling angle.

    ``axes[direction, column]`` is a step of one standard deviation, and ``duals @ step`` counts such steps.
    ``angles`` are in radians for each standard deviation.
    """

    axes: Array
    duals: Array
    angles: Array

    @classmethod
    def none(cls, columns: int) -> "Shifts":
        return cls(np.zeros((0, columns)), np.zeros((0, columns)), np.zeros(0))

    @property
    def counts(self) -> Array:
        """The starts on each side of the centre, along each direction."""
        return np.asarray(REACH * self.angles / START_SPACING + ROUND_UP, int)

    @property
    def large(self) -> "Shifts":
        """The directions that need more than one start."""
        return self[self.counts > 0]

    @property
    def lattice_duals(self) -> Array:
        """``lattice_duals @ step`` counts in distances between starts."""
        return np.asarray(self.duals * (self.angles / START_SPACING)[:, None])

    def with_parameter(self, column: int, reach: float) -> "Shifts":
        """With starts along one more parameter, up to ``reach`` on each side."""
        unit, others = np.eye(self.axes.shape[1])[[column]], self[np.arange(len(self))]
        others.axes[:, column] = others.duals[:, column] = 0
        angle = np.array([FOLD_STARTS * START_SPACING / REACH])
        return others + Shifts(unit * reach / REACH, unit * REACH / reach, angle)

    @property
    def leading(self) -> Array:
        """Return ``[direction, column]``: whether a parameter contributes notably to a direction."""
        contributions = np.abs(self.duals * self.axes)
        return np.asarray(contributions > LEADING_SHARE * contributions.max(axis=1, keepdims=True))

    @property
    def lattice(self) -> Array:
        """Return ``[start, direction]`` in whole steps, with the centre first."""
        counts = self.counts
        if np.prod(2.0 * counts + 1) > MOST_STARTS and len(counts) > 1:
            along = [np.outer(np.arange(-n, n + 1), unit) for n, unit in zip(counts, np.eye(len(counts)), strict=True)]
            steps = np.unique(np.concatenate(along), axis=0)
        else:
            steps = np.array(list(np.ndindex(*(2 * counts + 1)))) - counts
        # Only the starts within an ellipsoid are kept, as the corners of the box are too improbable.
        distance = np.linalg.norm(steps / (counts + 0.5), axis=1)
        return np.asarray(steps[np.argsort(distance, kind="stable")[: np.count_nonzero(distance < 1)]])

    @property
    def offsets(self) -> Array:
        """Return ``[start, column]``."""
        return np.asarray(self.lattice * START_SPACING / self.angles @ self.axes)

    def excess_over_wilks(self, q: float) -> float:
        """About how many times the local p exceeds Wilks', as each direction lets the fit choose among fluctuations."""
        return float(np.sqrt(1 + max(q, 0) * self.angles**2).prod())


def neighbours(lattice: Array) -> Array:
    """Return ``[start, neighbour]``: the adjacent starts of each, filled up with the start itself."""
    is_near = np.abs(lattice[:, None] - lattice).max(axis=2, initial=0) <= 1
    nearest = np.argsort(~is_near, axis=1, kind="stable")[:, : is_near.sum(axis=1).max()]
    return np.where(np.take_along_axis(is_near, nearest, axis=1), nearest, np.arange(len(lattice))[:, None])


def shifted(likelihood: Likelihood, points: Array, offsets: Array) -> Array:
    """Return ``[offset * point, column]``. A point stays as it is where the model is undefined at the offset."""
    if len(offsets) == 1:
        return points
    parameters, unmoved = likelihood.parameters, np.tile(points, (len(offsets), 1))
    moved = unmoved + np.repeat(offsets, len(points), axis=0)
    moved[:, parameters.free] = moved[:, parameters.free].clip(parameters.lower, parameters.upper)
    valid = np.concatenate([likelihood.rates(moved[rows]).valid for rows in chunks(len(moved), likelihood.size)])
    return np.where(valid[:, None], moved, unmoved)


def _turning(asimov: Asimov, signal: Array) -> Array:
    """Return ``[background parameter, node]``: the slopes of the signal's unit vector."""
    likelihood, parameters = asimov.likelihood, asimov.likelihood.parameters
    points = np.array([signal, parameters.at_null(signal)])
    rates = likelihood.rates(points)
    expected, variance = likelihood.expected(rates), likelihood.variance(rates)
    changes, relative = Derivatives(likelihood, parameters.background).jacobian(points, rates)[0]
    weight = np.where(variance.max(axis=0) > 0, variance.max(axis=0) ** -0.5, 0)
    excess = (expected[0] - expected[1]) * weight
    # These arrays can be large, so they change in place.
    changes *= variance[0] * weight
    changes -= relative * (variance[1] * weight)
    # What scales the signal and the background alike, as a bin's MC statistics do, leaves their ratio as it is.
    relative *= -excess * (variance[1] > 0)
    relative += changes
    unit = excess / (length := np.linalg.norm(excess))
    squares = [np.einsum("pk,pk->p", own, own) - (own @ unit) ** 2 for own in (changes, relative)]
    is_common = squares[1] < COMMON_SCALE**2 * squares[0]
    changes[is_common] = relative[is_common]
    changes -= np.outer(changes @ unit, unit)
    return finite(np.divide(changes, length, out=changes))


def find_shifts(asimov: Asimov, signals: Array) -> Shifts:
    """Find the directions at ``signals[signal, column]``. Each has the largest angle of any of those."""
    parameters = asimov.likelihood.parameters
    covariance = asimov.covariance
    turning = np.array([_turning(asimov, signal) for signal in signals])
    rows = np.flatnonzero(np.linalg.norm(turning, axis=2).max(axis=0) * np.sqrt(np.diag(covariance)) > NEGLIGIBLE)
    if not len(rows):
        return Shifts.none(len(parameters.names))
    root = np.linalg.cholesky(covariance[np.ix_(rows, rows)])
    whitened = root.T @ turning[:, rows]
    grams = whitened @ whitened.transpose(0, 2, 1)
    vectors = np.linalg.eigh(grams.sum(axis=0))[1]
    angles = np.sqrt(np.einsum("pd,spq,qd->sd", vectors, grams, vectors, optimize=True).max(axis=0).clip(0))
    order = np.argsort(-angles, kind="stable")[: np.count_nonzero(angles > NEGLIGIBLE)]
    axes, duals = np.zeros((2, len(order), len(parameters.names)))
    duals[:, parameters.background[rows]] = own = np.linalg.solve(root.T, vectors[:, order]).T
    # The other parameters follow, as far as the null fit correlates them.
    axes[:, parameters.background] = own @ covariance[rows]
    return Shifts(axes, duals, angles[order])
