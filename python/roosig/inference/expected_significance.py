"""The significance that a signal is expected to have."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

from roosig.basics import inputs
from roosig.basics.errors import InputError
from roosig.basics.inputs import Values, one_of
from roosig.inference.analysis import Analysis
from roosig.inference.asimov_fits import asimov_q, converged
from roosig.inference.by_field import with_covariance
from roosig.inference.by_toys import ToyOptions, check_toy_limits
from roosig.inference.diagnostics import shift_notes
from roosig.inference.expected_by_asimov import with_asimov_band
from roosig.inference.expected_by_toys import throw_expected
from roosig.inference.injection import at_one_point, refitted, signal_values
from roosig.inference.points import signal_points
from roosig.inference.steps import SHIFT_EXCESS, Output, analysing, check_wilks, run_settings
from roosig.io.expected import ExpectedResult
from roosig.model.hypothesis import Hypothesis
from roosig.model.point_table import PointTable
from roosig.roofit.sources import as_model
from roosig.running.checkpoints import Checkpoints
from roosig.running.settings import Run
from roosig.running.throwing import Thrower
from roosig.running.workers import Workers
from roosig.sampling.sampler import FEW_NODES
from roosig.search.linearised import field_obstacle
from roosig.stats.band import BAND
from roosig.stats.grid import Axes

# The default standard error of each Z, and that for a model of a few counts, whose toys cost next to nothing.
PRECISION, COUNTING_PRECISION = 0.03, 0.01


def _asymptotic(analysis: Analysis, base: ExpectedResult, q: float, run: Run, workers: Workers) -> ExpectedResult:
    covariance, notes = None, shift_notes(analysis.observed, q, SHIFT_EXCESS)
    if base.is_global:
        field = replace(analysis.result("global", "gp", math.sqrt(abs(q)), {}), notes=())
        field = with_covariance(analysis, field, "linear", run, workers)
        covariance, notes = field.covariance, list(field.notes)
    return with_asimov_band(replace(base, notes=(*base.notes, *notes)), q, analysis.law, covariance)


def _has_asymptotics(analysis: Analysis, is_global: bool) -> bool:
    observed = analysis.observed
    return not (field_obstacle(observed) if is_global else len(observed.likelihood.parameters.shapes))


def expected_significance(
    model: Any,
    signal: Values,
    scan: Axes | None = None,
    *,
    points: PointTable | None = None,
    prefit: bool = False,
    fit_at: str = "null",
    method: str = "toys",
    set: Values = None,
    null: Values = None,
    two_sided: bool = False,
    uncapped: bool = False,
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
) -> ExpectedResult:
    """Return the median and the band of the Z that experiments with a signal would report, and the power.

    The arguments that are not listed are those of `local_significance`.

    Args:
        signal: The POIs' values, as ``{"mu": 1}`` or ``"mu=1"``. With a scan, also the signal's place in it; by default
            that is the stored one.
        scan, points: As for `global_significance`. With either, or for a whole series, Z is the global one.
        prefit: Take the nuisance parameters as they are stored, and do not read the observed data.
        fit_at: Otherwise they are fitted to the data at the ``null``, or as in Combine at the ``signal``.
        method: ``toys``, or ``asymptotic`` for the Asimov dataset.
        precision: The standard error of each Z at which to stop; by default 0.03, or 0.01 for a few counts.
        toys: In place of a precision, the number of toys with the signal, and of null toys for each quantile.
    """
    one_of(method, ("toys", "asymptotic"), "the method for an expected significance")
    run = Run.of(precision, toys, seed, jobs, scheduler, shard, output, resume, progress).for_method(method)
    values, prefit = signal_values(signal, "--signal"), inputs.flag(prefit, "prefit")
    one_of(fit_at, ("null", "signal"), "--fit-at")
    if fit_at == "signal" and (prefit or ensemble == "nominal"):
        raise InputError("--fit-at signal fits every nuisance parameter, so leave out --prefit and --ensemble.")
    signals = signal_points(model := as_model(model), scan, points, set, required=False)
    hypothesis = Hypothesis.of(signals, set, null, two_sided, uncapped, bins, ensemble)
    limits = partial(check_toy_limits, method, None, ToyOptions.of((), False, (), None), run)
    with analysing(model, hypothesis, run, limits if method == "toys" else None, prefit=prefit) as (analysis, workers):
        observed, statistic = analysis.observed, analysis.observed.likelihood.parameters.statistic
        point, named = at_one_point(analysis, values)
        point = refitted(analysis, point, named) if fit_at == "signal" else point
        precision = run.precision or (COUNTING_PRECISION if observed.likelihood.size <= FEW_NODES else PRECISION)
        settings = run_settings(run) | {"precision": None if run.toys else precision} if method == "toys" else {}
        (q,) = asimov_q(observed, point[None])
        base = ExpectedResult(
            **analysis.common(
                "expected", method, settings | {"fit_at": fit_at}, [method, fit_at, sorted(named.items())]
            ),
            signal=named,
            grid=analysis.grid if signals.columns else None,
            two_sided=statistic.is_two_sided,
            uncapped=statistic.is_uncapped,
            z_asimov=analysis.z_of(q),
        )
        if method == "asymptotic":
            if not base.is_global:
                check_wilks(observed)
            base = _asymptotic(analysis, base, converged(q), run, workers)
            return Checkpoints(run, base).finish(replace(base, z_asymptotic=base.z))
        if not math.isnan(q) and _has_asymptotics(analysis, base.is_global):
            base = replace(base, z_asymptotic=_asymptotic(analysis, base, q, run, workers).z)
        with Checkpoints(run, base) as checkpoints:
            checkpoints.resume(base)
            throw_expected(Thrower(run, workers, checkpoints), "", observed, point, q, BAND, precision)
            return checkpoints.finish(checkpoints.so_far())
