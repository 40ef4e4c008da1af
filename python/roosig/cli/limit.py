"""The command `roosig limit`."""

from typing import Any

import click

import roosig
from roosig.cli import options
from roosig.cli.outcome import shown_result


@click.command()
@options.scan
@click.option("--cl", type=float, default=0.95, show_default=True, help="The confidence level.")
@click.option("--method", type=click.Choice(["toys", "asymptotic"]), default="toys", show_default=True)
@click.option("--prefit", is_flag=True, help="Only the expected limits, from the stored values; the data are not read.")
@options.one_sided_hypothesis
@click.option("--precision", type=float, help="Relative error of the observed and median limits.  [default: 0.01]")
@options.throwing
@options.output
@options.model
def limit(file: str, as_json: bool, **given: Any) -> str:
    """CLs upper limits on the POI, at one point or over a scan."""
    return shown_result(roosig.upper_limit(options.opened_model(file, given), **given), as_json)
