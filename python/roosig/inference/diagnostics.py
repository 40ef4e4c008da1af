"""What a reviewer asks of the observed fits: pulls, bounds, the choice of pdf, and whether asymptotics can hold."""

from typing import Any

import numpy as np

from roosig.basics.arrays import Array
from roosig.basics.errors import listing
from roosig.model.parameters import Parameters
from roosig.model.statistic import Sides
from roosig.search.scan import ScanFit

SHOWN_PULLS = 5
# A fit is on a bound within this share of the parameter's standard deviation, which allows for Minuit's mapping.
ON_BOUND = 1e-3


def lower_bounds(parameters: Parameters) -> Array:
    """Those of the free parameters in any fit. An uncapped POI may fall below the null."""
    lower = parameters.lower.copy()
    if parameters.statistic.is_uncapped:
        lower[parameters.strengths] = parameters.statistic.low
    return lower


def _on_bound(parameters: Parameters, points: Array) -> Array:
    """Return ``[point, free column]``. A strength that stays at its null value has met no limit."""
    values, lower = points[:, parameters.free], lower_bounds(parameters)
    ends = np.minimum(np.abs(values - lower), np.abs(values - parameters.upper)) < ON_BOUND * parameters.scale
    is_null = (
        np.abs(values[:, parameters.strengths] - parameters.statistic.null[parameters.strengths])
        < ON_BOUND * parameters.scale[parameters.strengths]
    )
    ends[:, parameters.strengths] &= ~is_null
    return np.asarray(ends)


def fit_summary(observed: ScanFit) -> dict[str, Any]:
    """The fields of a result that describe the two fits at the best point."""
    parameters, nominal = observed.likelihood.parameters, observed.survey.nominal
    null, best = observed.fits.null[observed.best_index], observed.fits.best[observed.best_index]
    pulls = nominal.pulls(null)
    bounded: dict[str, float] = {}
    for point, columns in (
        (null, parameters.background),
        (best, parameters.free if observed.q else parameters.background),
    ):
        bounded |= parameters.values(point, columns[_on_bound(parameters, point[None])[0, columns]])
    shown = np.r_[parameters.strengths, parameters.background, parameters.envelopes].astype(int)
    return {
        "null_fit": parameters.values(null, shown),
        "ensemble": parameters.values(observed.ensemble, shown),
        "pulls": {
            parameters.names[nominal.columns[place]]: float(pulls[place])
            for place in np.argsort(-np.abs(pulls), kind="stable")[:SHOWN_PULLS]
        },
        "at_bounds": bounded,
        "pdf_choices": {
            parameters.names[c]: {"null": int(null[c]), "best": int(best[c])} for c in parameters.envelopes
        },
    }


def statistic_notes(parameters: Parameters) -> list[str]:
    """Where the statistic is not quite what the stored ranges and the options suggest."""
    statistic, notes = parameters.statistic, []
    for column in statistic.strengths:
        (low, high), null = parameters.ranges[column], statistic.null[column]
        if not low <= null <= high:
            notes.append(f"Extended the range of {parameters.names[column]} to its null value, {null:g} (--null).")
    if statistic.sides is Sides.TWO and not statistic.is_two_sided:
        names = listing(parameters.names[column] for column in statistic.strengths)
        notes.append(f"The range of {names} ends at the null, so the test is one-sided (--range).")
    if len(parameters.shapes):
        names = listing(parameters.names[column] for column in parameters.shapes)
        notes.append(f"{names} floats in every fit, so p includes that search.")
    return notes


def range_notes(observed: ScanFit) -> list[str]:
    """Where a POI's range has held a fit back, or would have done so as it was stored."""
    parameters, best, notes = observed.likelihood.parameters, observed.fits.best, []
    for column in parameters.strengths:
        name, ends = parameters.names[column], _on_bound(parameters, best)[:, column]
        stored = parameters.ranges[column, 1]
        if ends.any():
            where = f" at {ends.sum()} of {len(ends)} points" * (len(ends) > 1)
            value = best[ends.argmax(), column]
            notes.append(f"{name} is fitted at the end of its range, {value:g}{where}, which lowers q (--range).")
        elif best[:, column].max() > max(stored, parameters.statistic.null[column]):
            notes.append(f"{name} only scales the signal, so it may pass its stored limit of {stored:g} (--range).")
    return notes


def ensemble_notes(observed: ScanFit) -> list[str]:
    parameters = observed.likelihood.parameters
    if observed.all_nominal:
        return ["Toys have every constrained parameter at its nominal value."]
    names = listing(parameters.names[column] for column in observed.held)
    return [f"Toys have {names} at the nominal value, since its effect moves with the scanned point."] * bool(
        len(observed.held)
    )


def shift_notes(observed: ScanFit, q: float, largest_excess: float) -> list[str]:
    """Say so if nuisance parameters move the signal so far that the local p exceeds Wilks' by this factor."""
    shifts, parameters = observed.survey.shifts, observed.likelihood.parameters
    if (excess := shifts.excess_over_wilks(q)) <= largest_excess:
        return []
    name = listing(parameters.names[column] for column in np.flatnonzero(shifts.leading[0]))
    return [
        f"{name} moves the signal too far for the asymptotics: a fit can choose among fluctuations, so the local p is "
        f"about {excess:.2g} times that of Wilks' theorem. Use --method toys."
    ]
