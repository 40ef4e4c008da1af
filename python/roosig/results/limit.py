"""Upper limits as plain data. `roosig.io.limit.LimitResult` adds their text and their file."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeVar

import numpy as np

from roosig.basics.arrays import Array
from roosig.results.base import BaseRecord, plain
from roosig.stats.cls import CURVES, OBSERVED, ClsCurve, Limits
from roosig.stats.cls_estimate import LimitToys
from roosig.stats.cls_limits import PointLimits, limits_of_table
from roosig.stats.grid import Grid
from roosig.stats.knots import Knots
from roosig.stats.toys import ToyTable

# Runs are pooled if so many times the logs of their segments' ends agree as values of q must, which is to 0.05%.
KNOTS_AS_Q = 50.0

SomeLimits = TypeVar("SomeLimits", bound="LimitRecord")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LimitRecord(BaseRecord):
    """The limits at one signal point or many; docs/limits.md describes the fields."""

    TABLE: ClassVar[type[ToyTable]] = LimitToys

    grid: Grid
    poi: str
    null: float
    cl: float
    best_fit: Array
    limits: Limits
    cls_curves: tuple[ClsCurve, ...]
    asymptotic: Limits
    asymptotic_curves: tuple[ClsCurve, ...]
    # What the columns of the toys mean: the points of each table, and each point's segments and observed profile.
    table_points: Mapping[str, Array]
    segments: tuple[Array, ...] = ()
    profiles: tuple[Array, ...] = ()

    def _view(self, values: Array) -> Any:
        """Values for each point, or without a scan those of the only point."""
        return values if self.grid.columns else values[0] if values.ndim > 1 else float(values[0])

    @property
    def limit(self) -> Any:
        return self._view(self.limits.observed)

    @property
    def limit_error(self) -> Any:
        return self._view(self.limits.observed_error)

    @property
    def expected(self) -> Any:
        return self._view(self.limits.expected)

    @property
    def expected_error(self) -> Any:
        return self._view(self.limits.expected_error)

    @property
    def limit_asymptotic(self) -> Any:
        return self._view(self.asymptotic.observed)

    @property
    def expected_asymptotic(self) -> Any:
        return self._view(self.asymptotic.expected)

    @property
    def plan(self) -> Array | None:
        if not self.segments:
            return None
        ends = [KNOTS_AS_Q * np.log1p(own.ravel() / own.max()) for own in self.segments if len(own)]
        sizes = [KNOTS_AS_Q * np.log([own.max()]) for own in self.segments if len(own)]
        return np.concatenate([np.zeros(0), *ends, *sizes, *(own[1:] for own in self.profiles)])

    def limits_of(self, table: str, toys: LimitToys, is_rough: bool = False) -> list[PointLimits]:
        """Those of each signal point of a table, counted from the POI's null value."""
        points = self.table_points[table]
        knots = [Knots(self.segments[point]) for point in points]
        return limits_of_table(toys, knots, [self.profiles[point] for point in points], self.cl, is_rough)

    def with_tables(self: SomeLimits, tables: Mapping[str, Any]) -> SomeLimits:
        result = super().with_tables(tables)
        if self.is_asymptotic:
            return result
        values, errors = np.full((2, self.grid.size, CURVES), np.nan)
        # A point at which the formulas exclude nothing gets no toys. Any other is unknown until it has some.
        values[~np.isfinite(self.asymptotic.values).any(axis=1)] = np.inf
        curves = [ClsCurve(np.zeros(0), np.zeros((0, CURVES)), np.zeros(0))] * self.grid.size
        for table, toys in tables.items():
            for point, found in zip(
                self.table_points[table], self.limits_of(table, toys) if toys else (), strict=False
            ):
                values[point], errors[point], curves[point] = found.values, found.errors, found.curve
        limits, shown = as_shown(Limits(values, errors), curves, self.null, self.prefit)
        return replace(result, limits=limits, cls_curves=shown)

    def to_dict(self) -> dict[str, Any]:
        names = "poi cl limit limit_error expected expected_error limit_asymptotic expected_asymptotic".split()
        own = {name: getattr(self, name) for name in names} | {"best_fit": self._view(self.best_fit)}
        return super().to_dict() | dict(plain(own | ({"points": self.grid.columns} if self.grid.columns else {})))

    def _limit_columns(self) -> dict[str, Array]:
        limits, asymptotic = self.limits, self.asymptotic
        columns = {"limit": limits.observed, "limit_error": limits.observed_error, "best_fit": self.best_fit}
        columns |= _numbered("expected", limits.expected) | _numbered("expected_error", limits.expected_error)
        return (
            columns | {"asymptotic_limit": asymptotic.observed} | _numbered("asymptotic_expected", asymptotic.expected)
        )

    def numbers(self) -> dict[str, float]:
        own = {} if self.grid.columns else {name: float(values[0]) for name, values in self._limit_columns().items()}
        return super().numbers() | {"cl": self.cl} | own

    def trees(self) -> dict[str, dict[str, Array]]:
        axes = {f"axis_{place}": values for place, values in enumerate(self.grid.numbered_columns.values())}
        trees = {"limit/points": axes | self._limit_columns()}
        for name, curves in (("cls", self.cls_curves), ("asymptotic_cls", self.asymptotic_curves)):
            cls = np.concatenate([curve.cls for curve in curves])
            trees[f"limit/{name}"] = {
                "point": np.repeat(np.arange(len(curves)), [len(curve.mu) for curve in curves]),
                "mu": np.concatenate([curve.mu for curve in curves]),
                "cls": cls[:, OBSERVED],
                "cls_error": np.concatenate([curve.observed_error for curve in curves]),
                **_numbered("expected", cls[:, OBSERVED + 1 :]),
            }
        return {name: {key: np.array(own, float) for key, own in columns.items()} for name, columns in trees.items()}


def _numbered(name: str, values: Array) -> dict[str, Array]:
    return {f"{name}_{place}": column for place, column in enumerate(values.T)}


def as_shown(limits: Limits, curves: list[ClsCurve], null: float, prefit: bool) -> tuple[Limits, tuple[ClsCurve, ...]]:
    """Count μ from zero and not from its ``null`` value, and leave out what stands for the data in a blind run."""
    shown = np.where(prefit & (np.arange(CURVES) == OBSERVED), np.nan, 1)
    curves = [ClsCurve(own.mu + null, own.cls * shown, own.observed_error * shown[OBSERVED]) for own in curves]
    return Limits((limits.values + null) * shown, limits.errors * shown), tuple(curves)
