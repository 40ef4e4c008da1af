"""Nuisance parameters that give the likelihood several minima, or the null ensemble a choice."""

import numpy as np
import pytest
from scipy import stats

import builders as b
import roosig
import truths
from roosig import InputError
from roosig.results.record import LOCAL_TABLE
from roosig.sampling import for_ratio
from roosig.search import survey
from truths import assert_p

EDGES = np.arange(100, 161, 2)


def peak_search(
    *commands, signal="mu[0,0,2000]", mean="m", aux="Gaussian::aux(g[0,-12,12], t[0,-6,6], 1)", counts=None
):
    """A peak of width 2 over a known background of 20,000 events, with one constrained parameter t."""
    ws = b.workspace(
        "m[130,100,160]",
        aux,
        *commands,
        f"Gaussian::sig(x[100,160], {mean}, 2)",
        f"SUM::main({signal}*sig, nb[20000]*Exponential::bkg(x, -0.03))",
        "PROD::model(main, aux)",
    )
    for name in ("m", "g"):
        ws[name].setConstant(True)
    return b.configure(b.add_histogram(ws, expected_counts(130, 260) if counts is None else counts), globs="g")


def expected_counts(mass, events):
    background, (signal,) = truths.binned_bump_shapes(EDGES, [mass])
    return np.round(20_000 * background + events * signal)


def whitened(masses):
    """The unit vector of a peak at each mass, and its significance for each event."""
    background, signals = truths.binned_bump_shapes(EDGES, masses)
    vectors = signals / np.sqrt(20_000 * background)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True), np.linalg.norm(vectors, axis=1)


def gaussian_toys(count=400_000):
    """Whitened fluctuations of the bins, and of the global observable."""
    rng = np.random.default_rng(0)
    return rng.normal(size=(count, len(EDGES) - 1)).astype(np.float32), rng.normal(size=(count, 1)).astype(np.float32)


def scaled(size, **options):
    return peak_search(f"expr::mean('m*(1+{size}*t)', m, t)", mean="mean", **options)


@pytest.mark.parametrize("size", [0.002, 0.008, 0.03])
def test_an_energy_scale_of_any_size(size):
    shifts, (bins, measured) = np.linspace(-5.5, 5.5, 111), gaussian_toys()
    z = bins @ whitened(130 * (1 + size * shifts))[0].T.astype(np.float32)
    q = (np.maximum(z, 0) ** 2 - (shifts - measured) ** 2).max(axis=1)
    result = roosig.local_significance(scaled(size), z_local=3, precision=0.04, seed=1, jobs=1)
    assert_p(result, *truths.share(q >= 9), within=0.15)
    assert result.n_toys < 9000
    assert (result.comparison is not None) == (size > 0.005)


def test_a_scale_reaches_a_peak_several_widths_away():
    counts, shifts = expected_counts(138, 300), np.linspace(0, 4, 401)
    background, signals = truths.binned_bump_shapes(EDGES, 130 * (1 + 0.025 * shifts))
    q = truths.binned_scan_q(counts[None], 20_000 * background, signals, np.ones(len(shifts)))[0] - shifts**2
    result = roosig.local_significance(scaled(0.025, counts=counts), method="asymptotic")
    assert result.q_obs == pytest.approx(q.max(), abs=5e-3)
    assert "t moves the signal too far for the asymptotics" in result.notes[0]


def test_a_field_takes_a_small_scale_and_warns_of_a_large_one():
    scan, options = {"m": "110:150:41"}, {"z_local": 4, "seed": 1, "jobs": 1}
    small, large = (roosig.global_significance(scaled(size), scan, method="gp", **options) for size in (0.002, 0.02))
    assert_p(roosig.global_significance(scaled(0.002), scan, **options), small.p_value, 0.02 * small.p_value, 0.15)
    assert not small.notes
    assert "too far for the asymptotics" in large.notes[0]


def spurious():
    return peak_search("expr::events('mu+30*t', mu[0,0,2000], t)", signal="events")


def test_a_spurious_signal_is_nominal_in_global_toys_and_fitted_in_local_ones():
    masses, (bins, measured) = np.linspace(110, 150, 11), gaussian_toys()
    vectors, sharpness = whitened(masses)
    z = (bins @ vectors.T - 30 * sharpness * measured) / np.hypot(1, 30 * sharpness)
    result = roosig.global_significance(spurious(), {"m": masses}, z_local=3.2, precision=0.03, seed=1, jobs=1)
    assert_p(result, *truths.share(z.max(axis=1) >= 3.2))
    assert result.ensemble["t"] == pytest.approx(0, abs=1e-3)
    assert result.null_fit["t"] == pytest.approx(result.pulls["t"], abs=1e-3)
    assert result.pulls["t"] > 1.5
    assert roosig.local_significance(spurious(), toys=9).ensemble["t"] == pytest.approx(result.null_fit["t"], abs=0.01)


