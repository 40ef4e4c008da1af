"""Time roosig beside its peers on one core, check that they agree, and print the tables of docs/performance.md."""

import json
import os
import sys
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

import numpy as np
from scipy import stats

import peers
import roosig
from harness import MASSES, ideal_toys, main, process, row, table, timed, verb
from interfaces import interfaces, verbs
from published import BACKGROUND, PATCHSET, five_sigma, patchset, published
from pyhf_peer import TunedPyhf

HEADLINE = [
    ("diphoton", MASSES, 0.01),
    ("histfactory_100", {}, 0.02),
    ("highmass_unbinned", {"mX": "700:3000:47"}, 0.05),
]
SMALL = ["counting", "three_pois", "three_observables", "five_observables"]
OTHERS = [
    ("two_sided_scan", MASSES, True),
    ("bins_1200", MASSES, False),
    ("diphoton", {"m": "105:155:1000"}, False),
    ("nuisances_1000", {}, False),
]
UNBINNED = [("diphoton_33_categories", {}, 0.05), ("fine_unbinned_scan", {"m0": "1050:3950:581"}, 0.05)]
SCALING = [
    *((name, {}) for name in ("nuisances_100", "nuisances_1000", "events_1e5", "events_1e6")),
    *((name, {"m": "105:155:51"}) for name in ("channels_100", "channels_300")),
    ("dijet_per_bin", {"mX": "1500:6500:51", "width": "0:0.15:4"}, "--set", "jes=0"),
]


def agreeing_loop(path, scan, two_sided=False):
    per_toy, typical, largest = peers.tuned_loop(path, scan, two_sided=two_sided)
    assert typical < 0.02, f"the tuned loop disagrees on {path}: {typical}"
    return per_toy, typical, largest


def against_tuned_loop(find, name, scan, precision, two_sided=False):
    path = find(name)
    words = [*verb(path, scan), "--z-local", 5, "--jobs", 1, "--seed", 1, "--precision", precision, "--json"]
    seconds, _, output = process("roosig", *words, *["--two-sided"] * two_sided)
    result = json.loads(output)
    per_toy, typical, largest = agreeing_loop(path, scan, two_sided)
    assert not result["n_failed"]
    plain = (1 / result["p_value"] - 1) / precision**2
    row(
        Path(path).stem + "".join(f", {values.split(':')[2]} points" for values in scan.values()),
        f"{precision:.0%}",
        f"{seconds:.1f} s",
        f"{result['n_toys']:,}",
        f"{per_toy * 1e3:.3g} ms" if per_toy < 1 else f"{per_toy:.3g} s",
        f"**{per_toy * ideal_toys(precision) / seconds:.3g}×**",
        f"{per_toy * result['n_toys'] / seconds:.3g}×",
        f"{plain / result['n_toys']:.1g}×",
        f"{typical:.0e}, {largest:.0e}",
    )


def tuned_table(find, cases):
    table(
        "Work",
        "Precision",
        "roosig",
        "Toys",
        "Tuned loop, a toy",
        "Speed-up†",
        "Gain per toy",
        "Gain from fewer toys†",
        "Δq: median, largest",
    )
    for case in cases:
        against_tuned_loop(find, *case)


def headline(find):
    tuned_table(find, HEADLINE)


def unbinned(find):
    tuned_table(find, UNBINNED)


def others(find):
    tuned_table(find, [(name, scan, 0.05, two_sided) for name, scan, two_sided in OTHERS])


def small(find):
    """The loop really runs here, as a process that also starts ROOT and generates. Times are the best of five."""
    columns = "Process: roosig", "loop", "Speed-up", "ROOT loaded: roosig", "loop", "Speed-up", "Gain per toy"
    table("Work, 5%", "Toys", *columns)
    for name in SMALL:
        path, times, toys = find(name), [], round(ideal_toys(0.05))
        agreeing_loop(path, {})
        observed = roosig.local_significance(path, method="asymptotic")
        signal = {poi: value * 5 / observed.q_obs**0.5 for poi, value in observed.best_fit.items()}
        loop = ["python", Path(__file__).with_name("tuned_loop.py"), *peers.contents(path), json.dumps(signal), toys]
        for _ in range(5):
            result, warm = timed(lambda path=path: roosig.local_significance(path, z_local=5, jobs=1, seed=1))
            whole = process("roosig", "local", path, "--z-local", 5, "--jobs", 1, "--seed", 1)[0]
            their_whole, _, output = process(*loop)
            their_warm, mean_z = map(float, output.split())
            assert not result.n_failed
            assert abs(mean_z - 5) < 1, f"the tuned loop's toys of {name} have Z = {mean_z}"
            times.append([[whole, their_whole], [warm, their_warm]])
        best = np.min(times, axis=0)
        pairs = ((f"{own:.2f} s", f"{theirs:.2f} s", f"**{theirs / own:.2f}×**") for own, theirs in best)
        per_toy = best[1, 1] / best[1, 0] * result.n_toys / toys
        row(name, f"{result.n_toys:,}", *(cell for pair in pairs for cell in pair), f"{per_toy:.1f}×")


