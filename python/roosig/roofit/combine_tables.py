"""Reading a template channel of Combine into numbers, from what its classes store."""

import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from roosig.basics.arrays import Array, distinct_rows
from roosig.model.morphs import FLOOR, BinShifts, Lines, MorphedChannel, Morphs, Responses
from roosig.model.parameters import Parameters
from roosig.roofit.combine import arguments
from roosig.roofit.function import Function
from roosig.roofit.lines import LINE_PROBES, line_through
from roosig.roofit.session import members, root, variables
from roosig.roofit.stored_term import StoredTerm

# The tables are tried with all parameters at random, so many of their scales from the start, and must give RooFit's
# rates to this share of the largest.
PROBE_WIDTHS, SAME_RATE = (0.3, 1.0, 1.0, 3.0, 3.0), 1e-9
# A scale may be a mere guess, too small to reach the ends of an interpolation at ±1. It counts as at least 1, or as
# this share of a narrow range.
LEAST_SHARE = 0.1
# With more distinct signal points than this, tables would take longer to make than they save.
MOST_VARIANTS = 200
# An asymmetric log-normal changes from one κ to the other within this distance of zero.
LOG_NORMAL_WIDTH = 0.5
# The kinds of a bin's parameters for Monte Carlo statistics: for the sum, and a Poisson or Gaussian one for a process.
WHOLE, POISSON, GAUSSIAN = 1, 2, 3


class OtherForm(Exception):
    """The channel has a part that the tables lack, so RooFit must evaluate it."""


def _stored(node: Any, member: str) -> Any:
    """A data member, as ROOT would write it to JSON. Combine has no accessors for its templates."""
    if not (found := node.IsA().GetRealData(member)):
        raise OtherForm
    kind = root().TClass.GetClass(found.GetDataMember().GetTrueTypeName())
    # Any class will do that ROOT does not convert by itself.
    address = root().bind_object(root().addressof(node) + (found.GetThisOffset() if kind else 0), "RooLinkedListElem")
    convert, compact = root().TBufferJSON.ConvertToJSON, 3
    try:
        return json.loads(
            str(convert(address, kind, compact) if kind else convert(address, node.IsA(), compact, member))
        )
    except ValueError as error:
        raise OtherForm from error


def _columns(rows: list[tuple[Any, ...]], *kinds: Any) -> list[Array]:
    return [np.array([row[place] for row in rows], kind) for place, kind in enumerate(kinds)]


