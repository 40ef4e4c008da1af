"""Asimov datasets of the signal model, along paths that start at the null.

The significance of an Asimov dataset is Z = √q_A, the norm of its deviance residuals from the null's expected data
(Cowan, Cranmer, Gross and Vitells, arXiv:1007.1727).
"""

from dataclasses import dataclass, replace

import numpy as np

from roosig.basics.arrays import Array, Rows, chunks
from roosig.basics.memory import check_memory
from roosig.likelihood.derivatives import Derivatives
from roosig.likelihood.information import whitening
from roosig.likelihood.likelihood import Likelihood, Rates
from roosig.likelihood.windows import Window, by_window
from roosig.search.nulls import Nulls

# These place the anchors, which start the fits and at which toys are thrown. The weights of the toys are exact
# wherever that is, so a poor place costs time and precision.
# The nuisance parameters follow a signal in at most so many steps, until a null fit would be off by less than so many
# standard deviations. A step that makes that worse is tried again at this share of its length.
FOLLOWING_STEPS, FOLLOWED, DAMPING = 8, 0.05, 0.3
# They stop short of a bound, where toys would no longer fluctuate: for a yield by so many events, but at most by this
# share of the way.
SPARE_EVENTS, SPARE_SHARE = 0.3, 0.1
# The search for a significance ends after so many tries, or this close to it.
MOST_TRIES, CLOSE_Z = 40, 0.02
# It also ends where the bracket's ends are in this ratio, as Z jumps there, or at so many times the t of one sigma.
CLOSED_BRACKET, ENDLESS = 0.98, 1e18
# Noise cannot throw it far: the power law's exponent, and the ratio of one distance to the last, stay in these ranges.
POWER_RANGE, JUMP_RANGE = (0.3, 3), (1e-3, 1e3)
# While every try has gone too far, the search falls back on dividing the distance by this.
RETREAT = 8
# Keeps the logarithm of a rise finite.
LEAST_RISE = 1e-12
# Elements of the work arrays for each term, up to so many terms.
CHUNK_PER_TERM, CHUNK_TERMS = 1e5, 20
# A residual is held in its piece and in the whole, in double precision, and once more in single.
RESIDUAL_BYTES = 20


@dataclass(frozen=True, eq=False)
class SignalPaths(Rows):
    """Stretches ``origin + t * direction`` of the signal model, with t from ``near`` to ``far``.

    ``origin`` and ``direction`` are ``[path, column]``, and ``grid_index`` is the signal point of each path.
    Significance rises from ``near`` to ``far``, so t may fall. ``guess`` is a t of about one sigma.
    Past the POI's range, an ``open`` path still describes data that toys can have.
    """

    origin: Array
    direction: Array
    grid_index: Array
    near: Array
    far: Array
    guess: Array
    open: Array


class _Bracket:
    """The search, on each path, for the distance d from its near end at which Z has a target value.

    It takes Z(d) - Z(0) ∝ d^k, with k from the last two tries, and bisects where that leaves ``[low, high]``.
    """

    def __init__(self, near_z: Array, target: Array) -> None:
        count, self._near_z, self._target = len(target), near_z, target
        self.low, self.high, self._power = np.zeros(count), np.full(count, np.inf), np.ones(count)
        self._last_distance, self._last_rise = np.full((2, count), np.nan)

    def next_distance(self, rows: Array, tried: Array, z: Array) -> Array:
        """Narrow the brackets of some paths, given their Z at the distances tried. Return the distances to try next."""
        target, near_z = self._target[rows], self._near_z[rows]
        self.low[rows] = low = np.where(z < target, tried, self.low[rows])
        self.high[rows] = high = np.where(z < target, self.high[rows], tried)
        rise = np.maximum(z - near_z, LEAST_RISE)
        slope = np.log(rise / self._last_rise[rows]) / np.log(tried / self._last_distance[rows])
        self._power[rows] = power = np.where(np.isfinite(slope), np.clip(slope, *POWER_RANGE), self._power[rows])
        self._last_distance[rows], self._last_rise[rows] = tried, rise
        by_power_law = tried * np.clip(((target - near_z) / rise) ** (1 / power), *JUMP_RANGE)
        between = np.where(low > 0, (low + high) / 2, high / RETREAT)
        return np.where((by_power_law > low) & (by_power_law < high), by_power_law, between)


