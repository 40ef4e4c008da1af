"""The observed side of every result: the fit, its description, and what identifies the question."""

import math
import platform
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy

from roosig.basics.version import __version__
from roosig.fitting.pois import with_statistic
from roosig.inference.diagnostics import ensemble_notes, fit_summary, range_notes, statistic_notes
from roosig.inference.fingerprint import digest, fingerprint, probed_rates
from roosig.inference.prefit import at_stored_values, layout_notes
from roosig.inference.spectra import spectra, titles_and_units
from roosig.io.result import Result
from roosig.likelihood.derivatives import Derivatives
from roosig.likelihood.information import whitening
from roosig.likelihood.likelihood import Likelihood
from roosig.model.hypothesis import Hypothesis
from roosig.model.parameters import Parameters
from roosig.results.parts import Scan
from roosig.roofit.evaluator import RooFitEvaluator
from roosig.roofit.series import Series
from roosig.roofit.session import root
from roosig.running.progress import Progress
from roosig.search.expansions import check_size
from roosig.search.scan import ScanFit, fit_scan
from roosig.stats import wilks
from roosig.stats.band import rising
from roosig.stats.grid import Grid

# A step of one scale moves the data by about one standard deviation, or by rounding if the null lacks the parameter.
MIN_PULL = 1e-3

# Raises if the work that is to follow the observed fits is over a limit.
Limits = Callable[[Likelihood], None]


def versions() -> dict[str, str]:
    return {
        "roosig": __version__,
        "python": platform.python_version(),
        "numpy": np.__version__,
        "scipy": scipy.__version__,
    }


def least_branches(parameters: Parameters) -> int:
    """One for each grid point and each way in which a POI can leave the null. Floating masses add more."""
    return int(np.sum(parameters.statistic.freedom)) * len(parameters.points)


def _null_errors(observed: ScanFit) -> dict[str, float]:
    """The error of each parameter that the null fit determines. The others stay at their stored values."""
    likelihood, columns, point = observed.likelihood, observed.likelihood.parameters.background, observed.ensemble[None]
    rates = likelihood.rates(point)
    slopes = Derivatives(likelihood, columns).jacobian(point, rates)[0]
    pulls = (
        np.linalg.norm(slopes[0] * np.sqrt(likelihood.variance(rates)), axis=1) * likelihood.parameters.scale[columns]
    )
    return likelihood.parameters.values(likelihood.parameters.scale, columns[pulls > MIN_PULL])


def _wilks(observed: ScanFit) -> wilks.Wilks:
    likelihood, parameters = observed.likelihood, observed.likelihood.parameters
    columns = parameters.strengths
    score_root = np.ones((1, 1))
    if len(columns) > 1:
        point = parameters.at_points(observed.ensemble, np.array([observed.best_index]))
        rates = likelihood.rates(point)
        slopes = Derivatives(likelihood, np.r_[parameters.background, columns]).jacobian(point, rates)[0]
        score_root = np.linalg.pinv(whitening(slopes, likelihood.variance(rates))[0, -len(columns) :, -len(columns) :])
    return parameters.statistic.wilks(score_root)


