"""The profile likelihood along one POI: fits with the POI held or free, each to its lowest minimum."""

from dataclasses import dataclass, replace

import numpy as np

from roosig.basics.arrays import Array, chunks
from roosig.fitting.fitter import Engine, Fitter
from roosig.fitting.newton import Fits
from roosig.fitting.nominal import Nominal
from roosig.likelihood.asimov_data import AsimovBatch
from roosig.likelihood.batch import Batch
from roosig.likelihood.likelihood import Likelihood
from roosig.search.exact import NODE_TOLERANCE
from roosig.search.shifts import Shifts, neighbours, shifted

# A fit also starts from each position of the shifts that is lower than its neighbours, and within this NLL of the
# lowest. It allows for the fall from a start to its minimum; less could miss the lowest.
RIVAL_NLL = 4.0
# A free fit looks for those positions with a signal of at least so many standard deviations, since none has no place.
PROBING_SIGMAS = 1.5


@dataclass(frozen=True, eq=False)
class Profiler:
    """Fits whose NLLs can be compared within one dataset. ``null`` is a point at which the nodes were made exact."""

    fitter: Fitter
    shifts: Shifts
    null: Array

    @property
    def likelihood(self) -> Likelihood:
        return self.fitter.likelihood

    @property
    def poi(self) -> int:
        """The column of the POI."""
        return int(self.likelihood.parameters.strengths[0])

    def mu(self, points: Array) -> Array:
        """The POI of some points, counted from its null value."""
        return np.asarray(points[..., self.poi] - self.likelihood.parameters.statistic.null[self.poi])

    def at(self, points: Array, mu: Array) -> Array:
        """Copies of the points with the POI at these distances from its null value."""
        points = self.likelihood.parameters.at_null(points)
        points[:, self.poi] += mu
        return points

    def of(self, likelihood: Likelihood) -> "Profiler":
        """The same for a likelihood with finer nodes."""
        return replace(self, fitter=self.fitter.of(likelihood))

    def held(self, batch: Batch, datasets: Array, start: Array, spare: Array | None = None) -> Fits:
        """Fit the nuisance parameters of ``batch[datasets[i]]`` from ``start[i]``, or from a better ``spare[i]``."""
        parameters = self.likelihood.parameters
        return self._fit(batch, datasets, start, parameters.nuisances, parameters.scale, spare)

    def nominal(self, data: Batch, points: Array, nominal: Nominal) -> Array:
        """Repeat some fits of one dataset with the POI held, and with the constrained parameters at nominal values."""
        parameters, starts = self.likelihood.parameters, points.copy()
        starts[:, nominal.columns] = nominal.point[nominal.columns]
        moving, scale = np.setdiff1d(parameters.nuisances, nominal.columns), np.tile(parameters.scale, (len(starts), 1))
        return self._on_events(data, np.zeros(len(starts), int), starts, moving, scale).points

    def free(self, batch: Batch, datasets: Array, start: Array, sigma: Array, spare: Array | None = None) -> Fits:
        """The same with the POI as well, whose standard deviation in each fit is about ``sigma``."""
        parameters = self.likelihood.parameters
        scale = np.tile(parameters.scale, (len(start), 1))
        scale[:, self.poi] = sigma
        return self._fit(batch, datasets, start, parameters.free, scale, spare)

    def _fit(
        self, batch: Batch, datasets: Array, start: Array, moving: Array, scale: Array, spare: Array | None
    ) -> Fits:
        parameters, start = self.likelihood.parameters, start.copy()
        start[:, moving] = start[:, moving].clip(parameters.lower[moving], parameters.upper[moving])
        scale = np.broadcast_to(scale, (len(start), len(parameters.free)))
        fits = self._on_events(batch, datasets, start, moving, scale, spare)
        if len(self.shifts.large) and len(fits):
            centres = fits.points
            if self.poi in moving:
                centres = self.at(centres, np.maximum(self.mu(centres), PROBING_SIGMAS * scale[:, self.poi]))
            rows, starts = self._rivals(batch.weights, datasets, centres)
            fits.improve(rows, self._on_events(batch, datasets[rows], starts, moving, scale[rows]))
        return fits

    def _rivals(self, weights: Array, datasets: Array, centres: Array) -> tuple[Array, Array]:
        """Return rows, and for each a start at which a shift has moved the signal to another dip of the NLL."""
        offsets, around, found = self.shifts.large.offsets, neighbours(self.shifts.large.lattice), []
        for rows in chunks(len(centres), len(offsets) * self.likelihood.size):
            starts = shifted(self.likelihood, centres[rows], offsets)
            nll = self.likelihood.nll(np.tile(weights[datasets[rows]], (len(offsets), 1)), starts)
            nll = nll.reshape(len(offsets), -1)
            place, row = np.nonzero((nll <= nll[around].min(axis=1)) & (nll < nll.min(axis=0) + RIVAL_NLL))
            found.append((row + rows.start, starts.reshape(*nll.shape, -1)[place, row]))
        rows_found, starts = map(np.concatenate, zip(*found, strict=True))
        return rows_found, starts

    def _on_events(
        self, batch: Batch, datasets: Array, start: Array, moving: Array, scale: Array, spare: Array | None = None
    ) -> Fits:
        """Fit, correct the NLL from each dataset's own events, and repeat on those where the nodes have misled."""
        if isinstance(batch, AsimovBatch):
            fitter = self.fitter if self.fitter.is_on_nodes else replace(self.fitter, engine=Engine.NODES)
            return fitter.fit(batch, datasets, start, moving, scale, spare)
        likelihood, fits = self.likelihood, self.fitter.fit(batch, datasets, start, moving, scale, spare)
        if not (self.fitter.is_on_nodes and likelihood.event_terms and len(fits)):
            return fits
        distinct, place = np.unique(datasets, return_inverse=True)
        at_null = likelihood.interpolation_error(batch, distinct, np.tile(self.null, (len(distinct), 1)))
        correction = likelihood.interpolation_error(batch, datasets, fits.points)
        fits.nll[:] += correction
        rows = np.flatnonzero(~(fits.converged & (2 * np.abs(correction - at_null[place]) < NODE_TOLERANCE)))
        again = None if spare is None else spare[rows]
        fits[rows] = self.fitter.on_events().fit(batch, datasets[rows], start[rows], moving, scale[rows], again)
        return fits
