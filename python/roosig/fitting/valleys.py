"""Fits along a narrow, curved valley, as of a background whose parameters are nearly redundant.

Newton's straight steps leave such a valley at once. Here they are damped as Levenberg and Marquardt's are, and then
bent back: what the expected data do beyond their linear change is cancelled with the same slopes. That is the geodesic
acceleration of Transtrum and Sethna.
"""

import numpy as np

from roosig.basics.arrays import Array, chunks
from roosig.fitting.newton import Fits
from roosig.likelihood.derivatives import Derivatives
from roosig.likelihood.information import information
from roosig.likelihood.likelihood import Likelihood

# A step tries several dampings, as shares of the Hessian's diagonal, and takes the best. The first and the last step
# try all of these; the others only these multiples of the best before.
DAMPINGS, NEARBY = np.geomspace(1e-12, 1, 7), np.array([0.1, 0.4, 2])
# A fit has converged when no damping lowers the NLL by this much. What is left of the valley can move q by a few times
# that.
LEAST_FALL = 2e-4
# These only cost time: the corrections of each step, the most steps, and the elements of the work arrays.
CORRECTIONS, MOST_STEPS, CHUNK = 2, 60, 2e6


def _best_step(derivatives: Derivatives, weights: Array, points: Array, dampings: Array) -> tuple[Fits, Array, Array]:
    """The lowest of each fit's damped and bent steps, and which of the ``dampings[fit, choice]`` it had.

    The third array has the moving columns that change some channel. ``converged`` says whether the fit's slopes were
    finite.
    """
    likelihood, moving = derivatives.likelihood, derivatives.moving
    lower, upper, rates = (
        likelihood.parameters.lower[moving],
        likelihood.parameters.upper[moving],
        likelihood.rates(points),
    )
    slopes, score = derivatives.jacobian(points, rates)
    expected, variance, here = likelihood.expected(rates), likelihood.variance(rates), points[:, None, moving]
    score += (slopes @ (weights - expected)[..., None])[..., 0]
    is_held = ((here[:, 0] <= lower) & (score < 0)) | ((here[:, 0] >= upper) & (score > 0))
    hessian = information(slopes, variance)
    diagonal = np.einsum("ipp->ip", hessian)
    unit = np.where(is_held | (diagonal == 0), 0, diagonal**-0.5)
    values, vectors = np.linalg.eigh(np.nan_to_num(hessian * unit[:, None] * unit[..., None]))
    vectors *= unit[..., None]

    def solved(sides: Array) -> Array:
        """Return ``[fit, damping, parameter]``."""
        return np.asarray(
            (sides @ vectors / (values.clip(0)[:, None] + dampings[..., None])) @ vectors.transpose(0, 2, 1)
        )

    step, rows = solved(score[:, None]), np.repeat(np.arange(len(points)), dampings.shape[1])
    wanted, best = expected[:, None] + step @ slopes * variance[:, None], Fits.unfitted(points)
    lowest = np.full(dampings.shape, np.inf)
    for _ in range(CORRECTIONS + 1):
        step, trial = np.clip(here + step, lower, upper) - here, points[rows]
        trial[:, moving] = (here + step).reshape(len(rows), -1).clip(lower, upper)
        rates, sound = likelihood.rates(trial), np.isfinite(hessian.sum(axis=(1, 2)))[rows]
        nll = likelihood.nll(weights[rows], trial, rates)
        best.improve(rows, Fits(trial, nll, sound, ~sound))
        lowest = np.fmin(lowest, nll.reshape(lowest.shape))
        missed = np.nan_to_num(wanted - likelihood.expected(rates).reshape(wanted.shape), posinf=0, neginf=0)
        step = step + solved(missed @ slopes.transpose(0, 2, 1))
    effective = moving[slopes.any(axis=0) @ likelihood.in_channel]
    return best, dampings[np.arange(len(points)), lowest.argmin(axis=1)], effective


def along_valley(likelihood: Likelihood, weights: Array, start: Array, moving: Array) -> Fits:
    """Minimise the NLL of ``weights[dataset, node]`` from ``start[dataset, column]``, where it must be finite."""
    every, fits = Derivatives(likelihood, moving), Fits.unfitted(start)
    fits.nll[:] = likelihood.nll(weights, start)
    damping = np.empty(len(start))

    def stepped(derivatives: Derivatives, rows: Array, dampings: Array) -> tuple[Array, Array]:
        """Take a step. Return the rows that have gained by it, and the columns that change some channel."""
        found, damping[rows], effective = _best_step(derivatives, weights[rows], fits.points[rows], dampings)
        fall = fits.nll[rows] - found.nll
        fits.points[rows[fall > 0]], fits.nll[rows[fall > 0]] = found.points[fall > 0], found.nll[fall > 0]
        # Even the most damped step rises from a kink or a wall, which need not be the minimum.
        fits.converged[rows] = found.converged & (np.abs(fall) < LEAST_FALL) & (dampings.shape[1] == len(DAMPINGS))
        return rows[fall >= LEAST_FALL], effective

    for piece in chunks(len(start), (len(moving) + len(DAMPINGS)) * likelihood.size, CHUNK):
        rows, steps = np.arange(len(start))[piece], 0
        while len(rows) and steps < MOST_STEPS:
            rows, effective = stepped(every, rows, np.tile(DAMPINGS, (len(rows), 1)))
            # A parameter that changes no channel is in no valley, and one with a constraint seldom is.
            effective = np.setdiff1d(effective, likelihood.constrained)
            falling, fewer = rows, Derivatives(likelihood, effective) if len(effective) else every
            while (steps := steps + 1) < MOST_STEPS and len(falling):
                falling = stepped(fewer, falling, np.outer(damping[falling], NEARBY))[0]
    return fits
