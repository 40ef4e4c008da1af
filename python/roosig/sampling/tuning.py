"""What the pilot says of the quick statistic, and the thinning that follows from it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from roosig.basics.arrays import Array
from roosig.fitting.effort import with_effort
from roosig.likelihood.batch import Batch
from roosig.likelihood.likelihood import Likelihood
from roosig.sampling.blocks import EVENT_COST, FIRST_BLOCK
from roosig.sampling.pilot import Pilot
from roosig.sampling.proposal import TINY_Z
from roosig.sampling.selection import Selection
from roosig.sampling.sketches import in_strips, sketched_weights, strip_terms
from roosig.sampling.thinning import Thinning
from roosig.search.quick import Ranking
from roosig.search.rough import has_rough_fits, is_template_like, rough_fits

# Where the quick Z scatters less than this, learning does not lower the variance, as measured on Combine's cards.
# Where it scatters more, every toy gets a rough fit. That costs little more, and p(q) would be noise without it.
FORESEEN_Z = 0.2

# These choose which toys are fitted exactly. The estimate is unbiased for any choice, so they cost only time.
# The quick Z is calibrated by a stretch within these limits.
LEAST_STRETCH, MOST_STRETCH = 0.8, 1.25
# If the quick Z puts more than this share of the tail on the wrong side, a dearer one is tried. Above the second
# share, all toys are fitted.
MANY_SLIPS, TOO_MANY_SLIPS = 0.2, 0.4
# Below this share, it leaves so few exact fits that rough ones are not worth a try.
FEW_SLIPS = 0.08
# Above this share, a `Selection` by the quick Z keeps too few of the heavy toys. On ATLAS's sbottom likelihood at 5
# sigma, where it is 0.7, p would scatter by a third more than its error. Below `MANY_SLIPS`, fits are so few that it
# would save little, and thin a p(q) curve that is good.
MOST_SELECTED_SLIPS = 0.57
# A toy gets a rough fit if its quick Z is within so many times its scatter below and above the threshold, taking that
# scatter as at least the third number. Toys below it are heavier, so a rare slip costs more there.
SIGMAS_BELOW, SIGMAS_ABOVE, LEAST_SCATTER = 5.0, 4.0, 0.12
# Drawing and ranking a toy of such a model takes as long as so many steps. A step of an exact fit counts for this many
# of a rough fit: few toys share its calls, and a pilot's worst errors overstate the need for it.
STEPS_OF_A_TOY, SMALL_BATCHES = 0.1, 5.0
# Drawing and weighing a toy takes so many evaluations for each node. So many products in a matrix take as long as one.
DRAWING_EVALUATIONS, PRODUCTS_FOR_EACH_EVALUATION = 4, 200
# The overheads of a toy keep it from costing less than this share of its fit.
CHEAPEST_TOY = 0.03
# So few counts take few values, which repeat; an error at one of them would be rare to see and costly.
FEW_COUNTS = 4
# The first toys of a run are all fitted, for the p(q) curve: about this work, and at most so many.
FIRST_WORK, MOST_FIRST = 1e7, 4096
# The work of a toy is at least this for each node of an unbinned term.
EVENT_NODE_COST = 20


@dataclass(frozen=True, eq=False)
class _Calibrated:
    """An estimate ``z`` of some toys' exact Z, after a ``stretch``, and its ``errors`` near the threshold."""

    z: Array
    stretch: float
    errors: Array

    @classmethod
    def of(cls, estimate: Array, exact: Array, near: Array) -> "_Calibrated":
        ratios = (exact[near] + TINY_Z) / (estimate[near] + TINY_Z)
        stretch = float(np.clip(np.median(ratios), LEAST_STRETCH, MOST_STRETCH))
        return cls(stretch * estimate, stretch, (exact - stretch * estimate)[near])

    @property
    def scatter(self) -> float:
        return float(np.sqrt(np.mean(self.errors**2)))


def _slips(z: float, scatter: float) -> float:
    """p falls as exp(-z² / 2), so an error δ puts a share of about z δ / 2 of the tail on the wrong side."""
    return max(z, 1) * scatter / 2


