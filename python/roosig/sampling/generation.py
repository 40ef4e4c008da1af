"""The proof that RooFit's generated events follow the density that weighs them."""

import numpy as np

from roosig.basics.arrays import Array
from roosig.basics.errors import InputError
from roosig.fitting.generator_check import EFFORTS
from roosig.likelihood.batch import Batch
from roosig.sampling.mixture import Mixture
from roosig.sampling.sketches import sketching

# The limits of the check. Looser ones could pass a faulty generator, which biases p; tighter ones refuse good ones.
# This is added to each node's variance, since few events are far from Gaussian.
EXTRA_VARIANCE = 25
# No node may be off by more standard deviations, nor χ² exceed so much for each node plus an allowance.
LARGEST_PULL, CHI2_FOR_EACH_NODE, CHI2_ALLOWANCE = 6, 1.2, 30
# Beyond so many events in all, toys are sketched as in a run. The other way to draw those channels is then checked on
# this many.
MOST_DRAWN_EVENTS = 3_000_000


def _misdrawn(mixture: Mixture, batch: Batch, component: Array) -> list[str]:
    """The terms whose generated events do not follow the density that weighs them."""
    likelihood, names = mixture.likelihood, []
    toys = np.bincount(component, minlength=len(mixture.components))
    expected, variance = toys @ likelihood.expected(mixture.rates), toys @ likelihood.variance(mixture.rates)
    excess = batch.weights.sum(axis=0) - expected
    for place, term in likelihood.event_terms:
        rows = likelihood.slices[place]
        if term.is_exact:
            # Interpolation weights scatter more than counts do, most of all in many dimensions.
            scatter = 2.0 ** len(term.spec.observables) * variance[rows] + EXTRA_VARIANCE
            pull, chi2 = np.abs(excess[rows] / np.sqrt(scatter)).max(), excess[rows] @ (excess[rows] / scatter)
            if pull > LARGEST_PULL or chi2 > CHI2_FOR_EACH_NODE * term.size + CHI2_ALLOWANCE:
                names.append(term.evaluator.name)
    return names


def draw_checked(mixture: Mixture, count: int, rng: np.random.Generator) -> tuple[Mixture, Batch]:
    """Draw toys. Return them with a mixture whose sampler looks hard enough to find every narrow feature."""
    events = sum(len(term.observed) for _, term in mixture.likelihood.event_terms)
    few = max(MOST_DRAWN_EVENTS // max(events, 1), 1)
    for effort in (effort for effort in EFFORTS if effort >= mixture.effort):
        if effort != mixture.effort:
            mixture = Mixture(mixture.likelihood, mixture.ensemble, mixture.components, effort)
        source = sketching(mixture) if count > few else mixture
        batch, component = source.draw(count, rng)
        names = _misdrawn(source, batch, component)
        if source is not mixture:
            names += _misdrawn(mixture, *mixture.draw(few, rng))
        if not names:
            return mixture, batch.whole(np.arange(count))[0]
    raise InputError(f"the events that RooFit generates for {names[0]} do not follow its pdf. Bin that channel.")
