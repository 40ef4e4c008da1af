"""Pooling the toys of several results."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from roosig.errors import InputError
from roosig.output.files import check_output
from roosig.output.reading import load_result
from roosig.results import Result, Toys
from roosig.running.identity import difference
from roosig.toys.estimate import with_toys


def merge(
    results: Iterable[Result | str | os.PathLike[str]], *, output: str | os.PathLike[str] | None = None
) -> Result:
    """Combine shards, or whole runs with different seeds, of the same calculation.

    Each toy keeps the weight from its own run's mixture, so runs need not agree to the last digit.
    """
    results = list(results)
    check_output(None if output is None else Path(output), results)
    named = [
        (f"result {i + 1}", one) if isinstance(one, Result) else (str(one), load_result(one))
        for i, one in enumerate(results)
    ]
    if not named:
        raise InputError("there is no result to merge.")
    first_name, first = named[0]
    pieces = []
    for name, result in named:
        if result.toys is None:
            raise InputError(f"{name} holds no toys to merge: its method is {result.method}.")
        if result.settings.get("samples") and len(named) > 1:
            raise InputError(f"{name} reweights existing samples. Give all samples to one run instead of merging.")
        if what := difference(first, result):
            raise InputError(f"{first_name} and {name} differ in their {what}, so they cannot be merged.")
        pieces.append(result.toys)
    toys = Toys.joined(pieces)
    order = np.lexsort((toys.index, toys.seed))
    toys, source = toys[order], np.repeat(np.arange(len(pieces)), list(map(len, pieces)))[order]
    if len(repeated := np.flatnonzero((np.diff(toys.seed) == 0) & (np.diff(toys.index) == 0))):
        one, other = (named[source[repeated[0] + step]][0] for step in (0, 1))
        raise InputError(
            f"{one} and {other} hold the same toys (seed {toys.seed[repeated[0]]}). Merge each shard once."
        )
    seeds = {result.seed for _, result in named}
    merged = replace(
        first,
        seed=first.seed if len(seeds) == 1 else None,
        is_complete=True,
        notes=tuple(dict.fromkeys(note for _, result in named for note in result.notes)),
        settings={
            **first.settings,
            "shard": None,
            "merged": sum(result.settings.get("merged", 1) for _, result in named),
        },
    )
    merged = with_toys(merged, toys)
    if output is not None:
        merged.save(output)
    return merged
