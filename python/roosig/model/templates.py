"""A HistFactory channel as numbers: a sum of samples, each a product of responses to single parameters.

    rate = Σ_samples scale · max(nominal + Σ_j shift_j(θ_j), floor) · Π_j norm_j(θ_j) · Π plain parameters

The interpolations are those of Cranmer et al., CERN-OPEN-2012-016. An evaluator offers a channel in this form only
where it has found RooFit to give the same values.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from roosig.basics.arrays import Array

# The coefficients of 1, θ², θ⁴ and θ⁶ by which each interpolation of a shape rounds off |θ| between -1 and 1.
ROUNDINGS = {"polynomial": (0, 15 / 8, -10 / 8, 3 / 8), "linear": None, "parabolic": (0, 1, 0, 0)}
# A normalisation is exponential beyond ±1. Within, it is so too, or a polynomial of this degree that joins on smoothly.
NORM_FORMS, DEGREE = ("polynomial", "exponential"), 6


def even_part(form: str, theta: Array, order: int = 0) -> Array:
    """The e(θ) of a shift (up - down) θ / 2 + (up + down) e(θ) / 2, or its derivative of that order.

    >>> even_part("polynomial", np.array([-2.0, 0.0, 1.0])).tolist()
    [2.0, 0.0, 1.0]
    """
    if not (rounding := ROUNDINGS[form]):
        return np.asarray(np.abs(theta) if order == 0 else np.sign(theta) * (order == 1))
    (_, a, b, c), inner = rounding, np.clip(theta, -1, 1)
    square = inner * inner
    if order == 2:
        return np.asarray((2 * a + square * (12 * b + 30 * c * square)) * (square < 1))
    if order == 1:
        return np.asarray(inner * (2 * a + square * (4 * b + 6 * c * square)))
    return np.asarray(square * (a + square * (b + c * square)) + (2 * a + 4 * b + 6 * c) * np.abs(theta - inner))


def joining_polynomial(log_up: Array, log_down: Array) -> Array:
    """Return ``[..., power]``: what is 1 at θ = 0, and meets up^θ at 1 and down^-θ at -1 in two derivatives."""
    powers = np.arange(DEGREE + 1.0)
    falling = np.array([np.ones(DEGREE + 1), powers, powers * (powers - 1)])
    conditions = np.r_[[powers == 0], falling, falling * (-1) ** powers]
    ends = [np.exp(log) * log**order for log in (log_up, log_down) for order in range(3)]
    return np.asarray(np.stack([np.ones_like(log_up), *ends], axis=-1) @ np.linalg.inv(conditions).T)


@dataclass(frozen=True, eq=False)
class SampleTable:
    """One sample. Parameters are given by their columns.

    Attributes:
        scale: ``[bin]``, the factors without a floating parameter.
        nominal: ``[bin]``.
        floor: 0 if a shape that turns negative is clipped, and otherwise -inf.
        shifts: ``[(up, down), bin]``, the change of the nominal values at θ = ±1.
        norms: The logs of the factor at θ = ±1.
        plain: ``[factor, bin]``, the parameter that multiplies each bin, or -1.
    """

    scale: Array
    nominal: Array
    floor: float = -np.inf
    shifts: Mapping[int, Array] = field(default_factory=dict)
    norms: Mapping[int, Array] = field(default_factory=dict)
    plain: Sequence[Array] = ()

    @cached_property
    def content(self) -> bytes:
        """Equal for equal samples."""
        pieces: list[Any] = [self.scale, self.nominal, [self.floor], *self.plain]
        for responses in (self.shifts, self.norms):
            pieces += [list(responses), *(values.ravel() for values in responses.values())]
        return bytes(np.concatenate(pieces).tobytes())


@dataclass(frozen=True, eq=False)
class Templates:
    """A channel's ``samples[signal point][sample]``, and the forms of their shifts and norms."""

    samples: Sequence[Sequence[SampleTable]]
    forms: tuple[str, str]


@dataclass(frozen=True, eq=False)
class SimpleConstraint:
    """A Gaussian or Poisson measurement whose mean is ``intercept + slope * θ``, for the parameter in one ``column``.

    The arrays have a value for each signal point. A Poisson has no ``sigma``.
    """

    column: int
    intercept: Array
    slope: Array
    measured: Array
    sigma: Array | None

    def at_first_point(self) -> "SimpleConstraint":
        sigma = None if self.sigma is None else self.sigma[:1]
        return SimpleConstraint(self.column, self.intercept[:1], self.slope[:1], self.measured[:1], sigma)

    @property
    def varies(self) -> bool:
        """Whether it differs between signal points."""
        arrays = self.intercept, self.slope, self.measured, self.sigma
        return any(np.ptp(values) > 0 for values in arrays if values is not None)
