import json
import shutil
import subprocess

import pytest

import roosig

MACRO = """
#include "{macros}/roosig_local.C"
#include "{macros}/roosig_global.C"
#include "{macros}/roosig_draw.C"
#include "{macros}/roosig_scan.C"
#include "{macros}/roosig_expected.C"
#include "{macros}/roosig_limit.C"
#include "{macros}/roosig_export.C"

void use()
{{
   const char *path = {path};
   TFile file("{demo}");
   auto local = roosig::local(*file.Get<RooWorkspace>("demo"), {{"--set", "m=125", "--seed", "1"}});
   auto global = roosig::global(path, "m=110:150:21", {{"--seed", "1", "--jobs", "2"}}, "old.root#it's?a=$HOME:.root");
   roosig_draw("old.root#it's?a=$HOME:.root", "$HOME 100%d.png");
   try {{
      roosig_local("$(touch injected).root");
   }} catch (const std::runtime_error &) {{
      printf("NUMBERS %.17g %.17g %g\\n", local.p_value, global.p_value, global.best_point.at(0));
   }}
}}
"""
OTHER_VERBS = """
#include "{macros}/roosig_draw.C"
#include "{macros}/roosig_export.C"

void use()
{{
   auto scan = roosig::scan("{demo}", "m=123,125", {{"--method", "toys", "--toys", "200", "--seed", "1"}}, "scan.root");
   auto expected = roosig::expected("{demo}", "mu=1", {{"--method", "asymptotic"}}, "expected.root");
   auto limits = roosig::limit("{demo}", {{"--scan", "m=115,125", "--method", "asymptotic"}}, "limits.root");
   roosig_draw("limits.root", "limits.png");
   roosig_export("limits.root", {{"--csv", "limits.csv"}});
   try {{
      roosig::load("limits.root");
   }} catch (const std::runtime_error &) {{
      printf("NUMBERS");
   }}
   for (double value : {{scan.points[1][0], scan.p[1], scan.p_error[1], expected.z, expected.z_band[0],
                        expected.power_3, limits.points[1][0], limits.limit[1], limits.expected[0][4]}})
      printf(" %.17g", value);
}}
"""


def root(tmp_path, macro):
    done = subprocess.run(["root", "-l", "-b", "-q", macro], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("aclic", ["", "+"])
def test_macros_return_roosigs_numbers(cli, demo, tmp_path, old_result, aclic):
    path = shutil.copy(demo, tmp_path / "a \"quoted\" 'name' & #more?$HOME.root")
    (tmp_path / "use.C").write_text(
        MACRO.format(macros=cli("macros").stdout.strip(), demo=demo, path=json.dumps(str(path)))
    )
    local, found, mass = map(float, root(tmp_path, f"use.C{aclic}").split("NUMBERS")[1].split())
    expected = roosig.global_significance(demo, {"m": "110:150:21"}, seed=1)
    assert local == pytest.approx(roosig.local_significance(demo, set={"m": 125}, seed=1).p_value, rel=1e-6, abs=0)
    assert (found, mass) == pytest.approx((expected.p_value, expected.best_point["m"]), rel=1e-6, abs=0)
    assert (tmp_path / "$HOME 100%d.png").stat().st_size > 5000
    assert not (tmp_path / "injected").exists()


def test_a_macro_runs_straight_from_the_command_line(cli, demo, tmp_path):
    macros = cli("macros").stdout.strip()
    assert "trials factor" in root(tmp_path, f'{macros}/roosig_global.C("{demo}", "m=110:150:21")')


def test_macros_of_the_other_verbs(cli, demo, tmp_path):
    (tmp_path / "use.C").write_text(OTHER_VERBS.format(macros=cli("macros").stdout.strip(), demo=demo))
    found = list(map(float, root(tmp_path, "use.C").split("NUMBERS")[1].split()))
    scan, expected, limits = (roosig.load_result(tmp_path / f"{name}.root") for name in ("scan", "expected", "limits"))
    numbers = [125, scan.scan.p[1], scan.scan.p_error[1], expected.z, expected.z_band[0], expected.power["3"]]
    assert found == pytest.approx([*numbers, 125, limits.limit[1], limits.expected[0, 4]], rel=1e-12, abs=0)
    assert (tmp_path / "limits.png").stat().st_size > 5000
    assert (tmp_path / "limits.csv").read_text().startswith("m,limit,limit_error,")
