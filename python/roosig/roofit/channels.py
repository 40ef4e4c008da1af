"""Splitting a pdf and its data into channels."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from roosig.basics.arrays import Array
from roosig.basics.errors import InputError, listing
from roosig.model.terms import Bins, in_region
from roosig.roofit.binning import find_edges, is_poisson_sum
from roosig.roofit.categories import admits, channels_of
from roosig.roofit.conditional import conditions_of, with_conditions
from roosig.roofit.ranges import fit_region, forget_stored_range, named, on_edges, refuse_unrecorded
from roosig.roofit.session import factors, limits, members, variables
from roosig.roofit.stored_term import StoredTerm
from roosig.roofit.table import Table

# Yields that add up to 1, to this tolerance, cannot be meant as yields if the data have so many events.
UNIT_SUM, TOO_MANY_EVENTS = 1e-6, 10


def observed_factors(pdf: Any, columns: set[str]) -> list[Any]:
    """The factors of a product that are no constraints."""
    return [factor for factor in factors(pdf) if columns & variables(factor).keys()]


def _walk(
    pdf: Any, columns: set[str], name: str, states: dict[str, int]
) -> Iterator[tuple[str, Any, dict[str, int], Any]]:
    """Descend through RooSimultaneous and through products with constraints, to each channel's pdf and its product."""
    main = observed_factors(pdf, columns)
    if len(main) != 1 or not main[0].InheritsFrom("RooSimultaneous"):
        yield name or "main", main[0] if len(main) == 1 else pdf, states, pdf
        return
    index = main[0].indexCat()
    if not index.isLValue() or not variables(index).keys() <= columns:
        raise InputError(f"the data lack the category {index.GetName()} of {main[0].GetName()}. Choose with --data.")
    for label, channel, own in channels_of(main[0]):
        if all(states.get(key, state) == state for key, state in own.items()):
            yield from _walk(channel, columns, f"{name}/{label}" if name else label, states | own)


def walk_channels(pdf: Any, columns: set[str]) -> Iterator[tuple[str, Any, dict[str, int], Any]]:
    """Each channel's name, its pdf without the constraints, its states, and the product that holds that pdf."""
    return _walk(pdf, columns, "", {})


def observed_in(values: Array, weights: Array, bins: Bins | None, region: Array) -> Array:
    """Bin counts, or the events in the region."""
    if bins:
        return bins.count(values, weights)
    inside = in_region(region, values)
    return np.repeat(values[inside], weights[inside].astype(int), axis=0)


def _check_yields(name: str, pdf: Any, events: float) -> None:
    if pdf.InheritsFrom("RooAddPdf") and events >= TOO_MANY_EVENTS:
        shares = np.array([coefficient.getVal() for coefficient in members(pdf.coefList())])
        if np.all((shares > 0) & (shares < 1)) and abs(shares.sum() - 1) < UNIT_SUM:
            raise InputError(
                f"the extended pdf {pdf.GetName()} of channel {name} expects 1 event and the data have {events:g}: "
                "its coefficients are fractions, which RooFit reads as yields. "
                "Leave out the last coefficient or use yields, and name that pdf with --pdf."
            )


