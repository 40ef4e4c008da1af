"""Newton steps for models with far more parameters than bins, solved in the space of the bins.

The Hessian is H = D + U Uᵀ, where the diagonal D comes from the constraints, and U has a column for each bin. By
Woodbury's identity, H⁻¹ = D⁻¹ - D⁻¹U (1 + UᵀD⁻¹U)⁻¹ UᵀD⁻¹.
"""

from dataclasses import dataclass

import numpy as np

from roosig.basics.arrays import Array, as_run
from roosig.fitting.kinks import multipliers
from roosig.fitting.quadratic import bounded_step, sum_constraints, with_bend
from roosig.likelihood.derivatives import Derivatives
from roosig.likelihood.likelihood import Rates
from roosig.likelihood.morphed_stack import MorphedStack
from roosig.likelihood.stacks import Kinks

# These shape the steps and not the minimum, so they only cost time.
# The bins' space is used if there are so many parameters for each bin.
PARAMETERS_FOR_EACH_BIN = 2.5
# Only these steps can end on a kink, which halves their number on Combine's templates. There they serve up to so many
# bins, or so many for each parameter that is not a single bin's.
FEW_MORPHED_BINS, MORPHED_BINS_FOR_EACH_PARAMETER = 80, 2
# A parameter without a constraint gets this curvature, in units of its scale, so that D can be inverted.
RIDGE = 1e-7


def suits_low_rank(derivatives: Derivatives) -> bool:
    terms = [own.term for own in derivatives.terms]
    bins = sum(term.size for term in terms)
    is_morphed = any(isinstance(getattr(term, "stack", None), MorphedStack) for term in terms)
    shared = len(np.setdiff1d(derivatives.moving, derivatives.likelihood.per_bin.separable)) if is_morphed else 0
    is_small = is_morphed and bins <= max(FEW_MORPHED_BINS, MORPHED_BINS_FOR_EACH_PARAMETER * shared)
    return (is_small or 0 < PARAMETERS_FOR_EACH_BIN * bins < len(derivatives.moving)) and all(
        term.is_counted for term in terms
    )


@dataclass(frozen=True, eq=False)
class LowRank:
    """The gradient and D as ``[dataset, parameter]``, U as ``[dataset, parameter, bin]``, and the nearest kinks."""

    gradient: Array
    diagonal: Array
    factor: Array
    kinks: Kinks | None

    @classmethod
    def at(cls, derivatives: Derivatives, weights: Array, points: Array, rates: Rates, scale: Array) -> "LowRank":
        """Expand the NLL of ``weights[dataset, node]`` about ``points[dataset, column]``, which have these rates."""
        gradient, diagonal = sum_constraints(derivatives, weights, points)
        # The parameters are the last axis in memory, along which NumPy is fastest.
        factor = np.zeros((len(points), sum(own.term.size for own in derivatives.terms), gradient.shape[1]))
        bend, first, kinks, is_filled = np.zeros_like(gradient), 0, [], []
        for own in derivatives.slopes(points, rates, scale, weights):
            places, observed, size = as_run(own.steps.places), weights[:, own.steps.rows], own.steps.term.size
            gradient[:, places] += own.total - (own.log_rates @ observed[..., None])[..., 0]
            bend[:, places] += own.bend
            factor[:, first : first + size, places] = own.log_rates.transpose(0, 2, 1) * np.sqrt(observed)[..., None]
            is_filled.append(observed.any(axis=0))
            first += size
            kinks += [own.kinks] if own.kinks else []
        # A bin that is empty in every dataset adds no curvature.
        factor = factor[:, as_run(np.flatnonzero(np.concatenate(is_filled)))].transpose(0, 2, 1)
        diagonal = with_bend(diagonal, bend) + RIDGE / scale[:, derivatives.moving] ** 2
        return cls(gradient, diagonal, factor, Kinks.nearest(kinks) if kinks else None)

    @classmethod
    def fisher(
        cls, derivatives: Derivatives, weights: Array, points: Array, rates: Rates, nodes: Array
    ) -> tuple["LowRank", Array]:
        """The Fisher information in this form, and the slopes of the log rates at some nodes of the channels."""
        likelihood, scale = derivatives.likelihood, derivatives.likelihood.parameters.scale
        gradient, diagonal = sum_constraints(derivatives, weights, points)
        every = np.concatenate([np.arange(likelihood.size)[own.rows] for own in derivatives.terms])
        slopes, first = np.zeros((*gradient.shape, len(every))), 0
        for own in derivatives.slopes(points, rates, scale):
            slopes[:, own.steps.places, first : first + own.steps.term.size] = own.log_rates
            first += own.steps.term.size
        factor = slopes * np.sqrt(likelihood.variance(rates)[:, None, every])
        model = cls(gradient, diagonal + RIDGE / scale[derivatives.moving] ** 2, factor, None)
        return model, slopes[..., np.argsort(every)[np.searchsorted(np.sort(every), nodes)]]

    def solved(self, sides: Array, held: Array) -> Array:
        """H⁻¹ times ``sides[dataset, parameter, side]``, with the held parameters fixed."""
        inverse, sides = (~held / self.diagonal)[:, None], sides.transpose(0, 2, 1)
        scaled = inverse * self.factor.transpose(0, 2, 1)
        gram = scaled @ self.factor
        np.einsum("ikk->ik", gram)[:] += 1
        inner = np.linalg.solve(gram, scaled @ sides.transpose(0, 2, 1))
        return np.asarray((inverse * sides - inner.transpose(0, 2, 1) @ scaled).transpose(0, 2, 1))

    def __getitem__(self, rows: Array | slice) -> "LowRank":
        return LowRank(self.gradient[rows], self.diagonal[rows], self.factor[rows], self.kinks and self.kinks[rows])

    @property
    def is_finite(self) -> Array:
        """Any slope that is not finite is also in the gradient."""
        return np.asarray(np.isfinite((self.gradient + self.diagonal).sum(axis=1)))

    def _newton(self, step: Array | None, held: Array) -> tuple[Array, Array]:
        """The way to the minimum from the end of a ``step``, with the held parameters fixed, and the fall on it."""
        gradient, across, kinks = self.gradient[..., None], self.factor.transpose(0, 2, 1), self.kinks
        if step is not None:
            gradient = gradient + (self.diagonal * step)[..., None] + self.factor @ (across @ step[..., None])
        sides = np.concatenate([gradient.swapaxes(1, 2), kinks.slopes], axis=1).swapaxes(1, 2) if kinks else gradient
        solved = self.solved(sides, held)
        if not kinks:
            return -solved[..., 0], (gradient * solved).sum(axis=(1, 2)) / 2
        products = kinks.slopes @ solved
        before = kinks.shape if step is None else kinks.shape + (kinks.slopes @ step[..., None])[..., 0]
        added = multipliers(kinks, before - products[..., 0], products[..., 1:])
        mixed = np.c_[np.ones(len(added)), added][..., None]
        way = -(solved @ mixed)
        return way[..., 0], -((sides @ mixed) * way).sum(axis=(1, 2)) / 2 - (added * before).sum(axis=1)

    def step(self, below: Array, above: Array) -> tuple[Array, Array]:
        """The step within ``[below, above]``, and the fall of the NLL that is still to be had."""
        return bounded_step(self.gradient, lambda rows, step, held: self[rows]._newton(step, held), below, above)
