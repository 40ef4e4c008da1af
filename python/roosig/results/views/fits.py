"""The charts of the data with the null and the best fit, and their residuals."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import scipy

from roosig.basics.arrays import Array
from roosig.results.base import BaseRecord
from roosig.results.parts import Spectrum
from roosig.results.record import Record
from roosig.results.views.chart import LOG_SPAN, Axis, Chart, Level, Line, Markers, Panels
from roosig.results.views.layout import MAX_LABELS
from roosig.results.views.text import point_label

# These change only the pictures. More bins than this are merged.
MAX_BINS = 120
# Channels with no more than so many bins each share one chart.
FEW_BINS = 5
# A logarithmic axis ends at the larger of the lowest fit and this many events in a bin.
FEWEST_EVENTS = 0.05
# The residuals' axis reaches at least so many sigma.
RESIDUAL_RANGE = 3
# The chance of a normal number to lie more than one sigma above its mean.
ONE_SIGMA_TAIL = 0.158655254


def poisson_interval(counts: Array) -> tuple[Array, Array]:
    """Garwood's central 68% interval for the mean, which the experiments use as error bars.

    >>> np.round(poisson_interval(np.array([0.0, 3.0])), 2).tolist()
    [[0.0, 1.37], [1.84, 5.92]]
    """
    low = np.where(counts == 0, 0, scipy.special.gammaincinv(counts, ONE_SIGMA_TAIL))
    return low, scipy.special.gammaincinv(counts + 1, 1 - ONE_SIGMA_TAIL)


def residuals(counts: Array, means: Array) -> Array:
    """The signed root of each bin's Poisson deviance. Unlike (n - b) / √b, it is still in sigma where b is small.

    >>> residuals(np.array([0.0, 10100.0]), np.array([2.0, 10000.0])).round(2).tolist()
    [-2.0, 1.0]
    """
    return np.asarray(np.sign(counts - means) * np.sqrt(2 * np.maximum(scipy.special.kl_div(counts, means), 0)))


def spectrum_names(spectra: Sequence[Spectrum]) -> dict[str, Spectrum]:
    """Each by its channel, and by its observable too if the channel has several."""
    uses = Counter(each.channel for each in spectra)
    return {each.channel + f" {each.observable}" * (uses[each.channel] > 1): each for each in spectra}


def _merged(spectrum: Spectrum) -> Spectrum:
    assert spectrum.edges is not None
    bins = len(spectrum.counts)
    least = -(-bins // MAX_BINS)
    step = next((step for step in range(least, 2 * least + 1) if bins % step == 0), least)
    starts = np.arange(0, bins, step)
    counts, null, best = np.add.reduceat([spectrum.counts, spectrum.null, spectrum.best], starts, axis=1)
    return replace(spectrum, edges=spectrum.edges[np.r_[starts, bins]], counts=counts, null=null, best=best)


def _chart(result: BaseRecord, spectrum: Spectrum, x: Axis, y_label: str, scale: Array, caption: str) -> Chart:
    """``scale`` turns each bin's events into its height."""
    edges, counts, null, best = spectrum.edges, spectrum.counts, spectrum.null, spectrum.best
    assert edges is not None
    centres, steps = (edges[1:] + edges[:-1]) / 2, np.repeat(edges, 2)[1:-1]
    low, high = poisson_interval(counts)
    signal = ""
    if isinstance(result, Record):
        rounded = {name: float(f"{value:.3g}") for name, value in result.best_fit.items()}
        signal = point_label({**result.best_point, **rounded}, result)
    fitted = np.maximum(np.maximum(null, best), FEWEST_EVENTS) * scale
    has_many = (counts >= LOG_SPAN).any()
    y = Axis.around(y_label, fitted, counts * scale, np.fmax.reduce(high * scale), is_log=None if has_many else False)
    # A logarithmic axis has no place for an empty bin, which still has its residual.
    heights = np.where(y.is_log & (counts == 0), np.nan, counts) * scale
    marks = (
        Markers("data", "Data", centres, heights, low * scale, high * scale),
        Line("null_fit", "Null fit", steps, np.repeat(null * scale, 2)),
        Line("best_fit", f"Best fit: {signal}" if signal else "Best fit", steps, np.repeat(best * scale, 2)),
    )
    of_data, of_best = residuals(counts, null), residuals(best, null)
    sizes = np.abs(np.r_[of_data, of_best])
    reach = 1.2 * float(sizes[np.isfinite(sizes)].max(initial=RESIDUAL_RANGE))
    lower = (
        Markers("data", "Data", centres, of_data),
        Level("null_fit", "Null fit", 0),
        Line("best_fit", "Best fit", steps, np.repeat(of_best, 2)),
    )
    captions = (caption,) * bool(caption)
    below = Chart("Residuals", x, Axis("Residual [#sigma]", -reach, reach), lower, captions)
    return Chart("Data and fits", x, y, marks, captions, below=below)


def _spectrum_chart(result: BaseRecord, spectrum: Spectrum) -> Chart:
    if spectrum.edges is None:
        return _yields_chart(result, {spectrum.channel: spectrum})
    spectrum, unit = _merged(spectrum), result.units.get(spectrum.observable, "")
    assert spectrum.edges is not None
    widths = np.diff(spectrum.edges)
    if np.allclose(widths, widths[0], atol=0):
        label, scale = f"Events / {widths[0]:.3g} {unit}".strip(), np.ones(len(widths))
    else:
        label, scale = f"Events / {unit or 'unit'}", 1 / widths
    x = Axis(result.label(spectrum.observable), spectrum.edges[0], spectrum.edges[-1])
    has_others = len({each.channel for each in result.spectra}) > 1
    return _chart(result, spectrum, x, label, scale, f"Channel {spectrum.channel}" * has_others)


def _yields_chart(result: BaseRecord, spectra: dict[str, Spectrum]) -> Chart:
    """The bins of several small channels side by side."""
    names = [
        name + f" bin {index + 1}" * (len(each.counts) > 1)
        for name, each in spectra.items()
        for index in range(len(each.counts))
    ]
    columns = {key: np.hstack([getattr(each, key) for each in spectra.values()]) for key in ("counts", "null", "best")}
    joined = Spectrum("", "", np.arange(len(names) + 1) - 0.5, **columns, is_binned=True)
    return _chart(result, joined, Axis.of_names("Channel", names), "Events", np.ones(len(names)), "")


def fit_panels(result: BaseRecord) -> Panels:
    spectra = spectrum_names(result.spectra)
    small = {name: each for name, each in spectra.items() if each.edges is None or len(each.counts) <= FEW_BINS}
    if len(small) < 2 or sum(len(each.counts) for each in small.values()) > MAX_LABELS:
        small = {}
    panels = {name: partial(_spectrum_chart, result, each) for name, each in spectra.items() if name not in small}
    return {"yields": partial(_yields_chart, result, small), **panels} if small else panels
