"""What is in a workspace, as far as a user needs it to write the next command."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from roosig.engine.layout import Hypothesis, Layout
from roosig.errors import InputError, listing
from roosig.grid import Grid
from roosig.model import Key, Model, open_model
from roosig.workspace.choices import Options, datasets, model_configs
from roosig.workspace.files import Stored, open_workspace
from roosig.workspace.parts import Parameter, Part
from roosig.workspace.session import by_name, components, quiet, variables
from roosig.workspace.structure import Structure

Entry = dict[str, Any]


@dataclass(frozen=True, repr=False)
class Inspection:
    """``obstacles`` are the messages that a run would stop with."""

    source: str
    workspace: str
    series: list[list[float]]
    model_configs: list[str]
    top_pdfs: list[str]
    datasets: list[Entry]
    snapshots: list[str]
    pdf: str | None = None
    data: str | None = None
    channels: list[Entry] = field(default_factory=list)
    pois: list[Entry] = field(default_factory=list)
    scannable: list[Entry] = field(default_factory=list)
    floating: list[Entry] = field(default_factory=list)
    constraints: list[Entry] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    obstacles: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def _sections(self) -> Iterator[tuple[str, list[str]]]:
        def chosen(name: str, used: str | None) -> str:
            return name + " (used)" * (name == used)

        def parameter(entry: Entry) -> str:
            low, high = (
                f"{entry[end]:g}" if entry[end] is not None else sign + "inf"
                for end, sign in (("low", "-"), ("high", ""))
            )
            return f"{entry['name']} = {entry['value']:g}" + f" in [{low}, {high}]" * (low != "-inf" or high != "inf")

        yield (
            "series",
            [listing(("/".join(f"{value:g}" for value in key) for key in self.series), 40)] * bool(self.series),
        )
        yield "ModelConfigs", [listing(self.model_configs)]
        yield "pdfs", [listing(chosen(name, self.pdf) for name in dict.fromkeys([self.pdf, *self.top_pdfs]) if name)]
        yield (
            "datasets",
            [f"{chosen(d['name'], self.data)}: {d['entries']} entries, {d['events']:g} events" for d in self.datasets],
        )
        yield "snapshots", [listing(self.snapshots)] * bool(self.snapshots)
        yield (
            "channels",
            [
                f"{c['name']}: {c['kind']} in {', '.join(c['observables'])}, "
                + f"{c['bins']} bins, " * bool(c["bins"])
                + f"{c['events']:g} events"
                + ", extended" * c["extended"]
                for c in self.channels
            ],
        )
        yield "POIs", list(map(parameter, self.pois))
        yield "can be scanned", list(map(parameter, self.scannable))
        yield "floating", list(map(parameter, self.floating))
        yield (
            "constraints",
            [
                f"{c['name']}: {c['class']} on {listing(c['parameters'], 4)}, "
                f"draws {listing(c['global_observables'], 4)}"
                for c in self.constraints
            ],
        )
        yield "notes", self.notes
        yield "in the way", self.obstacles or ["nothing"]

    def __repr__(self) -> str:
        lines = [f"Workspace {self.workspace} in {self.source}"]
        for label, entries in self._sections():
            shown = (
                entries if len(entries) <= 13 else [*entries[:12], f"and {len(entries) - 12} more (--json lists all)"]
            )
            lines += [f"  {'' if place else label:<15} {entry}" for place, entry in enumerate(shown)]
        return "\n".join(lines)


def _parameters(parameters: dict[str, Parameter], names: list[str]) -> list[Entry]:
    ends = {
        name: [end if np.isfinite(end) else None for end in (parameters[name].low, parameters[name].high)]
        for name in names
    }
    return [
        {"name": name, "value": parameters[name].value, "low": ends[name][0], "high": ends[name][1]} for name in names
    ]


def _channel(part: Part) -> Entry:
    events = part.observed.sum() if part.bins or part.is_count else len(part.observed)
    bins = len(part.observed) if part.bins else None
    return {
        "name": part.name,
        "kind": part.kind,
        "observables": part.observables,
        "bins": bins,
        "events": float(events),
        "extended": part.extended,
    }


def _model_fields(structure: Structure) -> dict[str, Any]:
    parameters, parts = structure.parameters, structure.parts.values()
    modelled = {name for part in parts if part.channel is not None for name in part.parameters}
    others = [name for name in parameters if name not in structure.pois]
    # A constant with a range is the likeliest to be a mass.
    constants = sorted(
        (name for name in others if parameters[name].constant and name in modelled),
        key=lambda name: np.isinf(parameters[name].high),
    )
    return {
        "pdf": structure.pdf_name,
        "data": structure.data_name,
        "channels": [_channel(part) for part in parts if part.channel is not None],
        "pois": _parameters(parameters, list(structure.pois)),
        "scannable": _parameters(parameters, constants),
        "floating": _parameters(parameters, [name for name in others if not parameters[name].constant]),
        "constraints": [
            {
                "name": part.name,
                "class": part.pdf.ClassName(),
                "parameters": moved,
                "global_observables": part.observables,
            }
            for part in parts
            if part.channel is None
            and (moved := [n for n in part.parameters if n in structure.pois or not part.variables[n].isConstant()])
        ],
        "notes": list(structure.notes),
    }


def _variable_fields(workspace: Any) -> dict[str, Any]:
    """All that can be said of a workspace whose model is refused."""
    columns = {name for data in datasets(workspace).values() for name in by_name(data.get())}
    parameters = {
        name: Parameter.of(leaf) for name, leaf in by_name(workspace.allVars()).items() if name not in columns
    }
    return {
        key: _parameters(parameters, [name for name, one in parameters.items() if one.constant == constant])
        for key, constant in (("scannable", True), ("floating", False))
    }


def _try_model(model: Model, key: Key, workspace: Any) -> dict[str, Any]:
    found = _variable_fields(workspace)
    try:
        found = _model_fields(model.structure(key))
        names = model.series_names or tuple(f"key {place}" for place in range(len(key)))
        Layout(model, Hypothesis(dict(zip(names, key, strict=True)), Grid()))
    except InputError as error:
        found["obstacles"] = [str(error)]
    return found


def inspect(model: Any) -> Inspection:
    """Describe a model, a file or a workspace, even one that a run would refuse. A series shows its first."""
    model = model if isinstance(model, Model) else open_model(model, Options())
    key = min(model.sources)
    with quiet():
        source = model.sources[key]
        source = Stored.read(source) if isinstance(source, Path) else source
        workspace = open_workspace(source, model.options.workspace) if isinstance(source, Stored) else source
        pdfs = by_name(workspace.allPdfs())
        inner = {node.GetName() for name, pdf in pdfs.items() for node in components(pdf) if node.GetName() != name}
        return Inspection(
            source.label if isinstance(source, Stored) else "memory",
            workspace.GetName(),
            [list(each) for each in sorted(model.sources) if each],
            list(model_configs(workspace)),
            [name for name, pdf in pdfs.items() if name not in inner and variables(pdf)],
            [
                {"name": name, "entries": data.numEntries(), "events": data.sumEntries()}
                for name, data in datasets(workspace).items()
            ],
            [snapshot.GetName() for snapshot in workspace.getSnapshots()],
            **_try_model(model, key, workspace),
        )
