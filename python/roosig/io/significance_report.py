"""The report of a local or a global significance, and the table of its scan."""

import math
from collections.abc import Iterator

from roosig.basics.errors import listing
from roosig.io.report import as_table, format_p, format_point, format_sides, run_lines, toy_totals
from roosig.results.record import LOCAL_CURVE, Record

METHODS = {
    "toys": "importance-sampled toys",
    "plain-toys": "plain toys",
    "asymptotic": "Wilks' theorem (asymptotic)",
    "gp": "a Gaussian field (asymptotic)",
    "gross-vitells": "the Gross-Vitells bound (asymptotic)",
}
# Beyond this loss, the grid is too coarse to tell how much a continuous scan would add.
LARGEST_KNOWN_LOSS = 0.3
# With fewer effective toys than this, their own scatter says little about the error.
FEWEST_EFFECTIVE = 10


def title(result: Record) -> str:
    what = {
        "local": "Local significance",
        "scan": "Local significance at the best point",
        "global": "Global significance",
    }
    return f"{what[result.kind]}, {format_sides(result.two_sided, result.uncapped)}, by {METHODS[result.method]}"


def format_z(result: Record, z: float, digits: int = 3) -> str:
    """p = 1 has no finite Z."""
    return f"{z:.{digits}f}" if z != -math.inf else "no excess" if result.q_obs <= 0 else "far below 0"


def _toy_lines(result: Record) -> Iterator[tuple[str, str]]:
    if math.isfinite(result.log_p_asymptotic) and not result.has_no_excess:
        source = "Gaussian field" if result.kind == "global" else "Wilks"
        yield (
            "asymptotic",
            f"p = {format_p(result.log_p_asymptotic)}, Z = {format_z(result, result.z_asymptotic)} ({source})",
        )
    if len(result.best_fit) > 1 and result.wilks_weights and result.kind == "local":
        yield (
            "chi-squared",
            ", ".join(f"p = {result.p_wilks(dof):.3g} for {dof} dof" for dof in range(1, len(result.best_fit) + 1)),
        )
    size = " for all points" if result.kind == "scan" else f", effective size {result.effective_toys:,.0f}"
    yield "toys", toy_totals(result) + size
    if result.largest_weight_share is not None:
        yield "largest weight", f"{result.largest_weight_share:.2%} of p"
    if result.p_bounds and result.p_bounds[0] != result.p_bounds[1] and result.n_toys:
        cause = "failed toys" if result.n_failed else "no toy in the tail, 95% CL"
        yield "bounds on p", f"{result.p_bounds[0]:.3g} to {result.p_bounds[1]:.3g} ({cause})"


def _field_lines(result: Record) -> Iterator[tuple[str, str]]:
    covariance = result.covariance
    assert covariance
    yield "covariance", f"{covariance.method}, {covariance.grid.size:,} points, rank {covariance.factor.shape[1]}"
    if covariance.mean is not None and covariance.width is not None:
        ranges = (f"{values.min():.3f} to {values.max():.3f}" for values in (covariance.mean, covariance.width))
        yield (
            "Z in toys",
            "mean {}, width {} ".format(*ranges) + f"({result.n_fitted:,} toys, {result.n_failed} failed)",
        )
    if result.grid_loss is not None:
        more = " or more" * (result.grid_loss > LARGEST_KNOWN_LOSS)
        yield "grid", f"lowers the trials factor by {result.grid_loss:.1%}{more} against a continuous scan"
    for source, found in result.crossings.items():
        count, error = found.at(found.level)
        size = f"n1 = {found.n1:.3g}, n2 = {found.n2:.3g}" if found.n2 else f"{found.regions:.3g} regions"
        counted = f"{count:.3f}" + (f" ± {error:.3f}" if error else "")
        yield (
            f"up-crossings ({source})",
            f"{counted} at q = {found.level:g}, {size}, p ≤ {format_p(float(found.log_bound(result.q_obs)[0]))}",
        )


def _fit_lines(result: Record) -> Iterator[tuple[str, str]]:
    if result.pulls:
        yield (
            "null fit's pulls",
            ", ".join(f"{name} {round(pull, 2) + 0.0:+.2f}" for name, pull in result.pulls.items()),
        )
    if result.at_bounds:
        yield "on a bound", listing(f"{name} = {value:.6g}" for name, value in result.at_bounds.items())
    if result.pdf_choices:
        choices = result.pdf_choices.items()
        yield (
            "pdf index",
            listing(f"{name} = {fits['null']} (null), {fits['best']} (best fit)" for name, fits in choices),
        )


def lines(result: Record) -> Iterator[tuple[str, str]]:
    relation = "≤ " * (result.method == "gross-vitells")
    has_p = not math.isnan(result.log_p)
    if has_p:
        error = result.relative_error if math.isfinite(result.relative_error) else 0
        yield "p", relation + format_p(result.log_p, error)
        yield "Z", format_z(result, result.z) + (f" ± {result.z_error:.3f}" if result.z_error > 0 else "")
    assumed = result.settings.get("z_local") is not None
    best = format_point({**result.best_point, **result.best_fit})
    yield "q_obs", f"{result.q_obs:.3f}" + (" (from --z-local)" if assumed else f" at {best}" if best else "")
    if signal := result.settings.get("expected"):
        yield "expected Z", f"the median for {format_point(signal)}"
    if within := result.settings.get("within"):
        yield "within", ", ".join(f"{name} from {low:g} to {high:g}" for name, (low, high) in within.items())
    if result.q_centres is not None:
        yield "RooFit's q", f"{result.q_centres:.3f} with --bins centres, where each bin's rate is taken at its centre"
    if result.kind == "global" and result.wilks_weights and not result.has_no_excess:
        local, source = (
            format_p(result.log_p_local, result.local_relative_error),
            "toys" if LOCAL_CURVE in result.curves else "asymptotic",
        )
        where = f" at {format_point(result.best_point)}" * (result.prefit and source == "toys")
        yield "local", f"p = {local}, Z = {format_z(result, result.z_local)} ({source}{where})"
        if has_p:
            error = result.trials_factor_error
            yield "trials factor", f"{result.trials_factor:.1f}" + f" ± {error:.1f}" * (0 < round(error, 1) < math.inf)
    if not result.is_asymptotic:
        yield from _toy_lines(result)
    if result.covariance:
        yield from _field_lines(result)
    yield from _fit_lines(result)
    thin = None
    if 0 < result.effective_toys < FEWEST_EFFECTIVE:
        thin = "So few toys count that p may be much larger than its error says. Throw more."
    elif result.kind == "global" and FEWEST_EFFECTIVE**-0.5 < result.local_relative_error < math.inf:
        thin = "So few toys count in the local p that it may be much larger. `roosig local` at that point throws more."
    yield from run_lines(result, filter(None, [thin, result.comparison]))


def scan_table(result: Record) -> str:
    scan = result.scan
    assert scan
    further = {"p": scan.p, "p error": scan.p_error, "expected Z": scan.z_expected}
    columns = [*scan.grid.columns.items(), ("q", scan.q), ("Z", scan.z), *scan.pois.items()]
    return as_table([*columns, *((name, values) for name, values in further.items() if values is not None)])