class Splitter:
    """Makes the terms of a pdf's channels. ``outside`` marks the rows that a range leaves out."""

    def __init__(
        self,
        pdf: Any,
        table: Table,
        fit_range: str | None,
        range_names: list[str],
        conditional: frozenset[str],
        notes: list[str],
    ) -> None:
        self._table, self._columns, self._notes = table, set(table.columns), notes
        self.terms: list[StoredTerm] = []
        self.outside = np.zeros(len(table.weights), bool)
        forget_stored_range(pdf, fit_range)
        self._has_pdf, leaves = self.outside.copy(), variables(pdf)
        for name, channel, states, product in walk_channels(pdf, self._columns):
            forget_stored_range(channel, fit_range)
            self._has_pdf[table.rows(states)] = True
            given = conditional | conditions_of(product, self._columns)
            self._add_channel(name, channel, states, [own for own in range_names if admits(own, states, leaves)], given)
        if names := sorted({name for term in self.terms for name in term.conditional}):
            notes.append(
                f"The pdf is conditional on {listing(names)}; toys draw from a histogram of the observed values."
            )

    def note_unused(self, masked: Iterable[dict[str, int]]) -> None:
        """Count the events that no channel has. Those in the masked states stay blind."""
        weights = np.where(self._has_pdf, 0, self._table.weights)
        for states in masked:
            weights[self._table.rows(states)] = 0
        if left_out := weights.sum():
            self._notes.append(
                f"Left out {left_out:g} events in categories that have no pdf or are outside the fit range."
            )

    def _observables(self, name: str, pdf: Any) -> dict[str, Any]:
        own = {key: leaf for key, leaf in variables(pdf).items() if key in self._columns}
        if not own:
            raise InputError(
                f"the pdf {pdf.GetName()} has no observable in the dataset {self._table.data.GetName()}. "
                "See --pdf and --data."
            )
        return own

    def _in_range(self, name: str, pdf: Any, observables: dict[str, Any], rows: Array) -> Array:
        """The rows within the variables' ranges, which may have been narrowed since the data were made."""
        table, full = self._table, np.array([[limits(variable) for variable in observables.values()]])
        inside = in_region(full, table.values(tuple(observables), rows))
        if lost := table.weights[rows[~inside]].sum():
            if not table.weights[rows[inside]].any() or any(f.InheritsFrom("RooPoisson") for f in factors(pdf)):
                raise InputError(
                    f"channel {name} has data outside the range of {listing(observables)}. Widen it with --range."
                )
            self._notes.append(
                f"Left out {lost:g} events of channel {name} outside the range of {listing(observables)}."
            )
        return np.asarray(rows[inside])

    def _add_channel(
        self, name: str, pdf: Any, states: dict[str, int], range_names: list[str], given: frozenset[str]
    ) -> None:
        """One term for the channel, or one for each of its independent factors, such as counts."""
        table, observables, every = self._table, self._observables(name, pdf), self._table.rows(states)
        if indices := observables.keys() & states.keys():
            raise InputError(
                f"the pdf of channel {name} depends on the category {listing(indices)}, which also chooses it. "
                "RooFit gives it one state in all channels; use a constant in its place."
            )
        rows = self._in_range(name, pdf, observables, every)
        region, main = fit_region(name, list(observables.values()), range_names), observed_factors(pdf, self._columns)
        independent = len(main) > 1 and sum(len(self._observables(name, f)) for f in main) == len(observables)
        as_events = np.all(table.weights[rows] == 1) and not table.data.InheritsFrom("RooDataHist")
        is_plain = not any(key in given or leaf.isCategory() for key, leaf in observables.items())
        if independent and as_events and is_plain and len(region) == 1 and not pdf.canBeExtended():
            # An event that one observable puts outside the fit range is lost to every factor.
            rows = rows[in_region(region, table.values(tuple(observables), rows))]
            for factor in main:
                axes = [list(observables).index(key) for key in self._observables(name, factor)]
                self._add_term(f"{name}/{factor.GetName()}", name, factor, states, rows, region[:, axes], given)
        else:
            self._add_term(name, name, pdf, states, rows, region, given)
        self.outside[np.setdiff1d(every, self.terms[-1].entries)] = True

    def _add_term(
        self,
        name: str,
        channel: str,
        pdf: Any,
        states: dict[str, int],
        rows: Array,
        region: Array,
        given: frozenset[str],
    ) -> None:
        table, own = self._table, self._observables(name, pdf)
        observables, values, weights = list(own.values()), table.values(tuple(own), rows), table.weights[rows]
        edges = find_edges(name, pdf, observables, table.data, values, weights, region)
        extended = bool(pdf.canBeExtended()) or is_poisson_sum(pdf)
        # The range of a single measurement, or of a count, is no limit on what was recorded.
        if edges or extended or (len(rows) != 1 and not pdf.InheritsFrom("RooPoisson")):
            ranged = {axis: v for axis, v in enumerate(observables) if not (v.isCategory() or v.GetName() in given)}
            refuse_unrecorded(name, region, ranged, table.data, edges)
        bins, fit_range = None, named(region, observables, f"roosig_{len(self.terms)}")
        if edges:
            region = on_edges(region, edges)
            fit_range = fit_range and named(region, observables, f"roosig_{len(self.terms)}")
            bins = Bins(edges, in_region(region, Bins(edges, np.empty(0)).all_centres))
        if extended:
            _check_yields(name, pdf, weights.sum())
        observed = observed_in(values, weights, bins, region)
        is_used = bins.holds(values) if bins else in_region(region, values)
        term = StoredTerm(
            name,
            tuple(own),
            observed,
            region,
            channel,
            bins,
            extended,
            fit_range,
            pdf=pdf,
            states=states,
            entries=rows[is_used],
        )
        self.terms.append(with_conditions(term, given, values[is_used], weights[is_used]))
