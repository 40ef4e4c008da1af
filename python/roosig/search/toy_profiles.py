"""The profile likelihood of many datasets at the knots of some signal points: quickly, and by fits.

A *profile* is a row of the best-fit μ and then, at each knot, 2 NLL above that of the best fit. The rows of the signal
points stand side by side.
"""

from copy import copy
from dataclasses import replace

import numpy as np

from roosig.basics.arrays import Array, chunks, distinct_rows
from roosig.fitting.fitter import Fitter
from roosig.fitting.newton import Fits
from roosig.likelihood.batch import Batch
from roosig.likelihood.likelihood import Likelihood
from roosig.search.exact import RatioFits
from roosig.search.expansions import Expansions, gains
from roosig.search.limit_scan import LimitScan, joined
from roosig.search.projections import LOG_RATIO
from roosig.stats.knots import Knots, columns_of

# Anchors lie at the null, the knots, the ends of the segments and the data's minima, and cut each interval between
# those into so many: the first number without nuisance parameters, where they give q exactly, and else the second.
STEPS_IF_EXACT, STEPS = 10, 2
# Each minimum of the quick profile starts a fit if its 2 NLL is within this of the lowest.
RIVAL_Q = 10.0
# A free fit that is higher than a knot by more than this is in another minimum, and not just short of its own.
MISSED_Q = 0.01
# Anchors this close as a share are one, or a parabola through them would be all rounding.
SAME_MU = 1e-4
# Counts with about so many likely outcomes or fewer repeat among the toys of a run. Any number leaves no bias.
FEW_OUTCOMES = 3000
# Elements of the projections that are held at once.
CHUNK = 1e6


def _anchors(knots: Knots, dips: Array, steps: int) -> Array:
    """Rising values of μ from 0, among which are the knots."""
    others = np.r_[knots.segments.ravel(), dips[dips < knots.segments[-1, 1]]]
    base = np.sqrt(np.unique(np.r_[0, knots.segments[0, 0] / 4, knots.values, others]))
    mu = np.r_[np.linspace(base[:-1], base[1:], steps, endpoint=False).T.ravel(), base[-1]] ** 2
    is_apart = np.r_[True, np.diff(mu) > SAME_MU * mu[1:]]
    is_apart &= np.abs(mu[:, None] / knots.values - 1).min(axis=1) > SAME_MU
    return np.sort(np.r_[mu[is_apart], knots.values])


def _lowest(mu: Array, values: Array) -> tuple[Array, Array]:
    """The place and the value of each row's minimum, by a parabola through its lowest value and the two beside it."""
    lowest, rows = values.argmin(axis=1), np.arange(len(values))
    middle = lowest.clip(1, len(mu) - 2)
    (x0, x1, x2), (y0, y1, y2) = zip(*((mu[middle + k], values[rows, middle + k]) for k in (-1, 0, 1)), strict=True)
    slope = (y1 - y0) / (x1 - x0)
    curvature = ((y2 - y1) / (x2 - x1) - slope) / (x2 - x0)
    place = np.where(curvature > 0, np.clip((x0 + x1 - slope / curvature) / 2, x0, x2), mu[lowest])
    return place, y0 + (place - x0) * (slope + curvature * (place - x1))


def _are_few(likelihood: Likelihood, points: Array) -> bool:
    if not all(term.is_counted and len(term.observed) == 1 for term in likelihood.terms):
        return False
    # The entropy of a Poisson count is close to that of a Gaussian, and falls to 0 with its mean.
    entropy = np.log1p(2 * np.pi * np.e * likelihood.expected(likelihood.rates(points))).sum(axis=1) / 2
    return bool(entropy.max() < np.log(FEW_OUTCOMES))


