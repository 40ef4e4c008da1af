"""The terms and parameters of a likelihood, as found in a workspace."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from roosig.basics.arrays import Array, distinct_edges
from roosig.model.terms import TermSpec
from roosig.roofit.session import limits, variables
from roosig.roofit.templates import steps_of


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


@dataclass(frozen=True, eq=False, kw_only=True)
class StoredTerm(TermSpec):
    """A term with its pdf in a private copy of the workspace.

    ``states`` are the channel's categories, and ``entries`` the rows of the stored dataset that it uses. ``obstacle``
    says why a constraint cannot be used, should it matter.
    """

    pdf: Any
    states: Mapping[str, int] = field(default_factory=dict)
    entries: Array = field(default_factory=lambda: np.zeros(0, int))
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
            self.pdf.InheritsFrom("RooPoisson")
            and not self.bins
            and self.observables == (self.pdf.getX().GetName(),)
            and self.observables[0] not in variables(self.pdf.getMean())
        )

    @cached_property
    def steps(self) -> tuple[tuple[Array, ...], bool]:
        """The pdf's known steps along each observable, and whether it is constant between them."""
        axes = zip(self.observables, self.bins.edges if self.bins else [None] * len(self.observables), strict=True)
        edges, is_flat = zip(*(steps_of(self.pdf, self.variables[name], own) for name, own in axes), strict=True)
        given = dict(zip(self.conditions.axes, self.conditions.edges, strict=True)) if self.conditions else {}
        edges = tuple(
            distinct_edges(np.r_[own, given[axis]], *given[axis][[0, -1]]) if axis in given else own
            for axis, own in enumerate(edges)
        )
        return edges, all(flat or axis in self.levels for axis, flat in enumerate(is_flat))

    @cached_property
    def is_flat_in_bins(self) -> bool:
        """Whether the pdf is a template on the data's bins or coarser ones, whose bins need no integral."""
        steps, is_flat = self.steps
        return (
            self.bins is not None
            and is_flat
            and all(len(own) == len(self.bins.cut_at(axis, steps[axis])) for axis, own in enumerate(self.bins.edges))
        )
