"""What a pyhf workspace means: its samples as numbers, and its parameters with their bounds and constraints."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from roosig.basics.arrays import Array
from roosig.basics.errors import InputError, not_found
from roosig.roofit.pyhf_json import Spec

# The format's defaults for each kind of parameter, and so the settings that a measurement may give it. None has no
# default here: it follows from the samples, or for lumi must be given. histosys and normsys share a kind.
GAMMA = {"inits": 1.0, "bounds": (1e-10, 10.0)}
DEFAULTS: dict[str, dict[str, Any]] = {
    "alpha": {"inits": 0.0, "bounds": (-5.0, 5.0), "auxdata": 0.0},
    "normfactor": {"inits": 1.0, "bounds": (0.0, 10.0)},
    "shapefactor": {"inits": 1.0, "bounds": (0.0, 10.0)},
    "lumi": dict.fromkeys(("inits", "bounds", "auxdata", "sigmas")),
    "staterror": GAMMA | {"auxdata": 1.0, "sigmas": None},
    "shapesys": GAMMA | {"auxdata": None, "factors": None},
}


class Component(NamedTuple):
    """One real parameter of a modifier: the only one, or that of a bin. A shapefactor's are common to all channels."""

    name: str
    channel: str = ""
    bin: int = -1


class Setting(NamedTuple):
    """A component's settings. ``width`` is a Gaussian's sigma, or for a shapesys the Poisson mean at a gamma of 1."""

    kind: str
    init: float
    bounds: tuple[float, float]
    fixed: bool
    measured: float | None
    width: float | None


@dataclass(frozen=True, eq=False)
class Sample:
    """A sample without the systematics that change nothing.

    Attributes:
        shifts: ``[(low, high), bin]`` for each histosys.
        norms: ``(low, high)`` for each normsys.
        factors: The type of each other modifier, which multiplies the sample by its parameters.
        errors: The uncertainties of each staterror and shapesys.
        kinds: Of the parameter of every modifier, even one that changes nothing.
        is_clipped: Whether it has a histosys, with which ROOT keeps a sample from going negative.
    """

    nominal: Array
    shifts: dict[str, Array]
    norms: dict[str, Array]
    factors: dict[str, str]
    errors: dict[str, Array]
    kinds: dict[str, str]
    is_clipped: bool


@dataclass(frozen=True, eq=False)
class PyhfModel:
    """One measurement of one workspace. ``label`` is what messages call it. A blind channel has no observations."""

    label: str
    channels: dict[str, list[Sample]]
    observations: dict[str, Array]
    settings: dict[Component, Setting]
    poi: str

    @property
    def bins(self) -> dict[str, int]:
        return {channel: len(samples[0].nominal) for channel, samples in self.channels.items()}


def components(name: str, kind: str, channel: str, bins: int) -> list[Component]:
    """The parameter by which a modifier multiplies each bin of a channel."""
    if kind in ("normfactor", "lumi"):
        return [Component(name)] * bins
    return [Component(name, "" if kind == "shapefactor" else channel, place) for place in range(bins)]


def _named(entries: Iterable[Spec], what: str, where: str) -> dict[str, Spec]:
    found: dict[str, Spec] = {}
    for entry in entries:
        if entry["name"] in found:
            raise InputError(f"{where} has two {what} named {entry['name']!r}.")
        found[entry["name"]] = entry
    return found


def _numbers(values: list[float], count: int, what: str) -> Array:
    if len(values) != count:
        raise InputError(f"{what} has {len(values)} value(s), where {count} are needed.")
    try:
        if np.isfinite(numbers := np.array(values, float)).all():
            return numbers
    except OverflowError:
        pass
    raise InputError(f"{what} has a value that is not a finite number.")


def _kind(known: dict[str, str], name: str, kind: str, where: str) -> None:
    if known.setdefault(name, kind) != kind:
        raise InputError(f"in {where}, modifiers named {name!r} have types that cannot share a parameter.")


