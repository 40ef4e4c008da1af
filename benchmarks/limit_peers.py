"""Check roosig's limits against known answers and its peers, time them on one core, and print docs/limits.md's tables.

The parts `cards` and `hybrid_new` need `combine` on the PATH, and its workspaces in a model folder.
"""

import json
import os
import re
import shutil
import subprocess
import tempfile
import time

os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

import numpy as np
from scipy import stats

import roosig
from models import NotGiven, b
from harness import main, process, row, table
from peers import contents
from tuned_loop import Opened

ROOT = b.ROOT
PRECISION, ALPHA = 0.01, 0.05
CURVES = "Observed", "-2σ", "-1σ", "Median", "+1σ", "+2σ"
# Combine and RooFit take each bin at its centre.
AS_PEERS = {"bins": "centres", "jobs": 1}
CARDS, TIMED_CARD, PLAIN_CARD = ("cnt_lnN", "abcd", "mcstat"), "htt", "abcd"
COMBINE_QUANTILES = np.array([0.025, 0.16, 0.5, 0.84, 0.975])
SPEED_COLUMNS = "roosig", "Largest error", "Faster peer", "A toy", "Toys needed†", "Peer's time†", "Speed-up†"


def six(result):
    return np.r_[result.limit, result.expected]


def deviations(found, truth):
    return (f"{value:+.2%}" for value in np.asarray(found) / truth - 1)


def known(find):
    """The answers are in limits.json, by the name of a model and its options."""
    table("Against the known limits", *CURVES)
    for case, truth in json.loads(find("limits.json").read_text()).items():
        name, *options = case.split(" --set ")
        result = roosig.upper_limit(find(name), set=options, seed=1, **AS_PEERS)
        row(case, *deviations(six(result), np.r_[truth["observed"], truth["expected"]]))


def scatter(find):
    table("Scatter over error, 100 seeds", *CURVES, "Error of the observed")
    for name, fixed in (("low_stat_scan", "m=25"), ("limit_on_off", None)):
        model = roosig.load_model(find(name))
        found = [roosig.upper_limit(model, set=fixed, seed=seed, **AS_PEERS).limits for seed in range(100)]
        values, errors = np.array([(own.values[0], own.errors[0]) for own in found]).transpose(1, 0, 2)
        error = np.sqrt(np.mean(errors**2, axis=0))
        ratios = (f"{ratio:.2f}" for ratio in values.std(axis=0, ddof=1) / error)
        row(name, *ratios, f"{error[0] / values[:, 0].mean():.3%}")


