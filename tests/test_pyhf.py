"""pyhf JSON and patchsets, against pyhf itself."""

import jsonpatch
import numpy as np
import pytest

import pyhf_models as p
import roosig
from pyhf_models import modifier, sample

MU = modifier("normfactor", "mu")


def q_of(source, **options):
    return roosig.local_significance(roosig.load_model(source, **options), method="asymptotic").q_obs


def counting(*modifiers, background=(50.0, 30.0), observed=(68, 41), parameters=(), signal=True):
    samples = [sample("background", background, *modifiers)] + [sample("signal", [10, 8], MU)] * signal
    return p.workspace({"SR": samples}, {"SR": observed}, parameters)


def applied(background, patches):
    return [jsonpatch.apply_patch(background, own["patch"]) for own in patches["patches"]]


@pytest.mark.parametrize("seed", range(20))
def test_a_random_model_has_pyhfs_q(seed):
    spec = p.random_workspace(seed)
    assert q_of(spec) == pytest.approx(p.pyhf_q(spec), abs=0.002)


@pytest.mark.parametrize("seed", range(3))
def test_each_point_of_a_random_patchset_has_pyhfs_q(seed, tmp_path):
    background, bins = p.random_background(rng := np.random.default_rng(seed))
    signals = {
        point: {name: p.random_signal(rng, f"signal {point}", name, bins[name]) for name in channels}
        for point, channels in {(100, 0): "AB", (100, 50): "A", (200, 0): "AB", (300, 50): "B"}.items()
    }
    patches = p.patchset(background, signals)
    # One patch also changes a background, and another has a fixed cross section of its own.
    patches["patches"][1]["patch"].append({"op": "replace", "path": "/channels/0/samples/0/data/0", "value": 45.0})
    signals[200, 0]["A"]["modifiers"].append(modifier("normfactor", "k"))
    signals[300, 50]["B"]["modifiers"].append(modifier("normfactor", "xs"))
    fixed = {"name": "xs", "fixed": True, "inits": [0.5]}
    patches["patches"][3]["patch"].append({"op": "add", "path": "/measurements/0/config/parameters/-", "value": fixed})
    model = roosig.load_model(background, patchset=p.saved(patches, tmp_path / "patchset.json"))
    scan = roosig.scan(model).scan
    assert scan.grid.columns["m1"].tolist() == [100, 100, 200, 300]
    assert scan.q == pytest.approx(list(map(p.pyhf_q, applied(background, patches))), abs=0.002)
