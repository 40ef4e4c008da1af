"""A private copy of a RooFit function, called on rows of parameter values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from roosig.arrays import Array
from roosig.workspace.session import arg_list, loops, variables


def padded(length: int, steps: int = 8, least_step: int = 1) -> int:
    """RooFit keeps buffers of every length that it has seen, so round up to so many steps of the next power of two."""
    return length + -length % max((1 << length.bit_length()) // steps, least_step)


class Function:
    """``names`` says which parameter each column of a point sets. The function may lack some of them."""

    def __init__(self, node: Any, observables: Sequence[str], names: Sequence[str], normalise: bool = False) -> None:
        used = variables(node)
        own = [place for place, name in enumerate(names) if name in used and not used[name].isCategory()]
        self._places, self._dimensions = np.array(own, np.int64), len(observables)
        self._loop = loops().Function(
            node,
            arg_list(used[name] for name in observables),
            arg_list(used[names[place]] for place in own),
            self._places.ctypes.data,
        )
        self._normalise = normalise
        self._nodes: Array | None = None
        self._compiled = False

    def __call__(self, points: Array, nodes: Array | None = None, extended: bool = False) -> tuple[Array, Array]:
        """Return the values at ``nodes[dimension, node]``, and the expected events.

        Of several sets of nodes, ``nodes[set, dimension, node]``, a point's last column chooses one.
        """
        if not self._compiled:
            self._loop.compile(self._normalise)
            self._compiled = True
        points, width = np.ascontiguousarray(points), 1 if nodes is None else nodes.shape[-1]
        values, totals = np.empty((len(points), width)), np.ones(len(points))
        if nodes is not None and nodes is not self._nodes:
            # The evaluator keeps the address, so the array must outlive this call.
            self._nodes = nodes
            self._loop.use(nodes.ctypes.data, width, nodes.ndim == 3)
        self._loop.evaluate(points.ctypes.data, *points.shape, values.ctypes.data, extended * totals.ctypes.data)
        return values, totals

    def generate(self, points: Array, counts: Array, effort: int) -> Array:
        # Setting up a generator is costly, so neighbours that differ elsewhere share one.
        starts = np.flatnonzero(np.r_[True, np.diff(points[:, self._places], axis=0).any(axis=1)])
        points, counts = np.ascontiguousarray(points[starts]), np.add.reduceat(counts, starts).astype(np.int64)
        events = np.full((counts.sum(), self._dimensions), np.nan)
        self._loop.generate(points.ctypes.data, *points.shape, counts.ctypes.data, effort, events.ctypes.data)
        return events
