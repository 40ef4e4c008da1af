"""A quick estimate of q at every branch, from matrix products alone.

An anchor is a point on a branch at a known significance. One Newton step from it, with its Fisher
information, is linear in the data. That step ranks the branches of a toy and starts its exact fits.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from roosig.basics.arrays import Array, Rows, chunks
from roosig.likelihood.batch import Batch
from roosig.search.asimov import Asimov, SignalPaths
from roosig.search.expansions import Expansions, check_size, gains
from roosig.search.null_shifts import NullShifts
from roosig.search.projections import HUGE, SIGNAL_SCORE
from roosig.search.shifts import Shifts, neighbours, shifted

# The rank of a start beside a better one, which leads to the same minimum. Only a search of every branch fits it.
OVERSHADOWED = -1e6
# Elements of the work arrays. A chunk has room for so many datasets, unless each needs more than a whole chunk.
CHUNK, CHUNK_DATASETS = 2e5, 64


@dataclass(frozen=True, eq=False)
class Ranking(Rows):
    """For each dataset and branch: the signed significance, and the level of the nearest anchor."""

    z: Array
    level: Array


def _at_nearest_anchor(gain: Array, distance: Array) -> tuple[Array, Array]:
    """From ``[dataset, level, branch]``, return the gain and the level of the anchor whose step is shortest.

    The quadratic model is best there.
    """
    best, nearest, level = gain[:, 0], distance[:, 0], np.zeros(gain[:, 0].shape, np.int8)
    for index in range(1, gain.shape[1]):
        closer = distance[:, index] < nearest
        best, nearest = np.where(closer, gain[:, index], best), np.minimum(nearest, distance[:, index])
        np.maximum(level, closer * np.int8(index), out=level)
    return best, level


class QuickStatistic:
    """Anchors at several levels of significance on every branch, and at the nulls.

    A branch is a path at one of the starts of the ``shifts``. The first ``len(paths)`` branches are not shifted.
    ``points``, ``residuals`` and ``z`` are theirs, by level and path.
    """

    def __init__(self, asimov: Asimov, paths: SignalPaths, levels: Array, shifts: Shifts) -> None:
        self.paths, self.levels, self.nulls, self.shifts = paths, levels, asimov.nulls, shifts.large
        self._likelihood, ensemble = asimov.likelihood, self.nulls.ensemble
        self._offsets, self._neighbours = self.shifts.offsets, neighbours(self.shifts.lattice)
        self.path_of = np.tile(np.arange(len(paths)), len(self._offsets))
        self.grid_index = paths.grid_index[self.path_of]
        self.null_of = self.nulls.index[self.grid_index]
        check_size(self._likelihood, len(levels) * len(self))
        at_each_level = paths[np.tile(np.arange(len(paths)), len(levels))]
        t, points, residuals = asimov.reach(at_each_level, np.repeat(levels, len(paths)))
        self.points = points.reshape(len(levels), len(paths), -1)
        self.residuals = residuals.astype(np.float32).reshape(len(levels), len(paths), -1)
        self.z = np.linalg.norm(self.residuals, axis=2)
        tiled, t = paths[np.tile(self.path_of, len(levels))], t.reshape(len(levels), -1)[:, self.path_of].ravel()
        anchored = np.concatenate([self.shifted(level) for level in self.points])
        self.signal = Expansions(self._likelihood, ensemble, anchored, tiled.direction)
        self.null = Expansions(self._likelihood, ensemble, self.nulls.points)
        self.null_shifts = NullShifts.of(self._likelihood, self.nulls, self.shifts)
        # The ends of each anchor's path, in standard deviations from the anchor.
        sharpness = np.where(self.signal.signal_sigma > 0, 1 / self.signal.signal_sigma, 0)
        ends = np.sort(np.c_[tiled.near, tiled.far], axis=1) - t[:, None]
        low, high = (np.nan_to_num(end * sharpness).clip(-HUGE, HUGE).astype(np.float32) for end in ends.T)
        self.limits = low, high

    def __len__(self) -> int:
        """The number of branches."""
        return len(self.path_of)

    def shifted(self, points: Array) -> Array:
        """Return ``[start * point, column]``: the points at each start of the shifts."""
        return shifted(self._likelihood, points, self._offsets)

    def rank(self, weights: Array) -> Ranking:
        """Estimate Z on every branch, for the data ``weights[dataset, node]``."""
        ranking = Ranking(np.empty((len(weights), len(self)), np.float32), np.zeros((len(weights), len(self)), np.int8))
        elements = self.signal.offset.size
        for rows in chunks(len(weights), elements, max(CHUNK, CHUNK_DATASETS * min(elements, CHUNK))):
            data = weights[rows]
            null_gain = self.null_shifts.gains(data) if self.null_shifts else gains(self.null.project(data))
            ranking[rows] = self._ranked(null_gain, self.signal.project(data))
            if len(self.shifts):
                z = ranking.z[rows].reshape(-1, len(self._offsets), len(self.paths))
                z[z < reduce(np.maximum, (z[:, near] for near in self._neighbours.T))] = OVERSHADOWED
                z[:, 1:][z[:, 1:] <= 0] = OVERSHADOWED
        return ranking

    def quick_z(self, batch: Batch, ranking: Ranking, from_events: bool) -> Array:
        """The significance at each dataset's best branch, if need be taken again from its own events."""
        z = ranking.z.max(axis=1).astype(float)
        if from_events:
            best = ranking.z.argmax(axis=1)
            for branch in np.unique(best).tolist():
                rows = np.flatnonzero(best == branch)
                null = self.null.project_events(batch, rows, self.null_of[[branch]])
                signal = self.signal.project_events(batch, rows, np.arange(len(self.levels)) * len(self) + branch)
                z[rows] = self._ranked(gains(null), signal, slice(branch, branch + 1)).z[:, 0]
        return np.asarray(np.maximum(z, 0))

    def _ranked(self, null_gain: Array, signal: Array, branches: slice = slice(None)) -> Ranking:
        """Estimate q = gain(nearest anchor) - gain(null) on some branches. A gain is a fall of 2 NLL; see `gains`.

        Args:
            null_gain: ``[dataset, null]``.
            signal: ``[dataset, row, level * branch]``, the projections at the anchors of those branches.
            branches: Which they are.
        """
        by_level = (len(signal), len(self.levels), -1)
        gain, overshoot = (each.reshape(by_level) for each in self._bounded_gains(signal, branches))
        best, level = _at_nearest_anchor(gain, np.abs(signal[:, SIGNAL_SCORE]).reshape(by_level))
        q = best - (null_gain if null_gain.shape[1] == 1 else null_gain[:, self.null_of])
        # A step from the lowest anchor back past the null is a deficit, which ranks below zero by its size.
        starts_at_null = self.paths.near[self.path_of[branches]] == 0
        deficit = np.minimum(overshoot[:, 0], 0) * ((level == 0) & starts_at_null)
        return Ranking(np.sqrt(np.maximum(q, 0)) * (deficit == 0) + deficit, level)

    def _bounded_gains(self, signal: Array, branches: slice) -> tuple[Array, Array]:
        """Return, as ``[dataset, level * branch]``, the gain of a step that stays on its path, and the overshoot.

        The signal's score u is the free step in standard deviations. Held to [low, high], it overshoots by
        d = u - clip(u, low, high), and gains d² less.
        """
        anchors = np.arange(len(self.signal.points)).reshape(len(self.levels), -1)[:, branches].ravel()
        score, (low, high) = signal[:, SIGNAL_SCORE], self.limits
        overshoot = score - np.minimum(np.maximum(score, low[anchors]), high[anchors])
        gain = gains(signal) - overshoot**2
        gain -= self.signal.stray_cost(signal, self.shifts.lattice_duals, anchors)
        return gain, overshoot

    def signal_starts(
        self, weights: Array, datasets: Array, branches: Array, level: Array
    ) -> tuple[Array, Array, Array]:
        """Return the stepped points, the anchors themselves, and the parameters' scales there.

        Fit i is of ``weights[datasets[i]]``, from the anchor at ``level[i]`` on ``branches[i]``.
        """
        which = level.astype(int) * len(self) + branches
        stepped = self.signal.starts(weights, datasets, which, self.limits)
        return stepped, self.signal.points[which], self.signal.scale[which]

    def null_starts(self, weights: Array, datasets: Array, nulls: Array) -> tuple[Array, Array, Array]:
        """As `signal_starts`, for the null fit of ``weights[datasets[i]]`` at ``nulls[i]``."""
        zero = np.zeros(len(self.nulls.points))
        return self.null.starts(weights, datasets, nulls, (zero, zero)), self.null.points[nulls], self.null.scale[nulls]
