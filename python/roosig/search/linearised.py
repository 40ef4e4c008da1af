"""The covariance of signed Z from a model: by derivatives, or by Asimov refits.

The refits are the method of Ananiev and Read, arXiv:2206.12328.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from roosig.basics.arrays import Array, chunks
from roosig.basics.errors import InputError
from roosig.fitting.fitter import Fitter
from roosig.search.expansions import ALONG, NUISANCES, Expansions
from roosig.search.nulls import Nulls, find_nulls
from roosig.search.scan import ScanFit
from roosig.stats.covariance import Covariance
from roosig.stats.grid import Grid

# The signal's slope is taken at these shares of its standard deviation, and must be the same to within the last.
SLOPE_STEPS, SAME_SLOPE = np.array([1e-2, 1e-4]), 0.2
# The relative rounding error of a rate.
ROUNDING = 1e-13

# These set the accuracy of the covariance, so looser ones could bias p.
# A signal whose standard deviation is so many times its usual one has vanished. A node of less variance is empty.
NO_SIGNAL, LEAST_VARIANCE = 1e7, 1e-12
# A node is fluctuated by at most this share of its content, so that Z stays linear in it.
LARGEST_FLUCTUATION = 0.05
# A refit takes at most so many steps, until the q left to gain is below this share of the first step's, plus rounding.
MOST_STEPS, LEFT_SHARE, LEFT_Q = 8, 1e-3, 1e-12
# Rounding hides a smaller q than this.
LEAST_Q = 1e-7
# Elements of one task, and of its work arrays for each term. These only cost time.
TASK_ELEMENTS, CHUNK_PER_TERM = 4e6, 6e4


def field_obstacle(observed: ScanFit) -> str | None:
    """Why signed Z is no Gaussian field, however large the counts; None if it is one."""
    likelihood, parameters = observed.likelihood, observed.likelihood.parameters
    if len(parameters.strengths) > 1 or len(parameters.shapes):
        return "a Gaussian field needs one POI and no floating signal shape. Use --method toys, --set or --scan."
    (column,), null = parameters.strengths, parameters.at_points(observed.ensemble, np.array([observed.best_index]))
    steps = SLOPE_STEPS * parameters.scale[column] * (1 if parameters.statistic.freedom[0][0] else -1)
    points = np.repeat(null, 1 + len(steps), axis=0)
    points[1:, column] += steps
    expected = likelihood.expected(likelihood.rates(points))
    wide, narrow = (expected[1:] - expected[0]) / steps[:, None]
    rounding = ROUNDING * np.abs(expected[0]).sum() / abs(steps[1])
    if np.abs(wide - narrow).sum() > SAME_SLOPE * np.abs(wide).sum() + rounding:
        name = parameters.names[column]
        return (
            f"a Gaussian field needs rates that are linear in {name} next to the null, and these are not, "
            f"as with a term in sqrt({name}) or only {name}². Use --method toys."
        )
    return None


@dataclass(frozen=True, eq=False)
class Linearised:
    """The likelihood expanded about the null at every signal point, with a POI that may be negative."""

    fitter: Fitter
    nulls: Nulls
    null: Expansions
    signal: Expansions
    variance: Array

    @classmethod
    def of(cls, observed: ScanFit) -> "Linearised":
        if obstacle := field_obstacle(observed):
            raise InputError(obstacle)
        likelihood = observed.likelihood.centred(observed.ensemble)
        likelihood = likelihood.with_statistic(likelihood.parameters.statistic.unbounded())
        parameters, ensemble = likelihood.parameters, observed.ensemble
        nulls = find_nulls(likelihood, ensemble)
        points = parameters.at_points(ensemble, np.arange(len(parameters.points)))
        direction = np.zeros_like(points)
        direction[:, parameters.strengths] = parameters.scale[parameters.strengths]
        # Where the signal vanishes, its slope is rounding noise that would pass for a search of its own.
        signal = Expansions(likelihood, ensemble, points, direction, NO_SIGNAL)
        return cls(
            observed.fitter.of(likelihood),
            nulls,
            Expansions(likelihood, ensemble, nulls.points),
            signal,
            likelihood.variance(likelihood.rates(ensemble[None]))[0],
        )

    @cached_property
    def _signal_slopes(self) -> Array:
        """Those of the signal's whitened score in the data, as ``[signal point, node]``."""
        return self.signal.matrix.slopes(slice(ALONG, None))[:, 0]

    def covariance(self, grid: Grid) -> Covariance:
        """The cosines between whitened signal slopes, less what the nuisance parameters can absorb."""
        return Covariance.from_sources(grid, self._signal_slopes * np.sqrt(self.variance), "linear")

    def counts_under_signal(self) -> Array:
        """At each signal point, the mean of a single Poisson count that is as skewed as the signal's score."""
        is_poisson = self.fitter.likelihood.is_poisson
        skewness = self._signal_slopes.astype(float) ** 3 @ (self.variance * is_poisson)
        return np.asarray(skewness**-2.0)

    def recover(self, task: Any, call: Callable[[Any], Any]) -> Any:
        """Called in the place of a task that has crashed its worker."""
        raise InputError("ROOT crashes in a fit for the covariance. Try --covariance linear.")


