"""Random small counting models with their exact p-values."""

import numpy as np
from scipy import special

import roosig
from builders import counts_model
from truths import best_nll, lattice, poisson_nll

TOP = 1000.0


def _best_of_two(counts, background, signals, two_sided):
    """Two strengths with a bin each, and perhaps a third bin that they share, by coordinate descent."""
    lower = -0.9 * np.where(signals > 0, background / signals.sum(axis=0), np.inf).min(axis=1) * two_sided
    mu = np.zeros((len(counts), 2))
    for _ in range(60 if len(background) > 2 else 1):
        for k in (0, 1):
            rest, own = background + mu[:, 1 - k, None] * signals[1 - k], signals[k]
            value = np.full(len(counts), lower[k])
            # The score is convex, so Newton steps from below never overshoot.
            for _ in range(16):
                slope = own / (rest + value[:, None] * own)
                step = ((counts * slope).sum(1) - own.sum()) / ((counts * slope**2).sum(1) + 1e-12)
                value = np.clip(value + step, lower[k], TOP)
            mu[:, k] = value
    return poisson_nll(counts, background + mu @ signals), lower


def pull(seed, precision=0.05):
    """(roosig's p - the exact p) / roosig's error, for the model of this seed."""
    rng = np.random.default_rng(seed)
    pois, two_sided = int(rng.integers(1, 3)), bool(rng.integers(2))
    bins = int(rng.integers(pois, 4))
    background = np.round(np.exp(rng.uniform(np.log(0.1), np.log(100), bins)), 3)
    signals = np.round(rng.uniform(0.2, 2, (pois, bins)), 3)
    if pois == 2:
        signals[0, 1] = signals[1, 0] = 0
    counts, probability = lattice(background, 1e-12)
    if pois == 1:
        # The range reaches past zero rates, so the fits must find that boundary themselves.
        edge = -(background / signals[0]).min() * two_sided
        best, lower = best_nll(counts, lambda mu: background + mu * signals[0], (edge, TOP / 4)), [-TOP * two_sided]
    else:
        best, lower = _best_of_two(counts, background, signals, two_sided)
    q = 2 * (poisson_nll(counts, background) - best)
    wanted = rng.uniform(2.5, 5) ** 2
    chance = special.softmax(np.log(probability) + q / 2 - (q - wanted) ** 2 / 2)
    chosen = rng.choice(len(q), p=chance)
    # Outcomes that fits cannot tell from the observed one count as ties.
    truth = probability[q >= q[chosen] - 2e-3].sum()
    names = [f"mu{k}" for k in range(pois)]
    formulas = [
        f"{b}" + "".join(f"+{s}*{name}" for s, name in zip(own, names, strict=True))
        for b, own in zip(background, signals.T, strict=True)
    ]
    ws = counts_model(
        formulas,
        counts[chosen],
        [f"{name}[0,{low},{TOP}]" for name, low in zip(names, lower, strict=True)],
        ",".join(names),
    )
    result = roosig.local_significance(ws, two_sided=two_sided, precision=precision, seed=seed, jobs=1)
    assert abs(result.q_obs - q[chosen]) < 0.01, (seed, result.q_obs, q[chosen])
    assert result.n_failed == 0, seed
    return (result.p_value - truth) / result.p_error
