"""The methods `gp` and `gross-vitells`, from the observed fit to the covariance."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from roosig.analysis import Analysis
from roosig.arrays import Array
from roosig.errors import InputError
from roosig.field.covariance import Covariance
from roosig.field.fitted import AsimovRefits, Linearised, ToyScans
from roosig.grid import Grid
from roosig.results import Result
from roosig.running.identity import difference
from roosig.running.progress import Progress
from roosig.running.settings import Run
from roosig.running.workers import Job, Workers
from roosig.toys.blocks import blocks, stream, toy_cost
from roosig.toys.generation import draw_checked

FITTED = ("asimov", "linear", "toys")
DEFAULT_TOYS, MAX_TOY_FITS = 2000, 100_000_000


def _gather(job: Job, tasks: list[Any], analysis: Analysis, run: Run, workers: Workers) -> Array:
    pieces: list[Array] = []
    model = analysis.observed.likelihood.layout.model
    with Progress(run.progress, " tasks") as progress:
        for piece in workers.results(job, tasks, lambda: len(pieces) / len(tasks), lambda: model.is_portable):
            pieces.append(piece)
            progress.show(len(pieces), len(tasks))
    return np.concatenate(pieces)


def stored_covariance(path: Path) -> Result:
    from roosig.output.reading import load_result

    stored = load_result(path)
    if stored.covariance is None:
        raise InputError(f"{path} holds no covariance. Make one with --method gp.")
    return stored


def _given(given: Any, base: Result, grid: Grid) -> Covariance:
    if isinstance(given, str | os.PathLike):
        path = Path(given)
        if not path.is_file():
            raise InputError(f"--covariance is asimov, linear, toys, a result file or a .npy file, not {str(given)!r}.")
        if path.suffix == ".npy":
            try:
                given = np.load(path)
            except (ValueError, EOFError) as error:
                raise InputError(f"{path} is not a NumPy array: {error}") from error
        else:
            stored = stored_covariance(path)
            if stored.identity and (what := difference(base, stored, ("model", "data"))):
                raise InputError(f"the covariance in {path} is for another {what} or scan.")
            given = stored.covariance
    if not isinstance(given, Covariance):
        return Covariance.from_matrix(given, grid)
    same = given.grid.shape == grid.shape and all(map(np.allclose, given.grid.axes.values(), grid.axes.values()))
    if not same and (list(given.grid.axes) != ["point"] or given.grid.size != grid.size):
        raise InputError("the covariance is for another grid than --scan.")
    return replace(given, grid=grid)


def with_covariance(analysis: Analysis, base: Result, how: Any, run: Run, workers: Workers) -> Result:
    """Add the covariance, fitted as ``how`` names or taken from it."""
    layout = analysis.observed.likelihood.layout
    grid, linear = layout.hypothesis.grid, Linearised.of(analysis.observed)
    if layout.envelopes:
        base = replace(
            base, notes=(*base.notes, "The field keeps each RooMultiPdf at its best choice; only toys profile it.")
        )
    if not isinstance(how, str) or how not in FITTED:
        return replace(base, covariance=_given(how, base, grid))
    if how == "linear":
        return replace(base, covariance=linear.covariance())
    if how == "asimov":
        refits = AsimovRefits(linear)
        return replace(
            base, covariance=Covariance.from_sources(grid, _gather(refits, refits.tasks, analysis, run, workers), how)
        )
    count = run.toys or DEFAULT_TOYS
    if count < 20 or count * grid.size > MAX_TOY_FITS:
        raise InputError(
            f"--covariance toys takes from 20 toys to the limit of {MAX_TOY_FITS // grid.size:,} on this grid."
        )
    job = ToyScans(linear, base.seed or 0)
    size = int(np.clip(4e7 / toy_cost(linear.fitter.likelihood) / grid.size, 4, 256))
    draw_checked(job.mixture, 64, stream(job.seed, 1))
    scans = _gather(job, list(blocks(size, count)), analysis, run, workers)
    failed = np.isnan(scans).any(axis=1)
    if failed.mean() > 0.05:
        raise InputError(f"fits with a negative POI fail in {failed.sum()} of {count} toys. Use --method toys.")
    return replace(
        base, covariance=Covariance.from_scans(grid, scans[~failed]), n_fitted=count, n_failed=int(failed.sum())
    )
