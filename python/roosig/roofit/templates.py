"""Where a pdf steps along its observables, as histograms do.

RooFit calls a sum binned even if a histogram in it is shifted, so only the direct users of an observable are asked.
"""

from collections.abc import Container
from typing import Any

import numpy as np

from roosig.basics.arrays import Array, distinct_edges
from roosig.basics.errors import InputError, listing
from roosig.roofit.function import Function
from roosig.roofit.session import inheriting, labels, limits, loops, members, root, variables

# Combine's histograms do not tell RooFit of their steps. Those that prove constant in each bin count as templates.
SILENT_HISTOGRAMS = (
    "CMSHistFunc CMSHistFuncWrapper CMSHistErrorPropagator CMSHistSum CMSExternalMorph FastVerticalInterpHistPdfBase "
    "FastVerticalInterpHistPdf2Base VerticalInterpHistPdf RooParametricHist RooParametricHist2D "
    "RooParametricShapeBinPdf"
).split()
# Where in each bin they are tried, as shares of its width.
PLACES_IN_BIN = (0.01, 0.5, 0.99)


def stored_edges(variable: Any) -> Array:
    """The edges of a variable's own binning. Each state of a category is a bin of width 1 about its number."""
    if variable.isCategory():
        return np.unique(np.add.outer(list(labels(variable).values()), [-0.5, 0.5]))
    binning = variable.getBinning()
    count = binning.numBins()
    return np.array([*(binning.binLow(index) for index in range(count)), binning.binHigh(max(count - 1, 0))])


def _is_silent_histogram(node: Any, variable: Any, edges: Array) -> bool:
    if not any(map(node.InheritsFrom, SILENT_HISTOGRAMS)):
        return False
    places = edges[:-1, None] + np.outer(np.diff(edges), PLACES_IN_BIN)
    function = Function(node, [variable.GetName()], [], batched=False)
    values = function(np.zeros((1, 0)), places.reshape(1, -1))[0].reshape(places.shape)
    return bool(np.all(values == values[:, :1]))


def steps_of(pdf: Any, variable: Any, bin_edges: Array | None = None) -> tuple[Array, bool]:
    """Return the known steps with the ends of the range, and whether the pdf is constant between them.

    A histogram that declares no steps is tried on the ``bin_edges`` of the data, or else on the variable's own.
    """
    if variable.isCategory():
        return stored_edges(variable), True
    (low, high), steps, found = limits(variable), root().RooBinning(), root().RooArgList()
    loops().steps(pdf, variable, steps, found)
    edges, is_flat = [steps.binLow(index) for index in range(steps.numBins())], bool(np.isfinite(high - low))
    if is_flat and found.size():
        tried = distinct_edges(stored_edges(variable) if bin_edges is None else bin_edges, low, high)
        is_flat = all(_is_silent_histogram(node, variable, tried) for node in members(found))
        edges += tried.tolist() * is_flat
    return distinct_edges(edges, low, high), is_flat


def refuse_sliding_steps(pdf: Any, observables: Container[str], floating: set[str]) -> None:
    """A likelihood that jumps as a parameter moves a histogram's steps has no minimum that a fit can find."""
    moving = [leaf for name, leaf in variables(pdf).items() if name in floating]
    for base_class in ("RooHistPdf", "RooHistFunc") if moving else ():
        for node in inheriting(pdf, base_class, moving):
            used = variables(node).keys()
            if not node.getInterpolationOrder() and any(name in observables for name in used):
                raise InputError(
                    f"{listing(sorted(used & floating))} slides the steps of the histogram {node.GetName()}, which no "
                    "fit can follow. Give the histogram an interpolation order, or use --set or --scan."
                )
