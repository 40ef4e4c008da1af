"""Placing a legend where it hides nothing. Matplotlib's "best" place overlooks bands and maps, and makes no room."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.transforms import offset_copy

from roosig.basics.arrays import Array
from roosig.plots.looks import small_font, text
from roosig.results.views.chart import Axis, Band, Chart, Level, Markers, pieces

# The gaps on both sides of a legend together, in units of its font's size.
GAPS = 1.5
# The share of the width that an experiment's label takes inside the frame.
LABEL_WIDTH = 0.55
# The marks keep at least this share of the height, even if the legend then covers some.
LEAST_HEIGHT = 0.25
CORNERS = ("upper right", "upper left", "lower right", "lower left")


def _extent(chart: Chart, left: float, right: float) -> tuple[float, float]:
    """How low and how high the marks reach between two shares of the width."""
    heights = [np.zeros(0)]
    for mark in chart.marks:
        if isinstance(mark, Level):
            heights.append(chart.y.shares(np.array([mark.y])))
            continue
        outlines = [mark.low, mark.high] if isinstance(mark, Band) else [mark.y]
        if isinstance(mark, Markers):
            outlines += [end for end in (mark.low, mark.high) if end is not None]
        for x, *ys in pieces(chart.x.shares(mark.x), *(chart.y.shares(outline) for outline in outlines)):
            if x[0] <= right and x[-1] >= left:
                heights += [np.r_[y[(left <= x) & (x <= right)], np.interp([left, right], x, y)] for y in ys]
    return float(np.hstack(heights).min(initial=1)), float(np.hstack(heights).max(initial=0))


def _is_under_label(corner: str, width: float) -> bool:
    return "upper" in corner and ("left" in corner or width > 1 - LABEL_WIDTH)


def _range_for(chart: Chart, corner: str, width: float, height: float, top_share: float) -> tuple[float, float]:
    """The ends of the y axis, as shares of the chart's own, that clear a corner and the experiment's label."""
    left = 0 if "left" in corner else 1 - width
    lowest, highest = _extent(chart, left, left + width)
    # How far something reaches, and the share of the new axis that must lie beyond it.
    tops, bottoms = [(1.0, 0.0), (_extent(chart, 0, LABEL_WIDTH)[1], top_share)], [(0.0, 0.0)]
    if "upper" in corner:
        tops.append((highest, height + top_share * _is_under_label(corner, width)))
    else:
        bottoms.append((lowest, height))
    length = max(
        (top - bottom) / max(1 - above - below, LEAST_HEIGHT) for top, above in tops for bottom, below in bottoms
    )
    start = min(bottom - below * length for bottom, below in bottoms)
    # A linear axis starts at zero, and cannot be lowered.
    return (-np.inf if start < 0 and not chart.y.is_log else start), start + length


def _is_blank(chart: Chart, corner: str, width: float, height: float) -> bool:
    assert chart.cells
    x, y = chart.x.shares(chart.cells.x_edges), chart.y.shares(chart.cells.y_edges)
    columns = x[:-1] < width if "left" in corner else x[1:] > 1 - width
    rows = y[:-1] < height if "lower" in corner else y[1:] > 1 - height
    return bool(np.isnan(chart.cells.values[np.ix_(columns, rows)]).all())


def _stretch(ax: Axes, axis: Axis, shares: tuple[float, float]) -> None:
    low, high = axis.scaled(np.array([axis.low, axis.high]))
    ax.set_ylim(*axis.unscaled(low + np.array(shares) * (high - low)))
    if axis.is_log and axis.high == 1:
        # The room above a probability of 1 has no scale.
        for is_minor, ticks in ((False, ax.get_yticks()), (True, ax.get_yticks(minor=True))):
            ax.set_yticks([tick for tick in ticks if ax.get_ylim()[0] <= tick <= 1], minor=is_minor)


def add_legend(ax: Axes, chart: Chart, entries: dict[str, Any], top_share: float) -> None:
    """Take the corner that needs the least room, and lengthen the y axis for it. A full map has its legend below."""

    if not entries and not chart.caption:
        return

    def legend(**place: Any) -> Any:
        return ax.legend(
            entries.values(),
            entries.keys(),
            title="\n".join(map(text, chart.caption)) or None,
            fontsize=small_font(),
            title_fontsize=small_font(),
            alignment="left",
            frameon=True,
            facecolor="white",
            edgecolor="none",
            framealpha=1,
            borderpad=0.3,
            borderaxespad=0.9,
            labelspacing=0.3,
            handlelength=2,
            handletextpad=0.6,
            numpoints=1,
            **place,
        )

    def size(columns: int) -> Array:
        pixels = legend(loc="center", ncols=columns).get_window_extent().size + GAPS * small_font() / 72 * ax.figure.dpi
        return np.asarray(pixels / ax.bbox.size)

    width, height = size(1)
    if chart.cells is None:
        sizes = {1: (width, height)} | ({2: tuple(size(2))} if len(entries) > 2 else {})
        ranges = {
            (columns, corner): _range_for(chart, corner, own[0], own[1], top_share)
            for columns, own in sizes.items()
            for corner in CORNERS
            if columns == 1 or own[0] < 1
        }
        columns, corner = min(ranges, key=lambda choice: np.ptp(ranges[choice]))
        free = 1 - top_share * _is_under_label(corner, sizes[columns][0])
        legend(loc=corner, ncols=columns, bbox_to_anchor=(0, 0, 1, free))
        _stretch(ax, chart.y, ranges[columns, corner])
    elif blank := [corner for corner in CORNERS if _is_blank(chart, corner, width, height)]:
        legend(loc=blank[0])
    else:
        lowest = ax.xaxis.get_tightbbox()
        assert lowest
        drop = (ax.get_window_extent().y0 - lowest.y0) / ax.figure.dpi - small_font() / 144
        below = offset_copy(ax.transAxes, ax.figure.figure, y=-drop)
        legend(loc="upper center", bbox_to_anchor=(0.5, 0), bbox_transform=below, ncols=3)
