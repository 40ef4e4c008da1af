"""Make rare.root: a simulated search for a rare decay, which sees nothing where a theory predicts 2.5 events."""

from pathlib import Path

import ROOT

workspace = ROOT.RooWorkspace("rare")
for command in (
    "Poisson::signal_region(n[0,0,1000], sum::nu(prod::n_signal(2.5, mu[1,0,50]), n_background[0.3,0,10]))",
    # The control region holds 20 times as much background.
    "Poisson::control_region(n_control[6,0,1000], prod::nu_control(20, n_background))",
    "PROD::model(signal_region, control_region)",
):
    workspace.factory(command)
workspace["n_control"].setConstant(True)
workspace["mu"].SetTitle("#mu")

observables = ROOT.RooArgSet(workspace["n"])
data = ROOT.RooDataSet("data", "", observables)
data.add(observables)
workspace.Import(data)

config = ROOT.RooStats.ModelConfig("ModelConfig", workspace)
config.SetPdf("model")
config.SetObservables("n")
config.SetParametersOfInterest("mu")
config.SetNuisanceParameters("n_background")
config.SetGlobalObservables("n_control")
workspace.Import(config)
# A relative name keeps this folder's path out of the file.
ROOT.gSystem.ChangeDirectory(str(Path(__file__).resolve().parent))
workspace.writeToFile("rare.root")
