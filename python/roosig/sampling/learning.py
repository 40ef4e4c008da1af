"""A proposal that learns from toys in the tail.

A toy's two fits say which likelihood ratio made it significant. The likeliest data with that ratio make a component, a
lesson, which is smooth where the toy is noisy. With a hundred nuisance parameters a lesson is still noisy, so means of
neighbouring lessons are tried too. The shares are then set to lower the variance that those toys show. This is the
cross-entropy method (Rubinstein, Eur. J. Oper. Res. 99 (1997) 89), with the slopes of q in the place of the data.
"""

from dataclasses import replace

import numpy as np

from roosig.basics.arrays import Array, log_sum_exp
from roosig.sampling.components import Components
from roosig.sampling.mixture import Mixture
from roosig.sampling.tail import WEIGHT_QUANTILE, Tail
from roosig.sampling.tilts import exponents_between, tilted_rates, with_exponents
from roosig.search.asimov import Asimov
from roosig.search.paths import cover

# These numbers change how many toys a precision takes, and how soon a rare part of the tail is seen.
# So many toys, those that add most to the variance, give a lesson each.
LESSONS = 40
# The worst of them give a second, with twice their pulls, so that a mixture reaches far parts in few rounds.
SCOUTS = 12
# Lessons are averaged over these distances, in standard deviations of the data, about at most so many centres.
BANDWIDTHS, MOST_CENTRES = (1.2, 2.4), 24
# A centre moves to its mean so many times. Means that end closer than this to another are dropped.
MEAN_SHIFTS, SAME_MEAN = 2, 0.4
# The toys of the tail lie beyond its edge, the more so where the null fit absorbs noise. So means are also stretched.
STRETCHES = (1.0, 1.15, 1.3)
# A toy cannot vouch for a component of which it makes more than this share.
OWN_PART = 0.25
# What the first mixture and the lessons keep in any case. It bounds the loss where few toys mislead.
KEPT_SHARE, LESSON_SHARE = 0.2, 0.1
# The steps that improve the shares, a share that keeps every log finite, and one below which a mean is dropped.
SHARE_STEPS, TINY_SHARE, LEAST_SHARE = 10, 1e-12, 1e-3
# The ln of a density that does not count.
NO_DENSITY = -1e30


def best_shares(shares: Array, densities: Array, log_weight: Array) -> Array:
    """The shares that suit toys in the tail, given their ``densities`` at the present shares; see `Mixture`.

    ``log_weight`` is by the mixture that the toys were drawn from.
    """
    first = shares
    for _ in range(SHARE_STEPS):
        # Each step lowers the estimated variance.
        mixed = densities + np.log(shares / first)
        total = log_sum_exp(mixed)
        importance = np.exp(log_weight - total - (log_weight - total).max())
        shares = np.sqrt(shares * (importance @ np.exp(mixed - total[:, None]))) + TINY_SHARE
        shares /= shares.sum()
    return np.asarray(shares)


def _drawable(asimov: Asimov, components: Components, parts: Array) -> tuple[Components, Array]:
    usable = np.isfinite(asimov.likelihood.sampled_totals(components.rates))
    return components[usable], parts[usable]


def lessons(asimov: Asimov, tail: Tail, own: Array) -> tuple[Components, Array]:
    """Components for the toys that a mixture serves worst, to which it gives the ln w ``own``.

    Returns:
        The components, and the part that each toy has in each, as ``[component, toy]``.
    """
    worst = np.lexsort((-(tail.log_weight + own), ~tail.inside))[: min(LESSONS, tail.inside.sum() or LESSONS)]
    parameters, ensemble = asimov.likelihood.parameters, asimov.nulls.ensemble
    columns, points = parameters.background, np.array([tail.fits.best[worst], tail.fits.null[worst]])
    scouts = points[:, :SCOUTS].copy()
    doubled = 2 * scouts[..., columns] - ensemble[columns]
    scouts[..., columns] = np.clip(doubled, parameters.lower[columns], parameters.upper[columns])
    best, null = np.concatenate([points, scouts], axis=1)
    rows, exponents = exponents_between(asimov, best, null, tail.q)
    parts = np.r_[worst, worst[:SCOUTS]][rows, None] == np.arange(len(own))
    shares = np.where(rows < len(worst), 1, LESSONS / SCOUTS)
    return _drawable(asimov, replace(with_exponents(asimov, exponents, best[rows]), shares=shares), parts)


