"""Where signal points lie on a chart: along one axis or on a plane, be they a rectangle, a list or labelled models."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy

from roosig.basics.arrays import Array
from roosig.results.base import BaseRecord
from roosig.results.views.chart import LOG_SPAN, Axis, Band, Cells, Line, Markers, Role
from roosig.results.views.text import point_label, title_of
from roosig.stats.grid import is_labels

# These change only the pictures. A labelled model's marks take this share of its slot.
SLOT_SHARE = 0.8
# Beyond so many labels an axis cannot be read, and the points are placed by their numbers if they have any.
MAX_LABELS = 40
# Values on an irregular plane are interpolated at so many places along each axis.
PIXELS = 200
# A triangle at the border is left blank if the cosine of its inner angle is below this. It spans a bay with no points.
BAY_COSINE = -0.5
# Coordinates that are typed with a few digits miss their line by about this share of an axis.
OFF_LINE = 1e-6

Columns = Mapping[str, Array]


def point_at(columns: Columns, index: int) -> dict[str, Any]:
    return {name: values[index : index + 1].tolist()[0] for name, values in columns.items()}


def varying(columns: Columns) -> list[str]:
    """The columns that tell the points apart, with numbers before labels."""
    counts = {name: len(np.unique(values)) for name, values in columns.items()}
    numbers = [name for name, values in columns.items() if counts[name] > 1 and not is_labels(values)]
    labels = [name for name, values in columns.items() if counts[name] > 1 and is_labels(values)]
    for name in labels:
        if counts[name] <= MAX_LABELS:
            # A parameter that has one value for each model says nothing that the label does not.
            numbers = [one for one in numbers if len(set(zip(columns[name], columns[one], strict=True))) > counts[name]]
    places = set(zip(*(columns[name] for name in numbers), strict=True))
    return numbers if numbers and len(places) == len(columns[numbers[0]]) else numbers + labels


def edges_around(centres: Array) -> Array:
    if len(centres) == 1:
        return np.array([centres[0] - 0.5, centres[0] + 0.5])
    middles = (centres[1:] + centres[:-1]) / 2
    return np.hstack([2 * centres[0] - middles[0], middles, 2 * centres[-1] - middles[-1]])


def largest_in(groups: Array, values: Array) -> Array:
    """For each group that has a member, in rising order, the index of its largest value.

    >>> largest_in(np.array([1, 0, 1, 0]), np.array([5, 2, 4, 3])).tolist()
    [3, 0]
    """
    order = np.lexsort((-values, groups))
    return np.asarray(order[np.unique(groups[order], return_index=True)[1]])


@dataclass(frozen=True, eq=False)
class Along:
    """One column as an axis: its distinct ``positions``, and for each signal point the ``slot`` among them."""

    axis: Axis
    positions: Array
    slot: Array

    @classmethod
    def of(cls, name: str, values: Array, result: BaseRecord) -> "Along":
        distinct, slot = np.unique(values, return_inverse=True)
        if is_labels(values):
            return cls(Axis.of_names(title_of(name, result), distinct.tolist()), np.arange(len(distinct)) + 0.0, slot)
        low, high = float(distinct[0]), float(distinct[-1])
        is_log = high >= LOG_SPAN * low > 0 and _unevenness(np.log(distinct)) < _unevenness(distinct)
        return cls(Axis(result.label(name), low, high, is_log), distinct.astype(float), slot)

    @classmethod
    def first_of(cls, columns: Columns, result: BaseRecord) -> "Along":
        """Along the first column that varies. A single point gets a slot with its coordinates as the label."""
        if names := varying(columns):
            return cls.of(names[0], columns[names[0]], result)
        axis = Axis.of_names("Signal point", [point_label(point_at(columns, 0), result) or "as stored"])
        return cls(axis, np.zeros(1), np.zeros(1, int))

    @property
    def edges(self) -> Array:
        """The borders of each position's cell. The outer ones are the ends of the axis, not half a step beyond."""
        inner = self.axis.unscaled(edges_around(self.axis.scaled(self.positions)))[1:-1]
        return np.asarray(np.r_[self.axis.low, inner, self.axis.high])

    def _spread(self, *values: Array) -> list[Array]:
        """Nothing lies between two labelled models, so each gets a level stretch of its own."""
        if not self.axis.names:
            return [self.positions, *values]
        x = self.positions[:, None] + np.array([-0.5, 0.5, np.nan]) * SLOT_SHARE
        return [x.ravel(), *(np.repeat(each, 3) for each in values)]

    def line(self, role: Role, label: str, y: Array) -> Line:
        x, y = self._spread(y)
        return Line(role, label, x, y)

    def band(self, role: Role, label: str, low: Array, high: Array) -> Band:
        return Band(role, label, *self._spread(low, high))


def _unevenness(values: Array) -> float:
    steps = np.diff(values)
    return float(steps.max() / steps.min())


