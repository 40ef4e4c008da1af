"""RooFit as the evaluator and generator of one term of the likelihood."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from roosig.basics.arrays import Array, distinct_edges
from roosig.basics.errors import InputError
from roosig.model.parameters import MEMBER, Parameters
from roosig.roofit.binning import is_poisson_sum
from roosig.roofit.envelopes import choices, multi_pdfs
from roosig.roofit.function import Function
from roosig.roofit.series import Series
from roosig.roofit.session import arg_set, count_components, inheriting, members, owned, root, variables
from roosig.roofit.stored_term import StoredTerm
from roosig.roofit.summands import Summands, has_product


def is_bin_sum(term: StoredTerm, integrated: bool) -> bool:
    """Whether the pdf's unnormalised values give the expected counts, whose sum is the total."""
    if term.conditions or not (term.bins and term.extended and term.pdf.InheritsFrom("RooRealSumPdf")):
        return False
    return integrated or is_poisson_sum(term.pdf) or term.is_flat_in_bins


class CompiledTerm:
    """A term in one workspace of a series, with one choice for each RooMultiPdf."""

    def __init__(self, term: StoredTerm, point: dict[str, float], is_sum: bool, batched: bool) -> None:
        self.term, self.pdf, self._names = term, term.pdf, list(point)
        self._is_sum, self._batched = is_sum, batched
        if envelopes := multi_pdfs(term.pdf):
            self._customizer = root().RooCustomizer(term.pdf, "chosen")
            for multi, index in envelopes:
                chosen = choices(multi)[int(point.get(index.GetName(), index.getCurrentIndex()))]
                self._customizer.replaceArg(multi, chosen)
            self.pdf = chosen if multi.GetName() == term.pdf.GetName() else self._customizer.build()

    @cached_property
    def density(self) -> Function | Summands:
        if self._batched and has_product(self.pdf, self.term):
            return Summands(self.pdf, self.term, self._names)
        if self.term.is_count:
            return Function(self.pdf.getMean(), (), self._names)
        return Function(self.pdf, self.term.observables, self._names, not self._is_sum, self._batched, self.term)

    @cached_property
    def probability(self) -> Function:
        """The density, which for a count is that of the count itself and not its mean."""
        if isinstance(self.density, Function) and not self.term.is_count:
            return self.density
        return Function(self.pdf, self.term.observables, self._names, True, self.term.is_count)

    @cached_property
    def covered(self) -> Function | None:
        """What share of the distribution the observables' range admits, where that is not all."""
        term = self.term
        observables = arg_set(term.variables[name] for name in term.observables)
        if term.is_count:
            return Function(owned(self.pdf.createIntegral(observables)), (), self._names)
        if term.fit_range:
            return Function(owned(self.pdf.createIntegral(observables, observables, term.fit_range)), (), self._names)
        return None

    @cached_property
    def generator(self) -> Function:
        return Function(self.pdf, self.term.observables, self._names, spec=self.term)


