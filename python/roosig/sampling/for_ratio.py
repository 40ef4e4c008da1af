"""The proposal for toys of the likelihood ratio."""

import math
from dataclasses import dataclass, replace

import numpy as np

from roosig.basics.arrays import Array
from roosig.likelihood.batch import Batch
from roosig.sampling.blocks import Block, Stream, stream
from roosig.sampling.components import Components
from roosig.sampling.learning import Tail
from roosig.sampling.mixture import Mixture
from roosig.sampling.pilot import Pilot
from roosig.sampling.proposal import (
    Points,
    components_at,
    every_level,
    levels_up_to,
    mixture_points,
    uncovered,
    with_defences,
)
from roosig.sampling.sampler import Sampler
from roosig.sampling.thinning import Thinning
from roosig.sampling.tilts import with_bounded_tails, with_folded_tails, with_shifted_tails
from roosig.search.asimov import Asimov
from roosig.search.exact import RatioFits
from roosig.search.quick import QuickStatistic
from roosig.search.scan import ScanFit
from roosig.search.shifts import Shifts
from roosig.search.uncapped import both_sides

# These change only the time that a run takes.
# A mixture that misses part of the tail learns in at most so many rounds, each of at least so many toys.
MOST_ROUNDS, ROUND_TOYS = 5, 256
# The share of the later toys that goes to a gap which shows only during the run.
GAP_SHARE = 0.2
# The pilot's shares for all levels and for the top one.
BROAD_SHARE, TOP_SHARE = 0.3, 0.7
# With those shares, this quantile of the pilot's Z is about the median of its top toys. If that misses the target by
# more than the second number, the mixture is aimed again, at a Z that is changed by at most the third as a multiple.
TOP_QUANTILE, LARGEST_MISS, LARGEST_CORRECTION = 0.6, 0.4, 2
# Plain toys above this quantile of the quick Z are all fitted.
FITTED_QUANTILE = 0.97


