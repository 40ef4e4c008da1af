"""What `inspect` returns, and its text."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

from roosig.basics.errors import listing
from roosig.model.points import as_text

Entry = dict[str, Any]

# The text lists at most so many workspaces of a series, names in a constraint, and lines in a section.
SERIES_LISTED, NAMES_LISTED, SECTION_LINES = 40, 4, 13


@dataclass(frozen=True, repr=False)
class Inspection:
    """``obstacles`` are the messages that a run would stop with."""

    source: str
    workspace: str
    series: list[list[float | str]]
    model_configs: list[str]
    top_pdfs: list[str]
    datasets: list[Entry]
    snapshots: list[str]
    pdf: str | None = None
    data: str | None = None
    channels: list[Entry] = field(default_factory=list)
    pois: list[Entry] = field(default_factory=list)
    scannable: list[Entry] = field(default_factory=list)
    floating: list[Entry] = field(default_factory=list)
    constraints: list[Entry] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    obstacles: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def _sections(self) -> Iterator[tuple[str, list[str]]]:
        def chosen(name: str, used: str | None) -> str:
            return name + " (used)" * (name == used)

        def size(entry: Entry) -> str:
            return "" if entry["events"] is None else f": {entry['entries']} entries, {entry['events']:g} events"

        def parameter(entry: Entry) -> str:
            low, high = (
                f"{entry[end]:g}" if entry[end] is not None else sign + "inf"
                for end, sign in (("low", "-"), ("high", ""))
            )
            return f"{entry['name']} = {entry['value']:g}" + f" in [{low}, {high}]" * (low != "-inf" or high != "inf")

        keys = ("/".join(map(as_text, key)) for key in self.series)
        yield "series", [listing(keys, SERIES_LISTED)] * bool(self.series)
        yield "ModelConfigs", [listing(self.model_configs)]
        yield "pdfs", [listing(chosen(name, self.pdf) for name in dict.fromkeys([self.pdf, *self.top_pdfs]) if name)]
        yield (
            "datasets",
            [chosen(d["name"], self.data) + size(d) for d in self.datasets],
        )
        yield "snapshots", [listing(self.snapshots)] * bool(self.snapshots)
        yield (
            "channels",
            [
                f"{c['name']}: {c['kind']} in {', '.join(c['observables'])}, "
                + f"{c['bins']} bins, " * bool(c["bins"])
                + f"{c['events']:g} events"
                + ", extended" * c["extended"]
                for c in self.channels
            ],
        )
        yield "POIs", list(map(parameter, self.pois))
        yield "can be scanned", list(map(parameter, self.scannable))
        yield "floating", list(map(parameter, self.floating))
        yield (
            "constraints",
            [
                f"{c['name']}: {c['class']} on {listing(c['parameters'], NAMES_LISTED)}, "
                f"draws {listing(c['global_observables'], NAMES_LISTED)}"
                for c in self.constraints
            ],
        )
        yield "notes", self.notes
        yield "in the way", self.obstacles or ["nothing"]

    def __repr__(self) -> str:
        lines = [f"Workspace {self.workspace} in {self.source}"]
        for label, entries in self._sections():
            shown, kept = entries, SECTION_LINES - 1
            if len(entries) > SECTION_LINES:
                shown = [*entries[:kept], f"and {len(entries) - kept} more (--json lists all)"]
            lines += [f"  {'' if place else label:<15} {entry}" for place, entry in enumerate(shown)]
        return "\n".join(lines)
