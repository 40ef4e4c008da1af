"""Bounded, damped Newton steps for many datasets at once."""

from dataclasses import dataclass

import numpy as np

from roosig.arrays import Array, chunks
from roosig.engine.likelihood import Likelihood, Rates

# Converged: the step predicts a fall of the NLL below SETTLED, or below NEARLY and delivers it.
SETTLED, NEARLY = 2e-6, 2e-3
FRESH_STEPS, MAX_STEPS, MAX_SHRINKS = 4, 50, 14


@dataclass(frozen=True, eq=False)
class Fits:
    """``blocked`` marks the fits that met a negative rate."""

    points: Array
    nll: Array
    converged: Array
    blocked: Array

    def __getitem__(self, rows: Array) -> "Fits":
        return Fits(self.points[rows], self.nll[rows], self.converged[rows], self.blocked[rows])

    def __setitem__(self, rows: Array | slice, other: "Fits") -> None:
        self.points[rows], self.nll[rows] = other.points, other.nll
        self.converged[rows], self.blocked[rows] = other.converged, other.blocked

    @classmethod
    def unfitted(cls, points: Array) -> "Fits":
        return cls(
            points.copy(), np.full(len(points), np.inf), np.zeros(len(points), bool), np.zeros(len(points), bool)
        )


def newton(
    likelihood: Likelihood, weights: Array, start: Array, moving: Array, scale: Array, patient: bool = False
) -> Fits:
    """Minimise each dataset's NLL over the ``moving`` columns.

    Unless ``patient``, a fit that keeps meeting negative rates gives up early.
    """
    fits, scale = Fits.unfitted(start), np.broadcast_to(scale, (len(start), len(likelihood.layout.free)))
    largest = max(term.size * len(term.factor.columns) for term in likelihood.terms)
    # Small batches stay in the cache; many terms need large ones to repay their calls.
    for rows in chunks(len(start), largest + len(moving) ** 2, 2e5 * min(len(likelihood.terms), 50)):
        fits[rows] = _descend(likelihood, weights[rows], start[rows].copy(), moving, scale[rows], patient)
    return fits


def _gradient_and_hessian(
    likelihood: Likelihood, weights: Array, points: Array, rates: Rates, moving: Array, scale: Array
) -> tuple[Array, Array]:
    gradient, hessian = np.zeros((len(points), len(moving))), np.zeros((len(points), len(moving), len(moving)))
    for own in likelihood.slopes(points, rates, moving, scale):
        observed, slopes = weights[:, own.rows], own.fluctuating
        gradient[:, own.places] += own.total - (own.log_rates @ observed[..., None])[..., 0]
        curvature = own.term.curvature(observed, rates.nodes[:, own.rows])
        hessian[:, own.places[:, None], own.places] += (slopes * curvature[:, None]) @ slopes.transpose(0, 2, 1)
    diagonal = np.einsum("ipp->ip", hessian)
    diagonal[:] = np.abs(diagonal) * (1 + 1e-9) + 1e-10 / scale[:, moving] ** 2
    return gradient, hessian


def _learn_curvature(hessian: Array, step: Array, gradient_change: Array, predicted_change: Array) -> Array:
    """A BFGS update for what the squared slopes leave out: the rates' own second derivatives."""
    along = (hessian @ step[..., None])[..., 0]
    # The gradient's change measures the curvature halfway; carry it to the end of the step.
    seen = gradient_change + (along - predicted_change) / 2
    modelled, measured = (along * step).sum(axis=1), (seen * step).sum(axis=1)
    blend = np.where(measured < 0.2 * modelled, 0.8 * modelled / (modelled - measured), 1.0)[:, None]
    seen = blend * seen + (1 - blend) * along
    update = seen[:, :, None] * seen[:, None] / (seen * step).sum(axis=1)[:, None, None]
    update -= along[:, :, None] * along[:, None] / modelled[:, None, None]
    return np.asarray(hessian + np.where(np.isfinite(update).all(axis=(1, 2), keepdims=True), update, 0))


def _solve(hessian: Array, gradient: Array, held: Array) -> Array:
    if held.any():
        hessian = np.where(held[:, :, None] | held[:, None], np.eye(held.shape[1]), hessian)
    return np.asarray(-np.linalg.solve(hessian, np.where(held, 0, gradient)[..., None])[..., 0])


