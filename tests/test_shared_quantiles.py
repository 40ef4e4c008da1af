"""Series whose constraints differ between the points, as MC statistics do that include the signal."""

import numpy as np
import pytest
from scipy import stats

import builders as b
import roosig
from roosig.likelihood.quantiles import poisson_quantiles
from truths import assert_p

BACKGROUND, DATA = np.array([30.0, 20.0]), np.array([49, 22])
SIGNALS = {1: np.array([6.0, 1.0]), 2: np.array([4.0, 3.0])}
# The effective numbers of simulated events. The two points' measurements are far from interchangeable.
SIMULATED = {1: np.array([15.0, 90.0]), 2: np.array([120.0, 12.5])}


def member(mass, is_poisson):
    commands, measured = ["mu[1,0,100]"], []
    for k, (s, background, tau) in enumerate(zip(SIGNALS[mass], BACKGROUND, SIMULATED[mass], strict=True)):
        commands.append(f"Poisson::on{k}(n{k}[0,1e5], expr::nu{k}('g{k}*(mu*{s}+{background})', g{k}[1,1e-3,9], mu))")
        commands.append(
            f"Poisson::aux{k}(x{k}[{tau},0,1e5], prod::mean{k}(g{k}, {tau}), 1)"
            if is_poisson
            else f"Gaussian::aux{k}(x{k}[1,-99,99], g{k}, {tau**-0.5})"
        )
        measured.append(f"x{k}")
    ws = b.workspace(*commands, "PROD::model(on0, on1, aux0, aux1)")
    for name in measured:
        ws[name].setConstant(True)
    return b.configure(b.add_data(ws, {"n0": DATA[:1], "n1": DATA[1:]}), globs=",".join(measured))


def profiled(mu, n, x, mass, is_poisson):
    """The NLL and the gammas, which have a closed form."""
    rate, tau = mu[:, None] * SIGNALS[mass] + BACKGROUND, SIMULATED[mass]
    if is_poisson:
        gamma = (n + x) / (rate + tau)
        constraint = gamma * tau - x * np.log(gamma)
    else:
        half = (x - rate / tau) / 2
        gamma = (half + np.sqrt(half**2 + n / tau)).clip(1e-3)
        constraint = tau * (gamma - x) ** 2 / 2
    return (gamma * rate - n * np.log(gamma * rate) + constraint).sum(axis=1), gamma


def q_of(n, x, mass, is_poisson):
    low, high = np.zeros(len(n)), np.full(len(n), np.log(1e4))
    for _ in range(25):
        left, right = (2 * low + high) / 3, (low + 2 * high) / 3
        falls = np.less(*(profiled(np.expm1(t), n, x, mass, is_poisson)[0] for t in (right, left)))
        low, high = np.where(falls, left, low), np.where(falls, high, right)
    null, best = (profiled(mu, n, x, mass, is_poisson)[0] for mu in (0 * low, np.expm1(low)))
    return 2 * (null - best)


@pytest.mark.parametrize("is_poisson", [True, False])
def test_a_toy_has_the_same_quantile_at_every_point(is_poisson):
    observed = {mass: tau if is_poisson else np.ones(2) for mass, tau in SIMULATED.items()}
    q = [q_of(DATA[None], observed[mass], mass, is_poisson)[0] for mass in SIGNALS]
    best, rng, toys = list(SIGNALS)[np.argmax(q)], np.random.default_rng(1), 100_000
    gamma = profiled(np.zeros(1), DATA[None], observed[best], best, is_poisson)[1][0]
    n, quantile = rng.poisson(gamma * BACKGROUND, (toys, 2)), rng.random((toys, 2))
    laws = {
        m: stats.poisson(gamma * tau) if is_poisson else stats.norm(gamma, tau**-0.5) for m, tau in SIMULATED.items()
    }
    p = np.mean(np.max([q_of(n, laws[m].ppf(quantile), m, is_poisson) for m in SIGNALS], axis=0) >= max(q))

    series = {mass: member(mass, is_poisson) for mass in SIGNALS}
    result = roosig.global_significance(series, {"m": [1, 2]}, precision=0.03, seed=1, jobs=1)
    assert result.scan.q == pytest.approx(q, abs=0.005)
    assert_p(result, p, np.sqrt(p / toys))


def test_other_constraints_must_share_their_values():
    def log_normal(value):
        return b.constrained(f"Lognormal::aux(g[{value},1,400], b, 1.2)")

    with pytest.raises(roosig.InputError, match="differ in the data of aux"):
        roosig.scan({1: log_normal(20), 2: log_normal(22)}, {"m": [1, 2]})


@pytest.mark.parametrize("mean", [0.02, 4.5, 3e4])
def test_poisson_quantiles_are_scipys(mean):
    numbers = np.random.default_rng(0).normal(0, 2, 500)
    assert (
        poisson_quantiles(numbers, np.full(500, mean)).tolist()
        == stats.poisson(mean).ppf(stats.norm.cdf(numbers)).tolist()
    )
