"""Deciding whether a channel's data are bins or events."""

from typing import Any

import numpy as np

from roosig.basics.arrays import Array, distinct_edges
from roosig.basics.errors import InputError
from roosig.roofit.session import limits
from roosig.roofit.templates import steps_of, stored_edges

# An unweighted event can sit on a bin centre by chance; this many cannot.
ENOUGH_AT_CENTRES = 20
# Centres and ends are matched to this share of a bin, which allows for single precision.
ON_THE_SPOT = 1e-3
# Values whose spacing asks for more than so many bins each are events, not bin centres.
MOST_BINS_FOR_EACH_VALUE = 20


def _within(edges: Array, variable: Any) -> Array:
    """The edges of those bins whose centres lie in the variable's range."""
    (low, high), centres = limits(variable), (edges[1:] + edges[:-1]) / 2
    return edges[np.searchsorted(centres, low) : np.searchsorted(centres, high) + 1]


def _histogram_edges(name: str, column: Any, variable: Any) -> Array:
    edges = _within(stored_edges(variable if variable.isCategory() else column), variable)
    (low, high), slack = limits(variable), ON_THE_SPOT * np.diff(edges).min(initial=np.inf)
    if len(edges) < 2 or low > edges[0] + slack or high < edges[-1] - slack:
        raise _cuts_bins(name, variable)
    # A range that ends within a bin whose centre is outside is caught as one that exceeds the data.
    return edges


def _cuts_bins(name: str, variable: Any) -> InputError:
    key = variable.GetName()
    return InputError(f"the range of {key} cuts through a bin of channel {name}. Put it on edges: --range {key}=LO:HI.")


def _even_edges(variable: Any, values: Array) -> Array:
    """The equal bins over the range that have the values' smallest spacing."""
    low, high = limits(variable)
    distinct = np.unique(values)
    gaps = np.r_[np.diff(distinct), 2 * (distinct[0] - low), 2 * (high - distinct[-1])]
    count = (high - low) / max(gaps.min(), 1e-300)
    return np.linspace(low, high, round(count) + 1 if count < MOST_BINS_FOR_EACH_VALUE * len(distinct) else 2)


def _chained_edges(variable: Any, values: Array) -> Array:
    """The bins of any widths whose centres are exactly the values."""
    edges = [limits(variable)[0]]
    for centre in np.unique(values):
        edges.append(2 * centre - edges[-1])
    return np.array(edges)


def _on_centres(edges: Array, variable: Any, values: Array) -> bool:
    widths = np.diff(edges)
    if not len(widths) or not np.all(np.isfinite(edges)) or np.any(widths <= 0):
        return False
    if not np.allclose(edges[[0, -1]], limits(variable), rtol=0, atol=ON_THE_SPOT * widths.min()):
        return False
    index = np.clip(np.searchsorted(edges, values) - 1, 0, len(widths) - 1)
    return bool(np.all(np.abs(values - edges[index] - widths[index] / 2) < ON_THE_SPOT * widths[index]))


def _row_edges(variable: Any, column: Any, values: Array, steps: Array | None, weighted: bool) -> Array | None:
    """The likeliest bins along one observable that have all the values on their centres."""
    if variable.isCategory():
        return steps
    candidates = [] if steps is None else [steps]
    chained = _chained_edges(variable, values) if weighted else np.zeros(2)
    if len(chained) > 2 and np.allclose(np.diff(chained), chained[1] - chained[0]):
        # Such rows can also lie on some centres of a finer binning.
        candidates.insert(0, chained)
    candidates += [_within(stored_edges(column), variable), stored_edges(variable)]
    if weighted:
        candidates += [chained, _even_edges(variable, values)]
    return next((edges for edges in candidates if _on_centres(edges, variable, values)), None)


def find_edges(
    name: str, pdf: Any, observables: list[Any], data: Any, values: Array, weights: Array, region: Array
) -> tuple[Array, ...] | None:
    """Return the bin edges of a channel whose rows stand for bins, or None for events."""
    columns = [data.get().find(variable.GetName()) for variable in observables]
    if data.InheritsFrom("RooDataHist"):
        return tuple(_histogram_edges(name, *both) for both in zip(columns, observables, strict=True))
    weighted = bool(np.any(weights != 1))
    if np.all(np.isfinite([limits(variable) for variable in observables])):
        steps, is_flat = zip(*(steps_of(pdf, variable) for variable in observables), strict=True)
        # Events under a stepped pdf say no more than their counts between its steps and the region's ends.
        if all(is_flat) and not weighted and (all(len(own) > 2 for own in steps) or is_poisson_sum(pdf)):
            ends = zip(steps, region.transpose(1, 0, 2), strict=True)
            return tuple(distinct_edges(np.r_[own, cuts.ravel()], own[0], own[-1]) for own, cuts in ends)
        if weighted or (len(values) >= ENOUGH_AT_CENTRES and not pdf.InheritsFrom("RooPoisson")):
            axes = zip(observables, columns, values.T, steps, is_flat, strict=True)
            found = [_row_edges(v, column, x, own if flat else None, weighted) for v, column, x, own, flat in axes]
            if all(edges is not None for edges in found):
                return tuple(edges for edges in found if edges is not None)
    for variable, column in zip(observables, columns, strict=True):
        if weighted and not variable.isCategory() and limits(variable) != limits(column):
            raise _cuts_bins(name, variable)
    if np.any(weights != np.round(weights)):
        raise InputError(
            f"channel {name} has weighted events that are not bin centres, and toys cannot imitate "
            "their weights. Bin the data, or choose unweighted data with --data."
        )
    return None


def is_poisson_sum(pdf: Any) -> bool:
    """Whether RooFit takes the pdf's values for the means of Poisson counts, even if it is not extended."""
    return bool(pdf.InheritsFrom("RooRealSumPdf") and pdf.getAttribute("BinnedLikelihood"))
