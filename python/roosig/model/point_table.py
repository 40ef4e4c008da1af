"""Reading a list of signal points: a CSV file, or its like in Python."""

import csv
import io
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from roosig.basics import inputs
from roosig.basics.arrays import Array
from roosig.basics.errors import InputError, listing
from roosig.model.points import Coordinate, as_column, coordinate, point_text
from roosig.stats.grid import MAX_POINTS

# A CSV file, the values of each name, or the names and values of each point.
PointTable = inputs.PathName | Mapping[str, Iterable[Coordinate]] | Iterable[Mapping[str, Coordinate]]
# The cells of each point, by the place that a message names.
Rows = dict[str, Sequence[Any]]
# The first of these that the header holds separates the cells. A comma comes last, since it also joins names.
SEPARATORS = "\t;,"
# A row of empty cells, Excel's hint at the separator, or a comment. A comment needs a space after its mark, since
# Excel's errors, such as #N/A, and ROOT's labels, such as #tilde{g}, have none.
SKIPPED = re.compile(r'[\s,;"]*|sep=.\s*|[ "]*#+(\s.*)?\s*')
# How a spreadsheet labels a row that sums up the others.
SUMMARY = re.compile(r"(grand |sub ?-?)?(totals?|totale|sum|summe|somme|gesamt|average|mean)\s*:?", re.IGNORECASE)
DECIMAL_POINT = re.compile(r"[-+]?\d*\.\d+")
DECIMAL_COMMA = re.compile(r"[-+]?(?![1-9]\d{0,2},\d{3}$)\d+,\d+([eE][-+]?\d+)?")


def _with_decimal_points(rows: Rows) -> Rows:
    """A spreadsheet that separates by semicolons writes decimal commas. 1,250 could be either, and is left as text."""
    if any(DECIMAL_POINT.fullmatch(cell) for cells in rows.values() for cell in cells):
        return rows
    return {
        where: [cell.replace(",", ".") if DECIMAL_COMMA.fullmatch(cell) else cell for cell in cells]
        for where, cells in rows.items()
    }


def _from_csv(path: Path) -> tuple[list[str], Rows]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.") from error
    numbered = ((number, line) for number, line in enumerate(io.StringIO(text), 1) if not SKIPPED.fullmatch(line))
    if not (lines := dict(islice(numbered, MAX_POINTS + 2))):
        raise InputError(f"{path} is empty. It needs a header of names, and a row for each point.")
    separator = next((mark for mark in SEPARATORS if mark in lines[min(lines)].strip()), ",")
    rows = {}
    for number, line in lines.items():
        try:
            (cells,) = csv.reader([line.strip(" \n")], delimiter=separator, skipinitialspace=True)
        except csv.Error as error:
            raise InputError(f"line {number} of {path} is not CSV: {error}.") from error
        rows[f"line {number}"] = [cell.strip() for cell in cells]
    # Spreadsheets save empty columns around a table.
    used = sorted({place for cells in rows.values() for place, cell in enumerate(cells) if cell})
    table: Rows = {where: [cells[place] for place in used if place < len(cells)] for where, cells in rows.items()}
    return list(table.pop(next(iter(table)))), _with_decimal_points(table) if separator == ";" else table


def _from_python(given: Any) -> tuple[list[str], Rows]:
    if hasattr(given, "items"):
        columns = {name: inputs.several(values) for name, values in given.items()}
        if len(set(map(len, columns.values()))) > 1:
            raise InputError(f"points needs one value of each of {listing(map(str, columns))} for every point.")
        names, rows = list(columns), list(map(list, zip(*columns.values(), strict=True)))
    else:
        points = [given] if inputs.is_single(given) else list(islice(given, MAX_POINTS + 1))
        if not all(isinstance(point, Mapping) and point.keys() == points[0].keys() for point in points):
            raise InputError("points takes a CSV file, a mapping of columns, or mappings that have the same names.")
        names = list(points[0]) if points else []
        rows = [[point[name] for name in names] for point in points]
    return [inputs.variable_name(name, "points") for name in names], {f"row {n}": row for n, row in enumerate(rows)}


def _check_shape(names: list[str], rows: Rows, source: str) -> None:
    if len(rows) > MAX_POINTS:
        raise InputError(f"{source} has too many points; the limit is {MAX_POINTS:,}.")
    if not all(name and isinstance(coordinate(name), str) for name in names):
        raise InputError(f"{source} must begin with a name for each column, such as m1,m2; it has {','.join(names)}.")
    if len(set(names)) < len(names):
        raise InputError(f"{source} names a column twice: {listing(names)}.")
    if not rows or not names:
        raise InputError(f"{source} has no points.")
    for where, cells in rows.items():
        if len(cells) != len(names):
            raise InputError(
                f"{where} of {source} has {len(cells)} value(s), but the header has {len(names)}: {listing(names)}."
            )


def read_points(given: PointTable, labels: Collection[str] = ()) -> dict[str, Array]:
    """Each name's value at every point, in the order given. A column holds only numbers, or only labels.

    Args:
        given: A CSV file with a header, a mapping of columns such as a DataFrame, or a mapping for each point.
        labels: The columns that are known to hold labels, which may then look like numbers.

    >>> read_points([{"model": "narrow", "m": 125}, {"model": "wide", "m": "130"}])["m"].tolist()
    [125.0, 130.0]
    """
    is_file = isinstance(given, str | os.PathLike)
    names, rows = _from_csv(inputs.path_of(given, "--points")) if is_file else _from_python(given)
    _check_shape(names, rows, source := str(given) if is_file else "points")
    points: dict[tuple[Coordinate, ...], str] = {}
    for where, cells in rows.items():
        if (first := points.setdefault(point := tuple(map(coordinate, cells)), where)) != where:
            raise InputError(f"{where} of {source} repeats the point {point_text(names, point)} of {first}.")
    columns = dict(zip(names, zip(*points, strict=True), strict=True))
    for name, values in columns.items():
        has_numbers = name not in labels and any(isinstance(value, float) for value in values)
        for where, value in zip(rows, values, strict=True):
            if value == "":
                raise InputError(f"{where} of {source} has no value for {name}.")
            if has_numbers and isinstance(value, str):
                raise InputError(f"{where} of {source} has {value!r} for {name}, which is not a number like 1250.5.")
            if is_file and name not in labels and SUMMARY.fullmatch(str(value)):
                raise InputError(f"{where} of {source} is a summary ({value!r}). Remove it, or rename the point.")
    return {name: as_column(values) for name, values in columns.items()}
