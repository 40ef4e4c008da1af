"""Newton steps on the few nodes of a scan's window, with each minimum then checked on all nodes."""

import numpy as np

from roosig.basics.arrays import Array, chunks, distinct_rows
from roosig.fitting.newton import Fits, newton
from roosig.likelihood.likelihood import Likelihood
from roosig.likelihood.windows import by_window

# A fit goes on with all nodes if its window has missed more of its NLL than this. The NLL is taken from all nodes in
# either case, so what remains is the square of such an error.
WINDOW_TOLERANCE = 0.01


def better_start(likelihood: Likelihood, weights: Array, start: Array, spare: Array | None) -> Array:
    """For each fit, the start with the lower NLL."""
    if spare is None:
        return start
    first, place = distinct_rows(spare)
    at_spare = likelihood.nll(weights, spare, likelihood.rates(spare[first])[place])
    return np.where((likelihood.nll(weights, start) < at_spare)[:, None], start, spare)


def newton_in_windows(
    likelihood: Likelihood, weights: Array, start: Array, moving: Array, scale: Array, spare: Array | None = None
) -> Fits:
    """As `newton`, from the better of the start and the ``spare`` one."""
    fits, scale = Fits.unfitted(start), np.broadcast_to(scale, (len(start), len(likelihood.parameters.free)))
    for every, window in by_window(likelihood, start):
        if window.shared is None:
            return newton(likelihood, weights, better_start(likelihood, weights, start, spare), moving, scale)
        for rows in (every[some] for some in chunks(len(every), likelihood.size)):
            whole = weights[rows]
            own = window.weights(whole)
            first = better_start(window.likelihood, own, start[rows], None if spare is None else spare[rows])
            found = newton(window.likelihood, own, first, moving, scale[rows])
            nll = likelihood.nll(whole, found.points)
            again = ~(found.converged & (np.abs(found.nll + whole @ window.shared - nll) < WINDOW_TOLERANCE))
            found.nll[:] = nll
            if again.any():
                first = better_start(likelihood, whole[again], found.points[again], first[again])
                found[again] = newton(likelihood, whole[again], first, moving, scale[rows[again]])
            fits[rows] = found
    return fits
