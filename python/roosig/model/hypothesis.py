"""The question, as the user has put it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from roosig.basics import inputs
from roosig.basics.errors import InputError
from roosig.model.points import SignalPoints, coordinate
from roosig.model.statistic import Sides


def fixed_values(given: inputs.Values) -> dict[str, Any]:
    """Read ``--set``: numbers, or the labels of models. Only the model can tell where a label will do."""
    return {
        name: coordinate(value) if isinstance(value, str) else inputs.number(value, f"--set {name}")
        for name, value in inputs.assigned(given, "--set").items()
    }


@dataclass(frozen=True)
class Hypothesis:
    """The signal points, the ``fixed`` parameters, the POIs' ``null`` values, and the conventions.

    Bins are ``integrated`` or taken at their centres. Toys have the constrained parameters as fitted, or ``nominal``.
    """

    points: SignalPoints = field(default_factory=SignalPoints)
    fixed: Mapping[str, Any] = field(default_factory=dict)
    null: Mapping[str, float] = field(default_factory=dict)
    sides: Sides = Sides.ONE
    integrated: bool = True
    nominal: bool = False

    @classmethod
    def of(
        cls,
        points: SignalPoints,
        fixed: inputs.Values,
        null: inputs.Values,
        two_sided: bool,
        uncapped: bool,
        bins: str,
        ensemble: str,
    ) -> "Hypothesis":
        """Check what the user gave. The arguments are those of `roosig.local_significance`."""
        inputs.one_of(bins, ("integrals", "centres"), "--bins")
        inputs.one_of(ensemble, ("fitted", "nominal"), "--ensemble")
        two_sided, uncapped = inputs.flag(two_sided, "two_sided"), inputs.flag(uncapped, "uncapped")
        if two_sided and uncapped:
            raise InputError("give --two-sided or --uncapped, not both: the uncapped statistic is one-sided.")
        sides = Sides.TWO if two_sided else Sides.UNCAPPED if uncapped else Sides.ONE
        fixed, null = fixed_values(fixed), inputs.values(null, "--null")
        return cls(points, fixed, null, sides, bins == "integrals", ensemble == "nominal")

    @property
    def conventions(self) -> dict[str, str]:
        """The conventions in the words of the options."""
        return {
            "bins": "integrals" if self.integrated else "centres",
            "ensemble": "nominal" if self.nominal else "fitted",
        }
