"""A statistical model: one workspace, or a series of them with one for each point of a scan."""

import json
import os
import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from roosig.basics import inputs
from roosig.basics.errors import InputError
from roosig.model.points import as_column, coordinate
from roosig.roofit.choices import NoData, Options
from roosig.roofit.files import FileContent, open_workspace
from roosig.roofit.libraries import Shipped, libraries_of, load_library
from roosig.roofit.patterns import Key, is_pattern, matching_files
from roosig.roofit.pyhf_json import Patched, Patchset, is_pyhf, read_patch
from roosig.roofit.pyhf_source import PyhfReader, PyhfSource
from roosig.roofit.pyhf_workspace import build_workspace
from roosig.roofit.saved_data import with_data_file
from roosig.roofit.session import class_examples, quiet
from roosig.roofit.structure import Structure, read_structure


class Model:
    """A model with its observed data. Make one with `load_model`; it never changes afterwards."""

    def __init__(self, sources: dict[Key, Any], names: tuple[str, ...], options: Options, libraries: list[str]) -> None:
        self.sources = dict(sources)
        self.series_names = names
        self.options = with_data_file(options)
        # What a result should say if it takes the model's own signal points.
        self.notes: tuple[str, ...] = ()
        self._structures: dict[Key, Structure] = {}
        self._token = uuid.uuid4()
        self._pyhf = PyhfReader(options.measurement)
        self._joined: dict[tuple[Key, ...], Model] = {}
        self.libraries = list(map(load_library, libraries))
        self.paths = [*(source for source in self.sources.values() if isinstance(source, Path)), *self.libraries]
        if self.options.data_file:
            self.paths.append(self.options.data_file.label)

    def starting_at(self, values: Mapping[str, float]) -> "Model":
        """The same model with other stored values, to be read anew."""
        # Copying in the usual way would pack the model as for a worker.
        other = object.__new__(type(self))
        other.__dict__.update(
            self.__dict__, sources=dict(self.sources), _structures={}, _joined={}, _token=uuid.uuid4()
        )
        start = {name: value for name, value in self.options.start.items() if name not in values}
        other.options = replace(self.options, start=start | dict(values))
        return other

    @property
    def is_series(self) -> bool:
        return () not in self.sources

    def content(self, key: Key = ()) -> Any:
        """What a member is made from, once read: a `FileContent`, a `PyhfSource` or a live workspace."""
        if isinstance(source := self.sources[key], Path):
            source = FileContent.read(source)
        self.sources[key] = source = self._pyhf.read(source) or source
        return source

    def workspace(self, key: Key = ()) -> tuple[Any, str]:
        """A member's RooWorkspace, and what messages call it."""
        if isinstance(source := self.content(key), PyhfSource):
            return build_workspace(source.models), source.label
        is_file = isinstance(source, FileContent)
        label = source.label if is_file else f"the workspace {source.GetName()}"
        if self.options.measurement is not None:
            raise InputError(f"--measurement needs a pyhf workspace, and {label} is none. See --model-config.")
        return open_workspace(source, self.options.workspace) if is_file else source, label

    def structure(self, key: Key = ()) -> Structure:
        if key not in self._structures:
            if isinstance(source := self.content(key), PyhfSource):
                source.check(self.options)
            with quiet():
                workspace, label = self.workspace(key)
                structure = read_structure(workspace, self.options, label)
                if isinstance(source, PyhfSource):
                    structure = replace(structure, notes=(*source.notes, *structure.notes))
                self._structures[key] = structure
                if workspace is source and self._own_libraries() is not None:
                    # Workers must see the workspace as it is now, whatever its owner does later.
                    self.sources[key] = FileContent.of(workspace)
        return self._structures[key]

    def joined(self, keys: list[Key]) -> "Model | None":
        """Several members as one workspace, which is far quicker than one for each; None unless all are pyhf's."""
        if len(keys) < 2 or not all(isinstance(self.content(key), PyhfSource) for key in keys):
            return None
        if tuple(keys) not in self._joined:
            members = [self.content(key) for key in keys]
            label = self.options.patchset or f"the series of {members[0].label}"
            self._joined = {tuple(keys): Model({(): PyhfSource.joining(members, label)}, (), self.options, [])}
        return self._joined[tuple(keys)]

    def _own_libraries(self) -> list[str] | None:
        pdfs = (term.pdf for structure in self._structures.values() for term in structure.terms.values())
        return libraries_of((node for pdf in pdfs for node in class_examples(pdf)), self.libraries)

    @property
    def is_portable(self) -> bool:
        """Whether another process can load the model, which needs a library for each class."""
        return self._own_libraries() is not None

    def __reduce__(self) -> tuple[Any, ...]:
        own = self._own_libraries()
        if own is None:
            raise InputError(
                "workers cannot load a class that the model uses. "
                "Name its library with --load-library, or run with one job."
            )
        shipped = [Shipped.of(path) for path in own]
        sources = {key: self.sources[key] for key in self._structures}
        return _unpack, (self._token, sources, self.series_names, self.options, shipped)


