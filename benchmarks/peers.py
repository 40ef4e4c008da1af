"""roosig's peers, each with the fastest settings that we found."""

import json
import time

import numpy as np

import roosig
from models import b
from roosig.inference.analysis import Analysis
from roosig.model.hypothesis import Hypothesis
from roosig.model.points import SignalPoints
from roosig.model.statistic import Sides
from roosig.roofit.assembly import assemble
from roosig.roofit.session import by_name
from roosig.running.conditions import computing
from roosig.sampling.for_ratio import RatioProposal
from roosig.sampling.user_statistic import dataset_of
from roosig.stats.grid import Grid
from tuned_loop import Opened, TunedLoop

ROOT = b.ROOT


def contents(path):
    """A file, and the names of its ModelConfig and data."""
    found = roosig.inspect(path)
    return path, found.model_configs[0], found.data


def points_of(grid):
    points = SignalPoints.on(grid)
    return [points[index] for index in range(len(points))]


def tuned_loop(path, scan, seconds=3.0, two_sided=False):
    """Seconds a toy for the fits alone, and the median and largest difference in q from roosig on the same toys."""
    grid = Grid.of(scan) if scan else Grid()
    with computing():
        # RooFit takes each bin at its centre.
        hypothesis = Hypothesis(SignalPoints.on(grid), sides=Sides.TWO if two_sided else Sides.ONE, integrated=False)
        analysis = Analysis.of(assemble(roosig.load_model(path), hypothesis), hypothesis)
        proposal = RatioProposal.of(analysis.observed, 25.0, 1)
        pilot, likelihood = proposal.pilot, proposal.asimov.likelihood
        first = dataset_of(likelihood, likelihood.observed(), 0).to_roofit()
        loop = TunedLoop(*contents(path), points_of(grid), len(proposal.quick.nulls.points) > 1, first=first)
        loop.scan(loop.data)
        times, differences = [], []
        for row in np.random.default_rng(0).permutation(len(pilot.best.q)):
            toy = dataset_of(likelihood, pilot.batch, pilot.best.dataset[row])
            data, began = toy.to_roofit(), time.perf_counter()
            z = loop.scan(data, toy.global_observables)
            times.append(time.perf_counter() - began)
            differences.append(abs(np.abs(z).max() ** 2 - pilot.best.q[row]))
            # The loop's Minuit can settle in a dip of RooFit's numeric integrals, so a median needs several toys.
            if sum(times) > seconds and len(times) >= (5 if sum(times) < 10 * seconds else 2):
                break
    return float(np.mean(times)), float(np.median(differences)), max(differences)


def tuned_asimov(path, scan):
    """Seconds for the Asimov covariance of a one-channel binned model, and that matrix."""
    loop = TunedLoop(*contents(path), points_of(Grid.of(scan)), tolerance=0.001)
    loop.pois[0].setMin(-loop.pois[0].getMax())
    loop.fit(True)
    asimov = loop.pdf.generateBinned(loop.data.get(), ExpectedData=True)
    fluctuated = []
    for index in range(asimov.numEntries()):
        fluctuated.append(data := ROOT.RooDataHist(asimov))
        data.set(index, asimov.weight(index) + np.sqrt(asimov.weight(index)), 0.0)
    began = time.perf_counter()
    z = np.array([loop.scan(data) for data in fluctuated])
    seconds = time.perf_counter() - began
    z /= np.linalg.norm(z, axis=0)
    return seconds, z.T @ z


def _roostats(path):
    opened = Opened(*contents(path))
    ROOT.Math.MinimizerOptions.SetDefaultStrategy(0)
    statistic = ROOT.RooStats.ProfileLikelihoodTestStat(opened.pdf)
    statistic.SetOneSidedDiscovery(True)
    statistic.SetReuseNLL(True)
    statistic.SetStrategy(0)
    statistic.SetPrintLevel(-1)
    statistic.SetGlobalObservables(opened.measured)
    opened.pois[0].setVal(0)
    opened.config.SetSnapshot(b.arg_set(opened.pois))
    return opened, statistic


