"""Categories that choose among pdfs, rather than split the data into channels."""

from collections.abc import Container, Iterator
from typing import Any

import numpy as np

from roosig.basics.errors import InputError, listing
from roosig.roofit.session import (
    arg_set,
    by_name,
    channel_pdf,
    components,
    factors,
    inheriting,
    labels,
    root,
    variables,
)
from roosig.roofit.table import Table


def channels_of(simultaneous: Any) -> Iterator[tuple[str, Any, dict[str, int]]]:
    """The label and pdf of each channel, and the state that it means for each category behind the index."""
    index = simultaneous.indexCat()
    for label in sorted(labels(index)):
        if channel := channel_pdf(simultaneous, label):
            index.setLabel(label)
            yield label, channel, {name: leaf.getCurrentIndex() for name, leaf in variables(index).items()}


def replaced(pdf: Any, old: Any, new: Any) -> Any:
    """Put one component of a private pdf in the place of another."""
    if old.GetName() == pdf.GetName():
        return new
    new.setAttribute(tag := f"ORIGNAME:{old.GetName()}")
    for node in components(pdf):
        if node.findServer(old):
            node.redirectServers(arg_set([new]), False, True)
    new.setAttribute(tag, False)
    return pdf


def simultaneous_of(name: str, index: Any, channels: dict[str, Any], keep: list[Any]) -> Any:
    """A new RooSimultaneous, which ``keep`` receives."""
    keep.append(made := root().RooSimultaneous(name, "", index))
    for label, channel in channels.items():
        made.addPdf(channel, label)
    return made


def without_switches(pdf: Any, columns: Container[str], notes: list[str]) -> Any:
    """A RooSimultaneous whose index is a constant, and no observable, is just the pdf of that state."""
    for simultaneous in inheriting(pdf, "RooSimultaneous"):
        index = simultaneous.indexCat()
        if all(leaf.isConstant() and name not in columns for name, leaf in variables(index).items()):
            if not (chosen := channel_pdf(simultaneous, index.getCurrentLabel())):
                raise InputError(f"{simultaneous.GetName()} has no pdf for the stored state of {index.GetName()}.")
            notes.append(f"The constant category {index.GetName()} chooses the pdf {chosen.GetName()}.")
            return without_switches(replaced(pdf, simultaneous, chosen), columns, notes)
    return pdf


def admits(range_name: str, states: dict[str, int], categories: dict[str, Any]) -> bool:
    """Whether a named range holds these states. A category that lacks the range does not restrict it."""
    return all(
        categories[name].isStateInRange(range_name, state)
        for name, state in states.items()
        if categories[name].hasRange(range_name)
    )


def within_ranges(pdf: Any, range_names: list[str], keep: list[Any]) -> Any:
    """The pdf without those channels whose categories lie in none of the named ranges."""
    for simultaneous in reversed(inheriting(pdf, "RooSimultaneous") if range_names else []):
        index = simultaneous.indexCat()
        if not index.isLValue():
            continue
        channels = list(channels_of(simultaneous))
        kept = {
            label: channel
            for label, channel, states in channels
            if any(admits(name, states, variables(index)) for name in range_names)
        }
        if not kept:
            raise InputError(f"the range {listing(range_names)} holds no channel of {simultaneous.GetName()}.")
        if len(kept) < len(channels):
            pdf = replaced(pdf, simultaneous, simultaneous_of(f"{simultaneous.GetName()}_in_range", index, kept, keep))
    return pdf


def as_channel(workspace: Any, pdf: Any, data: Any, keep: list[Any], notes: list[str]) -> Any:
    """Tie a pdf to its own entries, where the data hold several channels and it is the pdf of one of them."""
    columns, used = by_name(data.get()), variables(pdf)

    def observed(model: Any) -> set[str]:
        return {factor.GetName() for factor in factors(model) if columns.keys() & variables(factor).keys()}

    spare = {name: column for name, column in columns.items() if column.isCategory() and name not in used}
    table = Table(data, spare)
    for name, states in table.columns.items():
        if len(np.unique(states[table.weights > 0])) < 2:
            continue
        indexed = [
            other
            for other in by_name(workspace.allPdfs()).values()
            if other.InheritsFrom("RooSimultaneous") and name in variables(other.indexCat())
        ]
        own = {
            label
            for other in indexed
            for label in labels(spare[name])
            if (channel := channel_pdf(other, label)) and observed(channel) == observed(pdf)
        }
        if len(own) == 1:
            pdf = simultaneous_of(f"{pdf.GetName()}_in_{name}", spare[name], dict.fromkeys(own, pdf), keep)
        elif indexed:
            raise InputError(
                f"the dataset {data.GetName()} holds the channels of {indexed[0].GetName()}, and the pdf "
                f"{pdf.GetName()} is not that of just one. Choose with --pdf, or with --data a dataset without {name}."
            )
        else:
            notes.append(f"The pdf takes the entries of all states of the category {name} together.")
    return pdf