@dataclass(eq=False)
class _Reader:
    """Collects the rows of a channel's tables, with what no fit moves as at one ``point``."""

    term: StoredTerm
    parameters: Parameters
    point: Array
    scale: list[float] = field(default_factory=list)
    nominal: list[Array] = field(default_factory=list)
    errors: list[Array] = field(default_factory=list)
    norms: list[tuple[Any, ...]] = field(default_factory=list)
    factors: list[tuple[Any, ...]] = field(default_factory=list)
    morphs: list[tuple[Any, ...]] = field(default_factory=list)
    shifts: list[tuple[Any, ...]] = field(default_factory=list)

    def _bins(self, template: dict[str, Any]) -> Array:
        """A channel with fewer bins than others is filled up with empty ones."""
        values, size = np.array(template["values_"][: template["size_"]], float), len(self.term.observed)
        if len(values) > size:
            raise OtherForm
        return np.pad(values, (0, size - len(values)))

    def _line(self, node: Any) -> tuple[int, float, float]:
        """The column, intercept and slope of a function that is linear in one floating parameter, or constant."""
        column = self.parameters.column
        if not node.isDerived():
            if (own := column.get(node.GetName(), -1)) < 0:
                return -1, node.getVal(), 0.0
            return (own, 0.0, 1.0) if own < self.parameters.member else (-1, self.point[own], 0.0)
        used = variables(node)
        free = [column[name] for name in used if column.get(name, np.inf) < self.parameters.member]
        if len(free) > 1 or used.keys() & set(self.term.observables):
            raise OtherForm
        points = np.tile(self.point, (len(LINE_PROBES), 1))
        points[:, free] = LINE_PROBES[:, None]
        if (line := line_through(Function(node, (), self.parameters.names)(points)[0][:, 0])) is None:
            raise OtherForm
        return free[0] if free else -1, line[0], line[1]

    def _response(self, theta: Any, width: float, odd: Any, even: Any, rows: list[tuple[Any, ...]]) -> Any:
        """Add the response to a multiple of a parameter. If that is fixed, return its effect instead."""
        column, intercept, slope = self._line(theta)
        if not slope:
            own = Responses(*(np.array([value]) for value in (0, 0, width, 0, 0)))
            return odd * intercept + even * own.rounded(np.array([[intercept]]))[0, 0]
        if intercept:
            raise OtherForm
        rows.append((len(self.scale) - 1, column, width / abs(slope), odd * slope, even * abs(slope)))
        return 0.0

    def _log_normal(self, theta: Any, log_low: float, log_high: float) -> None:
        odd, even = (log_high - log_low) / 2, (log_high + log_low) / 2
        self.scale[-1] *= np.exp(self._response(theta, LOG_NORMAL_WIDTH, odd, even, self.norms))

    def _multiply(self, node: Any) -> None:
        """Add a factor to the yield of the last process."""
        if node.InheritsFrom("RooProduct") and not node.categoricalComponents().size():
            for inner in members(node.realComponents()):
                self._multiply(inner)
        elif node.InheritsFrom("ProcessNormalization"):
            self.scale[-1] *= _stored(node, "nominalValue_")
            for theta, log in zip(arguments(node, "thetaList"), _stored(node, "logKappa_"), strict=True):
                self._log_normal(theta, -log, log)
            for theta, logs in zip(arguments(node, "asymmThetaList"), _stored(node, "logAsymmKappa_"), strict=True):
                self._log_normal(theta, logs["first"], logs["second"])
            for inner in arguments(node, "otherFactorList"):
                self._multiply(inner)
        elif node.InheritsFrom("AsymPow"):
            low, high, theta = (node.getProxy(place).absArg() for place in range(3))
            kappas = np.array([self._line(low), self._line(high)])
            if kappas[:, 2].any():
                raise OtherForm
            self._log_normal(theta, *np.log(kappas[:, 1]))
        elif (line := self._line(node))[2]:
            self.factors.append((len(self.scale) - 1, *line))
        else:
            self.scale[-1] *= line[1]

    def _process(self, coefficient: Any, nominal: Array, errors: Array) -> None:
        self.scale.append(1.0)
        self.nominal.append(nominal)
        self.errors.append(errors)
        self._multiply(coefficient)

    def _morph(self, theta: Any, width: float, difference: Array, total: Array) -> None:
        """Add a shape systematic to the last process, from the difference and the sum of its two shifts."""
        self.nominal[-1] = self.nominal[-1] + self._response(theta, width, difference / 2, total / 2, self.morphs)

    def _pdf(self, pdf: Any, coefficient: Any) -> None:
        if not pdf.InheritsFrom("FastVerticalInterpHistPdf2"):
            raise OtherForm
        self._process(coefficient, nominal := self._bins(_stored(pdf, "_cacheNominal")), 0 * nominal)
        width = _stored(pdf, "_smoothRegion")
        for theta, morph in zip(arguments(pdf, "coefList"), _stored(pdf, "_morphs"), strict=True):
            self._morph(theta, width, self._bins(morph["diff"]), self._bins(morph["sum"]))

    def _propagator(self, node: Any) -> None:
        for function, coefficient in zip(arguments(node, "funcs"), arguments(node, "coeffs"), strict=True):
            if arguments(function, "hmorphs") or arguments(function, "external_morph"):
                raise OtherForm
            nominal, *ends = map(self._bins, _stored(function, "storage_"))
            self._process(coefficient, nominal, self._bins(_stored(function, "binerrors_")))
            for theta, down, up in zip(arguments(function, "vmorphs"), ends[::2], ends[1::2], strict=True):
                self._morph(theta, _stored(function, "vsmooth_par_"), up - down, up + down - 2 * nominal)

    def _hist_sum(self, node: Any) -> None:
        if arguments(node, "external_morphs"):
            raise OtherForm
        templates, thetas = list(map(self._bins, _stored(node, "storage_"))), arguments(node, "morphpars")
        firsts, errors, widths = (_stored(node, name) for name in ("process_fields_", "binerrors_", "vsmooth_par_"))
        places = np.reshape(_stored(node, "vmorph_fields_"), (len(firsts), len(thetas)))
        for process, coefficient in enumerate(arguments(node, "coeffpars")):
            self._process(coefficient, templates[firsts[process]], self._bins(errors[process]))
            for theta, place in zip(thetas, places[process], strict=True):
                if place >= 0:
                    self._morph(theta, widths[process], templates[place + 1], templates[place])

    def _bin_shifts(self, node: Any) -> None:
        kinds = [
            (place, process, kind)
            for place, own in enumerate(_stored(node, "bintypes_"))
            for process, kind in enumerate(own)
            if kind in (WHOLE, POISSON, GAUSSIAN)
        ]
        for (place, process, kind), parameter in zip(kinds, arguments(node, "binpars"), strict=True):
            column, intercept, slope = self._line(parameter)
            is_relative = kind == POISSON
            self.shifts.append(
                (column, intercept - is_relative, slope, place, -1 if kind == WHOLE else process, is_relative)
            )

    def read(self) -> MorphedChannel:
        pdf, bins, shifts_raw = self.term.pdf, self.term.bins, False
        assert bins
        if is_normalised := bool(pdf.InheritsFrom("RooAddPdf")):
            for shape, coefficient in zip(members(pdf.pdfList()), members(pdf.coefList()), strict=False):
                self._pdf(shape, coefficient)
        elif pdf.InheritsFrom("RooRealSumPdf") and pdf.funcList().size() == 1:
            (node,) = members(pdf.funcList())
            if not ((shifts_raw := node.InheritsFrom("CMSHistSum")) or node.InheritsFrom("CMSHistErrorPropagator")):
                raise OtherForm
            (self._hist_sum if shifts_raw else self._propagator)(node)
            self._bin_shifts(node)
        if not self.scale:
            raise OtherForm
        process, column, width, odd, even = _columns(self.morphs, int, int, float, float, float)
        factor_of, *factors = _columns(self.factors, int, int, float, float)
        shifts = _columns(self.shifts, int, float, float, int, int, bool)
        return MorphedChannel(
            bins.volumes,
            np.array(self.scale),
            Responses(*_columns(self.norms, int, int, float, float, float)),
            Lines(*factors),
            factor_of,
            np.array(self.nominal),
            Responses(process, column, width, *(own.reshape(-1, len(bins.volumes)) for own in (odd, even))),
            is_normalised,
            np.array(self.errors),
            BinShifts(Lines(*shifts[:3]), *shifts[3:]),
            bool(shifts_raw),
        )


