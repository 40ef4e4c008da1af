"""The figures for a paper. Each function draws on the axes that it is given, or on a new figure, and returns those."""

from matplotlib.axes import Axes

from roosig.basics.errors import InputError, listing, not_found
from roosig.plots.drawing import draw
from roosig.plots.kinds import axes_for, check_kind
from roosig.results.base import BaseRecord
from roosig.results.record import Record
from roosig.results.views.catalogue import CHARTS
from roosig.results.views.significance import check_same_scan, local_p_chart


def _draw(result: BaseRecord, kind: str, ax: Axes | None, panel: str | None = None) -> Axes:
    check_kind(result, kind)
    panels = CHARTS[kind](result)
    if panel is None and len(panels) > 1:
        raise InputError(f"this result has several {kind!r} plots. Give panel= one of: {listing(map(repr, panels))}.")
    if panel is not None and panel not in panels:
        raise not_found("panel", str(panel), panels, f"the {kind!r} plot")
    return draw(panels[next(iter(panels)) if panel is None else panel](), axes_for(result, kind, ax))


def local_p(result: Record, ax: Axes | None = None, *, global_from: Record | None = None) -> Axes:
    """The observed and the expected local p along the first scanned parameter, with local and global sigma lines.

    Args:
        result: Of `roosig.scan` or `roosig.global_significance`.
        ax: Where to draw.
        global_from: A global significance of the same scan, for the global lines of a result that has none.
    """
    check_kind(result, "scan")
    chart = local_p_chart(result, None if global_from is None else check_same_scan(result, global_from))
    return draw(chart, axes_for(result, "scan", ax))


def significance_map(result: Record, ax: Axes | None = None) -> Axes:
    """The local significance over the first two scanned parameters, with contours.

    Args:
        result: Of `roosig.scan` or `roosig.global_significance`.
        ax: Where to draw.
    """
    return _draw(result, "map", ax)


def fit(result: BaseRecord, ax: Axes | None = None, *, panel: str | None = None) -> Axes:
    """The data with the null and the best fit. The residuals get new axes, in the lower part of the place of ``ax``.

    Args:
        result: Any that has fitted the observed data.
        ax: Where to draw.
        panel: The channel, if there are several.
    """
    return _draw(result, "fit", ax, panel)


def expected(result: BaseRecord, ax: Axes | None = None) -> Axes:
    """The median expected significance with its bands.

    Args:
        result: Of `roosig.expected_significance`.
        ax: Where to draw.
    """
    return _draw(result, "expected", ax)


def limit(result: BaseRecord, ax: Axes | None = None, *, panel: str | None = None) -> Axes:
    """The observed and the expected upper limit along the first scanned parameter, with the expected bands.

    Args:
        result: Of `roosig.upper_limit`.
        ax: Where to draw.
        panel: The values of the other scanned parameters, if there are any, such as "width=2".
    """
    return _draw(result, "limit", ax, panel)


def cls_curve(result: BaseRecord, ax: Axes | None = None, *, panel: str | None = None) -> Axes:
    """The observed and the expected CLs against the POI.

    Args:
        result: Of `roosig.upper_limit`.
        ax: Where to draw.
        panel: The signal point, if there are several, such as "m=125".
    """
    return _draw(result, "cls", ax, panel)


def exclusion(result: BaseRecord, ax: Axes | None = None, *, panel: str | None = None) -> Axes:
    """The upper limit over the first two scanned parameters, with the contours inside which a POI of 1 is excluded.

    Args:
        result: Of `roosig.upper_limit`.
        ax: Where to draw.
        panel: The values of the other scanned parameters, if there are any.
    """
    return _draw(result, "exclusion", ax, panel)
