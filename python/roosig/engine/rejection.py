"""Events by rejection against RooFit's density, which it evaluates in batches far faster than it generates."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from roosig.arrays import Array
from roosig.engine.panels import Panels

# For each dimension, how far a density may rise within a cell above its node and corners.
HEADROOM = 1.07
# A peak of more events than this must show at the nodes.
MAX_MISSING = 0.01
MIN_ACCEPTANCE, MAX_CELLS = 0.1, 50_000


class Rejection:
    """Each node has a cell, and the density at that node and at the cell's corners bounds it there."""

    def __init__(self, panels: Panels, are_fine: bool) -> None:
        affordable = int(panels.order * (MAX_CELLS / panels.size) ** (1 / len(panels.edges)))
        self.panels = panels if are_fine else replace(panels, order=min(affordable, 2 * panels.order))
        self._probes = np.c_[self.panels.nodes, self.panels.corners]

    def _ceiling(self, at_nodes: Array, at_corners: Array) -> Array:
        highest = at_corners.reshape([length + 1 for length in self.panels.shape])
        for _ in self.panels.edges:
            highest = np.moveaxis(np.maximum(highest[1:], highest[:-1]), 0, -1)
        return np.asarray(np.maximum(highest.ravel(), at_nodes) * HEADROOM ** len(self.panels.edges))

    def draw(
        self, rates: Callable[[Array], Array], events: float, gains: Array, count: int, rng: np.random.Generator
    ) -> Array | None:
        """Draw from rates that add up to so many events, times a gain in each panel.

        Return None if the cells cannot be trusted to bound the rates, or bound them too loosely.
        """
        at_nodes, at_corners = np.split(rates(self._probes), [self.panels.size])
        if not abs(at_nodes @ self.panels.volume - events) < min(MAX_MISSING, 1e-3 * events) + 1e-6 * events:
            return None
        ceiling, volume = self._ceiling(at_nodes, at_corners), self.panels.volume * gains[self.panels.of_nodes]
        if not (acceptance := (at_nodes @ volume) / (ceiling @ volume)) > MIN_ACCEPTANCE:
            return None
        (lows, widths), chance = self.panels.cells, ceiling * volume / (ceiling @ volume)
        pieces = [lows.T[:0]]
        while count > 0:
            size = min(int(1.05 * count / acceptance) + 32, max(2**14, 2 * len(chance)))
            # RooFit keeps buffers of every length that it has seen, so lengths are rounded up to a few.
            size += -size % (1 << size.bit_length() >> 3)
            cells = np.repeat(np.arange(len(chance)), rng.multinomial(size, chance))
            candidates = rng.random((len(lows), size))
            candidates *= widths.take(cells, axis=1)
            candidates += lows.take(cells, axis=1)
            # A candidate above its ceiling can count twice, so that no density is cut off.
            copies = (rates(candidates) / ceiling.take(cells) + rng.random(size)).astype(int)
            kept = np.flatnonzero(copies > 0) if copies.max() < 2 else np.repeat(np.arange(size), copies)
            rng.shuffle(kept)
            pieces.append(candidates.take(kept[:count], axis=1).T)
            count -= len(kept)
        return np.concatenate(pieces)
