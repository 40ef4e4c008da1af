"""What every type of result holds, as plain data. `roosig.io.result.BaseResult` adds its text and its file."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, TypeVar

import numpy as np

from roosig.basics.arrays import Array
from roosig.results.parts import Provenance, Spectrum
from roosig.stats.toys import Toys, ToyTable

SomeRecord = TypeVar("SomeRecord", bound="BaseRecord")


def plain(value: Any) -> Any:
    """A value as strict JSON allows it, which has no infinity.

    >>> plain({"z": np.array([1.0, np.inf])})
    {'z': [1.0, None]}
    """
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, Mapping):
        return {key: plain(entry) for key, entry in value.items()}
    if isinstance(value, tuple | list):
        return [plain(entry) for entry in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _marked(flags: Array) -> int:
    """The number of toys that have a flag, in any of its columns."""
    return int(flags.any(axis=tuple(range(1, flags.ndim))).sum())


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BaseRecord(Provenance):
    """The fields that docs/api.md lists for every result, and what files, checkpoints and `merge` ask of a type."""

    # The class of its tables of toys.
    TABLE: ClassVar[type[ToyTable]] = Toys
    # The tables that every shard throws in full, and that the totals leave out.
    SIDE_TABLES: ClassVar[tuple[str, ...]] = ()

    kind: str
    method: str
    prefit: bool = False
    ensemble: Mapping[str, float] = field(default_factory=dict)
    titles: Mapping[str, str] = field(default_factory=dict)
    units: Mapping[str, str] = field(default_factory=dict)
    spectra: tuple[Spectrum, ...] = ()
    tables: Mapping[str, Any] = field(default_factory=dict)
    n_toys: int = 0
    n_fitted: int = 0
    n_failed: int = 0

    def label(self, name: str) -> str:
        """The title and unit that the workspace gives a variable, as for an axis.

        Args:
            name: A scanned parameter, a POI or an observable.
        """
        return self.titles.get(name, name) + (f" [{self.units[name]}]" if name in self.units else "")

    @property
    def is_asymptotic(self) -> bool:
        return "toys" not in self.method

    @property
    def main_tables(self) -> list[ToyTable]:
        return [toys for name, toys in self.tables.items() if name not in self.SIDE_TABLES]

    @property
    def longest_table(self) -> int:
        """The number of toys that ``--toys`` counts."""
        return max(map(len, self.main_tables), default=0)

    @property
    def observed_q(self) -> Array:
        """The fitted values of the statistic on which two runs must agree for their toys to be pooled."""
        return np.zeros(0)

    @property
    def plan(self) -> Array | None:
        """What the columns of the toys stand for, which must agree as q does. None until that has been planned."""
        return None

    @property
    def thrown_at(self) -> Mapping[str, float]:
        """The parameter values of the null toys, on which two runs must agree as well."""
        return self.ensemble

    def with_tables(self: SomeRecord, tables: Mapping[str, Any]) -> SomeRecord:
        """The result that these toys give. A type adds its own numbers, for which tables may be missing or empty.

        Args:
            tables: All toys of a run, or of several, by the name of their table.
        """
        main = [toys for name, toys in tables.items() if name not in self.SIDE_TABLES]
        return replace(
            self,
            tables=dict(tables),
            n_toys=sum(map(len, main)),
            n_fitted=sum(_marked(toys.fitted) for toys in main),
            n_failed=sum(_marked(toys.failed) for toys in main),
        )

    def to_dict(self) -> dict[str, Any]:
        """The numbers that ``--json`` prints. What is infinite or undefined is None."""
        names = "kind method prefit n_toys n_fitted n_failed engine seed is_asymptotic is_complete notes".split()
        return {name: plain(getattr(self, name)) for name in names}

    def numbers(self) -> dict[str, float]:
        """The branches of the file's tree ``summary/numbers``."""
        return {"n_toys": self.n_toys, "n_failed": self.n_failed}

    def trees(self) -> dict[str, dict[str, Array]]:
        """The branches of the file's further trees. Each signal point has an entry in ``scan/points``."""
        return {}

    def heading(self) -> str:
        """The first line of the report."""
        raise NotImplementedError

    def lines(self) -> Iterator[tuple[str, str]]:
        """The label and the text of each further line."""
        raise NotImplementedError

    def table(self) -> str:
        """What the command line prints above the report, if anything."""
        return ""
