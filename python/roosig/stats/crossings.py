"""Up-crossings, the Gross-Vitells bound, and its Euler-characteristic form in two dimensions.

Above a level u, the mean Euler characteristic of a Gaussian field is
``P(Z > u) + exp(-u²/2) * (n1 + n2 * u)``. In one dimension n2 = 0, and the second term is the mean
number of up-crossings. A two-sided q = Z² has twice as many of each.

See Gross and Vitells, arXiv:1005.1891, and for two dimensions Vitells and Gross, arXiv:1105.4355.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from roosig.basics import inputs
from roosig.basics.arrays import Array
from roosig.basics.errors import InputError
from roosig.stats.covariance import Covariance, as_covariance
from roosig.stats.field_tail import checked_draws, draw_in_chunks, generator
from roosig.stats.grid import Axes, Grid, given_places, read_axes

# No run has enough toys to cross a higher q.
MAX_LEVEL = 100
# These limits keep `grid_loss` finite. It is a diagnostic, so they cannot bias p.
LOWEST_Z, HIGHEST_Z, WIDEST_ANGLE, LEAST_CORRELATION = 0.1, 30.0, 3.1, 0.01
# Below this, p is in proportion to the number of clumps of the field.
SMALL_P = 1e-9


def _checked_q(q: float) -> float:
    if (value := inputs.number(q, "q")) < 0:
        raise InputError(f"q is the square of a significance, so it cannot be {value:g}.")
    return value


@dataclass(frozen=True)
class Crossings:
    """The coefficients above, with their variances and covariance. ``level`` is a value of q."""

    level: float
    two_sided: bool
    n1: float
    n2: float = 0.0
    variances: tuple[float, float, float] = (0.0, 0.0, 0.0)

    def _rate(self, q: Array | float) -> tuple[Array, Array]:
        u, (first, second, both) = np.sqrt(q), self.variances
        return self.n1 + self.n2 * u, np.sqrt(np.maximum(first + second * u**2 + 2 * both * u, 0))

    def at(self, q: float) -> tuple[float, float]:
        """The mean number of up-crossings of q, and its error."""
        rate, error = self._rate(q := _checked_q(q))
        scale = (1 + self.two_sided) * math.exp(-q / 2)
        return float(rate * scale), float(error * scale)

    @property
    def regions(self) -> float:
        """Gross and Vitells' effective number of regions: the trials factor nears 1 + sqrt(pi/2) * regions * Z."""
        return 2 * self.n1

    def log_bound(self, q: Array | float) -> tuple[Array, Array]:
        """The log of the bound on the global p, and its relative error. At an uncapped q below 0, the bound is 1."""
        rate, error = self._rate(q := np.maximum(q, 0))
        local = np.exp(scipy.special.log_ndtr(-np.sqrt(q)) + np.divide(q, 2))
        total = local + np.maximum(rate, 0)
        # The Euler characteristic falls again at low levels, where p does not.
        saturated = (np.asarray(q) <= 0) | ((self.n2 > 0) & (np.asarray(q) < 1))
        log_p = np.minimum(np.log((1 + self.two_sided) * total) - np.divide(q, 2), 0)
        return np.where(saturated, 0, log_p), error / total

    def bound(self, q: float) -> float:
        """The bound on the global p, for a largest local q."""
        return math.exp(self.log_bound(_checked_q(q))[0])

    def summary(self, q: float) -> dict[str, Any]:
        count, error = self.at(self.level)
        return {
            "level": self.level,
            "upcrossings": count,
            "error": error,
            "regions": self.regions,
            "n1": self.n1,
            "n2": self.n2,
            "bound": self.bound(max(q, 0)),
        }


def scanned_shape(grid: Grid) -> tuple[int, ...]:
    return tuple(length for length in grid.shape if length > 1) or (1,)


def checked_level(level: float) -> float:
    if not 0 <= (value := inputs.number(level, "--level")) < MAX_LEVEL:
        raise InputError(f"--level is a value of q from 0 to {MAX_LEVEL}, not {level}.")
    return value


