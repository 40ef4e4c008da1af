"""The term of unbinned events, whose nodes adapt to the model."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from roosig.basics.arrays import Array, chunks, padded
from roosig.basics.errors import InputError
from roosig.likelihood.drawing import Drawer
from roosig.likelihood.panels import MAX_NODES, ORDER, Panels
from roosig.likelihood.terms import Term, Throw
from roosig.model.evaluator import TermEvaluator

# Drawing discards events in proportion to the largest gain. The limit changes only the time.
MAX_GAIN = 10.0
# The first panels are refined until they are accurate, so the next four groups change mainly the time.
# The first edges along each axis, by the number of observables, and for any other number.
FIRST_EDGES, FEWEST_EDGES = {1: 13, 2: 5}, 3
# Without a finite range, the density's width is sought at these multiples of its centre, or of the least size.
TRIAL_WIDTHS, LEAST_CENTRE = 2.0 ** np.arange(-24, 20), 1e-3
# The edges then lie at these multiples of that width.
RINGS = 4.0 ** np.arange(6)
# Edges closer than this share of the range are one.
CLOSEST_EDGES = 1e-12
# Panels are split at most so many times. While events are missing, all are halved up to so many times over all axes;
# a peak that is narrower still would be missed by the nodes.
MOST_SPLITS, BLIND_SPLITS = 60, 5
# Of nodes that are not exact, about so many stay beside a dataset's events, to show a negative rate.
GUARD_NODES = 50
# Numbers of events are rounded up in so many steps, so that RooFit keeps few buffers. It changes only the memory.
PADDING_STEPS = 16
# The rates that are held at once, and the fewest events that repay a call. They change only the time and the memory.
CHUNK_ELEMENTS, FEWEST_EVENTS = 2e5, 2e4
# The log of a likelihood ratio that is zero or undefined.
LOG_OF_ZERO = -1e300


def _first_edges(evaluator: TermEvaluator, axis: int, steps: Array, start: Array) -> Array:
    """Panels along one observable, given where the density steps and a point at which it can be evaluated."""
    spec, region = evaluator.spec, evaluator.spec.region
    low, high = region[:, axis, 0].min(), region[:, axis, 1].max()
    if axis in spec.levels or spec.observables[axis] in spec.conditional:
        inner = steps
    elif spec.channel is not None and np.isfinite(high - low):
        inner = np.r_[np.linspace(low, high, FIRST_EDGES.get(region.shape[1], FEWEST_EDGES)), steps]
    else:
        # The range says nothing of where the density lies: ring the data with widening panels.
        centre = np.median(spec.observed, axis=0) if len(spec.observed) else np.clip(0.0, *region[0].T)
        offsets = max(abs(centre[axis]), LEAST_CENTRE) * TRIAL_WIDTHS
        nodes = np.tile(centre, (2 * len(offsets), 1))
        nodes[:, axis] = np.clip(centre[axis] + np.r_[offsets, -offsets], low, high)
        density = evaluator.evaluate(start[None, evaluator.columns], np.ascontiguousarray(nodes.T))[0][0]
        mass = np.fmax(density, Term.floor) * np.abs(nodes[:, axis] - centre[axis])
        rings = offsets[mass.argmax() % len(offsets)] * RINGS
        low, high = max(low, centre[axis] - rings[-1]), min(high, centre[axis] + rings[-1])
        inner = centre[axis] + np.r_[rings, -rings]
    edges = np.unique(np.clip(np.r_[low, high, inner, region[:, axis].ravel()], low, high))
    return np.asarray(edges[np.r_[True, np.diff(edges) > CLOSEST_EDGES * (high - low)]])


@dataclass(frozen=True, eq=False)
class WindowEdges:
    """The ``edges`` of a term's panels in each window of a scan; see `roosig.likelihood.windows`.

    Windows start at the ``cuts`` in one ``column``. Their log rates are accurate beside those at the point ``null``.
    """

    column: int
    cuts: Array
    null: Array
    edges: tuple[Array, ...]

    def of(self, points: Array) -> Array:
        """The window of each point."""
        return np.searchsorted(self.cuts, points[:, self.column], side="right")


class EventTerm(Term):
    """Unbinned events, or the global observables of any other constraint.

    It ``is_exact`` if the nodes of its panels can stand in for the events.
    """

    is_adaptive = True

    def __init__(
        self, evaluator: TermEvaluator, panels: Panels, is_exact: bool = True, windows: WindowEdges | None = None
    ) -> None:
        super().__init__(evaluator)
        self.windows = windows
        self.panels, self.nodes, self.volume, self.is_exact = panels, panels.nodes, panels.volume, is_exact

    @classmethod
    def coarse(cls, evaluator: TermEvaluator, start: Array) -> "EventTerm":
        """The term with its first panels, for a model that is defined at the point ``start``."""
        region = evaluator.spec.region
        if region.shape[1] not in ORDER:
            raise InputError(f"{evaluator.name} has {region.shape[1]} unbinned observables; the limit is {max(ORDER)}.")
        edges = [_first_edges(evaluator, axis, steps, start) for axis, steps in enumerate(evaluator.steps())]
        return cls(evaluator, Panels(tuple(edges), region, ORDER[len(edges)]))

    def refined(self, probes: Array) -> "EventTerm":
        """Split panels until they carry the likelihood at the probes, or until they are too many to be exact."""
        term, probes = self, probes[np.isfinite(self.rates(probes)[1])]
        blind_splits = BLIND_SPLITS // len(self.panels.edges)
        for _ in range(MOST_SPLITS if len(probes) else 0):
            panels = term.panels
            for axis in range(len(panels.edges)):
                panels = panels.split(axis, panels.too_coarse(axis, lambda nodes: self.rates(probes, nodes)[0]))
            if panels.size == term.size:
                if not blind_splits or not term.misses_events(probes):
                    break
                blind_splits -= 1
                panels = panels.halved()
            if panels.size > MAX_NODES[len(panels.edges)]:
                return EventTerm(self.evaluator, term.panels, is_exact=False) if term.is_exact else term
            term = EventTerm(self.evaluator, panels, term.is_exact, self.windows)
        return term

    def misses_events(self, points: Array) -> bool:
        """A narrow peak between the nodes shows only as events that are missing."""
        rates, totals = self.rates(points)
        events = totals if self.draws is None else self.draws
        return bool(np.any(self.lacks(self.expected(rates).sum(axis=1), events)))

    def subdivided(self, most: int) -> "EventTerm":
        """The term with all panels halved for as long as that gives no more than so many nodes."""
        panels = self.panels
        while panels.size << len(panels.edges) <= most:
            panels = panels.halved()
        return EventTerm(self.evaluator, panels, self.is_exact)

    def with_events(self, datasets: list[Array]) -> tuple["OwnEvents", Array]:
        """This term with each dataset's events as further nodes, and the weights ``[dataset, node]``."""
        guards = slice(None, None, 1 if self.is_exact else -(-self.size // GUARD_NODES))
        volume = self.volume[guards] * self.volume.sum() / self.volume[guards].sum()
        size = len(volume) + padded(max(map(len, datasets)), steps=PADDING_STEPS, least_step=PADDING_STEPS)
        nodes, weights = np.empty((len(datasets), len(self.panels.edges), size)), np.zeros((len(datasets), size))
        nodes[..., : len(volume)], nodes[..., len(volume) :] = self.panels.nodes[:, guards], self.panels.nodes[:, :1]
        for own, row, events in zip(nodes, weights, datasets, strict=True):
            places = slice(len(volume), len(volume) + len(events))
            own[:, places], row[places] = events.T, 1
        return OwnEvents(self, nodes, np.r_[volume, np.zeros(size - len(volume))]), weights

    def interpolation_error(self, datasets: list[Array], weights: Array, points: Array) -> Array:
        """What the NLL gains when events replace the nodes; NaN where a rate is negative. See `with_events`."""
        exact, difference = self.with_events(datasets)
        difference[:, : self.size] = -weights
        rates, total = exact.rates(points)
        error = -np.einsum("ik,ik->i", np.log(rates, out=rates), difference[points[:, -1].astype(int)])
        return np.where(np.isnan(total), np.nan, error)

    def error_by_finer_nodes(self, finer: Array, weights: Array, points: Array) -> Array:
        """As `interpolation_error`, for a dataset at each point, from its weights in the quartered panels.

        Their own error is 3% of this one at a kink, and far less elsewhere.
        """
        rates, total = self.rates(points, self._with_finer_nodes)
        error = -np.einsum("ik,ik->i", np.log(rates, out=rates), np.c_[-weights, finer])
        return np.where(np.isnan(total), np.nan, error)

    @cached_property
    def _with_finer_nodes(self) -> Array:
        return np.asarray(np.c_[self.panels.nodes, self.panels.quartered.nodes])

    def log_ratios(self, points: Array, events: Array, counts: Array) -> Array:
        """Return ``[dataset, point]``: the sum of the events' log rates at each point over those at the first."""
        sums, dataset = np.zeros((len(points), len(counts))), np.repeat(np.arange(len(counts)), counts)
        for rows in chunks(len(events), 1, max(CHUNK_ELEMENTS / len(points), FEWEST_EVENTS)):
            exact, (is_event,) = self.with_events([events[rows]])
            starts = np.flatnonzero(np.diff(dataset[rows], prepend=-1))
            for some in chunks(len(points), exact.size):
                rates, total = exact.rates(np.c_[points[some], np.zeros(len(points[some]))])
                logs = np.add.reduceat(np.log(rates[:, is_event > 0]), starts, axis=1)
                sums[some, dataset[rows][starts]] += logs + 0 * total[:, None]
        return np.asarray(np.nan_to_num(sums[1:] - sums[0], nan=LOG_OF_ZERO).T)

    def weigh(self, values: Array, counts: Array) -> Array:
        return self.panels.weigh(values, counts)

    def nearest(self, weights: Array) -> tuple[Array, Array]:
        counts = super().nearest(weights)[0].clip(0).astype(int)
        return self.panels.nodes.T[np.repeat(np.arange(counts.size) % self.size, counts.ravel())], counts.sum(axis=1)

    def tilted(self, rates: Array, total: Array, wanted: Array) -> tuple[Array, Array]:
        """The rates and totals nearest to the wanted rates that `draw` can sample, by a gain in each panel."""
        gains = self.panels.sums(wanted * self.volume) / self.panels.sums(rates * self.volume)
        tilted = rates * np.nan_to_num(gains, nan=1).clip(1 / MAX_GAIN, MAX_GAIN)[:, self.panels.of_nodes]
        added = (tilted - rates) @ self.volume
        return (tilted, total + added) if self.draws is None else (tilted / (1 + added[:, None]), total)

    def draw(self, throw: Throw) -> tuple[Array, Array]:
        toys = throw.toys
        if self.draws is None:
            counts = throw.rng.poisson(np.repeat(throw.totals, toys))
        else:
            counts = np.full(toys.sum(), self.draws)
        wanted = np.bincount(np.repeat(np.arange(len(toys)), toys), counts, len(toys)).astype(int)
        model = self.own_rates(throw.points)[0]
        gains = self.panels.sums(throw.rates * self.volume) / self.panels.sums(model * self.volume)
        return self._drawer.draw(throw, wanted, np.nan_to_num(gains, nan=1)), counts

    @cached_property
    def _drawer(self) -> Drawer:
        return Drawer(self, self.panels, self.is_exact)


class OwnEvents(Term):
    """An event term whose ``nodes[dataset, observable, node]`` are each dataset's own events.

    Some of the old nodes come first, to guard against negative rates. A point takes one more column, which says whose
    dataset it is for.
    """

    def __init__(self, source: EventTerm, nodes: Array, volume: Array) -> None:
        super().__init__(source.evaluator)
        self._source, self.nodes, self.volume, self.columns = source, nodes, volume, np.r_[source.columns, -1]

    def spread(self, weights: Array, rates: Array) -> Array:
        # The few old nodes are no integral.
        return weights

    def draw(self, throw: Throw) -> tuple[Array, Array]:
        return self._source.draw(throw)
