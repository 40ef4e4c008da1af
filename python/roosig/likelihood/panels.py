"""Fixed nodes that stand in for any set of events.

A log density is smooth within a small enough panel, so it equals its polynomial through the panel's
Gauss-Legendre nodes. Its sum over a toy's events is then a weighted sum over nodes that all toys
share, and the same nodes integrate it. RooFit is evaluated at the nodes, not at each event.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, reduce

import numpy as np

from roosig.basics.arrays import Array, chunks
from roosig.model.terms import in_region

# The nodes along each axis of a panel, by the number of observables. It changes only the time.
ORDER = {1: 8, 2: 5, 3: 3, 4: 2, 5: 2}
# Three dimensions seldom get fine enough, and then the nodes serve only the proposal.
MAX_NODES = {1: 30_000, 2: 30_000, 3: 6000, 4: 6000, 5: 6000}
# The largest typical error that one slab of panels may add to an NLL.
TOLERANCE = 5e-4
# A slab's integral may be off by the root of this many times the tolerance, in standard deviations of its events, of
# which it is taken to have this many more. Like the tolerance, these bound the error of q and so the bias of p.
INTEGRAL_LENIENCY, LEAST_EVENTS = 100, 1e-4
# Events are weighed in chunks that fit in the cache, where so many nodes count as one. They change only the time.
CHUNK_EVENTS, NODES_FOR_EACH_EVENT = 1.6e4, 8


gauss_legendre: Callable[[int], tuple[Array, Array]] = cache(np.polynomial.legendre.leggauss)


@dataclass(frozen=True, eq=False)
class Panels:
    """A product grid of panels. Nodes are ordered as a product of each dimension's nodes."""

    edges: tuple[Array, ...]
    region: Array
    order: int

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple((len(edge) - 1) * self.order for edge in self.edges)

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    @property
    def _rule(self) -> tuple[Array, Array]:
        return gauss_legendre(self.order)

    @cached_property
    def _to_nodes(self) -> Array:
        """Turns the powers of a position in a panel into the weights of the panel's nodes."""
        return np.linalg.inv(np.vander(self._rule[0], increasing=True))

    def basis(self, positions: Array) -> Array:
        """Return ``[position, node]``: the weights of events along one axis of a panel, which spans -1 to 1."""
        return np.asarray(np.vander(positions, self.order, increasing=True) @ self._to_nodes)

    @cached_property
    def _to_all_nodes(self) -> Array:
        return reduce(np.kron, [self._to_nodes] * len(self.edges))

    @cached_property
    def nodes(self) -> Array:
        axes = [(edge[:-1, None] + np.diff(edge)[:, None] * (self._rule[0] + 1) / 2).ravel() for edge in self.edges]
        return _product(axes)

    @cached_property
    def _cuts(self) -> list[Array]:
        """Along each axis, the ends of cells as wide as the nodes' weights. Each cell holds its node."""
        shares = (np.cumsum(self._rule[1]) - self._rule[1]) / 2
        return [np.r_[(edge[:-1, None] + np.outer(np.diff(edge), shares)).ravel(), edge[-1]] for edge in self.edges]

    @cached_property
    def corners(self) -> Array:
        return _product(self._cuts)

    @cached_property
    def cells(self) -> tuple[Array, Array]:
        """The low corner and the widths of each node's cell."""
        return _product([cuts[:-1] for cuts in self._cuts]), _product([np.diff(cuts) for cuts in self._cuts])

    @cached_property
    def volume(self) -> Array:
        axes = [np.outer(np.diff(edge) / 2, self._rule[1]).ravel() for edge in self.edges]
        return np.asarray(reduce(np.multiply.outer, axes).ravel() * in_region(self.region, self.nodes.T))

    def locate(self, events: Array) -> Array:
        """The panel of each event."""
        along = tuple(_panels_of(edge, values) for edge, values in zip(self.edges, events.T, strict=True))
        return np.asarray(np.ravel_multi_index(along, [len(edge) - 1 for edge in self.edges]))

    @cached_property
    def of_nodes(self) -> Array:
        return self.locate(self.nodes.T)

    def sums(self, values: Array) -> Array:
        """Add up ``values[row, node]`` in each panel."""
        split = [length for edge in self.edges for length in (len(edge) - 1, self.order)]
        summed = values.reshape(len(values), *split).sum(axis=tuple(range(2, len(split) + 1, 2)))
        return np.asarray(summed.reshape(len(values), -1))

    def weigh(self, events: Array, counts: Array) -> Array:
        """The node weights of toys that hold ``counts`` of the events each."""
        weights, ends = np.empty((len(counts), self.size)), np.r_[0, np.cumsum(counts)]
        for toys in chunks(
            len(counts), len(events) / max(len(counts), 1) + self.size / NODES_FOR_EACH_EVENT, CHUNK_EVENTS
        ):
            weights[toys] = self._weigh(events[ends[toys.start] : ends[toys.stop]], counts[toys])
        return weights

    def _weigh(self, events: Array, counts: Array) -> Array:
        cell, positions = np.repeat(np.arange(len(counts)), counts), []
        for edge, values in zip(self.edges, events.T, strict=True):
            panel = _panels_of(edge, values)
            cell *= len(edge) - 1
            cell += panel
            positions.append((values - edge[panel]) * (2 / np.diff(edge))[panel] - 1)
        panels = [len(edge) - 1 for edge in self.edges]
        moments = np.zeros((self.order ** len(panels), len(counts) * math.prod(panels)))
        for moment, product in zip(moments, _monomials(np.ones(len(events)), positions, self.order), strict=True):
            moment[:] = np.bincount(cell, product, len(moment))
        weights = (moments.T @ self._to_all_nodes).reshape(-1, *panels, *[self.order] * len(panels))
        interleaved = [axis + 1 + offset for axis in range(len(panels)) for offset in (0, len(panels))]
        return np.asarray(weights.transpose(0, *interleaved).reshape(len(counts), -1))

    def weigh_in_order(self, positions: Array, counts: Array) -> Array:
        """As `weigh` in one observable, and far faster, for events in the order of ``counts[toy, panel]``.

        Their ``positions`` are within their panels, as for `basis`.
        """
        filled, moments = np.flatnonzero(counts), np.zeros((self.order, counts.size))
        starts, power = np.cumsum(counts)[filled] - counts.ravel()[filled], np.ones(len(positions))
        moments[0] = counts.ravel()
        for moment in moments[1:]:
            power *= positions
            moment[filled] = np.add.reduceat(power, starts)
        return np.asarray((moments.T @ self._to_nodes).reshape(len(counts), -1))

    def split(self, axis: int, which: Array | slice = slice(None)) -> "Panels":
        edge = self.edges[axis]
        halved = np.sort(np.r_[edge, ((edge[1:] + edge[:-1]) / 2)[which]])
        return replace(self, edges=(*self.edges[:axis], halved, *self.edges[axis + 1 :]))

    def halved(self) -> "Panels":
        return reduce(Panels.split, range(len(self.edges)), self)

    @cached_property
    def quartered(self) -> "Panels":
        return self.halved().halved()

    def too_coarse(self, axis: int, rates: Callable[[Array], Array]) -> Array:
        """Which slabs along an axis miss the log rates, or their integral, at the nodes of their halves."""
        finer = self.split(axis)

        def by_slab(values: Array, panels: "Panels") -> Array:
            values = np.moveaxis(values.reshape(len(values), *panels.shape), axis + 1, -1)
            slabs = len(self.edges[axis]) - 1
            # [probe, node along the other axes, slab, node along this axis]
            return values.reshape(len(values), -1, slabs, panels.shape[axis] // slabs)

        coarse, fine = by_slab(rates(self.nodes), self), by_slab(rates(finer.nodes), finer)
        expected = fine * by_slab(finer.volume[None], finer)
        halves = np.r_[self._rule[0] - 1, self._rule[0] + 1] / 2
        # What every probe shares cancels in a likelihood ratio.
        predicted = np.log(coarse / coarse[0]) @ self.basis(halves).T
        variance = (expected.max(axis=0) * (predicted - np.log(fine / fine[0])) ** 2).sum(axis=(1, 3))
        events = expected.sum(axis=(1, 3))
        missed = (coarse * by_slab(self.volume[None], self)).sum(axis=(1, 3)) - events
        misses_events = missed**2 > INTEGRAL_LENIENCY * TOLERANCE**2 * (events + LEAST_EVENTS)
        return np.asarray(np.any((variance > TOLERANCE**2) | misses_events, axis=0))


def _product(axes: list[Array]) -> Array:
    return np.stack([axis.ravel() for axis in np.meshgrid(*axes, indexing="ij")])


def _panels_of(edge: Array, values: Array) -> Array:
    """Like searchsorted, which is slow on values in random order: halve the span of all values at once."""
    steps = (len(edge) - 2).bit_length()
    lows = np.r_[edge[:-1], np.full(2**steps, np.inf)]
    panel = np.zeros(len(values), int)
    for bit in reversed(range(steps)):
        panel += (values >= lows[1 << bit :].take(panel)) << bit
    return panel


def _monomials(first: Array, positions: list[Array], order: int) -> Iterator[Array]:
    """``first`` times every product of the positions' powers below the order, the last position fastest."""
    for power in range(order):
        first = first * positions[0] if power else first
        yield from _monomials(first, positions[1:], order) if len(positions) > 1 else [first]
