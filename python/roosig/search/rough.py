"""A rough q from a few plain Newton steps, for models in which one step from an anchor is too poor a guide."""

from dataclasses import dataclass, replace

import numpy as np

from roosig.basics.arrays import Array
from roosig.fitting.fitter import Fitter
from roosig.fitting.in_windows import better_start
from roosig.fitting.newton import Fits, newton
from roosig.likelihood.batch import Batch
from roosig.search.exact import RatioFits, Search
from roosig.search.quick import Ranking

# With so many parameters, a step takes far longer than a look at the NLL. It changes only the time.
MANY_PARAMETERS = 20
# A rough fit ends with the step that promises less than this fall of the NLL. On published likelihoods, what is then
# left moves Z by less than other minima do.
LEAST_FALL = 0.3


@dataclass(frozen=True, eq=False)
class _RoughFitter(Fitter):
    """It takes a few steps on the nodes, from one start and with no retry. It may look across kinks once."""

    steps: int = 1
    crosses_kinks: bool = False
    is_rough, least_fall = True, LEAST_FALL

    def _rounds(self, moving: Array) -> int:
        return int(self.crosses_kinks)

    def _continuous(
        self, batch: Batch, datasets: Array, start: Array, moving: Array, scale: Array, spare: Array | None = None
    ) -> Fits:
        likelihood, weights = self.likelihood, batch.weights[datasets]
        start = better_start(likelihood, weights, start, spare)
        fits = newton(likelihood, weights, start, moving, scale, steps=self.steps, least_fall=self.least_fall)
        return replace(fits, converged=np.isfinite(fits.nll))


def is_template_like(search: Search) -> bool:
    """Whether a model has only counts, and either tables or several minima."""
    fitter, likelihood = search.fitter, search.fitter.likelihood
    return not likelihood.event_terms and bool(fitter.folds or fitter.restarts or likelihood.is_tabulated)


def has_rough_fits(search: Search) -> bool:
    """Whether an exact fit costs several times a rough one. A scan of events has windows, which rough fits lack."""
    likelihood, parameters = search.fitter.likelihood, search.fitter.likelihood.parameters
    suits = not likelihood.event_terms or (search.fitter.is_on_nodes and len(parameters.points) == 1)
    return is_template_like(search) or (suits and len(parameters.free) >= MANY_PARAMETERS)


def rough_search(search: Search, steps: int) -> Search:
    """The same search by rough fits of so many steps."""
    fitter = search.fitter
    return search.roughly(_RoughFitter(fitter.likelihood, steps=steps, crosses_kinks=fitter.is_easily_trapped))


def rough_fits(search: Search, batch: Batch, datasets: Array, ranking: Ranking, steps: int) -> RatioFits:
    """The best rough fit of each of ``batch[datasets]``, whose quick significances are in ``ranking``."""
    found = rough_search(search, steps).run(batch, datasets, ranking)
    return found.winners(found.dataset)
