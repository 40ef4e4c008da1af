"""From one set of weighted toys to CLs at any μ, and its error.

A toy from a mixture has a weight for the background and one for each μ, so it serves every curve at every μ (Berns,
arXiv:2303.11290). As in `roosig.stats.estimate`, a toy counts at its quick statistic, and if it was fitted, with
1 / chance at its exact one less the same at the quick one. Here μ is counted from its null value.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from roosig.basics.arrays import Array
from roosig.stats.band import BAND
from roosig.stats.cls import LEAST_LOG
from roosig.stats.estimate import tail_start
from roosig.stats.knots import Knots
from roosig.stats.toys import TIE, ToyTable

# The share of the background that reaches the threshold of each expected curve.
LEVELS = np.array([NormalDist().cdf(sigmas) for sigmas in BAND])
# No interpolated weight is taken above the exponential of this, which is far beyond any that a mixture gives.
LARGEST_LOG_WEIGHT = 50.0


def q_tilde(profiles: Array, matrix: Array, mu: Array) -> Array:
    """Return q̃_μ as ``[value, dataset]``.

    Args:
        profiles: ``[dataset, 1 + knot]``: the best-fit μ, and then at each knot 2 NLL above that of the best fit.
        matrix: `Knots.matrix` for the values.
        mu: The values to test.
    """
    return np.where(mu[:, None] > profiles[:, 0], np.maximum(matrix @ profiles[:, 1:].T, 0), 0)


@dataclass(frozen=True, eq=False)
class LimitToys(ToyTable):
    """One row for each toy of some signal points; docs/limits.md describes the columns."""

    fit_chance: Array
    log_weights: Array
    quick: Array
    exact: Array
    outcome: Array
    log_chance: Array

    def of_point(self, place: int, knots: Knots, columns: slice, observed: Array) -> "ClsToys":
        """Those of the signal point at this place in the table, which has these knots and these columns of a row.

        Toys of a few counts repeat, and the chance f of each outcome is known. One that has occurred then counts as
        N f / π toys, where π = 1 - (1 - f)^N is its chance to occur (Horvitz and Thompson, JASA 47 (1952) 663). That
        is unbiased too, and leaves only the rare outcomes to chance.
        """
        rows, repeats, variance = np.arange(len(self)), np.ones(len(self)), np.ones(len(self))
        if is_discrete := bool(np.isfinite(self.log_chance).all()):
            rows = np.unique(self.outcome[:, place], return_index=True)[1]
            chance = np.exp(self.log_chance[rows, place].astype(float)).clip(np.finfo(float).tiny, 1)
            occurs = -np.expm1(len(self) * np.log1p(-chance))
            repeats, variance = len(self) * chance / occurs, 1 - occurs
        share = np.divide(self.fitted, self.fit_chance, out=np.zeros(len(self)), where=self.fitted)
        log_weights, quick, exact = (column[:, columns][rows] for column in (self.log_weights, self.quick, self.exact))
        return ClsToys(knots, observed, log_weights, quick, exact, share[rows], repeats, variance, is_discrete)


class Tails:
    """The toys at one μ, by falling q. An entry is a toy at its quick or at its exact statistic."""

    def __init__(self, toys: "ClsToys", q: Array, signal: Array) -> None:
        self._toys, self._q, self._signal = toys, q, signal
        order = np.argsort(falling := -q)
        self._sorted = falling[order]
        self._sums = np.empty((2, len(q) + 1))
        self._sums[:, 0] = 0
        np.cumsum(toys.background_of_entries[order], out=self._sums[0, 1:])
        np.cumsum((signal[toys.owner] * toys.share)[order], out=self._sums[1, 1:])

    def quantiles(self, levels: Array) -> Array:
        """The largest q that the background reaches with at least each of these probabilities."""
        reached = np.maximum.accumulate(self._sums[0, 1:]) if self._toys.is_thinned else self._sums[0, 1:]
        return np.asarray(-self._sorted[np.searchsorted(reached, levels * self._sums[0, -1]).clip(0, len(reached) - 1)])

    def log_cls(self, thresholds: Array) -> Array:
        """NaN where no toy of the background reaches a threshold."""
        background, signal = self._sums[:, np.searchsorted(self._sorted, -tail_start(thresholds), side="right")]
        logs = np.log(np.maximum(signal, 0) / np.where(background > 0, background, np.nan)).clip(LEAST_LOG, 0)
        return np.where(thresholds > 0, logs, 0)

    def _passing(self, threshold: float) -> Array:
        toys = self._toys
        return np.bincount(toys.owner, toys.share * (self._q >= tail_start(threshold)), len(toys.background))

    def _on_level(self, passing: Array) -> Array:
        """Each toy's influence on the share of the background that passes."""
        background = self._toys.background / self._toys.background.sum()
        return np.asarray(background * (passing - passing @ background))

    def level_error(self, threshold: float) -> float:
        """The standard error of the share of the background that reaches a threshold."""
        return float(np.sqrt(self._on_level(self._passing(threshold)) ** 2 @ self._toys.variance))

    def error(self, threshold: float, level: float | None = None) -> float:
        """The standard error of ln CLs, from each toy's influence on it.

        If the threshold is the quantile at a ``level``, it moves with the toys too. Its effect is taken over one
        standard error to each side, so that a quantile close to a step has a large error.
        """
        toys = self._toys
        if threshold <= 0:
            return 0.0
        passing = self._passing(threshold)
        signal, background = passing * self._signal, passing * toys.background
        influence = signal / signal.sum() - background / background.sum()
        if level is not None and (spread := np.sqrt((on_level := self._on_level(passing)) ** 2 @ toys.variance)):
            below, above = self.log_cls(self.quantiles(np.array([level - spread, level + spread])))
            influence -= (above - below) / (2 * spread) * on_level
        return float(np.sqrt(influence**2 @ toys.variance))


