"""The distribution that toys are drawn from, and their weights."""

from dataclasses import dataclass, replace

import numpy as np

from roosig.arrays import Array, Rows, chunks, log_sum_exp
from roosig.engine.batch import Batch
from roosig.engine.likelihood import Likelihood, Rates
from roosig.workspace.session import loops


@dataclass(frozen=True, eq=False)
class Components(Rows):
    """Points of the model with their shares of the toys.

    A ``power`` above 1 pushes counts further from the null than the model itself can go. A power
    of 0 stands for the point's very rates, as datasets that were simulated there need. A component
    that ``spares`` the nearly empty bins leaves them as under the null.
    """

    points: Array
    shares: Array
    powers: Array
    spares: Array

    def scaled(self, total: float) -> "Components":
        return replace(self, shares=self.shares * total / (self.shares.sum() or 1))

    @classmethod
    def at(cls, points: Array, power: float = 1.0) -> "Components":
        return cls(points, np.ones(len(points)), np.full(len(points), power), np.zeros(len(points), bool))


def nearly_empty(likelihood: Likelihood, null: Rates) -> Array:
    """The bins in which a null toy seldom has any event."""
    return np.asarray(
        likelihood.mask([term.is_counted for term in likelihood.terms]) & (likelihood.expected(null)[0] < 0.03)
    )


def drawn_rates(likelihood: Likelihood, null: Rates, components: Components) -> Rates:
    """The rates that are sampled. No count is left without fluctuations, or its tail would be missed."""
    rates = likelihood.rates(components.points)
    tilted = components.powers > 0
    for term, rows in zip(likelihood.terms, likelihood.slices, strict=True):
        if term.is_counted:
            base, own = null.nodes[:, rows], rates.nodes[tilted, rows]
            pushed = np.minimum(
                base * (own / base) ** components.powers[tilted, None], own * components.powers[tilted, None] ** 2
            )
            rates.nodes[tilted, rows] = np.maximum(
                pushed, np.minimum(base / 2, 0.3 * base / (term.expected(base) + 1e-300))
            )
    rates.nodes[:] = np.where(components.spares[:, None] & nearly_empty(likelihood, null), null.nodes, rates.nodes)
    return rates


class Mixture:
    """A toy's weight is the density of the null ensemble over that of the whole mixture."""

    def __init__(self, likelihood: Likelihood, ensemble: Array, components: Components, effort: int = 1) -> None:
        self.likelihood, self.ensemble, self.effort = likelihood, ensemble, effort
        null = likelihood.rates(ensemble[None])
        rates = drawn_rates(likelihood, null, components)
        totals = likelihood.sampled_totals(rates)
        usable = np.isfinite(totals) & (components.shares > 0)
        self.components, self.rates = components[usable].scaled(1), rates[usable]
        # Where nodes cannot stand in for the events, the weights come from the events themselves.
        self._inexact = [(place, term) for place, term in likelihood.event_terms if not term.is_exact]
        self._ratios = np.log(self.rates.nodes / null.nodes)
        for place, _ in self._inexact:
            self._ratios[:, likelihood.slices[place]] = 0
        self._offsets = np.log(self.components.shares) - (totals[usable] - likelihood.sampled_totals(null))

    @property
    def largest_log_weight(self) -> float:
        """The bound on any weight that the toys at the null give."""
        at_null = np.all(self.components.points == self.ensemble, axis=1)
        return float(-np.log(self.components.shares[at_null].sum() or 1))

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Batch, Array]:
        """Return the toys and the component of each."""
        toys = rng.multinomial(count, self.components.shares)
        return self.draw_each(toys, rng), np.repeat(np.arange(len(toys)), toys)

    def draw_each(self, toys: Array, rng: np.random.Generator) -> Batch:
        loops().seed(int(rng.integers(1, 2**32)))
        used, likelihood = np.flatnonzero(toys), self.likelihood
        points, rates = self.components.points[used], self.rates[used]
        terms = enumerate(zip(likelihood.terms, likelihood.slices, strict=True))
        return likelihood.batch(
            [
                term.draw(
                    points[:, term.columns], rates.nodes[:, rows], rates.totals[:, index], toys[used], rng, self.effort
                )
                for index, (term, rows) in terms
            ]
        )

    def log_densities(self, batch: Batch, rows: slice = slice(None)) -> Array:
        """For each toy and component, the share times the density over the null's."""
        densities = batch.weights[rows] @ self._ratios.T
        densities += self._offsets
        for place, term in self._inexact:
            first, last, _ = rows.indices(len(batch))
            ends, points = batch.ends[place][first : last + 1], np.r_[self.ensemble[None], self.components.points]
            densities += term.log_ratios(points, batch.values[place][ends[0] : ends[-1]], np.diff(ends))
        return np.asarray(densities)

    def log_weights(self, batch: Batch) -> Array:
        return -np.concatenate(
            [log_sum_exp(self.log_densities(batch, rows)) for rows in chunks(len(batch), len(self.components), 1e5)]
        )
