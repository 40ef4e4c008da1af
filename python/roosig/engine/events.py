"""The term of unbinned events, whose nodes adapt to the model."""

import copy

import numpy as np

from roosig.arrays import Array, chunks
from roosig.engine.panels import MAX_NODES, ORDER, Panels
from roosig.engine.terms import Term
from roosig.errors import InputError
from roosig.workspace.factor import Factor
from roosig.workspace.parts import in_region


class EventTerm(Term):
    """Unbinned events, or the global observables of any other constraint."""

    def __init__(self, factor: Factor, start: Array) -> None:
        super().__init__(factor)
        self.own_nodes: list[Array] = []
        region = factor.part.region
        if region.shape[1] not in ORDER:
            raise InputError(f"{factor.name} has {region.shape[1]} unbinned observables; the limit is {max(ORDER)}.")
        edges = [self._first_edges(axis, steps, start) for axis, steps in enumerate(factor.steps())]
        self.is_exact = True
        self._use(Panels(tuple(edges), region))

    def _use(self, panels: Panels) -> None:
        self.panels, self.nodes, self.volume = panels, panels.nodes, panels.volume

    def _first_edges(self, axis: int, steps: Array, start: Array) -> Array:
        region = self.factor.part.region
        low, high = region[:, axis, 0].min(), region[:, axis, 1].max()
        if self.factor.part.channel is not None and np.isfinite(high - low):
            inner = np.r_[np.linspace(low, high, {1: 13, 2: 5}.get(region.shape[1], 3)), steps]
        else:
            # The range says nothing of where the density lies: ring the data with widening panels.
            centre = np.median(self.observed, axis=0) if len(self.observed) else np.clip(0.0, *region[0].T)
            offsets = max(abs(centre[axis]), 1e-3) * 2.0 ** np.arange(-24, 20)
            nodes = np.tile(centre, (2 * len(offsets), 1))
            nodes[:, axis] = np.clip(centre[axis] + np.r_[offsets, -offsets], low, high)
            mass = self.rates(start[None], np.ascontiguousarray(nodes.T))[0][0] * np.abs(nodes[:, axis] - centre[axis])
            rings = offsets[mass.argmax() % len(offsets)] * 4.0 ** np.arange(6)
            low, high = max(low, centre[axis] - rings[-1]), min(high, centre[axis] + rings[-1])
            inner = centre[axis] + np.r_[rings, -rings]
        edges = np.unique(np.clip(np.r_[low, high, inner, region[:, axis].ravel()], low, high))
        return np.asarray(edges[np.r_[True, np.diff(edges) > 1e-12 * (high - low)]])

    def refine(self, probes: Array) -> bool:
        """Split panels until they carry the likelihood at the probes. Return whether any was split."""
        before, totals = self.panels, self.rates(probes)[1]
        probes, totals = probes[np.isfinite(totals)], totals[np.isfinite(totals)]
        events = totals if self.draws is None else np.full(len(probes), self.draws)
        blind_splits = 5 // len(before.edges)
        for _ in range(60 * bool(len(probes))):
            panels = self.panels
            for axis in range(len(panels.edges)):
                panels = panels.split(axis, panels.too_coarse(axis, lambda nodes: self.rates(probes, nodes)[0]))
            if panels.size == self.size:
                # A narrow peak between the nodes shows only as events that are missing.
                missing = events - self.expected(self.rates(probes)[0]).sum(axis=1)
                if not blind_splits or np.all(missing < 0.01 * np.sqrt(events) + 1e-4 * events + 1e-9):
                    break
                blind_splits -= 1
                for axis in range(len(panels.edges)):
                    panels = panels.split(axis)
            if panels.size > MAX_NODES[len(panels.edges)]:
                self.is_exact = False
                break
            self._use(panels)
        return self.panels is not before

    def with_events(self, datasets: list[Array]) -> tuple["EventTerm", Array]:
        """This term with each dataset's events as further nodes, and the datasets' weights.

        Old nodes guard against negative rates. With several datasets, a point's last column says whose it is.
        """
        guards = slice(None, None, 1 if self.is_exact else -(-self.size // 50))
        term, volume = copy.copy(self), self.volume[guards] * self.volume.sum() / self.volume[guards].sum()
        # RooFit keeps buffers of every length that it has seen, so lengths are rounded up to a few.
        most = max(map(len, datasets))
        term.volume = np.r_[volume, np.zeros(most + -most % max(1 << most.bit_length() >> 4, 16))]
        blank = np.c_[self.panels.nodes[:, guards], self.panels.nodes[:, [0] * (term.size - len(volume))]]
        term.own_nodes, weights = [np.array(blank, order="C") for _ in datasets], np.zeros((len(datasets), term.size))
        for nodes, row, events in zip(term.own_nodes, weights, datasets, strict=True):
            places = slice(len(volume), len(volume) + len(events))
            nodes[:, places], row[places] = events.T, 1
        term.nodes = term.own_nodes[0]
        return term, weights

    def _evaluate(self, points: Array, nodes: Array | None) -> tuple[Array, ...]:
        if len(self.own_nodes) < 2:
            return self.factor.evaluate(points, nodes)
        runs = np.split(points, np.flatnonzero(np.diff(points[:, -1])) + 1)
        found = [self.factor.evaluate(run, self.own_nodes[int(run[0, -1])]) for run in runs]
        return tuple(map(np.concatenate, zip(*found, strict=True)))

    def log_sum(self, points: Array, weights: Array) -> Array:
        """The weighted sum of the log rates at each point; NaN where a rate is negative."""
        found = (self.rates(points[rows]) for rows in chunks(len(points), self.size))
        return np.concatenate([np.where(np.isnan(total), np.nan, np.log(rates) @ weights) for rates, total in found])

    def weigh(self, values: Array, counts: Array) -> Array:
        return self.panels.weigh(values, counts)

    def draw(
        self, points: Array, rates: Array, total: Array, toys: Array, rng: np.random.Generator, effort: int
    ) -> tuple[Array, Array]:
        counts = rng.poisson(np.repeat(total, toys)) if self.draws is None else np.full(toys.sum(), self.draws)
        wanted = np.bincount(np.repeat(np.arange(len(toys)), toys), counts, len(toys)).astype(int)
        if not self.factor.part.fit_range:
            return self.factor.generate(points, wanted, effort), counts
        events = [self._draw_in_range(point[None], count, effort) for point, count in zip(points, wanted, strict=True)]
        return np.concatenate(events), counts

    def _draw_in_range(self, point: Array, count: int, effort: int) -> Array:
        covered = self.factor.evaluate(point, self.nodes)[2]
        events = np.empty((0, len(self.panels.edges)))
        while len(events) < count:
            drawn = self.factor.generate(point, (1.1 * (count - len(events) + 10) / covered).astype(int), effort)
            events = np.r_[events, drawn[in_region(self.panels.region, drawn)]]
        return events[:count]
