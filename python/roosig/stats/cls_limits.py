"""The limits that weighted toys give: where each CLs curve last falls below 1 - CL, and the error of that."""

from dataclasses import dataclass

import numpy as np

from roosig.basics.arrays import Array
from roosig.stats.cls import CURVES, EXPECTED, MEDIAN, OBSERVED, ClsCurve, in_sigmas, last_crossing
from roosig.stats.cls_estimate import LEVELS, ClsToys, LimitToys
from roosig.stats.knots import Knots, columns_of

# CLs is first taken at between so many values in each segment, as far as a table's work allows: about so many toys
# times values, where a value costs as much as so many toys more. More values take time, and show finer steps.
FEWEST_VALUES, MOST_VALUES, TABLE_WORK, VALUE_OVERHEAD = 10, 100, 1e6, 2000
# It is then taken at each limit, at most so many times, until it is within so many sigmas of 1 - CL, which is 0.4% of
# a limit before interpolation, or a step is located to this share of μ. A try keeps this share of the way inside.
MOST_ROUNDS, FOUND_SIGMAS, FOUND_STEP, INSIDE = 8, 0.008, 2e-3, 0.15
# Where outcomes of a few counts change their order, CLs jumps up, perhaps above 1 - CL again. Such a tooth is sought
# in steps of this share of μ, up to so many steps beyond each limit, where CLs has fallen by about 40%.
TOOTH_STEP, TOOTH_STEPS = 3e-3, 48
# A quantile of counts may lie on either of two steps. Its level is moved by so many standard errors each way, and the
# error of the limit is at least this share of the distance between the two limits.
LEVEL_SIGMAS, SPREAD_SHARE = 2.0, 0.4


@dataclass(frozen=True, eq=False)
class PointLimits:
    """The six limits of a signal point, their errors, and the curves behind them."""

    values: Array
    errors: Array
    curve: ClsCurve


