"""Array helpers that every layer uses."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def chunks(count: int, elements_each: float, budget: float = 2e6) -> Iterator[slice]:
    """Cut ``range(count)`` into slices whose work arrays hold about ``budget`` elements."""
    size = max(1, int(budget / max(elements_each, 1)))
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def distinct_rows(rows: Array) -> tuple[Array, Array]:
    """Return the first index of each distinct row, and each row's place among those."""
    if not rows.shape[1]:
        return np.zeros(min(len(rows), 1), int), np.zeros(len(rows), int)
    rows = np.ascontiguousarray(rows)
    keys = rows.view(f"V{rows.shape[1] * rows.itemsize}").ravel()
    _, first, place = np.unique(keys, return_index=True, return_inverse=True)
    return first, place


def log_sum_exp(values: Array) -> Array:
    """Sum over the last axis in logs. Several times faster than SciPy's general version."""
    top = values.max(axis=-1)
    shifted = np.maximum(values - top[..., None], -60.0)
    return np.asarray(top + np.log(np.exp(shifted, out=shifted).sum(axis=-1)))
