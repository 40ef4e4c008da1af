"""Datasets, as the likelihood takes them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from roosig.basics.arrays import Array


@dataclass(frozen=True, eq=False)
class Batch:
    """Datasets with their global observables.

    Attributes:
        weights: ``[dataset, node]``: all that the NLL needs of the data.
        values: For each term, the rows of all datasets: one for each event, or one of bin counts.
        ends: For each term, where each dataset's rows start, and where the last one's end.
        finer: For some terms of very many events, by their place, the weights at the nodes of `Panels.quartered`.
    """

    weights: Array
    values: list[Array]
    ends: list[Array]
    finer: Mapping[int, Array] = field(default_factory=dict, kw_only=True)

    def __len__(self) -> int:
        return len(self.weights)

    def pooled(self) -> "Batch":
        """One dataset with the summed weights, and with the events of all."""
        return Batch(self.weights.sum(axis=0, keepdims=True), self.values, [ends[[0, -1]] for ends in self.ends])

    def whole(self, datasets: Array) -> tuple["Batch", Array]:
        """A batch in which these datasets have all their values, and their places in it."""
        return self, datasets

    def taken(self, datasets: Array) -> "Batch":
        """A batch of only these datasets."""
        values, ends = [], []
        for own, bounds in zip(self.values, self.ends, strict=True):
            counts = bounds[datasets + 1] - bounds[datasets]
            ends.append(np.append(0, counts.cumsum()))
            values.append(own[np.repeat(bounds[datasets] - ends[-1][:-1], counts) + np.arange(ends[-1][-1])])
        finer = {place: own[datasets] for place, own in self.finer.items()}
        return Batch(self.weights[datasets], values, ends, finer=finer)

    def dataset(self, index: int) -> list[Array]:
        return [self.term_values(place, index) for place in range(len(self.values))]

    def term_values(self, place: int, index: int) -> Array:
        return self.values[place][self.ends[place][index] : self.ends[place][index + 1]]