class _Curves:
    """``logs[value, curve]``, which is ln CLs, at ever more values ``mu``.

    For counts there are further curves, whose levels are those of the expected ones lowered and then raised.
    """

    def __init__(self, toys: ClsToys, cl: float, is_rough: bool) -> None:
        self._toys, self._level, self._is_rough = toys, in_sigmas(np.log1p(-cl)), is_rough
        self._levels = np.zeros(0)
        if toys.is_discrete:
            ((tails, thresholds),) = toys.at(toys.knots.values[[len(toys.knots) // 2]])
            spread = LEVEL_SIGMAS * np.array([tails.level_error(own) for own in thresholds[EXPECTED]])
            self._levels = np.r_[LEVELS - spread, LEVELS + spread]
        self.mu, self.observed_error, self.logs = np.zeros(0), np.zeros(0), np.zeros((0, CURVES + len(self._levels)))

    def add(self, mu: Array) -> None:
        mu = np.setdiff1d(mu, self.mu)
        logs, errors = np.empty((len(mu), self.logs.shape[1])), np.zeros(len(mu))
        for row, (tails, thresholds) in enumerate(self._toys.at(mu)):
            errors[row] = 0 if self._is_rough else tails.error(thresholds[OBSERVED])
            logs[row] = tails.log_cls(
                np.r_[thresholds, tails.quantiles(self._levels)] if len(self._levels) else thresholds
            )
        order = np.argsort(every := np.r_[self.mu, mu])
        self.mu, self.logs = every[order], np.r_[self.logs, logs][order]
        self.observed_error = np.r_[self.observed_error, errors][order]

    def _margins(self, logs: Array) -> Array:
        """Return ``[curve, value]``, in sigmas above exclusion."""
        return np.asarray(self._level - in_sigmas(np.minimum(logs.T, 0)))

    def crossings(self, logs: Array) -> Array:
        """The limit of each curve of ``logs[value, curve]``; NaN between two segments, where nothing is known."""
        values = np.array([last_crossing(self.mu, margin)[0] for margin in self._margins(logs)])
        return np.where(np.isinf(values) | self._toys.knots.covers(values), values, np.nan)

    def teeth(self) -> Array:
        """The values beyond each limit at which CLs may have jumped up. They lie on one lattice for all seeds."""
        values = self.crossings(self.logs[:, :CURVES])
        first = np.floor(np.log(values[np.isfinite(values) & (values > 0)]) / TOOTH_STEP)
        mu = np.exp(TOOTH_STEP * np.unique(first[:, None] + np.arange(TOOTH_STEPS)))
        return np.asarray(mu[self._toys.knots.covers(mu) & (mu < self.mu[-1])])

    def wanted(self, is_first: bool) -> Array:
        """A value at each limit that is not yet found."""
        wanted = []
        for margin in self._margins(self.logs[:, :CURVES]):
            value, last = last_crossing(self.mu, margin)
            if np.isfinite(value) and (is_first or np.abs(margin[last : last + 2]).min() > FOUND_SIGMAS):
                low, high = self.mu[last : last + 2]
                inside = INSIDE * (high - low) * (not is_first)
                is_open = high - low > FOUND_STEP * high and self._toys.knots.covers(value)
                wanted += [np.clip(value, low + inside, high - inside)] if is_open else []
        return np.array(wanted)

    def errors(self, values: Array) -> Array:
        """Half the distance between the limits of each curve raised and lowered by its standard error."""
        errors, found = np.full(CURVES, np.nan), np.flatnonzero(np.isfinite(values))
        for curve, (tails, thresholds) in zip(found, self._toys.at(values[found]), strict=True):
            error = tails.error(thresholds[curve], None if curve == OBSERVED else LEVELS[curve - 1])
            ends = np.abs(self.crossings(self.logs[:, [curve]] + [-error, error]) - values[curve])
            # An end that lies beyond the knots is taken to be as far as the other.
            errors[curve] = ends[np.isfinite(ends)].mean() if np.isfinite(ends).any() else values[curve]
        if len(self._levels):
            lowered, raised = self.crossings(self.logs[:, CURVES:]).reshape(2, -1)
            spread = np.nan_to_num(np.abs(raised - lowered), posinf=0)
            errors[EXPECTED] = np.maximum(errors[EXPECTED], SPREAD_SHARE * spread)
        return errors


def point_limits(toys: ClsToys, cl: float, work: float) -> PointLimits:
    """Find the largest μ that each curve does not exclude.

    Args:
        toys: Those of one signal point.
        cl: The confidence level.
        work: About how many toys times values of μ this may take. With none, the limits are only rough.
    """
    curves, each = _Curves(toys, cl, not work), work / (len(toys.owner) + VALUE_OVERHEAD) / len(toys.knots.segments)
    curves.add(toys.knots.spread(int(np.clip(each, FEWEST_VALUES, MOST_VALUES))))
    if toys.is_discrete and not toys.keeps_order:
        curves.add(curves.teeth())
    for attempt in range(MOST_ROUNDS if work else 0):
        if not len(more := curves.wanted(not attempt)):
            break
        curves.add(more)
    values, cls = curves.crossings(curves.logs[:, :CURVES]), np.exp(curves.logs[:, :CURVES])
    curve = ClsCurve(curves.mu, cls, np.nan_to_num(cls[:, OBSERVED] * curves.observed_error))
    errors = curves.errors(values)
    # With few toys, chance can put an outer band inside the next.
    for outer, inner in (
        (MEDIAN - 1, MEDIAN),
        (MEDIAN - 2, MEDIAN - 1),
        (MEDIAN + 1, MEDIAN),
        (MEDIAN + 2, MEDIAN + 1),
    ):
        if np.isfinite(values[[outer, inner]]).all() and (values[outer] - values[inner]) * (outer - inner) < 0:
            values[outer] = values[inner]
    return PointLimits(values, errors, curve)


def limits_of_table(
    toys: LimitToys, knots: list[Knots], observed: list[Array], cl: float, is_rough: bool
) -> list[PointLimits]:
    """The limits of the signal points that share a table, given the knots and the observed profile of each."""
    each, work = enumerate(zip(knots, columns_of(knots), observed, strict=True)), TABLE_WORK / len(knots)
    with np.errstate(all="ignore"):
        return [point_limits(toys.of_point(place, *own), cl, 0 if is_rough else work) for place, own in each]
