"""The term of binned data, whose rates are the density's mean over each bin."""

from functools import partial

import numpy as np

from roosig.basics.arrays import Array, chunks, padded
from roosig.basics.errors import InputError
from roosig.likelihood.quadrature import RELATIVE_FLOOR, TOLERANCE, Cells
from roosig.likelihood.terms import Term, Throw
from roosig.model.evaluator import TermData, TermEvaluator

# Nodes beyond these many for each bin, and these many in all, cost more time than a run may take.
NODES_PER_BIN, SPARE_NODES = 30, 20_000
# With all those spent, errors of this size in standard deviations, summed in quadrature, move q by 0.03 at most.
LARGEST_ERROR = 3e-3
# A peak between all nodes shows as events that are missing from RooFit's total. It is sought in up to so many
# pieces of each cell.
MOST_PIECES = 512
# Two rules can agree by chance on a cell with several steps. So a density that needed cells halved is checked again,
# in so many pieces of each.
ROUGH_PIECES = 5
# The error of a nearly empty bin is judged as if it expected this many events more. A larger number would let the
# rate be wrong for the rare toy with an event there.
LEAST_MEAN = 1e-6
# Up to so many bins and nodes, a matrix product sums the nodes of each bin fastest. They change only the time.
FEW_BINS, FEW_NODES = 64, 512
# The densities that are held at once. It bounds only the memory.
CHUNK_ELEMENTS = 1e6


