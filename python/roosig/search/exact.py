"""The exact statistic: fit the branches that can be the largest, and take the largest."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from roosig.basics.arrays import Array, Rows
from roosig.fitting.extinction import revived
from roosig.fitting.fitter import Fitter
from roosig.fitting.newton import Fits
from roosig.likelihood.batch import Batch
from roosig.search.quick import OVERSHADOWED, QuickStatistic, Ranking
from roosig.stats.toys import TIE

# A larger correction from a dataset's own events means that the nodes misled its fit.
NODE_TOLERANCE = 0.02
# With more branches than this, even a search without a margin leaves out the starts that lie beside a better one.
MOST_EXHAUSTIVE = 1000
# A smaller q is rounding, and counts as zero.
LEAST_Q = 1e-8
# A free fit and its null take so many turns at most in starting from each other. Nearly all end after two.
MOST_EXCHANGES = 4
# The share of the margin within which rough fits try branches. Exact fits correct any miss.
ROUGH_MARGIN_SHARE = 0.25

# The points that fits start from, others to take where those are worse, and the parameters' scales.
Starts = tuple[Array, Array, Array]


@dataclass(frozen=True, eq=False)
class RatioFits(Rows):
    """One row for each fit of a branch to a dataset: q, and the free and the null fit as ``[row, column]``."""

    dataset: Array
    branch: Array
    q: Array
    best: Array
    null: Array
    converged: Array

    def winning_rows(self, group: Array) -> Array:
        """The row with the largest q in each group, in the order of the groups."""
        order = np.lexsort((-self.q, group))
        return np.asarray(order[np.r_[True, np.diff(group[order]) != 0]])

    def winners(self, group: Array) -> "RatioFits":
        """The winning rows. One has converged only if its whole group has."""
        rows = self.winning_rows(group)
        return replace(self[rows], converged=~np.isin(group[rows], group[~self.converged]))


@dataclass(frozen=True, eq=False)
class Search:
    """A branch is fitted if its quick significance is within ``margin`` of the best.

    An exact fit that falls short of its quick significance by more than ``slack`` widens the margin by the rest.
    """

    fitter: Fitter
    quick: QuickStatistic
    margin: float = np.inf
    slack: float = 0.0
    # The choices for the most steps of a rough fit. With none, it is the NLL where the quick statistic's step ends.
    rough_steps: ClassVar[tuple[int, ...]] = (0, 12)
    # Whether it is a `ScreenedSearch`, whose final ranking gives what each branch can reach at most.
    is_screened: ClassVar[bool] = False

    @property
    def has_further_starts(self) -> bool:
        return bool(self.fitter.folds or self.fitter.restarts or len(self.quick.shifts))

    def roughly(self, fitter: Fitter) -> "Search":
        """A search by a rough fitter, which tries fewer branches."""
        return replace(self, fitter=fitter, margin=ROUGH_MARGIN_SHARE * self.margin)

    def final_ranking(self, batch: Batch, ranking: Ranking) -> Ranking:
        """That to which the margin applies, given the quick one of every dataset of a batch."""
        return ranking

    def run(self, batch: Batch, datasets: Array, ranking: Ranking, verify_all: bool = False) -> RatioFits:
        """Fit the branches that can be the largest. The result counts datasets as ``datasets`` does.

        Args:
            batch: The data.
            datasets: Those of the batch to fit.
            ranking: Their quick significances, in the same order.
            verify_all: Whether every fit on nodes is corrected from the events, or only the best of each dataset.
        """
        found = self._fit_candidates(batch, datasets, ranking)
        likelihood = self.fitter.likelihood
        if self.fitter.is_rough or not self.fitter.is_on_nodes or not likelihood.event_terms:
            return found
        misled = np.zeros(len(datasets), bool)
        misled[found.dataset[~found.converged]] = True
        checked = np.argsort(found.dataset, kind="stable") if verify_all else found.winning_rows(found.dataset)
        rows = checked[(found.q[checked] > 0) & ~misled[found.dataset[checked]]]
        points = np.stack([found.null[rows], found.best[rows]], axis=1).reshape(-1, found.best.shape[1])
        errors = likelihood.interpolation_error(batch, np.repeat(datasets[found.dataset[rows]], 2), points)
        correction = 2 * (errors[::2] - errors[1::2])
        found.q[rows] = np.maximum(found.q[rows] + correction, 0)
        misled[found.dataset[rows[~(np.abs(correction) < NODE_TOLERANCE)]]] = True
        if not misled.any():
            return found
        exact = replace(self, fitter=self.fitter.on_events())
        again = exact._fit_candidates(batch, datasets[misled], ranking[misled])
        return found[~misled[found.dataset]] + replace(again, dataset=np.flatnonzero(misled)[again.dataset])

    def _fit(self, batch: Batch, datasets: Array, starts: Starts, moving: Array) -> Fits:
        """Start from the quick step, unless that is worse than the anchor it came from."""
        parameters, (stepped, anchored, scale) = self.fitter.likelihood.parameters, starts
        for points in (stepped, anchored):
            points[:, moving] = np.clip(points[:, moving], parameters.lower[moving], parameters.upper[moving])
        return self.fitter.fit(batch, datasets, stepped, moving, scale, anchored)

    def _fit_nulls(self, batch: Batch, datasets: Array, nulls: Array) -> Fits:
        quick, moving = self.quick, self.fitter.likelihood.parameters.nuisances
        fits = self._fit(batch, datasets, quick.null_starts(batch.weights, datasets, nulls), moving)
        if quick.null_shifts:
            rows, starts = quick.null_shifts.starts(batch.weights, datasets, nulls, fits.points)
            fits.improve(rows, self.fitter.fit(batch, datasets[rows], starts, moving, quick.null.scale[nulls[rows]]))
        if self.fitter.likelihood.has_templates and not self.fitter.is_rough:
            rows, starts = revived(self.fitter.likelihood, fits.points, moving)
            if self.fitter.is_easily_trapped:
                unpulled, folds = fits.points.copy(), list(self.fitter.folds)
                unpulled[:, folds] = quick.null.points[nulls][:, folds]
                rows, starts = np.r_[rows, np.arange(len(fits))], np.r_[starts, unpulled]
            self.fitter.retry(batch, datasets, fits, rows, starts, moving, quick.null.scale[nulls])
        return fits

    def _fit_candidates(self, batch: Batch, datasets: Array, ranking: Ranking) -> RatioFits:
        """Fit each dataset's best branch, and then all within the margin, until none is left."""
        quick = self.quick
        null_row = np.full((len(datasets), len(quick.nulls.points)), -1)
        nulls = Fits.unfitted(quick.nulls.points[:0])
        done, best_z, top = np.zeros(ranking.z.shape, bool), np.zeros(len(datasets)), ranking.z.max(axis=1)
        place, branch, pieces = np.arange(len(datasets)), ranking.z.argmax(axis=1), []
        null_nll = list[Array]()
        if np.isinf(self.margin):
            place, branch = np.nonzero(ranking.z > (-np.inf if len(quick) <= MOST_EXHAUSTIVE else OVERSHADOWED))
        while len(place):
            null = quick.null_of[branch]
            # Branches share their null fits, so fit only the pairs of dataset and null that have none yet.
            unfitted = np.unique((place * null_row.shape[1] + null)[null_row[place, null] < 0])
            new_place, new_null = np.divmod(unfitted, null_row.shape[1])
            if len(new_place):
                own = datasets[new_place]
                fits = self._fit_nulls(batch, own, new_null)
                null_row[new_place, new_null] = len(nulls.nll) + np.arange(len(own))
                nulls = nulls + fits
            starts = quick.signal_starts(batch.weights, datasets[place], branch, ranking.level[place, branch])
            own_nulls = nulls[null_row[place, null]]
            if self.fitter.is_rough:
                self._follow_nulls(batch, datasets[place], null, own_nulls, starts[0])
            pieces.append(self._fit_branches(batch, datasets, place, branch, starts, own_nulls))
            nulls.improve(null_row[place, null], own_nulls)
            null_nll.append(own_nulls.nll)
            done[place, branch] = True
            np.maximum.at(best_z, place, np.sqrt(pieces[-1].q))
            threshold = np.minimum(best_z + self.slack, np.maximum(top, 0)) - self.margin
            place, branch = np.nonzero(~done & (ranking.z > threshold[:, None]))
        found = RatioFits.joined(pieces)
        # A lower null that one branch has led to holds for all that share it.
        lowest = nulls[null_row[found.dataset, quick.null_of[found.branch]]]
        rows = np.flatnonzero((gain := np.concatenate(null_nll) - lowest.nll) > 0)
        found.q[rows], found.null[rows] = np.maximum(found.q[rows] - 2 * gain[rows], 0), lowest.points[rows]
        return found

    def _follow_nulls(self, batch: Batch, datasets: Array, nulls: Array, fits: Fits, starts: Array) -> None:
        """Move the starts of free fits as their null ``fits`` have moved from theirs. Both quick steps err alike."""
        parameters = self.fitter.likelihood.parameters
        own, stepped = parameters.background, self.quick.null_starts(batch.weights, datasets, nulls)[0]
        starts[:, own] += fits.points[:, own] - stepped[:, own].clip(parameters.lower[own], parameters.upper[own])

    def _exchange(self, batch: Batch, datasets: Array, fits: Fits, nulls: Fits, scale: Array) -> None:
        """Start the free and the null fit from each other's background, and improve them in place.

        A minimum that only one of them has found would pass for a signal, or hide one.
        """
        parameters = self.fitter.likelihood.parameters
        shared, rows = [*parameters.background, *parameters.envelopes], np.arange(len(fits))
        for turn in range(MOST_EXCHANGES):
            one, other, moving = (nulls, fits, parameters.nuisances) if turn % 2 else (fits, nulls, parameters.free)
            if not len(rows := rows[np.isfinite(nulls.nll[rows]) & (fits.nll[rows] < nulls.nll[rows] - TIE)]):
                break
            start = one.points[rows]
            start[:, shared] = other.points[rows][:, shared]
            gained = self.fitter.retry(batch, datasets, one, rows, start, moving, scale)
            rows = gained if turn else rows

    def _fit_branches(
        self, batch: Batch, datasets: Array, place: Array, branch: Array, starts: Starts, nulls: Fits
    ) -> RatioFits:
        """The free fit of ``datasets[place[i]]`` on ``branch[i]``, and its q against ``nulls[i]``; that may fall."""
        parameters, own, (*_, scale) = self.fitter.likelihood.parameters, datasets[place], starts
        fits = self._fit(batch, own, starts, parameters.free)
        if len(rows := np.flatnonzero(~(fits.nll < nulls.nll + TIE / 2))):
            # The null is a point of the free fit, so a worse result is a false minimum.
            again = fits.points[rows]
            shared = [*parameters.free, *parameters.envelopes]
            again[:, shared] = nulls.points[rows][:, shared]
            fits[rows] = self.fitter.fit(batch, own[rows], again, parameters.free, scale[rows])
        if self.fitter.is_on_nodes and self.fitter.has_several_minima and not self.fitter.is_rough:
            self._exchange(batch, own, fits, nulls, np.broadcast_to(scale, (len(own), len(parameters.free))))
        q = 2 * (nulls.nll - fits.nll)
        converged = fits.converged & nulls.converged & np.isfinite(q) & (q > -2 * TIE)
        strengths = parameters.strengths
        at_null = np.all(fits.points[:, strengths] == parameters.statistic.null[strengths], axis=1)
        if len(rows := np.flatnonzero(at_null & (q > TIE))):
            # The free fit has found a better null than the null fit did.
            nulls.points[rows] = fits.points[rows]
        q = np.where(np.isfinite(q) & ~at_null & (q > LEAST_Q), q, 0)
        return RatioFits(place, branch, q, fits.points, nulls.points, converged)
