"""The significance of every signal in a dataset, from that dataset's own null fit.

About the fit, the nuisance parameters multiply the background b of each bin by exp(u), with u = Jᵀδθ. Profiled at a
given u, their constraints cost uᵀPu / 2 + (n - b)·u, where P⁻¹ = JᵀD⁻¹J and D is their curvature. The linear part makes
u = 0 the minimum. A signal s, as it is at the fitted parameters, then leaves a fit of only u and its strength:

    ΔNLL = Σ_bins [r - b - n ln(r / b) + (n - b) u] + uᵀPu / 2,   r = b exp(u) + μ s
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from roosig.basics.arrays import Array, Rows, chunks
from roosig.fitting import effort
from roosig.fitting.low_rank import LowRank
from roosig.likelihood.derivatives import Derivatives
from roosig.likelihood.likelihood import Likelihood
from roosig.likelihood.tabulated import TemplateTerms

# These only rank the signals and start their fits. The pilot sets the margin that makes up for any error.
# Newton steps, each of which changes a log rate by at most the second number, and keeps this share of the strength.
STEPS, LONGEST_STEP, KEPT_STRENGTH = 3, 1.0, 0.05
# The variance of the log rate of a bin that no parameter moves, and the curvature of a signal that is in no bin.
LEAST_VARIANCE, LEAST_CURVATURE = 1e-8, 1e-12
# Ranking so many signals takes as long as one step of a fit. The second number is the elements of the work arrays.
SIGNALS_FOR_EACH_STEP, CHUNK = 15, 8e5
# How far a signal turns is seen at so many random points, in units in which no bin has fewer events than this.
SAMPLES, LEAST_BACKGROUND = 96, 0.1


@dataclass(frozen=True, eq=False)
class OwnSignals(Rows):
    """What one null fit of each dataset says of the signals.

    Attributes:
        z: ``[dataset, signal point]``.
        strength: ``[dataset, signal point]``, the best one.
        moves: ``[dataset, signal point, bin]``, the u that goes with it.
        response: ``[dataset, bin, nuisance parameter]``, the cheapest step for each unit of u.
    """

    z: Array
    strength: Array
    moves: Array
    response: Array

    def steps(self, datasets: Array, signal_points: Array) -> Array:
        """Return ``[pair, nuisance parameter]``: from the null fit to the predicted best fit."""
        steps = np.empty((len(datasets), self.response.shape[2]))
        for rows in chunks(len(datasets), self.response[0].size):
            moves = self.moves[datasets[rows], signal_points[rows], None]
            steps[rows] = (moves @ self.response[datasets[rows]])[:, 0]
        return steps


def channel_nodes(likelihood: Likelihood) -> Array:
    return np.flatnonzero(likelihood.in_channel)


def _pieces(likelihood: Likelihood, datasets: int) -> Iterator[slice]:
    return chunks(datasets, len(likelihood.parameters.points) * len(channel_nodes(likelihood)) ** 2, CHUNK)


def _signals(likelihood: Likelihood, nulls: Array) -> Array:
    """Return ``[dataset, signal point, node of a channel]``: the events that one unit of the strength adds."""
    parameters, nodes, raised = likelihood.parameters, channel_nodes(likelihood), nulls.copy()
    raised[:, parameters.strengths] += 1
    signals = np.empty((len(nulls), len(parameters.points), len(nodes)))
    for group in likelihood.groups:
        if isinstance(term := group.term, TemplateTerms):
            with_signal, without = np.split(term.stack.at_every_point(np.r_[raised, nulls])[term.bins].T, 2)
            signals[..., np.searchsorted(nodes, np.arange(likelihood.size)[group.rows])] = with_signal - without
    return np.asarray(signals * likelihood.volume[nodes])


def mobilities(likelihood: Likelihood, ensemble: Array, covariance: Array) -> Array:
    """For each signal, the mean squared angle by which nuisance parameters with this covariance turn it."""
    parameters, rng = likelihood.parameters, np.random.default_rng(0)
    columns, points = parameters.nuisances, np.tile(ensemble, (SAMPLES, 1))
    moved = rng.multivariate_normal(ensemble[columns], covariance, SAMPLES, check_valid="ignore", method="eigh")
    points[:, columns] = moved.clip(parameters.lower[columns], parameters.upper[columns])
    background = likelihood.expected(likelihood.rates(ensemble[None]))[0, channel_nodes(likelihood)]
    signals = np.concatenate([_signals(likelihood, points[rows]) for rows in _pieces(likelihood, SAMPLES)])
    signals /= np.sqrt(background + LEAST_BACKGROUND)
    directions = np.nan_to_num(signals / np.linalg.norm(signals, axis=2, keepdims=True))
    return np.asarray(1 - (directions.mean(axis=0) ** 2).sum(axis=1))


def _fitted(counts: Array, background: Array, signals: Array, precision: Array, strength: Array) -> tuple[Array, ...]:
    """Return Z, the strength and u. The counts and the background are ``[dataset, 1, bin]``."""
    moves, bins = np.zeros_like(signals), np.arange(signals.shape[2])
    for _ in range(STEPS):
        moved = background * np.exp(moves)
        rates = np.maximum(moved + strength[..., None] * signals, KEPT_STRENGTH * moved)
        pull, curvature = 1 - counts / rates, counts / rates**2
        hessian = np.repeat(precision[:, None], signals.shape[1], axis=1)
        hessian[..., bins, bins] += curvature * moved**2 + np.maximum(pull * moved, 0)
        gradient, mixed = pull * moved + counts - background + moves @ precision, curvature * moved * signals
        alone, following = np.moveaxis(np.linalg.solve(hessian, np.stack([gradient, mixed], axis=-1)), -1, 0)
        # The strength's step, with u profiled.
        slope = (pull * signals - mixed * alone).sum(axis=2)
        step = -slope / ((curvature * signals**2 - mixed * following).sum(axis=2) + LEAST_CURVATURE)
        step = np.clip(step, (KEPT_STRENGTH - 1) * strength, strength / KEPT_STRENGTH)
        moves -= np.clip(alone + step[..., None] * following, -LONGEST_STEP, LONGEST_STEP)
        strength = strength + step
    rates = background * np.exp(moves) + strength[..., None] * signals
    costs = (counts - background + moves @ precision / 2) * moves
    q = -2 * (rates - background - counts * np.log(rates / background) + costs).sum(axis=2)
    return np.sqrt(np.fmax(q, 0)), strength, moves


def own_signals(likelihood: Likelihood, weights: Array, nulls: Array, guess: Array) -> OwnSignals:
    """Fit every signal in this approximation.

    Args:
        likelihood: One whose channels are all tabulated, and linear in its only strength.
        weights: ``[dataset, node]``, the data.
        nulls: ``[dataset, column]``, their null fits.
        guess: ``[dataset, signal point]``, a strength above the null from which to start.
    """
    nodes, pieces = channel_nodes(likelihood), []
    derivatives = Derivatives(likelihood, likelihood.parameters.nuisances)
    effort.spend(len(nulls) + guess.size / SIGNALS_FOR_EACH_STEP)
    for rows in _pieces(likelihood, len(nulls)):
        rates = likelihood.rates(nulls[rows])
        model, slopes = LowRank.fisher(derivatives, weights[rows], nulls[rows], rates, nodes)
        slopes = np.nan_to_num(slopes, posinf=0, neginf=0)
        scaled = (slopes / model.diagonal[..., None]).transpose(0, 2, 1)
        precision = np.linalg.pinv(scaled @ slopes + LEAST_VARIANCE * np.eye(len(nodes)), 0, hermitian=True)
        counts, background = weights[rows, None][..., nodes], likelihood.expected(rates)[:, None, nodes]
        found = _fitted(counts, background, _signals(likelihood, nulls[rows]), precision, guess[rows])
        pieces.append(OwnSignals(*map(np.nan_to_num, (*found, precision @ scaled))))
    return OwnSignals.joined(pieces)
