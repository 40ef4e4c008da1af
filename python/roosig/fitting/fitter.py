"""The retries behind every fit.

A fit takes Newton steps. If those meet a negative rate it is repeated behind a barrier, and if it still has not
converged it tries damped steps, and then Minuit2. All that is done from each further start, and for each choice of a
RooMultiPdf.
"""

from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from typing import ClassVar

import numpy as np

from roosig.basics.arrays import Array, chunks
from roosig.fitting.folds import Folds
from roosig.fitting.in_windows import better_start, newton_in_windows
from roosig.fitting.minuit import MinuitFits
from roosig.fitting.newton import Fits, newton
from roosig.fitting.quasi_newton import QuasiNewtonFits
from roosig.fitting.rivals import rival_starts
from roosig.fitting.valleys import along_valley
from roosig.likelihood.batch import Batch
from roosig.likelihood.likelihood import Likelihood

# Two minima whose NLLs differ by less than this are the same. It can move q by twice as much.
SAME_NLL = 1e-3
# A fit of templates crosses so many kinks in turn, besides its folds.
KINK_ROUNDS = 3
# With so many folds, a null fit also starts again without their pulls. That lowers p by 2% on ATLAS's 1Lbb likelihood,
# which has 21, and by under 0.1% on three models with up to 11.
MANY_FOLDS = 12
# The counts that a barrier adds to each node in turn. The last is about the error that it leaves in the NLL.
BARRIER_COUNTS = (3e-2, 3e-3, 3e-4, 3e-5)
# A fit whose every bin expects more events than this met a negative rate only by a wild step, and needs no barrier.
FAR_FROM_ZERO = 1.0
# Elements of the work arrays of fits on events, in which so many nodes count as one event. These only cost time.
CHUNK, NODES_PER_EVENT = 2e5, 10


class Engine(Enum):
    """How fits run: on the nodes that all datasets share, on each dataset's own events, or by Minuit2 as well."""

    NODES = "fast"
    EVENTS = "events"
    MINUIT = "minuit"


