"""The plain RooFit likelihood, from createNLL, and its fit by Minuit2."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from roosig.arrays import Array
from roosig.workspace.export import make_dataset, weighted_rows
from roosig.workspace.factor import Factor, Variant, covered_fraction
from roosig.workspace.parts import Part
from roosig.workspace.session import arg_list, arg_set, by_name, private_copies, root

if TYPE_CHECKING:
    from roosig.engine.layout import Layout


class _Nll:
    """The sum of one createNLL for each channel, made once and reused through setData.

    RooFit's own NLL of a whole model is wrong for constraints around a RooSimultaneous and for
    some fit ranges. Channel by channel, over the full range, it is right; a fit range adds a term.
    """

    def __init__(self, variants: list[Variant]) -> None:
        ROOT = root()
        self._copies = private_copies(variant.pdf for variant in variants)
        self.nodes = by_name(self._copies)
        self.parts = [variant.part for variant in variants]
        pdfs = [self.nodes[variant.pdf.GetName()] for variant in variants]
        constraints = [(part, pdf) for part, pdf in zip(self.parts, pdfs, strict=True) if part.channel is None]
        self._sets = nothing, external, measured = (
            arg_set([]),
            arg_set(pdf for _, pdf in constraints),
            arg_set(self.nodes[name] for part, _ in constraints for name in part.observables),
        )
        options = {"ExternalConstraints": external, "GlobalObservables": measured} if constraints else {}
        self._channels: dict[int, Any] = {}
        self._data: dict[int, Any] = {}
        self._events: dict[int, Any] = {}
        self._keep: list[Any] = []
        ranges = []
        for index, (part, pdf) in enumerate(zip(self.parts, pdfs, strict=True)):
            if part.channel is not None:
                self._data[index] = self._dataset(part, part.observed)
                self._channels[index] = pdf.createNLL(
                    self._data[index], Extended=part.extended, Constrain=nothing, **options
                )
                options = {}
                if part.fit_range:
                    ranges.append(self._range_term(index, pdf))
        self._keep += ranges
        self.total = ROOT.RooAddition("roosig_nll", "", arg_list([*self._channels.values(), *ranges]))
        self.leaves = [node for node in self.nodes.values() if node.InheritsFrom("RooRealVar")]

    def _range_term(self, index: int, pdf: Any) -> Any:
        part = self.parts[index]
        if part.extended:
            size = pdf.createExpectedEventsFunc(arg_set(self.nodes[name] for name in part.observables))
        else:
            size = self._events[index] = root().RooRealVar(f"roosig_events_{index}", "", 0.0)
        inputs = [size, covered_fraction(part, pdf)]
        self._keep += inputs
        return root().RooFormulaVar(
            f"roosig_range_{index}", "@0*(@1-1)" if part.extended else "@0*log(@1)", arg_list(inputs)
        )

    def _dataset(self, part: Part, values: Array) -> Any:
        rows = weighted_rows(part, values)
        if not rows[:, -1].any():
            # RooFit's NLL of a dataset with no weight at all is undefined.
            rows = rows if part.bins else np.r_[np.clip(0.0, *part.region[0].T), 0.0][None]
            rows[:, :-1] = rows[:, :-1] if part.bins else np.nan_to_num(part.region[0].mean(axis=1), posinf=0, neginf=0)
            rows[len(rows) // 2, -1] = 1e-30
        return make_dataset([self.nodes[name] for name in part.observables], rows)

    def load(self, dataset: Sequence[Array]) -> None:
        for index, (part, values) in enumerate(zip(self.parts, dataset, strict=True)):
            if part.channel is None:
                for name, value in zip(part.observables, values[0], strict=True):
                    self.nodes[name].setVal(value)
                continue
            data = self._dataset(part, values)
            self._channels[index].setData(data, False)
            # New data do not by themselves invalidate the cached NLL.
            self._channels[index].setValueDirty()
            self.total.setValueDirty()
            self._data[index] = data
            if index in self._events:
                self._events[index].setVal(values.sum() if part.bins else len(values))


class Reference:
    """Evaluates and minimises RooFit's NLL, for one dataset at a time."""

    def __init__(self, layout: "Layout", factors: list[Factor]) -> None:
        self._factors, self._layout = factors, layout
        self._selectors = sorted({column for factor in factors for column in factor.columns[factor.selectors]})
        self._built: dict[tuple[float, ...], tuple[_Nll, dict[int, Any]]] = {}
        self._loaded: dict[tuple[float, ...], Sequence[Array]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Reference, (self._layout, self._factors)

    def _prepare(self, dataset: Sequence[Array], point: Array) -> tuple[_Nll, dict[int, Any]]:
        layout, key = self._layout, tuple(point[self._selectors])
        if key not in self._built:
            nll = _Nll([factor.variant(point[factor.columns]) for factor in self._factors])
            for leaf in nll.leaves:
                leaf.setConstant(True)
            own = {c: nll.nodes[n] for n, c in layout.column.items() if n in nll.nodes and c not in layout.penalties}
            for column, leaf in own.items():
                leaf.setRange(
                    *((layout.lower[column], layout.upper[column]) if column in layout.free else (-np.inf, np.inf))
                )
            self._built[key] = nll, own
        nll, own = self._built[key]
        if self._loaded.get(key) is not dataset:
            nll.load(dataset)
            self._loaded[key] = dataset
        for column, leaf in own.items():
            leaf.setVal(point[column])
        return nll, own

    def nll(self, dataset: Sequence[Array], point: Array) -> float:
        penalty = sum(penalties[int(point[column])] for column, penalties in self._layout.penalties.items())
        return float(self._prepare(dataset, point)[0].total.getVal() + penalty)

    def minimise(self, dataset: Sequence[Array], start: Array, moving: Array, scale: Array) -> tuple[Array, bool]:
        """Run Migrad, with a more careful strategy after each failure."""
        nll, own = self._prepare(dataset, start)
        floating = {column: own[column] for column in moving if column in own}
        status, point = 0, start.copy()
        if floating:
            for column in range(len(self._layout.free)):
                if column in own:
                    own[column].setConstant(column not in floating)
                    own[column].setError(scale[column])
            minimizer = root().RooMinimizer(nll.total)
            minimizer.setPrintLevel(-1)
            minimizer.setPrintEvalErrors(-1)
            minimizer.setErrorLevel(0.5)
            minimizer.setEps(0.05)
            for strategy in (0, 1, 2):
                minimizer.setStrategy(strategy)
                # Status 1 is a minimum whose covariance had to be made positive.
                if (status := minimizer.minimize("Minuit2", "Migrad")) in (0, 1):
                    break
            point[list(floating)] = [leaf.getVal() for leaf in floating.values()]
        return point, status in (0, 1) and bool(np.all(np.isfinite(point)))
