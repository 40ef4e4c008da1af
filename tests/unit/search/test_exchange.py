"""A free fit and its null, each of which may have found a minimum that the other has missed."""

from dataclasses import replace

import numpy as np
import pytest
import ROOT

import builders as b
import pyhf_models as p
from pyhf_models import modifier, sample
from roosig.fitting.fitter import Fitter
from roosig.running.conditions import computing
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
