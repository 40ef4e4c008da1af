"""Throwing the blocks of a table of toys in their order: a shard's share of them, on workers, with checkpoints."""

import hashlib
import math
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, Protocol

import numpy as np

from roosig.basics.inputs import MAX_SEED
from roosig.running.checkpoints import Checkpoints
from roosig.running.progress import Progress
from roosig.running.settings import MAX_TOYS, Run
from roosig.running.workers import Job, Workers
from roosig.sampling.blocks import Block, BlockSizes
from roosig.sampling.failures import ENOUGH_FITS, check_failures
from roosig.sampling.for_ratio import RatioProposal
from roosig.search.scan import ScanFit
from roosig.stats.toys import ToyTable

# `Thrower.throw` asks again how many toys are needed once they have grown by this factor. It changes only the time.
ASK_AGAIN = 1.25


class ToyJob(Job, Protocol):
    """A job whose task is a `Block`, for which it gives a `ToyTable`. It must follow from the seed and the model."""

    @property
    def sizes(self) -> BlockSizes: ...

    @property
    def is_portable(self) -> bool:
        """Whether it may move to other processes without being asked to."""


def table_seed(seed: int | None, table: str) -> int:
    """A seed for one table of a run, independent of those of its other tables."""
    return int.from_bytes(hashlib.sha256(f"{seed} {table}".encode()).digest()[:8], "big") % MAX_SEED


@dataclass(frozen=True)
class Thrower:
    """Throws the tables of a run, one after the other. `Checkpoints.so_far` has the result of all of them."""

    run: Run
    workers: Workers
    checkpoints: Checkpoints[Any]

    def proposal(self, observed: ScanFit, q: float, seed: int) -> RatioProposal:
        """Plan toys for the tail beyond q, with the help of the workers."""
        evaluator = observed.likelihood.evaluator
        return RatioProposal.of(observed, q, seed, partial(self.workers.map, portable=lambda: evaluator.is_portable))

    @contextmanager
    def stream(self, table: str, job: ToyJob, cause: str) -> Iterator["ToyStream"]:
        """The blocks of one table, for a caller that decides when to stop. The arguments are those of `throw`."""
        place = f" ({table.replace('_', ' ')})" * (table != "toys")
        with Progress(self.run.progress, f"Throwing toys{place}", " toys") as progress:
            stream = ToyStream(self, table, job, cause, progress)
            yield stream
            stream.close()

    def throw(self, table: str, job: ToyJob, needed: Callable[[Any], float], cause: str) -> Any:
        """Throw toys until there are enough, and return them; None if this shard has no share of them.

        Args:
            table: Its name, which must suit a tree.
            job: What throws a block.
            needed: From the toys so far, how many all shards together need. ``--toys`` takes its place.
            cause: Why toys would fail, should most of them do so.
        """
        asked_at = 0
        with self.stream(table, job, cause) as stream:
            for _ in stream:
                if self.run.toys is None and stream.count >= min(stream.needed, ASK_AGAIN * asked_at):
                    asked_at, stream.needed = stream.count, needed(stream.toys) / self.run.shards
                    if stream.count >= stream.needed and not stream.is_catching_up:
                        break
        return stream.toys if stream.count else None


class ToyStream:
    """Yields each block with its toys, which an earlier run may have left. Blocks come in the same order anywhere.

    Attributes:
        count: The toys so far.
        needed: How many this shard will take, as far as the caller can tell. It sizes the bar and the workers.
        status: A few words for the bar.
        is_catching_up: Whether the earlier run has further toys, which a run must not stop short of.
    """

    def __init__(self, thrower: Thrower, table: str, job: ToyJob, cause: str, progress: Progress) -> None:
        self._run, self._workers, self._checkpoints = thrower.run, thrower.workers, thrower.checkpoints
        self._cause, self._progress, self._sizes = cause, progress, job.sizes
        self._earlier: ToyTable | None = self._checkpoints.earlier(table)
        self._blocks: list[Any] = []
        self._checkpoints.blocks[table] = self._blocks
        self._done = self._fitted = self._failed = self.count = 0
        self.needed = math.inf if self._run.toys is None else self._run.toys / self._run.shards
        self.status, self.is_catching_up = "", False
        self._thrown = self._throwing(job)

    @property
    def toys(self) -> Any:
        return self._checkpoints.base.TABLE.joined(self._blocks)

    def _schedule(self) -> Iterator[Block]:
        """The blocks of this shard that are still to come."""
        index, step = self._run.shard or (0, 1)
        return islice(self._sizes.blocks(self._run.toys or MAX_TOYS), index % step + step * self._done, None, step)

    def _stored(self, block: Block) -> ToyTable | None:
        """An earlier run's toys of this block. A block that was cut to another length holds other toys."""
        if self._earlier is None:
            return None
        whole = self._sizes.at(block.start)
        low, high = np.searchsorted(self._earlier.index, [block.start, block.start + whole])
        return self._earlier[low:high] if high - low == block.size else None

    def _throwing(self, job: ToyJob) -> Generator[Any, None, None]:
        return self._workers.results(
            job,
            (block for block in self._schedule() if self._stored(block) is None),
            lambda: self.count / min(self.needed, MAX_TOYS),
            lambda: job.is_portable,
        )

    def switch(self, job: ToyJob, drop: bool) -> None:
        """Throw the further blocks by another job, and perhaps ``drop`` the toys so far."""
        self._thrown.close()
        self._thrown = self._throwing(job)
        if drop:
            self._blocks.clear()
            self.count = 0

    def __iter__(self) -> Iterator[tuple[Block, Any]]:
        for block in self._schedule():
            toys = self._stored(block) or next(self._thrown)
            self._fitted, self._failed = self._fitted + int(toys.fitted.sum()), self._failed + int(toys.failed.sum())
            if self._fitted >= ENOUGH_FITS:
                check_failures(self._fitted, self._failed, self._cause)
            self._blocks.append(toys)
            self._done, self.count = self._done + 1, self.count + len(toys)
            self.is_catching_up = bool(self._earlier and block.start + block.size <= self._earlier.index[-1])
            yield block, toys
            total = max(round(self.needed), self.count) if math.isfinite(self.needed) else None
            self._progress.show(self.count, total, self.status)
            self._checkpoints.save_if_due()
        if self._run.toys is None:
            base, note = self._checkpoints.base, f"Stopped at the limit of {MAX_TOYS:,} toys, short of the precision."
            self._checkpoints.base = replace(base, notes=(*base.notes, note))

    def close(self) -> None:
        self._thrown.close()
        check_failures(self._fitted, self._failed, self._cause)
        self._checkpoints.save_if_due()
