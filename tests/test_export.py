"""Exported tables: their numbers, HEPData's validator, and the user's other files."""

import csv
import math
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from scipy import stats

import builders as b
import roosig
from roosig import InputError

FILES = Path(__file__).parent / "files"


@pytest.fixture(scope="module")
def results(demo):
    model, masses = roosig.load_model(demo), {"m": "121:129:3"}
    labelled = [{"model": "100-200", "m": 110}, {"model": 'a, "b": $c', "m": 125}]
    return {
        "scan": roosig.scan(model, masses, expected="mu=1"),
        "toys": roosig.scan(model, masses, method="toys", toys=200, seed=1),
        "labels": roosig.global_significance(model, points=labelled, method="gp", seed=1),
        "count": roosig.local_significance(b.counting(), seed=1, toys=500),
        "deficit": roosig.local_significance(b.counting(1), method="asymptotic"),
        "kernel": roosig.field_significance(roosig.squared_exponential({"m": "0:9:10"}, 1), 3, seed=1),
        "expected": roosig.expected_significance(model, signal="mu=1", method="asymptotic"),
        "limit": roosig.upper_limit(demo.with_name("rare.root"), seed=1, toys=2000),
        "blind": roosig.upper_limit(model, scan=masses, method="asymptotic", prefit=True),
    }


def rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def column(path, name):
    return [float(row[name]) for row in rows(path)]


def test_every_result_makes_one_valid_submission(results, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "submission.tar.gz").write_text("mine")
    written = roosig.export([*results.values(), *sorted(FILES.glob("*.root"))], hepdata="out")
    assert "is valid" in subprocess.check_output(["hepdata-validate", "-d", "out"], text=True)
    assert sorted(written) == sorted(Path("out").iterdir())
    assert (tmp_path / "submission.tar.gz").read_text() == "mine"
    table = yaml.safe_load(Path("out/scan_local_p_2.yaml").read_text())
    (mass,), p = table["independent_variables"], table["dependent_variables"][1]["values"][1]
    assert mass == {"header": {"name": "$m_{X}$", "units": "GeV"}, "values": [{"value": m} for m in (121, 125, 129)]}
    scan = results["toys"].scan
    assert (p["value"], p["errors"][0]["symerror"]) == pytest.approx((scan.p[1], scan.p_error[1]), rel=1e-6, abs=0)
    described = {
        each["name"]: each["description"] for each in yaml.safe_load_all(Path("out/submission.yaml").read_text())
    }
    assert "Before the fit" in described["limit_limits_2"]
    assert ("limit_cls" in described, "limit_cls_2" in described) == (True, False)
    assert "assumed" in described["global_summary_2"]


def test_csv_holds_the_main_table(results, tmp_path):
    paths = {name: roosig.export(result, csv=tmp_path / f"{name}.csv")[0] for name, result in results.items()}
    scan = results["scan"].scan
    assert (column(paths["scan"], "m"), column(paths["scan"], "q")) == ([121, 125, 129], scan.q.tolist())
    assert column(paths["scan"], "p") == pytest.approx([1, stats.norm.sf(math.sqrt(scan.q[1])), 1], rel=1e-9, abs=0)
    assert column(paths["scan"], "z_expected") == scan.z_expected.tolist()
    assert [row["model"] for row in rows(paths["labels"])] == ["100-200", 'a, "b": $c']
    assert column(paths["count"], "p_error") == [results["count"].p_error]
    assert [rows(paths["deficit"])[0][name] for name in ("p", "z", "z_error")] == ["1.0", "0.0", ""]
    assert column(paths["expected"], "z_minus_1") == [results["expected"].z_band[1]]
    # With no event, CLs is exp(-signal).
    assert column(paths["limit"], "limit") == pytest.approx([math.log(20) / 2.5], rel=0.03)
    assert column(paths["blind"], "expected_plus_2") == results["blind"].expected[:, 4].tolist()
    assert "limit" not in rows(paths["blind"])[0]


def test_other_tables(results, tmp_path):
    (path,) = roosig.export(results["scan"], csv=tmp_path / "fit.csv", table="fit_main")
    assert (sum(column(path, "data")), column(path, "x_low")[0], column(path, "x_high")[-1]) == (15190, 100, 160)
    (path,) = roosig.export(replace(results["count"], best_point={"q": 7.0}), csv=tmp_path / "q.csv")
    assert (column(path, "point_q"), column(path, "q")) == ([7], [results["count"].q_obs])
    (path,) = roosig.export(results["blind"], csv=tmp_path / "cls.csv", table="cls")
    assert column(path, "mu") == [mu for curve in results["blind"].cls_curves for mu in curve.mu]
    with pytest.raises(InputError, match="Nearest: limits"):
        roosig.export(results["limit"], csv=tmp_path / "no.csv", table="limit")


def test_nothing_is_replaced_or_left_half_done(results, tmp_path, old_result):
    (tmp_path / "link.csv").symlink_to("nowhere")
    before = old_result.read_bytes()
    for targets, message in (
        ({"csv": old_result}, "not replaced"),
        ({"csv": tmp_path / "link.csv"}, "not replaced"),
        ({"hepdata": tmp_path}, "no empty folder"),
        ({"hepdata": old_result}, "no empty folder"),
        ({"hepdata": tmp_path / "out", "csv": tmp_path / "no" / "a.csv"}, "No such file"),
        ({"hepdata": tmp_path / "out", "csv": tmp_path / "out" / "submission.yaml"}, "files of the submission"),
        ({}, "--hepdata FOLDER"),
    ):
        with pytest.raises(InputError, match=message):
            roosig.export(results["deficit"], **targets)
    with pytest.raises(InputError, match="one table"):
        roosig.export([old_result, old_result], csv=tmp_path / "a.csv")
    assert (sorted(path.name for path in tmp_path.iterdir()), old_result.read_bytes()) == (
        ["link.csv", "old.root"],
        before,
    )


def test_the_command_needs_no_root(old_result, tmp_path):
    script = "import sys; sys.modules['ROOT'] = None; from roosig.cli import main; main()"
    (tmp_path / "empty").mkdir()
    words = ["export", old_result, "--hepdata", ".", "--csv", "../p.csv"]
    printed = subprocess.check_output([sys.executable, "-c", script, *words], cwd=tmp_path / "empty", text=True)
    assert {"submission.yaml", "local_p.yaml", "../p.csv"} < set(printed.split())
    assert len(rows(tmp_path / "p.csv")) == 21
