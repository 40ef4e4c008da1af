"""The whole likelihood, as rates at the nodes of all its terms."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from roosig.basics.arrays import Array, Rows, as_run, chunks, distinct_rows
from roosig.likelihood.batch import Batch
from roosig.likelihood.bins import BinTerm
from roosig.likelihood.constraints import linear_term
from roosig.likelihood.events import EventTerm
from roosig.likelihood.quantiles import SharedQuantile
from roosig.likelihood.tabulated import TemplateTerm, template_terms
from roosig.likelihood.terms import TINY, CountTerm, GaussianTerm, Term, Throw
from roosig.model.evaluator import Evaluator, TermEvaluator
from roosig.model.parameters import Parameters
from roosig.model.statistic import ProfileRatio

# The rates that are held at once to refine nodes, and to compare them with events. They bound the memory.
REFINING_CHUNK, EVENT_CHUNK = 4e6, 5e5


@dataclass(frozen=True, eq=False)
class Rates(Rows):
    """For each parameter point, the rate at every node and the total of every term."""

    nodes: Array
    totals: Array

    @property
    def valid(self) -> Array:
        return np.asarray(np.isfinite(self.totals).all(axis=1))


@dataclass(frozen=True, eq=False)
class PerBin:
    """The parameters that touch one bin each, such as HistFactory's gammas. They only make fits faster.

    ``nodes[term][column]`` is that bin. The ``separable`` columns share no curvature with each other.
    """

    nodes: Mapping[int, Mapping[int, int]] = field(default_factory=dict)
    separable: Array = field(default_factory=lambda: np.zeros(0, int))


def _make_term(evaluator: TermEvaluator, parameters: Parameters) -> Term:
    spec = evaluator.spec
    if spec.bins:
        return BinTerm(evaluator)
    if evaluator.is_count:
        return CountTerm(evaluator)
    single = len(spec.observed) == 1 and not spec.extended and not spec.fit_range
    if single and (covariance := evaluator.gaussian_covariance()) is not None:
        return GaussianTerm(evaluator, covariance)
    return EventTerm.coarse(evaluator, parameters.at_null(parameters.start))


def _constraint_terms(evaluator: Evaluator, terms: Sequence[TermEvaluator], parameters: Parameters) -> dict[str, Term]:
    """Those of the constraints that need no RooFit, by name. Each is on another parameter."""
    found: dict[int, Term] = {}
    for term in terms:
        if term.spec.channel is None and (line := evaluator.simple_constraint(term)) and line.column not in found:
            if line.varies or not term.spec.observables:
                found[line.column] = SharedQuantile(term, line, parameters)
            elif own := linear_term(term, line, parameters):
                found[line.column] = own
    return {term.evaluator.name: term for term in found.values()}


@dataclass(frozen=True, eq=False)
class Group:
    """A term or a family of them, with its ``places`` among the terms and its ``rows`` among the nodes."""

    term: Term
    places: Array | int
    rows: Array | slice


@dataclass(frozen=True, eq=False)
class Likelihood:
    """NLL = Σ totals - Σ weights * ln(rates), with the nodes of all terms in one row.

    A dataset is a row of weights, and a parameter point a row as `Parameters` describes it.
    """

    evaluator: Evaluator
    parameters: Parameters
    terms: Sequence[Term]
    per_bin: PerBin = field(default_factory=PerBin)

    @classmethod
    def of(cls, evaluator: Evaluator, parameters: Parameters) -> "Likelihood":
        """Give each of the evaluator's terms the form that suits it."""
        terms = evaluator.terms()
        known = template_terms(evaluator, terms, parameters) | _constraint_terms(evaluator, terms, parameters)
        evaluator.check_shared([term for term in terms if not isinstance(known.get(term.name), SharedQuantile)])
        return cls(evaluator, parameters, [known.get(term.name) or _make_term(term, parameters) for term in terms])

    @cached_property
    def groups(self) -> list[Group]:
        """The terms as they are evaluated."""
        families: dict[Hashable, list[int]] = {}
        for place, term in enumerate(self.terms):
            families.setdefault(term.family or place, []).append(place)
        groups, nodes = [], np.arange(self.size)
        for family, places in families.items():
            term = self.terms[places[0]].merged([self.terms[place] for place in places])
            rows = np.concatenate([nodes[self.slices[place]] for place in places])
            groups.append(Group(term, family if isinstance(family, int) else np.array(places), as_run(rows)))
        return groups

    @property
    def is_tabulated(self) -> bool:
        """Whether some term is evaluated in a way that Minuit2, through RooFit, is too slow for or cannot follow."""
        return any(
            isinstance(term, TemplateTerm | SharedQuantile) or not term.evaluator.suits_minuit for term in self.terms
        )

    @cached_property
    def has_templates(self) -> bool:
        return any(isinstance(term, TemplateTerm) for term in self.terms)

    @property
    def inexact_quantiles(self) -> list[tuple[int, SharedQuantile]]:
        """The constraints whose exact fits need each toy's own value; see `on_events`."""
        terms = enumerate(self.terms)
        return [(place, term) for place, term in terms if isinstance(term, SharedQuantile) and not term.is_exact]

    def centred(self, ensemble: Array) -> "Likelihood":
        """The likelihood of toys that are thrown about this point. The observed data do not belong to it."""
        terms = [term.centred(ensemble) if isinstance(term, SharedQuantile) else term for term in self.terms]
        return self if terms == list(self.terms) else replace(self, terms=terms)

    @cached_property
    def slices(self) -> list[slice]:
        """The nodes of each term."""
        ends = np.cumsum([0, *(term.size for term in self.terms)]).tolist()
        return list(map(slice, ends, ends[1:]))

    @cached_property
    def size(self) -> int:
        """The number of nodes."""
        return sum(term.size for term in self.terms)

    @cached_property
    def volume(self) -> Array:
        return np.concatenate([term.volume for term in self.terms])

    @cached_property
    def constrained(self) -> Array:
        """The columns that some constraint depends on."""
        columns = [term.columns for term in self.terms if term.spec.channel is None]
        return np.unique(np.concatenate([np.zeros(0, int), *columns]))

    @cached_property
    def events(self) -> float:
        """The number of observed events."""
        return sum(term.spec.events for term in self.terms)

    def one_by_one(self, places: list[int]) -> "Likelihood":
        """This likelihood with the evaluator's scalar back end for some terms."""
        terms = list(self.terms)
        for place in places:
            terms[place] = _make_term(terms[place].evaluator.one_by_one(), self.parameters)
        return replace(self, terms=terms)

    def at_centres(self) -> "Likelihood":
        """This likelihood with each bin's rate taken at its centre, as RooFit takes it."""
        if all(term.is_at_centres for term in self.terms):
            return self
        return self.with_terms([t if t.is_at_centres else BinTerm(t.evaluator.at_centres()) for t in self.terms])

    def with_parameters(self, parameters: Parameters) -> "Likelihood":
        """The same terms, with other scales, bounds or signal points."""
        return replace(self, parameters=parameters)

    def with_statistic(self, statistic: ProfileRatio) -> "Likelihood":
        """This likelihood with other bounds on the POIs."""
        return self.with_parameters(replace(self.parameters, statistic=statistic))

    @property
    def event_terms(self) -> list[tuple[int, EventTerm]]:
        return [(index, term) for index, term in enumerate(self.terms) if isinstance(term, EventTerm)]

    @property
    def is_adaptive(self) -> bool:
        return any(term.is_adaptive for term in self.terms)

    def with_terms(self, terms: list[Term]) -> "Likelihood":
        """A likelihood of other terms, such as a few of these."""
        return Likelihood(self.evaluator, self.parameters, terms)

    @cached_property
    def is_poisson(self) -> Array:
        return self.mask([term.is_poisson for term in self.terms])

    @cached_property
    def in_channel(self) -> Array:
        """Which nodes are those of a channel, and not of a constraint."""
        return self.mask([term.spec.channel is not None for term in self.terms])

    @cached_property
    def is_counted(self) -> Array:
        return self.mask([term.is_counted for term in self.terms])

    @property
    def inexact_terms(self) -> list[tuple[int, EventTerm]]:
        """The event terms whose nodes cannot stand in for the events."""
        return [(place, term) for place, term in self.event_terms if not term.is_exact]

    def mask(self, chosen: Sequence[bool]) -> Array:
        """Spread a flag of each term over its nodes."""
        return np.repeat(chosen, [term.size for term in self.terms])

    def rates(self, points: Array) -> Rates:
        rates = Rates(np.empty((len(points), self.size)), np.empty((len(points), len(self.terms))))
        for group in self.groups:
            rates.nodes[:, group.rows], rates.totals[:, group.places] = group.term.rates(points)
        return rates

    def nll(self, weights: Array, points: Array, rates: Rates | None = None) -> Array:
        """The NLL of each dataset at its own point, up to a constant; infinite at a negative rate."""
        rates = self.rates(points) if rates is None else rates
        nll = rates.totals.sum(axis=1) - np.einsum("ij,ij->i", weights, np.log(rates.nodes))
        for column, penalties in self.parameters.penalties.items():
            nll += penalties[points[:, column].astype(int)]
        return np.where(np.isfinite(nll), nll, np.inf)

    def expected(self, rates: Rates) -> Array:
        """The Asimov datasets of these rates, as ``[point, node]``."""
        expected = np.empty(rates.nodes.shape)
        for group in self.groups:
            expected[:, group.rows] = group.term.expected(rates.nodes[:, group.rows])
        return expected

    def variance(self, rates: Rates) -> Array:
        variance = np.empty(rates.nodes.shape)
        for group in self.groups:
            variance[:, group.rows] = group.term.variance(rates.nodes[:, group.rows])
        return variance

    def sampled_totals(self, rates: Rates) -> Array:
        """The totals of the densities that toys are drawn from; NaN where none can be drawn."""
        sampled = sum(one.term.sampled(rates.nodes[:, one.rows], rates.totals[:, one.places]) for one in self.groups)
        return np.where(rates.valid, sampled, np.nan)

    def deviances(self, data: Array, expected: Array) -> Array:
        """Each node's part of twice the log likelihood ratio between the data themselves and a model."""
        difference = data - expected
        deviance = np.log((data + TINY) / (expected + TINY))
        deviance *= data
        deviance -= difference
        deviance *= 2
        gaussian = ~self.is_poisson
        if gaussian.any():
            volume = self.volume[gaussian]
            deviance[:, gaussian] = difference[:, gaussian] ** 2 / volume
        return np.asarray(deviance)

    def nll_change(self, data: Array, before: Array, change: Array, nodes: Array) -> Array:
        """How the NLL of ``data[dataset, node]`` changes with their expected values, by ``change[dataset, k, node]``.

        All arrays hold only these ``nodes``.
        """
        counts, gaussian = self.is_poisson[nodes], np.flatnonzero(~self.is_poisson[nodes])
        logs = np.log1p(change * (counts / (before + TINY))[:, None])
        own, volume = change[..., gaussian], self.volume[nodes[gaussian]]
        squares = (own * (own / 2 + (before - data)[:, None, gaussian])) @ (1 / volume)
        return np.asarray(change @ counts.astype(float) - (logs @ data[..., None])[..., 0] + squares)

    def residuals(self, expected: Array, null: Array) -> Array:
        """Signed deviance residuals. Their length is the significance of one Asimov dataset under another."""
        return np.asarray(np.copysign(np.sqrt(np.abs(self.deviances(expected, null))), expected - null))

    def _changed(self, change: Callable[[Term], Term]) -> "Likelihood":
        terms = [change(term) if term.is_adaptive else term for term in self.terms]
        is_same = all(new is old for new, old in zip(terms, self.terms, strict=True))
        return self if is_same else replace(self, terms=terms)

    def refined(self, probes: Array) -> "Likelihood":
        """This likelihood with nodes that are accurate at the points; itself if they already are.

        Log rates are compared with those at the first point, which should be the null.
        """

        def refined(term: Term) -> Term:
            own = probes[np.sort(distinct_rows(probes[:, term.columns])[0])]
            for rows in chunks(len(own), term.size, REFINING_CHUNK):
                term = term.refined(np.r_[probes[:1], own[rows]])
            return term

        return self._changed(refined)

    def with_exact_bins(self, points: Array) -> "Likelihood":
        """The same for the integrals over bins alone, which leaves the weights of every dataset valid."""
        return self._changed(lambda term: term.refined(points) if term.is_counted else term)

    def subdivided(self, most: int) -> "Likelihood":
        """This likelihood with finer panels in each unbinned channel, up to so many nodes."""
        terms = list(self.terms)
        for place, term in self.event_terms:
            terms[place] = term if term.draws == 1 else term.subdivided(most)
        return replace(self, terms=terms)

    def batch(self, drawn: Sequence[tuple[Array, Array]]) -> Batch:
        """Build a batch from each term's values and the number of rows that each dataset has."""
        weights, ends = np.empty((len(drawn[0][1]), self.size)), [np.arange(len(drawn[0][1]) + 1)] * len(drawn)
        for group in self.groups:
            if isinstance(group.places, int):
                weights[:, group.rows] = group.term.weigh(*drawn[group.places])
                ends[group.places] = np.r_[0, np.cumsum(drawn[group.places][1])]
            else:
                values = np.concatenate([drawn[place][0] for place in group.places], axis=1)
                weights[:, group.rows] = group.term.weigh(values, drawn[group.places[0]][1])
        return Batch(weights, [values for values, _ in drawn], ends)

    def draw(
        self, points: Array, auxiliary: Array, rates: Rates, toys: Array, rng: np.random.Generator, effort: int
    ) -> Batch:
        """Draw ``toys[i]`` datasets: events at the points, global observables at ``auxiliary``, counts at the rates."""
        self.evaluator.seed(int(rng.integers(1, 2**32)))
        in_channels, in_constraints = ((own, self.parameters.at_null(own)) for own in (points, auxiliary))
        drawn: dict[int, tuple[Array, Array]] = {}
        for group in self.groups:
            term, places = group.term, group.places
            own, nulls = (every[:, term.columns] for every in (in_channels if term.spec.channel else in_constraints))
            throw = Throw(own, nulls, rates.nodes[:, group.rows], rates.totals[:, places], toys, rng, effort)
            values, counts = term.draw(throw)
            if isinstance(places, int):
                drawn[places] = values, counts
            else:
                each = np.split(values, len(places), axis=1)
                drawn |= {place: (one, counts) for place, one in zip(places, each, strict=True)}
        return self.batch([drawn[place] for place in range(len(self.terms))])

    def nearest(self, weights: Array) -> Batch:
        """The datasets with whole counts that are closest to these weights."""
        return self.batch([term.nearest(weights[:, rows]) for term, rows in zip(self.terms, self.slices, strict=True)])

    def single(self, dataset: Sequence[Array]) -> Batch:
        """A batch of one dataset, from the rows of each term."""
        return self.batch([(rows, np.array([len(rows)])) for rows in dataset])

    @property
    def observed_data(self) -> list[Array]:
        return [term.observed for term in self.terms]

    def observed(self) -> Batch:
        return self.single(self.observed_data)

    def on_events(self, batch: Batch, datasets: Array) -> tuple["Likelihood", Array]:
        """The likelihood with these datasets' own events as nodes, and their weights; see `with_events`."""
        terms, weights = list(self.terms), [batch.weights[datasets, rows] for rows in self.slices]
        for place, term in self.event_terms:
            terms[place], weights[place] = term.with_events([batch.term_values(place, index) for index in datasets])
        for place, shared in self.inexact_quantiles:
            terms[place] = shared.with_numbers(batch.values[place][batch.ends[place][datasets], 0])
            weights[place] = np.broadcast_to(shared.volume, weights[place].shape)
        return replace(self, terms=terms), np.hstack(weights)

    def log_ratio_errors(self, batch: Batch, datasets: Array, points: Array) -> Array:
        """Return ``[dataset, point]``: what inexact nodes miss of the log likelihood ratio to the first point."""
        errors = np.zeros((len(datasets), len(points) - 1))
        for place, term in self.inexact_terms:
            events, logs = [batch.term_values(place, index) for index in datasets], np.log(term.rates(points)[0])
            errors += term.log_ratios(points, np.concatenate(events), np.array([len(own) for own in events]))
            errors -= batch.weights[datasets, self.slices[place]] @ (logs[1:] - logs[0]).T
        return errors

    def interpolation_error(self, batch: Batch, datasets: Array, points: Array) -> Array:
        """What the NLL of each dataset at its own point gains when its events replace the nodes."""
        error = np.zeros(len(points))
        for place, term in self.event_terms:
            if place in batch.finer:
                weights = batch.weights[datasets, self.slices[place]]
                error += term.error_by_finer_nodes(batch.finer[place][datasets], weights, points)
                continue
            for rows in chunks(len(points), term.size + len(batch.values[place]) / len(batch), EVENT_CHUNK):
                distinct, own = np.unique(datasets[rows], return_inverse=True)
                events = [batch.term_values(place, index) for index in distinct]
                weights = batch.weights[distinct, self.slices[place]]
                error[rows] += term.interpolation_error(events, weights, np.c_[points[rows], own])
        return error
