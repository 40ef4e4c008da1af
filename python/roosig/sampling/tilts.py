"""Components at the likeliest data of a tail, where no Asimov dataset of the signal model lies.

Where a statistic has the slopes ``s`` in the data, the likeliest way to raise it multiplies the
null's rates by ``exp(λ s)``. Taking the slopes there and tilting again converges on those data.
This is exponential tilting (Siegmund, Ann. Statist. 4 (1976) 673).
"""

from dataclasses import replace

import numpy as np
import scipy

from roosig.basics.arrays import Array
from roosig.fitting.newton import newton
from roosig.likelihood.batch import Batch
from roosig.likelihood.constraints import SIDES, LinearGaussian
from roosig.likelihood.likelihood import Likelihood, Rates
from roosig.likelihood.terms import TINY, Term
from roosig.likelihood.windows import by_window
from roosig.model.parameters import Parameters
from roosig.sampling.components import Components
from roosig.sampling.mixture import Mixture
from roosig.sampling.proposal import LEAST_SHARE, NEGLIGIBLE, Z_TOLERANCE
from roosig.search.asimov import Asimov
from roosig.search.exact import RatioFits, Search
from roosig.search.paths import cover
from roosig.search.shifts import Shifts

# These numbers choose the mixture. They change how many toys a precision takes, and do not bias p.
# λ times the largest slope is sought between these, by so many bisections of its log. exp() of the second is finite.
LEAST_EXPONENT, LARGEST_EXPONENT, BISECTIONS = 1e-7, 200.0, 20
# The tilts that are tried where a fit ends on a bound, and where the null has a second minimum.
BOUND_STEPS, FOLD_STEPS = 6, 6
# Data whose significance is this close to the threshold lie on the edge of the tail.
EDGE_WIDTH = 0.5
# Expected data are fitted at every branch that ranks within the top level over this of the best.
LEVEL_OVER_MARGIN = 10
# Where that takes more fits than this, as for many signals that look alike, the folds are left to the learning.
MOST_FOLD_FITS = 5000
# Shifts are drawn a little wider than the √2 standard deviations by which they scatter in the tail.
SHIFT_SCATTER = 1.8
# The shifted components for each standard deviation of the data that they span, within these counts.
COMPONENTS_FOR_EACH_SIGMA, FEWEST_SHIFTED, MOST_SHIFTED = 48, 40, 800
UNSHIFTED_SHARE = 0.15
# What components keep of their shares when those are levelled.
UNLEVELLED_SHARE = 0.2
# A component of unbinned events needs a ceiling of its own, so there are this many times fewer.
EVENT_COMPONENT_COST = 4
# A component whose Asimov data fall short of the significance by this much has met another minimum.
SHORTFALL = 0.25
# No component that was moved gets less than this share of what the likeliest gets.
RAREST = 0.03


def tilted_rates(asimov: Asimov, exponent: Array) -> Rates:
    """The rates r_0 exp(exponent), as ``[component, node]``. A term that is not extended is normalised again."""
    likelihood = asimov.likelihood
    nodes = asimov.null_rates.nodes * np.exp(np.clip(exponent, -LARGEST_EXPONENT, LARGEST_EXPONENT))
    for place, term in likelihood.event_terms:
        if term.draws is not None:
            nodes[:, likelihood.slices[place]] /= (nodes[:, likelihood.slices[place]] @ term.volume)[:, None]
    return Rates(nodes, np.zeros((len(nodes), len(likelihood.terms))))


def _exponents_reaching(asimov: Asimov, slopes: Array, needed: Array) -> Array:
    """Solve Σ_k s_k n_k(λ) = needed for λ, where n(λ) are the data expected at the rates r_0 exp(λ s). Return λ s."""
    unit = slopes / (np.abs(slopes).max(axis=1, keepdims=True) + TINY)
    low, high = np.full((len(slopes), 1), LEAST_EXPONENT), np.full((len(slopes), 1), LARGEST_EXPONENT)
    for _ in range(BISECTIONS):
        middle = np.sqrt(low * high)
        data = asimov.likelihood.expected(tilted_rates(asimov, middle * unit))
        short = (np.einsum("ik,ik->i", slopes, data) < needed)[:, None]
        low, high = np.where(short, middle, low), np.where(short, high, middle)
    return np.asarray(high * unit)


def _is_free(term: Term) -> bool:
    """Whether NumPy draws a term, so that a component may give it any mean."""
    return term.is_counted or isinstance(term, LinearGaussian)


