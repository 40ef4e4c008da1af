"""Getting a RooWorkspace out of the bytes of a file, without letting ROOT die on them."""

import json
import math
import struct
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from roosig.basics.errors import InputError, listing, not_found
from roosig.roofit.libraries import has_well_known, load_well_known
from roosig.roofit.session import entries, loops, owned, root

# ROOT adds this to its version in the header of a file with 64-bit offsets.
LARGE_FILE = 1_000_000


@dataclass(frozen=True)
class FileContent:
    """A file's content, which worker processes open without a shared file system."""

    label: str
    content: bytes

    @classmethod
    def read(cls, path: Path) -> "FileContent":
        if not path.exists() and path.parent.is_dir():
            files = (entry.name for entry in path.parent.iterdir() if entry.suffix in (".root", ".json"))
            raise not_found("file", path.name, files, f"the folder {path.parent}")
        try:
            return cls(str(path), path.read_bytes())
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}.") from error

    @property
    def is_root(self) -> bool:
        return self.content.startswith(b"root")

    def json(self, what: str | None = None) -> Any:
        """The document, which is to be ``what``, or else any workspace."""
        try:
            return json.loads(self.content)
        except (ValueError, RecursionError) as error:
            wrong = f"not a valid {what}: its JSON is malformed" if what else "neither a ROOT file nor valid JSON"
            raise InputError(f"{self.label} is {wrong} ({error}).") from error

    @classmethod
    def of(cls, workspace: Any) -> "FileContent":
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "workspace.root")
            file = root().TFile(str(path), "RECREATE", "", 0)
            file.WriteTObject(workspace)
            file.Close()
            return cls(f"workspace {workspace.GetName()}", path.read_bytes())


def _check_header(stored: FileContent) -> None:
    """ROOT follows the offsets in a file's header without looking where they lead."""
    header, size = stored.content[:64].ljust(64, b"\x7f"), len(stored.content)
    (version,) = struct.unpack_from(">i", header, 4)
    layout = ">iqqiii5xqi" if version > LARGE_FILE else ">iiiiii5xii"
    _, end, *others = struct.unpack_from(layout, header, 8)
    if size >= end and not all(0 <= offset <= size for offset in others):
        raise InputError(f"{stored.label} is damaged: its header points outside the file.")
    if size < end:
        raise InputError(f"{stored.label} is truncated: it ends after {len(stored.content):,} bytes. Copy it again.")


def _check_classes(file: Any, label: str) -> None:
    """Reading a RooFit object whose class has no dictionary kills the process."""
    infos = root().TObjArray()
    if not loops().unknown_classes(file, infos):
        raise InputError(f"{label} is damaged: its class descriptions cannot be read.")
    unknown = {
        info.GetName(): [element.GetName() for element in entries(info.GetElements()) if element.IsBase()]
        for info in map(owned, entries(infos))
    }

    def is_roofit(name: str) -> bool:
        if name in unknown:
            return any(map(is_roofit, unknown[name]))
        known = root().TClass.GetClass(name)
        return bool(known) and bool(known.InheritsFrom("RooAbsArg"))

    missing = sorted(filter(is_roofit, unknown))
    if (missing or has_well_known()) and load_well_known():
        return _check_classes(file, label)
    if missing:
        raise InputError(
            f"{label} needs classes that this ROOT lacks: {listing(missing, 30)}. "
            "Name the library that defines them with --load-library, or for Combine's classes set up Combine first."
        )


def open_file(stored: FileContent) -> Any:
    if not stored.is_root:
        raise InputError(f"{stored.label} is not a ROOT file.")
    _check_header(stored)
    file = owned(loops().open(np.frombuffer(stored.content, np.uint8).ctypes.data, len(stored.content)))
    if file.IsZombie():
        raise InputError(f"{stored.label} is damaged: ROOT cannot open it.")
    _check_classes(file, stored.label)
    return file


def keys_of(directory: Any, base_class: str, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The path and newest key of each object of a class, in this directory and below."""
    for name in dict.fromkeys(key.GetName() for key in entries(directory.GetListOfKeys())):
        key = directory.GetKey(name)
        known = root().TClass.GetClass(key.GetClassName())
        if known and known.InheritsFrom("TDirectory"):
            yield from keys_of(key.ReadObj(), base_class, f"{prefix}{name}/")
        elif known and known.InheritsFrom(base_class):
            yield prefix + name, key


def _check_numbers(node: Any, where: str, is_number: bool = False) -> None:
    """ROOT's importer stops at a value that is no number without saying where it is."""
    if isinstance(node, dict):
        for key, value in node.items():
            _check_numbers(
                value, f"{where}/{key}", key in ("contents", "errors", "edges", "nbins", "value", "min", "max")
            )
    elif isinstance(node, list):
        for index, value in enumerate(node):
            _check_numbers(value, f"{where}/{index}", is_number)
    elif is_number and not (isinstance(node, int | float) and math.isfinite(node)):
        raise InputError(f"{where} is {json.dumps(node)}, where HS3 needs a finite number.")


def _import_hs3(stored: FileContent) -> Any:
    document = stored.json()
    if isinstance(document, dict) and "patches" in document:
        raise InputError(f"{stored.label} is a patchset. Give it with --patchset, after its background file.")
    if not isinstance(document, dict) or "distributions" not in document:
        raise InputError(f"{stored.label} is JSON but not HS3 or pyhf: it has no 'distributions' and no 'channels'.")
    for section in ("distributions", "data", "parameter_points"):
        _check_numbers(document.get(section), f"{stored.label}: {section}")
    workspace = root().RooWorkspace("hs3")
    if not root().RooJSONFactoryWSTool(workspace).importJSONfromString(json.dumps(document)):
        raise InputError(f"ROOT's HS3 importer rejects {stored.label}.")
    return workspace


def open_workspace(stored: FileContent, name: str | None) -> Any:
    """Return the named workspace of a ROOT or HS3 file, or its only one."""
    if not stored.is_root:
        return _import_hs3(stored)
    file = open_file(stored)
    keys = dict(keys_of(file, "RooWorkspace"))
    if name is not None and name not in keys:
        raise not_found("workspace", name, keys, stored.label)
    if not keys:
        held = listing(key.GetName() for key in file.GetListOfKeys())
        raise InputError(f"{stored.label} holds no RooWorkspace. It has: {held}.")
    if name is None and len(keys) > 1:
        raise InputError(f"{stored.label} holds several workspaces: {listing(keys)}. Choose with --workspace.")
    workspace = loops().read_workspace(keys[name or next(iter(keys))])
    if not workspace:
        raise InputError(f"{stored.label} is damaged: ROOT cannot read its workspace.")
    if not owned(workspace).components().size():
        version = file.GetVersion() % LARGE_FILE
        raise InputError(
            f"the workspace in {stored.label} loads empty. ROOT {version // 10000}.{version // 100 % 100:02d} "
            "wrote it; if it is not really empty, open it in a ROOT that can read it and save it again."
        )
    return workspace
