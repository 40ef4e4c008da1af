"""The paths of the signal model: every way in which it can depart from the null.

There is one for each signal point, each direction of the POIs, each position of a floating mass, and
each stretch between turning points of the significance. Each is a start for fits and a candidate
for the proposal, so a missing path would bias p low twice over.
"""

from dataclasses import replace

import numpy as np

from roosig.basics.arrays import Array
from roosig.basics.errors import InputError
from roosig.search.asimov import Asimov, SignalPaths
from roosig.search.stretches import is_straight, stretches

# More directions than this are refused, for the memory and time that they would take.
MAX_CANDIDATES = 400_000

# These set how densely the paths lie. Sparser paths could miss a minimum; denser ones only cost time.
# Neighbouring paths and components lie at most this many standard deviations apart.
SPACING = 1.0
# The candidates at density 1: positions along each of no, one or two floating shape parameters, or random ones of more.
SHAPE_POSITIONS, RANDOM_POSITIONS = (1, 64, 24), 2000
# Likewise the directions of two POIs, and the random ones of k POIs, which number this times (k - 2)².
ANGLES, RANDOM_DIRECTIONS = 64, 300
# If `cover` keeps more than this share of the candidates, they were too sparse to show what lies between them.
# The next density is then tried, unless there are so many already.
DENSITIES, SPARSE_SHARE, ENOUGH_CANDIDATES = (1, 2, 4, 8, 16), 0.55, 3000

# A shape parameter starts this share of its range inside a bound, where the signal may be undefined.
INSIDE = 1e-3
# The least eigenvalue of the overlaps between the POIs' signals, so that two equal signals can still be whitened.
LEAST_EIGENVALUE = 1e-3
# It changes only the time.
COVERED_AT_ONCE = 32


def cover(residuals: Array, radius: float = SPACING) -> Array:
    """Choose rows of ``residuals[row, node]``, in order, until every row lies within the radius of a chosen one."""
    vectors = residuals.astype(np.float32)
    squares = (vectors**2).sum(axis=1)
    left, chosen = np.arange(len(vectors)), []
    while len(left):
        # One product serves the next few rows, since copying the rest for each would take longer.
        first, is_left = slice(COVERED_AT_ONCE), np.ones(len(left), bool)
        is_far = squares[first, None] + squares - 2 * vectors[first] @ vectors.T > radius**2
        for row, far in enumerate(is_far):
            if is_left[row]:
                chosen.append(left[row])
                is_left &= far
                is_left[row] = False
        left, vectors, squares = left[is_left], vectors[is_left], squares[is_left]
    return np.array(chosen, int)


def _paths(asimov: Asimov, origin: Array, grid_index: Array, steps: Array) -> SignalPaths:
    """Paths that move the strengths by ``steps`` for each unit of t, as far as their ranges allow."""
    parameters = asimov.likelihood.parameters
    columns, direction = parameters.strengths, np.zeros_like(origin)
    direction[:, columns] = steps
    room = np.where(steps > 0, parameters.upper[columns], parameters.lower[columns]) - origin[:, columns]
    far = np.where(steps == 0, np.inf, room / steps).min(axis=1)
    near, guess, is_open = np.zeros(len(far)), np.ones(len(far)), np.ones(len(far), bool)
    paths = SignalPaths(origin, direction, grid_index, near, far, guess, is_open)
    return paths[far > 0]


def _with_unit(asimov: Asimov, paths: SignalPaths) -> tuple[SignalPaths, Array]:
    """Return the paths with the t of one sigma as their guess, and the residuals there."""
    t, _, residuals = asimov.reach(paths, np.ones(len(paths)), steps=0)
    return replace(paths, guess=np.where(t > 0, t, 1.0)), residuals


def _origins(asimov: Asimov, density: int) -> tuple[Array, Array]:
    """The null at every signal point, for a spread of values of the floating shape parameters."""
    parameters, ensemble = asimov.likelihood.parameters, asimov.nulls.ensemble
    shapes = parameters.shapes
    if len(shapes) < len(SHAPE_POSITIONS):
        side = SHAPE_POSITIONS[len(shapes)] * density
        fractions = np.array(list(np.ndindex(*[side] * len(shapes)))) / max(side - 1, 1)
    else:
        fractions = np.random.default_rng(0).uniform(size=(RANDOM_POSITIONS * density**2, len(shapes)))
    grid_index = np.repeat(np.arange(len(parameters.points)), len(fractions))
    origin = parameters.at_points(ensemble, grid_index)
    for column, fraction in zip(shapes, fractions.T, strict=True):
        low, high = parameters.lower[column], parameters.upper[column]
        origin[:, column] = np.tile(low + (high - low) * np.clip(fraction, INSIDE, 1 - INSIDE), len(parameters.points))
    return origin, grid_index


