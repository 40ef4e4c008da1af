"""From a model and a hypothesis to the parameters of a run and their evaluator."""

import numpy as np

from roosig.basics.arrays import Array
from roosig.basics.errors import InputError, listing, not_found
from roosig.model.hypothesis import Hypothesis
from roosig.model.parameters import MEMBER, Parameters, Poi
from roosig.model.points import point_text
from roosig.model.statistic import ProfileRatio, Sides
from roosig.roofit.adjustments import check_range, matching
from roosig.roofit.combine import changed_masks
from roosig.roofit.evaluator import RooFitEvaluator
from roosig.roofit.patterns import Key
from roosig.roofit.pyhf_workspace import patch_variable
from roosig.roofit.series import Series, joint_terms, members_of
from roosig.roofit.sources import Model
from roosig.roofit.stored_term import Parameter
from roosig.roofit.structure import Structure
from roosig.roofit.templates import refuse_sliding_steps
from roosig.stats.grid import is_labels

# Without a stored error, a parameter's first scale is this share of its value. The null fit replaces it.
GUESSED_SHARE = 0.1
# Its range holds at least so many such scales.
SCALES_IN_RANGE = 10


def _first_scale(parameter: Parameter) -> float:
    guess = parameter.error if parameter.error > 0 else GUESSED_SHARE * (abs(parameter.value) or 1.0)
    return min(guess, (parameter.high - parameter.low) / SCALES_IN_RANGE)


def _merged(structures: list[Structure]) -> dict[str, Parameter]:
    merged: dict[str, Parameter] = {}
    for structure in structures:
        for name, own in structure.parameters.items():
            first = merged.setdefault(name, own)
            if first.constant != own.constant and name not in structure.pois:
                raise InputError(
                    f"{name} floats in some workspaces of the series but not in all; see {structure.label}."
                )
            merged[name] = Parameter(
                first.value, min(first.low, own.low), max(first.high, own.high), first.constant, first.error
            )
    return merged


def _held(
    structures: list[Structure],
    given: dict[str, Array],
    parameters: dict[str, Parameter],
    series_names: tuple[str, ...],
) -> dict[str, Array]:
    """The values of scanned and set parameters. ``a,b`` and ``m_*`` move several as one."""
    indices = {name: Parameter(0, 0, len(p) - 1, False, 0) for s in structures for name, (_, p) in s.envelopes.items()}
    known, held = parameters | indices, {}
    for pattern, values in given.items():
        names = []
        for piece, found in matching(pattern, known).items():
            if is_labels(values) and found and pattern not in series_names:
                raise InputError(f"{piece} is a parameter, and {str(values[0])!r} is not a finite number like 1250.5.")
            if is_labels(values):
                continue
            if not found and pattern not in series_names:
                if any(piece in term.observables for term in structures[0].terms.values()):
                    raise InputError(f"{piece} is an observable, so it cannot be scanned or set.")
                raise not_found("parameter", piece, known, structures[0].label)
            names += found
        for name in names:
            if name in structures[0].pois:
                raise InputError(f"{name} is a POI, so it cannot be scanned or set. See --null and --poi.")
            if name in held:
                raise InputError(f"{name} is scanned or set twice.")
            check_range(name, values, known[name].low, known[name].high)
            if name in indices and np.any(values % 1):
                raise InputError(f"{name} chooses a pdf, so its values must be whole numbers.")
            held[name] = values
    return held


def _check_labels(hypothesis: Hypothesis, held: dict[str, Array], series_names: tuple[str, ...], label: str) -> None:
    """A label that chooses no workspace only names its point, so it cannot be set, nor be all that tells two apart."""
    for name, value in hypothesis.fixed.items():
        if isinstance(value, str) and name not in series_names:
            raise InputError(f"--set {name}: {value!r} is not a finite number, and the model has no such labels.")
    columns = hypothesis.points.columns
    if names := [name for name, values in columns.items() if is_labels(values) and name not in series_names]:
        first: dict[tuple[float, ...], int] = {}
        for index, row in enumerate(zip(*held.values(), strict=True)):
            if first.setdefault(row, index) != index:
                one, other = (point_text(columns, hypothesis.points[i].values()) for i in (first[row], index))
                raise InputError(
                    f"({one}) and ({other}) are the same point: {listing(names)} holds text, which sets no parameter "
                    f"of {label} and chooses no workspace."
                )


def _check_twins(structures: list[Structure], held: dict[str, Array], parameters: dict[str, Parameter]) -> None:
    """Refuse to scan one channel's mass while the like-named masses of the others stay behind."""
    channels = [set(term.parameters) for term in structures[0].channels]
    for name in (name for name, values in held.items() if name in parameters and np.ptp(values)):
        elsewhere = set().union(*channels) - set().union(*(own for own in channels if name in own))
        twins = sorted(
            other
            for other in elsewhere & parameters.keys() - held.keys()
            if parameters[other] == parameters[name] and other[0] == name[0]
        )
        if twins:
            raise InputError(
                f"{name} is in only some channels, and others have {listing(twins)}. "
                f"Move them as one with --scan '{name},{twins[0]}=...', or hold those with --set."
            )


