"""A sum with a product of pdfs of one observable among its summands, such as a core shape times a polynomial.

RooFit integrates such a product one value at a time, whenever a parameter moves. Its batched back end also stops at
an error of about 1e-4, which a million events can see. Here the factors are evaluated on a fixed rule instead.
"""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from roosig.basics.arrays import Array
from roosig.roofit.function import Function, Values
from roosig.roofit.session import factors, inheriting, members, root, variables
from roosig.roofit.stored_term import StoredTerm
from roosig.roofit.templates import steps_of

# The rule has so many Gauss-Legendre nodes in each of at least so many parts of the range. Those divide the bins, or
# join them where no factor has steps. If that is too coarse, the check against createNLL fails, and RooFit evaluates
# the channel.
ORDER, FEWEST_PARTS = 2, 256
# The centres of as many equal bins make as good a rule, and the shapes are known there already. The first and the last
# three get these weights, in widths of a bin, which cancel the error of the midpoint rule to fourth order.
END_WEIGHTS = np.array([26, 21, 25]) / 24
# RooFit's own absolute tolerance of 1e-7 is coarse for a small integral. These are the ones for the check.
LEAST_INTEGRAL, PRECISE = 1e-100, 1e-9
# Each shape keeps so many of its latest values. It changes only the time and the memory.
KEPT_VALUES = 1e5


def _shapes(pdf: Any, observable: str) -> list[Any]:
    return [factor for factor in factors(pdf) if observable in variables(factor)]


def _has_steps(pdf: Any, observable: str, bin_edges: Array) -> bool:
    return len(steps_of(pdf, variables(pdf)[observable], bin_edges)[0]) > 2


def has_product(pdf: Any, term: StoredTerm) -> bool:
    """Whether a binned term in one observable has a yield for each summand, and such a product among them."""
    if not term.bins or len(term.observables) > 1 or term.levels or not pdf.InheritsFrom("RooAddPdf"):
        return False
    shapes = [len(_shapes(summand, term.observables[0])) for summand in members(pdf.pdfList())]
    return not term.fit_range and len(shapes) == pdf.coefList().size() and min(shapes) > 0 and max(shapes) > 1


def may_have_product(term: StoredTerm) -> bool:
    """Whether it `has_product`, for some choice of each RooMultiPdf."""
    if not term.bins or not term.pdf.InheritsFrom("RooAddPdf"):
        return False
    products = inheriting(term.pdf, "RooProdPdf")
    return len(term.observables) == 1 and any(len(_shapes(pdf, term.observables[0])) > 1 for pdf in products)


@contextmanager
def precise_integrals() -> Iterator[None]:
    """Make RooFit's numeric integrals about as good as the rule, to compare the two. They keep what they first see."""
    config = root().RooAbsReal.defaultIntegratorConfig()
    absolute, relative = config.epsAbs(), config.epsRel()
    config.setEpsAbs(LEAST_INTEGRAL)
    config.setEpsRel(PRECISE)
    try:
        yield
    finally:
        config.setEpsAbs(absolute)
        config.setEpsRel(relative)


class _Values(dict[bytes, Array]):
    """Those of a shape at some nodes, by the values of its parameters."""


# Channels often share a shape, such as the core of their backgrounds, and are evaluated in turn at the same points.
_SHARED: WeakValueDictionary[Hashable, _Values] = WeakValueDictionary()


class _Part:
    """A shape that is evaluated once for all points that differ only in what it lacks. It keeps its latest values."""

    def __init__(self, node: Any, observables: Sequence[str], names: Sequence[str], normalise: bool = False) -> None:
        self._function, used = Function(node, observables, names, normalise), variables(node)
        self._own = np.array([place for place, name in enumerate(names) if name in used], int)
        self._key = root().addressof(node), normalise, *(names[place] for place in self._own)
        self._nodes: Array | None = None

    def __call__(self, points: Array, nodes: Array) -> Array:
        """Return ``[point, node]``, or a single row that holds for all points."""
        if nodes is not self._nodes:
            self._nodes, self._known = nodes, _SHARED.setdefault((self._key, nodes.tobytes()), _Values())
        own, known = points.take(self._own, axis=1), self._known
        keys = own.view(f"V{own[0].nbytes}").ravel().tolist() if own.size else [b""]
        rows = {key: row for row, key in enumerate(keys)}
        if (len(known) + len(rows)) * nodes.size > KEPT_VALUES:
            known.clear()
            known = known if len(rows) * nodes.size <= KEPT_VALUES else _Values()
        if missing := [key for key in rows if key not in known]:
            known.update(zip(missing, self._function(points[[rows[key] for key in missing]], nodes)[0], strict=True))
        return np.array([known[key] for key in (rows if len(rows) == 1 else keys)])