def test_the_nominal_ensemble_comes_from_the_constraints_and_not_the_stored_values():
    ws = b.on_off(18, 9, 3.0)
    ws["b"].setVal(11)
    counts, probability = truths.lattice(np.array([3.0, 9.0]))
    truth = probability[truths.on_off_q(*counts.T, 3.0) >= truths.on_off_q(18, 9, 3.0) - 1e-6].sum()
    result = roosig.local_significance(ws, ensemble="nominal", precision=0.02, seed=1, jobs=1)
    assert result.ensemble["b"] == pytest.approx(3, abs=0.01)
    assert_p(result, truth, within=0.08)


ONE_SIDED = ["100+12*mu+9*abs(t)-2*t", "100+9*abs(t)+2*t"]


def one_sided(counts=(148, 118)):
    """Both variations of t raise the background, one more in each bin."""
    ws = b.counts_model(ONE_SIDED, counts, ["mu[1,0,100]", "t[-0.5,-6,6]"])
    ws.factory("PROD::whole(model, Gaussian::aux(g[0,-12,12], t, 1))")
    ws["g"].setConstant(True)
    return roosig.load_model(ws, pdf="whole", global_observables="g")


def one_sided_q(counts, measured, t=None):
    t = np.linspace(-5, 5, 401) if t is None else t
    first, second = 100 + 9 * np.abs(t) - 2 * t, 100 + 9 * np.abs(t) + 2 * t
    rest = second - counts[:, 1:] * np.log(second) + (t - measured[:, None]) ** 2 / 2
    null, free = (rate - counts[:, :1] * np.log(rate) + rest for rate in (first, np.maximum(first, counts[:, :1])))
    return 2 * (null.min(axis=1) - free.min(axis=1)), t[null.argmin(axis=1)]


@pytest.fixture(scope="module")
def one_sided_truth():
    (q,), (t,) = one_sided_q(np.array([[148, 118]]), np.zeros(1), np.linspace(-5, 5, 10001))
    rng, passing = np.random.default_rng(0), []
    for _ in range(20):
        counts = rng.poisson([100 + 9 * abs(t) - 2 * t, 100 + 9 * abs(t) + 2 * t], (10_000, 2))
        passing.append(one_sided_q(counts, rng.normal(t, 1, len(counts)))[0] >= 6.25)
    return q, truths.share(np.concatenate(passing))


def test_a_one_sided_systematic_has_the_lowest_minima_in_data_and_toys(one_sided_truth):
    result = roosig.local_significance(one_sided(), z_local=2.5, precision=0.03, seed=1, jobs=1)
    assert_p(result, *one_sided_truth[1])
    for counts in ((148, 118), (140, 135), (125, 128)):
        truth = one_sided_q(np.array([counts]), np.zeros(1), np.linspace(-5, 5, 10001))[0][0]
        assert roosig.local_significance(one_sided(counts), method="asymptotic").q_obs == pytest.approx(truth, abs=5e-3)


def test_the_check_finds_a_minimum_that_the_search_has_missed(monkeypatch):
    monkeypatch.setattr(survey, "find_folds", lambda *_: {})
    truth = one_sided_q(np.array([[118, 148]]), np.zeros(1), np.linspace(-5, 5, 10001))[1][0]
    assert truth > 0
    assert roosig.local_significance(one_sided((118, 148)), method="asymptotic").null_fit["t"] == pytest.approx(
        truth, abs=0.01
    )


def test_the_pilot_learns_a_tail_that_the_first_proposal_misses(monkeypatch):
    model, options = roosig.load_model(scaled(0.03)), {"z_local": 4.5, "precision": 0.05, "jobs": 1}
    covered = roosig.local_significance(model, seed=0, **options)
    monkeypatch.setattr(for_ratio, "with_shifted_tails", lambda asimov, shifts, top, z: top)
    assert_p(roosig.local_significance(model, seed=1, **options), covered.p_value, covered.p_error, within=0.2)


def test_learning_leaves_a_good_mixture_good():
    model = roosig.load_model(scaled(0.012))
    toys = [roosig.local_significance(model, z_local=5, precision=0.1, seed=seed, jobs=1).n_toys for seed in range(6)]
    assert np.median(toys) < 2000


