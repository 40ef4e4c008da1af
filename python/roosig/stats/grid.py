"""The grid of a scan: a rectangle, or any list of points."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np

from roosig.basics.arrays import Array
from roosig.basics.errors import InputError
from roosig.basics.inputs import by_name, is_single, number

# A larger scan is refused, for the time and the memory that it would take.
MAX_POINTS = 40_000

Axes = Mapping[str, "str | float | Iterable[float]"] | str


def check_size(count: int) -> None:
    if count > MAX_POINTS:
        raise InputError(f"the scan has {count:,} points; the limit is {MAX_POINTS:,}.")


def _evenly_spaced(text: str, what: str) -> Array:
    fields = text.split(":")
    if len(fields) != 3:
        raise InputError(f"{what}: write LO:HI:POINTS or a list, not {text!r}.")
    low, high, count = (number(entry, what) for entry in fields)
    if count < 1 or count != int(count):
        raise InputError(f"{what} is empty: POINTS must be a whole number from 1 up.")
    if low > high:
        raise InputError(f"{what} is reversed: {low:g} is above {high:g}.")
    if (count == 1) != (low == high):
        raise InputError(f"{what}: {count:g} point(s) cannot span {low:g} to {high:g}.")
    check_size(int(count))
    return np.linspace(low, high, int(count))


def read_axis(name: str, given: Any) -> Array:
    what = f"scan of {name}"
    if isinstance(given, str):
        if ":" in given:
            return _evenly_spaced(given, what)
        entries = given.split(",") if given.strip() else []
    else:
        entries = [given] if is_single(given) else list(islice(given, MAX_POINTS + 1))
    if len(entries) > MAX_POINTS:
        raise InputError(f"{what} has too many points; the limit is {MAX_POINTS:,}.")
    values = np.array([number(entry, what) for entry in entries])
    if not len(values):
        raise InputError(f"{what} is empty.")
    if len(set(values)) < len(values):
        raise InputError(f"{what} repeats a value.")
    if isinstance(given, tuple | list) and len(values) == 3 and values[1] > max(values[::2]) and not values[2] % 1:
        meant = ":".join(f"{value:g}" for value in values)
        raise InputError(f"{what}: for LO, HI and POINTS write the text {meant!r}; for three values, sort them.")
    return values


def read_axes(scan: "Axes | Grid") -> dict[str, Array]:
    """The values of each axis of a scan, in the order in which they were given."""
    if isinstance(scan, Grid):
        if not scan.is_rectangle:
            raise InputError("this needs points that fill a rectangle, and these are a list.")
        return dict(scan.axes)
    if not (axes := {name: read_axis(name, given) for name, given in by_name(scan, "--scan").items()}):
        raise InputError("the scan is empty: name a parameter, as in m=105:155:101.")
    check_size(math.prod(map(len, axes.values())))
    return axes


def given_places(axes: Mapping[str, Array]) -> Array:
    """For each point of the grid, whose axes rise, its place in the scan as it was given.

    >>> given_places({"m": np.array([3, 1, 2])}).tolist()
    [1, 2, 0]
    """
    orders = [np.argsort(values) for values in axes.values()]
    return np.asarray(np.ravel_multi_index(np.ix_(*orders), list(map(len, orders)))).ravel()


def is_labels(column: Array) -> bool:
    """Whether a column names models, where others hold numbers."""
    return column.dtype.kind == "U"


def rising_order(columns: Mapping[str, Array]) -> Array:
    """The order that sorts a list of points, the last column fastest."""
    return np.asarray(np.lexsort(list(columns.values())[::-1]))


@dataclass(frozen=True, eq=False)
class Grid:
    """Every combination of the axes' values, the last axis fastest, or a list of points. No axes make one point.

    Attributes:
        axes: The values that each parameter takes, rising.
        listed: Each parameter's value at every point, unless the points fill a rectangle. Labels have no
            neighbours, so points that have them are always a list.
    """

    axes: Mapping[str, Array] = field(default_factory=dict)
    listed: Mapping[str, Array] | None = None

    @classmethod
    def of(cls, axes: "Axes | Grid") -> "Grid":
        """Build a grid from ``{name: "LO:HI:POINTS" | "A,B,C" | values}``. Each axis is put in rising order.

        >>> Grid.of({"m": "105:155:3", "width": [1, 2]}).shape
        (3, 2)
        """
        if isinstance(axes, Grid):
            return axes
        return cls({name: np.sort(values) for name, values in read_axes(axes).items()})

    @classmethod
    def of_points(cls, columns: Mapping[str, Any]) -> "Grid":
        """Build a grid from each parameter's value at every point. The points, all different, are put in rising order.

        >>> Grid.of_points({"m1": [2, 1, 1], "m2": [0, 0, 1]}).shape
        (3,)
        >>> Grid.of_points({"m1": [2, 1, 1, 2], "m2": [0, 0, 1, 1]}).shape
        (2, 2)
        """
        arrays = {name: np.asarray(values) for name, values in columns.items()}
        arrays = {name: values if is_labels(values) else values.astype(float) for name, values in arrays.items()}
        order, rectangle = rising_order(arrays), cls({name: np.unique(values) for name, values in arrays.items()})
        if rectangle.size == len(order) and not any(map(is_labels, arrays.values())):
            return rectangle
        return cls(rectangle.axes, {name: values[order] for name, values in arrays.items()})

    @property
    def is_rectangle(self) -> bool:
        return self.listed is None

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis of a rectangle, or the length of a list."""
        if self.listed is not None:
            return (len(next(iter(self.listed.values()))),)
        return tuple(len(values) for values in self.axes.values())

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def columns(self) -> dict[str, Array]:
        """Each axis's value at every point."""
        if self.listed is not None:
            return dict(self.listed)
        mesh = np.meshgrid(*self.axes.values(), indexing="ij")
        return {name: values.ravel() for name, values in zip(self.axes, mesh, strict=True)}

    @property
    def numbered_columns(self) -> dict[str, Array]:
        """The columns, with each label replaced by its place on its axis."""
        return {
            name: np.searchsorted(self.axes[name], values).astype(float) if is_labels(values) else values
            for name, values in self.columns.items()
        }

    def has_points_of(self, other: "Grid") -> bool:
        """Whether both have the same points but for rounding, under any names."""
        return (self.shape, len(self.axes)) == (other.shape, len(other.axes)) and all(
            np.array_equal(one, two) if is_labels(one) or is_labels(two) else np.allclose(one, two)
            for one, two in zip(self.columns.values(), other.columns.values(), strict=True)
        )