def has_crossings(grid: Grid) -> bool:
    """Whether the points lie along a line or fill a rectangle in a plane, so that each has known neighbours."""
    return grid.is_rectangle and len(scanned_shape(grid)) <= 2


def checked_shape(grid: Grid) -> tuple[int, ...]:
    if not has_crossings(grid):
        needed = "a scan of one or two parameters" if grid.is_rectangle else "points that fill a rectangle"
        raise InputError(f"up-crossings and the Gross-Vitells bound need {needed}. Use --method gp.")
    return scanned_shape(grid)


def _angles(one: Array, other: Array) -> Array:
    """The arccos of the correlation; 0 beside a point where the signal vanishes."""
    chord = np.linalg.norm(one - other, axis=-1) * (one.any(axis=-1) & other.any(axis=-1))
    return np.asarray(2 * np.arcsin(np.minimum(chord / 2, 1)))


def _triangle_areas(a: Array, b: Array, c: Array) -> float:
    """The total area of spherical triangles with these corners, by L'Huilier's theorem."""
    sides = np.array([_angles(a, b), _angles(b, c), _angles(c, a)])
    half = sides.sum(axis=0) / 2
    return float(
        4 * np.arctan(np.sqrt(np.maximum(np.tan(half / 2) * np.tan((half - sides) / 2).prod(axis=0), 0))).sum()
    )


def analytic_crossings(covariance: Covariance, *, level: float = 0.5, two_sided: bool = False) -> Crossings:
    """From the length of the scan, or its perimeter and area, measured in arccos of the correlation.

    Args:
        covariance: A `Covariance`, a result that holds one, or a matrix.
        level: The q at which results quote the up-crossings.
        two_sided: Whether deficits count too.
    """
    covariance, level, two_sided = as_covariance(covariance), checked_level(level), inputs.flag(two_sided, "two_sided")
    shape = checked_shape(covariance.grid)
    unit = covariance.factor.reshape(*shape, -1)
    if len(shape) == 1:
        return Crossings(level, two_sided, float(_angles(unit[:-1], unit[1:]).sum()) / (2 * math.pi))
    perimeter = sum(float(_angles(edge[:-1], edge[1:]).sum()) for edge in (unit[0], unit[-1], unit[:, 0], unit[:, -1]))
    area = sum(_triangle_areas(unit[:-1, :-1], corner, unit[1:, 1:]) for corner in (unit[1:, :-1], unit[:-1, 1:]))
    return Crossings(level, two_sided, perimeter / (4 * math.pi), area / (2 * math.pi) ** 1.5)


def _excursions(above: Array, u: float) -> Array:
    """Each scan's up-crossings, or in two dimensions its Euler characteristic less the mean of one point's."""
    if above.ndim == 2:
        return np.asarray((above[:, 1:] & ~above[:, :-1]).sum(axis=1))
    down, across = above[:, 1:] & above[:, :-1], above[:, :, 1:] & above[:, :, :-1]
    diagonal = above[:, 1:, 1:] & above[:, :-1, :-1]
    plus = above, diagonal & above[:, 1:, :-1], diagonal & above[:, :-1, 1:]
    return np.asarray(
        sum(a.sum(axis=(1, 2)) for a in plus)
        - sum(a.sum(axis=(1, 2)) for a in (down, across, diagonal))
        - scipy.special.ndtr(-u)
    )


def _is_chunked(scans: Any) -> bool:
    is_list = isinstance(scans, list | tuple) and len(scans) > 0
    return isinstance(scans, Iterator) or (is_list and np.ndim(scans[0]) > 1)


def _checked_scans(given: Any, points: int) -> Array:
    try:
        scans = np.atleast_2d(given)
        if np.isfinite(scans).all():
            return scans.reshape(len(scans), points)
    except (TypeError, ValueError):
        pass
    raise InputError(f"each scan must have a finite Z at each of the grid's {points:,} points.")


