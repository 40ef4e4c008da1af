"""Bounded, damped Newton steps for many datasets at once.

With the gradient g and the Hessian H of the NLL, the step s = -H⁻¹g promises a fall of gᵀH⁻¹g / 2, which is Minuit's
estimated distance to the minimum (EDM). A line search shortens the step until the NLL does fall.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from roosig.basics.arrays import Array, Rows, chunks
from roosig.fitting import effort
from roosig.fitting.low_rank import LowRank, suits_low_rank
from roosig.fitting.quadratic import Quadratic, learn_curvature
from roosig.likelihood.barlow_beeston import BinProfile
from roosig.likelihood.bins import BinTerm
from roosig.likelihood.derivatives import Derivatives
from roosig.likelihood.likelihood import Likelihood

# These decide when a fit has converged, so they bound the error of q. Larger ones could bias p.
# The EDM is below SETTLED, or it is below NEARLY and the step delivers it to within the share AS_PROMISED.
SETTLED, NEARLY, AS_PROMISED = 2e-6, 2e-3, 0.2
# Steps in the space of the bins know the rates' second derivatives, so their EDM can be trusted sooner.
SETTLED_IN_BINS = 1e-4
# No step lowers the NLL, and the EDM is below this share of NEARLY, which rounding can hide.
HIDDEN_SHARE = 0.25

# The rest only cost time, since a fit that gives up is marked as not converged, and is tried again.
# A fit gives up after so many steps, shortenings of one step, or full steps that meet a negative rate.
MAX_STEPS, MAX_SHRINKS, MAX_COLLISIONS = 50, 14, 4
# Where damped steps can take over, a fit also gives up after so many steps that had to shrink to below this share.
MAX_STALLS, STALLED = 3, 0.1
# The Hessian is computed afresh up to this iteration, and then once in so many. Between those it is only updated.
FRESH_STEPS, REFRESH_EVERY = 4, 12
# With no curvature to go by, a step must still end: at so many standard deviations, times GROWTH in each iteration.
LONGEST_STEP, GROWTH = 100, 3.0
# Armijo's condition: a step is taken if the NLL falls by this share of what its slope predicts.
SUFFICIENT_FALL = 0.05
# A refused step shrinks to a share of its length in this range.
SHRINK_RANGE = (0.2, 0.5)
# In a template model, a step is refused if it takes a rate below this share of both what it was and its count. A step
# that gains elsewhere can put a gamma on its bound, and each later step would then only double it.
COLLAPSED = 0.1
# A fit that has to beat another gives up if this multiple of its EDM would not get it there.
HOPE = 3.0
# It has come back to the other's minimum if it is within so many standard deviations of that, and within this share of
# the distance at which it started. On published likelihoods, stopping there saves a fifth of all steps.
SAME_PLACE, RETURNED = 0.6, 0.25
# Elements of the work arrays. Small chunks stay in the cache; many terms need large ones to repay their calls.
CHUNK, CHUNK_PER_TERM = 2e5, 1e4


@dataclass(frozen=True, eq=False)
class Fits(Rows):
    """One row for each fit, with ``points[fit, column]``. ``blocked`` marks the fits that met a negative rate."""

    points: Array
    nll: Array
    converged: Array
    blocked: Array

    @classmethod
    def unfitted(cls, points: Array) -> "Fits":
        converged, blocked = np.zeros((2, len(points)), bool)
        return cls(points.copy(), np.full(len(points), np.inf), converged, blocked)

    def improve(self, rows: Array, others: "Fits") -> Array:
        """Take the lowest of the other fits of each row, where that is lower. Return the rows that gained by it."""
        order = np.lexsort((others.nll, rows))
        order = order[np.diff(rows[order], prepend=-1) != 0]
        gain = self.nll[rows[order]] - others.nll[order]
        # A fit that has converged does not give way to one that has not, for a mere rounding error.
        better = order[gain > np.where(others.converged[order], 0, NEARLY)]
        self[rows[better]] = others[better]
        return np.asarray(rows[order][gain > NEARLY])


def newton(
    likelihood: Likelihood,
    weights: Array,
    start: Array,
    moving: Array,
    scale: Array,
    patient: bool = False,
    to_beat: Array | float = np.inf,
    steps: int = MAX_STEPS,
    known: Array | None = None,
    least_fall: float = 0.0,
) -> Fits:
    """Minimise the NLL of each dataset.

    Args:
        likelihood: The model.
        weights: ``[dataset, node]``, the data.
        start: ``[dataset, column]``, the values of all parameters.
        moving: The columns that float.
        scale: The rough standard deviation of each free parameter, for all datasets or for each.
        patient: Whether a fit goes on even if it keeps meeting negative rates.
        to_beat: A fit gives up once it is plain that it will end above this NLL.
        steps: The most that a fit takes.
        known: ``[dataset, column]``, the minimum that has that NLL. A fit also gives up once it has come back to it.
        least_fall: It also stops after a step that promised less than this.
    """
    parameters, per_bin = likelihood.parameters, likelihood.per_bin
    to_beat, scale = np.broadcast_to(to_beat, len(start)), np.broadcast_to(scale, (len(start), len(parameters.free)))
    fits, every = Fits.unfitted(start), Derivatives(likelihood, moving)

    def descend(derivatives: Derivatives, kind: Any, rows: Array) -> None:
        largest = max((own.term.size * len(own.places) for own in derivatives.terms), default=0)
        elements = largest + len(moving) * (1 if kind is _LowRankSteps else derivatives.wide)
        for piece in chunks(len(rows), elements, CHUNK + CHUNK_PER_TERM * len(likelihood.terms)):
            own = rows[piece]
            descent = _Descent(derivatives, weights[own], fits.points[own], scale[own])
            home = None if known is None else known[own]
            stepper = kind(len(own), derivatives.wide, patient)
            fits[own] = descent.run(stepper, steps, patient, to_beat[own], home, least_fall)

    rows = np.arange(len(start))
    if suits_low_rank(every):
        descend(every, _LowRankSteps, rows)
        return fits
    if len(separable := per_bin.separable[np.isin(per_bin.separable, moving)]):
        descend(
            Derivatives(likelihood, np.r_[moving[~np.isin(moving, separable)], separable], len(separable)),
            _DenseSteps,
            rows,
        )
        # Profiling ignores a bound that a step runs into, so fits that failed go on without it.
        rows = rows[~fits.converged & (patient | ~fits.blocked) & ~(fits.nll > to_beat) & (steps == MAX_STEPS)]
    descend(every, _DenseSteps, rows)
    return fits


class _DenseSteps:
    """Steps by each fit's Hessian ``[dataset, parameter, parameter]``, corrected by what its last step has shown."""

    expand = staticmethod(Quadratic.at)

    def __init__(self, datasets: int, parameters: int, patient: bool) -> None:
        self._step, self._gradient, self._predicted_change = np.zeros((3, datasets, parameters))
        self._learned, self._patient = np.empty((datasets, parameters, parameters)), patient
        self._uncorrected, self.settled = self._learned, SETTLED

    def step(self, rows: Array, model: Quadratic, iteration: int, below: Array, above: Array) -> tuple[Array, Array]:
        """Return the step and the EDM, after a BFGS update of the Hessian."""
        hessian = model.hessian
        if iteration > FRESH_STEPS and iteration % REFRESH_EVERY and not self._patient:
            # The squared slopes have proved a poor guide here, so keep what the steps have taught.
            hessian = self._learned[rows]
            self._predict(rows, hessian)
        self._uncorrected = hessian
        if iteration > 1:
            change = model.profiled - self._gradient[rows]
            hessian = learn_curvature(hessian, self._step[rows], change, self._predicted_change[rows])
        if iteration >= FRESH_STEPS:
            self._learned[rows] = hessian
        return model.step(hessian, below, above)

    def record(self, rows: Array, step: Array, model: Quadratic) -> None:
        """Keep the step that was taken, and the gradient at its start."""
        self._step[rows], self._gradient[rows] = step[:, : self._step.shape[1]], model.profiled
        self._predict(rows, self._uncorrected)

    def _predict(self, rows: Array, hessian: Array) -> None:
        """The change of the gradient over the last step, Δg = H s."""
        self._predicted_change[rows] = (hessian @ self._step[rows, :, None])[..., 0]


