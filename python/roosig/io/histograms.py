"""The histograms of a result file: what a double click in TBrowser draws."""

import math
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from roosig.io.report import format_p
from roosig.io.root_charts import root_chart
from roosig.io.root_objects import axis, line_histogram, map_histogram, plane_histogram, without_statistics_box
from roosig.io.significance_report import format_z
from roosig.results.base import BaseRecord
from roosig.results.record import Record
from roosig.results.views.catalogue import CHARTS
from roosig.results.views.diagnostics import largest_q, null_distribution, shown_covariance
from roosig.results.views.layout import edges_around
from roosig.results.views.text import identifier
from roosig.stats import wilks

# A kind of chart with more panels than this, such as one for each channel, is left to roosig plot.
MAX_STORED = 50
# Each point of a curve has at least this error, since ROOT may leave out a point that has none.
LEAST_ERROR = 1e-9


def _main_numbers(result: Record) -> dict[str, float]:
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
    return numbers | {name: value for name, value in result.best_point.items() if not isinstance(value, str)}


def _headline(result: BaseRecord) -> Any:
    heading = result.heading()
    if isinstance(result, Record):
        numbers, nothing = _main_numbers(result), "q obs"
        heading += f": p = {format_p(result.log_p)}, Z: {format_z(result, result.z, 2)}"
    else:
        numbers, nothing = {name.replace("_", " "): value for name, value in result.numbers().items()}, "toys"
    numbers = {name: value for name, value in reversed(numbers.items()) if math.isfinite(value) and value}
    numbers = numbers or {nothing: 0.0}
    axes = (
        axis("xaxis", "", np.arange(2.0), ["value"]),
        axis("yaxis", "", np.arange(len(numbers) + 1.0), list(numbers)),
    )
    return plane_histogram(heading, axes, np.array([list(numbers.values())]), "", fOption="TEXT")


def histograms(result: BaseRecord) -> Iterator[tuple[str, Any]]:
    """Each histogram, after its path in the file."""
    found = [("summary/headline", _headline(result)), *(_of_significance(result) if isinstance(result, Record) else ())]
    for kind in CHARTS:
        try:
            found += _figures(result, kind)
        except Exception as error:
            # Hours of toys must reach the disk even if their picture cannot be made.
            warnings.warn(f"the result file lacks figures/{kind}: {error!r}", stacklevel=1)
    return ((name, without_statistics_box(histogram)) for name, histogram in found)


def _figures(result: BaseRecord, kind: str) -> Iterator[tuple[str, Any]]:
    panels = CHARTS[kind](result)
    for panel, make in panels.items() if len(panels) <= MAX_STORED else ():
        ending = f"_{identifier(panel)}" if len(panels) > 1 else ""
        yield f"figures/{kind}{ending}", root_chart(chart := make())
        if chart.below:
            yield f"figures/residuals{ending}", root_chart(chart.below)


def _of_significance(result: Record) -> Iterator[tuple[str, Any]]:
    if result.scan and result.scan.grid.is_rectangle:
        axes, q = largest_q(result.scan)
        edges, z = list(map(edges_around, axes.values())), wilks.signed_root(q)
        names = [*map(result.label, axes), "local #sqrt{q}"]
        if q.ndim == 1:
            yield "scan/significance", line_histogram("Observed scan", (names[0], names[1]), edges[0], z)
        else:
            yield "scan/significance", map_histogram("Observed scan", names, edges, z)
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
        name, errors = method.replace("-", "_"), curve.relative_error / math.log(10) + LEAST_ERROR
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
                line_histogram(f"Trials factor by {method}", labels, edges_around(z), factor, error + LEAST_ERROR),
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
