"""Workspaces from text2workspace.py, against the answers of `combine` itself."""

import gc
import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import uproot
from scipy import stats

import roosig
from roosig import InputError
from roosig.likelihood.derivatives import Derivatives
from roosig.likelihood.likelihood import Likelihood
from roosig.likelihood.tabulated import TemplateTerm
from roosig.model.hypothesis import Hypothesis
from roosig.roofit.assembly import assemble
from roosig.roofit.session import root
from roosig.running.conditions import computing

pytestmark = [
    pytest.mark.combine,
    pytest.mark.skipif(not shutil.which("text2workspace.py"), reason="CMS Combine is not set up"),
]

TEMPLATES = """
imax 2
jmax 2
kmax *
shapes * * shapes.root $CHANNEL_$PROCESS $CHANNEL_$PROCESS_$SYSTEMATIC
shapes sig * shapes.root $CHANNEL_sig$MASS
bin sr cr
observation -1 -1
bin sr sr sr cr cr
process sig top rare sig top
process 0 1 2 0 1
rate -1 -1 -1 -1 -1
lumi lnN 1.05 - 1.05 1.05 -
xsec lnN - 0.85/1.25 1.3 - 1.1
tilt shape - 1 - - 0.5
top_norm rateParam * top 1 [0,5]
theory group = xsec tilt
sr autoMCStats 5
"""
COUNTS = """
imax 2
jmax *
kmax *
bin a b
observation 31 26
bin a a a a b b b b
process ggH b1 b2 b3 ggH qqH b1 b2
process 0 1 2 3 0 -1 1 2
rate 5 6 4 3 1 4 10 8
l1 lnN 1.1 0.8/1.3 - - 1.1 1.1 1.1 -
g1 gmN 8 - - 0.5 - - - - -
g2 gmM - - - 0.25 - - - -
u1 lnU - - - - - - - 1.2
t1 trG - 0.4 - - - - - -
scale rateParam * b1 1
scale param 1 -0.2/+0.35
k rateParam b b2 1 [0,3]
k param 1 0.3 [0.7,1.5]
"""
PARAMETRIC = """
imax 3
jmax 1
kmax *
shapes * * parts.root w:$CHANNEL_$PROCESS
bin sr cr peak
observation -1 -1 -1
bin sr sr cr peak peak
process sig bkg bkg sig bkg
process 0 1 1 0 1
rate 17 1 1 20 1
lumi lnN 1.05 - - 1.05 -
transfer param 0 1
choice discrete
"""
PARTS = """
import ROOT, numpy as np
ROOT.gSystem.Load("libHiggsAnalysisCombinedLimit")
w, edges, met = ROOT.RooWorkspace("w"), np.array([200.0, 250, 330, 500, 900]), ROOT.RooRealVar("met", "", 200, 900)
def histogram(name, edges, counts):
    made = ROOT.TH1D(name, "", len(counts), edges)
    made.SetContent(np.r_[0.0, counts, 0.0])
    return made
for name, counts in dict(sr_data_obs=[105, 58, 31, 12], cr_data_obs=[205, 98, 41, 9], sr_sig=[2, 4, 6, 5]).items():
    w.Import(ROOT.RooDataHist(name, "", [met], histogram(name, edges, counts)))
w.factory("transfer[0,-4,4]")
for k, count in enumerate([200, 100, 40, 10]):
    w.factory(f"expr::sr{k}('@0*0.5*pow(1.05,@1)', cr{k}[{count},0,1000], transfer)")
for region in ("sr", "cr"):
    bins = ROOT.RooArgList(*(w[f"{region}{k}"] for k in range(4)))
    shape = histogram(region, edges, [1] * 4)
    w.Import(ROOT.RooParametricHist(f"{region}_bkg", "", w["met"], bins, shape), RecycleConflictNodes=True)
    w.Import(ROOT.RooAddition(f"{region}_bkg_norm", "", bins), RecycleConflictNodes=True)
w.factory("Gaussian::peak_sig(x[100,160], 125, 2)")
w.factory("Exponential::falling(x, c[-0.03,-1,0])")
w.factory("EXPR::power('pow(x/100,n)', x, n[-4,-20,0])")
w.factory("peak_bkg_norm[900,0,5000]")
choice = ROOT.RooCategory("choice", "")
w.Import(ROOT.RooMultiPdf("peak_bkg", "", choice, [w["falling"], w["power"]]), RecycleConflictNodes=True)
x = np.arange(100.5, 160)
counts = np.round(30 * (x / 100) ** -4 + 5 * np.exp(-((x - 125) ** 2) / 8))
w.Import(ROOT.RooDataHist("peak_data_obs", "", [w["x"]], histogram("peak", np.arange(100.0, 161), counts)))
w.writeToFile("parts.root")
"""


