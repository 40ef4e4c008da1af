"""The signal that expected results are for, as a point of the model."""

from collections.abc import Mapping

import numpy as np

from roosig.basics import inputs
from roosig.basics.arrays import Array
from roosig.basics.errors import InputError, listing, not_found
from roosig.basics.inputs import Values
from roosig.inference.analysis import Analysis
from roosig.inference.diagnostics import lower_bounds
from roosig.model.points import Coordinate, as_text, coordinate, point_text
from roosig.sampling.proposal import SAME_POINT
from roosig.stats.grid import is_labels

Signal = Mapping[str, Coordinate]


def signal_values(given: Values, option: str) -> dict[str, Coordinate]:
    """Read the user's values, among which a model of a series may be named by its label."""
    values = {name: coordinate(value) for name, value in inputs.assigned(given, option).items()}
    if not values:
        raise InputError(f"{option} needs the value of a POI, as in mu=1.")
    return values


def _with_values(analysis: Analysis, points: Array, values: Signal, option: str) -> Array:
    """Switch the signal on at some null ``points``. A floating mass that is left out has its stored value."""
    likelihood, parameters = analysis.observed.likelihood, analysis.observed.likelihood.parameters
    free, lower = parameters.names[: len(parameters.free)], lower_bounds(parameters)
    points[:, parameters.shapes] = parameters.start[parameters.shapes]
    for name, value in values.items():
        if name in analysis.hypothesis.points.columns:
            raise InputError(f"{option} puts the signal at each point in turn, so leave out {name}.")
        if name not in free and name in analysis.series.structures[0].parameters:
            raise InputError(f"{name} is constant, so {option} cannot move it. Give it with --set, or scan it.")
        if name not in free:
            raise not_found("floating or scanned parameter", name, free, "this run")
        low, high = lower[parameters.column[name]], parameters.upper[parameters.column[name]]
        if isinstance(value, str) or not low <= value <= high:
            raise InputError(
                f"{option} {name}={as_text(value)} is outside the range that fits allow, [{low:g}, {high:g}]. "
                "See --range and --two-sided."
            )
        points[:, parameters.column[name]] = value
    if not {parameters.names[column] for column in parameters.strengths} & values.keys():
        strength = parameters.names[parameters.strengths[0]]
        raise InputError(f"{option} needs the value of a POI, as in {strength}=1.")
    if not np.isfinite(likelihood.sampled_totals(likelihood.rates(points))).all():
        raise InputError(f"the model is negative or undefined at {point_text(values, values.values())}.")
    return points


def at_each_point(analysis: Analysis, values: Signal) -> Array:
    """Return ``[signal point, column]``: the signal over the null ensemble of each point's own local test."""
    observed, parameters = analysis.observed, analysis.observed.likelihood.parameters
    # Points with the same null share one fit, which has the coordinates of only one of them.
    each = np.arange(len(observed.fits))
    nulls = np.concatenate([parameters.at_points(observed.at_point(i).ensemble, each[[i]]) for i in each.tolist()])
    return _with_values(analysis, nulls, values, "--expected")


def _matching(column: Array, value: Coordinate) -> Array:
    if is_labels(column) or isinstance(value, str):
        return np.asarray(column == as_text(value)) if is_labels(column) else np.zeros(len(column), bool)
    return np.isclose(column, value, rtol=SAME_POINT, atol=0)


def _place(analysis: Analysis, values: Signal) -> tuple[Array, dict[str, Coordinate]]:
    """The null at the signal's place in the scan, and that place. It may lie between the points of one workspace."""
    points, observed = analysis.hypothesis.points, analysis.observed
    parameters, stored = observed.likelihood.parameters, analysis.series.structures[0].parameters
    movable = set() if analysis.series.model.is_series else points.columns.keys() & stored.keys()
    place: dict[str, Coordinate] = {name: stored[name].value for name in movable if np.ptp(points.columns[name])}
    place |= {name: value for name, value in values.items() if name in points.columns}
    rows = np.ones(len(points), bool)
    for name, value in place.items():
        column = points.columns[name]
        if name not in movable or isinstance(value, str):
            rows &= _matching(column, value)
        elif not (column.min() <= value <= column.max() or _matching(column, value).any()):
            origin = "The signal" if name in values else "The stored value"
            raise InputError(
                f"{origin} {name}={value:g} is outside the scan. Give a place in it: --signal {name}=VALUE."
            )
    if not rows.any():
        raise InputError(f"--signal: the scan has no point with {point_text(place, place.values())}.")
    if open_names := [n for n, column in points.columns.items() if n not in place and len(set(column[rows])) > 1]:
        raise InputError(f"--signal needs the signal's place in the scan: give {listing(open_names)}.")
    index = int(rows.argmax())
    (null,) = parameters.at_points(observed.ensemble, np.array([index]))
    for name in movable & place.keys():
        null[parameters.column[name]] = place[name]
    return null, points[index] | {name: value for name, value in place.items() if name in movable}


def at_one_point(analysis: Analysis, values: Signal) -> tuple[Array, dict[str, Coordinate]]:
    """Return the signal over the null ensemble, and its values by name, with those that were left to the workspace."""
    (null, place), parameters = _place(analysis, values), analysis.observed.likelihood.parameters
    own = {name: value for name, value in values.items() if name not in place}
    (signal,) = _with_values(analysis, null[None], own, "--signal")
    return signal, {**parameters.values(signal, np.r_[parameters.strengths, parameters.shapes]), **own, **place}


def refitted(analysis: Analysis, signal: Array, named: Signal) -> Array:
    """The signal, with the other parameters fitted to the observed data while it is held."""
    observed, parameters = analysis.observed, analysis.observed.likelihood.parameters
    held = [parameters.column[name] for name in named if name in parameters.column]
    starts, moving = observed.survey.search.quick.shifted(signal[None]), np.setdiff1d(parameters.nuisances, held)
    data = observed.likelihood.single(observed.dataset)
    fits = observed.fitter.on_events().fit(data, np.zeros(len(starts), int), starts, moving, parameters.scale)
    if not fits.converged[best := fits.nll.argmin()]:
        raise InputError("the fit of the observed data with this signal does not converge. Use --fit-at null.")
    return np.asarray(fits.points[best])
