"""A free fit and its null, each of which may have found a minimum that the other has missed."""

from dataclasses import replace

import numpy as np
import pytest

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
