"""Splitting a pdf and its data into channels."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from roosig.arrays import Array
from roosig.errors import InputError, listing
from roosig.workspace.binning import find_edges
from roosig.workspace.parts import Bins, Part, in_region, limits
from roosig.workspace.session import arg_list, arg_set, by_name, components, loops, members, variables

FULL_RANGE = "full"


def factors(pdf: Any) -> list[Any]:
    """The pdfs that a product multiplies, through nested products."""
    if not pdf.InheritsFrom("RooProdPdf"):
        return [pdf]
    return [inner for factor in members(pdf.pdfList()) for inner in factors(factor)]


def _labels(category: Any) -> dict[str, int]:
    return {str(state.first): int(state.second) for state in category}


def _walk(pdf: Any, columns: set[str], name: str, states: dict[str, int]) -> Iterator[tuple[str, Any, dict[str, int]]]:
    """Descend through RooSimultaneous and through products with constraints, to the channels."""
    main = [factor for factor in factors(pdf) if columns & variables(factor).keys()]
    if len(main) != 1 or not main[0].InheritsFrom("RooSimultaneous"):
        yield name or "main", main[0] if len(main) == 1 else pdf, states
        return
    index = main[0].indexCat()
    if not index.isLValue() or not variables(index).keys() <= columns:
        raise InputError(f"the data lack the category {index.GetName()} of {main[0].GetName()}. Choose with --data.")
    for label in sorted(_labels(index)):
        if channel := main[0].getPdf(label):
            index.setLabel(label)
            own = {key: leaf.getCurrentIndex() for key, leaf in variables(index).items()}
            if all(states.get(key, state) == state for key, state in own.items()):
                yield from _walk(channel, columns, f"{name}/{label}" if name else label, states | own)


class Table:
    """A dataset as columns. Categories are numbered as in the model, matched by their labels."""

    def __init__(self, data: Any, model_variables: Mapping[str, Any]) -> None:
        stored = {name: column for name, column in by_name(data.get()).items() if name in model_variables}
        table = np.empty((data.numEntries(), len(stored) + 1))
        loops().read(data, arg_list(stored.values()), table.ctypes.data)
        if not np.all(np.isfinite(table)):
            raise InputError(f"the dataset {data.GetName()} holds values that are not finite.")
        if np.any(table[:, -1] < 0):
            raise InputError(f"the dataset {data.GetName()} has negative weights, which no count can have.")
        self.weights = table[:, -1]
        self.columns = dict(zip(stored, table.T, strict=False))
        for name, column in stored.items():
            if column.isCategory():
                wanted, numbered = _labels(model_variables[name]), np.full(len(table), np.nan)
                for label, state in _labels(column).items():
                    numbered[self.columns[name] == state] = wanted.get(label, np.nan)
                self.columns[name] = numbered

    def rows(self, states: Mapping[str, int]) -> Array:
        chosen = np.ones(len(self.weights), bool)
        for name, state in states.items():
            chosen &= self.columns[name] == state
        return chosen

    def select(self, observables: tuple[str, ...], states: Mapping[str, int]) -> tuple[Array, Array]:
        rows = self.rows(states)
        return np.stack([self.columns[name][rows] for name in observables], axis=1), self.weights[rows]


def observed_in(values: Array, weights: Array, bins: Bins | None, region: Array) -> Array:
    """Bin counts, or the events in the region."""
    if bins:
        return bins.count(values, weights)
    inside = in_region(region, values)
    return np.repeat(values[inside], weights[inside].astype(int), axis=0)


def _forget_stored_range(pdf: Any, fit_range: str | None) -> None:
    """A range left on a pdf by an earlier fit may or may not be the range of the search."""
    stored = pdf.normRange() or pdf.getStringAttribute("fitrange")
    if stored and not fit_range:
        raise InputError(
            f"the pdf {pdf.GetName()} was last used in the range {stored}. "
            f"Say which is meant: --fit-range {stored} or --fit-range {FULL_RANGE}."
        )
    for node in components(pdf) if fit_range else []:
        if node.InheritsFrom("RooAbsPdf") and node.normRange():
            node.setNormRange("")


def _region(name: str, observables: list[Any], fit_range: str | None) -> tuple[Array, str | None]:
    """The boxes that are fitted, and their range names if these are not the full range."""
    names = [
        found
        for part in (fit_range or "").split(",")
        for found in [n for n in (f"{part}_{name}", part) if part and any(v.hasRange(n) for v in observables)][:1]
    ]
    boxes = [[limits(v, n if v.hasRange(n) else "") for v in observables] for n in names or [""]]
    region = np.array(boxes)
    for index, box in enumerate(region):
        if np.any(np.all((box[:, 0] < region[:index, :, 1]) & (box[:, 1] > region[:index, :, 0]), axis=1)):
            raise InputError(f"the ranges {listing(names)} overlap (--fit-range).")
    return region, ",".join(names) or None


def _snap(region: Array, edges: tuple[Array, ...], observables: list[Any], names: str) -> None:
    """Move a fit range to the nearest bin edges, so that it holds whole bins."""
    for box, name in zip(region, names.split(","), strict=True):
        for ends, edge, variable in zip(box, edges, observables, strict=True):
            ends[:] = edge[np.abs(edge[:, None] - ends).argmin(axis=0)]
            variable.setRange(name, *ends)


def _check_yields(name: str, pdf: Any, events: float) -> None:
    if pdf.InheritsFrom("RooAddPdf") and events >= 10:
        shares = np.array([coefficient.getVal() for coefficient in members(pdf.coefList())])
        if np.all((shares > 0) & (shares < 1)) and abs(shares.sum() - 1) < 1e-6:
            raise InputError(
                f"the extended pdf {pdf.GetName()} of channel {name} expects 1 event and the data have {events:g}: "
                "its coefficients are fractions, which RooFit reads as yields. "
                "Leave out the last coefficient or use yields, and name that pdf with --pdf."
            )


def _part(
    name: str, channel: str, pdf: Any, states: dict[str, int], data: Any, table: Table, fit_range: str | None
) -> Part:
    own = {key: leaf for key, leaf in variables(pdf).items() if key in table.columns}
    if categories := [key for key, leaf in own.items() if leaf.isCategory()]:
        raise InputError(
            f"channel {name} depends on the category {listing(categories)}; split it with a RooSimultaneous."
        )
    if not own:
        raise InputError(
            f"the pdf {pdf.GetName()} has no observable in the dataset {data.GetName()}. See --pdf and --data."
        )
    observables = list(own.values())
    values, weights = table.select(tuple(own), states)
    full = np.array([[limits(variable) for variable in observables]])
    if np.any(weights[~in_region(full, values)]):
        raise InputError(f"channel {name} has data outside the range of {listing(own)}. Widen it with --range.")
    region, range_names = _region(channel, observables, fit_range)
    edges = find_edges(name, pdf, observables, data, values, weights)
    bins = None
    if edges:
        if range_names:
            _snap(region, edges, observables, range_names)
        bins = Bins(edges, in_region(region, Bins(edges, np.empty(0)).all_centres))
    extended = bool(pdf.canBeExtended())
    if extended:
        _check_yields(name, pdf, weights.sum())
    observed = observed_in(values, weights, bins, region)
    return Part(name, pdf, tuple(own), observed, region, channel, states, bins, extended, range_names)


def split_channels(pdf: Any, data: Any, table: Table, fit_range: str | None, notes: list[str]) -> list[Part]:
    """One part for each channel, or for each count of a channel that is a product of counts."""
    columns, parts = set(table.columns), []
    used = np.zeros(len(table.weights), bool)
    _forget_stored_range(pdf, fit_range)
    for name, channel, states in _walk(pdf, columns, "", {}):
        _forget_stored_range(channel, fit_range)
        main = [factor for factor in factors(channel) if columns & variables(factor).keys()]
        own = [key for factor in main for key in columns & variables(factor).keys()]
        rows = table.rows(states)
        used |= rows
        independent = len(main) > 1 and len(own) == len(set(own)) and not channel.canBeExtended()
        if independent and np.all(table.weights[rows] == 1) and not data.InheritsFrom("RooDataHist"):
            parts += [_part(f"{name}/{f.GetName()}", name, f, states, data, table, fit_range) for f in main]
        else:
            parts.append(_part(name, name, channel, states, data, table, fit_range))
    if fit_range not in (None, FULL_RANGE):
        known = {name for part in parts for name in (part.fit_range or "").split(",")}
        for wanted in str(fit_range).split(","):
            if not any(name == wanted or name.startswith(f"{wanted}_") for name in known):
                stored = {str(n) for p in parts for o in p.observables for n in p.variables[o].getBinningNames()}
                raise InputError(f"no observable has a range {wanted!r}. There are: {listing(sorted(stored - {''}))}.")
    if left_out := table.weights[~used].sum():
        notes.append(f"Left out {left_out:g} events in categories that have no pdf.")
    return parts


def normalisation_set(part: Part) -> Any:
    return arg_set(part.variables[name] for name in part.observables)
