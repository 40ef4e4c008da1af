"""Workers, shards, checkpoints and crashes."""

import json
import os
import pickle
import resource
import shutil
import signal
import subprocess
import time
from dataclasses import replace

import numpy as np
import pytest
from distributed import Client, LocalCluster
from scipy import stats

import builders as b
import roosig
from roosig import InputError
from roosig.running.pools import Processes
from roosig.sampling import pieces

SCAN = {"m": "110:150:21"}


@pytest.fixture(scope="module")
def model():
    return roosig.load_model(b.bump(100, 25, None))


def run(model, **options):
    return roosig.global_significance(
        model, SCAN, **{"seed": 5, "jobs": None if "scheduler" in options else 1} | options
    )


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path_factory.mktemp("dask")}
    scheduler = {"allowed_failures": 0, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(2, threads_per_worker=2, scheduler_kwargs=scheduler, **options) as started:
        yield started


@pytest.mark.parametrize("length", [{"toys": 1500}, {"precision": 0.07}])
def test_jobs_and_dask_give_the_same_p(model, cluster, length):
    alone = run(model, **length)
    with Client(cluster, set_as_default=False) as client:
        for where in ({"jobs": 2}, {"scheduler": cluster.scheduler_address}, {"scheduler": client}):
            spread = run(model, **length, **where)
            assert (spread.p_value, spread.n_toys) == (alone.p_value, alone.n_toys)


def test_workers_share_the_plan_and_give_the_same_p(model, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_WORK", 2e5)
    alone, tasks, call = run(model, toys=600), [], Processes.call
    monkeypatch.setattr(Processes, "call", lambda self, *given: tasks.append(given[-1]) or call(self, *given))
    assert run(model, toys=600, jobs=2).p_value == alone.p_value
    assert sum(isinstance(task, tuple) for task in tasks) > 2


def test_a_worker_reads_a_model_once(model):
    def sent(own):
        own.structure()
        return pickle.loads(pickle.dumps(own))

    first = sent(model)
    assert sent(model) is first
    assert sent(model.starting_at({"mu": 3})).structure().parameters["mu"].value == 3


def test_shards_merge_to_the_same_p(model, tmp_path):
    paths = [tmp_path / f"{index}.root" for index in range(8)]
    for index, path in enumerate(paths):
        run(model, toys=1500, shard=(index, 8), output=path)
    merged = roosig.merge(reversed(paths), output=tmp_path / "all.root")
    assert merged.p_value == run(model, toys=1500).p_value == roosig.load_result(tmp_path / "all.root").p_value
    with pytest.raises(InputError, match="same toys"):
        roosig.merge([tmp_path / "all.root", paths[1]])
    with pytest.raises(InputError, match="is an input"):
        roosig.merge(paths, output=paths[0])


def test_shards_share_a_precision():
    merged = roosig.merge(
        roosig.local_significance(b.counting(), precision=0.02, shard=(i, 3), seed=1) for i in (1, 2, 3)
    )
    assert 0.015 < merged.relative_error <= 0.0205
    assert merged.p_value == pytest.approx(stats.poisson.sf(15, 3.2), rel=0.08, abs=0)


def test_merge_refuses_other_questions_but_not_last_digits(model):
    first, second = run(model, toys=300), run(model, toys=300, seed=6)
    other_template = b.workspace(
        "x[100,160]",
        "m[130]",
        "EXPR::sig('exp(-(x-m)^2/8)', x, m)",
        "SUM::model(mu[0,0,99]*sig, nb[99,0,999]*Uniform::bkg(x))",
    )
    changed = b.workspace(
        "x[100,160]",
        "m[130]",
        "EXPR::sig('exp(-(x-m)^2/9)', x, m)",
        "SUM::model(mu[0,0,99]*sig, nb[99,0,999]*Uniform::bkg(x))",
    )
    formulas = [run(b.configure(b.add_histogram(ws, [3] * 30)), toys=10, z_local=3) for ws in (other_template, changed)]
    for pair, what in (
        (formulas, "model"),
        ([first, run(b.bump(100, 25, None, width=3), toys=10)], "model"),
        ([first, run(b.bump(100, 25, None, seed=2), toys=10)], "data"),
        ([first, run(model, toys=10, z_local=3)], "proposal"),
        ([first, run(model, toys=10, set={"width": 2.5})], "fixed parameters"),
    ):
        with pytest.raises(InputError, match=what):
            roosig.merge(pair)
    rounded = replace(
        second,
        q_obs=second.q_obs + 1e-6,
        null_fit={name: value * (1 + 1e-7) for name, value in second.null_fit.items()},
        identity=second.identity | {"rates": [value * (1 + 1e-12) for value in second.identity["rates"]]},
    )
    assert roosig.merge([first, rounded]).p_value == pytest.approx(
        (first.p_value + second.p_value) / 2, rel=1e-9, abs=0
    )


def test_a_finished_run_is_extended(model, tmp_path):
    path = tmp_path / "out.root"
    first = run(model, toys=700, output=path, seed=None)
    extended = run(model, precision=0.06, output=path, resume=True, seed=None)
    assert extended.p_value == run(model, precision=0.06, seed=first.seed).p_value
    assert run(model, precision=0.3, output=path, resume=True, seed=None).n_toys == extended.n_toys > 700
    with pytest.raises(InputError, match="cannot resume"):
        run(model, z_local=3, output=path, resume=True)
    assert roosig.load_result(path).p_value == extended.p_value


@pytest.mark.parametrize(("how", "jobs"), [(signal.SIGKILL, 1), (signal.SIGINT, 2)])
def test_a_stopped_run_leaves_a_valid_result_and_resumes(cli, demo, tmp_path, how, jobs):
    words = ["global", demo, "--scan", "m=110:150:21", "--seed", "1", "--json"]
    endless = ["roosig", *words, "--precision", "0.0006", "--jobs", str(jobs), "-o", "out.root"]
    with subprocess.Popen(endless, cwd=tmp_path, stdout=subprocess.PIPE, start_new_session=True) as process:
        while not (partial := list(tmp_path.glob("out.*.partial.root"))):
            assert process.poll() is None
            time.sleep(0.05)
        os.killpg(process.pid, how)
        printed = process.communicate()[0]
    stopped = roosig.load_result(partial[0])
    assert not stopped.is_complete
    if how == signal.SIGINT:
        assert process.returncode == 130
        assert json.loads(printed)["p_value"] == roosig.load_result(tmp_path / "out.root").p_value == stopped.p_value
    # Marking a stored toy shows that it is reused and not thrown again.
    stopped.toys.grid_index[0] = -7
    stopped.save(partial[0])
    total = stopped.n_toys + 5000
    resumed = json.loads(cli(*words, "--toys", total, "-o", "out.root").stdout)
    assert resumed["p_value"] == json.loads(cli(*words, "--toys", total).stdout)["p_value"]
    assert roosig.load_result(tmp_path / "out.root").toys.grid_index[0] == -7
    assert not partial[0].exists()


def test_a_write_that_fails_keeps_the_old_file(demo, tmp_path, old_result):
    old, earlier = old_result, old_result.read_bytes()
    done = subprocess.run(
        ["roosig", "local", demo, "-o", old],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000)),
    )
    assert (done.returncode, old.read_bytes()) == (2, earlier)
    assert "cannot write" in done.stderr
    assert "Local significance" in done.stdout
    assert list(tmp_path.iterdir()) == [old]


