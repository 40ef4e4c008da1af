"""Throwing toys until the tail beyond a value of q is known well enough, and mending their mixture on the way."""

import math
from collections.abc import Callable

import numpy as np

from roosig.basics.arrays import Array
from roosig.basics.errors import InputError
from roosig.running.settings import Run
from roosig.running.throwing import Thrower
from roosig.sampling.blocks import Block
from roosig.sampling.sampler import Sampler
from roosig.sampling.tail import log_largest_weight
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


def _heavy_share(toys: Toys, start: float, tally: Tally, q: float) -> float:
    """The share of p so far that rests on those toys of a block whose weights show a gap in the mixture."""
    if tally.total <= 0:
        return 0.0
    toys = toys[(toys.q >= start) & (toys.log_weight - tally.log_p > log_largest_weight(q))]
    # One that the quick statistic has missed stands for all those that were not fitted.
    heavy = np.exp(toys.log_weight - tally.log_unit) / np.where(toys.q_quick >= start, 1, toys.fit_chance)
    return float(heavy.sum() / tally.total) if heavy @ heavy > GAP_VARIANCE * tally.squares else 0.0


def run_toys(
    thrower: Thrower, table: str, sampler: Sampler, q: float, cause: str, mend: Mend | None = None, plain: bool = False
) -> None:
    """Fill a table of the run. Blocks count in their order, so it stops and mends at the same toy however it is spread.

    Args:
        thrower: That of the run.
        table: The name of the table.
        sampler: What throws the toys.
        q: Where the tail starts.
        cause: Why toys would fail, should most of them do so.
        mend: Widens the mixture. Each toy has the weight of the mixture that it came from, so all can be pooled.
        plain: Whether these are plain toys, of which few are expected to count.
    """
    run, start = thrower.run, float(tail_start(q, bool(sampler.statistic)))
    is_certain = q <= 0 and not sampler.statistic and not sampler.uncapped
    tally, least, mends = Tally(), MIN_TOYS, 0
    with thrower.stream(table, sampler, cause) as stream:
        for block, toys in stream:
            tally += Tally.of(toys, start)
            stream.needed = min(_needed(tally, run, is_certain), run.patience)
            stream.status = f"p = {math.exp(tally.log_p):.3g} ± {tally.relative_error:.1%}"
            if run.toys is not None:
                # With a fixed number of toys, shards must give the toys of a single run, and so cannot mend.
                continue
            if mend and mends < MOST_MENDS and (heavy := _heavy_share(toys, start, tally, q)):
                sampler, mends = mend(sampler, block, np.flatnonzero(toys.q >= start), mends), mends + 1
                stream.switch(sampler, drop=heavy > GRAVE_SHARE)
                tally = tally if stream.count else Tally()
                least = max(round(PROBATION * tally.count), MIN_TOYS)
            elif stream.is_catching_up:
                continue
            elif tally.count >= max(stream.needed, min(least, run.patience)):
                break
            elif not plain and tally.count > MAX_FRUITLESS and tally.effective < MIN_FRUIT:
                raise InputError(
                    f"hardly any of {tally.count:,} toys count at q = {q:g}. The model may not allow "
                    "that q, or only far beyond the range of a parameter (--range)."
                )
