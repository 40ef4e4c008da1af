"""The methods `gp` and `gross-vitells`, from the observed fit to the covariance."""

import os
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from roosig.basics.arrays import Array
from roosig.basics.errors import InputError
from roosig.basics.memory import check_memory
from roosig.inference.analysis import Analysis
from roosig.inference.diagnostics import shift_notes
from roosig.io.result import Result
from roosig.likelihood.likelihood import Likelihood
from roosig.model.points import SignalPoints
from roosig.results.identity import model_difference
from roosig.running.progress import Progress
from roosig.running.settings import Run
from roosig.running.workers import Job, Workers
from roosig.sampling.blocks import BlockSizes, toy_cost
from roosig.sampling.failures import ENOUGH_FITS, mostly_fail
from roosig.sampling.toy_scans import ToyScans
from roosig.search.linearised import AsimovRefits, Linearised
from roosig.stats.covariance import Covariance, as_covariance
from roosig.stats.grid import Grid

FITTED = ("asimov", "linear", "toys")
DEFAULT_TOYS, MIN_TOYS, MAX_TOY_FITS = 2000, 20, 100_000_000
# Each fitted Z is held in its block, in the joined scans and in two copies for the covariance, in double precision.
TOY_FIT_BYTES = 32
# Toys whose fits fail are dropped, and more of them than this would bias the covariance.
MAX_FAILED_SHARE = 0.05
# Asimov refits take a fit of all bins for each bin: at this many, about ten seconds for each grid point.
MAX_ASIMOV_BINS = 10_000
# With so many events under the signal, the Gaussian p at 4 sigma is a quarter too large. A note says so if that holds
# for more than this share of the grid.
FEWEST_COUNTS, LOW_COUNT_SHARE = 10, 0.1
# A scan takes in most of what a shift adds, so a field has a note only where the local p is off by this factor.
SHIFT_EXCESS = 2.0

# The name of a way to fit the covariance, a covariance, or a stored result that holds one.
Source = str | Covariance | Result
# A block of toy scans has about this cost (see `toy_cost`), within these numbers of toys. It changes only the time.
BLOCK_COST, BLOCK_TOYS = 4e7, (4, 256)


def _results(
    job: Job, tasks: list[Any], analysis: Analysis, run: Run, workers: Workers
) -> Generator[Array, None, None]:
    done, evaluator = 0, analysis.observed.likelihood.evaluator
    with Progress(run.progress, "Fitting the covariance", " tasks") as progress:
        for piece in workers.results(job, tasks, lambda: done / len(tasks), lambda: evaluator.is_portable):
            progress.show(done := done + 1, len(tasks))
            yield piece


def stored_covariance(path: Path) -> Result:
    from roosig.io.reading import load_result

    stored = load_result(path)
    if not isinstance(stored, Result) or stored.covariance is None:
        raise InputError(f"{path} holds no covariance. Make one with --method gp.")
    return stored


def _read(path: Path) -> Result | Array:
    if not os.path.isfile(path):
        raise InputError(f"--covariance is asimov, linear, toys, a result file or a .npy file, not {str(path)!r}.")
    if path.suffix != ".npy":
        return stored_covariance(path)
    try:
        # Mapped, so that its size is checked before it is read.
        return np.asarray(np.load(path, mmap_mode="r"))
    except (ValueError, EOFError, OSError) as error:
        raise InputError(f"cannot read {path} as a NumPy array: {error}") from error


def _on_points(covariance: Covariance, grid: Grid, places: Array | None) -> Covariance:
    own = covariance.grid
    if own.has_points_of(grid):
        return replace(covariance, grid=grid)
    if list(own.axes) != ["point"] or own.size != grid.size:
        raise InputError("the covariance is for another grid than --scan.")
    return _as_given(covariance, grid, places)


def _as_given(covariance: Covariance, grid: Grid, places: Array | None) -> Covariance:
    """The rows of a bare matrix are in the order in which the user gave the points."""
    return replace(covariance, grid=grid, factor=covariance.factor if places is None else covariance.factor[places])


