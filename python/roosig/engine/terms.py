"""Each kind of term as fixed nodes: NLL = total - sum of weight * log(rate at node).

RooFit gives the rates. A dataset is only its weights, so all toys share one evaluation at a
parameter point, and a batch of likelihoods is a matrix product.
"""

import copy
from abc import ABC, abstractmethod

import numpy as np
import scipy

from roosig.arrays import Array, chunks
from roosig.engine.panels import MAX_NODES, ORDER, Panels
from roosig.errors import InputError
from roosig.workspace.factor import Factor
from roosig.workspace.parts import in_region


class Term(ABC):
    """A dataset's ``values`` are rows: one for each event, or a single row of bin counts."""

    nodes: Array | None
    volume: Array
    floor = 1e-100
    # NumPy draws the counts of such a term, so a proposal may give it any rates.
    is_counted = False

    def __init__(self, factor: Factor) -> None:
        self.factor = factor
        part = factor.part
        self.observed = np.atleast_2d(part.observed)
        self.draws = None if part.extended else round(part.observed.sum()) if part.bins else len(part.observed)

    @property
    def size(self) -> int:
        return len(self.volume)

    def rates(self, points: Array, nodes: Array | None = None) -> tuple[Array, Array]:
        """The rates and the total at each point. The total is NaN where a rate is negative."""
        rates, events, covered = self.factor.evaluate(points, self.nodes if nodes is None else nodes)
        total = self._total(rates, events, covered)
        if rates.size and not rates.min() >= self.floor:
            total[~(rates.min(axis=1) > -1e-12)] = np.nan
            np.fmax(rates, self.floor, out=rates)
        return rates, total

    def _total(self, rates: Array, events: Array, covered: Array) -> Array:
        """Scale RooFit's densities, in place, to the events that are expected."""
        if self.factor.is_sum:
            return np.asarray(rates @ self.volume)
        if self.draws is None:
            rates *= events[:, None]
            return np.asarray(events * covered)
        rates /= covered[:, None]
        return np.zeros(len(rates))

    def expected(self, rates: Array) -> Array:
        """The mean weights: the Asimov dataset."""
        return np.asarray(rates * self.volume * (1 if self.draws is None else self.draws))

    def variance(self, rates: Array) -> Array:
        """The variance of the weights, which gives the Fisher information."""
        return self.expected(rates)

    def curvature(self, weights: Array, rates: Array) -> Array:
        """What multiplies the squared slopes in the Hessian. The weights are exact for linear rates."""
        return self.variance(rates) if self.draws == 1 and not self.is_counted else weights

    def change(self, moved: Array, rates: Array) -> Array:
        """A small change of the log rates. This form stays exact for linear rates next to zero."""
        return np.asarray((moved - rates) / rates)

    def sampled(self, rates: Array, total: Array) -> Array:
        """The total that makes the likelihood the density of what `draw` samples."""
        return total

    def weigh(self, values: Array, counts: Array) -> Array:
        return values

    @abstractmethod
    def draw(
        self, points: Array, rates: Array, total: Array, toys: Array, rng: np.random.Generator, effort: int
    ) -> tuple[Array, Array]:
        """Draw ``toys[i]`` datasets at each point. Return the values, and how many rows each toy has."""


class BinTerm(Term):
    is_counted = True

    def __init__(self, factor: Factor) -> None:
        super().__init__(factor)
        assert factor.part.bins
        self.nodes, self.volume = np.ascontiguousarray(factor.part.bins.centres.T), factor.part.bins.volumes
        if not self.size:
            raise InputError(f"the fit range holds no bin of channel {factor.name}.")

    def expected(self, rates: Array) -> Array:
        means = rates * self.volume
        return np.asarray(means if self.draws is None else self.draws * means / means.sum(axis=-1, keepdims=True))

    def sampled(self, rates: Array, total: Array) -> Array:
        summed = rates @ self.volume
        return np.asarray(summed if self.draws is None else self.draws * np.log(summed))

    def draw(
        self, points: Array, rates: Array, total: Array, toys: Array, rng: np.random.Generator, effort: int
    ) -> tuple[Array, Array]:
        means = np.repeat(rates * self.volume, toys, axis=0)
        counts = (
            rng.poisson(means)
            if self.draws is None
            else rng.multinomial(self.draws, means / means.sum(axis=1, keepdims=True))
        )
        return counts.astype(float), np.ones(len(means), int)


