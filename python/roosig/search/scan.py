"""From a likelihood and a dataset to the fit at every signal point."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from roosig.basics.arrays import Array
from roosig.basics.errors import InputError, listing
from roosig.fitting.fitter import Fitter
from roosig.fitting.generator_check import check_generator, check_normalisation
from roosig.fitting.model_check import ModelCheck
from roosig.fitting.nominal import Nominal
from roosig.likelihood.likelihood import Likelihood
from roosig.model.parameters import Parameters
from roosig.search.asimov import Asimov
from roosig.search.centres import q_at_centres
from roosig.search.ensemble import null_ensemble, spurious_columns
from roosig.search.exact import RatioFits, Search
from roosig.search.minima_check import agrees_with_minuit, with_needed_restarts
from roosig.search.null_fit import null_start
from roosig.search.screened import ScreenedSearch, suits_screening
from roosig.search.survey import Survey, anchor, survey, with_fold_starts
from roosig.search.uncapped import both_sides, signed


@dataclass(frozen=True, eq=False)
class ScanFit:
    """The fits of one dataset.

    Attributes:
        survey: What was learned of the model on the way.
        dataset: The rows of each term.
        fits: One row for each signal point.
        ensemble: The point at which toys are thrown.
        held: The columns that are nominal there.
        all_nominal: Whether the user has asked that every constrained parameter is.
        q_centres: The largest q by RooFit's convention for bins, where that is notably another.
    """

    survey: Survey
    dataset: Sequence[Array]
    fits: RatioFits
    ensemble: Array
    held: Array
    all_nominal: bool
    q_centres: float | None = None

    @classmethod
    def of(cls, found: Survey, dataset: Sequence[Array], fits: RatioFits, all_nominal: bool) -> "ScanFit":
        """Add the null ensemble to the fits."""
        search, nominal, parameters = found.search, found.nominal, found.search.fitter.likelihood.parameters
        is_search = len(parameters.points) > 1 or len(parameters.shapes)
        held = spurious_columns(search, nominal) if is_search else np.zeros(0, int)
        held = np.union1d(held, nominal.columns) if all_nominal else held
        ensemble = null_ensemble(search, dataset, nominal, fits.null[fits.q.argmax()], held)
        if ensemble is None:
            names = listing(parameters.names[column] for column in held)
            raise InputError(f"the null fit of the observed data does not converge with {names} nominal (--ensemble).")
        return cls(found, dataset, fits, ensemble, held, all_nominal)

    @property
    def fitter(self) -> Fitter:
        return self.survey.search.fitter

    @property
    def likelihood(self) -> Likelihood:
        return self.fitter.likelihood

    @property
    def best_index(self) -> int:
        return int(self.fits.q.argmax())

    @property
    def q(self) -> float:
        return float(self.fits.q.max())

    def with_likelihood(self, likelihood: Likelihood) -> "ScanFit":
        """The same fits, for a likelihood with finer nodes or fewer signal points."""
        search = replace(self.survey.search, fitter=self.fitter.of(likelihood))
        return replace(self, survey=replace(self.survey, search=search))

    def anchored(self, levels: Array, largest_only: bool = False) -> tuple[Asimov, Search]:
        """A search about the ensemble, for toys up to the last of these significances. It may have finer nodes.

        With ``largest_only``, it need not be able to give q at each signal point.
        """
        screens = largest_only and suits_screening(self.survey)
        starts = self.survey.shifts[:0] if screens else with_fold_starts(self.survey.shifts, self.fitter, self.ensemble)
        asimov, quick = anchor(self.likelihood.centred(self.ensemble), self.ensemble, levels, starts)
        search = Search(self.fitter.of(asimov.likelihood), quick)
        return asimov, ScreenedSearch.of(asimov, search) if screens else search

    def at_point(self, index: int) -> "ScanFit":
        """The local test at one signal point, with its own ensemble."""
        local = self.with_likelihood(self.likelihood.with_parameters(self.likelihood.parameters.only_at(index)))
        return ScanFit.of(local.survey, self.dataset, self.fits[np.array([index])], self.all_nominal)

    def at_best_point(self) -> "ScanFit":
        """The local test at the best signal point."""
        return self.at_point(self.best_index)


def _first_points(likelihood: Likelihood, start: Array) -> Array:
    """The null and a small signal, at the first and last signal points, in each workspace and for each pdf."""
    parameters, size = likelihood.parameters, len(likelihood.parameters.points)
    rises, signal = parameters.statistic.freedom[0], start.copy()
    signal[parameters.strengths] += np.where(rises, 1, -1) * parameters.scale[parameters.strengths]
    signal[parameters.free] = signal[parameters.free].clip(parameters.lower, parameters.upper)
    members = np.unique(parameters.at_points(start, np.arange(size))[:, parameters.member], return_index=True)[1]
    points = [parameters.at_points(start, members), parameters.at_points(signal, np.union1d(members, [size - 1]))]
    for column in parameters.envelopes:
        points.append(np.tile(signal, (len(parameters.penalties[column]), 1)))
        points[-1][:, column] = np.arange(len(points[-1]))
    return np.concatenate(points)


def _at(parameters: Parameters, fits: RatioFits) -> str:
    point = parameters.points[int(fits.converged.argmin())]
    return " at " + ", ".join(f"{name} = {value:g}" for name, value in point.items()) if point else ""


def _fit_points(search: Search, dataset: Sequence[Array], nominal: Nominal) -> tuple[Search, RatioFits]:
    """Fit a dataset at each signal point, from more starts or by Minuit2 as well if those find lower minima."""
    batch, first = search.fitter.likelihood.single(dataset), np.zeros(1, int)
    while True:
        found = search.run(batch, first, search.quick.rank(batch.weights), verify_all=True)
        fits, likelihood = found.winners(search.quick.grid_index[found.branch]), search.fitter.likelihood
        top = int(fits.q.argmax())
        # The data may be far from any signal that the integrals over bins were made for.
        fitter = search.fitter.of(likelihood.with_exact_bins(np.array([fits.null[top], fits.best[top]])))
        if fitter is search.fitter:
            fitter = with_needed_restarts(fitter, nominal, batch, first, fits)
        is_unchecked = fitter is search.fitter and not fitter.always_minuit
        if is_unchecked and not (fits.converged.all() and agrees_with_minuit(search, batch, first, fits)):
            fitter = fitter.with_minuit()
        if fitter is search.fitter:
            break
        search = replace(search, fitter=fitter)
    if not fits.converged.all():
        where = _at(likelihood.parameters, fits)
        raise InputError(f"the fit of the observed data does not converge{where}. See --snapshot and --set.")
    assert len(fits.q) == len(likelihood.parameters.points)
    # At a point that has no signal, a strength stays wherever its search for one ended.
    fits.best[fits.q == 0] = likelihood.parameters.at_null(fits.best[fits.q == 0])
    return search, fits


def fit_scan(likelihood: Likelihood, dataset: Sequence[Array], all_nominal: bool = False) -> ScanFit:
    """Fit a dataset at every signal point, and check the model before and after.

    Args:
        likelihood: One whose statistic has been found by `roosig.fitting.pois.with_statistic`.
        dataset: The rows of each term: `Likelihood.observed_data`, or any others of that shape.
        all_nominal: Whether the null ensemble has every constrained parameter at its nominal value.
    """
    start, stored = null_start(likelihood.parameters), likelihood.evaluator.stored_nlls()
    checked = ModelCheck(likelihood, stored).verified(_first_points(likelihood, start))
    while True:
        found = survey(checked, dataset, start)
        search, fits = _fit_points(found.search, dataset, found.nominal)
        likelihood, best = search.fitter.likelihood, int(fits.q.argmax())
        signal = search.quick.signal.points[fits.branch[best]]
        at_fit = np.array([fits.null[best], fits.best[best], signal])
        if (checked := ModelCheck(likelihood, stored).verified(at_fit, must_compare=True)) is likelihood:
            break
    drawable = np.isfinite(likelihood.sampled_totals(likelihood.rates(signal[None])))[0]
    check_generator(likelihood, signal if drawable else fits.null[best])
    check_normalisation(likelihood, fits.null[best], fits.best[best], fits.q[best])
    q_centres = q_at_centres(search, dataset, fits)
    if uncapped := both_sides(search, found.shifts):
        fits = signed(fits, _fit_points(uncapped.falling, dataset, found.nominal)[1])
    return replace(ScanFit.of(replace(found, search=search), dataset, fits, all_nominal), q_centres=q_centres)
