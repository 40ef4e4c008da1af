"""Matching the workspaces of a series to the grid and to each other."""

from dataclasses import dataclass

import numpy as np

from roosig.basics.arrays import Array
from roosig.basics.errors import InputError, listing
from roosig.roofit.own_points import ROUNDING, OwnPoints
from roosig.roofit.patterns import Key
from roosig.roofit.sources import Model
from roosig.roofit.stored_term import StoredTerm
from roosig.roofit.structure import Structure
from roosig.stats.grid import is_labels


@dataclass(frozen=True, eq=False)
class Series:
    """The workspaces that a run needs; a single one is a series of one member.

    ``owners`` has, for each term of the likelihood and each member, the member and the name of what stands for it.
    """

    model: Model
    keys: list[Key]
    owners: dict[str, list[tuple[int, str]]]

    @property
    def structures(self) -> list[Structure]:
        return [self.model.structure(key) for key in self.keys]

    def term(self, name: str, member: int = 0) -> StoredTerm:
        """What stands for a term in one member."""
        owner, own_name = self.owners[name][member]
        return self.model.structure(self.keys[owner]).terms[own_name]


def members_of(model: Model, given: dict[str, Array], size: int) -> tuple[list[Key], Array, tuple[str, ...]]:
    """Return the workspaces that the grid needs, each point's place among them, and their axes."""
    if not model.is_series:
        return [()], np.zeros(size), ()
    own = OwnPoints.of(model, {name: is_labels(values) for name, values in given.items()})
    if not given.keys() >= set(own.names):
        wanted = listing(own.names) if model.series_names or any(own.labels) else "its parameter"
        raise InputError(f"the model is a series of workspaces: scan or set {wanted}.")
    wanted_keys = own.find({name: given[name] for name in own.names})
    place = {key: member for member, key in enumerate(sorted(set(wanted_keys)))}
    return list(place), np.array([place[key] for key in wanted_keys]), own.names


def same(one: Array, other: Array) -> bool:
    return one.shape == other.shape and bool(np.allclose(one, other, rtol=ROUNDING, atol=0))


def _difference(one: StoredTerm, other: StoredTerm) -> str | None:
    if any(getattr(one, name) != getattr(other, name) for name in ("kind", "observables", "extended", "is_count")):
        return "kind or observables"
    if one.bins and other.bins and not all(map(same, one.bins.edges, other.bins.edges)):
        return "bins"
    if not same(one.region, other.region):
        return "range"
    if one.channel is None:
        # Its value may differ; see `RooFitEvaluator.check_shared`.
        return None
    ordered = (term.observed if term.bins else term.observed[np.lexsort(term.observed.T)] for term in (one, other))
    return None if same(*ordered) else "data"


def joint_terms(structures: list[Structure], free: set[str]) -> dict[str, list[tuple[int, str]]]:
    """For each term of the likelihood, the workspace and the term that stand for it at each member.

    A constraint that only some workspaces have is borrowed by the others, where its parameter
    touches nothing else and so cancels in q.
    """
    found: dict[object, dict[int, StoredTerm]] = {}
    for member, structure in enumerate(structures):
        if structure.pois != structures[0].pois:
            raise InputError(f"{structure.label} and {structures[0].label} have different POIs.")
        for term in structure.terms.values():
            if term.channel is not None:
                found.setdefault(term.name, {})[member] = term
            elif free.intersection(term.parameters):
                # One without a global observable may yet have a measured value at each signal point.
                if term.obstacle and term.observables:
                    raise InputError(f"in {structure.label}, {term.obstacle}")
                found.setdefault(term.observables or (None, term.name), {})[member] = term
    owners = {}
    for terms in found.values():
        home, first = next(iter(terms.items()))
        for member, structure in enumerate(structures):
            where = f"{structures[home].label} and {structure.label}"
            if member in terms:
                if difference := _difference(first, terms[member]):
                    raise InputError(f"{where} differ in the {difference} of {first.name}; a series must share them.")
            elif first.channel is not None or free.intersection(first.parameters) <= structure.parameters.keys():
                raise InputError(f"only one of {where} has {first.name}; a series must share it.")
        name = first.name if first.name not in owners else f"{first.name} ({home})"
        owners[name] = [(m, terms[m].name) if m in terms else (home, first.name) for m in range(len(structures))]
    return owners
