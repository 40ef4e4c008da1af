"""Reading what people type, in Python or on the command line. Each function names the argument that it refuses."""

import math
import operator
import os
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from roosig.basics.errors import InputError, listing

# Values by name: a mapping, "m=125,width=2", or a list of such texts or of pairs.
Values = Mapping[str, float] | str | Iterable[Any] | None
PathName = str | os.PathLike[str]
# Seeds are stored as signed 64-bit integers.
MAX_SEED = 2**63 - 1
# A finer precision would take more toys than a run may have.
MIN_PRECISION = 5e-4


def is_a(thing: Any, root_class: str) -> bool:
    """Whether this is a live object of a ROOT class. It needs no import of ROOT."""
    return hasattr(thing, "InheritsFrom") and bool(thing) and bool(thing.InheritsFrom(root_class))


def _as_float(given: Any) -> float:
    try:
        return float(given)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def number(given: Any, what: str) -> float:
    """Read a finite number."""
    if not math.isfinite(value := _as_float(given)):
        raise InputError(f"{what}: {given!r} is not a finite number.")
    return value


def whole(given: Any, what: str, low: int, high: int) -> int:
    """Read a whole number from ``low`` to ``high``.

    >>> whole("1e4", "--toys", 1, 10**6)
    10000
    """
    value: float = _as_float(given)
    with suppress(TypeError, ValueError):
        # A float would round a long seed.
        value = int(given) if isinstance(given, str) else operator.index(given)
    if isinstance(given, bool) or not (low <= value <= high and value == int(value)):
        raise InputError(f"{what} must be a whole number from {low} to the limit of {high:,}, not {given!r}.")
    return int(value)


def seed_of(given: Any) -> int | None:
    return None if given is None else whole(given, "--seed", 0, MAX_SEED)


def precision_of(given: Any) -> float:
    if not MIN_PRECISION <= (precision := number(given, "--precision")) < 1:
        raise InputError(
            f"--precision is the relative error of p, such as 0.05: from the limit of {MIN_PRECISION} to below 1."
        )
    return precision


def flag(given: Any, what: str) -> bool:
    """Read a yes or no. Any text would count as yes, even "no"."""
    if given not in (None, False, True):
        raise InputError(f"{what} is True or False, not {given!r}.")
    return bool(given)


def one_of(given: Any, allowed: Sequence[str], what: str) -> None:
    if not isinstance(given, str) or given not in allowed:
        raise InputError(f"{what} is one of {listing(allowed)}, not {given!r}.")


def path_of(given: Any, what: str) -> Path:
    if not isinstance(given, str | os.PathLike) or "\0" in str(given):
        raise InputError(f"{what} must be a path, not {reprlib.repr(given)}.")
    return Path(given)


def is_single(given: Any) -> bool:
    """Whether this is one thing, where a list is expected. Texts, mappings and ROOT's objects can be iterated too."""
    if isinstance(given, str | bytes | Mapping) or is_a(given, "RooAbsData") or is_a(given, "RooAbsArg"):
        return True
    return not isinstance(given, Iterable) or getattr(given, "ndim", 1) == 0


def several(given: Any) -> list[Any]:
    """A list from nothing, from one thing or from many."""
    return [] if given is None else [given] if is_single(given) else list(given)


def variable_name(given: Any, what: str) -> str:
    """A variable's name. RooFit itself tells variables apart by nothing else."""
    if is_a(given, "RooAbsArg"):
        return str(given.GetName())
    if not isinstance(given, str):
        raise InputError(f"{what} takes the name of a variable, not {given!r}.")
    return given


def _pair(entry: Any, what: str) -> tuple[str, Any]:
    if isinstance(entry, str):
        name, equals, value = entry.rpartition("=")
        if equals and name.strip():
            return name.strip(), value
    elif isinstance(entry, tuple | list) and len(entry) == 2:
        return variable_name(entry[0], what), entry[1]
    raise InputError(f"{what} takes NAME=VALUE, not {entry!r}.")


def by_name(given: Any, what: str) -> dict[str, Any]:
    """Read a mapping, or one or several of "NAME=VALUE" and (name, value). The values stay as they are."""
    pairs = [_pair(entry, what) for entry in (given.items() if hasattr(given, "items") else several(given))]
    if len(dict(pairs)) < len(pairs):
        raise InputError(f"{what} names a parameter twice.")
    return dict(pairs)


def values(given: Values, what: str) -> dict[str, float]:
    """Read parameter values. A comma ends a value, or else joins the names of parameters that move as one.

    >>> values("mu=5, m1,m2=125", "--set")
    {'mu': 5.0, 'm1,m2': 125.0}
    """
    return {name: number(value, f"{what} {name}") for name, value in assigned(given, what).items()}


def assigned(given: Values, what: str) -> dict[str, Any]:
    """The same, but the values stay as they are."""
    entries: Any = given
    if not hasattr(given, "items"):
        entries = [piece for entry in several(given) for piece in _assignments(entry)]
    return by_name(entries, what)


def _assignments(entry: Any) -> list[Any]:
    if not isinstance(entry, str):
        return [entry]
    pieces: list[str] = []
    for piece in entry.split(","):
        if pieces and "=" not in pieces[-1]:
            pieces[-1] += f",{piece}"
        else:
            pieces.append(piece)
    return pieces


def ranges(given: Any, what: str = "--range") -> dict[str, tuple[float, float]]:
    """Read ranges as pairs or as "LO:HI". An end that is None or left out is open.

    >>> ranges({"mu": (0, None)}) == ranges("mu=0:")
    True
    """
    found = {}
    for name, ends in by_name(given, what).items():
        given_ends = ends.split(":") if isinstance(ends, str) else several(ends)
        limits = [
            open_end if end is None or str(end) == "" else _as_float(end)
            for end, open_end in zip(given_ends, (-math.inf, math.inf), strict=False)
        ]
        if len(given_ends) != 2 or any(map(math.isnan, limits)):
            raise InputError(f"{what} takes NAME=LO:HI, not {ends!r} for {name}.")
        found[name] = limits[0], limits[1]
    return found
