"""Plain null toys that serve many signal points at once, each with its own local test.

A toy is drawn once and has one null fit. Its quick statistic costs next to nothing at any point, and it is fitted
exactly only where that is near the point's threshold, and at a random share of the others.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from roosig.basics.arrays import Array, chunks
from roosig.likelihood.batch import Batch
from roosig.sampling.blocks import Block, BlockSizes
from roosig.sampling.for_ratio import RatioProposal
from roosig.sampling.proposal import null_component
from roosig.sampling.sampler import Sampler
from roosig.search.quick import Ranking
from roosig.search.scan import ScanFit
from roosig.stats import wilks
from roosig.stats.toys import Toys

# None of these can bias p. They change the time, and which toys a seed gives.
# Points with a larger local Z than this are never worth plain toys. The search is planned for it.
HIGHEST_Z = 2.1
# So many toys are fitted at so many points to see how far the quick Z scatters.
PILOT_TOYS, PILOT_POINTS = 64, 16
# A toy is fitted within so many times that scatter of a threshold, plus a least band, and anywhere with this chance.
BAND_SIGMAS, LEAST_BAND, LEAST_CHANCE = 2.0, 0.01, 0.05
# A point's own mixture costs as much as about so many exact fits, for which plain toys get 1 / √400, or 5%.
OWN_FITS, TAIL_TOYS = 2000, 400
# The most points that share a table, which has 22 bytes for each toy and point.
MOST_POINTS = 1000
# The most toys in a block, and the elements of the work arrays of its fits.
MOST_TOYS, CHUNK_ELEMENTS = 1024, 4e6


@dataclass(frozen=True, eq=False)
class SharedSampler(Sampler):
    """Its toys have a column of the statistic for each of the signal ``points``, whose tails start at ``z``."""

    points: Array = field(default_factory=lambda: np.zeros(0, int))
    z: Array = field(default_factory=lambda: np.zeros(0))
    band: float = np.inf

    @property
    def sizes(self) -> BlockSizes:
        return BlockSizes(min(self._largest_block, MOST_TOYS))

    def _widened(self, toys: Toys) -> Toys:
        columns = {name: getattr(toys, name) for name in ("q", "q_quick", "fit_chance", "fitted", "failed")}
        return replace(toys, **{name: np.repeat(own[:, None], len(self.points), 1) for name, own in columns.items()})

    def _quick_z(self, ranking: Ranking) -> Array:
        """Return ``[toy, point]``, negative for a deficit."""
        grid_index = self.search.quick.grid_index
        return np.stack([ranking.z[:, grid_index == point].max(axis=1) for point in self.points], axis=1).astype(float)

    def _fit(self, batch: Batch, rows: Array, ranking: Ranking, toys: Toys) -> None:
        """Fit these toys at the points that ``toys.fitted`` marks, from every branch there."""
        grid_index, likelihood = self.search.quick.grid_index, self.mixture.likelihood
        wanted, own = np.zeros((len(rows), len(likelihood.parameters.points)), bool), ranking[rows]
        wanted[:, self.points] = toys.fitted[rows]
        own.z[~wanted[:, grid_index]] = -np.inf
        found = replace(self.search, margin=np.inf).run(batch, rows, own, verify_all=True)
        best = found.winners(found.dataset * wanted.shape[1] + grid_index[found.branch])
        pairs = rows[best.dataset], np.searchsorted(self.points, grid_index[best.branch])
        toys.q[pairs], toys.failed[pairs] = np.where(best.converged, best.q, toys.q_quick[pairs]), ~best.converged

    def run(self, block: Block) -> Toys:
        batch, *_, luck = self.draw(block)
        toys, part = self._widened(Toys.blank(self.seed, block.start, block.size)), block.part or range(block.size)
        if block.fit:
            z = self._quick_z(ranking := self.search.quick.rank(batch.weights))
            toys.q[:] = toys.q_quick[:] = np.maximum(z, 0) ** 2
            toys.fit_chance[:] = np.clip((self.band / (z - self.z)) ** 2, LEAST_CHANCE, 1)
            toys.fitted[:] = luck[:, None] < toys.fit_chance
            rows = np.intersect1d(part, np.flatnonzero(toys.fitted.any(axis=1)))
            each = toys.fitted.sum() / max(len(rows), 1) * self.mixture.likelihood.size
            for some in chunks(len(rows), each, CHUNK_ELEMENTS):
                self._fit(batch, rows[some], ranking, toys)
        return toys[np.array(part)]

    def recover(self, block: Block, call: Callable[[Block], Toys]) -> Toys:
        toys = super().recover(block, call)
        return toys if toys.q.ndim > 1 else self._widened(toys)


def shared_sampler(observed: ScanFit) -> SharedSampler | None:
    """One for the points whose p is so large that plain toys are the cheaper; None unless there are several.

    The plan depends on no seed, so that all runs share toys among the same points. Give the sampler its seed.
    """
    parameters, z = observed.likelihood.parameters, wilks.signed_root(observed.fits.q)
    points = np.flatnonzero((z > 0) & (z < HIGHEST_Z))[:MOST_POINTS]
    has_one_null = len(observed.survey.search.quick.nulls.points) == 1
    if len(points) < 2 or not has_one_null or len(parameters.shapes) or parameters.statistic.is_uncapped:
        return None
    proposal = RatioProposal.of(observed, HIGHEST_Z**2, 0, largest_only=False)
    null = proposal.sampler(null_component(proposal.asimov))
    tried = points[:: -(-len(points) // PILOT_POINTS)]
    sampler = SharedSampler(null.search, null.mixture, 0, points=tried, z=z[tried])
    pilot = sampler.run(Block(0, PILOT_TOYS))
    band = BAND_SIGMAS * float(np.std(np.sqrt(pilot.q) - np.sqrt(pilot.q_quick))) + LEAST_BAND
    # About this share of a normal Z is fitted. It is rounded, so that machines agree on the points.
    share = np.ceil(min(band + LEAST_CHANCE, 1) / LEAST_CHANCE) * LEAST_CHANCE
    points = points[np.exp(wilks.log_tail(z[points])) * (OWN_FITS / share + TAIL_TOYS) > TAIL_TOYS]
    return replace(sampler, points=points, z=z[points], band=band) if len(points) > 1 else None
