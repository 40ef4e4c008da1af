"""The fits along the POI at one signal point, the asymptotic CLs that they give, and where to fit next.

    q̃_μ = 2 [NLL(μ, profiled) - NLL(best fit with μ ≥ 0)] where the best fit is below μ, and otherwise 0

(Cowan, Cranmer, Gross and Vitells, arXiv:1007.1727). μ is counted from its null value.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from roosig.basics.arrays import Array, Rows
from roosig.stats.cls import ClsCurve, asymptotic_log_cls, in_sigmas, last_crossing

# The largest μ tried grows by this factor until every CLs is below this share of 1 - CL. Beyond so many standard
# deviations from the best fit the model is taken to exclude nothing.
GROWTH, WELL_EXCLUDED, ENDLESS_SIGMAS = 1.8, 0.1, 1e6
# A limit is found once the product of its distances to the two nearest values tried, in sigmas of CLs, is below this.
# Interpolation then moves it by less than 0.05%. It is also found between values that are this close as a share.
FOUND, SAME_MU = 4e-3, 1e-5
# Between values that are more sigmas apart than this, the next try keeps this share of the way from each.
WIDE_BRACKET, INSIDE = 3.0, 0.2
# A curve for plots has so many further values between any two that were tried.
CURVE_STEPS = 4


@dataclass(frozen=True, eq=False)
class Tries(Rows):
    """One row for each μ at which both datasets were fitted: the points and the NLLs of the data, and of the Asimov."""

    mu: Array
    points: Array
    nll: Array
    asimov_points: Array
    asimov_nll: Array
    converged: Array


@dataclass(frozen=True, eq=False)
class PointScan:
    """The fits at one signal point: the ``tries`` by rising μ, and the ``best`` fit of the data with its NLL.

    ``sigma`` is about one standard deviation of μ, and ``dips`` are the μ at which a likelihood has a minimum.
    """

    sigma: float
    dips: Array
    best: Array
    best_mu: float
    best_nll: float
    tries: Tries

    @cached_property
    def q(self) -> Array:
        """Return q̃ as ``[try, (data, Asimov)]``. It is infinite where the model is undefined."""
        tries = self.tries
        q = 2 * (tries.nll - min(self.best_nll, tries.nll.min()))
        return np.asarray(
            np.c_[np.where(tries.mu > self.best_mu, q, 0), 2 * (tries.asimov_nll - tries.asimov_nll.min())]
        )

    @cached_property
    def log_cls(self) -> Array:
        """Return ``[try, curve]``."""
        return asymptotic_log_cls(*self.q.T)

    @property
    def curve(self) -> ClsCurve:
        """CLs at the values tried, and between them from √q, which is nearly linear in μ."""
        mu = self.tries.mu
        fine = np.unique(np.r_[np.linspace(mu[:-1], mu[1:], CURVE_STEPS, endpoint=False).ravel(), mu])
        q = (np.interp(fine, mu, np.sqrt(own)) ** 2 for own in np.nan_to_num(self.q).T)
        return ClsCurve(fine, np.exp(asymptotic_log_cls(*q)), np.zeros(len(fine)))

    @property
    def last_defined(self) -> float:
        """The largest μ tried at which the model is defined."""
        return float(self.tries.mu[np.isfinite(self.tries.nll)][-1])

    @property
    def end(self) -> float:
        """The largest μ worth trying: short of any at which the model is undefined."""
        return self.last_defined if np.isinf(self.tries.nll[-1]) else self.best_mu + ENDLESS_SIGMAS * self.sigma

    def crossings(self, cls: float) -> Array:
        """For each curve, the largest μ at which it falls below this CLs."""
        margins = in_sigmas(np.log(cls)) - in_sigmas(self.log_cls)
        return np.array([last_crossing(self.tries.mu, margin)[0] for margin in margins.T])

    def nearest(self, mu: Array) -> Tries:
        """The tries that are best to start from."""
        usable = self.tries[np.isfinite(self.tries.nll + self.tries.asimov_nll)]
        return usable[np.abs(mu[:, None] - usable.mu).argmin(axis=1)]

    def with_tries(self, more: Tries) -> "PointScan":
        if not len(more):
            return self
        tries = self.tries + more
        return replace(self, tries=tries[np.argsort(tries.mu)])

    def wanted(self, cl: float, top: float) -> Array:
        """The values to try next, up to the end of the range: one further out, or one at each limit not yet found."""
        mu, log_cls, end = self.tries.mu, self.log_cls, min(top, self.end)
        if mu[-1] < end and log_cls[-1].max() > np.log(WELL_EXCLUDED * (1 - cl)):
            return np.array([min(mu[-1] * GROWTH, end)])
        wanted = []
        for margin in (in_sigmas(np.log1p(-cl)) - in_sigmas(log_cls)).T:
            value, last = last_crossing(mu, margin)
            if np.isfinite(value):
                (low, high), (before, after) = mu[last : last + 2], margin[last : last + 2]
                is_wide = before - after > WIDE_BRACKET
                if (is_wide or -before * after > FOUND) and high - low > SAME_MU * high:
                    inside = INSIDE * (high - low) * is_wide
                    wanted.append(np.clip(value, low + inside, high - inside))
        return np.unique(wanted)

    def is_converged(self, cl: float) -> bool:
        """Whether the fits on both sides of each limit are."""
        before = np.array([last_crossing(self.tries.mu, curve - np.log1p(-cl))[1] for curve in self.log_cls.T])
        before = before[before < len(self.tries) - 1]
        near = self.tries[np.r_[before, before + 1]]
        return bool(np.all(near.converged | np.isinf(near.nll)))
