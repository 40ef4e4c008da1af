"""What each parameter does, found by moving it: switch the signal on, shape it, or neither."""

from dataclasses import replace

import numpy as np

from roosig.basics.arrays import Array
from roosig.basics.errors import InputError, listing
from roosig.fitting.probing import channel_rates, nudged, varied
from roosig.likelihood.likelihood import Likelihood
from roosig.model.statistic import ProfileRatio, Sides

# A POI is probed at these multiples of its stored range, from the null to well beyond the limit.
POWER_PROBES = np.array([0, 0.25, 1, 3])
# A signal keeps its shape to this share, which allows for RooFit's numeric integrals.
SAME_SHAPE = 1e-4
# A signal may have a few negative bins, but this share of what it changes must be a net gain.
NET_SHARE = 0.5
# A POI's power is rounded to so many decimals, so that a linear one has exactly 1.
POWER_DECIMALS = 3
# Rates that agree to this share, or have underflowed to below this, differ only by rounding.
SAME_RATE, NO_RATE = 1e-11, 1e-80
# A parameter is tried at so many values, and is a shape if the cosine between two of its signals is below this.
# A shape gets starts all over its range, so a lower cosine could miss minima; a higher one only costs time.
SHAPE_PROBES, SAME_SIGNAL = 5, 0.98
# Keeps the standard deviation of an empty bin above zero.
LEAST_VARIANCE = 1e-6


def _has_effect(likelihood: Likelihood, point: Array, columns: Array) -> Array:
    rates = channel_rates(likelihood, np.r_[point[None], nudged(likelihood, point, columns)])
    return np.asarray(~np.isclose(rates[1:], rates[0], rtol=SAME_RATE, atol=NO_RATE).all(axis=1))


def is_constrained(likelihood: Likelihood, column: int) -> bool:
    """Whether a constraint term depends on the parameter in this column."""
    return column in likelihood.constrained


