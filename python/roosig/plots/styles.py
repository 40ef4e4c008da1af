"""The experiments' styles and labels, from mplhep. It takes a second to load, so that is done only when it is used."""

from dataclasses import dataclass
from typing import Any

from matplotlib.axes import Axes

from roosig.basics import inputs
from roosig.basics.errors import InputError
from roosig.plots.looks import font_size, text

# For each experiment, the name of its style in mplhep.
STYLES = {"ATLAS": "ATLAS", "CMS": "CMS", "LHCb": "LHCb2", "ALICE": "ALICE", "DUNE": "DUNE"}
# mplhep's numbers for the place of a label: above the frame, and for the experiments that have it inside.
ABOVE, INSIDE = 0, {"ATLAS": 4, "LHCb": 1, "ALICE": 1}
# The height of a label inside the frame with its margins, in units of the font's size.
LABEL_LINES = {4: 4.2, 1: 2.9}
# The inches of a panel without a style, and the points of the axis labels for each inch of width with one.
PANEL, POINTS_PER_INCH = (5.6, 4.2), 2.35


def _positive(given: Any, what: str) -> float | None:
    if given is not None and (given := inputs.number(given, what)) <= 0:
        raise InputError(f"{what} must be above 0, not {given:g}.")
    return None if given is None else float(given)


@dataclass(frozen=True)
class Style:
    """An experiment, or None, and what its label says."""

    experiment: str | None
    label: str
    energy: float | None
    lumi: float | None

    @classmethod
    def of(cls, style: str | None, label: str | None, energy: float | None, lumi: float | None) -> "Style":
        if style is not None:
            style = {name.lower(): name for name in STYLES}.get(str(style).lower(), style)
            inputs.one_of(style, list(STYLES), "--style")
        if not isinstance(label, str | None):
            raise InputError(f"--label is a text such as 'Preliminary', not {label!r}.")
        return cls(style, label or "", _positive(energy, "--energy"), _positive(lumi, "--lumi"))

    @property
    def settings(self) -> Any:
        """Matplotlib's rcParams, but for the style's own ways to lay out a figure."""
        if self.experiment is None:
            return {}
        import mplhep

        return getattr(mplhep.style, STYLES[self.experiment]) | {"figure.autolayout": False, "savefig.bbox": None}

    @property
    def panel(self) -> tuple[float, float]:
        """The inches of one panel, with the settings in force."""
        if self.experiment is None:
            return PANEL
        width = font_size("axes.labelsize") / POINTS_PER_INCH
        return width, width * PANEL[1] / PANEL[0]

    def top_share(self, ax: Axes) -> float:
        """The share of the height that the label takes inside the frame."""
        lines = LABEL_LINES.get(INSIDE.get(self.experiment or "", ABOVE), 0)
        return lines * font_size("axes.labelsize") / 72 * ax.figure.dpi / ax.bbox.height

    @property
    def has_label(self) -> bool:
        return bool(self.experiment or self.label or self.energy or self.lumi)

    def _conditions(self) -> str:
        """Only what the user has given: mplhep would assume an energy."""
        energy = f"{self.energy:g} TeV" if self.energy else ""
        lumi = f"{self.lumi:g} fb$^{{-1}}$" if self.lumi else ""
        if self.experiment == "CMS" and energy and lumi:
            return f"{lumi} ({energy})"
        return ", ".join(filter(None, [energy and rf"$\sqrt{{s}}$ = {energy}", lumi]))

    def add_label(self, ax: Axes, is_inside: bool) -> None:
        """mplhep measures the axes, so they must have their final size."""
        if self.experiment is None:
            ax.set_title(text(self.label), loc="left", fontsize="medium", fontweight="bold")
            ax.set_title(self._conditions(), loc="right", fontsize="medium")
            return
        import mplhep

        getattr(mplhep, self.experiment.lower()).label(
            ax=ax,
            llabel=text(self.label),
            rlabel=self._conditions(),
            loc=INSIDE.get(self.experiment, ABOVE) if is_inside else ABOVE,
            fontsize=0.9 * font_size("axes.labelsize"),
        )
