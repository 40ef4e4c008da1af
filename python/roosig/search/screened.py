"""The search of many template signals that share a background, as those of a patchset do.

Large systematics reshape such signals from toy to toy, so no fixed anchor ranks them well. Here each toy's own null fit
does. The candidates are then raced by plain Newton steps, and only the leaders look for further minima.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from roosig.basics.arrays import Array
from roosig.fitting.fitter import Fitter
from roosig.fitting.low_rank import suits_low_rank
from roosig.fitting.newton import MAX_STEPS, Fits, newton
from roosig.likelihood.batch import Batch
from roosig.likelihood.derivatives import Derivatives
from roosig.likelihood.tabulated import TemplateTerm
from roosig.search.asimov import Asimov
from roosig.search.bin_space import OwnSignals, channel_nodes, mobilities, own_signals
from roosig.search.exact import RatioFits, Search
from roosig.search.quick import Ranking
from roosig.search.shifts import Shifts
from roosig.search.stretches import is_straight
from roosig.search.survey import Survey

# These change only the time. With fewer signal points, or more bins, screening costs more than it saves.
FEWEST_POINTS, MOST_BINS = 8, 64
# A candidate looks for further minima if its first is this close in Z to the best. Like signals mostly gain alike by
# those, but a smaller value could lower p.
LEADING = 0.05
# The ranking leaves out that a fit reshapes the signal. On ATLAS's 1Lbb grid, that adds less to Z than this many times
# the signal's mobility, in all but one toy in a hundred. The pilot adds a margin where it is more.
OPTIMISM = 15.0
# A rough search races only so many further candidates, ranked with this share of that optimism. On that grid they
# include the winner in seven of ten toys whose top candidate loses.
ROUGH_RIVALS, LIKELY_SHARE = 4, 0.35
# In the race, a candidate's null fit takes so many steps from that of another. Fewer only keep more in the race.
NULL_STEPS = 1
# Its fits end with the step that promises less than this fall of the NLL, which leaves far less than `LEADING`.
RACE_FALL = 0.03
# The steps of a rough null fit. With fewer, it ranks the signals badly.
RANKING_STEPS = 8


def suits_screening(found: Survey) -> bool:
    """Whether the signal points are many templates, each with a single straight path up from the null."""
    quick, likelihood = found.search.quick, found.search.fitter.likelihood
    parameters, paths = likelihood.parameters, quick.paths
    return bool(
        len(parameters.points) >= FEWEST_POINTS
        and all(isinstance(term, TemplateTerm) for term in likelihood.terms if term.spec.channel)
        and len(channel_nodes(likelihood)) <= MOST_BINS
        and suits_low_rank(Derivatives(likelihood, parameters.nuisances))
        and not (parameters.envelopes or len(parameters.shapes) or parameters.statistic.is_uncapped)
        and len(parameters.strengths) == 1
        and np.array_equal(paths.grid_index, np.arange(len(parameters.points)))
        and np.all(paths.direction[:, parameters.strengths] > 0)
        and _are_small(found.shifts)
        and is_straight(Asimov.of(likelihood, quick.nulls), paths)
    )


def _are_small(shifts: Shifts) -> bool:
    """A fit follows such shifts from the toy's own values of the parameters, and needs no further starts."""
    return bool(np.all(shifts.counts <= 1))


