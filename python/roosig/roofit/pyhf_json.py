"""Validating and patching pyhf's JSON, with pyhf itself."""

import copy
import textwrap
import warnings
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from roosig.basics.errors import InputError, listing, not_found
from roosig.model.points import as_column, coordinate, point_text
from roosig.roofit.files import FileContent
from roosig.roofit.patterns import Key

# A workspace in pyhf's format, as the json module reads it.
Spec = dict[str, Any]
# A validator's message quotes the whole object that it refuses.
LONGEST_MESSAGE = 160


@cache
def _pyhf() -> Any:
    try:
        import pyhf
    except ImportError as error:
        raise InputError(
            f"pyhf JSON needs pyhf ({error}). Install roosig with its extra: pip install '.[pyhf]'."
        ) from error
    return pyhf


def is_pyhf(document: Any) -> bool:
    """Whether a JSON document is meant as a pyhf workspace, valid or not."""
    has_section = isinstance(document, dict) and not document.keys().isdisjoint(("channels", "measurements"))
    return has_section and "distributions" not in document


def _fault(document: Any, schema: str) -> str | None:
    """Where and why a document breaks one of pyhf's schemas."""
    pyhf = _pyhf()
    try:
        with warnings.catch_warnings():
            # pyhf uses a part of jsonschema that is deprecated.
            warnings.simplefilter("ignore", DeprecationWarning)
            pyhf.schema.validate(document, schema)
    except pyhf.exceptions.InvalidSpecification as error:
        path, message = "/".join(map(str, error.parent.absolute_path)), error.parent.message
        if error.parent.validator == "anyOf" and isinstance(found := error.parent.instance, dict):
            message = (
                f"the modifier {found.get('name')!r} of type {found.get('type')!r} has an unknown type or bad data"
            )
        return f"at /{path}, {textwrap.shorten(message, LONGEST_MESSAGE)}"
    return None


class Validator:
    """pyhf takes a second for each megabyte, but a workspace repeats a few forms, of which it is shown one each."""

    def __init__(self) -> None:
        self._passed: set[Any] = set()
        # By identity, since patched workspaces share most samples. Holding a sample keeps its id from being reused.
        self._samples: dict[int, tuple[Any, Any]] = {}

    def _form(self, node: Any) -> Any:
        """All that the schema looks at: the keys, the types, and the few texts that it prescribes."""
        if isinstance(node, list):
            return frozenset(map(self._form, node))
        if not isinstance(node, dict):
            return type(node)
        if id(node) in self._samples:
            return self._samples[id(node)][1]
        texts = str(node.get("type")), str(node.get("version")), node.get("name") == "lumi"
        form = (*texts, *zip(node, map(self._form, node.values()), strict=True))
        if "modifiers" in node:
            self._samples[id(node)] = node, form
        return form

    def _thinned(self, node: Any) -> Any:
        if isinstance(node, list):
            return list(map(self._thinned, {self._form(entry): entry for entry in node}.values()))
        return {key: self._thinned(value) for key, value in node.items()} if isinstance(node, dict) else node

    def check(self, spec: Any, label: str) -> None:
        if isinstance(spec, dict) and spec.get("observations", []) == []:
            # The schema demands observations, which a blind analysis has yet to make.
            spec = spec | {"observations": [{"name": "", "data": [0]}]}
        if (form := self._form(spec)) not in self._passed and _fault(self._thinned(spec), "workspace.json"):
            raise InputError(f"{label} is not a valid pyhf workspace: {_fault(spec, 'workspace.json')}.")
        self._passed.add(form)


class _Shared(dict[str, Any]):
    """A patch's value, which need not be copied, since `patched` changes nothing in place."""

    def __deepcopy__(self, memo: Any) -> "_Shared":
        return self


def _own_path(document: Any, pointer: Any) -> Any:
    """A copy of the containers that lead to a JSON pointer's target. All else is shared."""
    node = document = copy.copy(document)
    for part in pointer.parts[:-1]:
        place = pointer.get_part(node, part)
        node[place] = copy.copy(node[place])
        node = node[place]
    return document


