"""roosig on ATLAS's published likelihoods, beside a tuned pyhf. The files must be in one of the model folders."""

import json

import roosig
from harness import ideal_toys, process, row, table
from pyhf_peer import TunedPyhf, patched

BACKGROUND, PATCHSET, PATCH = "pyhf/1Lbb_BkgOnly.json", "pyhf/1Lbb_patchset.json", "C1N2_Wh_hbb_700_250"
# From an independent NumPy fitter with one start: p and its error at q = 9.
TRUE_P = {"atlas_sbottom": (1.34e-4, 0.03e-4), "atlas_1Lbb": (2.4e-3, 0.4e-3)}
NEIGHBOUR = "C1N2_Wh_hbb_700_200"
PEER_TOYS = 30


def _run(*words):
    seconds, megabytes, output = process("roosig", *words, "--jobs", 1, "--seed", 1, "--json")
    return seconds, megabytes, json.loads(output)


def _row(name, run, per_toy=None, truth=None):
    seconds, megabytes, result = run
    pull = truth and (result["p_value"] - truth[0]) / (result["p_error"] ** 2 + truth[1] ** 2) ** 0.5
    row(
        name,
        f"{seconds:.1f} s",
        f"{megabytes:.0f} MB",
        f"{result['n_toys']:,} ({result['n_fitted']:,})",
        f"{result['p_value']:.3g} ± {result['p_error'] / result['p_value']:.0%}",
        f"{pull:+.1f}" if truth else "",
        f"{per_toy:.3g} s" if per_toy else "",
        f"**{per_toy * ideal_toys(0.05) / seconds:.3g}×**" if per_toy else "",
    )


def _table():
    table("Work", "roosig", "Memory", "Toys (fitted)", "p", "Pull", "pyhf, a toy", "Speed-up†")


def published(find):
    _table()
    specs = {
        "atlas_sbottom": json.loads(find("pyhf/sbottom.json").read_text()),
        "atlas_1Lbb": patched(find(BACKGROUND), find(PATCHSET), PATCH),
    }
    for name, spec in specs.items():
        peer = TunedPyhf(spec)
        assert abs(peer.q(peer.data)[0] - roosig.local_significance(find(name), method="asymptotic").q_obs) < 0.02
        null, free = peer.seconds(PEER_TOYS)
        _row(f"{name}, Z = 3, 5%", _run("local", find(name), "--z-local", 3), null + free, TRUE_P[name])


def patchset(find):
    """Each point has its own MC statistics, and so its own null fit. pyhf starts that from a neighbour's."""
    _table()
    first, second = (TunedPyhf(patched(find(BACKGROUND), find(PATCHSET), name)) for name in (PATCH, NEIGHBOUR))
    points = len(json.loads(find(PATCHSET).read_text())["patches"])
    cold, (null, free) = first.seconds(PEER_TOYS)[0], first.seconds_at(second, PEER_TOYS)
    run = _run("global", find(BACKGROUND), "--patchset", find(PATCHSET), "--z-local", 3)
    _row(f"1Lbb, {points} points, Z = 3, 5%", run, cold + points * (null + free))
    _row("The same, granting pyhf one null fit for all", run, cold + points * free)


def five_sigma(find):
    _table()
    for name in TRUE_P:
        _row(f"{name}, Z = 5, 10%", _run("local", find(name), "--z-local", 5, "--precision", 0.1))