def run(folder, *words):
    done = subprocess.run(list(map(str, words)), cwd=folder, capture_output=True, text=True)
    assert not done.returncode, done.stdout + done.stderr
    return done.stdout


def workspace(folder, name, card, *options):
    (folder / "card.txt").write_text(card)
    run(folder, "text2workspace.py", "card.txt", "-o", f"{name}.root", *options)
    return folder / f"{name}.root"


def combines_z(path, *options):
    printed = run(path.parent, "combine", "-M", "Significance", path.name, "--rMax", 50, *options)
    return pytest.approx(float(re.search(r"^Significance: (\S+)", printed, re.MULTILINE)[1]), abs=3e-3)


def z_of(model, **options):
    return roosig.local_significance(model, method="asymptotic", bins="centres", **options).z


def write_template(file, name, counts, errors):
    edges, counts = np.arange(len(counts) + 1.0), np.asarray(counts, float)
    axis = uproot.writing.identify.to_TAxis("xaxis", "", len(counts), 0, edges[-1])
    file[name] = uproot.writing.identify.to_TH1x(
        name, "", np.r_[0, counts, 0], counts.sum(), 0, 0, 0, 0, np.r_[0, errors * np.ones(len(counts)), 0] ** 2, axis
    )


@pytest.fixture(scope="module")
def templates(tmp_path_factory):
    """The last bins have so few simulated events that each process gets a parameter, and one bin has no data."""
    folder = tmp_path_factory.mktemp("templates")
    top = {"sr": np.array([60, 30, 12, 4, 1.5, 0.5]), "cr": np.array([300, 150, 60, 20.0])}
    with uproot.recreate(folder / "shapes.root") as file:
        for channel, nominal in top.items():
            slope = np.linspace(-0.15, 0.4, len(nominal))
            for suffix, factor in (("", 1), ("_tiltUp", 1 + slope), ("_tiltDown", 1 - 0.7 * slope)):
                write_template(file, f"{channel}_top{suffix}", nominal * factor, 0.6 * np.sqrt(nominal))
        write_template(file, "sr_rare", [3, 2, 2, 1, 0.6, 0.1], 0.3)
        for mass, signal in ((200, [1, 3, 6, 3, 1, 0.2]), (300, [0.2, 1, 2, 4, 4, 0.5])):
            write_template(file, f"sr_sig{mass}", signal, 0.05)
            write_template(file, f"cr_sig{mass}", [1, 2, 4, 4], 0.05)
        write_template(file, "sr_data_obs", [66, 38, 25, 11, 5, 0], 0)
        write_template(file, "cr_data_obs", [295, 160, 71, 30], 0)
    return workspace(folder, "ws_200", TEMPLATES, "-m", 200, "--channel-masks")


def test_templates_need_no_options(templates):
    # In a process of its own, the library is found without an earlier load.
    printed = run(templates.parent, sys.executable, "-m", "roosig", "local", templates, "--method=asymptotic", "--json")
    assert json.loads(printed)["z"] == combines_z(templates)


def test_headers_are_parsed_again_after_a_run(templates):
    z_of(templates)
    assert root().gInterpreter.SetClassAutoparsing(True)


def test_a_mask_can_be_set_and_stored(templates):
    wanted = combines_z(templates, "--setParameters", "mask_sr=1")
    assert z_of(templates, set="mask_sr=1") == wanted
    masked = roosig.load_model(templates, start="mask_sr=1")
    assert z_of(masked) == wanted
    assert z_of(masked, set="mask_*=0") == pytest.approx(z_of(templates), abs=1e-6)
    shown = roosig.inspect(masked)
    assert [channel["name"] for channel in shown.channels] == ["cr"]
    assert not re.search(r"\b(145|701)\b", repr(shown))
    stopped = roosig.inspect(templates, set="mask_sr=1,absent=1")
    assert "no parameter 'absent'" in stopped.obstacles[0]
    assert not re.search(r"\b(145|701)\b", repr(stopped))


def test_masks_that_cannot_be_meant(templates):
    with pytest.raises(InputError, match="every channel is masked"):
        z_of(templates, set="rgx{mask_.*}=1")
    with pytest.raises(InputError, match="takes 0 or 1, not 'true'"):
        z_of(templates, set="mask_sr=true")
    with pytest.raises(InputError, match="mask_sr masks a channel"):
        roosig.scan(templates, scan="mask_sr=0,1")


