"""The proof that RooFit's generated events follow the density that weighs them."""

import numpy as np

from roosig.arrays import Array
from roosig.engine.batch import Batch
from roosig.engine.terms import GaussianTerm
from roosig.errors import InputError
from roosig.toys.mixture import Mixture


def _misdrawn(mixture: Mixture, batch: Batch, component: Array) -> list[str]:
    """The terms whose generated events do not follow the density that weighs them."""
    likelihood, names = mixture.likelihood, []
    toys = np.bincount(component, minlength=len(mixture.components))
    expected, variance = toys @ likelihood.expected(mixture.rates), toys @ likelihood.variance(mixture.rates)
    excess = batch.weights.sum(axis=0) - expected
    for term, rows in zip(likelihood.terms, likelihood.slices, strict=True):
        if not term.is_counted and not isinstance(term, GaussianTerm) and getattr(term, "is_exact", False):
            # Interpolation weights scatter more than counts do, most of all in many dimensions.
            scatter = 2.0 ** len(term.factor.part.observables) * variance[rows] + 25
            if (
                np.abs(excess[rows] / np.sqrt(scatter)).max() > 6
                or excess[rows] @ (excess[rows] / scatter) > 1.2 * term.size + 30
            ):
                names.append(term.factor.name)
    return names


def draw_checked(mixture: Mixture, count: int, rng: np.random.Generator) -> Batch:
    """Draw toys, making RooFit's numeric sampler look harder if it has missed a narrow feature."""
    for effort in (1, 30, 900):
        mixture.effort = effort
        batch, component = mixture.draw(count, rng)
        if not (names := _misdrawn(mixture, batch, component)):
            return batch
    raise InputError(f"the events that RooFit generates for {names[0]} do not follow its pdf. Bin that channel.")