class RooFitTerm:
    """One term in all workspaces and choices of pdf; see `roosig.model.evaluator.TermEvaluator`.

    It pickles as a recipe, to be rebuilt in a worker.
    """

    def __init__(
        self, series: Series, parameters: Parameters, name: str, integrated: bool, batched: bool = True
    ) -> None:
        self._series, self._parameters, self.name = series, parameters, name
        self.integrated, self.batched = integrated, batched
        self._members = [series.term(name, member) for member in range(len(series.keys))]
        self.spec = self._members[0]
        used = {parameters.column[key] for own in self._members for key in own.parameters if key in parameters.column}
        selectors = used & parameters.penalties.keys() | ({parameters.member} if len(self._members) > 1 else set())
        self.columns = np.array(sorted(used | selectors), int)
        self.selectors: list[int] = np.searchsorted(self.columns, sorted(selectors)).tolist()
        self.is_sum = all(is_bin_sum(own, integrated) for own in self._members)
        self.sums_bins = self.is_sum or (integrated and self.spec.bins is not None)
        self._compiled: dict[tuple[float, ...], CompiledTerm] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return RooFitTerm, (self._series, self._parameters, self.name, self.integrated, self.batched)

    @property
    def is_count(self) -> bool:
        return self.spec.is_count

    @property
    def floors_count(self) -> bool:
        return not self.spec.pdf.getNoRounding()

    @property
    def is_discrete(self) -> bool:
        spec = self.spec
        counts = inheriting(spec.pdf, "RooPoisson")
        return any(spec.variables[name].isValueServer(count) for name in spec.observables for count in counts)

    @property
    def is_stepped(self) -> bool:
        return all(own.steps[1] for own in self._members)

    @cached_property
    def functions(self) -> int:
        return count_components(self.spec.pdf)

    @property
    def suits_minuit(self) -> bool:
        """False if it has been evaluated as `Summands`, because RooFit would take far longer."""
        return not any(isinstance(compiled.density, Summands) for compiled in self._compiled.values())

    def one_by_one(self) -> "RooFitTerm":
        return RooFitTerm(self._series, self._parameters, self.name, self.integrated, batched=False)

    def at_centres(self) -> "RooFitTerm":
        other = RooFitTerm(self._series, self._parameters, self.name, False, self.batched)
        if other.is_sum == self.is_sum:
            # Compiling is slow, and the functions are the same.
            other._compiled = self._compiled
        return other

    def compiled(self, point: Array) -> CompiledTerm:
        """The term in the workspace and with the pdfs that a point of its own columns selects."""
        key = tuple(point[place] for place in self.selectors)
        if key not in self._compiled:
            names = self._parameters.names
            values = {names[column]: value for column, value in zip(self.columns, point, strict=False)}
            member = self._members[int(values.get(MEMBER, 0))]
            self._compiled[key] = CompiledTerm(member, values, self.is_sum, self.batched)
        return self._compiled[key]

    def _groups(self, points: Array) -> Iterator[tuple[CompiledTerm, Array]]:
        keys = points[:, self.selectors]
        order = np.lexsort(keys.T) if len(points) else np.zeros(0, int)
        starts = np.flatnonzero(np.diff(keys[order], axis=0, prepend=-1).any(axis=1))
        return ((self.compiled(points[rows[0]]), rows) for rows in np.split(order, starts)[1:])

    def _evaluate(
        self, compiled: CompiledTerm, points: Array, nodes: Array | None, whole: bool
    ) -> tuple[Array, Array, Array]:
        term = compiled.term
        values, totals = compiled.density(points, nodes, term.extended and (whole or not self.is_sum))
        if nodes is not None and (term.conditions or term.categories):
            values *= term.factor(nodes)[points[:, -1].astype(int)] if nodes.ndim == 3 else term.factor(nodes)
        if (term.is_count and not term.cuts_counts(values)) or (self.sums_bins and not whole) or not compiled.covered:
            return values, totals, np.ones(len(points))
        return values, totals, compiled.covered(points)[0][:, 0]

    def evaluate(self, points: Array, nodes: Array | None, whole: bool = False) -> tuple[Array, Array, Array]:
        if len(points) and not (self.selectors and np.any(points[:, self.selectors] != points[0, self.selectors])):
            return self._evaluate(self.compiled(points[0]), points, nodes, whole)
        values = np.empty((len(points), 1 if nodes is None else nodes.shape[-1]))
        totals, covered = np.empty((2, len(points)))
        for compiled, rows in self._groups(points):
            values[rows], totals[rows], covered[rows] = self._evaluate(compiled, points[rows], nodes, whole)
        return values, totals, covered

    def generate(self, points: Array, counts: Array, effort: int) -> Array:
        if self.selectors:
            events = np.empty((counts.sum(), len(self.spec.observables)))
            for compiled, rows in self._groups(points):
                chosen = np.repeat(np.isin(np.arange(len(points)), rows), counts)
                events[chosen] = compiled.generator.generate(points[rows], counts[rows], effort)
        else:
            events = self.compiled(points[0]).generator.generate(points, counts, effort)
        if np.isnan(events).any():
            raise InputError(f"RooFit cannot generate events from {self.spec.pdf.GetName()}.")
        return events

    def steps(self) -> list[Array]:
        along = zip(*(term.steps[0] for term in self._members), strict=True)
        return [distinct_edges(np.concatenate(edges), edges[0][0], edges[0][-1]) for edges in along]

    def gaussian_covariance(self) -> Array | None:
        first, *rest = map(self._covariance, self._members)
        return first if first is not None and all(np.all(other == first) for other in rest) else None

    def _covariance(self, term: StoredTerm) -> Array | None:
        pdf, observables = term.pdf, list(term.observables)
        if pdf.InheritsFrom("RooGaussian"):
            sides, width = [[pdf.getX()], [pdf.getMean()]], variables(pdf.getSigma()).keys()
            if width & {*observables, *self._parameters.column}:
                return None
            covariance = np.array([[pdf.getSigma().getVal() ** 2]])
        elif pdf.InheritsFrom("RooMultiVarGaussian"):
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
