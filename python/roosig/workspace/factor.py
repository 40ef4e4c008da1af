"""RooFit as the evaluator and generator of one term of the likelihood."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from roosig.arrays import Array
from roosig.errors import InputError
from roosig.workspace.binning import pdf_edges
from roosig.workspace.channels import normalisation_set
from roosig.workspace.function import Function
from roosig.workspace.parts import Part
from roosig.workspace.session import members, owned, root, variables
from roosig.workspace.structure import multi_pdfs

if TYPE_CHECKING:
    from roosig.engine.layout import Layout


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

    def __init__(self, part: Part, point: dict[str, float], is_sum: bool) -> None:
        self.part, self.pdf, self._names, self._is_sum = part, part.pdf, list(point), is_sum
        if envelopes := multi_pdfs(part.pdf):
            self._customizer = root().RooCustomizer(part.pdf, "chosen")
            for multi, index in envelopes:
                chosen = multi.getPdf(int(point.get(index.GetName(), index.getCurrentIndex())))
                self._customizer.replaceArg(multi, chosen)
            self.pdf = chosen if multi.GetName() == part.pdf.GetName() else self._customizer.build()

    @cached_property
    def density(self) -> Function:
        if self.part.is_count:
            return Function(self.pdf.getMean(), (), self._names)
        return Function(self.pdf, self.part.observables, self._names, normalise=not self._is_sum)

    @cached_property
    def covered(self) -> Function | None:
        """What share of the distribution the observables' range admits, where that is not all."""
        part = self.part
        if part.is_count:
            return Function(owned(self.pdf.createIntegral(normalisation_set(part))), (), self._names)
        if part.fit_range and not self._is_sum:
            return Function(covered_fraction(part, self.pdf), (), self._names)
        return None

    @cached_property
    def generator(self) -> Function:
        return Function(self.pdf, self.part.observables, self._names)


class Factor:
    """One term across all its variants. It pickles as a recipe, to be rebuilt in a worker.

    Its points hold only its own ``columns`` of the layout. The ``selectors`` among them choose the variant.
    """

    def __init__(self, layout: "Layout", name: str) -> None:
        self.layout, self.name = layout, name
        self.part = layout.part(name)
        parts = [layout.part(name, member) for member in range(len(layout.keys))]
        used = {layout.column[key] for part in parts for key in part.parameters if key in layout.column}
        selectors = used & layout.penalties.keys() | ({layout.member} if len(parts) > 1 else set())
        self.columns = np.array(sorted(used | selectors), int)
        self.selectors = np.searchsorted(self.columns, sorted(selectors)).tolist()
        self.is_sum = all(map(is_bin_sum, parts))
        self._variants: dict[tuple[float, ...], Variant] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Factor, (self.layout, self.name)

    def variant(self, point: Array) -> Variant:
        key = tuple(point[place] for place in self.selectors)
        if key not in self._variants:
            names = self.layout.names
            values = {names[column]: value for column, value in zip(self.columns, point, strict=False)}
            part = self.layout.part(self.name, int(values.get(names[self.layout.member], 0)))
            self._variants[key] = Variant(part, values, self.is_sum)
        return self._variants[key]

    def _groups(self, points: Array) -> Iterator[tuple[Variant, Array]]:
        keys = points[:, self.selectors]
        order = np.lexsort(keys.T) if len(points) else np.zeros(0, int)
        starts = np.flatnonzero(np.diff(keys[order], axis=0, prepend=-1).any(axis=1))
        return ((self.variant(points[rows[0]]), rows) for rows in np.split(order, starts)[1:])

    def _evaluate(self, variant: Variant, points: Array, nodes: Array | None) -> tuple[Array, Array, Array]:
        values, totals = variant.density(points, nodes, self.part.extended and not self.is_sum)
        part = variant.part
        if (part.is_count and not part.cuts_counts(values)) or not variant.covered:
            return values, totals, np.ones(len(points))
        return values, totals, variant.covered(points)[0][:, 0]

    def evaluate(self, points: Array, nodes: Array | None) -> tuple[Array, Array, Array]:
        """Return the density at ``nodes[dimension, node]``, the expected events, and the share in range.

        A count has no nodes, and its mean takes the place of the density.
        """
        if not self.selectors and len(points):
            return self._evaluate(self.variant(points[0]), points, nodes)
        values = np.empty((len(points), 1 if nodes is None else nodes.shape[-1]))
        totals, covered = np.empty((2, len(points)))
        for variant, rows in self._groups(points):
            values[rows], totals[rows], covered[rows] = self._evaluate(variant, points[rows], nodes)
        return values, totals, covered

    def generate(self, points: Array, counts: Array, effort: int) -> Array:
        """Draw ``counts[i]`` events at each point, over the observables' full range."""
        if self.selectors:
            events = np.empty((counts.sum(), len(self.part.observables)))
            for variant, rows in self._groups(points):
                chosen = np.repeat(np.isin(np.arange(len(points)), rows), counts)
                events[chosen] = variant.generator.generate(points[rows], counts[rows], effort)
        else:
            events = self.variant(points[0]).generator.generate(points, counts, effort)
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
