"""Expected significances, with and without the observed data."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, special, stats

import builders as b
import roosig
import truths
from roosig.cli.commands import commands

SHARES = stats.norm.cdf([-2, -1, 0, 1, 2])
EDGES = np.linspace(100, 160, 31)


def exact_band(q, chance, p):
    """The quantiles of Z and the power, over all outcomes with their q, their chance with the signal, and their p."""
    order = np.argsort(q, kind="stable")
    z = stats.norm.isf(np.minimum(p, 1))
    return z[order][np.searchsorted(chance[order].cumsum(), SHARES)], [chance[z >= level].sum() for level in (3, 5)]


def asimov_z(signal, background):
    return np.sqrt(2 * np.sum((signal + background) * np.log1p(signal / background) - signal))


def known_bump(counts=None):
    """A peak on a known background of 2,000 events."""
    ws = b.bump_pdf(slope="c[-0.03]", fixed_yield=True)
    counts = np.round(2000 * truths.binned_bump_shapes(EDGES, [130])[0]) if counts is None else counts
    return b.configure(b.add_histogram(ws, counts))


@pytest.mark.parametrize(("signal", "background"), [(12, 3.2), (7.3, 0.9)])
def test_toys_give_the_steps_of_a_count(signal, background):
    n = np.arange(100)
    band, power = exact_band(n, stats.poisson.pmf(n, signal + background), stats.poisson.sf(n - 1, background))
    result = roosig.expected_significance(b.counting(2, background), {"mu": signal}, seed=1, jobs=1)
    assert result.z_band == pytest.approx(band, abs=0.03)
    assert list(result.power.values()) == pytest.approx(power, abs=0.01)
    assert max(result.z_band_error) < 0.02
    assert result.z_asimov == pytest.approx(asimov_z(signal, background), rel=1e-4)
    assert abs(result.z - result.z_asimov) > 0.05


def test_toys_have_the_nuisance_parameters_of_the_null_fit():
    fitted = (18 + 9) / 4
    n, off = (axis.ravel() for axis in np.indices((120, 120)))
    q, null = truths.on_off_q(n, off, 3), stats.poisson.pmf(n, fitted) * stats.poisson.pmf(off, 3 * fitted)
    order = np.argsort(q)
    p = null[order][::-1].cumsum()[::-1][np.searchsorted(q[order], q - 1e-6)]
    band, power = exact_band(q, stats.poisson.pmf(n, fitted + 15) * stats.poisson.pmf(off, 3 * fitted), p)
    result = roosig.expected_significance(b.on_off(), "mu=15", seed=1, jobs=1, precision=0.02)
    assert result.z_band == pytest.approx(band, abs=0.06)
    assert list(result.power.values()) == pytest.approx(power, abs=0.02)


@pytest.mark.parametrize(
    ("options", "background"),
    [({}, 27 / 4), ({"prefit": True}, 3), ({"fit_at": "signal"}, None)],
    ids=["null", "prefit", "signal"],
)
def test_the_asimov_dataset_has_the_chosen_nuisance_parameters(options, background):
    background = background or optimize.brentq(lambda x: 18 / (5 + x) + 9 / x - 4, 0.1, 50)
    z = np.sqrt(truths.on_off_q(5 + background, 3 * background, 3))
    result = roosig.expected_significance(b.on_off(), "mu=5", method="asymptotic", **options)
    assert result.z_band == pytest.approx(np.maximum(z + np.arange(-2, 3), 0), abs=2e-3)
    assert result.power["3"] == pytest.approx(stats.norm.sf(3 - z), rel=0.01)


def test_the_asimov_dataset_of_unbinned_events():
    x = np.linspace(100, 160, 6001)[1::2]
    background, (peak,) = truths.bump_shapes(x, [130])
    ws = b.configure(b.add_data(b.bump_pdf(40, slope="c[-0.03]", fixed_yield=True), {"x": b.bump_events(40, 0)}))
    result = roosig.expected_significance(ws, "mu=9", method="asymptotic")
    assert result.z == pytest.approx(asimov_z(9 * peak * 0.02, 40 * background * 0.02), rel=1e-3)


@pytest.mark.parametrize(("sides", "signal"), [("two_sided", -30), ("uncapped", -30), ("uncapped", 40)])
def test_deficits_in_large_samples(sides, signal):
    shift = np.sign(signal) * asimov_z(signal, 400.3)
    if sides == "uncapped":
        band = shift + np.arange(-2, 3)
    else:
        band = stats.norm.isf(2 * stats.norm.sf(np.sqrt(stats.ncx2.ppf(SHARES, 1, shift**2))))
    model, options = roosig.load_model(b.counting(400, 400.3)), {sides: True, "seed": 1, "jobs": 1}
    asymptotic = roosig.expected_significance(model, {"mu": signal}, method="asymptotic", **options)
    assert asymptotic.z_band == pytest.approx(band, abs=2e-3)
    toys = roosig.expected_significance(model, {"mu": signal}, precision=0.03, **options)
    assert toys.z_band[1:] == pytest.approx(band[1:], abs=0.15)


def test_a_signal_that_is_too_small_shows_no_excess():
    result = roosig.expected_significance(b.counting(), "mu=0.5", seed=1, jobs=1, precision=0.05)
    assert result.to_dict()["z_band"][:2] == [0, 0]
    assert result.q_band[:2] == (0, 0)
    assert "no excess to" in repr(result)


def test_the_global_band_against_plain_toys():
    masses, rng = np.linspace(110, 150, 11), np.random.default_rng(1)
    background, peaks = truths.binned_bump_shapes(EDGES, masses)
    injected = 2000 * background + 50 * truths.binned_bump_shapes(EDGES, [123])[1][0]
    null, signal = (
        truths.binned_scan_q(rng.poisson(means, (count, 30)), 2000 * background, peaks, np.ones(11)).max(axis=1)
        for means, count in ((2000 * background, 30_000), (injected, 6000))
    )
    band = stats.norm.isf([np.mean(null >= q) for q in np.quantile(signal, SHARES[1:4])])
    model, scan = roosig.load_model(known_bump()), {"m": masses}
    result = roosig.expected_significance(model, "mu=50,m=123", scan, seed=1, jobs=1, precision=0.04)
    assert result.z_band[1:4] == pytest.approx(band, abs=0.14)
    assert result.power["3"] == pytest.approx(np.mean(signal >= np.quantile(null, stats.norm.cdf(3))), abs=0.04)

    # The place that is left out is the stored one, and its Asimov Z goes through the field.
    asymptotic = roosig.expected_significance(model, "mu=50", scan, method="asymptotic")
    z = asimov_z(50 * peaks[5], 2000 * background)
    assert (asymptotic.signal, asymptotic.z_asimov) == ({"mu": 50, "m": 130}, pytest.approx(z, rel=1e-3))
    assert asymptotic.z == pytest.approx(stats.norm.isf(np.mean(null >= z**2)), abs=0.06)


def templates(data):
    channel = {"signal": [2, 9, 3], "background": [30, 20, 10], "norm": {"a": 0.1}, "stat": 0.05, "data": data}
    return b.histfactory({"one": channel})


def carrying(measured):
    """The global observable comes with the data."""
    ws = b.on_off()
    data, off = b.dataset(ws, {"n": [measured]}, name="obs"), b.ROOT.RooRealVar("off", "", measured)
    data.setGlobalObservables({off})
    ws.Import(data)
    return roosig.load_model(ws, data="obs")


def in_rows(counts):
    """Bins as the rows of a weighted dataset."""
    ws = b.bump_pdf()
    ws.var("x").setBins(30)
    return b.configure(b.add_data(ws, {"x": EDGES[1:] - 1}, counts))


BLIND = {
    "count": (lambda: b.on_off(0), lambda: b.on_off(70), None),
    "carried": (lambda: carrying(2), lambda: carrying(40), None),
    "binned": (lambda: b.bump(bins=30), lambda: b.configure(b.add_histogram(b.bump_pdf(), np.zeros(30))), "m=120,130"),
    "rows": (lambda: in_rows(np.ones(30)), lambda: in_rows(np.arange(30)), None),
    "unbinned": (lambda: b.bump(60, 0, None), lambda: b.bump(60, 45, None, seed=2), "m=120,130"),
    "templates": (lambda: templates([1, 1, 1]), lambda: templates([0, 90, 7]), None),
}


@pytest.mark.parametrize("name", BLIND)
def test_prefit_gives_the_same_for_any_observed_data(name):
    *makers, scan = BLIND[name]
    outputs = []
    for ws in (make() for make in makers):
        options = {"prefit": True, "seed": 1, "jobs": 1}
        results = [roosig.expected_significance(ws, "mu=4", scan, toys=64, **options)]
        if scan:
            results.append(roosig.global_significance(ws, scan, z_local=3, toys=64, **options))
            results.append(roosig.global_significance(ws, scan, z_local=3, method="gp", **options))
        assert not any(result.spectra for result in results)
        outputs.append([(repr(r), json.dumps(r.to_dict()), r.identity, r.ensemble, r.settings) for r in results])
    assert outputs[0] == outputs[1]


@pytest.mark.parametrize("bins", [None, 10])
def test_prefit_needs_no_dataset(bins):
    ws = b.configure(b.bump_pdf(slope="c[-0.03]", fixed_yield=True), observables="x")
    if bins:
        ws.var("x").setBins(bins)
    background, (peak,) = truths.binned_bump_shapes(np.linspace(100, 160, (bins or 3000) + 1), [130])
    model = roosig.load_model(ws)
    result = roosig.expected_significance(model, "mu=50", prefit=True, method="asymptotic")
    assert result.z == pytest.approx(asimov_z(50 * peak, 2000 * background), rel=1e-3)
    assert f"taken as {'binned' if bins else 'unbinned'}" in repr(result)
    with pytest.raises(roosig.InputError, match=r"no dataset.*--prefit"):
        roosig.expected_significance(model, "mu=50")


def test_the_trials_factor_before_there_are_data():
    ws = b.configure(b.bump_pdf(slope="c[-0.03]", fixed_yield=True), observables="x")
    ws.var("x").setBins(30)
    # Peaks so far apart are independent trials.
    result = roosig.global_significance(ws, "m=110,130,150", z_local=4, prefit=True, method="gp", seed=1)
    assert result.trials_factor == pytest.approx(3, rel=0.02)
    assert result.scan is None


def test_prefit_takes_a_count_from_the_model_config():
    ws = b.configure(b.workspace("Poisson::model(n[0,1000], sum::nu(mu[1,0,100], b[3.2]))"), observables="n")
    result = roosig.expected_significance(ws, "mu=12", prefit=True, method="asymptotic")
    assert result.z == pytest.approx(np.sqrt(2 * (special.xlogy(15.2, 15.2 / 3.2) - 12)), rel=1e-4)


def test_what_cannot_be_answered_is_refused():
    bump, shape = roosig.load_model(b.bump(bins=30)), b.bump_pdf()
    shape.factory("SUM::shape(f[0.1,0,1]*sig, bkg)")
    b.configure(b.add_data(shape, {"x": b.bump_events(50, 0)}), "shape", "f")
    per_event = b.configure(b.add_data(b.bump_pdf(), {"x": b.bump_events(50, 0), "width": np.linspace(1, 3, 50)}))
    for model, signal, options, message in [
        (bump, "mue=1", {}, "Nearest: mu"),
        (bump, "nb=100", {}, "needs the value of a POI"),
        (bump, "mu=-5", {}, "outside the range that fits allow"),
        (bump, "mu=5,m=120", {}, "m is constant.*--set"),
        (bump, "mu=5", {"scan": "m=105,110"}, "stored value m=130 is outside the scan"),
        (bump, "mu=5", {"method": "asymptotic", "toys": 100}, "need --method toys"),
        (bump, "mu=5", {"prefit": True, "fit_at": "signal"}, "leave out --prefit"),
        (bump, "mu=1e4", {}, "over the limit of 35"),
        (roosig.load_model(per_event, conditional="width"), "mu=5", {"prefit": True}, "conditional on width"),
        (shape, "f=0.1", {"prefit": True}, "not extended"),
        (b.configure(b.bump_pdf()), "mu=5", {"prefit": True}, "which variables of model are its observables"),
    ]:
        with pytest.raises(roosig.InputError, match=message):
            roosig.expected_significance(model, signal, **options)
    with pytest.raises(roosig.InputError, match="give --z-local"):
        roosig.global_significance(bump, "m=120,130", prefit=True)


def test_shards_files_and_resuming(tmp_path):
    model, options = roosig.load_model(b.on_off()), {"signal": "mu=15", "seed": 3, "jobs": 1}
    whole = roosig.expected_significance(model, toys=1024, **options)
    for index in range(2):
        roosig.expected_significance(model, toys=1024, shard=(index, 2), output=tmp_path / f"{index}.root", **options)
    merged = roosig.merge(sorted(tmp_path.glob("?.root")))
    roosig.expected_significance(model, toys=512, output=tmp_path / "out.root", **options)
    roosig.expected_significance(model, toys=1024, output=tmp_path / "out.root", resume=True, **options)
    for result in (merged, roosig.load_result(tmp_path / "out.root")):
        assert (result.to_dict(), repr(result)) == (whole.to_dict(), repr(whole))
    other = roosig.expected_significance(model, "mu=16", seed=4, toys=64, jobs=1)
    with pytest.raises(roosig.InputError, match="differ in their proposal"):
        roosig.merge([whole, other])
    with pytest.raises(roosig.InputError, match="hold the same toys"):
        roosig.merge([whole, replace(whole)])


def test_the_command(tmp_path):
    words = ["expected", str(b.saved(b.counting(), tmp_path / "ws.root")), "--signal", "mu=12", "--json"]
    answer = json.loads(commands.main([*words, "--method", "asymptotic", "--prefit"], standalone_mode=False))
    assert answer["z"] == answer["z_band"][2] == pytest.approx(asimov_z(12, 3.2), rel=1e-4)
    assert (list(answer["power"]), answer["prefit"]) == (["3", "5"], True)


def test_a_quantile_that_no_null_toy_reaches_is_unknown():
    result = roosig.expected_significance(b.counts_model(["30+mu", "20+3*mu"], [38, 21]), "mu=4", toys=1, seed=1)
    assert result.to_dict()["power"] == {"3": None, "5": None}
    assert np.isnan(result.z_band[-1])
    assert "Too few toys" in repr(result)
