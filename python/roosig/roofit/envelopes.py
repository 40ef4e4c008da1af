"""RooMultiPdfs, of ROOT or of Combine. Their members are read directly, as Combine's header is slow to parse."""

import ctypes
from typing import Any

import numpy as np

from roosig.basics.arrays import Array
from roosig.roofit.combine import arguments
from roosig.roofit.session import inheriting, root, servers


def multi_pdfs(pdf: Any) -> list[tuple[Any, Any]]:
    """Each RooMultiPdf in a pdf, with its index."""
    found = inheriting(pdf, "RooMultiPdf")
    return [(node, next(server for server in servers(node) if server.isCategory())) for node in found]


def choices(multi: Any) -> list[Any]:
    """The pdf for each state of the index."""
    return arguments(multi, "_pdfs")


def _penalties(multi: Any) -> Array:
    """What `getCorrection` gives for each state."""
    address = root().addressof(multi) + multi.IsA().GetRealData("cFactor").GetThisOffset()
    factor = ctypes.c_double.from_address(address).value
    return np.array([factor * own.getVal() for own in arguments(multi, "_corrs")])


def floating_envelopes(pdf: Any) -> dict[str, tuple[int, Array]]:
    """For each floating index, its stored state and what each state adds to the NLL."""
    found: dict[str, tuple[int, Array]] = {}
    for multi, index in multi_pdfs(pdf):
        if not index.isConstant():
            found[index.GetName()] = index.getCurrentIndex(), found.get(index.GetName(), (0, 0))[1] + _penalties(multi)
    return found