class CountTerm(Term):
    """A RooPoisson in its observable: one bin, cut off where the observable's range ends."""

    is_counted = True

    def __init__(self, factor: Factor) -> None:
        super().__init__(factor)
        self.nodes, self.volume = None, np.ones(1)
        self.repeats = len(self.observed)
        if not factor.part.pdf.getNoRounding():
            self.observed = np.floor(self.observed)
        self.low, self.high = np.ceil(max(factor.part.region[0, 0, 0], 0)), np.floor(factor.part.region[0, 0, 1])

    def _total(self, rates: Array, events: Array, covered: Array) -> Array:
        return np.asarray(self.repeats * (rates[:, 0] + np.log(covered)))

    def _admitted(self, means: Array) -> Array:
        below = scipy.special.pdtr(self.low - 1, means) if self.low else 0.0
        is_cut = np.any(means + 10 * np.sqrt(means) + 30 > self.high)
        return np.asarray((scipy.special.pdtr(self.high, means) if is_cut else np.ones_like(means)) - below)

    def sampled(self, rates: Array, total: Array) -> Array:
        admitted = self._admitted(rates[:, 0])
        # Drawing by rejection would never end far outside the range.
        return np.asarray(self.repeats * (rates[:, 0] + np.log(np.where(admitted > 1e-3, admitted, np.nan))))

    def weigh(self, values: Array, counts: Array) -> Array:
        return np.asarray(values.reshape(len(counts), self.repeats).sum(axis=1, keepdims=True))

    def draw(
        self, points: Array, rates: Array, total: Array, toys: Array, rng: np.random.Generator, effort: int
    ) -> tuple[Array, Array]:
        means = np.repeat(rates[:, 0], toys * self.repeats)
        values = rng.poisson(means)
        while (outside := (values < self.low) | (values > self.high)).any():
            values[outside] = rng.poisson(means[outside])
        return values[:, None].astype(float), np.full(toys.sum(), self.repeats)


class GaussianTerm(Term):
    """One draw of a Gaussian whose width is fixed.

    Its log likelihood ratios are linear in the observables, so two nodes on each principal axis
    carry them exactly, with weights that are linear in the drawn values.
    """

    floor = 1e-300

    def __init__(self, factor: Factor, covariance: Array) -> None:
        super().__init__(factor)
        self.root = np.linalg.cholesky(covariance)
        dimensions = len(covariance)
        self.axes = np.sqrt(dimensions) * np.r_[np.eye(dimensions), -np.eye(dimensions)]
        self.nodes = np.ascontiguousarray((self.observed + self.axes @ self.root.T).T)
        self.volume = np.full(2 * dimensions, 0.5 / dimensions)

    def expected(self, rates: Array) -> Array:
        logs = np.log(rates)
        return np.asarray(self.volume * (1 + logs - logs.mean(axis=-1, keepdims=True)))

    def variance(self, rates: Array) -> Array:
        return np.broadcast_to(self.volume, rates.shape)

    def change(self, moved: Array, rates: Array) -> Array:
        return np.asarray(np.log(moved / rates))

    def centred(self, slopes: Array) -> Array:
        """Slopes less what all nodes share, which no fluctuation of the data changes."""
        return np.asarray(slopes - slopes.mean(axis=-1, keepdims=True))

    def sampled(self, rates: Array, total: Array) -> Array:
        centres = self.observed + self.expected(rates) @ self.axes @ self.root.T
        low, high = self.factor.part.region[0].T
        reach = 3 * np.linalg.norm(self.root, axis=1)
        # RooFit draws by rejection, which would never end far outside the range.
        return np.where(np.all((centres > low - reach) & (centres < high + reach), axis=1), total, np.nan)

    def weigh(self, values: Array, counts: Array) -> Array:
        return np.asarray(self.volume * (1 + (values - self.observed) @ np.linalg.inv(self.root).T @ self.axes.T))

    def draw(
        self, points: Array, rates: Array, total: Array, toys: Array, rng: np.random.Generator, effort: int
    ) -> tuple[Array, Array]:
        return self.factor.generate(points, toys, effort), np.ones(toys.sum(), int)


class EventTerm(Term):
    """Unbinned events, or the global observables of any other constraint."""

    def __init__(self, factor: Factor, start: Array) -> None:
        super().__init__(factor)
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

    def with_events(self, events: Array) -> tuple["EventTerm", Array]:
        """This term with the events as further nodes, and their weights. Old nodes guard against negative rates."""
        guards = slice(None, None, 1 if self.is_exact else -(-self.size // 100))
        term, volume = copy.copy(self), self.volume[guards] * self.volume.sum() / self.volume[guards].sum()
        # RooFit keeps buffers of every length that it has seen, so lengths are rounded up to a few.
        spare = -len(events) % max(1 << len(events).bit_length() >> 4, 16)
        term.nodes = np.ascontiguousarray(
            np.c_[self.panels.nodes[:, guards], events.T, self.panels.nodes[:, [0] * spare]]
        )
        term.volume = np.r_[volume, np.zeros(len(events) + spare)]
        return term, np.r_[np.zeros(len(volume)), np.ones(len(events)), np.zeros(spare)]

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


def make_term(factor: Factor, start: Array) -> Term:
    part = factor.part
    if part.bins:
        return BinTerm(factor)
    if part.is_count:
        return CountTerm(factor)
    single = len(part.observed) == 1 and not part.extended and not part.fit_range
    if single and (covariance := factor.gaussian_covariance()) is not None:
        return GaussianTerm(factor, covariance)
    return EventTerm(factor, start)
