"""Throwing blocks of toys until there are enough."""

import math
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from roosig.basics.arrays import Array
from roosig.basics.errors import InputError
from roosig.io.result import Result
from roosig.results.from_toys import with_toys
from roosig.running.checkpoints import Checkpoints
from roosig.running.progress import Progress
from roosig.running.settings import MAX_TOYS, Run
from roosig.running.workers import Workers
from roosig.sampling.blocks import Block, blocks
from roosig.sampling.failures import ENOUGH_FITS, check_failures
from roosig.sampling.learning import log_largest_weight
from roosig.sampling.sampler import Sampler
from roosig.stats.estimate import Tally, tail_start
from roosig.stats.toys import Toys

# Fewer toys in the tail than this cannot be trusted to know their own error.
MIN_EFFECTIVE = 30
# A run gives up if, after so many toys, fewer than so many count.
MAX_FRUITLESS, MIN_FRUIT = 100_000, 5
# Fewer toys than this leave the p(q) curve empty.
MIN_TOYS = 256
# Where one toy's weight is over this share of the error, it makes half of the variance. Heavier toys may then be still
# to come, so the run goes on.
LARGEST_SHARE = 0.7
# A run mends its mixture at most so many times, since each time the workers start anew.
MOST_MENDS = 12
# Heavy toys show a gap only if they make this share of the variance. A long run meets some in any mixture.
GAP_VARIANCE = 0.3
# If a gap holds over this share of p, the toys so far have missed more like it. They are then dropped.
GRAVE_SHARE = 0.2
# After a mend, a run goes on to this many times its toys, so that the new mixture can show the next gap.
PROBATION = 1.5

# Gives a sampler that also covers some toys of a block, after so many earlier mends.
Mend = Callable[[Sampler, Block, Array, int], Sampler]


def _needed(tally: Tally, run: Run, is_certain: bool) -> float:
    """How many toys the run will take, judging by those so far."""
    if run.toys is not None:
        return run.toys / run.shards
    if is_certain or not tally.effective:
        return 1 if is_certain else math.inf
    target = run.target * math.sqrt(run.shards)
    wanting = (
        (tally.relative_error / target) ** 2,
        MIN_EFFECTIVE / tally.effective,
        tally.largest_share / LARGEST_SHARE / target,
    )
    return tally.count * max(wanting)


def _stored(toys: Toys, block: Block, largest: int) -> Toys | None:
    """An earlier run's toys of this block. A block that was cut to another length holds other toys."""
    whole = Block.whole_size(block.start, largest)
    low, high = np.searchsorted(toys.index, [block.start, block.start + whole])
    return toys[low:high] if high - low == block.size else None


def _heavy_share(toys: Toys, start: float, tally: Tally, q: float) -> float:
    """The share of p so far that rests on those toys of a block whose weights show a gap in the mixture."""
    if tally.total <= 0:
        return 0.0
    log_weight = toys.log_weight[toys.q >= start]
    heavy = np.exp(log_weight[log_weight - tally.log_p > log_largest_weight(q)] - tally.log_unit)
    return float(heavy.sum() / tally.total) if heavy @ heavy > GAP_VARIANCE * tally.squares else 0.0


def run_toys(
    sampler: Sampler,
    base: Result,
    run: Run,
    workers: Workers,
    checkpoints: Checkpoints | None,
    cause: str,
    mend: Mend | None = None,
) -> Result:
    """Blocks count in their order, so the run stops and mends at the same toy however it is spread.

    ``cause`` says why toys would fail, should most of them do so. Each toy has the weight of the mixture that it came
    from, so those from before and after a ``mend`` can be pooled.
    """
    first, step = (run.shard[0] % run.shard[1], run.shard[1]) if run.shard else (0, 1)
    earlier, largest = checkpoints.toys if checkpoints else Toys.joined([]), sampler.largest_block
    start, is_certain = float(tail_start(base.q_obs, bool(sampler.statistic))), base.has_no_excess
    tally, pieces, least = Tally(), list[Toys](), MIN_TOYS
    done = fitted = failed = mends = 0

    def so_far() -> Result:
        return with_toys(base, Toys.joined(pieces))

    def schedule() -> Iterator[Block]:
        return islice(blocks(largest, run.toys or MAX_TOYS), first + step * done, None, step)

    def throwing() -> Generator[Toys, None, None]:
        return workers.results(
            sampler,
            (block for block in schedule() if _stored(earlier, block, largest) is None),
            lambda: tally.count / min(_needed(tally, run, is_certain), MAX_TOYS),
            lambda: not sampler.statistic and sampler.mixture.likelihood.evaluator.is_portable,
        )

    if checkpoints:
        checkpoints.so_far = so_far
    thrown = throwing()
    with Progress(run.progress, "Throwing toys", " toys") as progress:
        for block in schedule():
            toys = _stored(earlier, block, largest) or next(thrown)
            fitted, failed = fitted + int(toys.fitted.sum()), failed + int(toys.failed.sum())
            if fitted >= ENOUGH_FITS:
                check_failures(fitted, failed, cause)
            pieces.append(toys)
            done += 1
            tally += Tally.of(toys, start)
            needed = _needed(tally, run, is_certain)
            # With a fixed number of toys, shards must give the toys of a single run, and so cannot mend.
            if (
                mend
                and run.toys is None
                and mends < MOST_MENDS
                and (heavy := _heavy_share(toys, start, tally, base.q_obs))
            ):
                thrown.close()
                sampler, mends = mend(sampler, block, np.flatnonzero(toys.q >= start), mends), mends + 1
                if heavy > GRAVE_SHARE:
                    tally, pieces = Tally(), []
                thrown, least = throwing(), max(round(PROBATION * tally.count), MIN_TOYS)
                continue
            if len(earlier) and block.start + block.size <= earlier.index[-1]:
                continue
            if run.toys is None and tally.count >= max(needed, least):
                break
            is_fruitless = tally.count > MAX_FRUITLESS and tally.effective < MIN_FRUIT
            if run.toys is None and base.method == "toys" and is_fruitless:
                raise InputError(
                    f"hardly any of {tally.count:,} toys count at q = {base.q_obs:g}. The model may not allow "
                    "that q, or only far beyond the range of a parameter (--range)."
                )
            total = max(round(needed), tally.count) if math.isfinite(needed) else None
            progress.show(tally.count, total, f"p = {math.exp(tally.log_p):.3g} ± {tally.relative_error:.1%}")
            if checkpoints:
                checkpoints.save_if_due(tally.count)
        else:
            if run.toys is None:
                base = replace(
                    base, notes=(*base.notes, f"Stopped at the limit of {MAX_TOYS:,} toys, short of the precision.")
                )
        check_failures(fitted, failed, cause)
        thrown.close()
        return so_far()
