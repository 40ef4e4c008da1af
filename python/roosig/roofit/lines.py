"""Recognising a function that is linear in one parameter, from its values."""

import numpy as np

from roosig.basics.arrays import Array

# The first two of these values of the parameter give the line. The others must be on it, to this share of the largest.
LINE_PROBES, ON_LINE = np.array([0.0, 1.0, -3.7, 0.31, 7.3]), 1e-12


def line_through(values: Array) -> Array | None:
    """Return ``[..., (intercept, slope)]`` for ``values[..., probe]``; None unless all are on their lines.

    >>> line_through(2 + 3 * LINE_PROBES).tolist(), line_through(LINE_PROBES**2)
    ([2.0, 3.0], None)
    """
    intercept, slope = values[..., :1], values[..., 1:2] - values[..., :1]
    is_line = np.allclose(intercept + slope * LINE_PROBES, values, rtol=0, atol=ON_LINE * np.abs(values).max())
    return np.concatenate([intercept, slope], axis=-1) if is_line else None
