"""A bin's rate is the integral of the density over it."""

import numpy as np
import pytest
from scipy import integrate, optimize, stats

import builders as b
import roosig
import truths
from builders import ROOT
from roosig.likelihood.likelihood import Likelihood
from roosig.running.conditions import computing
from truths import assert_p
from unit.support import likelihood_of, point_of


def spectrum(edges, mass, width, events, signal):
    """Expected counts, rounded, under a pdf of the same form; and their q from integrals in closed form."""
    background, (peak,) = truths.binned_bump_shapes(edges, [mass], width)
    counts = np.round(events * background + signal * peak)
    ws = b.bump_pdf(events, width, mu="mu[0,0,1e6]")
    ws["m"].setVal(mass)
    ws["x"].setBinning(ROOT.RooBinning(len(edges) - 1, np.array(edges, float)))
    data = ROOT.RooDataHist("data", "", b.args(ws, "x"))
    for index, count in enumerate(counts):
        data.set(index, count, 0.0)
    ws.Import(data)

    def nll(mu, c, share):
        means = mu * peak + share * events * truths.binned_bump_shapes(edges, [mass], slope=c)[0]
        return (means - counts - counts * np.log(means / counts)).sum()

    return b.configure(ws), truths.profiled_q(nll, [signal + 1, -0.03, 1], [(0, 1e6), (-0.1, -1e-3), (0.5, 2)])


@pytest.mark.parametrize(
    ("edges", "mass", "width", "events", "signal"),
    [
        (np.linspace(100, 160, 16), 122, 1.2, 15_000, 0),
        (np.linspace(100, 160, 16), 124, 1.2, 15_000, 400),
        (np.linspace(100, 160, 7), 131.3, 0.02, 15_000, 300),
        (100 * 1.6 ** np.linspace(0, 1, 21), 130, 3, 3e7, 15_000),
    ],
    ids=["no signal", "on an edge", "a 500th of a bin", "3e7 events in unequal bins"],
)
def test_wide_bins(edges, mass, width, events, signal):
    ws, truth = spectrum(edges, mass, width, events, signal)
    assert roosig.local_significance(ws, method="asymptotic").q_obs == pytest.approx(truth, abs=5e-3)
    result = roosig.local_significance(ws, z_local=4, precision=0.04, seed=1, jobs=1)
    assert_p(result, stats.norm.sf(4), 0.03 * stats.norm.sf(4), within=0.2)


def test_roofits_convention_is_shown_where_it_matters():
    ws, _ = spectrum(np.linspace(100, 160, 16), 122, 1.2, 15_000, 0)
    ours, centres = (roosig.local_significance(ws, method="asymptotic", bins=bins) for bins in ("integrals", "centres"))
    assert centres.q_obs == pytest.approx(b.plain_q(ws), abs=0.01)
    assert ours.q_centres == ours.to_dict()["q_centres"] == pytest.approx(centres.q_obs, abs=0.01)
    assert f"{ours.q_centres:.3f} with --bins centres" in repr(ours)
    assert roosig.local_significance(b.bump(bins=600), method="asymptotic").q_centres is None


def test_few_nodes_and_none_extra_for_templates(monkeypatch):
    nodes_for_each_bin, draw = [], Likelihood.draw

    def counted(likelihood, *arguments):
        nodes_for_each_bin.extend(term.nodes.shape[1] / term.size for term in likelihood.terms if term.spec.bins)
        return draw(likelihood, *arguments)

    monkeypatch.setattr(Likelihood, "draw", counted)
    roosig.local_significance(
        b.histfactory({"ch": {"data": [14, 31], "signal": [4, 6], "background": [4, 15]}}), toys=9
    )
    assert set(nodes_for_each_bin) == {1}
    roosig.local_significance(b.bump(bins=120), toys=9)
    assert 1 < nodes_for_each_bin[-1] < 2


