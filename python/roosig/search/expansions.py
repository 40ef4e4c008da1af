"""Quadratic models of the NLL about fixed points, whose scores are linear in the data.

With rates ν at the nodes and data n, the score is U = Σ n ∂log ν - ∂(total), and the Fisher information is I = L Lᵀ.
The whitened score u = L⁻¹U has unit variance. One Newton step, L⁻ᵀu, lowers 2 NLL by |u|².
"""

import numpy as np

from roosig.basics.arrays import Array, as_run, chunks
from roosig.basics.errors import InputError
from roosig.basics.memory import check_memory
from roosig.likelihood.batch import Batch
from roosig.likelihood.derivatives import STEP, Derivatives
from roosig.likelihood.information import information, inverse_root
from roosig.likelihood.likelihood import Likelihood, Rates
from roosig.likelihood.windows import Window, by_window
from roosig.search.projections import (
    HUGE,
    LARGEST_SCORE,
    LOG_RATIO,
    SCORES,
    SIGNAL_SCORE,
    ByTerm,
    Dense,
    Matrix,
    Part,
    TermSlopes,
    elements,
    is_by_term,
)

# The entries of a score or a step: the NUISANCES, and then the one ALONG the signal's direction.
NUISANCES, ALONG = slice(None, -1), -1

# Larger expansions are refused: this many take 6 GB.
MAX_ELEMENTS = 1_500_000_000
# Measured for each point and bin: the residuals of its Asimov dataset, and the work arrays of the fits there.
WORK_BYTES = 50
# A step that shifts the signal by more than this share of the way to the next start is left to that start: it loses so
# much q for each whole way. This only ranks the starts, and the pilot sets the margin that makes up for any error.
OWN_CELL, STRAY_COST = 0.6, 15.0
# A strength's scale at a point is at least this share of its usual one, so that derivatives rise above rounding.
LEAST_SCALE = 1e-4
# It keeps divisors within single precision.
TINY = 1e-30
# Elements of the work arrays: of the expansion for each term, up to so many terms; and of the steps.
CHUNK_PER_TERM, CHUNK_TERMS, STEPS_CHUNK = 2e5, 50, 4e6


def check_size(likelihood: Likelihood, points: int) -> None:
    """Refuse expansions about so many points. It costs nothing, so call it before the search for those points."""
    parameters = len(likelihood.parameters.background) + 1
    what = f"{points:,} signal points x {parameters:,} parameters x {likelihood.size:,} bins"
    advice = "Scan fewer points, or use fewer bins."
    if points * (elements(likelihood) - likelihood.size) > MAX_ELEMENTS:
        raise InputError(f"{what} is over the limit of {MAX_ELEMENTS:,}. {advice}")
    # The projection and `Expansions.whiten`, in single precision.
    each = 4 * (elements(likelihood) + parameters**2) + WORK_BYTES * likelihood.size
    check_memory(points * each, what, advice)


def gains(projected: Array) -> Array:
    """Return ``[dataset, point]``: twice the fall of the NLL from the reference, after one step from each point."""
    scores = projected[:, SCORES]
    return np.asarray(2 * projected[:, LOG_RATIO] + np.einsum("ipa,ipa->ia", scores, scores))


def _strength_scales(likelihood: Likelihood, information: Array) -> Array:
    """Return ``[point, strength]``: σ = 1 / √I with all else fixed."""
    parameters, columns = likelihood.parameters, likelihood.parameters.strengths
    usual = parameters.scale[columns]
    scales = np.where(information > 0, information**-0.5, usual)
    return np.asarray(scales.clip(LEAST_SCALE * usual, (parameters.upper - parameters.lower)[columns]))


def _slopes(derivatives: Derivatives, points: Array, rates: Rates, by_term: bool) -> tuple[list[TermSlopes], Array]:
    """The slopes by the moving columns, for each term or as one, and the Asimov score."""
    if not by_term:
        slopes, score = derivatives.jacobian(points, rates)
        return [TermSlopes(np.arange(slopes.shape[1]), slice(None), slopes)], score
    (found, score), terms = derivatives.by_term(points, rates), []
    for places, nodes, slopes in found:
        if isinstance(nodes, slice) or nodes.ndim == 1:
            terms.append(TermSlopes(places, nodes, slopes))
        else:
            spread = slopes[:, :, None] * np.eye(len(places))[..., None]
            terms.append(TermSlopes(places, nodes.ravel(), spread.reshape(len(points), len(places), nodes.size)))
    return terms, score


