"""Interpolation in the POI, so that a toy needs fits at only a few of its values."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.polynomial import chebyshev

from roosig.basics.arrays import Array

# The knots of a segment. Five carry a parabola in μ exactly, and n ln μ over a range of 1 to 8 to 0.001 n.
ORDER = 5
# A polynomial still holds this share of its segment beyond an end.
NARROW_GAP = 0.05
PLACES = chebyshev.chebpts1(ORDER)
TO_COEFFICIENTS = np.linalg.inv(chebyshev.chebvander(PLACES, ORDER - 1))


@dataclass(frozen=True, eq=False)
class Knots:
    """Rising ``segments[segment, (low, high)]`` of μ. Over each, a function is a polynomial in √μ.

    >>> knots = Knots(np.array([[1.0, 9.0]]))
    >>> (knots.matrix(np.array([4.0])) @ knots.values**2).round(9)
    array([16.])
    """

    segments: Array

    def __len__(self) -> int:
        return ORDER * len(self.segments)

    def _at(self, places: Array) -> Array:
        low, high = np.sqrt(self.segments).T[..., None]
        return np.asarray((low + (high - low) * (places + 1) / 2) ** 2).ravel()

    @cached_property
    def values(self) -> Array:
        """Where a function must be known: the Chebyshev nodes of each segment."""
        return self._at(PLACES)

    def spread(self, each: int) -> Array:
        """So many values in each segment, with its ends."""
        return self._at(np.linspace(-1, 1, each))

    def segment_of(self, mu: Array) -> Array:
        """The index of the nearest segment."""
        return np.searchsorted((self.segments[1:, 0] + self.segments[:-1, 1]) / 2, mu)

    def covers(self, mu: Array | float) -> Array:
        """Whether each value is in a segment, or in a gap too narrow to matter."""
        low, high = self.segments[self.segment_of(np.asarray(mu))].T
        return np.asarray((mu >= low - NARROW_GAP * (high - low)) & (mu <= high + NARROW_GAP * (high - low)))

    def matrix(self, mu: Array) -> Array:
        """Return ``[value, knot]``, which turns a function at the knots into that at these values."""
        segment = self.segment_of(mu)
        low, high = np.sqrt(self.segments[segment]).T
        matrix = np.zeros((len(mu), len(self.segments), ORDER))
        places = 2 * (np.sqrt(mu) - low) / (high - low) - 1
        matrix[np.arange(len(mu)), segment] = chebyshev.chebvander(places, ORDER - 1) @ TO_COEFFICIENTS
        return matrix.reshape(len(mu), len(self))


def columns_of(knots: Sequence[Knots]) -> list[slice]:
    """Where each signal point stands in a toy's row, which has one number for each point and one for each knot."""
    ends = np.cumsum([0, *(1 + len(own) for own in knots)]).tolist()
    return list(map(slice, ends, ends[1:]))
