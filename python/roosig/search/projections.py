"""The linear maps from a change of the data to the whitened scores and the log likelihood ratio at some points.

`Expansions` takes whichever of `Dense` and `ByTerm` is the smaller, for each window of the scan.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from roosig.basics.arrays import Array, as_run
from roosig.likelihood.likelihood import Likelihood
from roosig.likelihood.windows import JointWeights, Window

# The rows of a projection: the whitened SCORES, of which the last is the SIGNAL_SCORE, and then the LOG_RATIO.
SCORES, SIGNAL_SCORE, LOG_RATIO = slice(None, -1), -2, -1
# These keep scores and their squares, and other values, within single precision.
LARGEST_SCORE, HUGE = 1e6, 1e30
# One product for each term is worth its calls if it spares so many elements for each, and so many times its own.
# They change only the time.
SPARED_FOR_EACH_TERM, LEAST_GAIN = 1000, 4


class TermSlopes(NamedTuple):
    """The slopes ``[point, own score, own node]`` of the log rates, which are zero for other scores and nodes."""

    scores: Array
    nodes: Array | slice
    slopes: Array


def _sizes(likelihood: Likelihood) -> tuple[int, int]:
    """The elements for each point of a `Dense` projection, and of one `ByTerm`."""
    scores, free = len(likelihood.parameters.background) + 1, len(likelihood.parameters.free)
    own = sum(group.term.size * np.count_nonzero(group.term.columns < free) for group in likelihood.groups)
    return (scores + 1) * likelihood.size, int(own) + likelihood.size + scores**2


def is_by_term(likelihood: Likelihood) -> bool:
    dense, by_term = _sizes(likelihood)
    return dense > max(LEAST_GAIN * by_term, by_term + SPARED_FOR_EACH_TERM * len(likelihood.groups))


def elements(likelihood: Likelihood) -> int:
    """Those of its projection, for each point."""
    return _sizes(likelihood)[is_by_term(likelihood)]


class Dense:
    """One matrix ``[row, point, node]``."""

    def __init__(self, points: int, scores: int, nodes: int) -> None:
        self._matrix = np.empty((scores + 1, points, nodes), np.float32)

    def fill(self, points: slice, whiten: Array, terms: list[TermSlopes], ratios: Array) -> None:
        """Take L⁻¹, the slopes and the log ratios of the rates at some points. Here one term has all slopes."""
        scores = whiten @ terms[0].slopes
        self._matrix[SCORES, points] = scores.clip(-LARGEST_SCORE, LARGEST_SCORE, out=scores).transpose(1, 0, 2)
        self._matrix[LOG_RATIO, points] = ratios

    def at_every(self, change: Array, which: Array | slice) -> Array:
        """Return ``[dataset, row, point]`` for ``change[dataset, node]``, at the points ``which``."""
        matrix = self._matrix[:, which]
        return np.asarray((change @ matrix.reshape(-1, matrix.shape[2]).T).reshape(len(change), *matrix.shape[:2]))

    def at_own(self, change: Array, which: Array | slice) -> Array:
        """Return ``[dataset, score]``, for each dataset at its own point."""
        return np.asarray(np.einsum("pik,ik->ip", self._matrix[SCORES, which], change))

    def slopes(self, scores: slice, which: Array | slice) -> Array:
        """Return ``[point, score, node]``: the slopes of some whitened scores in the data."""
        return self._matrix[SCORES][scores, which].transpose(1, 0, 2)


class ByTerm:
    """For many channels with parameters of their own: each term's scores are summed, and only then whitened.

    The methods are those of `Dense`.
    """

    def __init__(self, points: int, scores: int, nodes: int) -> None:
        self._whiten = np.empty((points, scores, scores), np.float32)
        self._ratios, self._terms = np.empty((points, nodes), np.float32), list[TermSlopes]()

    def fill(self, points: slice, whiten: Array, terms: list[TermSlopes], ratios: Array) -> None:
        self._terms = self._terms or [
            term._replace(slopes=np.empty((len(self._whiten), *term.slopes.shape[1:]), np.float32)) for term in terms
        ]
        # In units of each parameter's error, all numbers suit single precision.
        unit = np.einsum("app->ap", whiten)
        self._whiten[points], self._ratios[points] = whiten / np.where(unit > 0, unit, 1)[:, None], ratios
        for own, term in zip(self._terms, terms, strict=True):
            own.slopes[points] = np.clip(term.slopes * unit[:, term.scores, None], -LARGEST_SCORE, LARGEST_SCORE)

    def at_every(self, change: Array, which: Array | slice) -> Array:
        whiten, by_node = self._whiten[which], np.ascontiguousarray(change.T)
        summed = np.zeros((*whiten.shape[:2], len(change)), np.float32)
        for scores, nodes, slopes in self._terms:
            own = slopes[which]
            summed[:, scores] += (own.reshape(-1, own.shape[2]) @ by_node[nodes]).reshape(*own.shape[:2], -1)
        rows = np.concatenate([whiten @ summed, (self._ratios[which] @ by_node)[:, None]], axis=1)
        return np.ascontiguousarray(rows.transpose(2, 1, 0))

    def at_own(self, change: Array, which: Array | slice) -> Array:
        summed = np.zeros((len(change), self._whiten.shape[1]), np.float32)
        for scores, nodes, slopes in self._terms:
            summed[:, scores] += np.einsum("ipk,ik->ip", slopes[which], change[:, nodes])
        return np.asarray((self._whiten[which] @ summed[..., None])[..., 0])

    def slopes(self, scores: slice, which: Array | slice) -> Array:
        whiten = self._whiten[which, scores]
        found = np.zeros((*whiten.shape[:2], self._ratios.shape[1]), np.float32)
        for own, nodes, slopes in self._terms:
            found[..., nodes] = whiten[..., own] @ slopes[which]
        return found


@dataclass(frozen=True, eq=False)
class Part:
    """The ``projection`` at the ``points`` that lie in one window, of data less the ``centre``."""

    points: Array
    window: Window
    centre: Array
    projection: Dense | ByTerm

    def change(self, weights: Array) -> Array:
        return np.asarray((weights - self.centre).astype(np.float32))


class Matrix:
    """The parts of all windows as one. Its methods are those of `Dense`, for the weights at all ``nodes``.

    ``size`` counts the products that one dataset takes.
    """

    def __init__(self, parts: list[Part], nodes: int) -> None:
        self._parts, self._nodes = parts, nodes
        self._joint = JointWeights([part.window for part in parts]) if len(parts) > 1 else None
        self.size = sum(len(part.points) * elements(part.window.likelihood) for part in parts)
        self._part_of, self._place = np.empty((2, sum(len(part.points) for part in parts)), int)
        for index, part in enumerate(parts):
            self._part_of[part.points], self._place[part.points] = index, np.arange(len(part.points))

    def _joined(
        self, which: Array | slice, axis: int, piece: Callable[[Part, Array | slice, Array | slice], Array]
    ) -> Array:
        """Join along an axis what each part gives, from its places among these points and theirs in the part."""
        part_of, place = self._part_of[which], self._place[which]
        if len(self._parts) == 1 or not len(place):
            return piece(self._parts[0], slice(None), which)
        rows = {index: np.flatnonzero(part_of == index) for index in np.unique(part_of).tolist()}
        pieces = [piece(self._parts[index], own, as_run(place[own])) for index, own in rows.items()]
        return np.concatenate(pieces, axis).take(np.argsort(np.concatenate(list(rows.values()))), axis)

    def at_every(self, weights: Array, which: Array | slice) -> Array:
        each = self._joint(weights) if self._joint else [self._parts[0].window.weights(weights)]
        data = dict(zip(self._parts, each, strict=True))
        return self._joined(which, 2, lambda part, _, own: part.projection.at_every(part.change(data[part]), own))

    def at_own(self, weights: Array, which: Array) -> Array:
        def piece(part: Part, rows: Array | slice, own: Array | slice) -> Array:
            return part.projection.at_own(part.change(part.window.weights(weights[rows])), own)

        return self._joined(which, 0, piece)

    def slopes(self, scores: slice, which: Array | slice = slice(None)) -> Array:
        def piece(part: Part, _: object, own: Array | slice) -> Array:
            slopes = part.projection.slopes(scores, own)
            return part.window.interpolated(slopes.reshape(-1, slopes.shape[2])).reshape(*slopes.shape[:2], self._nodes)

        return self._joined(which, 0, piece)
