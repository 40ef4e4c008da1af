"""Each kind of workspace that real analyses write."""

import json

import numpy as np
import pytest
from scipy import special, stats

import builders as b
import roosig
import truths
from builders import ROOT
from roosig import InputError
from roosig.roofit.envelopes import floating_envelopes
from truths import assert_p


def q_of(ws, set=None, bins="integrals", **options):
    result = roosig.local_significance(roosig.load_model(ws, **options), method="asymptotic", set=set, bins=bins)
    assert result.engine == "fast"
    return result.q_obs


def toys(ws, precision=0.02, bins="integrals", **options):
    result = roosig.local_significance(roosig.load_model(ws, **options), bins=bins, precision=precision, seed=3, jobs=1)
    assert result.engine == "fast"
    return result


def single_count_q(n, background):
    return 2 * (n * np.log(n / background) - n + background)


@pytest.fixture(scope="module")
def gaussian_truth():
    return truths.exact_constrained(50, 20.0, lambda g, mean: stats.norm.logpdf(g, mean, 3), np.linspace(8, 44, 300))


@pytest.mark.parametrize(
    ("constraint", "globs", "constant"),
    [
        ("Gaussian::aux(g[20,-100,200], b, 3)", "g", "g"),
        ("Gaussian::aux(b, g[20,-100,200], 3)", "g", ""),
        ("Gaussian::aux(g[20,0,40], b, sigma[3])", "", "g"),
        ("Gaussian::aux(g[20,-100,200], b, 3)", "", ""),
        ("Gaussian::aux(b, 20, 3)", "", ""),
        ("EXPR::aux('exp(-0.5*(g-b)*(g-b)/9)', g[20,-20,80], b)", "g", "g"),
    ],
    ids=["listed", "not constant", "unlisted", "unlisted and floating", "literal", "formula"],
)
def test_a_gaussian_constraint_however_written(gaussian_truth, constraint, globs, constant):
    result = toys(b.constrained(constraint, globs=globs, constant=constant))
    assert result.q_obs == pytest.approx(gaussian_truth[0], abs=5e-3)
    assert_p(result, gaussian_truth[1], 0.01 * gaussian_truth[1])


def test_log_normal_constraint():
    values = np.linspace(np.log(10), np.log(70), 300)
    q, p = truths.exact_constrained(
        55, np.log(20), lambda g, mean: stats.norm.logpdf(g, np.log(mean), np.log(1.15)), values
    )
    for globs in ("g", ""):
        result = toys(b.constrained("Lognormal::aux(g[20,1,300], b, 1.15)", 55, globs))
        assert result.q_obs == pytest.approx(q, abs=5e-3)
        assert_p(result, p, 0.01 * p)


def test_gamma_constraint_and_a_global_observable_outside_its_range():
    ws = b.constrained("Gamma::aux(b, sum::k(g[40,0,200], 1), theta[0.5], 0)")
    q, p = truths.exact_constrained(
        50, 40.0, lambda g, mean: stats.gamma.logpdf(mean, g + 1, scale=0.5), np.linspace(15, 95, 300)
    )
    result = toys(ws, 0.03)
    assert result.q_obs == pytest.approx(q, abs=5e-3)
    assert_p(result, p, 0.01 * p, within=0.15)
    ws.var("g").getBinning().setRange(0, 10)
    with pytest.raises(InputError, match=r"g = 40 lies outside.*--range g="):
        q_of(ws)
    assert q_of(ws, ranges={"g": (0, 200)}) == pytest.approx(q, abs=5e-3)


def test_a_constraint_whose_global_observable_cannot_be_told():
    ws = b.constrained("EXPR::aux('exp(-0.5*(g-b)*(g-b)/(s*s))', g[20,-20,80], b, s[3])", globs="")
    with pytest.raises(InputError, match=r"aux.*--global-observable"):
        q_of(ws)
    assert q_of(ws, global_observables="g") == pytest.approx(
        q_of(b.constrained("Gaussian::aux(b, 20, 3)", 50, "", "")), abs=5e-3
    )


