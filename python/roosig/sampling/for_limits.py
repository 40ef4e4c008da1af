"""The plan of the toys for limits: the knots in μ, the mixtures, and how many toys need a fit.

It rests on a pilot whose toys never count, and whose seed is fixed, so that all runs of a question have the same knots.
"""

from dataclasses import dataclass, replace

import numpy as np

from roosig.basics.arrays import Array
from roosig.likelihood.batch import Batch
from roosig.sampling.blocks import Stream, stream, toy_cost
from roosig.sampling.generation import draw_checked
from roosig.sampling.limit_mixtures import limit_mixtures
from roosig.sampling.limit_sampler import LimitSampler
from roosig.sampling.limit_segments import first_knots, mended_knots
from roosig.sampling.mixture import Mixture
from roosig.search.limit_scan import LimitScan
from roosig.search.minima_check import with_needed_restarts
from roosig.search.toy_profiles import ToyProfiles
from roosig.stats.cls_estimate import ClsToys, q_tilde
from roosig.stats.knots import Knots
from roosig.stats.toys import TIE

# The pilot has so many toys, and mends the knots at most so many times.
PILOT_TOYS, MOST_ROUNDS = 192, 8
# Of those it fits about this work, in the units of `toy_cost`, with datasets of all points together within these, and
# at least so many of each point.
PILOT_WORK, FEWEST_FITTED, MOST_FITTED, FEWEST_EACH = 2e5, 48, 400, 4
# A quick √q that is off by σ multiplies the variance by about 1 + 2σ / chance. A toy is fitted with the least chance
# plus σ, which saves a third of the fits even at the largest σ. Above that, all toys are fitted. The
# estimate is unbiased for any chance; with a lower one, the slips would be too few to show their own variance.
LEAST_CHANCE, LARGEST_SIGMA = 0.1, 0.2
# Errors are judged at the knots where q is below this, as no larger one decides a limit.
DECISIVE_Q = 30.0


@dataclass(frozen=True, eq=False)
class LimitPlan:
    """A sampler that lacks only its seed, and the profile of the ``observed`` data at its knots."""

    sampler: LimitSampler
    observed: Array


def _fit_chance(profiles: ToyProfiles, quick: Array, exact: Array) -> float:
    """The share of the toys to fit, from the quick and the exact profiles of some."""
    likelihood, pairs = profiles.profiler.likelihood, []
    for knots, columns in zip(profiles.knots, profiles.columns, strict=True):
        pairs.append([q_tilde(own[:, columns], np.eye(len(knots)), knots.values).ravel() for own in (quick, exact)])
    rough, q = np.hstack(pairs)
    rough, q = (own[np.minimum(rough, q) < DECISIVE_Q] for own in (rough, q))
    if profiles.are_few:
        return 1.0
    # With no nuisance parameter to profile, the anchors have the NLL itself.
    if len(likelihood.parameters.free) == 1 and not likelihood.event_terms and np.all(np.abs(rough - q) < TIE / 2):
        return 1.0 * bool(likelihood.parameters.envelopes)
    sigma = float(np.sqrt(np.mean((np.sqrt(rough) - np.sqrt(q)) ** 2)))
    return round(LEAST_CHANCE + sigma, 2) if sigma < LARGEST_SIGMA else 1.0


@dataclass(frozen=True, eq=False)
class _Pilot:
    """Toys at some signal points, which `LimitSampler.draw` describes, and the profile of the data there."""

    scan: LimitScan
    points: Array
    sampler: LimitSampler
    batch: Batch
    datasets: Array
    log_weights: Array
    observed: Array

    @classmethod
    def of(cls, scan: LimitScan, points: Array, knots: list[Knots], rng: np.random.Generator) -> "_Pilot":
        profiles = ToyProfiles(scan, points, knots)
        mixtures = limit_mixtures(scan, points, profiles)
        if (effort := draw_checked(mixtures[len(points) // 2], PILOT_TOYS, rng)[0].effort) != mixtures[0].effort:
            mixtures = [Mixture(own.likelihood, own.ensemble, own.components, effort) for own in mixtures]
        sampler = LimitSampler(profiles, mixtures, scan.null_of[points])
        return cls(scan, points, sampler, *sampler.draw(PILOT_TOYS, rng), profiles.of_data(scan))

    def mended(self, is_last: bool) -> dict[int, Knots]:
        """Better knots for those signal points that need them."""
        profiles, weights, better = self.sampler.profiles, self.batch.weights, dict[int, Knots]()
        found = (
            profiles.exact(self.batch, self.datasets)[0] if profiles.are_few else profiles.quick(weights, self.datasets)
        )
        for place, (point, knots, columns) in enumerate(
            zip(self.points, profiles.knots, profiles.columns, strict=True)
        ):
            toys = ClsToys.of_pilot(knots, self.observed[columns], self.log_weights[:, columns], found[:, columns])
            own = mended_knots(self.scan, point, profiles, place, toys, weights[self.datasets[place]], is_last)
            better |= {} if own is knots else {int(point): own}
        return better

    def plan(self) -> LimitPlan:
        """Fit some of the toys: again with restarts, and the data too, if those find lower minima."""
        scan, batch, profiles, observed = self.scan, self.batch, self.sampler.profiles, self.observed
        count = np.clip(PILOT_WORK / toy_cost(scan.profiler.likelihood), FEWEST_FITTED, MOST_FITTED) / len(self.points)
        datasets = self.datasets[:, np.unique(np.linspace(0, PILOT_TOYS - 1, max(int(count), FEWEST_EACH)).astype(int))]
        while True:
            exact, converged, fits = profiles.exact(batch, datasets)
            fitter = profiles.profiler.fitter
            careful = with_needed_restarts(fitter, scan.observed.survey.nominal, batch, np.arange(len(batch)), fits)
            if careful is fitter:
                break
            profiles = profiles.with_fitter(careful)
            observed = profiles.of_data(scan)
        chance = _fit_chance(profiles, profiles.quick(batch.weights, datasets), exact) if converged.all() else 1.0
        return LimitPlan(replace(self.sampler, profiles=profiles, fit_chance=chance), observed)


def plan_limit_toys(scan: LimitScan, points: Array) -> LimitPlan:
    """Choose knots between which the limits lie and toys can be interpolated, and a sampler for those.

    Args:
        scan: The fits of the observed data, with the asymptotic limits.
        points: The indices of the signal points.
    """
    knots, rng = {point: first_knots(scan, point) for point in points.tolist()}, stream(0, Stream.PILOT)
    pending = dict(knots)
    for attempt in range(MOST_ROUNDS):
        pilot = _Pilot.of(scan, np.array(list(pending)), list(pending.values()), rng)
        if not (pending := pilot.mended(is_last=attempt == MOST_ROUNDS - 1)):
            break
        knots |= pending
    return (pilot if len(pilot.points) == len(points) else _Pilot.of(scan, points, list(knots.values()), rng)).plan()
