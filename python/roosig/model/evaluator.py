"""What the likelihood needs from whatever evaluates the model. `roosig.roofit.evaluator` has RooFit do it.

An evaluator pickles, so that workers can rebuild it. Anything that it computes is checked on each run against
`Evaluator.stored_nlls`.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from roosig.basics.arrays import Array
from roosig.model.morphs import Morphs
from roosig.model.templates import SimpleConstraint, Templates
from roosig.model.terms import TermSpec


class TermEvaluator(Protocol):
    """One term of the likelihood. Its points hold only its own ``columns``.

    Attributes:
        name: Unique among the terms.
        spec: Its observables and data.
        columns: The columns of a parameter point that it depends on.
        selectors: The places among those of the columns that choose a workspace or a pdf.
        integrated: Whether bins are integrals, and not taken at their centres.
        batched: Whether it uses a fast back end, which `one_by_one` can replace.
        is_sum: Whether its density is not normalised, and so gives the expected counts as it is.
        sums_bins: Whether its total is the sum of its bins.
    """

    name: str
    columns: Array
    selectors: list[int]
    integrated: bool
    batched: bool
    is_sum: bool
    sums_bins: bool

    @property
    def spec(self) -> TermSpec: ...

    @property
    def is_count(self) -> bool:
        """Whether it is a Poisson count that is itself the observable. Its mean takes the place of the density."""

    @property
    def floors_count(self) -> bool:
        """Whether such a count is rounded down."""

    @property
    def is_discrete(self) -> bool:
        """Whether it has a probability for each whole number of an observable, and no density."""

    @property
    def is_stepped(self) -> bool:
        """Whether the density is constant between its `steps`."""

    @property
    def functions(self) -> int:
        """How many functions one evaluation computes, as a measure of its cost."""

    @property
    def suits_minuit(self) -> bool:
        """Whether the evaluator's own minimiser is about as fast on it as `evaluate`."""

    def steps(self) -> list[Array]:
        """Where the density is known not to be smooth along each observable, with the ends of the range."""

    def gaussian_covariance(self) -> Array | None:
        """The covariance of the observables, if the term is a Gaussian in them whose width is fixed."""

    def evaluate(self, points: Array, nodes: Array | None, whole: bool = False) -> tuple[Array, Array, Array]:
        """Return the density ``[point, node]``, the expected events, and the share of them in the fit range.

        Args:
            points: ``[point, own column]``.
            nodes: ``[observable, node]``; None for a count. With ``[set, observable, node]``, a further last column
                of the points chooses the set.
            whole: Give the last two even where the sum of the bins makes them needless. Otherwise they are 1.
        """

    def generate(self, points: Array, counts: Array, effort: int) -> Array:
        """Return ``[event, observable]``: ``counts[i]`` events at each point, over the observables' full range.

        ``effort`` multiplies the cells of a numeric sampler.
        """

    def at_centres(self) -> "TermEvaluator":
        """The same term with RooFit's convention for bins."""

    def one_by_one(self) -> "TermEvaluator":
        """The same term by the slow back end that is right for every class."""


@dataclass(frozen=True, eq=False)
class TermData:
    """One dataset in one term: ``counts[k]`` were seen at the sum of ``weights * density`` up to node ``ends[k]``."""

    nodes: Array
    weights: Array
    ends: Array
    counts: Array


class Minimiser(Protocol):
    """Minuit2 on one dataset at a time. ``columns`` are those on which its NLL depends."""

    columns: Array

    def load(self, dataset: Sequence[TermData]) -> None:
        """Take a dataset, with one entry for each term."""

    def nll(self, point: Array) -> float:
        """The NLL at a point, up to a constant."""

    def minimise(self, start: Array, moving: Array, scale: Array, lower: Array, upper: Array) -> tuple[Array, bool]:
        """Move the ``moving`` columns within their bounds. Return the point, and whether it converged."""


class StoredNll(Protocol):
    """The NLL that one workspace defines, computed without roosig's reading of it, and with bins at their centres.

    ``parameters`` names those that the workspace has.
    """

    parameters: Collection[str]

    def at(self, values: Mapping[str, float]) -> float:
        """Its value, up to a constant, at parameters given by name."""

    def offset(self, term: TermEvaluator, points: Array, nodes: Array | None, totals: Array) -> Array | float:
        """What its conventions for the total add to the NLL of a term, whose own ``totals`` at the points are given."""


class Evaluator(Protocol):
    """A whole model with its observed data."""

    @property
    def pdf_name(self) -> str: ...

    @property
    def is_portable(self) -> bool:
        """Whether another process can rebuild it."""

    def terms(self) -> Sequence[TermEvaluator]:
        """The channels and the constraints."""

    def templates(self, term: TermEvaluator) -> Templates | Morphs | None:
        """A binned channel as tables, if it has the form of HistFactory's or of Combine's."""

    def simple_constraint(self, term: TermEvaluator) -> SimpleConstraint | None:
        """A constraint as numbers, if it has that form."""

    def check_shared(self, terms: Sequence[TermEvaluator]) -> None:
        """Refuse these terms unless each has one observed dataset, for all signal points."""

    def seed(self, seed: int) -> None:
        """Seed what `TermEvaluator.generate` draws."""

    def minimiser(self, terms: Sequence[TermEvaluator], point: Array) -> Minimiser:
        """One for the sum of these terms, with their selectors as at the point."""

    def stored_nlls(self) -> Sequence[StoredNll]:
        """One for each workspace of the series. It first accounts for every entry of the data."""

    def export(self, channels: Mapping[str, Array], global_observables: Mapping[str, float]) -> Any:
        """A dataset in the evaluator's own form, from the rows of each channel and the drawn values."""
