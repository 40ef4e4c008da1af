"""Fits along a narrow, curved valley, as of a background whose parameters are nearly redundant.

Newton's straight steps leave such a valley at once. Here they are damped as Levenberg and Marquardt's are, and then
bent back: what the expected data do beyond their linear change is cancelled with the same slopes. That is the geodesic
acceleration of Transtrum and Sethna.
"""

import numpy as np

from roosig.basics.arrays import Array, chunks
from roosig.fitting.newton import Fits
from roosig.likelihood.derivatives import Derivatives
from roosig.likelihood.likelihood import Likelihood

# Each step tries these dampings, as shares of the Hessian's diagonal, and takes the best.
DAMPINGS = np.geomspace(1e-12, 1, 7)
# A fit has converged when no damping lowers the NLL by this much. What is left of the valley can move q by a few times
# that.
LEAST_FALL = 2e-4
# These only cost time: the corrections of each step, the most steps, and the elements of the work arrays.
CORRECTIONS, MOST_STEPS, CHUNK = 2, 60, 2e6


def _best_step(derivatives: Derivatives, weights: Array, points: Array) -> Fits:
    """The lowest of each fit's damped and bent steps. ``converged`` says whether its slopes were finite."""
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
    changes = slopes * variance[:, None]
    hessian = changes @ slopes.transpose(0, 2, 1)
    diagonal = np.einsum("ipp->ip", hessian)
    unit = np.where(is_held | (diagonal == 0), 0, diagonal**-0.5)
    values, vectors = np.linalg.eigh(np.nan_to_num(hessian * unit[:, None] * unit[..., None]))
    vectors *= unit[..., None]

    def solved(sides: Array) -> Array:
        """Return ``[fit, damping, parameter]``."""
        return np.asarray(
            (sides @ vectors / (values.clip(0)[:, None] + DAMPINGS[:, None])) @ vectors.transpose(0, 2, 1)
        )

    step, rows = solved(score[:, None]), np.repeat(np.arange(len(points)), len(DAMPINGS))
    wanted, best = expected[:, None] + step @ changes, Fits.unfitted(points)
    for _ in range(CORRECTIONS + 1):
        step, trial = np.clip(here + step, lower, upper) - here, points[rows]
        trial[:, moving] = (here + step).reshape(len(rows), -1).clip(lower, upper)
        rates, sound = likelihood.rates(trial), np.isfinite(hessian.sum(axis=(1, 2)))[rows]
        best.improve(rows, Fits(trial, likelihood.nll(weights[rows], trial, rates), sound, ~sound))
        missed = np.nan_to_num(wanted - likelihood.expected(rates).reshape(wanted.shape), posinf=0, neginf=0)
        step = step + solved(missed @ slopes.transpose(0, 2, 1))
    return best


def along_valley(likelihood: Likelihood, weights: Array, start: Array, moving: Array) -> Fits:
    """Minimise the NLL of ``weights[dataset, node]`` from ``start[dataset, column]``, where it must be finite."""
    derivatives, fits = Derivatives(likelihood, moving), Fits.unfitted(start)
    fits.nll[:] = likelihood.nll(weights, start)
    for piece in chunks(len(start), (len(moving) + len(DAMPINGS)) * likelihood.size, CHUNK):
        rows = np.arange(len(start))[piece]
        for _ in range(MOST_STEPS):
            found = _best_step(derivatives, weights[rows], fits.points[rows])
            fall = fits.nll[rows] - found.nll
            fits.points[rows[fall > 0]], fits.nll[rows[fall > 0]] = found.points[fall > 0], found.nll[fall > 0]
            # Even the most damped step rises from a kink or a wall, which need not be the minimum.
            fits.converged[rows] = found.converged & (np.abs(fall) < LEAST_FALL)
            if not len(rows := rows[fall >= LEAST_FALL]):
                break
    return fits
