"""A free fit and its null, each of which may have found a minimum that the other has missed."""

from dataclasses import replace

import numpy as np
import pytest
import ROOT
from scipy import stats
from scipy.optimize import minimize

import builders as b
import pyhf_models as p
from pyhf_models import modifier, sample
from roosig.fitting.fitter import Fitter
from roosig.running.conditions import computing
from roosig.sampling.for_ratio import RatioProposal
from roosig.search.scan import fit_scan
from unit.support import likelihood_of, point_of


@pytest.mark.parametrize("side", [-1, 1], ids=["the null has missed it", "the free fit has missed it"])
def test_q_is_from_the_lower_minimum_of_both(side):
    # Either sign of the systematic explains the first bin, and its measurement prefers one.
    both_up = modifier("histosys", "jes", {"lo_data": [160, 50], "hi_data": [160, 50]})
    samples = [sample("top", [100, 50], both_up), sample("signal", [0, 10], modifier("normfactor", "mu"))]
    spec = p.workspace({"SR": samples}, {"SR": [160, 65]}, [{"name": "jes", "auxdata": [0.4]}])
    with computing():
        search = fit_scan(likelihood := likelihood_of(spec), likelihood.observed_data).survey.search
        likelihood, first = search.fitter.likelihood, np.zeros(1, int)
        parameters, batch = likelihood.parameters, likelihood.observed()
        # This fitter follows no fold, and its only restart changes nothing.
        search = replace(search, fitter=Fitter(likelihood, restarts=(np.full(len(parameters.start), np.nan),)))
        null, free = point_of(likelihood, mu=0, jes=side)[None], point_of(likelihood, mu=1, jes=-side)[None]
        nulls = search.fitter.fit(batch, first, null, parameters.nuisances, parameters.scale)
        assert np.sign(nulls.points[0, parameters.column["jes"]]) == side
        found = search._fit_branches(batch, first, first, first, (free, free.copy(), parameters.scale[None]), nulls)
    assert found.q[0] == pytest.approx(2 * (65 * np.log(65 / 50) - 15), abs=2e-3)


@pytest.mark.skipif(not hasattr(ROOT, "RooMultiPdf"), reason="this ROOT has no RooMultiPdf")
@pytest.mark.parametrize("side", [-1, 1], ids=["the null has missed it", "the free fit has missed it"])
def test_so_it_is_for_a_choice_of_pdf_with_two_minima(side):
    # Only about a = 1 does the slope reach that of the data.
    ws = b.workspace(
        "Gaussian::sig(x[100,160], 128, 4)",
        "Exponential::one(x, expr::c('-0.04 + 0.05*(a*a - 1)^2 + 0.008*(1 - a)', a[1,-2,2]))",
        "Uniform::two(x)",
    )
    index = ROOT.RooCategory("index", "")
    ws.Import(ROOT.RooMultiPdf("bkg", "", index, ROOT.RooArgList(ws["one"], ws["two"])))
    ws.factory("SUM::model(mu[0,0,900]*sig, nb[3000,0,9000]*bkg)")
    b.configure(b.add_histogram(ws, np.histogram(b.bump_events(3000, 130, 4), 60, (100, 160))[0]))
    with computing():
        observed = fit_scan(likelihood := likelihood_of(ws), likelihood.observed_data)
        likelihood, first = observed.likelihood, np.zeros(1, int)
        search, parameters = replace(observed.survey.search, fitter=Fitter(likelihood)), likelihood.parameters
        null, free, batch = observed.fits.null.copy(), observed.fits.best.copy(), likelihood.observed()
        (null if side < 0 else free)[0, parameters.column["a"]] = -1
        nulls = search.fitter.fit(batch, first, null, parameters.nuisances, parameters.scale)
        assert np.sign(nulls.points[0, parameters.column["a"]]) == side
        found = search._fit_branches(batch, first, first, first, (free, free.copy(), parameters.scale[None]), nulls)
    assert observed.q > 4
    assert found.q[0] == pytest.approx(observed.q, abs=2e-3)


def test_so_it_is_in_the_curved_valley_of_a_power_law_times_a_polynomial():
    x, bounds = np.arange(100.5, 160), [(0, 12), (-5, 5), (-5, 10)]
    ws = b.workspace(
        "Gaussian::sig(x[100,160], 128, 2)",
        "EXPR::bkg('pow(x/100, -p) * (1 + a*(x/100 - 1) + c*pow(x/100 - 1, 2))', x, p[4,0,12], a[0,-5,5], c[1,-5,10])",
        "SUM::model(mu[0,0,9000]*sig, nb[3000,0,9000]*bkg)",
    )
    means = 107 * np.exp(-0.07 * (x - 100)) + 38 * np.exp(-0.015 * (x - 100))
    b.configure(b.add_histogram(ws, np.random.default_rng(1).poisson(means)))

    def lowest(counts, is_free):
        def nll(v):
            shape = (x / 100) ** -v[2] * (1 + v[3] * (x / 100 - 1) + v[4] * (x / 100 - 1) ** 2)
            rates = is_free * 30 * v[0] * stats.norm.pdf(x, 128, 2) + 3000 * v[1] * shape / shape.sum()
            return (rates - counts - counts * np.log(rates / counts)).sum() if shape.min() > 0 else 1e4

        starts = ([1, 1, power, power - 4, 2] for power in (0.5, 2, 4, 6, 8))
        return min(minimize(nll, start, method="SLSQP", bounds=[(0, 9), (0.5, 2), *bounds]).fun for start in starts)

    with computing():
        likelihood = likelihood_of(ws)
        pilot = RatioProposal.of(fit_scan(likelihood, likelihood.observed_data), 9, seed=1).pilot
        unaware = replace(pilot.search, fitter=replace(pilot.search.fitter, has_valley=False))
        wrong = unaware.run(pilot.batch, np.arange(300), pilot.ranking[:300]).q
    worst = np.argmax(wrong - pilot.best.q[:300])
    truth = 2 * (lowest(counts := pilot.batch.weights[worst], False) - lowest(counts, True))
    assert wrong[worst] > truth + 0.5
    # The truth takes each bin's rate at its centre, which lowers q by up to 2%.
    assert pilot.best.q[worst] == pytest.approx(truth, rel=0.03)