@pytest.mark.parametrize("how", ["external", "detached", "option", "in the dataset", "as a column"])
def test_constraints_outside_the_pdf(gaussian_truth, how):
    ws = b.workspace(
        "Poisson::model(n[0,2000], sum::nu(mu[1,0,1000], b[20,0,100]))", "Gaussian::aux(g[20,-100,200], b, 3)"
    )
    data = b.dataset(ws, {"n": [50]} | ({"g": [20]} if how == "as a column" else {}))
    if how == "in the dataset":
        data.setGlobalObservables(b.args(ws, "g"))
    ws.Import(data)
    ws.var("g").setVal(5 if how in ("in the dataset", "as a column") else 20)
    b.configure(ws, globs="g" if how in ("detached", "as a column") else "")
    if how == "external":
        ws.obj("ModelConfig").SetExternalConstraints(b.args(ws, "aux"))
    result = toys(ws, constraints=["aux"] * (how == "option"))
    assert result.q_obs == pytest.approx(gaussian_truth[0], abs=5e-3)
    assert_p(result, gaussian_truth[1], 0.01 * gaussian_truth[1])


@pytest.mark.parametrize("listed", [True, False])
def test_multivariate_gaussian_constraint(listed):
    ws = b.workspace(
        "Gaussian::on(y[-100,100], sum::nu(mu[1,0,50], t1[0,-20,20], t2[0,-20,20]), 1)",
        "g1[0.5,-30,30]",
        "g2[-0.2,-30,30]",
    )
    covariance = ROOT.TMatrixDSym(2)
    covariance[0][0], covariance[0][1], covariance[1][0], covariance[1][1] = 1.0, 0.9, 0.9, 2.0
    sides = (ROOT.RooArgList(b.args(ws, names)) for names in ("t1,t2", "g1,g2"))
    ws.Import(ROOT.RooMultiVarGaussian("aux", "", *sides, covariance))
    ws.factory("PROD::model(on, aux)")
    for name in ("g1", "g2"):
        ws.var(name).setConstant(True)
    result = toys(b.configure(b.add_data(ws, {"y": [12]}), globs="g1,g2" * listed))
    assert result.q_obs == pytest.approx(11.7**2 / 5.8, abs=5e-3)
    assert_p(result, stats.norm.sf(11.7 / np.sqrt(5.8)))


def two_channels(nested=False, empty=False):
    """An unbinned channel and a counting one, with the constraint around the RooSimultaneous."""
    ws = b.workspace(
        "Gaussian::sig(x[100,160], 128, 2)",
        "SUM::peak(mu[1,0,100]*sig, prod::nb(40, k[1,0.1,3])*Exponential::bkg(x, c[-0.03]))",
        "Poisson::count(n[0,1000], expr::nu('0.5*mu+10*k', mu, k))",
        "SIMUL::sim(region[peak=0,count=1], peak=peak, count=count)",
        "Gaussian::aux(g[1,-5,5], k, 0.2)",
    )
    x = b.bump_events(40, 12)[: 0 if empty else None]
    columns = {"x": [*x, 130], "n": [0] * len(x) + [19 + 20 * empty], "region": ["peak"] * len(x) + ["count"]}
    if nested:
        ws.factory("SIMUL::outer(year[a=0], a=sim)")
        columns["year"] = ["a"] * (len(x) + 1)
    ws.factory(f"PROD::model({'outer' if nested else 'sim'}, aux)")
    b.configure(b.add_data(ws, columns), globs="g", observables="x,n")
    background, (signal,) = truths.bump_shapes(x, [128])

    def nll(mu, k):
        events = mu + 40 * k - np.log(mu * signal + 40 * k * background).sum()
        return (
            events
            + truths.poisson_nll(np.array(columns["n"][-1:]), np.array([0.5 * mu + 10 * k]))
            + (k - 1) ** 2 / 0.08
        )

    return ws, truths.profiled_q(nll, [5, 1], [(0, 100), (0.1, 3)])


@pytest.mark.parametrize("options", [{}, {"nested": True}, {"empty": True}], ids=["plain", "nested", "empty channel"])
def test_mixed_channels_against_a_likelihood_summed_by_hand(options):
    ws, q = two_channels(**options)
    assert q > 0.1
    result = toys(ws, 0.05)
    assert result.q_obs == pytest.approx(q, abs=5e-3)
    assert result.n_failed == 0
    assert sorted(channel["kind"] for channel in roosig.inspect(ws).channels) == ["counting", "unbinned"]


