"""Starting ROOT, and leaving its global state as it was found."""

import math
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from roosig.basics.arrays import Array
from roosig.basics.errors import InputError

# Older versions of RooFit store an infinite limit as 1e30.
LARGEST_LIMIT = 1e29
# The libraries that roosig has loaded unasked. It needs none of their headers, which take ROOT a second to parse.
FOUND_LIBRARIES: list[str] = []
# The guard of each `quiet` that is under way, and the setting that `skip_headers` has replaced, if any.
_GUARDS, _HEADERS_WERE_PARSED = list[Any](), list[int]()


@cache
def root() -> Any:
    """Import ROOT and compile the loops, on first use."""
    try:
        with warnings.catch_warnings():
            # The wheel announces its alpha status on every import.
            warnings.simplefilter("ignore")
            import ROOT
    except ImportError as error:
        raise InputError(
            f"this needs ROOT with PyROOT ({error}). Set up your experiment's ROOT, "
            "or install roosig with its extra: pip install '.[root]'."
        ) from error
    # Left to itself, the interpreter searches all of ROOT's libraries for each symbol that the loops need.
    ROOT.gSystem.Load("libRooStats")
    ROOT.gSystem.Load("libMinuit2")
    sources = (Path(__file__).with_name(f"{name}.cxx").read_text() for name in ("session", "function", "minuit"))
    if not ROOT.gInterpreter.Declare("".join(sources)):
        raise InputError(f"ROOT {ROOT.__version__} cannot compile roosig's loops; use 6.32 to 6.40.")
    return ROOT


@cache
def loops() -> Any:
    return root().roosig_loops


def skip_headers() -> None:
    """Once a library has been found, parse no more headers until the outermost `quiet` ends."""
    if FOUND_LIBRARIES and not _HEADERS_WERE_PARSED:
        _HEADERS_WERE_PARSED.append(root().gInterpreter.SetClassAutoparsing(False))


@contextmanager
def quiet() -> Iterator[None]:
    """Silence ROOT. Restore its directory, message levels and random generator afterwards."""
    _GUARDS.append(loops().Quiet())
    skip_headers()
    try:
        yield
    except root().std.exception as error:
        raise InputError(f"ROOT cannot handle this model: {' '.join(str(error).split('=>')[-1].split())}") from error
    finally:
        _GUARDS.pop().__destruct__()
        if _HEADERS_WERE_PARSED and not _GUARDS:
            root().gInterpreter.SetClassAutoparsing(_HEADERS_WERE_PARSED.pop())


def owned(thing: Any) -> Any:
    """Hand an object that C++ allocated to Python's garbage collector."""
    root().SetOwnership(thing, True)
    return thing


def _typed(node: Any) -> Any:
    """PyROOT takes a user's class for a bare RooAbsArg where its header is missing, as on a worker."""
    if type(node).__name__ == "RooAbsArg":
        for base in ("RooSimultaneous", "RooGaussian", "RooPoisson", "RooAbsPdf", "RooAbsReal"):
            if node.InheritsFrom(base):
                return root().bind_object(root().addressof(node), base)
    return node


@cache
def _collection(name: str) -> Any:
    """ROOT's module looks a class up anew each time, which takes longer than most calls."""
    return getattr(root(), name)


def members(collection: Any) -> list[Any]:
    """List a RooFit collection, which may be null. Indexing spares PyROOT compiling iterators."""
    if not collection:
        return []
    listed = _collection("RooArgList")(collection)
    return [_typed(listed.at(index)) for index in range(listed.size())]


def entries(collection: Any) -> list[Any]:
    """List a TList or TObjArray, likewise by index."""
    return [collection.At(index) for index in range(collection.GetEntries())]


def by_name(collection: Any) -> dict[str, Any]:
    return {member.GetName(): member for member in members(collection)}


def arg_list(things: Iterable[Any]) -> Any:
    listed = _collection("RooArgList")()
    for thing in things:
        listed.add(thing)
    return listed


def arg_set(things: Iterable[Any]) -> Any:
    return _collection("RooArgSet")(arg_list(things))


def variables(node: Any) -> dict[str, Any]:
    """The real variables and categories on which a function depends."""
    loops().variables(node, found := _collection("RooArgList")())
    return {leaf.GetName(): leaf for leaf in map(found.at, range(found.size()))}


def limits(variable: Any, range_name: str = "") -> tuple[float, float]:
    """A variable's range. Old files write infinity as 1e30. Each state of a category has a width of 1."""
    if variable.isCategory():
        states = labels(variable).values()
        return min(states) - 0.5, max(states) + 0.5
    names = [range_name] if range_name else []
    low, high = variable.getMin(*names), variable.getMax(*names)
    return (low if low > -LARGEST_LIMIT else -math.inf, high if high < LARGEST_LIMIT else math.inf)


def labels(category: Any) -> dict[str, int]:
    loops().states(category, states := root().TObjArray())
    return {state.GetName(): int(state.GetTitle()) for state in entries(states)}


def servers(node: Any) -> list[Any]:
    """What a node depends on directly."""
    loops().servers(node, found := _collection("RooArgList")())
    return members(found)


def channel_pdf(simultaneous: Any, label: str) -> Any:
    """The pdf for one state of the index; null if it has none."""
    return _typed(loops().channel(simultaneous, label))


def factors(pdf: Any) -> list[Any]:
    """The pdfs that a product multiplies, through nested products."""
    if not pdf.InheritsFrom("RooProdPdf"):
        return [pdf]
    return [inner for factor in members(pdf.pdfList()) for inner in factors(factor)]


def components(node: Any) -> list[Any]:
    """The node, and every function and pdf below it."""
    branches = root().RooArgSet()
    node.branchNodeServerList(branches)
    return members(branches)


def inheriting(node: Any, base_class: str, using: Iterable[Any] = ()) -> list[Any]:
    """The components of a function that are of a class, or derive from it; perhaps only those ``using`` a variable."""
    found = root().RooArgList()
    loops().select(node, base_class, arg_set(using), found)
    return members(found)


def class_examples(node: Any) -> list[Any]:
    """One component of each class that a function has. A large graph has thousands of nodes, but few classes."""
    found = root().RooArgList()
    loops().examples(node, found)
    return members(found)


def count_components(node: Any) -> int:
    branches = root().RooArgSet()
    node.branchNodeServerList(branches)
    return int(branches.size())


def make_dataset(columns: Iterable[Any], table: Array) -> Any:
    """A RooDataSet from rows that hold the columns and then a weight."""
    table = np.ascontiguousarray(table, float)
    return owned(loops().dataset(arg_list(columns), table.ctypes.data, len(table)))


def private_copies(things: Iterable[Any]) -> Any:
    """Copy functions with all that they depend on, into a set that owns the copies."""
    copies = root().RooArgSet()
    arg_set(things).snapshot(copies, True)
    loops().own_ranges(copies)
    loops().reconnect(copies)
    return copies
