"""Every kind of chart, with the function that lists a result's panels of it; none if the result lacks the data."""

from collections.abc import Callable

from roosig.results.base import BaseRecord
from roosig.results.views.chart import Panels
from roosig.results.views.expected import expected_panels
from roosig.results.views.fits import fit_panels
from roosig.results.views.limits import cls_panels, exclusion_panels, limit_panels
from roosig.results.views.significance import local_p_panels, map_panels

CHARTS: dict[str, Callable[[BaseRecord], Panels]] = {
    "scan": local_p_panels,
    "map": map_panels,
    "expected": expected_panels,
    "limit": limit_panels,
    "exclusion": exclusion_panels,
    "cls": cls_panels,
    "fit": fit_panels,
}
