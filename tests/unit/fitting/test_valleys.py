"""Damped steps on a background whose parameters are nearly redundant."""

import numpy as np
import pytest
import scipy.optimize

import builders as b
from roosig.fitting.valleys import along_valley
from roosig.likelihood.derivatives import Derivatives
from roosig.running.conditions import computing
from unit.support import likelihood_of

X = (np.arange(60) + 0.5) / 60
COUNTS = np.random.default_rng(1).poisson(5e4 * np.exp(-2 * X) / (1 + X) ** 1.5)


def test_the_fit_reaches_the_end_of_a_curved_valley():
    ws = b.workspace(
        *"x[0,1] n[3e6,0,1e8] a[-3,-20,9] c[0,-9,9] d[0.5,-9,9] idle[1,0.5,2]".split(),
        "expr::shape('n*exp(a*x)*(1+c*x+d*x*x)*idle/idle', x, n, a, c, d, idle)",
        "expr::peak('exp(-(x-0.5)*(x-0.5)*200)', x)",
        "one[1]",
        "mu[0,0,1e6]",
    )
    ws.Import(b.ROOT.RooRealSumPdf("model", "", [ws["shape"], ws["peak"]], [ws["one"], ws["mu"]], True))
    with computing():
        likelihood = likelihood_of(b.configure(b.add_histogram(ws, COUNTS)))
        parameters, weights = likelihood.parameters, likelihood.observed().weights
        start = parameters.at_null(parameters.start)[None]
        fits = along_valley(likelihood, weights, start, parameters.nuisances)
        deviance = likelihood.deviances(weights, likelihood.expected(likelihood.rates(fits.points))).sum()
        idle = np.array([parameters.column["idle"]])
        assert not Derivatives(likelihood, idle).jacobian(start, likelihood.rates(start))[0].any()

    def profiled(slope):
        """At a given slope the rates are linear in the polynomial, whose fit is then a convex problem."""
        basis, means = np.exp(slope * X)[:, None] * np.vander(X, 3), COUNTS.astype(float)
        for _ in range(20):
            means = basis @ np.linalg.solve(basis.T @ (basis / means[:, None]), basis.T @ (COUNTS / means))
        return 2 * np.sum(means - COUNTS + COUNTS * np.log(COUNTS / means))

    slope = fits.points[0, parameters.column["a"]]
    truth = scipy.optimize.minimize_scalar(profiled, bounds=(slope - 0.2, slope + 0.2), method="bounded")
    assert fits.converged[0]
    assert fits.points[0, idle] == 1
    assert deviance == pytest.approx(truth.fun, abs=0.02)
