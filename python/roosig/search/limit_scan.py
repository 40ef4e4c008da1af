"""From the fits of the observed data to the asymptotic limits, at all signal points together."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from roosig.basics.arrays import Array
from roosig.basics.errors import InputError
from roosig.fitting.model_check import ModelCheck
from roosig.fitting.probing import jittered
from roosig.likelihood.asimov_data import asimov_batch
from roosig.likelihood.batch import Batch
from roosig.model.points import point_text
from roosig.search.exact import RatioFits
from roosig.search.minima_check import agrees_with_minuit, with_needed_restarts
from roosig.search.poi_range import check_single_poi, dips, standard_deviations, with_open_range
from roosig.search.point_scan import PointScan, Tries
from roosig.search.profile import Profiler
from roosig.search.scan import ScanFit
from roosig.stats.cls import CURVES, OBSERVED

# The first values of μ that are tried, in standard deviations, and the most rounds of further ones.
FIRST_SIGMAS, MOST_ROUNDS = np.array([0.0, 1.0, 2.5, 5.0]), 60
# RooFit and Minuit2 check the fits at the limits of so many signal points.
CHECKED_POINTS = 3
# Nodes adapt to the fits at the limits with the nuisance parameters so many standard deviations astray, as in toys.
PROBE_SCATTER = 2.5


def joined(values: list[Array]) -> tuple[Array, Array]:
    """Join the values of some signal points, and give the place of the point that each belongs to."""
    return np.concatenate(values), np.repeat(np.arange(len(values)), list(map(len, values)))


@dataclass(frozen=True, eq=False)
class LimitScan:
    """All that the data say of the limits. `scan_for_limits` makes one.

    Attributes:
        observed: The fits of the data under the null and with a free signal.
        profiler: Fits any dataset along the POI.
        cl: The confidence level.
        prefit: Whether the Asimov dataset of the stored values takes the place of the data.
    """

    observed: ScanFit
    profiler: Profiler
    cl: float
    prefit: bool

    @cached_property
    def data(self) -> Batch:
        likelihood, observed = self.profiler.likelihood, self.observed
        return asimov_batch(likelihood, observed.ensemble[None]) if self.prefit else likelihood.single(observed.dataset)

    @property
    def null_of(self) -> Array:
        """Which of the `nulls` each signal point has."""
        return self.observed.survey.search.quick.nulls.index

    @cached_property
    def null_fits(self) -> Array:
        """Return ``[point, column]``. Signal points share their null fits, so each is moved to its own point."""
        parameters, each = self.profiler.likelihood.parameters, enumerate(self.observed.fits.null)
        return np.concatenate([parameters.at_points(null, np.array([index])) for index, null in each])

    @cached_property
    def nulls(self) -> Array:
        """Return ``[null, column]``: the distinct ensembles of the background."""
        return self._in_ensemble(self.null_fits[np.unique(self.null_of, return_index=True)[1]])

    @cached_property
    def _asimov(self) -> Batch:
        return asimov_batch(self.profiler.likelihood, self.nulls)

    @property
    def top(self) -> float:
        """The end of the range of μ."""
        parameters, poi = self.profiler.likelihood.parameters, self.profiler.poi
        return float(parameters.upper[poi] - parameters.statistic.null[poi])

    @cached_property
    def limits(self) -> Array:
        """The asymptotic limits, as ``[point, curve]``."""
        return np.array([scan.crossings(1 - self.cl) for scan in self.scans])

    def _in_ensemble(self, points: Array) -> Array:
        observed = self.observed
        return self.profiler.nominal(self.data, points, observed.survey.nominal) if observed.all_nominal else points

    def ensembles(self, points: Array, values: list[Array]) -> Array:
        """Return ``[value, column]``: where toys are thrown, for some values of μ at each of some signal points."""
        starts = np.concatenate(
            [self.scans[point].nearest(mu).points for point, mu in zip(points, values, strict=True)]
        )
        starts = self.profiler.at(starts, np.concatenate(values))
        return self._in_ensemble(self.profiler.held(self.data, np.zeros(len(starts), int), starts).points)

    def _tried(self, values: list[Array], starts: Array, asimov_starts: Array) -> list[Tries]:
        """Fit both datasets at some values of μ for each signal point."""
        profiler, (mu, point) = self.profiler, joined(values)
        spare = profiler.at(self.null_fits[point], mu)
        fake = profiler.held(self._asimov, self.null_of[point], profiler.at(asimov_starts, mu), spare)
        is_same = self.prefit and len(self.nulls) == 1 and not self.observed.all_nominal
        fits = fake if is_same else profiler.held(self.data, np.zeros(len(mu), int), profiler.at(starts, mu), spare)
        tries = Tries(mu, fits.points, fits.nll, fake.points, fake.nll, fits.converged & fake.converged)
        return [tries[rows] for rows in np.split(np.arange(len(mu)), np.cumsum(list(map(len, values)))[:-1])]

    def _dips(self, sigma: Array) -> tuple[Array, Array]:
        """The μ at which either dataset's likelihood has a minimum, and the signal point of each."""
        parameters, poi, nulls = self.observed.likelihood.parameters, self.profiler.poi, self.null_fits
        # A POI whose range was lifted only scales a signal, and has one minimum.
        is_scale = np.isinf(parameters.upper[poi]) and np.isfinite(parameters.ranges[poi, 1])
        weights = (np.r_[self.data.weights, self._asimov.weights[[null]]] for null in self.null_of)
        each = zip(weights, nulls, sigma, strict=True)
        return joined([np.zeros(0) if is_scale else dips(self.profiler, *own) for own in each])

    def _first_scans(self) -> list[PointScan]:
        """The best fit at each signal point, and tries at the first values and at every minimum."""
        profiler, fits, sigma = self.profiler, self.observed.fits, standard_deviations(self.observed)
        best = profiler.free(self.data, np.zeros(len(sigma), int), self.null_fits if self.prefit else fits.best, sigma)
        mu, point = self._dips(sigma)
        starts = profiler.at(self.null_fits[point], mu)
        in_data = profiler.free(self.data, np.zeros(len(mu), int), starts, sigma[point])
        in_asimov = profiler.free(self._asimov, self.null_of[point], starts, sigma[point])
        best.improve(point, in_data)
        minima, best_mu = profiler.mu(np.array([in_data.points, in_asimov.points])), profiler.mu(best.points)
        own = [np.unique(minima[:, point == index]) for index in range(len(sigma))]
        values = [
            np.unique(np.r_[width * FIRST_SIGMAS, top, more].clip(0, self.top))
            for width, top, more in zip(sigma, best_mu, own, strict=True)
        ]
        mu, point = joined(values)
        starts = np.where((mu > best_mu[point] / 2)[:, None], best.points[point], self.null_fits[point])
        tries = self._tried(values, starts, self.null_fits[point])
        return list(map(PointScan, sigma, own, best.points, best_mu, best.nll, tries))

    @cached_property
    def scans(self) -> list[PointScan]:
        """The fits at each signal point, at as many values of μ as its limits take."""
        scans = self._first_scans()
        for _ in range(MOST_ROUNDS):
            if not any(map(len, values := [scan.wanted(self.cl, self.top) for scan in scans])):
                break
            near = Tries.joined(map(PointScan.nearest, scans, values))
            scans = list(map(PointScan.with_tries, scans, self._tried(values, near.points, near.asimov_points)))
        return scans

    def at_limits(self, curve: int) -> RatioFits:
        """For each signal point, the fit of the data that is nearest to one of its limits, as the null of a ratio."""
        each = zip(self.scans, self.limits[:, curve], strict=True)
        near = Tries.joined(scan.nearest(np.fmin([limit], scan.last_defined)) for scan, limit in each)
        q, best = 2 * (near.nll - [scan.best_nll for scan in self.scans]), np.array([scan.best for scan in self.scans])
        return RatioFits(np.zeros(len(q), int), self.observed.fits.branch, q, best, near.points, near.converged)


