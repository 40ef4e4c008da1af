"""Weighted toys, and the curve of p against q that they give."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from roosig.basics.arrays import Array, Rows

# Values of q this close are tied, as far as fits can tell.
TIE = 2e-3


@dataclass(frozen=True, eq=False)
class Curve:
    """p as a function of the threshold on q."""

    q: Array
    log_p: Array
    relative_error: Array

    @property
    def p(self) -> Array:
        return np.asarray(np.exp(self.log_p))

    @property
    def p_error(self) -> Array:
        return np.asarray(self.p * self.relative_error)


@dataclass(frozen=True, eq=False)
class ToyTable(Rows):
    """For each toy, which it is and how its fits went. Subclasses add columns, ``[toy]`` or ``[toy, k]``."""

    seed: Array
    index: Array
    fitted: Array
    failed: Array

    @property
    def columns(self) -> dict[str, Array]:
        return dict(vars(self))


@dataclass(frozen=True, eq=False)
class Toys(ToyTable):
    """Weighted toys with their statistic; docs/format.md describes the columns."""

    component: Array
    log_weight: Array
    q: Array
    q_quick: Array
    fit_chance: Array
    grid_index: Array

    def at(self, place: int) -> "Toys":
        """The toys of one signal point, from a table whose statistic has a column for each of several."""
        return Toys(**{name: column[:, place] if column.ndim > 1 else column for name, column in self.columns.items()})

    @classmethod
    def blank(cls, seed: int, start: int, count: int) -> "Toys":
        return cls(
            seed=np.full(count, seed, np.int64),
            index=np.arange(start, start + count, dtype=np.int64),
            component=np.zeros(count, np.int32),
            log_weight=np.zeros(count),
            q=np.zeros(count),
            q_quick=np.zeros(count),
            fit_chance=np.ones(count, np.float32),
            fitted=np.zeros(count, bool),
            failed=np.zeros(count, bool),
            grid_index=np.zeros(count, np.int32),
        )

    @classmethod
    def joined(cls, pieces: Iterable["Toys"]) -> "Toys":
        return super().joined(list(pieces) or [cls.blank(0, 0, 0)])
