"""Turning a toy back into a RooFit dataset."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from roosig.arrays import Array
from roosig.workspace.parts import Part
from roosig.workspace.session import arg_list, arg_set, loops, owned, root


def make_dataset(columns: Sequence[Any], table: Array) -> Any:
    """A RooDataSet from rows that hold the columns and then a weight."""
    table = np.ascontiguousarray(table, float)
    return owned(loops().dataset(arg_list(columns), table.ctypes.data, len(table)))


def weighted_rows(part: Part, values: Array) -> Array:
    """A term's data as rows of observables and a weight."""
    if not part.bins:
        return np.column_stack([values, np.ones(len(values))])
    counts = np.zeros(len(part.bins.kept))
    counts[part.bins.kept] = values.ravel()
    return np.column_stack([part.bins.all_centres, counts])


def to_roofit(
    nodes: Mapping[str, Any], parts: list[Part], channels: Mapping[str, Array], measured: Mapping[str, float]
) -> Any:
    names = list(dict.fromkeys(name for part in parts for name in (*part.observables, *part.states)))
    filler = [nodes[name].getCurrentIndex() if nodes[name].isCategory() else nodes[name].getVal() for name in names]
    tables: dict[str | None, Array] = {}
    for part in parts:
        rows = weighted_rows(part, channels[part.name])
        # The counts of one channel are columns of the same rows.
        table = tables.setdefault(part.channel, np.tile([*filler, 1.0], (len(rows), 1)))
        table[:, [*map(names.index, part.observables), -1]] = rows
        table[:, [names.index(name) for name in part.states]] = list(part.states.values())
    data = make_dataset([nodes[name] for name in names], np.concatenate(list(tables.values())))
    if measured:
        constants = [root().RooRealVar(name, "", value) for name, value in measured.items()]
        data.setGlobalObservables(arg_set(constants))
    return data