def test_a_template_that_is_finer_than_the_data():
    ws = b.poisson_sum([0] * 4, [1, 5, 2, 0], [30, 10, 8, 4], attribute=False)
    b.add_histogram(ws, [62, 19], name="coarse")
    q, p = truths.exact_counts(lambda mu: np.array([40, 12]) + mu * np.array([6, 2]), (0, 20), [62, 19])
    result = roosig.local_significance(roosig.load_model(ws, data="coarse"), precision=0.03, seed=1, jobs=1)
    assert result.q_obs == pytest.approx(q, abs=2e-3)
    assert_p(result, p)


@pytest.mark.parametrize("width", [0.1, 0.0125])
def test_a_product_of_two_pdfs_of_one_observable_is_normalised_exactly(width):
    ws = b.workspace(
        "PROD::bkg(Exponential::core(x[0,10], -0.3), Chebychev::bend(x, {a[0.1,-2,2]}))",
        "SUM::model(mu[1,0,1e5]*Gaussian::sig(x, 5, 0.5), nb[1e6,0,1e7]*bkg)",
    )
    x, fine = np.arange(width / 2, 10, width), np.linspace(0, 10, 20_001)

    def means(mu, nb, a):
        shape = lambda x: np.exp(-0.3 * x) * (1 + a * (x / 5 - 1))  # noqa: E731
        return width * (mu * stats.norm.pdf(x, 5, 0.5) + nb * shape(x) / integrate.simpson(shape(fine), x=fine))

    counts = np.round(means(1500, 1e6, 0.2))

    def nll(mu, nb, a):
        return mu + nb - counts.sum() - counts @ np.log(means(mu, nb, a) / counts)

    def lowest(of, start):
        return optimize.minimize(of, start, method="Nelder-Mead", options={"fatol": 1e-6, "xatol": 1e-3}).fun

    q = 2 * (lowest(lambda p: nll(0, *p), [1e6, 0.2]) - lowest(lambda p: nll(*p), [1500, 1e6, 0.2]))
    result = roosig.local_significance(b.configure(b.add_histogram(ws, counts)), method="asymptotic", bins="centres")
    assert result.q_obs == pytest.approx(q, abs=0.01)


def test_channels_that_share_a_core_each_get_their_own_values_of_it():
    # The first two have the same bins, and the third has others.
    channels = {"a": "x", "b": "x", "c": "y"}
    ws = b.workspace("x[0,10]", "y[0,5]", "mu[1,0,50]", "slope[-0.3,-1,0]")
    ws.factory("Exponential::core_x(x, slope)"), ws.factory("Exponential::core_y(y, slope)")
    for name, x in channels.items():
        ws.factory(f"PROD::bkg_{name}(core_{x}, Chebychev::bend_{name}({x}, {{bend_{name}_1[0.1,-1,1]}}))")
        ws.factory(f"SUM::in_{name}(mu*Gaussian::sig_{name}({x}, 3, 0.5), n_{name}[1e3,0,1e4]*bkg_{name})")
    for x in "xy":
        ws[x].setBins(20)
    ws.factory("SIMUL::model(channel[a,b,c], a=in_a, b=in_b, c=in_c)")
    ws.Import(ws["model"].generateBinned({ws["x"], ws["y"], ws["channel"]}, 3000, ExpectedData=True), Rename="data")
    with computing():
        likelihood = likelihood_of(b.configure(ws), integrated=False)
        slopes = np.random.default_rng(1).choice([-0.5, -0.3, -0.1], (4, 6))
        for some in slopes:
            points = np.array([point_of(likelihood, slope=slope, mu=0) for slope in some])
            rates = likelihood.rates(points).nodes
            for term, rows in zip(likelihood.terms, likelihood.slices, strict=True):
                end = 5 if term.spec.name == "c" else 10
                x = np.r_[np.linspace(0, end, 41)[1::2], np.linspace(0, end, 2001)]
                shape = np.exp(np.outer(some, x)) * (1 + 0.1 * (2 * x / end - 1))
                density = shape[:, :20] / integrate.simpson(shape[:, 20:], x=x[20:])[:, None]
                assert rates[:, rows] == pytest.approx(1e3 * density, rel=1e-6)
