"""Plots of a result; docs/figures.md shows them. Each function draws on the axes that it is given, or on new ones."""

from collections.abc import Callable

from matplotlib.axes import Axes

from roosig.plots import diagnostics
from roosig.plots.diagnostics import covariance, p_curve, trials_factor, weights
from roosig.plots.figures import cls_curve, exclusion, expected, fit, limit, local_p, significance_map
from roosig.plots.kinds import available
from roosig.plots.picture import save

KINDS: dict[str, Callable[..., Axes]] = {
    "scan": local_p,
    "map": significance_map,
    "fit": fit,
    "expected": expected,
    "limit": limit,
    "exclusion": exclusion,
    "cls": cls_curve,
    **diagnostics.PLOTS,
}

__all__ = [
    "KINDS",
    "available",
    "cls_curve",
    "covariance",
    "exclusion",
    "expected",
    "fit",
    "limit",
    "local_p",
    "p_curve",
    "save",
    "significance_map",
    "trials_factor",
    "weights",
]