@dataclass(frozen=True, eq=False)
class RatioProposal:
    """What samplers for the tail beyond ``q`` are made from: the ``top`` components at that threshold, and a pilot."""

    q: float
    seed: int
    asimov: Asimov
    shifts: Shifts
    top: Components
    pilot: Pilot

    @classmethod
    def of(cls, observed: ScanFit, q: float, seed: int) -> "RatioProposal":
        """Aim components at the tail, and run the pilot.

        Args:
            observed: The fits of the observed data.
            q: Where the tail starts.
            seed: That of the run.
        """
        q = max(q, 0.0)
        proposal = cls._aimed(observed, q, seed, math.sqrt(q))
        if (likelihood := proposal.asimov.likelihood).inexact_terms:
            # Coarse nodes misjudge a signal's significance.
            wanted, reached = proposal.quick.levels[-1], float(np.quantile(proposal.pilot.z, TOP_QUANTILE))
            if abs(reached - wanted) > LARGEST_MISS:
                z = wanted**2 / np.clip(reached, wanted / LARGEST_CORRECTION, wanted * LARGEST_CORRECTION)
                return cls._aimed(observed.with_likelihood(likelihood), q, seed, z)
        return proposal

    @classmethod
    def _aimed(cls, observed: ScanFit, q: float, seed: int, z: float) -> "RatioProposal":
        asimov, search = observed.anchored(levels_up_to(z))
        quick, level, shifts = search.quick, search.quick.levels[-1], observed.survey.shifts
        top = with_bounded_tails(asimov, components_at(asimov, quick, -1), level)
        top = with_shifted_tails(asimov, shifts.large, top, level)
        top = with_folded_tails(asimov, search, top, level)
        broad = every_level(asimov, quick).scaled(BROAD_SHARE) + top.scaled(TOP_SHARE)
        explorer = Mixture(asimov.likelihood, observed.ensemble, broad)
        pilot = Pilot.of(search, explorer, observed.survey.nominal, stream(seed, Stream.PILOT))
        return cls(q, seed, asimov, shifts, top, pilot)

    @property
    def quick(self) -> QuickStatistic:
        return self.pilot.search.quick

    def sampler(self, components: Components) -> Sampler:
        """A sampler that draws from these components, and fits as the pilot has found necessary."""
        search = self.pilot.search
        uncapped = both_sides(search, self.shifts)
        # The quick statistic knows no deficits.
        thinning = Thinning() if uncapped and not self.q else self.pilot.thinning(self.q)
        return Sampler(search, self.pilot.explorer.of(components), self.seed, thinning, uncapped=uncapped)

    def plain(self) -> Sampler:
        """A sampler of unweighted toys from the null."""
        sampler = self.sampler(Components.at(self.asimov.likelihood, self.asimov.nulls.ensemble[None]))
        # The tail of plain toys is so small that all of it can be fitted.
        batch = sampler.mixture.draw(len(self.pilot.batch), stream(self.seed, Stream.PLAIN_PILOT))[0]
        z_quick = self.quick.quick_z(batch, self.quick.rank(batch.weights), sampler.thinning.from_events)
        above = float(np.quantile(z_quick, FITTED_QUANTILE))
        return replace(sampler, thinning=replace(sampler.thinning, above=above))

    def automatic(self, given: Points = (), only_given: bool = False) -> tuple[Sampler, list[str]]:
        """Return a sampler that covers the tail, from the user's ``given`` points if any, and notes on those."""
        top, notes = self.top, []
        if given:
            top = mixture_points(self.asimov, given)
            if only_given:
                note = "Only your mixture points are used. If they miss part of the tail, p is too low."
                return self.sampler(top), [note]
            if len(missing := uncovered(self.asimov, self.top, top)):
                notes.append(f"Added {len(missing)} components for parts of the tail that your mixture points miss.")
                top += missing
        components = with_defences(self.asimov, self.quick, top, math.sqrt(self.q))
        return self.sampler(self._learned(components) if len(components) > 1 else components), notes

    def _fitted(self, batch: Batch, rows: Array) -> RatioFits:
        found = self.pilot.search.run(batch, rows, self.quick.rank(batch.weights[rows]))
        return replace(found.winners(found.dataset), dataset=rows)

    def _learned(self, components: Components) -> Components:
        """Teach the mixture until fresh toys show no gap in it."""
        pilot, mixture = self.pilot, self.pilot.explorer.of(components)
        tail, defences = Tail.of(self.q, pilot.batch, pilot.best, pilot.log_weight), mixture.components
        for lesson in range(MOST_ROUNDS):
            # With several minima the tail has small parts that a pilot overlooks, so such a model takes one round more.
            if not tail.is_covered_by(mixture):
                mixture = tail.taught(self.asimov, mixture, defences)
            elif lesson or not pilot.search.has_further_starts:
                return self._widened(mixture, tail, GAP_SHARE if lesson else 0).components
            batch = mixture.draw(max(len(pilot.batch), ROUND_TOYS), stream(self.seed, Stream.LEARNING, lesson))[0]
            tail = Tail.of(self.q, batch, self._fitted(batch, np.arange(len(batch))), mixture.log_weights(batch))
        return mixture.components

    def mended(self, sampler: Sampler, block: Block, rows: Array, earlier: int) -> Sampler:
        """The sampler with components for some toys of a block, whose weights have shown a gap.

        Each mend takes less than the ``earlier`` ones, or the mixture that served the rest of the tail would dwindle.
        """
        batch = sampler.draw(block)[0]
        tail = Tail.of(self.q, batch, self._fitted(batch, rows), sampler.mixture.log_weights(batch))
        return replace(sampler, mixture=self._widened(sampler.mixture, tail, GAP_SHARE / (1 + earlier * GAP_SHARE)))

    def _widened(self, mixture: Mixture, tail: Tail, share: float) -> Mixture:
        """The mixture with a share for the toys that it serves worst."""
        if not share or not len(tail.fits) or not len(added := tail.lessons(self.asimov, mixture)):
            return mixture
        return mixture.of(mixture.components.scaled(1 - share) + added.scaled(share))
