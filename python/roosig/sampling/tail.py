"""The toys that a proposal learns from: those in the tail or next to it, from every round so far."""

import math
from dataclasses import dataclass, field

import numpy as np

from roosig.basics.arrays import Array, log_sum_exp
from roosig.likelihood.batch import Batch
from roosig.sampling.mixture import Mixture
from roosig.search.exact import RatioFits
from roosig.stats.estimate import tail_start

# These numbers change how many toys a precision takes, and how soon a rare part of the tail is seen.
# In a Gaussian tail that is well covered, no weight exceeds about 3 Z times p, and the variance of one toy is about
# 1.5 Z times p². A mixture must learn if it is worse than these multiples of Z, with Z taken as at least 4.
LARGEST_WEIGHT, LARGEST_VARIANCE, LEAST_Z = 24.0, 4.0, 4.0
# p is taken as at most this quantile of the weights, so that one toy of huge weight cannot hide itself in p.
WEIGHT_QUANTILE = 0.9
# A toy that stands for less than this share of p may have any weight.
NEGLIGIBLE_SHARE = 2e-3
# Toys that fall short of the tail by less than this in Z still show where its edge is.
NEAR_Z = 0.5


def log_largest_weight(q: float) -> float:
    """ln of the ratio to p above which a toy's weight shows a gap in the mixture."""
    return math.log(LARGEST_WEIGHT * max(math.sqrt(max(q, 0)), LEAST_Z))


@dataclass(frozen=True, eq=False)
class Round:
    """A batch from a mixture, with one row of ``fits`` for each of its toys that was fitted."""

    mixture: Mixture
    batch: Batch
    fits: RatioFits
    _known: dict[Mixture, Array] = field(default_factory=dict)

    def log_weights_by(self, mixture: Mixture) -> Array:
        """The ln w of all its toys in a mixture. Later rounds ask again, and on a toy's own events that is slow."""
        if mixture not in self._known:
            self._known[mixture] = mixture.log_weights(self.batch)
        return self._known[mixture]


class Tail:
    """The toys of some rounds that reach q or nearly do.

    Attributes:
        fits: Those of the toys.
        inside: Whether each reaches q.
        log_weight: ln w of each, as if all rounds had been drawn from their mixtures together.
    """

    def __init__(self, q: float, rounds: list[Round]) -> None:
        self.q, self.rounds, self.thrown = q, rounds, sum(len(one.fits) for one in rounds)
        self._near = [one.fits[(np.sqrt(one.fits.q) > math.sqrt(q) - NEAR_Z) & one.fits.converged] for one in rounds]
        self.fits = RatioFits.joined(self._near)
        self.inside = self.fits.q >= tail_start(q)
        each = [math.log(len(one.fits) / self.thrown) - self.log_weights_by(one.mixture) for one in rounds]
        self.log_weight = -log_sum_exp(np.stack(each, axis=1))

    def log_densities(self, mixture: Mixture) -> Array:
        """`Mixture.log_densities` of these toys."""
        pairs = zip(self.rounds, self._near, strict=True)
        return np.concatenate([mixture.log_densities(one.batch)[fits.dataset] for one, fits in pairs])

    def log_weights_by(self, mixture: Mixture) -> Array:
        """The ln w that these toys would have in another mixture."""
        pairs = zip(self.rounds, self._near, strict=True)
        return np.concatenate([one.log_weights_by(mixture)[fits.dataset] for one, fits in pairs])

    @property
    def effective(self) -> float:
        """The effective number of toys that reach q."""
        log_weight = self.log_weight[self.inside]
        return math.exp(2 * log_sum_exp(log_weight) - log_sum_exp(2 * log_weight)) if len(log_weight) else 0.0

    def variance(self, own: Array) -> float:
        """The variance of one toy in units of p², for a mixture that gives these toys the ln w ``own``."""
        log_weight = self.log_weight[self.inside]
        return float(self.thrown * np.exp(log_sum_exp(log_weight + own[self.inside]) - 2 * log_sum_exp(log_weight)))

    def has_gap(self, own: Array) -> bool:
        """Whether such a mixture leaves a toy with a lone large weight."""
        log_weight = self.log_weight[self.inside]
        total = float(log_sum_exp(log_weight))
        log_p = min(total - math.log(self.thrown), float(np.quantile(log_weight, WEIGHT_QUANTILE)))
        largest = own[self.inside][log_weight > total + math.log(NEGLIGIBLE_SHARE)].max(initial=-np.inf)
        return bool(largest - log_p > log_largest_weight(self.q))

    def is_covered(self, own: Array, leniency: float = 1) -> bool:
        """Whether it has neither a gap nor a large variance. ``leniency`` multiplies what counts as large."""
        largest = leniency * LARGEST_VARIANCE * max(math.sqrt(self.q), LEAST_Z)
        return self.variance(own) < largest and not self.has_gap(own)
