"""Make demo.root: a simulated search for a narrow peak on a falling spectrum, with an excess near 125."""

from pathlib import Path

import numpy as np
import ROOT

workspace = ROOT.RooWorkspace("demo")
for command in (
    "Gaussian::signal(x[100,160], m[125,100,160], width[1.7,0.5,6])",
    "Exponential::background(x, slope[-0.035,-0.2,0])",
    "expr::n_signal('150*mu*pow(1.1,efficiency)', mu[1,0,20], efficiency[0,-5,5])",
    "SUM::spectrum(n_signal*signal, n_background[15000,0,100000]*background)",
    "Gaussian::constraint(efficiency_measured[0,-10,10], efficiency, 1)",
    "PROD::model(spectrum, constraint)",
):
    workspace.factory(command)
for name in ("m", "width", "efficiency_measured"):
    workspace[name].setConstant(True)
# The figures and tables take their axes from these.
for name, title, unit in (
    ("x", "m_{#gamma#gamma}", "GeV"),
    ("m", "m_{X}", "GeV"),
    ("width", "#sigma_{X}", "GeV"),
    ("mu", "#mu", ""),
):
    workspace[name].SetTitle(title)
    workspace[name].setUnit(unit)

rng = np.random.default_rng(2)
background = 100 - np.log1p(rng.uniform(size=15000) * np.expm1(-0.035 * 60)) / 0.035
counts, _ = np.histogram(np.r_[background, rng.normal(125, 1.7, 190)], 120, (100, 160))
workspace["x"].setBins(len(counts))
data = ROOT.RooDataHist("data", "", ROOT.RooArgSet(workspace["x"]))
for index, count in enumerate(counts):
    data.set(index, float(count), float(np.sqrt(count)))
workspace.Import(data)

config = ROOT.RooStats.ModelConfig("ModelConfig", workspace)
config.SetPdf("model")
config.SetObservables("x")
config.SetParametersOfInterest("mu")
config.SetNuisanceParameters("slope,n_background,efficiency")
config.SetGlobalObservables("efficiency_measured")
workspace.Import(config)
# A relative name keeps this folder's path out of the file.
ROOT.gSystem.ChangeDirectory(str(Path(__file__).resolve().parent))
workspace.writeToFile("demo.root")