def _verified(channel: MorphedChannel, term: StoredTerm, parameters: Parameters, point: Array) -> MorphedChannel:
    assert term.bins
    points, free = np.tile(point, (len(PROBE_WIDTHS), 1)), parameters.free
    scale = np.maximum(parameters.scale, np.minimum(np.ptp(parameters.ranges, axis=1) * LEAST_SHARE, 1))
    steps = np.random.default_rng(0).uniform(-1, 1, points[:, free].shape) * np.outer(PROBE_WIDTHS, scale)
    points[:, free] = np.clip(points[:, free] + steps, *parameters.ranges.T)
    function = Function(term.pdf, term.observables, parameters.names, channel.is_normalised, batched=False)
    values, events = function(points, np.ascontiguousarray(term.bins.centres.T), channel.is_normalised)
    theirs, ours = values * events[:, None], channel.rates(points)
    # Combine floors the bins that fill up a short channel in some steps and not in others.
    slack = (SAME_RATE + FLOOR * len(channel.volume)) * np.abs(ours).max(axis=1, keepdims=True)
    is_same = np.abs(ours - theirs) <= slack + FLOOR * (1 + len(channel.scale))
    # RooFit gives no value where a rate is negative.
    if not (is_valid := ours.min(axis=1) >= 0).any() or not is_same[is_valid].all():
        raise OtherForm
    return channel


def morphs_of(terms: list[StoredTerm], parameters: Parameters) -> Morphs | None:
    """A channel as tables, given its term in each workspace of the series; None if any part has another form."""
    if not all(term.extended and term.bins and term.bins.kept.all() and term.is_flat_in_bins for term in terms):
        return None
    used = {parameters.column[name] for term in terms for name in term.parameters if name in parameters.column}
    held = sorted(column for column in used | {parameters.member} if column >= parameters.member)
    points = parameters.at_points(parameters.start, np.arange(len(parameters.points)))
    first, variant_at = distinct_rows(points[:, held])
    if len(first) > MOST_VARIANTS or used & parameters.penalties.keys() or len(terms[0].observables) > 1:
        return None
    try:
        own = [(terms[int(point[parameters.member])], parameters, point) for point in points[first]]
        return Morphs([_verified(_Reader(*each).read(), *each) for each in own], variant_at)
    except OtherForm:
        return None
