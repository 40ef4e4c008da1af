"""The CLs upper limit on one POI."""

from dataclasses import replace
from typing import Any

import numpy as np

from roosig.basics import inputs
from roosig.basics.errors import InputError
from roosig.basics.inputs import Values
from roosig.inference.analysis import Analysis
from roosig.inference.diagnostics import ensemble_notes, range_notes
from roosig.inference.limit_toys import limits_by_toys
from roosig.inference.points import signal_points
from roosig.inference.steps import Output, analysing, run_settings
from roosig.io.limit import LimitResult
from roosig.model.hypothesis import Hypothesis
from roosig.model.point_table import PointTable
from roosig.results.limit import as_shown
from roosig.roofit.sources import as_model
from roosig.running.checkpoints import Checkpoints
from roosig.running.progress import Progress
from roosig.running.settings import Run
from roosig.search.limit_scan import LimitScan, scan_for_limits
from roosig.search.poi_range import check_single_poi
from roosig.stats.cls import Limits
from roosig.stats.grid import Axes

DEFAULT_PRECISION = 0.01
# At or below the first, the asymptotic CLs excludes the best fit itself. Beyond the second, fits are too rough.
LOWEST_CL, HIGHEST_CL = 0.5, 0.999999


def _checked_cl(given: Any) -> float:
    if not LOWEST_CL < (cl := inputs.number(given, "--cl")) <= HIGHEST_CL:
        raise InputError(f"--cl is a confidence level such as 0.95: above {LOWEST_CL} and up to {HIGHEST_CL}.")
    return cl


def _check_excludes(scan: LimitScan, poi: str, null: float) -> None:
    if np.isfinite(scan.limits).any():
        return
    if np.isfinite(scan.top):
        cause = f"up to the end of its range, {null + scan.top:g}. If that range is no physics, widen it with --range"
    else:
        cause = "however large it is. Nuisance parameters can mimic or switch off the signal: see --set and --range"
    raise InputError(f"the model cannot exclude any value of {poi} at {100 * scan.cl:g}% CL, {cause}.")


def _asymptotic_result(analysis: Analysis, scan: LimitScan, method: str, run: Run) -> LimitResult:
    parameters, column = scan.profiler.likelihood.parameters, scan.profiler.poi
    poi, null = parameters.names[column], float(parameters.statistic.null[column])
    _check_excludes(scan, poi, null)
    limits = Limits(scan.limits, np.zeros_like(scan.limits))
    limits, curves = as_shown(limits, [own.curve for own in scan.scans], null, scan.prefit)
    common = analysis.common("limit", method, run_settings(run) if method == "toys" else {}, ["limit", method, scan.cl])
    # Those notes are on q and on the toys of a search.
    unfit = range_notes(analysis.observed) + ensemble_notes(analysis.observed) * (not analysis.hypothesis.nominal)
    common["notes"] = tuple(note for note in common["notes"] if note not in unfit)
    common["engine"] = scan.profiler.fitter.engine.value
    return LimitResult(
        **common,
        grid=analysis.grid,
        poi=poi,
        null=null,
        cl=scan.cl,
        best_fit=np.array([np.nan if scan.prefit else null + own.best_mu for own in scan.scans]),
        limits=limits,
        cls_curves=curves,
        asymptotic=limits,
        asymptotic_curves=curves,
        table_points={},
    )


def upper_limit(
    model: Any,
    scan: Axes | None = None,
    *,
    points: PointTable | None = None,
    set: Values = None,
    null: Values = None,
    cl: float = 0.95,
    method: str = "toys",
    prefit: bool = False,
    bins: str = "integrals",
    ensemble: str = "fitted",
    precision: float | None = None,
    toys: float | None = None,
    seed: int | None = None,
    jobs: int | None = None,
    scheduler: Any = None,
    shard: tuple[int, int] | str | None = None,
    output: Output = None,
    resume: bool = False,
    progress: bool | None = None,
) -> LimitResult:
    """Return the observed and the expected CLs upper limits on the POI, at one signal point or at each of many.

    The arguments that are not listed are those of `local_significance`.

    Args:
        scan: Maps each parameter to ``"LO:HI:POINTS"`` or to its values. A series or a patchset has its own points.
        points: Any list of points, as for `global_significance`.
        cl: The confidence level.
        method: ``toys``, with the asymptotic limits beside them, or ``asymptotic`` alone.
        prefit: Give only the expected limits, from the stored values, and never read the observed data.
        precision: The relative standard error of the observed and the median limit; 0.01 by default.
        toys: Throw this many toys for each signal point instead.
    """
    inputs.one_of(method, ("toys", "asymptotic"), "the method of a limit")
    cl, prefit = _checked_cl(cl), inputs.flag(prefit, "prefit")
    run = Run.of(precision, toys, seed, jobs, scheduler, shard, output, resume, progress)
    if method == "asymptotic":
        if run.shard or run.resume:
            raise InputError("--shard and --resume need --method toys.")
        run = replace(run, jobs=1, scheduler=None)
    run, model = replace(run, precision=run.precision or DEFAULT_PRECISION), as_model(model)
    found = signal_points(model, scan, points, set, required=False)
    hypothesis = Hypothesis.of(found, set, null, False, False, bins, ensemble)
    with analysing(model, hypothesis, run, check_single_poi, prefit=prefit) as (analysis, workers):
        with Progress(run.progress, "Finding the asymptotic limits"):
            fitted = scan_for_limits(analysis.observed, cl, prefit)
        base = _asymptotic_result(analysis, fitted, method, run)
        if method == "toys":
            return limits_by_toys(fitted, base, run, workers)
        with Checkpoints(run, base) as checkpoints:
            return checkpoints.finish(base)
