"""Reading the pseudo-experiments that a user has simulated."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from roosig.basics import inputs
from roosig.basics.arrays import Array
from roosig.basics.errors import InputError
from roosig.roofit.files import FileContent, keys_of, open_file
from roosig.roofit.saved_data import read_saved
from roosig.roofit.structure import Structure


@dataclass(frozen=True, eq=False)
class Sample:
    """Datasets simulated at known parameter values.

    Args:
        point: The values. Parameters that it leaves out have those stored in the workspace.
        datasets: One or several RooAbsData objects, or ROOT files that hold them.
    """

    point: Mapping[str, float]
    datasets: Any

    def __post_init__(self) -> None:
        object.__setattr__(self, "point", inputs.values(self.point, "--sample"))
        if not isinstance(self.datasets, Iterator):
            object.__setattr__(self, "datasets", inputs.several(self.datasets))

    @property
    def files(self) -> list[Any]:
        """Those known before reading. A generator of datasets is left to make them one at a time."""
        listed = [] if isinstance(self.datasets, Iterator) else self.datasets
        return [entry for entry in listed if isinstance(entry, str | os.PathLike)]

    def read(self, structure: Structure) -> list[dict[str, Array]]:
        """Each dataset, as the rows of each of the structure's terms that it has."""
        found = []
        for entry in self.datasets:
            if isinstance(entry, str | os.PathLike):
                file = open_file(FileContent.read(Path(entry)))
                found += [structure.read(read_saved(key, file, path)) for path, key in keys_of(file, "RooAbsData")]
            elif inputs.is_a(entry, "RooAbsData"):
                found.append(structure.read(entry))
            else:
                raise InputError(f"a sample holds RooAbsData objects or their files, not a {type(entry).__name__}.")
        if not found:
            raise InputError(f"the sample at {dict(self.point)} holds no dataset.")
        return found