class _LowRankSteps:
    """Steps in the space of the bins, which need no memory of earlier ones."""

    expand = staticmethod(LowRank.at)

    def __init__(self, *_: object) -> None:
        self.settled = SETTLED_IN_BINS

    def step(self, rows: Array, model: LowRank, iteration: int, below: Array, above: Array) -> tuple[Array, Array]:
        return model.step(below, above)

    def record(self, *_: object) -> None:
        pass


class _Descent:
    """Some fits under way. In each method, ``rows`` are the datasets whose fits are still moving."""

    def __init__(self, derivatives: Derivatives, weights: Array, points: Array, scale: Array) -> None:
        self.derivatives, self.weights, self.points, self.scale = derivatives, weights, points, scale
        self.likelihood, self.moving = likelihood, moving = derivatives.likelihood, derivatives.moving
        self.lower, self.upper = likelihood.parameters.lower[moving], likelihood.parameters.upper[moving]
        points[:, moving] = np.clip(points[:, moving], self.lower, self.upper)
        self.profile, self._data = BinProfile(likelihood, moving), weights
        if self.profile:
            self.weights = weights + self.profile.added
            self.profile.settle(self.weights, points)
        self.rates = likelihood.rates(points)
        self.nll = likelihood.nll(self.weights, points, self.rates)
        self.converged = np.isfinite(self.nll) & (not len(moving))
        self.collisions, self.stalls = np.zeros((2, len(points)), int)
        # Damped steps cannot fit events, and tabulated channels have kinks, which shorten steps without any valley.
        self.may_stall = all(type(own.term) is BinTerm for own in derivatives.terms)
        self._guarded = np.flatnonzero(likelihood.is_counted & likelihood.has_templates)
        self._counts = weights[:, self._guarded] / likelihood.volume[self._guarded]

    def run(self, steps: Any, most: int, patient: bool, to_beat: Array, known: Array | None, least_fall: float) -> Fits:
        """``steps`` are `_DenseSteps` or `_LowRankSteps`."""
        moving = self.moving
        rows = np.flatnonzero(np.isfinite(self.nll) & ~self.converged)
        effort.spend(effort.START * len(self.points))
        if known is not None:
            near = np.minimum(SAME_PLACE, RETURNED * self._distance(slice(None), known))
        for iteration in range(most):
            if not len(rows):
                break
            effort.spend(len(rows))
            model = steps.expand(
                self.derivatives, self.weights[rows], self.points[rows], self.rates[rows], self.scale[rows]
            )
            if not (sound := model.is_finite).all():
                rows, model = rows[sound], model[sound]
            here = self.points[rows][:, moving]
            try:
                step, promised = steps.step(rows, model, iteration, self.lower - here, self.upper - here)
            except np.linalg.LinAlgError:
                break
            longest = np.abs(step / self.scale[rows][:, moving]).max(axis=1, initial=0, keepdims=True)
            step /= np.maximum(longest / (LONGEST_STEP * GROWTH**iteration), 1)
            self.converged[rows] = np.abs(promised) < steps.settled
            # Beyond a kink, the NLL falls less than its gradient says.
            slope = np.maximum((model.gradient * step).sum(axis=1), -2 * np.abs(promised))
            moved = self._line_search(rows, here, step, slope, promised)
            # Where no step lowers the NLL, rounding hides the little that is left, or one parameter sits on a kink.
            is_hidden, on_kink = np.abs(promised) < NEARLY * HIDDEN_SHARE, (len(moving) == 1) & (promised > 0)
            self.converged[rows] |= ~moved & (is_hidden | on_kink)
            steps.record(rows, self.points[rows][:, moving] - here, model)
            moved &= (self.nll[rows] - HOPE * np.abs(promised) < to_beat[rows]) & (np.abs(promised) >= least_fall)
            if known is not None:
                moved &= (self._distance(rows, known) > near[rows]) | (self.nll[rows] < to_beat[rows])
            is_hopeful = (self.collisions[rows] < MAX_COLLISIONS) & (self.stalls[rows] < MAX_STALLS)
            rows = rows[moved & ~self.converged[rows] & (patient | is_hopeful)]
        nll = self.likelihood.nll(self._data, self.points, self.rates) if self.profile else self.nll
        return Fits(self.points, nll, self.converged, self.collisions > 0)

    def _distance(self, rows: Array | slice, others: Array) -> Array:
        """In standard deviations. Small moves of many parameters can add up to a large one, so all of them count."""
        apart = (self.points[rows] - others[rows])[:, self.moving] / self.scale[rows][:, self.moving]
        return np.asarray(np.linalg.norm(apart, axis=1))

    def _line_search(self, rows: Array, here: Array, step: Array, slope: Array, promised: Array) -> Array:
        """Move to ``here + length * step``, with the first length at which the NLL falls enough. Return which moved.

        ``here`` and ``step`` are ``[row, moving parameter]``. The ``slope``, gᵀs, and the EDM are ``[row]``.
        """
        length, moved = np.ones(len(rows)), np.zeros(len(rows), bool)
        trying = np.flatnonzero(~self.converged[rows] & (slope < 0))
        for attempt in range(MAX_SHRINKS):
            if not len(trying):
                break
            datasets = rows[trying]
            trial = self.points[datasets]
            trial[:, self.moving] = np.clip(here[trying] + length[trying, None] * step[trying], self.lower, self.upper)
            if self.profile:
                self.profile.settle(self.weights[datasets], trial)
            rates = self.likelihood.rates(trial)
            nll = self.likelihood.nll(self.weights[datasets], trial, rates)
            fall, linear = self.nll[datasets] - nll, -length[trying] * slope[trying]
            if len(bins := self._guarded):
                before = np.minimum(self.rates.nodes[datasets[:, None], bins], self._counts[datasets])
                fall[(rates.nodes[:, bins] < COLLAPSED * before).any(axis=1) & (fall > 0)] = 0
            good = fall > SUFFICIENT_FALL * linear
            if not attempt:
                self.collisions[datasets] += np.isinf(nll)
                delivers = np.abs(fall / promised[trying] - 1) < AS_PROMISED
                self.converged[datasets] = (promised[trying] < NEARLY) & delivers
            taken = datasets[good]
            self.points[taken], self.nll[taken], self.rates[taken] = trial[good], nll[good], rates[good]
            moved[trying[good]] = True
            # The minimum of the parabola that has the NLL and slope of the start, and the NLL of the trial.
            length[trying[~good]] *= np.clip(linear / (2 * (linear - fall)), *SHRINK_RANGE)[~good]
            trying = trying[~good]
        self.stalls[rows] += self.may_stall & (length < STALLED)
        return moved