def counted_crossings(
    scans: Array | Iterable[Array], grid: Grid | Axes, *, level: float = 0.5, two_sided: bool = False
) -> Crossings:
    """From scans of signed Z. One scan gives a rough estimate.

    Args:
        scans: ``[toy, point]``, or chunks of that.
        grid: The points of the scans.
        level: The q at which to count. Two dimensions need a second level, one unit of Z above it.
        two_sided: Whether deficits count too.
    """
    axes, level, two_sided = read_axes(grid), checked_level(level), inputs.flag(two_sided, "two_sided")
    shape, places = checked_shape(Grid.of(axes)), given_places(axes)
    levels, rates = math.sqrt(level) + np.arange(len(shape)), []
    for chunk in scans if _is_chunked(scans) else [scans]:
        field = _checked_scans(chunk, len(places))[:, places].reshape(-1, *shape)
        signs = (1, -1) if two_sided else (1,)
        rates.append(
            [np.mean([_excursions(sign * field > u, u) for sign in signs], axis=0) * math.exp(u**2 / 2) for u in levels]
        )
    counted = np.concatenate(rates, axis=1)
    mean = counted.mean(axis=1)
    if counted.shape[1] > 1:
        spread = np.atleast_2d(np.cov(counted)) / counted.shape[1]
    else:
        unit = np.exp(levels**2 / 2) / (1 + two_sided)
        spread = np.diag(np.maximum(mean, unit) * unit)
    solve = np.zeros((2, len(levels)))
    solve[: len(levels)] = np.linalg.inv(np.vander(levels, increasing=True))
    (n1, n2), spread = solve @ mean, solve @ spread @ solve.T
    variances = float(spread[0, 0]), float(spread[1, 1]), float(spread[0, 1])
    return Crossings(level, two_sided, float(n1), float(n2), variances)


def sampled_crossings(
    covariance: Covariance, *, level: float = 0.5, two_sided: bool = False, draws: int = 10_000, seed: int | None = None
) -> Crossings:
    """From GP toys.

    Args:
        covariance: A `Covariance`, a result that holds one, or a matrix.
        level: The q at which to count.
        two_sided: Whether deficits count too.
        draws: The number of toys.
        seed: The same seed gives the same toys.
    """
    covariance = as_covariance(covariance)
    fields = draw_in_chunks(covariance.factor, checked_draws(draws), generator(seed))
    return counted_crossings(fields, covariance.grid, level=level, two_sided=two_sided)


def grid_loss(covariance: Covariance, z: float, p: float = 0.0) -> float:
    """The share of a continuous scan's trials factor that the grid misses between its points.

    Along each axis, the exact rate of up-crossings between neighbours is set against the continuous
    one. Where neighbours are nearly independent, the true loss is larger.

    Args:
        covariance: A `Covariance`, a result that holds one, or a matrix.
        z: The local significance.
        p: The global p on the grid, which matters only if it is large.
    """
    covariance, z, p = as_covariance(covariance), inputs.number(z, "z"), inputs.number(p, "p")
    if not covariance.grid.is_rectangle:
        raise InputError("the loss between points needs points that fill a rectangle, and these are a list.")
    unit, seen, u = covariance.factor.reshape(*covariance.grid.shape, -1), 1.0, min(max(z, LOWEST_Z), HIGHEST_Z)
    local = math.exp(scipy.special.log_ndtr(-u))
    for axis in range(unit.ndim - 1):
        along = np.moveaxis(unit, axis, 0)
        angles = _angles(along[:-1], along[1:])
        lines = unit[..., 0].size // len(along)
        on_grid = 2 * scipy.special.owens_t(u, np.tan(np.minimum(angles, WIDEST_ANGLE) / 2)).sum()
        # The field's path between neighbours is longer than their angle; this is its length for a Gaussian peak.
        length = np.sqrt(-2 * np.log(np.maximum(np.cos(angles), LEAST_CORRELATION))).sum()
        seen *= (lines * local + on_grid) / (lines * local + length * math.exp(-(u**2) / 2) / (2 * math.pi))
    # Clumps of the field come as a Poisson process, which matters once p is large.
    return float(1 - (p / -math.expm1(math.log1p(-p) / seen) if SMALL_P < p < 1 else 1.0 if p >= 1 else seen))
