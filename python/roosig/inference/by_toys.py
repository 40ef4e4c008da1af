"""The methods `toys` and `plain-toys`, from the observed fit to the result."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from roosig.basics import inputs
from roosig.basics.errors import InputError, listing
from roosig.basics.memory import check_memory
from roosig.inference.analysis import Analysis, least_branches
from roosig.io.result import Result
from roosig.likelihood.likelihood import Likelihood
from roosig.likelihood.windows import by_window
from roosig.results.from_field import field_curve
from roosig.results.record import LOCAL_TABLE, MAIN_TABLE
from roosig.roofit.samples import Sample
from roosig.running.checkpoints import Checkpoints
from roosig.running.progress import Progress
from roosig.running.settings import MAX_TOYS, Run
from roosig.running.throwing import Thrower
from roosig.running.toy_run import Mend, run_toys
from roosig.running.workers import Workers
from roosig.sampling.blocks import Stream, stream
from roosig.sampling.failures import check_failures
from roosig.sampling.for_ratio import RatioProposal
from roosig.sampling.for_user_statistic import TOP_LEVELS, sampler_for_statistic, signal_levels
from roosig.sampling.probes import statistic_fingerprint
from roosig.sampling.proposal import Points, levels_up_to
from roosig.sampling.sampler import Sampler
from roosig.sampling.samples import reweighted
from roosig.sampling.user_statistic import UserStatistic, evaluate
from roosig.search.expansions import check_size
from roosig.search.linearised import Linearised, field_obstacle
from roosig.search.scan import ScanFit
from roosig.stats import wilks
from roosig.stats.field_tail import MAX_LEVEL, conditioned_p
from roosig.stats.toys import Toys

# A toy's row has 54 bytes. It is held in its block and again in the result, beside the estimate's work arrays.
TOY_BYTES = 150
# The local p behind a trials factor is found to this precision at best, which takes about so many toys. It is no
# reason to wait, so it stops at the third number of toys with whatever error it has.
LOCAL_PRECISION, LOCAL_TOYS, LOCAL_PATIENCE = 0.05, 2600, 5000
# The Gaussian field is only shown beside the toys, so its p is rough, and its curve takes about so many values of Z,
# within these numbers of draws.
FIELD_PRECISION, CURVE_VALUES, CURVE_DRAWS = 0.02, 2e5, (500, 2000)


@dataclass(frozen=True)
class ToyOptions:
    """What the user brings to a toy run."""

    mixture: Points
    only_mixture: bool
    samples: list[Sample]
    statistic: UserStatistic | None

    @classmethod
    def of(cls, mixture: Any, only_mixture: Any, samples: Any, statistic: Any) -> "ToyOptions":
        """The arguments are those of `roosig.local_significance`."""
        samples = inputs.several(samples)
        if wrong := [type(sample).__name__ for sample in samples if not isinstance(sample, Sample)]:
            raise InputError(f"samples takes roosig.Sample(point, datasets), not a {wrong[0]}.")
        if statistic is not None and not callable(statistic):
            raise InputError(f"the statistic must be a function of a Dataset, not {statistic!r}.")
        points = [inputs.values(point, "--mixture") for point in inputs.several(mixture)]
        return cls(points, inputs.flag(only_mixture, "only_mixture"), samples, statistic)

    def check(self, method: str, z_local: float | None, run: Run) -> None:
        if (self.mixture or self.samples) and method != "toys":
            raise InputError("mixture points and samples need --method toys.")
        if self.only_mixture and not self.mixture:
            raise InputError("--only-mixture needs --mixture.")
        if self.statistic and ("toys" not in method or z_local is not None):
            raise InputError("your own statistic needs a toy method, and has no z_local.")
        if self.samples and (self.mixture or self.statistic or run.toys or run.precision or run.shard or run.resume):
            raise InputError(
                "samples fix the toys: leave out --mixture, --toys, --precision, --shard, --resume and statistic."
            )
        if (run.shard or run.resume) and "toys" not in method:
            raise InputError("--shard and --resume need --method toys or plain-toys.")

    def settings(self) -> dict[str, Any]:
        return {
            "mixture": [dict(sorted(point.items())) for point in self.mixture],
            "only_mixture": self.only_mixture,
            "samples": [dict(sample.point) for sample in self.samples],
            "statistic": self.statistic and getattr(self.statistic, "__qualname__", type(self.statistic).__name__),
        }


def _with_field_beside(base: Result, analysis: Analysis) -> Result:
    """The Gaussian field's answer, which shows whether the asymptotics held."""
    z, covariance = wilks.signed_root(base.q_obs), Linearised.of(analysis.observed).covariance(analysis.grid)
    if not covariance.factor.any() or z > MAX_LEVEL:
        return base
    two_sided = base.wilks_weights == wilks.TWO_SIDED
    curve = field_curve(covariance, z, two_sided, int(np.clip(CURVE_VALUES / covariance.grid.size, *CURVE_DRAWS)), 0)
    log_p = conditioned_p(covariance, z, two_sided=two_sided, precision=FIELD_PRECISION, seed=0).log_p
    return replace(base, log_p_asymptotic=0.0 if base.has_no_excess else log_p, curves={"gp": curve})


