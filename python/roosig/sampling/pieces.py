"""The fits that plan a run, in pieces that workers can share."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from roosig.basics.arrays import Array
from roosig.fitting.effort import with_effort
from roosig.likelihood.batch import Batch
from roosig.search.exact import RatioFits, Search
from roosig.search.quick import Ranking

# A piece has at least this work, in the units of `toy_cost`, which is about a second. Smaller ones would not repay
# their calls. It changes only the time and the last digits, and so must not depend on the number of workers.
PIECE_WORK = 3e7
# It also has the work of so many toys, since a model of many channels makes thousands of calls for any number.
FEWEST_TOYS = 32

# Calls a function on each of some tasks, perhaps in other processes, and gives the results in order; as `map` does.
Spread = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]


def _fit_piece(search: Search, batch: Batch, task: tuple[Array, Ranking]) -> tuple[RatioFits, float]:
    found, steps = with_effort(partial(search.run, batch, *task))
    return replace(found, dataset=task[0][found.dataset]), steps


@dataclass(frozen=True)
class Pieces:
    """Fits toys whose exact fits have this ``cost``, in the units of `toy_cost`."""

    cost: float
    spread: Spread = map

    def fit(
        self, search: Search, batch: Batch, rows: Array, ranking: Ranking, work: float = 1.0
    ) -> tuple[RatioFits, float]:
        """Return the fits of ``batch[rows]``, with those rows as their datasets, and the Newton steps for each toy.

        ``ranking`` is that of those rows. ``work`` says how many times dearer this search is than the run's.
        """
        pieces_for_each_toy = min(self.cost * work / PIECE_WORK, max(work, 1) / FEWEST_TOYS, 1)
        count = max(int(len(rows) * pieces_for_each_toy), 1)
        tasks = [(rows[own], ranking[own]) for own in np.array_split(np.arange(len(rows)), count)]
        found, steps = zip(*(self.spread if count > 1 else map)(partial(_fit_piece, search, batch), tasks), strict=True)
        return RatioFits.joined(found), sum(steps) / len(rows)
