"""Nuisance parameters along which the likelihood can have a second minimum.

As a parameter moves, the expected data trace a curve. If the curve folds back, as it does for a systematic whose up
and down variations go the same way, data can lie near two parts of it. Each fit then looks along that curve, with the
other parameters profiled to first order, and starts again from any other dip.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import compress

import numpy as np

from roosig.basics.arrays import Array, chunks
from roosig.fitting.newton import newton
from roosig.fitting.nominal import Nominal
from roosig.fitting.probing import varied
from roosig.likelihood.derivatives import Derivatives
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
# A lower barrier in q than this is rounding.
LEAST_BARRIER = 0.01
# A fit starts again from a dip whose NLL is predicted to be less than this above its own. Less could miss minima.
RIVAL_NLL = 1.0
# Elements of the work arrays, and a guard against division by zero.
CHUNK, TINY = 3e5, 1e-300


def _expected_along(likelihood: Likelihood, column: int, points: Array, values: Array) -> Array:
    """Return ``[point, value, node]``, with NaN where a rate is negative."""
    moved = np.repeat(points, values.shape[1], axis=0)
    moved[:, column] = values.ravel()
    rates = likelihood.rates(moved)
    return np.where(rates.valid[:, None], likelihood.expected(rates), np.nan).reshape(*values.shape, -1)


@dataclass(frozen=True, eq=False)
class Fold:
    """The ``values`` at which a fit looks for another minimum.

    For a parameter of the background, the changes about the ``null`` stand in for those about any fit. For one of the
    signal, which differs from fit to fit, that is None.
    """

    values: Array
    null: Array | None

    def curves(self, likelihood: Likelihood, column: int, points: Array, values: Array, expected: Array) -> Array:
        """Return ``[point, value, node]``: the expected data with the column moved to each of ``values[point]``."""
        if self.null is None:
            return _expected_along(likelihood, column, points, values)
        table = _expected_along(likelihood, column, self.null[None], self.values[None])[0]
        place = np.interp(np.c_[values, points[:, column]], self.values, np.arange(len(self.values)))
        below = np.minimum(place.astype(int), len(self.values) - 2)
        tabled = table[below] + (place - below)[..., None] * np.diff(table, axis=0)[below]
        at_values, at_point = tabled[:, :-1], tabled[:, -1:]
        return np.asarray(expected[:, None] + at_values - at_point)


Folds = Mapping[int, Fold]


def _dips(profiles: Array) -> Array:
    """Which values along the last axis are lower than their neighbours."""
    padded = np.pad(profiles, [(0, 0)] * (profiles.ndim - 1) + [(1, 1)], constant_values=np.inf)
    return np.asarray((profiles < padded[..., :-2]) & (profiles <= padded[..., 2:]))


def _has_rival_minima(gram: Array, overlaps: Array) -> bool:
    """Whether Gaussian toys find two minima along a curve c, where q(value) = |c|² - 2 c·(mean + noise) + constant.

    ``gram[value, value]`` is c·c, and ``overlaps[dataset, value]`` is c·mean for some Asimov datasets.
    """
    rng, (variances, vectors) = np.random.default_rng(0), np.linalg.eigh(gram)
    noise = rng.normal(size=(TRIALS, len(gram))) * np.sqrt(variances.clip(0)) @ vectors.T
    profiles = np.diag(gram) - 2 * (np.nan_to_num(overlaps)[np.arange(TRIALS) % len(overlaps)] + noise)
    # Where a profile lies above the lowest values on both its sides, it parts two minima.
    sides = np.maximum(np.minimum.accumulate(profiles, 1), np.minimum.accumulate(profiles[:, ::-1], 1)[:, ::-1])
    parted = (profiles > sides + LEAST_BARRIER) & (sides < profiles.min(axis=1, keepdims=True) + RIVAL_Q)
    return bool(np.count_nonzero(parted.any(axis=1)) > 1)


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
        slopes = np.c_[slopes, (moving[:, None] == nominal.columns) / nominal.widths]
        self._whiten = whitening(slopes[None], np.ones((1, slopes.shape[1])))[0]
        self._basis = self._whiten @ slopes
        self._others = self._coordinates(others)

    def _coordinates(self, points: Array) -> Array:
        """Return ``[point, coordinate]``: the expected data and the pulls, from those of our own point."""
        changes = (self._channels.expected(self._channels.rates(points)) - self._expected) * self._weight
        return np.asarray(np.c_[changes, self._nominal.pulls(points) - self._nominal.pulls(self._point)])

    def _residuals(self, column: int, values: Array) -> tuple[Array, Array]:
        """Return ``[value, coordinate]`` for the coordinates that the column moves, and which these are."""
        has, is_own = [column in term.columns for term in self._channels.terms], self._nominal.columns == column
        own, nodes = self._channels.with_terms(list(compress(self._channels.terms, has))), self._channels.mask(has)
        expected = _expected_along(own, column, self._point[None], values[None])[0]
        pulls = (values - self._point[column])[:, None] / self._nominal.widths[is_own]
        return np.c_[(expected - self._expected[nodes]) * self._weight[nodes], pulls], np.r_[nodes, is_own]

    def _products(self, column: int, curve: Array, nodes: Array) -> tuple[Array, Array]:
        """The scalar products of the curve's points with each other, and with the other datasets."""
        own = self._whiten[:, self._moving == column][:, 0]
        own = own / (np.linalg.norm(own) or 1)

        def absorbed(scores: Array) -> Array:
            return np.asarray(scores - np.outer(scores @ own, own))

        along, others = absorbed(curve @ self._basis[:, nodes].T), absorbed(self._others @ self._basis.T)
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

    def folded_values(self, column: int, low: float, high: float) -> Array | None:
        """The values that resolve a parameter's curve, if plausible data can have two minima along it."""
        values = np.union1d(np.linspace(low, high, FIRST_VALUES), self._point[column])
        for halvings_left in reversed(range(MOST_HALVINGS)):
            curve, nodes = self._residuals(column, values)
            valid = np.isfinite(curve).all(axis=1)
            values, (gram, overlaps) = values[valid], self._products(column, curve[valid], nodes)
            squares = np.diag(gram)
            far = squares.argmax() if len(values) else 0
            if len(values) < 3 or squares[far] <= 0:
                return None
            along = gram[far] / np.sqrt(squares[far])
            if np.all(squares - along**2 < STRAIGHT**2) and abs(np.sign(np.diff(along)).sum()) == len(values) - 1:
                return None
            steps = np.sqrt(np.abs(squares[1:] + squares[:-1] - 2 * np.diag(gram, 1)))
            near = np.sqrt(np.abs(np.minimum(squares[1:], squares[:-1]))) < PLAUSIBLE + steps / 2
            coarse = np.flatnonzero(near & (steps > SPACING))
            if not (halvings_left and len(coarse) and len(values) + len(coarse) <= MOST_TRIED):
                break
            values = np.union1d(values, (values[coarse] + values[coarse + 1]) / 2)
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
    for column in columns.tolist():
        if (values := at_null.folded_values(column, low[column], high[column])) is not None:
            folds[column] = Fold(values, null)
        elif (values := at_signal.folded_values(column, low[column], high[column])) is not None:
            folds[column] = Fold(values, None)
    return folds


