"""The signal hypotheses of a search."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from roosig.basics.arrays import Array
from roosig.stats.grid import Grid, rising_order

# What a signal point has for one name: a parameter's value, or the label of a model.
Coordinate = float | str


def coordinate(given: Any) -> Coordinate:
    """A finite number if ``given`` spells one, and otherwise a label.

    >>> coordinate(" 1e3"), coordinate("2HDM"), coordinate("500_200")
    (1000.0, '2HDM', '500_200')
    """
    text = str(given).strip()
    try:
        number = float(text.replace("−", "-") if isinstance(given, str) else given)
        # Python would read 500_200 as one number.
        return number if "_" not in text and np.isfinite(number) else text
    except (TypeError, ValueError, OverflowError):
        return text


def as_text(value: Coordinate) -> str:
    return value if isinstance(value, str) else f"{value:.12g}"


def as_column(values: Iterable[Coordinate]) -> Array:
    """An array of numbers, or of labels if any value is one."""
    values = list(values)
    if any(isinstance(value, str) for value in values):
        return np.array(list(map(as_text, values)))
    return np.array(values, float)


def point_text(names: Iterable[str], values: Iterable[Coordinate]) -> str:
    """A point for a message, as in ``m1=500, m2=200``."""
    return ", ".join(f"{name}={as_text(value)}" for name, value in zip(names, values, strict=True))


@dataclass(frozen=True, eq=False)
class SignalPoints:
    """A list of points, as the value of each scanned parameter at each. With no parameter there is one point.

    Fits and toys need only the list. ``grid`` has the same points for results and Gaussian fields, and ``places``
    says where each stood as the user gave them. ``notes`` are for the result.
    """

    columns: Mapping[str, Array] = field(default_factory=dict)
    grid: Grid | None = None
    places: Array | None = None
    notes: tuple[str, ...] = ()

    @classmethod
    def on(cls, grid: Grid) -> "SignalPoints":
        """Every point of a grid, the last axis fastest.

        >>> SignalPoints.on(Grid.of({"m": [120, 130], "width": [1, 2]}))[1]
        {'m': 120.0, 'width': 2.0}
        """
        return cls(grid.columns, grid)

    @classmethod
    def listed(cls, columns: Mapping[str, Array], notes: Iterable[str] = ()) -> "SignalPoints":
        """These points, which all differ, in rising order."""
        if not columns:
            return cls.on(Grid())
        grid = Grid.of_points(columns)
        return cls(grid.columns, grid, rising_order(columns), tuple(notes))

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), [None]))

    def __getitem__(self, index: int) -> dict[str, Any]:
        """One point's `Coordinate` for each name."""
        return {name: values[index].item() for name, values in self.columns.items()}
