"""The histograms of a result file: what a double click in TBrowser draws."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from uproot.writing import identify

from roosig.basics.arrays import Array
from roosig.io.report import format_p, format_z, title
from roosig.results.record import Record
from roosig.results.views import edges_around, largest_q, null_distribution, shown_covariance
from roosig.stats import wilks


def _axis(name: str, label: str, edges: Array, bin_labels: Sequence[str] = ()) -> Any:
    labels = None
    if bin_labels:
        strings = [identify.to_TObjString(text) for text in bin_labels]
        for place, string in enumerate(strings):
            # ROOT finds a label's bin by its unique ID.
            string._bases[0]._members["@fUniqueID"] = place + 1
        labels = identify.to_THashList(strings)
    return identify.to_TAxis(name, label, len(edges) - 1, edges[0], edges[-1], np.asarray(edges, ">f8"), fLabels=labels)


def _without_statistics_box(histogram: Any) -> Any:
    """Set TH1::kNoStats, for which uproot has no argument."""
    serialize = histogram._serialize
    histogram._serialize = lambda out, header, name, flags: serialize(out, header, name, flags | np.uint32(1 << 9))
    return histogram


def _statistics(values: Array, count: int) -> list[float]:
    return [float(values.size), *[0.0] * count]


def line_histogram(
    heading: str, labels: tuple[str, str], edges: Array, values: Array, errors: Array | None = None
) -> Any:
    shown = np.isfinite(values)
    squares = np.where(shown, 0 if errors is None else np.nan_to_num(errors) ** 2, 0)
    contents, squares = (np.pad(np.where(shown, each, 0.0), 1) for each in (values, squares))
    axes = _axis("xaxis", labels[0], edges), _axis("yaxis", labels[1], np.arange(2.0))
    return identify.to_TH1x(
        None, heading, contents, *_statistics(values, 4), squares, *axes, fOption="HIST" if errors is None else "E"
    )


def _map(heading: str, axes: tuple[Any, Any], values: Array, z_label: str, option: str) -> Any:
    contents = np.pad(np.asarray(values, float), 1).T.ravel()
    z_axis = _axis("zaxis", z_label, np.arange(2.0))
    return identify.to_TH2x(
        None, heading, contents, *_statistics(values, 7), np.zeros(0), *axes, z_axis, fOption=option
    )


def map_histogram(heading: str, labels: Sequence[str], edges: Sequence[Array], values: Array) -> Any:
    return _map(
        heading, (_axis("xaxis", labels[0], edges[0]), _axis("yaxis", labels[1], edges[1])), values, labels[2], "COLZ"
    )


def matrix_histogram(heading: str, rows: str, columns: str, values: Array) -> Any:
    return map_histogram(heading, (rows, columns, ""), [np.arange(length + 1) - 0.5 for length in values.shape], values)


def _headline(result: Record) -> Any:
    numbers = {
        "p": result.p_value,
        "p error": result.p_error,
        "Z": result.z,
        "Z error": result.z_error,
        "q obs": result.q_obs,
    }
    if result.kind == "global":
        numbers |= {"local Z": result.z_local, "trials": result.trials_factor}
    numbers |= {"toys": result.n_toys, "failed": result.n_failed}
    numbers |= {name: value for name, value in result.best_point.items() if not isinstance(value, str)}
    numbers = {name: value for name, value in reversed(numbers.items()) if math.isfinite(value) and value}
    numbers = numbers or {"q obs": 0.0}
    heading = f"{title(result)}: p = {format_p(result.log_p)}, Z: {format_z(result, result.z, 2)}"
    axes = (
        _axis("xaxis", "", np.arange(2.0), ["value"]),
        _axis("yaxis", "", np.arange(len(numbers) + 1.0), list(numbers)),
    )
    return _map(heading, axes, np.array([list(numbers.values())]), "", "TEXT")


def histograms(result: Record) -> Iterator[tuple[str, Any]]:
    return ((name, _without_statistics_box(histogram)) for name, histogram in _histograms(result))


def _histograms(result: Record) -> Iterator[tuple[str, Any]]:
    yield "summary/headline", _headline(result)
    if result.scan:
        axes, q = largest_q(result.scan, 2)
        edges = list(map(edges_around, axes.values()))
        if q.ndim == 1:
            labels = next(iter(axes)), "local #sqrt{q}"
            yield "scan/significance", line_histogram("Observed scan", labels, edges[0], wilks.signed_root(q))
        else:
            yield (
                "scan/significance",
                map_histogram("Observed scan", [*axes, "local #sqrt{q}"], edges, wilks.signed_root(q)),
            )
    if result.toys:
        q_edges, probability, error = null_distribution(result)
        labels, logs = ("q", "log_{10} probability per bin"), np.log10(probability)
        yield (
            "toys/q_distribution",
            line_histogram(
                "Weighted null distribution of q", labels, q_edges, logs, error / probability / math.log(10)
            ),
        )
    for method, curve in result.curves.items():
        name, errors = method.replace("-", "_"), curve.relative_error / math.log(10) + 1e-9
        yield (
            f"curves/p_{name}",
            line_histogram(
                f"p(q) by {method}", ("q", "log_{10} p"), edges_around(curve.q), curve.log_p / math.log(10), errors
            ),
        )
        if result.kind == "global" and method in result.global_curves and len(z := result.trials_curve(method)[0]):
            factor, error = result.trials_curve(method)[1:]
            labels = "local #sqrt{q}", "trials factor"
            yield (
                f"curves/trials_{name}",
                line_histogram(f"Trials factor by {method}", labels, edges_around(z), factor, error + 1e-9),
            )
    if result.covariance:
        label, edge, matrix = shown_covariance(result.covariance)
        yield (
            "field/covariance",
            map_histogram(
                f"Covariance of signed Z ({result.covariance.method})",
                (label, label, "covariance"),
                (edge, edge),
                matrix,
            ),
        )
