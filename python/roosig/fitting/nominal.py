"""What the constraint terms alone say of the nuisance parameters."""

from dataclasses import dataclass

import numpy as np

from roosig.basics.arrays import Array
from roosig.fitting.newton import newton
from roosig.likelihood.batch import Batch
from roosig.likelihood.derivatives import Derivatives
from roosig.likelihood.information import whitening
from roosig.likelihood.likelihood import Likelihood


@dataclass(frozen=True, eq=False)
class Nominal:
    """``point`` has the constrained ``columns`` where their constraints are largest, and the others as stored.

    A stored value may be left from a fit, so it is not taken for nominal where a constraint says otherwise.
    ``widths`` are the constraints' standard deviations, one for each of the columns.
    """

    point: Array
    columns: Array
    widths: Array

    @classmethod
    def of(cls, likelihood: Likelihood, data: Batch, start: Array) -> "Nominal":
        """Fit the constraint terms alone to the global observables of one dataset, from the point ``start``."""
        parameters, terms = likelihood.parameters, [term for term in likelihood.terms if term.spec.channel is None]
        columns = np.intersect1d(parameters.nuisances, likelihood.constrained)
        if not len(columns):
            return cls(start, columns, np.zeros(0))
        constraints = likelihood.with_terms(terms)
        weights = data.weights[:, likelihood.mask([term.spec.channel is None for term in likelihood.terms])]
        point = newton(constraints, weights, start[None], columns, parameters.scale, patient=True).points
        rates = constraints.rates(point)
        slopes = Derivatives(constraints, columns).jacobian(point, rates)[0]
        widths = np.linalg.norm(whitening(slopes, constraints.variance(rates))[0], axis=0)
        within_range = np.minimum(widths, (parameters.upper - parameters.lower)[columns])
        return cls(point[0], columns[widths > 0], within_range[widths > 0])

    def pulls(self, point: Array) -> Array:
        """How far each constrained parameter is from its nominal value, in widths of its constraint."""
        return np.asarray((point - self.point)[..., self.columns] / self.widths)
