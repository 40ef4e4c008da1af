"""Reading a HistFactory channel into numbers, by asking RooFit what each of its factors does."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from roosig.basics.arrays import Array, distinct_rows
from roosig.model.parameters import Parameters
from roosig.model.templates import NORM_FORMS, ROUNDINGS, SampleTable, Templates, even_part, joining_polynomial
from roosig.roofit.function import Function
from roosig.roofit.session import members, root, variables
from roosig.roofit.stored_term import StoredTerm

# A form is tried with all parameters at random, in each of these ranges, and must give RooFit's values to this share.
PROBE_RANGES, SAME_VALUE = (0.5, 1.5, 1.5, 4.0), 1e-9
# A response below this share of the nominal value is rounding.
NO_RESPONSE = 1e-14
# With more signal points than this, tables would take longer to make than they save.
MOST_POINTS = 2000
ALL_FORMS = frozenset((shift, norm) for shift in ROUNDINGS for norm in NORM_FORMS)


@dataclass(frozen=True, eq=False)
class _Reading:
    """A factor or a product of factors, and the forms of interpolation that agree with it."""

    table: SampleTable
    forms: frozenset[tuple[str, str]] = ALL_FORMS

    def times(self, other: "_Reading") -> "_Reading":
        one, two = (self.table, other.table) if self.table.shifts else (other.table, self.table)
        is_simple = not two.shifts and one.norms.keys().isdisjoint(two.norms)
        scale, norms, plain = one.scale * two.scale * two.nominal, {**one.norms, **two.norms}, [*one.plain, *two.plain]
        forms = self.forms & other.forms if is_simple else frozenset()
        return _Reading(replace(one, scale=scale, norms=norms, plain=plain), forms)


def _factors(node: Any) -> Iterator[Any]:
    if node.InheritsFrom("RooProduct") and not node.categoricalComponents().size():
        for inner in members(node.realComponents()):
            yield from _factors(inner)
    else:
        yield node


def _agree(predicted: Array, values: Array) -> bool:
    return bool(np.all(np.abs(predicted - values) <= SAME_VALUE * np.abs(values).max(axis=0)))


def _norm(form: str, logs: Array, probes: Array) -> Array:
    """Return ``[probe, 1]``, from ``logs[(up, down), parameter]``."""
    each = np.exp(np.abs(probes) * np.where(probes > 0, *logs))
    if form == "polynomial":
        inside = np.polynomial.polynomial.polyval(probes, joining_polynomial(*logs).T, tensor=False)
        each = np.where(np.abs(probes) < 1, inside, each)
    return np.asarray(each.prod(axis=1, keepdims=True).clip(0))


def _recognised(columns: Array, probes: Array, values: Array, floor: float) -> _Reading:
    """Find the form of a factor from its ``values[point, bin]``: at zero, each parameter at 1, at -1, the probes."""
    count, ones = len(columns), np.ones(values.shape[1])
    nominal, ends, probed = values[0], values[1 : 1 + 2 * count].reshape(2, count, len(ones)), values[1 + 2 * count :]
    shifts = ends - nominal
    matters = np.any(np.abs(shifts) > NO_RESPONSE * np.abs(nominal), axis=(0, 2))
    if not matters.any() and _agree(nominal, probed):
        return _Reading(SampleTable(np.maximum(nominal, floor), ones))
    is_parameter = np.all(probed[:, None] == probes[..., None], axis=0)  # [parameter, bin]
    is_plain = is_parameter.any(axis=0)
    if np.all(is_plain | np.all(values == nominal, axis=0)) and floor < 0:
        plain = np.where(is_plain, columns[is_parameter.argmax(axis=0)], -1)
        return _Reading(SampleTable(np.where(is_plain, 1, nominal), ones, plain=[plain]))
    columns, probes, shifts, ends = columns[matters].tolist(), probes[:, matters], shifts[:, matters], ends[:, matters]
    logs = np.log(ends[..., 0] / nominal[0])
    forms = {form for form in NORM_FORMS if _agree(nominal * _norm(form, logs, probes), probed.clip(0))}
    # Tiny shifts of a single bin would also pass for norms, and then clash with the sample's true norms.
    if forms and floor < 0:
        table = SampleTable(nominal, ones, norms=dict(zip(columns, logs.T, strict=True)))
        return _Reading(table, frozenset(both for both in ALL_FORMS if both[1] in forms))
    odd, even = probes @ (shifts[0] - shifts[1]) / 2, (shifts[0] + shifts[1]) / 2
    forms = {form for form in ROUNDINGS if _agree(nominal + odd + even_part(form, probes) @ even, probed)}
    table = SampleTable(ones, nominal, floor, dict(zip(columns, shifts.transpose(1, 0, 2), strict=True)))
    return _Reading(table, frozenset(both for both in ALL_FORMS if both[0] in forms))


def _read_factor(node: Any, term: StoredTerm, parameters: Parameters, points: Array) -> list[_Reading]:
    """The factor at each of some points, which differ in what no fit moves."""
    assert term.bins
    used = variables(node)
    own = np.array([parameters.column[name] for name in used if name in parameters.column], int)
    free, axes = own[own < parameters.member], [name in used for name in term.observables]
    observables = [name for name in term.observables if name in used]
    function, floor = Function(node, observables, parameters.names, batched=False), -np.inf
    if node.InheritsFrom("PiecewiseInterpolation") and node.positiveDefinite():
        # Clipped values would hide the responses.
        root().bind_object(root().addressof(function.loop.copy), node.ClassName()).setPositiveDefinite(False)
        floor = 0.0
    probes = np.random.default_rng(0).uniform(-1, 1, (len(PROBE_RANGES), len(free))) * np.c_[list(PROBE_RANGES)]
    settings = np.r_[np.zeros((1, len(free))), np.eye(len(free)), -np.eye(len(free)), probes]
    first, place = distinct_rows(points[:, own[own >= parameters.member]])
    readings = []
    for point in points[first]:
        rows = np.tile(point, (len(settings), 1))
        rows[:, free] = settings
        # One bin at a time, since RooFit reads every histogram anew when the observable moves.
        bins = [centre[axes, None].copy() for centre in term.bins.centres] if observables else [None]
        values = np.hstack([function(rows, centre)[0] for centre in bins])
        readings.append(_recognised(free, probes, np.broadcast_to(values, (len(rows), len(term.observed))), floor))
    return [readings[index] for index in place]


def _read_samples(term: StoredTerm, parameters: Parameters, points: Array) -> Iterator[list[_Reading]]:
    """Each sample, at each of the points."""
    known: dict[str, list[_Reading]] = {}
    for function, coefficient in zip(members(term.pdf.funcList()), members(term.pdf.coefList()), strict=True):
        parts = [*_factors(function), *_factors(coefficient)]
        nodes, names = {node.GetName(): node for node in parts}, [node.GetName() for node in parts]
        known |= {name: _read_factor(nodes[name], term, parameters, points) for name in nodes.keys() - known.keys()}
        each = list(zip(*(known[name] for name in names), strict=True))
        products = {factors: reduce(_Reading.times, factors) for factors in set(each)}
        yield [products[factors] for factors in each]


def tabulated(terms: list[StoredTerm], parameters: Parameters) -> Templates | None:
    """A channel as tables, given its term in each workspace of the series; None if any part has another form."""
    points = parameters.at_points(parameters.start, np.arange(len(parameters.points)))
    samples: list[list[SampleTable]] = [[] for _ in points]
    forms = ALL_FORMS
    for member, term in enumerate(terms):
        pdf, rows = term.pdf, np.flatnonzero(points[:, parameters.member] == member)
        has_choices = any(parameters.column.get(name) in parameters.penalties for name in term.parameters)
        is_sum = term.is_flat_in_bins and pdf.funcList().size() == pdf.coefList().size() and not pdf.getFloor()
        if has_choices or term.levels or not is_sum or len(points) > MOST_POINTS:
            return None
        for readings in _read_samples(term, parameters, points[rows]):
            if not (forms := forms.intersection(*(reading.forms for reading in readings))):
                return None
            for row, reading in zip(rows, readings, strict=True):
                samples[row].append(reading.table)
    shift = next(form for form in ROUNDINGS if any(both[0] == form for both in forms))
    return Templates(samples, (shift, next(form for form in NORM_FORMS if (shift, form) in forms)))
