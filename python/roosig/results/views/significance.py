"""The charts of a significance: the local p along a scan, and its map."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from roosig.basics.arrays import Array
from roosig.basics.errors import InputError
from roosig.results.base import BaseRecord
from roosig.results.identity import same_q
from roosig.results.record import LOCAL_CURVE, Record
from roosig.results.views.chart import Axis, Chart, Level, Line, Mark, Panels
from roosig.results.views.layout import Along, Plane, largest_in, spans_a_plane, varying
from roosig.results.views.text import caveats, method_name, point_label, title_of
from roosig.stats import wilks

# These change only the pictures. The sigma lines reach at least this Z, and no more than so many are drawn.
LOWEST_TOP_Z, MAX_LINES = 3, 8
# The expected p is followed down to this share of the smallest observed one, which must stay legible.
EXPECTED_DEPTH = 1e-12
# A q just above the cap, and the smallest p that a float can still draw.
VANISHING_Q, SMALLEST_P = 1e-12, 1e-300
# A global sigma line is placed only where the p(q) curve has at most this relative error, which is 0.1 in Z at 2 sigma.
LARGEST_CURVE_ERROR = 0.25


def local_log_p(result: Record) -> Array:
    """ln of the local p at each point: by toys if the scan has them, and otherwise asymptotic."""
    assert result.scan
    return result.log_p_wilks(result.scan.q) if result.scan.log_p is None else result.scan.log_p


def _drawn_log_p(result: Record, log_p: Array) -> Array:
    """As is usual, a point with no excess is drawn at the limit of a vanishing excess, and not at p = 1."""
    assert result.scan
    if result.uncapped:
        return log_p
    return np.where(result.scan.q > 0, log_p, result.log_p_wilks(VANISHING_Q))


def _p(log_p: Array) -> Array:
    """A p of exactly 0 only says that no toy reached the data, and is not drawn."""
    return np.where(log_p > -np.inf, np.maximum(np.exp(log_p), SMALLEST_P), np.nan)


def _steps(top: float) -> range:
    top = min(math.floor(top), wilks.HIGHEST_Z)
    return range(1, int(top) + 1, max(-(-int(top) // MAX_LINES), 1))


def _caption(result: Record, shown: int, global_from: Record | None = None) -> tuple[str, ...]:
    assert result.scan
    lines, source = [], global_from or result
    z_local = result.z if result.kind == "scan" else result.z_local
    if result.has_no_excess:
        lines.append("No excess")
    elif result.settings.get("z_local") is None and math.isfinite(z_local):
        by_toys = result.kind == "global" and LOCAL_CURVE in result.curves
        lines.append(f"Local {z_local:.2f}#sigma{' (toys)' * by_toys} at {point_label(result.best_point, result)}")
    if source.kind == "global" and math.isfinite(source.z):
        assumed = "" if source.settings.get("z_local") is None else f" for a local {source.z_local:.2f}#sigma"
        lines.append(f"Global {source.z:.2f}#sigma{assumed} ({method_name(source.method)})")
    columns = result.scan.grid.columns
    places = set(zip(*(columns[name] for name in varying(columns)[:shown]), strict=True))
    if len(places) < result.scan.grid.size and (hidden := varying(columns)[shown:]):
        lines.append(f"Largest significance over {', '.join(title_of(name, result) for name in hidden)}")
    return (*lines, *caveats(result))


def check_same_scan(result: Record, other: BaseRecord) -> Record:
    """Refuse global sigma lines that belong to another search."""
    assert result.scan
    if not isinstance(other, Record) or other.kind != "global" or other.curve is None or other.scan is None:
        raise InputError("the global sigma lines need a finished result of roosig global on the observed data.")
    if not other.scan.grid.has_points_of(result.scan.grid):
        raise InputError("the global result has other signal points than the scan, so its sigma lines do not apply.")
    same_law = (other.wilks_weights, other.uncapped) == (result.wilks_weights, result.uncapped)
    if not same_law or not same_q(result.scan.q, other.scan.q):
        raise InputError("the global result has another model, statistic or data than the scan: their q differ.")
    return other


def global_levels(source: Record, by_toys: bool) -> dict[int, float]:
    """For each whole global Z that the result's p(q) curve covers, the local p that has it."""
    if source.kind != "global" or (curve := source.curve) is None:
        return {}
    known = (curve.q > 0) & (curve.log_p < 0) & np.isfinite(curve.log_p) & (curve.relative_error < LARGEST_CURVE_ERROR)
    if not known.any():
        return {}
    z = np.maximum.accumulate(wilks.z_values(curve.log_p[known]))
    levels = [level for level in _steps(z[-1]) if level >= z[0]]
    q = np.interp(levels, z, np.sqrt(curve.q[known])) ** 2
    # A line must cross the drawn curve where q passes the threshold, so both take their local p by one method.
    local = source.curves.get(LOCAL_CURVE) if by_toys else None
    log_p = source.log_p_wilks(q) if local is None else np.interp(q, local.q, local.log_p)
    return dict(zip(levels, np.exp(log_p).tolist(), strict=True))