def _generating_points(likelihood: Likelihood, rates: Rates, start: Array, is_channel: bool) -> Array:
    """The points at which the channels that RooFit generates, or else its constraints, best fit these rates."""
    chosen = [not _is_free(term) and bool(term.spec.channel) == is_channel for term in likelihood.terms]
    if not any(chosen):
        return start
    parameters = likelihood.parameters
    terms = [term for term, is_chosen in zip(likelihood.terms, chosen, strict=True) if is_chosen]
    unbounded = likelihood.with_statistic(parameters.statistic.unbounded()).with_terms(terms)
    data = likelihood.expected(rates)[:, likelihood.mask(chosen)]
    return newton(unbounded, data, start, parameters.free, parameters.scale).points


def _slopes_of_q(likelihood: Likelihood, best: Array, null: Array) -> Array:
    """∂q / ∂n_k = 2 ln [r_k(best) / r_k(null)], as ``[dataset, node]``. At a minimum, a fit's own shift drops out."""
    return np.asarray(2 * np.log(likelihood.rates(best).nodes / likelihood.rates(null).nodes))


def tilted(asimov: Asimov, slopes: Array, needed: Array, start: Array) -> Components:
    """The nearest distributions to the null whose expected data n have Σ_k s_k n_k = needed.

    Args:
        asimov: The Asimov datasets of the model.
        slopes: s, as ``[component, node]``.
        needed: ``[component]``.
        start: As for `with_exponents`.
    """
    return with_exponents(asimov, _exponents_reaching(asimov, slopes, needed), start)


def with_exponents(asimov: Asimov, exponents: Array, start: Array) -> Components:
    """Components as near to the rates r_0 exp(exponent) as can be drawn from.

    Counts and simple Gaussians can have any mean. But RooFit generates only the model, so its terms take the point
    that fits their tilt best, and discarding events panel by panel does the rest.

    Args:
        asimov: The Asimov datasets of the model.
        exponents: ``[component, node]``.
        start: ``[component, column]``: where the fits to the tilt start.
    """
    likelihood, rates = asimov.likelihood, tilted_rates(asimov, exponents)
    points = _generating_points(likelihood, rates, start, is_channel=True)
    auxiliary = _generating_points(likelihood, rates, start, is_channel=False)
    components = Components.at(likelihood, points, auxiliary)
    for place, term in likelihood.event_terms:
        if term.is_exact:
            rows = likelihood.slices[place]
            model = components.nodes[:, rows], components.totals[:, place]
            components.nodes[:, rows], components.totals[:, place] = term.tilted(*model, rates.nodes[:, rows])
    gaussians = likelihood.mask([isinstance(term, LinearGaussian) for term in likelihood.terms])
    pulls = np.diff(np.log(rates.nodes[:, gaussians]), axis=1)[:, ::2, None] / -2
    components.nodes[:, gaussians] = np.exp(-((SIDES - pulls) ** 2) / 2).reshape(len(pulls), gaussians.sum()) + TINY
    components.totals[:, [_is_free(term) for term in likelihood.terms]] = 0
    return components.counting(likelihood, asimov.null_rates, rates.nodes)


def exponents_between(asimov: Asimov, best: Array, null: Array, q: float) -> tuple[Array, Array]:
    """For each pair of points, the tilt to the likeliest data whose likelihood ratio between the two reaches q.

    That ratio is linear in the data: q(n) = Σ_k n_k 2 ln [r_k(best) / r_k(null)] - 2 [T(best) - T(null)].

    Returns:
        The pairs that have such a tilt, and its exponents as ``[pair, node]``.
    """
    likelihood = asimov.likelihood
    at_best, at_null = likelihood.rates(best), likelihood.rates(null)
    slopes, cost = 2 * np.log(at_best.nodes / at_null.nodes), 2 * (at_best.totals - at_null.totals).sum(axis=1)
    rows = np.flatnonzero(np.isfinite(cost) & slopes.any(axis=1))
    return rows, _exponents_reaching(asimov, slopes[rows], q + cost[rows])


def between_fits(asimov: Asimov, best: Array, null: Array, q: float) -> Components:
    """Components with the tilts of `exponents_between`."""
    rows, exponents = exponents_between(asimov, best, null, q)
    components = with_exponents(asimov, exponents, best[rows])
    return components[np.isfinite(asimov.likelihood.sampled_totals(components.rates))]


