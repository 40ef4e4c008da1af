"""Throwing, weighing and fitting one block of toys."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from roosig.basics.arrays import Array, chunks, distinct_rows
from roosig.basics.errors import Crash
from roosig.likelihood.batch import Batch
from roosig.sampling.blocks import FIRST_BLOCK, Block, BlockSizes, Stream, stream, toy_cost
from roosig.sampling.crashes import narrowed
from roosig.sampling.mixture import Mixture
from roosig.sampling.selection import CANDIDATES, LEAST_SHARE, Selection
from roosig.sampling.sketches import Sketches, sketching
from roosig.sampling.thinning import Thinning
from roosig.sampling.user_statistic import UserStatistic, evaluate
from roosig.search.exact import Search
from roosig.search.quick import Ranking
from roosig.search.rough import is_template_like
from roosig.search.uncapped import Uncapped
from roosig.stats.toys import Toys

# These change the time, and the first four groups which toys a seed gives. They cannot bias p.
# A block is about this work, in the units of `toy_cost`, with toys within these limits.
BLOCK_WORK, FEWEST_TOYS, MOST_TOYS = 4e7, 32, 16384
# Fits with further starts take a hundred rounds of calls, however few they are. Where under this share of the toys is
# sure to be fitted, blocks therefore start at this size.
FEW_FITS, FIRST_WITH_FEW_FITS = 0.2, 768
# The cost of a user's statistic is unknown, so its blocks are small.
USER_STATISTIC_TOYS = 256
# A block calls each term many times. To repay that it has a toy for so many terms, up to so many toys and events.
TERMS_FOR_EACH_TOY, MOST_TOYS_FOR_TERMS, MOST_EVENTS = 3, 256, 10**7
# Terms that are evaluated one by one cost more. Beyond a few of those, it has at least so many toys for each.
FEW_GROUPS, TOYS_FOR_EACH_GROUP = 10, 4
# Sketches get their events only for a fit, `MOST_EVENTS` at a time. So a block of them may stand for this many.
MOST_SKETCHED_EVENTS = 10**8
# Toys with no more nodes than this often repeat, and one fit serves all that are equal.
FEW_NODES = 8


@dataclass(frozen=True, eq=False)
class Sampler:
    """All that a worker needs to throw any block. It draws `Sketches` where it can, if it ``may_sketch``."""

    search: Search
    mixture: Mixture
    seed: int
    thinning: Thinning = field(default_factory=Thinning)
    statistic: UserStatistic | None = None
    uncapped: Uncapped | None = None
    may_sketch: bool = False
    selection: Selection | None = None

    @cached_property
    def _source(self) -> Mixture:
        """What draws and weighs the toys."""
        return sketching(self.mixture) if self.may_sketch else self.mixture

    @property
    def sizes(self) -> BlockSizes:
        has_long_fits = self.search.has_further_starts and is_template_like(self.search)
        if has_long_fits and self.thinning.floor < FEW_FITS:
            return BlockSizes(max(self._largest_block, FIRST_WITH_FEW_FITS), FIRST_WITH_FEW_FITS)
        return BlockSizes(self._largest_block)

    @property
    def _largest_block(self) -> int:
        if self.statistic:
            return USER_STATISTIC_TOYS
        likelihood = self.mixture.likelihood
        size = int(np.clip(BLOCK_WORK / toy_cost(likelihood), FEWEST_TOYS, MOST_TOYS))
        events = sum(len(term.observed) + 1 for term in likelihood.terms)
        most = min(MOST_TOYS_FOR_TERMS, MOST_EVENTS // events)
        if self._source is not self.mixture:
            whole = sum(len(term.observed) for _, term in self._source.likelihood.event_terms)
            return max(size, min(FIRST_BLOCK, MOST_SKETCHED_EVENTS // events, MOST_EVENTS // (whole + 1)))
        size *= max(min(len(likelihood.terms) // TERMS_FOR_EACH_TOY, most) // size, 1)
        return max(size, min(TOYS_FOR_EACH_GROUP * (len(likelihood.groups) - FEW_GROUPS), most))

    @property
    def is_portable(self) -> bool:
        """Whether it may move to other processes unasked. A user's statistic may not survive that."""
        return not self.statistic and self.mixture.likelihood.evaluator.is_portable

    def weighted(self, count: int, rng: np.random.Generator) -> tuple[Batch, Array, Array]:
        """Return so many toys, their components and their ln w."""
        batch, component = self._source.draw(count * (CANDIDATES if self.selection else 1), rng)
        log_weight = self._source.log_weights(batch)
        if not self.selection:
            return batch, component, log_weight
        rows, log_weight = self.selection.kept(self.search.quick.rank(batch.weights).z.max(axis=1), log_weight, rng)
        return batch.taken(rows), component[rows], log_weight

    def draw(self, block: Block) -> tuple[Batch, Array, Array, Array]:
        """The same for a block, and then the uniform numbers that decide which toys are fitted."""
        rng = stream(self.seed, Stream.TOYS, block.start)
        return *self.weighted(block.size, rng), rng.random(block.size)

    def run(self, block: Block) -> Toys:
        """Throw, weigh and fit the toys of a block."""
        batch, component, log_weight, luck = self.draw(block)
        toys = Toys.blank(self.seed, block.start, block.size)
        toys.component[:], toys.log_weight[:] = component, log_weight
        part = np.array(block.part or range(block.size))
        if block.fit:
            self.measure(batch, toys, luck, part)
        return toys[part]

    def measure(self, batch: Batch, toys: Toys, luck: Array, part: Array) -> None:
        """Fill in the statistic of some toys.

        Args:
            batch: The datasets.
            toys: Their rows, which are written to.
            luck: A uniform number for each toy. It is fitted if that is below its chance of a fit.
            part: The indices of the toys to measure.
        """
        if self.statistic:
            values = evaluate(self.statistic, self.mixture.likelihood, batch, part)
            toys.failed[part], toys.fitted[part] = np.isnan(values), True
            toys.q[part] = toys.q_quick[part] = np.where(np.isnan(values), -np.inf, values)
            return
        quick = self.search.quick
        ranking = quick.rank(batch.weights)
        z_quick = self.thinning.quick_z(self.search, batch, ranking)
        toys.q[:] = toys.q_quick[:] = z_quick**2
        toys.grid_index[:] = quick.grid_index[ranking.z.argmax(axis=1)]
        toys.fit_chance[:] = self.thinning.chance(z_quick, toys.log_weight, int(toys.index[0]))
        rows = part[luck[part] < toys.fit_chance[part]]
        if isinstance(batch, Sketches):
            for some in chunks(len(rows), batch.likelihood.events, MOST_EVENTS):
                whole, datasets = batch.whole(rows[some])
                self._fit_exactly(whole, datasets, quick.rank(whole.weights), toys, rows[some])
        elif len(rows):
            self._fit_exactly(batch, rows, ranking, toys, rows)

    def _fit_exactly(self, batch: Batch, datasets: Array, ranking: Ranking, toys: Toys, rows: Array) -> None:
        """Fill in these ``rows`` of the toys, from the fits of ``batch[datasets]``."""
        first, place = distinct_rows(batch.weights[datasets] if batch.weights.shape[1] <= FEW_NODES else rows[:, None])
        found = self.search.run(batch, datasets[first], ranking[datasets[first]])
        best = found.winners(found.dataset)
        best = (self.uncapped.largest(batch, datasets[first], best) if self.uncapped else best)[place]
        toys.q[rows] = np.where(best.converged, best.q, toys.q_quick[rows])
        toys.fitted[rows], toys.failed[rows] = True, ~best.converged
        toys.grid_index[rows] = self.search.quick.grid_index[best.branch]

    def recover(self, block: Block, call: Callable[[Block], Toys]) -> Toys:
        """After a crash, narrow it down to single toys, and count those as failed."""
        try:
            weighed = call(replace(block, fit=False))
        except Crash:
            weighed = Toys.blank(self.seed, block.start, block.size)
            weighed.log_weight[:] = self.mixture.largest_log_weight - np.log(LEAST_SHARE if self.selection else 1)
            return _as_failed(weighed)
        return narrowed(block, call, _as_failed(weighed))


def _as_failed(toys: Toys) -> Toys:
    toys.q[:] = toys.q_quick[:] = -np.inf
    toys.fitted[:] = toys.failed[:] = True
    return toys
