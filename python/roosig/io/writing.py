"""Writing a result file; docs/format.md describes it."""

from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np
import uproot

from roosig.basics.arrays import Array
from roosig.basics.errors import ErrorWithResult, InputError
from roosig.io.encoding import to_json
from roosig.io.files import check_result_output, replacing
from roosig.io.histograms import histograms
from roosig.io.root_objects import matrix_histogram
from roosig.results.base import BaseRecord
from roosig.results.record import Record

FORMAT_VERSION = 3
# The fields of a significance that have trees or histograms of their own.
IN_TREES = ("curves", "scan", "covariance", "crossings")
# The entries of a tree that are compressed at once. It bounds only the memory.
BASKET_ENTRIES = 1_000_000


def _description(result: BaseRecord) -> dict[str, Any]:
    apart = ("tables", *IN_TREES) if isinstance(result, Record) else ("tables",)
    description = {
        "format": "roosig",
        "format_version": FORMAT_VERSION,
        "result": {field.name: getattr(result, field.name) for field in fields(result) if field.name not in apart},
        "tables": {name: len(toys) for name, toys in result.tables.items()},
    }
    if not isinstance(result, Record):
        return description
    grid = result.scan.grid if result.scan else result.covariance.grid if result.covariance else None
    return description | {
        "axes": {name: values.tolist() for name, values in grid.axes.items()} if grid else {},
        "points": {name: values.tolist() for name, values in grid.listed.items()} if grid and grid.listed else None,
        "pois": list(result.scan.pois) if result.scan else [],
        "curves": list(result.curves),
        "crossings": {source: asdict(found) for source, found in result.crossings.items()},
        "covariance": result.covariance and result.covariance.method,
    }


def _trees(result: BaseRecord) -> dict[str, dict[str, Array]]:
    numbers = {name: np.array([float(value)]) for name, value in result.numbers().items()}
    tables = {f"toys/{name}": toys.columns for name, toys in result.tables.items()}
    return {"summary/numbers": numbers, **result.trees(), **tables}


def write_result(result: BaseRecord, path: Path, like: Path | None = None) -> None:
    """``like`` is the file whose permissions to take, if not the one that is replaced."""
    try:
        check_result_output(path)
        _write(result, path, like)
    except InputError as error:
        raise ErrorWithResult(str(error), result) from error


def _write(result: BaseRecord, path: Path, like: Path | None) -> None:
    # An open file keeps uproot from reading a colon in the name as a protocol or an object.
    with replacing(path, like) as scratch, scratch.open("w+b") as handle, np.errstate(all="ignore"):
        with uproot.recreate(handle, compression=uproot.ZSTD(1)) as file:
            file["summary/roosig"] = to_json(_description(result))
            for name, histogram in histograms(result):
                file[name] = histogram
            if isinstance(result, Record) and (covariance := result.covariance):
                file["field/factor"] = matrix_histogram(
                    "Factor of the covariance", "grid point", "source", covariance.factor
                )
                if covariance.scans is not None:
                    file["field/toy_scans"] = matrix_histogram(
                        "Signed Z of fitted toys", "toy", "grid point", covariance.scans
                    )
            for name, columns in _trees(result).items():
                types = {key: np.dtype((values.dtype, values.shape[1:])) for key, values in columns.items()}
                tree = file.mktree(name, types)
                for start in range(0, len(next(iter(columns.values()))), BASKET_ENTRIES):
                    tree.extend({key: values[start : start + BASKET_ENTRIES] for key, values in columns.items()})