def _along_direction(term: TermSlopes, direction: Array, along: int) -> TermSlopes:
    """The strengths, which start at the place ``along``, become one parameter along ``direction[point, strength]``."""
    others, strengths = np.flatnonzero(term.scores < along), np.flatnonzero(term.scores >= along)
    signal = direction[:, None, term.scores[strengths] - along] @ term.slopes[:, strengths]
    slopes = np.concatenate([term.slopes[:, as_run(others)], signal], axis=1)
    return TermSlopes(np.r_[term.scores[others], along], term.nodes, slopes)


class Expansions:
    """Quadratic models of the NLL about some points, in the background parameters and one direction.

    The projection of a dataset is linear in it. It holds the whitened scores at each point, and the log of that point's
    likelihood ratio to the reference.

    Attributes:
        reference: A point of the null.
        points: ``[point, column]``.
        directions: ``[point, column]``, in which the signal grows. Zero at a null. One along which the standard
            deviation is above ``largest_sigma`` is taken to have no effect.
        columns: The nuisance parameters that a step moves.
        offset: ``[row, point]``, the projection of the data that the reference expects.
        matrix: What other data add to that.
        whiten: ``[point, score, parameter]``, L⁻¹.
        scale: ``[point, free parameter]``, rough standard deviations for a fit from there.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        reference: Array,
        points: Array,
        directions: Array | None = None,
        largest_sigma: float = np.inf,
    ) -> None:
        parameters, self.likelihood, self.reference, self.points = likelihood.parameters, likelihood, reference, points
        # A branch holds its shape parameters; a null, which has no direction, profiles them too.
        self.columns = parameters.nuisances if directions is None else parameters.background
        self.directions = np.zeros_like(points) if directions is None else directions
        count = len(self.columns) + 1
        check_size(likelihood, len(points))
        self.offset = np.empty((count + 1, len(points)), np.float32)
        self.whiten = np.empty((len(points), count, count), np.float32)
        self.scale = np.tile(parameters.scale, (len(points), 1))
        windows = by_window(likelihood, points)
        self.matrix = Matrix([self._expand(window, rows, largest_sigma) for rows, window in windows], likelihood.size)

    def _expand(self, window: Window, every: Array, largest_sigma: float) -> Part:
        """Fill in the attributes at the points of one window."""
        likelihood, along, strengths = window.likelihood, len(self.columns), window.likelihood.parameters.strengths
        origin, by_term = likelihood.rates(self.reference[None]), is_by_term(likelihood)
        centre, derivatives = likelihood.expected(origin)[0], Derivatives(likelihood, np.r_[self.columns, strengths])
        projection = (ByTerm if by_term else Dense)(len(every), along + 1, likelihood.size)
        for some in chunks(len(every), elements(likelihood), CHUNK_PER_TERM * min(len(likelihood.terms), CHUNK_TERMS)):
            rows = every[some]
            rates, direction = likelihood.rates(self.points[rows]), self.directions[rows][:, strengths]
            terms, score = _slopes(derivatives, self.points[rows], rates, by_term)
            variance, change = likelihood.variance(rates), centre - likelihood.expected(rates)
            fisher, alone = np.zeros((len(rows), along + 1, along + 1)), np.zeros(direction.shape)
            for place, (scores, nodes, slopes) in enumerate(terms):
                score[:, scores] += (slopes @ change[:, nodes, None])[..., 0]
                own = np.flatnonzero(scores >= along)
                alone[:, scores[own] - along] += np.einsum("ipk,ik->ip", slopes[:, own] ** 2, variance[:, nodes])
                terms[place] = scores, _, slopes = _along_direction(terms[place], direction, along)
                fisher[:, scores[:, None], scores] += information(slopes, variance[:, nodes])
            score, whiten = np.c_[score[:, :along], (direction * score[:, along:]).sum(axis=1)], inverse_root(fisher)
            whiten[whiten[:, ALONG, ALONG] > largest_sigma, ALONG] = 0
            ratios = np.log(rates.nodes / origin.nodes)
            projection.fill(some, whiten, terms, ratios)
            value = ratios @ centre - (rates.totals - origin.totals).sum(axis=1)
            self.offset[SCORES, rows] = np.clip((whiten @ score[..., None])[..., 0].T, -LARGEST_SCORE, LARGEST_SCORE)
            self.offset[LOG_RATIO, rows] = np.nan_to_num(value, nan=-HUGE)
            self.whiten[rows] = np.clip(whiten, -HUGE, HUGE)
            self.scale[rows[:, None], strengths] = _strength_scales(likelihood, alone)
        return Part(every, window, centre, projection)

    @property
    def signal_sigma(self) -> Array:
        """Return ``[point]``: the profiled standard deviation along the direction, or 0 if that has no effect."""
        return self.whiten[:, ALONG, ALONG]

    def project(self, weights: Array, which: Array | slice = slice(None)) -> Array:
        """Return ``[dataset, row, point]`` for the data ``weights[dataset, node]``, at the points ``which``."""
        projected = self.matrix.at_every(weights, which)
        projected += self.offset[:, which]
        return projected

    def stray_cost(self, projected: Array, duals: Array, which: Array | slice = slice(None)) -> Array | float:
        """The q that each step loses for shifting the signal nearly to the next start, by ``duals @ step``."""
        cost: Array | float = 0.0
        for dual in duals[:, self.columns].astype(np.float32):
            strayed = np.abs(np.einsum("ipa,ap->ia", projected[:, SCORES], self.whiten[which][..., NUISANCES] @ dual))
            cost = cost + STRAY_COST * np.maximum(strayed - OWN_CELL, 0)
        return cost

    def project_events(self, batch: Batch, datasets: Array, which: Array) -> Array:
        """As `project`, from the events of ``batch[datasets]``, where nodes cannot stand in for those."""
        whiten, strengths = self.whiten[which].astype(float), self.likelihood.parameters.strengths
        steps = STEP * np.c_[self.scale[which][:, self.columns], np.abs(whiten[:, ALONG, ALONG]) + TINY]
        # One probe for each row of the projection: a step in each parameter, and then the point itself.
        probes = np.repeat(self.points[which][:, None], steps.shape[1] + 1, axis=1)
        probes[:, np.arange(len(self.columns)), self.columns] += steps[:, NUISANCES]
        probes[:, SIGNAL_SCORE, strengths] += steps[:, ALONG, None] * self.directions[which][:, strengths]
        errors = self.likelihood.log_ratio_errors(batch, datasets, np.concatenate([self.reference[None], *probes]))
        errors = errors.reshape(len(datasets), len(which), -1)
        differences = (errors[..., SCORES] - errors[..., LOG_RATIO, None]) / steps
        errors[..., SCORES] = np.einsum("apq,iaq->iap", whiten, differences)
        correction = np.nan_to_num(errors).clip(-LARGEST_SCORE, LARGEST_SCORE).transpose(0, 2, 1)
        return np.asarray(self.project(batch.weights[datasets], which) + correction)

    def starts(self, weights: Array, datasets: Array, which: Array, limits: tuple[Array, Array]) -> Array:
        """Return ``[fit, column]``: where one Newton step leads.

        Args:
            weights: ``[dataset, node]``, the data.
            datasets: The dataset of each fit.
            which: The point from which each fit steps.
            limits: The lowest and the highest signal score that each point's path has room for.
        """
        points = self.points[which]
        for rows in chunks(len(which), self.matrix.size / len(self.points), STEPS_CHUNK):
            own = which[rows]
            score = self.matrix.at_own(weights[datasets[rows]], own) + self.offset[SCORES, own].T
            score[:, ALONG] = np.clip(score[:, ALONG], limits[0][own], limits[1][own])
            step = np.nan_to_num((score[:, None] @ self.whiten[own])[:, 0])
            points[rows, self.columns] += step[:, NUISANCES]
            points[rows] += step[:, ALONG, None] * self.directions[own]
        return points
