"""The steps that the verbs share."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from roosig.basics import inputs
from roosig.basics.errors import InputError, listing
from roosig.basics.inputs import PathName
from roosig.inference.analysis import Analysis, Limits
from roosig.inference.by_toys import ToyOptions, by_toys, check_toy_limits
from roosig.inference.diagnostics import shift_notes
from roosig.inference.prefit import blinded
from roosig.io.files import check_result_output
from roosig.io.result import Result
from roosig.likelihood.likelihood import Likelihood
from roosig.model.hypothesis import Hypothesis
from roosig.model.statistic import Sides
from roosig.results.from_field import FIELD_PRECISION, with_field
from roosig.roofit.assembly import assemble
from roosig.roofit.sources import as_model
from roosig.running.checkpoints import Checkpoints
from roosig.running.conditions import computing
from roosig.running.progress import Progress
from roosig.running.settings import Run
from roosig.running.workers import Workers
from roosig.search.scan import ScanFit
from roosig.stats.covariance import as_covariance
from roosig.stats.crossings import checked_level

MAX_Z = 35.0
# Wilks' p has a note where shifts of the signal put it off by more than this factor.
SHIFT_EXCESS = 1.5
FIELD_METHODS = ("gp", "gross-vitells")

Output = PathName | None


def checked_z(z_local: float | None) -> float | None:
    if z_local is not None and not 0 <= inputs.number(z_local, "--z-local") <= MAX_Z:
        raise InputError(f"--z-local must be from 0 to the limit of {MAX_Z:g}.")
    return None if z_local is None else float(z_local)


def checked_prefit(prefit: Any, z_local: float | None) -> bool:
    """For a significance, which without data has no q of its own."""
    if inputs.flag(prefit, "prefit") and z_local is None:
        raise InputError("--prefit reads no data, so give --z-local. For a signal's significance, use roosig expected.")
    return bool(prefit)


@contextmanager
def analysing(
    source: Any,
    hypothesis: Hypothesis,
    run: Run,
    check_limits: Limits | None = None,
    files: Sequence[Any] = (),
    prefit: bool = False,
) -> Iterator[tuple[Analysis, Workers]]:
    """Check the output first, and start any workers early, so that they load ROOT while the data are fitted.

    With ``prefit``, the observed data are not read, and the nuisance parameters keep their stored values.
    """
    model = as_model(source)
    check_result_output(run.path, [*model.paths, *files])
    with ExitStack() as stack:
        with Progress(run.progress, "Reading the model"):
            workers = stack.enter_context(Workers(run.jobs, run.scheduler))
            stack.enter_context(computing())
            evaluator = assemble(blinded(model, hypothesis) if prefit else model, hypothesis)
            workers.rehearse(partial(Likelihood.of, evaluator, evaluator.parameters))
        yield Analysis.of(evaluator, hypothesis, check_limits, run.progress, prefit), workers


def run_settings(run: Run) -> dict[str, Any]:
    return {"precision": None if run.toys else run.target, "toys": run.toys, "shard": run.shard and list(run.shard)}


def field_settings(run: Run, level: float, upcrossings: str) -> dict[str, Any]:
    precision = run.precision or FIELD_PRECISION
    return run_settings(run) | {"precision": precision, "level": checked_level(level), "upcrossings": upcrossings}


def with_sampled_field(base: Result, run: Run) -> Result:
    with Progress(run.progress, "Sampling the Gaussian field"):
        return with_field(base, as_covariance(base))


def run_by_toys(
    kind: str,
    model: Any,
    hypothesis: Hypothesis,
    method: str,
    z_local: float | None,
    own: ToyOptions,
    run: Run,
    prefit: bool = False,
) -> Result:
    if own.statistic and hypothesis.sides is Sides.UNCAPPED:
        raise InputError("--uncapped is a form of q, and does not apply to your own statistic.")
    limits = partial(check_toy_limits, method, z_local, own, run)
    files = [file for sample in own.samples for file in sample.files]
    with analysing(model, hypothesis, run, limits, files, prefit) as (analysis, workers):
        return by_toys(
            analysis, analysis.result(kind, method, z_local, run_settings(run) | own.settings()), own, run, workers
        )


def check_wilks(observed: ScanFit) -> None:
    """Refuse an asymptotic local significance that has no basis."""
    parameters = observed.likelihood.parameters
    if len(parameters.shapes):
        names = listing(parameters.names[column] for column in parameters.shapes)
        raise InputError(
            f"Wilks' theorem fails while {names} floats, which the null lacks. Use --set or --method toys."
        )


def by_wilks(analysis: Analysis, base: Result) -> Result:
    """Give a local significance or a scan its asymptotic p."""
    notes = shift_notes(analysis.observed, base.q_obs, SHIFT_EXCESS)
    return replace(base, log_p=base.log_p_asymptotic, notes=(*base.notes, *notes))


def run_asymptotic(kind: str, model: Any, hypothesis: Hypothesis, z_local: float | None, run: Run) -> Result:
    with analysing(model, hypothesis, replace(run, jobs=1, scheduler=None)) as (analysis, _):
        check_wilks(analysis.observed)
        with Checkpoints(run, base := analysis.result(kind, "asymptotic", z_local, {})) as checkpoints:
            return checkpoints.finish(by_wilks(analysis, base))
