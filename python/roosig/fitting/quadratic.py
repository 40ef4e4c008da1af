"""The NLL about a point as a quadratic form, and the bounded step to its minimum."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from roosig.basics.arrays import Array, Rows, as_run
from roosig.likelihood.derivatives import Derivatives
from roosig.likelihood.likelihood import Rates

# These shape the steps and not the minimum, so they only cost time.
# The Hessian's diagonal grows by this share, and by this in units of each scale, so that it can always be inverted.
RELATIVE_RIDGE, RIDGE = 1e-9, 1e-10
# Powell's damping: an update leaves at least this share of the curvature along the step, so that it stays positive.
LEAST_CURVATURE = 0.2
# A step meets at most so many bounds in turn. It passes each by this share, so that clipping puts it exactly there.
MOST_BOUNDS, PAST_BOUND = 5, 1e-12


@dataclass(frozen=True, eq=False)
class Quadratic(Rows):
    """NLL + gᵀs + sᵀHs / 2 for each dataset, with H from the squared slopes of the log rates.

    The separable parameters, such as the gamma of each bin, come last. Their block of H = [[A, Bᵀ], [B, D]] is
    diagonal, so they are profiled out at a cost of no more than their number. After a step ``s`` of the others,
    they move by ``drift - response @ s``.

    Attributes:
        gradient: ``[dataset, parameter]``, (a, d), by all that move.
        profiled: ``[dataset, other]``, a - BᵀD⁻¹d.
        hessian: ``[dataset, other, other]``, A - BᵀD⁻¹B.
        drift: ``[dataset, separable]``, -D⁻¹d.
        response: ``[dataset, separable, other]``, D⁻¹B.
    """

    gradient: Array
    profiled: Array
    hessian: Array
    drift: Array
    response: Array

    @classmethod
    def at(cls, derivatives: Derivatives, weights: Array, points: Array, rates: Rates, scale: Array) -> "Quadratic":
        """Expand the NLL of ``weights[dataset, node]`` about ``points[dataset, column]``, which have these rates."""
        moving, wide, parameters = derivatives.moving, derivatives.wide, derivatives.likelihood.parameters
        gradient, diagonal, cross = _sum_terms(derivatives, weights, points, rates, scale)
        diagonal = np.abs(diagonal) * (1 + RELATIVE_RIDGE) + RIDGE / scale[:, moving] ** 2
        hessian, cross = cross[:, :wide], cross[:, wide:]
        np.einsum("ipp->ip", hessian)[:] = diagonal[:, :wide]
        columns, pull = moving[wide:], gradient[:, wide:]
        if not len(columns):
            return cls(gradient, gradient, hessian, pull, cross)
        below, above = (bound[columns] - points[:, columns] for bound in (parameters.lower, parameters.upper))
        inverse = ~_held(pull, below, above) / diagonal[:, wide:]
        response = cross * inverse[..., None]
        profiled = gradient[:, :wide] - (pull[:, None] @ response)[:, 0]
        return cls(gradient, profiled, hessian - cross.transpose(0, 2, 1) @ response, -pull * inverse, response)

    @property
    def is_finite(self) -> Array:
        return np.asarray(np.isfinite(self.gradient.sum(axis=1) + self.hessian.sum(axis=(1, 2))))

    def step(self, hessian: Array, below: Array, above: Array) -> tuple[Array, Array]:
        """The step within ``[below, above]``, and the fall of the NLL that is still to be had."""
        wide = hessian.shape[1]
        step, promised = bounded_step(
            self.profiled, partial(_solve, hessian, self.profiled), below[:, :wide], above[:, :wide]
        )
        rest = np.clip(self.drift - (self.response @ step[..., None])[..., 0], below[:, wide:], above[:, wide:])
        return np.c_[step, rest], promised - (self.gradient[:, wide:] * self.drift).sum(axis=1) / 2


def sum_constraints(derivatives: Derivatives, weights: Array, points: Array) -> tuple[Array, Array]:
    """The gradient and the Hessian's diagonal from the simple constraints, as ``[dataset, parameter]``."""
    gradient, diagonal = np.zeros((2, len(points), len(derivatives.moving)))
    for own in derivatives.constraints:
        for total, each in zip((gradient, diagonal), own.term.expansion(points, weights[:, own.rows]), strict=True):
            total[:, as_run(own.places)] += own.by_parameter(each)
    return gradient, diagonal


def gradient_of(derivatives: Derivatives, weights: Array, points: Array, rates: Rates, scale: Array) -> Array:
    """The gradient alone, as ``[dataset, parameter]``, where no parameter is narrow."""
    gradient = sum_constraints(derivatives, weights, points)[0]
    for own in derivatives.slopes(points, rates, scale):
        gradient[:, own.steps.places] += own.total - np.einsum("ipk,ik->ip", own.log_rates, weights[:, own.steps.rows])
    return gradient


def with_bend(diagonal: Array, bend: Array) -> Array:
    """Add the rates' own second derivatives to the constraints' curvature, but keep that positive."""
    return np.asarray(np.maximum(diagonal + bend, LEAST_CURVATURE * diagonal))


