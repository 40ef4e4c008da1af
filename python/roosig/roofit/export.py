"""Turning a toy back into a RooFit dataset."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from roosig.basics.arrays import Array
from roosig.roofit.session import arg_set, make_dataset, root
from roosig.roofit.stored_term import StoredTerm


def weighted_rows(term: StoredTerm, values: Array) -> Array:
    """A term's data as rows of observables and a weight."""
    if not term.bins:
        return np.column_stack([term.on_levels(values.T).T, np.ones(len(values))])
    counts = np.zeros(len(term.bins.kept))
    counts[term.bins.kept] = values.ravel()
    return np.column_stack([term.bins.all_centres, counts])


def to_roofit(
    nodes: Mapping[str, Any], terms: list[StoredTerm], channels: Mapping[str, Array], measured: Mapping[str, float]
) -> Any:
    names = list(dict.fromkeys(name for term in terms for name in (*term.observables, *term.states)))
    filler = [nodes[name].getCurrentIndex() if nodes[name].isCategory() else nodes[name].getVal() for name in names]
    tables: dict[str | None, Array] = {}
    for term in terms:
        rows = weighted_rows(term, channels[term.name])
        # The counts of one channel are columns of the same rows.
        table = tables.setdefault(term.channel, np.tile([*filler, 1.0], (len(rows), 1)))
        table[:, [*map(names.index, term.observables), -1]] = rows
        table[:, [names.index(name) for name in term.states]] = list(term.states.values())
    data = make_dataset([nodes[name] for name in names], np.concatenate(list(tables.values())))
    if measured:
        constants = [root().RooRealVar(name, "", value) for name, value in measured.items()]
        data.setGlobalObservables(arg_set(constants))
    return data
