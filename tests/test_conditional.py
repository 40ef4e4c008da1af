"""Conditional observables, and categories as observables, against NumPy."""

import numpy as np
import pytest
from scipy import optimize, stats

import builders as b
import roosig
from roosig import InputError
from roosig.likelihood.likelihood import Likelihood
from roosig.model.conditions import Conditions, histogram_edges
from roosig.model.hypothesis import Hypothesis
from roosig.roofit.assembly import assemble
from roosig.roofit.session import quiet

BACKGROUND = 40.0
STATES = {"minus": -1, "plus": 1}


def peak(x, error):
    """Over the flat background, for x from 0 to 10."""
    return 10 * stats.norm.pdf(x, 5, error) / (1 - 2 * stats.norm.cdf(0, 5, error))


def largest(log_ratio, top):
    return max(0, -2 * optimize.minimize_scalar(lambda mu: -log_ratio(mu), bounds=(0, top), method="bounded").fun)


def peak_q(x, errors, counts=1):
    return largest(lambda mu: np.sum(counts * np.log1p(mu / BACKGROUND * peak(x, errors))) - mu, 100)


def peak_data(errors):
    rng = np.random.default_rng(1)
    return np.r_[rng.normal(5, errors[:9]), rng.uniform(0, 10, len(errors) - 9)], errors


def peak_pdf(width="e"):
    return b.workspace(
        "x[0,10]",
        "e[0.05,2]",
        "tag[minus=-1,plus=1]",
        "expr::by_tag('0.5+0.3*tag', tag)",
        f"SUM::model(mu[1,0,100]*Gaussian::sig(x, 5, {width}), nb[{BACKGROUND}]*Uniform::bkg(x))",
    )


def listed(ws, name):
    b.configure(ws).obj("ModelConfig").SetConditionalObservables(b.args(ws, name))
    return ws


def q_of(model, **options):
    return roosig.local_significance(model, method="asymptotic", **options).q_obs


ERRORS = np.random.default_rng(0).uniform(0.15, 1.2, 48)


@pytest.mark.parametrize("spelling", ["ModelConfig", "product", "option"])
def test_per_event_errors_however_they_are_declared(spelling):
    x, errors = peak_data(ERRORS)
    ws = b.add_data(peak_pdf(), {"x": x, "e": errors})
    if spelling == "ModelConfig":
        model = listed(ws, "e")
    elif spelling == "product":
        ws.factory("PROD::whole(model|e, Gaussian::aux(g[0], idle[0,-5,5], 1))")
        model = b.configure(ws, "whole", globs="g")
    else:
        model = roosig.load_model(b.configure(ws), conditional="e")
    assert q_of(model) == pytest.approx(peak_q(x, errors), abs=5e-3)


def test_toys_with_per_event_errors_agree_with_resampled_errors():
    x, errors = peak_data(ERRORS)
    result = roosig.local_significance(
        listed(b.add_data(peak_pdf(), {"x": x, "e": errors}), "e"), z_local=2, precision=0.04, seed=1, jobs=1
    )
    rng, shape = np.random.default_rng(2), (20_000, 80)
    ratios = peak(rng.uniform(0, 10, shape), rng.choice(errors, shape)) / BACKGROUND
    ratios *= np.arange(shape[1]) < rng.poisson(BACKGROUND, (shape[0], 1))
    q = np.max([2 * (np.log1p(mu * ratios).sum(axis=1) - mu) for mu in np.arange(3, 16, 0.5)], axis=0)
    assert result.p_value == pytest.approx(np.mean(q >= 4), rel=0.2)


def test_binned_data_with_a_conditional_observable():
    ws = peak_pdf()
    ws["x"].setBins(20)
    ws["e"].setBins(3)
    x, errors = peak_data(ERRORS)
    ws.Import(b.ROOT.RooDataHist("data", "", b.args(ws, "x,e"), b.dataset(ws, {"x": x, "e": errors})))
    x, errors = np.floor(2 * x) / 2 + 0.25, np.floor((errors - 0.05) / 0.65) * 0.65 + 0.375
    assert q_of(listed(ws, "e"), bins="centres") == pytest.approx(peak_q(x, errors), abs=5e-3)


