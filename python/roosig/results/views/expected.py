"""The chart of an expected significance."""

from functools import partial

import numpy as np

from roosig.results.base import BaseRecord
from roosig.results.expected import ExpectedRecord
from roosig.results.views.chart import Axis, Chart, Level, Panels
from roosig.results.views.layout import Along, expected_marks
from roosig.results.views.text import caveats, method_name, point_label


def expected_label(result: ExpectedRecord) -> str:
    return f"Expected {'global' if result.is_global else 'local'} significance"


def _chart(result: ExpectedRecord) -> Chart:
    along = Along(Axis.of_names("Injected signal", [point_label(result.signal, result)]), np.zeros(1), np.zeros(1, int))
    band = np.array(result.z_band)
    levels = [
        Level("local", f"Chance of {z}#sigma: {chance:.1%}", float(z), f"{z}#sigma")
        for z, chance in result.power.items()
        if np.isfinite(chance)
    ]
    label = f"{expected_label(result)} [#sigma]"
    y = Axis.around(label, band, *(level.y for level in levels), is_log=False)
    caption = (f"Median {band[2]:.2f}#sigma ({method_name(result.method)})", *caveats(result))
    return Chart(expected_label(result), along.axis, y, (*expected_marks(along, band[None]), *levels), caption)


def expected_panels(result: BaseRecord) -> Panels:
    return {"": partial(_chart, result)} if isinstance(result, ExpectedRecord) and np.isfinite(result.z) else {}
