"""Ordinary workspaces that are easy to misread: each gives the right value, or a refusal that names the cause."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

import builders as b
import roosig
import truths
from builders import ROOT
from roosig import InputError
from truths import assert_p

EVENTS = b.bump_events(300, 25)


def q_of(ws, set=None, **options):
    return roosig.local_significance(roosig.load_model(ws, **options), method="asymptotic", set=set).q_obs


def toys(ws, **options):
    return roosig.local_significance(ws, precision=0.03, seed=1, jobs=1, **options)


def peak_q(x, low=100, high=160):
    """q for a peak at 128 over a free exponential, of the events between two values."""
    x = x[(x > low) & (x < high)]
    signal = stats.norm.pdf(x, 128, 2)

    def nll(mu, c, nb):
        return mu + nb - np.log(mu * signal + nb * c * np.exp(c * (x - low)) / np.expm1(c * (high - low))).sum()

    return truths.profiled_q(nll, [10, -0.03, len(x)], [(0, 200), (-0.2, -1e-3), (1, 2000)])


def peak(*commands, pdf="model"):
    ws = b.bump_pdf(300)
    ws["m"].setVal(128)
    for command in commands:
        assert ws.factory(command)
    return b.configure(b.add_data(ws, {"x": EVENTS}), pdf)


def test_a_poisson_mean_that_is_a_bare_parameter():
    q, p = truths.exact_on_off(28, 10, 1.0)
    result = toys(b.bare_on_off(28, 10))
    assert result.q_obs == pytest.approx(q, abs=2e-3)
    assert_p(result, p)


def test_a_poisson_mean_that_is_the_poi():
    ws = b.configure(b.add_data(b.workspace("Poisson::model(n[0,500], mu[5,0,100])"), {"n": [15]}))
    assert_p(toys(ws, null={"mu": 5}), stats.poisson.sf(14, 5))


def test_a_binned_likelihood_is_poisson_even_if_not_extended():
    q, p = truths.exact_counts(lambda mu: np.array([20, 10]) + mu * np.array([4, 3]), (0, 20), [36, 23])
    result = toys(b.poisson_sum([36, 23], [4, 3], [20, 10]))
    assert result.q_obs == pytest.approx(q, abs=2e-3)
    assert_p(result, p)


def test_events_under_a_shifted_histogram_stay_events():
    ws = b.workspace("x[100,160]", "d[-30,30]", "m[128,110,150]", "expr::dx('x-m', x, m)")
    ws["m"].setConstant(True)
    shape = np.diff(stats.norm.cdf(np.arange(-30, 31), 0, 2))
    b.add_histogram(ws, shape, "d", "shape")
    ws.Import(ROOT.RooHistPdf("sig", "", ROOT.RooArgList(ws["dx"]), ROOT.RooArgList(ws["d"]), ws.data("shape")))
    b.add_histogram(ws, [5, 3, 2], "x", "coarse")
    ws.factory("SUM::model(mu[1,0,200]*sig, nb[300,1,2000]*HistPdf::bkg(x, coarse))")
    b.configure(b.add_data(ws, {"x": EVENTS}))
    signal = np.r_[shape, np.zeros(2)][(EVENTS - 98).astype(int)]
    background = np.array([5, 3, 2])[((EVENTS - 100) // 20).astype(int)] / 200
    truth = truths.profiled_q(
        lambda mu, nb: mu + nb - np.log(mu * signal + nb * background).sum(), [10, 300], [(0, 200), (1, 2000)]
    )
    assert q_of(ws, data="data") == pytest.approx(truth, abs=0.01)
    ws["m"].setConstant(False)
    with pytest.raises(InputError, match="m slides the steps of the histogram sig"):
        q_of(ws, data="data")


def test_a_fixed_coefficient_range_with_a_constraint():
    ws = b.bump_pdf(100)
    ws["m"].setVal(128)
    ws["x"].setRange("window", 118, 138)
    ws["model"].fixCoefNormalization(b.args(ws, "x"))
    ws["model"].fixCoefRange("window")
    ws.factory("PROD::whole(model, Gaussian::aux(g[100], nb, 5))")
    b.configure(b.add_data(ws, {"x": EVENTS}), "whole", globs="g")

    def nll(mu, c, nb):
        background, (signal,) = truths.bump_shapes(EVENTS, [128], slope=c)
        everywhere = nb * np.expm1(60 * c) / (np.exp(38 * c) - np.exp(18 * c))
        return mu + everywhere - np.log(mu * signal + everywhere * background).sum() + (nb - 100) ** 2 / 50

    truth = truths.profiled_q(nll, [10, -0.03, 100], [(0, 200), (-0.2, -1e-3), (1, 2000)])
    assert q_of(ws) == pytest.approx(truth, abs=5e-3)


def test_moment_morphing():
    ws = b.bump_pdf(300)
    ends = ROOT.RooArgList(*(ws.factory(f"Gaussian::at{mass}(x, {mass}, 2)") for mass in (120, 140)))
    masses, linear = ROOT.TVectorD(2, np.array([120.0, 140.0])), ROOT.RooMomentMorph.Linear
    ws.Import(ROOT.RooMomentMorph("morph", "", ws["m"], ROOT.RooArgList(ws["x"]), ends, masses, linear))
    ws.factory("SUM::morphed(mu*morph, nb*bkg)")
    b.configure(b.add_data(ws, {"x": EVENTS}), "morphed")
    assert q_of(ws, {"m": 128}) == pytest.approx(peak_q(EVENTS), abs=0.01)


def test_integral_morphing_with_a_cached_alpha():
    ws = b.bump_pdf(300)
    ends = [ws.factory(f"Gaussian::at{mass}(x, {mass}, 2)") for mass in (136, 120)]
    alpha = ws.factory("alpha[0.5,0,1]")
    alpha.setConstant(True)
    alpha.setBins(5, "cache")
    ws["x"].setBins(300, "cache")
    ws.Import(ROOT.RooIntegralMorph("morph", "", *ends, ws["x"], alpha, True))
    ws.factory("SUM::morphed(mu*morph, nb*bkg)")
    b.configure(b.add_data(ws, {"x": EVENTS}), "morphed")
    assert q_of(ws) == pytest.approx(b.plain_q(ws, "morphed", EvalBackend="legacy"), abs=0.01)


@pytest.mark.parametrize("template", [0, 1])
def test_lagrangian_morphing(template, tmp_path):
    """Rates that are quadratic in a coupling, from samples at three of its values."""
    standard, interference, square = np.array([[40.0, 20, 8], [4, 5, 3], [1, 2, 4]])
    file, names = ROOT.TFile(str(tmp_path / "samples.root"), "RECREATE"), ["zero", "up", "down"]
    for name, coupling in zip(names, (0, 1, -1), strict=True):
        spectrum, card = ROOT.TH1F("x", "", 3, 0, 3), ROOT.TH1F("param_card", "", 2, 0, 2)
        for index, value in enumerate(standard + coupling * interference + coupling**2 * square):
            spectrum.SetBinContent(index + 1, value)
        for index, (label, value) in enumerate((("kSM", 1), ("mu", coupling))):
            card.GetXaxis().SetBinLabel(index + 1, label)
            card.SetBinContent(index + 1, value)
        folder = ROOT.TFolder(name, name)
        for histogram in (spectrum, card):
            histogram.SetDirectory(ROOT.nullptr)
            folder.Add(histogram)
        file.WriteTObject(folder)
    file.Close()
    ws, config = b.workspace("kSM[1]", "mu[0.5,0,5]", "one[1]"), ROOT.RooLagrangianMorphFunc.Config()
    config.fileName, config.observableName, config.folderNames = file.GetName(), "x", names
    config.couplings.add(b.args(ws, "kSM,mu"))
    ws.Import(ROOT.RooLagrangianMorphFunc("morph", "", config), RecycleConflictNodes=True)
    ws["mu"].setRange(0, 5)
    ws.Import(ROOT.RooRealSumPdf("model", "", [ws["morph"]], [ws["one"]], True))
    ws["model"].setAttribute("BinnedLikelihood", bool(template))
    b.configure(b.add_histogram(ws, [52, 36, 21]))
    q, p = truths.exact_counts(lambda c: standard + c * interference + c**2 * square, (0, 5), [52, 36, 21])
    result = toys(roosig.load_model(ws, data="data"))
    assert result.q_obs == pytest.approx(q, abs=5e-3)
    assert_p(result, p)


FRAGILE = """
import builders as b, roosig
b.ROOT.gInterpreter.Declare('''
struct Fragile : RooGaussian {
   using RooGaussian::RooGaussian;
   TObject *clone(const char *name) const override { return new Fragile(*this, name); }
   Fragile(const Fragile &other, const char *name) : RooGaussian(other, name) {}
   void doEval(RooFit::EvalContext &context) const override { FAULT; }
};''')
ws = b.bump(300, 25, None)
ws.Import(b.ROOT.Fragile("own", "", ws["x"], ws["m"], ws["width"]))
ws.factory("SUM::custom(mu*own, nb*bkg)")
print(roosig.local_significance(roosig.load_model(ws, pdf="custom"), set={"m": 128}, method="asymptotic").q_obs)
"""


@pytest.mark.parametrize("fault", ["abort()", "for (auto &value : context.output()) value = 0.2"])
def test_a_class_that_crashes_or_misleads_the_batched_back_end(fault, request):
    printed = subprocess.check_output([sys.executable, "-c", FRAGILE.replace("FAULT", fault)], cwd=request.path.parent)
    assert float(printed.split()[-1]) == pytest.approx(peak_q(EVENTS), abs=5e-3)


def two_channels():
    ws = b.bump_pdf(300)
    ws["m"].setVal(128)
    ws.factory("SUM::other(mu*sig, nb2[400,1,2000]*bkg)")
    ws.factory("SIMUL::both(ch[A=0,B=1], A=model, B=other)")
    ws.cat("ch").setRange("keep", "A")
    columns = {"x": np.r_[EVENTS, b.bump_events(400, 0, seed=2)], "ch": ["A"] * len(EVENTS) + ["B"] * 400}
    return b.configure(b.add_data(ws, columns), "both")


@pytest.mark.parametrize("options", [{"fit_range": "keep"}, {"pdf": "model"}], ids=["range", "one channel's pdf"])
def test_one_of_two_channels(options):
    assert q_of(two_channels(), **options) == pytest.approx(peak_q(EVENTS), abs=5e-3)


def test_a_pdf_that_is_no_channel_of_the_data_is_refused():
    ws = two_channels()
    ws.factory("SUM::third(mu*sig, nb*Uniform::flat(x))")
    with pytest.raises(InputError, match="holds the channels of both"):
        q_of(ws, pdf="third")


def test_a_constant_category_chooses_the_pdf():
    ws = peak(
        "SUM::other(mu*sig, nb*Uniform::flat(x))", "SIMUL::either(which[B=0,A=1], B=other, A=model)", pdf="either"
    )
    ws.cat("which").setLabel("A")
    ws.cat("which").setConstant(True)
    assert q_of(ws) == pytest.approx(peak_q(EVENTS), abs=5e-3)


def test_a_variable_that_was_narrowed_after_the_data_were_made():
    ws = peak()
    ws["x"].setRange(112, 148)
    result = roosig.local_significance(ws, method="asymptotic")
    assert result.q_obs == pytest.approx(peak_q(EVENTS, low=112, high=148), abs=5e-3)
    assert f"Left out {np.sum(np.abs(EVENTS - 130) > 18)} events" in result.notes[0]


@pytest.mark.parametrize("bins", [60, None])
def test_a_pdf_that_reaches_beyond_the_data_is_refused(bins):
    ws = b.bump(300, 25, bins)
    with pytest.raises(InputError, match="cover x from 100 to 160, and the pdf from 99 to 161"):
        q_of(ws, ranges={"x": (99, 161)})
    ws["x"].setRange("recorded", 100, 160)
    assert q_of(ws, ranges={"x": (99, 161)}, fit_range="recorded") == pytest.approx(q_of(ws), abs=5e-3)


def test_a_range_that_cuts_a_bin_is_refused():
    with pytest.raises(InputError, match="cuts through a bin"):
        q_of(b.bump(), ranges={"x": (110.3, 150)})


def test_a_blinded_poi_is_refused():
    ws = b.bump_pdf(300, mu="mu[0,-500,500]")
    ws.Import(ROOT.RooUnblindOffset("hidden", "", "secret", 20, ws["mu"]))
    ws.factory("SUM::blind(hidden*sig, nb*bkg)")
    with pytest.raises(InputError, match="mu is blinded by hidden"):
        q_of(b.configure(b.add_data(ws, {"x": EVENTS}), "blind"))


def test_a_histogram_with_its_own_statistical_constraints():
    signal, simulated, counts = np.array([1.0, 6, 3]), np.array([40.0, 30, 20]), np.array([42, 55, 31])
    ws = b.poisson_sum(counts, signal, simulated)
    function = ROOT.RooParamHistFunc("fluctuating", "", ws.data("background"), ws["x"])
    constraint = ROOT.RooHistConstraint("statistics", "", [function])
    total = ROOT.RooRealSumPdf("total", "", [ws["s"], function], [ws["mu"], ws["one"]], True)
    ws.Import(ROOT.RooProdPdf("whole", "", [total, constraint]), RecycleConflictNodes=True)

    def nll(mu, *gamma):
        rates = np.array(gamma) * simulated
        return truths.poisson_nll(counts, mu * signal + rates) + truths.poisson_nll(simulated, rates)

    truth = truths.profiled_q(nll, [1, 1, 1, 1], [(0, 20), *[(0.1, 3)] * 3])
    result = toys(roosig.load_model(ws, pdf="whole"))
    assert result.q_obs == pytest.approx(truth, abs=5e-3)
    assert_p(result, result.p_asymptotic, 0.05 * result.p_asymptotic, within=0.25)


def test_a_background_only_snapshot_away_from_zero_must_be_settled():
    ws = b.counting(16, 3)
    null = ROOT.RooStats.ModelConfig("B_only", ws)
    null.SetPdf("model")
    ws["mu"].setVal(2)
    null.SetSnapshot(b.args(ws, "mu"))
    ws.Import(null)
    with pytest.raises(InputError, match=r"B_only has mu = 2.*--null mu=2 or --null mu=0"):
        q_of(ws)
    assert_p(toys(ws, null={"mu": 2}), stats.poisson.sf(15, 5))


def test_each_file_keeps_its_own_named_ranges(tmp_path):
    ws, windows = peak(), {"low": (104, 140), "high": (116, 156)}
    for name, window in windows.items():
        ws["x"].setRange("window", *window)
        b.saved(ws, tmp_path / f"{name}.root")
    ws["x"].setRange("window", 101, 102)
    models = {name: roosig.load_model(tmp_path / f"{name}.root", fit_range="window") for name in windows}
    for name, (low, high) in windows.items():
        q = roosig.local_significance(models[name], method="asymptotic").q_obs
        assert q == pytest.approx(peak_q(EVENTS, low=low, high=high), abs=5e-3)
    assert ws["x"].getMax("window") == 102


def test_a_live_workspace_is_left_as_it_was():
    ws = b.bump()
    ws["x"].setRange("window", 110.3, 149.8)

    def state():
        ranges = {
            (leaf.GetName(), name): (leaf.getMin(name), leaf.getMax(name), leaf.getVal(), leaf.isConstant())
            for leaf in ws.allVars()
            for name in map(str, leaf.getBinningNames())
        }
        return ranges, [(n.GetName(), n.clients().size(), set(map(str, n.attributes()))) for n in ws.components()]

    before, model = state(), roosig.load_model(ws, fit_range="window")
    q = roosig.local_significance(model, toys=300, seed=1).q_obs
    assert state() == before
    ws["x"].setRange("window", 100, 105)
    assert roosig.local_significance(model, method="asymptotic").q_obs == pytest.approx(q)
