"""A chart as one histogram that carries graphs, so that a double click in TBrowser draws all of it.

A logarithmic axis and a legend belong to a canvas, not to a histogram. So such an axis holds log10 of the values, and
the title names each mark in its colour.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from roosig.basics.arrays import Array
from roosig.io.root_objects import axis, graph, plane_histogram, with_error_bars, with_graphs
from roosig.results.views.chart import Axis, Band, Chart, Level, Line, Mark, Markers, Role, pieces


class Look(NamedTuple):
    colour: int
    dashes: int = 1
    width: int = 2
    marker: int = 20


# ROOT's numbers for colours, line styles and markers.
BLACK, RED, BLUE, GREEN, YELLOW, GREY, DARK_GREY, VIOLET = 1, 633, 601, 417, 800, 920, 922, 881
DASHED, DOTTED, DOT, CROSS = 2, 3, 7, 34
LOOKS: dict[Role, Look] = {
    "observed": Look(BLACK),
    "expected": Look(BLUE, DASHED),
    "median": Look(BLACK, DASHED),
    "asymptotic": Look(DARK_GREY, DOTTED),
    "one_sigma": Look(GREEN),
    "two_sigma": Look(YELLOW),
    "error": Look(GREY),
    "local": Look(RED, DASHED, 1),
    "global": Look(VIOLET, DOTTED, 1),
    "data": Look(BLACK, width=1),
    "null_fit": Look(BLUE, DASHED),
    "best_fit": Look(RED),
    "contour": Look(BLACK, width=1),
    "points": Look(BLACK, marker=DOT),
    "best_point": Look(RED, marker=CROSS),
    "edge": Look(BLACK, DOTTED, 1),
}


def _label(along: Axis) -> str:
    return f"log_{{10}}({along.label})" if along.is_log else along.label


def _axis(name: str, along: Axis, edges: Array | None) -> Any:
    if edges is None:
        edges = np.linspace(along.low, along.high, max(len(along.names), 1) + 1)
    return axis(name, _label(along), along.scaled(edges), along.names)


def _graphs(mark: Mark, chart: Chart) -> Iterator[tuple[Any, str]]:
    look = LOOKS[mark.role]
    title = f"{mark.label} {mark.tag}".strip() if isinstance(mark, Line | Level) else mark.label
    if isinstance(mark, Level):
        mark = Line(mark.role, mark.label, np.array([chart.x.low, chart.x.high]), np.full(2, mark.y))

    def heights(values: Array) -> Array:
        return chart.y.scaled(np.maximum(values, chart.y.low))

    x = chart.x.scaled(mark.x)
    if isinstance(mark, Band):
        for along, low, high in pieces(x, heights(mark.low), heights(mark.high)):
            yield graph(title, np.r_[along, along[::-1]], np.r_[low, high[::-1]], *look), "F"
    elif isinstance(mark, Markers) and mark.low is not None and mark.high is not None:
        for along, y, low, high in pieces(x, chart.y.scaled(mark.y), heights(mark.low), heights(mark.high)):
            yield with_error_bars(graph(title, along, y, *look), y - low, high - y), "PZ"
    else:
        for along, y in pieces(x, chart.y.scaled(mark.y)):
            yield graph(title, along, y, *look), "P" if isinstance(mark, Markers) else "L"


def _heading(chart: Chart) -> str:
    tags: dict[tuple[Role, str], list[str]] = {}
    for mark in chart.marks:
        if mark.label:
            tags.setdefault((mark.role, mark.label), []).append(mark.tag if isinstance(mark, Line | Level) else "")
    entries = []
    for (role, label), own in tags.items():
        listed = f" ({', '.join(own)})" * all(own)
        if LOOKS[role].colour == BLACK:
            listed += {DASHED: " (dashed)", DOTTED: " (dotted)"}.get(LOOKS[role].dashes, "")
        entries.append(f"#color[{LOOKS[role].colour}]{{{label}{listed}}}")
    legend = "   ".join(entries)
    first = ". ".join([_label(chart.cells.axis) if chart.cells else chart.title, *chart.caption])
    # Two lines must fit where ROOT leaves room for one.
    return f"#scale[0.6]{{#splitline{{{first}}}{{{legend}}}}}" if legend else first


def root_chart(chart: Chart) -> Any:
    """A TH2D, which is only the frame unless the chart has cells."""
    if cells := chart.cells:
        axes = _axis("xaxis", chart.x, cells.x_edges), _axis("yaxis", chart.y, cells.y_edges)
        low, high = cells.axis.scaled(np.array([cells.axis.low, cells.axis.high]))
        values = np.clip(cells.axis.scaled(cells.values), low, high)
        # ROOT leaves a cell blank if it is below the minimum, and also if it is exactly 0.
        values = np.where(np.isnan(values), low - 1, np.where(values == 0, np.finfo(np.float32).tiny, values))
        members = {"fOption": "COLZ", "fMinimum": low, "fMaximum": high}
    else:
        axes = _axis("xaxis", chart.x, None), _axis("yaxis", chart.y, None)
        values, members = np.zeros((max(len(chart.x.names), 1), 1)), {"fOption": "COL"}
    frame = plane_histogram(_heading(chart), axes, values, _label(cells.axis) if cells else "", **members)
    return with_graphs(frame, [made for mark in chart.in_layers() for made in _graphs(mark, chart)])