def frequentist_calculator(path, toys):
    """Seconds a toy, q_obs, and the share of its toys with q > 1."""
    opened, statistic = _roostats(path)
    calculator = ROOT.RooStats.FrequentistCalculator(opened.data, opened.config, opened.config)
    sampler = calculator.GetTestStatSampler()
    sampler.SetTestStatistic(statistic)
    sampler.SetGenerateBinned(True)
    sampler.SetUseMultiGen(True)
    times = []
    for count in (2, 2, toys + 2):
        calculator.SetToys(count, 0)
        began = time.perf_counter()
        result = calculator.GetHypoTest()
        times.append(time.perf_counter() - began)
    q = 2 * np.array(result.GetNullDistribution().GetSamplingDistribution())
    return (times[2] - times[1]) / toys, 2 * result.GetTestStatisticData(), float(np.mean(q > 1))


def importance_sampler(path, toys, z=5.0):
    """Seconds a toy, and p at z with its relative error, from a density at the signal that gives z."""
    opened, statistic = _roostats(path)
    poi, observed = opened.pois[0], roosig.local_significance(path, method="asymptotic")
    for name, value in observed.null_fit.items():
        opened.ws.var(name).setVal(value)
    parameters = b.arg_set(opened.ws.var(name) for name in observed.null_fit)
    null, signal = ROOT.RooArgSet(), ROOT.RooArgSet()
    parameters.snapshot(null)
    poi.setVal(observed.best_fit[poi.GetName()] * z / observed.z)
    parameters.snapshot(signal)
    poi.setVal(0)
    sampler = ROOT.RooStats.ToyMCImportanceSampler(statistic, toys)
    observables = b.arg_set(opened.ws.arg(name) for name in by_name(opened.data.get()) if opened.ws.arg(name))
    sampler.SetPdf(opened.pdf)
    sampler.SetObservables(observables)
    sampler.SetGlobalObservables(opened.measured)
    sampler.SetParametersForTestStat(tested := opened.config.GetSnapshot())
    sampler.SetGenerateBinned(True)
    sampler.AddImportanceDensity(opened.pdf, signal)
    sampler.SetApplyVeto(False)
    sampler.SetEqualNumToysPerDensity()
    began = time.perf_counter()
    drawn = sampler.GetSamplingDistribution(null)
    seconds = (time.perf_counter() - began) / toys
    del tested
    q, weights = 2 * np.array(drawn.GetSamplingDistribution()), np.array(drawn.GetSampleWeights())
    # The toys from the null, which come first, never reach the tail.
    terms = (weights * (q >= z**2))[len(q) // 2 :]
    return seconds / (len(q) / toys), terms.mean(), terms.std() / terms.mean() / np.sqrt(len(terms)), len(q)


def pyhf_spec(path):
    """A HistFactory workspace in pyhf's terms, by way of ROOT's HS3 export."""
    opened = Opened(*contents(path))
    document = json.loads(ROOT.RooJSONFactoryWSTool(opened.ws).exportJSONtoString())
    channels, counts = [], {}
    for channel in (entry for entry in document["distributions"] if entry["type"] == "histfactory_dist"):
        name, samples = channel["name"].removeprefix("model_"), []
        for sample in channel["samples"]:
            modifiers = []
            for modifier in sample["modifiers"]:
                kind, data = modifier["type"], modifier.get("data")
                if kind == "histosys":
                    data = {f"{side}_data": data[side]["contents"] for side in ("hi", "lo")}
                if kind == "staterror":
                    modifier, data = {"name": f"stat_{name}"}, sample["data"]["errors"]
                if modifier["name"] != "Lumi":
                    modifiers.append({"name": modifier["name"], "type": kind, "data": data})
            samples.append({"name": sample["name"], "data": sample["data"]["contents"], "modifiers": modifiers})
        channels.append({"name": name, "samples": samples})
        counts[name] = next(d["contents"] for d in document["data"] if d["name"] == f"{opened.data.GetName()}_{name}")
    return {
        "channels": channels,
        "observations": [{"name": name, "data": data} for name, data in counts.items()],
        "measurements": [{"name": "measurement", "config": {"poi": "mu", "parameters": []}}],
        "version": "1.0.0",
    }