def test_a_conditional_category():
    tags = np.random.default_rng(3).choice(list(STATES), 48, p=(0.7, 0.3)).tolist()
    x, errors = peak_data(np.array([0.5 + 0.3 * STATES[tag] for tag in tags]))
    assert q_of(listed(b.add_data(peak_pdf("by_tag"), {"x": x, "tag": tags}), "tag")) == pytest.approx(
        peak_q(x, errors), abs=5e-3
    )


@pytest.mark.parametrize("generator", ["rejection", "RooFit"])
def test_toys_take_only_the_few_observed_values(generator):
    x, errors = peak_data(np.resize([0.2, 0.2, 0.2, 1.0], 48))
    model = roosig.load_model(listed(b.add_data(peak_pdf(), {"x": x, "e": errors}), "e"))
    with quiet():
        evaluator = assemble(model, Hypothesis())
        points = evaluator.parameters.start[None].copy()
        points[0, 0] = 40_000
        likelihood = Likelihood.of(evaluator, evaluator.parameters).refined(points)
        if generator == "RooFit":
            events = likelihood.terms[0].evaluator.generate(points[:, :1], np.array([40_000]), 1)
        else:
            rng = np.random.default_rng(0)
            events = likelihood.draw(points, points, likelihood.rates(points), np.ones(1, int), rng, 1).values[0]
            events = likelihood.terms[0].spec.on_levels(events.T).T
    assert set(events[:, 1]) == {0.2, 1.0}
    assert np.mean(events[:, 1] == 0.2) == pytest.approx(0.75, rel=0.02)
    for error in (0.2, 1.0):
        assert stats.iqr(events[events[:, 1] == error, 0], scale="normal") == pytest.approx(error, rel=0.05)


def test_the_histogram_of_conditional_values_keeps_their_quantiles():
    rng = np.random.default_rng(0)
    values = rng.lognormal(0, 0.5, 5000)
    drawn = Conditions.of({0: histogram_edges(values, True)[0]}, values[:, None], np.ones(5000)).draw(100_000, rng)
    shares = np.linspace(0.02, 0.95, 25)
    assert np.quantile(drawn, shares) == pytest.approx(np.quantile(values, shares), rel=0.05)


def asymmetry(plus, minus, with_x):
    ws = b.workspace("tag[minus=-1,plus=1]", "EXPR::asymmetry('1+tag*mu', tag, mu[0.1,0,0.99])")
    columns = {"tag": ["plus"] * plus + ["minus"] * minus}
    if with_x:
        ws.factory("PROD::model(asymmetry, Exponential::decay(x[0,10], c[-0.3,-2,0]))")
        columns["x"] = np.random.default_rng(0).exponential(1.5, plus + minus)
    return b.configure(b.add_data(ws, columns), "model" if with_x else "asymmetry")


@pytest.mark.parametrize("with_x", [False, True])
def test_an_asymmetry_in_a_category_is_a_binomial_test(with_x):
    result = roosig.local_significance(asymmetry(33, 7, with_x), precision=0.07, seed=1, jobs=1)
    assert result.q_obs == pytest.approx(2 * (33 * np.log(33 / 20) + 7 * np.log(7 / 20)), abs=2e-3)
    assert result.p_value == pytest.approx(stats.binom.sf(32, 40, 0.5), rel=0.22)


def test_what_a_conditional_observable_rules_out():
    x, errors = peak_data(ERRORS)
    ws = b.configure(b.add_data(peak_pdf(), {"x": x, "e": errors}))
    ws["x"].setRange("window", 2, 8)
    ws.factory("SUM::by_error(prod::signal(mu, e)*sig, nb*bkg)")
    for options, message in (
        ({"conditional": "e", "fit_range": "window"}, "differs from event to event"),
        ({"conditional": "e", "pdf": "by_error"}, "the yield of channel main depends on the conditional e"),
        ({"conditional": ["x", "e"]}, "every observable"),
        ({"conditional": "mu"}, "no observable 'mu'"),
    ):
        with pytest.raises(InputError, match=message):
            roosig.load_model(ws, **options)
