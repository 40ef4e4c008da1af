"""The benchmarks' workspaces. A file of the same name in a given folder takes the place of a built one."""

import sys
from pathlib import Path

import numpy as np
from scipy import stats

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
import builders as b


def templates(channels, bins, systematics, mass=0.5, seed=0):
    """HistFactory with a stat gamma in each bin, and shape and normalisation systematics."""
    rng, x, spec = np.random.default_rng(seed), (np.arange(bins) + 0.5) / bins, {}
    for channel in range(channels):
        background, signal = (
            800 * np.exp(-3 * x),
            120 / np.sqrt(bins) * stats.norm.pdf(x, mass, 0.06) / np.sqrt(channels) / 2,
        )
        data = rng.poisson(background + 120 / np.sqrt(bins) * stats.norm.pdf(x, 0.5, 0.06) / np.sqrt(channels) / 2)
        shapes = {
            f"s{k}": 0.02 * background * np.cos(rng.uniform(0, 6) * x + rng.uniform(0, 6))
            for k in range(0, systematics, 2)
        }
        norms = {f"s{k}": rng.uniform(0.005, 0.03) for k in range(1, systematics, 2)}
        spec[f"ch{channel}"] = {
            "data": data,
            "signal": signal,
            "background": background,
            "stat": 0.02,
            "shape": shapes,
            "norm": norms,
        }
    return b.histfactory(spec)


def high_mass(events=10_000):
    """Unbinned, with a background that RooFit integrates numerically, and a spurious signal."""
    ws = b.workspace(
        "x[500,5500]",
        "EXPR::bkg('pow(1-pow(x/13000,1./3),a)*pow(x/13000,-1.7+c*log(x/13000))', x, a[10,5,15], c[0.15,-1,1])",
        "Gaussian::sig(x, mX[1000], expr::width('0.1*mX*exp(0.05*t0)', mX, t0[0,-5,5]))",
        "expr::ns('mu*exp(0.1*t1+0.02*t2)+t3*1e6/mX/mX', mu[0,0,5000], t1[0,-5,5], t2[0,-5,5], t3[0,-5,5], mX)",
        f"SUM::main(ns*sig, nb[{events},1,1e7]*bkg)",
        *(f"Gaussian::aux{k}(g{k}[0,-9,9], t{k}, 1)" for k in range(4)),
        "PROD::model(main, aux0, aux1, aux2, aux3)",
    )
    b.ROOT.RooRandom.randomGenerator().SetSeed(1)
    ws.Import(ws.pdf("bkg").generate(b.args(ws, "x"), events), Rename="data")
    return b.configure(ws, globs="g0,g1,g2,g3", observables="x")


def categories(count=33):
    """Many unbinned channels, each with its own background."""
    ws = b.workspace("Gaussian::sig(x[100,160], m[128], 2)", "mu[1,0,1000]")
    for k in range(count):
        ws.factory(f"SUM::c{k}(mu*sig, n{k}[4000,0,1e6]*Exponential::b{k}(x, s{k}[-0.03,-0.1,0]))")
    states, pdfs = (",".join(f"c{k}={text.format(k)}" for k in range(count)) for text in ("{}", "c{}"))
    ws.factory(f"SIMUL::model(region[{states}], {pdfs})")
    x = np.concatenate([b.bump_events(4000, 20, seed=k) for k in range(count)])
    return b.configure(b.add_data(ws, {"x": x, "region": [f"c{k}" for k in range(count) for _ in range(4020)]}))


def unbinned(events):
    ws, values = b.bump_pdf(events, mu="mu[0,0,1e5]"), b.bump_events(events, int(events**0.5))
    ws.Import(b.ROOT.RooDataSet.from_numpy({"x": values}, [ws["x"]], name="data"))
    return b.configure(ws)


def many_channels(count):
    """Binned channels, each with a free yield."""
    ws, rng = (
        b.workspace("Gaussian::sig(x[100,160], m[128], 2)", "Exponential::bkg(x, c[-0.03])", "mu[1,0,1000]"),
        np.random.default_rng(0),
    )
    for k in range(count):
        ws.factory(f"SUM::c{k}(mu*sig, n{k}[900,0,1e5]*bkg)")
    states, pdfs = (",".join(f"c{k}={text.format(k)}" for k in range(count)) for text in ("{}", "c{}"))
    ws.factory(f"SIMUL::model(region[{states}], {pdfs})")
    ws["x"].setBins(30)
    centres = np.arange(101.0, 160, 2)
    counts = rng.poisson(900 * np.exp(-0.03 * centres) / np.exp(-0.03 * centres).sum(), (count, 30))
    columns = {"x": np.tile(centres, count), "region": [f"c{k}" for k in range(count) for _ in centres]}
    return b.configure(b.add_data(ws, columns, counts.ravel()))


def observables(names):
    """Too many dimensions for shared nodes, so that each toy is fitted on its own events."""
    ws = b.workspace(
        *(f"Gaussian::s{name}({name}[0,10], 5, 1)" for name in names),
        *(f"Uniform::b{name}({name})" for name in names[1:]),
        f"PROD::bkg(Exponential::bx(x, c[-0.1,-1,1]), {','.join(f'b{name}' for name in names[1:])})",
        f"SUM::model(mu[10,0,200]*PROD::sig({','.join(f's{name}' for name in names)}), nb[300,0,900]*bkg)",
    )
    b.ROOT.RooRandom.randomGenerator().SetSeed(1)
    ws.Import(ws.pdf("model").generate(b.args(ws, ",".join(names))), Rename="data")
    return b.configure(ws)


BUILDERS = {
    "counting": b.counting,
    "diphoton": lambda: b.bump(20_000, 250, 120, 1.5),
    "histfactory_100": lambda: templates(3, 20, 40),
    "highmass_unbinned": high_mass,
    "diphoton_33_categories": categories,
    "three_observables": lambda: observables("xyz"),
    "five_observables": lambda: observables("xyzuv"),
    "bins_1200": lambda: b.bump(200_000, 800, 1200, 1.5),
    "nuisances_100": lambda: templates(2, 47, 6),
    "events_1e5": lambda: unbinned(100_000),
    "events_1e6": lambda: unbinned(1_000_000),
    "channels_100": lambda: many_channels(100),
    "channels_300": lambda: many_channels(300),
    "nuisances_1000": lambda: templates(20, 47, 60),
    "two_sided_scan": lambda: b.bump(20_000, 250, 120, 1.5, mu="mu[0,-2000,2000]"),
    "three_pois": lambda: b.counts_model(
        ["20+a", "30+b", "9+c"], [35, 48, 20], ["a[0,0,99]", "b[0,0,99]", "c[0,0,99]"], "a,b,c"
    ),
}


class NotGiven(Exception):
    """A model or a program that is someone else's, and is not at hand."""


def find(name, folders, scratch):
    """The path of a model, built into the scratch folder unless a given folder has it."""
    for path in (Path(folder, name if Path(name).suffix else f"{name}.root") for folder in (*folders, scratch)):
        if path.exists():
            return path
    if name == "series":
        for mass in range(30, 71, 2):
            b.saved(templates(1, 40, 6, mass / 100), Path(scratch, f"series_{mass}.root"))
        return Path(scratch, "series_{m}.root")
    if name not in BUILDERS:
        raise NotGiven(f"no model folder has {name}")
    return b.saved(BUILDERS[name](), path)
