"""Where a pdf steps along its observables, as histograms do.

RooFit calls a sum binned even if a histogram in it is shifted, so only the direct users of an observable are asked.
"""

from collections.abc import Container
from typing import Any

import numpy as np

from roosig.basics.arrays import Array, distinct_edges
from roosig.basics.errors import InputError, listing
from roosig.roofit.session import inheriting, limits, loops, root, variables


def steps_of(pdf: Any, variable: Any) -> tuple[Array, bool]:
    """Return the known steps with the ends of the range, and whether the pdf is constant between them."""
    (low, high), steps, others = limits(variable), root().RooBinning(), root().RooArgList()
    loops().steps(pdf, variable, steps, others)
    edges = [steps.binLow(index) for index in range(steps.numBins())]
    return distinct_edges(edges, low, high), not others.size() and bool(np.isfinite(high - low))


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
