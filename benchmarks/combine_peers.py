"""Time roosig beside CMS Combine on one core, and check that they agree. Run it where Combine is set up."""

import json
import os
import re
import tempfile
from contextlib import contextmanager

os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

from harness import ideal_toys, main, process, row, table

# Combine is timed with each of these that gives the right Z, and the fastest counts.
STRATEGY = ["--cminDefaultMinimizerStrategy", 0]
SETTINGS = {
    "defaults": [],
    "strategy 0": STRATEGY,
    "strategy 0, fast morphing": [*STRATEGY, "--X-rtd", "FAST_VERTICAL_MORPH"],
    "strategy 0, unused parameters frozen": [*STRATEGY, "--X-rtd", "MINIMIZER_freezeDisassociatedParams"],
}
# The time of a toy is the difference between runs with so many, which leaves out starting and the observed fits.
TOYS = {"htt": (10, 110), "mcstat": (50, 850)}
SAME_Z, PRECISION, REPEATS = 0.01, 0.05, 2
# The one that the workspaces store. Combine would set MH to 120.
MASS = 125


@contextmanager
def scratch():
    """Combine writes its files where it runs."""
    before = os.getcwd()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        try:
            yield
        finally:
            os.chdir(before)


def fastest(*words):
    """These processes are short, and the time to load ROOT varies much."""
    return min(process(*words) for _ in range(REPEATS))


def ours(path, *words):
    seconds, _, output = fastest("roosig", "local", path, "--json", *words)
    return seconds, json.loads(output)


def significances(path):
    """Seconds and Z for each of Combine's settings that agrees with its defaults."""
    found = {}
    for name, words in SETTINGS.items():
        with scratch():
            seconds, _, output = fastest("combine", "-M", "Significance", path, "-m", MASS, *words)
        found[name] = seconds, float(re.search(r"^Significance: (\S+)", output, re.MULTILINE)[1])
    return {name: own for name, own in found.items() if abs(own[1] - found["defaults"][1]) < SAME_Z}


def seconds_for_a_toy(path, settings, counts):
    words = ["-M", "HybridNew", "--LHCmode", "LHC-significance", "-i", 1, "-s", 1, *settings]
    with scratch():
        few, many = (fastest("combine", path, *words, "-T", count)[0] for count in counts)
    return (many - few) / (counts[1] - counts[0])


def toys(find):
    table("Model, at 5σ to 5%", "roosig", "Toys", "HybridNew, a toy", "Its best settings", "Speed-up")
    for name, counts in TOYS.items():
        path = find(f"workspaces/{name}")
        right = significances(path)
        assert abs(ours(path, "--method", "asymptotic")[1]["z"] - right["defaults"][1]) < SAME_Z
        per_toy, best = min((seconds_for_a_toy(path, SETTINGS[own], counts), own) for own in right)
        seconds, result = ours(path, "--z-local", 5, "--jobs", 1, "--seed", 1, "--precision", PRECISION)
        assert not result["n_failed"]
        ratio = per_toy * ideal_toys(PRECISION) / seconds
        row(name, f"{seconds:.1f} s", f"{result['n_toys']:,}", f"{per_toy * 1e3:.3g} ms", best, f"**{ratio:.3g}×**")


def asymptotic(find):
    table("Model, asymptotic", "roosig", "Z", "combine -M Significance", "Z", "Its best settings", "Speed-up")
    for name in ("htt", "hgg_multi", "hmm"):
        path = find(f"workspaces/{name}")
        (theirs, z), best = min((own, settings) for settings, own in significances(path).items())
        seconds, result = ours(path, "--method", "asymptotic", "--bins", "centres")
        assert abs(result["z"] - z) < SAME_Z
        cells = f"{seconds:.1f} s", f"{result['z']:.3f}", f"{theirs:.1f} s", f"{z:.3f}"
        row(name, *cells, best, f"**{theirs / seconds:.3g}×**")


if __name__ == "__main__":
    main(__doc__, [toys, asymptotic])
