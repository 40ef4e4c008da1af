"""Whether two results answer the same question, so that their toys may be pooled."""

import numpy as np

from roosig.results import Result

WHAT_DIFFERS = {
    "model": "model",
    "data": "data",
    "hypothesis": "scan, fixed parameters, null or sidedness",
    "proposal": "proposal (method, --z-local, mixture or statistic)",
}


def difference(one: Result, other: Result, keys: tuple[str, ...] = tuple(WHAT_DIFFERS)) -> str | None:
    """Name what differs. Digests must be equal; numbers may differ as they do between machines."""
    for key in keys:
        if one.identity.get(key) != other.identity.get(key):
            return WHAT_DIFFERS[key]
    rates = [np.array(result.identity.get("rates", [])) for result in (one, other)]
    if rates[0].shape != rates[1].shape or not np.allclose(rates[0], rates[1], rtol=1e-5, atol=1e-5):
        return "model"
    if "proposal" in keys:
        scales = one.identity["scales"]
        moved = max(
            (
                abs(value - other.null_fit[name]) / scales[name]
                for name, value in one.null_fit.items()
                if name in scales
            ),
            default=0,
        )
        if moved > 1 or abs(one.q_obs - other.q_obs) > 0.02 + 1e-5 * abs(one.q_obs):
            return "fit of the observed data"
    return None
