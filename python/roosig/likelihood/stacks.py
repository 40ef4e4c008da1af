"""The rates of HistFactory channels and all their slopes, as a few matrix products.

Channels with equally many bins are stacked. Here the last axis of every array counts the parameter points.
"""

from collections.abc import Callable, Collection, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise, zip_longest

import numpy as np

from roosig.basics.arrays import Array, Rows
from roosig.model.parameters import Parameters
from roosig.model.templates import DEGREE, SampleTable, Templates, even_part, joining_polynomial

# A parameter at zero is taken as this, in each precision, so that a rate over the parameter is still the slope.
NEARLY_ZERO = {np.dtype(np.float64): 1e-150, np.dtype(np.float32): 1e-18}
# A step allows for so many kinks, the nearest. That only changes how many steps a fit takes.
MOST_KINKS = 6


@dataclass(frozen=True, eq=False)
class Kinks(Rows):
    """Shapes x that are near to being clipped, as ``[point, kink]``. Each adds cost · max(x, 0) to the NLL.

    ``distance`` is |x| in units of how far that cost would pull it, and ``slopes`` are ``[point, kink, parameter]``.
    """

    shape: Array
    cost: Array
    distance: Array
    slopes: Array

    @classmethod
    def none(cls, points: int, parameters: int) -> "Kinks":
        shape, cost = np.zeros((2, points, MOST_KINKS))
        return cls(shape, cost, np.full(shape.shape, np.inf), np.zeros((*shape.shape, parameters)))

    @classmethod
    def among(cls, shape: Array, cost: Array, reach: Array, slopes_at: Callable[[Array], Array]) -> "Kinks":
        """The nearest with a positive cost, among ``[point, cell]``.

        One standard deviation of all parameters changes a cell by its ``reach``. ``slopes_at`` takes the chosen cells.
        """
        distance = np.where(cost > 0, np.abs(shape) / (cost * reach**2), np.inf)
        cells = np.argpartition(distance, min(MOST_KINKS, distance.shape[1]) - 1, axis=1)[:, :MOST_KINKS]
        chosen = np.arange(len(cells))[:, None], cells
        cost = np.where(np.isfinite(distance[chosen]), cost[chosen], 0)
        return cls(shape[chosen], cost, distance[chosen], slopes_at(cells))

    @classmethod
    def nearest(cls, pieces: Sequence["Kinks"]) -> "Kinks":
        if len(pieces) == 1 and pieces[0].shape.shape[1] == MOST_KINKS:
            return pieces[0]
        if sum(one.shape.shape[1] for one in pieces) < MOST_KINKS:
            pieces = [*pieces, cls.none(*pieces[0].slopes.shape[::2])]
        every = [np.concatenate(arrays, axis=1) for arrays in zip(*(vars(one).values() for one in pieces), strict=True)]
        chosen = np.arange(len(every[0]))[:, None], np.argsort(every[2], axis=1)[:, :MOST_KINKS]
        return cls(*(values[chosen] for values in every))


def _times(table: Array, vectors: Array, runs: Sequence[tuple[int, slice]]) -> Array:
    """Return ``[group, row, point]``, from ``table[variant, group, row, k]`` and ``vectors[group, k, point]``."""
    if len(table) == 1:
        return np.asarray(table[0] @ vectors)
    product = np.empty((*table.shape[1:3], vectors.shape[2]), vectors.dtype)
    for variant, points in runs:
        np.matmul(table[variant], vectors[..., points], out=product[..., points])
    return product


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
        self.elements = channels * count * (len(normed) + bins)

    @cached_property
    def in_single_precision(self) -> "_Samples":
        other = copy(self)
        vars(other).update({name: own.astype(np.float32) for name, own in vars(self).items() if hasattr(own, "astype")})
        return other

    def at(self, bases: "_Bases") -> "_Factors":
        runs, cells = bases.runs, (*self.shape, len(bases.variant))
        scale, nominal, floor = (
            own if own.shape[-1] == 1 else own[..., bases.variant] for own in (self.scale, self.nominal, self.floor)
        )
        shape = nominal + _times(self.shifts, bases.shifts, runs).reshape(cells)
        polynomials = _times(self.norms, bases.powers, runs)
        norm = np.maximum(polynomials.prod(axis=0), 0) * np.exp(_times(self.logs, bases.beyond, runs)[0])
        others = np.exp(_times(self.powers, bases.log_plain, runs)).reshape(cells)
        if (is_negative := bases.plain < 0).any():
            others *= 1 - 2 * (_times(self.powers, is_negative.astype(others.dtype), runs).reshape(cells) % 2)
        others *= scale * norm.reshape(cells[0], 1, *cells[2:])
        return _Factors(np.maximum(shape, floor) * others, floor, polynomials, shape, others)

    def kinks(self, factors: "_Factors", pull: Array, even_slope: Array, variant: Array) -> Kinks:
        """The nearest at which the NLL is convex, with their slopes by the shifted parameters."""
        variant, (count, size) = variant * (len(self.shifts) > 1), even_slope.shape
        shape, cost = factors.shape.reshape(-1, size), factors.others.reshape(len(pull), -1, size) * pull[:, None]

        def slopes_at(cells: Array) -> Array:
            shifts = self.shifts[variant[:, None], 0, cells]
            return np.asarray(shifts[..., :count] + shifts[..., count:] * even_slope.T[:, None])

        return Kinks.among(shape.T, cost.reshape(shape.shape).T, self.reach[:, variant].T, slopes_at)