def test_a_dead_worker_costs_only_its_task(tmp_path):
    parent = os.getpid()

    def statistic(data):
        if os.getpid() != parent and not (marker := tmp_path / "died").exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return data.values["n"][0]

    alone, spread = (
        roosig.local_significance(b.counting(), statistic=statistic, toys=1000, seed=1, jobs=jobs) for jobs in (1, 2)
    )
    assert (tmp_path / "died").exists()
    assert (spread.p_value, spread.n_failed) == (alone.p_value, 0)


@pytest.mark.parametrize("where", ["processes", "dask"])
def test_a_toy_that_always_crashes_root_is_failed(cluster, where):
    ws = b.configure(b.add_data(b.workspace("Gaussian::model(x[-50,50], mu[1,0,40], 1)"), {"x": [3]}))
    options = {"toys": 4, "seed": 1, "mixture": [{"mu": 6}], "only_mixture": True}
    alone = roosig.local_significance(ws, statistic=lambda data: data.values["x"][0], **options)
    fatal = alone.toys.q[2]

    def statistic(data):
        if data.values["x"][0] == fatal:
            from roosig.roofit.session import loops

            loops().open(8, 1000)
        return data.values["x"][0]

    options |= {"jobs": 2} if where == "processes" else {"scheduler": cluster.scheduler_address}
    result = roosig.local_significance(ws, statistic=statistic, **options)
    assert result.toys.failed.tolist() == [False, False, True, False]
    assert np.array_equal(result.toys.log_weight, alone.toys.log_weight)
    assert result.p_bounds[0] < result.p_bounds[1] == pytest.approx(alone.p_value)


