"""The verbs that throw several tables of toys: stopped and resumed, and on points whose constraints differ."""

import itertools
from functools import partial

import numpy as np
import pytest

import builders as b
import pyhf_models as pm
import roosig
from roosig.inference import limit_toys, scan_by_toys
from roosig.running.checkpoints import Checkpoints

QUICK = {"seed": 1, "jobs": 1}
VERBS = {
    "limit": partial(roosig.upper_limit, scan="m=0,1,2", **QUICK),
    "scan": partial(roosig.scan, scan="m=0,1,2", method="toys", expected="mu=4", **QUICK),
    "expected": partial(roosig.expected_significance, signal="mu=4", **QUICK),
}


@pytest.fixture(scope="module")
def model():
    """It has no signal at m = 0."""
    ws = b.counts_model(["30+mu*m", "20+mu*m*(4-m)"], [38, 21], ["mu[1,0,90]", "m[1,0,9]"])
    ws.var("m").setConstant(True)
    return roosig.load_model(ws)


def stop(run, owner, name, calls=0):
    """Press Ctrl-C in a function of ``owner``, after so many calls of it."""
    count = itertools.count()

    def press(*_):
        if next(count) == calls:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, press)
        with pytest.raises(roosig.Interrupted):
            run()


@pytest.mark.parametrize("verb", VERBS)
def test_a_run_that_is_stopped_twice_ends_as_one_run_does(model, tmp_path, verb):
    run, output = partial(VERBS[verb], model, precision=0.03 if verb == "limit" else 0.1), tmp_path / "out.root"
    whole = run()
    for blocks in (0, 3):
        stop(partial(run, output=output), Checkpoints, "save_if_due", blocks)
        assert 0 < roosig.load_result(output).n_toys < whole.n_toys
    assert run(output=output).to_dict() == whole.to_dict()
    assert list(tmp_path.iterdir()) == [output]


@pytest.mark.parametrize(
    ("verb", "planner"), [("limit", (limit_toys, "plan_limit_toys")), ("scan", (scan_by_toys, "shared_sampler"))]
)
def test_a_shard_that_is_stopped_while_it_plans_is_saved_and_merges(model, tmp_path, verb, planner):
    run, output = partial(VERBS[verb], model, toys=512), tmp_path / "out.root"
    stop(partial(run, shard="1/2", output=output), *planner)
    merged = roosig.merge([output, other := run(shard="0/2")])
    assert (merged.n_toys, merged.is_complete) == (other.n_toys, False)
    assert "Unfinished runs" in repr(merged)


def test_a_point_without_signal_expects_no_excess(model):
    scan = VERBS["scan"](model, toys=512).scan
    assert (scan.z_expected[0], scan.z_expected_error[0]) == (0, 0)
    assert scan.z_expected[1] == pytest.approx(2.57, abs=0.25)


def test_a_patch_whose_staterror_has_the_signal_gives_in_its_patchset_what_it_gives_alone(tmp_path):
    def signal(counts, error):
        errors = pm.modifier("staterror", "stat", [error * count for count in counts])
        return {"A": pm.sample("signal", counts, pm.modifier("normfactor", "mu"), errors)}

    background = pm.workspace(
        {"A": [pm.sample("top", [6, 3], pm.modifier("staterror", "stat", [1.2, 0.5]))]}, {"A": [11, 4]}
    )
    patches = {(100, 10): signal([8, 6], 0.05), (200, 10): signal([20, 4], 0.4)}
    files = pm.saved(background, tmp_path / "b.json"), pm.saved(pm.patchset(background, patches), tmp_path / "p.json")
    every, alone = (roosig.load_model(files[0], patchset=files[1], patch=patch) for patch in (None, "at_200_10"))

    limits, limit = (roosig.upper_limit(own, toys=3000, **QUICK) for own in (every, alone))
    assert limits.asymptotic.values[1] == pytest.approx(limit.asymptotic.values[0], rel=0.002)
    errors = np.hypot(limits.limits.errors[1], limit.limits.errors[0])
    assert (np.abs(limits.limits.values[1] - limit.limits.values[0]) < 4 * errors).all()
    assert limit.limit_error < 0.03 * limit.limit

    scan, local = roosig.scan(every, method="toys", **QUICK).scan, roosig.local_significance(alone, **QUICK)
    assert scan.p[1] == pytest.approx(local.p_value, rel=0.2)
