"""Tabulated channels and simple constraints, against RooFit and against finite differences."""

import hypothesis
import numpy as np
import pytest

import builders as b
from roosig.fitting.low_rank import LowRank, suits_low_rank
from roosig.fitting.newton import newton
from roosig.fitting.quadratic import gradient_of
from roosig.fitting.quasi_newton import QuasiNewtonFits
from roosig.likelihood.derivatives import Derivatives
from roosig.likelihood.tabulated import TemplateTerm
from roosig.roofit.session import inheriting
from roosig.running.conditions import computing
from unit.support import likelihood_of, seeded, seeds


def model(shape_code=4, norm_code=4, systematics=3):
    """Some shapes are so large that the background is clipped within two standard deviations."""
    rng, channels = np.random.default_rng(2), {}
    for name, bins in (("a", 2), ("b", 2), ("c", 1)):
        background = rng.uniform(3, 9, bins)
        channels[name] = {
            "data": rng.poisson(background),
            "signal": rng.uniform(2, 4, bins),
            "background": background,
            "stat": 0.1,
            "free": name == "c",
            "signal_norm": {"s0": 0.2},
            "norm": {f"s{k}": rng.uniform(0.02, 0.3) for k in range(systematics)},
            "shape": {f"s{k + 1}": background * rng.uniform(-0.6, 0.6, bins) for k in range(systematics)},
        }
    ws = b.histfactory(channels)
    for kind, code in (("PiecewiseInterpolation", shape_code), ("RooStats::HistFactory::FlexibleInterpVar", norm_code)):
        for node in inheriting(ws["simPdf"], kind):
            node.setAllInterpCodes(code)
    return ws


def scattered(likelihood, seed, count=8):
    parameters = likelihood.parameters
    points = np.tile(parameters.start, (count, 1))
    widths = [1.2 if name.startswith("alpha") else 0.1 for name in parameters.names[: parameters.member]]
    points[:, parameters.free] += np.random.default_rng(seed).normal(0, widths, (count, len(widths)))
    return points


@pytest.fixture(scope="module")
def likelihood():
    with computing():
        return likelihood_of(model(systematics=12))


@pytest.mark.parametrize(
    ("shape_code", "norm_code", "is_tabulated"), [(4, 4, True), (0, 1, True), (2, 4, True), (1, 4, False)]
)
def test_rates_are_roofits_in_every_interpolation(shape_code, norm_code, is_tabulated):
    with computing():
        likelihood = likelihood_of(model(shape_code, norm_code))
        channels = [
            (term, rows) for term, rows in zip(likelihood.terms, likelihood.slices, strict=True) if term.spec.channel
        ]
        rates = likelihood.rates(points := scattered(likelihood, 1, 40))
        # A single bin has no shape, so any of its interpolations passes for a norm.
        assert all(isinstance(term, TemplateTerm) == is_tabulated for term, _ in channels[:2])
        for term, rows in channels:
            assert rates.nodes[:, rows] == pytest.approx(term.rates(points)[0], rel=1e-10)


@seeded
@hypothesis.given(seed=seeds)
def test_the_gradient_is_the_slope_of_the_nll(likelihood, seed):
    parameters, step = likelihood.parameters, 1e-6
    with computing():
        point, weights = scattered(likelihood, seed, 1), likelihood.observed().weights
        derivatives = Derivatives(likelihood, parameters.free)
        gradient = gradient_of(derivatives, weights, point, likelihood.rates(point), parameters.scale)[0]
        steps = step * np.eye(len(parameters.names))[parameters.free]
        up, down = (likelihood.nll(np.repeat(weights, len(steps), 0), point + sign * steps) for sign in (1, -1))
    assert gradient == pytest.approx((up - down) / (2 * step), rel=1e-4, abs=1e-5)


def test_steps_in_the_space_of_the_bins_end_at_minima_on_kinks(likelihood):
    parameters, rng = likelihood.parameters, np.random.default_rng(3)
    with computing():
        derivatives = Derivatives(likelihood, parameters.free)
        assert suits_low_rank(derivatives)
        start = parameters.start[None]
        toys = likelihood.draw(start, start, likelihood.rates(start), np.array([30]), rng, 1)
        # Too few events pull the background to where it is clipped.
        toys.values[0][:] = toys.weights[:, likelihood.slices[0]] = rng.poisson(0.5, (len(toys), 2))
        moving = parameters.nuisances
        fits = newton(likelihood, toys.weights, np.repeat(start, len(toys), 0), moving, parameters.scale)
        # The rest meet a rate of zero, which is left to the fitter's retries.
        assert fits.converged.mean() > 0.9
        at_minima = LowRank.at(
            derivatives, toys.weights, fits.points, likelihood.rates(fits.points), parameters.scale[None]
        )
        assert np.count_nonzero(at_minima.kinks.distance.min(axis=1) < 0.01) > len(toys) / 4
        other = QuasiNewtonFits(likelihood)
        for row in np.flatnonzero(fits.converged):
            end = other.minimise(toys.dataset(row), fits.points[row], moving, parameters.scale)[0]
            assert other.nll(toys.dataset(row), end) == pytest.approx(fits.nll[row], abs=2e-3)
