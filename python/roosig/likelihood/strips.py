"""Many events in one observable, drawn first as counts in narrow strips, and as events only if they are needed.

Within a strip, the events of every toy follow the null. A proposal then differs from the null in its counts alone, so
those give a toy's exact weight, and they give its quick statistic nearly as well as its events would.
"""

import math
from dataclasses import replace

import numpy as np

from roosig.basics.arrays import Array, chunks
from roosig.likelihood.drawing import is_continuous
from roosig.likelihood.events import EventTerm
from roosig.likelihood.panels import CHUNK_EVENTS, Panels, gauss_legendre
from roosig.likelihood.rejection import finds_all
from roosig.likelihood.terms import Term, Throw

# The null is taken as a straight line in each strip, with the right integral and mean. It may leave those lines by so
# many standard deviations in all, and by this share anywhere. A smooth statistic sees a few percent of that at most,
# since it is nearly straight in a strip too. Larger values could bias p.
LARGEST_BEND, LARGEST_RELATIVE_BEND = 0.03, 3e-3
# The nodes of the rule that finds those lines.
ORDER = 4
# A panel's strips fill each of its quarters.
QUARTERS = 4
# The rest change only the time. A panel of n events has √n strips, within these limits, which balances the cost of the
# counts against that of the fits which a coarser quick statistic calls for. If the null bends, it has these multiples.
FEWEST_STRIPS, MOST_STRIPS, MULTIPLES = 8, 256, (1, 2, 4)
# A few panels are wide beside the signal. So many strips in all add about 0.02 to the scatter of the quick Z.
FEWEST_IN_ALL = 256
# Drawing and weighing an event takes as long as so many counts.
STRIPS_FOR_EACH_EVENT = 4


