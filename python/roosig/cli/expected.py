"""The command for expected significances."""

from typing import Any

import click

import roosig
from roosig.cli import options
from roosig.cli.outcome import shown


@click.command()
@click.option(
    "--signal",
    metavar="POI=VALUE",
    multiple=True,
    required=True,
    help="The signal; in a scan also its place, as in mu=1,m=125. Repeatable.",
)
@options.scan
@click.option("--prefit", is_flag=True, help="Use the stored values, and never read the observed data.")
@click.option(
    "--fit-at",
    type=click.Choice(["null", "signal"]),
    default="null",
    show_default=True,
    help="Otherwise fit the nuisance parameters to the data with the POIs here.",
)
@click.option("--method", type=click.Choice(["toys", "asymptotic"]), default="toys", show_default=True)
@options.hypothesis
@click.option("--precision", type=float, help="Standard error of each Z.  [default: 0.03; 0.01 for a few counts]")
@options.throwing
@options.output
@options.model
def expected(file: str, as_json: bool, **given: Any) -> str:
    """The significance that a signal is expected to have: local, or with a scan global."""
    return shown(roosig.expected_significance(options.opened_model(file, given), **given), as_json)
