"""Drawing a term's unbinned events by the fastest way that is safe at each point."""

from functools import partial

import numpy as np

from roosig.basics.arrays import Array, padded
from roosig.likelihood.panels import Panels
from roosig.likelihood.rejection import Ceiling, accepted, finer
from roosig.likelihood.terms import Term, Throw
from roosig.model.terms import in_region

# RooFit generates this many times the signal, so that it spends little time on the background.
AMPLIFICATION = 50.0
# The cells of all ceilings that are kept for later blocks. It bounds only the memory.
MAX_KEPT_CELLS = 1_000_000
# These size a round of candidates so that one usually suffices, and change only the time: a multiple of the expected
# need, some spare events, and a limit. The first are for an amplified signal, the second for RooFit's generator.
SIGNAL_SURPLUS, SIGNAL_SPARE, MOST_CANDIDATES = 1.02, 32, 2**17
GENERATED_SURPLUS, GENERATED_SPARE, MOST_GENERATED = 1.1, 10, 1e7
# Gains this close to 1, and rates this close to linear, count as such. A density may be off by this share.
ROUNDING = 1e-6


def is_continuous(term: Term) -> bool:
    """Whether events may be drawn from a term's density on its panels.

    That needs panels that reach the ends of the ranges, and cannot know that a pdf is meant for counts.
    """
    is_spanned = term.spec.channel is not None and np.isfinite(term.spec.region).all()
    continuous = np.delete(term.observed, list(term.spec.levels), axis=1)
    return bool(is_spanned and term.draws != 1 and (continuous % 1).any(axis=0).all())


class Drawer:
    """Points hold the term's own columns. ``gains`` multiply the rates in each panel."""

    def __init__(self, term: Term, panels: Panels, is_exact: bool) -> None:
        self.term, self.evaluator, self.panels = term, term.evaluator, panels
        self._cells = panels if is_exact else finer(panels)
        self._ceilings: dict[bytes, Ceiling | None] = {}
        self._may_reject = is_continuous(term)

    def draw(self, throw: Throw, counts: Array, gains: Array) -> Array:
        """Return ``[event, observable]``: ``counts[i]`` events at each point of the throw."""
        points, rng, effort = throw.points, throw.rng, throw.effort
        is_plain = ~np.any(np.abs(gains - 1) > ROUNDING, axis=1)
        if not self._may_reject and not self.term.spec.fit_range and is_plain.all():
            return self.term.spec.spread_out(self.evaluator.generate(points, counts, effort), rng)
        events = []
        for point, null, count, gain, plain in zip(points, throw.nulls, counts.tolist(), gains, is_plain, strict=True):
            drawn = None
            if self._may_reject:
                drawn = self._reject(point, count, gain, rng)
                if drawn is None and plain:
                    drawn = self._generate_signal_only(point, null, count, gain, rng, effort)
            events.append(self._generate(point, count, gain, rng, effort) if drawn is None else drawn)
        return np.concatenate(events)

    def _density(self, point: Array, nodes: Array) -> Array:
        return np.asarray(self.term.own_rates(point[None], nodes)[0][0] * (self.term.draws or 1))

    def _reject(self, point: Array, count: int, gains: Array, rng: np.random.Generator) -> Array | None:
        density, key = partial(self._density, point), point.tobytes()
        if key in self._ceilings:
            ceiling = self._ceilings[key]
        else:
            ceiling = Ceiling.over(density, self.term.draws or self.term.own_rates(point[None])[1][0], self._cells)
            if len(self._ceilings) * self._cells.size < MAX_KEPT_CELLS:
                self._ceilings[key] = ceiling
        return ceiling.draw(density, gains, count, rng) if ceiling else None

    def _generate_signal_only(
        self, point: Array, null: Array, count: int, gains: Array, rng: np.random.Generator, effort: int
    ) -> Array | None:
        """Where rates are linear in the POIs, thin the background by rejection and an amplified signal by RooFit."""
        points = np.array([point, null, null + AMPLIFICATION * (point - null)])
        shares = np.array([1, 1 / AMPLIFICATION])

        def is_linear(values: Array) -> bool:
            amplified, signal = values[2] - values[1], values[0] - values[1]
            return np.allclose(amplified, AMPLIFICATION * signal, ROUNDING, ROUNDING * values[1].max())

        rates, totals = self.term.own_rates(points)
        if not (totals[0] > totals[1] and is_linear(totals) and is_linear(rates)):
            return None
        proposed, events = shares * totals[1:], [self.panels.nodes.T[:0]]
        while count > 0:
            size = padded(min(int(SIGNAL_SURPLUS * count * proposed.sum() / totals[0]) + SIGNAL_SPARE, MOST_CANDIDATES))
            amplified = int(rng.binomial(size, proposed[1] / proposed.sum()))
            if (background := self._reject(null, size - amplified, gains, rng)) is None:
                return None
            candidates = np.c_[background.T, self._generate(points[2], amplified, gains, rng, effort).T].copy()
            if not is_linear(rates := self.term.own_rates(points, candidates)[0]):
                return None
            events.append(accepted(candidates, rates[0] / (shares @ rates[1:]), rng)[:count])
            count -= len(events[-1])
        return np.concatenate(events)

    def _generate(self, point: Array, count: int, gains: Array, rng: np.random.Generator, effort: int) -> Array:
        """Keep RooFit's events within the fit range, and in proportion to each panel's gain."""
        density, _, (covered,) = self.evaluator.evaluate(point[None], self.panels.nodes)
        chance, mass = gains / gains.max(), self.panels.sums(density * self.panels.volume)[0]
        events, kept = np.empty((0, len(self.panels.edges))), covered * (mass @ chance) / mass.sum()
        while len(events) < count:
            needed = GENERATED_SURPLUS * (count - len(events) + GENERATED_SPARE) / kept
            wanted = np.array([min(needed, MOST_GENERATED)], int)
            drawn = self.term.spec.spread_out(self.evaluator.generate(point[None], wanted, effort), rng)
            lucky = rng.random(len(drawn)) < chance[self.panels.locate(drawn)]
            events = np.r_[events, drawn[lucky & in_region(self.panels.region, drawn)]]
        return events[:count]
