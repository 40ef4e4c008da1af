"""What the benchmark scripts share: their command line, and timing a whole process."""

import argparse
import compileall
import os
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import models

os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
# An installed package has its bytecode, so a timed process should not compile roosig.
compileall.compile_dir(Path(__file__).parent.parent / "python", quiet=1)
MASSES = {"m": "105:155:101"}
# A child's peak memory starts from its parent's, so a small process stands between.
LAUNCHER = """
import os, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print("\\n", time.perf_counter() - began, usage.ru_maxrss / 1024, end="")
sys.exit(bool(status))
"""


def process(*words):
    """Seconds, peak megabytes and output of a whole process."""
    if not shutil.which(words[0]):
        raise models.NotGiven(f"{words[0]} is not on the PATH")
    done = subprocess.run([sys.executable, "-S", "-c", LAUNCHER, *map(str, words)], capture_output=True, text=True)
    assert not done.returncode, done.stderr
    output, figures = done.stdout.rsplit("\n", 1)
    return *map(float, figures.split()), output


def verb(path, scan):
    return [
        "global" if scan else "local",
        path,
        *(word for item in scan.items() for word in ("--scan", "=".join(item))),
    ]


def ideal_toys(precision):
    """What a peer is granted: ideal importance sampling of a Gaussian tail at 5 sigma."""
    return 2300 * (0.05 / precision) ** 2


def timed(work):
    began = time.perf_counter()
    return work(), time.perf_counter() - began


def table(*columns):
    print(f"\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}")


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def main(description, parts):
    """Call the chosen parts with a function that gives the path of a model by its name."""
    parts = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    parser.add_argument(
        "--models", nargs="*", default=[], help="folders whose NAME.root files replace the built models"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        find = partial(models.find, folders=[Path(folder).resolve() for folder in arguments.models], scratch=scratch)
        for name in arguments.parts or parts:
            try:
                parts[name](find)
            except models.NotGiven as error:
                print(f"\nSkipped the rest of {name}: {error}.")
