"""From pyhf files and patches to the models of a run, reading what they share only once."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from roosig.basics.errors import InputError, listing
from roosig.roofit.adjustments import matching
from roosig.roofit.choices import NoData, Options
from roosig.roofit.files import FileContent
from roosig.roofit.pyhf_json import Patched, Spec, Validator, is_pyhf, patched
from roosig.roofit.pyhf_model import PyhfModel, Sample, check_shared, component_names, read_model

CLIPPING = "A histosys cannot make a sample negative, as in ROOT and with pyhf's clip_sample_data=0."


@dataclass(frozen=True, eq=False)
class PyhfSource:
    """A measurement at one or more signal points, as plain numbers, from which workers can build it without pyhf."""

    label: str
    models: list[PyhfModel]
    notes: tuple[str, ...]

    @classmethod
    def joining(cls, sources: list["PyhfSource"], label: str) -> "PyhfSource":
        check_shared(models := [model for source in sources for model in source.models])
        return cls(label, models, tuple(dict.fromkeys(note for source in sources for note in source.notes)))

    def check(self, options: Options) -> None:
        """Refuse a model without its measurement's POI, lest another parameter be taken for it, or without data."""
        first = self.models[0]
        if not options.poi and not any(part.name == first.poi for model in self.models for part in model.settings):
            raise InputError(
                f"no sample of {self.label} has the POI {first.poi!r}. "
                "Add a signal with --patchset, or choose with --poi."
            )
        blind = [channel for channel in first.channels if channel not in first.observations]
        if blind and not (options.stand_in or options.data_file):
            raise NoData(f"{self.label} has no observations for {listing(blind)}. Add them, or use --prefit.")

    def refuse_changing(self, patterns: Iterable[str]) -> None:
        """A factor that the points fix differently is a number at some of them, which no option would reach."""
        states: dict[str, set[float | None]] = {}
        names = component_names(self.models)
        for part, own in (entry for model in self.models for entry in model.settings.items()):
            # The others are fixed in a bin that has no uncertainty, where they do not apply.
            if own.kind not in ("staterror", "shapesys"):
                states.setdefault(names[part], set()).add(own.init if own.fixed else None)
        uneven = [name for name, found in states.items() if len(found) > 1]
        for name in (name for text in patterns for found in matching(text, uneven).values() for name in found):
            raise InputError(
                f"the points of {self.label} do not fix {name} alike, so it can be changed only at one point at a time."
            )


class PyhfReader:
    """Reads the sources of one model. Equal samples become one object, which tells what signal points share."""

    def __init__(self, measurement: str | None) -> None:
        self._measurement, self._validator = measurement, Validator()
        self._backgrounds: dict[Path | FileContent, tuple[Spec, str]] = {}
        self._first: dict[tuple[str, str], Spec] = {}
        self._samples: dict[int, tuple[Spec, Sample]] = {}

    def _checked(self, spec: Spec, label: str) -> Spec:
        """The workspace if it is valid, with the first sample that was read in the place of each equal one."""
        self._validator.check(spec, label)

        def shared(channel: Spec, sample: Spec) -> Spec:
            first = self._first.setdefault((channel["name"], sample["name"]), sample)
            return first if first is sample or first == sample else sample

        channels = [own | {"samples": [shared(own, sample) for sample in own["samples"]]} for own in spec["channels"]]
        return spec | {"channels": channels}

    def _background(self, source: Patched) -> tuple[Spec, str]:
        if (file := source.background) not in self._backgrounds:
            stored = FileContent.read(file) if isinstance(file, Path) else file
            if stored.is_root or not is_pyhf(spec := stored.json("pyhf workspace")):
                raise InputError(f"--patchset and --patch need a pyhf workspace, and {stored.label} is none.")
            checked = self._checked(spec, stored.label)
            if source.patchset:
                source.patchset.verify(spec, stored.label)
            self._backgrounds[file] = checked, stored.label
        return self._backgrounds[file]

    def read(self, source: Any) -> PyhfSource | None:
        """Return None for a source that is not pyhf's."""
        if isinstance(source, Patched):
            spec, label = self._background(source)
            spec = patched(spec, source.operations, label := f"{label} with the patch {source.name}")
        elif isinstance(source, FileContent) and not source.is_root and is_pyhf(spec := source.json()):
            label = source.label
        else:
            return None
        model, notes = read_model(self._checked(spec, label), self._measurement, label, self._samples), []
        if len(names := [entry["name"] for entry in spec["measurements"]]) > 1 and self._measurement is None:
            notes.append(f"Chose the first measurement, {names[0]}, among {listing(names, 6)} (--measurement).")
        if any(sample.is_clipped for samples in model.channels.values() for sample in samples):
            notes.append(CLIPPING)
        return PyhfSource(label, [model], tuple(notes))