def patched(spec: Spec, operations: list[Any], label: str) -> Spec:
    """Apply a JSON patch, without the copy of the whole workspace that would take most of the time."""
    _pyhf()
    import jsonpatch
    import jsonpointer

    for operation in operations:
        try:
            for path in (operation[key] for key in ("path", "from") if key in operation):
                spec = _own_path(spec, jsonpointer.JsonPointer(path))
            shared = {"value": _Shared(operation["value"])} if isinstance(operation.get("value"), dict) else {}
            spec = jsonpatch.JsonPatch([operation | shared]).apply(spec, in_place=True)
        except (jsonpatch.JsonPatchException, jsonpointer.JsonPointerException, LookupError, TypeError) as error:
            raise InputError(f"{label}: the patch cannot {operation['op']} {operation['path']}.") from error
    return spec


def read_patch(path: str) -> list[Any]:
    """The operations of a file that holds a single JSON patch."""
    if not Path(path).is_file():
        raise InputError(f"--patch {path} is no file. To choose a patch by its name, give --patchset too.")
    operations = FileContent.read(Path(path)).json("JSON patch")
    if fault := _fault(operations, "jsonpatch.json"):
        hint = " Give it with --patchset." * (isinstance(operations, dict) and "patches" in operations)
        raise InputError(f"{path} is not a JSON patch: {fault}.{hint}")
    return list(operations)


@dataclass(frozen=True, eq=False)
class Patchset:
    """The signal points of a patchset.

    Attributes:
        names: Those of the coordinates, which pyhf calls labels.
        points: The name of the patch at each point.
        operations: Each patch, by its name.
        digests: Of the background workspace, by their algorithm.
    """

    label: str
    names: tuple[str, ...]
    points: dict[Key, str]
    operations: dict[str, list[Any]]
    digests: dict[str, str]

    @classmethod
    def read(cls, path: str) -> "Patchset":
        document = FileContent.read(Path(path)).json("pyhf patchset")
        if fault := _fault(document, "patchset.json"):
            raise InputError(f"{path} is not a valid pyhf patchset: {fault}.")
        names, entries = tuple(document["metadata"]["labels"]), [patch["metadata"] for patch in document["patches"]]
        if len(set(names)) < len(names):
            raise InputError(f"{path} has a label twice: {listing(names)}.")
        operations = {}
        for entry, patch in zip(entries, document["patches"], strict=True):
            if len(entry["values"]) != len(names):
                raise InputError(f"the patch {entry['name']} of {path} needs one value for each of {listing(names)}.")
            if entry["name"] in operations:
                raise InputError(f"{path} has two patches named {entry['name']}.")
            operations[entry["name"]] = patch["patch"]
        columns = [as_column(coordinate(entry["values"][place]) for entry in entries) for place in range(len(names))]
        points: dict[Key, str] = {}
        for name, key in zip(operations, zip(*(column.tolist() for column in columns), strict=True), strict=True):
            if (first := points.setdefault(key, name)) != name:
                raise InputError(
                    f"{path} repeats the point {point_text(names, key)}, in the patches {first} and {name}."
                )
        return cls(path, names, dict(sorted(points.items())), operations, document["metadata"]["digests"])

    def verify(self, spec: Spec, label: str) -> None:
        """A patch addresses channels and samples by their places, so on another workspace it means something else."""
        for algorithm, digest in self.digests.items():
            if _pyhf().utils.digest(spec, algorithm) != digest.lower():
                raise InputError(
                    f"{self.label} does not belong to {label}: it was made for another {algorithm} digest."
                )

    def on(self, background: Path | FileContent, name: str) -> "Patched":
        if name not in self.operations:
            raise not_found("patch", name, self.operations, self.label)
        return Patched(background, name, self.operations[name], self)


@dataclass(frozen=True, eq=False)
class Patched:
    """A background file with one patch, which may be from a patchset."""

    background: Path | FileContent
    name: str
    operations: list[Any]
    patchset: Patchset | None = None