def combine(path, *options):
    """CPU seconds and the output of a run of Combine, in a folder of its own."""
    if not shutil.which("combine"):
        raise NotGiven("combine is not on the PATH")
    with tempfile.TemporaryDirectory() as folder:
        before = sum(os.times()[2:4])
        done = subprocess.run(["combine", path, *map(str, options)], cwd=folder, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    return sum(os.times()[2:4]) - before, done.stdout


def cards(find):
    """Combine's bands are not quite at whole sigmas, so roosig's are also read at Combine's quantiles."""
    table("Against combine -M AsymptoticLimits", *CURVES)
    for name in CARDS:
        path = find(f"workspaces/{name}")
        result = roosig.upper_limit(path, method="asymptotic", **AS_PEERS)
        tight = "--rRelAcc", 2e-4, "--rAbsAcc", 1e-5, "--rMax", 3 * six(result).max()
        output = combine(path, "-M", "AsymptoticLimits", *tight)[1]
        theirs, curve = np.array(re.findall(r"r < ([\d.]+)", output), float), result.cls_curves[0]
        wanted = stats.norm.isf(ALPHA * COMBINE_QUANTILES) + stats.norm.ppf(COMBINE_QUANTILES)
        alike = np.interp(wanted, stats.norm.isf(curve.expected[:, 2] / 2), curve.mu)
        row(name, *deviations(np.r_[result.limit, alike], theirs))
        row(f"{name}, at whole sigmas", *deviations(six(result), theirs))


def against_pyhf(find):
    """pyhf's six CLs at each of roosig's limits, turned into a shift of that limit by the slope of roosig's curve."""
    import pyhf

    from pyhf_peer import TunedPyhf, patched

    files, name = (find("pyhf/1Lbb_BkgOnly.json"), find("pyhf/1Lbb_patchset.json")), "C1N2_Wh_hbb_700_250"
    result = roosig.upper_limit(roosig.load_model(files[0], patchset=files[1], patch=name), method="asymptotic")
    peer, shifts = TunedPyhf(patched(*files, name)), []
    bounds = peer.model.config.suggested_bounds()
    pyhf.set_backend("jax", pyhf.optimize.scipy_optimizer(tolerance=1e-7))
    for curve, mu in enumerate(six(result)):
        observed, band = pyhf.infer.hypotest(mu, peer.data, peer.model, par_bounds=bounds, return_expected_set=True)
        shifts.append(np.log(float([observed, *band][curve]) / ALPHA) / slope(result, 0, curve))
    table("Against pyhf", *CURVES)
    row("1Lbb, " + name, *(f"{shift:+.2%}" for shift in shifts))


def slope(result, point, curve):
    """d ln CLs / d ln μ at a limit, over 10% to each side."""
    own, mu = result.cls_curves[point], result.limits.values[point, curve]
    below, above = np.interp(mu * np.exp([-0.1, 0.1]), own.mu, np.log(own.cls[:, curve]))
    return (above - below) / 0.2


def plain_toys(result, point):
    """The plain toys that give the observed and the median limit to the precision.

    The peer is granted the true limits to throw them at, the best split between the hypotheses, and the bands free.
    With variances a / N and b / M of ln CLs from its signal and background toys, it needs (√a + √b)² / variance.
    """
    limits = result.limits.values[point]
    clb = stats.norm.cdf(np.interp(limits[0], limits[1:], np.arange(-2, 3)))
    # The median's threshold scatters by 1.25 / √M sigma, and moves CLs by this for each sigma.
    by_quantile = 1.25 * stats.norm.pdf(z := stats.norm.isf(ALPHA / 2)) / stats.norm.sf(z)
    roots = np.sqrt(1 / (ALPHA * clb) - 1) + np.sqrt(1 / clb - 1), np.sqrt(2 / ALPHA - 1) + by_quantile
    return sum((root / slope(result, point, curve) / PRECISION) ** 2 for root, curve in zip(roots, (0, 3), strict=True))


def hypo_test_inverter(path, mu, toys, fixed=None):
    """CPU seconds a toy of RooStats' HypoTestInverter with a FrequentistCalculator, at one value of the POI."""
    opened = Opened(*contents(path))
    opened.set(fixed or {})
    if opened.data.InheritsFrom("RooDataHist"):
        # Binned toys are weighted datasets, and an NLL is reused only for data of one class.
        opened.data = ROOT.RooDataSet("binned", "", opened.data.get(), Import=opened.data, WeightVar="weight")
    ROOT.Math.MinimizerOptions.SetDefaultStrategy(0)
    statistic = ROOT.RooStats.ProfileLikelihoodTestStat(opened.pdf)
    statistic.SetOneSided(True)
    statistic.SetReuseNLL(True)
    statistic.SetStrategy(0)
    statistic.SetPrintLevel(-1)
    statistic.SetGlobalObservables(opened.measured)
    background = opened.config.Clone("background")
    for config, value in ((background, 0), (opened.config, mu)):
        opened.pois[0].setVal(value)
        config.SetSnapshot(b.arg_set(opened.pois))
    calculator = ROOT.RooStats.FrequentistCalculator(opened.data, background, opened.config)
    sampler, times = calculator.GetTestStatSampler(), []
    sampler.SetTestStatistic(statistic)
    sampler.SetGenerateBinned(True)
    sampler.SetUseMultiGen(True)
    for count in (1, 1, toys // 2 + 1):
        calculator.SetToys(count, count)
        inverter = ROOT.RooStats.HypoTestInverter(calculator)
        inverter.UseCLs(True)
        began = time.process_time()
        assert inverter.RunOnePoint(mu)
        times.append(time.process_time() - began)
    return (times[2] - times[1]) / (toys // 2 * 2)


def hybrid(path, mu, toys, *options):
    """CPU seconds of HybridNew at one value with so many signal toys and as many of the background; CLs; its error."""
    fast = "--clsAcc", 0, "-i", 1, "--fullBToys", "--cminDefaultMinimizerStrategy", 0, "--rMax", 5 * mu
    words = "-M", "HybridNew", "--LHCmode", "LHC-limits", "--singlePoint", mu, "-T", toys, *fast, *options
    seconds, output = combine(path, *words)
    return seconds, *map(float, re.findall(r"CLs = (\S+) \+/- (\S+)", output)[-1])


def hybrid_toy(path, mu, toys, *options):
    few, many = (hybrid(path, mu, count, *options)[0] for count in (2, toys // 2 + 2))
    return (many - few) / (toys // 2 * 2)


def speed_row(name, path, words, per_toy):
    """Time roosig's whole process. ``per_toy`` gives the seconds of each peer from roosig's result."""
    with tempfile.TemporaryDirectory() as folder:
        words = *words, "--bins", "centres", "--jobs", 1, "--seed", 1, "-o", (output := f"{folder}/limit.root")
        seconds, result = process("python", "-m", "roosig", "limit", path, *words)[0], roosig.load_result(output)
    error = (result.limits.errors / result.limits.values)[:, [0, 3]].max()
    needed = sum(plain_toys(result, point) for point in range(result.grid.size))
    times = per_toy(result)
    peer = min(times, key=times.get)
    others = "".join(f" ({other}: {times[other] * 1e3:.2g} ms)" for other in times if other != peer)
    theirs = times[peer] * needed
    cells = f"{times[peer] * 1e3:.2g} ms{others}", f"{needed:,.0f}", f"{theirs:,.0f} s", f"**{theirs / seconds:.0f}×**"
    row(name, f"{seconds:.1f} s", f"{error:.2%}", peer, *cells)


def scan_speed(find):
    path = find("low_stat_scan")

    def per_toy(result):
        mu = result.expected[20, 2]
        times = {"HypoTestInverter": hypo_test_inverter(path, mu, 1500, {"m": 25})}
        return times | ({"HybridNew": hybrid_toy(path, mu, 3000, "-D", "data")} if shutil.which("combine") else {})

    table("To 1%", *SPEED_COLUMNS)
    speed_row("low_stat_scan, 41 masses", path, ["--scan", "m=5:45:41"], per_toy)


def hybrid_new(find):
    path = find(f"workspaces/{PLAIN_CARD}")
    result = roosig.upper_limit(path, seed=1, **AS_PEERS)
    _, cls, error = hybrid(path, result.limit, 4000)
    shift, error = np.log(cls / ALPHA) / slope(result, 0, 0), error / cls / slope(result, 0, 0)
    table("Observed limit by toys", "roosig", "HybridNew, from its CLs there")
    theirs = f"{result.limit * (1 - shift):.3f} ± {result.limit * abs(error):.3f}"
    row(PLAIN_CARD, f"{result.limit:.3f} ± {result.limit_error:.3f}", theirs)
    assert abs(shift) < 4 * abs(error)

    def per_toy(result):
        mu = result.expected[2]
        return {"HybridNew": hybrid_toy(path, mu, 80), "HypoTestInverter": hypo_test_inverter(path, mu, 2)}

    table("To 1%", *SPEED_COLUMNS)
    speed_row(TIMED_CARD, path := find(f"workspaces/{TIMED_CARD}"), [], per_toy)


if __name__ == "__main__":
    main(__doc__, [known, scan_speed, cards, hybrid_new, against_pyhf, scatter])
    print("\n† extrapolated")