def test_fixing_groups_and_patterns(templates):
    options = "--freezeNuisanceGroups theory --freezeParameters rgx{prop_.*},top_norm --setParameters top_norm=0.9"
    model = roosig.load_model(templates, fix_groups="theory", fix="rgx{prop_.*},top_*", start="top_norm=0.9")
    assert z_of(model) == combines_z(templates, *options.split())
    floating = roosig.inspect(roosig.load_model(templates, fix_groups="^theory")).floating
    assert {entry["name"] for entry in floating} == {"xsec", "tilt", "top_norm"}
    with pytest.raises(InputError, match="no nuisance group 'thoery'"):
        roosig.load_model(templates, fix_groups="thoery")


def test_a_saved_toy_brings_its_global_observables(templates):
    wanted = combines_z(templates, *"-t 1 --toysFrequentist --saveToys --expectSignal 2 -s 5 -m 200".split())
    toys = templates.with_name("higgsCombineTest.Significance.mH200.5.root")
    # Reading a toy must leave nothing behind for the next workspace to trip over.
    for _ in range(3):
        assert z_of(roosig.load_model(templates, data=f"{toys}:toys/toy_1")) == wanted
        gc.collect()


def test_a_hist_sum_is_the_same_model(templates):
    summed = workspace(templates.parent, "summed", TEMPLATES, "-m", 200, "--use-histsum", "--for-fits", "--no-wrappers")
    assert z_of(summed) == pytest.approx(z_of(templates), abs=1e-3)


def test_a_series_in_the_mass(templates):
    heavy = workspace(templates.parent, "ws_300", TEMPLATES, "-m", 300, "--channel-masks")
    pattern = str(templates.with_name("ws_{MH}.root"))
    assert np.sqrt(roosig.scan(pattern).scan.q) == pytest.approx([z_of(templates), z_of(heavy)], abs=1e-3)
    result = roosig.global_significance(pattern, z_local=3, precision=0.15, seed=1, jobs=1)
    assert 0.8 < result.p_value / stats.norm.sf(3) < 2.6


def test_the_tables_have_the_slopes_of_their_rates(templates):
    with computing():
        evaluator = assemble(roosig.load_model(templates), Hypothesis())
        parameters, likelihood = evaluator.parameters, Likelihood.of(evaluator, evaluator.parameters)
        assert all(isinstance(term, TemplateTerm) for term in likelihood.terms if term.spec.channel)
        points = np.tile(parameters.start, (20, 1))
        points[:, parameters.free] += (
            np.random.default_rng(0).normal(size=(20, len(parameters.free))) * parameters.scale
        )
        rates, bins = likelihood.rates(points), likelihood.mask([bool(term.spec.bins) for term in likelihood.terms])
        slopes = Derivatives(likelihood, parameters.free).jacobian(points, rates)[0] * rates.nodes[:, None]
        for column in parameters.free:
            moved = likelihood.rates(points + 1e-7 * (np.arange(points.shape[1]) == column))
            assert slopes[:, column, bins] == pytest.approx((moved.nodes - rates.nodes)[:, bins] / 1e-7, abs=1e-4)


def test_weighted_toys_agree_with_plain_ones(templates):
    weighted, plain = (
        roosig.local_significance(templates, method=method, z_local=1.5, precision=0.07, seed=1, jobs=1)
        for method in ("toys", "plain-toys")
    )
    assert weighted.p_value == pytest.approx(plain.p_value, rel=0.3)
    assert not weighted.n_failed


def test_every_kind_of_constraint_and_several_pois(tmp_path):
    model = "HiggsAnalysis.CombinedLimit.PhysicsModel:multiSignalModel"
    maps = "--PO map=.*/ggH:r_gg[1,0,20] --PO map=.*/qqH:r_qq[1,0,20]".split()
    path = workspace(tmp_path, "counts", COUNTS, "-P", model, *maps)
    wanted = combines_z(path, "--redefineSignalPOIs", "r_gg")
    one = roosig.load_model(path, poi="r_gg")
    assert z_of(one) == wanted
    both = roosig.local_significance(path, method="asymptotic")
    assert both.best_fit.keys() == {"r_gg", "r_qq"}
    assert both.q_obs > z_of(one) ** 2
    # The true p is about a third above Wilks', so the toys must be precise to stay within this tolerance.
    toys = roosig.local_significance(one, z_local=2, precision=0.03, seed=1, jobs=1)
    assert toys.p_value == pytest.approx(stats.norm.sf(2), rel=0.5)


def test_parametric_histograms_and_discrete_profiling(tmp_path):
    run(tmp_path, sys.executable, "-c", PARTS)
    path = workspace(tmp_path, "parametric", PARAMETRIC)
    assert z_of(path) == combines_z(path, "--cminDefaultMinimizerStrategy", 0)
