"""The parts of a result, one for each topic. docs/api.md describes the fields."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from roosig.basics.arrays import Array
from roosig.stats import wilks
from roosig.stats.covariance import Covariance
from roosig.stats.crossings import Crossings
from roosig.stats.grid import Grid


@dataclass(frozen=True, eq=False)
class Scan:
    """The observed data at each signal point: q, and the best-fit POIs.

    Toys add the local p, as ``log_p`` with its ``relative_error``, and ``--expected`` the median Z of a signal there.
    """

    grid: Grid
    q: Array
    z: Array
    pois: Mapping[str, Array]
    log_p: Array | None = None
    relative_error: Array | None = None
    z_expected: Array | None = None
    z_expected_error: Array | None = None

    @property
    def p(self) -> Array | None:
        return None if self.log_p is None else np.exp(self.log_p)

    @property
    def p_error(self) -> Array | None:
        return None if self.log_p is None else np.exp(self.log_p) * self.relative_error

    @property
    def p_expected(self) -> Array | None:
        return None if self.z_expected is None else np.exp(wilks.log_tail(self.z_expected))

    @property
    def optional_columns(self) -> dict[str, Array]:
        """Those of the fields after ``pois`` that this scan has."""
        names = "log_p", "relative_error", "z_expected", "z_expected_error"
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The data of one channel along one observable, and the events that the ``null`` and the ``best`` fit expect.

    Unless the channel ``is_binned``, its events have been counted between the ``edges``. A count has no edges, and one
    value in each array. Bins outside the fit range are NaN.
    """

    channel: str
    observable: str
    edges: Array | None
    counts: Array
    null: Array
    best: Array
    is_binned: bool


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PValue:
    """The answer, in logs since p may be too small for a float, and the asymptotic answer beside it."""

    log_p: float = math.nan
    relative_error: float = 0.0
    log_p_asymptotic: float = math.nan

    @property
    def p_value(self) -> float:
        return math.exp(self.log_p)

    @property
    def log10_p(self) -> float:
        return self.log_p / math.log(10)

    @property
    def z(self) -> float:
        return wilks.z_of(self.log_p)

    @property
    def z_error(self) -> float:
        return wilks.z_error(self.log_p, self.relative_error)

    @property
    def p_asymptotic(self) -> float:
        return math.exp(self.log_p_asymptotic)

    @property
    def z_asymptotic(self) -> float:
        return wilks.z_of(self.log_p_asymptotic)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ObservedFits:
    """The statistic, and the fits of the observed data that give its value."""

    q_obs: float
    wilks_weights: tuple[float, ...] = wilks.ONE_SIDED
    two_sided: bool = False
    uncapped: bool = False
    q_centres: float | None = None
    best_point: Mapping[str, float] = field(default_factory=dict)
    best_fit: Mapping[str, float] = field(default_factory=dict)
    null_fit: Mapping[str, float] = field(default_factory=dict)
    pulls: Mapping[str, float] = field(default_factory=dict)
    at_bounds: Mapping[str, float] = field(default_factory=dict)
    pdf_choices: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    scan: Scan | None = None

    @property
    def has_user_statistic(self) -> bool:
        """Whether the statistic is the user's own. Files mark that by having no weights for Wilks' law."""
        return not self.wilks_weights

    @property
    def has_no_excess(self) -> bool:
        """Whether q is at its cap of 0, which every toy reaches."""
        return self.q_obs <= 0 and not self.has_user_statistic and not self.uncapped

    def log_p_wilks(self, q: Array | float) -> Array:
        """The asymptotic local p of the same statistic at ``q``. A user's own statistic has none."""
        if self.has_user_statistic:
            return np.full(np.shape(q), np.nan)
        return wilks.Wilks(self.wilks_weights, self.uncapped).log_p(q)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ToyTotals:
    """What the toys say of their own quality."""

    p_bounds: tuple[float, float] | None = None
    effective_toys: float = 0.0
    largest_weight_share: float | None = None
    comparison: str | None = None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FieldModel:
    """The Gaussian field of a scan."""

    covariance: Covariance | None = None
    crossings: Mapping[str, Crossings] = field(default_factory=dict)
    grid_loss: float | None = None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Provenance:
    """How the result was made, and what tells whether another answers the same question."""

    engine: str | None = None
    seed: int | None = None
    is_complete: bool = True
    notes: tuple[str, ...] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    identity: Mapping[str, Any] = field(default_factory=dict)
    versions: Mapping[str, str] = field(default_factory=dict)