@dataclass(frozen=True, eq=False)
class ScreenedSearch(Search):
    """Its branches are the signal points, of which it returns only the leaders.

    A branch is raced if its own ranking, with `OPTIMISM` times its ``mobility``, is within the margin of the best Z.
    With ``most_rivals``, it must also be among the likeliest.
    """

    mobility: Array | float = 0.0
    most_rivals: int | None = None
    rough_steps, is_screened = (RANKING_STEPS,), True

    @classmethod
    def of(cls, asimov: Asimov, search: Search) -> "ScreenedSearch":
        mobility = mobilities(asimov.likelihood, asimov.nulls.ensemble, asimov.covariance)
        return cls(search.fitter, search.quick, mobility=mobility)

    @property
    def has_further_starts(self) -> bool:
        return True

    def roughly(self, fitter: Fitter) -> Search:
        """A search of only the likeliest branches."""
        return replace(self, fitter=fitter, margin=0.0, most_rivals=ROUGH_RIVALS)

    def final_ranking(self, batch: Batch, ranking: Ranking) -> Ranking:
        likelihood, every = self.fitter.likelihood, np.arange(len(batch))
        start = self.quick.nulls.points[self.quick.null_of[ranking.z.argmax(axis=1)]]
        parameters = likelihood.parameters
        nulls = newton(likelihood, batch.weights, start, parameters.nuisances, parameters.scale, steps=RANKING_STEPS)
        return replace(ranking, z=self._own_signals(batch, every, ranking, nulls).z + OPTIMISM * self.mobility)

    def _own_signals(self, batch: Batch, datasets: Array, ranking: Ranking, nulls: Fits) -> OwnSignals:
        parameters = self.fitter.likelihood.parameters
        (column,) = parameters.strengths
        anchors = self.quick.points[ranking.level, np.arange(len(self.quick)), column]
        guess = anchors - parameters.statistic.null[column]
        return own_signals(self.fitter.likelihood, batch.weights[datasets], nulls.points, guess)

    def _starts(self, nulls: Fits, own: OwnSignals, place: Array, branch: Array) -> tuple[Array, Array]:
        """For each pair of a dataset and a branch: its null fit at that signal point, and the predicted best fit."""
        parameters = self.fitter.likelihood.parameters
        null = self.quick.paths.origin[branch]
        null[:, parameters.free] = nulls.points[place][:, parameters.free]
        best = null.copy()
        best[:, parameters.nuisances] += own.steps(place, branch)
        best[:, parameters.strengths] += own.strength[place, branch, None]
        best[:, parameters.free] = best[:, parameters.free].clip(parameters.lower, parameters.upper)
        return null, np.where(self.fitter.likelihood.rates(best).valid[:, None], best, null)

    def _leaders(self, weights: Array, nulls: Fits, own: OwnSignals) -> RatioFits:
        """Race the candidates of each dataset, and return those in the lead."""
        likelihood, top = self.fitter.likelihood, own.z.argmax(axis=1)
        parameters, z, pieces = likelihood.parameters, np.zeros(len(top)), list[list[Array]]()
        is_pending, place, branch = np.ones(own.z.shape, bool), np.arange(len(top)), top
        if self.most_rivals is not None:
            order = np.argsort(-(own.z + LIKELY_SHARE * OPTIMISM * self.mobility), axis=1)
            np.put_along_axis(is_pending, order[:, self.most_rivals :], False, axis=1)
        fit = partial(newton, likelihood, least_fall=max(self.fitter.least_fall, RACE_FALL))
        while len(place):
            null, best = self._starts(nulls, own, place, branch)
            data, scale = weights[place], self.quick.signal.scale[branch]
            steps = NULL_STEPS if pieces else MAX_STEPS
            without = fit(data, null, parameters.nuisances, scale, steps=steps)
            to_beat = without.nll - np.maximum(z[place] - LEADING, 0) ** 2 / 2 if pieces else np.inf
            fits = fit(data, best, parameters.free, scale, to_beat=to_beat)
            # A null fit that has not converged flatters its signal.
            if pieces and len(rows := np.flatnonzero(fits.nll < to_beat)):
                without[rows] = fit(data[rows], without.points[rows], parameters.nuisances, scale[rows])
            reached = np.nan_to_num(np.sqrt(2 * (without.nll - fits.nll)), posinf=0)
            np.maximum.at(z, place, reached)
            is_in = (fits.nll < to_beat) | (not pieces)
            pieces.append([column[is_in] for column in (place, branch, without.points, fits.points, reached)])
            is_pending[place, branch] = False
            is_hopeful = own.z + OPTIMISM * self.mobility + self.margin > z[:, None]
            # Fits of one signal point follow each other, since they share its tables.
            branch, place = np.nonzero((is_pending & is_hopeful).T)
        place, branch, null, best, reached = map(np.concatenate, zip(*pieces, strict=True))
        leads = (reached > np.maximum(z[place] - LEADING, 0)) | (branch == top[place])
        return RatioFits(place, branch, reached**2, best, null, np.ones(len(place), bool))[leads]

    def _fit_candidates(self, batch: Batch, datasets: Array, ranking: Ranking) -> RatioFits:
        first = self._fit_nulls(batch, datasets, self.quick.null_of[ranking.z.argmax(axis=1)])
        own = self._own_signals(batch, datasets, ranking, first)
        leaders = self._leaders(batch.weights[datasets], first, own)
        if self.fitter.is_rough:
            return leaders
        place, branch, null, best = leaders.dataset, leaders.branch, leaders.null, leaders.best
        # The nulls differ little, so the first has found the lowest minimum for all.
        plain, scale = replace(self.fitter, folds={}, restarts=()), self.quick.signal.scale[branch]
        nulls = plain.fit(batch, datasets[place], null, self.fitter.likelihood.parameters.nuisances, scale)
        return self._fit_branches(batch, datasets, place, branch, (best, nulls.points.copy(), scale), nulls)
