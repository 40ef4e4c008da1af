"""Events by rejection against RooFit's density, which it evaluates in batches far faster than it generates."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from roosig.basics.arrays import Array, padded
from roosig.likelihood.panels import Panels

# For each dimension, how far a density may rise within a cell above its node and corners.
HEADROOM = 1.07
# A peak must show at the nodes if it has more events than this, or than this share of all, beyond the rounding of
# RooFit's integral. A smaller one may be drawn wrongly, so these bound a bias.
MAX_MISSING, MAX_MISSING_SHARE, ROUNDING = 0.01, 1e-3, 1e-6
# The rest change only the time. Below this acceptance RooFit generates instead. A ceiling has at most so many cells.
MIN_ACCEPTANCE, MAX_CELLS = 0.1, 50_000
# A round of candidates is this multiple of the expected need plus some spare, up to what fits in the cache.
SURPLUS, SPARE, MOST_CANDIDATES = 1.05, 32, 2**14

Density = Callable[[Array], Array]


def finer(panels: Panels) -> Panels:
    """The same panels with up to twice the nodes along each axis."""
    affordable = int(panels.order * (MAX_CELLS / panels.size) ** (1 / len(panels.edges)))
    return replace(panels, order=min(affordable, 2 * panels.order))


def finds_all(found: float, events: float) -> bool:
    """Whether nodes that have found so many of a density's events overlook no peak."""
    return bool(abs(found - events) < min(MAX_MISSING, MAX_MISSING_SHARE * events) + ROUNDING * events)


def accepted(candidates: Array, chance: Array, rng: np.random.Generator) -> Array:
    """The lucky of ``candidates[dimension, event]``, shuffled. A chance above 1 can give two, so nothing is cut off."""
    copies = (chance + rng.random(len(chance))).astype(int)
    kept = np.flatnonzero(copies > 0) if copies.max() < 2 else np.repeat(np.arange(len(chance)), copies)
    rng.shuffle(kept)
    return candidates.take(kept, axis=1).T


@dataclass(frozen=True, eq=False)
class Ceiling:
    """A bound on a density in the cell of each node, and the density's integral over each panel."""

    panels: Panels
    heights: Array
    integrals: Array

    @classmethod
    def over(cls, density: Density, events: float, panels: Panels) -> "Ceiling | None":
        """Return None unless the nodes find all the density's events, and so overlook no peak."""
        at_nodes, at_corners = np.split(density(np.c_[panels.nodes, panels.corners]), [panels.size])
        integrals = panels.sums(at_nodes[None] * panels.volume)[0]
        if not finds_all(integrals.sum(), events):
            return None
        highest = at_corners.reshape([length + 1 for length in panels.shape])
        for _ in panels.edges:
            highest = np.moveaxis(np.maximum(highest[1:], highest[:-1]), 0, -1)
        heights = np.maximum(highest.ravel(), at_nodes) * HEADROOM ** len(panels.edges)
        return cls(panels, heights, integrals) if events > MIN_ACCEPTANCE * (heights @ panels.volume) else None

    def draw(self, density: Density, gains: Array, count: int, rng: np.random.Generator) -> Array:
        """Draw from the density times a gain in each panel."""
        (lows, widths), mass = self.panels.cells, self.heights * self.panels.volume * gains[self.panels.of_nodes]
        acceptance, chance, pieces = (self.integrals @ gains) / mass.sum(), mass / mass.sum(), [lows.T[:0]]
        while count > 0:
            size = padded(min(int(SURPLUS * count / acceptance) + SPARE, max(MOST_CANDIDATES, 2 * len(chance))))
            cells = np.repeat(np.arange(len(chance)), rng.multinomial(size, chance))
            candidates = rng.random((len(lows), size))
            candidates *= widths.take(cells, axis=1)
            candidates += lows.take(cells, axis=1)
            pieces.append(accepted(candidates, density(candidates) / self.heights.take(cells), rng)[:count])
            count -= len(pieces[-1])
        return np.concatenate(pieces)
