"""The quick statistic of many channels, which holds each term's slopes apart."""

import numpy as np
from numpy.testing import assert_allclose
from scipy import stats

import builders as b
from roosig.running.conditions import computing
from roosig.search.expansions import Expansions, gains
from roosig.search.projections import SIGNAL_SCORE, is_by_term
from unit.support import likelihood_of, point_of

CHANNELS, BINS, YIELD = 30, 50, 900.0


def many_channels():
    """Each has a free yield, and the first two have a constrained factor on it."""
    ws = b.workspace("Gaussian::sig(x[0,1], 0.5, 0.05)", "Uniform::bkg(x)", "mu[1,0,1000]")
    for k in range(CHANNELS):
        ws.factory(f"n{k}[{YIELD},0,1e5]")
        ws.factory(f"SUM::c{k}(mu*sig, n{k}*bkg)")
    for k in range(2):
        ws.factory(f"Gaussian::aux{k}(g{k}[{YIELD},0,1e5], n{k}, 20)")
        ws[f"g{k}"].setConstant(True)
    states, pdfs = (",".join(f"c{k}={text.format(k)}" for k in range(CHANNELS)) for text in ("{}", "c{}"))
    ws.factory(f"PROD::model(SIMUL::channels(region[{states}], {pdfs}), aux0, aux1)")
    ws["x"].setBins(BINS)
    centres = (np.arange(BINS) + 0.5) / BINS
    columns = {"x": np.tile(centres, CHANNELS), "region": [f"c{k}" for k in range(CHANNELS) for _ in centres]}
    return b.configure(b.add_data(ws, columns, np.full(CHANNELS * BINS, YIELD / BINS)), globs="g0,g1")


def test_scores_and_steps_are_those_of_least_squares():
    with computing():
        likelihood = likelihood_of(many_channels())
        parameters, null = likelihood.parameters, point_of(likelihood, mu=0)
        likelihood = likelihood.refined(np.array([null, point_of(likelihood, mu=10)]))
        assert is_by_term(likelihood)
        direction = point_of(likelihood, mu=1) - null
        expansions = Expansions(likelihood, null, np.array([null, null]), np.array([direction, -direction]))
        rng = np.random.default_rng(0)
        batch = likelihood.draw(null[None], null[None], likelihood.rates(null[None]), np.array([5]), rng, 1)

    values = {
        term.spec.channel or term.spec.observables[0]: own
        for term, own in zip(likelihood.terms, batch.values, strict=True)
    }
    counts = np.hstack([values[f"c{k}"] for k in range(CHANNELS)])
    sigma, shape = np.sqrt(YIELD / BINS), np.diff(stats.norm.cdf(np.linspace(0, 1, BINS + 1), 0.5, 0.05))
    pulls = np.c_[(counts - YIELD / BINS) / sigma, (values["g0"] - YIELD) / 20, (values["g1"] - YIELD) / 20]
    in_bins = np.c_[np.repeat(np.eye(CHANNELS), BINS, axis=0) / BINS, np.tile(shape, CHANNELS)] / sigma
    design = np.r_[in_bins, np.eye(2, CHANNELS + 1) / 20]
    steps = np.linalg.lstsq(design, pulls.T, rcond=None)[0].T
    slopes = np.linalg.pinv(design)[-1] / np.sqrt(np.linalg.inv(design.T @ design)[-1, -1])

    projected = expansions.project(batch.weights)
    assert_allclose(gains(projected)[:, 0], ((steps @ design.T) ** 2).sum(axis=1), rtol=1e-3)
    assert_allclose(projected[:, SIGNAL_SCORE], np.outer(pulls @ slopes, [1, -1]), atol=2e-3)
    assert_allclose(expansions.project(batch.weights, np.array([1])), projected[..., 1:], atol=1e-5)
    change = batch.weights - likelihood.expected(likelihood.rates(null[None]))
    assert_allclose(change @ expansions.matrix.slopes(slice(-1, None))[0, 0], pulls @ slopes, atol=2e-3)
    free = np.full(2, np.inf)
    starts = expansions.starts(batch.weights, np.arange(5), np.arange(5) % 2, (-free, free))
    columns = [parameters.column[name] for name in (*(f"n{k}" for k in range(CHANNELS)), "mu")]
    assert_allclose((starts - null)[:, columns], steps, atol=0.02)
