"""RooFit's own likelihood of the stored pdf on the stored data, which roosig's must equal.

It comes from createNLL with the legacy back end. The default one evaluates as roosig does, and so would share its
faults; it is also wrong for a fixed coefficient range with a constraint, and crashes on cached morphing.
"""

from collections.abc import Collection, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from roosig.basics.arrays import Array
from roosig.basics.errors import InputError
from roosig.model.evaluator import TermEvaluator
from roosig.roofit.binning import is_poisson_sum
from roosig.roofit.channels import observed_factors
from roosig.roofit.constraints import attached
from roosig.roofit.session import (
    arg_set,
    by_name,
    factors,
    limits,
    loops,
    make_dataset,
    members,
    owned,
    private_copies,
    root,
    variables,
)
from roosig.roofit.stored_term import StoredTerm
from roosig.roofit.summands import may_have_product, precise_integrals
from roosig.roofit.table import Table

# In the place of a flag, this leaves it to RooFit whether an NLL is extended.
AS_THE_PDF_IS = -1


@dataclass(frozen=True, eq=False)
class StoredModel:
    """The model before roosig takes it apart. ``outside`` marks the rows of the table that a range leaves out."""

    pdf: Any
    external_constraints: list[Any]
    global_observables: Mapping[str, float]
    table: Table
    outside: Array

    def check_entries(self, channels: list[StoredTerm]) -> None:
        """Each term must hold all of its entries, and no entry may serve two channels."""
        table, users = self.table, np.zeros(len(self.outside), int)
        for entries in {term.channel: term.entries for term in channels}.values():
            users[entries] += 1
        faults = [term.name for term in channels if not np.isclose(term.events, table.weights[term.entries].sum())]
        if faults or np.any(users > 1) or not np.isclose(table.weights.sum(), table.data.sumEntries()):
            where = f" in channel {faults[0]}" if faults else ""
            raise InputError(f"roosig cannot account for each entry of the dataset {table.data.GetName()}{where}.")


def _peeled(pdf: Any, columns: set[str]) -> list[Any]:
    """The pdfs whose NLLs, with the constraints', add up to the whole.

    RooFit does not see the channels of a RooSimultaneous inside a product, and a product of many counts underflows.
    """
    main = observed_factors(pdf, columns)
    if len(main) == 1:
        return main if main[0].InheritsFrom("RooSimultaneous") else [pdf]
    independent = sum(len(columns & variables(factor).keys()) for factor in main) == len(columns)
    return main if independent and not pdf.canBeExtended() else [pdf]


def _constraints(pdf: Any, columns: set[str]) -> list[Any]:
    """Those that RooFit finds, and those in a product of their own, which it overlooks or counts twice."""
    leaves = variables(pdf)
    observables = arg_set(leaves[name] for name in columns)
    parameters = arg_set(leaf for name, leaf in leaves.items() if name not in columns)
    found = members(owned(pdf.getAllConstraints(observables, parameters, False)))
    return [*(factor for constraint in found for factor in factors(constraint)), *attached(pdf, columns).values()]


def _has_row_for_each_bin(term: StoredTerm, table: Table) -> bool:
    """RooFit's shortcut for a sum of Poisson terms takes the rows for the pdf's bins, in order, without looking."""
    if not term.bins or len(term.observables) > 1:
        return False
    (steps,), is_flat = term.steps
    centres, rows = (steps[1:] + steps[:-1]) / 2, table.values(term.observables, term.entries)[:, 0]
    return is_flat and centres.shape == rows.shape and np.allclose(rows, centres, rtol=0, atol=np.diff(steps).min() / 4)


class CreatedNll:
    """A `StoredNll`, over the observables' full range but without the rows outside the fit range."""

    def __init__(self, model: StoredModel, channels: list[StoredTerm], parameters: Collection[str]) -> None:
        model.check_entries(channels)
        self.parameters, self._channels = parameters, {term.name: term for term in channels}
        self._copies = private_copies([model.pdf, *model.external_constraints])
        self._nodes = nodes = by_name(self._copies)
        # The Poisson sums that it must take as ordinary pdfs, normalised by RooFit's integral.
        self._by_integral = set[str]()
        for term in channels:
            if is_poisson_sum(term.pdf) and not _has_row_for_each_bin(term, model.table):
                nodes[term.pdf.GetName()].setAttribute("BinnedLikelihood", False)
                self._by_integral.add(term.name)
        self.set({name: value for name, value in model.global_observables.items() if name in nodes})
        columns = [name for name in model.table.columns if name in nodes]
        self._data = self._dataset(model, columns)
        pdf = nodes[model.pdf.GetName()]
        measured = [nodes[name] for name in model.global_observables if name in nodes]
        # With no global observable at all, RooFit would integrate each constraint over its parameters, for a constant.
        self._placeholder = root().RooRealVar("roosig_no_global_observable", "", 0.0)
        self._measured = arg_set([*measured, self._placeholder])
        outside = (nodes[constraint.GetName()] for constraint in model.external_constraints)
        self._external = arg_set([*_constraints(pdf, set(columns)), *outside])
        # A product knows its own conditions, so RooFit need not hear of one that only some channels have.
        distributed = {name for term in channels for name in term.observables if name not in term.conditional}
        given = {name for term in channels for name in term.conditional} - distributed
        self._conditional = arg_set(nodes[name] for name in sorted(given))
        extended = any(term.extended for term in channels)
        self._has_product = any(may_have_product(term) for term in channels)
        with precise_integrals() if self._has_product else nullcontext():
            self._nlls = self._created(pdf, set(columns), extended)

    def _created(self, pdf: Any, columns: set[str], extended: bool) -> list[Any]:
        nlls = list[Any]()
        for piece in _peeled(pdf, columns):
            # Left to itself, RooFit drops every channel's yield if one channel has none.
            own = extended if piece.InheritsFrom("RooSimultaneous") else AS_THE_PDF_IS
            constraints = arg_set([]) if nlls else self._external
            nlls.append(
                owned(loops().legacy_nll(piece, self._data, self._measured, self._conditional, constraints, own))
            )
        return nlls

    def _dataset(self, model: StoredModel, columns: list[str]) -> Any:
        rows = np.column_stack([*(model.table.columns[name] for name in columns), model.table.weights])
        rows = rows[~model.outside & ~np.isnan(rows).any(axis=1)]
        for place, name in enumerate(columns):
            # A row has arbitrary values for the observables of other channels.
            if not self._nodes[name].isCategory():
                rows[:, place] = rows[:, place].clip(*limits(self._nodes[name]))
        return make_dataset([self._nodes[name] for name in columns], rows)

    def set(self, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            if (leaf := self._nodes.get(name)) is None:
                continue
            if leaf.isCategory():
                leaf.setIndex(int(value))
            else:
                leaf.setRange(min(leaf.getMin(), value), max(leaf.getMax(), value))
                leaf.setVal(value)

    def at(self, values: Mapping[str, float]) -> float:
        self.set(values)
        with precise_integrals() if self._has_product else nullcontext():
            return float(sum(nll.getVal() for nll in self._nlls))

    def offset(self, term: TermEvaluator, points: Array, nodes: Array | None, totals: Array) -> Array | float:
        own = self._channels.get(term.name)
        if own is None or not (own.fit_range or own.name in self._by_integral):
            return 0.0
        _, events, covered = term.evaluate(points, nodes, whole=True)
        if not own.extended:
            return -own.events * np.log(covered)
        return np.asarray((events if own.pdf.canBeExtended() else own.events * np.log(events)) - totals)
