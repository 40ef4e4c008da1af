"""From a model to the fit of its observed data at every grid point."""

from dataclasses import dataclass, replace

import numpy as np

from roosig.arrays import Array
from roosig.engine.anchors import Anchors
from roosig.engine.asimov import Asimov
from roosig.engine.branches import cover, find_branches
from roosig.engine.check import agrees_with_roofit
from roosig.engine.fitter import Engine, Fitter, fitter_for
from roosig.engine.layout import Layout
from roosig.engine.likelihood import Likelihood
from roosig.engine.nulls import find_nulls
from roosig.engine.roles import assign_shapes, jittered
from roosig.engine.search import Found, Search
from roosig.engine.slopes import Stencil, find_lone_parameters
from roosig.errors import InputError, listing

# The significance at which the signal model is first explored.
SURVEY_LEVEL = 4.0


@dataclass(frozen=True, eq=False)
class Observed:
    """``fits`` has a row for each grid point. ``ensemble`` is the null fit at the best of them."""

    fitter: Fitter
    fits: Found
    best_index: int
    ensemble: Array

    @property
    def likelihood(self) -> Likelihood:
        return self.fitter.likelihood

    @property
    def q(self) -> float:
        return float(self.fits.q[self.best_index])


def _rescale(likelihood: Likelihood, point: Array, columns: Array) -> None:
    """Set the scale of each parameter to its standard deviation with the others fixed."""
    layout, rates = likelihood.layout, likelihood.rates(point[None])
    information = Stencil(likelihood, columns).jacobian(point[None], rates)[0][0] ** 2 @ likelihood.variance(rates)[0]
    scale = np.clip(information**-0.5, 1e-5 * layout.scale[columns], (layout.upper - layout.lower)[columns] / 2)
    layout.scale[columns] = np.where(
        np.isfinite(information) & (information > 1e-12 / layout.scale[columns] ** 2), scale, layout.scale[columns]
    )


def _fit_null(fitter: Fitter, start: Array) -> Array:
    likelihood, layout = fitter.likelihood, fitter.likelihood.layout
    exact = fitter if fitter.engine != "fast" else replace(fitter, engine="events")
    batch, first = likelihood.observed(), np.zeros(1, int)
    fits = fitter.fit(batch, first, start[None], layout.nuisances, layout.scale)
    for _ in range(2):
        if np.isfinite(fits.nll[0]):
            _rescale(likelihood, fits.points[0], layout.nuisances)
        if not fits.converged[0]:
            fits = exact.fit(batch, first, fits.points, layout.nuisances, layout.scale)
    rates = likelihood.rates(fits.points)
    where = ", ".join(f"{name} = {value:g}" for name, value in layout.values(start, layout.strengths).items())
    if broken := [
        term.factor.name
        for term, total in zip(likelihood.terms, rates.totals[0], strict=True)
        if not np.isfinite(total)
    ]:
        raise InputError(
            f"{listing(broken)} is negative or undefined at the null, {where}. See --null, --set and --snapshot."
        )
    for term, rows in zip(likelihood.terms, likelihood.slices, strict=True):
        if batch.weights[0, rows][rates.nodes[0, rows] <= term.floor].sum() > 0.5:
            raise InputError(
                f"{term.factor.name} has data where the null, {where}, expects none, so p is 0. Add a background there."
            )
    if not fits.converged[0]:
        raise InputError(
            f"the fit of the observed data at the null, {where}, does not converge. See --snapshot and --set."
        )
    return np.asarray(fits.points[0])


def make_anchors(likelihood: Likelihood, ensemble: Array, levels: Array) -> tuple[Asimov, Anchors]:
    """Anchor every branch, adapting the nodes of unbinned terms to the signals that this finds."""
    while True:
        asimov = Asimov(likelihood, find_nulls(likelihood, ensemble))
        anchors = Anchors(asimov, find_branches(asimov, levels[-1]), levels)
        if not likelihood.event_terms:
            return asimov, anchors
        top = anchors.signal.points[-len(anchors.rays) :]
        # A signal that the nodes miss has no residuals to tell it apart by.
        top = top[np.union1d(cover(anchors.residuals[-1]), np.flatnonzero(anchors.z[-1] < 0.5 * levels[-1])[:300])]
        stronger = top + 0.6 * (top - likelihood.layout.at_null(top))
        if not likelihood.refine(np.r_[ensemble[None], top, jittered(likelihood, stronger, 2.5)]):
            return asimov, anchors


def _survey(likelihood: Likelihood, engine: Engine, start: Array) -> Anchors:
    """Fit the null, learn what the parameters do, and anchor the signal model."""
    layout = likelihood.layout
    likelihood.refine(start[None])
    null = _fit_null(fitter_for(likelihood, engine), start)
    anchors = make_anchors(likelihood, null, np.array([SURVEY_LEVEL]))[1]
    signals = anchors.signal.points[anchors.z[0] > 1e-6]
    if len(signals):
        layout.scale[layout.strengths] = np.median(anchors.signal.scale[anchors.z[0] > 1e-6], axis=0)[layout.strengths]
    else:
        signals = anchors.signal.points
    sample = signals[np.unique(np.linspace(0, len(signals) - 1, 5).astype(int))]
    assign_shapes(likelihood, null, sample)
    if len(layout.shapes):
        layout.notes.append(
            f"{listing(layout.names[c] for c in layout.shapes)} floats in every fit, so p includes that search."
        )
        anchors = make_anchors(likelihood, null, np.array([SURVEY_LEVEL]))[1]
    if not np.any(anchors.z > 1e-6):
        if names := [term.factor.name for _, term in likelihood.event_terms if term.misses_events(sample)]:
            raise InputError(
                f"the signal in {listing(names)} is too narrow a peak for the ranges of its observables. "
                "Narrow them (--fit-range)."
            )
        raise InputError(
            f"{listing(layout.names[c] for c in layout.strengths)} has no effect on the model. See --poi and --set."
        )
    find_lone_parameters(likelihood, jittered(likelihood, sample, 0.3))
    return anchors


def observe(likelihood: Likelihood, engine: Engine = "fast") -> Observed:
    """Fit the observed data, falling back to Minuit2 for the whole run if RooFit disagrees."""
    layout = likelihood.layout
    start, free = layout.at_null(layout.start), layout.nuisances
    # On a bound, a yield or a width can leave the data with no likelihood at all.
    start[free] = np.clip(
        start[free], (layout.lower + 0.01 * layout.scale)[free], (layout.upper - 0.01 * layout.scale)[free]
    )
    anchors = _survey(likelihood, engine, start)
    search, batch, first = Search(fitter_for(likelihood, engine), anchors), likelihood.observed(), np.zeros(1, int)
    found = search.run(batch, first, anchors.rank(batch.weights), verify_all=True)
    fits = found.winners(anchors.rays.grid_index[found.branch])
    if engine != "minuit" and not (fits.converged.all() and agrees_with_roofit(search, batch, first, fits)):
        return observe(likelihood, "minuit")
    grid = layout.hypothesis.grid
    if not fits.converged.all():
        raise InputError(
            f"the fit of the observed data does not converge{_at(layout, fits)}. See --snapshot and --set."
        )
    assert len(fits.q) == grid.size
    best = int(fits.q.argmax())
    return Observed(search.fitter, fits, best, fits.null[best] if len(anchors.nulls.points) > 1 else fits.null[0])


def _at(layout: Layout, fits: Found) -> str:
    point = layout.hypothesis.grid.point(int(fits.converged.argmin()))
    return " at " + ", ".join(f"{name} = {value:g}" for name, value in point.items()) if point else ""
