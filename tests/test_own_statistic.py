"""A user's own test statistic."""

import numpy as np
import pytest
from scipy import stats

import builders as b
import roosig
import truths
from truths import assert_p


def local(model, **options):
    return roosig.local_significance(model, **{"precision": 0.02, "seed": 1, "jobs": 1} | options)


def test_own_statistic():
    ws = b.counts_model(["16+4*mu", "14+1.5*mu"], (36, 22), ["mu[0,-3.9,20]"])
    result = local(ws, statistic=lambda data: data.values["n0"][0] + data.values["n1"][0])
    assert result.q_obs == 58
    assert_p(result, stats.poisson.sf(57, 30))


def test_own_statistic_can_repeat_a_roofit_analysis():
    ws = b.on_off()

    def statistic(data):
        toy = data.to_roofit()
        return float(truths.on_off_q(toy.get(0).getRealValue("n"), toy.getGlobalObservables().getRealValue("off"), 3.0))

    assert_p(local(ws, statistic=statistic, precision=0.04), truths.exact_on_off(18, 9, 3.0)[1], within=0.16)


def test_failed_toys_bound_p_both_ways():
    result = local(b.counting(10, 3.2), statistic=lambda data: np.nan if (n := data.values["n"][0]) == 11 else n)
    assert result.n_failed > 0
    truth = stats.poisson.sf(9, 3.2)
    assert result.p_bounds == pytest.approx((truth - stats.poisson.pmf(11, 3.2), truth), rel=0.08)


@pytest.mark.parametrize("bins", [60, None])
def test_a_sideband_count_unlike_the_likelihood_ratio(bins):
    ws = b.bump(200, 42, bins)
    ws.var("m").setVal(128)

    def excess(data):
        x, counts = (np.arange(100.5, 160), data.channels["main"]) if bins else (data.values["x"], 1)
        return np.sum(counts * np.select([abs(x - 128) < 3, abs(x - 128) < 6], [1, -1]))

    result = local(ws, statistic=excess, precision=0.05)
    x = np.arange(100.05, 160, 0.1)
    expected = result.null_fit["nb"] * truths.bump_shapes(x, [], slope=result.null_fit["c"])[0] * 0.1
    inner, outer = (expected[abs(x - 128) < width].sum() for width in (3, 6))
    truth = stats.skellam.sf(result.q_obs - 1, inner, outer - inner)
    assert truth < 1e-4
    assert_p(result, truth, within=0.2)
    assert result.n_toys < 10_000


def test_a_window_in_a_fixed_number_of_events():
    ws = b.workspace("Gaussian::sig(x[0,10], 5, 1)", "SUM::model(mu[0,0,1]*sig, Uniform::bkg(x))")
    b.add_data(ws, {"x": np.r_[np.linspace(5.01, 5.99, 24), np.linspace(0, 4.9, 56)]})
    result = local(b.configure(ws), statistic=lambda data: np.sum(abs(data.values["x"] - 5.5) < 0.5), precision=0.04)
    assert_p(result, stats.binom.sf(23, 80, 0.1), within=0.16)
    assert result.n_toys < 15_000


def test_a_statistic_of_a_global_observable():
    ws = b.constrained("Gaussian::aux(g[20,-100,200], b, 4)", n=55)
    result = local(ws, statistic=lambda data: data.values["n"][0] - 3 * data.global_observables["g"])
    background, n = result.null_fit["b"], np.arange(200)
    assert_p(result, stats.poisson.pmf(n, background) @ stats.norm.cdf((n + 5) / 3, background, 4))
    assert result.n_toys < 30_000


def test_the_largest_of_several_windows():
    """Disjoint windows over a known background are independent."""
    ws = b.bump_pdf(3000, slope="c[-0.03]", fixed_yield=True)
    expected = 3000 * truths.bump_shapes(np.arange(100.5, 160), [])[0]
    b.configure(b.add_histogram(ws, np.round(expected) + 16 * (abs(np.arange(60) - 27) < 3)))
    means = expected.reshape(12, 5).sum(axis=1)

    def largest(data):
        return np.max((data.channels["main"].reshape(12, 5).sum(axis=1) - means) / np.sqrt(means))

    result = roosig.global_significance(ws, {"m": "101:159:30"}, statistic=largest, precision=0.03, seed=1)
    needed = np.ceil(means + result.q_obs * np.sqrt(means) - 1e-6)
    assert result.q_obs > 4.5
    assert_p(result, stats.poisson.sf(needed - 1, means).sum())