def _sample(spec: Spec, bins: int, where: str) -> Sample:
    # As in pyhf, the last counts of several modifiers that have one type and name.
    modifiers = {(modifier["type"], modifier["name"]): modifier["data"] for modifier in spec["modifiers"]}
    is_clipped, nominal = any(kind == "histosys" for kind, _ in modifiers), _numbers(spec["data"], bins, where)
    sample = Sample(nominal, {}, {}, {}, {}, {}, is_clipped)
    for (kind, name), data in modifiers.items():
        if not name:
            raise InputError(f"a {kind} of {where} has no name.")
        _kind(sample.kinds, name, "alpha" if kind in ("histosys", "normsys") else kind, where)
        what = f"the {kind} {name} of {where}"
        if kind == "histosys":
            if not data["lo_data"] == data["hi_data"] == spec["data"]:
                sample.shifts[name] = np.array([_numbers(data[end], bins, what) for end in ("lo_data", "hi_data")])
        elif kind == "normsys":
            if min(data["lo"], data["hi"]) <= 0:
                raise InputError(f"{what} must be positive, since it is interpolated in its logarithm.")
            if not data["lo"] == data["hi"] == 1:
                sample.norms[name] = _numbers([data["lo"], data["hi"]], 2, what)
        else:
            sample.factors[name] = kind
            if data is not None:
                sample.errors[name] = _numbers(data, bins, what)
    return sample


def _widths(name: str, kind: str, samples: list[Sample]) -> Array:
    """The width of a staterror or shapesys in each bin of a channel; 0 where the samples give it none."""
    total = np.sum([sample.nominal for sample in samples], axis=0)
    variance = np.sum([sample.errors[name] ** 2 for sample in samples], axis=0)
    is_valid = (total > 0) & (variance > 0) & (kind == "staterror" or samples[0].errors[name] > 0)
    widths = np.zeros(len(total))
    counts = total[is_valid] ** 2 / variance[is_valid]
    widths[is_valid] = counts if kind == "shapesys" else counts**-0.5
    return widths


def _parts(name: str, kind: str, users: Mapping[str, list[Sample]], where: str) -> dict[Component, float]:
    """A parameter's components in pyhf's order, each with its width. ``users`` has its samples in each channel."""
    if kind in ("alpha", "normfactor", "lumi"):
        return {Component(name): 1.0}
    sizes = {channel: len(users[channel][0].nominal) for channel in sorted(users)}
    if kind == "shapesys" and sum(map(len, users.values())) > 1:
        raise InputError(f"in {where}, several samples have the shapesys {name}, which cannot be shared.")
    if kind == "shapefactor" and len(set(sizes.values())) > 1:
        raise InputError(f"in {where}, channels with different numbers of bins share the shapefactor {name}.")
    parts: dict[Component, float] = {}
    for channel, bins in sizes.items():
        widths = np.ones(bins) if kind == "shapefactor" else _widths(name, kind, users[channel])
        parts |= zip(components(name, kind, channel, bins), widths.tolist(), strict=True)
    return parts


def _settings(kind: str, widths: list[float], given: Spec, what: str) -> list[Setting]:
    """Each component's defaults, under what the measurement gives. One without a width is fixed, as in pyhf."""
    for key in given.keys() - DEFAULTS[kind].keys() - {"name", "fixed"}:
        raise InputError(f"{what} takes no {key}.")
    values: dict[str, list[Any]] = {}
    for key, default in DEFAULTS[kind].items():
        if key == "bounds" and key in given:
            if len(given[key]) != len(widths) or not all(len(pair) == 2 and pair[0] <= pair[1] for pair in given[key]):
                raise InputError(f"{what} needs {len(widths)} pair(s) of bounds, each with the lower one first.")
            values[key] = [(float(low), float(high)) for low, high in given[key]]
        elif key in given:
            values[key] = _numbers(given[key], len(widths), f"{key} of {what}").tolist()
        elif kind == "lumi":
            raise InputError(f"{what} needs {key} in the measurement.")
        else:
            values[key] = [(width or 1.0) if default is None else default for width in widths]
    absent = [None] * len(widths)
    spread = values.get("sigmas") or values.get("factors") or ([1.0] if kind == "alpha" else absent)
    fixed = [given.get("fixed", not width) for width in widths]
    rows = zip(values["inits"], values["bounds"], fixed, values.get("auxdata", absent), spread, strict=True)
    settings = [Setting(kind, *row) for row in rows]
    if kind == "shapesys" and min(values["auxdata"]) < 0:
        raise InputError(f"{what} has negative auxdata, which no count can have.")
    if any(one.width is not None and one.width <= 0 and not one.fixed for one in settings):
        raise InputError(f"{what} floats, so its sigmas or factors must be positive.")
    return settings


