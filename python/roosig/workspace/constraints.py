"""Finding each constraint and the global observables that toys must draw for it."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from roosig.errors import InputError, listing
from roosig.workspace.channels import factors
from roosig.workspace.choices import Choice
from roosig.workspace.parts import Part, limits
from roosig.workspace.session import arg_list, by_name, components, members, root, variables


def attached(pdf: Any, columns: set[str]) -> dict[str, Any]:
    """The factors of any product in the pdf that depend on no observable."""
    products = (node for node in components(pdf) if node.InheritsFrom("RooProdPdf"))
    found = {factor.GetName(): factor for product in products for factor in factors(product)}
    return {name: factor for name, factor in found.items() if not columns & variables(factor).keys()}


def detached(workspace: Any, choice: Choice, columns: set[str], notes: list[str]) -> list[Any]:
    """Constraints outside the pdf: the external ones, and those of listed global observables."""
    inside = [node for pdf in (choice.pdf, *choice.external_constraints) for node in components(pdf)]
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


def _sides(pdf: Any) -> list[list[Any]]:
    """The arguments of a standard constraint that could be its measured values."""
    kind = pdf.ClassName()
    if kind == "RooGaussian":
        return [[pdf.getX()], [pdf.getMean()]]
    if kind == "RooLognormal":
        return [[pdf.getX()], [pdf.getMedian()]]
    if kind == "RooMultiVarGaussian":
        return [members(pdf.xVec()), members(pdf.muVec())]
    return [[pdf.getX()]] if kind == "RooPoisson" else []


def _natural_range(pdf: Any, value: float) -> tuple[float, float]:
    """A range so wide that normalising over it leaves the likelihood as it was."""
    if pdf.ClassName() == "RooLognormal":
        shape = pdf.getShapeK().getVal()
        factor = np.exp(7 * abs(shape if pdf.useStandardParametrization() else np.log(shape)))
        return value / factor, value * factor
    return (0.0 if pdf.ClassName() == "RooPoisson" else -np.inf), np.inf


def _rebuild(pdf: Any, side: int, measured: list[Any]) -> Any:
    """The same constraint about new measured values."""
    name, kind, sides = pdf.GetName(), pdf.ClassName(), _sides(pdf)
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
        if argument.ClassName() not in ("RooConstVar", "RooRealVar") or argument.GetName() in parameters:
            return False
        return bool(argument.isConstant()) or uses[argument.GetName()] == 1

    found = [(index, side) for index, side in enumerate(_sides(pdf)) if all(map(is_measured, side))]
    if len(found) != 1:
        return pdf, []
    ((index, side),) = found
    measured = []
    for place, argument in enumerate(side):
        is_own = argument.ClassName() == "RooRealVar" and uses[argument.GetName()] == 1
        name = argument.GetName() if is_own else f"{pdf.GetName()}_measured_{place}"
        measured.append(root().RooRealVar(name, "", argument.getVal(), *_natural_range(pdf, argument.getVal())))
        measured[-1].setConstant(True)
    keep += measured
    return _rebuild(pdf, index, measured), measured


def constraint_parts(
    pdfs: Iterable[Any],
    choice: Choice,
    parameters: set[str],
    values: Mapping[str, float],
    keep: list[Any],
    notes: list[str],
) -> list[Part]:
    """Describe each constraint. ``keep`` receives the new objects that they depend on."""
    terms = {factor.GetName(): factor for pdf in pdfs for factor in factors(pdf) if factor.ClassName() != "RooUniform"}
    uses = Counter(name for pdf in terms.values() for name in variables(pdf))
    parts, guessed = [], list[str]()
    for name, pdf in terms.items():
        measured = [leaf for key, leaf in variables(pdf).items() if key in choice.global_observables]
        if not measured:
            pdf, measured = _unlisted(pdf, parameters | choice.nuisances | set(choice.pois), uses, keep)
            if any(not leaf.isConstant() for leaf in variables(pdf).values()):
                guessed += [leaf.GetName() for leaf in measured]
        elif pdf.ClassName() == "RooMultiVarGaussian":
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
        parts.append(Part(name, pdf, names, observed, region, obstacle=obstacle))
    if guessed:
        notes.append(f"Toys also draw {listing(guessed)}, not listed as global observables.")
    return parts