@dataclass(frozen=True, eq=False)
class _Factors:
    """Each sample's ``rates[channel, bin, sample, point]``, and its norms within ±1.

    ``shape`` is not yet clipped at the ``floor``, and ``others`` is the product of all other factors.
    """

    rates: Array
    floor: Array
    polynomials: Array
    shape: Array
    others: Array


class _Bases:
    """The functions of the parameters that the tables multiply, and the ``runs`` of points that share a variant."""

    def __init__(self, stack: "Stack", points: Array, precision: type = np.float64) -> None:
        self.variant = variant = stack.variant_of(points)
        ends = [0, *(np.flatnonzero(variant[1:] != variant[:-1]) + 1).tolist(), len(points)]
        self.runs = [(int(variant[first]), slice(first, last)) for first, last in pairwise(ends)]
        values: Array = np.ones((points.shape[1] + 1, len(points)), precision)
        values[:-1] = points.T
        self.shifted, normed = values[stack.columns[stack.shifted]], values[stack.columns[stack.normed]]
        self.shifts = np.concatenate([self.shifted, even_part(stack.forms[0], self.shifted)])[None]
        inside = (np.abs(normed) < 1) & (stack.forms[1] == "polynomial")
        # Within ±1 these are the powers of θ. Beyond, they are zero, and one of two further rows is 1.
        powers, beyond = np.empty((DEGREE + 3, *normed.shape), precision), normed * ~inside
        powers[0], powers[-2], powers[-1] = inside, ~inside & (normed >= 0), beyond < 0
        for power in range(DEGREE):
            np.multiply(powers[power], normed, out=powers[power + 1])
        self.powers, self.beyond = powers.transpose(1, 0, 2), np.maximum(np.concatenate([beyond, -beyond]), 0)[None]
        self.plain = values[stack.slots.reshape(-1, stack.slots.shape[2])]
        self.plain[self.plain == 0] = NEARLY_ZERO[values.dtype]
        self.log_plain = np.log(np.abs(self.plain))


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
        self._lookup, self._size = parameters if any(varying) else None, len(parameters.points)
        self._varying = varying
        # The parameters that multiply every sample that varies, as a signal's strength does.
        everywhere = [
            {int(plain[0]) for plain in table.plain if np.all(plain == plain[0])}
            for own in varying
            for sample in own
            for table in sample
            if table is not empty
        ]
        self._switches = sorted(set.intersection(*everywhere) - {-1}) if any(fixed) and everywhere else []
        self.elements = sum(part.elements for part in self._parts) + self.slots[..., 0].size * len(self.columns)

    @cached_property
    def lowest_logs(self) -> tuple[Array, Array]:
        """Some columns, and ``[(up, down), column]``: the log of the least factor that each gives a sample at ±1."""
        logs = np.min([part.logs.min(axis=(0, 1, 2), initial=0) for part in self._parts], axis=0)
        return self.columns[self.normed], logs.reshape(2, -1)

    def variant_of(self, points: Array) -> Array:
        return self._lookup.nearest_points(points) if self._lookup else np.zeros(len(points), int)

    def between_points(self, points: Array) -> Array:
        """The rows for which there is no table."""
        return np.flatnonzero(~self._lookup.is_signal_point(points)) if self._lookup else np.zeros(0, int)

    def _switched_on(self, points: Array, moving: Collection[int] = ()) -> list[_Samples]:
        """The parts that count at these points. Those that vary are the dearest, and a null fit has none of them."""
        is_off = any(column not in moving and not points[:, column].any() for column in self._switches)
        return self._parts[:1] if is_off else self._parts

    def rates(self, points: Array) -> Array:
        """Return ``[bin, point]``, for the bins of all channels."""
        bases, parts = _Bases(self, points), self._switched_on(points)
        return np.asarray(sum(part.at(bases).rates.sum(axis=2) for part in parts)).reshape(-1, len(points))

    @cached_property
    def _every_variant(self) -> _Samples:
        """The samples that vary, with their variants as further samples."""
        count, empty = max(map(len, self._varying)), [SampleTable(*np.zeros((2, self.bins)))] * self._size
        filled = [own + [empty] * (count - len(own)) for own in self._varying]
        return _Samples(self, [[[table for sample in own for table in sample] for own in filled]])

    def at_every_point(self, points: Array) -> Array:
        """Return ``[bin, signal point, point]``: the rates with each point moved to every signal point."""
        bases, rates = _Bases(self, points), np.zeros((self.slots[..., 0].size, self._size, len(points)))
        for part in self._parts:
            if len(part.shifts) == 1:
                rates += part.at(bases).rates.sum(axis=2).reshape(len(rates), 1, -1)
            else:
                rates += self._every_variant.at(bases).rates.reshape(len(rates), -1, *rates.shape[1:]).sum(axis=1)
        return rates

    def slopes(
        self, points: Array, moving: Array, pull: Array | None, kinks: list[Kinks]
    ) -> tuple[Array, Array, Array]:
        """Return ∂r/∂θ as ``[column, bin, point]`` and ``[bin, slot, point]``, and Σ pull ∂²r/∂θ² by column.

        Args:
            points: ``[point, column]``.
            moving: The columns whose slopes are wanted. Those of the others may be wrong.
            pull: ∂NLL/∂r, as ``[bin, point]``; None if the last is not wanted. A fit, which gives it, gets single
                precision. That moves its minimum by a millionth of a standard deviation.
            kinks: Receives the nearest ones, with their slopes by the ``shifted`` columns.
        """
        precision = np.float64 if pull is None else np.float32
        bases, size, (channels, bins, _) = _Bases(self, points, precision), len(points), self.slots.shape
        runs, count, pull = bases.runs, len(bases.shifted), None if pull is None else pull.astype(precision)
        by_norms, by_shifts, plain, norm_bend = list[Array](), list[Array](), list[Array](), list[Array]()
        even_slope = even_part(self.forms[0], bases.shifted, 1)
        parts = self._switched_on(points, moving)
        for part in parts if pull is None else (part.in_single_precision for part in parts):
            factors, samples = part.at(bases), part.shape[2]
            by_shape = (factors.others * (factors.shape >= factors.floor)).reshape(-1, samples, size)
            plain.append(_times(part.powers.swapaxes(2, 3), factors.rates.reshape(by_shape.shape), runs))
            by_shifts.append(_times(part.shifts_by_bin, by_shape, runs))
            relative = _times(part.norm_derivatives, bases.powers, runs).reshape(-1, 2, channels, samples, size)
            relative /= factors.polynomials.reshape(-1, 1, *relative.shape[2:])
            by_norms.append(np.einsum("pcst,cbst->pcbt", relative[:, 0], factors.rates))
            if pull is not None and part.reach.any():
                kinks.append(part.kinks(factors, pull, even_slope, bases.variant))
            if pull is not None:
                pulled = np.einsum("cbst,cbt->cst", factors.rates, pull.reshape(channels, bins, size))
                norm_bend.append(np.einsum("pcst,cst->pt", relative[:, 1], pulled))
        slopes: Array = np.zeros((len(self.columns), channels * bins, size), precision)
        shifts = reduce(np.add, by_shifts)
        slopes[self.normed] = reduce(np.add, by_norms).reshape(-1, *slopes.shape[1:])
        slopes[self.shifted] += (shifts[:, :count] + even_slope * shifts[:, count:]).transpose(1, 0, 2)
        bend = np.zeros((len(self.columns), size))
        if pull is not None:
            bend[self.normed] = reduce(np.add, norm_bend)
            even = np.einsum("kpt,kt->pt", shifts[:, count:], pull)
            bend[self.shifted] += even_part(self.forms[0], bases.shifted, 2) * even
        return slopes, reduce(np.add, plain) / bases.plain, bend


def _slots(tables: Sequence[Sequence[SampleTable]], bins: int) -> Array:
    """Return ``[channel, bin, slot]``, from all the tables of each channel."""
    found = []
    for channel in tables:
        plain = np.reshape([columns for table in channel for columns in table.plain], (-1, bins))
        found += [sorted(set(columns) - {-1}) for columns in plain.T.tolist()]
    width = max(1, *map(len, found))
    return np.array([own + [-1] * (width - len(own)) for own in found]).reshape(len(tables), bins, width)
