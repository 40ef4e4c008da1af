"""The signal points that a series of workspaces or a patchset brings with it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from roosig.basics.arrays import Array
from roosig.basics.errors import InputError, listing
from roosig.model.points import Coordinate, as_text, coordinate, point_text
from roosig.roofit.patterns import Key
from roosig.roofit.sources import Model

# Numbers from different files are the same if they differ by rounding: by this share, or this much next to zero.
ROUNDING, NEAR_ZERO = 1e-9, 1e-12


def _key_names(key: Key, given: Mapping[str, bool]) -> tuple[str, ...]:
    """A mapping's keys have no names. They take those of the first labels and numbers that the user gave."""
    names: dict[int, str] = {}
    for is_label, default in (True, "model"), (False, "key"):
        places = [place for place, value in enumerate(key) if isinstance(value, str) == is_label]
        offered = [name for name, has_labels in given.items() if has_labels == is_label]
        if 0 < len(offered) < len(places):
            raise InputError(f"the keys of the series have {len(key)} values: scan or set a name for each.")
        defaults = [default] if len(places) == 1 else [f"{default}_{count + 1}" for count in range(len(places))]
        names |= zip(places, offered or defaults, strict=False)
    return tuple(names[place] for place in range(len(key)))


@dataclass(frozen=True)
class OwnPoints:
    """The names of a model's coordinates, and their values at each of its points."""

    names: tuple[str, ...]
    keys: list[Key]

    @classmethod
    def of(cls, model: Model, given: Mapping[str, bool]) -> "OwnPoints":
        """``given`` says of each name that the user scans or sets whether it has labels."""
        keys = sorted(model.sources)
        return cls(model.series_names or _key_names(keys[0], given), keys)

    @property
    def labels(self) -> list[str]:
        """The names whose values are labels."""
        return [name for name, value in zip(self.names, self.keys[0], strict=True) if isinstance(value, str)]

    def values(self, name: str) -> list[Any]:
        """The values that one coordinate takes, rising."""
        return sorted({key[self.names.index(name)] for key in self.keys})

    def spelled(self, name: str, given: Array) -> list[Coordinate]:
        """Each value as the model has it, or unchanged if the model has none like it."""
        own, found = self.values(name), {}
        for value in set(given.tolist()):
            if name in self.labels:
                same = [label for label in own if coordinate(label) == coordinate(value)]
            elif isinstance(value, str):
                raise InputError(f"{name}: {value!r} is not a finite number.")
            else:
                same = np.array(own)[np.isclose(own, value, rtol=ROUNDING, atol=NEAR_ZERO)].tolist()
            found[value] = same[0] if same and value not in same else value
        return [found[value] for value in given.tolist()]

    def find(self, columns: Mapping[str, Array]) -> list[Key]:
        """The rows of some of the coordinates, as the model has them. Each must belong to one of its points."""
        places = [self.names.index(name) for name in columns]
        known = {tuple(key[place] for place in places) for key in self.keys}
        rows = list(zip(*(self.spelled(name, values) for name, values in columns.items()), strict=True))
        for row in rows:
            if row not in known:
                there = listing(("/".join(map(as_text, key)) for key in sorted(known)), 30)
                raise InputError(f"the series has no workspace for {point_text(columns, row)}. It has: {there}.")
        return rows