def test_empty_data():
    ws = b.configure(b.add_data(b.bump_pdf(3, slope="c[-0.03]", fixed_yield=True), {"x": []}))
    assert toys(ws).p_value == 1


@pytest.mark.parametrize("bins", [None, 60])
@pytest.mark.parametrize("extended", [True, False])
def test_fit_range_against_a_likelihood_summed_by_hand(bins, extended):
    ws = b.bump(400, 30, bins)
    ws.factory("SUM::fraction(f[0.01,0,1]*sig, bkg)")
    ws.var("x").setRange("low", 104, 112)
    ws.var("x").setRange("high", 120, 150)
    x, weights = b.bump_events(400, 30), 1
    if bins:
        x, weights = np.arange(100.5, 160), np.histogram(x, 60, (100, 160))[0]
    weights = weights * (((x > 104) & (x < 112)) | ((x > 120) & (x < 150)))
    ends, signs = np.array([104, 112, 120, 150]), np.array([-1, 1, -1, 1])

    def nll(mu, c, nb=None):
        background, (signal,) = truths.bump_shapes(x, [130], slope=c)
        nb = 1 - mu if nb is None else nb
        total = mu * signs @ stats.norm.cdf(ends, 130, 2) + nb * signs @ np.exp(c * (ends - 100)) / np.expm1(60 * c)
        return (total if extended else weights.sum() * np.log(total)) - weights @ np.log(mu * signal + nb * background)

    start, bounds = (
        ([10, -0.03, 400], [(0, 99), (-0.2, -1e-3), (1, 900)])
        if extended
        else ([0.02, -0.03], [(0, 0.9), (-0.2, -1e-3)])
    )
    result = toys(ws, 0.04, "centres", fit_range="low,high", **({} if extended else {"pdf": "fraction", "poi": "f"}))
    assert result.q_obs == pytest.approx(truths.profiled_q(nll, start, bounds), abs=5e-3)
    assert_p(result, result.p_asymptotic, 0.1 * result.p_asymptotic, within=0.3)


def test_fit_range_of_one_channel_among_several():
    ws, _ = two_channels()
    ws.var("x").setRange("window_peak", 110, 140)
    x = b.bump_events(40, 12)
    background, (signal,) = truths.bump_shapes(x[(x > 110) & (x < 140)], [128])
    inside = (np.exp(-1.2) - np.exp(-0.3)) / np.expm1(-1.8)

    def nll(mu, k):
        events = mu + 40 * k * inside - np.log(mu * signal + 40 * k * background).sum()
        return events + 0.5 * mu + 10 * k - 19 * np.log(0.5 * mu + 10 * k) + (k - 1) ** 2 / 0.08

    truth = truths.profiled_q(nll, [5, 1], [(0, 100), (0.1, 3)])
    assert q_of(ws, fit_range="window") == pytest.approx(truth, abs=5e-3)


def test_three_unbinned_observables_are_fitted_event_by_event():
    ws = b.workspace(*(f"Gaussian::g{name}({name}[-9,9], mu[0.1,0,3], 1)" for name in "xyz"), "PROD::shape(gx,gy,gz)")
    ws.factory("SUM::model(n[20,0,200]*shape)")
    values = np.random.default_rng(0).normal(0.5, 1, (3, 20))
    result = roosig.local_significance(
        b.configure(b.add_data(ws, dict(zip("xyz", values, strict=True)))), precision=0.1, seed=1, jobs=1
    )
    assert (result.engine, result.q_obs) == ("events", pytest.approx(60 * values.mean() ** 2, abs=5e-3))
    assert_p(result, stats.norm.sf(np.sqrt(60) * values.mean()), within=0.3)


