"""Finding each constraint and the global observables that toys must draw for it."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from roosig.basics.errors import InputError, listing
from roosig.roofit.choices import Choice
from roosig.roofit.session import (
    arg_list,
    by_name,
    factors,
    inheriting,
    limits,
    members,
    root,
    variables,
)
from roosig.roofit.stored_term import StoredTerm

# A log-normal's range spans at least so many standard deviations each way, which leaves out 3e-12 of it. Data can pull
# a narrow one far, so it gets up to the second number, while that is within the last in the logarithm.
LOGNORMAL_REACH, PULLED_REACH, WIDEST_LOG = 7, 20, 2.0


def attached(pdf: Any, columns: set[str]) -> dict[str, Any]:
    """The factors of any product in the pdf that depend on no observable."""
    found = {factor.GetName(): factor for product in inheriting(pdf, "RooProdPdf") for factor in factors(product)}
    return {name: factor for name, factor in found.items() if not columns & variables(factor).keys()}


def detached(workspace: Any, choice: Choice, columns: set[str], notes: list[str]) -> list[Any]:
    """Constraints outside the pdf: the external ones, and those of listed global observables."""
    inside = [node for pdf in (choice.pdf, *choice.external_constraints) for node in inheriting(pdf, "RooAbsPdf")]
    names = {node.GetName() for node in inside}
    used = variables(choice.pdf)
    covered = {name for pdf in choice.external_constraints for name in variables(pdf)} | used.keys()
    floating = {name for name, leaf in used.items() if not leaf.isConstant()} - columns - choice.global_observables
    loose = {
        name: pdf
        for name, pdf in by_name(workspace.allPdfs()).items()
        if name not in names
        and not pdf.InheritsFrom("RooProdPdf")
        and not columns & variables(pdf).keys()
        and floating & variables(pdf).keys()
    }
    found: dict[str, Any] = {}
    for observable in sorted(choice.global_observables - covered):
        owners = {name: pdf for name, pdf in loose.items() if observable in variables(pdf)}
        if len(owners) > 1:
            raise InputError(f"{listing(owners)} could each constrain with {observable}. Choose with --constraint.")
        found |= owners
    if found:
        notes.append(f"Attached {listing(found)}, outside the pdf but with a listed global observable.")
    if unused := loose.keys() - found.keys():
        notes.append(f"Not using {listing(sorted(unused))}, which the pdf does not include (--constraint adds one).")
    return [*choice.external_constraints, *found.values()]


def _kind(pdf: Any) -> str | None:
    """The standard constraint that a pdf is, or derives from."""
    return next(filter(pdf.InheritsFrom, ("RooGaussian", "RooLognormal", "RooMultiVarGaussian", "RooPoisson")), None)


def _per_bin(pdf: Any, keep: list[Any]) -> list[Any]:
    """A RooHistConstraint as the Poisson terms that it multiplies; any other constraint as it is."""
    if not pdf.InheritsFrom("RooHistConstraint"):
        return [pdf]
    terms = []
    for gamma, nominal in zip(*(members(pdf.getProxy(place)) for place in (0, 1)), strict=True):
        name, size = f"{pdf.GetName()}_{gamma.GetName()}", root().RooFit.RooConst(nominal.getVal())
        keep.append(mean := root().RooProduct(f"{name}_mean", "", arg_list([gamma, size])))
        terms.append(root().RooPoisson(name, "", nominal, mean, True))
    return terms


def _sides(pdf: Any) -> list[list[Any]]:
    """The arguments of a standard constraint that could be its measured values."""
    kind = _kind(pdf)
    if kind == "RooGaussian":
        return [[pdf.getX()], [pdf.getMean()]]
    if kind == "RooLognormal":
        return [[pdf.getX()], [pdf.getMedian()]]
    if kind == "RooMultiVarGaussian":
        return [members(pdf.xVec()), members(pdf.muVec())]
    return [[pdf.getX()]] if kind == "RooPoisson" else []


def _natural_range(pdf: Any, value: float) -> tuple[float, float]:
    """A range so wide that normalising over it leaves the likelihood as it was."""
    if _kind(pdf) == "RooLognormal":
        shape = pdf.getShapeK().getVal()
        width = abs(shape if pdf.useStandardParametrization() else np.log(shape))
        factor = np.exp(max(LOGNORMAL_REACH * width, min(PULLED_REACH * width, WIDEST_LOG)))
        return value / factor, value * factor
    return (0.0 if _kind(pdf) == "RooPoisson" else -np.inf), np.inf


def _rebuild(pdf: Any, side: int, measured: list[Any]) -> Any:
    """The same constraint about new measured values."""
    name, kind, sides = pdf.GetName(), _kind(pdf), _sides(pdf)
    if kind == "RooPoisson":
        return root().RooPoisson(name, "", measured[0], pdf.getMean(), pdf.getNoRounding())
    other = sides[1 - side]
    if kind == "RooMultiVarGaussian":
        # It is symmetric, and RooFit generates only its first arguments directly.
        return root().RooMultiVarGaussian(name, "", arg_list(measured), arg_list(other), pdf.covarianceMatrix())
    if kind == "RooGaussian":
        return root().RooGaussian(name, "", measured[0], other[0], pdf.getSigma())
    x, median = (other[0], measured[0]) if side else (measured[0], other[0])
    return root().RooLognormal(name, "", x, median, pdf.getShapeK(), pdf.useStandardParametrization())


def _unlisted(pdf: Any, parameters: set[str], uses: Mapping[str, int], keep: list[Any]) -> tuple[Any, list[Any]]:
    """Take the side of a standard constraint that is no parameter as its global observables."""

    def is_measured(argument: Any) -> bool:
        if argument.isDerived() or argument.GetName() in parameters:
            return False
        return bool(argument.isConstant()) or uses[argument.GetName()] == 1

    found = [(index, side) for index, side in enumerate(_sides(pdf)) if all(map(is_measured, side))]
    if len(found) != 1:
        return pdf, []
    ((index, side),) = found
    measured = []
    for place, argument in enumerate(side):
        is_own = argument.InheritsFrom("RooRealVar") and uses[argument.GetName()] == 1
        name = argument.GetName() if is_own else f"{pdf.GetName()}_measured_{place}"
        measured.append(root().RooRealVar(name, "", argument.getVal(), *_natural_range(pdf, argument.getVal())))
        measured[-1].setConstant(True)
    keep += measured
    return _rebuild(pdf, index, measured), measured


def constraint_terms(
    pdfs: Iterable[Any],
    choice: Choice,
    parameters: set[str],
    values: Mapping[str, float],
    keep: list[Any],
    notes: list[str],
) -> list[StoredTerm]:
    """Describe each constraint. ``keep`` receives the new objects that they depend on."""
    shaped = {f.GetName(): f for pdf in pdfs for f in factors(pdf) if not f.InheritsFrom("RooUniform")}
    singles = {pdf.GetName(): pdf for factor in shaped.values() for pdf in _per_bin(factor, keep)}
    keep += singles.values()
    uses = Counter(name for pdf in singles.values() for name in variables(pdf))
    terms, guessed = [], list[str]()
    for name, pdf in singles.items():
        measured = [leaf for key, leaf in variables(pdf).items() if key in choice.global_observables]
        if not measured:
            pdf, measured = _unlisted(pdf, parameters | choice.nuisances | set(choice.pois), uses, keep)
            if any(not leaf.isConstant() for leaf in variables(pdf).values()):
                guessed += [leaf.GetName() for leaf in measured]
        elif _kind(pdf) == "RooGaussian" and pdf.selfNormalized():
            # Its likelihood ignores the range of its global observable, and so must its toys.
            for leaf in measured:
                leaf.setRange(-np.inf, np.inf)
        elif _kind(pdf) == "RooMultiVarGaussian":
            for index, side in enumerate(_sides(pdf)):
                if {leaf.GetName() for leaf in side} == {leaf.GetName() for leaf in measured}:
                    pdf, measured = _rebuild(pdf, index, side), side
                    break
        names = tuple(leaf.GetName() for leaf in measured)
        observed = np.array([[values.get(leaf.GetName(), leaf.getVal()) for leaf in measured]])
        region = np.array([limits(leaf) for leaf in measured]).reshape(1, -1, 2)
        obstacle = None
        if not measured:
            obstacle = f"toys cannot tell what to draw for the constraint {name}. Name it with --global-observable."
        for key, value, (low, high) in zip(names, observed[0], region[0], strict=True):
            if uses[key] > 1 or key in parameters:
                obstacle = f"the global observable {key} enters the likelihood outside its constraint {name}."
            if not low <= value <= high:
                obstacle = (
                    f"the global observable {key} = {value:g} lies outside its own range [{low:g}, {high:g}]. "
                    f"Widen that with --range {key}=LO:HI."
                )
        terms.append(StoredTerm(name, names, observed, region, pdf=pdf, obstacle=obstacle))
    if guessed:
        notes.append(f"Toys also draw {listing(guessed)}, not listed as global observables.")
    return terms