@dataclass(frozen=True, eq=False)
class Asimov:
    """Moves the nuisance parameters with the signal, so that a null fit returns the ensemble's values.

    At each null, ``_score @ data`` is the whitened score of the background parameters, and ``_whiten`` turns that into
    their step. The ``_held`` nodes stay as under the null.
    """

    likelihood: Likelihood
    nulls: Nulls
    null_rates: Rates
    null_data: Array
    _whiten: Array
    _score: Array
    _held: Array

    @classmethod
    def of(cls, likelihood: Likelihood, nulls: Nulls) -> "Asimov":
        rates = likelihood.rates(nulls.points)
        slopes = Derivatives(likelihood, likelihood.parameters.background).jacobian(nulls.points, rates)[0]
        whiten, null_rates = whitening(slopes, likelihood.variance(rates)), likelihood.rates(nulls.ensemble[None])
        null_data, held = likelihood.expected(null_rates)[0], np.zeros(likelihood.size, bool)
        return cls(likelihood, nulls, null_rates, null_data, whiten, whiten @ slopes, held)

    @property
    def columns(self) -> Array:
        return self.likelihood.parameters.background

    @property
    def covariance(self) -> Array:
        """That of the background parameters in a null fit."""
        return np.asarray(self._whiten[0].T @ self._whiten[0])

    def holding(self, nodes: Array) -> "Asimov":
        """The same datasets, but with these nodes left as under the null."""
        return replace(self, _held=nodes)

    def _apply(self, matrices: Array, null: Array, vectors: Array) -> Array:
        if len(matrices) == 1:
            return np.asarray(vectors @ matrices[0].T)
        return np.asarray((matrices[null] @ vectors[..., None])[..., 0])

    def expected(self, points: Array) -> Array:
        """The Asimov datasets; NaN where the model has none, or none that toys can be drawn from."""
        rates = self.likelihood.rates(points)
        expected = self.likelihood.expected(rates)
        expected[:, self._held] = self.null_data[self._held]
        expected[~np.isfinite(self.likelihood.sampled_totals(rates))] = np.nan
        return expected

    def residuals(self, rates: Rates) -> Array:
        """Those of the expected data from the null ensemble's."""
        return self.likelihood.residuals(self.likelihood.expected(rates), self.null_data)

    def significance(self, points: Array, origins: Array) -> Array:
        """That of the Asimov dataset of each point, under its origin."""
        z = np.empty(len(points))
        for rows, window in by_window(self.likelihood, points):
            own = self._within(window, self.likelihood.parameters.nearest_points(points[rows]))
            residuals = own.likelihood.residuals(own.expected(points[rows]), own.expected(origins[rows]))
            z[rows] = np.linalg.norm(residuals, axis=1)
        return z

    def _short_of(self, bound: Array, origin: Array) -> Array:
        """Return ``[path, background parameter]``: how near to a bound each may go."""
        room, scale = bound[self.columns] - origin[:, self.columns], self.likelihood.parameters.scale[self.columns]
        # A yield n has scale² = n, so this share of it is SPARE_EVENTS events.
        spare = np.fmin(SPARE_EVENTS * (scale / room) ** 2, SPARE_SHARE)
        return np.asarray(origin[:, self.columns] + room * (1 - spare))

    def at(
        self, paths: SignalPaths, t: Array, base: Array | None = None, steps: int = FOLLOWING_STEPS
    ) -> tuple[Array, Array]:
        """Return the points ``[path, column]``, and the residuals ``[path, node]`` of their Asimov datasets.

        Args:
            paths: The paths.
            t: The position on each.
            base: ``[path, node]``, the expected data at the origins, if they are known already.
            steps: The most Newton steps by which the nuisance parameters cancel the signal's pull on the null fit.
        """
        parameters, columns = self.likelihood.parameters, self.columns
        base = self.expected(paths.origin) if base is None else base
        points = paths.origin + t[:, None] * paths.direction
        expected = self.expected(points)
        null = self.nulls.index[paths.grid_index]
        pull = self._apply(self._score, null, expected - base)
        lowest, highest = (self._short_of(bound, paths.origin) for bound in (parameters.lower, parameters.upper))
        damping = np.ones(len(paths))
        for _ in range(steps):
            size = np.linalg.norm(pull, axis=1)
            if not len(rows := np.flatnonzero(size > FOLLOWED)):
                break
            trial = points[rows]
            step = self._apply(self._whiten.transpose(0, 2, 1), null[rows], pull[rows])
            trial[:, columns] = np.clip(trial[:, columns] - damping[rows, None] * step, lowest[rows], highest[rows])
            trial_expected = self.expected(trial)
            trial_pull = self._apply(self._score, null[rows], trial_expected - base[rows])
            good = np.linalg.norm(trial_pull, axis=1) < size[rows]
            moved = rows[good]
            points[moved], expected[moved], pull[moved] = trial[good], trial_expected[good], trial_pull[good]
            damping[rows[~good]] *= DAMPING
        return points, self.likelihood.residuals(expected, base)

    def reach(self, paths: SignalPaths, target: Array, steps: int = FOLLOWING_STEPS) -> tuple[Array, Array, Array]:
        """Return t, the points and the residuals where each path has its ``target`` significance, or comes closest.

        The shapes, and ``steps``, are as in `at`.
        """
        what = f"{len(paths):,} signal points x {self.likelihood.size:,} bins"
        advice = "Scan fewer points, or --set a floating mass."
        check_memory(RESIDUAL_BYTES * len(paths) * self.likelihood.size, what, advice)
        t, points = np.empty(len(paths)), np.empty_like(paths.origin)
        residuals, budget = np.empty((len(paths), self.likelihood.size)), min(len(self.likelihood.terms), CHUNK_TERMS)
        for every, window in by_window(self.likelihood, paths.origin):
            asimov = self._within(window, paths.grid_index[every])
            for some in chunks(len(every), window.likelihood.size, CHUNK_PER_TERM * budget):
                rows = every[some]
                t[rows], points[rows], own = asimov._reach(paths[rows], target[rows], steps)
                if asimov is not self:
                    # A residual is the root of its node's volume times a smooth function.
                    own = window.interpolated(np.nan_to_num(own / np.sqrt(window.likelihood.volume)))
                    own *= np.sqrt(self.likelihood.volume)
                residuals[rows] = own
        return t, points, residuals

    def _within(self, window: Window, grid_index: Array) -> "Asimov":
        """The same datasets on the nodes of a window, for these signal points alone."""
        if window.likelihood is self.likelihood:
            return self
        used = np.unique(self.nulls.index[grid_index])
        nulls = Nulls(self.nulls.ensemble, self.nulls.points[used], np.searchsorted(used, self.nulls.index))
        return Asimov.of(window.likelihood, nulls).holding(window.weights(self._held[None] * 1.0)[0] > 0)

    def _at_origins(self, paths: SignalPaths) -> Array:
        """The expected data at the paths' origins. Signal points that share a null share one evaluation."""
        if not np.array_equal(
            paths.origin, self.likelihood.parameters.at_points(self.nulls.ensemble, paths.grid_index)
        ):
            return self.expected(paths.origin)
        _, first, place = np.unique(self.nulls.index[paths.grid_index], return_index=True, return_inverse=True)
        return np.asarray(self.expected(paths.origin[first])[place])

    def _reach(self, paths: SignalPaths, target: Array, steps: int) -> tuple[Array, Array, Array]:
        """Solve Z(t) = target on each path, keeping the last try that is close to it or falls short."""
        base = self._at_origins(paths)
        sign, span = np.sign(paths.far - paths.near), np.abs(paths.far - paths.near)
        t = paths.near.copy()
        points, residuals = self.at(paths, t, base, steps) if t.any() else (paths.origin.copy(), 0 * base)
        near_z = np.linalg.norm(residuals, axis=1)
        bracket, distance = _Bracket(near_z, target), np.minimum(paths.guess * target, span)
        rows = np.flatnonzero((near_z < target) & (span > 0))
        for _ in range(MOST_TRIES):
            if not len(rows):
                break
            trial_t = paths.near[rows] + sign[rows] * distance[rows]
            trial, trial_residuals = self.at(paths[rows], trial_t, base[rows], steps)
            z = np.linalg.norm(trial_residuals, axis=1)
            close = np.abs(z - target[rows]) < CLOSE_Z
            keep = close | (z < target[rows])
            t[rows[keep]], points[rows[keep]], residuals[rows[keep]] = trial_t[keep], trial[keep], trial_residuals[keep]
            distance[rows] = np.minimum(bracket.next_distance(rows, distance[rows], z), span[rows])
            low, high = bracket.low[rows], bracket.high[rows]
            ended = (low >= span[rows]) | (low > CLOSED_BRACKET * high) | (low > ENDLESS * paths.guess[rows])
            rows = rows[~close & ~ended]
        return t, points, np.nan_to_num(residuals)
