"""The rates of one of Combine's template channels and all their slopes, with the methods of `stacks.Stack`."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from roosig.basics.arrays import Array
from roosig.likelihood.stacks import Kinks
from roosig.model.morphs import FLOOR, ChannelState, MorphedChannel, Morphs, incidence
from roosig.model.parameters import Parameters


class _Slopes:
    """The derivatives of one variant of a channel, by the ``columns`` and by the ``slots[bin, slot]``."""

    def __init__(self, channel: MorphedChannel, columns: Array, slots: Array) -> None:
        self.channel, self._slots = channel, slots.shape
        self._norm_to, self._factor_to, self._morph_to = (
            incidence(np.searchsorted(columns, own.column), len(columns))
            for own in (channel.norms, channel.factors, channel.morphs)
        )
        # For each response and factor of a yield, its place in an array [column, process].
        self._yield_to = (
            np.r_[self._norm_to, self._factor_to][..., None]
            * incidence(np.r_[channel.norms.process, channel.factor_of], len(channel.scale))[:, None]
        ).reshape(-1, len(columns) * len(channel.scale))
        shifts = channel.shifts
        self._slot = np.argmax(slots[shifts.bin] == shifts.amount.column[:, None], axis=1)
        reach = np.zeros(channel.nominal.shape)
        np.add.at(reach, channel.morphs.process, channel.morphs.odd**2 + channel.morphs.even**2)
        # Only the cells, of a process and a bin, that some morph moves can reach a kink.
        self._cells = np.flatnonzero(reach)
        self._reach = np.sqrt(reach).ravel()[self._cells]

    def _by_yield(self, state: ChannelState) -> Array:
        """Return ∂r/∂c as ``[point, process, bin]``."""
        channel = self.channel
        if not len(channel.shifts.bin):
            return state.shapes
        share = np.divide(state.whole, state.error, out=np.zeros_like(state.error), where=state.error > 0)
        slopes = state.shapes + state.yields[..., None] * channel.errors**2 * share[:, None]
        if (channel.shifts.process >= 0).any():
            slopes += state.own * channel.errors + state.relative * (state.raw if channel.shifts_raw else state.shapes)
        return np.asarray(slopes)

    def by_slot(self, state: ChannelState) -> Array:
        """Return ``[point, bin, slot]``."""
        channel, shifts = self.channel, self.channel.shifts
        content = (state.raw if channel.shifts_raw else state.shapes)[:, shifts.process, shifts.bin]
        own = np.where(shifts.is_relative, content, channel.errors[shifts.process, shifts.bin])
        units = np.where(shifts.process < 0, state.error[:, shifts.bin], own * state.yields[:, shifts.process])
        slopes, floats = np.zeros((len(units), *self._slots)), shifts.amount.column >= 0
        slopes[:, shifts.bin[floats], self._slot[floats]] = (units * shifts.amount.slope)[:, floats]
        return slopes

    def at(self, points: Array, pull: Array | None) -> tuple[Array, Array, Array, Kinks | None]:
        """Return the slopes ``[point, column, bin]`` and ``[point, bin, slot]``, the bend, and the nearest kinks."""
        channel, norms, morphs = self.channel, self.channel.norms, self.channel.morphs
        state, by_norm = channel.at(points), norms.odd + norms.even * norms.rounded(points, 1)
        logs = np.c_[by_norm, channel.factors.slope / state.factors] @ self._yield_to
        by_yield = self._by_yield(state)
        slopes = (logs.reshape(len(points), -1, len(channel.scale)) * state.yields[:, None]) @ by_yield

        # ∂r/∂(raw shape), but for what normalising takes from every bin.
        weights, is_open = (state.yields / state.sums)[..., None], state.raw > FLOOR
        by_shape = weights * is_open
        if channel.shifts.is_relative.any():
            by_shape += state.relative * (weights if channel.shifts_raw else by_shape)
        turn = morphs.rounded(points, 1)
        moved = turn[..., None] * morphs.even
        moved += morphs.odd
        moved *= by_shape[:, morphs.process]
        if channel.is_normalised:
            moved -= (moved @ channel.volume)[..., None] * state.shapes[:, morphs.process]
        slopes += self._morph_to.T @ moved
        by_slot = self.by_slot(state)
        if (is_clipped := state.rates < channel.floor).any():
            slopes *= ~is_clipped[:, None]
            by_slot[is_clipped] = 0
        if pull is None:
            return slopes, by_slot, np.zeros(slopes.shape[:2]), None

        pull = pull * ~is_clipped
        pulled = ((by_yield @ pull[..., None])[..., 0] * state.yields)[:, norms.process]
        bend = (pulled * (by_norm**2 + norms.even * norms.rounded(points, 2))) @ self._norm_to
        felt = pull[:, None] - channel.is_normalised * channel.volume * (state.shapes @ pull[..., None])
        even = np.einsum("imk,mk->im", (felt * by_shape)[:, morphs.process], morphs.even)
        bend += (even * morphs.rounded(points, 2)) @ self._morph_to
        return slopes, by_slot, bend, self._kinks(state, felt * weights, turn) if len(self._cells) else None

    def _kinks(self, state: ChannelState, cost: Array, turn: Array) -> Kinks:
        """The nearest at which the NLL is convex, given ∂NLL/∂(clipped shape) and the slope of each rounded |θ|."""
        morphs, size = self.channel.morphs, len(turn)

        def slopes_at(cells: Array) -> Array:
            process, bins = np.divmod(self._cells[cells], len(self.channel.volume))
            slopes = (morphs.odd.T[bins] + morphs.even.T[bins] * turn[:, None]) * (morphs.process == process[..., None])
            return np.asarray(slopes @ self._morph_to)

        shape, cost = (own.reshape(size, -1)[:, self._cells] for own in (state.raw, cost))
        return Kinks.among(shape - FLOOR, cost, self._reach, slopes_at)


class MorphedStack:
    """A stack of one channel. Its parameters for Monte Carlo statistics are in the ``slots``."""

    shifted = slice(None)

    def __init__(self, tables: Morphs, parameters: Parameters) -> None:
        variants, self._variant_at = tables.variants, tables.variant_at
        self.bins, self._parameters = len(variants[0].volume), parameters
        self.columns = np.unique(
            np.concatenate([own.column for one in variants for own in (one.norms, one.factors, one.morphs)])
        )
        in_bins = [set[int]() for _ in range(self.bins)]
        for shifts in (one.shifts for one in variants):
            for place, column in zip(shifts.bin, shifts.amount.column, strict=True):
                in_bins[place] |= {column} - {-1}
        width = max(1, *map(len, in_bins))
        self.slots = np.array([[sorted(own) + [-1] * (width - len(own)) for own in in_bins]])
        self._variants = [_Slopes(one, self.columns, self.slots[0]) for one in variants]
        rows = max(len(one.scale) + len(one.morphs.column) for one in variants)
        self.elements = self.bins * (rows + len(self.columns))

    @cached_property
    def lowest_logs(self) -> tuple[Array, Array]:
        """See `Stack.lowest_logs`. A column comes once for each process."""
        norms = [variant.channel.norms for variant in self._variants]
        column, odd, even = map(np.concatenate, zip(*((own.column, own.odd, own.even) for own in norms), strict=True))
        return column, np.array([even + odd, even - odd])

    def between_points(self, points: Array) -> Array:
        """The rows for which there is no table."""
        varies = len(self._variants) > 1 or self._parameters.held.shape[1] > 1
        return np.flatnonzero(~self._parameters.is_signal_point(points)) if varies else np.zeros(0, int)

    def variant_of(self, points: Array) -> Array:
        varies = len(self._variants) > 1
        return self._variant_at[self._parameters.nearest_points(points)] if varies else np.zeros(len(points), int)

    def _groups(self, points: Array) -> Iterator[tuple[_Slopes, Array | slice]]:
        if len(self._variants) == 1:
            yield self._variants[0], slice(None)
            return
        for place in np.unique(variant := self.variant_of(points)):
            yield self._variants[place], np.flatnonzero(variant == place)

    def rates(self, points: Array) -> Array:
        """Return ``[bin, point]``."""
        rates = np.empty((len(points), self.bins))
        for variant, rows in self._groups(points):
            rates[rows] = variant.channel.rates(points[rows])
        return rates.T

    def at_every_point(self, points: Array) -> Array:
        """See `Stack.at_every_point`."""
        return np.stack([own.channel.rates(points).T for own in self._variants], axis=1)[:, self._variant_at]

    def unclipped(self, points: Array) -> tuple[Array, Array]:
        """Return the rates ``[point, bin]`` before they are clipped, and their slopes ``[point, bin, slot]``."""
        rates, slopes = np.empty((len(points), self.bins)), np.empty((len(points), *self.slots.shape[1:]))
        for variant, rows in self._groups(points):
            state = variant.channel.at(points[rows])
            rates[rows], slopes[rows] = state.rates, variant.by_slot(state)
        return rates, slopes

    def slopes(
        self, points: Array, moving: Array, pull: Array | None, kinks: list[Kinks]
    ) -> tuple[Array, Array, Array]:
        """See `Stack.slopes`."""
        size, count = len(points), len(self.columns)
        slopes, by_slot = np.empty((size, count, self.bins)), np.empty((size, *self.slots.shape[1:]))
        bend, nearest = np.empty((size, count)), Kinks.none(size, count)
        for variant, rows in self._groups(points):
            slopes[rows], by_slot[rows], bend[rows], own = variant.at(
                points[rows], None if pull is None else pull.T[rows]
            )
            if own:
                nearest[rows] = Kinks.nearest([own])
        if np.isfinite(nearest.distance).any():
            kinks.append(nearest)
        return slopes.transpose(1, 2, 0), by_slot.transpose(1, 2, 0), bend.T
