"""Result files, their plots, and results in ROOT."""

import json
import subprocess
import sys
from dataclasses import FrozenInstanceError, replace
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

import builders as b
import roosig
from builders import ROOT
from roosig import plots
from roosig.io import writing
from roosig.stats.grid import Grid

FILES = Path(__file__).parent / "files"
SCAN = {"m": "110:150:21", "width": [1.5, 3]}


@pytest.fixture(scope="module")
def results(demo):
    model = roosig.load_model(demo)
    return {
        "toys": roosig.global_significance(model, SCAN, seed=1, toys=6000),
        "field": roosig.global_significance(
            model, {"m": "110:150:21"}, method="gp", covariance="toys", toys=50, seed=1
        ),
        "scan": roosig.scan(model, {"m": [125]}),
        "asymptotic": roosig.local_significance(model, method="asymptotic"),
        "deficit": roosig.local_significance(b.counting(1, 5), seed=1),
        "own": roosig.local_significance(b.counting(), seed=1, statistic=lambda data: data.values["n"][0]),
        "kernel": roosig.field_significance(roosig.squared_exponential({"m": "0:9:10"}, 1), 3, seed=1),
    }


@pytest.mark.parametrize("name", ["toys", "field", "scan", "asymptotic", "deficit", "own", "kernel"])
def test_a_result_comes_back_whole_and_draws(results, name, tmp_path):
    result = results[name]
    result.save(path := tmp_path / "result.root")
    loaded = roosig.load_result(path)
    assert loaded.to_dict() == result.to_dict()
    assert (repr(loaded), loaded.settings, loaded.versions) == (repr(result), result.settings, result.versions)
    for method, curve in result.curves.items():
        assert np.array_equal(loaded.curves[method].log_p, curve.log_p)
    for column, values in (result.toys.columns if result.toys else {}).items():
        assert np.array_equal(loaded.toys.columns[column], values)
    for kind in plots.available(loaded):
        axes = plots.KINDS[kind](loaded, Figure().add_subplot())
        assert axes.get_xlabel()
        assert axes.get_ylabel()
        assert axes.has_data()
    assert "<table>" in loaded._repr_html_()
    with pytest.raises(FrozenInstanceError):
        loaded.q_obs = 0


@pytest.mark.parametrize("name", ["toys", "field"])
def test_files_of_format_1_still_open(name):
    loaded = roosig.load_result(FILES / f"format1_{name}.root")
    expected = json.loads((FILES / f"format1_{name}.json").read_text())
    found = loaded.to_dict()
    for key in ("q_obs", "p_value", "p_error", "z", "trials_factor"):
        assert found[key] == pytest.approx(expected[key], rel=1e-12, abs=0)
    assert (found["best_point"], found["seed"], len(loaded.scan.q)) == (expected["best_point"], 1, 21)
    again = roosig.merge([loaded]) if name == "toys" else roosig.field_significance(loaded, seed=2)
    assert again.p_value == pytest.approx(loaded.p_value, rel=1e-9 if name == "toys" else 0.03, abs=0)


def test_a_file_of_format_2_opens_whole():
    loaded = roosig.load_result(FILES / "format2_toys.root")
    found = loaded.to_dict()
    for key, value in json.loads((FILES / "format2_toys.json").read_text()).items():
        assert found[key] == (pytest.approx(value, rel=1e-12, abs=0) if isinstance(value, float) else value), key
    assert (len(loaded.scan.q), len(loaded.toys), set(loaded.curves)) == (21, 600, {"toys", "local-toys", "gp"})
    assert (loaded.settings["bins"], loaded.settings["ensemble"]) == ("integrals", "fitted")
    assert loaded.ensemble == loaded.null_fit != {}
    merged = roosig.merge([loaded])
    assert (merged.p_value, merged.p_local) == pytest.approx((loaded.p_value, loaded.p_local), rel=1e-9, abs=0)


@pytest.mark.parametrize("name", ["toys", "scan", "expected"])
def test_a_file_of_format_3_opens_whole(name):
    loaded = roosig.load_result(FILES / f"format3_{name}.root")
    stored = json.loads((FILES / f"format3_{name}.json").read_text())
    assert loaded.to_dict().keys() >= stored.keys()
    # Merging works every number out again from the toys.
    for result in (loaded, roosig.merge([loaded])):
        found = result.to_dict()
        for key in stored.keys() & {"z", "z_error", "n_toys", "z_band", "power", "p_local"}:
            assert found[key] == pytest.approx(stored[key], rel=1e-9, abs=0), key
        for key in ("p", "p_error", "z_expected") if name == "scan" else ():
            assert found["scan"][key] == pytest.approx(stored["scan"][key], rel=1e-9, abs=0), key
    assert (loaded.prefit, len(loaded.spectra)) == (name == "expected", name != "expected")


def test_a_newer_or_truncated_file_is_refused(results, tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "FORMAT_VERSION", 99)
    results["toys"].save(path := tmp_path / "new.root")
    with pytest.raises(roosig.InputError, match="format version 99"):
        roosig.load_result(path)
    path.write_bytes((FILES / "format1_toys.root").read_bytes()[:20_000])
    with pytest.raises(roosig.InputError, match="damaged"):
        roosig.load_result(path)


