"""A private copy of one workspace's model, split into the terms of its likelihood."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from roosig.basics.arrays import Array
from roosig.basics.errors import InputError, listing
from roosig.model.terms import in_region
from roosig.roofit.adjustments import adjust
from roosig.roofit.categories import as_channel, within_ranges, without_switches
from roosig.roofit.channels import Splitter, observed_in
from roosig.roofit.choices import Options, choose, pick
from roosig.roofit.combine import is_from_combine, open_ranges, without_masked
from roosig.roofit.constraints import attached, constraint_terms, detached
from roosig.roofit.envelopes import floating_envelopes
from roosig.roofit.ranges import wanted_ranges
from roosig.roofit.saved_data import saved_data
from roosig.roofit.session import by_name, components, inheriting, members, private_copies, variables
from roosig.roofit.stored_nll import StoredModel
from roosig.roofit.stored_term import Parameter, StoredTerm
from roosig.roofit.table import Table


@dataclass(frozen=True, eq=False)
class Structure:
    """``envelopes`` gives the penalty for each state of a floating RooMultiPdf index.

    ``masks`` has the values of the variables that switch Combine's channels off.
    """

    label: str
    pdf_name: str
    data_name: str
    terms: dict[str, StoredTerm]
    parameters: dict[str, Parameter]
    pois: tuple[str, ...]
    envelopes: dict[str, tuple[int, Array]]
    notes: tuple[str, ...]
    nodes: dict[str, Any]
    owners: list[Any]
    stored: StoredModel
    stored_nulls: dict[str, tuple[str, float]]
    masks: dict[str, float]

    @property
    def channels(self) -> list[StoredTerm]:
        return [term for term in self.terms.values() if term.channel is not None]

    def read(self, data: Any) -> dict[str, Array]:
        """What another dataset holds for each channel, and for each constraint whose values it carries."""
        table = Table(data, {name: node for name, node in self.nodes.items() if node.isFundamental()})
        carried = by_name(data.getGlobalObservables())
        found = {}
        for name, term in self.terms.items():
            if term.channel is not None:
                for column in (*term.observables, *term.states):
                    pick("observable", column, table.columns, f"the dataset {data.GetName()}")
                rows = table.rows(term.states)
                values, weights = table.values(term.observables, rows), table.weights[rows]
                if np.any(weights != np.round(weights)):
                    raise InputError(f"the dataset {data.GetName()} is weighted; a pseudo-experiment has whole counts.")
                if (
                    term.conditions
                    and not (in_region(term.region, values) & (term.factor(values.T) > 0))[weights > 0].all()
                ):
                    raise InputError(
                        f"the dataset {data.GetName()} has values of the conditional {listing(term.conditional)} where "
                        "the observed data have none. Simulate it with the observed values."
                    )
                found[name] = observed_in(values, weights, term.bins, term.region)
            elif term.observables and carried.keys() >= set(term.observables):
                found[name] = np.array([[carried[key].getVal() for key in term.observables]])
        return found


def read_structure(workspace: Any, options: Options, where: str) -> Structure:
    notes: list[str] = []
    given = saved_data(options.data_file, options.data) if options.data_file else None
    choice = choose(workspace, options, where, notes, given)
    columns = set(by_name(choice.data.get())) - choice.global_observables
    outside = detached(workspace, choice, columns, notes)
    # Reading moves a dataset's current row, so read a copy.
    data = choice.data.Clone()
    # Copies of histogram pdfs point at datasets that the workspace owns.
    owners = [workspace, copies := private_copies([choice.pdf, *outside])]
    nodes = by_name(copies)
    leaves = {name: leaf for top in (choice.pdf, *outside) for name, leaf in variables(nodes[top.GetName()]).items()}
    values = adjust(workspace, leaves, choice, options, where, notes)
    unmasked = without_masked(nodes[choice.pdf.GetName()], columns, owners, notes)
    if masked_pois := unmasked.idle.keys() & set(choice.pois):
        raise InputError(f"only masked channels have the POI {listing(sorted(masked_pois))}. See --poi and --set.")
    pdf = without_switches(unmasked.pdf, columns, notes)
    pdf = as_channel(workspace, pdf, data, owners, notes)
    range_names = wanted_ranges(pdf, options.fit_range, columns)
    pdf = within_ranges(pdf, range_names, owners)
    leaves |= variables(pdf)
    nodes |= leaves

    table = Table(data, leaves)
    for name in choice.global_observables & table.columns.keys():
        if len(stored := np.unique(table.columns.pop(name))) > 1:
            raise InputError(f"the global observable {name} has several values in the dataset {data.GetName()}.")
        values.update(zip([name], stored, strict=False))
    values |= {leaf.GetName(): leaf.getVal() for leaf in members(data.getGlobalObservables())}
    splitter = Splitter(pdf, table, options.fit_range, range_names, choice.conditional, notes)
    splitter.note_unused(unmasked.states.values())
    channels = splitter.terms

    inside = attached(pdf, columns)
    auxiliary = {name for constraint in inside.values() for name in variables(constraint)}
    modelled = set()
    for term in channels:
        nested = attached(term.pdf, columns)
        # Constraints inside a channel's pdf drop out when RooFit normalises it.
        modelled |= {
            name for name in term.parameters if not (nested and name in auxiliary and _only_in(nodes[name], inside))
        }
    extra = {constraint.GetName(): constraint for constraint in unmasked.constraints}
    external = [nodes[constraint.GetName()] for constraint in outside] + [extra[n] for n in extra if n not in inside]
    if is_from_combine(workspace):
        open_ranges([*inside.values(), *external], choice.global_observables - options.ranges.keys())
    constraints = constraint_terms([*inside.values(), *external], choice, modelled, values, owners, notes)

    terms = [*channels, *constraints]
    measured = {name for term in terms for name in term.observables} | choice.global_observables
    parameters = {
        name: Parameter.of(term.variables[name])
        for term in terms
        for name in term.parameters
        if name not in measured and not term.variables[name].isCategory()
    }
    # These are in no term, but may be set.
    unused = unmasked.masks | unmasked.idle
    parameters |= {name: Parameter.of(leaf) for name, leaf in unused.items() if not leaf.isCategory()}
    for name in values.keys() & parameters.keys():
        raise InputError(f"the snapshot puts {name} at {values[name]:g}, outside its range. Widen that with --range.")
    floating = [name for name, parameter in parameters.items() if not parameter.constant]
    pois = choice.pois or tuple(floating if len(floating) == 1 else ())
    if pois and not choice.pois:
        notes.append(f"Chose {pois[0]}, the only floating parameter, as the POI (--poi).")
    for name in pois:
        pick("parameter", name, parameters, f"the pdf {choice.pdf.GetName()}")
    _refuse_blinded(pdf, pois)
    auxiliary_values = {
        name: values.get(name, nodes[name].getVal()) for name in choice.global_observables & nodes.keys()
    }
    return Structure(
        where,
        choice.pdf.GetName(),
        data.GetName(),
        {term.name: term for term in terms},
        parameters,
        pois,
        floating_envelopes(pdf),
        tuple(notes),
        nodes,
        owners,
        StoredModel(pdf, external, auxiliary_values, table, splitter.outside),
        choice.stored_nulls,
        {name: leaf.getVal() for name, leaf in unmasked.masks.items()},
    )


def _refuse_blinded(pdf: Any, pois: tuple[str, ...]) -> None:
    """Behind a hidden offset or scale, no value of a POI is known to mean that there is no signal."""
    for node in inheriting(pdf, "RooAbsHiddenReal"):
        if node.isHidden() and (blinded := variables(node).keys() & set(pois)):
            raise InputError(
                f"the POI {blinded.pop()} is blinded by {node.GetName()} ({node.ClassName()}), so its null value is "
                "hidden, and a significance would unblind it. Use a pdf without the blinding."
            )


def _only_in(variable: Any, constraints: dict[str, Any]) -> bool:
    """Whether everything that uses the variable is a constraint, or a function within one."""
    within = {node.GetName() for constraint in constraints.values() for node in components(constraint)}
    return all(client.GetName() in within for client in variable.clients())
