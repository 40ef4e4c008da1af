"""Drawing more toys than a block needs, and keeping those that matter most.

A mixture's weight follows a statistic that is linear in the data, and q does not, so the weights on the edge of the
tail scatter. The quick statistic knows more of that edge, and costs a hundredth of a fit. Each candidate is kept with a
known chance, by which its weight is divided, so p stays unbiased. This is the estimator of Horvitz and Thompson.
"""

from dataclasses import dataclass

import numpy as np

from roosig.basics.arrays import Array

# These change how many toys a precision takes, and cannot bias p. They were chosen on four published template models.
# So many candidates are drawn for each toy. More gain little.
CANDIDATES = 4
# Every candidate keeps this share of the mean chance. So no weight grows by more than its inverse, and p(q) has toys.
LEAST_SHARE = 0.5
# The chance of lying in the tail is taken as logistic, with this multiple of the quick Z's scatter as its scale. That
# has far longer tails than the pilot can show.
LOGISTIC_SCALE = 0.8
# A weight counts up to this multiple of a heavy one in the tail. Most toys beyond that are nowhere near the tail.
HEAVIEST = 3.0
# The bisections that find the chances, and the most that their logs are raised.
BISECTIONS, WIDEST_LOG = 30, 100.0


def chances(log_worth: Array, count: int) -> Array:
    """Chances in proportion to the candidates' worth, within their limits, which add up to ``count``."""
    least, log_worth = LEAST_SHARE * count / len(log_worth), np.maximum(log_worth - log_worth.max(), -WIDEST_LOG)
    low, high = float(np.log(least)), WIDEST_LOG
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        chance = np.clip(np.exp(log_worth + middle), least, 1)
        low, high = (middle, high) if chance.sum() < count else (low, middle)
    return np.asarray(chance * (count / chance.sum()))


@dataclass(frozen=True)
class Selection:
    """For the tail beyond ``z``, where a ln w of ``heavy`` is large.

    The exact Z is about the quick one times a ``stretch``, with this ``scatter``.
    """

    z: float
    stretch: float
    scatter: float
    heavy: float

    def kept(self, z_quick: Array, log_weight: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return the rows of one candidate in `CANDIDATES`, and the ln w that they have among themselves."""
        count = len(z_quick) // CANDIDATES
        log_in_tail = -np.logaddexp(0, (self.z - self.stretch * z_quick) / (LOGISTIC_SCALE * self.scatter))
        # The variance is lowest with chances in proportion to the root of the mean square that a toy adds to p.
        worth = np.minimum(log_weight - self.heavy, np.log(HEAVIEST)) + log_in_tail / 2
        chance, order = chances(np.nan_to_num(worth), count), np.argsort(z_quick, kind="stable")
        # Evenly spaced marks along the chances keep exactly so many. The error of p takes those for independent toys.
        # In a random order it would be up to an eighth too small; in this one it errs as much on the safe side.
        rows = np.sort(order[np.searchsorted(np.cumsum(chance[order])[:-1], rng.random() + np.arange(count))])
        return rows, log_weight[rows] - np.log(CANDIDATES * chance[rows])
