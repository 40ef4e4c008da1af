"""The global significance of a model."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from roosig.basics.errors import InputError
from roosig.basics.inputs import Values, one_of
from roosig.inference.by_field import (
    check_field_limits,
    covariance_source,
    has_toy_scans,
    with_covariance,
)
from roosig.inference.by_toys import ToyOptions
from roosig.inference.points import signal_points
from roosig.inference.steps import (
    FIELD_METHODS,
    Output,
    analysing,
    checked_prefit,
    checked_z,
    field_settings,
    run_by_toys,
    with_sampled_field,
)
from roosig.io.result import Result
from roosig.model.hypothesis import Hypothesis
from roosig.model.point_table import PointTable
from roosig.results.from_field import check_crossings
from roosig.roofit.samples import Sample
from roosig.roofit.sources import as_model
from roosig.running.checkpoints import Checkpoints
from roosig.running.settings import Run
from roosig.sampling.proposal import Points
from roosig.sampling.user_statistic import UserStatistic
from roosig.stats.grid import Axes


def global_significance(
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
    method: str = "toys",
    covariance: Any = None,
    upcrossings: str = "analytic",
    level: float = 0.5,
    precision: float | None = None,
    toys: float | None = None,
    z_local: float | None = None,
    prefit: bool = False,
    seed: int | None = None,
    jobs: int | None = None,
    scheduler: Any = None,
    shard: tuple[int, int] | str | None = None,
    output: Output = None,
    resume: bool = False,
    progress: bool | None = None,
    mixture: Points | Values = (),
    only_mixture: bool = False,
    samples: Sample | Sequence[Sample] = (),
    statistic: UserStatistic | None = None,
) -> Result:
    """Return the chance under the null that the largest q over the grid reaches the observed one.

    The arguments that are not listed are those of `local_significance`.

    Args:
        scan: Maps each parameter to ``"LO:HI:POINTS"`` or to its values. A series or a patchset has its own
            points, which a scan narrows.
        points: Any list of points: a CSV file with a header of names, a mapping of columns, or a mapping for each.
        method: ``toys``, ``plain-toys``, or the asymptotic ``gp`` or ``gross-vitells``.
        covariance: For the asymptotic methods: ``asimov`` (the default), ``linear``, ``toys``, a
            `Covariance`, a matrix or its .npy file, or a result or its file.
        upcrossings: The source of the Gross-Vitells bound: ``analytic``, ``gp``, ``toys`` or ``observed``.
        level: The q at which up-crossings are counted.
        prefit: With ``z_local``: take the nuisance parameters as they are stored, and do not read the observed data.
    """
    one_of(method, ("toys", "plain-toys", *FIELD_METHODS), "the global method")
    run = Run.of(precision, toys, seed, jobs, scheduler, shard, output, resume, progress)
    own = ToyOptions.of(mixture, only_mixture, samples, statistic)
    signals = signal_points(model := as_model(model), scan, points, set)
    hypothesis, z_local = Hypothesis.of(signals, set, null, two_sided, uncapped, bins, ensemble), checked_z(z_local)
    own.check(method, z_local, run)
    prefit = checked_prefit(prefit, z_local)
    if method not in FIELD_METHODS:
        if covariance is not None:
            raise InputError("--covariance needs --method gp or gross-vitells.")
        return run_by_toys("global", model, hypothesis, method, z_local, own, run, prefit)
    if covariance is None:
        covariance = "toys" if upcrossings == "toys" else "asimov"
    settings, source = field_settings(run, level, upcrossings), covariance_source(covariance, signals, run)
    assert signals.grid is not None
    check_crossings(method, upcrossings, signals.grid, has_toy_scans(source), has_scan=not prefit)
    limits = partial(check_field_limits, source)
    with analysing(model, hypothesis, run, limits, [covariance], prefit) as (analysis, workers):
        with Checkpoints(run, base := analysis.result("global", method, z_local, settings)) as checkpoints:
            base = with_covariance(analysis, checkpoints.resume(base), source, run, workers)
            return checkpoints.finish(with_sampled_field(base, run))