def with_shifted_tails(asimov: Asimov, shifts: Shifts, top: Components, z: float) -> Components:
    """Add the parts of the tail where a fit shifts the signal onto a fluctuation.

    For a shift of s standard deviations, the likeliest data have the global observable at s / 2, and a chance in
    proportion to exp(-s² / 4). No point of the model gives such data.
    """
    if not len(shifts.angles):
        return top
    parameters, rng = asimov.likelihood.parameters, np.random.default_rng(0)
    wanted = len(top) * np.prod(np.maximum(SHIFT_SCATTER * z * shifts.angles, 1)) * COMPONENTS_FOR_EACH_SIGMA
    has_events = any(term.spec.channel for _, term in asimov.likelihood.event_terms)
    count = int(np.clip(wanted / (EVENT_COMPONENT_COST if has_events else 1), FEWEST_SHIFTED, MOST_SHIFTED))
    # Latin hypercube sampling spreads a few hundred points more evenly than chance would.
    quantiles = (np.argsort(rng.random((len(shifts.angles), count))).T + 0.5) / count
    steps, signal = SHIFT_SCATTER * scipy.special.ndtri(quantiles), top[np.arange(count) % len(top)]
    best, null = signal.points + steps @ shifts.axes, parameters.at_null(signal.points)
    null[:, parameters.background] = asimov.nulls.ensemble[parameters.background]
    null += steps / 2 @ shifts.axes
    columns = parameters.background
    for points in (best, null):
        points[:, columns] = points[:, columns].clip(parameters.lower[columns], parameters.upper[columns])
    moved = between_fits(asimov, best, null, z**2)
    return _levelled(asimov, top.scaled(UNSHIFTED_SHARE) + moved.scaled(1 - UNSHIFTED_SHARE))


def _levelled(asimov: Asimov, components: Components) -> Components:
    """Give each component a share in proportion to the weight that its own expected data have.

    The ideal mixture gives the whole edge of the tail one weight. Shifted signals overlap in the middle of a scan, but
    not beyond its ends, where the weights would otherwise be several times larger.
    """
    likelihood = asimov.likelihood
    if likelihood.inexact_terms:
        return components
    mixture = Mixture(likelihood, asimov.nulls.ensemble, components)
    log_weight = mixture.log_weights(Batch(likelihood.expected(mixture.rates), [], []))
    shares = mixture.components.shares
    level = shares * np.exp(log_weight - log_weight.max())
    return replace(mixture.components, shares=UNLEVELLED_SHARE * shares + (1 - UNLEVELLED_SHARE) * level / level.sum())


def _lowest_fits(search: Search, data: Array) -> RatioFits:
    """The exact fits of expected data."""
    likelihood = search.fitter.likelihood
    batch = replace(likelihood.nearest(data), weights=data)
    wide = replace(search, margin=search.quick.levels[-1] / LEVEL_OVER_MARGIN, slack=np.inf)
    found = wide.run(batch, np.arange(len(data)), search.quick.rank(data))
    return found.winners(found.dataset)


def with_folded_tails(asimov: Asimov, search: Search, top: Components, z: float) -> Components:
    """Move the components whose signal a second minimum of the null absorbs, until they reach the tail.

    The tail must beat every minimum, and its likeliest data lie where two are equal. The mean of the slopes of q at
    successive tries converges on those.
    """
    likelihood = asimov.likelihood
    if not search.fitter.folds or likelihood.inexact_terms:
        return top
    data = likelihood.expected(top.rates)
    quick_z, margin = search.quick.rank(data).z, search.quick.levels[-1] / LEVEL_OVER_MARGIN
    if np.count_nonzero(quick_z > quick_z.max(axis=1, keepdims=True) - margin) > MOST_FOLD_FITS:
        return top
    fits = _lowest_fits(search, data)
    if not len(rows := np.flatnonzero(np.sqrt(fits.q) < z - SHORTFALL)):
        return top
    data, fits, slopes, needed = data[rows], fits[rows], np.zeros_like(data[rows]), np.zeros(len(rows))
    moved = top[rows]
    for _ in range(FOLD_STEPS):
        own = _slopes_of_q(likelihood, fits.best, fits.null)
        # Sum the conditions q + s·(n - data) = z² of all tries, for the wanted data n.
        slopes, needed = slopes + own, needed + z**2 - fits.q + np.einsum("ik,ik->i", own, data)
        step = tilted(asimov, slopes, needed, fits.best)
        usable = np.isfinite(likelihood.sampled_totals(step.rates)) & slopes.any(axis=1)
        moved[usable] = step[usable]
        fits = _lowest_fits(search, data := likelihood.expected(moved.rates))
    before, after = ((asimov.residuals(each.rates) ** 2).sum(axis=1) for each in (top[rows], moved))
    # Data that are further from the null are rarer by this much.
    shares, top = top.shares[rows] * np.exp(np.minimum(before - after, 0) / 2), top[np.arange(len(top))]
    top[rows] = replace(moved, shares=np.maximum(shares, RAREST * shares.max()))
    return top


