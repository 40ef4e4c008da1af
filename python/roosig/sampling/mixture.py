"""The distribution that toys are drawn from, and their weights."""

from functools import cached_property

import numpy as np

from roosig.basics.arrays import Array, chunks, log_sum_exp
from roosig.likelihood.batch import Batch
from roosig.likelihood.likelihood import Likelihood
from roosig.sampling.components import Components

# The densities are summed in chunks of so many elements, which fit in the cache, but of at least so many toys, which
# repay reading the components. They change only the time.
CHUNK_ELEMENTS, FEWEST_TOYS = 1e5, 256


class Mixture:
    """Components f_j with shares a_j that add up to 1, which stand in for the null density f_0.

    A toy x has the same weight whichever component it came from:

        w(x) = f_0(x) / Σ_j a_j f_j(x),   so that p is the mean of w(x) [q(x) ≥ q_obs].

    This is the balance heuristic of Veach and Guibas (SIGGRAPH 1995). If the null has the share a_0, no weight
    exceeds 1 / a_0 (Hesterberg, Technometrics 37 (1995) 185). With the toy's weight n_k at each node, and a
    component's rates r_jk and total T_j,

        ln [a_j f_j / f_0] = Σ_k n_k ln(r_jk / r_0k) + ln a_j - (T_j - T_0),

    which for a batch is one product of ``[toy, node]`` by ``[node, component]``.

    Args:
        likelihood: The model.
        ensemble: The parameter point of f_0.
        components: The f_j and a_j. Those that cannot be drawn from are dropped.
        effort: Multiplies the cells of RooFit's numeric sampler.
    """

    def __init__(self, likelihood: Likelihood, ensemble: Array, components: Components, effort: int = 1) -> None:
        self.likelihood, self.ensemble, self.effort = likelihood, ensemble, effort
        null = likelihood.rates(ensemble[None])
        totals = likelihood.sampled_totals(components.rates)
        usable = np.isfinite(totals) & (components.shares > 0)
        self.components = (components if usable.all() else components[usable]).scaled(1)
        self.rates = self.components.rates
        at_null = np.all(self.rates.nodes == null.nodes, axis=1)
        # The toys at the null bound every weight.
        self.largest_log_weight = float(-np.log(self.components.shares[at_null].sum() or 1))
        # Where nodes cannot stand in for the events, the weights come from the events themselves.
        self._inexact, self._null = likelihood.inexact_terms, null.nodes
        self._offsets = np.log(self.components.shares) - (totals[usable] - likelihood.sampled_totals(null))

    @cached_property
    def _ratios(self) -> Array:
        ratios = self.rates.nodes / self._null
        for place, _ in self._inexact:
            ratios[:, self.likelihood.slices[place]] = 1
        return np.asarray(np.log(ratios, out=ratios))

    def of(self, components: Components) -> "Mixture":
        """Another mixture for the same null."""
        return Mixture(self.likelihood, self.ensemble, components, self.effort)

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Batch, Array]:
        """Return the toys and the component of each."""
        toys = rng.multinomial(count, self.components.shares)
        return self.draw_each(toys, rng), np.repeat(np.arange(len(toys)), toys)

    def draw_each(self, toys: Array, rng: np.random.Generator) -> Batch:
        """Draw ``toys[j]`` toys from each component."""
        used = self.components[np.flatnonzero(toys)]
        return self.likelihood.draw(used.points, used.auxiliary, used.rates, toys[toys > 0], rng, self.effort)

    def log_densities(self, batch: Batch, rows: slice = slice(None)) -> Array:
        """Return ln [a_j f_j / f_0] as ``[toy, component]``, for some consecutive rows of a batch."""
        densities = batch.weights[rows] @ self._ratios.T
        densities += self._offsets
        for place, term in self._inexact:
            first, last, _ = rows.indices(len(batch))
            ends = batch.ends[place][first : last + 1]
            points = self.components.points if term.spec.channel else self.components.auxiliary
            moved = np.flatnonzero(np.any(points != self.ensemble, axis=1))
            points = np.r_[self.ensemble[None], points[moved]]
            densities[:, moved] += term.log_ratios(points, batch.values[place][ends[0] : ends[-1]], np.diff(ends))
        return np.asarray(densities)

    def log_weights(self, batch: Batch) -> Array:
        """Return ln w for each toy."""
        pieces = chunks(len(batch), len(self.components), max(CHUNK_ELEMENTS, FEWEST_TOYS * len(self.components)))
        return -np.concatenate([log_sum_exp(self.log_densities(batch, rows)) for rows in pieces])