def _curves(result: Record, along: Along) -> Iterator[Mark]:
    scan = result.scan
    assert scan
    log_p, asymptotic = (_drawn_log_p(result, each) for each in (local_log_p(result), result.log_p_wilks(scan.q)))
    best = largest_in(along.slot, -log_p)
    p = _p(log_p[best])
    yield along.line("observed", f"Observed ({'asymptotic' if scan.log_p is None else 'toys'})", p)
    if scan.log_p is not None and scan.relative_error is not None:
        factor = np.exp(np.nan_to_num(scan.relative_error[best], posinf=0))
        yield along.band("error", "", p / factor, p * factor)
        yield along.line("asymptotic", "Asymptotic", _p(asymptotic[largest_in(along.slot, -asymptotic)]))
    if scan.z_expected is not None:
        z = (
            scan.z_expected
            if result.uncapped
            else np.maximum(scan.z_expected, wilks.z_of(float(result.log_p_wilks(VANISHING_Q))))
        )
        label = f"Expected for {point_label(result.settings['expected'], result)}"
        yield along.line("expected", label, _p(wilks.log_tail(z[largest_in(along.slot, z)])))


def local_p_chart(result: Record, global_from: Record | None = None) -> Chart:
    """``global_from`` gives the global sigma lines, in place of the result's own."""
    assert result.scan
    along = Along.first_of(result.scan.grid.columns, result)
    curves = list(_curves(result, along))
    depths = {curve.role: np.nanmin(np.r_[0.5, curve.y]) for curve in curves if isinstance(curve, Line)}
    if "expected" in depths:
        depths["expected"] = max(depths["expected"], depths["observed"] * EXPECTED_DEPTH)
    lowest = min(depths.values())
    # The next whole sigma below the curves is still shown.
    top = min(max(math.ceil(wilks.z_of(math.log(lowest))), LOWEST_TOP_Z), wilks.HIGHEST_Z)
    y = Axis("Local #it{p}-value", min(math.exp(wilks.log_tail(top)), lowest) / 3, 1, is_log=True)
    levels = [Level("local", "Local significance", math.exp(wilks.log_tail(z)), f"{z}#sigma") for z in _steps(top)]
    for z, p in global_levels(global_from or result, result.scan.log_p is not None).items():
        if p > y.low:
            levels.append(Level("global", "Global significance", p, f"{z}#sigma"))
    return Chart("Local p-value", along.axis, y, (*curves, *levels), _caption(result, 1, global_from))


def _map_chart(result: Record) -> Chart:
    scan = result.scan
    assert scan
    z = wilks.z_values(_drawn_log_p(result, local_log_p(result)))
    z = np.where(z < np.inf, z if result.uncapped else np.maximum(z, 0), np.nan)
    plane = Plane.of(scan.grid.columns, result, z)
    shown, known = z[plane.shown], np.r_[0, 1, z[np.isfinite(z)]]
    method = "asymptotic" if scan.log_p is None else "toys"
    colours = Axis(f"Local significance [#sigma] ({method})", known.min(), known.max())
    marks: list[Mark] = []
    if not result.has_no_excess:
        marks.append(plane.markers("best_point", "Largest significance", largest_in(np.zeros(len(z)), z)))
    for level in _steps(colours.high):
        if len((contour := plane.contour(shown, level))[0]):
            marks.append(Line("contour", "", *contour, tag=f"{level}#sigma"))
    if plane.is_interpolated:
        marks.append(plane.markers("points", "Tested points", plane.shown))
    cells = plane.cells(colours, shown)
    return Chart("Local significance", plane.x.axis, plane.y.axis, tuple(marks), _caption(result, 2), cells)


def local_p_panels(result: BaseRecord) -> Panels:
    if isinstance(result, Record) and result.scan and not result.has_user_statistic:
        return {"": partial(local_p_chart, result)}
    return {}


def map_panels(result: BaseRecord) -> Panels:
    if not (isinstance(result, Record) and result.scan and local_p_panels(result)):
        return {}
    return {"": partial(_map_chart, result)} if spans_a_plane(result.scan.grid.columns, result) else {}