@dataclass(frozen=True, eq=False)
class Fitter:
    """Fits any datasets of a likelihood.

    Each fit looks for another minimum along the ``folds``, and starts again with the constrained parameters at each
    of the ``restarts``, which are NaN in the other columns. It ``meets_ridges`` if many null fits end beside one,
    and ``has_valley`` if some free parameters are nearly redundant.
    """

    likelihood: Likelihood
    engine: Engine = Engine.NODES
    folds: Folds = field(default_factory=dict)
    restarts: tuple[Array, ...] = ()
    meets_ridges: bool = False
    has_valley: bool = False
    # A rough fitter only estimates q, so its fits need no correction from a dataset's own events.
    is_rough: ClassVar[bool] = False
    # They end sooner too; see `newton`.
    least_fall: ClassVar[float] = 0.0

    @cached_property
    def minuit(self) -> MinuitFits | QuasiNewtonFits:
        """The second minimiser."""
        return (QuasiNewtonFits if self.likelihood.is_tabulated else MinuitFits)(self.likelihood)

    @property
    def is_on_nodes(self) -> bool:
        return self.engine is Engine.NODES

    @property
    def is_easily_trapped(self) -> bool:
        """Whether several folds together can clip a template, and hold a null fit there."""
        return self.likelihood.has_templates and len(self.folds) >= (1 if self.meets_ridges else MANY_FOLDS)

    @property
    def has_several_minima(self) -> bool:
        """Whether it may have. A curved valley can hold two, and so can any choice of a RooMultiPdf."""
        return bool(self.folds or self.restarts or self.has_valley or self.likelihood.parameters.envelopes)

    @property
    def always_minuit(self) -> bool:
        return self.engine is Engine.MINUIT

    def on_events(self) -> "Fitter":
        """A fitter that does not rely on nodes in the place of events."""
        return replace(self, engine=Engine.EVENTS) if self.is_on_nodes else self

    def with_minuit(self) -> "Fitter":
        """A fitter that gives every fit to Minuit2 as well."""
        return replace(self, engine=Engine.MINUIT)

    def of(self, likelihood: Likelihood) -> "Fitter":
        """The same for another likelihood, on the events if its nodes cannot stand in for them."""
        other = self if likelihood is self.likelihood else replace(self, likelihood=likelihood)
        return other.on_events() if likelihood.inexact_terms or likelihood.inexact_quantiles else other

    def fit(
        self, batch: Batch, datasets: Array, start: Array, moving: Array, scale: Array, spare: Array | None = None
    ) -> Fits:
        """Minimise the NLL of some datasets, trying every choice of each RooMultiPdf.

        Args:
            batch: The data.
            datasets: ``[fit]``, the dataset of the batch that each fit is of.
            start: ``[fit, column]``, the values of all parameters.
            moving: The columns that float.
            scale: The rough standard deviation of each free parameter, for all fits or for each.
            spare: Other starts, each of which is taken if its NLL is no higher.
        """
        if not len(start):
            return Fits.unfitted(start)
        parameters = self.likelihood.parameters
        scale = np.broadcast_to(scale, (len(start), len(parameters.free)))
        best = self._lowest(batch, datasets, start, moving, scale, spare)
        pending = np.arange(len(start) if parameters.envelopes else 0)
        while len(pending):
            before = best.nll[pending]
            for column in parameters.envelopes:
                current, states = best.points[pending, column], len(parameters.penalties[column])
                for shift in range(1, states):
                    other = best.points[pending]
                    other[:, column] = (current + shift) % states
                    fits = self._lowest(batch, datasets[pending], other, moving, scale[pending])
                    fits.converged[:] &= best.converged[pending]
                    best.converged[pending] = fits.converged
                    better = fits.nll < best.nll[pending]
                    best[pending[better]] = fits[better]
            pending = pending[(best.nll[pending] < before - SAME_NLL) & (len(parameters.envelopes) > 1)]
        return best

    def retry(
        self, batch: Batch, datasets: Array, fits: Fits, rows: Array, start: Array, moving: Array, scale: Array
    ) -> Array:
        """Improve some ``rows`` of the fits in place, from one or more other starts. Return those that have gained."""
        if not len(rows):
            return rows
        rows = fits.improve(rows, self._rivals(batch, datasets[rows], start, moving, scale[rows], fits[rows]))
        if len(rows):
            fits.improve(rows, self.fit(batch, datasets[rows], fits.points[rows], moving, scale[rows]))
        return rows

    def _lowest(
        self, batch: Batch, datasets: Array, start: Array, moving: Array, scale: Array, spare: Array | None = None
    ) -> Fits:
        """The lowest minimum from the start, the restarts, and the other side of each fold and kink."""
        fits = self._continuous(batch, datasets, start, moving, scale, spare)
        rows = np.arange(len(fits))
        for restart in self.restarts:
            starts = restarted(fits.points, restart, moving)
            fits.improve(rows, self._rivals(batch, datasets, starts, moving, scale, fits))
        # Moving one parameter to its other side can open that of another.
        for _ in range(self._rounds(moving)):
            rows = rows[np.isfinite(fits.nll[rows])]
            weights = batch.weights[datasets[rows]]
            place, starts = rival_starts(self.likelihood, self.folds, weights, fits.points[rows], moving)
            if not len(rows := rows[place]):
                break
            rows = fits.improve(rows, self._rivals(batch, datasets[rows], starts, moving, scale[rows], fits[rows]))
        return fits

    def _rounds(self, moving: Array) -> int:
        """How often, at most, a fit of these columns looks for other minima."""
        return len(self.folds) + KINK_ROUNDS * self.likelihood.has_templates

    def _rivals(self, batch: Batch, datasets: Array, start: Array, moving: Array, scale: Array, best: Fits) -> Fits:
        """Fits that matter only if they beat the ``best`` so far. Those that plainly will not are cut short."""
        if not self.is_on_nodes:
            return self._continuous(batch, datasets, start, moving, scale)
        fits = newton(
            self.likelihood, batch.weights[datasets], start, moving, scale, to_beat=best.nll, known=best.points
        )
        if len(rows := np.flatnonzero(~fits.converged & (fits.blocked | (fits.nll < best.nll)))):
            fits[rows] = self._continuous(batch, datasets[rows], fits.points[rows], moving, scale[rows])
        return fits

    def _continuous(
        self, batch: Batch, datasets: Array, start: Array, moving: Array, scale: Array, spare: Array | None = None
    ) -> Fits:
        """One minimum in the continuous parameters, on the nodes or on the events."""
        if self.is_on_nodes or not (self.likelihood.event_terms or self.likelihood.inexact_quantiles):
            weights = batch.weights[datasets]
            if self.likelihood.event_terms:
                # Interpolation fails next to a vanishing rate, so retries wait for the dataset's own events.
                return newton_in_windows(self.likelihood, weights, start, moving, scale, spare)
            start = better_start(self.likelihood, weights, start, spare)
            return self._with_retries(self.likelihood, weights, batch, datasets, start, moving, scale)
        fits = Fits.unfitted(start)
        distinct, slot = np.unique(datasets, return_inverse=True)
        nodes = sum(len(values) for values in batch.values) / len(batch) + self.likelihood.size / NODES_PER_EVENT
        for group in chunks(len(distinct), nodes * len(datasets) / len(distinct), CHUNK):
            rows = np.flatnonzero((slot >= group.start) & (slot < group.stop))
            exact, weights = self.likelihood.on_events(batch, distinct[group])
            # On events, a point has one more column, which says whose events its rates are for.
            own = slot[rows] - group.start
            first = np.c_[start[rows], own]
            first = first if spare is None else better_start(exact, weights[own], first, np.c_[spare[rows], own])
            found = self._with_retries(exact, weights[own], batch, datasets[rows], first, moving, scale[rows])
            fits[rows] = replace(found, points=found.points[:, :-1])
        return fits

    def _with_retries(
        self,
        likelihood: Likelihood,
        weights: Array,
        batch: Batch,
        datasets: Array,
        start: Array,
        moving: Array,
        scale: Array,
    ) -> Fits:
        """Newton steps; then a barrier, damped steps and Minuit2, for the fits that have not converged."""
        fits = newton(likelihood, weights, start, moving, scale)
        rows = np.flatnonzero(fits.blocked & ~fits.converged)
        if len(rows) and not self.likelihood.event_terms:
            expected = likelihood.expected(likelihood.rates(fits.points[rows]))[:, likelihood.is_poisson]
            rows = rows[~(expected.min(axis=1, initial=np.inf) > FAR_FROM_ZERO)]
        if len(rows):
            inside = _fit_behind_barrier(likelihood, weights[rows], start[rows], moving, scale[rows])
            better = inside.nll < fits.nll[rows] + SAME_NLL
            fits[rows[better]] = inside[better]
        if not self.likelihood.event_terms and len(rows := np.flatnonzero(~fits.converged & np.isfinite(fits.nll))):
            fits[rows] = along_valley(likelihood, weights[rows], fits.points[rows], moving)
        loaded: dict[int, list[Array]] = {}
        for row in np.flatnonzero(~fits.converged | self.always_minuit).tolist():
            if datasets[row] not in loaded:
                loaded = {datasets[row]: batch.dataset(datasets[row])}
            self._minuit(likelihood, weights[row], loaded[datasets[row]], start[row], moving, scale[row], fits, row)
        return fits

    def _minuit(
        self,
        likelihood: Likelihood,
        weights: Array,
        dataset: list[Array],
        start: Array,
        moving: Array,
        scale: Array,
        fits: Fits,
        row: int,
    ) -> None:
        """Improve one fit in place. RooFit overlooks negative rates where there are no events; we do not."""
        minuit = self.minuit
        origin = start if self.always_minuit or np.isinf(fits.nll[row]) else fits.points[row]
        point, converged = minuit.minimise(dataset, origin, moving, scale)
        nll = likelihood.nll(weights[None], point[None])[0]
        if self.always_minuit:
            nll = minuit.nll(dataset, point) if np.isfinite(nll) else np.inf
            fits.nll[row] = minuit.nll(dataset, fits.points[row]) if np.isfinite(fits.nll[row]) else np.inf
        # Two minimisers that stop at the same value have found a kink.
        agree = abs(nll - fits.nll[row]) < SAME_NLL
        if nll < fits.nll[row] or agree:
            fits.converged[row] = converged or agree
        if nll < fits.nll[row]:
            fits.points[row], fits.nll[row] = point, nll


def restarted(points: Array, restarts: Array, moving: Array) -> Array:
    """The points with those of their moving columns replaced that are not NaN in the restarts."""
    return np.where(np.isnan(restarts) | ~np.isin(np.arange(points.shape[1]), moving), points, restarts)


def _fit_behind_barrier(likelihood: Likelihood, weights: Array, start: Array, moving: Array, scale: Array) -> Fits:
    """Reach a minimum where a rate vanishes, by adding ever smaller counts to every node."""
    guarded = likelihood.is_poisson
    points = start
    for count in BARRIER_COUNTS:
        fits = newton(likelihood, weights + count * guarded, points, moving, scale, patient=True)
        points = fits.points
    return Fits(points, likelihood.nll(weights, points), fits.converged, fits.blocked)
