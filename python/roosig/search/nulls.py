"""The null hypothesis at every signal point."""

from dataclasses import dataclass

import numpy as np

from roosig.basics.arrays import Array, chunks, distinct_rows
from roosig.fitting.probing import jittered
from roosig.likelihood.likelihood import Likelihood
from roosig.likelihood.windows import by_window

# A generic null is up to so many standard deviations from the ensemble, and so many off a bound. Any small ones do.
SCATTER, OFF_BOUND = 0.3, 0.1
# Sums of log rates that agree to so many decimals are of the same null. More decimals only cost time.
DECIMALS = 9
# Beyond any such sum. A signal point at which the rates are undefined gets this plus its index, so a null of its own.
UNDEFINED = 1e9


@dataclass(frozen=True, eq=False)
class Nulls:
    """The null hypothesis at each signal point: ``points[index[signal point]]``.

    Usually one serves every signal point; a spurious-signal term makes one for each mass.
    """

    ensemble: Array
    points: Array
    index: Array


def generic_null(likelihood: Likelihood, ensemble: Array) -> Array:
    """A null at which no nuisance parameter has a special value, such as one that switches a term off."""
    parameters, generic = likelihood.parameters, jittered(likelihood, ensemble[None], SCATTER)[0]
    at_bound = (generic[parameters.free] == ensemble[parameters.free]) & np.isin(parameters.free, parameters.background)
    inwards = np.where(generic[parameters.free] > parameters.lower, -OFF_BOUND, OFF_BOUND)
    generic[parameters.free] += inwards * parameters.scale * at_bound
    return np.asarray(generic)


def find_nulls(likelihood: Likelihood, ensemble: Array) -> Nulls:
    """Signal points share a null if a random sum of their log rates is the same, at generic nuisance values."""
    parameters, generic = likelihood.parameters, generic_null(likelihood, ensemble)
    grid = np.arange(len(parameters.points))
    mixer, summary = np.random.default_rng(0).normal(size=likelihood.size), np.empty(len(grid))
    points = parameters.at_points(generic, grid)
    for every, window in by_window(likelihood, points):
        first, own = window.likelihood.rates(points[:1]), window.weights(mixer[None])[0]
        for rows in (every[some] for some in chunks(len(every), window.likelihood.size)):
            rates = window.likelihood.rates(points[rows])
            totals = rates.totals / (np.abs(first.totals) + 1)
            summary[rows] = np.log(rates.nodes / first.nodes) @ own + totals.sum(axis=1)
    summary = np.round(summary - summary[0], DECIMALS) + 0.0  # The sum turns -0.0 into 0.0.
    first_rows, index = distinct_rows(np.where(np.isfinite(summary), summary, UNDEFINED + grid)[:, None])
    return Nulls(ensemble, parameters.at_points(ensemble, first_rows), index)
