"""Tables as the files of a HEPData submission."""

import math
import re
import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from roosig.basics.errors import InputError
from roosig.results.views.tables import Column, Table
from roosig.results.views.text import latex, unique_name

# HEPData allows a table's name 64 characters. This leaves room for a number that makes it unique.
NAME_LENGTH = 58
# The significant digits of results, which no fit exceeds, and of coordinates, which must stay distinct.
DIGITS, COORDINATE_DIGITS = 7, 12
# HEPData's mark for a missing value.
MISSING = "-"


def _value(value: Any) -> Any:
    if isinstance(value, str):
        # HEPData takes a label such as 100-200 for a bin that is written wrongly, unless it has a proper dash.
        return latex(re.sub(r"(?<=[\d.])(\s*)-(?=\s*[-+\d.])", r"\1–", value))
    return value if isinstance(value, list) or math.isfinite(value) else MISSING


def _variable(library: Any, column: Column, is_independent: bool) -> Any:
    values = np.asarray(column.values)
    variable = library.Variable(
        latex(column.title),
        is_independent=is_independent,
        is_binned=values.ndim == 2,
        units=latex(column.unit),
        values=list(map(_value, values.tolist())),
        zero_uncertainties_warning=False,
    )
    variable.digits = COORDINATE_DIGITS if is_independent else DIGITS
    if column.error is not None:
        error = library.Uncertainty("Monte Carlo statistics")
        error.values = np.where(np.isfinite(column.error) & np.isfinite(values), column.error, 0).tolist()
        variable.add_uncertainty(error)
    return variable


def _write(tables: Mapping[str, Table], folder: str) -> None:
    import hepdata_lib
    from hepdata_validator.full_submission_validator import FullSubmissionValidator

    # Submission.create_files would also replace submission.tar.gz in the user's working directory.
    for name, table in tables.items():
        made = hepdata_lib.Table(name)
        made.description, made.location = latex(table.description), ""
        for column in (*table.where, *table.what):
            made.add_variable(_variable(hepdata_lib, column, column in table.where))
        made.write_yaml(folder)
    validator = FullSubmissionValidator()
    if not validator.validate(directory=folder):
        path, (first, *_) = next(iter(validator.get_messages().items()))
        raise InputError(f"HEPData would refuse {Path(path).name}: {first.message} Choose a --table, or use --csv.")


def submission_files(tables: Mapping[str, Table]) -> dict[str, bytes]:
    """The content of each file by its name, once HEPData's own validator has passed them all."""
    named: dict[str, Table] = {}
    for name, table in tables.items():
        named[unique_name(name[-NAME_LENGTH:], named)] = table
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        # hepdata_lib loads ROOT if it can, whose wheel announces its alpha status. The validator leaves files open.
        warnings.simplefilter("ignore")
        _write(named, folder)
        return {path.name: path.read_bytes() for path in sorted(Path(folder).iterdir())}
