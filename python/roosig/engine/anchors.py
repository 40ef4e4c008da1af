"""A quick estimate of q at every branch, from matrix products alone.

An anchor is a point on a branch at a known significance. One Newton step from it, with its Fisher
information, is linear in the data. That step ranks the branches of a toy and starts its exact fits.
"""

from dataclasses import dataclass

import numpy as np

from roosig.arrays import Array, chunks
from roosig.engine.asimov import Asimov, Rays, whitening
from roosig.engine.likelihood import Likelihood
from roosig.errors import InputError

MAX_ELEMENTS = 1_500_000_000


class Expansions:
    """Quadratic models of the NLL about some points, in the background parameters and one direction.

    For data ``reference + d``, ``matrix @ d + offset`` gives the whitened score, the direction's
    last, and then the log likelihood ratio to the reference point.
    """

    def __init__(
        self, likelihood: Likelihood, reference: Array, points: Array, directions: Array | None = None
    ) -> None:
        layout, self.points = likelihood.layout, points
        # A branch holds its shape parameters; a null, which has no direction, profiles them too.
        self.columns = layout.nuisances if directions is None else layout.background
        self.directions = directions = np.zeros_like(points) if directions is None else directions
        count, moving = len(self.columns) + 1, np.r_[self.columns, layout.strengths]
        if len(points) * count * likelihood.size > MAX_ELEMENTS:
            raise InputError(
                f"grid points x parameters x bins is over the limit of {MAX_ELEMENTS:,}. Scan fewer points."
            )
        origin = likelihood.rates(reference[None])
        self.centre = likelihood.expected(origin)[0]
        self.matrix = np.empty((count + 1, len(points), likelihood.size), np.float32)
        self.offset = np.empty((count + 1, len(points)), np.float32)
        self.whiten = np.empty((len(points), count, count), np.float32)
        self.scale = np.tile(layout.scale, (len(points), 1))
        for rows in chunks(len(points), len(moving) * likelihood.size, 2e5 * min(len(likelihood.terms), 50)):
            rates = likelihood.rates(points[rows])
            slopes, score = likelihood.jacobian(points[rows], rates, moving, layout.scale)
            variance = likelihood.variance(rates)
            information = np.einsum("ipk,ik->ip", slopes[:, count - 1 :] ** 2, variance)
            self.scale[rows, layout.strengths] = np.where(
                information > 0, information**-0.5, layout.scale[layout.strengths]
            ).clip(1e-4 * layout.scale[layout.strengths], (layout.upper - layout.lower)[layout.strengths])
            score += (slopes @ (self.centre - likelihood.expected(rates))[..., None])[..., 0]
            along = directions[rows][:, layout.strengths]
            slopes = np.concatenate([slopes[:, : count - 1], along[:, None] @ slopes[:, count - 1 :]], axis=1)
            score = np.c_[score[:, : count - 1], (along * score[:, count - 1 :]).sum(axis=1)]
            whiten = whitening(slopes, variance)
            ratios = np.log(rates.nodes / origin.nodes)
            value = ratios @ self.centre - (rates.totals - origin.totals).sum(axis=1)
            self.matrix[:-1, rows], self.matrix[-1, rows] = (
                np.clip(whiten @ slopes, -1e6, 1e6).transpose(1, 0, 2),
                ratios,
            )
            self.offset[:-1, rows] = np.clip((whiten @ score[..., None])[..., 0].T, -1e6, 1e6)
            self.offset[-1, rows], self.whiten[rows] = np.nan_to_num(value, nan=-1e30), np.clip(whiten, -1e30, 1e30)

    def project(self, weights: Array) -> Array:
        """Return ``[dataset, row, point]``."""
        change = (weights - self.centre).astype(np.float32)
        projected = (change @ self.matrix.reshape(-1, len(self.centre)).T).reshape(len(weights), *self.offset.shape)
        projected += self.offset
        return np.asarray(projected)

    def starts(self, weights: Array, datasets: Array, which: Array, limits: tuple[Array, Array]) -> Array:
        """Where one step takes each dataset from its own point, within ``limits`` on the last score."""
        points = self.points[which]
        for rows in chunks(len(which), len(self.matrix) * len(self.centre), 1e6):
            own, change = which[rows], (weights[datasets[rows]] - self.centre).astype(np.float32)
            score = np.einsum("pik,ik->ip", self.matrix[:-1, own], change) + self.offset[:-1, own].T
            score[:, -1] = np.clip(score[:, -1], limits[0][own], limits[1][own])
            step = np.nan_to_num((score[:, None] @ self.whiten[own])[:, 0])
            points[rows, self.columns] += step[:, :-1]
            points[rows] += step[:, -1:] * self.directions[own]
        return points