# Each job that a worker gets carries its model. The worker keeps the latest, since reading one can take seconds.
_UNPACKED: dict[uuid.UUID, Model] = {}


def _unpack(
    token: uuid.UUID, sources: dict[Key, Any], names: tuple[str, ...], options: Options, shipped: list[Shipped]
) -> Model:
    if token not in _UNPACKED or not sources.keys() <= _UNPACKED[token].sources.keys():
        _UNPACKED.clear()
        _UNPACKED[token] = Model(sources, names, options, [library.unpack() for library in shipped])
    return _UNPACKED[token]


def _name(given: Any, what: str) -> str:
    """Two pdfs can share a name, so an object does not stand for the workspace's."""
    if not isinstance(given, str):
        example = f", such as {given.GetName()!r}" if inputs.is_a(given, "TObject") else ""
        raise InputError(f"{what} takes a name in the workspace{example}, not a {type(given).__name__}.")
    return given


def _optional_name(given: Any, what: str) -> str | None:
    return None if given is None else _name(given, what)


def _variable_names(given: Any, what: str) -> tuple[str, ...]:
    return tuple(inputs.variable_name(entry, what) for entry in inputs.several(given))


def _with_dataset(model: Model, key: Key, data: Any) -> FileContent:
    """A copy of a member's workspace that also holds the caller's dataset, under the name in the model's options."""
    with quiet():
        workspace, label = model.workspace(key)
        if workspace is model.sources[key]:
            workspace = open_workspace(FileContent.of(workspace), None)
        if workspace.Import(data, Rename=model.options.data):
            raise InputError(f"{label} cannot take the dataset {data.GetName()}.")
        return replace(FileContent.of(workspace), label=label)


def _check_source(source: Any) -> Any:
    if isinstance(source, str | os.PathLike):
        return Path(source)
    if _is_spec(source):
        try:
            return FileContent("the pyhf workspace", json.dumps(source, default=lambda array: array.tolist()).encode())
        except (AttributeError, TypeError, ValueError) as error:
            raise InputError(f"the pyhf workspace holds something that JSON cannot: {error}.") from error
    if getattr(source, "__cpp_name__", type(source).__name__) != "RooWorkspace":
        raise InputError(f"a model comes from a path or a RooWorkspace, not from {type(source).__name__}.")
    if not source:
        raise InputError("the RooWorkspace is a null pointer.")
    return source


def _is_spec(source: Any) -> bool:
    """Whether a mapping is a pyhf workspace, and no series."""
    return is_pyhf(source) and isinstance(source.get("channels", []), list)


def _with_patches(sources: dict[Key, Any], options: Options) -> tuple[dict[Key, Any], tuple[str, ...]]:
    """The patched sources, and the names of the coordinates that a whole patchset adds."""
    if not isinstance(background := sources.get(()), Path | FileContent):
        raise InputError("--patchset and --patch need a single pyhf workspace as the background.")
    if options.patchset is None:
        return {(): Patched(background, str(options.patch), read_patch(str(options.patch)))}, ()
    patchset = Patchset.read(options.patchset)
    if options.patch is not None:
        return {(): patchset.on(background, options.patch)}, ()
    return {key: patchset.on(background, name) for key, name in patchset.points.items()}, patchset.names


def _series_keys(given: Iterable[Any]) -> list[Key]:
    """The keys of a mapping. A place in them holds labels if any key has text there."""
    keys = [key if isinstance(key, tuple) else (key,) for key in given]
    if len(set(map(len, keys))) != 1:
        raise InputError("a series needs at least one workspace, and keys of one length.")
    columns = [
        as_column(coordinate(value) if isinstance(value, str) else inputs.number(value, "series key") for value in own)
        for own in zip(*keys, strict=True)
    ]
    keys = [tuple(column[place].item() for column in columns) for place in range(len(keys))]
    if len(set(keys)) < len(keys):
        raise InputError("two keys of the series are the same point.")
    return keys


def open_model(source: Any, options: Options, libraries: Iterable[str] = ()) -> Model:
    """Find a model's sources without reading its workspaces."""
    names, notes, given = tuple[str, ...](), tuple[str, ...](), dict[Key, Any]({(): source})
    if is_pattern(source):
        names, given, notes = matching_files(str(source))
    elif isinstance(source, Mapping) and not _is_spec(source):
        given = dict(zip(_series_keys(source), source.values(), strict=True))
    sources, more_paths = {key: _check_source(entry) for key, entry in given.items()}, []
    if (patches := options.patch if options.patchset is None else options.patchset) is not None:
        more_paths = [patches, *(entry for entry in sources.values() if isinstance(entry, Path))]
        sources, names = _with_patches(sources, options)
    model = Model(sources, names, options, list(libraries))
    model.notes, model.paths = notes, [*model.paths, *more_paths]
    return model


