"""The commands that turn result files into pictures and tables."""

from pathlib import Path
from typing import Any

import click

import roosig
from roosig.basics.errors import InputError
from roosig.running.progress import Progress

KINDS = "scan", "map", "fit", "expected", "limit", "exclusion", "cls", "p", "trials", "covariance", "weights"


@click.command()
@click.argument("results", nargs=-1, required=True)
@click.option(
    "--kind", "kinds", multiple=True, type=click.Choice(KINDS), help="Repeatable.  [default: all that the result has]"
)
@click.option("--panel", "panels", metavar="NAME", multiple=True, help="Only this channel or signal point. Repeatable.")
@click.option("--global-from", metavar="RESULT.root", help="A global result of the same scan, for its sigma lines.")
@click.option("--style", metavar="ATLAS|CMS|LHCb|ALICE|DUNE", help="An experiment's style, with its name as a label.")
@click.option("--label", metavar="TEXT", help="What follows that name, such as Preliminary.")
@click.option("--energy", type=float, metavar="TEV", help="The centre-of-mass energy, for the label.")
@click.option("--lumi", type=float, metavar="1/FB", help="The integrated luminosity, for the label.")
@click.option("-o", "--output", metavar="OUT.pdf", help="A .pdf, .png or .svg file.  [default: RESULT.pdf]")
def plot(results: tuple[str, ...], output: str | None, global_from: str | None, **given: Any) -> str:
    """Draw result files."""
    from roosig import plots
    from roosig.io.files import check_output

    if output and len(results) > 1:
        raise InputError("-o names one picture; leave it out to get one for each result.")
    pictures = [Path(output) if output else Path(f"{path.removesuffix('.root')}.pdf") for path in results]
    given["global_from"] = None if global_from is None else roosig.load_result(global_from)
    for path, picture in zip(results, pictures, strict=True):
        check_output(picture, (*results, global_from))
        with Progress(None, f"Drawing {picture}"):
            plots.save(roosig.load_result(path), picture, **given)
    return "\n".join(map(str, pictures))


@click.command()
@click.argument("results", nargs=-1, required=True)
@click.option("--hepdata", metavar="FOLDER", help="A new or empty folder, for one submission with all the tables.")
@click.option("--csv", metavar="FILE", help="A new file, for one table of one result.")
@click.option("--table", metavar="NAME", help="Only this table.  [default for --csv: the result's main table]")
def export(results: tuple[str, ...], **given: Any) -> str:
    """Write result files as tables for HEPData, or as CSV."""
    with Progress(None, "Exporting"):
        return "\n".join(map(str, roosig.export(results, **given)))
