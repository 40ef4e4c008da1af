"""What the reports of all results share: their numbers, last lines and layout, for a terminal or a notebook."""

import html
import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from roosig.basics.arrays import Array
from roosig.results.base import BaseRecord

ENGINES = {
    "fast": "batched",
    "events": "batched, event by event",
    "minuit": "Minuit2 (the batched fits failed their check)",
}
# The least width of a table's columns, which holds most numbers of six digits.
COLUMN_WIDTH = 11


def format_p(log_p: float, relative_error: float = 0.0) -> str:
    """Write a p-value of any size, with its error.

    >>> format_p(math.log(2.87e-7), 0.05)
    '(2.87 ± 0.14)e-07'
    """
    if not math.isfinite(log_p):
        return "0" if log_p < 0 else "undefined"
    exponent = math.floor(log_p / math.log(10) + 1e-4)
    if exponent >= -2:
        p = math.exp(log_p)
        digits = max(3, 1 - math.floor(math.log10(p * relative_error))) if relative_error else 4
        return f"{p:.{digits}f}" + (f" ± {p * relative_error:.{digits}f}" if relative_error else "")
    mantissa = math.exp(log_p - exponent * math.log(10))
    if not relative_error:
        return f"{mantissa:.2f}e{exponent:03d}"
    digits = max(2, 1 - math.floor(math.log10(mantissa * relative_error)))
    return f"({mantissa:.{digits}f} ± {mantissa * relative_error:.{digits}f})e{exponent:03d}"


def format_value(value: float | str) -> str:
    """A number, or the label of a model."""
    return value if isinstance(value, str) else f"{value:.6g}"


def format_point(values: Mapping[str, float | str]) -> str:
    return ", ".join(f"{name} = {format_value(value)}" for name, value in values.items())


def format_sides(two_sided: bool, uncapped: bool) -> str:
    return "uncapped" if uncapped else "two-sided" if two_sided else "one-sided"


def toy_totals(result: BaseRecord) -> str:
    return f"{result.n_toys:,} ({result.n_fitted:,} fitted exactly, {result.n_failed:,} failed)"


def run_lines(result: BaseRecord, notes: Iterable[str] = ()) -> Iterator[tuple[str, str]]:
    """The last lines of every report, with further ``notes`` before the result's own."""
    if result.prefit:
        yield "prefit", "nuisance parameters at their stored values; no observed data were used"
    if result.engine:
        yield "engine", ENGINES[result.engine]
    if result.seed is not None:
        yield "seed", str(result.seed)
    if shard := result.settings.get("shard"):
        yield "shard", f"{shard[0]}/{shard[1]}; combine with roosig merge"
    if not result.is_complete:
        early = "it has no toys yet" if result.prefit else "this is only the fit of the observed data"
        held = "these are the toys so far" if result.n_toys else early
        yield "note", f"The run is not finished; {held}."
    for note in (*notes, *result.notes):
        yield "note", note


def where_saved(result: BaseRecord, path: Path | None) -> str:
    """A sentence to follow the cause of a run's stop."""
    if path is None:
        return ""
    if result.n_toys:
        return f" The toys so far are in {path}; the same command resumes."
    return "" if result.prefit else f" The fit of the observed data is in {path}."


def as_text(result: BaseRecord) -> str:
    rows = list(result.lines())
    width = max(len(label) for label, _ in rows)
    return "\n".join([result.heading(), *(f"  {label:<{width}}  {text}" for label, text in rows)])


def as_html(result: BaseRecord) -> str:
    cell = '<{0} style="text-align:left">{1}</{0}>'.format
    rows = "".join(
        f"<tr>{cell('th', html.escape(label))}{cell('td', html.escape(text))}</tr>" for label, text in result.lines()
    )
    return f"<table><caption>{html.escape(result.heading())}</caption>{rows}</table>"


def as_table(columns: Iterable[tuple[str, Array]]) -> str:
    """Columns of numbers or labels under their names."""
    cells = [[name, *map(format_value, own)] for name, own in columns]
    widths = [max(COLUMN_WIDTH, *map(len, column)) for column in cells]
    return "\n".join(
        "".join(f" {cell:>{width}}" for cell, width in zip(row, widths, strict=True))
        for row in zip(*cells, strict=True)
    )
