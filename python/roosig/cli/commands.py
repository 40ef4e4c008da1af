"""The commands. Each imports its work only when called, so that --help is instant."""

import json
from typing import Any

import click

import roosig
from roosig.basics.errors import InputError
from roosig.cli import figures, options
from roosig.cli.expected import expected
from roosig.cli.limit import limit
from roosig.cli.outcome import shown, shown_result
from roosig.running.progress import Progress

DEFAULTS = ("integrals", "fitted")
FIELD_OPTIONS = ("z_local", "within", "method", "upcrossings", "level", "precision", "seed", "output", "progress")


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(roosig.__version__, prog_name="roosig")
def commands() -> None:
    """Local and global significances, and upper limits, from a RooWorkspace.

    FILE is a ROOT, HS3 or pyhf file, or a series of them such as 'ws_{m}.root'.
    """


@commands.command()
@options.model
@options.hypothesis
@options.as_json
def inspect(file: str, as_json: bool, **given: Any) -> str:
    """Show a workspace's channels, parameters and anything in the way."""
    with Progress(None, "Reading the model"):
        return shown(roosig.inspect(options.opened_model(file, given), **given), as_json)


@commands.command()
@click.option("--method", type=click.Choice(["toys", "plain-toys", "asymptotic"]), default="toys", show_default=True)
@options.hypothesis
@options.run
@options.output
@options.model
def local(file: str, as_json: bool, **given: Any) -> str:
    """The significance of the excess at one point."""
    return shown(roosig.local_significance(options.opened_model(file, given), **given), as_json)


@commands.command()
@options.scan
@click.option("--method", type=click.Choice(["asymptotic", "toys"]), default="asymptotic", show_default=True)
@click.option("--expected", metavar="POI=VALUE", multiple=True, help="Add the median Z of this signal at each point.")
@options.hypothesis
@click.option("--precision", type=float, help="Relative standard error of each p.  [default: 0.05]")
@options.throwing
@options.output
@options.model
def scan(file: str, as_json: bool, **given: Any) -> str:
    """The observed q and the local p at every point of a scan."""
    return shown_result(roosig.scan(options.opened_model(file, given), **given), as_json)


@commands.command("global")
@options.scan
@click.option(
    "--method", type=click.Choice(["toys", "plain-toys", "gp", "gross-vitells"]), default="toys", show_default=True
)
@click.option("--covariance", metavar="asimov|linear|toys|FILE", help="The field's covariance.  [default: asimov]")
@click.option(
    "--upcrossings",
    type=click.Choice(["analytic", "gp", "toys", "observed"]),
    default="analytic",
    show_default=True,
    help="Those behind the Gross-Vitells bound.",
)
@click.option("--level", type=float, default=0.5, show_default=True, help="The q at which up-crossings are counted.")
@click.option("--prefit", is_flag=True, help="With --z-local: use the stored values, and never read the observed data.")
@click.option("--within", metavar="NAME=LO:HI", multiple=True, help="For a result: only this part of its scan.")
@options.hypothesis
@options.run
@options.output
@options.model
def global_(file: str, as_json: bool, **given: Any) -> str:
    """The significance of the largest excess anywhere in a scan.

    A series or a patchset has its own points. Otherwise, without --scan or --points, FILE is a result that holds a
    covariance, which is reused with no fit.
    """
    from roosig.roofit.patterns import is_pattern

    if given["scan"] or given["points"] or given["patchset"] or is_pattern(file):
        if given.pop("within"):
            raise InputError("--within narrows a result of --method gp. For a workspace, narrow --scan.")
        return shown(roosig.global_significance(options.opened_model(file, given), **given), as_json)
    if given["method"] not in ("gp", "gross-vitells"):
        if given["within"]:
            raise InputError("--within needs --method gp. By toys, run the workspace again with a narrower --scan.")
        raise InputError("give --scan NAME=LO:HI:POINTS or --points; roosig inspect lists what can be scanned.")
    used = {name: given.pop(name) for name in FIELD_OPTIONS}
    two_sided = given.pop("two_sided") or None
    if unused := [name for name, value in given.items() if value not in DEFAULTS and value and name != "jobs"]:
        flag = next(option.opts[-1] for option in global_.params if option.name == unused[0])
        raise InputError(f"{flag} needs a workspace and --scan.")
    return shown(roosig.field_significance(file, two_sided=two_sided, **used), as_json)


@commands.command()
@click.argument("results", nargs=-1, required=True)
@options.as_json
def show(results: tuple[str, ...], as_json: bool) -> str:
    """Print result files."""
    with Progress(None, "Reading"):
        if len(results) == 1:
            return shown(roosig.load_result(results[0]), as_json)
        if as_json:
            return json.dumps({path: roosig.load_result(path).to_dict() for path in results}, allow_nan=False)
        return "\n\n".join(f"{path}: {roosig.load_result(path)!r}" for path in results)


@commands.command()
@click.argument("results", nargs=-1, required=True)
@options.progress
@options.output
def merge(results: tuple[str, ...], as_json: bool, **given: Any) -> str:
    """Pool the toys of shards, or of runs with different seeds."""
    return shown(roosig.merge(results, **given), as_json)


@commands.command()
def macros() -> str:
    """Print the folder of the ROOT macros."""
    from importlib.metadata import distribution

    return str(distribution("roosig").locate_file("roosig/macros"))


commands.add_command(expected)
commands.add_command(limit)
commands.add_command(figures.plot)
commands.add_command(figures.export)