def _kernels(places: Array, weights: Array, bandwidth: float) -> Array:
    """Return ``[centre, lesson]``: the parts of means about the densest of ``places[lesson, node]``."""
    order = np.argsort(-weights, kind="stable")
    centres, parts = places[order[cover(places[order], bandwidth)[:MOST_CENTRES]]], np.zeros(0)
    for _ in range(MEAN_SHIFTS):
        exponent = (centres @ places.T - (places**2).sum(axis=1) / 2) / bandwidth**2 + np.log(weights)
        parts = np.exp(exponent - log_sum_exp(exponent)[:, None])
        centres = parts @ places
    return np.asarray(parts[cover(centres, SAME_MEAN)])


def _means(asimov: Asimov, tail: Tail) -> tuple[Components, Array]:
    """Components at weighted means of the lessons of all toys. It returns the same as `lessons`."""
    rows, exponents = exponents_between(asimov, tail.fits.best, tail.fits.null, tail.q)
    places = np.nan_to_num(asimov.residuals(tilted_rates(asimov, exponents)))
    # A toy short of the tail stands for one on its edge. A few heavy toys must not make the whole mean.
    log_weight = (tail.log_weight + np.minimum(tail.fits.q - tail.q, 0) / 2)[rows]
    weights = np.exp(np.minimum(log_weight - np.quantile(log_weight, WEIGHT_QUANTILE), 0)) + TINY_SHARE
    kernels = np.concatenate([_kernels(places, weights, bandwidth) for bandwidth in BANDWIDTHS])
    parts = np.zeros((len(kernels), len(tail.fits)))
    parts[:, rows] = kernels
    stretched = np.concatenate([stretch * kernels @ exponents for stretch in STRETCHES])
    parts = np.tile(parts, (len(STRETCHES), 1))
    return _drawable(asimov, with_exponents(asimov, stretched, tail.fits.best[parts.argmax(axis=1)]), parts)


def taught(asimov: Asimov, tail: Tail, first: Mixture, own: Array) -> tuple[Mixture, Array]:
    """Add what the tail teaches to the ``first`` mixture. ``own`` are its toys' ln w in the present mixture.

    Returns:
        The new mixture, and the ln w that each toy would have in it if it had been made without that toy.
    """
    single, single_parts = lessons(asimov, tail, own)
    if not len(single):
        return first, tail.log_weights_by(first)
    means, mean_parts = _means(asimov, tail)
    added = first.of(single.scaled(1) + means.scaled(1))
    densities = np.where(np.r_[single_parts, mean_parts].T > OWN_PART, NO_DENSITY, tail.log_densities(added))
    # The first mixture is one candidate, since its components may far outnumber the toys.
    densities, start = np.c_[-tail.log_weights_by(first), densities], np.r_[1, added.components.shares]
    kept = np.r_[KEPT_SHARE, single.scaled(LESSON_SHARE).shares, np.zeros(len(means))]

    def shares_from(toys: Array) -> Array:
        toys = toys if toys.any() else np.ones_like(toys)
        return np.asarray(kept + (1 - kept.sum()) * best_shares(start, densities[toys], tail.log_weight[toys]))

    is_odd, held_out = np.arange(len(own)) % 2 == 1, np.empty(len(own))
    for half in (is_odd, ~is_odd):
        held_out[half] = -log_sum_exp(densities[half] + np.log(shares_from(tail.inside & ~half) / start))
    shares = shares_from(tail.inside)
    learned = replace(added.components, shares=shares[1:])[(shares[1:] > LEAST_SHARE) | (kept[1:] > 0)]
    return first.of(first.components.scaled(shares[0]) + learned), held_out
