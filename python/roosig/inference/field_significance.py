"""The global significance from a covariance alone."""

import math
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from roosig.basics import inputs
from roosig.basics.errors import InputError
from roosig.basics.inputs import one_of
from roosig.inference.analysis import versions
from roosig.inference.by_field import has_toy_scans, stored_covariance
from roosig.inference.steps import FIELD_METHODS, Output, checked_z, field_settings, with_sampled_field
from roosig.io.files import check_result_output
from roosig.io.result import Result
from roosig.results.from_field import check_crossings
from roosig.results.narrowing import narrowed
from roosig.running.settings import Run
from roosig.stats import wilks
from roosig.stats.covariance import as_covariance


def field_significance(
    covariance: Any,
    z_local: float | None = None,
    *,
    within: Any = None,
    two_sided: bool | None = None,
    method: str = "gp",
    upcrossings: str = "analytic",
    level: float = 0.5,
    precision: float | None = None,
    seed: int | None = None,
    output: Output = None,
    progress: bool | None = None,
) -> Result:
    """Return an asymptotic global significance with no workspace, no fit and no ROOT.

    Args:
        covariance: A `Covariance`, a matrix, or a result (or its file) that holds one. Such a
            result also supplies its observed scan, and the defaults of ``z_local`` and ``two_sided``.
        z_local: The local significance, whose square is q.
        within: Keep only the signal points in these ranges, as ``{"m": (120, 140)}`` or ``"m=120:140"``. The observed q
            is then the largest among those.
        method: ``gp`` or ``gross-vitells``.
        two_sided, upcrossings, level, precision, seed, output, progress: As for `global_significance`.
    """
    one_of(method, FIELD_METHODS, "the method for a covariance")
    run, z_local = Run.of(precision, seed=seed, output=output, progress=progress), checked_z(z_local)
    check_result_output(run.path, [covariance])
    if isinstance(covariance, str | os.PathLike):
        covariance = stored_covariance(Path(covariance))
    base = covariance if isinstance(covariance, Result) else Result(kind="global", method=method, q_obs=math.nan)
    # Version 0.1.0 could call a test two-sided that its POI's range kept to one side.
    base = replace(base, two_sided=base.wilks_weights == wilks.TWO_SIDED)
    if two_sided is not None and inputs.flag(two_sided, "two_sided") != base.two_sided:
        # The observed scan belongs to the other sidedness.
        weights = wilks.TWO_SIDED if two_sided else wilks.ONE_SIDED
        base = replace(
            base,
            two_sided=two_sided,
            uncapped=False,
            wilks_weights=weights,
            q_obs=math.nan,
            scan=None,
            best_point={},
            best_fit={},
        )
    if z_local is None and math.isnan(base.q_obs):
        raise InputError("there is no observed scan of this sidedness to take q from. Give --z-local.")
    base = replace(base, covariance=as_covariance(covariance))
    if ranges := inputs.ranges(within, "--within"):
        base = narrowed(base, ranges)
    settings, field = {**base.settings, **field_settings(run, level, upcrossings)}, as_covariance(base)
    check_crossings(method, upcrossings, field.grid, has_toy_scans(field), base.scan is not None)
    if z_local is not None:
        base, settings = replace(base, q_obs=z_local**2), settings | {"z_local": z_local}
    base = replace(
        base, method=method, seed=run.drawn_seed(), settings=settings, versions={**base.versions, **versions()}
    )
    result = with_sampled_field(base, run)
    if run.path:
        result.save(run.path)
    return result
