"""Exporting results as tables, to files that are always new."""

import csv as csv_format
import io
import math
import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from roosig.basics import inputs
from roosig.basics.errors import InputError, not_found
from roosig.basics.version import __version__
from roosig.io.hepdata import submission_files
from roosig.io.reading import load_result
from roosig.results.base import BaseRecord
from roosig.results.views.tables import Table, tables
from roosig.results.views.text import caveats, identifier, unique_name


def csv_text(table: Table) -> str:
    """A header of names, and numbers with all their digits. What is undefined is left empty."""
    columns: dict[str, Any] = {}
    for column in table.what:
        columns[unique_name(column.name, columns)] = column.values
        if column.error is not None:
            columns[unique_name(f"{column.name}_error", columns)] = column.error
    places: dict[str, Any] = {}
    for column in table.where:
        # A parameter may be called q or z too.
        name = f"point_{column.name}" if column.name in columns else column.name
        is_bins = np.ndim(column.values) == 2
        places |= (
            {f"{name}_low": column.values[:, 0], f"{name}_high": column.values[:, 1]}
            if is_bins
            else {name: column.values}
        )
    columns = places | columns
    rows = zip(*(np.asarray(values).tolist() for values in columns.values()), strict=True)
    writer = csv_format.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(columns)
    writer.writerows(["" if isinstance(cell, float) and math.isnan(cell) else cell for cell in row] for row in rows)
    return text.getvalue()


def _named_tables(results: list[Any]) -> dict[str, Table]:
    """Of several results, each table's name starts with that of its file, or else with the kind of its result."""
    found: dict[str, Table] = {}
    for given in results:
        result = given if isinstance(given, BaseRecord) else load_result(given)
        source = identifier(result.kind if given is result else Path(given).stem)
        version = result.versions.get("roosig", __version__)
        remarks = [*(f"{text}." for text in caveats(result)), *result.notes, f"Computed with roosig {version}."]
        for name, table in tables(result).items():
            name = unique_name(f"{source}_{name}" if len(results) > 1 else name, found)
            found[name] = replace(table, description=" ".join([table.description, *remarks]))
    return found


def _check_new(folder: Path | None, file: Path | None) -> None:
    try:
        if folder and os.path.lexists(folder) and (not folder.is_dir() or any(folder.iterdir())):
            raise InputError(f"{folder} exists and is no empty folder. Choose another name, or delete it.")
    except OSError as error:
        raise InputError(f"cannot write {folder}: {error.strerror}.") from error
    if file and os.path.lexists(file):
        raise InputError(f"{file} exists, and is not replaced. Choose another name, or delete it.")


def _create(folder: Path | None, files: Mapping[Path, bytes]) -> None:
    """Write all of the files or none. Each is opened so that the system itself refuses to replace another."""
    path = folder
    try:
        with ExitStack() as undo:
            if folder and not folder.is_dir():
                folder.mkdir()
                undo.callback(folder.rmdir)
            for path, content in files.items():
                with path.open("xb") as file:
                    undo.callback(path.unlink)
                    file.write(content)
            undo.pop_all()
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}.") from error


def export(
    results: BaseRecord | inputs.PathName | Iterable[BaseRecord | inputs.PathName],
    *,
    hepdata: inputs.PathName | None = None,
    csv: inputs.PathName | None = None,
    table: str | None = None,
) -> list[Path]:
    """Write results as tables, and return the files. No existing file is replaced. This needs no ROOT.

    Args:
        results: One or several results of any verb, or their files.
        hepdata: A new or empty folder, for one HEPData submission with all the tables.
        csv: A new file, for one table.
        table: The name of the only table to write. For ``csv`` the default is the main table of the one result.
    """
    folder = None if hepdata is None else inputs.path_of(hepdata, "--hepdata")
    file = None if csv is None else inputs.path_of(csv, "--csv")
    if not (folder or file):
        raise InputError("say where to export to: --hepdata FOLDER, --csv FILE, or both.")
    if not (given := inputs.several(results)):
        raise InputError("there is no result to export.")
    if file and len(given) > 1 and table is None:
        raise InputError("a CSV file holds one table, so give one result, or choose a --table.")
    _check_new(folder, file)
    found = _named_tables(given)
    if table is not None and table not in list(found):
        raise not_found("table", str(table), found, "the result")
    found = {name: own for name, own in found.items() if (name == table if table else not own.is_on_request)}
    files = {folder / name: content for name, content in submission_files(found).items()} if folder else {}
    if file:
        if file in files:
            raise InputError(f"{file} is one of the files of the submission. Choose another name.")
        files[file] = csv_text(next(iter(found.values()))).encode()
    _create(folder, files)
    return list(files)
