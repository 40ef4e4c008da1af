import numpy as np
import pytest
from scipy import optimize, stats

import builders as b
import roosig
import truths
from roosig.sampling import for_ratio
from roosig.stats import wilks
from truths import assert_p

BACKGROUND, SIGNAL = np.array([16.0, 14.0]), np.array([4.0, 1.5])


def local(model, **options):
    return roosig.local_significance(model, **{"precision": 0.02, "seed": 1, "jobs": 1} | options)


def two_bins(observed=(36, 22)):
    truth = truths.exact_counts(lambda mu: BACKGROUND + SIGNAL * mu, (-3.9, 20), observed)
    return b.counts_model(["16+4*mu", "14+1.5*mu"], observed, ["mu[0,-3.9,20]"]), *truth


CURVES = {
    "zero rate as a boundary": (["2+mu", "30+3*mu"], lambda k: np.c_[2 + k, 30 + 3 * k], (-2, 40), "-40,40", [0, 12]),
    "clipped rate": (
        ["max(2+mu,0.)", "max(30+3*mu,0.)"],
        lambda k: np.maximum(np.c_[2 + k, 30 + 3 * k], 0),
        (-9.9, 40),
        "-9.9,40",
        [9, 45],
    ),
    "one side out of reach": (["3+mu"], lambda k: 3 + k, (-3, 60), "-3,60", [16]),
    "interference": (
        ["20-6*mu+2*mu*mu", "12-mu+3*mu*mu"],
        lambda k: np.c_[20 - 6 * k + 2 * k * k, 12 - k + 3 * k * k],
        (-6, 6),
        "-6,6",
        [24, 33],
    ),
    "square": (["10+3*mu*mu"], lambda k: 10 + 3 * k * k, (-6, 6), "-6,6", [29]),
    "deep dip": (["60-30*mu+8*mu*mu"], lambda k: 60 - 30 * k + 8 * k * k, (-3, 8), "-3,8", [98]),
    "quartic": (
        ["25-9*mu*mu+2*mu*mu*mu*mu", "15+2*mu"],
        lambda k: np.c_[25 - 9 * k**2 + 2 * k**4, 15 + 2 * k],
        (-4, 4),
        "-4,4",
        [48, 22],
    ),
}


@pytest.mark.parametrize("name", CURVES)
def test_two_sided_against_exact_sums(name):
    formulas, means, bounds, stored, observed = CURVES[name]
    q, p = truths.exact_counts(means, bounds, observed)
    result = local(b.counts_model(formulas, observed, [f"mu[0,{stored}]"]), two_sided=True)
    assert result.q_obs == pytest.approx(q, abs=5e-3)
    assert_p(result, p)
    assert result.n_toys * (result.relative_error / 0.05) ** 2 < 8000


@pytest.mark.parametrize("two_sided", [False, True])
def test_a_null_other_than_zero(two_sided):
    q, p = truths.exact_counts(lambda k: 10 + 20 * k * k, (0 if two_sided else 1, 5), [58], null=1.0)
    result = local(b.counts_model(["10+20*mu*mu"], [58], ["mu[0,0,5]"]), null={"mu": 1}, two_sided=two_sided)
    assert result.q_obs == pytest.approx(q, abs=5e-3)
    assert_p(result, p)


def test_two_sided_with_a_nuisance_parameter_at_a_zero_rate():
    ws = b.on_off(0, 30, 2.0)
    ws.var("mu").setMin(-100)
    counts, probability = truths.lattice(np.array([10.0, 20.0]))
    q = np.maximum(truths.on_off_q(*counts.T, 2.0), truths.on_off_q(*counts.T[::-1], 0.5))
    observed = float(truths.on_off_q(30, 0, 0.5))
    result = local(ws, two_sided=True)
    assert result.q_obs == pytest.approx(observed, abs=5e-3)
    assert_p(result, probability[q >= observed - 1e-6].sum())


