"""Systematics of nearly 100%, which can switch a sample off.

Beyond ±1 such a factor falls exponentially, so a fit that ends there feels no pull from data that want the sample.
"""

import numpy as np

from roosig.basics.arrays import Array
from roosig.likelihood.likelihood import Likelihood
from roosig.likelihood.tabulated import TemplateTerms

# A parameter can switch a sample off if it leaves less than this share of it at ±1.
LEAST_SHARE = 0.05
# A fit that has it beyond the first of these starts again with it within the second, and again from the nominal
# templates. On ATLAS's likelihood for compressed spectra, those two starts lower p by about 5%.
SWITCHED_OFF, SWITCHED_ON = 0.7, 0.35


def revived(likelihood: Likelihood, points: Array, moving: Array) -> tuple[Array, Array]:
    """Return the rows of the points that have switched a sample off, and starts where it is on: two for each."""
    is_fatal, is_interpolated = np.zeros((2, points.shape[1]), bool), np.zeros(points.shape[1], bool)
    for group in likelihood.groups:
        if isinstance(group.term, TemplateTerms):
            columns, logs = group.term.stack.lowest_logs
            side, place = np.nonzero((logs < np.log(LEAST_SHARE)) & np.isin(columns, moving))
            is_fatal[side, columns[place]] = True
            is_interpolated[np.intersect1d(columns, moving)] = True
    size = np.where(points > 0, is_fatal[0], is_fatal[1]) * np.abs(points)
    rows = np.flatnonzero(np.any(size > SWITCHED_OFF, axis=1))
    off = points[rows]
    nearby = np.where(size[rows] > SWITCHED_ON, np.sign(off) * SWITCHED_ON, off)
    # Many lesser systematics can keep it off together.
    return np.r_[rows, rows], np.r_[nearby, np.where(is_interpolated, 0, off)]