def _check_plain_toys(log_p: float, run: Run) -> None:
    if run.toys is None and -log_p > math.log(MAX_TOYS * run.target**2):
        needed = (-log_p - 2 * math.log(run.target)) / math.log(10)
        raise InputError(
            f"plain toys would need about 1e{needed:.0f} toys; the limit is {MAX_TOYS:,}. Use --method toys."
        )


def check_toy_limits(method: str, z: float | None, own: ToyOptions, run: Run, likelihood: Likelihood) -> None:
    """Refuse toys that are over a limit. Until the observed data are fitted, the local ``z`` may be unknown."""
    parameters = likelihood.parameters
    if run.toys:
        share = math.ceil(run.toys / run.shards)
        check_memory(share * TOY_BYTES, f"{share:,} toys", "Throw fewer in one run (--shard).")
    levels = signal_levels(TOP_LEVELS[0]) if own.statistic else levels_up_to(z or 0)
    check_size(likelihood, len(levels) * least_branches(parameters))
    if method == "plain-toys" and z and not own.statistic:
        # No p is larger than the sum over the grid of the chi-squared tails.
        chi_squared = (0.0,) * len(parameters.pois) + (1.0,)
        _check_plain_toys(float(wilks.log_p(z**2, chi_squared)) + math.log(len(parameters.points)), run)


def failure_cause(observed: ScanFit, statistic: UserStatistic | None = None) -> str:
    """Why toys would fail, should most of them do so."""
    if statistic:
        return "Your statistic returns NaN for them, or crashes."
    parameters, point = observed.likelihood.parameters, observed.ensemble
    columns = parameters.nuisances
    room = np.minimum(point[columns] - parameters.lower[columns], parameters.upper[columns] - point[columns])
    if at_end := parameters.values(point, columns[room < parameters.scale[columns]]):
        values = listing(f"{name} = {value:.3g}" for name, value in at_end.items())
        return f"Their fits do not converge. The null fit has {values}, at the end of the range: see --range and --set."
    return "Their fits do not converge, or crash. Fix or narrow what the data do not determine (--set, --range)."


def _with_statistic(base: Result, statistic: UserStatistic, likelihood: Likelihood) -> Result:
    (value,) = evaluate(statistic, likelihood, likelihood.observed(), np.zeros(1, int))
    if not math.isfinite(value):
        raise InputError(f"the statistic of the observed data is {value}.")
    identity = {**base.identity, "statistic": statistic_fingerprint(statistic, likelihood)}
    return replace(base, q_obs=float(value), wilks_weights=(), log_p_asymptotic=math.nan, identity=identity)


def _with_asymptotics(base: Result, analysis: Analysis, run: Run) -> Result:
    if base.kind == "global" and not field_obstacle(analysis.observed):
        base = _with_field_beside(base, analysis)
    if base.method == "plain-toys":
        is_known = math.isfinite(base.log_p_asymptotic)
        _check_plain_toys(base.log_p_asymptotic if is_known else base.log_p_local, run)
    return base


def _sampler(
    observed: ScanFit, base: Result, own: ToyOptions, thrower: Thrower
) -> tuple[Sampler, Mend | None, list[str]]:
    """Return the sampler, what mends it if its weights show a gap, and notes for the user."""
    seed, plain = base.seed or 0, base.method == "plain-toys"
    if own.statistic:
        sampler = sampler_for_statistic(observed, own.statistic, base.q_obs, seed, plain, own.mixture, own.only_mixture)
        return sampler, None, []
    proposal = thrower.proposal(observed, base.q_obs, seed)
    if plain:
        return proposal.plain(), None, []
    sampler, notes = proposal.automatic(own.mixture, own.only_mixture)
    return sampler, None if own.only_mixture else proposal.mended, notes