def _checked(found: LimitScan) -> Profiler:
    """The profiler itself if its fits at the limits pass the checks, and otherwise a more careful one."""
    profiler, observed, data, first = found.profiler, found.observed, found.data, np.zeros(1, int)
    likelihood, fits = profiler.likelihood, found.at_limits(OBSERVED)
    probes = np.r_[fits.null, found.at_limits(CURVES - 1).null]
    finer = likelihood.refined(np.r_[profiler.null[None], probes, jittered(likelihood, probes, PROBE_SCATTER)])
    some = fits[np.unique(np.linspace(0, len(fits) - 1, CHECKED_POINTS).astype(int))]
    if finer is likelihood:
        finer = ModelCheck(likelihood, likelihood.evaluator.stored_nlls()).verified(np.r_[some.null, some.best])
    if finer is not likelihood:
        return profiler.of(finer)
    fitter = with_needed_restarts(profiler.fitter, observed.survey.nominal, data, first, fits)
    if fitter is profiler.fitter and not fitter.always_minuit and not found.prefit:
        search = replace(observed.survey.search, fitter=fitter)
        if not (all(s.is_converged(found.cl) for s in found.scans) and agrees_with_minuit(search, data, first, some)):
            fitter = fitter.with_minuit()
    return profiler if fitter is profiler.fitter else replace(profiler, fitter=fitter)


def scan_for_limits(observed: ScanFit, cl: float, prefit: bool) -> LimitScan:
    """Find the asymptotic limits at every signal point, and check the model and the fits there.

    Args:
        observed: The fits of the data, with a one-sided statistic.
        cl: The confidence level.
        prefit: Whether the Asimov dataset of its ensemble takes the place of the data.
    """
    check_single_poi(observed.likelihood)
    fitter = observed.fitter.of(with_open_range(observed.likelihood))
    found = LimitScan(observed, Profiler(fitter, observed.survey.shifts, observed.ensemble), cl, prefit)
    while (profiler := _checked(found)) is not found.profiler:
        found = replace(found, profiler=profiler)
    parameters = profiler.likelihood.parameters
    for index, scan in enumerate(found.scans):
        if not scan.is_converged(cl):
            point = parameters.points[index]
            where = f" at {point_text(point, point.values())}" * bool(point)
            raise InputError(
                f"the fits with {parameters.names[profiler.poi]} held near its limit do not converge{where}. "
                "See --snapshot, --set and --range."
            )
    return found
