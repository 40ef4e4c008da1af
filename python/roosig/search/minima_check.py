"""The proof on each run that fits find the lowest minimum: by Minuit2, and from other starts."""

from dataclasses import replace

import numpy as np

from roosig.basics.arrays import Array
from roosig.fitting.fitter import SAME_NLL, Fitter, restarted
from roosig.fitting.newton import newton
from roosig.fitting.nominal import Nominal
from roosig.fitting.rivals import rival_starts
from roosig.fitting.valleys import along_valley
from roosig.likelihood.batch import Batch
from roosig.likelihood.likelihood import Likelihood
from roosig.search.exact import RatioFits, Search

# Two minima agree if their NLLs do to this, plus this share of q. A lower minimum within that goes unseen.
TOLERANCE, RELATIVE_TOLERANCE = 0.01, 1e-6
# RooFit takes the log of a probability, which underflows beyond this.
UNDERFLOW_Q = 1300
# Other starts put the constrained parameters opposite the fit, and at random with this many widths of scatter.
RESTART_SCATTER = 1.5
# The check's fits from other starts may cost this much in all (see `fit_cost`), and number between these.
RESTART_BUDGET, FEWEST_RESTARTS, MOST_RESTARTS = 3e6, 2, 200
# Templates with folds have many minima and cheap fits, so the observed data get at least so many.
TEMPLATE_RESTARTS = 24
# Each restart that is kept repeats every fit of the run.
MOST_KEPT_RESTARTS = 4
# These trade the time of the check against its chance to find a fault.
# Minuit's refits of one dataset may cost this much, and number at most so many.
MINUIT_BUDGET, MOST_REFITS = 2e6, 120
# Minuit finds its own way from the null's nuisance values, unless a fit costs more than this and would take minutes.
COLD_START_COST = 3e7
# Calling a term, and each function in RooFit's graph, cost as much as so many entries of a density.
TERM_COST, FUNCTION_COST = 10, 15
# With more parameters, a damped step takes longer than the second minimiser.
MOST_DAMPED_PARAMETERS = 300
# Fits are easily trapped if over this share of them have a rival across a kink. It is a third on ATLAS's 1Lbb
# likelihood, where further starts lower p by 2%, and at most a seventh on three models where they do not.
MANY_RIDGES = 0.23


def fit_cost(likelihood: Likelihood) -> int:
    """A rough measure of one Minuit fit, in evaluations of a density. It never depends on a clock."""
    entries = sum(term.observed.size + TERM_COST for term in likelihood.terms)
    return entries * (len(likelihood.parameters.free) + 2) ** 2


def graph_work(likelihood: Likelihood) -> float:
    """How many times dearer an evaluation is than the number of nodes says, as with a formula for each bin."""
    functions = [term.evaluator.functions for term in likelihood.terms if term.spec.channel and not term.family]
    return max(FUNCTION_COST * sum(functions) / likelihood.size, 1)


def _is_plainly_lowest(likelihood: Likelihood, weights: Array, point: Array, moving: Array) -> bool:
    """Whether no damped step improves a tabulated model's fit. That spares the half second of loading its minimiser."""
    is_counted = not (likelihood.event_terms or likelihood.inexact_quantiles)
    if not (likelihood.is_tabulated and is_counted and 0 < len(moving) <= MOST_DAMPED_PARAMETERS):
        return False
    # On a kink every damped step rises. L-BFGS-B gains under 1e-4 from such fits of published likelihoods.
    damped = along_valley(likelihood, weights, point[None], moving)
    return bool(likelihood.nll(weights, point[None])[0] - damped.nll[0] < SAME_NLL)


def _agrees(search: Search, batch: Batch, index: int, fits: RatioFits, cold: Array) -> bool:
    """Whether Minuit confirms the fits of one dataset, with the ``cold`` columns started from the null ensemble."""
    likelihood = search.fitter.likelihood
    parameters, minuit, dataset = likelihood.parameters, search.fitter.minuit, batch.dataset(index)
    scale = search.quick.signal.scale[fits.branch]
    seen: dict[bytes, float] = {}

    def lowest(point: Array, moving: Array, own_scale: Array) -> tuple[float, float]:
        """RooFit's NLL at our minimum, and the lowest that Minuit finds where the rates are valid."""
        ours = minuit.nll(dataset, point)
        if point.tobytes() not in seen and _is_plainly_lowest(likelihood, batch.weights[[index]], point, moving):
            seen[point.tobytes()] = ours
        if point.tobytes() not in seen:
            start = point.copy()
            start[cold] = search.quick.nulls.ensemble[cold]
            theirs = minuit.minimise(dataset, start, moving, own_scale)[0]
            seen[point.tobytes()] = minuit.nll(dataset, theirs) if likelihood.rates(theirs[None]).valid[0] else np.inf
        return ours, seen[point.tobytes()]

    for row, q in enumerate(fits.q):
        if q > UNDERFLOW_Q:
            continue
        null, their_null = lowest(fits.null[row], parameters.nuisances, scale[row])
        best, their_best = lowest(fits.best[row], parameters.free, scale[row])
        tolerance = TOLERANCE + RELATIVE_TOLERANCE * q
        same_q = abs(2 * (null - best) - q) < 2 * tolerance
        if not same_q or their_null < null - tolerance or their_best < best - tolerance:
            return False
    return True


