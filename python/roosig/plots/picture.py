"""Plots as the panels of one picture file."""

from collections.abc import Sequence
from functools import partial

import matplotlib
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from roosig.basics import inputs
from roosig.basics.errors import InputError, listing, not_found
from roosig.io.files import check_output, replacing
from roosig.plots.diagnostics import PLOTS
from roosig.plots.drawing import draw_without_legend
from roosig.plots.kinds import available, check_kind
from roosig.plots.legend import add_legend
from roosig.plots.looks import font_size
from roosig.plots.styles import Style
from roosig.results.base import BaseRecord
from roosig.results.record import Record
from roosig.results.views.catalogue import CHARTS
from roosig.results.views.chart import Chart
from roosig.results.views.significance import check_same_scan, local_p_chart

# A kind with more panels than the first number is drawn only if it is asked for. More than the second are refused.
DEFAULT_PANELS, MAX_PANELS = 4, 60
# The pixels across each panel of a PNG file, and of the maps in any file.
PANEL_PIXELS = 900
# Panels are so much taller if residuals, a legend or slanted labels lie below the frame.
TALLER = 1.2


def _chosen(result: BaseRecord, kinds: list[str], panels: list[str], global_from: Record | None) -> list[Chart | str]:
    """A chart, or the kind of a diagnostic plot, for each panel of the picture."""
    for kind in kinds:
        check_kind(result, kind)
    own = {kind: dict(CHARTS[kind](result)) if kind in CHARTS else {} for kind in kinds or available(result)}
    names = {name for found in own.values() for name in found if name}
    if unknown := [name for name in panels if name not in names]:
        raise not_found("panel", str(unknown[0]), names, "these plots")
    for kind, found in own.items():
        own[kind] = {name: found[name] for name in panels if name in found} or found
    if not kinds:
        own = {kind: found for kind, found in own.items() if len(found) <= max(DEFAULT_PANELS, len(panels))} or own
    if global_from is not None:
        if "scan" not in own or not isinstance(result, Record):
            raise InputError("--global-from is for the 'scan' plot, which is not among those to draw.")
        own["scan"] = {"": partial(local_p_chart, result, check_same_scan(result, global_from))}
    if not own:
        raise InputError("this result has nothing to plot: no scan, no toys and no fits.")
    if (count := sum(map(len, own.values()))) > MAX_PANELS:
        choices = listing(sorted(names))
        raise InputError(f"that would be {count} panels; the limit is {MAX_PANELS}. Choose with --panel: {choices}.")
    chosen: list[Chart | str] = []
    for kind, found in own.items():
        chosen += [make() for make in found.values()] if found else [kind]
    return chosen


def _figure(result: BaseRecord, chosen: list[Chart | str], style: Style) -> Figure:
    columns = min(len(chosen), 2 if len(chosen) <= 8 else 4)
    rows, (width, height) = -(-len(chosen) // columns), style.panel
    if any(isinstance(each, Chart) and (each.below or each.cells or each.x.names) for each in chosen):
        height *= TALLER
    figure = Figure(figsize=(width * columns, height * rows), layout=(layout := ConstrainedLayoutEngine()))
    FigureCanvasAgg(figure)
    places = figure.add_gridspec(rows, columns)
    panels, legends = [figure.add_subplot(places[index]) for index in range(len(chosen))], {}
    for ax, each in zip(panels, chosen, strict=True):
        if isinstance(each, Chart):
            legends[ax] = each, draw_without_legend(each, ax)
        else:
            assert isinstance(result, Record)
            PLOTS[each](result, ax)
        if style.has_label:
            # This keeps the line above the frame free.
            ax.set_title(" ", fontsize=1.2 * font_size("axes.labelsize"))
    layout.execute(figure)
    for ax, (chart, entries) in legends.items():
        add_legend(ax, chart, entries, style.top_share(ax))
    if style.has_label:
        layout.execute(figure)
        figure.set_layout_engine("none")
        for ax in panels:
            style.add_label(ax, is_inside=ax in legends and not legends[ax][0].cells)
    return figure


def save(
    result: BaseRecord,
    path: inputs.PathName,
    kinds: str | Sequence[str] = (),
    *,
    panels: str | Sequence[str] = (),
    style: str | None = None,
    label: str | None = None,
    energy: float | None = None,
    lumi: float | None = None,
    global_from: Record | None = None,
) -> None:
    """Draw plots as the panels of one figure.

    Args:
        result: What to draw.
        path: The picture, whose ending gives its format.
        kinds: Some of `KINDS`; by default all that the result has, but for those with many panels.
        panels: The channels or signal points to draw, of a kind that has a panel for each; by default all.
        style: An experiment: ATLAS, CMS, LHCb, ALICE or DUNE.
        label: What follows the experiment's name, such as "Preliminary".
        energy: The centre-of-mass energy in TeV, for the label.
        lumi: The integrated luminosity in inverse femtobarns, for the label.
        global_from: A global significance of the same scan, which gives the "scan" plot its global sigma lines.
    """
    path, look = inputs.path_of(path, "the picture"), Style.of(style, label, energy, lumi)
    if (ending := path.suffix[1:].lower()) not in FigureCanvasBase.get_supported_filetypes():
        raise InputError(f"{path} must end in a picture format, such as .pdf, .png or .svg.")
    chosen = _chosen(result, inputs.several(kinds), inputs.several(panels), global_from)
    check_output(path)
    with matplotlib.rc_context(look.settings), replacing(path) as scratch:
        figure = _figure(result, chosen, look)
        try:
            figure.savefig(scratch, format=ending, dpi=PANEL_PIXELS / look.panel[0])
        except (RuntimeError, ValueError, KeyError) as error:
            # Some formats need TeX, or a codec, which may be missing.
            raise InputError(f"Matplotlib cannot draw {path}: {error}") from error