def _sum_terms(
    derivatives: Derivatives, weights: Array, points: Array, rates: Rates, scale: Array
) -> tuple[Array, ...]:
    """The gradient, the Hessian's diagonal, and its columns for the parameters that are not separable."""
    gradient, constrained = sum_constraints(derivatives, weights, points)
    diagonal, bend = np.zeros((2, *gradient.shape))
    cross = np.zeros((*gradient.shape, derivatives.wide))
    for own in derivatives.slopes(points, rates, scale, weights):
        term, places, narrow, nodes = own.steps.term, own.steps.places, own.steps.narrow_places, own.steps.narrow_nodes
        observed, slopes, run = weights[:, own.steps.rows], term.fluctuating(own.log_rates), as_run(places)
        curvature = term.curvature(observed, rates.nodes[:, own.steps.rows])
        weighted = slopes * curvature[:, None]
        gradient[:, run] += own.total[:, : len(places)] - (own.log_rates @ observed[..., None])[..., 0]
        bend[:, run] += own.bend
        products = weighted @ slopes.transpose(0, 2, 1)
        diagonal[:, run] += np.einsum("ipp->ip", products)
        cross[:, run if isinstance(run, slice) else places[:, None], run] += products
        if len(narrow):
            gradient[:, narrow] += own.total[:, len(places) :] - own.narrow * observed[:, nodes]
            diagonal[:, narrow] += own.narrow**2 * curvature[:, nodes]
            mixed = weighted.transpose(0, 2, 1)[:, nodes] * own.narrow[..., None]
            cross[:, narrow if isinstance(run, slice) else narrow[:, None], run] += mixed
    return gradient, diagonal + with_bend(constrained, bend), cross


def learn_curvature(hessian: Array, step: Array, gradient_change: Array, predicted_change: Array) -> Array:
    """A BFGS update for what the squared slopes leave out: the rates' own second derivatives.

    H' = H + y yᵀ / sᵀy - Hs (Hs)ᵀ / sᵀHs, with y damped as in Nocedal and Wright, Numerical Optimization (2006),
    Procedure 18.2.

    Args:
        hessian: H, ``[dataset, parameter, parameter]``, at the end of the step.
        step: s, ``[dataset, parameter]``.
        gradient_change: The change of the gradient over the step, from which y is taken.
        predicted_change: What the Hessian at the start of the step predicted for that.
    """
    along = (hessian @ step[..., None])[..., 0]
    # The gradient's change measures the curvature halfway; carry it to the end of the step.
    seen = gradient_change + (along - predicted_change) / 2
    modelled, measured = (along * step).sum(axis=1), (seen * step).sum(axis=1)
    damped = (1 - LEAST_CURVATURE) * modelled / (modelled - measured)
    blend = np.where(measured < LEAST_CURVATURE * modelled, damped, 1.0)[:, None]
    seen = blend * seen + (1 - blend) * along
    update = seen[:, :, None] * seen[:, None] / (seen * step).sum(axis=1)[:, None, None]
    update -= along[:, :, None] * along[:, None] / modelled[:, None, None]
    return np.asarray(hessian + np.where(np.isfinite(update).all(axis=(1, 2), keepdims=True), update, 0))


def _solve(
    hessian: Array, gradient: Array, rows: Array | slice, step: Array | None, held: Array
) -> tuple[Array, Array]:
    hessian, gradient = hessian[rows], gradient[rows]
    if step is not None:
        gradient = gradient + (hessian @ step[..., None])[..., 0]
    if held.any():
        hessian = np.where(held[:, :, None] | held[:, None], np.eye(held.shape[1]), hessian)
    way = -np.linalg.solve(hessian, np.where(held, 0, gradient)[..., None])[..., 0]
    return way, -(gradient * way).sum(axis=1) / 2


def _held(gradient: Array, below: Array, above: Array) -> Array:
    """The parameters that press against a bound."""
    return np.asarray(((below >= 0) & (gradient > 0)) | ((above <= 0) & (gradient < 0)))


def bounded_step(
    gradient: Array,
    solve: Callable[[Array | slice, Array | None, Array], tuple[Array, Array]],
    below: Array,
    above: Array,
) -> tuple[Array, Array]:
    """Return an active-set step within ``[below, above]``, and the fall of the NLL if it met no further bound.

    ``solve(rows, step, held)`` gives the Newton step -H⁻¹(g + H step) of some rows, with the held parameters fixed,
    and the fall on it.
    """
    held = _held(gradient, below, above)
    direction, promised = solve(slice(None), None, held)
    step, rows = np.zeros_like(gradient), np.arange(len(gradient))
    for _ in range(MOST_BOUNDS):
        # Go as far as the first bound, hold that parameter there, and solve for the rest.
        room = np.where(direction > 0, above[rows], below[rows]) - step[rows]
        reach = np.where(direction == 0, np.inf, room / direction)
        length = reach.min(axis=1, initial=1, keepdims=True)
        stopped = reach <= length
        step[rows] = np.where(stopped, step[rows] + room * (1 + PAST_BOUND), step[rows] + length * direction)
        held[rows] |= stopped
        rows = rows[stopped.any(axis=1)]
        if not len(rows):
            break
        direction = solve(rows, step[rows], held[rows])[0]
    return step, promised
