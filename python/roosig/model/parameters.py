"""The columns of a parameter point: which are fitted, which are fixed and which are scanned."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from roosig.basics.arrays import Array, chunks
from roosig.model.points import SignalPoints
from roosig.model.statistic import ProfileRatio

# The name of the column that says which workspace of a series a point is in.
MEMBER = "(workspace)"


@dataclass(frozen=True)
class Poi:
    """What the workspace and the user say of a POI besides its range.

    The range ``is_binding`` if the user gave it. ``other_null`` is the name of a background-only ModelConfig and the
    value that it has, if that contradicts the default null.
    """

    is_binding: bool = False
    other_null: tuple[str, float] | None = None


def _keys(values: Array) -> Array:
    """A number for each row, which other rows seldom share."""
    return np.asarray((values * np.sqrt(np.pi + np.arange(values.shape[1]))).sum(axis=1))


@dataclass(frozen=True, eq=False)
class Parameters:
    """A point is a row of numbers: the POIs, then the nuisance parameters, then what no Newton step moves.

    Attributes:
        names: The name of each column.
        pois: One entry for each of the first columns.
        ranges: ``[free column, (low, high)]``, as stored.
        scale: About one standard deviation of each free column, with the others fixed.
        start: The stored values, at the middle signal point.
        statistic: The test statistic, which has the bounds of the POIs that switch the signal on.
        points: The signal points.
        held: ``[signal point, column after the free ones]``. The first of those is `MEMBER`.
        penalties: For the column of each RooMultiPdf index, what each choice adds to the NLL.
        envelopes: Those of these columns that fits profile.
        shapes: The columns of unconstrained parameters that only the signal has and that move it, such as a mass.
    """

    names: tuple[str, ...]
    pois: tuple[Poi, ...]
    ranges: Array
    scale: Array
    start: Array
    statistic: ProfileRatio
    points: SignalPoints
    held: Array
    penalties: Mapping[int, Array] = field(default_factory=dict)
    envelopes: tuple[int, ...] = ()
    shapes: Array = field(default_factory=lambda: np.zeros(0, int))

    @cached_property
    def column(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}

    @cached_property
    def free(self) -> Array:
        """What the best fit moves."""
        return np.arange(len(self.ranges))

    @property
    def member(self) -> int:
        return len(self.ranges)

    @property
    def strengths(self) -> Array:
        return self.statistic.strengths

    @cached_property
    def nuisances(self) -> Array:
        """What a null fit moves."""
        return np.setdiff1d(self.free, self.strengths)

    @cached_property
    def background(self) -> Array:
        """The nuisance parameters that are not searched like a mass."""
        return np.setdiff1d(self.nuisances, self.shapes)

    @cached_property
    def _bounds(self) -> Array:
        bounds = self.ranges.T.copy()
        bounds[:, self.strengths] = self.statistic.bounds
        return bounds

    @property
    def lower(self) -> Array:
        """The bound of each free column in a fit."""
        return np.asarray(self._bounds[0])

    @property
    def upper(self) -> Array:
        return np.asarray(self._bounds[1])

    @cached_property
    def _scanned(self) -> Array:
        """The columns that a signal point sets."""
        return np.setdiff1d(np.arange(self.member, len(self.names)), self.envelopes).astype(int)

    def at_points(self, point: Array, indices: Array) -> Array:
        """Return ``[index, column]``: copies of a point, moved to these signal points."""
        points = np.tile(point, (len(indices), 1))
        points[:, self._scanned] = self.held[indices][:, self._scanned - self.member]
        return points

    @cached_property
    def _lookup(self) -> tuple[Array, Array, Array]:
        """The scanned values of each signal point, the points in the order of their keys, and those keys."""
        held = self.held[:, self._scanned - self.member]
        order = np.argsort(keys := _keys(held), kind="stable")
        return held, order, keys[order]

    def nearest_points(self, points: Array) -> Array:
        """The index of the signal point that is nearest to each row."""
        (held, order, keys), values = self._lookup, points[:, self._scanned]
        nearest = order[np.searchsorted(keys, _keys(values)).clip(max=len(keys) - 1)]
        between = np.flatnonzero(np.any(held[nearest] != values, axis=1))
        for rows in chunks(len(between), held.size):
            nearest[between[rows]] = np.abs(held - values[between[rows], None]).sum(axis=2).argmin(axis=1)
        return np.asarray(nearest)

    def is_signal_point(self, points: Array) -> Array:
        """Whether each row lies on a signal point, and not between them."""
        return np.asarray(np.all(points[:, self._scanned] == self._lookup[0][self.nearest_points(points)], axis=1))

    def at_null(self, points: Array) -> Array:
        """The points with their signal switched off."""
        points = points.copy()
        points[..., self.strengths] = self.statistic.null[self.strengths]
        return points

    def only_at(self, index: int) -> "Parameters":
        """The parameters of a local test at one signal point."""
        start = self.at_points(self.start, np.array([index]))[0]
        return replace(self, points=SignalPoints(), held=self.held[[index]], start=start)

    def rescaled(self, columns: Array, scale: Array) -> "Parameters":
        """The same with a new scale for some columns."""
        every = self.scale.copy()
        every[columns] = scale
        return replace(self, scale=every)

    def values(self, point: Array, columns: Array) -> dict[str, float]:
        """Some columns of a point, by name."""
        return {self.names[column]: float(point[column]) for column in columns}