@pytest.mark.parametrize("two_sided", [False, True])
@pytest.mark.parametrize("background", [[4.0, 9.0], [30.0, 40.0, 25.0]])
def test_several_pois(background, two_sided):
    background, names = np.array(background), [f"mu{k}" for k in range(len(background))]
    observed = np.round(background + 3.3 * np.sqrt(background))
    counts, probability = truths.lattice(background)

    def q_of(n):
        return 2 * (
            truths.poisson_nll(n, background) - truths.poisson_nll(n, n if two_sided else np.maximum(n, background))
        )

    ranges = [f"{name}[0,{-mean},200]" for name, mean in zip(names, background, strict=True)]
    formulas = [f"{mean}+{name}" for name, mean in zip(names, background, strict=True)]
    result = local(b.counts_model(formulas, observed, ranges, ",".join(names)), two_sided=two_sided)
    assert result.q_obs == pytest.approx(q_of(observed), abs=5e-3)
    assert_p(result, probability[q_of(counts) >= q_of(observed) - 1e-6].sum())
    dof = np.arange(1, len(names) + 1)
    chance = dof == len(names) if two_sided else stats.binom.pmf(dof, len(names), 0.5)
    assert result.p_asymptotic == pytest.approx(chance @ stats.chi2.sf(result.q_obs, dof), rel=0.05, abs=0)


@pytest.mark.parametrize("poi", ["mu", "mu,m"])
def test_a_floating_mass_is_a_fine_scan(poi):
    ws = b.bump(events=3000, signal=110)
    scanned = roosig.global_significance(ws, {"m": "105:155:301"}, precision=0.02, seed=2, jobs=1)
    ws.var("m").setRange(105, 155)
    ws.var("m").setVal(150)
    ws.var("m").setConstant(False)
    result = local(roosig.load_model(ws, poi=poi.split(",")), precision=0.03)
    assert result.q_obs == pytest.approx(scanned.q_obs, abs=0.02)
    assert_p(result, scanned.p_value, scanned.p_error, within=0.15)
    assert result.p_wilks(2) == pytest.approx(np.exp(-result.q_obs / 2), rel=1e-9, abs=0)
    with pytest.raises(roosig.InputError, match="Wilks"):
        local(ws, method="asymptotic")


def test_a_mass_scale_uncertainty_wider_than_the_peak():
    ws = b.bump_pdf(2000)
    ws.factory("Gaussian::loose(x, expr::shifted('128+5*t', t[0,-5,5]), 1.5)")
    ws.factory("PROD::scaled(SUM::main(mu*loose, nb*bkg), Gaussian::aux(g[0], t, 1))")
    b.configure(b.add_histogram(ws, np.histogram(b.bump_events(2000, 60), 60, (100, 160))[0]), "scaled", globs="g")
    weighted, plain = (local(ws, z_local=2.7, method=method, precision=0.04) for method in ("toys", "plain-toys"))
    assert_p(weighted, plain.p_value, plain.p_error, within=0.2)
    assert weighted.p_value > 2 * weighted.p_asymptotic


def test_two_sided_scan_agrees_with_the_field():
    ws = b.bump(events=200_000, mu="mu[0,-5000,5000]")
    result = roosig.global_significance(ws, {"m": "110:150:21"}, two_sided=True, z_local=4.5, precision=0.02, seed=1)
    assert_p(result, result.p_asymptotic, 0.02 * result.p_asymptotic)
    assert abs(result.p_local - 2 * stats.norm.sf(4.5)) < 3 * result.p_local_error < 0.16 * result.p_local


def test_two_sided_unbinned_stops_at_a_zero_density():
    ws = b.bump_pdf(30, slope="c[-0.03]", fixed_yield=True, mu="mu[0,-100,100]")
    values = b.bump_events(40, 0)
    values = values[np.abs(values - 130) > 6]
    b.configure(b.add_data(ws, {"x": values}))
    background, (signal,) = truths.bump_shapes(np.linspace(120, 140, 2001), [130])
    edge = -(30 * background / signal).min()
    background, (signal,) = truths.bump_shapes(values, [130])
    result = local(ws, two_sided=True, precision=0.1)
    assert result.q_obs == pytest.approx(2 * (np.log1p(edge * signal / (30 * background)).sum() - edge), abs=0.02)
    assert result.n_failed == 0


