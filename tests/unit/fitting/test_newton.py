"""Plain Newton steps."""

import numpy as np
import pytest

import pyhf_models as p
from pyhf_models import modifier, sample
from roosig.fitting.newton import newton
from roosig.running.conditions import computing
from unit.support import likelihood_of, point_of


def test_a_gamma_that_must_fall_far_is_not_thrown_onto_its_bound():
    fakes, tau, count = 200.0, 2.0, 3.0
    samples = [
        sample("fakes", [fakes], modifier("shapesys", "gamma", [fakes / np.sqrt(tau)])),
        sample("top", [2.0]),
        sample("signal", [5.0], modifier("normfactor", "mu")),
    ]
    with computing():
        likelihood = likelihood_of(p.workspace({"SR": samples}, {"SR": [count]}))
        parameters, start = likelihood.parameters, point_of(likelihood, mu=0)[None]
        fits = newton(
            likelihood, likelihood.observed().weights, start, parameters.nuisances, parameters.scale, steps=20
        )
    # The slope of the NLL, fakes + tau - count * fakes / (fakes * gamma + 2) - tau / gamma, vanishes at this root.
    truth = np.roots([(fakes + tau) * fakes, 2 * (fakes + tau) - (count + tau) * fakes, -2 * tau]).max()
    assert fits.converged[0]
    assert fits.points[0, parameters.nuisances[0]] == pytest.approx(truth, rel=0.01)