class AsimovRefits:
    """A task is a slice of the signal points. It fits the Asimov data there with each node fluctuated in turn."""

    def __init__(self, linear: Linearised) -> None:
        self.linear, self.recover = linear, linear.recover
        likelihood = linear.fitter.likelihood
        # Few events are fluctuated by less than one sigma, which would not be linear; Z is scaled back.
        self.sources = np.flatnonzero(linear.variance > LEAST_VARIANCE)
        self.sigma = np.sqrt(linear.variance[self.sources])
        self.step = np.minimum(self.sigma, LARGEST_FLUCTUATION * self.sigma**2)
        self.tasks = list(chunks(len(linear.signal.points), len(self.sources) * likelihood.size, TASK_ELEMENTS))

    def _deviance(self, expansions: Expansions, which: Array) -> tuple[Array, Array]:
        """Return the deviance after the fit as ``[point, source]``, and the signal's score in the first step."""
        likelihood, count = self.linear.fitter.likelihood, len(self.sources)
        deviance, first = np.empty((2, len(which), count))
        for rows in chunks(len(which), count * likelihood.size, CHUNK_PER_TERM * len(likelihood.terms)):
            # Each source has a dataset of every node, so all of one point's may not fit in memory.
            for moved in chunks(count, likelihood.size):
                deviance[rows, moved], first[rows, moved] = self._refit(expansions, which[rows], moved)
        return deviance, first

    def _refit(self, expansions: Expansions, which: Array, moved: slice) -> tuple[Array, Array]:
        likelihood, sources, shift = self.linear.fitter.likelihood, self.sources[moved], self.step[moved]
        project, whiten = (
            expansions.matrix.slopes(slice(None), which).transpose(0, 2, 1).astype(float),
            expansions.whiten[which],
        )
        data = np.repeat(likelihood.expected(likelihood.rates(expansions.points[which]))[:, None], len(shift), axis=1)
        data[:, np.arange(len(shift)), sources] += shift
        points = np.repeat(expansions.points[which][:, None], len(shift), axis=1)
        score = project[:, sources] * shift[:, None]
        first, gain = score[..., ALONG], (score**2).sum(axis=2)
        for _ in range(MOST_STEPS):
            # So near the null, its slopes serve every step.
            step = score @ whiten
            points[..., expansions.columns] += step[..., NUISANCES]
            points += step[..., ALONG, None] * expansions.directions[which][:, None]
            rates = likelihood.rates(points.reshape(-1, points.shape[-1]))
            expected = likelihood.expected(rates)
            expected[~rates.valid] = np.nan
            score = (data - expected.reshape(data.shape)) @ project
            left = (score**2).sum(axis=2)
            if not np.any(left > LEFT_SHARE * gain + LEFT_Q):
                break
        deviance = likelihood.deviances(data.reshape(expected.shape), expected).sum(axis=1)
        return deviance.reshape(left.shape) - left, first

    def run(self, task: slice) -> Array:
        """Return ``[signal point, source]``: the signed Z that one sigma of each node causes."""
        grid = np.arange(task.start, task.stop)
        nulls, place = np.unique(self.linear.nulls.index[grid], return_inverse=True)
        deviance, linear_z = self._deviance(self.linear.signal, grid)
        q = self._deviance(self.linear.null, nulls)[0][place] - deviance
        # Rounding hides a tiny q, and a negative rate ends a fit; the first step is right in both cases.
        z = np.where((linear_z**2 > LEAST_Q) & (q > 0), np.copysign(np.sqrt(np.abs(q)), linear_z), linear_z)
        return np.asarray(z * self.sigma / self.step)
