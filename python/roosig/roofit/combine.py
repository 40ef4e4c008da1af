"""What the workspaces of CMS Combine mean beyond RooFit.

Its RooSimultaneousOpt has channel masks and further constraints, which only Combine's own likelihood looks at. Here it
becomes a plain RooSimultaneous with external constraints, so that RooFit and roosig both see the whole model.
"""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from roosig.basics.arrays import Array
from roosig.basics.errors import InputError, listing
from roosig.roofit.adjustments import matching
from roosig.roofit.categories import replaced, simultaneous_of
from roosig.roofit.channels import observed_factors
from roosig.roofit.constraints import attached
from roosig.roofit.session import channel_pdf, inheriting, limits, loops, members, variables
from roosig.stats.grid import is_labels

# A two-sided Gaussian has nothing left beyond so many of its widths.
BIFURCATED_REACH = 8


@dataclass(frozen=True, eq=False)
class Unmasked:
    """A pdf without its masked channels.

    Attributes:
        pdf: The channels that are left.
        constraints: Those that it does not hold itself.
        masks: The variables that switch channels off.
        states: For each masked channel, its label and the states of its categories.
        idle: The parameters that only masked channels have.
    """

    pdf: Any
    constraints: list[Any] = field(default_factory=list)
    masks: dict[str, Any] = field(default_factory=dict)
    states: dict[str, dict[str, int]] = field(default_factory=dict)
    idle: dict[str, Any] = field(default_factory=dict)


def arguments(node: Any, proxy_name: str) -> list[Any]:
    """A list that a node keeps. Unlike its accessor, this needs no header."""
    proxies = (node.getProxy(place) for place in range(node.numProxies()))
    return next((members(proxy) for proxy in proxies if proxy.name().lstrip("!") == proxy_name), [])


def _idle(kept: list[Any], masked: list[Any], constraints: list[Any], columns: set[str]) -> dict[str, Any]:
    """The parameters of masked channels that reach no other channel, not even through a constraint."""

    def modelled(channels: list[Any]) -> dict[str, Any]:
        main = (factor for channel in channels for factor in observed_factors(channel, columns))
        return {name: leaf for factor in main for name, leaf in variables(factor).items()}

    active = set(modelled(kept))
    tied = [{name for name, leaf in variables(pdf).items() if not leaf.isConstant()} for pdf in constraints]
    while reached := set().union(*(names for names in tied if names & active)) - active:
        active |= reached
    return {name: leaf for name, leaf in modelled(masked).items() if name not in active and name not in columns}


def without_masked(pdf: Any, columns: set[str], keep: list[Any], notes: list[str]) -> Unmasked:
    """Leave out the channels whose mask is not 0. Their constraints stay, as in Combine."""
    found = inheriting(pdf, "RooSimultaneousOpt")
    if not found:
        return Unmasked(pdf)
    if len(found) > 1:
        raise InputError(f"{pdf.GetName()} holds several of Combine's models. Join their cards with combineCards.py.")
    (simultaneous,) = found
    index, masks = simultaneous.indexCat(), arguments(simultaneous, "channelMasks")
    switches = {name: leaf for mask in masks for name, leaf in variables(mask).items()}
    if floating := [name for name, leaf in switches.items() if not leaf.isConstant()]:
        raise InputError(f"the channel mask {listing(floating)} floats. Hold it with --fix.")
    kept, masked, states = {}, [], {}
    for place in range(index.numBins()):
        index.setBin(place)
        if channel := channel_pdf(simultaneous, label := index.getCurrentLabel()):
            if masks and masks[place].getVal():
                masked.append(channel)
                states[label] = {name: leaf.getCurrentIndex() for name, leaf in variables(index).items()}
            else:
                kept[label] = channel
    if not kept:
        raise InputError(f"every channel is masked. Unmask some with --start, as in --start {next(iter(switches))}=0.")
    constraints, idle = arguments(simultaneous, "extraConstraints"), {}
    if masked:
        notes.append(f"Masked {listing(states)}, whose data are not used.")
        idle = _idle(list(kept.values()), masked, [*attached(pdf, columns).values(), *constraints], columns)
        constraints += [constraint for channel in masked for constraint in attached(channel, columns).values()]
    for leaf in idle.values():
        leaf.setConstant(True)
    plain = simultaneous_of(simultaneous.GetName(), index, kept, keep)
    return Unmasked(replaced(pdf, simultaneous, plain), constraints, switches, states, idle)


def has_masks(workspace: Any) -> bool:
    """Whether some channel of a workspace can be masked."""
    pdfs = (pdf for pdf in members(workspace.allPdfs()) if pdf.InheritsFrom("RooSimultaneousOpt"))
    return any(arguments(pdf, "channelMasks") for pdf in pdfs)


def is_from_combine(workspace: Any) -> bool:
    """text2workspace.py keeps a set of the POIs, and marks each."""
    return any(poi.getAttribute("group_POI") for poi in members(loops().named_set(workspace, "POI")))


def open_ranges(constraints: Iterable[Any], global_observables: Container[str]) -> None:
    """Widen the ranges of global observables, so that normalising over them leaves a constraint as Combine has it.

    Combine copies those ranges from the parameters, and never normalises a constraint.
    """
    for pdf in constraints:
        leaves = variables(pdf)
        for leaf in (leaf for name, leaf in leaves.items() if name in global_observables):
            low, high = limits(leaf)
            if pdf.InheritsFrom("RooGaussian"):
                leaf.setRange(-np.inf, np.inf)
            elif pdf.InheritsFrom("RooPoisson"):
                leaf.setRange(0.0, np.inf)
            elif pdf.InheritsFrom("RooBifurGauss"):
                widths = (pdf.getProxy(place).arg().getVal() for place in (2, 3))
                reach = BIFURCATED_REACH * max(widths)
                leaf.setRange(low - reach, high + reach)
            elif pdf.InheritsFrom("RooGamma"):
                leaf.setMax(2 * high - low)
            elif pdf.InheritsFrom("RooGenericPdf"):
                leaf.setRange(2 * low - high, 2 * high - low)


def changed_masks(stored: Mapping[str, float], given: Mapping[str, Array]) -> dict[str, float]:
    """The masks that are set to other values than a workspace was read with. It must then be read again."""
    changed: dict[str, float] = {}
    for pattern, values in given.items():
        for name in (name for names in matching(pattern, stored).values() for name in names):
            if is_labels(values):
                raise InputError(f"{name} masks a channel, so it takes 0 or 1, not {str(values[0])!r}.")
            if np.ptp(values) or changed.setdefault(name, float(values[0])) != values[0]:
                raise InputError(f"{name} masks a channel, so it must have one value throughout a run.")
    return {name: value for name, value in changed.items() if value != stored[name]}
