"""The options that several commands share. `roosig.basics.inputs` reads their text."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any

import click

from roosig.basics import inputs

Command = Callable[..., Any]


def _samples(_: click.Context, __: click.Parameter, given: tuple[tuple[str, str], ...]) -> list[Any]:
    import roosig

    return [roosig.Sample(inputs.values(point, "--sample"), path) for path, point in given]


def _ranges(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, tuple[float, float]]:
    return inputs.ranges(texts)


def _start(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, float]:
    return inputs.values(texts, "--start")


def _together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _name(flag: str, text: str, *, many: str | None = None) -> Callable[[Command], Command]:
    return click.option(flag, *filter(None, [many]), metavar="NAME", multiple=bool(many), help=text)


model = _together(
    click.argument("file"),
    click.option("--patchset", metavar="FILE.json", help="The signal points of a pyhf background file."),
    _name("--patch", "One patch of the patchset, or without one the file of a JSON patch."),
    _name("--measurement", "The measurement of a pyhf file.  [default: the first]"),
    _name("--workspace", "The workspace, if the file has several."),
    _name("--model-config", "The ModelConfig, if several could be meant."),
    _name("--pdf", "The pdf, in place of the ModelConfig's."),
    _name("--data", "The observed dataset, or FILE.root:NAME for one in another file, such as Combine's toys/toy_1."),
    _name("--poi", "A parameter of interest. Repeatable.", many="poi"),
    _name("--snapshot", "A snapshot to load first."),
    click.option(
        "--load-library", metavar="PATH", multiple=True, help="A library of your own pdf classes. Repeatable."
    ),
    _name("--global-observable", "One that the workspace does not list. Repeatable.", many="global_observables"),
    _name("--constraint", "A constraint outside the pdf. Repeatable.", many="constraints"),
    click.option(
        "--range", "ranges", metavar="NAME=LO:HI", multiple=True, callback=_ranges, help="A new range for a variable."
    ),
    _name("--fit-range", "Fit only these named ranges (left,right), or 'full'."),
    _name("--conditional", "An observable that the pdf takes as given. Repeatable.", many="conditional"),
    _name("--fix", "Hold parameters at their values: names, jes_* or rgx{...}. Repeatable.", many="fix"),
    _name("--fix-group", "Hold a nuisance group of Combine, or with ^NAME the rest. Repeatable.", many="fix_groups"),
    _name("--free", "Let constant parameters float; patterns as for --fix. Repeatable.", many="free"),
    click.option(
        "--start", metavar="NAME=VALUE", multiple=True, callback=_start, help="Change a stored value. Repeatable."
    ),
)
one_sided_hypothesis = _together(
    click.option("--set", metavar="NAME=VALUE", multiple=True, help="Fix a parameter. Repeatable."),
    click.option("--null", metavar="POI=VALUE", multiple=True, help="A POI's null value, if not 0."),
    click.option(
        "--bins",
        type=click.Choice(["integrals", "centres"]),
        default="integrals",
        show_default=True,
        help="A bin's rate: the density's integral, or as in RooFit its value at the centre.",
    ),
    click.option(
        "--ensemble",
        type=click.Choice(["fitted", "nominal"]),
        default="fitted",
        show_default=True,
        help="The values of the constrained parameters in toys.",
    ),
)
hypothesis = _together(
    one_sided_hypothesis,
    click.option("--two-sided", is_flag=True, help="Count a deficit like an excess."),
    click.option("--uncapped", is_flag=True, help="Give a deficit a negative q and Z."),
)
scan = _together(
    click.option(
        "--scan",
        metavar="NAME=LO:HI:POINTS",
        multiple=True,
        help="A parameter to scan, also as a list: m=500,600,750. It narrows a series or a patchset. Repeatable.",
    ),
    click.option("--points", metavar="FILE.csv", help="Any list of points: a header of names, and a row for each."),
)


def opened_model(file: str, given: dict[str, Any]) -> Any:
    """Take the options of `model` out of ``given``. The file is read only once all else has been checked."""
    from roosig.roofit.choices import Options
    from roosig.roofit.sources import open_model

    chosen = Options(**{field.name: given.pop(field.name) for field in fields(Options) if field.name in given})
    return open_model(file, chosen, given.pop("load_library"))


progress = click.option("--progress/--no-progress", default=None, help="A progress bar.  [default: in a terminal]")
throwing = _together(
    click.option("--toys", metavar="N", help="Throw this many toys instead."),
    click.option("--seed", metavar="N", help="Drawn and recorded if not given."),
    click.option("--jobs", metavar="N", help="Local processes.  [default: as many as repay starting]"),
    click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler."),
    click.option("--shard", metavar="I/N", help="Do one of N shares of the toys, for roosig merge."),
    click.option("--resume", is_flag=True, help="Keep the toys in the output file, and add to them."),
    progress,
)
run = _together(
    click.option("--precision", type=float, help="Relative standard error of p.  [default: 0.05]"),
    click.option("--z-local", type=float, metavar="Z", help="Put Z² in the place of the observed q."),
    throwing,
    click.option(
        "--mixture",
        metavar="NAME=VALUE,...",
        multiple=True,
        help="A mixture point of your own. Repeatable.",
    ),
    click.option("--only-mixture", is_flag=True, help="Add no component to yours, even if p is then too low."),
    click.option(
        "--sample",
        "samples",
        nargs=2,
        metavar="FILE NAME=VALUE,...",
        multiple=True,
        callback=_samples,
        help="Datasets simulated at a known point. Repeatable.",
    ),
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object and nothing else.")
output = _together(click.option("-o", "--output", metavar="OUT.root", help="Write the result file."), as_json)
