"""The proposal for toys of the likelihood ratio."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from roosig.basics.arrays import Array
from roosig.likelihood.batch import Batch
from roosig.sampling.blocks import Block, Stream, stream
from roosig.sampling.components import Components
from roosig.sampling.learning import LESSONS, lessons, taught
from roosig.sampling.mixture import Mixture
from roosig.sampling.pieces import Spread
from roosig.sampling.pilot import Pilot
from roosig.sampling.proposal import (
    Points,
    at_levels,
    every_level,
    levels_up_to,
    mixture_points,
    null_component,
    uncovered,
    with_defences,
    with_more_null,
)
from roosig.sampling.sampler import Sampler
from roosig.sampling.tail import Round, Tail
from roosig.sampling.thinning import Thinning
from roosig.sampling.tilts import with_bounded_tails, with_folded_tails, with_shifted_tails
from roosig.sampling.tuning import Tuning
from roosig.search.asimov import Asimov
from roosig.search.quick import QuickStatistic
from roosig.search.scan import ScanFit
from roosig.search.shifts import Shifts
from roosig.search.uncapped import both_sides

# These change only the time that a run takes.
# A mixture that misses part of the tail learns in at most so many rounds, each of at least so many toys.
MOST_ROUNDS, ROUND_TOYS = 8, 256
# A round has so many toys if rough fits will do, and the second number of them are fitted exactly.
ROUGH_ROUND_TOYS, VERIFIED_TOYS = 512, 24
# Weights in the tail up to this quantile are usual.
USUAL_WEIGHT = 0.85
# The first mixture gives way to one whose variance is this many times lower.
WORTHWHILE_GAIN = 1.25
# Where toys are weighed on their own events, the components that learning adds make each about so many times dearer.
LESSONS_COST = 5
# Learning ends after so many toys for each unit of the variance, which is a quarter of a run to 5%.
TOYS_FOR_VARIANCE = 100
# The share of a round's toys that explores about the toys which were served worst.
EXPLORING_SHARE = 0.4
# What the mixture of the last round keeps in that of the next, so that no part of the tail is forgotten.
EARLIER_SHARE = 0.3
# The share of the later toys that goes to a gap which shows only during the run.
GAP_SHARE = 0.2
# The pilot's shares for all levels and for the top one.
BROAD_SHARE, TOP_SHARE = 0.3, 0.7
# With those shares, this quantile of the pilot's Z is about the median of its top toys. If that misses the target by
# more than the second number, the mixture is aimed again, at a Z that is changed by at most the third as a multiple.
TOP_QUANTILE, LARGEST_MISS, LARGEST_CORRECTION = 0.6, 0.4, 2
# Plain toys above this quantile of the quick Z are all fitted.
FITTED_QUANTILE = 0.97


def _heavy(log_weight: Array) -> float:
    """The largest that is usual among the ln w of some toys in the tail."""
    return float(np.quantile(log_weight, USUAL_WEIGHT)) if len(log_weight) else np.inf


def _heaviest(mixture: Mixture, batch: Batch, rows: Array, count: int) -> Array:
    """So many of these toys, in their order."""
    return np.sort(rows[np.argsort(-mixture.log_weights(batch)[rows], kind="stable")[:count]])


@dataclass(frozen=True, eq=False)
class RatioProposal:
    """What samplers for the tail beyond ``q`` are made from.

    The ``top`` components are for that threshold. Those ``by_level`` are the signals at each level of the anchors.
    """

    q: float
    seed: int
    asimov: Asimov
    shifts: Shifts
    by_level: list[Components]
    top: Components
    pilot: Pilot

    @classmethod
    def of(
        cls, observed: ScanFit, q: float, seed: int, spread: Spread = map, largest_only: bool = True
    ) -> "RatioProposal":
        """Aim components at the tail, and run the pilot.

        Args:
            observed: The fits of the observed data.
            q: Where the tail starts.
            seed: That of the run.
            spread: What shares the fits of the plan among workers.
            largest_only: Whether the toys need only their largest q, and not that at each signal point.
        """
        q = max(q, 0.0)
        proposal = cls._aimed(observed, q, seed, math.sqrt(q), spread, largest_only)
        if (likelihood := proposal.asimov.likelihood).inexact_terms:
            # Coarse nodes misjudge a signal's significance.
            wanted, reached = proposal.quick.levels[-1], float(np.quantile(proposal.pilot.z, TOP_QUANTILE))
            if abs(reached - wanted) > LARGEST_MISS:
                z = wanted**2 / np.clip(reached, wanted / LARGEST_CORRECTION, wanted * LARGEST_CORRECTION)
                return cls._aimed(observed.with_likelihood(likelihood), q, seed, z, spread, largest_only)
        return proposal

    @classmethod
    def _aimed(
        cls, observed: ScanFit, q: float, seed: int, z: float, spread: Spread, largest_only: bool
    ) -> "RatioProposal":
        asimov, search = observed.anchored(levels_up_to(z), largest_only)
        quick, level, shifts = search.quick, search.quick.levels[-1], observed.survey.shifts
        by_level = at_levels(asimov, quick)
        top = with_bounded_tails(asimov, by_level[-1], level)
        top = with_shifted_tails(asimov, shifts.large, top, level)
        top = with_folded_tails(asimov, search, top, level)
        broad = every_level(asimov, by_level).scaled(BROAD_SHARE) + top.scaled(TOP_SHARE)
        explorer = Mixture(asimov.likelihood, observed.ensemble, broad)
        pilot = Pilot.of(search, explorer, observed.survey.nominal, stream(seed, Stream.PILOT), spread)
        return cls(q, seed, asimov, shifts, by_level, top, pilot)

    @property
    def quick(self) -> QuickStatistic:
        return self.pilot.search.quick

    @cached_property
    def _tuning(self) -> Tuning:
        return Tuning(self.pilot)

    @cached_property
    def _thinning(self) -> Thinning:
        return self._tuning.thinning(self.q)

    def sampler(self, components: Components) -> Sampler:
        """A sampler that draws from these components, and fits as the pilot has found necessary."""
        search = self.pilot.search
        uncapped = both_sides(search, self.shifts)
        # The quick statistic knows no deficits.
        thinning = Thinning() if uncapped and not self.q else self._thinning
        return Sampler(search, self.pilot.explorer.of(components), self.seed, thinning, None, uncapped, may_sketch=True)

    def plain(self) -> Sampler:
        """A sampler of unweighted toys from the null."""
        sampler = self.sampler(null_component(self.asimov))
        # The tail of plain toys is so small that all of it can be fitted.
        batch = sampler.mixture.draw(len(self.pilot.batch), stream(self.seed, Stream.PLAIN_PILOT))[0]
        z_quick = sampler.thinning.quick_z(sampler.search, batch, self.quick.rank(batch.weights))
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
        components = with_defences(self.asimov, self.by_level, top, math.sqrt(self.q))
        if len(components) == 1:
            return self.sampler(components), notes
        tail = Tail(self.q, [Round(self.pilot.explorer, self.pilot.batch, self.pilot.best)])
        mixture, tail = self._learned(self.pilot.explorer.of(components), tail)
        if self.pilot.search.has_further_starts:
            mixture = mixture.of(with_more_null(self.asimov, self.by_level, mixture.components, math.sqrt(self.q)))
        sampler, heavy = self.sampler(mixture.components), _heavy(tail.log_weights_by(mixture)[tail.inside])
        if sampler.thinning.rough_steps is not None and (selection := self._tuning.selection(self.q, heavy)):
            sampler = replace(sampler, selection=selection)
            batch, _, log_weight = sampler.weighted(ROUND_TOYS, stream(self.seed, Stream.SELECTION))
            heavy = _heavy(log_weight[selection.stretch * self.quick.rank(batch.weights).z.max(axis=1) > selection.z])
        return replace(sampler, thinning=replace(sampler.thinning, heavy=heavy)), notes

    def _round(self, mixture: Mixture, index: int) -> Round:
        steps = self._thinning.rough_steps
        count = max(len(self.pilot.batch), ROUND_TOYS) if steps is None else ROUGH_ROUND_TOYS
        batch = mixture.draw(count, stream(self.seed, Stream.LEARNING, index))[0]
        fits = self.pilot.fit(batch, np.arange(count), steps)
        if steps is not None and len(inside := np.flatnonzero(fits.q >= self.q)):
            # The heaviest toys teach most, and are the likeliest to owe their place in the tail to a rough fit.
            rows = _heaviest(mixture, batch, inside, VERIFIED_TOYS)
            fits[rows] = self.pilot.fit(batch, rows)
        return Round(mixture, batch, fits)

    def _learned(self, first: Mixture, tail: Tail) -> tuple[Mixture, Tail]:
        """Teach a mixture until fresh toys show no gap in it, and nothing more to gain. Return those toys too."""
        mixture, own = first, tail.log_weights_by(first)
        leniency = LESSONS_COST if self.asimov.likelihood.inexact_terms else 1
        if not self._tuning.may_overlook_parts(self.q) and (not tail.inside.any() or tail.is_covered(own, leniency)):
            return first, tail
        for index in range(MOST_ROUNDS):
            if not len(tail.fits):
                break
            better, held_out = taught(self.asimov, tail, first, own)
            variance = tail.variance(own) if tail.inside.any() else np.inf
            is_poor = np.isinf(variance) or tail.has_gap(own) or variance > WORTHWHILE_GAIN * tail.variance(held_out)
            if mixture is not first:
                mixture = first.of(
                    mixture.components.scaled(EARLIER_SHARE) + better.components.scaled(1 - EARLIER_SHARE)
                )
            elif is_poor:
                mixture = better
            if index and not is_poor and (tail.is_covered(own) or tail.thrown > TOYS_FOR_VARIANCE * variance):
                break
            tail = Tail(self.q, [*tail.rounds, self._round(self._widened(mixture, tail, EXPLORING_SHARE), index)])
            own = tail.log_weights_by(mixture)
        return self._widened(mixture, tail, GAP_SHARE) if mixture is first else mixture, tail

    def mended(self, sampler: Sampler, block: Block, rows: Array, earlier: int) -> Sampler:
        """The sampler with components for some toys of a block, whose weights have shown a gap.

        Each mend takes less than the ``earlier`` ones, or the mixture that served the rest of the tail would dwindle.
        """
        batch, rows = sampler.draw(block)[0].whole(rows)
        fits = self.pilot.fit(batch, _heaviest(sampler.mixture, batch, rows, LESSONS))
        tail = Tail(self.q, [Round(sampler.mixture, batch, fits)])
        return replace(sampler, mixture=self._widened(sampler.mixture, tail, GAP_SHARE / (1 + earlier * GAP_SHARE)))

    def _widened(self, mixture: Mixture, tail: Tail, share: float) -> Mixture:
        """The mixture with a share for the toys that it serves worst."""
        if not len(tail.fits) or not len(added := lessons(self.asimov, tail, tail.log_weights_by(mixture))[0]):
            return mixture
        return mixture.of(mixture.components.scaled(1 - share) + added.scaled(share))