@dataclass(frozen=True, eq=False)
class Ranking:
    """For each dataset and branch: the signed significance, and the level of the nearest anchor."""

    z: Array
    level: Array

    def __getitem__(self, rows: Array) -> "Ranking":
        return Ranking(self.z[rows], self.level[rows])


class Anchors:
    """Anchors at several levels of significance on every branch, and at the nulls."""

    def __init__(self, asimov: Asimov, rays: Rays, levels: Array) -> None:
        self.rays, self.levels, self.nulls = rays, levels, asimov.nulls
        self.null_of = self.nulls.index[rays.grid_index]
        tiled = rays[np.tile(np.arange(len(rays)), len(levels))]
        t, points, residuals = asimov.reach(tiled, np.repeat(levels, len(rays)))
        likelihood, ensemble = asimov.likelihood, self.nulls.ensemble
        self.signal = Expansions(likelihood, ensemble, points, tiled.direction)
        self.null = Expansions(likelihood, ensemble, self.nulls.points)
        self.residuals = residuals.astype(np.float32).reshape(len(levels), len(rays), -1)
        self.z = np.linalg.norm(self.residuals, axis=2)
        sharpness = np.where(self.signal.whiten[:, -1, -1] > 0, 1 / self.signal.whiten[:, -1, -1], 0)
        ends = np.sort(np.c_[tiled.near, tiled.far], axis=1) - t[:, None]
        self.limits = tuple(
            np.nan_to_num(ends[:, side] * sharpness).clip(-1e30, 1e30).astype(np.float32) for side in (0, 1)
        )

    def rank(self, weights: Array) -> Ranking:
        ranking = Ranking(
            np.empty((len(weights), len(self.rays)), np.float32), np.zeros((len(weights), len(self.rays)), np.int8)
        )
        for rows in chunks(len(weights), self.signal.offset.size, max(2e5, 64 * min(self.signal.offset.size, 2e5))):
            null = self.null.project(weights[rows])
            null_gain = 2 * null[:, -1] + np.einsum("ipa,ipa->ia", null[:, :-1], null[:, :-1])
            signal = self.signal.project(weights[rows])
            score = signal[:, -2]
            beyond = score - np.minimum(np.maximum(score, self.limits[0]), self.limits[1])
            gain = 2 * signal[:, -1] + np.einsum("ipa,ipa->ia", signal[:, :-1], signal[:, :-1]) - beyond**2
            gain, distance, beyond = (a.reshape(len(null), len(self.levels), -1) for a in (gain, np.abs(score), beyond))
            best, nearest, level = gain[:, 0], distance[:, 0], ranking.level[rows]
            for index in range(1, len(self.levels)):
                closer = distance[:, index] < nearest
                best, nearest = np.where(closer, gain[:, index], best), np.minimum(nearest, distance[:, index])
                np.maximum(level, closer * np.int8(index), out=level)
            q = best - (null_gain if null_gain.shape[1] == 1 else null_gain[:, self.null_of])
            # A step back past the null is a deficit, which ranks below zero by its size.
            deficit = np.minimum(beyond[:, 0], 0) * ((level == 0) & (self.rays.near == 0))
            ranking.z[rows] = np.sqrt(np.maximum(q, 0)) * (deficit == 0) + deficit
        return ranking

    def signal_starts(
        self, weights: Array, datasets: Array, branches: Array, level: Array
    ) -> tuple[Array, Array, Array]:
        """Return the stepped points, the anchors themselves, and the parameters' scales there."""
        which = level.astype(int) * len(self.rays) + branches
        stepped = self.signal.starts(weights, datasets, which, (self.limits[0], self.limits[1]))
        return stepped, self.signal.points[which], self.signal.scale[which]

    def null_starts(self, weights: Array, datasets: Array, nulls: Array) -> tuple[Array, Array, Array]:
        zero = np.zeros(len(self.nulls.points))
        return self.null.starts(weights, datasets, nulls, (zero, zero)), self.null.points[nulls], self.null.scale[nulls]
