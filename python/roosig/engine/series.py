"""Matching the workspaces of a series to the grid and to each other."""

import numpy as np

from roosig.arrays import Array
from roosig.errors import InputError, listing
from roosig.model import Key, Model
from roosig.workspace.parts import Part
from roosig.workspace.structure import Structure


def members_of(model: Model, given: dict[str, Array], size: int) -> tuple[list[Key], Array, tuple[str, ...]]:
    """Return the workspaces that the grid needs, each point's place among them, and their axes."""
    if not model.is_series:
        return [()], np.zeros(size), ()
    known = list(model.sources)
    names = model.series_names or tuple(given)[: len(known[0])]
    if len(names) < len(known[0]) or not given.keys() >= set(names):
        raise InputError(
            f"the model is a series of workspaces: scan or set {listing(names) if names else 'its parameter'}."
        )
    wanted, member = np.unique(np.stack([given[name] for name in names], axis=1), axis=0, return_inverse=True)
    keys = []
    for values in wanted:
        match = np.flatnonzero(np.isclose(known, values, rtol=1e-9, atol=1e-12).all(axis=1))
        if not len(match):
            point = ", ".join(f"{name}={value:g}" for name, value in zip(names, values, strict=True))
            there = listing(("/".join(f"{value:g}" for value in key) for key in sorted(known)), 30)
            raise InputError(f"the series has no workspace for {point}. It has: {there}.")
        keys.append(known[match[0]])
    return keys, member.ravel(), names


def _same(one: Array, other: Array) -> bool:
    return one.shape == other.shape and bool(np.allclose(one, other, rtol=1e-9, atol=0))


def _difference(one: Part, other: Part) -> str | None:
    if any(getattr(one, name) != getattr(other, name) for name in ("kind", "observables", "extended", "is_count")):
        return "kind or observables"
    if one.bins and other.bins and not all(map(_same, one.bins.edges, other.bins.edges)):
        return "bins"
    if not _same(one.region, other.region):
        return "range"
    ordered = (part.observed if part.bins else part.observed[np.lexsort(part.observed.T)] for part in (one, other))
    return None if _same(*ordered) else "data"


def joint_parts(structures: list[Structure], free: set[str]) -> dict[str, list[tuple[int, str]]]:
    """For each term of the likelihood, the workspace and the part that stand for it at each member.

    A constraint that only some workspaces have is borrowed by the others, where its parameter
    touches nothing else and so cancels in q.
    """
    found: dict[object, dict[int, Part]] = {}
    for member, structure in enumerate(structures):
        if structure.pois != structures[0].pois:
            raise InputError(f"{structure.label} and {structures[0].label} have different POIs.")
        for part in structure.parts.values():
            if part.channel is not None:
                found.setdefault(part.name, {})[member] = part
            elif free.intersection(part.parameters):
                if part.obstacle:
                    raise InputError(f"in {structure.label}, {part.obstacle}")
                found.setdefault(part.observables, {})[member] = part
    owners = {}
    for parts in found.values():
        home, first = next(iter(parts.items()))
        for member, structure in enumerate(structures):
            where = f"{structures[home].label} and {structure.label}"
            if member in parts:
                if difference := _difference(first, parts[member]):
                    raise InputError(f"{where} differ in the {difference} of {first.name}; a series must share them.")
            elif first.channel is not None or free.intersection(first.parameters) <= structure.parameters.keys():
                raise InputError(f"only one of {where} has {first.name}; a series must share it.")
        name = first.name if first.name not in owners else f"{first.name} ({home})"
        owners[name] = [(m, parts[m].name) if m in parts else (home, first.name) for m in range(len(structures))]
    return owners