def _bounded_step(gradient: Array, hessian: Array, below: Array, above: Array) -> tuple[Array, Array]:
    """The step within ``[below, above]``, and the fall of the NLL that is still to be had."""
    held = ((below >= 0) & (gradient > 0)) | ((above <= 0) & (gradient < 0))
    direction = _solve(hessian, gradient, held)
    promised = -(gradient * direction).sum(axis=1) / 2
    step, rows = np.zeros_like(gradient), np.arange(len(gradient))
    for _ in range(5):
        # Go as far as the first bound, hold that parameter there, and solve for the rest.
        room = np.where(direction > 0, above[rows], below[rows]) - step[rows]
        reach = np.where(direction == 0, np.inf, room / direction)
        length = np.minimum(reach.min(axis=1), 1)[:, None]
        stopped = reach <= length
        step[rows] = np.where(stopped, step[rows] + room * (1 + 1e-12), step[rows] + length * direction)
        held[rows] |= stopped
        rows = rows[stopped.any(axis=1)]
        if not len(rows):
            break
        direction = _solve(hessian[rows], gradient[rows] + (hessian[rows] @ step[rows, :, None])[..., 0], held[rows])
    return step, promised


def _descend(likelihood: Likelihood, weights: Array, points: Array, moving: Array, scale: Array, patient: bool) -> Fits:
    lower, upper = likelihood.layout.lower[moving], likelihood.layout.upper[moving]
    points[:, moving] = np.clip(points[:, moving], lower, upper)
    rates = likelihood.rates(points)
    nll = likelihood.nll(weights, points, rates)
    converged, collisions = np.isfinite(nll) & (not len(moving)), np.zeros(len(points), int)
    last_step, last_gradient, last_prediction = np.zeros((3, len(points), len(moving)))
    last_hessian = np.empty((len(points), len(moving), len(moving)))
    rows = np.flatnonzero(np.isfinite(nll) & ~converged)
    for iteration in range(MAX_STEPS):
        if not len(rows):
            break
        gradient, plain = _gradient_and_hessian(
            likelihood, weights[rows], points[rows], rates[rows], moving, scale[rows]
        )
        sound = np.isfinite(gradient).all(axis=1) & np.isfinite(plain).all(axis=(1, 2))
        rows, gradient, plain = rows[sound], gradient[sound], plain[sound]
        if iteration > FRESH_STEPS and iteration % 12 and not patient:
            # The squared slopes have proved a poor guide here, so keep what the steps have taught.
            plain = last_hessian[rows]
            last_prediction[rows] = (plain @ last_step[rows, :, None])[..., 0]
        hessian = plain
        if iteration > 1:
            hessian = _learn_curvature(plain, last_step[rows], gradient - last_gradient[rows], last_prediction[rows])
        if iteration >= FRESH_STEPS:
            last_hessian[rows] = hessian
        here = points[rows][:, moving]
        try:
            step, promised = _bounded_step(gradient, hessian, lower - here, upper - here)
        except np.linalg.LinAlgError:
            break
        # With no curvature to go by, a step must still end somewhere.
        step /= np.maximum(np.abs(step / scale[rows][:, moving]).max(axis=1, initial=0) / (100 * 3.0**iteration), 1)[
            :, None
        ]
        converged[rows] = np.abs(promised) < SETTLED
        slope = (gradient * step).sum(axis=1)
        length, moved = np.ones(len(rows)), np.zeros(len(rows), bool)
        trying = np.flatnonzero(~converged[rows] & (slope < 0))
        for attempt in range(MAX_SHRINKS):
            if not len(trying):
                break
            own = rows[trying]
            trial = points[own]
            trial[:, moving] = np.clip(here[trying] + length[trying, None] * step[trying], lower, upper)
            trial_rates = likelihood.rates(trial)
            trial_nll = likelihood.nll(weights[own], trial, trial_rates)
            fall, linear = nll[own] - trial_nll, -length[trying] * slope[trying]
            good = fall > 0.05 * linear
            if not attempt:
                collisions[own] += np.isinf(trial_nll)
                converged[own] = (promised[trying] < NEARLY) & (np.abs(fall / promised[trying] - 1) < 0.2)
            points[own[good]], nll[own[good]], rates[own[good]] = trial[good], trial_nll[good], trial_rates[good]
            moved[trying[good]] = True
            length[trying[~good]] *= np.clip(linear / (2 * (linear - fall)), 0.2, 0.5)[~good]
            trying = trying[~good]
        # No step lowers the NLL: rounding hides the little that is left, or one parameter sits on a kink.
        converged[rows] |= ~moved & ((np.abs(promised) < NEARLY / 4) | ((len(moving) == 1) & (promised > 0)))
        last_step[rows], last_gradient[rows] = points[rows][:, moving] - here, gradient
        last_prediction[rows] = (plain @ last_step[rows, :, None])[..., 0]
        rows = rows[moved & ~converged[rows] & (patient | (collisions[rows] < 4))]
    return Fits(points, nll, converged, collisions > 0)
