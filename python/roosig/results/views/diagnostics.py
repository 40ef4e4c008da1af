"""The arrays behind the checks of a result, shared by its histograms and its plots."""

import numpy as np

from roosig.basics.arrays import Array
from roosig.results.parts import Scan
from roosig.results.record import Record
from roosig.results.views.layout import edges_around
from roosig.stats.covariance import Covariance
from roosig.stats.estimate import shares

# These change only the pictures. A covariance is shown at no more than so many points.
MAX_SHOWN = 500
# The distribution of q has so many bins, which reach at least this quantile of the toys.
Q_BINS, SHOWN_QUANTILE = 60, 0.98


def largest_q(scan: Scan) -> tuple[dict[str, Array], Array]:
    """The first two axes of a rectangle that have more than one point, and the largest q over the others."""
    names = list(scan.grid.axes)
    kept = [axis for axis, length in enumerate(scan.grid.shape) if length > 1][:2] or [0]
    q = scan.q.reshape(scan.grid.shape).max(axis=tuple(set(range(len(names))) - set(kept)))
    return {names[axis]: scan.grid.axes[names[axis]] for axis in kept}, q


def shown_covariance(covariance: Covariance) -> tuple[str, Array, Array]:
    """The label, bin edges and matrix, of every so many points if there are very many."""
    step = -(-covariance.grid.size // MAX_SHOWN)
    label, values = "grid point", np.arange(covariance.grid.size)
    if len(covariance.grid.axes) == 1:
        ((label, values),) = covariance.grid.numbered_columns.items()
    factor = covariance.factor[::step]
    return label, edges_around(values[::step]), factor @ factor.T


def null_distribution(result: Record) -> tuple[Array, Array, Array]:
    """Bin edges in q, the null probability of each bin, and its error."""
    toys = result.toys
    assert toys is not None
    finite = toys.q[np.isfinite(toys.q)]
    low, high = (min(finite.min(), 0), np.quantile(finite, SHOWN_QUANTILE)) if len(finite) else (0, 1)
    edges = np.linspace(low, max(high, low + 1, result.q_obs), Q_BINS + 1)
    weight, (quick, exact) = np.exp(toys.log_weight) / len(toys), shares(toys)
    bins = [np.searchsorted(edges, q, side="right") for q in (toys.q_quick, toys.q)]
    same = bins[0] == bins[1]
    parts = np.r_[weight * np.where(same, 0, quick), weight * np.where(same, 1, exact)]
    total, squares = (np.bincount(np.concatenate(bins), values, len(edges) + 1)[1:-1] for values in (parts, parts**2))
    return edges, total, np.sqrt(squares)
