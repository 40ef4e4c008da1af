"""A significance as plain data. `roosig.io.result.Result` adds its text and its file."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, TypeVar

import numpy as np

from roosig.basics import inputs
from roosig.basics.arrays import Array
from roosig.basics.errors import not_found
from roosig.results.base import BaseRecord, plain
from roosig.results.parts import FieldModel, ObservedFits, PValue, ToyTotals
from roosig.stats import wilks
from roosig.stats.toys import Curve, Toys

# Among the curves of a global result, that of the toys at the best point alone.
LOCAL_CURVE = "local-toys"
# The tables of the toys behind p, and of those behind that curve.
MAIN_TABLE, LOCAL_TABLE = "toys", "local"
# That of the plain toys which several points of a scan share. The settings list those points under the same name.
SHARED_TABLE = "shared"
# The χ² tail recurses once for every two degrees of freedom, so their number is limited.
MAX_DOF = 1000


HEADLINE = (
    "kind method q_obs q_centres p_value p_error log10_p z z_error p_asymptotic z_asymptotic n_toys n_fitted n_failed "
    "p_bounds effective_toys best_fit two_sided uncapped engine seed is_asymptotic is_complete notes "
    "pulls at_bounds pdf_choices largest_weight_share comparison prefit "
).split()
GLOBAL_HEADLINE = ["p_local", "p_local_error", "z_local", "trials_factor", "trials_factor_error", "best_point"]
NUMBERS = (
    "q_obs p_value p_error log10_p z z_error p_asymptotic p_local z_local trials_factor n_toys n_failed effective_toys "
).split()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Record(PValue, ObservedFits, ToyTotals, FieldModel, BaseRecord):
    """All that a result holds, and what follows from more than one of its parts. docs/api.md describes the fields."""

    SIDE_TABLES = (LOCAL_TABLE,)

    curves: Mapping[str, Curve] = field(default_factory=dict)

    @property
    def toys(self) -> Toys | None:
        """Those behind p."""
        return self.tables.get(MAIN_TABLE)

    @property
    def observed_q(self) -> Array:
        return self.scan.q if self.scan and self.kind == "scan" else np.array([self.q_obs])

    @property
    def plan(self) -> Array | None:
        return np.array(self.settings[SHARED_TABLE]) if SHARED_TABLE in self.settings else None

    @property
    def thrown_at(self) -> Mapping[str, float]:
        # Files of format 1 have no ensemble of their own.
        return self.ensemble or self.null_fit

    @property
    def p_error(self) -> float:
        # With no toy in the tail, one toy's worth is all that can be said.
        return 1 / self.n_toys if self.n_toys and self.log_p == -math.inf else self.p_value * self.relative_error

    @property
    def is_only_scan(self) -> bool:
        """Whether the observed scan is the answer: of `roosig.scan`, or of a run that was stopped right after it."""
        return self.scan is not None and (self.kind == "scan" or not (self.is_complete or self.n_toys))

    def _local(self, q: Array | float, method: str) -> tuple[Any, Any]:
        """ln of the local p at the best point and its relative error, by toys if the method is."""
        if self.kind == "scan" and np.ndim(q) == 0:
            return self.log_p, self.relative_error
        if "toys" not in method or (curve := self.curves.get(LOCAL_CURVE)) is None:
            return self.log_p_wilks(q), np.zeros(np.shape(q))
        return np.interp(q, curve.q, curve.log_p), np.interp(q, curve.q, curve.relative_error)

    @property
    def log_p_local(self) -> float:
        return float(self._local(self.q_obs, self.method)[0])

    @property
    def p_local(self) -> float:
        return math.exp(self.log_p_local)

    @property
    def local_relative_error(self) -> float:
        return float(self._local(self.q_obs, self.method)[1])

    @property
    def p_local_error(self) -> float:
        return self.p_local * self.local_relative_error

    @property
    def z_local(self) -> float:
        return wilks.z_of(self.log_p_local)

    @property
    def trials_factor(self) -> float:
        return math.exp(self.log_p - self.log_p_local)

    @property
    def trials_factor_error(self) -> float:
        return self.trials_factor * math.hypot(self.relative_error, self.local_relative_error)

    @property
    def global_curves(self) -> dict[str, Curve]:
        """The curves that answer the result's own question."""
        return {method: curve for method, curve in self.curves.items() if method != LOCAL_CURVE}

    def p_wilks(self, dof: int) -> float:
        """The chi-squared tail at ``q_obs``, as often quoted whatever the bounds.

        Args:
            dof: The degrees of freedom.
        """
        return math.exp(wilks.log_p(self.q_obs, (0.0,) * inputs.whole(dof, "dof", 1, MAX_DOF) + (1.0,)))

    @property
    def curve(self) -> Curve | None:
        """p(q) by the method of this result."""
        return self.curves.get(self.method)

    def trials_curve(self, method: str | None = None) -> tuple[Array, Array, Array]:
        """Return sqrt(q), the trials factor there, and its error.

        Args:
            method: One of ``curves``; by default the result's own.
        """
        if (curve := self.curves.get(method := method or self.method)) is None:
            raise not_found("curve", str(method), self.curves, "this result")
        log_local, local_error = self._local(curve.q, method)
        factor = np.exp(curve.log_p - log_local)
        shown = (curve.q > 0) & (factor > 0) & np.isfinite(factor)
        return np.sqrt(curve.q[shown]), factor[shown], (factor * np.hypot(curve.relative_error, local_error))[shown]

    def to_dict(self) -> dict[str, Any]:
        summary = {name: getattr(self, name) for name in HEADLINE + GLOBAL_HEADLINE * (self.kind != "local")}
        if self.scan and (self.kind == "scan" or not self.is_complete):
            columns = {"points": self.scan.grid.columns, "best_fit": self.scan.pois}
            summary["scan"] = {
                key: {name: values.tolist() for name, values in group.items()} for key, group in columns.items()
            }
            summary["scan"] |= {"q": self.scan.q.tolist(), "z": self.scan.z.tolist()}
            further = "p", "p_error", "z_expected", "z_expected_error", "p_expected"
            summary["scan"] |= {name: values for name in further if (values := getattr(self.scan, name)) is not None}
        if self.covariance:
            summary |= {"covariance": self.covariance.method, "grid_loss": self.grid_loss}
            summary["crossings"] = {name: found.summary(self.q_obs) for name, found in self.crossings.items()}
            if self.covariance.mean is not None and self.covariance.width is not None:
                summary |= {"z_mean": self.covariance.mean.tolist(), "z_width": self.covariance.width.tolist()}
        return dict(plain(summary))

    def numbers(self) -> dict[str, float]:
        numbers = {name: getattr(self, name) for name in NUMBERS}
        best = enumerate(self.best_point.values())
        numbers |= {f"best_{place}": math.nan if isinstance(value, str) else value for place, value in best}
        return numbers | dict(zip(("p_low", "p_high"), self.p_bounds or (math.nan, math.nan), strict=True))

    def trees(self) -> dict[str, dict[str, Array]]:
        trees = {f"curves/{method.replace('-', '_')}": asdict(curve) for method, curve in self.curves.items()}
        if scan := self.scan:
            trees["scan/points"] = {"q": scan.q, "z": scan.z, **scan.optional_columns}
            # Branches are numbered, since a parameter's name need not be a valid branch name.
            for prefix, columns in (("axis", scan.grid.numbered_columns), ("poi", scan.pois)):
                trees["scan/points"] |= {f"{prefix}_{place}": values for place, values in enumerate(columns.values())}
        return trees


AnyRecord = TypeVar("AnyRecord", bound=Record)
