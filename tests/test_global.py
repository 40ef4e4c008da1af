import numpy as np
import pytest

import builders as b
import roosig
import truths
from roosig.fitting import newton
from roosig.likelihood import rejection
from roosig.search import minima_check
from truths import assert_p

MASSES = np.linspace(110, 150, 21)
SCAN = {"m": "110:150:21"}


def run(model, scan=SCAN, **options):
    return roosig.global_significance(model, scan, **{"precision": 0.02, "seed": 1, "jobs": 1} | options)


def low_counts():
    return b.bump(events=40, signal=9, slope="c[-0.03]", fixed_yield=True)


@pytest.fixture(scope="module")
def plain_scans():
    background, signals = truths.binned_bump_shapes(np.arange(100, 161), MASSES)
    counts = np.random.default_rng(5).poisson(40 * background, (60_000, 60)).astype(float)
    return truths.binned_scan_q(counts, 40 * background, signals, np.ones(len(MASSES))).max(axis=1)


@pytest.mark.parametrize("z", [1.0, 2.0, 2.8])
def test_low_counts_agree_with_plain_toys(plain_scans, z):
    result = run(low_counts(), z_local=z)
    assert_p(result, *truths.share(plain_scans >= z**2))
    assert result.trials_factor == pytest.approx(result.p_value / result.p_local)


def test_observed_scan():
    background, signals = truths.binned_bump_shapes(np.arange(100, 161), MASSES)
    counts = np.histogram(b.bump_events(40, 9), 60, (100, 160))[0][None]
    truth = truths.binned_scan_q(counts, 40 * background, signals, np.ones(len(MASSES)))[0]
    result = roosig.scan(low_counts(), SCAN)
    assert result.scan.q == pytest.approx(truth, abs=2e-3)
    assert result.best_point == {"m": MASSES[truth.argmax()]}


def test_unbinned_agrees_with_plain_toys():
    rng = np.random.default_rng(2)
    counts = rng.poisson(30, 20_000)
    x = b.bump_events(20_000 * counts.max(), 0, seed=3).reshape(20_000, -1)
    present, largest = np.arange(counts.max()) < counts[:, None], np.zeros(len(counts))
    for mass in MASSES:
        background, (signal,) = truths.bump_shapes(x, [mass])
        ratio, mu = present * signal / (30 * background), np.zeros((len(x), 1))
        for _ in range(10):
            slope = ratio / (1 + mu * ratio)
            mu = np.maximum(mu + ((slope.sum(1) - 1) / ((slope**2).sum(1) + 1e-12))[:, None], 0)
        largest = np.maximum(largest, 2 * (np.log1p(mu * ratio).sum(1) - mu[:, 0]))
    result = run(b.bump(30, 5, None, slope="c[-0.03]", fixed_yield=True), z_local=2.5)
    assert_p(result, *truths.share(largest >= 6.25))


def test_large_counts_agree_with_the_gaussian_field_in_few_toys():
    result = run(b.bump(events=200_000), z_local=5, precision=0.05)
    assert_p(result, result.p_asymptotic, within=0.2)
    assert result.n_toys <= 4000


def test_thinned_fits_keep_the_answer():
    result = run(b.bump(events=200_000), z_local=5, precision=0.01)
    assert result.n_fitted < result.n_toys / 5
    assert_p(result, result.p_asymptotic, 0.015 * result.p_asymptotic, within=0.06)


def test_mass_and_width():
    ws, scan = b.bump(events=200_000, signal=600), {"m": "110:150:21", "width": [1.5, 2, 4]}
    result = run(ws, scan, z_local=4, bins="centres")
    assert_p(result, result.p_asymptotic, 0.03 * result.p_asymptotic)
    for name, value in result.best_point.items():
        ws.var(name).setVal(value)
    assert result.scan.q.max() == pytest.approx(b.plain_q(ws), abs=0.01)


