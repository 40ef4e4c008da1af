"""The grid of a scan."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from roosig.arrays import Array
from roosig.errors import InputError

MAX_POINTS = 40_000

Axes = Mapping[str, "str | Iterable[float]"]


def number(text: str | float, what: str) -> float:
    """Read a finite number."""
    try:
        value = float(text)
    except (TypeError, ValueError):
        value = math.nan
    if not math.isfinite(value):
        raise InputError(f"{what}: {text!r} is not a finite number.")
    return value


def _check_size(count: int) -> None:
    if count > MAX_POINTS:
        raise InputError(f"the scan has {count:,} points; the limit is {MAX_POINTS:,}.")


def _axis(name: str, given: str | Iterable[float]) -> Array:
    what = f"scan of {name}"
    if isinstance(given, str) and ":" in given:
        fields = given.split(":")
        if len(fields) != 3:
            raise InputError(f"{what}: write LO:HI:POINTS or a list, not {given!r}.")
        low, high, count = (number(text, what) for text in fields)
        if count < 1 or count != int(count):
            raise InputError(f"{what} is empty: POINTS must be a whole number from 1 up.")
        if low > high:
            raise InputError(f"{what} is reversed: {low:g} is above {high:g}.")
        if (count == 1) != (low == high):
            raise InputError(f"{what}: {count:g} point(s) cannot span {low:g} to {high:g}.")
        _check_size(int(count))
        return np.linspace(low, high, int(count))
    entries = (given.split(",") if given.strip() else []) if isinstance(given, str) else given
    if not isinstance(entries, Iterable):
        raise InputError(f"{what}: give 'LO:HI:POINTS' or a list of values.")
    values = np.array([number(entry, what) for entry in entries])
    if not len(values):
        raise InputError(f"{what} is empty.")
    if np.any(np.diff(values) <= 0):
        raise InputError(f"{what} is reversed or repeats a value: list the values in rising order.")
    return values


@dataclass(frozen=True, eq=False)
class Grid:
    """Every combination of the axes' values, the last axis fastest. No axes make one point."""

    axes: Mapping[str, Array] = field(default_factory=dict)

    @classmethod
    def of(cls, axes: "Axes | Grid") -> "Grid":
        """Build a grid from ``{name: "LO:HI:POINTS" | "A,B,C" | values}``.

        >>> Grid.of({"m": "105:155:3", "width": [1, 2]}).shape
        (3, 2)
        """
        if isinstance(axes, Grid):
            return axes
        if not isinstance(axes, Mapping) or not axes:
            raise InputError("the scan is empty: name a parameter, as in m=105:155:101.")
        grid = cls({name: _axis(name, given) for name, given in axes.items()})
        _check_size(grid.size)
        return grid

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(values) for values in self.axes.values())

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def columns(self) -> dict[str, Array]:
        """Each axis's value at every point."""
        mesh = np.meshgrid(*self.axes.values(), indexing="ij")
        return {name: values.ravel() for name, values in zip(self.axes, mesh, strict=True)}

    def point(self, index: int) -> dict[str, float]:
        return {name: float(values[index]) for name, values in self.columns.items()}
