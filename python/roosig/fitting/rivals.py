"""Other minima along the folds of a likelihood, predicted from a fit with the other parameters profiled to first order.

Moving one parameter changes the expected data by Δ, which gives the others the scores -SΔ, where S are the slopes of
the log rates. Profiling them lowers the NLL by ΔᵀSᵀCSΔ / 2, with their covariance C.
"""

import numpy as np

from roosig.basics.arrays import Array, chunks
from roosig.fitting import effort
from roosig.fitting.folds import Fold, Folds, dips
from roosig.fitting.low_rank import LowRank, suits_low_rank
from roosig.likelihood.derivatives import Derivatives
from roosig.likelihood.information import whitening
from roosig.likelihood.likelihood import Likelihood, Rates

# A fit starts again from a dip whose NLL is predicted to be less than this above its own. Less could miss minima.
RIVAL_NLL = 1.0
# So many of those are tried in each round, the lowest.
MOST_RIVALS = 3
# Elements of the work arrays, and a guard against division by zero.
CHUNK, TINY = 1e6, 1e-300


def _responses(
    derivatives: Derivatives, data: Array, points: Array, rates: Rates, nodes: Array, places: Array
) -> tuple[Array, Array, Array]:
    """Return S and CS as ``[fit, parameter, node]`` for some nodes, and C as ``[fit, parameter, place]``."""
    likelihood, moving = derivatives.likelihood, derivatives.moving
    parameters, units = likelihood.parameters, np.eye(len(moving))[:, places]
    inside = (points[:, moving] > parameters.lower[moving]) & (points[:, moving] < parameters.upper[moving])
    if suits_low_rank(derivatives):
        model, slopes = LowRank.fisher(derivatives, data, points, rates, nodes)
        solved = model.solved(np.concatenate([slopes, np.broadcast_to(units, (len(points), *units.shape))], 2), ~inside)
        return slopes, solved[..., : len(nodes)], solved[..., len(nodes) :]
    slopes = derivatives.jacobian(points, rates)[0] * inside[..., None]
    whiten = whitening(slopes, likelihood.variance(rates))
    covariance, slopes = whiten.transpose(0, 2, 1) @ whiten, slopes[..., nodes]
    return slopes, covariance @ slopes, covariance[..., places]


class _Rivals:
    """The profiles of some fits along each fold. ``nodes`` are those of the channels that any fold changes."""

    def __init__(self, derivatives: Derivatives, data: Array, points: Array, nodes: Array, places: Array) -> None:
        self._likelihood, self._moving, self._nodes = derivatives.likelihood, derivatives.moving, nodes
        self._data, self._points, self._places = data, points, places
        self._expected = self._likelihood.expected(rates := self._likelihood.rates(points))
        slopes, self._steps, self._covariance = _responses(derivatives, data, points, rates, nodes, places)
        self._absorbed = slopes.transpose(0, 2, 1) @ self._steps

    def along(self, index: int, fold: Fold) -> tuple[Array, Array, Array]:
        """Return the rows of the fits that have another dip along a fold, the NLL's rise there, and the starts."""
        likelihood, place, values = self._likelihood, self._places[index], fold.values
        column, changes = self._moving[place], fold.changes(likelihood, self._points, self._expected)
        rise = likelihood.nll_change(self._data[:, fold.nodes], self._expected[:, fold.nodes], changes, fold.nodes)
        is_shared = np.isin(fold.nodes, self._nodes)
        nodes, changes = np.searchsorted(self._nodes, fold.nodes[is_shared]), changes[..., is_shared]
        # The parameter itself stays where it is put, which takes its part out of the covariance.
        own, variance = (changes @ self._steps[:, place, nodes, None])[..., 0], self._covariance[:, place, index, None]
        pinned = own / (variance + TINY)
        absorbed = np.einsum("ivk,ivk->iv", changes @ self._absorbed[:, nodes[:, None], nodes], changes)
        rise = np.nan_to_num(rise - (absorbed - own * pinned) / 2, nan=np.inf)
        # The dip that the fit sits in is at one of the two values beside it.
        beside = np.arange(len(values)) - np.searchsorted(values, self._points[:, column])[:, None]
        row, dip = np.nonzero(dips(rise) & (beside != 0) & (beside != -1) & (rise < RIVAL_NLL))
        starts = self._points[row]
        starts[:, self._moving] += self._covariance[row, :, index] * pinned[row, dip, None]
        starts[:, self._moving] -= (self._steps[row][..., nodes] @ changes[row, dip, :, None])[..., 0]
        starts[:, column] = values[dip]
        return row, rise[row, dip], np.c_[starts, np.full(len(row), column)]


def rival_starts(
    likelihood: Likelihood, folds: Folds, weights: Array, points: Array, moving: Array
) -> tuple[Array, Array]:
    """Return the rows of those fits that may have a lower minimum elsewhere, and a start near each such minimum.

    The fits are of ``weights[fit, node]``, and have ended at ``points[fit, column]`` with the ``moving`` columns free.
    """
    own = [fold for column, fold in folds.items() if column in moving]
    if not own or not len(points):
        return np.zeros(0, int), points[:0]
    effort.spend(effort.LOOK_ALONG_FOLDS * len(points))
    parameters, derivatives, found = likelihood.parameters, Derivatives(likelihood, moving), []
    places = np.array([np.flatnonzero(moving == fold.column)[0] for fold in own])
    is_simple = likelihood.mask([term.spec.channel is None and bool(term.family) for term in likelihood.terms])
    nodes = np.setdiff1d(np.concatenate([fold.nodes for fold in own]), np.flatnonzero(is_simple))
    size = (len(moving) + len(nodes) + max(len(fold.values) for fold in own)) * (len(nodes) + len(own))
    for rows in chunks(
        len(points), size if suits_low_rank(derivatives) else size + len(moving) * likelihood.size, CHUNK
    ):
        rivals = _Rivals(derivatives, weights[rows], points[rows], nodes, places)
        for row, rise, starts in map(rivals.along, range(len(own)), own):
            found.append((rows.start + row, rise, starts))
    row, rise, starts = map(np.concatenate, zip(*found, strict=True))
    order = np.lexsort((rise, row))
    order = order[np.arange(len(order)) - np.searchsorted(row[order], row[order]) < MOST_RIVALS]
    row, starts, column = row[order], starts[order, :-1], starts[order, -1].astype(int)
    starts[:, moving] = starts[:, moving].clip(parameters.lower[moving], parameters.upper[moving])
    # Where the others' step leads to a negative rate, only the parameter itself moves.
    plain = points[row]
    plain[np.arange(len(row)), column] = starts[np.arange(len(row)), column]
    return row, np.where(likelihood.rates(starts).valid[:, None], starts, plain)
