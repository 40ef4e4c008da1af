"""The toys of an upper limit: planning their tables, and throwing each until its limits are precise."""

import math
from dataclasses import dataclass, replace

import numpy as np

from roosig.basics.arrays import Array
from roosig.basics.memory import check_memory
from roosig.inference.by_toys import failure_cause
from roosig.io.limit import LimitResult
from roosig.running.checkpoints import Checkpoints
from roosig.running.progress import Progress
from roosig.running.settings import Run
from roosig.running.throwing import Thrower, table_seed
from roosig.running.workers import Workers
from roosig.sampling.blocks import toy_cost
from roosig.sampling.for_limits import plan_limit_toys
from roosig.sampling.limit_sampler import LimitSampler
from roosig.search.limit_scan import LimitScan
from roosig.stats.cls import MEDIAN, OBSERVED
from roosig.stats.cls_estimate import LimitToys
from roosig.stats.knots import ORDER

# A table has the toys of at most so many signal points, which share those of the background, and fewer where a
# point's parameters times nodes would add up to more than the second number. They bound the memory of a block.
TABLE_POINTS, TABLE_ELEMENTS = 48, 5e5
# The error that each limit may have, in units of the precision: the observed one, and from -2 to +2 sigma.
ALLOWED_ERRORS = np.array([1, 2.2, 1.4, 1, 1.4, 2.2])
# A run aims at this share of those, since it judges by a rough estimate.
HEADROOM = 0.95
# A limit takes at least this number of toys over the square of its precision. After so many times the toys so far,
# a run judges again in any case.
USUAL_TOYS, LONGEST_STRIDE = 0.2, 3
# One that sits on a step of CLs may take any number. So the bands get at most so many times the usual, and the observed
# and the median limit the second number.
MOST_FOR_BANDS, MOST_FOR_MAIN = 2.5, 50
# Fewer toys than this leave too few in the outer bands.
FEWEST_TOYS = 500
# A small model gets this work in any case, in the units of `toy_cost`, up to so many times the usual toys, which takes
# no time to speak of. A few counts repeat, and get the third number times that, to tell on which step a quantile lies.
FREE_WORK, MOST_FOR_FREE, FOR_STEPS = 2e6, 5, 5
# A number in a toy's row is held in single precision in three columns, in its block and again in the result.
BYTES_FOR_EACH_COLUMN = 24


def _usual_toys(run: Run) -> float:
    return USUAL_TOYS / run.target**2


@dataclass
class _Goal:
    """How many toys a table will take. An estimate costs about as much as the toys, so it is only made when due."""

    base: LimitResult
    table: str
    run: Run
    least: float
    needed: float = 0.0

    def __call__(self, toys: LimitToys) -> float:
        if len(toys) * self.run.shards >= max(self.needed, self.least):
            self.needed = min(self._estimate(toys), LONGEST_STRIDE * len(toys) * self.run.shards)
        return max(self.needed, self.least)

    def _estimate(self, toys: LimitToys) -> float:
        base, usual = self.base, _usual_toys(self.run)
        for_bands = MOST_FOR_BANDS * usual
        relative = np.array([own.errors / own.values for own in base.limits_of(self.table, toys, is_rough=True)])
        wanting = len(toys) * np.nan_to_num(relative / (HEADROOM * ALLOWED_ERRORS * self.run.target)) ** 2
        # A limit that the toys have not bracketed yet counts like one of the bands.
        is_lost = np.isnan(relative) & np.isfinite(base.asymptotic.values[base.table_points[self.table]])
        wanting[is_lost] = for_bands
        most = np.full(len(ALLOWED_ERRORS), for_bands)
        most[[OBSERVED, MEDIAN]] = MOST_FOR_MAIN * usual
        return float(np.minimum(wanting, most)[:, base.prefit :].max())


def _tables(scan: LimitScan, run: Run) -> dict[str, Array]:
    """The signal points of each table."""
    likelihood = scan.profiler.likelihood
    # Where the data and the Asimov dataset exclude nothing at all, toys have no range of the POI to cover.
    points = np.flatnonzero(np.isfinite(scan.limits).any(axis=1))
    # A toy has at least a segment's knots and one more number for each point.
    count = math.ceil((run.toys or _usual_toys(run)) / run.shards)
    what = f"{count:,} toys at {len(points):,} signal points"
    check_memory(count * len(points) * (ORDER + 1) * BYTES_FOR_EACH_COLUMN, what, "Throw fewer in one run (--shard).")
    each = np.clip(TABLE_ELEMENTS // (likelihood.size * len(likelihood.parameters.free)), 1, TABLE_POINTS)
    groups = np.array_split(points, math.ceil(len(points) / each))
    return {"toys" if len(groups) == 1 else f"points_{own[0]}_to_{own[-1]}": own for own in groups}


def _planned(scan: LimitScan, base: LimitResult, run: Run) -> tuple[LimitResult, dict[str, LimitSampler]]:
    """The result with the knots of each point, and the sampler of each table."""
    segments, profiles, samplers = [np.ones((0, 2))] * len(scan.scans), [np.zeros(0)] * len(scan.scans), {}
    with Progress(run.progress, "Planning the toys", " tables") as progress:
        for table, own in base.table_points.items():
            plan = plan_limit_toys(scan, own)
            samplers[table] = plan.sampler
            for point, knots, columns in zip(
                own, plan.sampler.profiles.knots, plan.sampler.profiles.columns, strict=True
            ):
                segments[point], profiles[point] = knots.segments, plan.observed[columns]
            progress.show(len(samplers), len(base.table_points))
    return replace(base, segments=tuple(segments), profiles=tuple(profiles)), samplers


def limits_by_toys(scan: LimitScan, base: LimitResult, run: Run, workers: Workers) -> LimitResult:
    """Plan and throw the toys, and write the result. ``base`` has the asymptotic limits."""
    base, usual = replace(base, table_points=_tables(scan, run)).with_tables({}), _usual_toys(run)
    points = sum(map(len, base.table_points.values()))
    free = min(FREE_WORK / toy_cost(scan.profiler.likelihood) / points, MOST_FOR_FREE * usual)
    with Checkpoints(run, base) as checkpoints:
        base, samplers = _planned(scan, base, run)
        base, thrower = checkpoints.resume(base), Thrower(run, workers, checkpoints)
        for table, sampler in samplers.items():
            least = max(usual, free * (FOR_STEPS if sampler.profiles.are_few else 1), FEWEST_TOYS)
            seeded = replace(sampler, seed=table_seed(base.seed, table))
            thrower.throw(table, seeded, _Goal(base, table, run, least), failure_cause(scan.observed))
        return checkpoints.finish(checkpoints.so_far())
