"""What `roosig.upper_limit` returns, and its report."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from roosig.basics.arrays import Array
from roosig.io.report import as_table, run_lines, toy_totals
from roosig.io.result import BaseResult
from roosig.results.limit import LimitRecord
from roosig.stats.cls import CURVES, EXPECTED, MEDIAN, OBSERVED

BAND_NAMES = ("-2 sigma", "-1 sigma", "median", "+1 sigma", "+2 sigma")
# Toys and asymptotics are said to differ by more than this share, if that is so many standard errors.
NOTABLE_SHARE, NOTABLE_PULL = 0.05, 3.0
# An error that is above the precision asked for by this factor has a note.
SHORT_OF_PRECISION = 1.5
# With fewer toys than this, only a handful lie in the tails that decide a limit.
FEWEST_TOYS = 250
# A smaller relative error does not show in four digits.
UNSEEN_ERROR = 1e-4


def format_limit(value: float, error: float = 0.0) -> str:
    """Write a limit with four digits, and its error with as many decimals.

    >>> format_limit(6.7781, 0.0432), format_limit(math.inf)
    ('6.778 ± 0.043', 'none')
    """
    if not math.isfinite(value):
        return "none"
    if not 1e-3 <= abs(value) < 1e5:
        return f"{value:.4g}" + f" ± {error:.2g}" * bool(error > UNSEEN_ERROR * abs(value))
    digits = max(3 - math.floor(math.log10(abs(value))), 0)
    return f"{value:.{digits}f}" + f" ± {error:.{digits}f}" * bool(round(error, digits) > 0)


def _where(marked: Array) -> str:
    """How many points of a scan have a mark in ``marked[point, curve]``."""
    return f" at {np.count_nonzero(marked.any(axis=1))} of {len(marked)} points" * (len(marked) > 1)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LimitResult(LimitRecord, BaseResult):
    """Upper limits with all that stands behind them; docs/limits.md describes the fields."""

    def heading(self) -> str:
        method = "the asymptotic formulas" if self.is_asymptotic else "reweighted toys"
        return f"CLs upper limit on {self.poi} at {100 * self.cl:g}% CL, by {method}"

    def _point_lines(self) -> Iterator[tuple[str, str]]:
        values, errors, asymptotic = self.limits.values[0], self.limits.errors[0], self.asymptotic.values[0]
        labels = ["observed", *(f"expected {name}" for name in BAND_NAMES)]
        for curve in range(self.prefit, CURVES):
            beside = "" if self.is_asymptotic else f"  (asymptotic: {format_limit(asymptotic[curve])})"
            bound = f"{self.poi} < " * math.isfinite(values[curve])
            yield labels[curve], bound + format_limit(values[curve], errors[curve]) + beside
        if not self.prefit:
            yield "best fit", f"{self.poi} = {self.best_fit[0]:.4g}"

    def _notes(self) -> Iterator[str]:
        """What follows from the numbers, and so can change when runs are merged."""
        values, errors = self.limits.values[:, self.prefit :] - self.null, self.limits.errors[:, self.prefit :]
        asymptotic = self.asymptotic.values[:, self.prefit :] - self.null
        if (endless := np.isinf(asymptotic) & ~np.isfinite(values)).any():
            yield f"Some curves exclude no {self.poi} up to the end of its range{_where(endless)}, and have no limit."
        if self.is_asymptotic or not self.n_toys:
            return
        if self.is_complete and (lost := np.isfinite(asymptotic) & ~np.isfinite(values)).any():
            yield f"The toys do not bracket every limit{_where(lost)}. Throw more, or see the CLs curve."
        if min(map(len, self.tables.values())) < FEWEST_TOYS:
            yield "So few toys were thrown that a limit may be further off than its error says. Throw more."
            return
        main = [curve - self.prefit for curve in (OBSERVED, MEDIAN)[self.prefit :]]
        values, errors, asymptotic = values[:, main], errors[:, main], asymptotic[:, main]
        precision = None if self.settings.get("shard") or not self.is_complete else self.settings.get("precision")
        if precision and (short := errors > SHORT_OF_PRECISION * precision * values).any():
            yield f"A limit is short of the precision{_where(short)}, as where it sits on a step of CLs."
        gap = np.nan_to_num(asymptotic / values - 1, posinf=0)
        gap *= (np.abs(gap) > NOTABLE_SHARE) & (np.abs(gap) * values > NOTABLE_PULL * errors)
        if worst := gap.flat[np.abs(gap).argmax()]:
            yield (
                f"The asymptotic formulas do not hold{_where(gap) or ' here'}: their observed or median limit is up "
                f"to {abs(worst):.0%} too {'low' if worst < 0 else 'high'}. Quote the toys."
            )

    def lines(self) -> Iterator[tuple[str, str]]:
        if self.grid.size > 1:
            yield "points", f"{self.grid.size:,} in {', '.join(self.grid.columns)}"
            for label, curve in (("observed", OBSERVED), ("expected median", MEDIAN))[self.prefit :]:
                if len(found := (values := self.limits.values[:, curve])[np.isfinite(values)]):
                    yield label, f"from {format_limit(found.min())} to {format_limit(found.max())}"
        else:
            yield from self._point_lines()
        if not self.is_asymptotic:
            yield "toys", toy_totals(self)
        with np.errstate(all="ignore"):
            notes = list(self._notes())
        yield from run_lines(self, notes)

    def table(self) -> str:
        if not self.grid.columns:
            return ""
        columns = [] if self.prefit else [("limit", self.limits.observed)]
        if not (self.prefit or self.is_asymptotic):
            columns += [("error", self.limits.observed_error), ("asymptotic", self.asymptotic.observed)]
        columns += zip(BAND_NAMES, self.limits.values[:, EXPECTED].T, strict=True)
        return as_table([*self.grid.columns.items(), *columns])

    def to_dict(self) -> dict[str, object]:
        with np.errstate(all="ignore"):
            return super().to_dict() | {"notes": [*self._notes(), *self.notes]}
