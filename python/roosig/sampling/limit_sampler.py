"""Throwing, weighing and fitting one block of toys for the limits at some signal points."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import scipy

from roosig.basics.arrays import Array, log_sum_exp
from roosig.basics.errors import Crash, RunFailure
from roosig.likelihood.batch import Batch
from roosig.sampling.blocks import Block, BlockSizes, Stream, stream, toy_cost
from roosig.sampling.components import Components
from roosig.sampling.crashes import narrowed
from roosig.sampling.mixture import Mixture
from roosig.search.toy_profiles import ToyProfiles
from roosig.stats.cls_estimate import LimitToys

# A block is about this work, in the units of `toy_cost`, with toys within these limits. It changes only the time and
# which toys a seed gives.
BLOCK_WORK, FEWEST_TOYS, MOST_TOYS = 1e8, 32, 4096
# A log weight is kept above this, so that it is a number in single precision.
LEAST_LOG_WEIGHT = -1e30


@dataclass(frozen=True, eq=False)
class LimitSampler:
    """All that a worker needs to throw any block. A toy is one dataset for each signal point.

    Attributes:
        profiles: The statistic of the signal points.
        mixtures: That of each point. Its first component is the background, with the same share at all points, and
            its last are the ensembles at the knots.
        null_of: Points that have the same number here share their toys of the background.
        seed: That of the table.
        fit_chance: The share of toys that are fitted; 0 if the quick statistic is exact.
    """

    profiles: ToyProfiles
    mixtures: list[Mixture]
    null_of: Array
    seed: int = 0
    fit_chance: float = 1.0

    @property
    def sizes(self) -> BlockSizes:
        cost = toy_cost(self.profiles.profiler.likelihood) * len(self.mixtures)
        return BlockSizes(int(np.clip(BLOCK_WORK / cost, FEWEST_TOYS, MOST_TOYS)))

    @property
    def is_portable(self) -> bool:
        return self.profiles.profiler.likelihood.evaluator.is_portable

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Batch, Array, Array]:
        """Return a batch, the dataset of each ``[point, toy]`` in it, and the toys' log weights at the knots."""
        first = self.mixtures[0]
        shared = int(rng.binomial(count, first.components.shares[0]))
        _, owners, null_of = np.unique(self.null_of, return_index=True, return_inverse=True)
        parts = [self.mixtures[place].components[:1] for place in owners] + [
            own.components[1:] for own in self.mixtures
        ]
        toys = [np.full(len(owners), shared)]
        toys += [rng.multinomial(count - shared, part.scaled(1).shares) for part in parts[len(owners) :]]
        used = Components.joined(parts)[(each := np.concatenate(toys)) > 0]
        batch = first.likelihood.draw(used.points, used.auxiliary, used.rates, each[each > 0], rng, first.effort)
        datasets, log_weights = [], []
        for place, (mixture, knots) in enumerate(zip(self.mixtures, self.profiles.knots, strict=True)):
            null, own = null_of[place] * shared, len(owners) * shared + place * (count - shared)
            slices = [slice(null, null + shared), slice(own, own + count - shared)]
            densities = np.concatenate(
                [mixture.log_densities(batch, rows) for rows in slices if rows.stop > rows.start]
            )
            wanted = np.r_[0, -len(knots) : 0]
            log_weights.append(
                densities[:, wanted] - np.log(mixture.components.shares[wanted]) - log_sum_exp(densities)[:, None]
            )
            datasets.append(np.r_[slices[0], slices[1]])
        return batch, np.array(datasets), np.maximum(np.hstack(log_weights), LEAST_LOG_WEIGHT)

    def _outcomes(self, batch: Batch, datasets: Array, log_weights: Array) -> tuple[Array, Array]:
        """Return, as ``[toy, point]``, a number that tells outcomes of counts apart, and ln of their chance."""
        if not self.profiles.are_few:
            return np.zeros((len(log_weights), 1), np.int64), np.full((len(log_weights), 1), np.nan, np.float32)
        likelihood, counts = self.profiles.profiler.likelihood, batch.weights[datasets]
        mixer = np.random.RandomState(0).randint(0, 2**62, likelihood.size, np.int64)
        null = likelihood.rates(np.array([mixture.ensemble for mixture in self.mixtures]))
        # Each term is Poisson counts, or shares out a fixed number of events.
        orders = sum(scipy.special.gammaln(term.draws + 1) for term in likelihood.terms if term.draws is not None)
        chances = np.einsum("pik,pk->pi", counts, np.log(null.nodes * likelihood.volume)) + orders
        chances -= scipy.special.gammaln(counts + 1).sum(axis=2) + likelihood.sampled_totals(null)[:, None]
        to_null = log_weights[:, [columns.start for columns in self.profiles.columns]]
        return (counts.astype(np.int64) @ mixer).T, (chances.T - to_null).astype(np.float32)

    def run(self, block: Block) -> LimitToys:
        """Throw, weigh and fit the toys of a block. A fit that fails leaves the quick statistic."""
        rng = stream(self.seed, Stream.TOYS, block.start)
        batch, datasets, log_weights = self.draw(block.size, rng)
        quick, fitted = self.profiles.quick(batch.weights, datasets), rng.random(block.size) < self.fit_chance
        outcome, log_chance = self._outcomes(batch, datasets, log_weights)
        toys = LimitToys(
            seed=np.full(block.size, self.seed, np.int64),
            index=np.arange(block.start, block.start + block.size, dtype=np.int64),
            fitted=fitted,
            failed=fitted & (not block.fit),
            fit_chance=np.full(block.size, self.fit_chance, np.float32),
            log_weights=log_weights.astype(np.float32),
            quick=quick,
            exact=quick * fitted[:, None],
            outcome=outcome,
            log_chance=log_chance,
        )
        part = np.array(block.part or range(block.size))
        if block.fit and len(rows := part[fitted[part]]):
            exact, converged, _ = self.profiles.exact(batch, datasets[:, rows])
            widths = [columns.stop - columns.start for columns in self.profiles.columns]
            toys.exact[rows] = np.where(np.repeat(converged, widths, axis=1), exact, quick[rows])
            toys.failed[rows] = ~converged.all(axis=1)
        return toys[part]

    def recover(self, block: Block, call: Callable[[Block], LimitToys]) -> LimitToys:
        """After a crash, narrow it down to single toys, and count those as failed."""
        try:
            unfitted = call(replace(block, fit=False))
        except Crash:
            raise RunFailure("RooFit crashes when it generates the toys of this model.") from None
        return narrowed(block, call, unfitted)