def by_likelihood(asimov: Asimov, components: Components, nearest: float = np.inf) -> Components:
    """Distinct components, each with a share by its likelihood beside that of data ``nearest`` sigma from the null."""
    residuals = asimov.residuals(components.rates)
    squares = (residuals**2).sum(axis=1)
    weight = np.exp((np.nanmin(squares, initial=nearest**2) - squares) / 2)
    order = np.argsort(-weight, kind="stable")[: np.count_nonzero(weight > NEGLIGIBLE)]
    return replace(components, shares=np.maximum(weight, LEAST_SHARE))[order[cover(residuals[order])]]


def _fit_both(likelihood: Likelihood, data: Array, best: Array, null: Array) -> tuple[Array, Array, Array]:
    """Return the best fit, the null fit and q of each dataset, starting from these points."""
    parameters, best, null, q = likelihood.parameters, best.copy(), null.copy(), np.empty(len(data))
    for rows, window in by_window(likelihood, best):
        own = window.weights(data[rows])
        fits = [
            newton(window.likelihood, own, start[rows], moving, parameters.scale)
            for start, moving in ((best, parameters.free), (null, parameters.nuisances))
        ]
        best[rows], null[rows], q[rows] = fits[0].points, fits[1].points, 2 * (fits[1].nll - fits[0].nll)
    return best, null, q


def _ends_on_bound(parameters: Parameters, points: Array) -> Array:
    """A strength at its null value does not count, nor a floating mass, whose ends have branches."""
    ends = (points[:, parameters.free] == parameters.lower) | (points[:, parameters.free] == parameters.upper)
    ends[:, parameters.strengths] &= points[:, parameters.strengths] != parameters.statistic.null[parameters.strengths]
    ends[:, parameters.shapes] = False
    return np.asarray(ends.any(axis=1))


def with_bounded_tails(asimov: Asimov, top: Components, z: float) -> Components:
    """Add the parts of the tail in which a fit ends on a bound, where q no longer follows the Asimov datasets."""
    likelihood, parameters, ensemble = asimov.likelihood, asimov.likelihood.parameters, asimov.nulls.ensemble
    # Without their shift, nuisance parameters are pushed towards any bound that the null fit can meet.
    unshifted = top.points.copy()
    unshifted[:, parameters.background] = ensemble[parameters.background]
    starts = top + Components.at(likelihood, unshifted)
    null = parameters.at_null(np.r_[unshifted, unshifted])
    data = likelihood.expected(starts.rates)
    best, null, q = _fit_both(likelihood, data, starts.points, null)

    bounded = _ends_on_bound(parameters, best) | _ends_on_bound(parameters, null)
    if not len(rows := np.flatnonzero(bounded & np.isfinite(q))):
        return top
    # Only a component that reaches the tail says how likely the tail is.
    distance = np.where(
        q[: len(top)] > (z - Z_TOLERANCE) ** 2, np.linalg.norm(asimov.residuals(top.rates), axis=1), np.inf
    )
    data, best, null, q = data[rows], best[rows], null[rows], q[rows]
    found = Components.none(likelihood)
    for _ in range(BOUND_STEPS):
        # To first order, other data n have q + s·(n - data), which must be z².
        slopes = _slopes_of_q(likelihood, best, null)
        needed = z**2 - q + np.einsum("ik,ik->i", slopes, data)
        step = tilted(asimov, slopes, needed, best)
        data = likelihood.expected(step.rates)
        best, null, q = _fit_both(likelihood, data, best, null)
        # The edge of the tail can stay nearly as likely all along the way.
        found += step[(np.abs(np.sqrt(q) - z) < EDGE_WIDTH) & np.isfinite(likelihood.sampled_totals(step.rates))]
    found = by_likelihood(asimov, found, distance.min())
    if not len(found):
        return top
    # The others keep enough to cover whatever these steps have not found.
    closest = np.linalg.norm(asimov.residuals(found.rates), axis=1).min()
    weight = np.exp((closest**2 - distance**2) / 2).clip(LEAST_SHARE, 1)
    return replace(top, shares=top.shares * weight) + found
