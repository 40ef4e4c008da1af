"""From one set of weighted toys to the CLs curves of a signal point, its limits and their errors.

A toy from a mixture has a weight for the background and one for each μ, so it serves every curve at every μ (Berns,
arXiv:2303.11290). As in `roosig.stats.estimate`, a toy counts at its quick statistic, and if it was fitted, with
1 / chance at its exact one less the same at the quick one. Here μ is counted from its null value.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy

from roosig.basics.arrays import Array, distinct_rows
from roosig.stats.cls import BAND_SIGMAS, CURVES, LEAST_LOG, OBSERVED, ClsCurve, in_sigmas, last_crossing
from roosig.stats.estimate import tail_start
from roosig.stats.knots import Knots, columns_of
from roosig.stats.toys import ToyTable

# CLs is first taken at between so many values in each segment, as far as a table's work allows: about so many toys
# times values. More values take time, and show more of the steps that CLs has with few events.
FEWEST_VALUES, MOST_VALUES, TABLE_WORK = 10, 150, 1.5e6
# It is then taken at each limit, at most so many times, until it is within so many sigmas of 1 - CL, which is 0.4% of
# a limit before interpolation, or a step is located to this share of μ. A try keeps this share of the way inside.
MOST_ROUNDS, FOUND_SIGMAS, FOUND_STEP, INSIDE = 8, 0.008, 2e-3, 0.15
# One value takes as long as so many toys more. Equal toys are joined if, of the first so many, under this share differ.
VALUE_OVERHEAD, SAMPLED_TOYS, DISTINCT_SHARE = 2000, 256, 0.9
# No interpolated weight is taken above the exponential of this, which is far beyond any that a mixture gives.
LARGEST_LOG_WEIGHT = 50.0


def q_tilde(profiles: Array, matrix: Array, mu: Array) -> Array:
    """Return q̃_μ as ``[value, dataset]``.

    Args:
        profiles: ``[dataset, 1 + knot]``: the best-fit μ, and then at each knot 2 NLL above that of the best fit.
        matrix: `Knots.matrix` for the values.
        mu: The values to test.
    """
    return np.where(mu[:, None] > profiles[:, 0], np.maximum(matrix @ profiles[:, 1:].T, 0), 0)


@dataclass(frozen=True, eq=False)
class LimitToys(ToyTable):
    """One row for each toy of some signal points; docs/limits.md describes the columns."""

    fit_chance: Array
    log_weights: Array
    quick: Array
    exact: Array

    def of_point(self, knots: Knots, columns: slice, observed: Array) -> "ClsToys":
        """Those of the signal point that has these knots and these columns of a row."""
        share = np.divide(self.fitted, self.fit_chance, out=np.zeros(len(self)), where=self.fitted)
        rows = np.c_[self.log_weights[:, columns], self.quick[:, columns], self.exact[:, columns], share]
        repeats = np.ones(len(rows))
        # Toys of a few counts repeat, and the steps of their CLs take many values of μ to find.
        if len(distinct_rows(rows[:SAMPLED_TOYS])[0]) < DISTINCT_SHARE * min(len(rows), SAMPLED_TOYS):
            first, place = distinct_rows(rows)
            rows, repeats = rows[first], np.bincount(place).astype(float)
        log_weights, quick, exact = np.split(rows[:, :-1], 3, axis=1)
        return ClsToys(knots, observed, log_weights, quick, exact, rows[:, -1], repeats)


@dataclass(frozen=True, eq=False)
class PointLimits:
    """The six limits of a signal point, their errors, and the curves behind them."""

    values: Array
    errors: Array
    curve: ClsCurve


class _Tails:
    """The toys at one μ, by falling q. An entry is a toy at its quick or at its exact statistic."""

    def __init__(self, toys: "ClsToys", q: Array, signal: Array) -> None:
        self._toys, self._q, self._signal = toys, q, signal
        order = np.argsort(falling := -q)
        self._sorted = falling[order]
        self._sums = np.empty((2, len(q) + 1))
        self._sums[:, 0] = 0
        np.cumsum(toys.background_of_entries[order], out=self._sums[0, 1:])
        np.cumsum((signal[toys.owner] * toys.share)[order], out=self._sums[1, 1:])

    def quantiles(self, levels: Array) -> Array:
        """The largest q that the background reaches with at least each of these probabilities."""
        reached = np.maximum.accumulate(self._sums[0, 1:]) if self._toys.is_thinned else self._sums[0, 1:]
        return np.asarray(-self._sorted[np.searchsorted(reached, levels * self._sums[0, -1]).clip(0, len(reached) - 1)])

    def log_cls(self, thresholds: Array) -> Array:
        """NaN where no toy of the background reaches a threshold."""
        background, signal = self._sums[:, np.searchsorted(self._sorted, -tail_start(thresholds), side="right")]
        logs = np.log(np.maximum(signal, 0) / np.where(background > 0, background, np.nan)).clip(LEAST_LOG, 0)
        return np.where(thresholds > 0, logs, 0)

    def error(self, threshold: float, level: float | None = None) -> float:
        """The standard error of ln CLs, from each toy's influence on it.

        If the threshold is the quantile at a ``level``, it moves with the toys too. Its effect is taken over one
        standard error to each side, so that a quantile close to a step of discrete counts has a large error.
        """
        toys = self._toys
        if threshold <= 0:
            return 0.0
        passing = np.bincount(toys.owner, toys.share * (self._q >= tail_start(threshold)), len(toys.background))
        signal, background = passing * self._signal, passing * toys.background
        influence = signal / signal.sum() - background / background.sum()
        if level is not None:
            on_level = (background - toys.background * background.sum() / toys.background.sum()) / toys.background.sum()
            if spread := np.sqrt(on_level**2 @ (1 / toys.repeats)):
                below, above = self.log_cls(self.quantiles(np.array([level - spread, level + spread])))
                influence -= (above - below) / (2 * spread) * on_level
        return float(np.sqrt(influence**2 @ (1 / toys.repeats)))


class ClsToys:
    """The toys of one signal point.

    Args:
        knots: The values of μ at which they were fitted and weighed.
        observed: The profile of the observed data; see `q_tilde`.
        log_weights: ``[toy, 1 + knot]``: for the background, and then for the ensemble at each knot.
        quick: ``[toy, 1 + knot]``: the quick profiles.
        exact: The same from fits, where ``exact_share`` is not zero.
        exact_share: ``[toy]``: 1 / chance for a toy that was fitted, and otherwise 0.
        repeats: ``[toy]``: how many equal toys each stands for.
    """

    def __init__(
        self,
        knots: Knots,
        observed: Array,
        log_weights: Array,
        quick: Array,
        exact: Array,
        exact_share: Array,
        repeats: Array,
    ) -> None:
        self._knots, self._observed = knots, observed[None]
        self._log_weights = np.asfortranarray(log_weights[:, 1:], float)
        by_quick, by_exact = np.flatnonzero(exact_share != 1), np.flatnonzero(exact_share)
        self.owner, self.share = np.r_[by_quick, by_exact], np.r_[1 - exact_share[by_quick], exact_share[by_exact]]
        self._profiles = np.asfortranarray(np.r_[quick[by_quick], exact[by_exact]], float)
        self.repeats, self.background = repeats, repeats * np.exp(log_weights[:, 0].astype(float))
        self.background_of_entries = self.background[self.owner] * self.share
        self.is_thinned = len(self.owner) > len(quick)
        self._levels = scipy.special.ndtr(BAND_SIGMAS)

    def _at(self, mu: Array) -> Iterator[tuple[_Tails, Array]]:
        """The tails at each μ, and the threshold of each curve."""
        matrix = self._knots.matrix(mu)
        for place, observed in enumerate(q_tilde(self._observed, matrix, mu)):
            signal = self.repeats * np.exp(np.minimum(self._log_weights @ matrix[place], LARGEST_LOG_WEIGHT))
            tails = _Tails(self, q_tilde(self._profiles, matrix[place, None], mu[place, None])[0], signal)
            yield tails, np.concatenate([observed, tails.quantiles(self._levels)])

    def curves(self, mu: Array, with_error: bool = False) -> Array:
        """Return ``[value, curve + 1]``: ln CLs, and last the error of the observed one if that is wanted."""
        rows = np.zeros((len(mu), CURVES + 1))
        for row, (tails, thresholds) in zip(rows, self._at(mu), strict=True):
            row[:CURVES], row[CURVES] = tails.log_cls(thresholds), with_error and tails.error(thresholds[OBSERVED])
        return rows

    def _wanted(self, mu: Array, margins: Array, is_first: bool) -> Array:
        """A value at each limit that is not yet found, given ``margins[value, curve]`` in sigmas."""
        wanted = []
        for margin in margins.T:
            value, last = last_crossing(mu, margin)
            if np.isfinite(value) and np.abs(margin[last : last + 2]).min() > FOUND_SIGMAS:
                low, high = mu[last : last + 2]
                inside = INSIDE * (high - low) * (not is_first)
                is_open = high - low > FOUND_STEP * high and self._knots.covers(value)
                wanted += [np.clip(value, low + inside, high - inside)] if is_open else []
        return np.setdiff1d(wanted, mu)

    def limits(self, cl: float, work: float) -> PointLimits:
        """Find the largest μ that each curve does not exclude.

        Args:
            cl: The confidence level.
            work: About how many toys times values of μ this may take. With none, the limits are only rough.
        """
        level, each = (
            in_sigmas(np.log1p(-cl)),
            int(work / (len(self.owner) + VALUE_OVERHEAD) / len(self._knots.segments)),
        )
        mu = np.unique(self._knots.spread(int(np.clip(each, FEWEST_VALUES, MOST_VALUES))))
        curves = self.curves(mu, bool(work))
        for attempt in range(MOST_ROUNDS if work else 0):
            if not len(more := self._wanted(mu, level - in_sigmas(curves[:, :CURVES]), not attempt)):
                break
            order = np.argsort(mu := np.r_[mu, more])
            mu, curves = mu[order], np.r_[curves, self.curves(more, with_error=True)][order]
        crossings = [last_crossing(mu, level - in_sigmas(curve))[0] for curve in curves.T[:CURVES]]
        values, errors = np.array(crossings), np.full(CURVES, np.nan)
        # Between two segments nothing is known.
        values[np.isfinite(values) & ~self._knots.covers(values)] = np.nan
        found = np.flatnonzero(np.isfinite(values))
        for curve, (tails, thresholds) in zip(found, self._at(values[found]), strict=True):
            error = tails.error(thresholds[curve], None if curve == OBSERVED else self._levels[curve - 1])
            # Half the distance between the limits of the curve raised and lowered by its error. An end that lies
            # beyond the knots is taken to be as far as the other.
            moved = level - in_sigmas(np.minimum(curves[:, curve] + np.array([[-error], [error]]), 0))
            ends = np.abs([last_crossing(mu, margin)[0] - values[curve] for margin in moved])
            errors[curve] = ends[np.isfinite(ends)].mean() if np.isfinite(ends).any() else values[curve]
        cls = np.exp(curves[:, :CURVES])
        return PointLimits(values, errors, ClsCurve(mu, cls, np.nan_to_num(cls[:, OBSERVED] * curves[:, CURVES])))


def limits_of_table(
    toys: LimitToys, knots: list[Knots], observed: list[Array], cl: float, is_rough: bool
) -> list[PointLimits]:
    """The limits of the signal points that share a table, given the knots and the observed profile of each."""
    each = zip(knots, columns_of(knots), observed, strict=True)
    return [toys.of_point(*own).limits(cl, 0 if is_rough else TABLE_WORK / len(knots)) for own in each]
