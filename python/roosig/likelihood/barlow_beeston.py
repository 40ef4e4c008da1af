"""The best values of the parameters for Monte Carlo statistics in Combine's bins, in closed form.

With r₀ the rate at their measured values, and u what one standard deviation of each adds to it, the best rate solves

    r² + (V Σu² - r₀) r - n Σu² = 0

for a count n in a bin of volume V; see J. S. Conway, arXiv:1103.0354. Newton steps alone would zigzag about the kink
where an empty bin's rate is clipped at zero, and could not leave the plateau beyond it.
"""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from roosig.basics.arrays import Array
from roosig.likelihood.constraints import LinearGaussian
from roosig.likelihood.likelihood import Likelihood
from roosig.likelihood.morphed_stack import MorphedStack
from roosig.likelihood.tabulated import TemplateTerm
from roosig.model.morphs import FLOOR

# A fit adds this count to each such bin, which rounds the kink off. It is about the error that each leaves in the NLL.
ROUNDING_COUNT = 1e-5


class _Channel:
    """The arrays are ``[bin, slot]``, for the slots of the stack that are ``used``."""

    def __init__(self, stack: MorphedStack, rows: slice, volume: Array, known: Mapping[int, tuple[float, ...]]) -> None:
        self.stack, self.rows, self.volume, self.columns = stack, rows, volume, stack.slots[0]
        self.used = np.isin(self.columns, list(known))
        table = np.array([[known.get(column, (0, 0, 0)) for column in own] for own in self.columns.tolist()])
        self.node, self.measured, self.width = table[..., 0].astype(int), table[..., 1], table[..., 2]

    def settle(self, weights: Array, points: Array) -> None:
        # A Gaussian's two weights differ by the drawn value, in widths from the measured one.
        centres = self.measured + self.width * (weights[:, self.node] - weights[:, self.node + 1])
        rates, slopes = self.stack.unclipped(points)
        slopes = slopes * self.used
        units, counts = slopes * self.width, weights[:, self.rows]
        variance = (units**2).sum(axis=2)
        at_centres = rates + (slopes * (centres - points[:, self.columns])).sum(axis=2)
        half = (at_centres - self.volume * variance) / 2
        # Each form of the root is free of cancellation on its side.
        far = np.abs(half) + np.sqrt(half**2 + counts * variance)
        best = np.where(half > 0, far, counts * variance / far)
        pull = np.divide(best - at_centres, variance, out=np.zeros_like(best), where=variance > 0)
        # A rate that the measured values put below zero is clipped, and may cost less if it is left there.
        raised = pull**2 * variance / 2 + self.volume * best - counts * np.log(best)
        pull[(at_centres < FLOOR) & (raised > -counts * np.log(FLOOR))] = 0
        points[:, self.columns[self.used]] = (centres + pull[..., None] * units * self.width)[:, self.used]


class BinProfile:
    """Those of the ``moving`` columns that shift one bin each, and have a Gaussian constraint and no other use."""

    def __init__(self, likelihood: Likelihood, moving: Array) -> None:
        terms, self._parameters = list(zip(likelihood.terms, likelihood.slices, strict=True)), likelihood.parameters
        morphed = [
            (t, t.stack, rows) for t, rows in terms if isinstance(t, TemplateTerm) and isinstance(t.stack, MorphedStack)
        ]
        self._channels: list[_Channel] = []
        self.added = np.zeros(likelihood.size)
        if not morphed:
            return
        uses, known = Counter(column for term, _ in terms for column in term.columns.tolist()), {}
        for term, rows in terms:
            if isinstance(term, LinearGaussian) and np.isinf(term.ends).all() and uses[term.line.column] == 2:
                line, slope = term.line, term.line.slope[0]
                known[line.column] = rows.start, (line.measured - line.intercept)[0] / slope, term.root[0, 0] / slope
        for channel, stack, rows in morphed:
            own = {
                column: known[column] for column in known.keys() & set(moving.tolist()) - set(stack.columns.tolist())
            }
            if (found := _Channel(stack, rows, channel.volume, own)).used.any():
                self._channels.append(found)
                self.added[rows] = ROUNDING_COUNT * found.used.any(axis=1)

    def __bool__(self) -> bool:
        return bool(self._channels)

    def settle(self, weights: Array, points: Array) -> None:
        """Move those columns of ``points[dataset, column]`` to their best values, for weights that have `added`."""
        for channel in self._channels:
            channel.settle(weights, points)
            columns = channel.columns[channel.used]
            points[:, columns] = points[:, columns].clip(
                self._parameters.lower[columns], self._parameters.upper[columns]
            )
