"""Learning what the parameters of a model do, and building the search that suits them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from roosig.basics.arrays import Array
from roosig.basics.errors import InputError, listing
from roosig.fitting.fitter import Fitter
from roosig.fitting.folds import REDUNDANT, find_folds
from roosig.fitting.nominal import Nominal
from roosig.fitting.pois import find_shapes
from roosig.fitting.probing import jittered
from roosig.likelihood.derivatives import find_per_bin
from roosig.likelihood.likelihood import Likelihood
from roosig.likelihood.windows import refined_by_window
from roosig.search.asimov import Asimov
from roosig.search.exact import Search
from roosig.search.null_fit import fit_null
from roosig.search.nulls import find_nulls
from roosig.search.paths import SPACING, cover, find_paths
from roosig.search.quick import QuickStatistic
from roosig.search.shifts import Shifts, find_shifts, shifted

# These only cost time, since the fits and the nodes are checked afterwards.
# The significance at which the signal model is first explored.
SURVEY_LEVEL = 4.0
# What parameters do is tried at so many signals, with the nuisance parameters this many standard deviations astray.
SAMPLED_SIGNALS, SAMPLE_SCATTER = 5, 0.3
# Nodes adapt to no more signals than this, of which at most the second number are ones that they miss so far.
MOST_PROBES, MOST_MISSED = 2000, 300
# A signal counts as missed if it reaches less than this share of the significance sought.
MISSED_SHARE = 0.5
# Beyond so many signals x nodes of events, the signals lie this far apart, which is about 2.5 widths of a peak.
MANY_RATES, WIDE_SPACING = 2e6, 4.0
# If finer nodes change no signal's significance by more than this share, the signals need not be sought again.
SETTLED_Z = 0.1
# They also adapt to what a toy's fit may reach: a signal larger by this share, and nuisance parameters so far astray.
STRONGER, PROBE_SCATTER = 0.6, 2.5
# Each fold that has anchors of its own multiplies their number. Fits look along every fold in any case.
MOST_ANCHORED_FOLDS = 2
# Beyond so many branches x parameters x nodes, anchors take gigabytes. Folds then have none, and nor do shifts with one
# start on each side, which turn the signal by under 0.23 rad for each σ. A lower limit could miss rare minima.
LARGEST_ANCHORED = 2e7
# A signal that cannot reach this significance is rounding.
NO_EFFECT = 1e-6


@dataclass(frozen=True, eq=False)
class Survey:
    """The search of a model, the constrained parameters that shift its signal, and what its constraints say."""

    search: Search
    shifts: Shifts
    nominal: Nominal


def with_fold_starts(shifts: Shifts, fitter: Fitter, null: Array) -> Shifts:
    """The shifts, with starts along each fold if those are few. These make the quick statistic better."""
    parameters = fitter.likelihood.parameters
    most_starts = LARGEST_ANCHORED / (len(parameters.points) * len(parameters.free) * fitter.likelihood.size)
    while len(large := shifts.large) and large.counts[-1] == 1 and len(large.lattice) > most_starts:
        shifts = large[:-1]
    folded = shifts
    for column, fold in fitter.folds.items() if len(fitter.folds) <= MOST_ANCHORED_FOLDS else ():
        folded = folded.large.with_parameter(column, np.abs(fold.values - null[column]).max())
    return folded if len(folded.large.lattice) <= most_starts else shifts


def _probes(likelihood: Likelihood, ensemble: Array, signals: Array, shifts: Shifts) -> Array:
    """The points that nodes must suit: the null, these signals at each shift, and what fits may reach from there."""
    offsets = shifts.large.offsets
    # Of many starts of the shifts, a spread will do.
    top = shifted(likelihood, signals, offsets)[:: len(offsets) * len(signals) // MOST_PROBES + 1]
    stronger = top + STRONGER * (top - likelihood.parameters.at_null(top))
    return np.asarray(np.r_[ensemble[None], top, jittered(likelihood, stronger, PROBE_SCATTER)])


def anchor(likelihood: Likelihood, ensemble: Array, levels: Array, shifts: Shifts) -> tuple[Asimov, QuickStatistic]:
    """Anchor every branch. The likelihood of the Asimov datasets has nodes that suit the signals which this finds.

    Args:
        likelihood: The model.
        ensemble: The null from which the paths start.
        levels: The rising significances at which each branch has an anchor.
        shifts: The directions of the nuisance parameters along which each path is repeated.
    """
    asimov = Asimov.of(likelihood, find_nulls(likelihood, ensemble))
    paths = find_paths(asimov, levels[-1])
    while likelihood.is_adaptive:
        _, points, residuals = asimov.reach(paths, np.full(len(paths), levels[-1]))
        z, origins = np.linalg.norm(residuals, axis=1), paths.origin
        # A signal that the nodes miss has no residuals to tell it apart by.
        missed = np.flatnonzero(z < MISSED_SHARE * levels[-1])
        spacing = SPACING if len(paths) * likelihood.size < MANY_RATES or not likelihood.event_terms else WIDE_SPACING
        chosen = np.union1d(cover(residuals, spacing), missed[:MOST_MISSED])
        finer = refined_by_window(likelihood, _probes(likelihood, ensemble, points[chosen], shifts))
        if finer is likelihood:
            break
        likelihood, asimov = finer, Asimov.of(finer, find_nulls(finer, ensemble))
        paths = find_paths(asimov, levels[-1])
        if not len(missed) and np.allclose(asimov.significance(points, origins), z, rtol=SETTLED_Z):
            break
    return asimov, QuickStatistic(asimov, paths, levels, shifts)


def _with_signal_scales(likelihood: Likelihood, quick: QuickStatistic) -> tuple[Likelihood, Array]:
    """Return the likelihood with a scale for each strength, and a spread of signals."""
    parameters, signals, is_seen = likelihood.parameters, quick.signal.points, quick.z[0] > NO_EFFECT
    if is_seen.any():
        scale = np.median(quick.signal.scale[is_seen], axis=0)[parameters.strengths]
        likelihood = likelihood.with_parameters(parameters.rescaled(parameters.strengths, scale))
        signals = signals[is_seen]
    return likelihood, signals[np.unique(np.linspace(0, len(signals) - 1, SAMPLED_SIGNALS).astype(int))]


def _has_valley(asimov: Asimov) -> bool:
    """Whether the null has a parameter without a constraint whose error the others raise manyfold."""
    likelihood, errors = asimov.likelihood, np.sqrt(np.diag(asimov.covariance))
    is_redundant = errors > REDUNDANT * likelihood.parameters.scale[asimov.columns]
    return bool(np.any(is_redundant & ~np.isin(asimov.columns, likelihood.constrained)))


def _no_effect(likelihood: Likelihood, signals: Array) -> InputError:
    parameters = likelihood.parameters
    if names := [term.evaluator.name for _, term in likelihood.event_terms if term.misses_events(signals)]:
        return InputError(
            f"the signal in {listing(names)} is too narrow a peak for the ranges of its observables. "
            "Narrow them (--fit-range)."
        )
    strengths = listing(parameters.names[column] for column in parameters.strengths)
    return InputError(f"{strengths} has no effect on the model. See --poi and --set.")


def survey(likelihood: Likelihood, dataset: Sequence[Array], start: Array) -> Survey:
    """Fit a dataset under the null, learn what the parameters do there, and anchor the signal model."""
    levels, unshifted = np.array([SURVEY_LEVEL]), Shifts.none(len(start))
    likelihood, null = fit_null(likelihood.refined(start[None]), dataset, start)
    asimov, quick = anchor(likelihood, null, levels, unshifted)
    likelihood, signals = _with_signal_scales(asimov.likelihood, quick)
    if len(shapes := find_shapes(likelihood, null, signals)):
        likelihood = likelihood.with_parameters(replace(likelihood.parameters, shapes=shapes))
        asimov, quick = anchor(likelihood, null, levels, unshifted)
        likelihood = asimov.likelihood
    if not np.any(quick.z > NO_EFFECT):
        raise _no_effect(likelihood, signals)

    likelihood = replace(likelihood, per_bin=find_per_bin(likelihood, jittered(likelihood, signals, SAMPLE_SCATTER)))
    nominal = Nominal.of(likelihood, likelihood.single(dataset), start)
    shifts = find_shifts(asimov := Asimov.of(likelihood, asimov.nulls), signals)
    # A parameter of a single bin only scales it, and a large shift has starts of its own.
    plain = [*set().union(*likelihood.per_bin.nodes.values()), *np.nonzero(shifts.large.leading)[1]]
    spread = quick.points[0][cover(quick.residuals[0], SURVEY_LEVEL)]
    folds = find_folds(likelihood, nominal, np.setdiff1d(likelihood.parameters.background, plain), null, spread)
    fitter = Fitter(likelihood, folds=folds, has_valley=_has_valley(asimov))
    if len((starts := with_fold_starts(shifts, fitter, null)).large):
        asimov, quick = anchor(likelihood, null, levels, starts)
        likelihood = asimov.likelihood
    return Survey(Search(fitter.of(likelihood), quick), shifts, nominal)