def other_peers(find):
    path = find("histfactory_100")
    seconds, _, output = process(
        "roosig", "local", path, "--z-local", 5, "--jobs", 1, "--seed", 1, "--precision", 0.02, "--json"
    )
    result, q = json.loads(output), roosig.local_significance(path, method="asymptotic").q_obs
    plain = 1 / result["p_value"] / 0.02**2
    table("Peer on histfactory_100, 2%", "A toy", "Toys needed†", "Gain per toy", "Gain from fewer toys†", "Agreement")

    def peer(name, per_toy, needed, agreement):
        gains = per_toy * result["n_toys"] / seconds, needed / result["n_toys"]
        row(name, f"{per_toy * 1e3:.0f} ms", f"{needed:.2g}", f"{gains[0]:.0f}×", f"{gains[1]:.2g}×", agreement)

    per_toy, their_q, share = peers.frequentist_calculator(path, 60)
    assert abs(their_q - q) < 0.03, their_q
    assert stats.binomtest(round(share * 62), 62, stats.norm.sf(1)).pvalue > 1e-3, share
    peer("RooStats FrequentistCalculator", per_toy, plain, f"q_obs {their_q:.2f} against {q:.2f}")
    per_toy, p, error, count = peers.importance_sampler(path, 600)
    verdict = "" if abs(p - result["p_value"]) < 4 * error * p else " (disagrees)"
    peer(
        "RooStats ToyMCImportanceSampler",
        per_toy,
        count * (error / 0.02) ** 2,
        f"p {p:.1e} ± {error:.0%} against {result['p_value']:.1e}{verdict}",
    )
    tuned = TunedPyhf(peers.pyhf_spec(path))
    their_q, per_toy = tuned.q(tuned.data)[0], sum(tuned.seconds(15))
    assert abs(their_q - q) < 0.05 * q, their_q
    peer("pyhf with JAX", per_toy, plain, f"q_obs {their_q:.2f} against {q:.2f}")


def scaling(find):
    table("Work, Z = 5", "Time", "Memory", "Toys (fitted)", "p")
    for name, scan, *more in SCALING:
        words = [*verb(find(name), scan), *more, "--poi", "mu", "--z-local", 5, "--jobs", 1, "--seed", 1, "--json"]
        seconds, megabytes, output = process("roosig", *words)
        result = json.loads(output)
        toys = f"{result['n_toys']:,} ({result['n_fitted']:,})"
        row(name, f"{seconds:.1f} s", f"{megabytes:.0f} MB", toys, f"{result['p_value']:.2g}")


def first_toy(find):
    """The command is stopped where it would throw its first toy that counts."""
    table("Work", "Until the first toy")
    stopped = "import os, roosig.cli as cli, roosig.sampling.sampler as own; own.Sampler.run = lambda *_: os._exit(0); "
    cases = {name: [*verb(find(name), scan), "--z-local", 5] for name, scan, _ in (*HEADLINE, *UNBINNED)}
    cases |= {name: ["local", find(name), "--z-local", 3] for name in ("atlas_sbottom", "atlas_1Lbb")}
    cases["1Lbb, all points"] = ["global", find(BACKGROUND), "--patchset", find(PATCHSET), "--z-local", 3]
    for name, words in cases.items():
        seconds = process(sys.executable, "-c", f"{stopped}cli._work()", *words, "--jobs", 1, "--seed", 1)[0]
        row(name, f"{seconds:.1f} s")


def covariance(find):
    path = find("diphoton")
    model, seconds, matrix = roosig.load_model(path), *peers.tuned_asimov(path, MASSES)
    roosig.scan(model, MASSES)
    table("Covariance of diphoton, 101 points", "Time", "Against the tuned loop", "Largest difference")
    row("tuned loop, asimov", f"{seconds:.2f} s", "", "")
    for method in ("asimov", "linear"):
        found, own = min(
            (timed(lambda m=method: roosig.field_covariance(model, MASSES, method=m, jobs=1)) for _ in range(3)),
            key=lambda pair: pair[1],
        )
        assert np.abs(found.matrix - matrix).max() < 0.02
        row(f"roosig, {method}", f"{own:.3f} s", f"{seconds / own:.0f}×", f"{np.abs(found.matrix - matrix).max():.4f}")
    for z in (5, 8):
        row(f"global p to 1% at Z = {z}", f"{timed(lambda z=z: roosig.conditioned_p(found, z))[1]:.3f} s", "", "")


if __name__ == "__main__":
    main(
        __doc__,
        [
            *(headline, published, five_sigma, patchset, unbinned, first_toy, other_peers, covariance),
            *(others, scaling, small, interfaces, verbs),
        ],
    )
    print("\n† extrapolated")
