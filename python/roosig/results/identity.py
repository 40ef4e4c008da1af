"""Whether two results answer the same question, so that their toys may be pooled."""

import re

import numpy as np

from roosig.basics.arrays import Array
from roosig.results.base import BaseRecord
from roosig.results.coverage import records_of

WHAT_DIFFERS = {
    "hypothesis": "scan, fixed parameters, null, sidedness, POI range, --bins or --ensemble",
    "model": "model",
    "data": "data",
    "proposal": "proposal (method, --z-local, --cl, signal, mixture or statistic)",
}
# Sums of many log densities differ by about this much between machines and versions of ROOT.
RATE_TOLERANCE = 1e-5
# Two fits of the same data agree on q to this: twice the tolerance of the check against RooFit, and a share of q.
Q_TOLERANCE, Q_RELATIVE_TOLERANCE = 0.02, 1e-5
# A user's statistic may hold a fit of its own. Moving a q of 25 by this share changes p by 0.1%.
STATISTIC_TOLERANCE = 1e-4
# What is left of a double's digits after a long sum.
ROUNDING = 1e-12
# Before this version, fits missed minima across the kinks of templates, and p could be over a tenth too large.
CROSSES_KINKS = (0, 2, 2)


def same_q(one: Array, other: Array) -> bool:
    """Whether these can be fits of the same data."""
    return one.shape == other.shape and np.allclose(other, one, Q_RELATIVE_TOLERANCE, Q_TOLERANCE)


def model_difference(one: BaseRecord, other: BaseRecord, keys: tuple[str, ...] = ("data",)) -> str | None:
    """Name what differs in the likelihoods. The digests under ``keys`` must be equal."""
    if one.identity.get("scheme") != other.identity.get("scheme"):
        return "version of roosig, and with it in how the model is identified"
    for key in keys:
        if one.identity.get(key) != other.identity.get(key):
            return WHAT_DIFFERS[key]
    first, second = (np.array(result.identity.get("rates", [])) for result in (one, other))
    if first.shape != second.shape or not np.allclose(first, second, rtol=RATE_TOLERANCE, atol=RATE_TOLERANCE):
        return "model"
    return None


def _same_statistic(one: BaseRecord, other: BaseRecord) -> bool:
    """Compare the values on the observed data and on the fixed datasets, in whatever unit the statistic has."""
    first, second = (np.array([*result.observed_q, *result.identity.get("statistic", [])]) for result in (one, other))
    finite = np.isfinite(first)
    if first.shape != second.shape or not np.array_equal(first[~finite], second[~finite], equal_nan=True):
        return False
    first, second = first[finite], second[finite]
    # Values near zero are judged by the observed one. The spread keeps a large offset from hiding a change.
    size = np.minimum(np.maximum(np.abs(first), abs(one.observed_q[0])), np.ptp(first) or np.inf)
    return bool(np.all(np.abs(first - second) <= STATISTIC_TOLERANCE * size + ROUNDING * np.abs(first)))


def _misses_kinks(result: BaseRecord) -> bool:
    versions = (run["versions"].get("roosig", "0") for run in records_of("", result))
    return bool(result.n_toys) and any(tuple(map(int, re.findall(r"\d+", one))) < CROSSES_KINKS for one in versions)


def difference(one: BaseRecord, other: BaseRecord) -> str | None:
    """Name what differs. Digests must be equal; numbers may differ as they do between machines."""
    if what := model_difference(one, other, tuple(WHAT_DIFFERS)):
        return what
    if one.kind != other.kind:
        return f"kind ({one.kind} and {other.kind})"
    if any(own.identity.get("has_kinks") for own in (one, other)) and (_misses_kinks(one) or _misses_kinks(other)):
        return "version of roosig, whose fits of this model missed minima before 0.2.2"
    if one.settings.get("statistic"):
        if not _same_statistic(one, other):
            return "statistic, which returns other values for the same data"
    elif not same_q(one.observed_q, other.observed_q):
        return "fit of the observed data"
    if one.plan is not None and other.plan is not None and not same_q(one.plan, other.plan):
        return "plan of the toys"
    # Toys are thrown at the null fit, which must agree within each parameter's error.
    first, second = one.thrown_at, other.thrown_at
    if any(abs(first[name] - second[name]) > error for name, error in one.identity.get("scales", {}).items()):
        return "fit of the observed data"
    return None
