"""The factors of a likelihood, as found in a workspace."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from roosig.arrays import Array
from roosig.workspace.session import variables


@dataclass(frozen=True)
class Parameter:
    value: float
    low: float
    high: float
    constant: bool
    error: float

    @classmethod
    def of(cls, variable: Any) -> "Parameter":
        return cls(variable.getVal(), *limits(variable), bool(variable.isConstant()), variable.getError())


def limits(variable: Any, range_name: str = "") -> tuple[float, float]:
    """A variable's range. Old files write infinity as 1e30."""
    names = [range_name] if range_name else []
    low, high = variable.getMin(*names), variable.getMax(*names)
    return (low if low > -1e29 else -np.inf, high if high < 1e29 else np.inf)


def in_region(region: Array, values: Array) -> Array:
    """Which rows of ``values`` lie in any of the boxes ``region[box, dimension, (low, high)]``."""
    inside: Array = (values[:, None] >= region[..., 0]) & (values[:, None] <= region[..., 1])
    return np.asarray(np.any(np.all(inside, axis=2), axis=1))


@dataclass(frozen=True, eq=False)
class Bins:
    """The bins of a channel. ``kept`` marks those in the fit range."""

    edges: tuple[Array, ...]
    kept: Array

    @cached_property
    def all_centres(self) -> Array:
        mesh = np.meshgrid(*((edge[1:] + edge[:-1]) / 2 for edge in self.edges), indexing="ij")
        return np.stack([axis.ravel() for axis in mesh], axis=1)

    @property
    def centres(self) -> Array:
        return np.asarray(self.all_centres[self.kept])

    @property
    def volumes(self) -> Array:
        mesh = np.meshgrid(*map(np.diff, self.edges), indexing="ij")
        return np.asarray(np.prod(mesh, axis=0).ravel()[self.kept])

    def count(self, values: Array, weights: Array) -> Array:
        return np.asarray(np.histogramdd(values, self.edges, weights=weights)[0].ravel()[self.kept])


@dataclass(frozen=True, eq=False)
class Part:
    """A channel's pdf, one of its independent factors, or a constraint.

    ``observed`` holds bin counts, or else one row for each event. A constraint has one event, its
    global observables, and no channel. ``obstacle`` says why it cannot be used, should it matter.
    """

    name: str
    pdf: Any
    observables: tuple[str, ...]
    observed: Array
    region: Array
    channel: str | None = None
    states: Mapping[str, int] = field(default_factory=dict)
    bins: Bins | None = None
    extended: bool = False
    fit_range: str | None = None
    obstacle: str | None = None

    @cached_property
    def variables(self) -> dict[str, Any]:
        return variables(self.pdf)

    @property
    def parameters(self) -> list[str]:
        return [name for name in self.variables if name not in self.observables]

    @cached_property
    def is_count(self) -> bool:
        """Whether this is a Poisson count that is itself the observable."""
        return (
            self.pdf.ClassName() == "RooPoisson"
            and not self.bins
            and self.observables == (self.pdf.getX().GetName(),)
            and self.observables[0] not in variables(self.pdf.getMean())
        )

    def cuts_counts(self, means: Array) -> bool:
        """Whether the observable's range takes more than rounding from a Poisson count of any of these means."""
        (low, high), most = self.region[0, 0], np.fmax.reduce(means, axis=None, initial=0)
        return bool(low > 0 or most + 10 * np.sqrt(most) + 30 > high)

    @property
    def kind(self) -> str:
        if self.channel is None:
            return "constraint"
        if self.bins:
            return "binned"
        return "counting" if len(self.observed) == 1 and not self.extended else "unbinned"
