"""A result's p-value from its toys."""

import math
from dataclasses import replace

import numpy as np

from roosig.results.record import LOCAL_CURVE, LOCAL_TABLE, MAIN_TABLE, AnyRecord, Record
from roosig.stats import wilks
from roosig.stats.estimate import Tally, curve, tail_start
from roosig.stats.toys import Curve, Toys

# Toys and asymptotics are said to differ by more than this ratio, if that is so many standard errors.
NOTABLE_RATIO, NOTABLE_PULL = 1.2, 3.0
# With no toy in the tail, this many is the upper limit of a Poisson mean at 95% confidence.
LIMIT_FOR_NONE = 3
# These place the points of the p(q) curve, and do not change p. It has so many steps in Z, up to at least this Z.
CURVE_STEPS, LOWEST_TOP_Z = 60, 3
# That of a user's statistic has so many points, up to this quantile of the toys.
USER_CURVE_POINTS, TOP_QUANTILE = 60, 0.98


def _curve(result: Record, toys: Toys) -> Curve:
    if is_own := result.has_user_statistic:
        thresholds = np.quantile(toys.q[np.isfinite(toys.q)], np.linspace(0, TOP_QUANTILE, USER_CURVE_POINTS))
    else:
        z = wilks.signed_root(result.q_obs)
        thresholds = wilks.signed_square(np.linspace(min(z, 0), max(z + 1, LOWEST_TOP_Z), CURVE_STEPS + 1))
    return curve(toys, np.union1d(thresholds, [result.q_obs]), is_own, not is_own and not result.uncapped)


def from_tables(result: AnyRecord) -> AnyRecord:
    """Fill in everything that follows from the result's toys."""
    local = result.tables.get(LOCAL_TABLE)
    if local and Tally.of(local, float(tail_start(result.q_obs))).effective:
        result = replace(result, curves={**result.curves, LOCAL_CURVE: _curve(result, local)})
    return with_p(result, result.tables.get(MAIN_TABLE, Toys.joined([])))


def with_p(result: AnyRecord, toys: Toys) -> AnyRecord:
    """Fill in p, its curve and the quality of the toys that it rests on."""
    start = float(tail_start(result.q_obs, result.has_user_statistic))
    tally = Tally.of(toys, start)
    log_p, error = (0.0, 0.0) if result.has_no_excess else (tally.log_p, tally.relative_error)
    bounds = (math.exp(log_p), math.exp(log_p))
    if toys.failed.any() and log_p:
        low, high = (replace(toys, q=np.where(toys.failed, q, toys.q)) for q in (-np.inf, np.inf))
        bounds = (math.exp(Tally.of(low, start).log_p), math.exp(Tally.of(high, start).log_p))
    if log_p == -math.inf:
        bounds = (0.0, max(bounds[1], min(LIMIT_FOR_NONE / len(toys), 1)))
    curves = {**result.curves, result.method: _curve(result, toys)} if len(toys) else result.curves
    result = replace(
        result,
        log_p=log_p,
        relative_error=error,
        p_bounds=bounds,
        effective_toys=tally.effective,
        curves=curves,
        largest_weight_share=tally.largest_share if tally.total > 0 and log_p else None,
    )
    return replace(result, comparison=_comparison(result))


def _comparison(result: Record) -> str | None:
    """A sentence for a reader who would have quoted the asymptotic p."""
    gap = result.log_p - result.log_p_asymptotic
    if not math.isfinite(gap) or abs(gap) < max(math.log(NOTABLE_RATIO), NOTABLE_PULL * result.relative_error):
        return None
    source = "The Gaussian field" if result.kind == "global" else "Wilks' theorem"
    return (
        f"{source} does not hold here: its p is {math.exp(abs(gap)):.2g} times too {'small' if gap > 0 else 'large'}, "
        f"so it {'overstates' if gap > 0 else 'understates'} the significance. Quote the toys."
    )