@dataclass(frozen=True, eq=False)
class Analysis:
    """A question about some workspaces, with the fits of their observed data, which adapt the ``first`` likelihood."""

    hypothesis: Hypothesis
    series: Series
    observed: ScanFit
    first: Likelihood
    digests: dict[str, Any]
    prefit: bool = False

    @classmethod
    def of(
        cls,
        evaluator: RooFitEvaluator,
        hypothesis: Hypothesis,
        check_limits: Limits | None = None,
        progress: bool | None = None,
        prefit: bool = False,
    ) -> "Analysis":
        """Fit the observed data, once ``check_limits`` has passed the work that is to follow.

        With ``prefit`` they only stand in for real ones; see `roosig.inference.prefit`.
        """
        with Progress(progress, "Checking the model" if prefit else "Fitting the observed data"):
            likelihood = with_statistic(Likelihood.of(evaluator, evaluator.parameters), hypothesis.sides)
            check_size(likelihood, least_branches(likelihood.parameters))
            if check_limits:
                check_limits(likelihood)
            digests = fingerprint(likelihood, evaluator.series, hypothesis)
            observed = fit_scan(likelihood, likelihood.observed_data, hypothesis.nominal)
            if prefit:
                observed = at_stored_values(observed)
                # The last digits of the stand-in data differ between machines.
                stored = likelihood.parameters.start[likelihood.parameters.nuisances]
                digests["data"] = digest([stored.tolist(), [term.spec.kind for term in likelihood.terms]])
            return cls(hypothesis, evaluator.series, observed, likelihood, digests, prefit)

    @cached_property
    def _numbers(self) -> dict[str, Any]:
        """The rest of the identity, which only toys and covariances are compared by."""
        likelihood, rates = self.observed.likelihood, probed_rates(self.first, self.series)
        has_kinks = likelihood.has_templates and bool(self.observed.fitter.folds)
        return {"rates": rates, "scales": _null_errors(self.observed), "has_kinks": has_kinks}

    @property
    def grid(self) -> Grid:
        assert self.hypothesis.points.grid is not None
        return self.hypothesis.points.grid

    @cached_property
    def law(self) -> wilks.Wilks:
        """That of q at one signal point, under the null and in large samples."""
        return _wilks(self.observed)

    def z_of(self, q: float) -> float:
        """The local Z of a q by that law. No excess is 0, and a q that is NaN stays so."""
        return q if math.isnan(q) else float(rising(np.array([wilks.z_of(float(self.law.log_p(q)))]))[0])

    def common(self, kind: str, method: str, settings: Mapping[str, Any], question: Sequence[Any]) -> dict[str, Any]:
        """The fields that every type of result has.

        Args:
            kind: That of the result.
            method: That of the result.
            settings: Those of the verb, to be recorded.
            question: What must be equal, besides the model, data and hypothesis, for toys to be pooled.
        """
        observed, hypothesis, first = self.observed, self.hypothesis, self.series.structures[0]
        parameters = observed.likelihood.parameters
        notes = statistic_notes(parameters) + range_notes(observed) + ensemble_notes(observed)
        notes += layout_notes(observed) if self.prefit else []
        numbers = {} if method == "asymptotic" else self._numbers
        return {
            "kind": kind,
            "method": method,
            "prefit": self.prefit,
            "ensemble": fit_summary(observed)["ensemble"],
            **titles_and_units(first, [*hypothesis.points.columns, *parameters.names[: len(parameters.pois)]]),
            "spectra": () if self.prefit else spectra(observed),
            "engine": observed.fitter.engine.value,
            "notes": (*first.notes, *hypothesis.points.notes, *notes),
            "settings": {
                "source": first.label,
                "pdf": first.pdf_name,
                "data": None if self.prefit else first.data_name,
                "set": dict(hypothesis.fixed),
                **hypothesis.conventions,
                **settings,
            },
            "identity": self.digests | numbers | {"proposal": digest(list(question))},
            "versions": versions() | {"root": str(root().__version__)},
        }

    def result(self, kind: str, method: str, z_local: float | None, settings: Mapping[str, Any]) -> Result:
        """A result that lacks only its p-value."""
        observed, parameters = self.observed, self.observed.likelihood.parameters
        hypothesis, fits = self.hypothesis, observed.fits
        shown = np.union1d(np.arange(len(parameters.pois)), parameters.shapes)
        sign = (
            np.sign(fits.best[:, parameters.strengths[0]] - parameters.statistic.null[parameters.strengths[0]])
            if len(parameters.strengths) == 1
            else 1
        )
        scan = Scan(
            self.grid,
            fits.q,
            np.sqrt(np.abs(fits.q)) * sign + 0.0,
            {parameters.names[c]: fits.best[:, c] for c in shown},
        )
        q, weights = observed.q if z_local is None else z_local**2, self.law.weights
        # A statistic's name says nothing; its values join the identity once they are known.
        proposal = [method, z_local, bool(settings.get("statistic"))]
        proposal += [settings.get(key) for key in ("mixture", "only_mixture", "samples")]
        proposal += [settings["expected"]] if "expected" in settings else []
        result = Result(
            **fit_summary(observed) | self.common(kind, method, {"z_local": z_local, **settings}, proposal),
            q_obs=q,
            wilks_weights=weights,
            best_point=hypothesis.points[observed.best_index],
            best_fit={} if self.prefit else parameters.values(fits.best[observed.best_index], shown),
            q_centres=observed.q_centres,
            two_sided=parameters.statistic.is_two_sided,
            uncapped=parameters.statistic.is_uncapped,
            scan=scan if self.grid.axes and not self.prefit else None,
        )
        if self.prefit:
            result = replace(result, pulls={}, at_bounds={}, pdf_choices={})
        return result if kind == "global" else replace(result, log_p_asymptotic=float(result.log_p_wilks(q)))