def _pois(model: Model, hypothesis: Hypothesis, first: Structure, stored: dict[str, Parameter]) -> tuple[Poi, ...]:
    if not first.pois:
        floating = listing(name for name, parameter in stored.items() if not parameter.constant)
        raise InputError(f"{first.label} names no POI. Choose with --poi; these float: {floating}.")
    for name in hypothesis.null.keys() - set(first.pois):
        raise not_found("POI", name, first.pois, first.label)
    for name in first.pois:
        if not stored[name].low < stored[name].high:
            raise InputError(f"the POI {name} has an empty range. Give it one with --range {name}=LO:HI.")
    other_nulls = {name: null for name, null in first.stored_nulls.items() if null[1] and name not in hypothesis.null}
    return tuple(Poi(name in model.options.ranges, other_nulls.get(name)) for name in first.pois)


def _members(
    model: Model, given: dict[str, Array], size: int
) -> tuple[Model, list[Key], dict[str, Array], tuple[str, ...]]:
    """The model to evaluate, its members, the held columns that choose among them, and the names that did so."""
    if model.options.patchset and not given.keys() >= set(model.series_names):
        raise InputError(
            f"{model.options.patchset} has {len(model.sources)} signal point(s): choose one with --patch NAME, "
            f"or set {listing(model.series_names)}."
        )
    keys, member, names = members_of(model, given, size)
    if joined := model.joined(keys):
        options = model.options
        joined.content().refuse_changing([*given.keys() - set(names), *options.start, *options.free, *options.poi])
        return joined, [()], {MEMBER: np.zeros(size), patch_variable(joined.content().models): member}, names
    return model, keys, {MEMBER: member}, names


def assemble(model: Model, hypothesis: Hypothesis) -> RooFitEvaluator:
    """Read the workspaces that the signal points need, and give each parameter a column.

    The statistic of the evaluator's parameters has every POI over its stored range, until
    `roosig.fitting.pois.with_statistic` has seen what each does.
    """
    points, size = hypothesis.points, len(hypothesis.points)
    if twice := hypothesis.fixed.keys() & points.columns.keys():
        raise InputError(f"{listing(twice)} is both scanned and set.")
    given = dict(points.columns) | {name: np.full(size, value) for name, value in hypothesis.fixed.items()}
    model, keys, choice, series_names = _members(whole := model, given, size)
    structures = [model.structure(key) for key in keys]
    if masks := {name: value for one in structures for name, value in changed_masks(one.masks, given).items()}:
        return assemble(whole.starting_at(masks), hypothesis)
    stored, poi_names = _merged(structures), structures[0].pois
    pois = _pois(model, hypothesis, structures[0], stored)

    # A coordinate of a patchset only names its patch, whatever else has that name.
    values = {name: own for name, own in given.items() if not (whole.options.patchset and name in series_names)}
    held = choice | _held(structures, values, {n: one for n, one in stored.items() if n not in choice}, series_names)
    _check_labels(hypothesis, held, series_names, structures[0].label)
    envelopes = {name: states for structure in structures for name, states in structure.envelopes.items()}
    nuisances = [name for name, one in stored.items() if not (one.constant or name in poi_names or name in held)]
    free = [*poi_names, *(name for name in nuisances if stored[name].low < stored[name].high)]
    held |= {name: np.full(size, state) for name, (state, _) in envelopes.items() if name not in held}
    series = Series(model, keys, joint_terms(structures, set(free)))
    _check_twins(structures, held, stored)
    for term in (term for structure in structures for term in structure.channels):
        refuse_sliding_steps(term.pdf, term.observables, set(free))

    names, listed = (*free, *held), [stored[name] for name in free]
    ranges, held_values = np.array([(one.low, one.high) for one in listed]), np.stack(list(held.values()), axis=1)
    null = np.array([hypothesis.null.get(name, 0.0) for name in poi_names], float)
    parameters = Parameters(
        names=names,
        pois=pois,
        ranges=ranges,
        scale=np.array([_first_scale(one) for one in listed]),
        start=np.r_[np.clip([one.value for one in listed], *ranges.T), held_values[size // 2]],
        statistic=ProfileRatio(np.arange(len(pois)), null, ranges[: len(pois), 0], ranges[: len(pois), 1], Sides.TWO),
        points=points,
        held=held_values.astype(float),
        penalties={names.index(name): penalties for name, (_, penalties) in envelopes.items()},
        envelopes=tuple(names.index(name) for name in envelopes if name not in given),
    )
    return RooFitEvaluator(series, parameters, hypothesis.integrated)
