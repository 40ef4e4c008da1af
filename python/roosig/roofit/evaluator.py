"""RooFit behind the protocol of `roosig.model.evaluator`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

from roosig.basics.arrays import Array
from roosig.basics.errors import InputError
from roosig.model.evaluator import TermEvaluator
from roosig.model.morphs import Morphs
from roosig.model.parameters import Parameters
from roosig.model.templates import SimpleConstraint, Templates
from roosig.roofit.combine_tables import morphs_of
from roosig.roofit.export import to_roofit
from roosig.roofit.minuit import Minuit
from roosig.roofit.series import Series, same
from roosig.roofit.session import loops
from roosig.roofit.simple_constraints import simple_constraint
from roosig.roofit.stored_nll import CreatedNll
from roosig.roofit.stored_term import StoredTerm
from roosig.roofit.tabulation import tabulated
from roosig.roofit.term import RooFitTerm


@dataclass(frozen=True, eq=False)
class RooFitEvaluator:
    """The workspaces of a run. ``parameters`` says which column of a point sets each of their variables."""

    series: Series
    parameters: Parameters
    integrated: bool

    @property
    def pdf_name(self) -> str:
        return self.series.structures[0].pdf_name

    @property
    def is_portable(self) -> bool:
        return self.series.model.is_portable

    def terms(self) -> list[RooFitTerm]:
        return [RooFitTerm(self.series, self.parameters, name, self.integrated) for name in self.series.owners]

    def _in_each_workspace(self, term: TermEvaluator) -> list[StoredTerm]:
        return [self.series.term(term.name, member) for member in range(len(self.series.keys))]

    def templates(self, term: TermEvaluator) -> Templates | Morphs | None:
        terms = self._in_each_workspace(term)
        return morphs_of(terms, self.parameters) or (tabulated(terms, self.parameters) if term.is_sum else None)

    def simple_constraint(self, term: TermEvaluator) -> SimpleConstraint | None:
        return simple_constraint(self._in_each_workspace(term), self.parameters)

    def check_shared(self, terms: Sequence[TermEvaluator]) -> None:
        for term in terms:
            first, *others = self._in_each_workspace(term)
            if obstacle := next(filter(None, (own.obstacle for own in (first, *others))), None):
                raise InputError(f"in {self.series.structures[0].label}, {obstacle}")
            if first.channel is None and not all(same(first.observed, own.observed) for own in others):
                raise InputError(
                    f"the workspaces of the series differ in the data of {first.name}. Only a Gaussian or Poisson "
                    "constraint on a single parameter may."
                )

    def seed(self, seed: int) -> None:
        loops().seed(seed)

    def minimiser(self, terms: Sequence[TermEvaluator], point: Array) -> Minuit:
        return Minuit(cast(Sequence[RooFitTerm], terms), self.parameters.column, point)

    def stored_nlls(self) -> list[CreatedNll]:
        return [
            CreatedNll(structure.stored, structure.channels, structure.parameters.keys())
            for structure in self.series.structures
        ]

    def export(self, channels: Mapping[str, Array], global_observables: Mapping[str, float]) -> Any:
        first = self.series.structures[0]
        return to_roofit(first.nodes, first.channels, channels, global_observables)
