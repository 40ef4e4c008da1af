"""Toys that are drawn as counts in strips have exact weights, and events that follow the null."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import builders as b
from roosig.likelihood.strips import StripTerm
from roosig.running.conditions import computing
from roosig.sampling.components import Components
from roosig.sampling.mixture import Mixture
from roosig.sampling.sketches import Sketches, sketched_weights, sketching
from unit.support import likelihood_of, point_of

EVENTS, SIGNAL = 3000, 100
FALL = stats.truncexpon(0.03 * 60, 100, 1 / 0.03)


@pytest.fixture(autouse=True)
def _computing():
    with computing():
        yield


def bump(extended=True):
    if extended:
        return likelihood_of(b.bump(EVENTS, 0, None))
    ws = b.workspace(
        "Gaussian::sig(x[100,160], 130, 2)",
        f"SUM::model(expr::share('mu/{EVENTS}', mu[0,0,{EVENTS}])*sig, Exponential::bkg(x, -0.03))",
    )
    return likelihood_of(b.configure(b.add_data(ws, {"x": b.bump_events(EVENTS, 0)})))


def sketches_of(likelihood, mu, count):
    """Return the likelihood with accurate nodes, toys with this signal, and their weights."""
    points = np.array([point_of(likelihood, mu=0), point_of(likelihood, mu=mu)])
    likelihood = likelihood.refined(points)
    mixture = sketching(Mixture(likelihood, points[0], Components.at(likelihood, points[1:])))
    sketches = mixture.draw(count, np.random.default_rng(1))[0]
    assert isinstance(sketches, Sketches)
    return likelihood, sketches, np.exp(mixture.log_weights(sketches))


@pytest.mark.parametrize("extended", [True, False])
def test_weighted_sketches_give_the_far_tail_of_a_count_that_splits_strips(extended):
    _, sketches, weights = sketches_of(bump(extended), SIGNAL, 4000)
    whole = sketches.whole(np.arange(len(sketches)))[0]
    inside = np.add.reduceat(np.abs(whole.values[0][:, 0] - 130) < 2.9, whole.ends[0][:-1])
    share = FALL.cdf(132.9) - FALL.cdf(127.1)
    law = stats.poisson(EVENTS * share) if extended else stats.binom(EVENTS, share)
    terms = weights * (inside > law.isf(1e-5))
    error = terms.std() / np.sqrt(len(terms))
    assert error < 0.15 * terms.mean()
    assert terms.mean() == pytest.approx(law.sf(law.isf(1e-5)), abs=3 * error)


def test_the_events_follow_a_steep_null_within_each_strip():
    ws = b.workspace("SUM::model(mu[0,0,99]*Uniform::sig(x[0,12]), 500*Exponential::fall(x, -1.5))")
    truth = stats.truncexpon(18, scale=1 / 1.5)
    likelihood = likelihood_of(b.configure(b.add_data(ws, {"x": truth.rvs(500, 1)})))
    likelihood, sketches, _ = sketches_of(likelihood, 0, 2000)
    events = sketches.whole(np.arange(len(sketches)))[0].values[0][:, 0]
    assert len(events) == pytest.approx(1e6, abs=4e3)
    assert stats.kstest(events, truth.cdf).pvalue > 1e-3
    width = 12 / sketches.values[0].shape[1]
    within = stats.truncexpon(1.5 * width, scale=1 / 1.5)
    assert stats.kstest(events % width, within.cdf).pvalue > 1e-3
    assert stats.kstest(events % width, stats.uniform(0, width).cdf).pvalue < 1e-9


def test_a_toy_has_the_same_events_in_any_company_and_the_weights_of_those():
    likelihood, sketches, _ = sketches_of(bump(), SIGNAL, 12)
    every, (some, places) = sketches.whole(np.arange(12))[0], sketches.whole(np.array([3, 9]))
    assert_array_equal(some.term_values(0, places[1]), every.term_values(0, 9))
    assert_allclose(every.weights, likelihood.batch([(every.values[0], np.diff(every.ends[0]))]).weights, atol=1e-8)
    assert_allclose(sketched_weights(sketches.likelihood, every), sketches.weights, atol=1e-8)


def test_finer_nodes_find_what_the_nodes_miss_of_a_narrower_peak():
    ws = b.bump(EVENTS, 0, None)
    ws["width"].setConstant(False)
    likelihood, sketches, _ = sketches_of(likelihood_of(ws), SIGNAL, 8)
    whole, datasets = sketches.whole(np.arange(8))
    assert 0 in whole.finer
    point, nodes = point_of(likelihood, mu=SIGNAL, width=0.5), likelihood.terms[0].nodes[0]

    def logs(x):
        return np.log(EVENTS * FALL.pdf(x) + SIGNAL * stats.norm.pdf(x, 130, 0.5))

    truth = whole.weights @ logs(nodes) - [logs(whole.term_values(0, index)).sum() for index in datasets]
    assert truth.std() > 0.01
    found = likelihood.interpolation_error(whole, datasets, np.tile(point, (8, 1)))
    assert_allclose(found, truth, atol=0.01 * truth.std())


@pytest.mark.parametrize("width", [0.02, 1e-5], ids=["bent in a strip", "between the nodes"])
def test_a_null_with_a_peak_that_strips_cannot_follow_keeps_its_events(width):
    ws = b.workspace(
        f"SUM::model(mu[0,0,99]*Uniform::sig(x[0,10]), 400*Uniform::flat(x), 40*Gaussian::peak(x, 4.71, {width}))"
    )
    likelihood = likelihood_of(b.configure(b.add_data(ws, {"x": np.linspace(0.01, 9.99, 440)})))
    assert StripTerm.of(likelihood.terms[0], point_of(likelihood, mu=0)) is None
