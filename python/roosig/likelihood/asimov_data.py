"""Datasets that equal their expectation, global observables included."""

from roosig.basics.arrays import Array
from roosig.likelihood.batch import Batch
from roosig.likelihood.likelihood import Likelihood


class AsimovBatch(Batch):
    """Datasets that have only weights, so fit them on the nodes. Their values are the nearest that Minuit2 can take."""


def asimov_batch(likelihood: Likelihood, points: Array) -> AsimovBatch:
    """The Asimov dataset of each of ``points[point, column]``."""
    weights = likelihood.expected(likelihood.rates(points))
    whole = likelihood.nearest(weights)
    terms = zip(likelihood.terms, likelihood.slices, whole.values, strict=True)
    return AsimovBatch(weights, [weights[:, rows] if term.spec.bins else own for term, rows, own in terms], whole.ends)
