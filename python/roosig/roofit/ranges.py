"""The region of its observables in which a channel is fitted."""

from typing import Any

import numpy as np

from roosig.basics.arrays import SAME_EDGE, Array
from roosig.basics.errors import InputError, listing
from roosig.roofit.binning import ON_THE_SPOT
from roosig.roofit.session import inheriting, labels, limits, variables

FULL_RANGE = "full"


def wanted_ranges(pdf: Any, fit_range: str | None, columns: set[str]) -> list[str]:
    """The names in ``--fit-range``, each of which some observable must have, perhaps with a channel's suffix."""
    if not fit_range or fit_range == FULL_RANGE:
        return []
    observables = [leaf for name, leaf in variables(pdf).items() if name in columns]
    stored = {str(name) for leaf in observables if not leaf.isCategory() for name in leaf.getBinningNames()} - {""}
    suffixes = {str(state.first) for node in inheriting(pdf, "RooSimultaneous") for state in node.indexCat()}
    for name in fit_range.split(","):
        spellings = [name, *(f"{name}_{label}" for label in suffixes)]
        if not name or not (stored.intersection(spellings) or any(leaf.hasRange(name) for leaf in observables)):
            raise InputError(f"no observable has a range {name!r}. There are: {listing(sorted(stored))}.")
    return fit_range.split(",")


def forget_stored_range(pdf: Any, fit_range: str | None) -> None:
    """A range left on a pdf by an earlier fit may or may not be the range of the search."""
    for node in inheriting(pdf, "RooAbsPdf"):
        stored = node.normRange() or (node.GetName() == pdf.GetName() and node.getStringAttribute("fitrange"))
        if stored and not fit_range:
            raise InputError(
                f"the pdf {node.GetName()} was last used in the range {stored}. "
                f"Say which is meant: --fit-range {stored} or --fit-range {FULL_RANGE}."
            )
        if node.normRange():
            node.setNormRange("")


def fit_region(channel: str, observables: list[Any], range_names: list[str]) -> Array:
    """Return ``[box, observable, (low, high)]``, from the named ranges that this channel has."""
    found = (
        next((name for name in (f"{wanted}_{channel}", wanted) if any(v.hasRange(name) for v in observables)), None)
        for wanted in range_names
    )
    names = list(filter(None, found))
    for category in (v for v in observables if v.isCategory() and any(map(v.hasRange, names))):
        raise InputError(
            f"--fit-range cannot leave out states of {category.GetName()}, which is an observable of channel {channel}."
        )
    full = np.array([limits(variable) for variable in observables])
    region = np.array([[limits(v, name if v.hasRange(name) else "") for v in observables] for name in names or [""]])
    region = region.clip(full[:, :1], full[:, 1:])
    for index, box in enumerate(region):
        if np.any(np.all((box[:, 0] < region[:index, :, 1]) & (box[:, 1] > region[:index, :, 0]), axis=1)):
            raise InputError(f"the ranges {listing(names)} overlap (--fit-range).")
    if np.any(region[..., 0] >= region[..., 1]) and names:
        raise InputError(f"the range {listing(names)} is empty within that of its variable (--fit-range).")
    return region


def refuse_unrecorded(name: str, region: Array, observables: dict[int, Any], table_data: Any, edges: Any) -> None:
    """Where the data were not recorded, RooFit would fit as if no event had been seen. ``observables`` are by axis."""
    for axis, variable in observables.items():
        key = variable.GetName()
        low, high = edges[axis][[0, -1]] if edges else limits(table_data.get().find(key))
        slack = ON_THE_SPOT * np.diff(edges[axis]).min() if edges else 0.0
        fitted = region[:, axis, 0].min(), region[:, axis, 1].max()
        if fitted[0] < low - slack or fitted[1] > high + slack:
            raise InputError(
                f"the data of channel {name} cover {key} from {low:g} to {high:g}, and the pdf from {fitted[0]:g} to "
                f"{fitted[1]:g}. Narrow the pdf's range with --range {key}={max(low, fitted[0]):.10g}:"
                f"{min(high, fitted[1]):.10g}, or with --fit-range if its yields refer to the whole."
            )


def on_edges(region: Array, edges: tuple[Array, ...]) -> Array:
    """Move a region to the nearest bin edges, so that it holds whole bins."""
    nearest = [own[np.abs(own[:, None, None] - region[:, axis]).argmin(axis=0)] for axis, own in enumerate(edges)]
    return np.stack(nearest, axis=1)


def named(region: Array, observables: list[Any], stem: str) -> str | None:
    """Define a region for RooFit's integrals, unless it is the full range. Return its names."""
    if np.allclose(region, [limits(variable) for variable in observables], rtol=SAME_EDGE, atol=0):
        return None
    names = [f"{stem}_{index}" for index in range(len(region))]
    for name, box in zip(names, region, strict=True):
        for variable, ends in zip(observables, box, strict=True):
            if variable.isCategory():
                variable.setRange(name, ",".join(labels(variable)))
            else:
                variable.setRange(name, *ends)
    return ",".join(names)
