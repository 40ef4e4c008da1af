"""What the user changes in a private copy of the model: ranges, values, and which parameters float."""

import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from roosig.basics.arrays import Array
from roosig.basics.errors import InputError, listing, not_found
from roosig.roofit.choices import Choice, Options, pick
from roosig.roofit.session import by_name, labels, limits

# Combine writes a regular expression as rgx{...}. A comma within the braces does not end it.
PATTERN = re.compile(r"\s*(rgx\{(?:[^{}]|\{[^{}]*\})*\}|[^,]*[^,\s])")
GROUP = "group_"
# A note lists so many names.
MOST_LISTED = 6


def _fits(name: str, pattern: str) -> bool:
    if not (pattern.startswith("rgx{") and pattern.endswith("}")):
        return fnmatchcase(name, pattern)
    try:
        return bool(re.fullmatch(pattern[4:-1], name))
    except re.error as error:
        raise InputError(f"{pattern} holds no valid regular expression: {error}.") from error


def matching(patterns: str, names: Collection[str]) -> dict[str, list[str]]:
    """The names that each of some patterns stands for.

    >>> matching("lumi,jes_*,rgx{b.{1,2}}", ["lumi", "jes_1", "jes_2", "b0", "b100"])
    {'lumi': ['lumi'], 'jes_*': ['jes_1', 'jes_2'], 'rgx{b.{1,2}}': ['b0']}
    """
    pieces = [patterns] if patterns in names else PATTERN.findall(patterns) or [patterns]
    return {piece: [piece] if piece in names else [name for name in names if _fits(name, piece)] for piece in pieces}


def _selected(patterns: Iterable[str], known: Collection[str], where: str) -> list[str]:
    found = {piece: names for text in patterns for piece, names in matching(text, known).items()}
    for piece in (piece for piece, names in found.items() if not names):
        raise not_found("parameter", piece, known, where)
    return list(dict.fromkeys(name for names in found.values() for name in names))


def groups(workspace: Any) -> dict[str, set[str]]:
    """The members of each of Combine's nuisance groups, which it stores as sets."""
    names = (str(entry.first) for entry in workspace.sets())
    return {name.removeprefix(GROUP): set(by_name(workspace.set(name))) for name in names if name.startswith(GROUP)}


def _in_groups(workspace: Any, wanted: Iterable[str], nuisances: frozenset[str], where: str) -> set[str]:
    """``^NAME`` stands for the listed nuisance parameters outside a group."""
    found = set[str]()
    for name in (piece.strip() for text in wanted for piece in text.split(",")):
        group = pick("nuisance group", name.removeprefix("^"), groups(workspace), where)
        found |= nuisances - group if name.startswith("^") else group
    return found


def _load_snapshot(workspace: Any, nodes: dict[str, Any], name: str, where: str) -> dict[str, float]:
    """Return those of its values that the ranges would clip."""
    outside, snapshots = {}, {str(snapshot.GetName()): snapshot for snapshot in workspace.getSnapshots()}
    for key, stored in by_name(pick("snapshot", name, snapshots, where)).items():
        if key in nodes and nodes[key].InheritsFrom("RooRealVar"):
            nodes[key].setConstant(stored.isConstant())
            if nodes[key].inRange(stored.getVal(), ""):
                nodes[key].setVal(stored.getVal())
            else:
                outside[key] = stored.getVal()
        elif key in nodes and stored.isCategory():
            nodes[key].setIndex(stored.getCurrentIndex())
    return outside


def check_range(name: str, values: Array | float, low: float, high: float) -> None:
    if np.min(values) < low or np.max(values) > high:
        raise InputError(f"{name} would leave its range [{low:g}, {high:g}]. Widen that with --range {name}=LO:HI.")


def _start_at(leaf: Any, value: float) -> None:
    name = leaf.GetName()
    if leaf.isCategory():
        if value not in (states := sorted(labels(leaf).values())):
            raise InputError(f"the category {name} has no state {value:g}. It has: {listing(map(str, states))}.")
        leaf.setIndex(int(value))
        return
    check_range(name, value, *limits(leaf))
    leaf.setVal(value)


def _fix_and_free(workspace: Any, leaves: dict[str, Any], choice: Choice, options: Options, where: str) -> list[str]:
    """A pattern passes over the POIs, and ``free`` wins over ``fix``. Return notes."""
    parameters = {name: leaf for name, leaf in leaves.items() if name not in choice.global_observables}
    for name in set(choice.pois).intersection(piece for text in options.fix for piece in matching(text, parameters)):
        raise InputError(f"{name} is a POI, so it cannot be fixed. Name the others with --poi.")
    fixed = {*_selected(options.fix, parameters, where)}
    fixed |= _in_groups(workspace, options.fix_groups, choice.nuisances, where) & parameters.keys()
    freed, notes = set(_selected(options.free, parameters, where)), []
    for verb, names, constant in (("Fixed", fixed - freed, True), ("Freed", freed, False)):
        changed = sorted(name for name in names - set(choice.pois) if bool(parameters[name].isConstant()) != constant)
        for name in changed:
            parameters[name].setConstant(constant)
        notes += [f"{verb} {listing(changed, MOST_LISTED)}."] * bool(changed)
    return notes


def adjust(
    workspace: Any, leaves: dict[str, Any], choice: Choice, options: Options, where: str, notes: list[str]
) -> dict[str, float]:
    """Apply the options to the model's variables. Return the snapshot's values that the ranges would clip."""
    reals = {name: leaf for name, leaf in leaves.items() if leaf.InheritsFrom("RooRealVar")}
    for name, (low, high) in options.ranges.items():
        if not low < high:
            raise InputError(f"the range of {name} is empty or reversed.")
        pick("variable", name, reals, where).setRange(low, high)
    outside = _load_snapshot(workspace, leaves, options.snapshot, where) if options.snapshot else {}
    columns = by_name(choice.data.get())
    settable = {name: leaf for name, leaf in leaves.items() if name not in columns}
    for pattern, value in options.start.items():
        # A pattern such as lumi* must not move the measurement lumi_In along with its parameter.
        known = settable.keys() - (choice.global_observables - matching(pattern, settable).keys())
        for name in _selected([pattern], known, where):
            _start_at(settable[name], value)
            outside.pop(name, None)
    notes += _fix_and_free(workspace, settable, choice, options, where)
    return outside