def rival_starts(
    likelihood: Likelihood, folds: Folds, weights: Array, points: Array, moving: Array
) -> tuple[Array, Array]:
    """Return the rows of those fits that may have a lower minimum elsewhere, and a start near each such minimum.

    The fits are of ``weights[fit, node]``, and have ended at ``points[fit, column]`` with the ``moving`` columns free.
    """
    parameters, found = likelihood.parameters, [(np.zeros(0, int), points[:0])]
    folds = {column: fold for column, fold in folds.items() if column in moving}
    derivatives = Derivatives(likelihood, moving)
    for rows in chunks(len(points) * bool(folds), (len(moving) + MOST_VALUES) * likelihood.size, CHUNK):
        here, data = points[rows], weights[rows]
        rates = likelihood.rates(here)
        inside = (here[:, moving] > parameters.lower[moving]) & (here[:, moving] < parameters.upper[moving])
        slopes, expected = derivatives.jacobian(here, rates)[0] * inside[..., None], likelihood.expected(rates)
        whiten = whitening(slopes, likelihood.variance(rates))
        to_scores = (whiten @ slopes).transpose(0, 2, 1)
        for column, fold in folds.items():
            # The fit's own value goes among the others, so that the dip that it sits in is not taken for a rival.
            values = np.sort(np.c_[np.tile(fold.values, (len(here), 1)), here[:, column]], axis=1)
            curves = fold.curves(likelihood, column, here, values, expected)
            scores = (data[:, None] - curves) @ to_scores
            own = whiten[:, None, :, np.flatnonzero(moving == column)[0]]
            own = own / (np.linalg.norm(own, axis=2, keepdims=True) + TINY)
            scores -= (scores * own).sum(axis=2, keepdims=True) * own
            # [fit, value]: profiling the other parameters lowers the NLL by half their squared whitened scores.
            profiles = likelihood.nll_change(data[:, None], expected[:, None], curves) - (scores**2).sum(axis=2) / 2
            profiles, is_own = np.where(np.isnan(profiles), np.inf, profiles), values == here[:, column, None]
            level = np.where(is_own, profiles, np.inf).min(axis=1, keepdims=True)
            row, place = np.nonzero(_dips(profiles) & ~is_own & (profiles < level + RIVAL_NLL))
            plain = here[row]
            plain[:, column] = values[row, place]
            stepped = plain.copy()
            stepped[:, moving] += (scores[row, place][:, None] @ whiten[row])[:, 0]
            stepped[:, moving] = stepped[:, moving].clip(parameters.lower[moving], parameters.upper[moving])
            found.append((rows.start + row, np.where(likelihood.rates(stepped).valid[:, None], stepped, plain)))
    row, starts = map(np.concatenate, zip(*found, strict=True))
    return row, starts
