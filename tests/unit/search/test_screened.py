"""The search of many template signals, against one that fits every signal point."""

from dataclasses import replace

import numpy as np
import pytest

import pyhf_models as p
import roosig
from pyhf_models import modifier, sample
from roosig.fitting.effort import spend, with_effort
from roosig.inference.points import signal_points
from roosig.likelihood.derivatives import Derivatives
from roosig.running.conditions import computing
from roosig.sampling.for_ratio import RatioProposal
from roosig.search.exact import Search
from roosig.search.rough import rough_fits
from roosig.search.scan import fit_scan
from roosig.search.screened import ScreenedSearch
from truths import assert_p
from unit.support import likelihood_of

BINS, POINTS, SYSTEMATICS, Z = 4, 12, 12, 2.5


def varied(rng, nominal, size):
    """Each systematic moves each bin its own way, as in published likelihoods."""
    shifts = rng.normal(0, size, (SYSTEMATICS, BINS)) * nominal
    return [
        modifier("histosys", f"alpha{k}", {"lo_data": (nominal - own).tolist(), "hi_data": (nominal + own).tolist()})
        for k, own in enumerate(shifts)
    ]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    rng, nominal = np.random.default_rng(3), np.array([60.0, 35, 20, 12])
    background = p.workspace({"SR": [sample("top", nominal, *varied(rng, nominal, 0.03))]}, {"SR": [62, 33, 24, 12]})
    signals = {}
    for place, peak in enumerate(np.linspace(0, BINS - 1, POINTS)):
        shape = 10 * np.exp(-((np.arange(BINS) - peak) ** 2) / rng.uniform(0.5, 3)) + 0.1
        signals[place, 0] = {"SR": sample("signal", shape, modifier("normfactor", "mu"), *varied(rng, shape, 0.06))}
    path = tmp_path_factory.mktemp("screened") / "patchset.json"
    return roosig.load_model(background, patchset=p.saved(p.patchset(background, signals), path))


@pytest.fixture(scope="module")
def pilot(model):
    with computing():
        likelihood = likelihood_of(model, points=signal_points(model))
        return RatioProposal.of(fit_scan(likelihood, likelihood.observed_data), Z**2, seed=1).pilot


def largest_z(search, batch):
    found = search.run(batch, np.arange(len(batch)), search.quick.rank(batch.weights))
    return np.sqrt(found.winners(found.dataset).q)


def exhaustive(pilot):
    return Search(pilot.search.fitter, pilot.search.quick)


def test_screening_finds_the_largest_q_in_fewer_steps(pilot):
    assert isinstance(pilot.search, ScreenedSearch)
    with computing():
        batch = pilot.explorer.draw(300, np.random.default_rng(5))[0]
        screened, steps = with_effort(lambda: largest_z(pilot.search, batch))
        truth, all_steps = with_effort(lambda: largest_z(exhaustive(pilot), batch))
        ranking = pilot.search.quick.rank(batch.weights)
        rough = np.sqrt(rough_fits(pilot.search, batch, np.arange(len(batch)), ranking, 8).q)
    assert np.count_nonzero(truth > Z) > 50
    assert screened[truth > 1] == pytest.approx(truth[truth > 1], abs=0.01)
    assert steps < all_steps
    assert np.quantile(np.abs(rough - truth)[truth > 1], 0.9) < 0.05


def test_each_toys_own_null_fit_predicts_its_significances(pilot):
    search = replace(pilot.search, mobility=0.0)
    with computing():
        predicted = search.final_ranking(pilot.batch, pilot.ranking).z.max(axis=1)[pilot.best.dataset]
    assert np.median(np.abs(predicted - pilot.z)[pilot.z > 1]) < 0.05


def test_the_global_p_is_that_of_toys_fitted_at_every_point(model, pilot):
    with computing():
        batch = pilot.explorer.draw(4000, np.random.default_rng(0))[0]
        terms = np.exp(pilot.explorer.log_weights(batch)) * (largest_z(exhaustive(pilot), batch) >= Z)
    result = roosig.global_significance(model, z_local=Z, precision=0.04, seed=1, jobs=1)
    assert_p(result, terms.mean(), terms.std() / np.sqrt(len(terms)))


def test_a_null_skips_the_signals_tables_and_loses_nothing(pilot):
    likelihood = pilot.explorer.likelihood
    parameters, null = likelihood.parameters, pilot.best.null[:5]
    with computing():
        # One point with a signal makes the whole call take those tables.
        both = np.r_[null, pilot.best.best[[pilot.best.q.argmax()]]]
        assert likelihood.rates(null).nodes == pytest.approx(likelihood.rates(both).nodes[:-1], rel=1e-12)
        for moving in (parameters.nuisances, parameters.free):
            alone, among = (
                Derivatives(likelihood, moving).jacobian(own, likelihood.rates(own)) for own in (null, both)
            )
            assert alone[0] == pytest.approx(among[0][:-1], rel=1e-9, abs=1e-12)


def test_an_inner_count_of_steps_is_part_of_the_outer():
    def work():
        spend(2)
        return with_effort(lambda: spend(3))[1]

    assert with_effort(work) == (3, 5)