def _measurement(spec: Spec, name: str | None, where: str) -> Spec:
    known = _named(spec["measurements"], "measurements", where)
    if name is not None and name not in known:
        raise not_found("measurement", name, known, where)
    return dict(known[next(iter(known)) if name is None else name]["config"])


def read_model(spec: Spec, measurement: str | None, label: str, known: dict[int, tuple[Spec, Sample]]) -> PyhfModel:
    """Read a valid workspace. ``known`` keeps the samples that it may share with others, by the id of their JSON."""
    config, observed = (
        _measurement(spec, measurement, label),
        _named(spec.get("observations", []), "observations", label),
    )
    channels, observations, kinds = dict[str, list[Sample]](), dict[str, Array](), dict[str, str]()
    users: dict[str, dict[str, list[Sample]]] = {}
    for channel, entry in _named(spec["channels"], "channels", label).items():
        where, bins = f"channel {channel} of {label}", len(entry["samples"][0]["data"])
        if channel in observed:
            observations[channel] = _numbers(observed[channel]["data"], bins, f"the observation of {where}")
        channels[channel] = []
        for name, own in _named(entry["samples"], "samples", where).items():
            if id(own) not in known or len(own["data"]) != bins:
                known[id(own)] = own, _sample(own, bins, f"sample {name} in {where}")
            channels[channel].append(sample := known[id(own)][1])
            for modifier, kind in sample.kinds.items() - kinds.items():
                _kind(kinds, modifier, kind, label)
            for modifier in sample.factors:
                users.setdefault(modifier, {}).setdefault(channel, []).append(sample)
    given = _named(config["parameters"], "parameters", f"the measurement of {label}")
    settings: dict[Component, Setting] = {}
    for name, kind in sorted(kinds.items()):
        parts = _parts(name, kind, users.get(name, {}), label)
        found = _settings(kind, list(parts.values()), given.get(name, {}), f"the parameter {name} of {label}")
        settings |= dict(zip(parts, found, strict=True))
    return PyhfModel(label, channels, observations, settings, config["poi"])


def component_names(models: Iterable[PyhfModel]) -> dict[Component, str]:
    """The names that pyhf gives: the modifier's, and for a bin's parameter also its place, as in ``stat[2]``."""
    names, counts = {}, Counter[str]()
    for part in sorted({part for model in models for part in model.settings}):
        names[part] = part.name if part.bin < 0 else f"{part.name}[{counts[part.name]}]"
        counts[part.name] += 1
    return names


def check_shared(models: list[PyhfModel]) -> None:
    """Signal points must be hypotheses about the same data, in the same parameters."""
    first, owners = models[0], dict[Component, PyhfModel]()
    for model in models:
        where = f"{first.label} and {model.label}"
        if model.poi != first.poi:
            raise InputError(f"{where} have different POIs.")
        if first.bins != model.bins:
            raise InputError(f"{where} differ in their channels or bins, which all signal points must share.")
        for channel in first.observations.keys() | model.observations.keys():
            if not np.array_equal(first.observations.get(channel, []), model.observations.get(channel, [])):
                raise InputError(
                    f"{where} differ in the observations of channel {channel}, which all signal points must share."
                )
        for part, own in model.settings.items():
            other = owners.setdefault(part, model).settings[part]
            differences = {"type": own.kind != other.kind, "bounds": own.bounds != other.bounds}
            # A factor that only some patches fix becomes a number in those.
            is_factor = own.kind != "alpha" and part.name != model.poi
            differences["fixed value"] = not is_factor and (own.fixed and [own.init]) != (other.fixed and [other.init])
            for what in filter(differences.get, differences):
                raise InputError(
                    f"{owners[part].label} and {model.label} differ in the {what} of {part.name}, "
                    "which all signal points must share."
                )
