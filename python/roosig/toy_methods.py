"""The methods `toys` and `plain-toys`, from the observed fit to the result."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from roosig import wilks
from roosig.analysis import Analysis
from roosig.errors import InputError
from roosig.field.fitted import Linearised, is_one_field
from roosig.field.significance import field_curve
from roosig.field.tail import conditioned_p
from roosig.results import Result
from roosig.running.checkpoints import Checkpoints
from roosig.running.settings import MAX_TOYS, Run
from roosig.running.toy_run import run_toys
from roosig.running.workers import Workers
from roosig.toys.estimate import with_toys
from roosig.toys.own_planning import plan_for_statistic
from roosig.toys.planning import Planner
from roosig.toys.proposal import Points
from roosig.toys.samples import Sample, reweighted
from roosig.toys.statistic import Statistic, evaluate


@dataclass(frozen=True)
class Own:
    """What the user brings to a toy run."""

    mixture: Points = ()
    only_mixture: bool = False
    samples: Sequence[Sample] = ()
    statistic: Statistic | None = None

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
            "mixture": [{name: float(value) for name, value in sorted(point.items())} for point in self.mixture],
            "only_mixture": self.only_mixture,
            "samples": [{name: float(value) for name, value in sample.point.items()} for sample in self.samples],
            "statistic": self.statistic and getattr(self.statistic, "__qualname__", type(self.statistic).__name__),
        }


def _with_field_beside(base: Result, analysis: Analysis) -> Result:
    """The Gaussian field's answer, which shows whether the asymptotics held."""
    z, covariance = math.sqrt(base.q_obs), Linearised.of(analysis.observed).covariance()
    if not covariance.factor.any():
        return base
    two_sided = base.wilks_weights == wilks.TWO_SIDED
    curve = field_curve(covariance, z, two_sided, int(np.clip(2e5 / covariance.grid.size, 500, 2000)), 0)
    log_p = conditioned_p(covariance, z, two_sided=two_sided, precision=0.02, seed=0).log_p if z else 0.0
    return replace(base, log_p_asymptotic=log_p, curves={"gp": curve})


def _refuse_endless(base: Result, run: Run) -> None:
    log_p = base.log_p_asymptotic if math.isfinite(base.log_p_asymptotic) else float(base.log_p_local(base.q_obs))
    if base.method == "plain-toys" and run.toys is None and -log_p > math.log(MAX_TOYS * run.target**2):
        needed = (-log_p - 2 * math.log(run.target)) / math.log(10)
        raise InputError(
            f"plain toys would need about 1e{needed:.0f} toys; the limit is {MAX_TOYS:,}. Use --method toys."
        )


def by_toys(analysis: Analysis, base: Result, own: Own, run: Run, workers: Workers) -> Result:
    observed, likelihood = analysis.observed, analysis.observed.likelihood
    if own.statistic:
        (value,) = evaluate(own.statistic, likelihood, likelihood.observed(), np.zeros(1, int))
        if not math.isfinite(value):
            raise InputError(f"the statistic of the observed data is {value}.")
        base = replace(base, q_obs=float(value), wilks_weights=(), log_p_asymptotic=math.nan)
    elif base.kind == "global" and is_one_field(observed):
        base = _with_field_beside(base, analysis)
    _refuse_endless(base, run)
    checkpoints, notes, plain = Checkpoints(run, base), list(base.notes), base.method == "plain-toys"
    seed = (
        checkpoints.earlier.seed if checkpoints.earlier and checkpoints.earlier.seed is not None else run.drawn_seed()
    )
    if own.statistic:
        plan = plan_for_statistic(observed, own.statistic, base.q_obs, seed, plain, own.mixture, own.only_mixture)
    else:
        planner = Planner(observed, base.q_obs, seed)
        if own.samples:
            toys = reweighted(planner, own.samples, notes)
            result = with_toys(
                replace(base, seed=seed, notes=tuple(notes), engine=planner.pilot.search.fitter.engine), toys
            )
            checkpoints.finish(result)
            return result
        plan = planner.plain() if plain else planner.automatic(notes, own.mixture, own.only_mixture)
    settings = {**base.settings, "components": len(plan.mixture.components)}
    base = replace(base, seed=seed, notes=tuple(notes), engine=plan.search.fitter.engine, settings=settings)
    return run_toys(plan, base, run, workers, checkpoints)