def agrees_with_minuit(search: Search, batch: Batch, datasets: Array, found: RatioFits) -> bool:
    """Refit the datasets' branches: all of a small model's, and the highest and a spread of a large one's.

    ``found`` has the fits of ``batch[datasets]``, and counts datasets as ``datasets`` does.
    """
    likelihood = search.fitter.likelihood
    if search.fitter.always_minuit:
        return True
    cost = fit_cost(likelihood)
    count = int(np.clip(MINUIT_BUDGET / (cost * graph_work(likelihood)), 1, MOST_REFITS))
    # A template model has many minima. Finding those is for the restarts, and no reason to change the minimiser.
    is_cold = cost < COLD_START_COST and not likelihood.is_tabulated
    cold = likelihood.parameters.background if is_cold else np.zeros(0, int)
    for place, index in enumerate(datasets):
        own = found[found.dataset == place]
        # Minuit may leave a branch for a better one, so only the best at each signal point is compared.
        own = own.winners(search.quick.grid_index[own.branch])
        rows = np.argsort(-own.q)[np.unique(np.linspace(0, len(own.q) - 1, count).astype(int))]
        if not _agrees(search, batch, index, own[rows[own.converged[rows]]], cold):
            return False
    return True


def with_ridges(fitter: Fitter, batch: Batch, found: RatioFits) -> Fitter:
    """The fitter, having seen whether the null fits of these toys often end beside a ridge."""
    likelihood = fitter.likelihood
    if not (likelihood.has_templates and fitter.folds) or fitter.is_easily_trapped or not fitter.is_on_nodes:
        return fitter
    rows = rival_starts(likelihood, {}, batch.weights[found.dataset], found.null, likelihood.parameters.nuisances)[0]
    return replace(fitter, meets_ridges=len(np.unique(rows)) > MANY_RIDGES * len(found))


def _gains(likelihood: Likelihood, weights: Array, points: Array, restarts: Array, moving: Array) -> Array:
    """By how much a restart lowers the NLL of each fit that has ended at these points."""
    nll, starts = likelihood.nll(weights, points), restarted(points, restarts, moving)
    fits = newton(likelihood, weights, starts, moving, likelihood.parameters.scale)
    return np.asarray(np.nan_to_num(nll - fits.nll, neginf=0, posinf=0).clip(0) * fits.converged)


def with_needed_restarts(fitter: Fitter, nominal: Nominal, batch: Batch, datasets: Array, found: RatioFits) -> Fitter:
    """Repeat some fits from starts that the search never uses. Keep those starts that reach a lower minimum.

    Return the same fitter if there are none. ``found.dataset`` counts as ``datasets`` does.
    """
    likelihood, parameters, columns = fitter.likelihood, fitter.likelihood.parameters, nominal.columns
    found = found[found.converged & (found.q < UNDERFLOW_Q)]
    is_inexact = likelihood.inexact_terms or likelihood.inexact_quantiles
    if not len(columns) or not len(found) or is_inexact or len(fitter.restarts) >= MOST_KEPT_RESTARTS:
        return fitter
    count = int(np.clip(RESTART_BUDGET / fit_cost(likelihood), FEWEST_RESTARTS, MOST_RESTARTS))
    if likelihood.is_tabulated and len(datasets) == 1 and fitter.folds:
        count = max(count, TEMPLATE_RESTARTS)
    rng = np.random.default_rng(0)
    every, found = found, found[np.resize(np.argsort(-found.q, kind="stable"), count)]
    weights, gains, restarts = batch.weights[datasets[found.dataset]], [], []
    for points, moving in ((found.null, parameters.nuisances), (found.best, parameters.free)):
        pulls = rng.normal(0, RESTART_SCATTER, (count, len(columns)))
        pulls[0] = -nominal.pulls(points[0])
        values, restart = nominal.point[columns] + pulls * nominal.widths, np.full(points.shape, np.nan)
        restart[:, columns] = np.clip(values, parameters.lower[columns], parameters.upper[columns])
        restarts.append(restart)
        gains.append(_gains(likelihood, weights, points, restart, moving))
    gain = np.concatenate(gains)
    if gain.max() <= TOLERANCE:
        return fitter
    kept = np.concatenate(restarts)[gain.argmax()]
    if likelihood.is_tabulated and len(datasets) > 1:
        # Among a hundred parameters, a start that helps one toy seldom helps another. p changes by the mean gain.
        weights = batch.weights[datasets[every.dataset]]
        sides = ((every.null, parameters.nuisances), (every.best, parameters.free))
        if max(_gains(likelihood, weights, points, kept, moving).mean() for points, moving in sides) <= TOLERANCE:
            return fitter
    return replace(fitter, restarts=(*fitter.restarts, kept))
