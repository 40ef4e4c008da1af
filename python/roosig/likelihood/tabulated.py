"""Template channels, of HistFactory or of Combine, that are evaluated from tables, without RooFit."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from roosig.basics.arrays import Array, as_run, chunks
from roosig.likelihood.bins import BinTerm
from roosig.likelihood.morphed_stack import MorphedStack
from roosig.likelihood.stacks import Stack
from roosig.likelihood.terms import ROUNDED_ZERO, Merged, Term
from roosig.model.evaluator import Evaluator, TermEvaluator
from roosig.model.morphs import Morphs
from roosig.model.parameters import Parameters
from roosig.model.templates import Templates

# These change only the time. A stack has the slope of each of its bins by each of its parameters, so it takes no more
# channels once it has so many bins. Its work arrays have about so many elements.
STACK_BINS, CHUNK = 64, 8e5


class TemplateTerm(BinTerm):
    """The channel at a ``place`` in a ``stack``."""

    def __init__(self, evaluator: TermEvaluator, stack: Stack | MorphedStack, place: int) -> None:
        super().__init__(evaluator)
        self.stack, self.bins = stack, place * stack.bins + np.arange(stack.bins)

    @property
    def family(self) -> Hashable:
        return self.stack

    @staticmethod
    def merged(terms: Sequence[Any]) -> "TemplateTerms":
        return TemplateTerms(terms)


class TemplateTerms(Merged):
    """Some channels of one stack."""

    terms: Sequence[TemplateTerm]

    def __init__(self, terms: Sequence[TemplateTerm]) -> None:
        super().__init__(terms)
        self.stack, self.bins = terms[0].stack, np.concatenate([term.bins for term in terms])

    def pieces(self, points: Array) -> list[Array | slice]:
        """The rows to evaluate together. Those of one signal point come in a run, since they share its tables."""
        order = np.argsort(self.stack.variant_of(points), kind="stable")
        return [as_run(order[rows]) for rows in chunks(len(points), self.stack.elements, CHUNK)]

    def rates(self, points: Array, nodes: Array | None = None) -> tuple[Array, Array]:
        rates = np.empty((len(points), self.size))
        for rows in self.pieces(points):
            rates[rows] = self.stack.rates(points[rows])[self.bins].T
        by_channel = (len(points), len(self.terms), self.stack.bins)
        totals = (rates * self.volume).reshape(by_channel).sum(axis=2)
        if rates.size and not rates.min() >= self.floor:
            totals[~(rates.reshape(by_channel).min(axis=2) > -ROUNDED_ZERO)] = np.nan
            np.fmax(rates, self.floor, out=rates)
        # A user's own point may lie between those that the tables are for.
        if len(between := self.stack.between_points(points)):
            own = [term.rates(points[between]) for term in self.terms]
            rates[between], totals[between] = np.hstack([one[0] for one in own]), np.stack([one[1] for one in own], 1)
        return rates, totals

    def sampled(self, rates: Array, total: Array) -> Array:
        return np.asarray(rates @ self.volume)


def template_terms(evaluator: Evaluator, terms: Sequence[TermEvaluator], parameters: Parameters) -> dict[str, Term]:
    """Those of the terms that can be tabulated, by name."""
    alike: dict[Hashable, list[tuple[TermEvaluator, Templates]]] = defaultdict(list)
    found: dict[str, Term] = {}
    for term in terms:
        if isinstance(tables := evaluator.templates(term), Morphs):
            found[term.name] = TemplateTerm(term, MorphedStack(tables, parameters), 0)
        elif tables:
            alike[len(term.spec.observed), tables.forms].append((term, tables))
    for channels in alike.values():
        for rows in chunks(len(channels), len(channels[0][0].spec.observed), STACK_BINS):
            stack = Stack([tables for _, tables in channels[rows]], parameters)
            found |= {term.name: TemplateTerm(term, stack, place) for place, (term, _) in enumerate(channels[rows])}
    return found