def _in_own_window(observed: ScanFit) -> ScanFit:
    """A test at one point of a long scan needs only the nodes of its window. But folds are tabulated on all."""
    if len(observed.likelihood.parameters.points) > 1 or observed.fitter.folds:
        return observed
    ((_, window),) = by_window(observed.likelihood, observed.fits.best)
    return observed.with_likelihood(window.likelihood)


def throw_tail(thrower: Thrower, table: str, observed: ScanFit, q: float, seed: int, for_curve: bool = True) -> None:
    """Plan and throw a table of null toys for the tail beyond q. Unless it is ``for_curve``, only p at q is wanted."""
    with Progress(thrower.run.progress, f"Planning the toys ({table.replace('_', ' ')})"):
        proposal = thrower.proposal(_in_own_window(observed), q, seed)
        sampler, _ = proposal.automatic()
    sampler = sampler if for_curve else replace(sampler, thinning=replace(sampler.thinning, first=0))
    run_toys(thrower, table, sampler, q, failure_cause(observed), proposal.mended)


def _throw_local_toys(observed: ScanFit, base: Result, thrower: Thrower) -> None:
    """The toys for the local p at the best point, which the trials factor divides by."""
    if base.kind != "global" or base.has_no_excess or base.has_user_statistic:
        return
    run, seed = thrower.run, int(stream(base.seed or 0, Stream.LOCAL_RUN).integers(inputs.MAX_SEED))
    toys = min(run.toys, LOCAL_TOYS) if run.toys else None
    own_run = Run.of(precision=None if toys else max(run.target, LOCAL_PRECISION), toys=toys, progress=run.progress)
    own_run = replace(own_run, patience=LOCAL_PATIENCE)
    throw_tail(replace(thrower, run=own_run), LOCAL_TABLE, observed.at_best_point(), base.q_obs, seed)


def _from_samples(analysis: Analysis, base: Result, samples: list[Sample], run: Run) -> Result:
    with Progress(run.progress, "Fitting the samples"):
        proposal = RatioProposal.of(analysis.observed, base.q_obs, base.seed or 0)
        datasets = [sample.read(analysis.series.structures[0]) for sample in samples]
        toys, notes = reweighted(proposal, [sample.point for sample in samples], datasets)
    engine = proposal.pilot.search.fitter.engine.value
    result = replace(base, notes=(*base.notes, *notes), engine=engine).with_tables({**base.tables, MAIN_TABLE: toys})
    check_failures(result.n_fitted, result.n_failed, failure_cause(analysis.observed))
    return result


def by_toys(analysis: Analysis, base: Result, own: ToyOptions, run: Run, workers: Workers) -> Result:
    """Plan and throw the toys, and write the result."""
    observed, base = analysis.observed, replace(base, tables={MAIN_TABLE: Toys.joined([])})
    check_toy_limits(base.method, math.sqrt(max(base.q_obs, 0)), own, run, observed.likelihood)
    with Checkpoints(run, base) as checkpoints:
        with Progress(run.progress, "Planning the toys"):
            if own.statistic:
                base = checkpoints.resume(_with_statistic(base, own.statistic, observed.likelihood))
            else:
                base = _with_asymptotics(checkpoints.resume(base), analysis, run)
        checkpoints.base, thrower = base, Thrower(run, workers, checkpoints)
        _throw_local_toys(observed, base, thrower)
        if own.samples:
            return checkpoints.finish(_from_samples(analysis, checkpoints.so_far(), own.samples, run))
        with Progress(run.progress, "Planning the toys"):
            sampler, mend, notes = _sampler(observed, base, own, thrower)
        settings = {**base.settings, "components": len(sampler.mixture.components)}
        engine, cause = sampler.search.fitter.engine.value, failure_cause(observed, own.statistic)
        checkpoints.base = replace(base, notes=(*base.notes, *notes), engine=engine, settings=settings)
        run_toys(thrower, MAIN_TABLE, sampler, base.q_obs, cause, mend, plain=base.method == "plain-toys")
        return checkpoints.finish(checkpoints.so_far())