class ClsToys:
    """The toys of one signal point.

    Args:
        knots: The values of μ at which they were fitted and weighed.
        observed: The profile of the observed data; see `q_tilde`.
        log_weights: ``[toy, 1 + knot]``: for the background, and then for the ensemble at each knot.
        quick: ``[toy, 1 + knot]``: the quick profiles.
        exact: The same from fits, where ``exact_share`` is not zero.
        exact_share: ``[toy]``: 1 / chance for a toy that was fitted, and otherwise 0.
        repeats: ``[toy]``: how many toys each stands for.
        variance: ``[toy]``: that of its presence, relative to a toy that cannot repeat.
        is_discrete: Whether the toys are a few counts, whose CLs has steps.
    """

    def __init__(
        self,
        knots: Knots,
        observed: Array,
        log_weights: Array,
        quick: Array,
        exact: Array,
        exact_share: Array,
        repeats: Array,
        variance: Array,
        is_discrete: bool,
    ) -> None:
        self.knots, self._observed, self.variance, self.is_discrete = knots, observed[None], variance, is_discrete
        self._log_weights = np.asfortranarray(log_weights[:, 1:], float)
        by_quick, by_exact = np.flatnonzero(exact_share != 1), np.flatnonzero(exact_share)
        self.owner, self.share = np.r_[by_quick, by_exact], np.r_[1 - exact_share[by_quick], exact_share[by_exact]]
        self._profiles = np.asfortranarray(np.r_[quick[by_quick], exact[by_exact]], float)
        self._repeats, self.background = repeats, repeats * np.exp(log_weights[:, 0].astype(float))
        self.background_of_entries = self.background[self.owner] * self.share
        self.is_thinned = len(self.owner) > len(quick)

    @classmethod
    def of_pilot(cls, knots: Knots, observed: Array, log_weights: Array, profiles: Array) -> "ClsToys":
        """Toys that have one statistic each, and count as they were thrown."""
        ones = np.ones(len(profiles))
        return cls(knots, observed, log_weights, profiles, profiles, ones, ones, ones, is_discrete=False)

    @property
    def keeps_order(self) -> bool:
        """Whether q ranks the toys alike at every knot, as it does those of a single count."""
        q = q_tilde(self._profiles, np.eye(len(self.knots)), self.knots.values)
        return bool(np.all(np.diff(q[:, np.lexsort(q)], axis=1) > -TIE))

    def at(self, mu: Array) -> Iterator[tuple[Tails, Array]]:
        """The tails at each μ, and the threshold of each curve."""
        matrix = self.knots.matrix(mu)
        for place, observed in enumerate(q_tilde(self._observed, matrix, mu)):
            signal = self._repeats * np.exp(np.minimum(self._log_weights @ matrix[place], LARGEST_LOG_WEIGHT))
            tails = Tails(self, q_tilde(self._profiles, matrix[place, None], mu[place, None])[0], signal)
            yield tails, np.concatenate([observed, tails.quantiles(LEVELS)])
