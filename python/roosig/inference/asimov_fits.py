"""The statistic of Asimov datasets, which is its median in large samples (Cowan et al., arXiv:1007.1727)."""

from dataclasses import replace
from typing import Any

import numpy as np

from roosig.basics.arrays import Array, chunks
from roosig.basics.errors import InputError
from roosig.fitting.fitter import Engine
from roosig.likelihood.asimov_data import asimov_batch
from roosig.likelihood.likelihood import Likelihood
from roosig.model.statistic import Sides
from roosig.search.exact import LEAST_Q
from roosig.search.scan import ScanFit

# Where nodes cannot stand in for single events they still integrate a smooth density, once there are up to so many.
MOST_NODES = 200_000


def _q(observed: ScanFit, likelihood: Likelihood, signals: Array) -> Array:
    parameters, quick = likelihood.parameters, observed.survey.search.quick
    fitter = replace(observed.fitter, likelihood=likelihood, engine=Engine.NODES)
    batch, each = asimov_batch(likelihood, signals), np.arange(len(signals))
    # A signal between the points of a scan is fitted at the nearest.
    start, moved = (
        parameters.at_points(signals[0], parameters.nearest_points(signals)),
        [*parameters.free, *parameters.envelopes],
    )
    start[:, moved] = signals[:, moved]
    if parameters.statistic.is_uncapped:
        both_ways = replace(parameters.statistic, sides=Sides.TWO)
        fitter = replace(fitter, likelihood=likelihood.with_statistic(both_ways))
    best = fitter.fit(batch, each, start, parameters.free, parameters.scale)
    starts = quick.shifted(parameters.at_null(start))
    datasets = np.resize(each, len(starts))
    nulls = fitter.fit(batch, datasets, starts, parameters.nuisances, parameters.scale)
    lowest = nulls.nll.reshape(-1, len(each)).argmin(axis=0) * len(each) + each
    q = 2 * (nulls.nll[lowest] - best.nll)
    q = np.where(best.converged & nulls.converged[lowest], q * (q > LEAST_Q), np.nan)
    falls = best.points[:, parameters.strengths[0]] < parameters.statistic.null[parameters.strengths[0]]
    return np.asarray(np.where(falls & parameters.statistic.is_uncapped, -q, q))


def asimov_q(observed: ScanFit, signals: Array) -> Array:
    """q at its own signal point, for the Asimov dataset of each of ``signals[signal, column]``; NaN if a fit fails."""
    likelihood = observed.likelihood.centred(observed.ensemble).refined(np.r_[observed.ensemble[None], signals])
    if likelihood.inexact_terms:
        likelihood = likelihood.subdivided(MOST_NODES)
    pieces = chunks(len(signals), likelihood.size + likelihood.events)
    return np.concatenate([_q(observed, likelihood, signals[rows]) for rows in pieces])


def converged(q: Any) -> Any:
    """For results that rest on these values."""
    if np.isnan(q).any():
        raise InputError("the fit of the Asimov dataset does not converge. Try a smaller signal, or --method toys.")
    return q