@dataclass(frozen=True, eq=False)
class Tuning:
    """Compares a pilot's exact fits with the quick statistic, and with rough fits."""

    pilot: Pilot

    def thinning(self, q: float) -> Thinning:
        """Fit the toys that the quick statistic is likely to put on the wrong side, and a share of the rest."""
        likelihood, fitter, plain = self.pilot.explorer.likelihood, self.pilot.search.fitter, Thinning(math.sqrt(q))
        is_discrete = likelihood.size <= FEW_COUNTS and all(term.is_counted for term in likelihood.terms)
        if is_discrete or fitter.always_minuit:
            return Thinning()
        quick = self._quick(plain)
        if _slips(plain.z, quick.scatter) > MANY_SLIPS and likelihood.inexact_terms:
            quick = self._quick(plain := replace(plain, from_events=True))
        plain, cost = replace(plain, stretch=quick.stretch), self._cost_of_quick()
        is_useless = _slips(plain.z, quick.scatter) > TOO_MANY_SLIPS
        thinning, cost = (Thinning(), 1 + cost) if is_useless else plain.tuned(quick.z, quick.errors, cost)
        if has_rough_fits(self.pilot.search) and _slips(plain.z, quick.scatter) > FEW_SLIPS:
            thinning = self._roughly(plain, quick, thinning, cost)
        work = max(self.pilot.pieces.cost, EVENT_NODE_COST * sum(term.size for _, term in likelihood.event_terms))
        first = int(min(FIRST_WORK / work, MOST_FIRST)) if fitter.is_on_nodes else 0
        return replace(thinning, first=first if first >= FIRST_BLOCK and thinning.rough_steps is None else 0)

    def selection(self, q: float, heavy: float) -> Selection | None:
        """One for a tail in which a ln w of ``heavy`` is large, if toys are cheap and the quick Z is a fair guide."""
        search, z = self.pilot.search, math.sqrt(q)
        if not is_template_like(search) or search.fitter.is_easily_trapped or search.is_screened or np.isinf(heavy):
            return None
        quick = self._quick(Thinning(z))
        is_fair = MANY_SLIPS < _slips(z, quick.scatter) < MOST_SELECTED_SLIPS
        return Selection(z, quick.stretch, max(quick.scatter, LEAST_SCATTER), heavy) if is_fair else None

    def may_overlook_parts(self, q: float) -> bool:
        """With several minima the tail can have small parts, unless one step from a single anchor foresees each toy."""
        if not self.pilot.search.has_further_starts:
            return False
        return len(self.pilot.search.quick) > 1 or self._quick(Thinning(math.sqrt(q))).scatter > FORESEEN_Z

    def _near(self, z: float) -> Array:
        """The half of the fitted toys that lie nearest to a threshold."""
        return np.argsort(np.abs(self.pilot.z - z))[: max(len(self.pilot.z) // 2, 1)]

    def _quick(self, plain: Thinning) -> _Calibrated:
        z = plain.quick_z(self.pilot.search, self.pilot.batch, self._sketched_ranking)[self.pilot.best.dataset]
        return _Calibrated.of(z, self.pilot.z, self._near(plain.z))

    def _roughly(self, plain: Thinning, quick: _Calibrated, best: Thinning, lowest: float) -> Thinning:
        """A thinning by rough fits, if one costs less than the ``lowest``, which is that of the ``best`` so far."""
        near = self._near(plain.z)
        scatter, rows = max(quick.scatter, LEAST_SCATTER), self.pilot.best.dataset[near]
        low, high = plain.z - SIGMAS_BELOW * scatter, plain.z + SIGMAS_ABOVE * scatter
        # In a model that is easily trapped, the quick statistic takes some toys of the tail for deficits.
        if scatter > FORESEEN_Z or self.pilot.search.fitter.is_easily_trapped:
            low, high = -np.inf, np.inf
        share = float(np.mean((quick.z > low) & (quick.z < high)))
        plain = replace(plain, rough_window=(low, high))
        fit = partial(rough_fits, self.pilot.search, self._sketched, rows, self.pilot.ranking[rows])
        for count in self.pilot.search.rough_steps:
            fits, steps = with_effort(partial(fit, count))
            z, own = quick.z.copy(), self._cost_of_quick() + self._cost_of_steps(share * steps / len(rows))
            z[near] = np.sqrt(fits.q)
            rough = _Calibrated.of(z, self.pilot.z, near)
            thinning = replace(plain, rough_steps=count, rough_stretch=rough.stretch)
            thinning, cost = thinning.tuned(rough.z, rough.errors, own)
            best, lowest = (thinning, cost) if cost < lowest else (best, lowest)
            if own > lowest / 2:
                break
        return best

    @cached_property
    def _in_strips(self) -> Likelihood:
        return in_strips(self.pilot.explorer)

    @cached_property
    def _sketched(self) -> Batch:
        """The toys as the run will first see them."""
        return replace(self.pilot.batch, weights=sketched_weights(self._in_strips, self.pilot.batch))

    @cached_property
    def _sketched_ranking(self) -> Ranking:
        is_whole = self._in_strips is self.pilot.explorer.likelihood
        return self.pilot.ranking if is_whole else self.pilot.search.quick.rank(self._sketched.weights)

    def _cost_of_steps(self, steps: float) -> float:
        """That of so many steps of a toy's rough fits, as a share of that of its exact fits."""
        return steps / (self.pilot.steps * SMALL_BATCHES)

    def _cost_of_quick(self) -> float:
        """The same for a toy and its quick statistic."""
        likelihood, events = self.pilot.explorer.likelihood, sum(len(values) for values in self.pilot.batch.values)
        if has_rough_fits(self.pilot.search) and not likelihood.event_terms:
            return self._cost_of_steps(STEPS_OF_A_TOY)
        events -= sum(len(self.pilot.batch.values[place]) for place, _ in strip_terms(self._in_strips))
        products = self.pilot.search.quick.signal.matrix.size / PRODUCTS_FOR_EACH_EVALUATION
        work = EVENT_COST * events / len(self.pilot.batch) + DRAWING_EVALUATIONS * likelihood.size + products
        return max(work / self.pilot.pieces.cost, CHEAPEST_TOY)
