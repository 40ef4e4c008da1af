"""The signal points of a verb, from a scan, a list of points, and those that the model brings."""

import math
from collections.abc import Collection, Mapping
from itertools import product
from typing import Any

import numpy as np

from roosig.basics import inputs
from roosig.basics.arrays import Array
from roosig.basics.errors import InputError, listing
from roosig.model.hypothesis import fixed_values
from roosig.model.point_table import PointTable, read_points
from roosig.model.points import SignalPoints, as_column, coordinate
from roosig.roofit.own_points import OwnPoints
from roosig.roofit.patterns import Key
from roosig.roofit.sources import Model, as_model
from roosig.stats.grid import Axes, Grid, check_size, is_labels, read_axis

Columns = dict[str, Array]


def _length(columns: Columns) -> int:
    return len(SignalPoints(columns))


def _product(tables: list[Columns]) -> Columns:
    """Every combination of a row from each table, the last table fastest."""
    shape = list(map(_length, tables))
    check_size(size := math.prod(shape))
    rows = np.unravel_index(np.arange(size), shape)
    return {name: values[own] for table, own in zip(tables, rows, strict=True) for name, values in table.items()}


def _labels_in(given: Any) -> list[str]:
    """The labels that an axis of a scan lists; none if it has only numbers."""
    if isinstance(given, str):
        given = [] if ":" in given else given.split(",")
    entries = list(given) if isinstance(given, Collection) and not inputs.is_single(given) else []
    return [entry.strip() for entry in entries if isinstance(entry, str) and isinstance(coordinate(entry), str)]


def _check_naming(table: Columns, labels: Mapping[str, list[str]]) -> None:
    """Text that chooses among none of the model's ``labels`` only names its rows. Refuse any that is meant for more."""
    naming = [name for name, values in table.items() if is_labels(values) and name not in labels]
    for name, meant in product(naming, labels):
        if meant not in table and np.isin(table[name], labels[meant]).any():
            raise InputError(f"the column {name} of --points has labels that the model calls {meant}. Rename it.")
    if naming and len(naming) == len(table):
        raise InputError(
            f"--points has only text, which chooses no signal: {naming[0]} is {str(table[naming[0]][0])!r}. "
            "Give numbers like 1250.5, with commas between the columns."
        )


def _own_axis(own: OwnPoints, name: str, given: Any) -> Array:
    """The values of one of the model's own coordinates that a scan keeps."""
    if name in own.labels:
        values = as_column(map(coordinate, given.split(",") if isinstance(given, str) else inputs.several(given)))
    elif isinstance(given, str) and given.count(":") == 1:
        low, high = inputs.ranges({name: given})[name]
        values = as_column(value for value in own.values(name) if low <= value <= high)
    else:
        values = read_axis(name, given)
    if not len(values):
        raise InputError(f"the scan of {name} leaves none of the model's points.")
    return as_column(dict.fromkeys(value for (value,) in own.find({name: values})))


def _joined(own: OwnPoints, columns: Columns, fixed: Columns) -> tuple[Columns, int]:
    """Replace each row by the model's points that agree with it and with ``fixed``. Count the rows that have none."""
    given = columns | {name: np.repeat(value, _length(columns)) for name, value in fixed.items() if name not in columns}
    shared = [name for name in own.names if name in given]
    groups: dict[Key, list[Key]] = {}
    for key in own.keys:
        groups.setdefault(tuple(key[own.names.index(name)] for name in shared), []).append(key)
    spelled = [own.spelled(name, given[name]) for name in shared]
    found = [groups.get(tuple(values[row] for values in spelled), []) for row in range(_length(columns))]
    check_size(sum(map(len, found)))
    if not any(found):
        own.find({name: given[name] for name in shared})
    rows = np.repeat(np.arange(len(found)), list(map(len, found)))
    ours = {
        name: as_column(key[place] for keys in found for key in keys)
        for place, name in enumerate(own.names)
        if name in columns or name not in fixed
    }
    order = columns if ours.keys() <= columns.keys() else ours | columns
    return {name: ours[name] if name in ours else columns[name][rows] for name in order}, found.count([])


def _of_series(model: Model, scan: Mapping[str, Any], points: PointTable | None, fixed: Columns) -> SignalPoints:
    labels = OwnPoints.of(model, {}).labels
    table = {} if points is None else read_points(points, labels)
    kinds = {name: is_labels(values) for name, values in table.items()}
    kinds |= {name: bool(_labels_in(given)) for name, given in scan.items()}
    # Without a scan, a number that is set is a parameter, and does not name the keys of a mapping.
    kinds |= {name: is_labels(value) for name, value in fixed.items() if kinds or is_labels(value)}
    own = OwnPoints.of(model, kinds)
    own.find({name: values for name, values in table.items() if name in own.names})
    _check_naming(table, {name: own.values(name) for name in own.labels})
    axes = {
        name: _own_axis(own, name, given) if name in own.names else read_axis(name, given)
        for name, given in scan.items()
    }
    # For a coordinate that the list has too, the scan only narrows.
    kept = np.ones(_length(table), bool)
    for name in table.keys() & axes.keys() & set(own.names):
        kept &= np.isin(own.spelled(name, table[name]), axes.pop(name))
    if not kept.any():
        raise InputError("--scan leaves none of the points of --points.")
    wanted = _combined({name: values[kept] for name, values in table.items()}, axes)
    columns, missing = _joined(own, wanted, fixed)
    notes = [f"The model lacks {missing} of the scan's {_length(wanted)} points, which are left out."] * bool(missing)
    return SignalPoints.listed(columns, [*notes, *(() if wanted.keys() >= set(own.names) else model.notes)])


def _combined(table: Columns, axes: Columns) -> Columns:
    if twice := table.keys() & axes.keys():
        raise InputError(f"{listing(twice)} is in both --scan and --points.")
    return _product([table, *({name: values} for name, values in axes.items())])


def signal_points(
    model: Any,
    scan: Axes | Grid | None = None,
    points: PointTable | None = None,
    set: inputs.Values = None,
    *,
    required: bool = True,
) -> SignalPoints:
    """Every listed point with every point of the scan. A series or a patchset has its own points, which those narrow.

    Args:
        model: A `Model`, or anything that `load_model` takes.
        scan: Maps each parameter to ``"LO:HI:POINTS"`` or to its values; a coordinate of the model also to ``"LO:HI"``.
        points: A CSV file, a mapping of columns, or a mapping for each point.
        set: The parameters that are fixed. The model's points must agree with them.
        required: Whether something must be scanned. Otherwise the answer may be one point, with no columns.
    """
    if isinstance(scan, Grid) and points is None:
        return SignalPoints.on(scan)
    model, given = as_model(model), inputs.by_name(scan, "--scan")
    if model.is_series:
        fixed = {name: as_column([value]) for name, value in fixed_values(set).items()}
        found = _of_series(model, given, points, fixed)
    else:
        axes = {name: read_axis(name, values) for name, values in given.items()}
        _check_naming(table := {} if points is None else read_points(points), {})
        found = SignalPoints.listed(_combined(table, axes))
    if required and not found.columns:
        raise InputError(
            "the scan is empty: give --scan NAME=LO:HI:POINTS or --points; roosig inspect lists what can be scanned."
        )
    return found
