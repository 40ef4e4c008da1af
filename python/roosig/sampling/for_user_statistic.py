"""The proposal for the toys of a user's own statistic."""

from dataclasses import replace

import numpy as np

from roosig.basics.arrays import Array, chunks, log_sum_exp
from roosig.basics.errors import InputError
from roosig.likelihood.likelihood import Likelihood
from roosig.sampling.blocks import Stream, stream
from roosig.sampling.components import Components
from roosig.sampling.generation import draw_checked
from roosig.sampling.learning import best_shares
from roosig.sampling.mixture import Mixture
from roosig.sampling.proposal import Points, at_levels, every_level, mixture_points
from roosig.sampling.sampler import Sampler
from roosig.sampling.tilts import by_likelihood, tilted
from roosig.sampling.user_statistic import UserStatistic, evaluate
from roosig.search.asimov import Asimov
from roosig.search.scan import ScanFit
from roosig.stats.estimate import tail_start

# These choose the mixture. They change how many toys a precision takes, and do not bias p.
# The toys of a pilot, and how many of them must reach the observed value to set the shares by.
PILOT_TOYS, ENOUGH_IN_TAIL = 600, 30
# The tilts towards the likeliest data, and the nodes of all unbinned terms, each of which costs a call in each tilt.
TILT_STEPS, TILT_NODES = 3, 1600
# The second pilot's shares for the signals and for the tilts.
SIGNAL_SHARE, TILT_SHARE = 0.3, 0.7
# Signals serve a statistic if the log weights of toys with the same value scatter by no more than this.
MAX_SCATTER = 1.0
# Signals up to each of these significances are tried in turn, until some make the statistic as large as observed.
TOP_LEVELS, MAX_LEVELS = (5.0, 10.0, 30.0), 20
# What the pilot's own shares keep. It bounds the loss where its few toys mislead.
KEPT_SHARE = 0.35


def signal_levels(top: float) -> Array:
    return np.linspace(1, top, min(int(top), MAX_LEVELS))


def _statistic_of(statistic: UserStatistic, asimov: Asimov, weights: Array) -> tuple[Array, Array]:
    """The statistic of the nearest datasets with whole counts, and their weights."""
    likelihood = asimov.likelihood
    batch = likelihood.nearest(weights)
    return evaluate(statistic, likelihood, batch, np.arange(len(batch))), batch.weights


def _slopes(statistic: UserStatistic, asimov: Asimov, data: Array, level: float) -> Array:
    """What a step of about one sigma at each node does to the statistic of a dataset."""
    likelihood = asimov.likelihood
    sigma = np.sqrt(likelihood.variance(asimov.null_rates)[0])
    steps = np.where(~likelihood.is_poisson, sigma, np.ceil(sigma))
    for place, term in likelihood.event_terms:
        # A lone measurement cannot be given a second event.
        steps[likelihood.slices[place]] *= term.is_exact and term.draws != 1
    slopes, probed = np.zeros(len(data)), np.flatnonzero(steps)
    for rows in chunks(len(probed), len(data) + data.sum() * bool(likelihood.event_terms)):
        nodes = probed[rows]
        moved = np.tile(data, (len(nodes), 1))
        moved[np.arange(len(nodes)), nodes] += steps[nodes]
        slopes[nodes] = (_statistic_of(statistic, asimov, moved)[0] - level) / steps[nodes]
    return slopes


def _tilts(statistic: UserStatistic, value: float, asimov: Asimov, components: Components) -> Components:
    """Follow the statistic's own slopes from each signal to the likeliest data that have the observed value."""
    for _ in range(TILT_STEPS):
        levels, data = _statistic_of(statistic, asimov, asimov.likelihood.expected(components.rates))
        slopes = np.reshape([_slopes(statistic, asimov, *own) for own in zip(data, levels, strict=True)], data.shape)
        rows = np.isfinite(slopes).all(axis=1) & slopes.any(axis=1)
        if not rows.any():
            return components[:0]
        needed = value - levels + np.einsum("ik,ik->i", slopes, data)
        components = by_likelihood(asimov, tilted(asimov, slopes[rows], needed[rows], components.points[rows]))
    return components


def _scatter(values: Array, log_weight: Array) -> float:
    """The typical difference in log weight between toys whose statistics are neighbours."""
    return float(np.median(np.abs(np.diff(log_weight[np.argsort(values)]))))


def sampler_for_statistic(
    observed: ScanFit, statistic: UserStatistic, value: float, seed: int, plain: bool, given: Points, only_given: bool
) -> Sampler:
    """Share the toys among signals of every strength, by what a pilot run says each adds to the tail.

    Args:
        observed: The fits of the observed data.
        statistic: The user's function of a dataset.
        value: Its observed value, where the tail starts.
        seed: That of the run.
        plain: Draw from the null alone.
        given: The user's own mixture points.
        only_given: Use no other components than those.
    """
    ensemble, rng = observed.ensemble, stream(seed, Stream.PILOT)
    # Events are tilted panel by panel, and the statistic may have sharp edges.
    likelihood = observed.likelihood.subdivided(TILT_NODES // max(len(observed.likelihood.event_terms), 1))

    def pilot(likelihood: Likelihood, components: Components) -> tuple[Mixture, Array, Array]:
        explorer, batch = draw_checked(Mixture(likelihood, ensemble, components), PILOT_TOYS, rng)
        values = evaluate(statistic, likelihood, batch, np.arange(len(batch)))
        passing = values >= tail_start(value, True)
        return explorer, values[passing], explorer.log_densities(batch)[passing]

    for top in TOP_LEVELS:
        asimov, search = observed.with_likelihood(likelihood).anchored(signal_levels(top))
        likelihood, by_level = asimov.likelihood, at_levels(asimov, search.quick)
        components = every_level(asimov, by_level)
        if given:
            own = mixture_points(asimov, given)
            components = own if only_given else components + own
        if plain or only_given:
            components = Components.at(likelihood, ensemble[None]) if plain else components
            mixture, _ = draw_checked(Mixture(likelihood, ensemble, components), PILOT_TOYS, rng)
            return Sampler(search, mixture, seed, statistic=statistic)
        explorer, values, densities = pilot(likelihood, components)
        if len(values) >= ENOUGH_IN_TAIL:
            break
    else:
        raise InputError(
            "no signal of the model makes the statistic as large as observed. Larger values must be more signal-like."
        )
    strays = _scatter(values, log_sum_exp(densities)) > MAX_SCATTER
    if strays and len(tilts := _tilts(statistic, value, asimov, by_level[-1])):
        both = explorer.components.scaled(SIGNAL_SHARE) + tilts.scaled(TILT_SHARE)
        explorer, _, densities = pilot(likelihood, both)
    components = explorer.components
    if len(densities):
        shares = best_shares(components.shares, densities, -log_sum_exp(densities))
        components = replace(components, shares=(1 - KEPT_SHARE) * shares + KEPT_SHARE * components.shares)
    return Sampler(search, Mixture(likelihood, ensemble, components, explorer.effort), seed, statistic=statistic)
