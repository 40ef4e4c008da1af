"""An expected significance as plain data. `roosig.io.expected.ExpectedResult` adds its text and its file."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from roosig.results.base import BaseRecord, plain
from roosig.stats.band import BAND, POWER_LEVELS, SignalLaw, ToyBand
from roosig.stats.grid import Grid
from roosig.stats.toys import Toys

SomeExpected = TypeVar("SomeExpected", bound="ExpectedRecord")

UNKNOWN_BAND = (math.nan,) * len(BAND)
# The suffixes of a band's branches.
BAND_NAMES = ("minus2", "minus1", "median", "plus1", "plus2")
HEADLINE = (
    "signal is_global two_sided uncapped z z_error z_band z_band_error q_band power power_error z_asimov z_asymptotic"
).split()


def signal_table(prefix: str) -> str:
    """The name of the toys with the signal. A ``prefix`` tells the signal points of a scan apart."""
    return f"{prefix}signal"


def null_table(prefix: str, place: int, level: int | None = None) -> str:
    """The name of the null toys for one of the quantiles, or of more like them for the power at a ``level``."""
    return f"{prefix}null_{place}" + f"_for_{level}" * (level is not None)


def toy_band(tables: Mapping[str, Any], prefix: str, sigmas: tuple[int, ...], uncapped: bool) -> ToyBand | None:
    """The band of these tables, once there are toys with the signal, and null toys if any of those has an excess."""
    signal = tables.get(signal_table(prefix))
    names = ([null_table(prefix, place, level) for level in (None, *POWER_LEVELS)] for place in range(len(sigmas)))
    pooled = (Toys.joined(tables[name] for name in own if name in tables) for own in names)
    nulls = {place: toys for place, toys in enumerate(pooled) if toys}
    if signal and (nulls or not (uncapped or signal.q.max() > 0)):
        return ToyBand(SignalLaw(signal), nulls, sigmas, not uncapped)
    return None


def _unknown_power() -> dict[str, float]:
    return {str(level): math.nan for level in POWER_LEVELS}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ExpectedRecord(BaseRecord):
    """What experiments with a signal would report; docs/expected.md describes the fields."""

    signal: Mapping[str, float | str]
    grid: Grid | None = None
    two_sided: bool = False
    uncapped: bool = False
    z_band: tuple[float, ...] = UNKNOWN_BAND
    z_band_error: tuple[float, ...] = UNKNOWN_BAND
    q_band: tuple[float, ...] = UNKNOWN_BAND
    power: Mapping[str, float] = field(default_factory=_unknown_power)
    power_error: Mapping[str, float] = field(default_factory=_unknown_power)
    z_asimov: float = math.nan
    z_asymptotic: float = math.nan

    @property
    def is_global(self) -> bool:
        return self.grid is not None

    @property
    def z(self) -> float:
        """The median."""
        return self.z_band[BAND.index(0)]

    @property
    def z_error(self) -> float:
        return self.z_band_error[BAND.index(0)]

    def with_tables(self: SomeExpected, tables: Mapping[str, Any]) -> SomeExpected:
        result = super().with_tables(tables)
        if not (band := toy_band(tables, "", BAND, self.uncapped)):
            return result
        z, errors = band.z()
        # Null toys that do not reach the whole band would make every large q seem to pass any level.
        is_known = not math.isnan(z[-1])
        powers = {str(level): band.power(level) if is_known else (math.nan, math.nan) for level in POWER_LEVELS}
        return replace(
            result,
            z_band=tuple(z.tolist()),
            z_band_error=tuple(errors.tolist()),
            q_band=tuple(band.q.tolist()),
            power={level: chance for level, (chance, _) in powers.items()},
            power_error={level: error for level, (_, error) in powers.items()},
        )

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {name: plain(getattr(self, name)) for name in HEADLINE}

    def numbers(self) -> dict[str, float]:
        numbers = {name: getattr(self, name) for name in ("z", "z_error", "z_asimov", "z_asymptotic")}
        numbers |= {f"z_{name}": z for name, z in zip(BAND_NAMES, self.z_band, strict=True) if name != "median"}
        return numbers | {f"power_{level}": chance for level, chance in self.power.items()} | super().numbers()
