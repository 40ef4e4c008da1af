"""The segments of μ over which toys are interpolated. They must hold every limit, and be short enough."""

import numpy as np

from roosig.basics.arrays import Array
from roosig.basics.errors import InputError
from roosig.likelihood.likelihood import Likelihood
from roosig.search.limit_scan import LimitScan
from roosig.search.point_scan import WELL_EXCLUDED
from roosig.search.toy_profiles import SAME_MU, ToyProfiles
from roosig.stats.cls import EXPECTED, OBSERVED
from roosig.stats.cls_estimate import ClsToys
from roosig.stats.knots import ORDER, Knots

# The segments start where the asymptotic CLs is 1 - CL to this power, which is at about 0.7 of a limit.
FIRST_POWER = 0.6
# At their ends the pilot's CLs must be off 1 - CL by this factor; otherwise they grow by this share of their length.
CLEAR_RATIO, WIDENING = 1.25, 0.5
# A segment is split if the mean error of interpolation in ln weight, plus a share of its scatter, which mostly cancels,
# is above the tolerance plus a share of the values. The tolerance moves a limit by 0.3% at most. The profile of a toy
# is the same function of μ with its own nuisance parameters, and so as smooth.
SCATTER_SHARE, TOLERANCE, RELATIVE_TOLERANCE = 0.2, 0.012, 2e-3
# It is also split if the ensembles at two knots are more standard deviations apart, since no toy would serve between.
LARGEST_GAP = 4.0
# A point has at most so many segments. If an error is then still this many times too large, toys are refused.
MOST_SEGMENTS, HOPELESS = 10, 8.0
# The fit of the data may jump to another minimum or another pdf as μ grows. A jump is sought by so many bisections,
# and is one if they leave more than this share of the distance, where a smooth path leaves 1 / 32.
BISECTIONS, JUMP_SHARE = 5, 0.15
# What is left of a segment beside a jump is dropped if it is shorter than this share of μ.
SHORTEST = 10 * SAME_MU


def _merged(windows: Array) -> Knots:
    first, second = windows[np.argsort(windows[:, 0])]
    return Knots(np.array([first, second] if second[0] > first[1] else [[first[0], max(first[1], second[1])]]))


def _few_events(scan: LimitScan, point: int, mu: float) -> float:
    """About the least μ that toys can exclude, by that of an experiment with no events; the formulas go far lower."""
    likelihood, null = scan.profiler.likelihood, scan.null_fits[[point, point]]
    expected = likelihood.expected(likelihood.rates(scan.profiler.at(null, np.array([0, mu]))))
    change = np.abs(expected[1] - expected[0])
    if not np.isinf(scan.top) or len(scan.scans[point].dips) > 1 or change[~likelihood.is_poisson].any():
        return 0.0
    return float(np.nan_to_num(-FIRST_POWER * np.log1p(-scan.cl) * mu / change.sum(), posinf=0))


def first_knots(scan: LimitScan, point: int) -> Knots:
    """One segment about the expected limits of a signal point, and one about the observed if that lies apart."""
    own = scan.scans[point]
    high = np.fmin(own.crossings(WELL_EXCLUDED * (1 - scan.cl)), own.last_defined)
    low = np.fmin(
        own.crossings((1 - scan.cl) ** FIRST_POWER), np.where(high < own.last_defined, high, FIRST_POWER * high)
    )
    low = np.maximum(low, np.minimum(_few_events(scan, point, high.max()), FIRST_POWER * high))
    windows = np.array([[low[EXPECTED].min(), high[EXPECTED].max()], [low[OBSERVED], high[OBSERVED]]])
    return _merged(windows[[0, 0]] if scan.prefit else windows)


def _widened(scan: LimitScan, point: int, knots: Knots, toys: ClsToys) -> Knots:
    """The knots, moved outwards where the pilot's limits are not clearly inside."""
    segments, level = knots.segments.copy(), np.log1p(-scan.cl)
    # Segments that touch form a run, and each curve is judged at the ends of the run that has its asymptotic limit.
    run_of = np.cumsum(np.r_[0, ~knots.covers((segments[1:, 0] + segments[:-1, 1]) / 2)])
    limits = scan.limits[point]
    for run in np.unique(run_of):
        curves = np.isfinite(limits) & (run_of[knots.segment_of(limits)] == run)
        curves[OBSERVED] &= not scan.prefit
        first, last = np.flatnonzero(run_of == run)[[0, -1]]
        low, high = segments[first, 0], segments[last, 1]
        at_low, at_high = (tails.log_cls(own)[curves] - level for tails, own in toys.at(np.array([low, high])))
        if np.any(at_low < np.log(CLEAR_RATIO)):
            segments[first, 0] = max(low - WIDENING * min(low, high - low), segments[first - 1, 1] if first else 0)
        if np.any(at_high > -np.log(CLEAR_RATIO)):
            end = segments[last + 1, 0] if last + 1 < len(segments) else min(scan.top, scan.scans[point].end)
            segments[last, 1] = min(high + WIDENING * (high - low), end)
    return knots if np.array_equal(segments, knots.segments) else Knots(segments)