def _power_of_signal(likelihood: Likelihood, column: int) -> float | None:
    """The k of a POI that only adds events in a fixed shape, in proportion to its kth power; None for any other.

    A fraction takes as many events as it adds, and an angle follows no power law.
    """
    parameters = likelihood.parameters
    null, size = parameters.statistic.null[column], len(parameters.points)
    span = parameters.upper[column] - null if null < parameters.upper[column] < np.inf else parameters.scale[column]
    values, powers = null + span * POWER_PROBES, []
    for point in parameters.at_points(parameters.at_null(parameters.start), np.unique([0, size // 2, size - 1])):
        rates = channel_rates(likelihood, varied(point, np.full(len(values), column), values))
        excess = rates[1:] - rates[0]
        if excess.any():
            growth = np.abs(excess[1]).sum() / np.abs(excess[0]).sum()
            power = np.log(growth) / np.log(POWER_PROBES[2] / POWER_PROBES[1])
            scaled = excess / POWER_PROBES[1:, None] ** power
            is_fixed = np.allclose(scaled, scaled[0], rtol=0, atol=SAME_SHAPE * np.abs(scaled).max())
            powers.append(power if is_fixed and excess[0].sum() > NET_SHARE * np.abs(excess[0]).sum() else np.nan)
    if not powers or not np.min(powers) > 0 or is_constrained(likelihood, column):
        return None
    return round(float(powers[0]), POWER_DECIMALS)


def _strengths(likelihood: Likelihood) -> Likelihood:
    """Leave out of the statistic's strengths the POIs such as a mass, which mean nothing at the null."""
    parameters, every = likelihood.parameters, likelihood.parameters.statistic
    contains_null = (every.low <= every.null) & (every.null <= every.high)
    for column in sorted(every.strengths, key=lambda column: (contains_null[column], -column)):
        point = likelihood.parameters.at_null(parameters.start)
        point[column] = parameters.start[column]
        kept = np.setdiff1d(likelihood.parameters.strengths, column)
        if len(kept) and not _has_effect(likelihood, point, np.array([column]))[0]:
            statistic = replace(every, strengths=kept, low=every.low[kept], high=every.high[kept])
            likelihood = likelihood.with_statistic(statistic)
    return likelihood


def _range(likelihood: Likelihood, column: int, sides: Sides) -> tuple[float, float]:
    """A strength's range, extended to the null, and without the stored limits that are no physics."""
    parameters = likelihood.parameters
    name, null, poi = parameters.names[column], parameters.statistic.null[column], parameters.pois[column]
    if poi.other_null:
        config, stored = poi.other_null
        raise InputError(
            f"the background-only ModelConfig {config} has {name} = {stored:g}, where the default null is 0. "
            f"Say which is meant: --null {name}={stored:.10g} or --null {name}=0."
        )
    power = None if poi.is_binding else _power_of_signal(likelihood, column)
    low, high = min(parameters.lower[column], null), max(parameters.upper[column], null) if power is None else np.inf
    if high == null and sides is not Sides.TWO:
        raise InputError(f"{name} cannot rise above its null value, {null:g}. See --two-sided, --null and --range.")
    # Only a rate that is linear in the POI has a deficit on the other side.
    return -np.inf if power == 1 and low == null else low, high


def with_statistic(likelihood: Likelihood, sides: Sides) -> Likelihood:
    """Find the POIs that switch the signal on, and the range of each.

    Args:
        likelihood: One whose statistic has every POI over its stored range.
        sides: Those that the user asked for.
    """
    likelihood = _strengths(likelihood)
    parameters, strengths = likelihood.parameters, likelihood.parameters.strengths
    low, high = np.array([_range(likelihood, int(column), sides) for column in strengths]).T
    statistic = ProfileRatio(strengths, parameters.statistic.null, low, high, sides)
    if statistic.is_uncapped and (len(strengths) > 1 or not low[0] < statistic.null[strengths[0]]):
        names = listing(parameters.names[column] for column in strengths)
        raise InputError(f"--uncapped needs a single POI that can fall below its null value, which {names} is not.")
    return likelihood.with_statistic(statistic)


def find_shapes(likelihood: Likelihood, null: Array, signals: Array) -> Array:
    """Find the unconstrained parameters that only the signal has, and that move it too far for one fit to follow.

    They are tried at the ``null`` fit and at ``signals[signal, column]``. Return their columns.
    """
    parameters, shapes = likelihood.parameters, []
    nuisances = np.setdiff1d(parameters.nuisances, likelihood.constrained)
    # Stored values keep a spurious signal switched off; the fit says which background pdfs are in use.
    quiet = parameters.at_null(parameters.start)
    quiet[list(parameters.envelopes)] = null[list(parameters.envelopes)]
    for column in nuisances[~_has_effect(likelihood, quiet, nuisances)]:
        low, high = parameters.lower[column], parameters.upper[column]
        bounded = np.isfinite(high - low)
        if bounded:
            values = np.linspace(low, high, SHAPE_PROBES + 2)[1:-1]
        else:
            values = null[column] + parameters.scale[column] * (np.arange(SHAPE_PROBES) - SHAPE_PROBES // 2)
        for signal in signals:
            points = varied(signal, np.full(len(values), column), values)
            background = channel_rates(likelihood, parameters.at_null(points))
            sigma = np.sqrt(np.abs(background) + LEAST_VARIANCE)
            excess = np.nan_to_num((channel_rates(likelihood, points) - background) / sigma)
            excess = excess[np.any(excess != 0, axis=1)]
            excess /= np.linalg.norm(excess, axis=1, keepdims=True)
            if np.abs(excess @ excess.T).min(initial=1) < SAME_SIGNAL:
                if not bounded:
                    name = parameters.names[column]
                    raise InputError(
                        f"{name} moves the signal and has no range. Use --set, --scan or --range {name}=LO:HI."
                    )
                shapes.append(column)
                break
    return np.array(shapes, int)
