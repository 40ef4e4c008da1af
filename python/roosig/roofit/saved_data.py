"""A dataset from another file in the place of the observed one, such as a toy that Combine has saved."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from roosig.basics.errors import InputError, listing, not_found
from roosig.roofit.choices import Options
from roosig.roofit.files import FileContent, keys_of, open_file
from roosig.roofit.session import loops, owned

# FILE.root, or FILE.root:PATH.
IN_FILE = re.compile(r"(.+\.root)(?::(.*))?")


def with_data_file(options: Options) -> Options:
    """Read the file that ``data`` names, if it names one, so that workers get the same bytes."""
    found = IN_FILE.fullmatch(options.data or "")
    if not found or options.data_file:
        return options
    return replace(options, data=found[2] or None, data_file=FileContent.read(Path(found[1])))


def read_saved(key: Any, file: Any, path: str) -> Any:
    """The dataset under a key. Combine stores a toy's global observables beside it, as ``PATH_snapshot``."""
    data = owned(key.ReadObj())
    stored = dict(keys_of(file, "RooArgSet")).get(f"{path}_snapshot")
    snapshot = owned(stored.ReadObj()) if stored else None
    loops().finish_reading()
    if snapshot:
        data.setGlobalObservables(snapshot)
    data.SetName(path)
    return data


def saved_data(stored: FileContent, name: str | None) -> Any:
    """The dataset of a file that has this path or this name, or its only one."""
    file = open_file(stored)
    keys = dict(keys_of(file, "RooAbsData"))
    if not keys:
        raise InputError(f"{stored.label} holds no dataset. Combine writes its toys only with --saveToys.")
    paths = [name] if name in keys else [path for path in keys if name in (None, path.rpartition("/")[2])]
    if name and not paths:
        raise not_found("dataset", name, keys, stored.label)
    if len(paths) > 1:
        raise InputError(f"{stored.label} holds {listing(paths)}. Choose one, as in --data {stored.label}:{paths[0]}.")
    return read_saved(keys[paths[0]], file, paths[0])
