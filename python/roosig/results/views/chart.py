"""A figure as plain data, so that the picture and the object in the result file show the same.

All text is in ROOT's TLatex, as the titles in a workspace are. A role says what a mark stands for, and each of the two
drawers has its own look for it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from roosig.basics.arrays import Array

Role = Literal[
    "observed", "expected", "median", "asymptotic", "one_sigma", "two_sigma", "error", "local", "global",
    "data", "null_fit", "best_fit", "contour", "points", "best_point", "edge",
]  # fmt: skip
# These change only the pictures. Values that span this ratio may get a logarithmic axis.
LOG_SPAN = 30
# An axis reaches this factor beyond its values, if it is linear and if it is logarithmic.
MARGIN, LOG_MARGIN = 1.1, 2


@dataclass(frozen=True, eq=False)
class Axis:
    """With ``names``, the axis has a labelled slot around each of 0, 1, 2 ..."""

    label: str
    low: float
    high: float
    is_log: bool = False
    names: tuple[str, ...] = ()

    @classmethod
    def of_names(cls, label: str, names: list[str]) -> "Axis":
        return cls(label, -0.5, len(names) - 0.5, names=tuple(names))

    @classmethod
    def around(cls, label: str, *values: Array | float, is_log: bool | None = None) -> "Axis":
        """An axis with room for these values. By default it is logarithmic if their span is wide, and else holds 0."""
        every = np.hstack(values)
        shown = every[np.isfinite(every) & (every > 0)]
        low, high = (float(shown.min()), float(shown.max())) if len(shown) else (1.0, 1.0)
        lowest = float(every[np.isfinite(every)].min(initial=0))
        if (high >= LOG_SPAN * low and not lowest) if is_log is None else is_log:
            return cls(label, low / LOG_MARGIN, high * LOG_MARGIN, is_log=True)
        return cls(label, lowest * MARGIN, high * MARGIN)

    def scaled(self, values: Array | float) -> Array:
        """Values in the measure in which the axis is even. A logarithmic one has no place for zero, which gives NaN."""
        values = np.asarray(values, float)
        return np.log10(np.where(values > 0, values, np.nan)) if self.is_log else values

    def shares(self, values: Array) -> Array:
        """How far along the axis values lie, from 0 to 1."""
        low, high = self.scaled(np.array([self.low, self.high]))
        return np.asarray((self.scaled(np.clip(values, self.low, self.high)) - low) / (high - low))

    def unscaled(self, values: Array) -> Array:
        return 10**values if self.is_log else values


@dataclass(frozen=True, eq=False)
class Line:
    """A NaN breaks the line. ``label`` is for the legend, and ``tag`` is written on the line."""

    role: Role
    label: str
    x: Array
    y: Array
    tag: str = ""


@dataclass(frozen=True, eq=False)
class Markers:
    """Points, with error bars from ``low`` to ``high`` if those are given."""

    role: Role
    label: str
    x: Array
    y: Array
    low: Array | None = None
    high: Array | None = None


@dataclass(frozen=True, eq=False)
class Band:
    role: Role
    label: str
    x: Array
    low: Array
    high: Array


@dataclass(frozen=True, eq=False)
class Level:
    """A horizontal line across the chart."""

    role: Role
    label: str
    y: float
    tag: str = ""


@dataclass(frozen=True, eq=False)
class Cells:
    """A colour for each cell ``[x, y]`` of a plane, and none where the value is NaN."""

    axis: Axis
    x_edges: Array
    y_edges: Array
    values: Array


Mark = Line | Markers | Band | Level


@dataclass(frozen=True, eq=False)
class Chart:
    """``marks`` are in the order of the legend, which ``caption`` heads. ``below`` is a small panel of residuals."""

    title: str
    x: Axis
    y: Axis
    marks: tuple[Mark, ...]
    caption: tuple[str, ...] = ()
    cells: Cells | None = None
    below: "Chart | None" = None

    def in_layers(self) -> list[Mark]:
        """The marks from the back to the front: what comes first in the legend lies on top."""
        return sorted(self.marks, key=lambda mark: isinstance(mark, Band))[::-1]


# The charts of one kind by their names, such as one for each channel. Each is made only if it is wanted.
Panels = Mapping[str, Callable[[], Chart]]


def pieces(*columns: Array) -> list[Array]:
    """The stretches of a line or a band between its breaks, each as ``[column, point]``.

    >>> [piece.tolist() for piece in pieces(np.array([1, 2, np.nan, 4]))]
    [[[1.0, 2.0]], [[4.0]]]
    """
    table = np.array(columns, float)
    ends = np.flatnonzero(np.diff(np.r_[False, np.isfinite(table).all(axis=0), False]))
    return [table[:, start:stop] for start, stop in ends.reshape(-1, 2)]