SOURCE = """
#include <RooAbsPdf.h>
#include <RooRealProxy.h>
class OwnPeak : public RooAbsPdf {
public:
   OwnPeak() {}
   OwnPeak(const char *name, RooAbsReal &x) : RooAbsPdf(name, name), _x("x", "x", this, x) {}
   OwnPeak(const OwnPeak &other, const char *name) : RooAbsPdf(other, name), _x("x", this, other._x) {}
   TObject *clone(const char *name) const override { return new OwnPeak(*this, name); }
   double evaluate() const override { return exp(-(_x - 130) * (_x - 130) / 8); }
   RooRealProxy _x;
   ClassDefOverride(OwnPeak, 1)
};
"""
MAKE = """
import builders as b
assert b.ROOT.gSystem.CompileMacro("OwnPeak.cxx", "kOs")
ws = b.bump()
ws.Import(b.ROOT.OwnPeak("own", ws.var("x")))
ws.factory("SUM::custom(mu*own, nb*bkg)")
b.saved(ws, "own.root")
"""


def test_an_experiments_own_class(cli, tmp_path, request):
    (built := tmp_path / "built").mkdir()
    (built / "OwnPeak.cxx").write_text(SOURCE)
    subprocess.run(
        ["python", "-c", MAKE], cwd=built, check=True, env=os.environ | {"PYTHONPATH": str(request.path.parent)}
    )
    shutil.move(built / "own.root", tmp_path)
    assert "OwnPeak. Name the library that defines them with --load-library" in cli("local", "own.root", code=2).stderr
    words = [
        "--pdf",
        "custom",
        "--load-library",
        "built/OwnPeak_cxx.so",
        "--toys",
        600,
        "--seed",
        1,
        "--jobs",
        2,
        "--json",
    ]
    found = json.loads(cli("local", "own.root", *words).stdout)
    expected = roosig.local_significance(b.bump(), toys=600, seed=1)
    assert found["q_obs"] == pytest.approx(expected.q_obs, abs=5e-3)
    assert found["p_value"] == pytest.approx(expected.p_value, rel=0.03)
    model = "roosig.load_model('own.root', pdf='custom', load_library='built/OwnPeak_cxx.so')"
    pack = f"import pickle, roosig; pickle.dump({model}, open('sent', 'wb'))"
    subprocess.run(["python", "-c", pack], cwd=tmp_path, check=True)
    # A worker with no shared file system sees neither the library nor the workspace.
    shutil.rmtree(built)
    (tmp_path / "own.root").unlink()
    unpack = "import pickle, roosig; print(roosig.local_significance(pickle.load(open('sent', 'rb')), toys=1).q_obs)"
    assert float(subprocess.check_output(["python", "-c", unpack], cwd=tmp_path)) == pytest.approx(found["q_obs"])
