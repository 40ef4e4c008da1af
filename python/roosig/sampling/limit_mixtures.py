"""The mixture of each signal point, whose toys can be reweighted to the background and to every μ near a limit."""

import numpy as np

from roosig.basics.arrays import Array
from roosig.basics.errors import InputError
from roosig.likelihood.likelihood import Likelihood
from roosig.sampling.components import Components
from roosig.sampling.mixture import Mixture
from roosig.sampling.tilts import tilted
from roosig.search.asimov import Asimov
from roosig.search.limit_scan import LimitScan
from roosig.search.nulls import Nulls
from roosig.search.toy_profiles import ToyProfiles
from roosig.stats.cls import MEDIAN

# The shares of the background, of the same with the data's pulls, of deficits for the lower band, of data like the
# observed, and of the knots together. Most data that decide a limit are typical of the background. These change only
# how many toys a precision takes.
NULL_SHARE, PULLED_SHARE, DEFICIT_SHARE, OBSERVED_SHARE, KNOTS_SHARE = 0.28, 0.16, 0.08, 0.15, 0.33
# Those deficits are so many standard deviations deep.
DEFICIT_SIGMAS = 1.5


def _deficits(likelihood: Likelihood, data: Array, null: Array, signals: Array) -> Components:
    """Tilts away from pairs of signals: the first by a fixed depth, and the second as far as the data's deficit."""
    asimov = Asimov.of(likelihood, Nulls(null, null[None], np.zeros(1, int)))
    slopes = np.log(asimov.null_rates.nodes / likelihood.rates(signals).nodes)
    for term, rows in zip(likelihood.terms, likelihood.slices, strict=True):
        slopes[:, rows] = term.fluctuating(slopes[:, rows])
    centre, sigma = slopes @ asimov.null_data, np.sqrt(slopes**2 @ likelihood.variance(asimov.null_rates)[0])
    needed = np.c_[(centre + DEFICIT_SIGMAS * sigma)[::2], slopes[1::2] @ data]
    return tilted(asimov, slopes, needed.ravel(), likelihood.parameters.at_null(signals))


def _signals(scan: LimitScan, point: int, profiles: ToyProfiles, place: int) -> Array:
    """The fits with a small signal of the Asimov dataset, which is like the toys, and of the data."""
    tries, mu = scan.scans[point].tries, profiles.knots[place].values[1]
    usable = tries[(tries.mu > 0) & np.isfinite(tries.asimov_nll)]
    return np.array([usable.asimov_points[np.abs(usable.mu - mu).argmin()], profiles.ensembles(place)[1]])


def _pulled(scan: LimitScan, point: int) -> Array:
    """The background, with the pulls that the data add to the ensembles at the median limit and at the one below.

    An excess pulls the signal's own nuisance parameters, so the toys of a signal that look like background have those.
    """
    own, parameters = scan.scans[point], scan.profiler.likelihood.parameters
    near, free = own.nearest(np.fmin(scan.limits[point, [MEDIAN - 1, MEDIAN]], own.last_defined)), parameters.free
    moved = scan.null_fits[point, free] + (near.points - near.asimov_points)[:, free]
    return parameters.at_null(np.c_[moved.clip(parameters.lower, parameters.upper), near.points[:, len(free) :]])


def _drawable(likelihood: Likelihood, components: Components, background: Components) -> Components:
    """A component that cannot be drawn leaves its share to the background."""
    for row in np.flatnonzero(~np.isfinite(likelihood.sampled_totals(components.rates))):
        components[row : row + 1] = background
    return components


def limit_mixtures(scan: LimitScan, points: Array, profiles: ToyProfiles) -> list[Mixture]:
    """One for each of some signal points, in the form that `LimitSampler` describes."""
    likelihood, mixtures = profiles.profiler.likelihood, {}
    best_mu = np.array([scan.scans[point].best_mu for point in points])
    at_best = Components.at(likelihood, scan.ensembles(points, list(best_mu[:, None])))
    for index in np.unique(scan.null_of[points]):
        places, null = np.flatnonzero(scan.null_of[points] == index), scan.nulls[index]
        background = Components.at(likelihood, null[None])
        signals = np.concatenate([_signals(scan, points[place], profiles, place) for place in places.tolist()])
        deficits = _drawable(likelihood, _deficits(likelihood, scan.data.weights[0], null, signals), background)
        for place, deficit, deep in zip(places, *np.arange(len(deficits)).reshape(-1, 2).T[..., None], strict=True):
            like_data = at_best[place : place + 1] if best_mu[place] > 0 else deficits[deep]
            at_knots = Components.at(likelihood, profiles.ensembles(place))
            pulled = _drawable(likelihood, Components.at(likelihood, _pulled(scan, points[place])), background)
            components = background.scaled(NULL_SHARE) + pulled.scaled(PULLED_SHARE)
            components += deficits[deficit].scaled(DEFICIT_SHARE)
            components += like_data.scaled(OBSERVED_SHARE) + at_knots.scaled(KNOTS_SHARE)
            mixtures[place] = Mixture(likelihood, null, components)
            if len(mixtures[place].components) < len(components):
                name = likelihood.parameters.names[scan.profiler.poi]
                raise InputError(
                    f"toys cannot be drawn with {name} near its limit: the range of an observable leaves out most of "
                    "what the model expects there. Widen that range (--range), or use --method asymptotic."
                )
    return [mixtures[place] for place in range(len(points))]
