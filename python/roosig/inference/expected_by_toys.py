"""The toys behind an expected significance: some with the signal for the law of q, and null toys for each q's p."""

import math
from dataclasses import replace

import numpy as np

from roosig.basics.arrays import Array
from roosig.basics.errors import InputError
from roosig.inference.by_toys import failure_cause, throw_tail
from roosig.inference.steps import MAX_Z
from roosig.results.expected import null_table, signal_table, toy_band
from roosig.running.progress import Progress
from roosig.running.throwing import Thrower, table_seed
from roosig.sampling.blocks import FIRST_BLOCK, Block, toy_cost
from roosig.sampling.components import Components
from roosig.sampling.mixture import Mixture
from roosig.sampling.proposal import with_shifted_nuisances
from roosig.sampling.sampler import Sampler
from roosig.sampling.thinning import Thinning
from roosig.search.scan import ScanFit
from roosig.stats import wilks
from roosig.stats.band import BAND, POWER_LEVELS, SignalLaw, spread
from roosig.stats.toys import Toys

# None of these can bias the result. They change how many toys a precision takes.
# Besides the signal itself, toys come from this many standard deviations either side of it, each with this share.
# That gives the outer quantiles of a band as many toys as the median has.
SIDE_STEP, SIDE_SHARE = 1.8, 0.2
# The plan aims at this Z where the Asimov dataset cannot be fitted.
GUESSED_Z = 3.0
# Null toys aim at this q where the pilot's quantiles have no excess.
SMALL_Q = 1.0
# For a smooth law, N such toys give each quantile of Z to about this number over √N. Where a quantile lies at a step
# of a discrete law, a run goes on to so many times those toys to tell on which side. Its error then shows the step.
SMOOTH_ERROR, STEP_PATIENCE = 1.7, 10
# Where the power turns on a step, a run may also go on to this work, in the units of `toy_cost`.
STEP_WORK = 3e7
# No p is found to a worse relative error than this, since so few toys would not know their own error.
WORST_P_PRECISION = 0.1


def _signal_sampler(
    thrower: Thrower, observed: ScanFit, signal: Array, z: float, seed: int, has_sides: bool
) -> Sampler:
    """Toys that are all fitted, with their weights for the signal hypothesis, whose Asimov significance is ``z``."""
    observed = observed.with_likelihood(observed.likelihood.refined(np.array([observed.ensemble, signal])))
    proposal = thrower.proposal(observed, (abs(z) + 1) ** 2, seed)
    likelihood, parameters = proposal.asimov.likelihood, proposal.asimov.likelihood.parameters
    components = Components.at(likelihood, signal[None])
    if has_sides and z:
        # q changes fastest along the signal's path, where the nuisance parameters make up for what they can.
        origin = parameters.at_null(signal)
        origin[parameters.background] = observed.ensemble[parameters.background]
        path = with_shifted_nuisances(proposal.asimov, signal[None])[0] - origin
        sides = signal + np.outer([max(-SIDE_STEP / abs(z), -1), SIDE_STEP / abs(z)], path)
        columns = parameters.nuisances
        sides[:, columns] = sides[:, columns].clip(parameters.lower[columns], parameters.upper[columns])
        components = components.scaled(1 - 2 * SIDE_SHARE) + Components.at(likelihood, sides).scaled(2 * SIDE_SHARE)
    sampler = proposal.sampler(components)
    mixture = Mixture(likelihood, signal, components, sampler.mixture.effort)
    return replace(sampler, mixture=mixture, thinning=Thinning())


def _needed(toys: Toys, sigmas: tuple[int, ...], precision: float) -> float:
    error = spread(wilks.signed_root(SignalLaw(toys).quantiles(sigmas))).max()
    return float(min(len(toys) * (error / precision) ** 2, STEP_PATIENCE * (SMOOTH_ERROR / precision) ** 2))


def _p_precision(z: float, z_precision: float) -> float:
    """The relative error of p that is this error of Z."""
    return min(z_precision / wilks.z_error(float(wilks.log_tail(max(z, 0.0))), 1.0), WORST_P_PRECISION)


