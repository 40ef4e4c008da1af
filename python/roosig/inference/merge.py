"""Pooling the toys of several results."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from roosig.basics import inputs
from roosig.basics.errors import InputError
from roosig.basics.inputs import PathName
from roosig.io.files import check_result_output
from roosig.io.reading import load_result
from roosig.io.result import BaseResult
from roosig.results.coverage import gaps, records_of, version_notes
from roosig.results.identity import difference
from roosig.running.progress import Progress
from roosig.sampling.failures import check_failures
from roosig.stats.toys import ToyTable

UNVERIFIED = (
    "These runs identify your statistic only by its name and its observed value. Make sure that it is the same."
)


def merge(
    results: BaseResult | PathName | Iterable[BaseResult | PathName],
    *,
    output: PathName | None = None,
    progress: bool | None = None,
) -> Any:
    """Combine shards, or whole runs with different seeds, of the same calculation.

    Each toy keeps the weight from its own run's mixture, so runs need not agree to the last digit. The
    notes name missing shards and unfinished runs, with which the result is not complete, and versions that differ.

    Args:
        results: Results or their files.
        output: A result file to write.
        progress: Whether to show progress; by default only in a terminal.
    """
    given = inputs.several(results)
    check_result_output(None if output is None else inputs.path_of(output, "the output"), given)
    with Progress(progress, "Merging", " files") as bar:
        named: list[tuple[str, BaseResult]] = []
        for one in given:
            named.append(
                (f"result {len(named) + 1}", one) if isinstance(one, BaseResult) else (str(one), load_result(one))
            )
            bar.show(len(named), len(given))
        merged = _pooled(named)
        if output is not None:
            merged.save(output)
    return merged


def _notes(named: list[tuple[str, BaseResult]]) -> list[str]:
    """The runs' own notes. What an earlier merge said of its runs may no longer hold."""
    notes = []
    for _, result in named:
        runs = result.settings.get("runs") or []
        outdated = gaps(runs) + version_notes(runs)
        notes += [note for note in result.notes if note not in outdated]
        if len(named) > 1 and result.settings.get("statistic") and "statistic" not in result.identity:
            notes.append(UNVERIFIED)
    return list(dict.fromkeys(notes))


def _pooled_table(name: str, named: list[tuple[str, BaseResult]]) -> ToyTable:
    """The toys of one table from all runs, in the order of a single run."""
    named = [(source, result) for source, result in named if name in result.tables]
    pieces = [result.tables[name] for _, result in named]
    toys = named[0][1].TABLE.joined(pieces)
    order = np.lexsort((toys.index, toys.seed))
    toys, origin = toys[order], np.repeat(np.arange(len(pieces)), list(map(len, pieces)))[order]
    repeated = np.flatnonzero((np.diff(toys.seed) == 0) & (np.diff(toys.index) == 0))
    if not len(repeated):
        return toys
    if name in named[0][1].SIDE_TABLES:
        return toys[np.delete(np.arange(len(toys)), repeated + 1)]
    (one, result), (other, _) = (named[origin[repeated[0] + step]] for step in (0, 1))
    seed = toys.seed[repeated[0]] if result.seed is None else result.seed
    raise InputError(f"{one} and {other} hold the same toys (seed {seed}). Merge each shard once.")


def _pooled(named: list[tuple[str, BaseResult]]) -> BaseResult:
    if not named:
        raise InputError("there is no result to merge.")
    first_name, first = named[0]
    for name, result in named:
        if result.is_asymptotic:
            raise InputError(f"{name} holds no toys to merge: its method is {result.method}.")
        if result.settings.get("samples") and len(named) > 1:
            raise InputError(f"{name} reweights existing samples. Give all samples to one run instead of merging.")
        if what := difference(first, result):
            raise InputError(f"{first_name} and {name} differ in their {what}, so they cannot be merged.")
    tables = {name: _pooled_table(name, named) for name in dict.fromkeys(n for _, one in named for n in one.tables)}
    for toys in tables.values():
        check_failures(int(toys.fitted.sum()), int(toys.failed.sum()), "Repeat one of the runs to see why.")
    seeds = {result.seed for _, result in named}
    runs = [record for name, result in named for record in records_of(name, result)]
    # A run that was stopped before its first toy lacks what planning adds.
    first = next((result for _, result in named if result.n_toys), first)
    merged = replace(
        first,
        seed=first.seed if len(seeds) == 1 else None,
        is_complete=not gaps(runs),
        notes=(*_notes(named), *gaps(runs), *version_notes(runs)),
        settings={
            **first.settings,
            "shard": None,
            "merged": sum(result.settings.get("merged", 1) for _, result in named),
            "runs": runs,
        },
    )
    return merged.with_tables(tables)