def test_own_mixture_is_completed_unless_told_not_to():
    ws, _, p = two_bins()
    assert_p(local(ws, two_sided=True, mixture=[{"mu": 5}]), p)
    biased = local(ws, two_sided=True, mixture=[{"mu": 5}], only_mixture=True)
    assert 0.2 * p < biased.p_value < 0.7 * p
    assert "too low" in biased.notes[-1]


def test_the_pilot_finds_a_side_that_no_component_covers(monkeypatch):
    defended = for_ratio.with_defences
    monkeypatch.setattr(
        for_ratio,
        "with_defences",
        lambda asimov, by_level, top, z: defended(asimov, by_level, top[top.points[:, 0] > 0], z),
    )
    ws, _, p = two_bins()
    result = local(ws, two_sided=True)
    assert_p(result, p)
    assert result.n_toys < 30_000


def simulated(ws, mu, count, seed):
    counts = np.random.default_rng(seed).poisson(BACKGROUND + mu * SIGNAL, (count, 2))
    return [b.dataset(ws, {"n0": [n0], "n1": [n1]}, name=f"toy{k}") for k, (n0, n1) in enumerate(counts)]


def test_existing_samples_are_reweighted(tmp_path):
    ws, _, p = two_bins()
    file = b.ROOT.TFile(str(tmp_path / "deficit.root"), "RECREATE")
    for data in simulated(ws, -3.2, 800, 2):
        file.WriteTObject(data)
    file.Close()
    samples = [
        roosig.Sample({"mu": 4.5}, simulated(ws, 4.5, 1200, 1)),
        roosig.Sample({"mu": -3.2}, tmp_path / "deficit.root"),
    ]
    result = local(ws, two_sided=True, samples=samples, precision=None)
    assert result.n_toys == 2000
    assert_p(result, p, within=0.2)
    topped_up = local(ws, two_sided=True, samples=samples[:1], precision=None)
    assert topped_up.n_toys > 1200
    assert_p(topped_up, p, within=0.25)


@pytest.mark.parametrize(
    "case",
    [(60, 30, 3, 15, 200), (400, 120, 3, 200, 200), (90, 120, 3, 200, 50), (90, 120, 3, 200, 55)],
    ids=["POI at its limit", "the same at 23 sigma", "background at its limit", "background near its limit"],
)
def test_fits_that_end_on_a_bound(case):
    ws = b.bounded_on_off(*case)
    q, log_p = truths.exact_bounded_on_off(*case)
    result = local(ws, precision=None, toys=40_000)
    assert result.q_obs == pytest.approx(q, abs=0.01)
    assert result.relative_error < 0.05
    assert_p(result, np.exp(log_p))


def test_a_poi_at_its_limit_with_a_gaussian_constraint():
    """Everything is Gaussian, so the tail lies beyond a straight line, at a known distance."""
    ws = b.workspace(
        "Gaussian::on(x[-100,100], sum::nu(mu[0,0,2], t[0,-20,20]), 1)",
        "Gaussian::aux(g[0,-100,100], t, 1)",
        "PROD::model(on, aux)",
    )
    ws.var("g").setConstant(True)
    result = local(b.configure(b.add_data(ws, {"x": [8.0]}), globs="g"), precision=0.03)
    assert result.q_obs == pytest.approx((8**2 - 6**2) / 2, abs=0.01)
    assert_p(result, stats.norm.sf(8 / np.sqrt(2)))


@pytest.mark.parametrize("count", [2, 3, 4])
def test_wilks_weights_of_correlated_bounded_pois(count):
    rng = np.random.default_rng(count)
    factor = np.eye(count) + rng.uniform(-0.3, 0.8, (count, count))
    fitted = [optimize.nnls(factor.T, data)[0] for data in rng.normal(size=(20_000, count))]
    shares = np.bincount(np.count_nonzero(fitted, axis=1), minlength=count + 1) / len(fitted)
    assert wilks.cone_weights(factor, np.ones(count, bool), np.zeros(count, bool)) == pytest.approx(shares, abs=0.015)
