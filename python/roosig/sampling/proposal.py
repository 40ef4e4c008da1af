"""Choosing the mixture's components from the Asimov datasets of the signal model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from roosig.basics.arrays import Array
from roosig.basics.errors import InputError, listing, not_found
from roosig.model.parameters import MEMBER
from roosig.sampling.components import Components
from roosig.search.asimov import Asimov, SignalPaths
from roosig.search.paths import cover
from roosig.search.quick import QuickStatistic
from roosig.stats.wilks import log_tail

# The numbers here choose the mixture. Weights are exact for any mixture, so these change how many toys a precision
# takes and do not bias p. But a short run can overlook a part of the tail that no component covers.

# The levels of Z start at 1, reach at least the first of these, and lie at most the second apart.
LOWEST_TOP, LEVEL_SPACING, MOST_LEVELS = 2.5, 2.2, 40
# The shares of the null, which bounds every weight, and of all the levels below the top.
NULL_SHARE, LOWER_SHARE = 0.04, 0.08
# With many lower levels their share grows, up to the first number at so many levels.
MOST_LOWER_SHARE, MANY_LEVELS = 0.25, 12
# About so many components make one independent trial. Above this rough p, plain toys do as well as a mixture.
COMPONENTS_FOR_EACH_TRIAL, PLAIN_P = 2.5, 0.2
# Where fits have several minima, a mixture misses some of the tail, which only the null then serves. So that gets this
# multiple of the rough p, up to the second number. On the 125 points of 1Lbb at Z = 3, this halves the variance.
NULL_FOR_EACH_P, MOST_NULL_SHARE = 8.0, 0.5
# A part of the tail that is this much rarer than the likeliest gets no component. Others get at least this share.
NEGLIGIBLE, LEAST_SHARE = 1e-3, 0.1
# Chances that agree to so many decimals are tied, and their components are chosen in the order of the scan.
CHANCE_DECIMALS = 1
# A significance within this of its target has reached it. One that divides is taken as at least the second.
Z_TOLERANCE, TINY_Z = 0.1, 1e-3
# A signal is followed up to this multiple of the target significance plus this, and its rates to this power.
FURTHEST_MULTIPLE, FURTHEST_EXTRA, LARGEST_POWER = 3, 10, 10
# A bin that expects fewer events is nearly empty. Such bins make a second tail if they carry this share of Z².
NEARLY_EMPTY, EMPTY_BINS_SHARE = 0.03, 0.2
# The Gaussian chance of that tail is rough, so its share is this many times larger, and at least the second.
SPARING_BOOST, LEAST_SPARING_SHARE = 10, 0.2
# Toys from a point this many standard deviations away still cover a region.
REACH = 2.0
# A user's values that are this close to a signal point name that point.
SAME_POINT = 1e-9

Points = Sequence[Mapping[str, float]]


def levels_up_to(z: float) -> Array:
    """Significances about two apart, so that every part of the p(q) curve has toys."""
    top = max(z, LOWEST_TOP)
    return np.linspace(1, top, int(np.clip(np.ceil((top - 1) / LEVEL_SPACING), 1, MOST_LEVELS)) + 1)


def signals(asimov: Asimov, points: Array, powers: Array | None = None) -> Components:
    """Components at ``points[component, column]`` of the model.

    A power k above 1 pushes counts further than the model itself can go: to r_0 (r / r_0)^k, but at most k² r.
    """
    components, null = Components.at(asimov.likelihood, points), asimov.null_rates
    nodes = components.nodes
    if powers is not None:
        nodes = np.minimum(null.nodes * (nodes / null.nodes) ** powers[:, None], nodes * powers[:, None] ** 2)
    return components.counting(asimov.likelihood, null, nodes)


def components_at(asimov: Asimov, quick: QuickStatistic, level: int) -> Components:
    """Components across the branches, spaced by their correlation, for the tail that starts at a level.

    Data at d standard deviations from the null, towards a signal of Asimov significance z, have q = 2 d z - z². So
    they reach the target Z at d = (Z² + z²) / 2z, with a chance in proportion to exp(-d² / 2). For most branches
    d = z = Z. One whose signal cannot grow so far still has a tail, at a larger d.

    Args:
        asimov: The Asimov datasets of the model.
        quick: Its anchors give the signal of each branch at each level.
        level: The index of the target among ``quick.levels``.
    """
    paths, target = quick.paths, quick.levels[level]
    z = quick.z[level].astype(float)  # [branch]
    points, residuals = quick.points[level].copy(), quick.residuals[level].copy()  # [branch, column], [branch, node]
    distance = (target**2 + z**2) / (2 * np.maximum(z, TINY_Z))
    chance = np.exp(-(distance**2 - distance.min() ** 2) / 2)

    # Take the branches that fall short out to d: past the POI's bound if the model allows, and else by a power.
    short = (z < target - Z_TOLERANCE) & (chance > NEGLIGIBLE)
    if len(rows := np.flatnonzero(short & paths.open)):
        beyond = replace(paths[rows], far=np.full(len(rows), np.inf))
        wanted = np.minimum(distance[rows], FURTHEST_MULTIPLE * target + FURTHEST_EXTRA)
        _, points[rows], residuals[rows] = asimov.reach(beyond, wanted)
        z[rows] = np.linalg.norm(residuals[rows], axis=1)
    still_short = short & (z < distance - Z_TOLERANCE)
    powers = np.where(still_short, np.minimum(distance / np.maximum(z, TINY_Z), LARGEST_POWER), 1.0)

    # Keep enough of them to cover the rest, the likeliest first.
    order = np.argsort(-np.round(chance, CHANCE_DECIMALS), kind="stable")
    order = order[chance[order] > NEGLIGIBLE]
    chosen = order[cover(residuals[order] * powers[order, None])]
    shares = np.maximum(chance[chosen], LEAST_SHARE)
    components = replace(signals(asimov, points[chosen], powers[chosen]), shares=shares)
    return components + _sparing(asimov, paths[chosen], residuals[chosen], target)


def _sparing(asimov: Asimov, paths: SignalPaths, residuals: Array, target: float) -> Components:
    """Where nearly empty bins carry the significance, a second tail has an excess in the others alone.

    With a signal s that fails to appear in the empty bins, q = 2 d z - z² - 2 s; compare `components_at`.
    """
    empty = asimov.likelihood.is_counted & (asimov.null_data < NEARLY_EMPTY)
    paths = paths[(residuals[:, empty] ** 2).sum(axis=1) > EMPTY_BINS_SHARE * (residuals**2).sum(axis=1)]
    if not len(paths):
        return Components.none(asimov.likelihood)
    _, points, residuals = asimov.holding(empty).reach(paths, np.full(len(paths), target))
    z = np.maximum(np.linalg.norm(residuals, axis=1), TINY_Z)
    unseen = (asimov.expected(points) - asimov.expected(paths.origin))[:, empty].sum(axis=1)
    distance = (target**2 + z**2 + 2 * unseen) / (2 * z)
    chance = np.exp(-(distance**2 - target**2) / 2)
    shares = np.clip(SPARING_BOOST * chance, LEAST_SPARING_SHARE, 1)
    components = replace(signals(asimov, points, distance / z), shares=shares)
    components.nodes[:, empty] = asimov.null_rates.nodes[:, empty]
    return components[chance > NEGLIGIBLE]


def at_levels(asimov: Asimov, quick: QuickStatistic) -> list[Components]:
    """The components at each level of the anchors."""
    return [components_at(asimov, quick, level) for level in range(len(quick.levels))]


def null_component(asimov: Asimov) -> Components:
    return Components.at(asimov.likelihood, asimov.nulls.ensemble[None])


def every_level(asimov: Asimov, by_level: Sequence[Components]) -> Components:
    """The null, and as many toys at each level."""
    return Components.joined([null_component(asimov), *(own.scaled(1) for own in by_level)])


def _rough_p(by_level: Sequence[Components], z: float) -> float:
    return float(np.exp(log_tail(z))) * max(len(by_level[-1]) / COMPONENTS_FOR_EACH_TRIAL, 1)


def with_more_null(asimov: Asimov, by_level: Sequence[Components], components: Components, z: float) -> Components:
    """A learned mixture, with the share of the null that a tail of so large a p calls for."""
    share = min(NULL_FOR_EACH_P * _rough_p(by_level, z), MOST_NULL_SHARE)
    return components.scaled(1 - share) + null_component(asimov).scaled(share) if share > NULL_SHARE else components


def with_defences(asimov: Asimov, by_level: Sequence[Components], top: Components, z: float) -> Components:
    """Add toys at the null and at lower significance, which bound the weights and fill the p(q) curve.

    Args:
        asimov: The Asimov datasets of the model.
        by_level: What `at_levels` gives.
        top: The components for the tail itself.
        z: The local significance at which the tail starts.
    """
    if (rough_p := _rough_p(by_level, z)) > PLAIN_P:
        return null_component(asimov)
    mixture, lower = null_component(asimov).scaled(max(NULL_SHARE, 2 * rough_p)), by_level[:-1]
    for own in lower:
        mixture += own.scaled(max(LOWER_SHARE / len(lower), MOST_LOWER_SHARE / max(len(lower), MANY_LEVELS)))
    return mixture + top.scaled(1 - mixture.shares.sum())


def given_points(asimov: Asimov, given: Points, start: Array) -> Array:
    """The user's parameter values, filled up from ``start``."""
    parameters = asimov.likelihood.parameters
    points = np.tile(start, (len(given), 1))
    scanned = parameters.points.columns
    for point, values in zip(points, given, strict=True):
        if missing := scanned.keys() - values.keys():
            raise InputError(f"a mixture point or sample of a scan needs a value for {listing(missing)}.")
        distance = sum((np.abs(axis - values[name]) for name, axis in scanned.items()), np.zeros(1))
        point[:] = parameters.at_points(point, np.array([distance.argmin()]))[0]
        for name, value in values.items():
            if name in parameters.column:
                point[parameters.column[name]] = value
            elif name not in scanned or distance.min() > SAME_POINT:
                raise not_found("floating or scanned parameter", name, set(parameters.names) - {MEMBER}, "this run")
    if len(bad := np.flatnonzero(~np.isfinite(asimov.expected(points)).all(axis=1))):
        raise InputError(f"the model is negative or undefined at {dict(given[bad[0]])}.")
    return points