class ToyProfiles:
    """Quadratic models about the ensembles at some anchors along μ, and the fits that start from them.

    Args:
        scan: The fits of the observed data.
        points: The indices of the signal points.
        knots: Those of each.

    Attributes:
        mu: The anchors of all points. ``anchors`` has the slice of each point, and ``at_knots`` its knots among those.
        are_few: Whether datasets are so few counts that they often repeat. One fit serves all that are equal.
        columns: The slice of each point in a row of profiles.
    """

    def __init__(self, scan: LimitScan, points: Array, knots: list[Knots]) -> None:
        likelihood = scan.profiler.likelihood.centred(scan.profiler.null)
        self.profiler, self.knots = scan.profiler.of(likelihood), knots
        steps = STEPS if len(likelihood.parameters.nuisances) else STEPS_IF_EXACT
        values = [_anchors(own, scan.scans[point].dips, steps) for point, own in zip(points, knots, strict=True)]
        self.mu, ends = joined(values)[0], np.cumsum([0, *map(len, values)]).tolist()
        self.anchors = list(map(slice, ends, ends[1:]))
        self.at_knots = [np.searchsorted(mu, own.values) for mu, own in zip(values, knots, strict=True)]
        self.columns = columns_of(knots)
        self.expansions = Expansions(likelihood, self.profiler.null, scan.ensembles(points, values))
        middles = np.array([self.ensembles(place)[len(own) // 2] for place, own in enumerate(knots)])
        self.are_few = _are_few(likelihood, middles)

    def with_fitter(self, fitter: Fitter) -> "ToyProfiles":
        other = copy(self)
        other.profiler = replace(self.profiler, fitter=fitter)
        return other

    def ensembles(self, place: int) -> Array:
        """Return ``[knot, column]`` for the signal point at this place."""
        return np.asarray(self.expansions.points[self.anchors[place]][self.at_knots[place]])

    def at_anchors(self, weights: Array, place: int) -> tuple[Array, Array]:
        """Return the quick 2 NLL and ln of the ensemble's density, as ``[dataset, anchor]`` and up to constants."""
        own, pieces = self.anchors[place], []
        for rows in chunks(len(weights), self.expansions.offset[:, own].size, CHUNK):
            projected = self.expansions.project(weights[rows], own)
            pieces.append((-gains(projected), projected[:, LOG_RATIO]))
        nll, densities = map(np.concatenate, zip(*pieces, strict=True))
        return nll, densities

    def quick(self, weights: Array, datasets: Array) -> Array:
        """The profiles of ``weights[datasets[point, row]]``, from one Newton step at each anchor."""
        profiles = np.empty((datasets.shape[1], self.columns[-1].stop), np.float32)
        for place, rows in enumerate(datasets):
            nll = self.at_anchors(weights[rows], place)[0]
            best, lowest = _lowest(self.mu[self.anchors[place]], nll)
            profiles[:, self.columns[place]] = np.c_[best, nll[:, self.at_knots[place]] - lowest[:, None]]
        return np.nan_to_num(profiles, copy=False)

    def _fits(self, batch: Batch, datasets: Array, anchors: Array, is_free: bool) -> Fits:
        expansions, zero = self.expansions, np.zeros(len(self.mu))
        start, spare = expansions.starts(batch.weights, datasets, anchors, (zero, zero)), expansions.points[anchors]
        if is_free:
            return self.profiler.free(batch, datasets, start, expansions.scale[anchors, self.profiler.poi], spare)
        return self.profiler.held(batch, datasets, start, spare)

    def exact(self, batch: Batch, datasets: Array) -> tuple[Array, Array, RatioFits]:
        """The same by fits.

        Returns:
            The profiles, whether the fits of each ``[row, point]`` converged, and those at each point's middle knot.
        """
        each, held, free, count = [], [], [], 0
        for place, rows in enumerate(datasets):
            first, again = distinct_rows(batch.weights[rows] if self.are_few else rows[:, None])
            own, start, knots = rows[first], self.anchors[place].start, self.at_knots[place]
            nll = self.at_anchors(batch.weights[own], place)[0]
            around = np.pad(nll, ((0, 0), (1, 1)), constant_values=np.inf)
            is_start = (nll < around[:, :-2]) & (nll <= around[:, 2:]) & (nll < nll.min(axis=1)[:, None] + RIVAL_Q)
            is_start[np.arange(len(own)), nll.argmin(axis=1)] = True
            row, anchor = np.nonzero(is_start)
            held.append((np.repeat(own, len(knots)), np.tile(start + knots, len(own))))
            free.append((own[row], start + anchor, count + row))
            each.append((own, again))
            count += len(own)
        own, anchors = map(np.concatenate, zip(*held, strict=True))
        at_knots = self._fits(batch, own, anchors, is_free=False)
        own, anchors, owner = map(np.concatenate, zip(*free, strict=True))
        found = self._fits(batch, own, anchors, is_free=True)
        best = found[np.flatnonzero(np.diff(owner, prepend=-1))]
        best.improve(owner, found)
        return self._assembled(each, at_knots, best)

    def of_data(self, scan: LimitScan) -> Array:
        """The profile of the data. It goes the way of the toys, so that a toy with the same counts ties with it."""
        own = self.with_fitter(replace(scan.profiler.fitter, restarts=self.profiler.fitter.restarts))
        return np.asarray(own.exact(scan.data, np.zeros((len(self.knots), 1), int))[0][0])

    def _assembled(self, each: list[tuple[Array, Array]], held: Fits, best: Fits) -> tuple[Array, Array, RatioFits]:
        """Sort the fits into profiles. For each point, ``each`` has the distinct datasets and the one of each row."""
        profiles, converged, ratios = [], [], []
        for knots, (own, again) in zip(self.knots, each, strict=True):
            size = len(own) * len(knots)
            at_knots, held, free, best = held[:size], held[size:], best[: len(own)], best[len(own) :]
            rise = 2 * (at_knots.nll.reshape(len(own), -1) - free.nll[:, None])
            # A knot is a point of the free fit, so a lower one shows a minimum which that has missed.
            lowest = np.minimum(rise.min(axis=1), 0)
            mu = np.where(lowest < -MISSED_Q, knots.values[rise.argmin(axis=1)], self.profiler.mu(free.points))
            is_good = (
                free.converged & at_knots.converged.reshape(len(own), -1).all(axis=1) & np.isfinite(rise.sum(axis=1))
            )
            profiles.append(np.c_[mu, rise - lowest[:, None]][again])
            converged.append(is_good[again])
            middle = len(knots) // 2
            ratios.append(
                RatioFits(own, 0 * own, rise[:, middle], free.points, at_knots.points[middle :: len(knots)], is_good)
            )
        return np.hstack(profiles).astype(np.float32), np.array(converged).T, RatioFits.joined(ratios)
