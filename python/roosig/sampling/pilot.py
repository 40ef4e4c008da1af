"""The pilot run. Its toys never count; they prove the shortcuts and find what the mixture misses."""

from dataclasses import dataclass, replace

import numpy as np

from roosig.basics.arrays import Array
from roosig.fitting.nominal import Nominal
from roosig.likelihood.batch import Batch
from roosig.sampling.blocks import toy_cost
from roosig.sampling.generation import draw_checked
from roosig.sampling.margins import PilotFits
from roosig.sampling.mixture import Mixture
from roosig.sampling.pieces import Pieces, Spread
from roosig.search.exact import RatioFits, Search
from roosig.search.minima_check import agrees_with_minuit, fit_cost, graph_work, with_needed_restarts, with_ridges
from roosig.search.quick import Ranking
from roosig.search.rough import rough_search

# Further starts add so many fits to a toy. It changes only the time.
WORK_OF_FURTHER_STARTS = 8
# The same for the steps that a toy's rough fits take together.
ROUGH_WORK = 10

# The pilot does about this work, in the units of `toy_cost`, with toys within these limits. Its toys never count,
# but a smaller pilot is likelier to overlook a rare second minimum.
PILOT_WORK, FEWEST_TOYS, MOST_TOYS = 8e5, 96, 1024
# Minuit2 checks so many toys, or one if `fit_cost` is above this.
MINUIT_TOYS, DEAR_FIT = 3, 3e7


def _extra_work(search: Search) -> float:
    """How many times dearer a toy's fits are than the size of its model says, by further starts or many formulas."""
    starts = 1 + WORK_OF_FURTHER_STARTS * (bool(search.fitter.folds) + bool(len(search.quick.shifts)))
    return starts * graph_work(search.fitter.likelihood)


@dataclass(frozen=True, eq=False)
class Pilot:
    """Toys from a broad mixture, the ``explorer``, with their ``best`` fits and the search that those call for."""

    search: Search
    explorer: Mixture
    batch: Batch
    log_weight: Array
    ranking: Ranking
    best: RatioFits
    pieces: Pieces
    steps: float

    @classmethod
    def of(
        cls, search: Search, explorer: Mixture, nominal: Nominal, rng: np.random.Generator, spread: Spread
    ) -> "Pilot":
        """Throw the toys and fit them: again with restarts, or by Minuit2 as well, if those find lower minima.

        Args:
            search: The search for the largest q, whose margin and fitter the pilot adjusts.
            explorer: The mixture to draw from.
            nominal: Where restarted fits begin.
            rng: For the toys and the order of their fits.
            spread: What shares the fits among workers.
        """
        likelihood = explorer.likelihood
        pieces = Pieces(toy_cost(likelihood) * _extra_work(search), spread)
        most = MOST_TOYS if search.fitter.is_on_nodes else FEWEST_TOYS
        size = int(np.clip(PILOT_WORK / pieces.cost, FEWEST_TOYS, most))
        explorer, batch = draw_checked(explorer, size, rng)
        ranking, order, every = search.quick.rank(batch.weights), rng.permutation(len(batch)), np.arange(len(batch))
        fits = PilotFits.of(search, batch, ranking, order, pieces)
        while True:
            fitter = with_needed_restarts(fits.search.fitter, nominal, batch, every, fits.best)
            if fitter is fits.search.fitter:
                break
            fits = PilotFits.of(replace(fits.search, fitter=fitter), batch, ranking, order, pieces)
        checked = order[: MINUIT_TOYS if fit_cost(likelihood) < DEAR_FIT else 1]
        sample = fits.found[np.flatnonzero(np.isin(fits.found.dataset, checked))]
        sample = replace(sample, dataset=np.argsort(order)[sample.dataset])
        if not agrees_with_minuit(fits.search, batch, checked, sample):
            search = replace(search, fitter=fitter.with_minuit())
            fits = PilotFits.of(search, batch, ranking, order[:FEWEST_TOYS], pieces)
        search = replace(fits.search, fitter=with_ridges(fits.search.fitter, batch, fits.best))
        return cls(search, explorer, batch, explorer.log_weights(batch), ranking, fits.best, pieces, fits.steps)

    @property
    def z(self) -> Array:
        """The exact significance of each toy that was fitted."""
        return np.asarray(np.sqrt(self.best.q))

    def fit(self, batch: Batch, rows: Array, rough_steps: int | None = None) -> RatioFits:
        """The best fit of each of ``batch[rows]``, whose rows rise. With ``rough_steps``, it is a rough one."""
        search, work = self.search, 1.0
        if rough_steps is not None:
            search, work = rough_search(search, rough_steps), min(ROUGH_WORK * bool(rough_steps) / self.steps, 1)
        found = self.pieces.fit(search, batch, rows, search.quick.rank(batch.weights[rows]), work)[0]
        return found.winners(found.dataset)
