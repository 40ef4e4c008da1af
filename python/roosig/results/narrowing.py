"""A finished scan with its covariance, cut down to a part of its range."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from roosig.basics.arrays import Array
from roosig.basics.errors import InputError, not_found
from roosig.model.points import SignalPoints
from roosig.results.parts import Scan
from roosig.results.record import AnyRecord
from roosig.stats.covariance import Covariance
from roosig.stats.grid import Grid, is_labels

# A point that lies outside an end by less than this share of its value is on that end.
ROUNDING = 1e-9

Ranges = Mapping[str, tuple[float, float]]


def _kept(grid: Grid, ranges: Ranges) -> Array:
    kept = np.ones(grid.size, bool)
    for name, (low, high) in ranges.items():
        if name not in grid.columns:
            raise not_found("scanned parameter", name, grid.columns, "this result")
        if is_labels(values := grid.columns[name]):
            raise InputError(f"--within takes a range of numbers, and {name} has labels.")
        kept &= (values + ROUNDING * np.abs(values) >= low) & (values - ROUNDING * np.abs(values) <= high)
        if not kept.any():
            raise InputError(
                f"--within leaves no point of the scan, which has {name} from {values.min():g} to {values.max():g}."
            )
    return np.flatnonzero(kept)


def _covariance(whole: Covariance, grid: Grid, rows: Array) -> Covariance:
    if whole.scans is not None:
        return Covariance.from_scans(grid, whole.scans[:, rows])
    return Covariance.from_sources(grid, whole.factor[rows], whole.method)


def narrowed(result: AnyRecord, ranges: Ranges) -> AnyRecord:
    """The result with only the signal points within these ranges, and with the largest observed q among them."""
    assert result.covariance
    whole = result.covariance.grid
    rows = _kept(whole, ranges)
    grid = Grid.of_points({name: values[rows] for name, values in whole.columns.items()})
    within = {name: [float(grid.axes[name][0]), float(grid.axes[name][-1])] for name in ranges}
    settings = {**result.settings, "within": {**result.settings.get("within", {}), **within}}
    result = replace(result, covariance=_covariance(result.covariance, grid, rows), settings=settings)
    if not (scan := result.scan):
        return result
    columns = {name: values[rows] for name, values in scan.optional_columns.items()}
    part = Scan(grid, scan.q[rows], scan.z[rows], {name: values[rows] for name, values in scan.pois.items()}, **columns)
    if scan.q.argmax() in rows:
        return replace(result, scan=part)
    # What describes the fits at the old best point is not known for the new one.
    best = int(part.q.argmax())
    return replace(
        result,
        scan=part,
        q_obs=float(part.q[best]) if settings.get("z_local") is None else result.q_obs,
        best_point=SignalPoints.on(grid)[best],
        best_fit={name: float(values[best]) for name, values in part.pois.items()},
        q_centres=None,
        null_fit={},
        pulls={},
        at_bounds={},
        pdf_choices={},
        spectra=(),
    )
