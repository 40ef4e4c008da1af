"""Each kind of term as fixed nodes: NLL = total - sum of weight * log(rate at node).

RooFit gives the rates. A dataset is only its weights, so all toys share one evaluation at a
parameter point, and a batch of likelihoods is a matrix product.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import scipy

from roosig.basics.arrays import Array
from roosig.model.evaluator import TermData, TermEvaluator
from roosig.model.terms import TermSpec

# Added to what may be zero before a log or a division. It is too small to change any other number.
TINY = 1e-300
# A rate that is negative by less than this is a rounded zero.
ROUNDED_ZERO = 1e-12
# Nodes may miss so many standard deviations of the events, plus this share of them, plus this number, before a peak
# is sought between them. RooFit's numeric integrals are no better. Larger values could hide a peak, and so bias p.
MISSED_SIGMAS, MISSED_SHARE, MISSED_EVENTS = 0.01, 1e-4, 1e-9
# Drawing by rejection would never end far outside an observable's range. So a component is dropped if less than this
# share of its counts is in range, or its Gaussian is so many widths outside. The weights allow for that.
LEAST_ADMITTED, FURTHEST_OUTSIDE = 1e-3, 3


@dataclass(frozen=True, eq=False)
class Throw:
    """An order for ``toys[i]`` datasets at each of some points, in one term's own columns.

    Counts are drawn about ``rates[point, node]``, and numbers of events about the ``totals``. ``nulls`` are the points
    without their signal. ``effort`` multiplies the cells of a numeric sampler.
    """

    points: Array
    nulls: Array
    rates: Array
    totals: Array
    toys: Array
    rng: np.random.Generator
    effort: int


class Term(ABC):
    """A dataset's ``values`` are rows: one for each event, or a single row of bin counts."""

    nodes: Array | None
    volume: Array
    # Rates are raised to this, so that their logs and their ratios are finite.
    floor = 1e-100
    # NumPy draws the counts of such a term, so a proposal may give it any rates.
    is_counted = False
    # Its nodes follow the model; see `refined`.
    is_adaptive = False
    # It takes nothing from the density that RooFit's own likelihood does not.
    is_at_centres = True
    # Its nodes lie within the observables' ranges, as RooFit's scalar back end needs.
    is_within_range = True
    # Its weights are counts, which cannot be negative and fluctuate as Poisson's.
    is_poisson = True

    def __init__(self, evaluator: TermEvaluator) -> None:
        self.evaluator, self.columns = evaluator, evaluator.columns
        self.observed = np.atleast_2d(self.spec.observed)
        # The number of events in each dataset, unless that is Poisson.
        self.draws = None if self.spec.extended else round(self.spec.events)

    @property
    def spec(self) -> TermSpec:
        return self.evaluator.spec

    @property
    def size(self) -> int:
        return len(self.volume)

    @property
    def family(self) -> Hashable:
        """Terms of one family are evaluated together, without RooFit; see `merged`. Any other has None."""
        return None

    @staticmethod
    def merged(terms: Sequence[Any]) -> "Term":
        """What evaluates the terms of a family."""
        return cast(Term, terms[0])

    def rates(self, points: Array, nodes: Array | None = None) -> tuple[Array, Array]:
        """The rates and the total at each point. The total is NaN where a rate is negative."""
        return self.own_rates(points.take(self.columns, axis=1), nodes)

    def own_rates(self, points: Array, nodes: Array | None = None) -> tuple[Array, Array]:
        """The same for points that hold only this term's ``columns``."""
        rates, events, covered = self._evaluate(points, nodes)
        total = self._total(rates, events, covered)
        if rates.size and not rates.min() >= self.floor:
            total[~(rates.min(axis=1) > -ROUNDED_ZERO)] = np.nan
            np.fmax(rates, self.floor, out=rates)
        return rates, total

    def _evaluate(self, points: Array, nodes: Array | None) -> tuple[Array, Array, Array]:
        return self.evaluator.evaluate(points, self.nodes if nodes is None else nodes)

    def refined(self, probes: Array) -> "Term":
        """The term with nodes that are accurate at these points; itself if they already are."""
        return self

    @staticmethod
    def lacks(found: Array, events: Array | int) -> Array:
        """Whether nodes find fewer of the expected events than RooFit's numeric integrals could explain."""
        return np.asarray(events - found >= MISSED_SIGMAS * np.sqrt(events) + MISSED_SHARE * events + MISSED_EVENTS)

    def for_minuit(self, values: Array) -> TermData:
        """A dataset as RooFit's density sees it: each event is a node of its own."""
        events = len(values)
        # RooFit needs a node even where there is no event.
        nodes = np.ascontiguousarray(values.T) if events or self.nodes is None else self.nodes[:, :1].copy()
        return TermData(nodes, np.ones(events), np.arange(1, events + 1), np.ones(events))

    def _total(self, rates: Array, events: Array, covered: Array) -> Array:
        """Scale RooFit's densities, in place, to the events that are expected."""
        if self.draws is None:
            rates *= events[:, None]
            return np.asarray(events * covered)
        rates /= covered[:, None]
        return np.zeros(len(rates))

    def expected(self, rates: Array) -> Array:
        """The mean weights: the Asimov dataset."""
        return np.asarray(rates * self.volume * (1 if self.draws is None else self.draws))

    def variance(self, rates: Array) -> Array:
        """The variance of the weights, which gives the Fisher information."""
        return self.expected(rates)

    def spread(self, weights: Array, rates: Array) -> Array:
        """A variance of the weights by which neither a rare count nor a missing one is many standard deviations."""
        return np.asarray(np.maximum(weights, self.variance(rates)))

    def curvature(self, weights: Array, rates: Array) -> Array:
        """What multiplies the squared slopes in the Hessian. The weights are exact for linear rates."""
        return self.variance(rates) if self.draws == 1 and not self.is_counted else weights

    def change(self, moved: Array, rates: Array) -> Array:
        """A small change of the log rates. This form stays exact for linear rates next to zero."""
        return np.asarray((moved - rates) / rates)

    def fluctuating(self, slopes: Array) -> Array:
        """The part of the slopes that a fluctuation of the data sees."""
        return slopes

    def sampled(self, rates: Array, total: Array) -> Array:
        """The total that makes the likelihood the density of what `draw` samples."""
        return total

    def weigh(self, values: Array, counts: Array) -> Array:
        """Return the weights ``[dataset, node]`` of datasets that have ``counts`` rows of the values each."""
        return values

    def nearest(self, weights: Array) -> tuple[Array, Array]:
        """The datasets whose weights are closest to these, as `draw` returns them."""
        # Rounding the running sum keeps the total, however few events a bin expects.
        return np.diff(np.round(weights.cumsum(axis=1)), prepend=0), np.ones(len(weights), int)

    def _counts_about(self, means: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """A row of counts for each row of means, as `draw` returns them."""
        if self.draws is None:
            counts = rng.poisson(means)
        else:
            counts = rng.multinomial(self.draws, means / means.sum(axis=1, keepdims=True))
        return counts.astype(float), np.ones(len(means), int)

    @abstractmethod
    def draw(self, throw: Throw) -> tuple[Array, Array]:
        """Return the values of all toys, and the number of rows of each toy."""


class Merged(Term):
    """The terms of a family as one, to spare a call for each.

    Its totals are ``[point, term]``, and `sampled` sums them. A dataset is one row, with equally many values for each.
    """

    def __init__(self, terms: Sequence[Term]) -> None:
        self.terms, self.evaluator, self.nodes, self.draws = terms, terms[0].evaluator, None, None
        self.columns = np.unique(np.concatenate([term.columns for term in terms]))
        self.volume, self.is_counted = np.concatenate([term.volume for term in terms]), terms[0].is_counted

    def draw(self, throw: Throw) -> tuple[Array, Array]:
        return self._counts_about(np.repeat(self.expected(throw.rates), throw.toys, axis=0), throw.rng)


class CountTerm(Term):
    """A RooPoisson in its observable: one bin, cut off where the observable's range ends."""

    is_counted = True

    def __init__(self, evaluator: TermEvaluator) -> None:
        super().__init__(evaluator)
        self.nodes, self.volume = None, np.ones(1)
        self.repeats = len(self.observed)
        if evaluator.floors_count:
            self.observed = np.floor(self.observed)
        self.low, self.high = np.ceil(max(self.spec.region[0, 0, 0], 0)), np.floor(self.spec.region[0, 0, 1])

    def _total(self, rates: Array, events: Array, covered: Array) -> Array:
        return np.asarray(self.repeats * (rates[:, 0] + np.log(covered)))

    def _admitted(self, means: Array) -> Array:
        if not self.spec.cuts_counts(means):
            return np.ones_like(means)
        below = scipy.special.pdtr(self.low - 1, means) if self.low else 0.0
        return np.asarray(scipy.special.pdtr(self.high, means) - below)

    def sampled(self, rates: Array, total: Array) -> Array:
        admitted = self._admitted(rates[:, 0])
        return np.asarray(self.repeats * (rates[:, 0] + np.log(np.where(admitted > LEAST_ADMITTED, admitted, np.nan))))

    def weigh(self, values: Array, counts: Array) -> Array:
        return np.asarray(values.reshape(len(counts), self.repeats).sum(axis=1, keepdims=True))

    def nearest(self, weights: Array) -> tuple[Array, Array]:
        values = super().nearest(np.repeat(weights / self.repeats, self.repeats, axis=1))[0]
        return values.reshape(-1, 1).clip(self.low, self.high), np.full(len(weights), self.repeats)

    def draw(self, throw: Throw) -> tuple[Array, Array]:
        means = np.repeat(throw.rates[:, 0], throw.toys * self.repeats)
        values = throw.rng.poisson(means)
        while (outside := (values < self.low) | (values > self.high)).any():
            values[outside] = throw.rng.poisson(means[outside])
        return values[:, None].astype(float), np.full(throw.toys.sum(), self.repeats)


class GaussianTerm(Term):
    """One draw of a Gaussian whose width is fixed.

    Its log likelihood ratios are linear in the observables, so two nodes on each principal axis
    carry them exactly, with weights that are linear in the drawn values.
    """

    floor = TINY
    is_within_range = is_poisson = False

    def __init__(self, evaluator: TermEvaluator, covariance: Array) -> None:
        super().__init__(evaluator)
        self.root = np.linalg.cholesky(covariance)
        dimensions = len(covariance)
        self.axes = np.sqrt(dimensions) * np.r_[np.eye(dimensions), -np.eye(dimensions)]
        self.nodes = np.ascontiguousarray((self.observed + self.axes @ self.root.T).T)
        self.volume = np.full(2 * dimensions, 0.5 / dimensions)
        self._to_weights = np.linalg.inv(self.root).T @ self.axes.T

    def expected(self, rates: Array) -> Array:
        logs = np.log(rates)
        return np.asarray(self.volume * (1 + logs - logs.mean(axis=-1, keepdims=True)))

    def variance(self, rates: Array) -> Array:
        return np.broadcast_to(self.volume, rates.shape)

    def spread(self, weights: Array, rates: Array) -> Array:
        return self.volume

    def change(self, moved: Array, rates: Array) -> Array:
        return np.asarray(np.log(moved / rates))

    def fluctuating(self, slopes: Array) -> Array:
        return np.asarray(slopes - slopes.mean(axis=-1, keepdims=True))

    def nearest(self, weights: Array) -> tuple[Array, Array]:
        return self.observed + weights @ self.axes @ self.root.T, np.ones(len(weights), int)

    def sampled(self, rates: Array, total: Array) -> Array:
        centres = self.nearest(self.expected(rates))[0]
        low, high = self.spec.region[0].T
        reach = FURTHEST_OUTSIDE * np.linalg.norm(self.root, axis=1)
        return np.where(np.all((centres > low - reach) & (centres < high + reach), axis=1), total, np.nan)

    def weigh(self, values: Array, counts: Array) -> Array:
        return np.asarray(self.volume * (1 + (values - self.observed) @ self._to_weights))

    def draw(self, throw: Throw) -> tuple[Array, Array]:
        return self.evaluator.generate(throw.points, throw.toys, throw.effort), np.ones(throw.toys.sum(), int)
