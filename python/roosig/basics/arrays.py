"""Array helpers that every layer uses."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
SomeRows = TypeVar("SomeRows", bound="Rows")
# Edges closer than this share of the range are the same edge.
SAME_EDGE = 1e-9
# The exponential of less than this is lost in a sum that includes 1, and is slow to compute where it underflows.
NEGLIGIBLE_LOG = -60.0


class Rows:
    """The base of a dataclass whose fields are arrays with one row for each item."""

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self: SomeRows, rows: Array | slice) -> SomeRows:
        return type(self)(*(column[rows] for column in vars(self).values()))

    def __setitem__(self: SomeRows, rows: Array | slice, other: SomeRows) -> None:
        for name, column in vars(self).items():
            column[rows] = getattr(other, name)

    def __add__(self: SomeRows, other: SomeRows) -> SomeRows:
        return self.joined([self, other])

    @classmethod
    def joined(cls: type[SomeRows], pieces: Iterable[SomeRows]) -> SomeRows:
        return cls(*map(np.concatenate, zip(*(vars(piece).values() for piece in pieces), strict=True)))


def chunks(count: int, elements_each: float, budget: float = 2e6) -> Iterator[slice]:
    """Cut ``range(count)`` into slices whose work arrays hold about ``budget`` elements."""
    size = max(1, int(budget / max(elements_each, 1)))
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def as_run(indices: Array) -> Array | slice:
    """Consecutive indices as a slice, which NumPy takes several times faster; any others as they are."""
    is_run = len(indices) and indices[-1] - indices[0] == len(indices) - 1 and (indices[1:] > indices[:-1]).all()
    return slice(int(indices[0]), int(indices[-1]) + 1) if is_run else indices


def distinct_rows(rows: Array) -> tuple[Array, Array]:
    """Return the first index of each distinct row, and each row's place among those."""
    if not rows.shape[1]:
        return np.zeros(min(len(rows), 1), int), np.zeros(len(rows), int)
    rows = np.ascontiguousarray(rows)
    keys = rows.view(f"V{rows.shape[1] * rows.itemsize}").ravel()
    _, first, place = np.unique(keys, return_index=True, return_inverse=True)
    return first, place


def distinct_edges(edges: Iterable[float], low: float, high: float) -> Array:
    """The sorted edges between the ends of a range, with those ends."""
    margin, inner = SAME_EDGE * (high - low), np.unique(list(edges))
    inner = inner[(inner > low + margin) & (inner < high - margin)]
    return np.asarray(np.r_[low, inner[np.diff(inner, prepend=-np.inf) > margin], high])


def padded(length: int, steps: int = 8, least_step: int = 1) -> int:
    """RooFit keeps buffers of every length that it has seen, so round up to so many steps of the next power of two."""
    return length + -length % max((1 << length.bit_length()) // steps, least_step)


def finite(values: Array) -> Array:
    """Like `np.nan_to_num`, which takes several passes even where there is nothing to do."""
    return values if np.isfinite(values.sum()) else np.nan_to_num(values)


def log_sum_exp(values: Array) -> Array:
    """Sum over the last axis in logs. Several times faster than SciPy's general version."""
    top = values.max(axis=-1)
    shifted = np.maximum(values - top[..., None], NEGLIGIBLE_LOG)
    return np.asarray(top + np.log(np.exp(shifted, out=shifted).sum(axis=-1)))
