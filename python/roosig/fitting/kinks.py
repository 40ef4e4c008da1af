"""Steps that end on a kink. RooFit clips a sample's shape x at zero, so the NLL has terms c · max(x, 0).

With c > 0 the minimum often lies at x = 0, where plain Newton steps zigzag. Each such term is the largest λx for λ from
0 to c. With x linear in the step s, the best λ maximise a quadratic form within those bounds, and give s.
"""

import numpy as np

from roosig.basics.arrays import Array
from roosig.likelihood.stacks import Kinks

# The passes over the kinks, and the change of λ, as a share of c, that ends them. They only cost time.
MOST_PASSES, SETTLED = 12, 1e-3


def multipliers(kinks: Kinks, after_step: Array, gram: Array) -> Array:
    """Return ``[dataset, kink]``: what λ must be added to those in the gradient, by coordinate ascent.

    Args:
        kinks: Those of each dataset.
        after_step: x after the Newton step that ignores them.
        gram: ``[dataset, kink, kink]``, aᵀH⁻¹a for the slopes a of x.
    """
    added = np.zeros_like(after_step)
    rows = np.flatnonzero(np.any(((after_step >= 0) != (kinks.shape >= 0)) & (kinks.cost > 0), axis=1))
    cost, x, gram = kinks.cost[rows].T.copy(), after_step[rows].T.copy(), gram[rows].transpose(1, 2, 0).copy()
    lowest = -cost * (kinks.shape[rows].T >= 0)
    highest, own, inverse = lowest + cost, np.zeros_like(x), np.nan_to_num(1 / np.einsum("kki->ki", gram), posinf=0)
    for _ in range(MOST_PASSES if len(rows) else 0):
        before = own.copy()
        for k in range(len(x)):
            own[k] = np.minimum(np.maximum(own[k] + x[k] * inverse[k], lowest[k]), highest[k])
            x -= gram[k] * (own[k] - before[k])
        if np.all(np.abs(own - before) <= SETTLED * cost):
            break
    added[rows] = own.T
    return added