def _settle_power(thrower: Thrower, observed: ScanFit, levels: Array, level: int, precision: float) -> None:
    """Throw more null toys if a likely count has a Z so near a level that they cannot yet tell on which side."""
    checkpoints, uncapped = thrower.checkpoints, observed.likelihood.parameters.statistic.is_uncapped
    band = toy_band({name: Toys.joined(own) for name, own in checkpoints.blocks.items()}, "", BAND, uncapped)
    if not band:
        return
    slip, place = band.power_slip(level)
    if slip <= precision * math.sqrt(thrower.run.shards):
        return
    name, earlier = null_table("", place, level), band.nulls[place]
    most = max(STEP_PATIENCE * len(earlier), STEP_WORK / toy_cost(observed.likelihood))

    def needed(toys: Toys) -> float:
        slip = replace(band, nulls={**band.nulls, place: earlier + toys}).power_slip(level)[0]
        return min((len(earlier) + len(toys)) * (slip / precision) ** 2 - len(earlier), most)

    sampler = thrower.proposal(observed, levels[place], table_seed(checkpoints.base.seed, name)).automatic()[0]
    thrower.throw(name, sampler, needed, failure_cause(observed))


def throw_expected(
    thrower: Thrower,
    prefix: str,
    observed: ScanFit,
    signal: Array,
    q_asimov: float,
    sigmas: tuple[int, ...],
    precision: float,
) -> None:
    """Throw the tables that `roosig.results.expected.toy_band` reads.

    Args:
        thrower: That of the run.
        prefix: That of the tables' names.
        observed: The local or global test, with its null ensemble.
        signal: The parameter point of the signal hypothesis.
        q_asimov: The q of its Asimov dataset, which only aims the toys.
        sigmas: The quantiles that are wanted, in standard deviations.
        precision: The standard error of each, in Z.
    """
    z = GUESSED_Z if math.isnan(q_asimov) else float(wilks.signed_root(q_asimov))
    if abs(z) + max(sigmas) > MAX_Z:
        raise InputError(
            f"the signal has {z:.3g} sigma, over the limit of {MAX_Z:g} for toys. Use --method asymptotic."
        )
    table, seed, run = signal_table(prefix), thrower.checkpoints.base.seed, thrower.run
    # The two kinds of toys share the error evenly.
    precision /= math.sqrt(2)
    with Progress(run.progress, f"Planning the toys ({table.replace('_', ' ')})"):
        sampler = _signal_sampler(thrower, observed, signal, z, table_seed(seed, table), len(sigmas) > 1)
        # Every shard must aim its null toys alike, so that follows from a pilot and not from the toys that count.
        pilot = replace(sampler, seed=table_seed(seed, f"{table} pilot")).run(Block(0, FIRST_BLOCK))
        levels = SignalLaw(pilot).quantiles(sigmas)[:, 0]
    thrown = thrower.throw(table, sampler, lambda toys: _needed(toys, sigmas, precision), failure_cause(observed))
    # To guess a Z that only sets a precision, a search is given the root of its number of points as its trials.
    log_trials = math.log(len(observed.fits)) / 2
    if not sampler.uncapped and levels[-1] <= 0:
        # The toys that count may yet have an excess there. Where the model has no signal, none has, and Z needs no p.
        levels[-1] = min((pilot + thrown if thrown else pilot).q.max(), SMALL_Q)
    for place, q in enumerate(levels.tolist()):
        if q > 0 or sampler.uncapped:
            rough_z = wilks.z_of(min(float(wilks.log_tail(wilks.signed_root(q))) + log_trials, 0))
            own_run, name = replace(run, precision=_p_precision(rough_z, precision)), null_table(prefix, place)
            throw_tail(replace(thrower, run=own_run), name, observed, q, table_seed(seed, name))
    for level in POWER_LEVELS if sigmas == BAND and run.toys is None else ():
        _settle_power(thrower, observed, levels, level, precision)
