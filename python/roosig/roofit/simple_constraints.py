"""Reading a Gaussian or Poisson constraint on one parameter into numbers."""

from typing import Any

import numpy as np

from roosig.basics.arrays import Array
from roosig.model.parameters import Parameters
from roosig.model.templates import SimpleConstraint
from roosig.roofit.function import Function
from roosig.roofit.lines import LINE_PROBES, line_through
from roosig.roofit.session import variables
from roosig.roofit.stored_term import StoredTerm


def _values(node: Any, term: StoredTerm, parameters: Parameters, points: Array) -> Array:
    if node.isDerived():
        return np.asarray(Function(node, (), parameters.names)(points)[0][:, 0])
    if node.GetName() in parameters.column:
        return points[:, parameters.column[node.GetName()]]
    return np.full(len(points), term.observed[0, 0] if node.GetName() in term.observables else node.getVal())


def _numbers(term: StoredTerm, parameters: Parameters, name: str, points: Array) -> Array | None:
    """Return ``[point, (intercept, slope, measured, sigma)]``; None if the term is no simple constraint on ``name``."""
    pdf, is_gaussian = term.pdf, term.pdf.InheritsFrom("RooGaussian")
    if not (is_gaussian or pdf.InheritsFrom("RooPoisson")):
        return None
    measured, mean = pdf.getX(), pdf.getMean()
    if is_gaussian and name in variables(measured):
        measured, mean = mean, measured
    others = variables(mean).keys() | (variables(pdf.getSigma()).keys() if is_gaussian else set())
    is_fixed = name not in variables(measured) and not (is_gaussian and name in variables(pdf.getSigma()))
    is_measured = term.observables == (measured.GetName(),) or (not term.observables and measured.isDerived())
    if not (is_fixed and is_measured) or others & set(term.observables):
        return None
    moved = np.repeat(points, len(LINE_PROBES), axis=0)
    moved[:, parameters.column[name]] = np.tile(LINE_PROBES, len(points))
    if (lines := line_through(_values(mean, term, parameters, moved).reshape(len(points), -1))) is None:
        return None
    sigma = _values(pdf.getSigma(), term, parameters, points) if is_gaussian else np.full(len(points), np.nan)
    value = _values(measured, term, parameters, points)
    return np.asarray(np.c_[lines, value if is_gaussian or pdf.getNoRounding() else np.floor(value), sigma])


def simple_constraint(terms: list[StoredTerm], parameters: Parameters) -> SimpleConstraint | None:
    """A constraint as numbers, given its term in each workspace of the series; None if it has another form."""
    columns = {parameters.column[name] for term in terms for name in term.parameters if name in parameters.column}
    if len(free := [column for column in columns if column < parameters.member]) != 1:
        return None
    is_same_everywhere = len(columns) == len(terms) == 1
    points = parameters.at_points(parameters.start, np.arange(1 if is_same_everywhere else len(parameters.points)))
    numbers = np.empty((len(points), 4))
    for member, term in enumerate(terms):
        rows = points[:, parameters.member] == member
        if (own := _numbers(term, parameters, parameters.names[free[0]], points[rows])) is None:
            return None
        numbers[rows] = own
    intercept, slope, measured, sigma = numbers.T
    return SimpleConstraint(free[0], intercept, slope, measured, None if np.isnan(sigma).all() else sigma)
