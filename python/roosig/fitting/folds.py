"""Nuisance parameters along which the likelihood can have a second minimum.

As a parameter moves, the expected data trace a curve. If the curve folds back, as it does for a systematic whose up
and down variations go the same way, data can lie near two parts of it. Each fit then looks along that curve, with the
other parameters profiled to first order, and starts again from any other dip.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from itertools import compress

import numpy as np

from roosig.basics.arrays import Array, as_run, finite
from roosig.fitting.newton import newton
from roosig.fitting.nominal import Nominal
from roosig.fitting.probing import varied
from roosig.likelihood.derivatives import ROUNDING, Derivatives
from roosig.likelihood.information import whitening
from roosig.likelihood.likelihood import Likelihood
from roosig.likelihood.terms import Term

# A constrained parameter is followed to this many widths of its constraint; any other, over its range.
REACH = 4.5
# The curve is first seen at this many values. If it is within this many standard deviations of a line, it is one.
FIRST_VALUES, STRAIGHT = 9, 0.05
# Values are added until they are this many standard deviations apart. Minima that are closer differ in q by 0.02.
SPACING = 0.5
# So many halvings of a gap and values are tried, and so many values are kept. Fewer could miss a narrow minimum.
MOST_HALVINGS, MOST_TRIED, MOST_VALUES = 16, 180, 60
# The part of a curve that is further than this many standard deviations from the data holds no minimum that matters.
PLAUSIBLE = 9.0
# A parameter counts as folded if, of so many Gaussian toys, more than one have a second dip within this rise of q.
TRIALS, RIVAL_Q = 600, 2.0
# A free parameter whose error the others raise by more than this factor lies in a valley with them. A curve along it
# alone then shows only how that valley bends.
REDUNDANT = 10.0
# A lower barrier in q than this is rounding.
LEAST_BARRIER = 0.01


def _expected_along(likelihood: Likelihood, column: int, points: Array, values: Array) -> Array:
    """Return ``[point, value, node]``, with NaN where a rate is negative."""
    moved = np.repeat(points, values.shape[1], axis=0)
    moved[:, column] = values.ravel()
    rates = likelihood.rates(moved)
    return np.where(rates.valid[:, None], likelihood.expected(rates), np.nan).reshape(*values.shape, -1)


@dataclass(frozen=True, eq=False)
class Fold:
    """The ``values`` of a ``column`` at which a fit looks for another minimum, and the ``nodes`` that it changes.

    The expected data about the null, ``table[value, node]``, change as those about any fit without a signal do. Unless
    the parameter ``moves_signal``, which differs from fit to fit, they do so about the others too.
    """

    column: int
    values: Array
    nodes: Array
    table: Array
    null_strengths: Array
    moves_signal: bool = False

    @classmethod
    def of(cls, likelihood: Likelihood, column: int, values: Array, point: Array) -> "Fold":
        nodes = np.flatnonzero(likelihood.mask([column in term.columns for term in likelihood.terms]))
        table = _expected_along(likelihood, column, point[None], values[None])[0][:, nodes]
        return cls(column, values, nodes, table, point[likelihood.parameters.strengths])

    def changes(self, likelihood: Likelihood, points: Array, expected: Array) -> Array:
        """Return ``[point, value, own node]``: how the data that are ``expected`` at the points change."""
        if self.moves_signal and np.any(points[:, likelihood.parameters.strengths] != self.null_strengths):
            own = likelihood.with_terms([term for term in likelihood.terms if self.column in term.columns])
            moved = _expected_along(own, self.column, points, np.tile(self.values, (len(points), 1)))
            return np.asarray(moved - expected[:, None, self.nodes])
        place = np.interp(points[:, self.column], self.values, np.arange(len(self.values)))
        below = np.minimum(place.astype(int), len(self.values) - 2)
        at_point = self.table[below] + (place - below)[:, None] * np.diff(self.table, axis=0)[below]
        return np.asarray(self.table - at_point[:, None])


Folds = Mapping[int, Fold]


def dips(profiles: Array) -> Array:
    """Which values along the last axis are lower than their neighbours."""
    padded = np.pad(profiles, [(0, 0)] * (profiles.ndim - 1) + [(1, 1)], constant_values=np.inf)
    return np.asarray((profiles < padded[..., :-2]) & (profiles <= padded[..., 2:]))


@cache
def _normal_numbers() -> Array:
    return np.random.default_rng(0).normal(size=TRIALS * MOST_TRIED)


def _has_rival_minima(gram: Array, overlaps: Array) -> bool:
    """Whether Gaussian toys find two minima along a curve c, where q(value) = |c|² - 2 c·(mean + noise) + constant.

    ``gram[value, value]`` is c·c, and ``overlaps[dataset, value]`` is c·mean for some Asimov datasets.
    """
    variances, vectors = np.linalg.eigh(gram)
    noise = _normal_numbers()[: TRIALS * len(gram)].reshape(TRIALS, -1) @ (vectors * np.sqrt(variances.clip(0))).T
    profiles = np.diag(gram) - 2 * (finite(overlaps)[np.arange(TRIALS) % len(overlaps)] + noise)
    # Most profiles only fall and then rise.
    rises = profiles[:, 1:] > profiles[:, :-1]
    profiles = profiles[np.any(rises[:, :-1] > rises[:, 1:], axis=1)]
    # Where a profile lies above the lowest values on both its sides, it parts two minima.
    sides = np.maximum(np.minimum.accumulate(profiles, 1), np.minimum.accumulate(profiles[:, ::-1], 1)[:, ::-1])
    parted = (profiles > sides + LEAST_BARRIER) & (sides < profiles.min(axis=1, keepdims=True) + RIVAL_Q)
    return bool(np.count_nonzero(parted.any(axis=1)) > 1)


def _is_straight(gram: Array) -> bool:
    """Whether a curve runs one way along a line, or has too few points to fold. ``gram[value, value]`` is c·c."""
    squares = np.diag(gram)
    if len(gram) < 3 or squares.max() <= 0:
        return True
    along = gram[squares.argmax()] / np.sqrt(squares.max())
    return bool(np.all(squares - along**2 < STRAIGHT**2) and abs(np.sign(np.diff(along)).sum()) == len(gram) - 1)


def _shaped_terms(likelihood: Likelihood) -> list[Term]:
    """The channels, but for a single measurement of any density, which has no Gaussian fluctuations to go by."""
    return [term for term in likelihood.terms if term.spec.channel and not (term.is_adaptive and term.draws == 1)]


class _Curves:
    """The curves through one point, in standard deviations of the data, less what the ``moving`` parameters absorb.

    Rates that are linear in a parameter make a straight line. So does each constraint, as one more coordinate.
    """

    def __init__(self, likelihood: Likelihood, nominal: Nominal, point: Array, moving: Array, others: Array) -> None:
        self._channels = likelihood.with_terms(_shaped_terms(likelihood))
        self._likelihood, self._nominal, self._point, self._moving = likelihood, nominal, point, moving
        rates = self._channels.rates(point[None])
        self._expected, variance = self._channels.expected(rates)[0], self._channels.variance(rates)[0]
        self._weight = np.where(variance > 0, variance**-0.5, 0)
        slopes = Derivatives(self._channels, moving).jacobian(point[None], rates)[0][0] * np.sqrt(variance)
        self._flat = moving[~slopes.any(axis=1)]
        slopes = np.c_[slopes, (moving[:, None] == nominal.columns) / nominal.widths]
        self._whiten = whitening(slopes[None], np.ones((1, slopes.shape[1])))[0]
        # [coordinate, direction], an orthonormal basis of what the parameters absorb.
        self._basis = slopes.T @ self._whiten.T
        self._inflation = np.linalg.norm(self._whiten, axis=0) * np.linalg.norm(slopes, axis=1)
        self._others = self._coordinates(others)
        self._others_scores, every = self._others @ self._basis, np.arange(len(point))
        self._has = np.array([np.isin(every, term.columns) for term in self._channels.terms])
        # The likelihood of each set of channels that some parameter has.
        self._parts: dict[tuple[bool, ...], Likelihood] = {}

    def _coordinates(self, points: Array) -> Array:
        """Return ``[point, coordinate]``: the expected data and the pulls, from those of our own point."""
        changes = (self._channels.expected(self._channels.rates(points)) - self._expected) * self._weight
        return np.asarray(np.c_[changes, self._nominal.pulls(points) - self._nominal.pulls(self._point)])

    def _curve(self, column: int) -> tuple[Callable[[Array], Array], Array]:
        """Return what gives ``[value, coordinate]`` for the coordinates that the column moves, and which these are."""
        has, is_own = tuple(self._has[:, column].tolist()), self._nominal.columns == column
        if has not in self._parts:
            self._parts[has] = self._channels.with_terms(list(compress(self._channels.terms, has)))
        nodes = np.flatnonzero(self._channels.mask(has))

        def at(values: Array) -> Array:
            expected = _expected_along(self._parts[has], column, self._point[None], values[None])[0]
            pulls = (values - self._point[column])[:, None] / self._nominal.widths[is_own]
            return np.hstack([(expected - self._expected[nodes]) * self._weight[nodes], pulls])

        return at, np.r_[nodes, self._channels.size + np.flatnonzero(is_own)]

    def _products(self, column: int, curve: Array, nodes: Array) -> tuple[Array, Array]:
        """The scalar products of the curve's points with each other, and with the other datasets."""
        own = self._whiten[:, self._moving == column][:, 0]
        own = own / (np.linalg.norm(own) or 1)

        def absorbed(scores: Array) -> Array:
            return np.asarray(scores - np.outer(scores @ own, own))

        along, others = absorbed(curve @ self._basis[as_run(nodes)]), absorbed(self._others_scores)
        return curve @ curve.T - along @ along.T, self._others[:, nodes] @ curve.T - others @ along.T

    def _folds_when_profiled(self, column: int, values: Array) -> bool:
        """Whether the curve still folds with the other parameters refitted at each value; True if those fits fail.

        A free parameter can go so far that the others cannot follow it to first order. Their valley then seems to
        fold, as that of two correlated slopes of a smooth background does.
        """
        likelihood, starts = self._likelihood, varied(self._point, np.full(len(values), column), values)
        asimov = np.repeat(likelihood.expected(likelihood.rates(self._point[None])), len(values), axis=0)
        others, scale = np.setdiff1d(self._moving, column), likelihood.parameters.scale
        fits = newton(likelihood, asimov, starts, others, scale)
        # A fit that starts far off a narrow valley can end early, so each also starts on the valley's tangent.
        covariance = self._whiten.T @ self._whiten[:, self._moving == column][:, 0]
        if (variance := covariance[self._moving == column][0]) > 0:
            steps = np.outer(values - self._point[column], covariance / variance)
            starts[:, self._moving] = self._point[self._moving] + steps
            fits.improve(np.arange(len(values)), newton(likelihood, asimov, starts, others, scale))
        if not fits.converged.all():
            return True
        curve = self._coordinates(fits.points)
        return _has_rival_minima(curve @ curve.T, self._others @ curve.T)

    def unseen(self, columns: Array, low: Array, high: Array) -> Array:
        """Those of the columns that change no channel, as the signal's do in a null fit. They are tried together."""
        columns = np.intersect1d(columns, self._flat)
        points, shares = np.tile(self._point, (FIRST_VALUES, 1)), np.linspace(0, 1, FIRST_VALUES)
        shares = np.random.default_rng(0).permuted(np.tile(shares, (len(columns), 1)), axis=1).T
        points[:, columns] = low[columns] + shares * (high - low)[columns]
        expected = self._channels.expected(self._channels.rates(points))
        return columns if np.allclose(expected, self._expected, rtol=ROUNDING, atol=0) else columns[:0]

    def folded_values(self, column: int, low: float, high: float) -> Array | None:
        """The values that resolve a parameter's curve, if plausible data can have two minima along it."""
        if column not in self._nominal.columns and self._inflation[self._moving == column] > REDUNDANT:
            return None
        values = np.union1d(np.linspace(low, high, FIRST_VALUES), self._point[column])
        at, nodes = self._curve(column)
        curve = at(values)
        for halvings_left in reversed(range(MOST_HALVINGS)):
            valid = np.isfinite(curve).all(axis=1)
            values, curve = values[valid], curve[valid]
            # A line stays one when the other parameters are profiled, which takes far longer.
            if _is_straight(curve @ curve.T):
                return None
            gram, overlaps = self._products(column, curve, nodes)
            if _is_straight(gram):
                return None
            squares = np.diag(gram)
            steps = np.sqrt(np.abs(squares[1:] + squares[:-1] - 2 * np.diag(gram, 1)))
            near = np.sqrt(np.abs(np.minimum(squares[1:], squares[:-1]))) < PLAUSIBLE + steps / 2
            coarse = np.flatnonzero(near & (steps > SPACING))
            if not (halvings_left and len(coarse) and len(values) + len(coarse) <= MOST_TRIED):
                break
            middles = (values[coarse] + values[coarse + 1]) / 2
            values, curve = np.insert(values, coarse + 1, middles), np.insert(curve, coarse + 1, at(middles), axis=0)
        if not _has_rival_minima(gram, overlaps):
            return None
        kept = np.flatnonzero(squares < PLAUSIBLE**2)
        values = values[kept[:: len(kept) // MOST_VALUES + 1]]
        if len(values) < 2 or not (column in self._nominal.columns or self._folds_when_profiled(column, values)):
            return None
        return np.asarray(values)


def find_folds(likelihood: Likelihood, nominal: Nominal, columns: Array, null: Array, signals: Array) -> Folds:
    """Try some parameters in the null fit, for data with and without a signal, and in the fit of one signal.

    Args:
        likelihood: The model.
        nominal: Its constraints, which limit how far a parameter is followed.
        columns: The parameters to try.
        null: The null fit.
        signals: ``[signal, column]``, a spread of points with a signal.
    """
    parameters, folds = likelihood.parameters, dict[int, Fold]()
    low, high = parameters.lower.copy(), parameters.upper.copy()
    for ends, side in ((low, -1), (high, 1)):
        ends[nominal.columns] = nominal.point[nominal.columns] + side * REACH * nominal.widths
    low, high = np.maximum(low, parameters.lower), np.minimum(high, parameters.upper)
    shaped = [column for term in _shaped_terms(likelihood) for column in term.columns]
    columns = columns[np.isfinite(high - low)[columns] & np.isin(columns, shaped)]
    if not len(columns):
        return folds
    signal = signals[len(signals) // 2]
    at_null = _Curves(likelihood, nominal, null, parameters.background, np.r_[null[None], signals])
    at_signal = _Curves(likelihood, nominal, signal, np.r_[parameters.background, parameters.strengths], signal[None])
    unseen = at_null.unseen(columns, low, high)
    for column in columns.tolist():
        if column not in unseen and (values := at_null.folded_values(column, low[column], high[column])) is not None:
            folds[column] = Fold.of(likelihood, column, values, null)
        elif (values := at_signal.folded_values(column, low[column], high[column])) is not None:
            # One that only the signal's fit shows may still be of the background.
            with_signal, without = (Fold.of(likelihood, column, values, point) for point in (signal, null))
            is_shared = np.allclose(np.diff(with_signal.table, axis=0), np.diff(without.table, axis=0))
            folds[column] = replace(without, moves_signal=not is_shared)
    return folds
