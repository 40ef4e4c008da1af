"""Datasets that take the place of the observed one, for results that must not depend on it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from roosig.basics.arrays import Array
from roosig.basics.errors import InputError, listing
from roosig.model.terms import Bins
from roosig.roofit.binning import find_edges, is_poisson_sum
from roosig.roofit.channels import observed_factors, walk_channels
from roosig.roofit.conditional import conditions_of
from roosig.roofit.session import arg_set, by_name, inheriting, limits, make_dataset, private_copies, variables
from roosig.roofit.sources import Model
from roosig.roofit.table import Table
from roosig.roofit.templates import steps_of, stored_edges

NAME = "prefit"
# RooFit's number of bins for a variable that was given none.
DEFAULT_BINS = 100
# Any weight but 1 marks a row as a bin.
BIN_WEIGHT = 0.5
# Without a dataset to say so, only these pdfs are taken to describe one measurement and not a sample of events.
MEASUREMENTS = ("RooPoisson", "RooGaussian", "RooMultiVarGaussian", "RooLognormal")

Columns = Mapping[str, Array]


def _observables(pdf: Any, config: Any, stored: Any) -> dict[str, Any]:
    """The pdf's variables that a dataset has columns for."""
    used, auxiliary = variables(pdf), by_name(config.GetGlobalObservables()) if config else {}
    if stored is not None:
        names = list(by_name(stored.get()))
    elif config and (names := list(by_name(config.GetObservables()))):
        indices = (variables(simultaneous.indexCat()) for simultaneous in inheriting(pdf, "RooSimultaneous"))
        names += [name for leaves in indices for name, leaf in leaves.items() if not leaf.isConstant()]
    else:
        raise InputError(
            f"nothing says which variables of {pdf.GetName()} are its observables. "
            "List them in a ModelConfig, or import an empty dataset."
        )
    return {name: used[name] for name in names if name in used and name not in auxiliary}


def _dataset(pdf: Any, stored: Any, observables: Mapping[str, Any], columns: Columns, weights: Array) -> Any:
    """A dataset of these rows. Any global observables that the stored one carries have the workspace's values."""
    owner = private_copies(observables[name] for name in columns)
    copies = by_name(owner)
    for name, values in columns.items():
        if len(values) and not copies[name].isCategory():
            # --range may have widened the model's.
            low, high = limits(copies[name])
            copies[name].setRange(min(low, values.min()), max(high, values.max()))
    data = make_dataset([copies[name] for name in columns], np.column_stack([*columns.values(), weights]))
    data.SetName(NAME)
    carried = by_name(stored.getGlobalObservables()) if stored is not None else {}
    if measured := [leaf for name, leaf in variables(pdf).items() if name in carried]:
        data.setGlobalObservables(arg_set(measured))
    return data


def _any_value(variable: Any) -> float:
    """One in its range. The stored value may be that of the last observed event."""
    return float(variable.getCurrentIndex() if variable.isCategory() else np.clip(1.0, *limits(variable)))


def _own_centres(pdf: Any, observables: list[Any], has_dataset: bool) -> Array:
    """Return ``[bin, observable]`` for a template's steps or, with no dataset, the variables' own bins."""
    if np.isfinite([limits(variable) for variable in observables]).all():
        steps, is_flat = zip(*(steps_of(pdf, variable) for variable in observables), strict=True)
        if all(is_flat):
            return Bins(steps, np.empty(0)).all_centres
        binnings = [variable.getBinning() for variable in observables]
        if not has_dataset and not any(own.isUniform() and own.numBins() in (0, DEFAULT_BINS) for own in binnings):
            return Bins(tuple(map(stored_edges, observables)), np.empty(0)).all_centres
    return np.zeros((0, len(observables)))


def _are_bins(name: str, pdf: Any, observables: Mapping[str, Any], table: Table, rows: Array) -> bool:
    """Whether some rows of a weighted dataset stand for bins, which they may also do if each holds one event."""
    if np.any(table.weights[rows] != 1):
        return True
    own, values = list(observables.values()), table.values(tuple(observables), rows)
    if not len(rows) or all(steps_of(pdf, variable)[1] for variable in own):
        return False
    region = np.array([[limits(variable) for variable in own]])
    return find_edges(name, pdf, own, table.data, values, table.weights[rows], region) is not None


