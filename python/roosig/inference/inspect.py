"""What is in a workspace, as far as a user needs it to write the next command."""

from dataclasses import replace
from typing import Any

import numpy as np

from roosig.basics.errors import InputError
from roosig.basics.inputs import Values
from roosig.inference.analysis import Analysis
from roosig.inference.points import signal_points
from roosig.model.hypothesis import Hypothesis
from roosig.model.points import SignalPoints
from roosig.results.inspection import Entry, Inspection
from roosig.roofit.assembly import assemble
from roosig.roofit.choices import datasets, model_configs, observable_names, top_pdfs
from roosig.roofit.combine import has_masks
from roosig.roofit.patterns import Key
from roosig.roofit.session import by_name, quiet, variables
from roosig.roofit.sources import Model, as_model
from roosig.roofit.stored_term import Parameter, StoredTerm
from roosig.roofit.structure import Structure
from roosig.running.conditions import computing


def _parameters(parameters: dict[str, Parameter], names: list[str]) -> list[Entry]:
    ends = {
        name: [end if np.isfinite(end) else None for end in (parameters[name].low, parameters[name].high)]
        for name in names
    }
    return [
        {"name": name, "value": parameters[name].value, "low": ends[name][0], "high": ends[name][1]} for name in names
    ]


def _channel(term: StoredTerm) -> Entry:
    events = term.observed.sum() if term.bins or term.is_count else len(term.observed)
    bins = len(term.observed) if term.bins else None
    return {
        "name": term.name,
        "kind": term.kind,
        "observables": term.observables,
        "bins": bins,
        "events": float(events),
        "extended": term.extended,
    }


def _model_fields(structure: Structure) -> dict[str, Any]:
    parameters, terms = structure.parameters, structure.terms.values()
    modelled = {name for term in terms if term.channel is not None for name in term.parameters}
    others = [name for name in parameters if name not in structure.pois]
    # A constant with a range is the likeliest to be a mass.
    constants = sorted(
        (name for name in others if parameters[name].constant and name in modelled),
        key=lambda name: np.isinf(parameters[name].high),
    )
    return {
        "pdf": structure.pdf_name,
        "data": structure.data_name,
        "channels": [_channel(term) for term in terms if term.channel is not None],
        "pois": _parameters(parameters, list(structure.pois)),
        "scannable": _parameters(parameters, constants),
        "floating": _parameters(parameters, [name for name in others if not parameters[name].constant]),
        "constraints": [
            {
                "name": term.name,
                "class": term.pdf.ClassName(),
                "parameters": moved,
                "global_observables": term.observables,
            }
            for term in terms
            if term.channel is None
            and (moved := [n for n in term.parameters if n in structure.pois or not term.variables[n].isConstant()])
        ],
        "notes": list(structure.notes),
    }


def _variable_fields(workspace: Any) -> dict[str, Any]:
    """All that can be said of a workspace whose model is refused."""
    columns = observable_names(workspace)
    parameters = {
        name: Parameter.of(leaf) for name, leaf in by_name(workspace.allVars()).items() if name not in columns
    }
    return {
        key: _parameters(parameters, [name for name, one in parameters.items() if one.constant == constant])
        for key, constant in (("scannable", True), ("floating", False))
    }


def _try_model(model: Model, key: Key, workspace: Any, hypothesis: Hypothesis) -> dict[str, Any]:
    found = _variable_fields(workspace)
    try:
        # A run that fails on the way to its masks must not show the events of those channels.
        if not has_masks(workspace):
            found = _model_fields(model.structure(key))
        first = signal_points(model, set=hypothesis.fixed, required=False)[0]
        hypothesis = replace(hypothesis, fixed=first | dict(hypothesis.fixed))
        with computing():
            evaluator = assemble(model, hypothesis)
            # The hypothesis may set other masks, or choose another workspace.
            found = _model_fields(evaluator.series.structures[0])
            Analysis.of(evaluator, hypothesis)
    except InputError as error:
        found["obstacles"] = [str(error)]
    return found


def inspect(
    model: Any,
    *,
    set: Values = None,
    null: Values = None,
    two_sided: bool = False,
    uncapped: bool = False,
    bins: str = "integrals",
    ensemble: str = "fitted",
) -> Inspection:
    """Describe a model, even one that a run would refuse. It is fitted and checked as in a run; no q is shown.

    Args:
        model: A `Model`, or anything that `load_model` takes. A series is checked at the first point that agrees
            with ``set``.
        set, null, two_sided, uncapped, bins, ensemble: As for `local_significance`.
    """
    hypothesis = Hypothesis.of(SignalPoints(), set, null, two_sided, uncapped, bins, ensemble)
    model = as_model(model)
    key = min(model.sources)
    with quiet():
        workspace, label = model.workspace(key)
        found = _try_model(model, key, workspace, hypothesis)
        # Beside the other channels' events, the total would give away those of a masked one.
        is_blind = has_masks(workspace)
        return Inspection(
            "memory" if workspace is model.sources[key] else label,
            workspace.GetName(),
            [list(each) for each in sorted(model.sources) if each],
            list(model_configs(workspace)),
            [name for name, pdf in top_pdfs(workspace).items() if variables(pdf)],
            [
                {
                    "name": name,
                    "entries": None if is_blind else data.numEntries(),
                    "events": None if is_blind else data.sumEntries(),
                }
                for name, data in datasets(workspace).items()
            ],
            [snapshot.GetName() for snapshot in workspace.getSnapshots()],
            **found,
        )
