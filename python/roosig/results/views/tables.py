"""A result as tables for others to use. docs/figures.md lists them and their columns."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from roosig.basics.arrays import Array
from roosig.results.base import BaseRecord
from roosig.results.expected import ExpectedRecord
from roosig.results.limit import LimitRecord
from roosig.results.record import Record
from roosig.results.views.expected import expected_label
from roosig.results.views.fits import spectrum_names
from roosig.results.views.limits import limit_label
from roosig.results.views.significance import local_log_p
from roosig.results.views.text import identifier, method_name, point_label, title_of, unique_name
from roosig.stats import wilks

# The ending of the column's name and of its title, for each of five rising quantiles.
QUANTILES = (
    ("_minus_2", " -2#sigma"),
    ("_minus_1", " -1#sigma"),
    ("", " median"),
    ("_plus_1", " +1#sigma"),
    ("_plus_2", " +2#sigma"),
)


@dataclass(frozen=True, eq=False)
class Column:
    """``name`` is for programs and ``title`` for readers. Bins have their two edges as a row of ``values``.

    ``error`` is the standard error from the number of toys or draws.
    """

    name: str
    title: str
    values: Any
    error: Any = None
    unit: str = ""


@dataclass(frozen=True, eq=False)
class Table:
    """``where`` holds the columns that say which row is which, and ``what`` the results there."""

    description: str
    where: list[Column]
    what: list[Column]
    # A table that can outgrow what HEPData accepts, and that few papers need, is written only if it is named.
    is_on_request: bool = False


def _parameters(result: BaseRecord, columns: Mapping[str, Any]) -> list[Column]:
    return [
        Column(name, title_of(name, result), np.atleast_1d(values), unit=result.units.get(name, ""))
        for name, values in columns.items()
    ]


def _best_fit(result: BaseRecord, pois: Mapping[str, Any]) -> list[Column]:
    return [
        Column(f"best_fit_{poi.name}", f"Best-fit {poi.title}", poi.values, unit=poi.unit)
        for poi in _parameters(result, pois)
    ]


def _z(z: Any) -> Array:
    """No excess has p = 1 and no finite Z. As in the report of a scan, its Z is given as 0."""
    return np.where(np.equal(z, -np.inf), 0.0, z)


def _quantiles(name: str, title: str, values: Array, errors: Array | None, unit: str = "") -> Iterator[Column]:
    for place, (ending, words) in enumerate(QUANTILES):
        yield Column(name + ending, title + words, values[:, place], None if errors is None else errors[:, place], unit)


def _summary(result: Record) -> Table:
    scope = "Global" if result.kind == "global" else "Local"
    what = [
        Column("q", "Test statistic #it{q}", [result.q_obs]),
        Column("p", f"{scope} #it{{p}}-value", [result.p_value], [result.p_error]),
        Column("log10_p", "log_{10} #it{p}", [result.log10_p]),
        Column("z", f"{scope} significance", _z([result.z]), [result.z_error]),
    ]
    if not result.is_asymptotic:
        what.append(Column("p_asymptotic", f"{scope} #it{{p}}-value (asymptotic)", [result.p_asymptotic]))
    if result.kind == "global" and not result.has_user_statistic:
        what += [
            Column("p_local", "Local #it{p}-value", [result.p_local], [result.p_local_error]),
            Column("z_local", "Local significance", _z([result.z_local])),
            Column("trials_factor", "Trials factor", [result.trials_factor], [result.trials_factor_error]),
        ]
    if result.settings.get("z_local") is not None:
        return Table(f"{result.heading()}, for an assumed local significance and not the observed one.", [], what)
    return Table(
        f"{result.heading()}.", _parameters(result, result.best_point), what + _best_fit(result, result.best_fit)
    )


def _local_p(result: Record) -> Table:
    scan = result.scan
    assert scan
    log_p = local_log_p(result)
    what = [
        Column("q", "Test statistic #it{q}", scan.q),
        Column("p", "Local #it{p}-value", np.exp(log_p), scan.p_error),
        Column("log10_p", "log_{10} #it{p}", log_p / math.log(10)),
        Column("z", "Local significance", _z(wilks.z_values(log_p))),
    ]
    if scan.log_p is not None:
        what.append(Column("p_asymptotic", "Local #it{p}-value (asymptotic)", np.exp(result.log_p_wilks(scan.q))))
    if scan.z_expected is not None:
        signal = point_label(result.settings["expected"], result)
        what += [
            Column("p_expected", f"Expected local #it{{p}}-value for {signal}", scan.p_expected),
            Column(
                "z_expected", f"Expected local significance for {signal}", _z(scan.z_expected), scan.z_expected_error
            ),
        ]
    method = "asymptotic" if scan.log_p is None else "toys"
    description = f"The local p-value at each signal point ({method})."
    return Table(description, _parameters(result, scan.grid.columns), what + _best_fit(result, scan.pois))


def _of_significance(result: Record) -> Iterator[tuple[str, Table]]:
    if result.scan and not result.has_user_statistic:
        yield "local_p", _local_p(result)
    yield "summary", _summary(result)
    if (curve := result.curve) is not None:
        scope = "global" if result.kind == "global" else "local"
        description = f"The {scope} p-value for other values of the test statistic ({method_name(result.method)})."
        p = Column("p", f"{scope.title()} #it{{p}}-value", curve.p, curve.p_error)
        yield "p_curve", Table(description, [Column("q", "Test statistic #it{q}", curve.q)], [p])


def _of_expected(result: ExpectedRecord) -> Iterator[tuple[str, Table]]:
    what = list(_quantiles("z", expected_label(result), _z([result.z_band]), np.array([result.z_band_error])))
    for z, chance in result.power.items():
        what.append(Column(f"power_{z}", f"Chance of reaching {z}#sigma", [chance], [result.power_error[z]]))
    yield "expected", Table(f"{result.heading()}.", _parameters(result, result.signal), what)


def _of_limits(result: LimitRecord) -> Iterator[tuple[str, Table]]:
    title, unit, limits = limit_label(result), result.units.get(result.poi, ""), result.limits
    what = (
        [] if result.prefit else [Column("limit", f"{title}, observed", limits.observed, limits.observed_error, unit)]
    )
    what += _quantiles("expected", f"{title}, expected", limits.expected, limits.expected_error, unit)
    if not result.is_asymptotic:
        if not result.prefit:
            observed = result.asymptotic.observed
            what.append(Column("asymptotic_limit", f"{title}, observed (asymptotic)", observed, unit=unit))
        what += _quantiles(
            "asymptotic_expected", f"{title}, asymptotic expected", result.asymptotic.expected, None, unit
        )
    yield "limits", Table(f"{result.heading()}.", _parameters(result, result.grid.columns), what)

    curves = result.cls_curves
    mu, observed, error, expected = (
        np.concatenate([getattr(curve, name) for curve in curves])
        for name in ("mu", "observed", "observed_error", "expected")
    )
    lengths = [len(curve.mu) for curve in curves]
    where = {name: np.repeat(values, lengths) for name, values in result.grid.columns.items()} | {result.poi: mu}
    what = [] if result.prefit else [Column("cls", "Observed CL_{s}", observed, error)]
    what += _quantiles("expected", "Expected CL_{s}", expected, None)
    description = f"CLs against the parameter of interest ({method_name(result.method)})."
    yield "cls", Table(description, _parameters(result, where), what, is_on_request=len(curves) > 1)


def _of_fits(result: BaseRecord) -> Iterator[tuple[str, Table]]:
    for name, spectrum in spectrum_names(result.spectra).items():
        kept, where = np.isfinite(spectrum.counts), []
        if (edges := spectrum.edges) is not None:
            where = _parameters(result, {spectrum.observable: np.c_[edges[:-1], edges[1:]][kept]})
        what = [
            Column("data", "Observed events", spectrum.counts[kept]),
            Column("null_fit", "Events in the null fit", spectrum.null[kept]),
            Column("best_fit", "Events in the best fit", spectrum.best[kept]),
        ]
        yield f"fit_{name}", Table(f"The data and the fits in channel {spectrum.channel}.", where, what)


def tables(result: BaseRecord) -> dict[str, Table]:
    """All tables of a result by name. The main one comes first."""
    found: list[tuple[str, Table]] = []
    if isinstance(result, Record):
        found += _of_significance(result)
    if isinstance(result, ExpectedRecord):
        found += _of_expected(result)
    if isinstance(result, LimitRecord):
        found += _of_limits(result)
    named: dict[str, Table] = {}
    for name, table in (*found, *_of_fits(result)):
        if len(table.what[0].values):
            named[unique_name(identifier(name), named)] = table
    return named
