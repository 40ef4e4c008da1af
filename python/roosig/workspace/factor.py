"""RooFit as the evaluator and generator of one term of the likelihood."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from roosig.arrays import Array, distinct_rows
from roosig.errors import InputError
from roosig.workspace.binning import pdf_edges
from roosig.workspace.channels import normalisation_set
from roosig.workspace.parts import Part
from roosig.workspace.session import arg_list, loops, members, owned, root, variables
from roosig.workspace.structure import multi_pdfs

if TYPE_CHECKING:
    from roosig.engine.layout import Layout


class Function:
    """A RooFit function of some observables, called on rows of layout columns."""

    def __init__(
        self, node: Any, part: Part, observables: tuple[str, ...], layout: "Layout", normalise: bool = False
    ) -> None:
        used = variables(node)
        names = [
            name for name in part.parameters if name in used and name in layout.column and not used[name].isCategory()
        ]
        self._columns = np.array([layout.column[name] for name in names], int)
        self._dimensions = len(observables)
        self._loop = loops().Function(node, arg_list(used[n] for n in observables), arg_list(used[n] for n in names))
        self._normalise = normalise
        self._nodes: Array | None = None
        self._compiled = False

    def __call__(self, points: Array, nodes: Array | None = None, extended: bool = False) -> tuple[Array, Array]:
        if not self._compiled:
            self._loop.compile(self._normalise)
            self._compiled = True
        own = np.ascontiguousarray(points[:, self._columns])
        width = 1 if nodes is None else nodes.shape[1]
        values, totals = np.empty((len(own), width)), np.ones(len(own))
        # The evaluator keeps the address, so the array must outlive this call.
        address = 0 if nodes is None or nodes is self._nodes else nodes.ctypes.data
        self._nodes = nodes
        self._loop.evaluate(
            address, width, own.ctypes.data, len(own), values.ctypes.data, extended * totals.ctypes.data
        )
        return values, totals

    def generate(self, points: Array, counts: Array, effort: int) -> Array:
        own = np.ascontiguousarray(points[:, self._columns])
        # Setting up a generator is costly, so neighbours that differ elsewhere share one.
        starts = np.flatnonzero(np.r_[True, np.any(own[1:] != own[:-1], axis=1)])
        own, counts = own[starts], np.add.reduceat(counts, starts).astype(np.int64)
        events = np.full((counts.sum(), self._dimensions), np.nan)
        self._loop.generate(own.ctypes.data, counts.ctypes.data, len(own), effort, events.ctypes.data)
        return events


def covered_fraction(part: Part, pdf: Any) -> Any:
    """The share of a pdf inside the fit range."""
    observables = normalisation_set(part)
    return owned(pdf.createIntegral(observables, observables, part.fit_range))


def is_bin_sum(part: Part) -> bool:
    """Whether the pdf is a sum of templates, whose unnormalised values are the expected counts."""
    if not (part.bins and part.extended and part.pdf.InheritsFrom("RooRealSumPdf")):
        return False
    if part.pdf.getAttribute("BinnedLikelihood"):
        return True
    steps = (pdf_edges(part.pdf, part.variables[name]) for name in part.observables)
    return bool(part.pdf.isBinnedDistribution(normalisation_set(part))) and all(
        own.shape == edges.shape and np.allclose(own, edges) for own, edges in zip(steps, part.bins.edges, strict=True)
    )


class Variant:
    """A term in one workspace of a series, with one choice for each RooMultiPdf."""

    def __init__(self, part: Part, layout: "Layout", point: Array, is_sum: bool) -> None:
        self.part, self.pdf, self._layout, self._is_sum = part, part.pdf, layout, is_sum
        if envelopes := multi_pdfs(part.pdf):
            self._customizer = root().RooCustomizer(part.pdf, "chosen")
            for multi, index in envelopes:
                column = layout.column.get(index.GetName())
                chosen = multi.getPdf(index.getCurrentIndex() if column is None else int(point[column]))
                self._customizer.replaceArg(multi, chosen)
            self.pdf = chosen if multi.GetName() == part.pdf.GetName() else self._customizer.build()

    @cached_property
    def density(self) -> Function:
        if self.part.is_count:
            return Function(self.pdf.getMean(), self.part, (), self._layout)
        return Function(self.pdf, self.part, self.part.observables, self._layout, normalise=not self._is_sum)

    @cached_property
    def covered(self) -> Function | None:
        """What share of the distribution the observables' range admits, where that is not all."""
        part = self.part
        if part.is_count and (part.region[0, 0, 0] > 0 or np.isfinite(part.region[0, 0, 1])):
            return Function(owned(self.pdf.createIntegral(normalisation_set(part))), part, (), self._layout)
        if part.fit_range and not self._is_sum:
            return Function(covered_fraction(part, self.pdf), part, (), self._layout)
        return None

    @cached_property
    def generator(self) -> Function:
        return Function(self.pdf, self.part, self.part.observables, self._layout)


