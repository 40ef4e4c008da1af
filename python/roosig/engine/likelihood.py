"""The whole likelihood, its slopes, and batches of datasets."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from roosig.arrays import Array, chunks
from roosig.engine.events import EventTerm
from roosig.engine.layout import Layout
from roosig.engine.terms import BinTerm, CountTerm, GaussianTerm, Term
from roosig.workspace.factor import Factor
from roosig.workspace.reference import Reference

# The step of a numerical derivative, in standard deviations of the parameter.
STEP = 1e-5


@dataclass(frozen=True, eq=False)
class Rates:
    """For each parameter point, the rate at every node and the total of every term."""

    nodes: Array
    totals: Array

    def __getitem__(self, rows: Array | slice) -> "Rates":
        return Rates(self.nodes[rows], self.totals[rows])

    def __setitem__(self, rows: Array, other: "Rates") -> None:
        self.nodes[rows], self.totals[rows] = other.nodes, other.totals

    @property
    def valid(self) -> Array:
        return np.asarray(np.isfinite(self.totals).all(axis=1))


@dataclass(frozen=True, eq=False)
class Batch:
    """Datasets with their global observables: node weights, and each term's raw values."""

    weights: Array
    values: list[Array]
    ends: list[Array]

    def __len__(self) -> int:
        return len(self.weights)

    def dataset(self, index: int) -> list[Array]:
        return [self.term_values(place, index) for place in range(len(self.values))]

    def term_values(self, place: int, index: int) -> Array:
        return self.values[place][self.ends[place][index] : self.ends[place][index + 1]]


@dataclass(frozen=True, eq=False)
class Slopes:
    """One term's derivatives by the parameters at ``places`` in the list that was asked for."""

    term: Term
    rows: slice
    places: Array
    log_rates: Array
    total: Array

    @property
    def fluctuating(self) -> Array:
        return self.term.centred(self.log_rates) if isinstance(self.term, GaussianTerm) else self.log_rates


def _make_term(factor: Factor, start: Array) -> Term:
    part = factor.part
    if part.bins:
        return BinTerm(factor)
    if part.is_count:
        return CountTerm(factor)
    single = len(part.observed) == 1 and not part.extended and not part.fit_range
    if single and (covariance := factor.gaussian_covariance()) is not None:
        return GaussianTerm(factor, covariance)
    return EventTerm(factor, start)


