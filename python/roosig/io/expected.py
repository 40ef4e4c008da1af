"""What `roosig.expected_significance` returns."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from roosig.io.report import format_point, format_sides, run_lines, toy_totals
from roosig.io.result import BaseResult
from roosig.results.expected import ExpectedRecord
from roosig.stats.band import BAND

# Toys and the Asimov dataset are said to differ by more than this in Z, if that is so many standard errors.
NOTABLE_Z, NOTABLE_PULL = 0.1, 3.0


def _with_error(value: float, error: float) -> str:
    if math.isnan(value):
        return "unknown"
    return f"{value:.3f}" + f" ± {error:.3f}" * (round(error, 3) > 0)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ExpectedResult(ExpectedRecord, BaseResult):
    """The significance that experiments with a signal would report; docs/expected.md describes the fields."""

    def heading(self) -> str:
        asimov = "the Asimov dataset" + " and a Gaussian field" * self.is_global + " (asymptotic)"
        scope, sides = "global" if self.is_global else "local", format_sides(self.two_sided, self.uncapped)
        return f"Expected {scope} significance, {sides}, by {asimov if self.is_asymptotic else 'toys'}"

    def _quantile(self, sigma: int) -> str:
        place = BAND.index(sigma)
        if self.q_band[place] <= 0 and not self.uncapped:
            return "no excess"
        return _with_error(self.z_band[place], self.z_band_error[place])

    def _notes(self) -> Iterator[str]:
        if self.is_complete and self.n_toys and math.isnan(self.z_band[-1]):
            yield "Too few toys were thrown to tell the Z of every quantile. Throw more."
        gap = self.z_asymptotic - self.z
        # A search finds the largest excess near the signal, so its median is higher even in large samples.
        if not self.is_global and abs(gap) > max(NOTABLE_Z, NOTABLE_PULL * self.z_error):
            verb = "overstates" if gap > 0 else "understates"
            yield f"The Asimov dataset {verb} the median by {abs(gap):.2f}. Quote the toys."

    def lines(self) -> Iterator[tuple[str, str]]:
        if not math.isnan(self.z):
            yield "median Z", self._quantile(0)
            for sigma in (1, 2):
                yield f"±{sigma} sigma", f"{self._quantile(-sigma)} to {self._quantile(sigma)}"
            for level, chance in self.power.items():
                yield f"chance of {level} sigma", _with_error(chance, self.power_error[level])
        yield "signal", format_point(self.signal)
        if not self.prefit:
            yield "nuisances", f"fitted to the observed data at the {self.settings['fit_at']}"
        if self.grid:
            yield "scan", f"{self.grid.size:,} points"
        if math.isfinite(self.z_asimov) and (self.is_global or not self.is_asymptotic):
            is_beside = self.is_global and not self.is_asymptotic and math.isfinite(self.z_asymptotic)
            local = f"Z = {self.z_asimov:.3f}" + " local" * self.is_global
            yield "Asimov", local + f", {self.z_asymptotic:.3f} global (Gaussian field)" * is_beside
        if not self.is_asymptotic:
            yield "toys", toy_totals(self)
        yield from run_lines(self, self._notes())