def with_shifted_nuisances(asimov: Asimov, points: Array) -> Array:
    """The same signals, over the nuisance values at which a null fit returns the ensemble's."""
    parameters = asimov.likelihood.parameters
    origin = parameters.at_null(points)
    direction = points - origin
    origin[:, parameters.background] = asimov.nulls.ensemble[parameters.background]
    ones = np.ones(len(points))
    paths = SignalPaths(origin, direction, parameters.nearest_points(points), 0 * ones, ones, ones, ones < 0)
    return asimov.at(paths, ones)[0]


def mixture_points(asimov: Asimov, given: Points) -> Components:
    """The user's components. Nuisance parameters that they leave out move with the signal."""
    parameters = asimov.likelihood.parameters
    points = given_points(asimov, given, asimov.nulls.ensemble)
    unset = [not any(parameters.names[column] in values for column in parameters.background) for values in given]
    return signals(asimov, np.where(np.array(unset)[:, None], with_shifted_nuisances(asimov, points), points))


def uncovered(asimov: Asimov, wanted: Components, given: Components) -> Components:
    """Those of the wanted components that lie out of reach of all that are given."""
    own, other = asimov.residuals(wanted.rates), asimov.residuals(given.rates)
    # |a - b|² = a² - 2 a·b + b², as [wanted, given].
    nearest = ((own**2).sum(axis=1)[:, None] - 2 * own @ other.T + (other**2).sum(axis=1)).min(axis=1)
    return wanted[~(nearest <= REACH**2)]
