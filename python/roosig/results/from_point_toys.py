"""The local p at every point of a scan, and the expected Z there, from the scan's toys."""

import math
from dataclasses import replace

import numpy as np

from roosig.results.expected import toy_band
from roosig.results.from_toys import with_p
from roosig.results.record import SHARED_TABLE, AnyRecord, Record
from roosig.stats.band import MEDIAN
from roosig.stats.estimate import Tally, tail_start
from roosig.stats.toys import Toys


def point_table(index: int) -> str:
    """The name of a point's own null toys."""
    return f"point_{index}"


def expected_prefix(index: int) -> str:
    return f"{point_table(index)}_"


def _toys_at(result: Record, index: int) -> Toys:
    shared = result.settings.get(SHARED_TABLE, [])
    if index in shared and (toys := result.tables.get(SHARED_TABLE)):
        return Toys.at(toys, shared.index(index))
    return result.tables.get(point_table(index)) or Toys.joined([])


def from_point_tables(result: AnyRecord) -> AnyRecord:
    """Fill in the scan's columns, and p at the best point. A point that has no toys yet is NaN."""
    scan = result.scan
    assert scan
    log_p, error = np.zeros((2, len(scan.q)))
    for index in np.flatnonzero((scan.q > 0) | result.uncapped).tolist():
        tally = Tally.of(_toys_at(result, index), float(tail_start(scan.q[index])))
        log_p[index], error[index] = tally.log_p, tally.relative_error if tally.effective else math.nan
    scan = replace(scan, log_p=log_p, relative_error=error)
    if result.settings.get("expected"):
        bands = (toy_band(result.tables, expected_prefix(i), MEDIAN, result.uncapped) for i in range(len(scan.q)))
        z, z_error = np.array([np.ravel(band.z()) if band else [math.nan] * 2 for band in bands]).T
        scan = replace(scan, z_expected=z, z_expected_error=z_error)
    return replace(with_p(result, _toys_at(result, int(scan.q.argmax()))), scan=scan)