class BinTerm(Term):
    """Bins are tiled by ``cells`` of quadrature nodes. By default they have one node between any two steps."""

    is_counted = True

    def __init__(self, evaluator: TermEvaluator, cells: Cells | None = None) -> None:
        super().__init__(evaluator)
        bins = self.spec.bins
        assert bins
        self.volume = bins.volumes
        if not self.size:
            raise InputError(f"the fit range holds no bin of channel {evaluator.name}.")
        integrated = evaluator.integrated and not evaluator.is_discrete
        if cells is None:
            cuts = [bins.cut_at(axis, steps) for axis, steps in enumerate(evaluator.steps())]
            cells = Cells.tiling(bins.edges, cuts if integrated else list(bins.edges), bins.kept)
        self.cells, (self.nodes, volumes) = cells, cells.rule
        self.is_adaptive = integrated and not evaluator.is_stepped
        self.is_at_centres = not self.is_adaptive and cells.size == self.size
        self._shares = volumes / np.repeat(self.volume, np.diff(cells.bin_ends, prepend=0))
        self._starts = np.r_[0, cells.bin_ends[:-1]]
        is_small = self.size <= FEW_BINS and self.size < cells.size <= FEW_NODES
        self._to_bins = np.add.reduceat(np.diag(self._shares), self._starts, axis=1) if is_small else None

    def _evaluate(self, points: Array, nodes: Array | None) -> tuple[Array, Array, Array]:
        values, events, covered = self.evaluator.evaluate(points, self.nodes)
        if self._to_bins is not None:
            values = values @ self._to_bins
        elif values.shape[1] > self.size:
            values *= self._shares
            values = np.add.reduceat(values, self._starts, axis=1)
        return values, events, covered

    def _total(self, rates: Array, events: Array, covered: Array) -> Array:
        if not self.evaluator.sums_bins:
            return super()._total(rates, events, covered)
        if not self.evaluator.is_sum:
            rates *= events[:, None] if self.draws is None else 1 / (rates @ self.volume)[:, None]
        return np.asarray(rates @ self.volume if self.draws is None else np.zeros(len(rates)))

    def _counts(self, points: Array, nodes: Array) -> Array:
        """The expected events for each unit of volume, at nodes of any number."""
        width = nodes.shape[1]
        values, events, _ = self.evaluator.evaluate(points, np.pad(nodes, ((0, 0), (0, padded(width) - width)), "edge"))
        return np.asarray(values[:, :width] * (events[:, None] if self.draws is None else self.draws))

    def _errors(self, cells: Cells, points: Array, means: Array, pieces: int) -> tuple[Array, Array]:
        """The error of each cell in standard deviations of its bin, and its best integral, as ``[point, cell]``."""
        finest, found = cells.finest(pieces), []
        for rows in chunks(len(points), finest.size, CHUNK_ELEMENTS):
            counts = partial(self._counts, points[rows])
            found.append((cells.integrals(counts), finest.integrals(counts)))
        own, best = map(np.concatenate, zip(*found, strict=True))
        mean = np.maximum(means[:, cells.bin], np.abs(best))
        # The error of a nearly empty bin is judged by the rate that a toy with an event in it would be fitted to.
        sigma = np.sqrt(mean + LEAST_MEAN) + RELATIVE_FLOOR / TOLERANCE * mean
        return np.nan_to_num(np.abs(own - best) / sigma), best

    def refined(self, probes: Array) -> "BinTerm":
        rates, totals = self.rates(probes)
        points, means = probes[np.isfinite(totals)][:, self.columns], self.expected(rates[np.isfinite(totals)])
        if not len(points):
            return self
        before, pieces = self.cells, 1
        errors, best = self._errors(before, points, means, pieces)
        while (finer := self._pieces_for_peak(points, best.sum(axis=1), pieces)) > pieces:
            errors, best = self._errors(before, points, means, pieces := finer)
        cells = self._improved(before, errors, points, means, pieces)
        if len(cells.bin) > len(before.bin) and cells.dimensions == 1:
            errors = self._errors(cells, points, means, pieces := pieces * ROUGH_PIECES)[0]
            cells = self._improved(cells, errors, points, means, pieces)
        return BinTerm(self.evaluator, cells) if cells.size > before.size else self

    def _improved(self, cells: Cells, errors: Array, points: Array, means: Array, pieces: int) -> Cells:
        """Improve the cells that have these errors, and those that come of them, until all are accurate."""
        most, coarse = NODES_PER_BIN * self.size + SPARE_NODES, errors.max(axis=0) > TOLERANCE
        while coarse.any():
            better, unchecked = cells.improved(coarse)
            if better.size > most:
                if np.linalg.norm(errors, axis=1).max() > LARGEST_ERROR:
                    raise InputError(
                        f"the density of channel {self.evaluator.name} is too rough to integrate over its bins with "
                        f"{most:,} nodes. Scan fewer points, give shifted histograms an interpolation order, "
                        "or use --bins centres."
                    )
                break
            cells, coarse = better, np.zeros(len(unchecked), bool)
            errors = self._errors(cells[unchecked], points, means, pieces)[0]
            coarse[unchecked] = errors.max(axis=0) > TOLERANCE
        return cells

    def _pieces_for_peak(self, points: Array, found: Array, pieces: int) -> int:
        """Into how many pieces cells must be cut to find events that RooFit's total has and the integrals lack.

        If none will do, the fault is with RooFit's numeric integral, which only rescales a yield.
        """
        if self.evaluator.is_sum:
            return pieces
        _, events, covered = self.evaluator.evaluate(points, self.nodes, whole=True)
        total = covered * (events if self.draws is None else self.draws)
        for row in np.flatnonzero(self.lacks(found, total))[:1]:
            finer = 2 * pieces
            while finer**self.cells.dimensions <= MOST_PIECES:
                integral = self.cells.finest(finer).integrals(partial(self._counts, points[[row]])).sum()
                if integral - found[row] > (total[row] - found[row]) / 2:
                    return finer
                finer *= 2
        return pieces

    def for_minuit(self, values: Array) -> TermData:
        nodes, volumes = self.cells.rule
        return TermData(nodes, volumes * self.spec.factor(nodes), self.cells.bin_ends, values[0])

    def expected(self, rates: Array) -> Array:
        means = rates * self.volume
        return np.asarray(means if self.draws is None else self.draws * means / means.sum(axis=-1, keepdims=True))

    def sampled(self, rates: Array, total: Array) -> Array:
        summed = rates @ self.volume
        return np.asarray(summed if self.draws is None else self.draws * np.log(summed))

    def draw(self, throw: Throw) -> tuple[Array, Array]:
        return self._counts_about(np.repeat(throw.rates * self.volume, throw.toys, axis=0), throw.rng)