def _excess(profiles: ToyProfiles, place: int, weights: Array) -> Array:
    """For each segment, its errors on the pilot's toys and its widest gap, over what they may be."""
    likelihood, knots, mu = profiles.profiler.likelihood, profiles.knots[place], profiles.mu[profiles.anchors[place]]
    segment = knots.segment_of(mu)
    inside = np.flatnonzero((mu >= knots.segments[segment, 0]) & (mu <= knots.segments[segment, 1]))
    logs, excess = profiles.at_anchors(weights, place)[1], np.zeros(len(knots.segments))
    logs = logs.max(axis=1, keepdims=True) - logs
    error = logs[:, profiles.at_knots[place]] @ knots.matrix(mu[inside]).T - logs[:, inside]
    error /= TOLERANCE + RELATIVE_TOLERANCE * logs[:, inside]
    np.maximum.at(excess, segment[inside], np.abs(error.mean(axis=0)) + SCATTER_SHARE * error.std(axis=0))
    gaps = np.r_[_steps(likelihood, profiles.ensembles(place)), 0].reshape(-1, ORDER)[:, :-1].max(axis=1) / LARGEST_GAP
    return np.asarray(np.maximum(excess, np.where(gaps > 1, HOPELESS * gaps, 0)))


def _steps(likelihood: Likelihood, points: Array) -> Array:
    """The standard deviations from the ensemble at each point to that at the next."""
    expected = likelihood.expected(likelihood.rates(points))
    return np.asarray(np.linalg.norm(likelihood.residuals(expected[1:], expected[:-1]), axis=1))


def _halves(scan: LimitScan, point: int, profiles: ToyProfiles, place: int, ends: Array) -> list[list[float]]:
    """Split a segment in its middle, or where the ensemble jumps, as no polynomial can follow that."""
    likelihood, mu, (low, high) = profiles.profiler.likelihood, profiles.mu[profiles.anchors[place]], ends
    inside = np.flatnonzero((mu >= low * (1 - SAME_MU)) & (mu <= high * (1 + SAME_MU)))
    mu, points = mu[inside], profiles.expansions.points[profiles.anchors[place]][inside]
    steps = _steps(likelihood, points)
    # The interval in which the ensemble moves fastest, against the intervals beside it.
    speed = np.pad(steps / np.diff(mu), 1, "reflect")
    first = int((2 * speed[1:-1] - speed[:-2] - speed[2:]).argmax())
    mu, points, step = mu[first : first + 2], points[first : first + 2], steps[first]
    for _ in range(BISECTIONS):
        mu = np.insert(mu, 1, mu.mean())
        points = np.insert(points, 1, scan.ensembles(np.array([point]), [mu[1:2]]), axis=0)
        half = int((both := _steps(likelihood, points)).argmax())
        mu, points, step = mu[half : half + 2], points[half : half + 2], both[half]
    before, after = mu if step > JUMP_SHARE * steps[first] else [((low**0.5 + high**0.5) / 2) ** 2] * 2
    return [pair for pair in ([low, before], [after, high]) if pair[1] > pair[0] * (1 + SHORTEST)]


def mended_knots(
    scan: LimitScan, point: int, profiles: ToyProfiles, place: int, toys: ClsToys, weights: Array, is_last: bool
) -> Knots:
    """The knots of a signal point themselves if the pilot finds no fault with them, and otherwise better ones.

    Args:
        scan: The fits of the observed data.
        point: The index of the signal point.
        profiles: The quick statistic with the present knots.
        place: That of the signal point in it.
        toys: The pilot's toys of the point.
        weights: Their data, as ``[toy, node]``.
        is_last: Whether the knots must stay as they are.
    """
    knots, excess = profiles.knots[place], _excess(profiles, place, weights)
    if is_last or len(excess) >= MOST_SEGMENTS:
        if excess.max() > HOPELESS:
            name = scan.profiler.likelihood.parameters.names[scan.profiler.poi]
            raise InputError(
                f"the fit of the observed data changes too abruptly with {name} for toys to be reweighted between its "
                "values. Fix the parameters that jump (--set), or use --method asymptotic."
            )
        return knots
    if excess.max() <= 1:
        return _widened(scan, point, knots, toys)
    worst = np.argsort(-excess)[: min(np.count_nonzero(excess > 1), MOST_SEGMENTS - len(excess))]
    pieces = [
        _halves(scan, point, profiles, place, ends) if index in worst else [ends]
        for index, ends in enumerate(knots.segments)
    ]
    return Knots(np.concatenate(pieces))
