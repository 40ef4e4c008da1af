"""Reading a result file."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import uproot

from roosig.basics.arrays import Array
from roosig.basics.errors import InputError
from roosig.basics.inputs import PathName, path_of
from roosig.io.encoding import from_json
from roosig.io.kinds import TYPES
from roosig.io.result import BaseResult, Result
from roosig.io.writing import FORMAT_VERSION
from roosig.results.parts import Scan
from roosig.results.record import MAIN_TABLE
from roosig.stats.covariance import Covariance
from roosig.stats.crossings import Crossings
from roosig.stats.grid import Grid
from roosig.stats.toys import Curve


def _columns(file: Any, name: str) -> dict[str, Array]:
    return dict(file[name].arrays(library="np"))


def _covariance(file: Any, grid: Grid, method: str) -> Covariance:
    factor = file["field/factor"].values().astype(float)
    if "field/toy_scans" not in file:
        return Covariance(grid, factor, method)
    scans = np.ascontiguousarray(file["field/toy_scans"].values(), float)
    return Covariance(grid, factor, method, scans.mean(axis=0), scans.std(axis=0, ddof=1), scans)


def _scan(file: Any, grid: Grid, pois: list[str]) -> Scan:
    points = _columns(file, "scan/points")
    own = {field.name: points[field.name] for field in fields(Scan) if field.name in points}
    return Scan(grid, pois={name: points[f"poi_{place}"] for place, name in enumerate(pois)}, **own)


def _significance_parts(file: Any, description: dict[str, Any]) -> dict[str, Any]:
    """The fields of a `Result` that are kept apart from the others."""
    grid = Grid({name: np.array(values) for name, values in description["axes"].items()})
    if description.get("points"):
        grid = Grid.of_points(description["points"])
    return {
        "scan": _scan(file, grid, description["pois"]) if "scan/points" in file else None,
        "curves": {
            method: Curve(**_columns(file, f"curves/{method.replace('-', '_')}")) for method in description["curves"]
        },
        "crossings": {
            source: Crossings(**found | {"variances": tuple(found["variances"])})
            for source, found in description["crossings"].items()
        },
        "covariance": description["covariance"] and _covariance(file, grid, description["covariance"]),
    }


def _read(file: Any, path: Path) -> BaseResult:
    if "summary/roosig" not in file:
        raise InputError(f"{path} is not a roosig result. For a workspace, use roosig inspect.")
    if file["summary/numbers"].num_entries != 1:
        raise InputError(
            f"{path} was made by hadd, which adds up the p-values and curves. Use roosig merge on the original files."
        )
    description = from_json(file["summary/roosig"])
    if description["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {description['format_version']}; this roosig reads up to {FORMAT_VERSION}."
        )
    plain: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value for name, value in description["result"].items()
    }
    result_type = TYPES[plain["kind"]]
    # Formats 1 and 2 have at most one table.
    lengths = description.get("tables", {MAIN_TABLE: plain["n_toys"]} if f"toys/{MAIN_TABLE}" in file else {})
    tables = {name: result_type.TABLE(**_columns(file, f"toys/{name}")) for name in lengths}
    if (held := sum(map(len, tables.values()))) != sum(lengths.values()):
        raise InputError(f"{path} is damaged: it holds {held:,} of its {sum(lengths.values()):,} toys.")
    apart = _significance_parts(file, description) if result_type is Result else {}
    return result_type(**plain, **apart, tables=tables)


def load_result(path: PathName) -> Any:
    """Read a result file, as the type of result that was saved. This needs no ROOT.

    Args:
        path: A file that ``output=`` or `Result.save` wrote.
    """
    path = path_of(path, "a result file")
    try:
        with path.open("rb") as handle:
            if handle.read(4) != b"root":
                raise InputError(f"{path} is not a ROOT file.")
            with uproot.open(handle) as file:
                return _read(file, path)
    except (InputError, MemoryError):
        raise
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or 'it is truncated or damaged'}.") from error
    except Exception as error:
        # Damaged bytes surface as errors of any type, from uproot or from a decompressor.
        raise InputError(f"{path} is damaged ({type(error).__name__}).") from error