@dataclass(frozen=True, eq=False)
class Plane:
    """Two columns as a plane. The methods take one value for each of the signal points in ``shown``."""

    x: Along
    y: Along
    shown: Array

    @classmethod
    def of(cls, columns: Columns, result: BaseRecord, rank: Array) -> "Plane":
        """Of the points that fall on one place, the one with the largest ``rank`` is shown."""
        x, y = (Along.of(name, columns[name], result) for name in varying(columns)[:2])
        return cls(x, y, largest_in(x.slot * len(y.positions) + y.slot, rank))

    @property
    def has_labels(self) -> bool:
        return bool(self.x.axis.names or self.y.axis.names)

    @property
    def is_interpolated(self) -> bool:
        return not self.has_labels and len(self.shown) < len(self.x.positions) * len(self.y.positions)

    def markers(self, role: Role, label: str, points: Array) -> Markers:
        return Markers(role, label, *(along.positions[along.slot[points]] for along in (self.x, self.y)))

    @cached_property
    def _triangles(self) -> Any:
        return scipy.spatial.Delaunay(unit_square(self.x, self.y)[self.shown])

    @cached_property
    def _is_covered(self) -> Array:
        """For each pixel, whether it lies among the points. The triangles fill their convex hull, which may be more."""
        mesh = self._triangles
        corners = mesh.points[mesh.simplices]
        one, other = (np.roll(corners, shift, axis=1) - corners for shift in (1, 2))
        is_wide = (one * other).sum(axis=2) < BAY_COSINE * np.linalg.norm(one, axis=2) * np.linalg.norm(other, axis=2)
        # The last entry stands for the outside, whose index is -1.
        is_kept, on_border = np.r_[np.ones(len(corners), bool), False], np.zeros(len(mesh.points), bool)
        on_border[mesh.convex_hull] = True
        while len(found := np.argwhere(is_wide & ~is_kept[mesh.neighbors] & ~on_border[mesh.simplices])):
            for triangle, corner in found:
                # A corner that is on the border already would be cut off.
                if not on_border[point := mesh.simplices[triangle, corner]]:
                    is_kept[triangle], on_border[point] = False, True
        steps = np.linspace(0, 1, PIXELS)
        return np.asarray(is_kept[mesh.find_simplex(np.stack(np.meshgrid(steps, steps, indexing="ij"), axis=-1))])

    def _surface(self, values: Array) -> tuple[Array, Array, Array]:
        """The scaled coordinates of a rectangle's nodes, and the values ``[x, y]`` there."""
        x, y = (along.axis.scaled(along.positions) for along in (self.x, self.y))
        if not self.is_interpolated:
            surface = np.full((len(x), len(y)), np.nan)
            surface[self.x.slot[self.shown], self.y.slot[self.shown]] = values
            return x, y, surface
        steps = np.linspace(0, 1, PIXELS)
        surface = scipy.interpolate.LinearNDInterpolator(self._triangles, values)(steps[:, None], steps)
        return x[0] + steps * np.ptp(x), y[0] + steps * np.ptp(y), np.where(self._is_covered, surface, np.nan)

    def cells(self, axis: Axis, values: Array) -> Cells:
        x, y, surface = self._surface(values)
        if not self.is_interpolated:
            return Cells(axis, self.x.edges, self.y.edges, surface)
        x_edges, y_edges = (np.clip(edges_around(nodes), nodes[0], nodes[-1]) for nodes in (x, y))
        return Cells(axis, self.x.axis.unscaled(x_edges), self.y.axis.unscaled(y_edges), surface)

    def contour(self, values: Array, level: float) -> tuple[Array, Array]:
        """Where the values, interpolated linearly, cross a level. It is empty between labelled models."""
        from contourpy import contour_generator

        if self.has_labels:
            return np.zeros(0), np.zeros(0)
        x, y, surface = self._surface(values)
        lines: Any = contour_generator(x, y, surface.T, line_type="Separate").lines(level)
        joined = np.vstack([np.zeros((0, 2)), *(np.vstack([line, [np.nan, np.nan]]) for line in lines)])
        return self.x.axis.unscaled(joined[:, 0]), self.y.axis.unscaled(joined[:, 1])


def unit_square(*axes: Along) -> Array:
    """Each signal point as ``[point, axis]``, with every axis scaled to run from 0 to 1."""
    scaled = np.array([along.axis.scaled(along.positions)[along.slot] for along in axes]).T
    return np.asarray((scaled - scaled.min(axis=0)) / np.ptp(scaled, axis=0))


def spans_a_plane(columns: Columns, result: BaseRecord) -> bool:
    """Whether there is a map to draw, which points on one line do not give."""
    axes = [Along.of(name, columns[name], result) for name in varying(columns)[:2]]
    if len(axes) < 2 or any(along.axis.names for along in axes):
        return len(axes) == 2
    places = unit_square(*axes)
    return bool(np.linalg.matrix_rank(places - places[0], tol=OFF_LINE) == 2)


def expected_marks(along: Along, quantiles: Array) -> list[Line | Band]:
    """The median and the two bands, from five rising values at each position."""
    lowest, low, median, high, highest = quantiles.T
    return [
        along.line("median", "Expected", median),
        along.band("one_sigma", "Expected #pm1#sigma", low, high),
        along.band("two_sigma", "Expected #pm2#sigma", lowest, highest),
    ]
