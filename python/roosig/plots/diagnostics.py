"""The plots that check a significance: its p(q) curve, trials factor, covariance and weights."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from roosig.io.report import format_p
from roosig.plots.kinds import axes_for
from roosig.plots.looks import look_of, small_font, text
from roosig.results.record import LOCAL_CURVE, Record
from roosig.results.views.diagnostics import shown_covariance

LABELS = {
    "toys": "Importance-sampled toys",
    "plain-toys": "Plain toys",
    LOCAL_CURVE: "Toys at the best point",
    "gp": "Gaussian field",
    "gross-vitells": "Gross–Vitells bound",
}
COLOURS = {
    "toys": "#0072b2",
    "plain-toys": "#009e73",
    LOCAL_CURVE: "#56b4e9",
    "gp": "#d55e00",
    "gross-vitells": "#cc79a7",
}


def _band(ax: Axes, method: str, x: Any, y: Any, error: Any) -> None:
    ax.plot(
        x,
        y,
        color=COLOURS[method],
        label=LABELS[method],
        linestyle="-" if "toys" in method else "-.",
        linewidth=look_of("median")["linewidth"],
    )
    ax.fill_between(x, y - np.minimum(error, 0.9 * y), y + error, color=COLOURS[method], alpha=0.3, linewidth=0)


def p_curve(result: Record, ax: Axes | None = None) -> Axes:
    """p(q) with its error band, against Wilks' theorem.

    Args:
        result: A significance.
        ax: Where to draw.
    """
    ax = axes_for(result, "p", ax)
    for method, curve in result.curves.items():
        shown = curve.p > 0
        _band(ax, method, curve.q[shown], curve.p[shown], curve.p_error[shown])
    if result.wilks_weights:
        q = np.linspace(1e-9, max(curve.q[-1] for curve in result.curves.values()), 200)
        label = "Wilks" + " (local)" * (result.kind == "global")
        ax.plot(q, np.exp(result.log_p_wilks(q)), label=label, **look_of("median"))
    ax.axvline(result.q_obs, color="grey", linestyle=":", label=f"$q_\\mathrm{{obs}}$: $p$ = {format_p(result.log_p)}")
    ax.set(xlabel="$q$", ylabel="Global $p$" if result.kind == "global" else "$p$", yscale="log")
    ax.margins(x=0)
    ax.legend(frameon=True, edgecolor="none", framealpha=0.9, fontsize=small_font(), loc="lower left")
    return ax


def trials_factor(result: Record, ax: Axes | None = None) -> Axes:
    """The trials factor against the local significance, for each method in the result.

    Args:
        result: A significance.
        ax: Where to draw.
    """
    ax = axes_for(result, "trials", ax)
    for method in result.global_curves:
        _band(ax, method, *result.trials_curve(method))
    ax.set(xlabel=r"Local significance $\sqrt{q}$", ylabel="Trials factor", ylim=(0, None))
    ax.margins(x=0)
    ax.legend(frameon=False, fontsize=small_font(), loc="upper left")
    return ax


def covariance(result: Record, ax: Axes | None = None) -> Axes:
    """The covariance of signed Z between grid points.

    Args:
        result: A significance.
        ax: Where to draw.
    """
    ax = axes_for(result, "covariance", ax)
    assert result.covariance
    label, edges, matrix = shown_covariance(result.covariance)
    mesh = ax.pcolormesh(edges, edges, matrix, cmap="RdBu_r", vmin=-1, vmax=1, rasterized=True)
    ax.figure.colorbar(mesh, ax=ax, label=f"Covariance of $Z$ ({result.covariance.method})")
    ax.set(xlabel=text(result.label(label)), ylabel=text(result.label(label)))
    return ax


def weights(result: Record, ax: Axes | None = None) -> Axes:
    """Each toy's weight against its q. Lone large weights to the right of the line would mean a poor mixture.

    Args:
        result: A significance.
        ax: Where to draw.
    """
    ax = axes_for(result, "weights", ax)
    assert result.toys
    finite = np.isfinite(result.toys.q)
    counts, *edges = np.histogram2d(result.toys.q[finite], result.toys.log_weight[finite] / math.log(10), 70)
    mesh = ax.pcolormesh(*edges, np.ma.masked_equal(counts.T, 0), norm="log", rasterized=True)
    ax.figure.colorbar(mesh, ax=ax, label="Toys")
    ax.axvline(result.q_obs, color="grey", linestyle=":")
    ax.set(xlabel="$q$", ylabel=r"$\log_{10}$ weight")
    return ax


PLOTS: dict[str, Callable[[Record, Axes], Axes]] = {
    "p": p_curve,
    "trials": trials_factor,
    "covariance": covariance,
    "weights": weights,
}
