"""Observables that a channel's pdf takes as given, and observables that are categories."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from roosig.basics.arrays import Array
from roosig.basics.errors import InputError, listing
from roosig.model.conditions import Conditions, histogram_edges
from roosig.roofit.session import arg_set, by_name, labels, loops, members, servers, variables
from roosig.roofit.stored_term import StoredTerm
from roosig.roofit.templates import stored_edges

# Yields are the same if they agree to this share, as RooFit's numeric integrals do.
SAME_YIELD = 1e-6


def conditions_of(pdf: Any, columns: set[str]) -> set[str]:
    """The observables that the products in a pdf take as given, and that it has no distribution for."""
    if not pdf.InheritsFrom("RooProdPdf"):
        inner = (server for server in servers(pdf) if server.InheritsFrom("RooAbsPdf"))
        return set().union(*(conditions_of(server, columns) for server in inner))
    given, distributed = set[str](), set[str]()
    for factor in members(pdf.pdfList()):
        if own := columns & variables(factor).keys():
            conditions, listed = conditions_of(factor, columns), pdf.findPdfNSet(factor)
            if listed and listed.size():
                conditions |= (
                    own & by_name(listed).keys() if listed.GetName() == "cset" else own - by_name(listed).keys()
                )
            given, distributed = given | conditions, distributed | (own - conditions)
    return given - distributed


def _refuse_unsuited(term: StoredTerm, given: list[str], values: Array) -> None:
    names = listing(given)
    if len(given) == len(term.observables):
        raise InputError(f"every observable of channel {term.name} is conditional ({names}), so toys can draw nothing.")
    if not len(values):
        raise InputError(f"channel {term.name} has no events, from which toys could take the conditional {names}.")
    if term.fit_range:
        raise InputError(
            f"channel {term.name} is conditional on {names}, so the share of a fit range differs from event to event. "
            "Narrow the observable with --range instead."
        )
    if term.pdf.canBeExtended():
        distributed, yields = arg_set(term.variables[name] for name in term.observables if name not in given), []
        for row in values[np.unique([values.argmin(axis=0), values.argmax(axis=0)])]:
            for name in given:
                loops().assign(term.variables[name], row[term.observables.index(name)])
            yields.append(term.pdf.expectedEvents(distributed))
        if not np.allclose(yields, yields[0], rtol=SAME_YIELD, atol=0):
            raise InputError(
                f"the yield of channel {term.name} depends on the conditional {names}, which has another value in each "
                "event. Multiply the model by a pdf for it."
            )


def with_conditions(term: StoredTerm, conditional: Collection[str], values: Array, weights: Array) -> StoredTerm:
    """Complete a term that has categories or conditional observables, given its ``values[row, observable]``."""
    leaves = [term.variables[name] for name in term.observables]
    levels = {axis: np.sort([*labels(v).values()]).astype(float) for axis, v in enumerate(leaves) if v.isCategory()}
    given = [name for name in term.observables if name in conditional]
    if not levels and not given:
        return term
    categories, edges, region = tuple(levels), {}, term.region.copy()
    values, weights = values[weights > 0], weights[weights > 0]
    if given:
        _refuse_unsuited(term, given, values)
    for axis in map(term.observables.index, given):
        if axis in categories:
            edges[axis] = stored_edges(leaves[axis])
        elif term.bins:
            # Binned data know the value no better than its bin.
            edges[axis] = term.bins.edges[axis]
            levels[axis] = (edges[axis][1:] + edges[axis][:-1]) / 2
        else:
            edges[axis], few = histogram_edges(values[:, axis], len(given) == 1)
            levels |= {} if few is None else {axis: few}
        region[:, axis] = edges[axis][[0, -1]]
    conditions = Conditions.of(edges, values, weights) if given else None
    term = replace(term, region=region, levels=levels, categories=categories, conditions=conditions)
    if not term.bins:
        return term
    # No dataset has events between the states of a category, or at conditional values that were not observed.
    is_possible = term.factor(term.bins.all_centres.T) > 0
    bins = replace(term.bins, kept=term.bins.kept & is_possible)
    return replace(term, bins=bins, observed=term.observed[is_possible[term.bins.kept]])
