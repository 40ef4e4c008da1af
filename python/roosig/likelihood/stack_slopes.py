"""The exact slopes of tabulated channels, in the form that numerical ones have."""

from dataclasses import replace

import numpy as np

from roosig.basics.arrays import Array, as_run
from roosig.likelihood.stacks import Kinks
from roosig.likelihood.tabulated import TemplateTerms


class StackSteps:
    """Where the slopes of a stack go. The arguments and attributes are those of `TermSteps`.

    ``may_be_lone`` marks the parameters that only multiply samples. The others can fold, even within one bin.
    """

    def __init__(self, term: TemplateTerms, index: int, rows: Array | slice, place: Array, wide: int) -> None:
        self.term, self.index, self.rows, stack = term, index, rows, term.stack
        self.columns = term.columns[place[term.columns] >= 0]
        self.columns = self.columns[np.argsort(place[self.columns])]
        self.places, self.narrow_places = np.split(place[self.columns], [np.count_nonzero(place[self.columns] < wide)])
        self._place, self._wide = place, wide
        self.may_be_lone = ~np.isin(self.columns, stack.columns)
        # The last entry is for the slots that are -1.
        own = np.full(len(place) + 1, -1)
        own[self.columns] = np.arange(len(self.columns))
        self._interpolated, self._bins = as_run(np.flatnonzero(own[stack.columns] >= 0)), as_run(term.bins)
        self._interpolated_to = own[stack.columns[self._interpolated]]
        slots = own[stack.slots.reshape(-1, stack.slots.shape[2])[term.bins]]
        self._nodes, self._slots = np.nonzero((slots >= 0) & (slots < len(self.places)))
        self._slots_to = slots[self._nodes, self._slots]
        nodes, narrow = np.nonzero(slots >= len(self.places))
        # A narrow parameter that multiplies no sample here has no slope, at whichever node.
        self.narrow_nodes, self._narrow_slots = np.zeros((2, len(self.narrow_places)), int)
        self._has_slot = np.zeros(len(self.narrow_places), bool)
        to = slots[nodes, narrow] - len(self.places)
        self.narrow_nodes[to], self._narrow_slots[to], self._has_slot[to] = nodes, narrow, True

    def exact(
        self, points: Array, rates: Array, weights: Array | None
    ) -> tuple[Array, Array, Array, Array, Kinks | None]:
        """Return the arrays of `Slopes`, from the term's ``rates[point, node]`` and perhaps the data's weights."""
        term, stack, wide = self.term, self.term.stack, len(self.places)
        # NumPy is fastest along the last axis, and there are more parameters than bins.
        slopes, narrow = np.empty((len(points), term.size, wide)), np.empty((len(points), len(self.narrow_places)))
        bend, kinks = np.zeros((len(points), wide)), None
        for rows in term.pieces(points):
            here, own_rates, pull, found = points[rows], rates[rows].T, None, list[Kinks]()
            if weights is not None:
                pull = np.zeros((stack.slots[..., 0].size, len(here)))
                pull[term.bins] = term.volume[:, None] - weights[rows].T / own_rates
            interpolated, plain, own_bend = stack.slopes(here, self.columns, pull, found)
            if found:
                kinks = kinks or Kinks.none(len(points), self._wide)
                kinks[rows] = self._by_place(Kinks.nearest(found))
            every = np.zeros((wide, term.size, len(here)), interpolated.dtype)
            every[self._interpolated_to] = interpolated[self._interpolated][:, self._bins]
            every[self._slots_to, self._nodes] += plain[term.bins[self._nodes], self._slots]
            slopes[rows], narrow[rows] = every.T, plain[term.bins[self.narrow_nodes], self._narrow_slots].T
            own = np.zeros((wide, len(here)))
            own[self._interpolated_to] = own_bend[self._interpolated]
            bend[rows] = own.T
        narrow *= self._has_slot
        total = np.concatenate([term.volume @ slopes, narrow * term.volume[self.narrow_nodes]], axis=1)
        slopes *= 1 / rates[..., None]
        return slopes.transpose(0, 2, 1), narrow / rates[:, self.narrow_nodes], total, bend, kinks

    def _by_place(self, kinks: Kinks) -> Kinks:
        """The kinks with a slope by each wide parameter of the fit."""
        places = self._place[self.term.stack.columns[self.term.stack.shifted]]
        slopes = np.zeros((*kinks.shape.shape, self._wide + 1))
        slopes[..., places] = kinks.slopes
        return replace(kinks, slopes=slopes[..., :-1])