def test_root_sees_titled_standard_objects(results, tmp_path):
    results["toys"].save(path := tmp_path / "result.root")
    file = ROOT.TFile(str(path))
    for name in ("scan/significance", "toys/q_distribution", "curves/p_toys", "curves/trials_toys"):
        histogram = file.Get(name)
        assert histogram.TestBit(ROOT.TH1.kNoStats)
        assert all((histogram.GetTitle(), histogram.GetXaxis().GetTitle(), histogram.GetYaxis().GetTitle()))
    assert file.Get("scan/significance").GetMaximum() == pytest.approx(np.sqrt(results["toys"].q_obs))
    assert file.Get("toys/toys").GetEntries() == 6000
    headline = file.Get("summary/headline")
    top = headline.GetNbinsY()
    assert (headline.GetYaxis().GetBinLabel(top), headline.GetBinContent(1, top)) == ("p", results["toys"].p_value)
    file.Close()


def test_the_output_of_hadd_is_refused(results, tmp_path):
    merger = ROOT.TFileMerger(False)
    merger.SetPrintLevel(0)
    merger.OutputFile(str(tmp_path / "hadd.root"))
    for name in "ab":
        results["toys"].save(tmp_path / f"{name}.root")
        merger.AddFile(str(tmp_path / f"{name}.root"), False)
    merger.Merge()
    with pytest.raises(roosig.InputError, match="hadd"):
        roosig.load_result(tmp_path / "hadd.root")


def test_show_plot_merge_and_reuse_need_no_root(tmp_path):
    script = """
import sys
sys.modules["ROOT"] = None
from roosig.cli.commands import commands
toys, field = sys.argv[1:]
for words in (["show", toys], ["plot", field, "-o", "a.png"], ["merge", toys], ["global", field, "--method", "gp"]):
    print(commands.main(words, standalone_mode=False))
"""
    files = [FILES / f"format1_{name}.root" for name in ("toys", "field")]
    assert (
        subprocess.check_output([sys.executable, "-c", script, *files], cwd=tmp_path, text=True).count(
            "trials factor  "
        )
        == 3
    )
    assert (tmp_path / "a.png").stat().st_size > 10_000


def test_hypo_test_result(results):
    for result in (results["toys"], roosig.local_significance(b.counting(), seed=1), results["deficit"]):
        converted = result.to_hypo_test_result()
        assert converted.NullPValue() == pytest.approx(result.p_value, rel=1e-12, abs=0)
        assert converted.NullPValueError() == pytest.approx(result.p_error, rel=1e-12, abs=0)
        assert converted.GetNullDistribution().Integral(result.q_obs, np.inf) == pytest.approx(
            result.p_value, rel=1e-5, abs=0
        )


@pytest.mark.parametrize("count", [12, 16, 30])
def test_a_copy_of_a_hypo_test_result_keeps_its_p(count):
    result = roosig.local_significance(b.counting(count), seed=1)
    converted = result.to_hypo_test_result()
    assert (result.p_value < 1e-18) == (count == 30)
    for copy in (ROOT.RooStats.HypoTestResult(converted), converted.Clone()):
        assert copy.NullPValue() == pytest.approx(result.p_value, rel=1e-5, abs=0)
        # RooStats takes the two signed weights of a corrected toy as independent.
        assert result.p_error <= copy.NullPValueError() < 3 * result.p_error


def test_names_stay_text(results, tmp_path):
    result = replace(
        results["scan"],
        best_point={"<b>$\\m_{H$": 1.0},
        scan=replace(results["scan"].scan, grid=Grid.of({"<b>$\\m_{H$": [1]})),
    )
    plots.save(result, tmp_path / "a.png")
    assert "<b>" not in result._repr_html_()


def test_the_callers_state_is_left_alone(demo, tmp_path):
    file = ROOT.TFile(str(demo))
    ws, live = file.Get("demo"), b.bump(100, 20, None)
    config = ws.obj("ModelConfig")

    def state():
        variables = [
            (v.getVal(), v.getError(), v.getMin(), v.getMax(), v.isConstant()) for w in (ws, live) for v in w.allVars()
        ]
        service = ROOT.RooMsgService.instance()
        levels = service.globalKillBelow(), ROOT.gErrorIgnoreLevel, ROOT.RooAbsReal.evalErrorLoggingMode()
        return (
            variables,
            levels,
            ROOT.gDirectory.GetPath(),
            ROOT.gROOT.IsBatch(),
            ws.components().size(),
            ROOT.addressof(config.GetWS()),
            np.geterr(),
        )

    def next_draws(work):
        for generator in (ROOT.RooRandom.randomGenerator(), ROOT.gRandom):
            generator.SetSeed(7)
        work()
        return ROOT.RooRandom.randomGenerator().Rndm(), ROOT.gRandom.Rndm()

    def calculate():
        for source in (ws, live, demo):
            roosig.global_significance(source, {"m": [120, 125]}, toys=50, output=tmp_path / "out.root")
            roosig.inspect(source)

    before = state()
    assert next_draws(calculate) == next_draws(lambda: None)
    assert state() == before
    file.Close()
