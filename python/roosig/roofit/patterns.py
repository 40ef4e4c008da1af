"""Finding the files of a series from a pattern such as ``ws_{model}_{m}.root``."""

import glob
import os
import re
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

from roosig.basics.errors import InputError, listing
from roosig.model.points import Coordinate

Key = tuple[Coordinate, ...]
PLACEHOLDER = re.compile(r"\{((?:[^{}]|\{[^{}]*\})+)\}")
NUMBER, LABEL = r"([-+]?\d+(?:[.p]\d+)?(?:[eE][-+]?\d+)?)", r"([^/]+?)"
# A format may follow the name, as in Python. Only that of text, {model:s}, changes what matches.
FORMAT, AS_LABEL = re.compile(r":(s|[-+]?\d*(\.\d+)?[defg])$"), ":s"


class Matches(NamedTuple):
    names: tuple[str, ...]
    files: dict[Key, Any]
    notes: tuple[str, ...]


def is_pattern(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and bool(PLACEHOLDER.search(str(source))) and not Path(source).exists()


def _keys(paths: list[str], literals: list[str], names: list[str], labels: set[str]) -> dict[str, Key]:
    """The point of each path that has text for these labels, and numbers for the other names."""
    groups = [*(LABEL if name in labels else NUMBER for name in names), ""]
    shape = re.compile("".join(re.escape(literal) + group for literal, group in zip(literals, groups, strict=True)))
    keys = {}
    for path in paths:
        if found := shape.fullmatch(path):
            texts = zip(names, found.groups(), strict=True)
            values = [(name, text if name in labels else float(text.replace("p", "."))) for name, text in texts]
            if len(set(values)) == len(set(names)):
                keys[path] = tuple(dict(values).values())
    return keys


def matching_files(pattern: str) -> Matches:
    """The placeholders of a pattern, and its files by their values. As few placeholders as possible are labels."""
    # The quotes around a pattern keep the shell from expanding ~, and glob returns no doubled slash.
    pieces = PLACEHOLDER.split(str(Path(os.path.expanduser(pattern))))
    literals, names = pieces[::2], [FORMAT.sub("", piece) for piece in pieces[1::2]]
    marked = {name for name, piece in zip(names, pieces[1::2], strict=True) if piece.endswith(AS_LABEL)}
    paths, distinct = sorted(glob.glob("*".join(map(glob.escape, literals)))), tuple(dict.fromkeys(names))
    for count in range(len(distinct) + 1):
        readings = (_keys(paths, literals, names, marked | set(more)) for more in combinations(distinct, count))
        if keys := max(readings, key=len):
            break
    else:
        raise InputError(f"no file matches {pattern}.")
    files: dict[Key, str] = {}
    for path, key in keys.items():
        if files.setdefault(key, path) != path:
            raise InputError(f"{files[key]} and {path} are the same point of {pattern}.")
    others = [path for path in _keys(paths, literals, names, set(names)) if path not in keys]
    note = f"Left out {listing(others, 4)}, with text in the place of a number. A placeholder {{NAME:s}} takes text."
    return Matches(distinct, files, (note,) * bool(others))
