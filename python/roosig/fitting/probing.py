"""Points near a point, for finding out by trial what each parameter does."""

import numpy as np

from roosig.basics.arrays import Array
from roosig.likelihood.likelihood import Likelihood

# A nudge, in standard deviations. It is no round number, so that it lands on no special value of a parameter.
NUDGE = 0.37
# A jitter goes at most this share of the way to a bound, where the model may be undefined.
TOWARDS_BOUND = 0.5


def channel_rates(likelihood: Likelihood, points: Array) -> Array:
    """Return ``[point, node]``: the expected data of the channels alone, or NaN where a rate is negative."""
    rates = likelihood.rates(points)
    return np.where(rates.valid[:, None], likelihood.expected(rates)[:, likelihood.in_channel], np.nan)


def varied(point: Array, columns: Array, values: Array) -> Array:
    """Copies of a point, each with one column changed."""
    points = np.tile(point, (len(columns), 1))
    points[np.arange(len(columns)), columns] = values
    return points


def nudged(likelihood: Likelihood, point: Array, columns: Array) -> Array:
    """Copies of a point, each with one column moved by a generic fraction of its standard deviation."""
    parameters = likelihood.parameters
    step = NUDGE * parameters.scale[columns]
    step = np.where(point[columns] + step > parameters.upper[columns], -step, step)
    return varied(point, columns, point[columns] + step)


def jittered(likelihood: Likelihood, points: Array, width: float, columns: Array | None = None) -> Array:
    """The points with these columns, or the background's, moved by up to ``width`` standard deviations."""
    parameters, points = likelihood.parameters, points.copy()
    columns = parameters.background if columns is None else columns
    shifts = width * parameters.scale[columns] * np.random.default_rng(0).uniform(-1, 1, (len(points), len(columns)))
    below, above = (bound[columns] - points[:, columns] for bound in (parameters.lower, parameters.upper))
    points[:, columns] += np.clip(shifts, TOWARDS_BOUND * below, TOWARDS_BOUND * above)
    return points