def _centre_weights(edges: Array) -> Array | None:
    """Those of a rule on the centres of these bins, if they are equal and fine enough.

    >>> edges = np.linspace(0, 5, 601)
    >>> round(float(_centre_weights(edges) @ np.exp(-(edges[1:] + edges[:-1]) / 2) / -np.expm1(-5)), 8)
    1.0
    """
    weights = np.diff(edges)
    if len(weights) < ORDER * FEWEST_PARTS or not np.allclose(weights, weights[0], rtol=PRECISE, atol=0):
        return None
    weights[: len(END_WEIGHTS)] *= END_WEIGHTS
    weights[-len(END_WEIGHTS) :] *= END_WEIGHTS[::-1]
    return weights


def _integral(shapes: list[Array], weights: Array) -> Array:
    """That of a product of shapes, each ``[point, node]``. As in RooFit, none of them may be negative."""
    is_valid = reduce(np.logical_and, (values.min(axis=1) >= 0 for values in shapes))
    return np.where(is_valid, reduce(np.multiply, shapes) @ weights, np.nan)


class Summands:
    """It is called like the `Function` of the whole normalised pdf."""

    def __init__(self, pdf: Any, term: StoredTerm, names: Sequence[str]) -> None:
        assert term.bins
        (edges,), observables = term.bins.edges, term.observables
        products = [own for summand in members(pdf.pdfList()) if len(own := _shapes(summand, observables[0])) > 1]
        self._centres, self._centre_weights = term.bins.centres.T, None
        if not any(_has_steps(shape, observables[0], edges) for shapes in products for shape in shapes):
            self._centre_weights = _centre_weights(edges) if term.bins.kept.all() else None
            edges = np.union1d(edges[:: max((len(edges) - 1) // FEWEST_PARTS, 1)], edges[-1])
        parts = -(-FEWEST_PARTS // (len(edges) - 1))
        along, weights = np.polynomial.legendre.leggauss(ORDER)
        shares = (np.arange(parts)[:, None] + (along + 1) / 2).ravel() / parts
        self._rule = (edges[:-1, None] + np.outer(np.diff(edges), shares)).reshape(1, -1)
        self._weights = np.outer(np.diff(edges), np.tile(weights / 2 / parts, parts)).ravel()
        self._yields, self._summands = Values(members(pdf.coefList()), names), []
        for summand in members(pdf.pdfList()):
            shapes = _shapes(summand, observables[0])
            at_nodes = [_Part(shape, observables, names, len(shapes) == 1) for shape in shapes]
            self._summands.append((at_nodes, [_Part(shape, observables, names) for shape in shapes if len(shapes) > 1]))

    def __call__(self, points: Array, nodes: Array | None, extended: bool = True) -> tuple[Array, Array]:
        assert nodes is not None
        total = (yields := self._yields(points)).sum(axis=1)
        shares, rates = yields / total[:, None], np.zeros((len(points), nodes.shape[-1]))
        # The summands whose shape is the same at all points add up in one matrix product.
        fixed = np.zeros((len(self._summands), nodes.shape[-1]))
        weights = self._centre_weights if np.array_equal(nodes, self._centres) else None
        for place in np.flatnonzero(shares.any(axis=0)).tolist():
            at_nodes, on_rule = self._summands[place]
            shapes = [part(points, nodes) for part in at_nodes]
            if on_rule and weights is not None:
                shares[:, place] /= _integral(shapes, weights)
            elif on_rule:
                shares[:, place] /= _integral([part(points, self._rule) for part in on_rule], self._weights)
            if len(shape := reduce(np.multiply, shapes)) == 1:
                fixed[place] = shape
            else:
                shape *= shares[:, place, None]
                rates += shape
        rates += shares @ fixed
        return rates, total
