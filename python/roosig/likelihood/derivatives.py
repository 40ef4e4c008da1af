"""Derivatives of the rates, by one-sided differences of only the parameters that each term has.

A lone parameter touches one bin of a term, as a HistFactory gamma does. One evaluation moves all
that touch different bins.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from roosig.basics.arrays import Array, finite
from roosig.likelihood.constraints import Constraints
from roosig.likelihood.likelihood import Likelihood, PerBin, Rates
from roosig.likelihood.stack_slopes import StackSteps
from roosig.likelihood.stacks import Kinks
from roosig.likelihood.tabulated import TemplateTerms

# The step of a numerical derivative, in standard deviations of the parameter.
STEP = 1e-5
# Beyond so many events, that would change the rates by little more than rounding, so the step grows, up to a limit.
MANY_EVENTS, LONGEST_STEP = 1e4, 1e-2
# A relative change below this is rounding.
ROUNDING = 1e-14
# A term with no more parameters than this gains too little from sharing evaluations. It changes only the time.
FEW_PARAMETERS = 4
# Parameters that move together each take another multiple of their step, up to this, so that no two effects cancel.
UNEVEN_STEPS = 2.0


class TermSteps:
    """The evaluations that give one term's slopes.

    A *lone* parameter touches one node. It is *narrow* if the fit keeps only its slope at that node, and otherwise
    *wide*: like any other parameter, it then has a slope at every node. The wide parameters come first.

    Args:
        likelihood: The whole likelihood.
        index: Which of its terms.
        place: For each column of a point, its place among the moving columns, or -1.
        wide: The place of the first narrow parameter.

    Attributes:
        columns: ``[parameter]``: the moving columns that the term depends on.
        own: ``[parameter]``: the same, counted among the term's own columns.
        evaluation: ``[parameter]``: which evaluation moves it.
        lone: ``[lone]``: which parameters are lone. ``nodes`` has the node of each, and ``is_narrow`` its kind.
        places: ``[wide]``: places among the moving columns.
        narrow_places: ``[narrow]``: the same for the narrow parameters, whose nodes are ``narrow_nodes``.
    """

    def __init__(self, likelihood: Likelihood, index: int, place: Array, wide: int) -> None:
        self.index, self.term, self.rows = index, likelihood.terms[index], likelihood.slices[index]
        columns, lone = self.term.evaluator.columns, likelihood.per_bin.nodes.get(index, {})
        self.own = np.flatnonzero(place[columns] >= 0)
        self.own = self.own[np.argsort(place[columns[self.own]])]
        self.columns = columns[self.own]
        self.lone = np.flatnonzero([column in lone for column in self.columns])
        self.nodes = np.array([lone[column] for column in self.columns[self.lone]], int)
        self.evaluation = _share_evaluations(self.columns, lone)
        self.is_narrow = place[self.columns[self.lone]] >= wide
        self.places, self.narrow_places = np.split(place[self.columns], [len(self.own) - self.is_narrow.sum()])
        self.narrow_nodes, self.may_be_lone = self.nodes[self.is_narrow], True
        self._arguments = likelihood, index, place, wide
        # The parameters that last had no effect, and the steps of the others.
        self._idle: tuple[Array, TermSteps] | None = None

    def _differences(self, points: Array, rates: Array, total: Array, steps: Array) -> tuple[Array, Array, Array]:
        """Forward differences of the rate r_k at each node and of the total T, for a step h_j in each parameter θ_j.

            ∂ ln r_k / ∂θ_j ≈ Δ ln r_k / h_j,   with Δ ln r_k = [r_k(θ + h_j) - r_k(θ)] / r_k(θ); see `Term.change`
            ∂T / ∂θ_j ≈ ΔT / h_j

        Args:
            points: θ, as ``[point, own column]``.
            rates: r(θ), as ``[point, node]``.
            total: T(θ), as ``[point]``.
            steps: h, as ``[point, parameter]``.

        Returns:
            The three arrays of `Slopes`.
        """
        moved, steps = self._stepped(points, steps)
        log_change, total_change = self._changes(moved, rates, total)
        wide, narrow_slopes = len(self.places), steps[:, :0]
        # Without lone parameters, each evaluation is that of one parameter already.
        if len(self.lone):
            at_node = log_change[:, self.evaluation[self.lone], self.nodes]  # [point, lone]
            log_change = self._log_change_by_parameter(log_change, at_node)
            total_change = self._total_change_by_parameter(total_change, at_node, rates)
            narrow_slopes = at_node[:, self.is_narrow] / steps[:, wide:]
        log_change /= steps[:, :wide, None]
        return log_change, narrow_slopes, total_change / steps

    def _stepped(self, points: Array, steps: Array) -> tuple[Array, Array]:
        """Return θ + h as ``[point, evaluation, own column]``, and h as rounding has left it."""
        moved = np.repeat(points[:, None], self.evaluation.max() + 1, axis=1)
        moved[:, self.evaluation, self.own] += steps
        return moved, moved[:, self.evaluation, self.own] - points[:, self.own]

    def _changes(self, moved: Array, rates: Array, total: Array) -> tuple[Array, Array]:
        """Return Δ ln r as ``[point, evaluation, node]``, and ΔT as ``[point, evaluation]``."""
        new_rates, new_total = self.term.own_rates(moved.reshape(-1, moved.shape[2]))
        log_change = self.term.change(new_rates.reshape(len(moved), -1, self.term.size), rates[:, None])
        total_change = new_total.reshape(len(moved), -1) - total[:, None]
        # A parameter without effect, as of a pdf that is not chosen, must have no slope. Fits would chase its rounding.
        is_idle = np.abs(log_change[..., 0]) + np.abs(total_change) / (np.abs(total[:, None]) + 1) < ROUNDING
        is_idle[is_idle] = np.abs(log_change[is_idle]).max(axis=1, initial=0) < ROUNDING
        log_change[is_idle], total_change[is_idle] = 0, 0
        if self.term.evaluator.sums_bins and self.term.draws is None:
            # T = Σ_k r_k V_k over bins of volume V_k, so ΔT = Σ_k r_k V_k Δ ln r_k. In this form its rounding
            # cancels in the gradient. The product with zero keeps the NaN of a negative rate.
            expected = rates * self.term.volume
            total_change = 0 * total_change + (log_change @ expected[..., None])[..., 0]
        return log_change, total_change

    def _log_change_by_parameter(self, by_evaluation: Array, at_node: Array) -> Array:
        """Return Δ ln r as ``[point, wide, node]``. Of a shared evaluation, a lone parameter keeps only its node."""
        change, is_wide = by_evaluation[:, self.evaluation[: len(self.places)]], ~self.is_narrow
        change[:, self.lone[is_wide]] = 0
        change[:, self.lone[is_wide], self.nodes[is_wide]] = at_node[:, is_wide]
        return change

    def _total_change_by_parameter(self, by_evaluation: Array, at_node: Array, rates: Array) -> Array:
        """Return ΔT as ``[point, parameter]``. For a lone parameter at node k, it is r_k V_k Δ ln r_k."""
        change = by_evaluation[:, self.evaluation]
        # The product with zero keeps the NaN of a negative rate.
        change[:, self.lone] *= 0
        change[:, self.lone] += at_node * rates[:, self.nodes] * self.term.volume[self.nodes]
        return change

    def slopes(self, points: Array, rates: Rates, steps: Array) -> "Slopes":
        """The slopes at ``points[point, column]``, given the rates there and ``steps[point, free column]``."""
        here = points[:, self.term.columns], rates.nodes[:, self.rows], rates.totals[:, self.index]
        steps = steps[:, self.columns]
        log_rates, narrow, total = self._differences(*here, steps)
        if (stuck := np.isnan(total).any(axis=1)).any():
            # Next to a negative rate, step the other way.
            back = np.where(np.isnan(total[stuck]), -steps[stuck], steps[stuck])
            again = self._differences(here[0][stuck], here[1][stuck], here[2][stuck], back)
            log_rates[stuck], narrow[stuck], total[stuck] = again
        return Slopes(self, log_rates, narrow, total)

    def _have_no_effect(self, idle: Array, points: Array, rates: Rates, steps: Array) -> bool:
        moved = points[:, None, self.term.columns]
        moved[:, 0, self.own[idle]] += steps[:, self.columns[idle]] * np.geomspace(1, UNEVEN_STEPS, len(idle))
        return not any(
            own.any() for own in self._changes(moved, rates.nodes[:, self.rows], rates.totals[:, self.index])
        )

    def effective_slopes(self, points: Array, rates: Rates, steps: Array) -> "Slopes":
        """The same, perhaps without parameters that have no effect, as those of the signal have in a null fit.

        One evaluation shows whether all those of the last call still have none.
        """
        if self._idle and self._have_no_effect(self._idle[0], points, rates, steps):
            return self._idle[1].slopes(points, rates, steps)
        found, self._idle = self.slopes(points, rates, steps), None
        if len(self.columns) > FEW_PARAMETERS and not len(self.lone):
            idle = np.flatnonzero(~found.log_rates[:1].any(axis=(0, 2)) & ~found.total.any(axis=0))
            if FEW_PARAMETERS <= len(idle) < len(self.columns):
                likelihood, index, place, wide = self._arguments
                place = np.where(np.isin(np.arange(len(place)), self.columns[idle]), -1, place)
                self._idle = idle, TermSteps(likelihood, index, place, wide)
        return found


@dataclass(frozen=True, eq=False)
class Slopes:
    """The derivatives of one term.

    Attributes:
        steps: Which parameters and nodes they are for.
        log_rates: ∂ ln r / ∂θ, as ``[point, wide parameter, node]``.
        narrow: The same for each narrow parameter at its own node, as ``[point, narrow parameter]``.
        total: ∂T / ∂θ, as ``[point, parameter]``, the wide parameters first.
        bend: What the rates' second derivatives add to the diagonal of the Hessian, as ``[point, wide parameter]``,
            where those are known.
        kinks: Those of the NLL that are nearest, where they are known.
    """

    steps: TermSteps | StackSteps
    log_rates: Array
    narrow: Array
    total: Array
    bend: Array | float = 0.0
    kinks: Kinks | None = None


class ConstraintSteps:
    """Which of some `Constraints` are on moving parameters, and their ``places`` among those."""

    def __init__(self, term: Constraints, rows: Array | slice, place: Array) -> None:
        self.term, self.rows, self._own = term, rows, np.flatnonzero(place[term.parameters] >= 0)
        self.places = place[term.parameters[self._own]]

    def by_parameter(self, values: Array) -> Array:
        """Sum ``values[point, node]`` for each of those. With a value for each term, just pick them."""
        step = values.shape[1] // len(self.term.terms)
        return np.asarray(sum(values[:, step * self._own + node] for node in range(step)))

    def nodes(self, size: int) -> Array:
        """Return ``[parameter, its node]``, among the ``size`` nodes of the likelihood."""
        return np.asarray(np.arange(size)[self.rows].reshape(len(self.term.terms), -1)[self._own])


def _share_evaluations(columns: Array, lone: Mapping[int, int]) -> Array:
    """Number the evaluations that the columns need; those of different single nodes share one."""
    if lone.keys().isdisjoint(columns):
        return np.arange(len(columns))
    used: dict[int, int] = {}
    keys = []
    for column in columns:
        if column in lone:
            used[lone[column]] = used.get(lone[column], 0) + 1
        keys.append(-used[lone[column]] if column in lone else column)
    return np.asarray(np.unique(keys, return_inverse=True)[1])


class Derivatives:
    """The slopes of every term by the ``moving`` columns, of which the last ``narrow`` are separable."""

    def __init__(self, likelihood: Likelihood, moving: Array, narrow: int = 0) -> None:
        self.likelihood, self.moving, self.wide = likelihood, moving, len(moving) - narrow
        self._step = STEP * np.clip(np.sqrt(likelihood.events / MANY_EVENTS), 1, LONGEST_STEP / STEP)
        place = np.full(len(likelihood.parameters.names), -1)
        place[moving] = np.arange(len(moving))
        self.terms: list[TermSteps | StackSteps] = []
        self.constraints: list[ConstraintSteps] = []
        for group in likelihood.groups:
            term, first = group.term, int(np.min(group.places))
            if place[term.evaluator.columns if isinstance(group.places, int) else term.columns].max(initial=-1) < 0:
                continue
            if isinstance(term, Constraints):
                self.constraints.append(ConstraintSteps(term, group.rows, place))
            elif isinstance(term, TemplateTerms):
                self.terms.append(StackSteps(term, first, group.rows, place, self.wide))
            else:
                self.terms.append(TermSteps(likelihood, first, place, self.wide))

    def slopes(self, points: Array, rates: Rates, scale: Array, weights: Array | None = None) -> Iterator[Slopes]:
        """Yield the slopes of each term that has a moving parameter, but for the ``constraints``.

        Args:
            points: ``[point, column]``.
            rates: Those at the points.
            scale: About one standard deviation of each free column.
            weights: ``[point, node]``, the data, if this is for the step of a fit. That gets `Slopes.bend`, and
                may lack the slopes that are zero.
        """
        parameters = self.likelihood.parameters
        passes_bound = points[:, parameters.free] + self._step * scale > parameters.upper
        steps = np.where(passes_bound, -self._step, self._step) * scale
        for own in self.terms:
            if isinstance(own, TermSteps):
                yield (own.slopes if weights is None else own.effective_slopes)(points, rates, steps)
            else:
                data = None if weights is None else weights[:, own.rows]
                yield Slopes(own, *own.exact(points, rates.nodes[:, own.rows], data))

    def by_term(self, points: Array, rates: Rates) -> tuple[list[tuple[Array, Array | slice, Array]], Array]:
        """As `jacobian`, with the slopes as each term's places, its nodes, and ``[point, own parameter, own node]``.

        Each parameter of simple constraints has nodes of its own, so theirs are ``[parameter, its node]``.
        """
        terms, score = list[tuple[Array, Array | slice, Array]](), np.zeros((len(points), len(self.moving)))
        for own in self.slopes(points, rates, self.likelihood.parameters.scale):
            term, rows, places = own.steps.term, own.steps.rows, own.steps.places
            score[:, places] += np.einsum("ipk,ik->ip", own.log_rates, term.expected(rates.nodes[:, rows])) - own.total
            terms.append((places, rows, finite(term.fluctuating(own.log_rates))))
        for simple in self.constraints:
            (log_rates, total), nodes = simple.term.slopes(points), simple.nodes(self.likelihood.size)
            every = np.zeros((len(points), self.likelihood.size))
            every[:, simple.rows] = simple.term.fluctuating(log_rates)
            terms.append((simple.places, nodes, finite(every[:, nodes])))
            expected = simple.term.expected(rates.nodes[:, simple.rows])
            score[:, simple.places] += simple.by_parameter(expected * log_rates) - simple.by_parameter(total)
        return terms, np.nan_to_num(score)

    def jacobian(self, points: Array, rates: Rates) -> tuple[Array, Array]:
        """Return ∂ ln r / ∂θ as ``[point, parameter, node]``, and the Asimov score as ``[point, parameter]``.

        The score is Σ_k n_k ∂ ln r_k / ∂θ - ∂T / ∂θ, for the weights n that are expected at the same point.
        """
        terms, score = self.by_term(points, rates)
        slopes = np.zeros((len(points), len(self.moving), self.likelihood.size))
        for places, nodes, own in terms:
            slopes[:, places if isinstance(nodes, slice) else places[:, None], nodes] = own
        return slopes, score


def find_per_bin(likelihood: Likelihood, probes: Array) -> PerBin:
    """Find the parameters that touch one bin each at the probes, and those that share no curvature with each other."""
    if not any(term.evaluator.is_sum and len(term.evaluator.columns) > FEW_PARAMETERS for term in likelihood.terms):
        return PerBin()
    likelihood, found, entangled = replace(likelihood, per_bin=PerBin()), {}, set()
    derivatives = Derivatives(likelihood, likelihood.parameters.background)
    for own in derivatives.slopes(probes, likelihood.rates(probes), likelihood.parameters.scale):
        columns, touched, lone = own.steps.columns, np.any(own.log_rates != 0, axis=0), {}
        if own.steps.term.evaluator.is_sum:
            single = (touched.sum(axis=1) == 1) & own.steps.may_be_lone
            lone = found[own.steps.index] = dict(zip(columns[single], touched[single].argmax(axis=1), strict=True))
        if np.count_nonzero(own.steps.term.columns < len(likelihood.parameters.free)) > 1:
            one_for_each_node = {node: column for column, node in lone.items()}
            entangled |= set(columns) - set(one_for_each_node.values())
    return PerBin(found, np.array(sorted(set().union(*found.values()) - entangled), int))
