from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import builders
from roosig.likelihood.derivatives import Derivatives, find_per_bin
from roosig.running.conditions import computing
from unit.support import likelihood_of, point_of


def slopes_by(likelihood, names, point):
    """Return the slopes of the log rates ``[name, node]``, and the score of the Asimov dataset."""
    moving = np.array([likelihood.parameters.column[name] for name in names])
    slopes, score = Derivatives(likelihood, moving).jacobian(point[None], likelihood.rates(point[None]))
    return slopes[0], score[0]


@pytest.mark.parametrize("mu", [0.0, 2.5, 20.0], ids=["lower bound", "inside", "upper bound"])
def test_slopes_of_counts_that_share_some_parameters(mu):
    workspace = builders.counts_model(["3*mu+exp(k)", "5*k*k", "mu+7"], [9, 6, 8], ("mu[1,0,20]", "k[1,0.1,4]"))
    k = 1.3
    with computing():
        likelihood = likelihood_of(workspace)
        point = point_of(likelihood, mu=mu, k=k)
        slopes, score = slopes_by(likelihood, ["k", "mu"], point)
        order = np.argsort([term.spec.observables[0] for term in likelihood.terms])
    means = np.array([3 * mu + np.exp(k), 5 * k**2, mu + 7])
    # A one-sided difference is off by about its step.
    assert_allclose(slopes[:, order], [[np.exp(k), 10 * k, 0], [3, 0, 1]] / means, rtol=1e-5)
    assert_allclose(score, 0, atol=1e-7)


def test_slopes_of_an_unbinned_peak_on_an_exponential():
    mu, nb, c = 30.0, 210.0, -0.025
    with computing():
        likelihood = likelihood_of(builders.bump(events=200, signal=20, bins=None))
        slopes, _ = slopes_by(likelihood, ["mu", "nb", "c"], point_of(likelihood, mu=mu, nb=nb, c=c))
    x = likelihood.terms[0].nodes[0] - 100
    signal, background = np.exp(-((x - 30) ** 2) / 8) / np.sqrt(8 * np.pi), c * np.exp(c * x) / np.expm1(60 * c)
    by_c = nb * background * (1 / c + x - 60 * np.exp(60 * c) / np.expm1(60 * c))
    truth = np.array([signal, background, by_c]) / (mu * signal + nb * background)
    size = np.abs(truth).max(axis=1, keepdims=True)
    assert_allclose(slopes / size, truth / size, atol=1e-5)


def test_parameters_of_single_bins_keep_their_slopes_when_one_evaluation_moves_them_all():
    signal, background = np.array([1.0, 4, 9, 3, 1]), np.array([50.0, 40, 30, 25, 20])
    channel = {"data": background + signal, "signal": signal, "background": background, "stat": 0.1}
    gammas = {f"gamma_stat_a_bin_{k}": 0.9 + 0.05 * k for k in range(5)}
    with computing():
        likelihood = likelihood_of(builders.histfactory({"a": channel}))
        point = point_of(likelihood, mu=2, **gammas)
        per_bin = find_per_bin(likelihood, point[None])
        slopes, _ = slopes_by(replace(likelihood, per_bin=per_bin), ["mu", *gammas], point)
    assert {likelihood.parameters.names[column] for column in per_bin.separable} == set(gammas)
    bins = likelihood.mask([term.spec.channel is not None for term in likelihood.terms])
    means = 2 * signal + background * list(gammas.values())
    assert_allclose(slopes[:, bins], np.r_[[signal], np.diag(background)] / means, rtol=1e-6)


def test_a_fit_skips_the_signals_parameters_only_while_they_have_no_effect():
    # Their effects would cancel if all took the same step.
    names = [f"k{place}" for place in range(6)]
    mean = "mu*(3+k0-k1+k2-k3+k4-k5)+b"
    workspace = builders.counts_model([mean], [9], ("mu[1,0,20]", "b[5,1,9]", *(f"{name}[0,-1,1]" for name in names)))
    with computing():
        likelihood = likelihood_of(workspace)
        parameters, weights, found = likelihood.parameters, likelihood.observed().weights, []
        derivatives = Derivatives(likelihood, parameters.nuisances)
        for mu in (0, 0, 2):
            point = point_of(likelihood, mu=mu)[None]
            (own,) = derivatives.slopes(point, likelihood.rates(point), parameters.scale, weights)
            found.append({parameters.names[c]: slope for c, slope in zip(own.steps.columns, own.total[0], strict=True)})
    assert found[1] == pytest.approx({"b": 1})
    assert found[2] == pytest.approx({"b": 1} | dict(zip(names, [2, -2] * 3, strict=True)))
