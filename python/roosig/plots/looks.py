"""Colours, sizes and lettering. Sizes follow the fonts of the style in force, so every experiment's style fits."""

from functools import cache
from typing import Any

import matplotlib
import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.font_manager import FontProperties
from matplotlib.mathtext import MathTextParser

from roosig.results.views.chart import Role
from roosig.results.views.text import latex

# The lines' colours can be told apart with any colour vision. Widths and sizes are for a font of 10 points.
BLUE, ORANGE, PURPLE, GREY = "#0072b2", "#d55e00", "#964a8b", "#707070"
LOOKS: dict[Role, dict[str, Any]] = {
    "observed": {"color": "black", "linewidth": 1.4},
    "expected": {"color": BLUE, "linewidth": 1.3, "linestyle": "--"},
    "median": {"color": "black", "linewidth": 1.2, "linestyle": "--"},
    "asymptotic": {"color": GREY, "linewidth": 1.2, "linestyle": ":"},
    "one_sigma": {"color": "#5fc75f", "linewidth": 0},
    "two_sigma": {"color": "#ffe04d", "linewidth": 0},
    "error": {"color": "#c4c4c4", "linewidth": 0},
    "local": {"color": ORANGE, "linewidth": 0.6, "linestyle": "--"},
    "global": {"color": PURPLE, "linewidth": 0.7, "linestyle": "-."},
    "data": {"color": "black", "linewidth": 0.6, "marker": "o", "markersize": 2.8, "markeredgewidth": 0},
    "null_fit": {"color": BLUE, "linewidth": 1.1, "linestyle": "--"},
    "best_fit": {"color": ORANGE, "linewidth": 1.2},
    "contour": {"color": "black", "linewidth": 0.6},
    "points": {"color": "#404040", "marker": "o", "markersize": 1.8, "markeredgewidth": 0, "clip_on": False},
    "best_point": {"color": "#e42536", "marker": "*", "markersize": 9, "markeredgewidth": 0, "clip_on": False},
    "edge": {"color": "black", "linewidth": 0.9, "linestyle": ":"},
}
# Black lines can be seen on all of these colours.
COLOURS = LinearSegmentedColormap.from_list("roosig", matplotlib.colormaps["YlGnBu"](np.linspace(0.03, 0.68, 64)))


@cache
def _is_formula(formula: str) -> bool:
    try:
        MathTextParser("path").parse(formula)
    except ValueError:
        return False
    return True


def text(markup: str) -> str:
    """TLatex for Matplotlib. What that cannot set as a formula stays plain text."""
    return latex(markup, _is_formula)


def font_size(setting: Any) -> float:
    """The points of one of Matplotlib's settings, which may be a word such as "small"."""
    return FontProperties(size=matplotlib.rcParams[setting]).get_size_in_points()


def small_font() -> float:
    """The size for legends and tags. Some styles give the legend the size of the axis labels, which leaves no room."""
    return 0.78 * font_size("axes.labelsize")


def look_of(role: Role) -> dict[str, Any]:
    scale = font_size("axes.labelsize") / 10
    return {key: value * scale if key.endswith(("width", "size")) else value for key, value in LOOKS[role].items()}
