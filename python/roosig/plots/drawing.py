"""Drawing a chart with Matplotlib."""

from typing import Any

import numpy as np
from matplotlib import patheffects, ticker
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize

from roosig.plots.legend import add_legend
from roosig.plots.looks import COLOURS, LOOKS, look_of, small_font, text
from roosig.results.views.chart import Axis, Band, Cells, Chart, Level, Line, Mark, Markers

# The share of the height that residuals take.
LOWER_SHARE = 0.28
# Labels that have more characters in all than this are slanted.
LEVEL_CHARACTERS = 40
# A logarithmic axis is short if its ends have less than this ratio.
FEW_DECADES = 300


def _add_tags(ax: Axes, chart: Chart) -> None:
    taken = [(chart.x.shares(m.x[0]), chart.y.shares(m.y[0])) for m in chart.marks if isinstance(m, Markers)]
    for mark in chart.in_layers():
        if not isinstance(mark, Line | Level) or not mark.tag:
            continue
        style: dict[str, Any] = {"color": LOOKS[mark.role]["color"], "fontsize": small_font(), "va": "center"}
        if isinstance(mark, Level):
            # Local and global lines can nearly coincide, so their tags stand in two columns.
            offset = small_font() * (2.2 if mark.role == "global" else 0.3)
            ax.annotate(text(mark.tag), (1, mark.y), (offset, 0), ax.get_yaxis_transform(), "offset points", **style)
            continue
        # On a contour, the tag goes where it is farthest from the frame and from other tags.
        x, y = chart.x.shares(mark.x), chart.y.shares(mark.y)
        room = np.min([2 * x, 2 - 2 * x, 2 * y, 2 - 2 * y, *(np.hypot(x - one, y - two) for one, two in taken)], axis=0)
        taken.append((x[best := np.nanargmax(room)], y[best]))
        halo = [patheffects.withStroke(linewidth=small_font() / 4, foreground="white")]
        ax.annotate(text(mark.tag), taken[-1], xycoords="axes fraction", ha="center", path_effects=halo, **style)


def _draw_mark(ax: Axes, mark: Mark) -> Any:
    look = look_of(mark.role)
    if isinstance(mark, Band):
        return ax.fill_between(mark.x, mark.low, mark.high, **look)
    if isinstance(mark, Markers):
        if mark.low is None or mark.high is None:
            return ax.plot(mark.x, mark.y, linestyle="none", zorder=3, **look)[0]
        errors = np.array([mark.y - mark.low, mark.high - mark.y])
        return ax.errorbar(mark.x, mark.y, errors, linestyle="none", capsize=0, zorder=3, **look)
    return ax.axhline(mark.y, **look) if isinstance(mark, Level) else ax.plot(mark.x, mark.y, **look)[0]


def _number_decades(own: Any, axis: Axis) -> None:
    """A short logarithmic axis would have only a number or two, so it gets them at 1, 2 and 5."""
    if axis.is_log and axis.high < FEW_DECADES * axis.low:
        own.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        own.set_major_formatter("{x:g}")
        own.set_minor_formatter(ticker.NullFormatter())


def _draw_cells(ax: Axes, cells: Cells) -> None:
    norm = (LogNorm if cells.axis.is_log else Normalize)(cells.axis.low, cells.axis.high)
    mesh = ax.pcolormesh(cells.x_edges, cells.y_edges, cells.values.T, cmap=COLOURS, norm=norm, rasterized=True)
    (bar := ax.figure.colorbar(mesh, ax=ax, pad=0.02)).set_label(text(cells.axis.label))
    _number_decades(bar.ax.yaxis, cells.axis)


def _set_axis(ax: Axes, which: str, axis: Axis) -> None:
    scale = "log" if axis.is_log else "linear"
    ax.set(**{f"{which}scale": scale, f"{which}lim": (axis.low, axis.high), f"{which}label": text(axis.label)})
    _number_decades(own := getattr(ax, f"{which}axis"), axis)
    if axis.names:
        is_slanted = (
            which == "x" and len(axis.names) > 1 and len(axis.names) * max(map(len, axis.names)) > LEVEL_CHARACTERS
        )
        slant = {"rotation": 50, "ha": "right", "rotation_mode": "anchor"} if is_slanted else {}
        size = small_font() * min(1, 25 / len(axis.names))
        own.set_ticks(range(len(axis.names)), list(map(text, axis.names)), fontsize=size, **slant)
        own.set_minor_locator(ticker.NullLocator())


def _split(ax: Axes) -> Axes:
    """Give the lower part of the axes' place to new axes, and return those."""
    if (place := ax.get_subplotspec()) is None:
        left, bottom, width, height = ax.get_position().bounds
        ax.set_position((left, bottom + LOWER_SHARE * height, width, (1 - LOWER_SHARE) * height))
        return ax.figure.add_axes((left, bottom, width, LOWER_SHARE * height), sharex=ax)
    parts = place.subgridspec(2, 1, height_ratios=(1 - LOWER_SHARE, LOWER_SHARE), hspace=0)
    ax.set_subplotspec(parts[0])
    return ax.figure.add_subplot(parts[1], sharex=ax)


def _draw_marks(ax: Axes, chart: Chart) -> dict[str, Any]:
    """Return the legend's entries."""
    ax.tick_params(which="both", direction="in", top=True, right=True)
    ax.set_axisbelow(False)
    if chart.cells:
        _draw_cells(ax, chart.cells)
    drawn = {mark: _draw_mark(ax, mark) for mark in chart.in_layers()}
    _add_tags(ax, chart)
    _set_axis(ax, "x", chart.x)
    _set_axis(ax, "y", chart.y)
    return {text(mark.label): drawn[mark] for mark in chart.marks if mark.label}


def draw_without_legend(chart: Chart, ax: Axes) -> dict[str, Any]:
    """Return the entries of the legend, which can be placed only once the axes have their size."""
    entries = _draw_marks(ax, chart)
    if chart.below:
        lower = _split(ax)
        _draw_marks(lower, chart.below)
        lower.yaxis.set_major_locator(ticker.MaxNLocator(4, integer=True, symmetric=True))
        lower.set_ylabel(lower.get_ylabel(), loc="center", fontsize=small_font())
        ax.tick_params(labelbottom=False)
        ax.xaxis.label.set_visible(False)
    return entries


def draw(chart: Chart, ax: Axes) -> Axes:
    entries, figure = draw_without_legend(chart, ax), ax.figure.figure
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    add_legend(ax, chart, entries, 0)
    return ax
