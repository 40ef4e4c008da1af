"""The second minimiser for models that are tabulated, on which Minuit2 through RooFit would take seconds a fit."""

from collections.abc import Sequence

import numpy as np
import scipy

from roosig.basics.arrays import Array
from roosig.fitting.quadratic import gradient_of
from roosig.likelihood.derivatives import Derivatives
from roosig.likelihood.likelihood import Likelihood

# It stops when a step lowers the NLL by less than this, or no slope exceeds the second, per standard deviation.
LEAST_FALL, LEAST_SLOPE = 1e-8, 1e-3
# It remembers so many steps, and takes at most so many.
MEMORY, MOST_STEPS = 30, 500
# Where the likelihood is undefined, it meets a wall this far above the start.
WALL = 10.0


class QuasiNewtonFits:
    """SciPy's L-BFGS-B, with the methods of `roosig.fitting.minuit.MinuitFits`."""

    def __init__(self, likelihood: Likelihood) -> None:
        self._likelihood = likelihood

    def _on(self, dataset: Sequence[Array]) -> tuple[Likelihood, Array]:
        return self._likelihood.on_events(self._likelihood.single(dataset), np.zeros(1, int))

    def nll(self, dataset: Sequence[Array], point: Array) -> float:
        likelihood, weights = self._on(dataset)
        return float(likelihood.nll(weights, self._for_events(point)[None])[0])

    def _for_events(self, point: Array) -> Array:
        return np.asarray(np.r_[point[: len(self._likelihood.parameters.names)], 0])

    def minimise(self, dataset: Sequence[Array], start: Array, moving: Array, scale: Array) -> tuple[Array, bool]:
        (likelihood, weights), point = self._on(dataset), self._for_events(start)[None]
        parameters, derivatives, unit = likelihood.parameters, Derivatives(likelihood, moving), scale[moving]
        if not np.isfinite(first := likelihood.nll(weights, point)[0]) or not len(moving):
            return start.copy(), bool(np.isfinite(first))

        def nll_and_slopes(steps: Array) -> tuple[float, Array]:
            point[0, moving] = start[moving] + steps * unit
            rates = likelihood.rates(point)
            if not np.isfinite(nll := likelihood.nll(weights, point, rates)[0]):
                return WALL, 0 * steps
            return nll - first, np.nan_to_num(gradient_of(derivatives, weights, point, rates, scale[None])[0] * unit)

        ends = np.c_[parameters.lower, parameters.upper][moving]
        found = scipy.optimize.minimize(
            nll_and_slopes,
            np.zeros(len(moving)),
            jac=True,
            method="L-BFGS-B",
            bounds=(ends - start[moving, None]) / unit[:, None],
            options={"ftol": LEAST_FALL, "gtol": LEAST_SLOPE, "maxcor": MEMORY, "maxiter": MOST_STEPS},
        )
        end = start.copy()
        end[moving] = np.clip(start[moving] + found.x * unit, *ends.T)
        return end, bool(found.success)