def as_model(source: Any) -> Model:
    """What a verb was given as its model."""
    return source if isinstance(source, Model) else open_model(source, Options())


def load_model(
    source: Any,
    *,
    workspace: str | None = None,
    model_config: str | None = None,
    pdf: str | None = None,
    data: Any = None,
    poi: str | Iterable[str] = (),
    snapshot: str | None = None,
    load_library: str | Iterable[str] = (),
    global_observables: str | Iterable[str] = (),
    constraints: str | Iterable[str] = (),
    ranges: Mapping[str, tuple[float | None, float | None]] | None = None,
    fit_range: str | Iterable[str] | None = None,
    conditional: str | Iterable[str] = (),
    start: inputs.Values = None,
    fix: str | Iterable[str] = (),
    fix_groups: str | Iterable[str] = (),
    free: str | Iterable[str] = (),
    measurement: str | None = None,
    patchset: inputs.PathName | None = None,
    patch: inputs.PathName | None = None,
) -> Model:
    """Make a model, working on a copy of the workspace.

    All but ``source`` are needed only where more than one choice makes sense.

    Args:
        source: A ROOT, HS3 or pyhf file, a live RooWorkspace or pyhf workspace, a pattern such as
            ``"ws_{m}.root"``, or a mapping from scan values or labels to files or workspaces.
        workspace: The workspace's name, if the file has several.
        model_config: The ModelConfig's name.
        pdf: The pdf's name, in place of the ModelConfig's.
        data: The observed dataset: its name, a RooAbsData that need not be in the workspace, or
            ``"FILE.root:NAME"`` for one in another file, such as a toy that Combine has saved.
        poi: The parameters of interest.
        snapshot: The name of a snapshot to load first.
        load_library: The libraries of your own pdf classes.
        global_observables: Those that the workspace does not list.
        constraints: The names of constraints outside the pdf.
        ranges: New ranges of variables, as ``(low, high)``. An end that is None is open.
        fit_range: The named ranges to fit, or ``"full"``.
        conditional: Observables that the pdf takes as given, beyond those that the workspace lists.
        start: Values in the place of the stored ones. A parameter that floats still does.
        fix: Parameters to hold at their values: names, patterns such as ``"jes_*"``, or ``"rgx{...}"``.
        fix_groups: Nuisance groups of Combine to hold; ``"^NAME"`` stands for all outside one.
        free: Constant parameters that are to float, written as for ``fix``.
        measurement: The name of a pyhf workspace's measurement; by default the first.
        patchset: The file of a pyhf patchset, whose patches become the model's signal points.
        patch: The name of one of those patches, or without a patchset the file of a JSON patch.
    """
    is_dataset = inputs.is_a(data, "RooAbsData")
    options = Options(
        _optional_name(workspace, "workspace"),
        _optional_name(model_config, "model_config"),
        _optional_name(pdf, "pdf"),
        f"{data.GetName()}_given" if is_dataset else _optional_name(data, "data"),
        _variable_names(poi, "poi"),
        _optional_name(snapshot, "snapshot"),
        _variable_names(global_observables, "global_observables"),
        tuple(_name(entry, "constraints") for entry in inputs.several(constraints)),
        inputs.ranges(ranges),
        ",".join(_name(entry, "fit_range") for entry in inputs.several(fit_range)) or None,
        conditional=_variable_names(conditional, "conditional"),
        start=inputs.values(start, "--start"),
        fix=_variable_names(fix, "fix"),
        fix_groups=tuple(_name(entry, "fix_groups") for entry in inputs.several(fix_groups)),
        free=_variable_names(free, "free"),
        measurement=_optional_name(measurement, "measurement"),
        patchset=None if patchset is None else str(inputs.path_of(patchset, "patchset")),
        patch=None if patch is None else str(inputs.path_of(patch, "patch")),
    )
    libraries = [str(inputs.path_of(entry, "load_library")) for entry in inputs.several(load_library)]
    model = open_model(source, options, libraries)
    if is_dataset:
        model.sources = {key: _with_dataset(model, key, data) for key in model.sources}
        model.options = replace(options, workspace=None, measurement=None)
    if not model.series_names:
        # Only a verb knows whether it needs the data.
        with suppress(NoData):
            for key in model.sources:
                model.structure(key)
    return model
