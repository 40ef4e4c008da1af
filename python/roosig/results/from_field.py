"""A global significance from a covariance."""

import math
from dataclasses import replace

import numpy as np

from roosig.basics import inputs
from roosig.basics.errors import InputError
from roosig.results.record import AnyRecord, Record
from roosig.stats import wilks
from roosig.stats.covariance import Covariance
from roosig.stats.crossings import (
    Crossings,
    analytic_crossings,
    checked_shape,
    counted_crossings,
    grid_loss,
    has_crossings,
    sampled_crossings,
)
from roosig.stats.field_tail import conditioned_p, conditioned_sums, estimates
from roosig.stats.grid import Grid
from roosig.stats.toys import Curve

# The field is so cheap to draw that its sampling error need never matter.
FIELD_PRECISION = 0.005
# The p(q) curve has so many levels of Z, from the first number up to at least the second. They do not change p.
LOWEST_Z, LOWEST_TOP_Z, CURVE_LEVELS = 0.5, 6, 16
# The draws for that curve and for up-crossings: about so many elements, with draws within these limits. They trade
# time against a statistical error that is reported.
CURVE_ELEMENTS, CURVE_DRAWS = 1e6, (1000, 10_000)
CROSSING_ELEMENTS, CROSSING_DRAWS = 4e6, (500, 20_000)
# So many bootstrap replicas give the error from the covariance to about 20% of itself.
REPLICAS = 12


def check_crossings(method: str, upcrossings: str, grid: Grid, has_toys: bool, has_scan: bool) -> None:
    """Refuse up-crossings that this grid does not have, or whose source will not be at hand."""
    inputs.one_of(upcrossings, ("analytic", "gp", "toys", "observed"), "--upcrossings")
    if method == "gross-vitells":
        checked_shape(grid)
    if upcrossings == "toys" and not has_toys:
        raise InputError("--upcrossings toys needs --covariance toys.")
    if upcrossings == "observed" and not has_scan:
        raise InputError("--upcrossings observed needs an observed scan.")


def field_curve(covariance: Covariance, z: float, two_sided: bool, draws: int, seed: int) -> Curve:
    """The global p against the local q, up to beyond z."""
    levels = np.union1d(np.linspace(LOWEST_Z, max(z + 1, LOWEST_TOP_Z), CURVE_LEVELS), [z] if z > 0 else [])
    log_bounds, sums = conditioned_sums(covariance, levels, two_sided, draws, np.random.default_rng(seed))
    log_p, error = estimates(log_bounds, sums, draws)
    return Curve(levels**2, log_p, error)


def _all_crossings(
    base: Record, covariance: Covariance, level: float, two_sided: bool, seed: int
) -> dict[str, Crossings]:
    grid, draws = covariance.grid, int(np.clip(CROSSING_ELEMENTS / covariance.grid.size, *CROSSING_DRAWS))
    found = {
        "analytic": analytic_crossings(covariance, level=level, two_sided=two_sided),
        "gp": sampled_crossings(covariance, level=level, two_sided=two_sided, draws=draws, seed=seed),
    }
    if covariance.scans is not None:
        found["toys"] = counted_crossings(covariance.scans, grid, level=level, two_sided=two_sided)
    if base.scan:
        found["observed"] = counted_crossings(base.scan.z, grid, level=level, two_sided=two_sided)
    return found


def _covariance_error(covariance: Covariance, z: float, two_sided: bool, seed: int) -> float:
    """What the finite number of fitted toys adds to the relative error of p, by the bootstrap."""
    if covariance.scans is None:
        return 0.0
    rng, scans = np.random.default_rng(seed), covariance.scans
    resampled = (scans[rng.integers(len(scans), size=len(scans))] for _ in range(REPLICAS))
    replicas = [Covariance.from_scans(covariance.grid, own) for own in resampled]
    found = [conditioned_p(replica, z, two_sided=two_sided, seed=seed) for replica in replicas]
    return math.sqrt(max(float(np.var([one.log_p for one in found], ddof=1)) - found[0].relative_error ** 2, 0))


def with_field(base: AnyRecord, covariance: Covariance) -> AnyRecord:
    """Fill in everything that follows from the covariance and the result's settings."""
    precision, level, upcrossings = (base.settings[name] for name in ("precision", "level", "upcrossings"))
    z, two_sided, seed = float(wilks.signed_root(base.q_obs)), base.wilks_weights == wilks.TWO_SIDED, base.seed or 0
    curve_draws = int(np.clip(CURVE_ELEMENTS / covariance.grid.size, *CURVE_DRAWS))
    curves = {"gp": field_curve(covariance, z, two_sided, curve_draws, seed)}
    crossings = {}
    if base.method == "gross-vitells" or has_crossings(covariance.grid):
        crossings = _all_crossings(base, covariance, level, two_sided, seed)
        curves["gross-vitells"] = Curve(curves["gp"].q, *crossings[upcrossings].log_bound(curves["gp"].q))
    if base.has_no_excess or (z <= 0 and base.method != "gp"):
        log_p, error, draws = 0.0, 0.0, 0
    elif base.method == "gp":
        found = conditioned_p(covariance, z, two_sided=two_sided, precision=precision, seed=seed)
        log_p, draws = found.log_p, found.draws
        error = math.hypot(found.relative_error, _covariance_error(covariance, z, two_sided, seed))
    else:
        (log_p, error), draws = map(float, crossings[upcrossings].log_bound(base.q_obs)), 0
    return replace(
        base,
        log_p=log_p,
        relative_error=error,
        log_p_asymptotic=log_p,
        n_toys=draws,
        grid_loss=grid_loss(covariance, max(z, 0), math.exp(log_p)) if covariance.grid.is_rectangle else None,
        crossings=crossings,
        curves=curves,
        covariance=covariance,
    )
