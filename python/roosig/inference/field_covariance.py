"""The covariance of a model's scan."""

from functools import partial
from typing import Any

from roosig.basics.inputs import Values, one_of
from roosig.inference.by_field import (
    FITTED,
    check_field_limits,
    covariance_source,
    with_covariance,
)
from roosig.inference.points import signal_points
from roosig.inference.steps import analysing
from roosig.model.hypothesis import Hypothesis
from roosig.model.point_table import PointTable
from roosig.roofit.sources import as_model
from roosig.running.checkpoints import Checkpoints
from roosig.running.settings import Run
from roosig.stats.covariance import Covariance, as_covariance
from roosig.stats.grid import Axes


def field_covariance(
    model: Any,
    scan: Axes | None = None,
    *,
    points: PointTable | None = None,
    method: str = "asimov",
    set: Values = None,
    null: Values = None,
    bins: str = "integrals",
    ensemble: str = "fitted",
    toys: float | None = None,
    seed: int | None = None,
    jobs: int | None = None,
    scheduler: Any = None,
    progress: bool | None = None,
) -> Covariance:
    """Return the covariance of signed Z over the grid.

    Args:
        method: By ``asimov`` refits, ``linear`` derivatives or fitted ``toys``.
        toys: The number of those toys; 2,000 by default.
        model, scan, points, set, null, bins, ensemble, seed, jobs, scheduler, progress: As for `global_significance`.
    """
    one_of(method, FITTED, "the covariance method")
    run = Run.of(toys=toys, seed=seed, jobs=jobs, scheduler=scheduler, progress=progress)
    signals = signal_points(model := as_model(model), scan, points, set)
    hypothesis = Hypothesis.of(signals, set, null, False, False, bins, ensemble)
    source = covariance_source(method, signals, run)
    with analysing(model, hypothesis, run, partial(check_field_limits, source)) as (analysis, workers):
        with Checkpoints(run, base := analysis.result("global", "gp", None, {})) as checkpoints:
            return as_covariance(with_covariance(analysis, checkpoints.resume(base), source, run, workers))
