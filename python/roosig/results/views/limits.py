"""The charts of upper limits: along a scan with their bands, over a plane with its contours, and the CLs curves."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from roosig.basics.arrays import Array
from roosig.results.base import BaseRecord
from roosig.results.limit import LimitRecord
from roosig.results.views.chart import Axis, Chart, Level, Line, Mark, Panels, Role
from roosig.results.views.layout import Along, Plane, expected_marks, point_at, spans_a_plane, varying
from roosig.results.views.text import caveats, method_name, point_label, title_of
from roosig.stats.cls import MEDIAN, OBSERVED
from roosig.stats.grid import is_labels

# In a contour, this stands for an infinite limit. The contour then keeps close to the points that are excluded.
NO_LIMIT = 1e6
# These change only the pictures. CLs is shown down to this share of 1 - CL, and up to this multiple of the limits.
CLS_DEPTH, CLS_REACH = 0.04, 1.15


def limit_label(result: LimitRecord) -> str:
    return f"{100 * result.cl:g}% CL upper limit on {title_of(result.poi, result)}"


def _limit_axis_label(result: LimitRecord) -> str:
    return f"{100 * result.cl:g}% CL upper limit on {result.label(result.poi)}"


def _caption(result: LimitRecord, points: Array, fixed: list[str]) -> tuple[str, ...]:
    where = point_label(point_at({name: result.grid.columns[name] for name in fixed}, points[0]), result)
    return (f"CL_{{s}} ({method_name(result.method)})" + f", {where}" * bool(where), *caveats(result))


def _slices(result: LimitRecord, fixed: list[str]) -> dict[str, Array]:
    """The signal points that share each set of values of these parameters, by a name such as "width=2"."""
    columns, found = result.grid.columns, dict[str, list[int]]()
    cells = [
        columns[name].tolist() if is_labels(columns[name]) else [f"{name}={value:.12g}" for value in columns[name]]
        for name in fixed
    ]
    for point in range(result.grid.size):
        found.setdefault(",".join(column[point] for column in cells), []).append(point)
    return {name: np.array(points) for name, points in found.items()}


def _limit_chart(result: LimitRecord, points: Array, fixed: list[str]) -> Chart:
    along = Along.first_of({name: values[points] for name, values in result.grid.columns.items()}, result)
    points = points[np.argsort(along.slot)]
    limits, asymptotic = result.limits.values[points], result.asymptotic.values[points]
    y = Axis.around(_limit_axis_label(result), limits.ravel())
    notes = ("Gaps: no limit",) * (not np.isfinite(limits[:, result.prefit :]).all())
    limits, asymptotic = (np.where(np.isinf(values), np.nan, values) for values in (limits, asymptotic))
    marks: list[Mark] = [] if result.prefit else [along.line("observed", "Observed", limits[:, OBSERVED])]
    marks += expected_marks(along, limits[:, OBSERVED + 1 :])
    if not result.is_asymptotic:
        shown, label = (MEDIAN, "Expected") if result.prefit else (OBSERVED, "Observed")
        marks.append(along.line("asymptotic", f"{label} (asymptotic)", asymptotic[:, shown]))
    if result.poi not in result.units and (limits < 1).any() and y.high > 1:
        marks.append(Level("local", "", 1))
    return Chart("Upper limit", along.axis, y, tuple(marks), _caption(result, points, fixed) + notes)


def _contours(result: LimitRecord, plane: Plane, limits: Array) -> Iterator[Mark]:
    curves: list[tuple[Role, str, int]] = [
        ("observed", "Observed", OBSERVED),
        ("median", "Expected", MEDIAN),
        ("edge", "Expected #pm1#sigma", MEDIAN - 1),
        ("edge", "Expected #pm1#sigma", MEDIAN + 1),
    ]
    for role, label, curve in curves[result.prefit :]:
        x, y = plane.contour(np.log(np.clip(limits[:, curve], 1 / NO_LIMIT, NO_LIMIT)), level=0)
        if len(x):
            yield Line(role, label, x, y)


def _exclusion_chart(result: LimitRecord, points: Array, fixed: list[str]) -> Chart:
    columns = {name: values[points] for name, values in result.grid.columns.items()}
    plane = Plane.of(columns, result, np.zeros(len(points)))
    limits = result.limits.values[points[plane.shown]]
    coloured = limits[:, MEDIAN if result.prefit else OBSERVED]
    colours = Axis.around(_limit_axis_label(result) + " (expected)" * result.prefit, coloured, is_log=True)
    marks = list(_contours(result, plane, limits))
    if plane.is_interpolated:
        marks.append(plane.markers("points", "Tested points", plane.shown))
    nominal, excluded = point_label({result.poi: 1}, result), np.count_nonzero(coloured < 1)
    note = f"{nominal} {'expected to be ' * result.prefit}excluded at {excluded} of {len(coloured)} points"
    cells = plane.cells(colours, np.clip(coloured, colours.low, colours.high))
    return Chart("Exclusion", plane.x.axis, plane.y.axis, tuple(marks), (*_caption(result, points, fixed), note), cells)


def _cls_chart(result: LimitRecord, points: Array, fixed: list[str]) -> Chart:
    curve, limits, size = result.cls_curves[points[0]], result.limits.values[points[0]], 1 - result.cl
    top = np.fmin(curve.mu[-1], result.null + CLS_REACH * np.fmax.reduce(limits - result.null))
    along = Along(Axis(result.label(result.poi), curve.mu[0], top), curve.mu, np.arange(len(curve.mu)))
    marks: list[Mark] = []
    if not result.prefit:
        marks.append(along.line("observed", "Observed", curve.observed))
        if not result.is_asymptotic:
            low, high = curve.observed - curve.observed_error, curve.observed + curve.observed_error
            marks.append(along.band("error", "", low, high))
    marks += [*expected_marks(along, curve.expected), Level("local", f"{100 * result.cl:g}% CL", size)]
    y = Axis("CL_{s}", CLS_DEPTH * size, 1, is_log=True)
    return Chart("Test of each value", along.axis, y, tuple(marks), _caption(result, points, fixed))


def limit_panels(result: BaseRecord) -> Panels:
    if not isinstance(result, LimitRecord):
        return {}
    fixed = varying(result.grid.columns)[1:]
    return {name: partial(_limit_chart, result, points, fixed) for name, points in _slices(result, fixed).items()}


def exclusion_panels(result: BaseRecord) -> Panels:
    if not isinstance(result, LimitRecord):
        return {}
    columns = result.grid.columns
    names = varying(columns)
    if len(names) < 2 or any(is_labels(columns[name]) for name in names[:2]):
        return {}
    return {
        panel: partial(_exclusion_chart, result, points, names[2:])
        for panel, points in _slices(result, names[2:]).items()
        if spans_a_plane({name: columns[name][points] for name in names[:2]}, result)
    }


def cls_panels(result: BaseRecord) -> Panels:
    if not isinstance(result, LimitRecord):
        return {}
    fixed = list(result.grid.columns)
    return {
        name: partial(_cls_chart, result, points, fixed)
        for name, points in _slices(result, varying(result.grid.columns)).items()
        if np.isfinite(result.cls_curves[points[0]].cls).any()
    }
