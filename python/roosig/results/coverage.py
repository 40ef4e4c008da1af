"""The runs behind a merged result: which shards are missing or unfinished, and which versions differ."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from roosig.basics.errors import listing
from roosig.results.base import BaseRecord

# A run's ``name``, ``seed``, ``shard``, ``is_complete`` and ``versions``, as a merged result's settings keep them.
RunRecord = dict[str, Any]

# A note lists at most so many runs or shards, and so many runs for each version.
RUNS_LISTED, RUNS_FOR_EACH_VERSION = 100, 3


def records_of(name: str, result: BaseRecord) -> list[RunRecord]:
    """The runs in a result. One that was merged and then resumed has become a single run."""
    own = {"seed": result.seed, "shard": result.settings.get("shard"), "is_complete": result.is_complete}
    return list(result.settings.get("runs") or [{"name": name, **own, "versions": dict(result.versions)}])


def _missing_shards(records: list[RunRecord]) -> Iterator[str]:
    by_count: dict[int, dict[int | None, set[int]]] = defaultdict(lambda: defaultdict(set))
    for record in records:
        if record["shard"]:
            index, count = record["shard"]
            by_count[count][record["seed"]].add(index)
    for count, jobs in sorted(by_count.items()):
        if all(len(indices) == 1 for indices in jobs.values()):
            # Without --seed, each shard of a job draws its own.
            jobs = {None: set().union(*jobs.values())}
        for seed, indices in jobs.items():
            first, present = int(count in indices), {index % count for index in indices}
            if missing := [f"{index}/{count}" for index in range(first, first + count) if index % count not in present]:
                if not indices & {0, count}:
                    missing[0] += f" (or {count}/{count})"
                yield f"Missing shards{f' of seed {seed}' * (len(jobs) > 1)}: {listing(missing, RUNS_LISTED)}."


def gaps(records: list[RunRecord]) -> list[str]:
    """Notes on the toys that were asked for and are not there."""
    unfinished = [
        record["name"] + (" (shard {}/{})".format(*record["shard"]) if record["shard"] else "")
        for record in records
        if not record["is_complete"]
    ]
    return [*_missing_shards(records), *[f"Unfinished runs: {listing(unfinished, RUNS_LISTED)}."] * bool(unfinished)]


def version_notes(records: list[RunRecord]) -> list[str]:
    notes = []
    for package in dict.fromkeys(package for record in records for package in record["versions"]):
        names = defaultdict(list)
        for record in records:
            names[record["versions"].get(package, "unknown")].append(record["name"])
        if len(names) > 1:
            each = "; ".join(f"{version} in {listing(own, RUNS_FOR_EACH_VERSION)}" for version, own in names.items())
            notes.append(f"The versions of {package} differ: {each}.")
    return notes