def covariance_source(given: Any, signals: SignalPoints, run: Run) -> Source:
    """Read and check ``--covariance``, as far as that needs no model."""
    grid = signals.grid
    assert grid is not None
    if isinstance(given, str) and given in FITTED:
        count, points = run.toys or DEFAULT_TOYS, grid.size
        if given == "toys":
            if count < MIN_TOYS or count * points > MAX_TOY_FITS:
                raise InputError(
                    f"--covariance toys takes from {MIN_TOYS} toys to the limit of {MAX_TOY_FITS // points:,} "
                    "on this grid."
                )
            check_memory(TOY_FIT_BYTES * count * points, f"{count:,} toys at {points:,} points", "Throw fewer.")
        return given
    if isinstance(given, str | os.PathLike):
        given = _read(Path(given))
    if isinstance(given, Result):
        return replace(given, covariance=_on_points(as_covariance(given), grid, signals.places))
    if isinstance(given, Covariance):
        return _on_points(given, grid, signals.places)
    return _as_given(Covariance.from_matrix(given, grid), grid, signals.places)


def has_toy_scans(source: Source) -> bool:
    return source == "toys" if isinstance(source, str) else as_covariance(source).scans is not None


def check_field_limits(source: Source, likelihood: Likelihood) -> None:
    if source == "asimov" and likelihood.size > MAX_ASIMOV_BINS:
        raise InputError(
            f"the model has {likelihood.size:,} bins or nodes; the limit for --covariance asimov is "
            f"{MAX_ASIMOV_BINS:,}. Use --covariance linear or toys."
        )


def _by_toys(linear: Linearised, analysis: Analysis, base: Result, run: Run, workers: Workers) -> Result:
    count, grid = run.toys or DEFAULT_TOYS, analysis.grid
    with Progress(run.progress, "Planning the toys"):
        job = ToyScans(linear, base.seed or 0)
        size = int(np.clip(BLOCK_COST / toy_cost(linear.fitter.likelihood) / grid.size, *BLOCK_TOYS))
    pieces, done, failed = [], 0, 0
    with closing(_results(job, list(BlockSizes(size).blocks(count)), analysis, run, workers)) as results:
        for scans in results:
            pieces.append(scans[~np.isnan(scans).any(axis=1)])
            done, failed = done + len(scans), failed + len(scans) - len(pieces[-1])
            if failed > MAX_FAILED_SHARE * count or (done >= ENOUGH_FITS and mostly_fail(done, failed)):
                raise InputError(f"fits with a negative POI fail in {failed} of {done} toys. Use --method toys.")
    with Progress(run.progress, "Factoring the covariance"):
        return replace(
            base, covariance=Covariance.from_scans(grid, np.concatenate(pieces)), n_fitted=count, n_failed=failed
        )


def _low_count_notes(linear: Linearised) -> list[str]:
    counts = linear.counts_under_signal()
    if np.mean(counts < FEWEST_COUNTS) <= LOW_COUNT_SHARE:
        return []
    return [
        f"The counts are too low for a Gaussian field: at {np.sum(counts < FEWEST_COUNTS)} of {len(counts)} points, "
        f"fewer than {FEWEST_COUNTS} background events lie under the signal. Use --method toys."
    ]


def with_covariance(analysis: Analysis, base: Result, source: Source, run: Run, workers: Workers) -> Result:
    """Add the covariance, fitted as ``source`` names or taken from it."""
    likelihood = analysis.observed.likelihood
    # The observed fits may have added nodes.
    check_field_limits(source, likelihood)
    if isinstance(source, Result) and source.identity and (what := model_difference(base, source)):
        raise InputError(f"the covariance is for another model or scan: it differs from this run in its {what}.")
    if likelihood.parameters.envelopes:
        base = replace(
            base, notes=(*base.notes, "The field keeps each RooMultiPdf at its best choice; only toys profile it.")
        )
    with Progress(run.progress, "Expanding the likelihood"):
        linear = Linearised.of(analysis.observed)
        base = replace(
            base,
            notes=(*base.notes, *_low_count_notes(linear), *shift_notes(analysis.observed, base.q_obs, SHIFT_EXCESS)),
        )
        if source not in ("asimov", "toys"):
            return replace(
                base, covariance=linear.covariance(analysis.grid) if source == "linear" else as_covariance(source)
            )
    if source == "toys":
        return _by_toys(linear, analysis, base, run, workers)
    refits = AsimovRefits(linear)
    responses = np.concatenate(list(_results(refits, refits.tasks, analysis, run, workers)))
    with Progress(run.progress, "Factoring the covariance"):
        return replace(base, covariance=Covariance.from_sources(analysis.grid, responses, "asimov"))
