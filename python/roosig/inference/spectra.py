"""What a figure of the data needs: each channel with its two fits, and the workspace's titles and units."""

from collections.abc import Iterable, Iterator

import numpy as np

from roosig.basics.arrays import Array, distinct_edges
from roosig.likelihood.events import EventTerm
from roosig.likelihood.terms import Term
from roosig.model.terms import in_region
from roosig.results.parts import Spectrum
from roosig.roofit.structure import Structure
from roosig.search.scan import ScanFit

# These change only the pictures. Events are counted in a multiple of the first number of bins, which a figure can
# regroup in many ways, with about the second number of events in each, up to the third number of bins.
BIN_MULTIPLE, EVENTS_IN_BIN, MOST_BINS = 20, 5, 120
# The fits are integrated by so many Gauss-Legendre nodes between any two edges of the bins or the panels.
ORDER = 4


def titles_and_units(structure: Structure, parameters: Iterable[str]) -> dict[str, dict[str, str]]:
    """Those of these parameters and of the observables, where the workspace has any."""
    names = [*parameters, *(name for term in structure.channels for name in term.observables)]
    nodes = {name: structure.nodes[name] for name in names if name in structure.nodes}
    titles = {name: str(node.GetTitle()) for name, node in nodes.items()}
    units = {name: str(node.getUnit()) for name, node in nodes.items() if not node.isCategory()}
    return {
        "titles": {name: title for name, title in titles.items() if title not in ("", name)},
        "units": {name: unit for name, unit in units.items() if unit},
    }


def _of_bins(term: Term, expected: Array) -> Iterator[Spectrum]:
    bins = term.spec.bins
    assert bins
    shape, filled = [len(edges) - 1 for edges in bins.edges], np.zeros((4, len(bins.kept)))
    filled[:, bins.kept] = np.r_[term.observed, expected, np.ones((1, term.size))]
    for axis, (name, edges) in enumerate(zip(term.spec.observables, bins.edges, strict=True)):
        *rows, kept = np.moveaxis(filled.reshape(-1, *shape), axis + 1, 1).reshape(4, shape[axis], -1).sum(axis=2)
        counts, null, best = np.where(kept > 0, rows, np.nan)
        yield Spectrum(term.spec.name, name, edges, counts, null, best, True)


def _edges(term: EventTerm, axis: int) -> Array:
    """Equal bins over the fit range, cut where that has a gap. Without a finite range, they span the events."""
    ends, events = term.spec.region[:, axis].ravel(), term.observed[:, axis]
    if not np.isfinite(ends).all():
        ends = np.array([events.min(), events.max()] if len(set(events)) > 1 else term.panels.edges[axis][[0, -1]])
    count = np.clip(len(events) // EVENTS_IN_BIN // BIN_MULTIPLE, 2, MOST_BINS // BIN_MULTIPLE) * BIN_MULTIPLE
    return distinct_edges(np.r_[np.linspace(ends.min(), ends.max(), count + 1), ends], ends.min(), ends.max())


def _rule(edges: Array, order: int) -> tuple[Array, Array]:
    nodes, weights = np.polynomial.legendre.leggauss(order)
    half = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + half * (1 + nodes)).ravel(), (half * weights).ravel()


def _of_events(term: EventTerm, points: Array) -> Iterator[Spectrum]:
    panels = term.panels
    for axis, name in enumerate(term.spec.observables):
        edges = _edges(term, axis)
        # Along the other observables, the likelihood's own nodes will do.
        rules = [_rule(own, panels.order) for own in panels.edges]
        rules[axis] = _rule(distinct_edges(np.r_[edges, panels.edges[axis]], edges[0], edges[-1]), ORDER)
        nodes, volumes = (np.stack([each.ravel() for each in np.meshgrid(*own)]) for own in zip(*rules, strict=True))
        volume = volumes.prod(axis=0) * in_region(term.spec.region, nodes.T)
        expected = term.rates(points, nodes)[0] * volume * (1 if term.draws is None else term.draws)
        null, best, kept = (np.histogram(nodes[axis], edges, weights=row)[0] for row in (*expected, volume))
        counts, null, best = np.where(kept > 0, [np.histogram(term.observed[:, axis], edges)[0], null, best], np.nan)
        yield Spectrum(term.spec.name, name, edges, counts, null, best, False)


def spectra(observed: ScanFit) -> tuple[Spectrum, ...]:
    """Each channel's data, with the null and the best fit at the best point. A lone measurement has no spectrum."""
    likelihood, index, found = observed.likelihood, observed.best_index, list[Spectrum]()
    points = np.array([observed.fits.null[index], observed.fits.best[index]])
    expected = likelihood.expected(likelihood.rates(points))
    for term, rows in zip(likelihood.terms, likelihood.slices, strict=True):
        if term.spec.channel is None:
            continue
        if term.spec.bins:
            found += _of_bins(term, expected[:, rows])
        elif term.is_counted:
            null, best = expected[:, rows]
            counts = term.observed.sum(axis=0)
            found.append(Spectrum(term.spec.name, term.spec.observables[0], None, counts, null, best, True))
        elif isinstance(term, EventTerm) and term.draws != 1:
            found += _of_events(term, points)
    return tuple(found)
