"""The RooFit objects from which a pyhf model is built, with numbers that may depend on the patch."""

from collections.abc import Container, Iterable
from typing import Any

import numpy as np

from roosig.basics.arrays import Array
from roosig.roofit.session import arg_list, arg_set, root

# RooFit's codes for pyhf's default interpolations: a polynomial between -1 and 1, and beyond that a line, or an
# exponential that multiplies. FlexibleInterpVar calls the second 4.
LINEAR_CODE, EXPONENTIAL_CODE, FLEXIBLE_EXPONENTIAL_CODE = 4, 5, 4
PATCH = "patch"


def unique_name(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name


def is_common(values: Array) -> bool:
    """Whether ``values[patch, ...]`` are the same at every patch."""
    return bool(np.all(values == values[0]))


class Nodes:
    """Makes objects with names of their own, and keeps them alive until a workspace has copied them.

    ``patch`` is a constant that numbers the patches, and is set at each signal point.
    """

    def __init__(self, reserved: Iterable[str], patches: int) -> None:
        self._names, self._kept = set(reserved), list[Any]()
        self._tables: dict[tuple[Any, ...], Any] = {}
        self.patch = self.axis(PATCH, patches, -0.5)
        self.patch.setConstant(True)

    def make(self, kind: Any, name: str, *arguments: Any) -> Any:
        """An object of a ROOT class. A list stands for a RooArgList."""
        listed = (arg_list(argument) if isinstance(argument, list) else argument for argument in arguments)
        self._names.add(name := unique_name(name, self._names))
        self._kept.append(kind(name, "", *listed))
        return self._kept[-1]

    def axis(self, name: str, bins: int, low: float = 0.0) -> Any:
        """A variable with bins of width 1, so that a density is also a count."""
        variable = self.make(root().RooRealVar, name, low + 0.5, low, low + bins)
        variable.setBins(bins)
        return variable

    def table(self, name: str, values: Array, observable: Any = None) -> Any:
        """A function that has ``values[patch]``, or with an observable ``values[patch, bin]``. Equal ones are one."""
        axes = [self.patch] * (not is_common(values)) + ([] if observable is None else [observable])
        flat = np.ravel(values[0] if is_common(values) else values).astype(float)
        key = (flat.tobytes(), *map(id, axes))
        if key not in self._tables and not axes:
            self._tables[key] = self.make(root().RooConstVar, name, float(flat[0]))
        elif key not in self._tables:
            histogram = self.make(root().RooDataHist, f"{name}_table", axes)
            for place in np.flatnonzero(flat).tolist():
                histogram.set(place, flat[place], -1.0)
            self._tables[key] = self.make(root().RooHistFunc, name, arg_set(axes), histogram)
        return self._tables[key]

    def interpolation(self, name: str, nominal: Any, ends: list[list[Any]], parameters: list[Any], code: int) -> Any:
        """``ends`` has the low and the high function of each parameter."""
        lows, highs = map(list, zip(*ends, strict=True))
        function = self.make(root().PiecewiseInterpolation, name, nominal, lows, highs, parameters)
        function.setAllInterpCodes(code)
        return function

    def norm(self, name: str, ends: Array, parameters: list[Any]) -> Any:
        """The product of a sample's normsys, from ``ends[patch, parameter, (low, high)]``."""
        if is_common(ends):
            lows, highs = (root().std.vector["double"](end.tolist()) for end in ends[0].T)
            codes = root().std.vector["int"]([FLEXIBLE_EXPONENTIAL_CODE] * len(parameters))
            return self.make(root().RooStats.HistFactory.FlexibleInterpVar, name, parameters, 1.0, lows, highs, codes)
        tables = [
            [self.table(f"{name}_{place}_{side}", ends[:, place, side]) for side in (0, 1)]
            for place in range(len(parameters))
        ]
        return self.interpolation(name, self.table("one", np.ones(1)), tables, parameters, EXPONENTIAL_CODE)
