"""The observed scan."""

from typing import Any

from roosig.basics.inputs import Values
from roosig.inference.points import signal_points
from roosig.inference.steps import Output, run_asymptotic
from roosig.io.result import Result
from roosig.model.hypothesis import Hypothesis
from roosig.model.point_table import PointTable
from roosig.roofit.sources import as_model
from roosig.running.settings import Run
from roosig.stats.grid import Axes


def scan(
    model: Any,
    scan: Axes | None = None,
    *,
    points: PointTable | None = None,
    set: Values = None,
    null: Values = None,
    two_sided: bool = False,
    uncapped: bool = False,
    bins: str = "integrals",
    ensemble: str = "fitted",
    output: Output = None,
    progress: bool | None = None,
) -> Result:
    """Fit the observed data at every grid point. The p-value is the asymptotic local one at the best.

    Args:
        scan, points: As for `global_significance`.
        model, set, null, two_sided, uncapped, bins, ensemble, output, progress: As for `local_significance`.
    """
    signals = signal_points(model := as_model(model), scan, points, set)
    hypothesis = Hypothesis.of(signals, set, null, two_sided, uncapped, bins, ensemble)
    return run_asymptotic("scan", model, hypothesis, None, Run.of(output=output, progress=progress))
