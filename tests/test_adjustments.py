"""Fixing, freeing and starting parameters, and data from another file."""

import numpy as np
import pytest
from scipy import optimize, stats

import builders as b
import roosig
from roosig import InputError

COUNT, BACKGROUND = 30, 15.0


def model():
    ws = b.workspace(
        "expr::nu('mu+b*(1+0.1*jes_1+0.2*jes_2)', mu[1,0,100], b[15], jes_1[0,-5,5], jes_2[0,-5,5])",
        "Poisson::count(n[0,1000], nu)",
        *(f"Gaussian::aux{k}(jes_{k}_In[0], jes_{k}, 1)" for k in (1, 2)),
        "PROD::model(count, aux1, aux2)",
    )
    ws.defineSet("group_large", "jes_2")
    return b.configure(b.add_data(ws, {"n": [COUNT]}), globs="jes_1_In,jes_2_In")


def truth(mean, width, count=COUNT):
    """q for a count whose background has a Gaussian uncertainty."""

    def deviance(pull):
        return 2 * (stats.poisson.logpmf(count, count) - stats.poisson.logpmf(count, mean + width * pull)) + pull**2

    return pytest.approx(optimize.minimize_scalar(deviance, bounds=(-1, 6), method="bounded").fun, abs=1e-3)


def q_of(ws, **options):
    return roosig.local_significance(roosig.load_model(ws, **options), method="asymptotic").q_obs


@pytest.mark.parametrize(
    ("options", "mean", "width"),
    [
        ({"start": "jes_1=2"}, 15, np.hypot(1.5, 3)),
        ({"fix": "jes_*"}, 15, 0),
        ({"fix": "rgx{jes_[13]}"}, 15, 3),
        ({"fix": "*", "free": "jes_1"}, 15, 1.5),
        ({"fix_groups": "large", "start": "jes*=1"}, 18, 1.5),
        ({"fix": "jes_1,jes_2", "start": "b=10"}, 10, 0),
    ],
)
def test_fixed_parameters_keep_their_starting_values(options, mean, width):
    assert q_of(model(), **options) == truth(mean, width)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fix": "jer_*"}, "no parameter 'jer_"),
        ({"fix": "rgx{(}"}, "no valid regular expression"),
        ({"fix": "mu"}, "mu is a POI"),
        ({"fix_groups": "small"}, "no nuisance group 'small'"),
        ({"start": "jes_1=6"}, "leave its range"),
        ({"start": "n=6"}, "no parameter 'n'"),
        ({"data": "absent.root:toys/toy_1"}, "no file 'absent.root'"),
    ],
)
def test_adjustments_that_cannot_be_made(options, message):
    with pytest.raises(InputError, match=message):
        roosig.load_model(model(), **options)


def test_set_takes_the_patterns_of_fix():
    assert roosig.local_significance(model(), set="rgx{jes_[23]}=1", method="asymptotic").q_obs == truth(18, 1.5)


def test_a_poi_that_is_named_twice_counts_once():
    assert roosig.load_model(model(), poi=["mu", "mu"]).structure().pois == ("mu",)


def test_a_saved_toy_with_its_global_observables(tmp_path):
    ws, path = model(), tmp_path / "toys.root"
    with b.ROOT.TFile(str(path), "RECREATE") as file:
        toys, drawn = file.mkdir("toys"), b.ROOT.RooArgSet()
        b.args(ws, "jes_1_In,jes_2_In").snapshot(drawn)
        drawn["jes_2_In"].setVal(-1)
        toys.WriteTObject(b.dataset(ws, {"n": [20]}), "toy_1")
        toys.WriteTObject(b.dataset(ws, {"n": [27]}), "toy_2")
        toys.WriteTObject(drawn, "toy_2_snapshot")
    assert q_of(ws, data=f"{path}:toys/toy_1") == truth(15, np.hypot(1.5, 3), 20)
    assert q_of(ws, data=f"{path}:toy_2") == truth(12, np.hypot(1.5, 3), 27)
    with pytest.raises(InputError, match="toys/toy_1, toys/toy_2"):
        q_of(ws, data=str(path))
