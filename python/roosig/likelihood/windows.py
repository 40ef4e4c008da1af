"""A long scan of a narrow peak needs fine panels everywhere, but each of its signals only near the peak.

So the scan is cut into windows, each with the panels that its own signals need. The panels of the whole are their
union. A polynomial on a window's panel is one on each part of it, so a dataset's weights in a window follow exactly
from those in the whole.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import scipy

from roosig.basics.arrays import Array
from roosig.likelihood.events import EventTerm, WindowEdges
from roosig.likelihood.likelihood import Likelihood
from roosig.likelihood.panels import MAX_NODES

# These change only the time. A scan is cut once nodes must suit so many values of one parameter. With n values in
# all, it gets this multiple of √n windows, which balances their sizes against their number.
MANY_VALUES, WINDOWS_FOR_ROOT = 40, 0.7
# Windows are used where the whole has at least so many nodes, and so many times those of a window.
MANY_NODES, LEAST_GAIN = 1000, 2.5


@dataclass(frozen=True, eq=False)
class Window:
    """A ``likelihood`` for some signal points. Without a matrix it is the whole.

    The sparse ``matrix[node of the whole, own node]`` interpolates. It misses the null's log rates by ``shared``.
    """

    likelihood: Likelihood
    matrix: Any = None
    shared: Array | None = None

    @cached_property
    def _transposed(self) -> Any:
        return self.matrix.T.tocsr()

    def weights(self, whole: Array) -> Array:
        """Return ``[dataset, own node]``, from the weights at the nodes of the whole."""
        return whole if self.matrix is None else np.ascontiguousarray((self._transposed @ whole.T).T)

    def interpolated(self, own: Array) -> Array:
        """Return ``[row, node of the whole]``, from the values of smooth functions at its own nodes."""
        return own if self.matrix is None else np.ascontiguousarray((self.matrix @ own.T).T)


class JointWeights:
    """The `Window.weights` of several windows at once. Most of their panels are shared, and are weighed only once."""

    def __init__(self, windows: list[Window]) -> None:
        every = scipy.sparse.hstack([window.matrix for window in windows]).T.tocsr()
        mixed = every @ np.random.default_rng(0).random(every.shape[1])
        _, first, place = np.unique(mixed, return_index=True, return_inverse=True)
        self._distinct = every[first]
        self._places = np.split(place, np.cumsum([window.likelihood.size for window in windows])[:-1])

    def __call__(self, whole: Array) -> list[Array]:
        distinct = self._distinct @ whole.T
        return [distinct[places].T for places in self._places]


def _window(likelihood: Likelihood, index: int) -> Window:
    terms, shared = list(likelihood.terms), np.zeros(likelihood.size)
    matrices = [scipy.sparse.identity(term.size, format="csr") for term in terms]
    for place, term, windows in _windowed(likelihood):
        panels = replace(term.panels, edges=(windows.edges[index],))
        terms[place], order, (edges,) = EventTerm(term.evaluator, panels), panels.order, panels.edges
        panel = panels.locate(term.panels.nodes.T)
        basis = panels.basis(2 * (term.panels.nodes[0] - edges[panel]) / np.diff(edges)[panel] - 1)
        columns, ends = panel[:, None] * order + np.arange(order), order * np.arange(term.size + 1)
        matrices[place] = scipy.sparse.csr_matrix((basis.ravel(), columns.ravel(), ends), (term.size, panels.size))
        own, whole = (np.log(each.rates(windows.null[None])[0][0]) for each in (terms[place], term))
        shared[likelihood.slices[place]] = matrices[place] @ own - whole
    return Window(likelihood.with_terms(terms), scipy.sparse.block_diag(matrices, "csr"), shared)


def _windowed(likelihood: Likelihood) -> list[tuple[int, EventTerm, WindowEdges]]:
    return [(place, term, term.windows) for place, term in likelihood.event_terms if term.windows]


_BUILT: WeakKeyDictionary[Likelihood, dict[int, Window]] = WeakKeyDictionary()


def has_windows(likelihood: Likelihood) -> bool:
    """Whether it has windows that are worth using."""
    if likelihood.size < MANY_NODES or likelihood.inexact_terms or len(likelihood.parameters.shapes):
        return False
    windowed = _windowed(likelihood)
    spared = sum(term.size - term.panels.order * np.mean(list(map(len, own.edges))) for _, term, own in windowed)
    return bool(likelihood.size > LEAST_GAIN * (likelihood.size - spared))


def by_window(likelihood: Likelihood, points: Array) -> Iterator[tuple[Array, Window]]:
    """Yield the rows of ``points`` that lie in each window, with that window. It is the whole if there are none."""
    if not (len(points) and has_windows(likelihood)):
        yield np.arange(len(points)), Window(likelihood)
        return
    built, indices = _BUILT.setdefault(likelihood, {}), _windowed(likelihood)[0][2].of(points)
    for index in np.unique(indices).tolist():
        if index not in built:
            built[index] = _window(likelihood, index)
        yield np.flatnonzero(indices == index), built[index]


def _first_windows(likelihood: Likelihood, probes: Array) -> WindowEdges | None:
    """Windows without edges, along the scanned parameter that has the most values; None for a short scan."""
    parameters = likelihood.parameters
    axes = [np.unique(values) for values in parameters.held.T]
    axis = int(np.argmax(list(map(len, axes))))
    column, values = parameters.member + axis, axes[axis]
    if len(parameters.shapes) or len(np.unique(probes[:, column])) < MANY_VALUES:
        return None
    cuts = [piece[0] for piece in np.array_split(values, round(WINDOWS_FOR_ROOT * math.sqrt(len(values))))[1:]]
    return WindowEdges(column, np.array(cuts), probes[0], ())


def _refined(term: EventTerm, windows: WindowEdges, probes: Array, used: Array) -> EventTerm:
    """The term with the ``used`` windows refined. Each suits its own probes, and the next on either side."""
    before = windows.edges or EventTerm.coarse(term.evaluator, windows.null).panels.edges * (len(windows.cuts) + 1)
    edges, signals, bounds = list(before), probes[1:], np.r_[-np.inf, windows.cuts, np.inf]
    values = signals[:, windows.column]
    for index in used.tolist():
        low = values[values <= bounds[index]].max(initial=-np.inf)
        high = values[values >= bounds[index + 1]].min(initial=np.inf)
        own = EventTerm(term.evaluator, replace(term.panels, edges=(edges[index],)))
        if not (own := own.refined(np.r_[probes[:1], signals[(values >= low) & (values <= high)]])).is_exact:
            return EventTerm(term.evaluator, term.panels)
        (edges[index],) = own.panels.edges
    if term.windows and sum(map(len, edges)) == sum(map(len, before)):
        return term
    panels = replace(term.panels, edges=(reduce(np.union1d, edges, term.panels.edges[0]),))
    if panels.size > MAX_NODES[1]:
        return EventTerm(term.evaluator, term.panels)
    return EventTerm(term.evaluator, panels, windows=replace(windows, edges=tuple(edges)))


def refined_by_window(likelihood: Likelihood, probes: Array) -> Likelihood:
    """As `Likelihood.refined`, for probes that cover all its signal points. A long scan gets windows."""
    parameters, known, terms = likelihood.parameters, _windowed(likelihood), list(likelihood.terms)
    if not (windows := replace(known[0][2], edges=()) if known else _first_windows(likelihood, probes)):
        return likelihood.refined(probes)
    used, done = np.unique(windows.of(parameters.at_points(probes[0], np.arange(len(parameters.points))))), set()
    for place, term in likelihood.event_terms:
        is_line = len(term.panels.edges) == 1 and term.spec.channel and np.isfinite(term.spec.region).all()
        if is_line and term.is_exact and windows.column in term.columns and not len(parameters.shapes):
            # One that needs too many nodes comes back without windows.
            if (finer := _refined(term, term.windows or windows, probes, used)).windows:
                done.add(place)
            terms[place] = finer if finer.windows or term.windows else term
    rest = [place for place in range(len(terms)) if place not in done]
    refined = likelihood.with_terms([terms[place] for place in rest]).refined(probes)
    for place, other in zip(rest, refined.terms, strict=True):
        terms[place] = other
    return likelihood if terms == list(likelihood.terms) else replace(likelihood, terms=terms)
