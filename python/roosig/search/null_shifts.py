"""Further starts for null fits in which a shift or a floating mass moves a peak.

That peak is a resonance of the background, or a spurious signal. At a spurious signal of zero its position has no
slope at all, so no fit could find its way there.
"""

from dataclasses import dataclass

import numpy as np

from roosig.basics.arrays import Array
from roosig.fitting.probing import channel_rates
from roosig.likelihood.likelihood import Likelihood
from roosig.search.expansions import NUISANCES, Expansions, gains
from roosig.search.nulls import Nulls, generic_null
from roosig.search.projections import SCORES
from roosig.search.shifts import START_SPACING, Shifts, neighbours, shifted

# A null fit also starts from each position that is lower than its neighbours, and within this NLL of the lowest.
# It allows for the fall from a start to its minimum; less could miss the lowest, and so bias q high.
RIVAL_NLL = 3.0
# A floating mass is tried at this many positions.
MASS_POSITIONS = 64
# Rates that agree to this share differ only by rounding.
SAME_RATE = 1e-9
# A start within this share of the way to the next is in the same dip as a fit.
SAME_DIP = 0.6


@dataclass(frozen=True, eq=False)
class NullShifts:
    """``expansions`` are about ``[position * null]``. A step from one must leave ``duals @ point`` as it is.

    ``along[expansion, score, direction]`` is an orthonormal basis of the whitened scores that would change it.
    """

    expansions: Expansions
    axes: Array
    duals: Array
    neighbours: Array
    along: Array

    @classmethod
    def of(cls, likelihood: Likelihood, nulls: Nulls, shifts: Shifts) -> "NullShifts | None":
        """Return None where neither the shifts nor a floating mass move the null."""
        parameters, generic = likelihood.parameters, generic_null(likelihood, nulls.ensemble)
        units = np.eye(len(parameters.names))[parameters.shapes[:1]] if len(parameters.shapes) else shifts.axes[:0]

        def moves_null(steps: Array) -> Array:
            rates = channel_rates(likelihood, np.r_[generic[None], generic + steps])
            return np.asarray(~np.isclose(rates[1:], rates[0], rtol=SAME_RATE, atol=0).all(axis=1))

        if len(units) and moves_null(units * parameters.scale[parameters.shapes[0]])[0]:
            column, lattice = parameters.shapes[0], np.arange(MASS_POSITIONS)[:, None]
            low, high = parameters.lower[column], parameters.upper[column]
            positions, spacing = np.linspace(low, high, MASS_POSITIONS, retstep=True)
            offsets, axes, duals = np.outer(positions - nulls.ensemble[column], units), units * spacing, units / spacing
        elif len(shifts := shifts[moves_null(shifts.axes * shifts.leading)]):
            lattice, offsets, duals = shifts.lattice, shifts.offsets, shifts.lattice_duals
            axes = shifts.axes * (START_SPACING / shifts.angles)[:, None]
        else:
            return None
        expansions = Expansions(likelihood, nulls.ensemble, shifted(likelihood, nulls.points, offsets))
        along = np.linalg.qr(expansions.whiten[..., NUISANCES] @ duals[:, expansions.columns].T)[0]
        return cls(expansions, axes, duals, neighbours(lattice), along.astype(np.float32))

    def gains(self, weights: Array) -> Array:
        """Return ``[dataset, null]``: the quick gain of each null fit, from its best position."""
        projected = self.expansions.project(weights)
        each = gains(projected) - self.expansions.stray_cost(projected, self.duals)
        return np.asarray(each.reshape(len(weights), len(self.neighbours), -1).max(axis=1))

    def starts(self, weights: Array, datasets: Array, nulls: Array, fitted: Array) -> tuple[Array, Array]:
        """Return the rows of ``datasets`` that have a start away from their ``fitted`` points, and those starts.

        Row i is the fit of ``weights[datasets[i]]`` at the null ``nulls[i]``.
        """
        expansions, count = self.expansions, len(self.neighbours)
        parameters, stride = expansions.likelihood.parameters, len(expansions.points) // count
        nll = np.empty((len(datasets), count))
        for null in np.unique(nulls).tolist():
            rows, which = nulls == null, np.arange(count) * stride + null
            projected = expansions.project(weights[datasets[rows]], which)
            held = np.einsum("ipa,apd->iad", projected[:, SCORES], self.along[which])
            nll[rows] = ((held**2).sum(axis=2) - gains(projected)) / 2
        around = nll[:, self.neighbours].min(axis=2)
        row, place = np.nonzero((nll <= around) & (nll < nll.min(axis=1, keepdims=True) + RIVAL_NLL))
        which, zero = place * stride + nulls[row], np.zeros(len(expansions.points))
        starts = expansions.starts(weights, datasets[row], which, (zero, zero))
        starts -= (starts - expansions.points[which]) @ self.duals.T @ self.axes
        starts[:, parameters.free] = starts[:, parameters.free].clip(parameters.lower, parameters.upper)
        is_new = np.abs((starts - fitted[row]) @ self.duals.T).max(axis=1, initial=0) > SAME_DIP
        return row[is_new], starts[is_new]
