"""What a term of the likelihood is about: its observables, its bins or region, and the observed data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from roosig.basics.arrays import Array, distinct_edges
from roosig.model.conditions import Conditions, nearest_levels

# A Poisson count exceeds its mean by so many standard deviations plus so many events too rarely to change any p.
POISSON_SIGMAS, POISSON_EVENTS = 10, 30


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

    def cut_at(self, axis: int, steps: Array) -> Array:
        """The edges along an axis, with these steps among them."""
        edges = self.edges[axis]
        return distinct_edges(np.r_[edges, steps], edges[0], edges[-1])

    def holds(self, values: Array) -> Array:
        """Which rows of ``values`` fall in a kept bin."""
        places = [
            np.searchsorted(own[1:-1], along, side="right") for own, along in zip(self.edges, values.T, strict=True)
        ]
        return np.asarray(self.kept.reshape([len(own) - 1 for own in self.edges])[tuple(places)])

    def count(self, values: Array, weights: Array) -> Array:
        return np.asarray(np.histogramdd(values, self.edges, weights=weights)[0].ravel()[self.kept])


@dataclass(frozen=True, eq=False)
class TermSpec:
    """A channel, one independent pdf of a channel that is a product, or a constraint.

    Attributes:
        name: That of the channel or of the constraint's pdf.
        observables: Their names. A constraint's are its global observables.
        observed: The count of each bin, or else ``[event, observable]``. A constraint has one event.
        region: ``[box, observable, (low, high)]``: where the data are fitted.
        channel: The channel that it belongs to; None for a constraint.
        bins: None unless the data are binned.
        extended: Whether the number of events is Poisson, and not fixed.
        fit_range: The evaluator's name for the region, if that is not the observables' full range.
        levels: For each axis whose observable takes only some values, those. Any other stands for the nearest.
        categories: The axes that are categories. Each state is a bin of width 1 about its number.
        conditions: The distribution of the observables that the pdf takes as given, if there are any.
    """

    name: str
    observables: tuple[str, ...]
    observed: Array
    region: Array
    channel: str | None = None
    bins: Bins | None = None
    extended: bool = False
    fit_range: str | None = None
    levels: Mapping[int, Array] = field(default_factory=dict)
    categories: tuple[int, ...] = ()
    conditions: Conditions | None = None

    @property
    def conditional(self) -> tuple[str, ...]:
        return tuple(self.observables[axis] for axis in self.conditions.axes) if self.conditions else ()

    def on_levels(self, nodes: Array) -> Array:
        """Move ``nodes[..., observable, node]`` to the values that their observables can take."""
        nodes = nodes.copy() if self.levels else nodes
        for axis, levels in self.levels.items():
            nodes[..., axis, :] = nearest_levels(levels, nodes[..., axis, :])
        return nodes

    def spread_out(self, events: Array, rng: np.random.Generator) -> Array:
        """The reverse, for ``events[event, observable]``: a toy's values are even over the cell of each level."""
        given = dict(zip(self.conditions.axes, self.conditions.edges, strict=True)) if self.conditions else {}
        events = events.copy() if self.levels else events
        for axis in self.levels:
            along = events[:, axis]
            cell = np.searchsorted(given[axis], along) if axis in given else None
            ends = (along - 0.5, along + 0.5) if cell is None else (given[axis][cell - 1], given[axis][cell])
            events[:, axis] = rng.uniform(*ends)
        return events

    def factor(self, nodes: Array) -> Array:
        """What turns the pdf at ``nodes[..., observable, node]`` into a density in all of the observables."""
        factor = self.conditions.density(nodes) if self.conditions else np.ones(nodes[..., 0, :].shape)
        for axis in self.categories:
            along = nodes[..., axis, :]
            factor *= np.abs(along - nearest_levels(self.levels[axis], along)) <= 0.5
        return factor

    @property
    def events(self) -> float:
        return float(self.observed.sum() if self.bins else len(self.observed))

    def cuts_counts(self, means: Array) -> bool:
        """Whether the observable's range takes more than rounding from a Poisson count of any of these means."""
        (low, high), most = self.region[0, 0], np.fmax.reduce(means, axis=None, initial=0)
        return bool(low > 0 or most + POISSON_SIGMAS * np.sqrt(most) + POISSON_EVENTS > high)

    @property
    def kind(self) -> str:
        if self.channel is None:
            return "constraint"
        if self.bins:
            return "binned"
        return "counting" if len(self.observed) == 1 and not self.extended else "unbinned"
