"""An experiment's own classes: loading their libraries here and in worker processes."""

import atexit
import shutil
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from roosig.basics.errors import InputError
from roosig.roofit.session import FOUND_LIBRARIES, root, skip_headers

# Libraries that are tried, on ROOT's library path, when a file needs classes that ROOT lacks.
WELL_KNOWN = ("libHiggsAnalysisCombinedLimit",)


def load_library(name: str) -> str:
    """Load a shared library by path, or by name from ROOT's library path. Return its path."""
    system = root().gSystem
    given = str(Path(name).resolve()) if Path(name).is_file() else name
    path = system.DynamicPathName(given, True)
    if not path:
        raise InputError(f"no library {name!r}, as a file or on the library path (--load-library).")
    if system.Load(path) < 0:
        raise InputError(f"ROOT cannot load the library {path}. Was it built with this ROOT?")
    return str(path)


def load_well_known() -> bool:
    """Load Combine's library if it is on the library path. Return whether that has added one."""
    paths = (root().gSystem.DynamicPathName(name, True) for name in WELL_KNOWN)
    added = [load_library(str(path)) for path in paths if path and str(path) not in FOUND_LIBRARIES]
    FOUND_LIBRARIES.extend(added)
    skip_headers()
    return bool(added)


def has_well_known() -> bool:
    """Whether ROOT has loaded Combine's library, as it does by itself where that has a rootmap."""
    return any(name in root().gSystem.GetLibraries() for name in WELL_KNOWN)


def libraries_of(nodes: Iterable[Any], named: list[str]) -> list[str] | None:
    """The libraries outside ROOT that define these objects; None if a class may have no library.

    ROOT knows the library of a class only from a rootmap. Without one, those that the user named must do.
    """
    own = Path(str(root().TROOT.GetLibDir())).resolve()
    named = [*named, *FOUND_LIBRARIES]
    paths = list(named)
    for name in sorted({node.ClassName() for node in nodes}):
        libraries = (root().TClass.GetClass(name).GetSharedLibs() or "").split()
        path = libraries and root().gSystem.DynamicPathName(libraries[0], True)
        if not path or Path(path).suffix not in (".so", ".dylib"):
            if not named:
                return None
        elif Path(path).resolve().parent != own:
            paths.append(str(path))
    return list(dict.fromkeys(paths))


@dataclass(frozen=True)
class Shipped:
    """A library and its dictionary, for a worker that may not see the same files."""

    path: Path
    files: dict[str, bytes]

    @classmethod
    def of(cls, path: str) -> "Shipped":
        library = Path(path)
        files = [library, *library.parent.glob("*_rdict.pcm")]
        own = (file for file in files if library.stem.removeprefix("lib") in file.name)
        return cls(library, {file.name: file.read_bytes() for file in own})

    def unpack(self) -> str:
        if self.path.is_file():
            return str(self.path)
        folder = Path(tempfile.mkdtemp(prefix="roosig"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        for name, content in self.files.items():
            (folder / name).write_bytes(content)
        return str(folder / self.path.name)
