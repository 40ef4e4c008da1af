"""The checks of long runs behind docs/validation.md: kills, two cores, and memory."""

import json
import random
import subprocess
import time

import roosig
from harness import main, process

SCAN = ["--scan", "m=105:155:101", "--z-local", "5", "--seed", "1", "--json"]


def kills(find):
    """Twenty SIGKILLs at random moments, with checkpoints so frequent that many land in a write."""
    words = ["global", str(find("diphoton")), *SCAN, "--toys", "1500000"]
    folder, rng = find("three_pois").parent, random.Random(1)
    hurried = (
        "from roosig.running import checkpoints as c; c.INTERVAL = c.RESTS = 0; from roosig.cli import main; main()"
    )
    counts = []
    for _ in range(20):
        with subprocess.Popen(["python", "-c", hurried, *words, "--jobs", "1", "-o", "out.root"], cwd=folder) as child:
            time.sleep(rng.uniform(1.5, 3.5))
            child.kill()
        counts += [roosig.load_result(path).n_toys for path in folder.glob("out*.root")]
    cut = len(list(folder.glob(".out*.tmp")))
    resumed, whole = (json.loads(process("roosig", *words, *more)[2]) for more in (["-o", folder / "out.root"], []))
    assert resumed["p_value"] == whole["p_value"]
    print(f"{len(counts)} checkpoints of up to {max(counts):,} toys read; {cut} kills fell in a write; the same p")


def two_cores(find):
    for words, toys in (
        (["global", find("diphoton"), *SCAN], 5_600_000),
        (["local", find("histfactory_100"), *SCAN[2:]], 210_000),
    ):
        (one, _, alone), (two, _, spread) = (process("roosig", *words, "--toys", toys, "--jobs", n) for n in (1, 2))
        assert alone == spread
        print(
            f"{words[1].stem}: one job {one:.1f} s, two jobs {two:.1f} s, {one / two:.2f} times the speed", flush=True
        )


def memory(find):
    for words, counts in (
        (["global", find("diphoton"), *SCAN], (10**4, 10**5, 10**6)),
        (["local", find("histfactory_100")], (100, 1000, 10**4)),
    ):
        peaks = (
            f"{count:,} toys {process('roosig', *words, '--jobs', 1, '--toys', count)[1]:.0f} MB" for count in counts
        )
        print(f"{words[1].stem}: {', '.join(peaks)}")


if __name__ == "__main__":
    main(__doc__, [kills, two_cores, memory])
