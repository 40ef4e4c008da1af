"""The kinds of plot, and which of them a result has."""

from collections.abc import Callable
from typing import Any

from matplotlib.axes import Axes

from roosig.basics.errors import InputError, listing
from roosig.results.base import BaseRecord
from roosig.results.record import Record
from roosig.results.views.catalogue import CHARTS

# The plots that check a significance, with what each needs.
DIAGNOSTICS: dict[str, Callable[[Record], Any]] = {
    "p": lambda result: result.curves,
    "trials": lambda result: result.global_curves and result.wilks_weights and result.kind == "global",
    "covariance": lambda result: result.covariance,
    "weights": lambda result: result.toys,
}


def available(result: BaseRecord) -> list[str]:
    """The kinds of plot that a result has the data for.

    Args:
        result: Of any verb.
    """
    if not isinstance(result, BaseRecord):
        raise InputError(f"a plot takes a Result, not a {type(result).__name__}. Read a file with load_result.")
    checks = [kind for kind, has in DIAGNOSTICS.items() if has(result)] if isinstance(result, Record) else []
    return [kind for kind, panels in CHARTS.items() if panels(result)] + checks


def check_kind(result: BaseRecord, kind: str) -> None:
    if kind not in (kinds := available(result)):
        raise InputError(f"this result has no {kind!r} plot, only: {listing(kinds)}.")


def axes_for(result: BaseRecord, kind: str, ax: Axes | None) -> Axes:
    """The caller's axes, or those of a new figure."""
    check_kind(result, kind)
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.tick_params(which="both", direction="in", top=True, right=True)
    return ax
