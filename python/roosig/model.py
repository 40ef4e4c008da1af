"""A statistical model: one workspace, or a series of them with one for each point of a scan."""

import glob
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from roosig.errors import InputError
from roosig.grid import number
from roosig.workspace.choices import Options
from roosig.workspace.files import Stored, open_workspace
from roosig.workspace.libraries import Shipped, libraries_of, load_library
from roosig.workspace.session import components, quiet
from roosig.workspace.structure import Structure, read_structure

Key = tuple[float, ...]
PLACEHOLDER = re.compile(r"\{((?:[^{}]|\{[^{}]*\})+)\}")
NUMBER = r"([-+]?\d+(?:[.p]\d+)?(?:[eE][-+]?\d+)?)"


def _matching_files(pattern: str) -> tuple[tuple[str, ...], dict[Key, Any]]:
    """The placeholders of ``ws_{m}.root``, and the files by the numbers in their names."""
    pieces = PLACEHOLDER.split(pattern)
    literals, names = pieces[::2], pieces[1::2]
    shape = re.compile(NUMBER.join(map(re.escape, literals)))
    files: dict[Key, Any] = {}
    for path in sorted(glob.glob("*".join(map(glob.escape, literals)))):
        if found := shape.fullmatch(path):
            values = {(name, float(text.replace("p", "."))) for name, text in zip(names, found.groups(), strict=True)}
            if len(values) == len(set(names)):
                key = tuple(dict(values)[name] for name in dict.fromkeys(names))
                if files.setdefault(key, path) != path:
                    raise InputError(f"{files[key]} and {path} are the same point of {pattern}.")
    if not files:
        raise InputError(f"no file matches {pattern}.")
    return tuple(dict.fromkeys(names)), files


class Model:
    """A model with its observed data. Make one with `load_model`; it never changes afterwards."""

    def __init__(self, sources: dict[Key, Any], names: tuple[str, ...], options: Options, libraries: list[str]) -> None:
        self.sources = {
            key: Path(source) if isinstance(source, str | os.PathLike) else source for key, source in sources.items()
        }
        self.series_names = names
        self.options = options
        self._structures: dict[Key, Structure] = {}
        self.libraries = list(map(load_library, libraries))
        self.paths = [*(source for source in self.sources.values() if isinstance(source, Path)), *self.libraries]

    @property
    def is_series(self) -> bool:
        return () not in self.sources

    def structure(self, key: Key = ()) -> Structure:
        if key not in self._structures:
            source = self.sources[key]
            with quiet():
                if isinstance(source, Path):
                    source = self.sources[key] = Stored.read(source)
                if isinstance(source, Stored):
                    workspace, label = open_workspace(source, self.options.workspace), source.label
                else:
                    workspace, label = source, f"the workspace {source.GetName()}"
                self._structures[key] = read_structure(workspace, self.options, label)
                if workspace is source and self._own_libraries() is not None:
                    # Workers must see the workspace as it is now, whatever its owner does later.
                    self.sources[key] = Stored.of(workspace)
        return self._structures[key]

    def _own_libraries(self) -> list[str] | None:
        pdfs = (part.pdf for structure in self._structures.values() for part in structure.parts.values())
        return libraries_of((node for pdf in pdfs for node in components(pdf)), self.libraries)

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
        return _unpack, ({key: self.sources[key] for key in self._structures}, self.series_names, self.options, shipped)


def _unpack(sources: dict[Key, Any], names: tuple[str, ...], options: Options, shipped: list[Shipped]) -> Model:
    return Model(sources, names, options, [library.unpack() for library in shipped])


def _several(given: Any) -> tuple[str, ...]:
    return (str(given),) if isinstance(given, str | os.PathLike) else tuple(map(str, given or ()))


def _check_source(source: Any) -> Any:
    if (
        isinstance(source, str | os.PathLike)
        or getattr(source, "__cpp_name__", type(source).__name__) == "RooWorkspace"
    ):
        if not isinstance(source, str | os.PathLike) and not source:
            raise InputError("the RooWorkspace is a null pointer.")
        return source
    raise InputError(f"a model comes from a path or a RooWorkspace, not from {type(source).__name__}.")


def _series_key(given: Any) -> Key:
    return tuple(number(value, "series key") for value in (given if isinstance(given, tuple) else (given,)))


def open_model(source: Any, options: Options, libraries: Iterable[str] = ()) -> Model:
    """Find a model's sources without reading them."""
    names: tuple[str, ...] = ()
    if isinstance(source, Mapping):
        sources = {_series_key(key): _check_source(entry) for key, entry in source.items()}
        if len({len(key) for key in sources}) != 1:
            raise InputError("a series needs at least one workspace, and keys of one length.")
    elif isinstance(source, str | os.PathLike) and PLACEHOLDER.search(str(source)) and not Path(source).exists():
        names, sources = _matching_files(str(source))
    else:
        sources = {(): _check_source(source)}
    return Model(sources, names, options, list(libraries))


def load_model(
    source: Any,
    *,
    workspace: str | None = None,
    model_config: str | None = None,
    pdf: str | None = None,
    data: str | None = None,
    poi: str | Iterable[str] = (),
    snapshot: str | None = None,
    load_library: str | Iterable[str] = (),
    global_observables: str | Iterable[str] = (),
    constraints: str | Iterable[str] = (),
    ranges: Mapping[str, tuple[float, float]] | None = None,
    fit_range: str | None = None,
) -> Model:
    """Make a model, working on a copy of the workspace.

    ``source`` is a ROOT or HS3 file, a live RooWorkspace, a pattern such as ``"ws_{m}.root"``, or
    a mapping from scan values to files or workspaces. The other arguments name objects in the
    workspace, and are needed only where more than one choice makes sense.
    """
    options = Options(
        workspace,
        model_config,
        pdf,
        data,
        _several(poi),
        snapshot,
        _several(global_observables),
        _several(constraints),
        dict(ranges or {}),
        fit_range,
    )
    model = open_model(source, options, _several(load_library))
    if not model.series_names:
        for key in model.sources:
            model.structure(key)
    return model