def test_what_scales_a_whole_bin_is_no_shift():
    rates = ["g*(30+6*mu)", "20+4*mu"]
    ws = b.counts_model(rates, (49, 22), ["mu[1,0,100]", "g[1,1e-3,9]"])
    ws.factory("PROD::whole(model, Gaussian::aux(x[1,-99,99], g, 0.4))")
    ws["x"].setConstant(True)
    model = roosig.load_model(ws, pdf="whole", global_observables="x")
    result = roosig.local_significance(model, z_local=3, seed=1, jobs=1)
    assert result.settings["components"] < 10
    assert np.std(np.sqrt(result.toys.q) - np.sqrt(result.toys.q_quick)) < 0.2


def test_a_run_notices_heavy_weights_and_mends_its_mixture(monkeypatch, tmp_path):
    model, options = roosig.load_model(scaled(0.012)), {"z_local": 4.5, "precision": 0.05, "jobs": 1}
    covered = roosig.local_significance(model, seed=0, **options)
    monkeypatch.setattr(for_ratio, "with_shifted_tails", lambda asimov, shifts, top, z: top)
    monkeypatch.setattr(for_ratio.RatioProposal, "_learned", lambda self, mixture, tail: (mixture, tail))
    result = roosig.local_significance(model, seed=1, output=tmp_path / "result.root", **options)
    assert result.toys.component.max() >= result.settings["components"]
    assert result.largest_weight_share < 0.035
    assert_p(result, covered.p_value, covered.p_error, within=0.2)
    resumed = roosig.local_significance(model, output=tmp_path / "result.root", resume=True, **options)
    assert resumed.p_value == result.p_value


def test_the_local_toys_of_a_search_stop_at_their_limit(monkeypatch):
    monkeypatch.setattr("roosig.inference.by_toys.LOCAL_PATIENCE", 512)
    ws = b.bump(events=6, signal=4, slope="c[-0.03]", fixed_yield=True)
    result = roosig.global_significance(ws, {"m": "110:150:5"}, seed=1, jobs=1)
    assert len(result.tables[LOCAL_TABLE]) == 512
    assert result.p_error / result.p_value <= 0.05 < result.p_local_error / result.p_local


def test_the_trials_factor_divides_by_the_local_toys():
    ws = b.bump(events=6, signal=4, slope="c[-0.03]", fixed_yield=True)
    result = roosig.global_significance(ws, {"m": "110:150:21"}, seed=1, jobs=1)
    local = roosig.local_significance(ws, set=result.best_point, precision=0.02, seed=2, jobs=1)
    assert abs(result.p_local - local.p_value) < 3 * np.hypot(result.p_local_error, local.p_error)
    assert result.p_local == pytest.approx(local.p_value, rel=0.15)
    assert result.trials_factor == pytest.approx(result.p_value / result.p_local)
    assert result.p_local < 0.85 * stats.norm.sf(result.q_obs**0.5)
    assert "counts are too low" in roosig.global_significance(ws, {"m": "110:150:21"}, method="gp").notes[0]


def test_a_field_refuses_a_root_of_the_poi():
    ws = peak_search("expr::events('sqrt(mu)', mu[1,0,1e6])", signal="events")
    with pytest.raises(InputError, match="linear in mu next to the null"):
        roosig.global_significance(ws, {"m": "110:150:5"}, method="gp")


def test_the_diagnostics_reach_the_text_the_json_and_the_file(tmp_path):
    ws = b.bounded_on_off(60, 30, 3, 200, 15)
    result = roosig.local_significance(ws, seed=1, jobs=1, output=tmp_path / "result.root")
    weights = np.exp(result.toys.log_weight[result.toys.q >= result.q_obs - 2e-3])
    assert result.largest_weight_share == pytest.approx(weights.max() / weights.sum())
    assert result.at_bounds == {"b": 15}
    assert result.pulls == {"b": pytest.approx(5 / np.sqrt(10 / 3), rel=1e-3)}
    assert roosig.load_result(tmp_path / "result.root").to_dict() == result.to_dict()
    assert all(words in repr(result) for words in ("on a bound", "b = 15", "b +2.74", "largest weight"))


def test_a_background_only_model_config_is_no_choice_to_mention():
    ws = b.counting()
    b.configure(ws, name="ModelConfig_bonly")
    assert roosig.local_significance(ws, method="asymptotic").notes == ()
