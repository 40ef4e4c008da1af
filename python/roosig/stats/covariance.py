"""The covariance of signed Z over a grid, kept as a matrix square root because it is rank-deficient."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from roosig.basics.arrays import Array
from roosig.basics.errors import InputError
from roosig.basics.memory import check_memory
from roosig.stats.grid import Axes, Grid, given_places, read_axes

# The eigenvectors of a matrix of more points take minutes and gigabytes.
MAX_MATRIX = 10_000
# For each element: the matrix, its eigenvectors and LAPACK's work arrays, in double precision.
MATRIX_BYTES = 48
# An eigenvalue of the correlation below this is rounding. So is a response below this share of the largest.
ZERO_EIGENVALUE, ZERO_RESPONSE = 1e-9, 1e-7
# A user's rounded correlations may be this far from symmetric, and change by this much when their negative
# eigenvalues are dropped. The second bounds how far the field that is drawn lies from the one that was given.
LARGEST_ASYMMETRY, LARGEST_REPAIR = 1e-3, 0.02


@dataclass(frozen=True, eq=False)
class Covariance:
    """The correlation of signed Z between the signal points of a scan.

    Attributes:
        grid: The signal points.
        factor: ``[point, source]``: Z is this matrix times a vector of standard normal numbers. A point where the
            signal vanishes has a row of zeros.
        method: The name under which results show this covariance.
        mean: Of Z at each point, if it comes from fitted toys.
        width: Its standard deviation in those toys.
        scans: Their Z, as ``[toy, point]``.
    """

    grid: Grid
    factor: Array
    method: str
    mean: Array | None = None
    width: Array | None = None
    scans: Array | None = None

    @property
    def matrix(self) -> Array:
        """The full correlation matrix, as ``[point, point]``."""
        return np.asarray(self.factor @ self.factor.T)

    @classmethod
    def from_sources(cls, grid: Grid, responses: Array, method: str) -> "Covariance":
        """From the linear response of Z to independent fluctuations.

        Args:
            grid: The signal points.
            responses: ``[point, fluctuation]``. Each row may have any scale.
            method: The name under which results show this covariance.
        """
        rows = _unit_rows(np.asarray(responses, float))
        if rows.shape[1] > len(rows):
            return cls(grid, _root(rows @ rows.T), method)
        values, vectors = np.linalg.eigh(rows.T @ rows)
        return cls(grid, _unit_rows(rows @ vectors[:, values > ZERO_EIGENVALUE][:, ::-1]), method)

    @classmethod
    def from_scans(cls, grid: Grid, scans: Array) -> "Covariance":
        """From background-only toys.

        Args:
            grid: The signal points.
            scans: Signed Z, as ``[toy, point]``.
        """
        mean = scans.mean(axis=0)
        factor = cls.from_sources(grid, (scans - mean).T, "toys").factor
        return cls(grid, factor, "toys", mean, scans.std(axis=0, ddof=1), scans)

    @classmethod
    def from_matrix(cls, matrix: ArrayLike, scan: Axes | Grid | None = None, method: str = "given") -> "Covariance":
        """From any covariance matrix.

        Args:
            matrix: A row for each point of the scan as it is given, the last axis fastest.
            scan: The grid. Without it, the rows are the points of one axis, in order.
            method: The name under which results show this covariance.
        """
        try:
            shape = np.shape(matrix)
            if len(shape) == 2:
                check_matrix_size(max(shape))
            values = np.asarray(matrix, float)
        except InputError:
            raise
        except (TypeError, ValueError) as error:
            raise InputError(f"the covariance is not a matrix of numbers: {error}") from error
        if values.ndim != 2 or values.shape[0] != values.shape[1] or not values.size:
            raise InputError(f"the covariance must be a square matrix, not of shape {values.shape}.")
        if isinstance(scan, Grid):
            grid, places = scan, np.arange(scan.size)
        else:
            axes = read_axes({"point": range(len(values))} if scan is None else scan)
            grid, places = Grid.of(axes), given_places(axes)
        if grid.size != len(values):
            raise InputError(f"the covariance has {len(values)} rows, but the scan has {grid.size} points.")
        values = values[np.ix_(places, places)]
        if not np.all(np.isfinite(values)) or np.any(np.diag(values) <= 0):
            raise InputError("the covariance must be finite, with a positive diagonal.")
        values /= np.outer(np.sqrt(np.diag(values)), np.sqrt(np.diag(values)))
        if np.abs(values - values.T).max() > LARGEST_ASYMMETRY:
            raise InputError("the covariance is not symmetric.")
        factor = _root((values + values.T) / 2)
        if np.abs(factor @ factor.T - values).max() > LARGEST_REPAIR:
            raise InputError("the covariance is not positive semi-definite.")
        return cls(grid, factor, method)


def as_covariance(given: Any) -> Covariance:
    """Take a `Covariance`, a result that holds one, or a matrix."""
    if (held := getattr(given, "covariance", given)) is None:
        raise InputError("there is no covariance here. Make one with field_covariance, or a result with method='gp'.")
    return held if isinstance(held, Covariance) else Covariance.from_matrix(held)


def check_matrix_size(points: int) -> None:
    if points > MAX_MATRIX:
        raise InputError(f"a full covariance matrix of {points:,} points is over the limit of {MAX_MATRIX:,}.")
    check_memory(MATRIX_BYTES * points**2, f"a covariance matrix of {points:,} points", "Scan fewer points.")


def _unit_rows(rows: Array) -> Array:
    length = np.linalg.norm(rows, axis=1, keepdims=True)
    return np.asarray(np.divide(rows, length, out=np.zeros_like(rows), where=length > ZERO_RESPONSE * length.max()))


def _root(matrix: Array) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    kept = np.flatnonzero(values > ZERO_EIGENVALUE)[::-1]
    return _unit_rows(vectors[:, kept] * np.sqrt(values[kept]))