class Factor:
    """One term across all its variants. It pickles as a recipe, to be rebuilt in a worker."""

    def __init__(self, layout: "Layout", name: str) -> None:
        self.layout, self.name = layout, name
        self.part = layout.part(name)
        parts = [layout.part(name, member) for member in range(len(layout.keys))]
        used = {layout.column[key] for part in parts for key in part.parameters if key in layout.column}
        self.columns = np.array(sorted(used), int)
        self.selectors = [len(layout.free)] * (len(parts) > 1) + sorted(used & layout.penalties.keys())
        self.is_sum = all(map(is_bin_sum, parts))
        self._variants: dict[tuple[float, ...], Variant] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Factor, (self.layout, self.name)

    def variant(self, point: Array) -> Variant:
        key = tuple(point[self.selectors])
        if key not in self._variants:
            part = self.layout.part(self.name, int(point[len(self.layout.free)]))
            self._variants[key] = Variant(part, self.layout, point, self.is_sum)
        return self._variants[key]

    def _groups(self, points: Array) -> Iterator[tuple[Variant, Array]]:
        first, place = distinct_rows(points[:, self.selectors])
        return ((self.variant(points[row]), np.flatnonzero(place == group)) for group, row in enumerate(first))

    def _evaluate(self, variant: Variant, points: Array, nodes: Array | None) -> tuple[Array, Array, Array]:
        values, totals = variant.density(points, nodes, self.part.extended and not self.is_sum)
        return values, totals, variant.covered(points)[0][:, 0] if variant.covered else np.ones(len(points))

    def evaluate(self, points: Array, nodes: Array | None) -> tuple[Array, Array, Array]:
        """Return the density at ``nodes[dimension, node]``, the expected events, and the share in range.

        A count has no nodes, and its mean takes the place of the density.
        """
        if not self.selectors and len(points):
            return self._evaluate(self.variant(points[0]), points, nodes)
        values = np.empty((len(points), 1 if nodes is None else nodes.shape[1]))
        totals, covered = np.empty((2, len(points)))
        for variant, rows in self._groups(points):
            values[rows], totals[rows], covered[rows] = self._evaluate(variant, points[rows], nodes)
        return values, totals, covered

    def generate(self, points: Array, counts: Array, effort: int) -> Array:
        """Draw ``counts[i]`` events at each point, over the observables' full range."""
        events = np.empty((counts.sum(), len(self.part.observables)))
        for variant, rows in self._groups(points):
            chosen = np.repeat(np.isin(np.arange(len(points)), rows), counts) if self.selectors else slice(None)
            events[chosen] = variant.generator.generate(points[rows], counts[rows], effort)
        if np.isnan(events).any():
            raise InputError(f"RooFit cannot generate events from {self.part.pdf.GetName()}.")
        return events

    def steps(self) -> list[Array]:
        """Where the pdf itself says that it is not smooth, along each observable."""
        return [pdf_edges(self.part.pdf, self.part.variables[name]) for name in self.part.observables]

    def gaussian_covariance(self) -> Array | None:
        """The covariance of the observables, if the term is a Gaussian in them whose width is fixed."""
        first, *rest = (self._covariance(self.layout.part(self.name, m)) for m in range(len(self.layout.keys)))
        return first if first is not None and all(np.all(other == first) for other in rest) else None

    def _covariance(self, part: Part) -> Array | None:
        pdf, observables = part.pdf, list(part.observables)
        if pdf.ClassName() == "RooGaussian":
            sides, width = [[pdf.getX()], [pdf.getMean()]], variables(pdf.getSigma()).keys()
            if width & {*observables, *self.layout.column}:
                return None
            covariance = np.array([[pdf.getSigma().getVal() ** 2]])
        elif pdf.ClassName() == "RooMultiVarGaussian":
            sides, matrix = [members(pdf.xVec()), members(pdf.muVec())], pdf.covarianceMatrix()
            covariance = np.array([[matrix(i, k) for k in range(matrix.GetNrows())] for i in range(matrix.GetNrows())])
        else:
            return None
        for side, other in (sides, sides[::-1]):
            names = [argument.GetName() for argument in side]
            if sorted(names) == sorted(observables) and not any(variables(a).keys() & set(names) for a in other):
                order = [names.index(name) for name in observables]
                return np.asarray(covariance[np.ix_(order, order)])
        return None
