"""The pilot run. Its toys never count; they prove the shortcuts and find what the mixture misses."""

import math
from dataclasses import replace

import numpy as np

from roosig.arrays import Array, log_sum_exp
from roosig.engine.anchors import Ranking
from roosig.engine.asimov import Asimov
from roosig.engine.check import agrees_with_roofit, fit_cost
from roosig.engine.search import Found, Search
from roosig.toys.blocks import toy_cost
from roosig.toys.components import Components
from roosig.toys.estimate import tail_start
from roosig.toys.generation import draw_checked
from roosig.toys.mixture import Mixture
from roosig.toys.proposal import signals, with_shifted_nuisances
from roosig.toys.thinning import Thinning

MAX_ADDED = 40
# In a tail that is well covered, no weight is more than about 3 Z times p.
LOG_LARGEST_WEIGHT = math.log(120)


def _margin_needed(found: Found, ranking: Ranking, z: Array) -> Array:
    """For each toy, how far down its ranking the largest q lay."""
    quick = np.full(len(z), -np.inf)
    wins = np.sqrt(found.q) >= z[found.dataset] - 1e-3
    np.maximum.at(quick, found.dataset[wins], ranking.z[found.dataset[wins], found.branch[wins]])
    return np.where(z > 1e-3, np.minimum(z, np.maximum(ranking.z.max(axis=1), 0)) - quick, 0)


class Pilot:
    """Toys from a broad mixture, fitted with a wide margin and some of them at every branch."""

    def __init__(self, search: Search, explorer: Mixture, rng: np.random.Generator) -> None:
        likelihood = explorer.likelihood
        self.cost = toy_cost(likelihood)
        size = int(np.clip(8e5 / self.cost, 96, 1024 if search.fitter.engine == "fast" else 96))
        self.explorer, self.batch = explorer, draw_checked(explorer, size, rng)
        self.log_weight = self.explorer.log_weights(self.batch)
        self.ranking = search.anchors.rank(self.batch.weights)
        self.search = search
        order = rng.permutation(len(self.batch))
        self._fit(order)
        checked = order[: 3 if fit_cost(likelihood) < 3e7 else 1]
        rows = np.flatnonzero(np.isin(self.found.dataset, checked))
        sample = replace(self.found[rows], dataset=np.argsort(order)[self.found.dataset[rows]])
        if not agrees_with_roofit(self.search, self.batch, checked, sample):
            self.search = replace(search, fitter=replace(search.fitter, engine="minuit"))
            self._fit(order[:96])

    def _fit(self, order: Array) -> None:
        in_full = int(np.clip(1500 / len(self.search.anchors.rays), 3, 24))
        for margin in (0.6, 2.0, np.inf):
            pieces = []
            for rows, own_margin in ((order[:in_full], np.inf), (order[in_full:], margin)):
                found = replace(self.search, margin=own_margin).run(self.batch, rows, self.ranking[rows])
                pieces.append(replace(found, dataset=rows[found.dataset]))
            self.found = Found.joined(pieces)
            self.best = self.found.winners(self.found.dataset)
            z = np.zeros(len(self.batch))
            z[self.best.dataset] = np.sqrt(self.best.q)
            needed = _margin_needed(self.found, self.ranking, z).max(initial=0)
            self.z = z[self.best.dataset]
            self.search = replace(self.search, margin=2 * needed + 2 * float(np.std(self.z - self._quick_z())) + 0.01)
            if 1.5 * needed < margin:
                break

    def _quick_z(self, from_events: bool = False) -> Array:
        return np.asarray(self.search.anchors.quick_z(self.batch, self.ranking, from_events)[self.best.dataset])

    def thinning(self, q: float) -> Thinning:
        """Fit the toys that the quick statistic is likely to put on the wrong side, and a share of the rest."""
        by_nodes = self._thinning(math.sqrt(q), False)
        if by_nodes.floor > 0.2 and self.explorer.likelihood.inexact_terms:
            return self._thinning(math.sqrt(q), True)
        return by_nodes

    def _thinning(self, z: float, from_events: bool) -> Thinning:
        z_quick = self._quick_z(from_events)
        near = np.argsort(np.abs(self.z - z))[: max(len(self.z) // 2, 1)]
        stretch = float(np.clip(np.median((self.z[near] + 1e-3) / (z_quick[near] + 1e-3)), 0.8, 1.25))
        residual = self.z - stretch * z_quick
        floor = max(z, 1) * float(np.sqrt(np.mean(residual**2))) / 2
        # A few counts take few values, which repeat; a slip at one of them would be rare to see and costly.
        likelihood = self.explorer.likelihood
        is_discrete = likelihood.size <= 4 and all(term.is_counted for term in likelihood.terms)
        if floor > 0.4 or is_discrete or self.search.fitter.engine == "minuit":
            return Thinning()
        band = max(float(np.sqrt(np.mean(residual[near] ** 2))), 0.4 * float(np.abs(residual[near]).max())) + 0.003
        # Where drawing a toy's events costs nearly as much as its fit, more fits pay for themselves.
        band *= 1.7 if any(term.factor.part.channel for _, term in likelihood.event_terms) else 1
        cost = max(self.cost, 20 * sum(term.size for _, term in likelihood.event_terms))
        first = int(np.clip(1e7 / cost, 256, 4096)) if self.search.fitter.engine == "fast" else 256
        return Thinning(z, band, floor, stretch, first, from_events=from_events)

    def fill_gaps(self, asimov: Asimov, components: Components, q: float) -> Components:
        """Add a component wherever a part of the tail would get few toys of large weight."""
        likelihood, ensemble = self.explorer.likelihood, self.explorer.ensemble
        tail = self.best[(self.best.q >= tail_start(q)) & self.best.converged]
        if not len(tail.q) or q <= 0:
            return components
        share = np.exp(self.log_weight[tail.dataset] - self.log_weight[tail.dataset].max())
        # The median keeps one pilot toy of huge weight from hiding itself in the estimate of p.
        log_p = min(
            float(log_sum_exp(self.log_weight[tail.dataset])) - math.log(len(self.best.q)),
            float(np.quantile(self.log_weight[tail.dataset], 0.9)),
        )
        matters = share / share.sum() > 0.002
        added = components[:0]

        def excess(extra: Components, room: float) -> Array:
            mixture = Mixture(likelihood, ensemble, components + extra.scaled(room))
            return np.where(matters, mixture.log_weights(self.batch)[tail.dataset] - log_p, -np.inf)

        # The new components get toys in proportion to the part of p that they look after.
        missed = share[excess(added, 0) > LOG_LARGEST_WEIGHT].sum() / share.sum()
        room = float(np.clip(2 * missed, 0.05, 1))
        tried = np.zeros(len(matters), bool)
        while len(added) < MAX_ADDED:
            over = np.where(tried, -np.inf, excess(added, room))
            if over[worst := int(over.argmax())] <= LOG_LARGEST_WEIGHT:
                break
            tried[worst] = True
            # The toy's signal over typical nuisance values serves its neighbours best, if it serves at all.
            for point in (with_shifted_nuisances(asimov, tail.best[[worst]]), tail.best[[worst]]):
                more = added + signals(asimov, point)
                if excess(more, room)[worst] < min(over[worst] - 1, LOG_LARGEST_WEIGHT):
                    added = more
                    break
        return components + added.scaled(room)
