"""A private copy of a RooFit function, called on rows of parameter values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from roosig.basics.arrays import Array
from roosig.model.terms import TermSpec
from roosig.roofit.session import (
    arg_list,
    class_examples,
    factors,
    inheriting,
    limits,
    loops,
    make_dataset,
    root,
    variables,
)

# These keep a model of their own in a cache, which RooFit's batched back end leaves stale or frees too early.
CACHED_MORPHING = (
    "RooAbsCachedPdf RooAbsCachedReal RooMomentMorph RooMomentMorphFunc RooMomentMorphFuncND RooLagrangianMorphFunc"
).split()
# One evaluation that takes longer than this counts as a hang.
TRIAL_SECONDS = 60
_SURVIVES: dict[frozenset[str], bool] = {}


def _numerically_normalised(pdf: Any, observable: Any) -> set[str]:
    """The factors of products of several pdfs of one observable.

    Where one is negative, the product's integral is undefined, but RooFit takes a million steps to find that out.
    """
    if not np.isfinite(limits(observable)).all() or observable.isCategory():
        return set()
    products = inheriting(pdf, "RooProdPdf", [observable])
    shared = ([one for one in factors(product) if one.dependsOn(observable)] for product in products)
    return {one.GetName() for own in shared if len(own) > 1 for one in own if not one.selfNormalized()}


class Function:
    """``names`` says which parameter each column of a point sets. The function may lack some of them.

    RooFit's ``batched`` back end is several times faster than its scalar one, which is right for every class.
    The ``spec`` of a term says which of its observables are conditional or discrete.
    """

    def __init__(
        self,
        node: Any,
        observables: Sequence[str],
        names: Sequence[str],
        normalise: bool = False,
        batched: bool = True,
        spec: TermSpec | None = None,
    ) -> None:
        used = variables(node)
        own = [place for place, name in enumerate(names) if name in used and not used[name].isCategory()]
        self._places, self._dimensions = np.array(own, np.int64), len(observables)
        self.loop = loops().Function(
            node,
            arg_list(used[name] for name in observables),
            arg_list(used[names[place]] for place in own),
            self._places.ctypes.data,
            normalise,
        )
        self._spec, self._given = spec, [used[name] for name in spec.conditional] if spec else []
        for leaf in self._given:
            self.loop.take_as_given(leaf.GetName())
        for name in _numerically_normalised(node, used[observables[0]]) if normalise and len(observables) == 1 else ():
            self.loop.guard(name)
        self._nodes: Array | None = None
        # Without observables there is nothing to batch, and that back end would cut a lone variable off its input.
        self._to_compile = node if batched and observables else None

    def use(self, nodes: Array | None, point: Array) -> None:
        """Evaluate at these nodes from now on. On first use, the back end is tried at the point."""
        if nodes is not None and nodes is not self._nodes:
            # The evaluator keeps the address, so the array must outlive this call.
            self._nodes, self._on_levels = nodes, self._spec.on_levels(nodes) if self._spec else nodes
            self.loop.use(self._on_levels.ctypes.data, nodes.shape[-1], nodes.ndim == 3)
        if self._to_compile is not None and nodes is not None:
            if self._can_batch(class_examples(self._to_compile), point, np.empty(nodes.shape[-1])):
                self.loop.compile()
            self._to_compile = None

    def _can_batch(self, nodes: list[Any], point: Array, values: Array) -> bool:
        """Each combination of classes is tried once in a process."""
        examples = {node.ClassName(): node for node in nodes}
        if (classes := frozenset(examples)) not in _SURVIVES:
            is_cached = any(node.InheritsFrom(base) for node in examples.values() for base in CACHED_MORPHING)
            _SURVIVES[classes] = not is_cached and bool(
                self.loop.survives_compiling(point.ctypes.data, len(point), values.ctypes.data, TRIAL_SECONDS)
            )
        return _SURVIVES[classes]

    def __call__(self, points: Array, nodes: Array | None = None, extended: bool = False) -> tuple[Array, Array]:
        """Return the values at ``nodes[dimension, node]``, and the expected events.

        Of several sets of nodes, ``nodes[set, dimension, node]``, a point's last column chooses one.
        """
        points, width = np.ascontiguousarray(points), 1 if nodes is None else nodes.shape[-1]
        values, totals = np.empty((len(points), width)), np.ones(len(points))
        if len(points):
            self.use(nodes, points[0])
            self.loop.evaluate(points.ctypes.data, *points.shape, values.ctypes.data, extended * totals.ctypes.data)
        return values, totals

    def generate(self, points: Array, counts: Array, effort: int) -> Array:
        # Setting up a generator is costly, so neighbours that differ elsewhere share one.
        starts = np.flatnonzero(np.r_[True, np.diff(points[:, self._places], axis=0).any(axis=1)])
        points, counts = np.ascontiguousarray(points[starts]), np.add.reduceat(counts, starts).astype(np.int64)
        events = np.full((counts.sum(), self._dimensions), np.nan)
        if not self._given:
            self._generate(points, counts, effort, events, root().nullptr)
            return events
        for place, own in enumerate(np.split(events, np.cumsum(counts)[:-1])):
            self._generate(points[[place]], counts[[place]], effort, own, self._prototype(len(own)))
        return events

    def _generate(self, points: Array, counts: Array, effort: int, events: Array, prototype: Any) -> None:
        self.loop.generate(points.ctypes.data, *points.shape, counts.ctypes.data, effort, events.ctypes.data, prototype)

    def _prototype(self, count: int) -> Any:
        """A dataset of conditional values, which follow from the seed of RooFit's generator."""
        assert self._spec
        assert self._spec.conditions
        axes, rng = list(self._spec.conditions.axes), np.random.default_rng(root().RooRandom.integer(2**31))
        nodes = np.zeros((self._dimensions, count))
        nodes[axes] = self._spec.conditions.draw(count, rng).T
        return make_dataset(self._given, np.c_[self._spec.on_levels(nodes)[axes].T, np.ones(count)])


class Values:
    """Several functions without observables, which one call evaluates."""

    def __init__(self, nodes: Sequence[Any], names: Sequence[str]) -> None:
        self._sum = Function(root().RooAddition("roosig_values", "", arg_list(nodes)), (), names)
        self._count = len(nodes)

    def __call__(self, points: Array) -> Array:
        """Return ``[point, function]``."""
        points, values = np.ascontiguousarray(points), np.empty((len(points), self._count))
        self._sum.loop.evaluate_terms(points.ctypes.data, *points.shape, values.ctypes.data)
        return values