def _even_steps(asimov: Asimov, origin: Array, grid_index: Array, density: int) -> Array:
    """Return ``[origin, direction, POI]``: the axes of several POIs, and steps at even angles in the data's space.

    Even angles between the POIs themselves would crowd together where the POIs are correlated.
    """
    parameters = asimov.likelihood.parameters
    count, rises = len(parameters.strengths), parameters.statistic.freedom[0]
    axes = np.diag(np.where(rises, 1.0, -1.0) * parameters.scale[parameters.strengths])
    singles = _paths(asimov, np.repeat(origin, count, 0), np.repeat(grid_index, count), np.tile(axes, (len(origin), 1)))
    singles, residuals = _with_unit(asimov, singles)
    # With R[origin, POI, node] the residuals of one sigma of each POI, (R Rᵀ)^(-1/2) whitens the POIs.
    residuals = residuals.reshape(len(origin), count, -1)
    values, vectors = np.linalg.eigh(residuals @ residuals.transpose(0, 2, 1))
    whiten = vectors / np.sqrt(np.maximum(values, LEAST_EIGENVALUE))[:, None] @ vectors.transpose(0, 2, 1)
    if count == 2:
        angles = np.linspace(0, 2 * np.pi, ANGLES * density, endpoint=False)
        sphere = np.c_[np.cos(angles), np.sin(angles)]
    else:
        sphere = np.random.default_rng(0).normal(size=(RANDOM_DIRECTIONS * (count - 2) ** 2 * density**2, count))
    along_axes = np.tile(np.r_[np.eye(count), -np.eye(count)], (len(origin), 1, 1))
    in_sigmas = np.concatenate([along_axes, sphere @ whiten], axis=1)
    return np.asarray(in_sigmas * (singles.guess.reshape(-1, 1, count) * np.diag(axes)))


def _directions(asimov: Asimov, origin: Array, grid_index: Array, density: int) -> SignalPaths:
    """The paths from each origin, in every direction that the statistic allows the POIs."""
    parameters = asimov.likelihood.parameters
    columns, count = parameters.strengths, len(parameters.strengths)
    rises, falls = parameters.statistic.freedom
    if count == 1:
        steps = np.tile([[1.0], [-1.0]], (len(origin), 1, 1)) * parameters.scale[columns]
    else:
        steps = _even_steps(asimov, origin, grid_index, density)
    steps = np.where(np.where(steps > 0, rises, falls), steps, 0)
    each = steps.shape[1]
    if len(origin) * each > MAX_CANDIDATES:
        raise InputError(
            f"the grid, the POIs and the floating signal shapes give over {MAX_CANDIDATES:,} directions to search."
        )
    steps = steps.reshape(-1, count)
    moves = np.any(steps != 0, axis=1)
    return _paths(asimov, np.repeat(origin, each, 0)[moves], np.repeat(grid_index, each)[moves], steps[moves])


def find_paths(asimov: Asimov, level: float) -> SignalPaths:
    """Return paths that are dense enough for data whose significance is ``level``."""
    parameters = asimov.likelihood.parameters
    is_continuum = len(parameters.shapes) > 0 or len(parameters.strengths) > 1
    for density in DENSITIES:
        paths = _with_unit(asimov, _directions(asimov, *_origins(asimov, density), density))[0]
        if is_continuum:
            residuals = asimov.reach(paths, np.full(len(paths), level))[2]
            groups = np.split(np.arange(len(paths)), np.flatnonzero(np.diff(paths.grid_index)) + 1)
            kept = np.concatenate([group[cover(residuals[group])] for group in groups])
            if len(kept) > SPARSE_SHARE * len(paths) and len(paths) < ENOUGH_CANDIDATES and density < DENSITIES[-1]:
                continue
            paths = paths[kept]
        break
    return paths if is_straight(asimov, paths) else stretches(asimov, paths, level)
