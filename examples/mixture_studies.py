"""Redraw the studies of F. Matorras' talk on importance sampling, each against plain toys and Wilks.

python examples/mixture_studies.py studies.png [PLAIN_TOYS]
"""

import sys

import numpy as np
import ROOT
from matplotlib.figure import Figure
from scipy import stats

import roosig

PLAIN_TOYS = int(sys.argv[2]) if len(sys.argv) > 2 else 1_000_000


def peak_search(events, lowest_mu=0, mass_floats=False):
    """A Gaussian peak, five bins wide, on a known exponential background in 50 bins."""
    ROOT.RooMsgService.instance().setGlobalKillBelow(ROOT.RooFit.ERROR)
    workspace = ROOT.RooWorkspace()
    workspace.factory(f"Gaussian::signal(x[0,50], m[{'25,5,45' if mass_floats else 25}], 5)")
    workspace.factory(f"SUM::model(mu[0,{lowest_mu},2000]*signal, b[{events}]*Exponential::background(x, c[-0.05]))")
    workspace["x"].setBins(50)
    workspace.Import(workspace["model"].generateBinned({workspace["x"]}, ExpectedData=True), Rename="data")
    return roosig.load_model(workspace, poi=["mu", "m"] if mass_floats else "mu")


def draw(axes, label, model, *, every=4, **options):
    """Draw p(q) over the chi-squared tail for one degree of freedom."""
    result = roosig.local_significance(model, z_local=4.5, seed=1, **options)
    curve, shown = result.curve, np.flatnonzero(result.curve.p > 0)[2::every]
    wilks = stats.chi2.sf(curve.q[shown], 1)
    style = {"color": "black", "marker": "s"} if label == "plain toys" else {"marker": "."}
    axes.errorbar(
        curve.q[shown], curve.p[shown] / wilks, curve.p_error[shown] / wilks, label=label, ls="", ms=4, **style
    )
    print(f"{axes.get_title()}, {label}: p(20.25) = {result.p_value:.3g} ± {result.p_error:.2g}")


figure = Figure(figsize=(14, 4.2), layout="constrained")
one_sided, two_sided, two_pois = figure.subplots(1, 3)
plain, q = {"method": "plain-toys", "toys": PLAIN_TOYS}, np.linspace(0.2, 30)

one_sided.set_title("One-sided, 10 events")
draw(one_sided, "plain toys", model := peak_search(10), **plain)
draw(one_sided, "1,000 weighted toys", model, toys=1000, every=3)
one_sided.plot(q, 0.5 + 0 * q, "--", color="grey", label="Wilks")

two_sided.set_title("Two-sided, 300 events")
draw(two_sided, "plain toys", model := peak_search(300, -200), two_sided=True, **plain)
draw(two_sided, "one component", model, two_sided=True, toys=4000, mixture=[{"mu": 55}], only_mixture=True, every=3)
draw(two_sided, "the mixture", model, two_sided=True, toys=4000, every=3)
two_sided.plot(q, 1 + 0 * q, "--", color="grey", label="Wilks")

two_pois.set_title("Strength and mass floating, 300 events")
draw(two_pois, "plain toys", model := peak_search(300, mass_floats=True), **plain)
for count in (1, 2, 5):
    points = [{"mu": 95 * np.exp(-m / 45), "m": m} for m in 5 + 40 * (np.arange(count) + 0.5) / count]
    draw(two_pois, f"{count} of our own points", model, toys=2000, mixture=points, only_mixture=True, every=5)
draw(two_pois, "the mixture", model, toys=2000, every=3)
two_pois.plot(q, 1 + 0 * q, "--", color="grey", label="Wilks, 1 dof")
two_pois.plot(q, stats.chi2.sf(q, 2) / stats.chi2.sf(q, 1), ":", color="grey", label="Wilks, 2 dof")

for axes, top in ((one_sided, 1), (two_sided, 2), (two_pois, 11)):
    axes.set(xlabel="$q$", ylabel=r"$p(q)$ / $P(\chi^2_1 > q)$", ylim=(0, top))
    axes.legend(fontsize="small", loc="upper left", ncols=2)
figure.savefig(sys.argv[1], dpi=100)