class Likelihood:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        factors = [Factor(layout, name) for name in layout.owners]
        self._use([_make_term(factor, layout.at_null(layout.start)) for factor in factors])
        self.reference = Reference(layout, factors)
        # For a term, the one node that each of its per-bin parameters touches.
        self.lone_nodes: dict[int, dict[int, int]] = {}

    def _use(self, terms: list[Term]) -> None:
        ends = np.cumsum([0, *(term.size for term in terms)]).tolist()
        self.terms, self.slices, self.size = terms, list(map(slice, ends, ends[1:])), int(ends[-1])

    @property
    def event_terms(self) -> list[tuple[int, EventTerm]]:
        return [(index, term) for index, term in enumerate(self.terms) if isinstance(term, EventTerm)]

    def mask(self, chosen: Sequence[bool]) -> Array:
        """Spread a flag of each term over its nodes."""
        return np.repeat(chosen, [term.size for term in self.terms])

    def rates(self, points: Array) -> Rates:
        rates = Rates(np.empty((len(points), self.size)), np.empty((len(points), len(self.terms))))
        for index, (term, rows) in enumerate(zip(self.terms, self.slices, strict=True)):
            rates.nodes[:, rows], rates.totals[:, index] = term.rates(points)
        return rates

    def nll(self, weights: Array, points: Array, rates: Rates | None = None) -> Array:
        """The NLL of each dataset at its own point, up to a constant; infinite at a negative rate."""
        rates = rates or self.rates(points)
        nll = rates.totals.sum(axis=1) - np.einsum("ij,ij->i", weights, np.log(rates.nodes))
        for column, penalties in self.layout.penalties.items():
            nll += penalties[points[:, column].astype(int)]
        return np.where(np.isfinite(nll), nll, np.inf)

    def expected(self, rates: Rates) -> Array:
        return np.hstack(
            [term.expected(rates.nodes[:, rows]) for term, rows in zip(self.terms, self.slices, strict=True)]
        )

    def variance(self, rates: Rates) -> Array:
        return np.hstack(
            [term.variance(rates.nodes[:, rows]) for term, rows in zip(self.terms, self.slices, strict=True)]
        )

    def sampled_totals(self, rates: Rates) -> Array:
        """The totals of the densities that toys are drawn from; NaN where none can be drawn."""
        terms = enumerate(zip(self.terms, self.slices, strict=True))
        sampled = sum(term.sampled(rates.nodes[:, rows], rates.totals[:, index]) for index, (term, rows) in terms)
        return np.where(rates.valid, sampled, np.nan)

    def deviances(self, data: Array, expected: Array) -> Array:
        """Each node's part of twice the log likelihood ratio between the data themselves and a model."""
        difference = data - expected
        deviance = np.log((data + 1e-300) / (expected + 1e-300))
        deviance *= data
        deviance -= difference
        deviance *= 2
        gaussian = self.mask([isinstance(term, GaussianTerm) for term in self.terms])
        if gaussian.any():
            deviance[:, gaussian] = (
                difference[:, gaussian] ** 2 / np.concatenate([term.volume for term in self.terms])[gaussian]
            )
        return np.asarray(deviance)

    def residuals(self, expected: Array, null: Array) -> Array:
        """Signed deviance residuals. Their length is the significance of one Asimov dataset under another."""
        return np.asarray(np.copysign(np.sqrt(np.abs(self.deviances(expected, null))), expected - null))

    def with_unbounded_strengths(self) -> "Likelihood":
        """This likelihood with POIs of either sign, whatever their stored range."""
        other = copy.copy(self)
        other.layout = layout = copy.copy(self.layout)
        is_strength = np.isin(layout.free, layout.strengths)
        layout.lower, layout.upper = (
            np.where(is_strength, -np.inf, layout.lower),
            np.where(is_strength, np.inf, layout.upper),
        )
        other.reference = Reference(layout, [term.factor for term in self.terms])
        return other

    def slopes(self, points: Array, rates: Rates, moving: Array, scale: Array) -> Iterator[Slopes]:
        """One-sided differences, term by term, by only the parameters that each term has."""
        steps = STEP * np.broadcast_to(scale, (len(points), len(self.layout.free)))
        steps = np.where(points[:, self.layout.free] + steps > self.layout.upper, -steps, steps)
        place = np.full(len(self.layout.names), -1)
        place[moving] = np.arange(len(moving))
        for index, (term, rows) in enumerate(zip(self.terms, self.slices, strict=True)):
            columns = term.factor.columns[place[term.factor.columns] >= 0]
            if len(columns):
                base = rates.nodes[:, None, rows], rates.totals[:, index, None]
                log_rates, total = self._differences(index, points, *base, columns, steps[:, columns])
                if (stuck := np.isnan(total).any(axis=1)).any():
                    # Next to a negative rate, step the other way.
                    back = np.where(np.isnan(total[stuck]), -1, 1) * steps[stuck][:, columns]
                    there = points[stuck], base[0][stuck], base[1][stuck]
                    log_rates[stuck], total[stuck] = self._differences(index, *there, columns, back)
                yield Slopes(term, rows, place[columns], log_rates, total)

    def _differences(
        self, index: int, points: Array, rates: Array, total: Array, columns: Array, steps: Array
    ) -> tuple[Array, Array]:
        term, lone = self.terms[index], self.lone_nodes.get(index, {})
        group = _share_evaluations(columns, lone)
        moved = np.repeat(points[:, None], group.max() + 1, axis=1)
        moved[:, group, columns] += steps
        steps = moved[:, group, columns] - points[:, columns]
        new_rates, new_total = (
            a.reshape(len(points), -1, *a.shape[1:]) for a in term.rates(moved.reshape(-1, points.shape[1]))
        )
        change, total_change = term.change(new_rates, rates), new_total - total
        if lone:
            shared = np.flatnonzero([column in lone for column in columns])
            nodes = [lone[column] for column in columns[shared]]
            own = change[:, group[shared], nodes]
            change, total_change = change[:, group], total_change[:, group]
            change[:, shared] = 0
            change[:, shared, nodes] = own
            total_change[:, shared] = 0 * total_change[:, shared] + own * rates[:, 0, nodes] * term.volume[nodes]
        change /= steps[..., None]
        return change, total_change / steps

    def jacobian(self, points: Array, rates: Rates, moving: Array, scale: Array) -> tuple[Array, Array]:
        """Return the slopes of the log rates, and the score of the Asimov dataset at each point."""
        slopes, score = np.zeros((len(points), len(moving), self.size)), np.zeros((len(points), len(moving)))
        for own in self.slopes(points, rates, moving, scale):
            slopes[:, own.places, own.rows] = own.fluctuating
            expected = own.term.expected(rates.nodes[:, own.rows])
            score[:, own.places] += np.einsum("ipk,ik->ip", own.log_rates, expected) - own.total
        return np.nan_to_num(slopes, copy=False), np.nan_to_num(score)

    def find_lone_nodes(self, probes: Array) -> None:
        """Find the parameters that touch one bin each, so that one evaluation can move them all."""
        candidates = np.setdiff1d(self.layout.nuisances, self.layout.shapes)
        if not any(term.factor.is_sum and len(term.factor.columns) > 4 for term in self.terms):
            return
        self.lone_nodes, found = {}, {}
        for own in self.slopes(probes, self.rates(probes), candidates, self.layout.scale):
            touched = np.any(own.log_rates != 0, axis=0)
            if own.term.factor.is_sum:
                lone = touched.sum(axis=1) == 1
                found[self.terms.index(own.term)] = dict(
                    zip(candidates[own.places][lone], touched[lone].argmax(axis=1), strict=True)
                )
        self.lone_nodes = found

    def refine(self, probes: Array) -> bool:
        """Adapt the nodes of unbinned terms to these points. Return whether they changed."""
        changed = False
        for _, term in self.event_terms:
            own = probes[
                np.sort(
                    np.unique(probes[:, [*term.factor.columns, *term.factor.selectors]], axis=0, return_index=True)[1]
                )
            ]
            for rows in chunks(len(own), term.size, 4e6):
                changed |= term.refine(np.r_[probes[:1], own[rows]])
        self._use(self.terms)
        return changed

    def batch(self, drawn: Sequence[tuple[Array, Array]]) -> Batch:
        """Build a batch from each term's values and the number of rows that each dataset has."""
        weights = np.hstack([term.weigh(*own) for term, own in zip(self.terms, drawn, strict=True)])
        return Batch(weights, [values for values, _ in drawn], [np.r_[0, np.cumsum(counts)] for _, counts in drawn])

    def observed(self) -> Batch:
        return self.batch([(term.observed, np.array([len(term.observed)])) for term in self.terms])

    def on_events(self, batch: Batch, datasets: Array) -> tuple["Likelihood", Array]:
        """The likelihood with these datasets' own events as nodes, and their weights; see `with_events`."""
        exact = copy.copy(self)
        terms, weights = list(self.terms), [batch.weights[datasets, rows] for rows in self.slices]
        for place, term in self.event_terms:
            terms[place], weights[place] = term.with_events([batch.term_values(place, index) for index in datasets])
        exact._use(terms)
        return exact, np.hstack(weights)

    def interpolation_error(self, batch: Batch, index: int, points: Array) -> Array:
        """What the NLL of a dataset at these points gains when its events replace the nodes."""
        error = np.zeros(len(points))
        for place, term in self.event_terms:
            exact, (weights,) = term.with_events([batch.term_values(place, index)])
            weights[: term.size] = -batch.weights[index, self.slices[place]]
            error -= exact.log_sum(points, weights)
        return error


def _share_evaluations(columns: Array, lone: dict[int, int]) -> Array:
    """Number the evaluations that the columns need; those of different single nodes share one."""
    if not lone:
        return np.arange(len(columns))
    used: dict[int, int] = {}
    keys = []
    for column in columns:
        if column in lone:
            used[lone[column]] = used.get(lone[column], 0) + 1
        keys.append(-used[lone[column]] if column in lone else column)
    return np.asarray(np.unique(keys, return_inverse=True)[1])
