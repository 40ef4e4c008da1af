"""The distribution that toys give to conditional observables, for which the model has none.

It is a histogram of the observed values. No parameter moves it, so it cancels in every likelihood ratio.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from roosig.basics.arrays import Array

# The histogram's edges are these quantiles of one observable, or of each of several. They are close in the tails,
# where the most and the least precise events are. Each edge is one of every panel, so more would cost time.
QUANTILES = (0, 0.01, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 0.99, 1)
JOINT_QUANTILES = (0, 0.05, 0.35, 0.65, 0.95, 1)
# An observable with no more distinct values than this takes only those.
MOST_LEVELS = 16


def nearest_levels(levels: Array, values: Array) -> Array:
    """The nearest of some rising levels to each value.

    >>> nearest_levels(np.array([-1.0, 1.0, 2.0]), np.array([-0.1, 1.4, 7.0])).tolist()
    [-1.0, 1.0, 2.0]
    """
    return np.asarray(levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, values)])


def histogram_edges(values: Array, is_alone: bool) -> tuple[Array, Array | None]:
    """The edges for the observed values of one observable, and its levels if it has only a few."""
    levels = np.unique(values)
    if len(levels) > MOST_LEVELS:
        return np.unique(np.quantile(values, QUANTILES if is_alone else JOINT_QUANTILES)), None
    margin = np.diff(levels).min() / 2 if len(levels) > 1 else max(abs(levels[0]), 1.0) / 2
    return np.r_[levels[0] - margin, (levels[1:] + levels[:-1]) / 2, levels[-1] + margin], levels


def _cells(edges: Sequence[Array], values: Sequence[Array]) -> tuple[Array, ...]:
    return tuple(np.searchsorted(own[1:-1], along, side="right") for own, along in zip(edges, values, strict=True))


@dataclass(frozen=True, eq=False)
class Conditions:
    """``axes`` are the places of the conditional observables among a term's. Each cell has its ``shares`` of events."""

    axes: tuple[int, ...]
    edges: tuple[Array, ...]
    shares: Array

    @classmethod
    def of(cls, edges: dict[int, Array], values: Array, weights: Array) -> "Conditions":
        """Fill the cells along some axes with ``values[row, observable]``."""
        counts = np.zeros([len(own) - 1 for own in edges.values()])
        np.add.at(counts, _cells(list(edges.values()), list(values.T[list(edges)])), weights)
        return cls(tuple(edges), tuple(edges.values()), counts / counts.sum())

    @cached_property
    def _densities(self) -> Array:
        return np.asarray(self.shares / reduce(np.multiply.outer, map(np.diff, self.edges)))

    def density(self, nodes: Array) -> Array:
        """Return ``[..., node]``, for ``nodes[..., observable, node]``."""
        return np.asarray(self._densities[_cells(self.edges, [nodes[..., axis, :] for axis in self.axes])])

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Return ``[event, conditional observable]``."""
        cells = np.unravel_index(rng.choice(self.shares.size, count, p=self.shares.ravel()), self.shares.shape)
        return np.stack([rng.uniform(own[at], own[at + 1]) for own, at in zip(self.edges, cells, strict=True)], axis=1)