def test_a_peak_that_is_narrow_in_three_observables():
    ws = b.workspace(
        *(f"Gaussian::g{name}({name}[0,10], 5, 0.2)" for name in "xyz"),
        "SUM::model(mu[1,0,99]*PROD::sig(gx, gy, gz), 100*Uniform::flat({x,y,z}))",
    )
    rng = np.random.default_rng(0)
    b.configure(b.add_data(ws, dict(zip("xyz", rng.uniform(0, 10, (3, 100)), strict=True))))
    result = roosig.local_significance(ws, z_local=3, precision=0.04, seed=1, jobs=1)
    # Plain toys of the events within 6 widths of the peak; the others do not move q.
    counts, reach = rng.poisson(0.1 * 4 / 3 * np.pi * 1.2**3, 300_000), 1.2
    radius = reach * rng.random((len(counts), counts.max())) ** (1 / 3)
    ratio = stats.norm.pdf(radius, scale=0.2) / (2 * np.pi * 0.04) / 0.1 * (np.arange(counts.max()) < counts[:, None])
    ratio = ratio[ratio.sum(axis=1) > 5]
    q = 2 * np.max([np.log1p(mu * ratio).sum(axis=1) - mu for mu in np.linspace(0.5, 5, 91)], axis=0)
    passing = np.sum(q >= 9)
    assert_p(result, passing / len(counts), passing**0.5 / len(counts), within=0.25)
    assert result.n_fitted < 0.7 * result.n_toys < 5000


def test_a_range_left_on_the_pdf_is_ambiguous():
    ws = b.bump()
    full = q_of(ws)
    ws.var("x").setRange("window", 110, 150)
    ws.pdf("model").setNormRange("window")
    with pytest.raises(InputError, match="--fit-range window or --fit-range full"):
        q_of(ws)
    assert q_of(ws, fit_range="full") == pytest.approx(full)
    with pytest.raises(InputError, match="There are: window"):
        q_of(ws, fit_range="windwo")


@pytest.mark.parametrize("binned", [False, True])
def test_two_observables(binned):
    ws = b.workspace(
        "PROD::sig(Gaussian::sx(x[0,10], 5, 1), Gaussian::sy(y[0,10], 4, 1.5))",
        "PROD::bkg(Exponential::bx(x, c[-0.1,-1,1]), Uniform::by(y))",
        "SUM::model(mu[1,0,500]*sig, nb[300,0,2000]*bkg)",
    )
    rng = np.random.default_rng(1)
    x, y = np.r_[rng.uniform(0, 10, (300, 2)), rng.normal([5, 4], [1, 1], (30, 2))].T
    data = b.dataset(ws, {"x": x, "y": y})
    if binned:
        ws.var("x").setBins(10)
        ws.var("y").setBins(8)
        data = ROOT.RooDataHist("data", "", b.args(ws, "x,y"), data)
    ws.Import(data)
    result = toys(b.configure(ws), 0.05, "centres")
    assert result.q_obs == pytest.approx(b.plain_q(ws), abs=0.01)
    assert_p(result, result.p_asymptotic, 0.1 * result.p_asymptotic, within=0.35)


@pytest.mark.parametrize(
    "edges", [np.linspace(100, 160, 41), np.r_[100:120:4, 120:136:1, 136:161:6]], ids=["equal", "unequal"]
)
def test_weighted_rows_stand_for_bins(edges):
    counts = np.histogram(b.bump_events(2000, 70), edges)[0]
    ws = b.configure(b.add_data(b.bump_pdf(), {"x": (edges[1:] + edges[:-1]) / 2}, counts))
    (channel,) = roosig.inspect(ws).channels
    assert (channel["kind"], channel["bins"]) == ("binned", len(counts))
    assert q_of(ws, bins="centres") == pytest.approx(b.plain_q(ws), abs=0.01)


def test_weighted_events_are_refused():
    x = b.bump_events(50, 0)
    with pytest.raises(InputError, match="weighted events"):
        q_of(b.configure(b.add_data(b.bump_pdf(), {"x": x}, np.linspace(0.5, 1.5, 50))))


def test_histfactory_with_unequal_bins_against_exact_sums():
    channel = {"data": [14, 31], "signal": [4, 6], "background": [4, 15]}
    q, p = truths.exact_counts(lambda mu: np.array([4, 15]) + mu * np.array([4, 6]), (0, 100), [14, 31])
    result = toys(b.histfactory({"ch": channel}, edges=[0, 1, 5]))
    assert result.q_obs == pytest.approx(q, abs=5e-3)
    assert_p(result, p)


