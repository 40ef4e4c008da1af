"""How far a limit's POI may go, its standard deviation, and where the data's likelihood has minima along it."""

from dataclasses import replace

import numpy as np

from roosig.basics.arrays import Array
from roosig.basics.errors import InputError, listing
from roosig.fitting.pois import is_constrained
from roosig.fitting.probing import varied
from roosig.likelihood.likelihood import Likelihood
from roosig.search.profile import Profiler
from roosig.search.scan import ScanFit

# A stored upper limit is no physics if the events are still defined at these multiples of it, and grow by at least
# this factor from each to the next. Those of a fraction or an angle do not.
BEYOND_RANGE, LEAST_GROWTH = np.array([1e2, 1e3, 1e4]), 2.0
# Minima are sought on a geometric ladder from the first to the second number of standard deviations, and on an even
# one over the stored range, each with so many steps. Two minima within one step count as one.
LADDER_SIGMAS, LADDER_STEPS = (1e-2, 1e6), 400
# A dip of the NLL by less than this is rounding.
LEAST_DIP = 1e-6


def check_single_poi(likelihood: Likelihood) -> None:
    """Refuse a model whose signal is not given by one number."""
    parameters = likelihood.parameters
    if len(parameters.strengths) > 1:
        names = listing(parameters.names[column] for column in parameters.strengths)
        raise InputError(
            f"a limit is set on one POI, and this model has several: {names}. "
            "Name one with --poi, and the others are profiled, or fix them with --set."
        )
    if len(parameters.shapes):
        names = listing(parameters.names[column] for column in parameters.shapes)
        raise InputError(f"a limit needs a definite signal, and {names} floats and moves it. Use --set or --scan.")


def with_open_range(likelihood: Likelihood) -> Likelihood:
    """Lift the stored upper limit of a POI that adds ever more events beyond it, such as a coupling."""
    parameters, statistic = likelihood.parameters, likelihood.parameters.statistic
    (column,), (high,) = statistic.strengths, statistic.high
    if np.isinf(high) or parameters.pois[column].is_binding or is_constrained(likelihood, column):
        return likelihood
    values = statistic.null[column] + (high - statistic.null[column]) * np.r_[0, BEYOND_RANGE]
    rates = likelihood.rates(varied(parameters.start, np.full(len(values), column), values))
    # A rate that turns negative is raised to the floor. The totals will not do, as a count's range can spoil them.
    floor = np.repeat([term.floor for term in likelihood.terms], [term.size for term in likelihood.terms])
    is_defined = np.all((rates.nodes[1:] > floor) | (rates.nodes[0] <= floor))
    events = likelihood.expected(rates)[:, likelihood.is_poisson].sum(axis=1)
    added = events[1:] - events[0]
    if is_defined and added[0] > LEAST_DIP * events[0] and np.all(added[1:] > LEAST_GROWTH * added[:-1]):
        return likelihood.with_statistic(replace(statistic, high=np.array([np.inf])))
    return likelihood


def standard_deviations(observed: ScanFit) -> Array:
    """For each signal point, about the POI of a one-sigma signal with all else fixed."""
    paths, parameters = observed.survey.search.quick.paths, observed.likelihood.parameters
    sigma = np.full(len(parameters.points), np.inf)
    np.minimum.at(sigma, paths.grid_index, np.abs(paths.guess * paths.direction[:, parameters.strengths[0]]))
    return np.where(np.isfinite(sigma), sigma, parameters.scale[parameters.strengths[0]])


def dips(profiler: Profiler, weights: Array, null: Array, sigma: float) -> Array:
    """The μ > 0 at which the NLL of any of ``weights[dataset, node]`` has a minimum, with all else as at the null.

    Where the signal interferes with the background, a second such μ can escape exclusion, however narrow its dip is.
    """
    likelihood, parameters = profiler.likelihood, profiler.likelihood.parameters
    origin = parameters.statistic.null[profiler.poi]
    top, stored = parameters.upper[profiler.poi] - origin, parameters.ranges[profiler.poi, 1] - origin
    even = np.linspace(0, stored if 0 < stored < np.inf else sigma, LADDER_STEPS)
    mu = np.unique(np.r_[even, sigma * np.geomspace(*LADDER_SIGMAS, LADDER_STEPS)].clip(0, top))
    rates = likelihood.rates(profiler.at(np.tile(null, (len(mu), 1)), mu))
    nll = np.nan_to_num(rates.totals.sum(axis=1) - weights @ np.log(rates.nodes).T, nan=np.inf)
    before, after = nll[:, :-1], np.c_[nll[:, 2:], np.full(len(nll), np.inf)]
    is_dip = (nll[:, 1:] < before) & (nll[:, 1:] <= after) & (2 * nll[:, 1:] < before + after - LEAST_DIP)
    return np.asarray(mu[1:][is_dip.any(axis=0)])
