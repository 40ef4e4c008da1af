"""Pseudo-experiments that the user has already simulated, fitted and reweighted as toys."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from roosig.basics.arrays import Array
from roosig.basics.errors import InputError
from roosig.likelihood.batch import Batch
from roosig.likelihood.likelihood import Likelihood
from roosig.sampling.blocks import Stream, stream
from roosig.sampling.components import Components
from roosig.sampling.for_ratio import RatioProposal
from roosig.sampling.proposal import Points, given_points, uncovered
from roosig.sampling.thinning import Thinning
from roosig.stats.toys import Toys

# The fewest toys that are generated for the parts of the tail that samples miss. It changes only the precision.
FEWEST_EXTRA = 200


def _with_data(likelihood: Likelihood, generated: Batch, given: list[dict[str, Array]]) -> Batch:
    """The user's data, with generated global observables where they carry none."""
    drawn = []
    for place, term in enumerate(likelihood.terms):
        name, ends = term.spec.name, generated.ends[place]
        values = [
            np.atleast_2d(own[name]) if name in own else generated.values[place][ends[i] : ends[i + 1]]
            for i, own in enumerate(given)
        ]
        sizes = [own.sum() if term.spec.bins else len(own) for own in values]
        if term.draws is not None and any(size != term.draws for size in sizes):
            raise InputError(
                f"channel {name} is not extended, so each dataset of a sample needs {term.draws} events in it."
            )
        drawn.append((np.concatenate(values), np.array([len(own) for own in values])))
    return likelihood.batch(drawn)


def reweighted(
    proposal: RatioProposal, given: Points, datasets: Sequence[list[dict[str, Array]]]
) -> tuple[Toys, list[str]]:
    """Treat samples as one mixture, topped up with generated toys where it misses part of the tail.

    Args:
        proposal: That of the run.
        given: The parameter values of each sample.
        datasets: Those of each sample, as the rows of each term by its name.

    Returns:
        The toys, and notes for the user.
    """
    likelihood = proposal.asimov.likelihood
    points = given_points(proposal.asimov, given, likelihood.parameters.start)
    counts = np.array([len(own) for own in datasets])
    simulated = Components.at(likelihood, points)
    missing = uncovered(proposal.asimov, proposal.top, simulated)
    extra = np.ceil(missing.scaled(max(counts.sum() * len(missing) / len(proposal.top), FEWEST_EXTRA)).shares).astype(
        int
    )
    notes = [f"Generated {extra.sum()} more toys for parts of the tail that your samples miss."] * bool(len(missing))
    sizes = np.r_[counts, extra]
    sampler = proposal.sampler(replace(simulated + missing, shares=sizes.astype(float)))
    sampler = replace(sampler, thinning=Thinning(), may_sketch=False)
    pieces, start = [], 0
    for component, size in enumerate(sizes):
        for first in range(0, size, sampler.sizes.largest):
            count = min(sampler.sizes.largest, size - first)
            wanted = count * (np.arange(len(sizes)) == component)
            batch = sampler.mixture.draw_each(wanted, stream(sampler.seed, Stream.SAMPLES, start))
            if component < len(given):
                batch = _with_data(likelihood, batch, datasets[component][first : first + count])
            toys = Toys.blank(sampler.seed, start, count)
            toys.component[:], toys.log_weight[:] = component, sampler.mixture.log_weights(batch)
            sampler.measure(batch, toys, np.zeros(count), np.arange(count))
            pieces.append(toys)
            start += count
    return Toys.joined(pieces), notes