class StripTerm(Term):
    """It stands in for an `EventTerm` while toys are drawn and weighed. A dataset is one row of counts.

    Its weights are those of events at the strips' centres. So that they give the exact likelihood ratio, rates r at the
    nodes stand for the null's counts times exp(ln r / r_0), with that log interpolated to each centre.

    Args:
        source: The term.
        null: r_0, its rates under the null.
        strips: Its panels, each cut into equal parts.
        means: The null's count in each strip.
        slopes: By what share the null's density at the end of each strip is above its mean.
    """

    def __init__(self, source: EventTerm, null: Array, strips: Panels, means: Array, slopes: Array) -> None:
        super().__init__(source.evaluator)
        self.nodes, self.volume, self._panels, self._strips = source.nodes, source.volume, source.panels, strips
        self._null, self.null_means, self._slopes = null, means, slopes
        self._parts = len(means) * source.panels.order // source.size
        self._at_centres = source.panels.basis((2 * np.arange(self._parts) + 1) / self._parts - 1)

    @classmethod
    def of(cls, source: EventTerm, null: Array) -> "StripTerm | None":
        """Return None where events are faster, or where strips cannot follow the density at the point ``null``."""
        spec, panels = source.spec, source.panels
        if len(panels.edges) > 1 or spec.levels or spec.conditions or not (source.is_exact and is_continuous(source)):
            return None
        (edges,), ((rates,), (total,)) = panels.edges, source.rates(null[None])
        events, count = source.draws or total, len(edges) - 1
        if not events > 0:
            return None
        wanted = max(math.sqrt(events / count), FEWEST_IN_ALL / count)
        fewest = QUARTERS * round(np.clip(wanted, FEWEST_STRIPS, MOST_STRIPS) / QUARTERS)
        for parts in fewest * np.array(MULTIPLES):
            if parts * count > STRIPS_FOR_EACH_EVENT * events:
                break
            cuts = np.interp(np.arange(count * parts + 1) / parts, np.arange(count + 1), edges)
            strips = replace(panels, edges=(cuts,), order=ORDER)
            density, (valid,) = source.rates(null[None], strips.nodes)
            means, slopes, bends = _lines(strips, density[0] * (source.draws or 1))
            is_straight = means @ bends**2 < LARGEST_BEND**2 and bends[means > 0].max() < LARGEST_RELATIVE_BEND
            if np.isfinite(valid) and is_straight and finds_all(means.sum(), events):
                return cls(source, rates, strips, means, slopes)
        return None

    def means(self, rates: Array) -> Array:
        """Return ``[point, strip]``: the counts that ``rates[point, node]`` stand for."""
        logs = np.log(rates / self._null).reshape(-1, self._panels.order) @ self._at_centres.T
        return np.asarray(self.null_means * np.exp(logs, out=logs).reshape(len(rates), len(self.null_means)))

    def events(self, rates: Array) -> Array:
        """The sum of the `means`."""
        pieces = chunks(len(rates), len(self.null_means))
        return np.concatenate([self.means(rates[rows]).sum(axis=1) for rows in pieces])

    def sampled(self, rates: Array, total: Array) -> Array:
        return np.asarray(self.events(rates) if self.draws is None else self.draws * np.log(self.events(rates)))

    def weigh(self, values: Array, counts: Array) -> Array:
        return np.asarray((values.reshape(-1, self._parts) @ self._at_centres).reshape(len(counts), self.size))

    def draw(self, throw: Throw) -> tuple[Array, Array]:
        return self._counts_about(np.repeat(self.means(throw.rates), throw.toys, axis=0), throw.rng)

    def counted(self, events: Array, counts: Array) -> Array:
        """Return ``[dataset, strip]`` for datasets that hold ``counts`` of the events each."""
        each = np.split(events, np.cumsum(counts)[:-1])
        return np.array([np.histogram(own, self._strips.edges[0])[0] for own in each], float)

    def scattered(self, values: Array, rngs: list[np.random.Generator]) -> tuple[Array, Array]:
        """Draw the events of ``values[dataset, strip]``, each by its own generator. Return them and `Batch.finer`."""
        counts, (cuts,), parts = values.astype(int), self._strips.edges, self._parts // QUARTERS
        ends, weights = np.r_[0, np.cumsum(counts.sum(axis=1))], np.empty((len(counts), QUARTERS * self.size))
        events, lows = np.empty(ends[-1]), np.arange(len(cuts) - 1) % parts * 2 / parts - 1
        for rng, own in zip(rngs, np.split(events, ends[1:-1]), strict=True):
            rng.random(out=own)
        for rows in chunks(len(counts), ends[-1] / len(counts), CHUNK_EVENTS):
            own, number = events[ends[rows.start] : ends[rows.stop]], counts[rows]
            slope, in_panel, low, width = (
                np.repeat(np.tile(each, len(number)), number.ravel())
                for each in (self._slopes, lows, cuts[:-1], np.diff(cuts))
            )
            # The density 1 + a (2t - 1) on [0, 1] has the quantile u at t = 2u / [1 - a + √((1 - a)² + 4 a u)].
            start = (1 - slope) / 2
            own /= start + np.sqrt(start * start + slope * own)
            in_panel += own * (2 / parts)
            weights[rows] = self._panels.weigh_in_order(in_panel, number.reshape(len(number), -1, parts).sum(axis=2))
            own *= width
            own += low
        return events[:, None], weights

    def from_quarters(self, finer: Array) -> Array:
        """The weights of the same events in the whole panels."""
        along = gauss_legendre(self._panels.order)[0]
        basis = self._panels.basis((2 * np.arange(QUARTERS)[:, None] + 1 + along).ravel() / QUARTERS - 1)
        return np.asarray((finer.reshape(-1, len(basis)) @ basis).reshape(len(finer), self.size))


def _lines(strips: Panels, density: Array) -> tuple[Array, Array, Array]:
    """For a density at the nodes, each strip's integral, its slope, and the relative r.m.s. distance from its line."""
    along, weights = gauss_legendre(strips.order)
    shape = density.reshape(-1, strips.order)
    shape = shape / (shape @ weights / 2)[:, None]
    slopes = shape @ (along * weights) * 3 / 2
    bends = np.sqrt((shape - 1 - np.outer(slopes.clip(-1, 1), along)) ** 2 @ weights / 2)
    return strips.sums(density[None] * strips.volume)[0], slopes, bends
