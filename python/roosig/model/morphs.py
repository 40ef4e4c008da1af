"""A template channel of CMS Combine as numbers: a sum of processes, each a yield times a morphed shape.

    rate = Σ_p c_p T_p + the shifts for limited Monte Carlo statistics
    c_p  = scale · exp(Σ_j response_j(θ_j)) · Π_j (intercept_j + slope_j θ_j)
    T_p  = max(nominal + Σ_j response_j(θ_j), FLOOR), perhaps normalised

The forms are those of CMS Collaboration, arXiv:2404.06614. An evaluator offers a channel in this form only where it has
found RooFit to give the same values.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from roosig.basics.arrays import Array, distinct_rows
from roosig.model.templates import even_part

# Combine raises a shape, and a rate with Monte Carlo statistics, to this.
FLOOR = 1e-9
# A factor at zero is taken as this, so that a yield over the factor is still its slope.
NEARLY_ZERO = 1e-150


def incidence(places: Array, size: int) -> Array:
    """Return ``[entry, place]``, by which a product sums entries that have the same place."""
    return np.asarray(np.eye(size)[places])


@dataclass(frozen=True, eq=False)
class Responses:
    """What parameters do to processes: ``odd · θ + even · |θ|``, with |θ| rounded off within ``width`` of zero.

    Each array has one row for each response. Those of a shape have a column for each bin.
    """

    process: Array
    column: Array
    width: Array
    odd: Array
    even: Array

    @cached_property
    def _distinct(self) -> tuple[Array, Array, Array]:
        """The pairs of a column and a width that have an even part, and the place of each response among them."""
        is_even = self.even.reshape(len(self.even), self.even[:1].size).any(axis=1, keepdims=True)
        first, place = distinct_rows(np.where(is_even, np.c_[self.column, self.width], 0))
        return self.column[first], self.width[first], place

    def rounded(self, points: Array, order: int = 0) -> Array:
        """Return ``[point, response]``: the rounded |θ|, or its derivative of that order, where it has any effect."""
        column, width, place = self._distinct
        return np.asarray(even_part("polynomial", points[:, column] / width, order) * width ** (1 - order))[:, place]


@dataclass(frozen=True, eq=False)
class Lines:
    """Values ``intercept + slope · θ``, one for each entry. A constant one has no slope, and the column -1."""

    column: Array
    intercept: Array
    slope: Array

    def at(self, points: Array) -> Array:
        return np.asarray(self.intercept + self.slope * points[:, self.column])


@dataclass(frozen=True, eq=False)
class BinShifts:
    """Combine's autoMCStats. Each entry adds its ``amount`` times something to a ``bin``.

    That is the whole error of the bin where the ``process`` is -1. Otherwise it is the process's own error, or its
    content if the entry ``is_relative``.
    """

    amount: Lines
    bin: Array
    process: Array
    is_relative: Array


@dataclass(frozen=True, eq=False)
class ChannelState:
    """A channel at some points. The first axis of each array is the point.

    Attributes:
        factors: ``[factor]``.
        yields: ``[process]``, c.
        raw: ``[process, bin]``, the shapes before they are clipped.
        shapes: ``[process, bin]``, T. ``sums`` is what each was divided by.
        error: ``[bin]``, the Monte Carlo error of the sum.
        whole: ``[bin]``, the multiple of that error that is added.
        own, relative: ``[process, bin]``, the multiples of a process's error and of its content that are added.
        rates: ``[bin]``, before they are clipped.
    """

    factors: Array
    yields: Array
    raw: Array
    shapes: Array
    sums: Array
    error: Array
    whole: Array
    own: Array | float
    relative: Array | float
    rates: Array


@dataclass(frozen=True, eq=False)
class MorphedChannel:
    """The tables of one channel. Parameters are given by their columns.

    Attributes:
        volume: ``[bin]``.
        scale: ``[process]``.
        norms: The responses of the log of each yield.
        factors: The other factors of the yields, each for the process in ``factor_of``.
        nominal: ``[process, bin]``.
        morphs: The responses of the shapes.
        is_normalised: Whether the shapes are pdfs. If not, the rates are clipped as well.
        errors: ``[process, bin]``.
        shifts_raw: Whether a relative shift is of the shape before it is clipped, as in a CMSHistSum.
    """

    volume: Array
    scale: Array
    norms: Responses
    factors: Lines
    factor_of: Array
    nominal: Array
    morphs: Responses
    is_normalised: bool
    errors: Array
    shifts: BinShifts
    shifts_raw: bool

    @property
    def floor(self) -> float:
        return -np.inf if self.is_normalised else FLOOR

    @cached_property
    def _norm_table(self) -> Array:
        of = incidence(self.norms.process, len(self.scale))
        return np.asarray(np.r_[of * self.norms.odd[:, None], of * self.norms.even[:, None]])

    @cached_property
    def _morph_table(self) -> Array:
        of = incidence(self.morphs.process, len(self.scale))[..., None]
        table = np.concatenate([of * self.morphs.odd[:, None], of * self.morphs.even[:, None]])
        return table.reshape(-1, self.nominal.size)

    def _added(self, amounts: Array, chosen: Array) -> Array | float:
        if not chosen.any():
            return 0.0
        added = np.zeros((len(amounts), *self.nominal.shape))
        added[:, self.shifts.process[chosen], self.shifts.bin[chosen]] = amounts[:, chosen]
        return added

    def at(self, points: Array) -> ChannelState:
        norms, morphs, shifts = self.norms, self.morphs, self.shifts
        yields = self.scale * np.exp(np.hstack([points[:, norms.column], norms.rounded(points)]) @ self._norm_table)
        factors = self.factors.at(points)
        factors[factors == 0] = NEARLY_ZERO
        np.multiply.at(yields.T, self.factor_of, factors.T)
        raw = np.hstack([points[:, morphs.column], morphs.rounded(points)]) @ self._morph_table
        raw = raw.reshape(len(points), *self.nominal.shape)
        raw += self.nominal
        shapes, sums = np.maximum(raw, FLOOR), np.ones_like(yields)
        if self.is_normalised:
            sums = (shapes.reshape(-1, len(self.volume)) @ self.volume).reshape(yields.shape)
            shapes *= 1 / sums[..., None]
        whole = np.zeros((len(points), len(self.volume)))
        if not len(shifts.bin):
            return ChannelState(
                factors, yields, raw, shapes, sums, whole, whole, 0.0, 0.0, (yields[:, None] @ shapes)[:, 0]
            )
        amounts, is_whole, error = shifts.amount.at(points), shifts.process < 0, np.sqrt(yields**2 @ self.errors**2)
        whole[:, shifts.bin[is_whole]] = amounts[:, is_whole]
        own, relative = self._added(amounts, ~is_whole & ~shifts.is_relative), self._added(amounts, shifts.is_relative)
        shifted = (
            shapes if is_whole.all() else shapes + own * self.errors + relative * (raw if self.shifts_raw else shapes)
        )
        rates = (yields[:, None] @ shifted)[:, 0] + whole * error
        return ChannelState(factors, yields, raw, shapes, sums, error, whole, own, relative, rates)

    def rates(self, points: Array) -> Array:
        """Return ``[point, bin]``."""
        return np.asarray(np.maximum(self.at(points).rates, self.floor))


@dataclass(frozen=True, eq=False)
class Morphs:
    """A channel has one of its ``variants`` at each signal point; ``variant_at`` says which."""

    variants: Sequence[MorphedChannel]
    variant_at: Array
