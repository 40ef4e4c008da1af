"""The local p at every point of a scan, by toys.

Each is the p of that point's own local test. Points whose p is large share one set of plain toys, if they have the same
null. Any other point has a mixture of its own, since toys aimed at one place say little about the tail at another.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from roosig.basics.arrays import Array
from roosig.inference.analysis import Analysis
from roosig.inference.asimov_fits import asimov_q
from roosig.inference.by_toys import failure_cause, throw_tail
from roosig.inference.expected_by_toys import throw_expected
from roosig.inference.steps import run_settings
from roosig.io.result import Result
from roosig.results.from_point_toys import expected_prefix, point_table
from roosig.results.record import SHARED_TABLE
from roosig.running.checkpoints import Checkpoints
from roosig.running.progress import Progress
from roosig.running.settings import Run
from roosig.running.throwing import Thrower, table_seed
from roosig.running.toy_run import MIN_EFFECTIVE
from roosig.running.workers import Workers
from roosig.sampling.shared import shared_sampler
from roosig.stats.band import MEDIAN
from roosig.stats.estimate import Tally, tail_start
from roosig.stats.toys import Toys


def _needed(toys: Toys, q: Array, precision: float) -> float:
    """The shared toys that the point with the smallest p takes."""
    tallies = (Tally.of(toys.at(place), start) for place, start in enumerate(tail_start(q).tolist()))
    wanting = (max((one.relative_error / precision) ** 2, MIN_EFFECTIVE / (one.effective or 1)) for one in tallies)
    return len(toys) * max(wanting)


def scan_by_toys(
    analysis: Analysis, injected: Array | None, settings: Mapping[str, Any], run: Run, workers: Workers
) -> Result:
    """Throw the toys of every point and write the result. ``injected`` has the expected signal at each point."""
    observed, uncapped = analysis.observed, analysis.observed.likelihood.parameters.statistic.is_uncapped
    base = analysis.result("scan", "toys", None, {**run_settings(run), **settings}).with_tables({})
    with Checkpoints(run, base) as checkpoints:
        with Progress(run.progress, "Planning the toys"):
            sampler = shared_sampler(observed)
        shared = sampler.points.tolist() if sampler else []
        seed = checkpoints.resume(replace(base, settings={**base.settings, SHARED_TABLE: shared})).seed
        thrower = Thrower(run, workers, checkpoints)
        if sampler:
            needed = partial(_needed, q=observed.fits.q[shared], precision=run.target)
            sampler = replace(sampler, seed=table_seed(seed, SHARED_TABLE))
            thrower.throw(SHARED_TABLE, sampler, needed, failure_cause(observed))
        for index, q in enumerate(observed.fits.q.tolist()):
            if (q > 0 or uncapped) and index not in shared:
                table = point_table(index)
                throw_tail(thrower, table, observed.at_point(index), q, table_seed(seed, table), for_curve=False)
        if injected is not None:
            for index, q in enumerate(asimov_q(observed, injected).tolist()):
                local, prefix = observed.at_point(index), expected_prefix(index)
                throw_expected(thrower, prefix, local, injected[index], q, MEDIAN, run.target)
        return checkpoints.finish(checkpoints.so_far())
