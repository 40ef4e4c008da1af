"""What identifies a question: its model, its data and its hypothesis, the same on every machine.

The values and errors at which a workspace has left its floating parameters are no part of it.
"""

import hashlib
from typing import Any

import numpy as np

from roosig.basics.arrays import Array
from roosig.likelihood.likelihood import Likelihood
from roosig.model.evaluator import TermEvaluator
from roosig.model.hypothesis import Hypothesis
from roosig.model.parameters import Parameters
from roosig.model.statistic import Sides
from roosig.roofit.pyhf_source import PyhfSource
from roosig.roofit.series import Series
from roosig.roofit.structure import Structure

# Fingerprints can be compared only within one scheme. Those of roosig 0.1.0 name none.
SCHEME = 2
# How far each probe of the model strays, as a share of each range. Wide ranges are often invalid far out.
SPREADS = np.geomspace(1e-4, 0.45, 16)
# Where an unbinned density is probed: at so many of its events, and as many places in its range.
PLACES = 128
# Below this, a density is lost in the rounding of its terms.
TINY = 1e-12


def digest(thing: Any) -> str:
    return hashlib.sha256(repr(thing).encode()).hexdigest()[:16]


def _form(structure: Structure, parameters: Parameters) -> Any:
    """The classes, constants and ranges. What is set or scanned belongs to the hypothesis."""
    classes = sorted((name, node.ClassName()) for name, node in structure.nodes.items() if not node.isFundamental())
    free = parameters.names[: len(parameters.free)]
    values = [
        (name, (one.low, one.high) if name in free else one.value)
        for name, one in sorted(structure.parameters.items())
        if name in free or name not in parameters.column
    ]
    return classes, values, sorted((name, term.region.tolist()) for name, term in structure.terms.items())


def _points(parameters: Parameters, members: int, rng: np.random.RandomState) -> Array:
    """Parameter points that follow from the ranges alone. Every other one is at the null."""
    count = len(SPREADS) + 2 * members
    points = parameters.at_points(parameters.start, np.linspace(0, len(parameters.points) - 1, count).astype(int))
    spreads = np.resize(SPREADS, count)
    for column in parameters.free:
        low, high = parameters.lower[column], parameters.upper[column]
        if column in parameters.strengths:
            null = parameters.statistic.null[column]
            room = np.nan_to_num((high if high > null else low) - null, posinf=1.0, neginf=-1.0)
            points[:, column] = null + room * spreads * (np.arange(count) % 2)
        else:
            span = high - low if np.isfinite(high - low) else 1.0
            middle = low + span / 2 if np.isfinite(low) else high - span / 2 if np.isfinite(high) else 0.0
            points[:, column] = middle + span * spreads * rng.uniform(-1, 1, count)
    for index in parameters.envelopes:
        points[:, index] = np.arange(count) // 2 % len(parameters.penalties[index])
    return points


def _places(term: TermEvaluator, rng: np.random.RandomState) -> Array | None:
    """Values of the observables. The likelihood's own nodes would not do, since they adapt to the stored values."""
    if term.is_count:
        return None
    spec = term.spec
    if spec.bins:
        return np.ascontiguousarray(spec.bins.centres.T)
    places = spec.observed[:: len(spec.observed) // PLACES + 1]
    if spec.channel is not None and np.isfinite(spec.region).all():
        low, high = spec.region[0].T
        places = np.r_[places, rng.uniform(low, high, (PLACES, len(low)))]
    return np.ascontiguousarray(places.T)


def probed_rates(likelihood: Likelihood, series: Series) -> list[float]:
    """A few random sums of log densities, which any change of a template or formula would move.

    They may differ in their last digits between machines.
    """
    # Unlike NumPy's newer generators, this one gives the same numbers in every version.
    rng = np.random.RandomState(0)
    points = _points(likelihood.parameters, _members(series), rng)
    sums = np.zeros(len(points))
    for term in likelihood.terms:
        # A term that fits evaluate without RooFit is not worth compiling for these few points.
        evaluator = term.evaluator.one_by_one() if term.family else term.evaluator
        values = np.column_stack(evaluator.evaluate(points[:, term.columns], _places(evaluator, rng)))
        logs = np.nan_to_num(np.log(np.abs(values) + TINY), posinf=0)
        sums += logs @ rng.standard_normal(logs.shape[1])
    return list(sums.tolist())


def _members(series: Series) -> int:
    """The number of signal points that have numbers of their own, each of which must be probed."""
    sources = [series.model.sources[key] for key in series.keys]
    return sum(len(source.models) if isinstance(source, PyhfSource) else 1 for source in sources)


def fingerprint(likelihood: Likelihood, series: Series, hypothesis: Hypothesis) -> dict[str, Any]:
    """Digests of what must be equal."""
    parameters, grid = likelihood.parameters, hypothesis.points.grid
    axes = {
        name: [value if isinstance(value, str) else f"{value:.9g}" for value in values.tolist()]
        for name, values in (grid.axes if grid and grid.is_rectangle else hypothesis.points.columns).items()
    }
    pois = parameters.names[: len(parameters.pois)]
    limits = [ends[parameters.strengths].tolist() for ends in (parameters.lower, parameters.upper)]
    conventions = hypothesis.sides is Sides.TWO, hypothesis.sides is Sides.UNCAPPED, *hypothesis.conventions.values()
    return {
        "scheme": SCHEME,
        "model": digest([_form(structure, parameters) for structure in series.structures]),
        "data": digest([hashlib.sha256(term.observed.tobytes()).hexdigest() for term in likelihood.terms]),
        "hypothesis": digest(
            [axes, sorted(hypothesis.fixed.items()), pois, parameters.statistic.null.tolist(), limits, conventions]
        ),
    }
