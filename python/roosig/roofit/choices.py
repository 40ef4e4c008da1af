"""Which ModelConfig, pdf, dataset and POIs of a workspace are meant."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from roosig.basics.errors import InputError, listing, not_found
from roosig.roofit.files import FileContent
from roosig.roofit.session import by_name, entries, inheriting, loops, root, variables

BACKGROUND_ONLY = re.compile(r"b_?only|bkg|background|null|^b_?model|_b$|h_?0$", re.IGNORECASE)
SIMULATED = re.compile(r"asimov|toy|pseudo|expected", re.IGNORECASE)
OBSERVED = re.compile(r"obs|^(comb(ined)?)?_?data$", re.IGNORECASE)


@dataclass(frozen=True)
class Options:
    """What the user said about the workspace; see `roosig.load_model`."""

    workspace: str | None = None
    model_config: str | None = None
    pdf: str | None = None
    data: str | None = None
    poi: tuple[str, ...] = ()
    snapshot: str | None = None
    global_observables: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    fit_range: str | None = None
    conditional: tuple[str, ...] = ()
    start: Mapping[str, float] = field(default_factory=dict)
    fix: tuple[str, ...] = ()
    fix_groups: tuple[str, ...] = ()
    free: tuple[str, ...] = ()
    measurement: str | None = None
    patchset: str | None = None
    patch: str | None = None
    # The file that ``data`` names, as in ``toys.root:toys/toy_1``; see `roosig.roofit.saved_data.with_data_file`.
    data_file: FileContent | None = None
    # For --prefit: makes a dataset from the workspace, the pdf, and the ModelConfig and stored dataset if they exist.
    stand_in: Callable[[Any, Any, Any, Any], Any] | None = None


class NoData(InputError):
    """The workspace has no dataset, which only --prefit can do without."""


@dataclass(frozen=True)
class Choice:
    pdf: Any
    data: Any
    pois: tuple[str, ...]
    nuisances: frozenset[str]
    global_observables: frozenset[str]
    external_constraints: list[Any]
    stored_nulls: dict[str, tuple[str, float]]
    conditional: frozenset[str]


def _contents(workspace: Any, base_class: str) -> dict[str, Any]:
    found = root().TObjArray()
    loops().contents(workspace, found)
    return {thing.GetName(): thing for thing in entries(found) if thing.InheritsFrom(base_class)}


def model_configs(workspace: Any) -> dict[str, Any]:
    return _contents(workspace, "RooStats::ModelConfig")


def datasets(workspace: Any) -> dict[str, Any]:
    return _contents(workspace, "RooAbsData")


def top_pdfs(workspace: Any) -> dict[str, Any]:
    """The pdfs that are part of no other."""
    known = by_name(workspace.allPdfs())
    inner = {
        part.GetName() for name, pdf in known.items() for part in inheriting(pdf, "RooAbsPdf") if part.GetName() != name
    }
    return {name: pdf for name, pdf in known.items() if name not in inner}


def observable_names(workspace: Any) -> set[str]:
    return {name for data in datasets(workspace).values() for name in by_name(data.get())}


def pick(kind: str, name: str, known: Mapping[str, Any], where: str) -> Any:
    if name not in known:
        raise not_found(kind, name, known, where)
    return known[name]


def _narrow(candidates: dict[str, Any], *preferences: Callable[[str], object]) -> dict[str, Any]:
    """Apply each preference that leaves a candidate."""
    for prefer in preferences:
        candidates = {name: thing for name, thing in candidates.items() if prefer(name)} or candidates
    return candidates


def _only(kind: str, option: str, left: dict[str, Any], known: Mapping[str, Any], notes: list[str]) -> Any:
    if len(left) > 1:
        raise InputError(f"more than one {kind} could be meant: {listing(left)}. Choose with {option}.")
    ((name, chosen),) = left.items()
    if len(known) > 1:
        notes.append(f"Chose the {kind} {name} among {listing(known, 6)} ({option}).")
    return chosen


def _config(workspace: Any, options: Options, where: str, notes: list[str]) -> Any:
    known = model_configs(workspace)
    if options.model_config:
        return pick("ModelConfig", options.model_config, known, where)
    if not known:
        return None

    def pdf_name(name: str) -> str | None:
        return known[name].GetPdf().GetName() if known[name].GetPdf() else None

    def has_signal(name: str) -> bool:
        pois = options.poi or by_name(known[name].GetParametersOfInterest())
        return bool(pdf_name(name)) and not variables(known[name].GetPdf()).keys().isdisjoint(pois)

    left = _narrow(
        known,
        lambda name: pdf_name(name) == options.pdf,
        has_signal,
        lambda name: options.data and options.data in name,
        lambda name: not SIMULATED.search(name),
        lambda name: not BACKGROUND_ONLY.search(name),
    )
    meanings = {
        (pdf_name(name), *by_name(config.GetParametersOfInterest()), *by_name(config.GetGlobalObservables()))
        for name, config in left.items()
    }
    if len(meanings) == 1:
        left = dict([next(iter(left.items()))])
    # One that describes no signal was no choice.
    rivals = {
        name: known[name] for name in known if name in left or (has_signal(name) and not BACKGROUND_ONLY.search(name))
    }
    return _only("ModelConfig", "--model-config", left, rivals, notes)


def _pdf(workspace: Any, config: Any, options: Options, where: str, notes: list[str]) -> Any:
    if not options.pdf and config and config.GetPdf():
        return config.GetPdf()
    if options.pdf:
        return pick("pdf", options.pdf, by_name(workspace.allPdfs()), where)
    if not (known := top_pdfs(workspace)):
        raise InputError(f"{where} holds no pdf.")
    columns = observable_names(workspace)
    left = _narrow(
        known,
        lambda name: columns & variables(known[name]).keys(),
        lambda name: options.poi and variables(known[name]).keys() >= set(options.poi),
    )
    return _only("pdf", "--pdf", left, known, notes)


def _data(workspace: Any, pdf: Any, options: Options, where: str, notes: list[str]) -> Any:
    known = datasets(workspace)
    if options.data:
        return pick("dataset", options.data, known, where)
    if not known:
        raise NoData(
            f"{where} holds no dataset. Import the observed data into it, or use --prefit for expected results."
        )
    used = variables(pdf).keys()
    overlap = {name: len(used & by_name(data.get()).keys()) for name, data in known.items()}
    left = _narrow(
        known,
        lambda name: overlap[name] == max(overlap.values()),
        lambda name: not SIMULATED.search(name),
        OBSERVED.search,
    )
    return _only("dataset", "--data", left, known, notes)


def _stored_nulls(workspace: Any) -> dict[str, tuple[str, float]]:
    """Each parameter that the snapshot of a background-only ModelConfig sets, with that config and the value."""
    found: dict[str, tuple[str, float]] = {}
    for name, config in model_configs(workspace).items():
        if BACKGROUND_ONLY.search(name) and config.GetPdf() and (stored := loops().snapshot_name(config)):
            used = variables(config.GetPdf())
            values = by_name(workspace.getSnapshot(stored)).items()
            found |= {key: (name, leaf.getVal()) for key, leaf in values if key in used and not leaf.isCategory()}
    return found


def choose(workspace: Any, options: Options, where: str, notes: list[str], data: Any = None) -> Choice:
    """Follow the options, then the ModelConfig, then the only choice that makes sense. ``data`` may be given."""
    config = _config(workspace, options, where, notes)
    pdf = _pdf(workspace, config, options, where, notes)
    if data is None and (options.data or datasets(workspace) or not options.stand_in):
        data = _data(workspace, pdf, options, where, [] if options.stand_in else notes)
    if options.stand_in:
        data = options.stand_in(workspace, pdf, config, data)

    def listed(getter: str) -> dict[str, Any]:
        return by_name(getattr(config, getter)()) if config else {}

    used = variables(pdf)
    for name in options.poi:
        pick("parameter", name, used, f"the pdf {pdf.GetName()}")
    for name in options.global_observables:
        pick("variable", name, by_name(workspace.allVars()), where)
    for name in options.conditional:
        pick("observable", name, {key: key for key in by_name(data.get()) if key in used}, f"the pdf {pdf.GetName()}")
    conditional = (listed("GetConditionalObservables").keys() | set(options.conditional)) & used.keys()
    auxiliary = {*listed("GetGlobalObservables"), *options.global_observables, *by_name(data.getGlobalObservables())}
    if absent := (listed("GetObservables").keys() & used.keys() | conditional) - by_name(data.get()).keys() - auxiliary:
        raise InputError(f"the dataset {data.GetName()} lacks the observables {listing(absent)}. Choose with --data.")
    external = listed("GetExternalConstraints")
    external |= {name: pick("pdf", name, by_name(workspace.allPdfs()), where) for name in options.constraints}
    return Choice(
        pdf,
        data,
        tuple(dict.fromkeys(options.poi)) or tuple(name for name in listed("GetParametersOfInterest") if name in used),
        frozenset(listed("GetNuisanceParameters")),
        frozenset(auxiliary),
        list(external.values()),
        _stored_nulls(workspace),
        frozenset(conditional),
    )