def test_histfactory_with_systematics_and_an_empty_channel():
    shape = np.linspace(400, 100, 8)
    signal = 30 * stats.norm.pdf(np.arange(8), 4, 1) * 2.5
    full = {
        "signal": signal,
        "background": shape,
        "stat": 0.03,
        "norm": {"n": 0.1},
        "shape": {"s": np.linspace(-20, 20, 8)},
    }
    empty = {"data": [0, 0], "signal": [0.1, 0.1], "background": [0.5, 0.2]}
    ws = b.histfactory({"a": full | {"data": np.round(shape + 2 * signal)}, "b": empty})
    result = toys(ws, 0.04)
    options = {"GlobalObservables": ws.obj("ModelConfig").GetGlobalObservables()}
    assert result.q_obs == pytest.approx(b.plain_q(ws, "simPdf", "obsData", **options), abs=0.01)
    assert_p(result, result.p_asymptotic, 0.05 * result.p_asymptotic, within=0.2)
    assert "Chose the dataset obsData" in result.notes[0]


def test_hs3_json(tmp_path):
    ws = b.histfactory(
        {"ch": {"data": [75, 70], "signal": [12, 11], "background": [50, 52], "shape": {"s": np.array([5, 3])}}}
    )
    ROOT.RooJSONFactoryWSTool(ws).exportJSON(str(path := tmp_path / "model.json"))
    expected, result = toys(ws), toys(path)
    assert result.q_obs == pytest.approx(expected.q_obs, abs=5e-3)
    assert_p(result, expected.p_value, expected.p_error)
    for encoding in ("utf-8-sig", "utf-16"):
        (other := tmp_path / "saved.json").write_text(
            json.dumps(json.loads(path.read_text()), indent=1), encoding, newline="\r\n"
        )
        assert q_of(other) == pytest.approx(expected.q_obs, abs=5e-3)


def test_choices_without_a_model_config():
    ws = b.add_data(b.workspace("Poisson::p(n[0,100], sum::nu(s[1,0.1,50], 3))"), {"n": [4]}, name="asimovData")
    result = toys(b.add_data(ws, {"n": [12]}, name="measured"))
    assert result.q_obs == pytest.approx(single_count_q(12, 3))
    assert all(word in " ".join(result.notes) for word in ("dataset measured", "Chose s", "range of s"))
    with pytest.raises(InputError, match=r"measured, other\. Choose with --data"):
        q_of(b.add_data(ws, {"n": [9]}, name="other"))


def test_several_model_configs_and_a_constant_poi():
    ws = b.workspace("Poisson::model(n[0,100], sum::nu(mu[1,0,50], b[3]))", "Poisson::background(n, b)", "g[1]")
    ws.var("mu").setConstant(True)
    b.configure(b.add_data(ws, {"n": [12]}), "background", name="A")
    b.configure(ws, name="ModelConfig_bonly")
    b.configure(ws, globs="g", name="odd name")
    assert q_of(ws) == pytest.approx(single_count_q(12, 3))


def test_a_stored_poi_that_makes_the_likelihood_undefined():
    assert q_of(b.counting(12, 3, "mu[-8,-10,50]")) == pytest.approx(single_count_q(12, 3))


def test_snapshot_and_set():
    ws = b.counting(12, 3)
    ws.var("b").setVal(5)
    ws.saveSnapshot("five", b.args(ws, "b"), True)
    ws.var("b").setVal(3)
    assert q_of(ws, snapshot="five") == q_of(ws, {"b": 5}) == pytest.approx(single_count_q(12, 5))
    assert q_of(b.on_off(), {"b": 4}) == pytest.approx(single_count_q(18, 4))


def test_scan_parameters_that_float_have_odd_names_or_come_per_channel():
    ws = b.workspace("x[100,160]", "cat[e=0,mu=1]", "mu[0,0,500]", "Exponential::bkg(x, c[-0.03])")
    for name, mass in (("e", "m_{H}^{e}"), ("mu", "m_{H}^{mu}")):
        parts = ROOT.RooRealVar(mass, "", 130, 100, 160), ROOT.RooRealVar(f"w_{name}", "", 2.0)
        ws.Import(ROOT.RooGaussian(f"sig_{name}", "", ws.var("x"), *parts))
        ws.factory(f"SUM::model_{name}(mu*sig_{name}, nb[100]*bkg)")
    ws.factory("SIMUL::model(cat, e=model_e, mu=model_mu)")
    x = b.bump_events(200, 30)
    b.configure(b.add_data(ws, {"x": x, "cat": ["e", "mu"] * 115}))
    background, (signal,) = truths.bump_shapes(x, [128])
    mu = np.linspace(0, 50, 50001)[:, None]
    truth = 2 * (np.log1p(mu * signal / (100 * background)).sum(axis=1) - 2 * mu[:, 0]).max()
    for names in ("m_{H}^{e},m_{H}^{mu}", "m_{H}*"):
        assert roosig.scan(ws, {names: [115, 128]}).q_obs == pytest.approx(truth, abs=5e-3)
    with pytest.raises(InputError, match=r"m_\{H\}\^\{mu\}"):
        roosig.scan(ws, {"m_{H}^{e}": [115, 128]})