def _fixed_total(channel: str) -> InputError:
    return InputError(
        f"the pdf of channel {channel} is not extended, so only the observed data say how many events it has, "
        "and --prefit does not read them. Give it a yield."
    )


def refuse_conditional(names: Collection[str]) -> None:
    if names:
        raise InputError(
            f"the pdf is conditional on {listing(sorted(names))}, whose distribution only the observed data give, and "
            "--prefit does not read them. Multiply the model by a pdf for that, and name it with --pdf."
        )


def layout(_workspace: Any, pdf: Any, config: Any, stored: Any) -> Any:
    """A dataset with the channels and bins of the ``stored`` one, if there is one, but with none of its contents."""
    observables = _observables(pdf, config, stored)
    channels = [found[:3] for found in walk_channels(pdf, set(observables))]
    listed = by_name(config.GetConditionalObservables()).keys() & observables.keys() if config else set()
    refuse_conditional(listed.union(*(conditions_of(channel, set(observables)) for _, channel, _ in channels)))
    is_single = [not (channel.canBeExtended() or is_poisson_sum(channel)) for _, channel, _ in channels]
    if stored is not None and stored.InheritsFrom("RooDataHist"):
        if any(is_single):
            raise _fixed_total(channels[is_single.index(True)][0])
        data = stored.Clone(NAME)
        for index in range(data.numEntries()):
            data.set(index, BIN_WEIGHT, 0.0)
        return data
    # Only the rows of a weighted dataset tell where its bins are.
    is_read = stored is not None and (stored.isWeighted() or any(is_single))
    table, pieces = Table(stored.Clone(), observables) if is_read else None, []
    for (name, channel, states), single in zip(channels, is_single, strict=True):
        own = [key for key in variables(channel) if key in observables and not observables[key].isCategory()]
        rows = table.rows(states) if table else np.zeros(0, int)
        if single:
            factors = observed_factors(channel, set(observables))
            if len(rows) > 1 or not (len(rows) or all(any(map(f.InheritsFrom, MEASUREMENTS)) for f in factors)):
                raise _fixed_total(name)
            places = np.array([[_any_value(observables[key]) for key in own]])
        elif table and _are_bins(name, channel, {key: observables[key] for key in own}, table, rows):
            places = table.values(tuple(own), rows)
        else:
            places = _own_centres(channel, [observables[key] for key in own], stored is not None)
        piece = {key: np.full(len(places), states.get(key, _any_value(leaf))) for key, leaf in observables.items()}
        pieces.append(
            (piece | dict(zip(own, places.T, strict=True)), np.full(len(places), 1 if single else BIN_WEIGHT))
        )
    columns = {key: np.concatenate([piece[key] for piece, _ in pieces]) for key in observables}
    return _dataset(pdf, stored, observables, columns, np.concatenate([weights for _, weights in pieces]))


@dataclass(frozen=True, eq=False)
class Filled:
    """Makes a dataset of the same rows in each workspace of a series, and in each worker."""

    columns: Columns
    weights: Array

    @classmethod
    def like(cls, data: Any, leaves: Mapping[str, Any]) -> "Filled":
        table = Table(data, leaves)
        return cls(table.columns, table.weights)

    def __call__(self, _workspace: Any, pdf: Any, config: Any, stored: Any) -> Any:
        observables = _observables(pdf, config, stored)
        # A masked channel has no rows, but its observable must not become a parameter.
        spare = {name: np.full(len(self.weights), _any_value(leaf)) for name, leaf in observables.items()}
        columns = {name: self.columns.get(name, values) for name, values in spare.items()}
        return _dataset(pdf, stored, observables, columns, self.weights)


def with_stand_in(model: Model, stand_in: Any) -> Model:
    """The same model, to be read anew with the data that ``stand_in`` makes."""
    other = model.starting_at({})
    other.options = replace(other.options, stand_in=stand_in)
    return other
