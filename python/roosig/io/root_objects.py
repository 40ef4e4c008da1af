"""ROOT's histograms and graphs, made with uproot so that writing a result needs no ROOT."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import uproot
from uproot.writing import identify

from roosig.basics.arrays import Array

# TH1::kNoStats and TGraph::kClipFrame.
NO_STATS, CLIP_FRAME = np.uint32(1 << 9), np.uint32(1 << 10)


def axis(name: str, label: str, edges: Array, bin_labels: Sequence[str] = ()) -> Any:
    labels = None
    if bin_labels:
        strings = [identify.to_TObjString(text) for text in bin_labels]
        for place, string in enumerate(strings):
            # ROOT finds a label's bin by its unique ID.
            string._bases[0]._members["@fUniqueID"] = place + 1
        labels = identify.to_THashList(strings)
    # With an offset of 0, ROOT keeps the title of a vertical axis clear of its numbers.
    members = {"fLabels": labels, "fTitleOffset": float(name != "yaxis")}
    return identify.to_TAxis(name, label, len(edges) - 1, edges[0], edges[-1], np.asarray(edges, ">f8"), **members)


def _with_bits(thing: Any, change: Callable[[Any], Any]) -> None:
    """Change the bits of TObject with which an object and its members are written. uproot has no argument for them."""
    serialize = thing._serialize
    thing._serialize = lambda out, header, name, bits: serialize(out, header, name, change(bits))


def without_statistics_box(histogram: Any) -> Any:
    _with_bits(histogram, lambda bits: bits | NO_STATS)
    # To an axis, the same bit means that its ticks and labels change sides.
    for name in ("fXaxis", "fYaxis", "fZaxis"):
        _with_bits(histogram.member(name), lambda bits: bits & ~NO_STATS)
    return histogram


def _statistics(values: Array, count: int) -> list[float]:
    return [float(values.size), *[0.0] * count]


def line_histogram(
    heading: str, labels: tuple[str, str], edges: Array, values: Array, errors: Array | None = None
) -> Any:
    shown = np.isfinite(values)
    squares = np.where(shown, 0 if errors is None else np.nan_to_num(errors) ** 2, 0)
    contents, squares = (np.pad(np.where(shown, each, 0.0), 1) for each in (values, squares))
    axes = axis("xaxis", labels[0], edges), axis("yaxis", labels[1], np.arange(2.0))
    return identify.to_TH1x(
        None, heading, contents, *_statistics(values, 4), squares, *axes, fOption="HIST" if errors is None else "E"
    )


def plane_histogram(heading: str, axes: tuple[Any, Any], values: Array, z_label: str, **members: Any) -> Any:
    contents = np.pad(np.asarray(values, float), 1).T.ravel()
    z_axis = axis("zaxis", z_label, np.arange(2.0))
    return identify.to_TH2x(None, heading, contents, *_statistics(values, 7), np.zeros(0), *axes, z_axis, **members)


def map_histogram(heading: str, labels: Sequence[str], edges: Sequence[Array], values: Array) -> Any:
    return plane_histogram(
        heading,
        (axis("xaxis", labels[0], edges[0]), axis("yaxis", labels[1], edges[1])),
        values,
        labels[2],
        fOption="COLZ",
    )


def matrix_histogram(heading: str, rows: str, columns: str, values: Array) -> Any:
    return map_histogram(heading, (rows, columns, ""), [np.arange(length + 1) - 0.5 for length in values.shape], values)


def graph(title: str, x: Array, y: Array, colour: int, dashes: int, width: int, marker: int) -> Any:
    """A TGraph whose line, area and markers have one colour. The numbers are those of TAttLine and TAttMarker."""
    made = uproot.as_TGraph(
        {"x": x, "y": y}, lineColor=colour, lineStyle=dashes, lineWidth=width, markerColor=colour, markerStyle=marker
    )
    named, _, fill, markers = made._bases
    markers._members["fMarkerSize"] = 1.5 if len(x) == 1 else 0.7
    named._members |= {"fName": title, "fTitle": title}
    fill._members["fFillColor"] = colour
    _with_bits(made, lambda bits: bits | CLIP_FRAME)
    return made


def with_error_bars(points: Any, down: Array, up: Array) -> Any:
    """Make a TGraphAsymmErrors of a TGraph. uproot knows that class, but cannot yet write it."""
    errors = np.zeros(len(up)), np.zeros(len(up)), down, up

    def serialize(out: list[bytes], header: bool, name: str | None, flags: Any) -> None:
        start = len(out)
        points._serialize(out, True, name, flags)
        out.extend(b"\x01" + values.astype(">f8").tobytes() for values in errors)
        out.insert(start, uproot.serialization.numbytes_version(sum(map(len, out[start:])), 3))

    made = uproot.models.TGraph.Model_TGraphAsymmErrors_v3.empty()
    made._serialize = serialize
    return made


def with_graphs(histogram: Any, graphs: Sequence[tuple[Any, str]]) -> Any:
    """Put graphs, each with its option, among a histogram's functions, which ROOT draws whenever it draws that."""
    functions = histogram.member("fFunctions")
    functions._data, functions._options = [made for made, _ in graphs], [option.encode() for _, option in graphs]
    functions._members["fSize"] = len(graphs)
    # The file must describe every class that it holds.
    histogram.class_rawstreamers += uproot.models.TGraph.Model_TGraphAsymmErrors_v3.class_rawstreamers
    return histogram
