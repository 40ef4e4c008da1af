"""The observed scan, with the local p at each point."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from roosig.basics.inputs import Values, one_of
from roosig.inference.asimov_fits import asimov_q, converged
from roosig.inference.by_toys import ToyOptions, check_toy_limits
from roosig.inference.injection import at_each_point, signal_values
from roosig.inference.points import signal_points
from roosig.inference.scan_by_toys import scan_by_toys
from roosig.inference.steps import Output, analysing, by_wilks
from roosig.io.result import Result
from roosig.model.hypothesis import Hypothesis
from roosig.model.point_table import PointTable
from roosig.roofit.sources import as_model
from roosig.running.checkpoints import Checkpoints
from roosig.running.settings import Run
from roosig.stats.grid import Axes


def scan(
    model: Any,
    scan: Axes | None = None,
    *,
    points: PointTable | None = None,
    method: str = "asymptotic",
    expected: Values = None,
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
) -> Result:
    """Fit the observed data at every signal point. The result's own p is the local one where q is largest.

    The arguments that are not listed are those of `local_significance`.

    Args:
        scan, points: As for `global_significance`.
        method: ``asymptotic``, or ``toys`` for the exact local p at every point.
        expected: A signal, as ``{"mu": 1}`` or ``"mu=1"``. The scan then has its median local Z at each point.
        precision: The relative standard error of each p, and the standard error of each expected Z; 0.05 by default.
        toys: In place of a precision, the number of toys for each p and each median.
    """
    one_of(method, ("asymptotic", "toys"), "the method for a scan")
    run = Run.of(precision, toys, seed, jobs, scheduler, shard, output, resume, progress).for_method(method)
    settings = {"expected": dict(sorted(signal_values(expected, "--expected").items()))} if expected else {}
    signals = signal_points(model := as_model(model), scan, points, set)
    hypothesis = Hypothesis.of(signals, set, null, two_sided, uncapped, bins, ensemble)
    limits = partial(check_toy_limits, method, None, ToyOptions.of((), False, (), None), run)
    with analysing(model, hypothesis, run, limits if method == "toys" else None) as (analysis, workers):
        injected = at_each_point(analysis, settings["expected"]) if settings else None
        if method == "toys":
            return scan_by_toys(analysis, injected, settings, run, workers)
        with Checkpoints(run, base := analysis.result("scan", method, None, settings)) as checkpoints:
            if injected is not None and base.scan:
                z = np.array([analysis.z_of(q) for q in converged(asimov_q(analysis.observed, injected))])
                base = replace(base, scan=replace(base.scan, z_expected=z))
            return checkpoints.finish(by_wilks(analysis, base))
