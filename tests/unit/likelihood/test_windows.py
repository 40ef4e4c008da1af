"""The windows of a long scan give what the whole does, on far fewer nodes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import builders as b
from roosig.fitting import in_windows
from roosig.likelihood.windows import by_window, has_windows
from roosig.model.points import SignalPoints
from roosig.running.conditions import computing
from roosig.search.scan import fit_scan
from roosig.stats.grid import Grid
from unit.support import likelihood_of

EVENTS, WIDTH, MASSES = 1500, 0.15, np.linspace(102, 158, 141)
FALL = stats.truncexpon(0.03 * 60, 100, 1 / 0.03)


@pytest.fixture(autouse=True)
def _computing():
    with computing():
        yield


@pytest.fixture(scope="module")
def scanned():
    with computing():
        ws = b.bump(EVENTS, 15, None, WIDTH, slope="c[-0.03]", fixed_yield=True)
        likelihood = likelihood_of(ws, points=SignalPoints.on(Grid.of({"m": MASSES})))
        found = fit_scan(likelihood, likelihood.observed_data)
    assert has_windows(found.likelihood)
    return found


def true_q(events, mass, width=WIDTH):
    ratio = stats.norm.pdf(events, mass, width) / (EVENTS * FALL.pdf(events))
    fit = optimize.minimize_scalar(lambda mu: mu - np.log1p(mu * ratio).sum(), bounds=(0, 100), method="bounded")
    return max(-2 * fit.fun, 0)


def test_the_scan_has_the_q_of_fits_to_the_events(scanned):
    events = scanned.dataset[0][:, 0]
    assert_allclose(scanned.fits.q, [true_q(events, mass) for mass in MASSES], atol=1e-3)


def test_a_window_has_few_nodes_and_the_weights_that_the_events_give_them(scanned):
    likelihood = scanned.likelihood
    windows = [window for _, window in by_window(likelihood, scanned.fits.best)]
    assert len(windows) > 4
    for window in windows:
        assert window.likelihood.size < likelihood.size / 2.5
        assert_allclose(window.weights(likelihood.observed().weights), window.likelihood.observed().weights, atol=1e-9)


def test_the_quick_statistic_finds_the_peak_in_its_window(scanned):
    z = scanned.survey.search.quick.rank(scanned.likelihood.observed().weights).z[0]
    assert z.argmax() == scanned.best_index
    assert z.max() == pytest.approx(np.sqrt(true_q(scanned.dataset[0][:, 0], MASSES[z.argmax()])), abs=0.1)


def test_a_fit_that_its_window_cannot_carry_goes_on_with_all_nodes(scanned, monkeypatch):
    likelihood, best = scanned.likelihood, scanned.fits.best[[scanned.best_index]]
    parameters, weights = likelihood.parameters, likelihood.observed().weights
    monkeypatch.setattr(in_windows, "by_window", lambda own, _: by_window(own, scanned.fits.best[:1]))
    fits = in_windows.newton_in_windows(likelihood, weights, best, parameters.free, parameters.scale)
    q = 2 * (likelihood.nll(weights, parameters.at_null(best)) - fits.nll)
    assert q[0] == pytest.approx(true_q(scanned.dataset[0][:, 0], MASSES[scanned.best_index]), abs=0.01)
