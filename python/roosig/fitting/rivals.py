"""Other minima of a likelihood, along its folds and across its kinks, with all else profiled to first order.

Moving one parameter changes the expected data by Δ, which gives the others the scores -SΔ, where S are the slopes of
the log rates. Profiling them lowers the NLL by ΔᵀSᵀCSΔ / 2, with their covariance C.

Where the data want more of a sample whose shape x is clipped at zero, the NLL has a term -c · max(x, 0). A fit on one
side of that ridge does not see the other, whose minimum is higher by c|x| - c²V / 2 for the variance V of x.
"""

import numpy as np

from roosig.basics.arrays import Array, chunks
from roosig.fitting import effort
from roosig.fitting.folds import Fold, Folds, dips
from roosig.fitting.low_rank import LowRank, suits_low_rank
from roosig.likelihood.derivatives import Derivatives
from roosig.likelihood.information import whitening
from roosig.likelihood.likelihood import Likelihood, Rates
from roosig.likelihood.stacks import MOST_KINKS, Kinks

# A fit starts again from a dip whose NLL is predicted to be less than this above its own. Less could miss minima.
RIVAL_NLL = 1.0
# The same for the far side of a kink, where the prediction is too low, since the added events spoil their own gain.
KINK_RIVAL_NLL = 0.05
# The fit then starts where x has moved by this multiple of |x|. From further away, its first step could cross back.
CROSSING = 1.5
# A kink that is further than this from a fit, as `Kinks.distance` counts, has no such minimum.
FURTHEST_KINK = 1.0
# So many of those are tried in each round, the lowest.
MOST_RIVALS = 3
# Elements of the work arrays, and a guard against division by zero.
CHUNK, TINY = 1e6, 1e-300


def _ridges(derivatives: Derivatives, data: Array, points: Array, rates: Rates) -> Kinks | None:
    """The near kinks at which the NLL is concave. They are convex for the mirror image of the data."""
    likelihood = derivatives.likelihood
    if not likelihood.has_templates:
        return None
    every = derivatives.slopes(points, rates, likelihood.parameters.scale, 2 * likelihood.expected(rates) - data)
    found = [own.kinks for own in every if own.kinks and np.any(own.kinks.distance < FURTHEST_KINK)]
    return Kinks.nearest(found) if found else None


def _responses(
    derivatives: Derivatives, data: Array, points: Array, rates: Rates, nodes: Array, sides: Array
) -> tuple[Array, Array]:
    """Return S as ``[fit, parameter, node]`` for some nodes, and C times those and the further ``sides``."""
    likelihood, moving, parameters = derivatives.likelihood, derivatives.moving, derivatives.likelihood.parameters
    inside = (points[:, moving] > parameters.lower[moving]) & (points[:, moving] < parameters.upper[moving])
    if suits_low_rank(derivatives):
        model, slopes = LowRank.fisher(derivatives, data, points, rates, nodes)
        return slopes, model.solved(np.concatenate([slopes, sides], 2), ~inside)
    slopes = derivatives.jacobian(points, rates)[0] * inside[..., None]
    whiten, slopes = whitening(slopes, likelihood.variance(rates)), slopes[..., nodes]
    return slopes, whiten.transpose(0, 2, 1) @ (whiten @ np.concatenate([slopes, sides], 2))


class _Rivals:
    """The profiles of some fits along each fold, whose parameters are at ``places``, and across their ``ridges``.

    ``nodes`` are those of the channels that any fold changes. Each search returns the rows of the fits that have
    another dip, the NLL's rise there, and the starts. A start's last entry is the column of its fold, or -1.
    """

    def __init__(
        self,
        derivatives: Derivatives,
        data: Array,
        points: Array,
        rates: Rates,
        nodes: Array,
        places: Array,
        ridges: Kinks | None,
    ) -> None:
        self._likelihood, self._moving, self._nodes = derivatives.likelihood, derivatives.moving, nodes
        self._data, self._points, self._places, self._ridges = data, points, places, ridges
        self._expected = self._likelihood.expected(rates)
        sides = np.tile(np.eye(len(self._moving))[:, places], (len(points), 1, 1))
        sides = np.concatenate([sides, ridges.slopes.swapaxes(1, 2)], 2) if ridges else sides
        slopes, solved = _responses(derivatives, data, points, rates, nodes, sides)
        self._steps, self._covariance, self._crossings = np.split(solved, [len(nodes), len(nodes) + len(places)], 2)
        self._absorbed = slopes.transpose(0, 2, 1) @ self._steps

    def across(self) -> tuple[Array, Array, Array]:
        assert self._ridges
        shape, cost = self._ridges.shape, self._ridges.cost
        variance = np.einsum("ikp,ipk->ik", self._ridges.slopes, self._crossings)
        rise = cost * np.abs(shape) - cost**2 * variance / 2
        row, kink = np.nonzero((rise < KINK_RIVAL_NLL) & (cost * variance > np.abs(shape)))
        starts, change = self._points[row], -CROSSING * shape[row, kink] / variance[row, kink]
        starts[:, self._moving] += change[:, None] * self._crossings[row, :, kink]
        return row, rise[row, kink], np.c_[starts, np.full(len(row), -1)]

    def along(self, index: int, fold: Fold) -> tuple[Array, Array, Array]:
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
    parameters, derivatives, found = likelihood.parameters, Derivatives(likelihood, moving), []
    places = np.array([np.flatnonzero(moving == fold.column)[0] for fold in own], int)
    is_simple = likelihood.mask([term.spec.channel is None and bool(term.family) for term in likelihood.terms])
    nodes = np.flatnonzero(np.isin(np.arange(likelihood.size), [k for fold in own for k in fold.nodes]) & ~is_simple)
    size = (len(moving) + len(nodes) + max((len(fold.values) for fold in own), default=0)) * (len(nodes) + len(own))
    size += len(moving) * (MOST_KINKS if suits_low_rank(derivatives) else likelihood.size)
    for rows in chunks(len(points), size, CHUNK):
        data, rates = weights[rows], likelihood.rates(points[rows])
        ridges = _ridges(derivatives, data, points[rows], rates)
        effort.spend(effort.LOOK_FOR_RIDGES * likelihood.has_templates * len(data))
        if own or ridges:
            effort.spend(effort.LOOK_ALONG_FOLDS * len(data))
            rivals = _Rivals(derivatives, data, points[rows], rates, nodes, places, ridges)
            others = [*map(rivals.along, range(len(own)), own), *([rivals.across()] if ridges else [])]
            found += [(rows.start + row, rise, starts) for row, rise, starts in others]
    if not found:
        return np.zeros(0, int), points[:0]
    row, rise, starts = map(np.concatenate, zip(*found, strict=True))
    order = np.lexsort((rise, row))
    order = order[np.arange(len(order)) - np.searchsorted(row[order], row[order]) < MOST_RIVALS]
    row, starts, column = row[order], starts[order, :-1], starts[order, -1].astype(int)
    starts[:, moving] = starts[:, moving].clip(parameters.lower[moving], parameters.upper[moving])
    # Where the others' step leads to a negative rate, only the fold's own parameter moves.
    is_valid = likelihood.rates(starts).valid
    starts = np.where(is_valid[:, None] | (np.arange(starts.shape[1]) == column[:, None]), starts, points[row])
    return row[is_valid | (column >= 0)], starts[is_valid | (column >= 0)]
