"""CLs limits by exact sums and by plain toys, without ROOT or roosig."""

import numpy as np
from scipy import optimize, special, stats

LEVELS = stats.norm.cdf(np.arange(-2, 3))
TIE = 1e-7


def six_cls(q, q_observed, background, signal):
    """The observed and the expected CLs, from the q of every outcome and its probability under both hypotheses."""
    order = np.argsort(-q)
    quantiles = q[order][np.searchsorted(np.cumsum(background[order]) / background.sum(), LEVELS)]
    return np.array([signal[q >= t - TIE].sum() / background[q >= t - TIE].sum() for t in (q_observed, *quantiles)])


def largest_not_excluded(cls, values, cl=0.95):
    """For each of the six curves that `cls` gives at one value, from a fine grid."""
    margins = np.log(np.array([cls(value) for value in values]).clip(1e-300) / (1 - cl))
    limits = []
    for margin in margins.T:
        last = np.flatnonzero(margin >= 0)[-1]
        limits.append(np.interp(0, margin[[last + 1, last]], values[[last + 1, last]]))
    return np.array(limits)


def counts_limits(means, observed, values, fitted=None, cl=0.95):
    """Poisson counts whose `means` depend on the POI alone. Its best fit is sought among `fitted`."""
    fitted = np.linspace(0, values[-1] ** 0.5, 1500) ** 2 if fitted is None else fitted
    table = np.array([means(value) for value in fitted])
    axes = [np.arange(top + 8 * top**0.5 + 8) for top in np.maximum(table.max(axis=0), observed).round()]
    counts = np.r_[[observed], np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, len(axes))]
    nll = 2 * (table.sum(axis=1) - counts @ np.log(table.clip(1e-300)).T)
    best, lowest = fitted[nll.argmin(axis=1)], nll.min(axis=1)
    background = stats.poisson.pmf(counts[1:], means(0)).prod(axis=1)

    def cls(value):
        own = np.asarray(means(value), float)
        q = np.where(best < value, 2 * (own.sum() - counts @ np.log(own)) - lowest, 0).clip(0)
        return six_cls(q[1:], q[0], background, stats.poisson.pmf(counts[1:], own).prod(axis=1))

    return largest_not_excluded(cls, values, cl)


def on_off_background(mu, n, off, tau):
    """The fit of the background with the signal held."""
    linear = n + off - (1 + tau) * mu
    return (linear + np.sqrt(linear**2 + 4 * (1 + tau) * off * mu)) / (2 * (1 + tau))


def on_off_q(mu, n, off, tau):
    def nll(value):
        b = on_off_background(value, n, off, tau)
        return value + (1 + tau) * b - special.xlogy(n, value + b) - special.xlogy(off, b)

    best = np.maximum(n - off / tau, 0)
    return np.where(best < mu, 2 * (nll(mu) - nll(best)), 0).clip(0)


def on_off_limits(n, off, tau, values, thrown_at=None):
    """Toys have the background as fitted to the data, or `thrown_at` a given value."""
    ns, offs = (axis.ravel() for axis in np.meshgrid(np.arange(3 * values[-1] + 2 * n + 30), np.arange(3 * off + 30)))

    def chances(mu):
        b = on_off_background(mu, n, off, tau) if thrown_at is None else thrown_at
        return stats.poisson.pmf(ns, mu + b) * stats.poisson.pmf(offs, tau * b)

    background = chances(0)
    return largest_not_excluded(
        lambda mu: six_cls(on_off_q(mu, ns, offs, tau), on_off_q(mu, n, off, tau), background, chances(mu)), values
    )


def on_off_asymptotic(n, off, tau, cl=0.95):
    """By the formulas as Cowan, Cranmer, Gross and Vitells write them."""
    b = on_off_background(0, n, off, tau)

    def root(mu):
        return float(on_off_q(mu, b, tau * b, tau)) ** 0.5

    def observed(mu):
        q, a = float(on_off_q(mu, n, off, tau)), root(mu)
        tails = (q**0.5, q**0.5 - a) if q <= a**2 else ((q + a**2) / (2 * a), (q - a**2) / (2 * a))
        return stats.norm.sf(tails[0]) / stats.norm.sf(tails[1]) - (1 - cl)

    wanted = stats.norm.isf((1 - cl) * LEVELS) + np.arange(-2, 3)
    equations = [observed, *(lambda mu, z=z: root(mu) - z for z in wanted)]
    return np.array([optimize.brentq(equation, 0.05, 10 * n + 100) for equation in equations])


def plain_cls(signal, background, observed, mu, toys, rng):
    """The six CLs at one value, by plain toys of bins with a known background."""
    fitted = np.linspace(0, mu, 60)
    logs = np.log(background + fitted[:, None] * signal)

    def q(counts):
        nll = 2 * (fitted * signal.sum() - counts @ logs.T)
        return nll[:, -1] - nll.min(axis=1)

    each = np.concatenate(
        [q(rng.poisson(means, (toys, len(means)))) for means in (background, background + mu * signal)]
    )
    is_signal = np.repeat([0.0, 1.0], toys)
    return six_cls(each, q(observed[None])[0], 1 - is_signal, is_signal)


def efficiency_limits(n, background, width, values):
    """A count whose signal is mu exp(width θ), with θ measured as 0 ± 1. Sums run over a grid of that measurement."""
    thetas, measured = np.linspace(-6, 6, 201), np.linspace(-4, 6, 201)
    counts = np.arange(background + 2 * values[-1] + 40)

    def fit(mu, ns, gs):
        means = background + mu * np.exp(width * thetas)
        nll = 2 * (means - ns[:, None, None] * np.log(means)) + (thetas - gs[:, None]) ** 2
        return nll.min(axis=2), thetas[nll.argmin(axis=2)]

    def q(mu, ns, gs):
        best = np.maximum(ns, background)[:, None]
        is_below = (best - background) * np.exp(-width * gs) < mu
        return np.where(is_below, fit(mu, ns, gs)[0] - 2 * (best - ns[:, None] * np.log(best)), 0).clip(0).ravel()

    def chances(mu):
        theta = fit(mu, *data)[1].item()
        mean, density = background + mu * np.exp(width * theta), stats.norm.pdf(measured, theta)
        return np.outer(stats.poisson.pmf(counts, mean), density / density.sum()).ravel()

    data = np.array([float(n)]), np.zeros(1)
    return largest_not_excluded(
        lambda mu: six_cls(q(mu, counts, measured), q(mu, *data)[0], chances(0), chances(mu)), values
    )
