"""The rates of HistFactory channels and all their slopes, as a few matrix products.

Channels with equally many bins are stacked. Here the last axis of every array counts the parameter points.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from roosig.basics.arrays import Array, Rows
from roosig.model.parameters import Parameters
from roosig.model.templates import DEGREE, SampleTable, Templates, even_part, joining_polynomial

# A parameter at zero is taken as this, so that a rate over the parameter is still the slope.
NEARLY_ZERO = 1e-150
# A step allows for so many kinks, the nearest. That only changes how many steps a fit takes.
MOST_KINKS = 6


@dataclass(frozen=True, eq=False)
class Kinks(Rows):
    """Shapes x that are near to being clipped, as ``[point, kink]``. Each adds cost · max(x, 0) to the NLL.

    ``distance`` is |x| in units of what the parameters change it by, and ``slopes`` are ``[point, kink, parameter]``.
    """

    shape: Array
    cost: Array
    distance: Array
    slopes: Array

    @classmethod
    def nearest(cls, pieces: Sequence["Kinks"]) -> "Kinks":
        every = [np.concatenate(arrays, axis=1) for arrays in zip(*(vars(one).values() for one in pieces), strict=True)]
        chosen = np.arange(len(every[0]))[:, None], np.argsort(every[2], axis=1)[:, :MOST_KINKS]
        return cls(*(values[chosen] for values in every))


def _times(table: Array, vectors: Array, variant: Array) -> Array:
    """Return ``[group, row, point]``, from ``table[variant, group, row, k]`` and ``vectors[group, k, point]``."""
    if len(table) == 1:
        return np.asarray(table[0] @ vectors)
    product = table[variant] @ np.ascontiguousarray(vectors.transpose(2, 0, 1))[..., None]
    return np.ascontiguousarray(product[..., 0].transpose(1, 2, 0))


def _norm_tables(logs: Array) -> tuple[Array, Array]:
    """From ``logs[..., sample, (up, down)]``, what multiplies `_Bases.powers` to give each norm, over any exponential.

    The second table gives the first derivatives of all samples, and then their second ones.
    """
    polynomial, tables = joining_polynomial(logs[..., 0], logs[..., 1]), []
    for order in range(3):
        tables.append(np.concatenate([polynomial, (logs * [1, -1]) ** order], axis=-1))
        polynomial = np.roll(polynomial * np.arange(DEGREE + 1), -1, axis=-1)
    return tables[0], np.concatenate(tables[1:], axis=-2)


class _Samples:
    """The tables of some samples of each channel. Their first axis is the variant, if they differ between those."""

    def __init__(self, stack: "Stack", tables: Sequence[Sequence[Sequence[SampleTable]]]) -> None:
        """``tables[variant][channel][sample]``. Channels with fewer samples than others get empty ones."""
        variants, (channels, bins, slots) = len(tables), stack.slots.shape
        count = max(len(samples) for variant in tables for samples in variant)
        self.shape = shape = (channels, bins, count)
        shifted, normed = (
            {column: place for place, column in enumerate(stack.columns[own].tolist())}
            for own in (stack.shifted, stack.normed)
        )
        self.scale, self.nominal, self.floor = np.zeros((3, *shape, variants))
        shifts, logs = np.zeros((variants, *shape, len(shifted), 2)), np.zeros((variants, len(normed), *shape[::2], 2))
        powers = np.zeros((variants, *shape, slots))
        for v, variant in enumerate(tables):
            for c, samples in enumerate(variant):
                for s, one in enumerate(samples):
                    self.scale[c, :, s, v], self.nominal[c, :, s, v] = one.scale, one.nominal
                    self.floor[c, :, s, v] = one.floor
                    if one.shifts:
                        places = [shifted[column] for column in one.shifts]
                        shifts[v, c, :, s, places] = np.transpose(list(one.shifts.values()), (0, 2, 1))
                    if one.norms:
                        logs[v, [normed[column] for column in one.norms], c, s] = list(one.norms.values())
                    for plain in one.plain:
                        powers[v, c, :, s] += (plain[:, None] == stack.slots[c]) & (plain[:, None] >= 0)
        odd_and_even = np.concatenate([shifts[..., 0] - shifts[..., 1], shifts.sum(axis=-1)], axis=-1) / 2
        self.shifts = odd_and_even.reshape(variants, 1, np.prod(shape), 2 * len(shifted))
        self.shifts_by_bin = odd_and_even.reshape(variants, channels * bins, count, 2 * len(shifted)).swapaxes(2, 3)
        self.reach = np.linalg.norm(self.shifts[:, 0], axis=2).T * (self.floor == 0).reshape(-1, variants)
        ends = logs.reshape(variants, len(normed), channels * count, 2)
        self.norms, self.norm_derivatives = _norm_tables(ends)
        self.logs = ends.transpose(0, 2, 3, 1).reshape(variants, 1, channels * count, 2 * len(normed))
        self.powers = powers.reshape(variants, channels * bins, count, slots)
        # The rows of a table that varies are copied for each point.
        copied = (variants > 1) * (self.shifts[0].size + self.norm_derivatives[0].size)
        self.elements = channels * count * (len(normed) + bins) + copied

    def at(self, bases: "_Bases") -> "_Factors":
        variant, cells = bases.variant, (*self.shape, len(bases.variant))
        scale, nominal, floor = (
            own if own.shape[-1] == 1 else own[..., variant] for own in (self.scale, self.nominal, self.floor)
        )
        shape = nominal + _times(self.shifts, bases.shifts, variant).reshape(cells)
        polynomials = _times(self.norms, bases.powers, variant)
        norm = polynomials.prod(axis=0).clip(0) * np.exp(_times(self.logs, bases.beyond, variant)[0])
        others = np.exp(_times(self.powers, np.log(np.abs(bases.plain)), variant)).reshape(cells)
        if (bases.plain < 0).any():
            others *= 1 - 2 * (_times(self.powers, 1.0 * (bases.plain < 0), variant).reshape(cells) % 2)
        others *= scale * norm.reshape(cells[0], 1, *cells[2:])
        return _Factors(np.maximum(shape, floor) * others, others * (shape >= floor), polynomials, shape, others)

    def kinks(self, factors: "_Factors", pull: Array, even_slope: Array, variant: Array) -> Kinks:
        """The nearest at which the NLL is convex, with their slopes by the shifted parameters."""
        variant, (count, size) = variant * (len(self.shifts) > 1), even_slope.shape
        shape, cost = factors.shape.reshape(-1, size), factors.others.reshape(len(pull), -1, size) * pull[:, None]
        cost = cost.reshape(shape.shape).clip(0)
        distance = np.where(cost > 0, np.abs(shape) / self.reach[:, variant], np.inf).T
        cells = np.argpartition(distance, min(MOST_KINKS, len(shape)) - 1, axis=1)[:, :MOST_KINKS]
        shifts, chosen = self.shifts[variant[:, None], 0, cells], (np.arange(size)[:, None], cells)
        slopes = shifts[..., :count] + shifts[..., count:] * even_slope.T[:, None]
        return Kinks(shape.T[chosen], cost.T[chosen] * np.isfinite(distance[chosen]), distance[chosen], slopes)


@dataclass(frozen=True, eq=False)
class _Factors:
    """Each sample's ``rates[channel, bin, sample, point]``, their slopes by its shape, and its norms within ±1.

    ``shape`` is not yet clipped, and ``others`` is the product of all other factors.
    """

    rates: Array
    by_shape: Array
    polynomials: Array
    shape: Array
    others: Array


class _Bases:
    """The functions of the parameters that the tables multiply."""

    def __init__(self, stack: "Stack", points: Array) -> None:
        self.variant, values = stack.variant_of(points), np.concatenate([points.T, np.ones((1, len(points)))])
        self.shifted, self.normed = values[stack.columns[stack.shifted]], values[stack.columns[stack.normed]]
        self.shifts = np.concatenate([self.shifted, even_part(stack.forms[0], self.shifted)])[None]
        inside = (np.abs(self.normed) < 1) & (stack.forms[1] == "polynomial")
        # Within ±1 these are the powers of θ. Beyond, they are zero, and one of two further rows is 1.
        self.powers, beyond = np.empty((len(self.normed), DEGREE + 3, len(points))), self.normed * ~inside
        self.powers[:, 0], self.powers[:, -2] = inside, ~inside & (self.normed >= 0)
        self.powers[:, -1] = ~inside & (self.normed < 0)
        for power in range(DEGREE):
            np.multiply(self.powers[:, power], self.normed, out=self.powers[:, power + 1])
        self.beyond = np.concatenate([beyond, -beyond]).clip(0)[None]
        plain = values[stack.slots.reshape(-1, stack.slots.shape[2])]
        self.plain = np.where(plain == 0, NEARLY_ZERO, plain)


class Stack:
    """Channels with equally many bins. A sample that differs between signal points has a *variant* for each.

    Attributes:
        columns: The parameters that are interpolated. The slices ``normed`` and ``shifted`` say how.
        slots: ``[channel, bin, slot]``, the parameters that multiply some sample in a bin, filled up with -1.
        elements: The size of the work arrays for one point.
    """

    def __init__(self, channels: Sequence[Templates], parameters: Parameters) -> None:
        self.forms, self.bins = channels[0].forms, len(channels[0].samples[0][0].nominal)
        # [channel][sample][signal point]
        empty = SampleTable(*np.zeros((2, self.bins)))
        tables = [list(zip_longest(*channel.samples, fillvalue=empty)) for channel in channels]
        distinct = [[{table.content: table for table in sample} for sample in channel] for channel in tables]
        every = [[table for sample in channel for table in sample.values()] for channel in distinct]
        normed, shifted = (
            {column for channel in every for table in channel for column in getattr(table, kind)}
            for kind in ("norms", "shifts")
        )
        self.columns = np.array([*sorted(normed - shifted), *sorted(normed & shifted), *sorted(shifted - normed)], int)
        self.normed, self.shifted = slice(len(normed)), slice(len(normed - shifted), None)
        self.slots = _slots(every, self.bins)

        fixed = [[next(iter(one.values())) for one in channel if len(one) == 1] for channel in distinct]
        varying = [
            [sample for sample, one in zip(*both, strict=True) if len(one) > 1]
            for both in zip(tables, distinct, strict=True)
        ]
        self._parts = [_Samples(self, [fixed])] if any(fixed) else []
        if any(varying):
            rows = range(len(parameters.points))
            self._parts.append(_Samples(self, [[[one[row] for one in own] for own in varying] for row in rows]))
        self._lookup = parameters if any(varying) else None
        self.elements = sum(part.elements for part in self._parts) + self.slots[..., 0].size * len(self.columns)

    def variant_of(self, points: Array) -> Array:
        return self._lookup.nearest_points(points) if self._lookup else np.zeros(len(points), int)

    def between_points(self, points: Array) -> Array:
        """The rows for which there is no table."""
        return np.flatnonzero(~self._lookup.is_signal_point(points)) if self._lookup else np.zeros(0, int)

    def rates(self, points: Array) -> Array:
        """Return ``[bin, point]``, for the bins of all channels."""
        bases = _Bases(self, points)
        return np.asarray(sum(part.at(bases).rates.sum(axis=2) for part in self._parts)).reshape(-1, len(points))

    def slopes(self, points: Array, pull: Array | None, kinks: list[Kinks] | None = None) -> tuple[Array, Array, Array]:
        """Return ∂r/∂θ as ``[column, bin, point]`` and ``[bin, slot, point]``, and Σ pull ∂²r/∂θ² by column.

        Args:
            points: ``[point, column]``.
            pull: ∂NLL/∂r, as ``[bin, point]``; None if the last is not wanted.
            kinks: Receives the nearest ones, with their slopes by the ``shifted`` columns.
        """
        bases, size, (channels, bins, slots) = _Bases(self, points), len(points), self.slots.shape
        variant, count = bases.variant, len(bases.shifted)
        slopes, bend = np.zeros((len(self.columns), channels * bins, size)), np.zeros((len(self.columns), size))
        plain = np.zeros((channels * bins, slots, size))
        even_slope = even_part(self.forms[0], bases.shifted, 1)
        for part in self._parts:
            factors, samples = part.at(bases), part.shape[2]
            rates, by_shape = (own.reshape(-1, samples, size) for own in (factors.rates, factors.by_shape))
            plain += _times(part.powers.swapaxes(2, 3), rates, variant)
            shifts = _times(part.shifts_by_bin, by_shape, variant).transpose(1, 0, 2)
            slopes[self.shifted] += shifts[:count] + even_slope[:, None] * shifts[count:]
            relative = _times(part.norm_derivatives, bases.powers, variant).reshape(-1, 2, channels, samples, size)
            relative *= np.reciprocal(factors.polynomials, out=factors.polynomials).reshape(-1, 1, *relative.shape[2:])
            slopes[self.normed] += np.einsum("pcst,cbst->pcbt", relative[:, 0], factors.rates).reshape(
                -1, *slopes.shape[1:]
            )
            if pull is not None and kinks is not None and part.reach.any():
                kinks.append(part.kinks(factors, pull, even_slope, variant))
            if pull is not None:
                even = np.einsum("pkt,kt->pt", shifts[count:], pull)
                bend[self.shifted] += even_part(self.forms[0], bases.shifted, 2) * even
                pulled = np.einsum("cbst,cbt->cst", factors.rates, pull.reshape(channels, bins, size))
                bend[self.normed] += np.einsum("pcst,cst->pt", relative[:, 1], pulled)
        return slopes, plain / bases.plain, bend


def _slots(tables: Sequence[Sequence[SampleTable]], bins: int) -> Array:
    """Return ``[channel, bin, slot]``, from all the tables of each channel."""
    found = []
    for channel in tables:
        plain = np.reshape([columns for table in channel for columns in table.plain], (-1, bins))
        found += [sorted(set(columns) - {-1}) for columns in plain.T.tolist()]
    width = max(1, *map(len, found))
    return np.array([own + [-1] * (width - len(own)) for own in found]).reshape(len(tables), bins, width)
