"""The segments of μ over which toys are interpolated. They must hold every limit, and be short enough."""

import numpy as np

from roosig.basics.arrays import Array
from roosig.basics.errors import InputError
from roosig.search.limit_scan import LimitScan
from roosig.search.point_scan import WELL_EXCLUDED
from roosig.search.toy_profiles import ToyProfiles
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
# The μ at which the fit of the data changes to another pdf of a RooMultiPdf is found by so many bisections.
BISECTIONS = 6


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
    expected = likelihood.expected(likelihood.rates(profiles.ensembles(place))).reshape(len(excess), ORDER, -1)
    residuals = likelihood.residuals(*(own.reshape(-1, likelihood.size) for own in (expected[:, 1:], expected[:, :-1])))
    gaps = np.linalg.norm(residuals, axis=1).reshape(len(excess), -1).max(axis=1) / LARGEST_GAP
    return np.asarray(np.maximum(excess, np.where(gaps > 1, HOPELESS * gaps, 0)))


def _halves(scan: LimitScan, point: int, low: float, high: float) -> list[list[float]]:
    """Split a segment in its middle, or where the ensemble jumps to another pdf, as no polynomial can follow that."""
    envelopes = list(scan.profiler.likelihood.parameters.envelopes)

    def pdfs(mu: float) -> list[float]:
        return list(scan.ensembles(np.array([point]), [np.array([mu])])[0, envelopes]) if envelopes else []

    before, after, first = low, high, pdfs(low)
    if first == pdfs(high):
        before = after = ((low**0.5 + high**0.5) / 2) ** 2
    for _ in range(BISECTIONS if after > before else 0):
        middle = (before + after) / 2
        before, after = (middle, after) if pdfs(middle) == first else (before, middle)
    return [pair for pair in ([low, before], [after, high]) if pair[1] > pair[0]]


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
    pieces = [_halves(scan, point, *ends) if index in worst else [ends] for index, ends in enumerate(knots.segments)]
    return Knots(np.concatenate(pieces))
