"""Deciding whether a channel's data are bins or events."""

from typing import Any

import numpy as np

from roosig.arrays import Array
from roosig.errors import InputError
from roosig.workspace.parts import limits
from roosig.workspace.session import arg_set, owned

# An unweighted event can sit on a bin centre by chance; this many cannot.
ENOUGH_AT_CENTRES = 20


def _stored_edges(variable: Any) -> Array:
    binning = variable.getBinning()
    count = binning.numBins()
    return np.array([*(binning.binLow(index) for index in range(count)), binning.binHigh(max(count - 1, 0))])


def pdf_edges(pdf: Any, variable: Any) -> Array:
    """Where the pdf steps or bends along an observable, with the ends of the range."""
    low, high = limits(variable)
    found = pdf.binBoundaries(variable, low, high)
    inner = np.array(list(owned(found)) if found else [])
    margin = 1e-9 * (high - low)
    return np.unique([low, *inner[(inner > low + margin) & (inner < high - margin)], high])


def _even_edges(variable: Any, values: Array) -> Array:
    """The equal bins over the range that have the values' smallest spacing."""
    low, high = limits(variable)
    distinct = np.unique(values)
    gaps = np.r_[np.diff(distinct), 2 * (distinct[0] - low), 2 * (high - distinct[-1])]
    count = (high - low) / max(gaps.min(), 1e-300)
    return np.linspace(low, high, round(count) + 1 if count < 20 * len(distinct) else 2)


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
    if not np.allclose(edges[[0, -1]], limits(variable), rtol=0, atol=1e-3 * widths.min()):
        return False
    index = np.clip(np.searchsorted(edges, values) - 1, 0, len(widths) - 1)
    return bool(np.all(np.abs(values - edges[index] - widths[index] / 2) < 1e-3 * widths[index]))


def find_edges(
    name: str, pdf: Any, observables: list[Any], data: Any, values: Array, weights: Array
) -> tuple[Array, ...] | None:
    """Return the bin edges of a channel whose rows stand for bins, or None for events."""
    columns = [data.get().find(variable.GetName()) for variable in observables]
    if data.InheritsFrom("RooDataHist"):
        return tuple(map(_stored_edges, columns))
    weighted = bool(np.any(weights != 1))
    if np.all(np.isfinite([limits(variable) for variable in observables])):
        stepped = pdf.isBinnedDistribution(arg_set(observables))
        if stepped and not weighted:
            # Events under a stepped pdf say no more than their counts in its steps.
            steps = tuple(pdf_edges(pdf, variable) for variable in observables)
            if all(len(edges) > 2 for edges in steps) or pdf.getAttribute("BinnedLikelihood"):
                return steps
        if weighted or (len(values) >= ENOUGH_AT_CENTRES and pdf.ClassName() != "RooPoisson"):
            found = []
            for variable, column, along in zip(observables, columns, values.T, strict=True):
                candidates = [pdf_edges(pdf, variable)] if stepped else []
                chained = _chained_edges(variable, along) if weighted else np.zeros(2)
                if len(chained) > 2 and np.allclose(np.diff(chained), chained[1] - chained[0]):
                    # Such rows can also lie on some centres of a finer stored binning.
                    candidates.append(chained)
                candidates += [_stored_edges(column), _stored_edges(variable)]
                if weighted:
                    candidates += [chained, _even_edges(variable, along)]
                found += [edges for edges in candidates if _on_centres(edges, variable, along)][:1]
            if len(found) == len(observables):
                return tuple(found)
    if np.any(weights != np.round(weights)):
        raise InputError(
            f"channel {name} has weighted events that are not bin centres, and toys cannot imitate "
            "their weights. Bin the data, or choose unweighted data with --data."
        )
    return None