def test_a_peak_far_narrower_than_the_range():
    ws = b.bump(events=300, signal=8, bins=None, width=0.02)
    ws.var("m").setVal(128)
    assert roosig.scan(ws, {"m": [115, 128, 141]}).q_obs == pytest.approx(b.plain_q(ws), abs=0.01)


@pytest.mark.parametrize("min_acceptance", [0, 1], ids=["by rejection", "by RooFit"])
def test_a_peak_that_roofits_numeric_sampler_overlooks(min_acceptance, monkeypatch):
    monkeypatch.setattr(rejection, "MIN_ACCEPTANCE", min_acceptance)
    ws = b.workspace("Gaussian::peak(x[100,160], 128, 0.004)", "Uniform::flat(x)", "mu[1,0,9000]", "level[5]")
    ws.Import(b.ROOT.RooRealSumPdf("model", "", [ws["peak"], ws["flat"]], [ws["mu"], ws["level"]], True))
    ws.factory("SUM::same(prod::events(mu, 0.01002651)*peak, 300*flat)")
    b.configure(b.add_data(ws, {"x": [*np.linspace(100.1, 159.9, 300), 128.001, 127.998, 128.004, 128]}))
    numeric, direct = (
        roosig.local_significance(roosig.load_model(ws, pdf=pdf), seed=1, jobs=1) for pdf in ("model", "same")
    )
    assert_p(numeric, direct.p_value, direct.p_error, within=0.2)


def test_a_null_that_depends_on_the_mass():
    ws = b.workspace(
        "Gaussian::sig(x[100,160], m[130], 2)",
        "expr::ns('mu+15*spurious', mu[0,0,500], spurious[0,-5,5])",
        "SUM::main(ns*sig, nb[2000,0,9000]*Exponential::bkg(x, c[-0.03]))",
        "PROD::model(main, Gaussian::aux(g[0], spurious, 1))",
    )
    b.configure(b.add_histogram(ws, np.histogram(b.bump_events(2000, 80), 60, (100, 160))[0]), globs="g")
    result = run(ws, {"m": [120, 128, 140]}, bins="centres", z_local=2.5)
    for mass, q in zip([120, 128, 140], result.scan.q, strict=True):
        ws.var("m").setVal(mass)
        assert q == pytest.approx(b.plain_q(ws, GlobalObservables=b.args(ws, "g")), abs=0.01)
    plain = run(ws, {"m": [120, 128, 140]}, bins="centres", z_local=2.5, method="plain-toys", seed=2)
    assert_p(result, plain.p_value, plain.p_error)


def test_minuit_takes_over_fits_that_do_not_converge(monkeypatch):
    model = roosig.load_model(b.on_off())
    expected = roosig.local_significance(model, toys=300, seed=1)
    monkeypatch.setattr(newton, "MAX_STEPS", 0)
    result = roosig.local_significance(model, toys=300, seed=1)
    assert result.n_failed == 0
    assert result.toys.q == pytest.approx(expected.toys.q, abs=0.01)


def test_an_engine_that_stops_early_is_caught_and_dropped(monkeypatch):
    monkeypatch.setattr(newton, "SETTLED", 1e6)
    ws = b.bump(events=5000, signal=120, slope="c[-0.01,-0.2,0.05]")
    result = roosig.local_significance(ws, bins="centres", precision=0.1, seed=1, jobs=1)
    assert result.engine == "minuit"
    assert result.q_obs == pytest.approx(b.plain_q(ws), abs=minima_check.TOLERANCE)
    assert_p(result, result.p_asymptotic, within=0.35)


def test_a_point_without_signal_has_the_null_as_its_best_fit():
    ws = b.counts_model(["30+mu*m"], [38], ["mu[1,0,90]", "m[1,0,9]"])
    ws["m"].setConstant(True)
    result = roosig.scan(ws, "m=0,1")
    assert result.scan.pois["mu"] == pytest.approx([0, 8], abs=0.01)
    assert not result.notes