def test_fractions_read_as_yields_are_refused():
    ws = b.bump_pdf()
    ws.factory("SUM::wrong(f[0.25,0,1]*sig, rest[0.75]*bkg)")
    b.configure(b.add_data(ws, {"x": b.bump_events(21, 0)}), "wrong", "f")
    with pytest.raises(InputError, match="expects 1 event and the data have 21"):
        q_of(ws)
    assert "expects 1 event" in roosig.inspect(ws).obstacles[0]


def test_data_that_the_null_cannot_give():
    with pytest.raises(InputError, match="expects none"):
        q_of(b.counting(3, 0))


@pytest.mark.skipif(not hasattr(ROOT, "RooMultiPdf"), reason="this ROOT has no RooMultiPdf")
def test_the_penalties_of_a_multi_pdf_are_roofits():
    ws = b.workspace("Exponential::one(x[0,9], c[-1,-2,0])", "Gaussian::two(x, a[1,0,2], s[1,1,2])")
    index = ROOT.RooCategory("index", "")
    multi = ROOT.RooMultiPdf("bkg", "", index, ROOT.RooArgList(ws.pdf("one"), ws.pdf("two")))
    multi.setCorrectionFactor(0.8)
    penalties = floating_envelopes(multi)["index"][1]
    assert penalties[1] - penalties[0] == pytest.approx(0.8)
    for state, penalty in enumerate(penalties):
        index.setIndex(state)
        assert penalty == multi.getCorrection()


@pytest.mark.skipif(not hasattr(ROOT, "RooMultiPdf"), reason="this ROOT has no RooMultiPdf")
def test_discrete_profiling():
    ws = b.workspace(
        "Gaussian::sig(x[100,160], 128, 4)",
        "Exponential::one(x, c[-0.03,-0.2,0.05])",
        "Chebychev::two(x, {a1[-0.8,-1,1], a2[0.1,-1,1]})",
    )
    index = ROOT.RooCategory("index", "")
    ws.Import(ROOT.RooMultiPdf("bkg", "", index, ROOT.RooArgList(ws.pdf("one"), ws.pdf("two"))))
    ws.factory("SUM::model(mu[0,0,900]*sig, nb[3000,0,9000]*bkg)")
    counts = np.histogram(b.bump_events(3000, 130, 4), 60, (100, 160))[0]
    b.configure(b.add_histogram(ws, counts))
    x = np.arange(100.5, 160)
    signal, t = truths.bump_shapes(x, [128], 4)[1][0], (x - 130) / 30
    shapes = {
        (-0.03,): lambda c: truths.bump_shapes(x, [128], slope=c)[0],
        (-0.8, 0.1): lambda a1, a2: (1 + a1 * t + a2 * (2 * t * t - 1)) / (60 * (1 - a2 / 3)),
    }

    def lowest(free):
        from scipy.optimize import minimize

        fits = []
        for start, shape in shapes.items():

            def nll(v, shape=shape):
                return free * v[0] + v[1] - special.xlogy(counts, free * v[0] * signal + v[1] * shape(*v[2:])).sum()

            fits.append(
                minimize(nll, [50, 3000, *start], method="Nelder-Mead", options={"fatol": 1e-8, "maxfev": 9000}).fun
                + len(start) / 2
            )
        return min(fits)

    result = toys(ws, 0.06, "centres")
    assert result.q_obs == pytest.approx(2 * (lowest(0) - lowest(1)), abs=0.01)
    assert result.n_failed == 0
    assert abs(q_of(ws, {"index": 0}) - q_of(ws, {"index": 1})) > 0.1
    model = roosig.load_model(ws)
    tail, plain = (
        roosig.local_significance(model, z_local=2, method=m, precision=0.05, seed=1, jobs=1)
        for m in ("toys", "plain-toys")
    )
    assert_p(tail, plain.p_value, plain.p_error, within=0.25)
