"""Toys whose unbinned channels are drawn as counts in strips, and get their events only for an exact fit."""

from dataclasses import dataclass

import numpy as np

from roosig.basics.arrays import Array
from roosig.likelihood.batch import Batch
from roosig.likelihood.likelihood import Likelihood
from roosig.likelihood.strips import StripTerm
from roosig.sampling.mixture import Mixture

# Strips may change the events that a component expects by so many standard deviations. Beyond that, its rates are not
# smooth beside the null's, and its toys would miss their aim. The weights are exact in either case.
LARGEST_MISS = 0.3


def strip_terms(likelihood: Likelihood) -> list[tuple[int, StripTerm]]:
    return [(place, term) for place, term in enumerate(likelihood.terms) if isinstance(term, StripTerm)]


def in_strips(mixture: Mixture) -> Likelihood:
    """The mixture's likelihood with a `StripTerm` for each channel that suits one; itself if none does."""
    likelihood, terms = mixture.likelihood, list(mixture.likelihood.terms)
    for place, term in likelihood.event_terms:
        if strips := StripTerm.of(term, mixture.ensemble):
            rates = mixture.rates.nodes[:, likelihood.slices[place]]
            events = rates @ term.volume * (term.draws or 1)
            if np.all(np.abs(strips.events(rates) - events) < LARGEST_MISS * np.sqrt(events)):
                terms[place] = strips
    return likelihood if terms == list(likelihood.terms) else likelihood.with_terms(terms)


def sketched_weights(likelihood: Likelihood, batch: Batch) -> Array:
    """The weights that whole datasets would have as sketches, in a likelihood from `in_strips`."""
    weights = batch.weights.copy()
    for place, term in strip_terms(likelihood):
        counts = np.diff(batch.ends[place])
        weights[:, likelihood.slices[place]] = term.weigh(term.counted(batch.values[place], counts), counts)
    return weights


@dataclass(frozen=True, eq=False)
class Sketches(Batch):
    """Datasets of a ``likelihood`` from `in_strips`. The events of each follow from the ``seed`` and its index."""

    likelihood: Likelihood
    seed: int

    def whole(self, datasets: Array) -> tuple[Batch, Array]:
        """Only these, with their events, as datasets of the original likelihood."""
        rngs = [np.random.default_rng([self.seed, index]) for index in datasets.tolist()]
        weights, values, ends, finer = self.weights[datasets], [], [], {}
        for place, term in enumerate(self.likelihood.terms):
            counts = np.diff(self.ends[place])[datasets]
            offsets = self.ends[place][datasets] - (np.cumsum(counts) - counts)
            own = self.values[place][np.repeat(offsets, counts) + np.arange(counts.sum())]
            if isinstance(term, StripTerm):
                counts = own.sum(axis=1).astype(int)
                own, in_quarters = term.scattered(own, rngs)
                weights[:, self.likelihood.slices[place]] = term.from_quarters(in_quarters)
                if len(term.observed) > in_quarters.shape[1]:
                    finer[place] = in_quarters
            values.append(own)
            ends.append(np.r_[0, np.cumsum(counts)])
        return Batch(weights, values, ends, finer=finer), np.arange(len(datasets))


class Sketcher(Mixture):
    """A mixture of a likelihood from `in_strips`, which draws `Sketches`."""

    def draw_each(self, toys: Array, rng: np.random.Generator) -> Sketches:
        batch = super().draw_each(toys, rng)
        return Sketches(batch.weights, batch.values, batch.ends, self.likelihood, int(rng.integers(2**63)))


def sketching(mixture: Mixture) -> Mixture:
    """A `Sketcher` with the same components, or the mixture itself if no channel suits strips."""
    if (likelihood := in_strips(mixture)) is mixture.likelihood:
        return mixture
    return Sketcher(likelihood, mixture.ensemble, mixture.components, mixture.effort)
