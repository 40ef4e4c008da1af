"""The same work through the command line, Python and a macro."""

import json
from functools import partial

import roosig
from harness import MASSES, process, row, table, timed, verb


def _macro(name, arguments, words):
    """The seconds of a macro with these strings as its first arguments, and then these options."""
    strings, options = json.dumps(list(map(str, arguments)))[1:-1], json.dumps(list(map(str, words)))[1:-1]
    call = f"{process('roosig', 'macros')[2].strip()}/roosig_{name}.C({strings}, {{{options}}})"
    return process("root", "-l", "-b", "-q", call)[0]


def verbs(find):
    """Each other verb on a small and a large model, at its default precision."""
    functions = {"scan": roosig.scan, "expected": roosig.expected_significance, "limit": roosig.upper_limit}
    table("Work", "Command line", "Python, ROOT loaded", "Macro")
    for command, name, method, first in (
        ("scan", "diphoton", "toys", {"scan": f"m={MASSES['m']}"}),
        ("expected", "counting", "toys", {"signal": "mu=1"}),
        ("expected", "atlas_sbottom", "asymptotic", {"signal": "mu_SIG=1"}),
        ("expected", "histfactory_100", "toys", {"signal": "mu=1"}),
        ("limit", "counting", "toys", {}),
        ("limit", "atlas_sbottom", "asymptotic", {}),
        ("limit", "histfactory_100", "toys", {}),
    ):
        path, words = find(name), ["--method", method, "--jobs", 1, "--seed", 1]
        named = [word for key, value in first.items() for word in (f"--{key}", value)]
        given = [dict([value.split("=")]) for value in first.values()]
        python = timed(partial(functions[command], path, *given, method=method, jobs=1, seed=1))[1]
        times = process("roosig", command, path, *named, *words)[0], python
        times += (_macro(command, [path, *first.values()], words),)
        row(f"`{command}` on {name}, {method}", *(f"{seconds:.1f} s" for seconds in times))


def interfaces(find):
    path, scratch = find("diphoton"), find("three_pois").parent
    model = roosig.load_model(path)
    roosig.scan(model, MASSES)
    table("diphoton, 101 points, Z = 3", "Command line", "Python, ROOT loaded", "Macro")
    for options in (
        {"method": "toys"},
        {"method": "plain-toys"},
        {"method": "gp"},
        {"method": "gp", "covariance": "linear"},
        {"method": "gp", "covariance": "toys"},
        {"method": "gross-vitells"},
    ):
        words = [word for name, value in (options | {"z-local": "3"}).items() for word in (f"--{name}", value)]
        python = timed(lambda options=options: roosig.global_significance(model, MASSES, z_local=3, **options))[1]
        times = (
            process("roosig", *verb(path, MASSES), *words)[0],
            python,
            _macro("global", [path, f"m={MASSES['m']}"], words),
        )
        row(", ".join(options.values()), *(f"{seconds:.2f} s" for seconds in times))
    table("Whole process", "Time", "Memory")
    shards, million = [scratch / f"shard{index}.root" for index in range(4)], scratch / "million.root"
    for index, shard in enumerate(shards):
        roosig.local_significance(find("counting"), toys=10**6, seed=1, shard=(index, 4), output=shard)
    grid = {"m": "105:155:100", "width": "1:5:100"}
    for name, words in {
        "`roosig --help`": ["roosig", "--help"],
        "`import ROOT`, and its first use": ["python", "-c", "import ROOT; ROOT.gROOT.GetName()"],
        "counting, 5%": ["roosig", "local", find("counting")],
        "series of 21 HistFactory files, toys": ["roosig", *verb(find("series"), {"m": "30:70:21"})],
        "100 × 100 grid, `gp` with `linear`": ["roosig", *verb(path, grid), "--method", "gp", "--covariance", "linear"],
        "1,200 bins, `gp` with `asimov`": ["roosig", *verb(find("bins_1200"), MASSES), "--method", "gp"],
        "merge a million toys": ["roosig", "merge", *shards, "-o", million],
        "show a million toys": ["roosig", "show", million],
        "plot a million toys": ["roosig", "plot", million],
    }.items():
        seconds, megabytes, _ = process(*words)
        row(name, f"{seconds:.2f} s", f"{megabytes:.0f} MB")
