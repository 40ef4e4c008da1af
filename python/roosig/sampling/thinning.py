"""The second level of the estimator: which toys get an exact fit."""

from dataclasses import dataclass, replace

import numpy as np

from roosig.basics.arrays import Array
from roosig.likelihood.batch import Batch
from roosig.search.exact import Search
from roosig.search.quick import Ranking
from roosig.search.rough import rough_fits

# Any chance above zero leaves p unbiased, so these change only the time and the precision of the p(q) curve.
# The choices for the chance of a fit far from the threshold, and for the band as multiples of the typical error.
FLOORS, BANDS = np.geomspace(0.01, 1, 13), np.geomspace(0.3, 4, 16)
# A rough fit fails badly for about this share of the toys, which a pilot can overlook. The best floor for those is the
# root of that share times the cost of a toy.
ROUGH_FAILURES = 0.03
# So the band is only for this share of its errors. A few failures in a pilot would make it several times too wide.
USUAL_ERRORS = 0.93
# The error of a light toy costs little, so that keeps only this share of the floor.
LIGHT_FLOOR = 0.5
# Most toys that a rough fit wrongly leaves out of the tail lie within this of it, in Z.
SHORT_Z = 0.5
# On published likelihoods, the few heavy ones among them would make half of the variance. They get up to this many
# times their chance of an exact fit.
HEAVY_BOOST = 4.0
# The narrowest band, in Z. It allows for ties and for the fits' own tolerance.
LEAST_BAND = 0.003
# A run meets larger errors than its pilot. So those are enlarged by the first factor, and the worst by the second.
ERROR_HEADROOM, WORST_HEADROOM = 1.2, 2.0
# The steps of the integral over the distance from the threshold, and of that over the toys.
DISTANCES, QUANTILES = 100, 1000
# It keeps a toy that lies on the threshold from dividing by zero.
TINY_DISTANCE = 1e-12


def _closeness(distance: Array, band: Array | float, floor: Array | float) -> Array:
    return np.asarray(np.maximum((band / (np.abs(distance) + TINY_DISTANCE)) ** 2, floor))


def _chance(distance: Array, band: Array | float, floor: Array | float) -> Array:
    return np.asarray(np.minimum(_closeness(distance, band, floor), 1))


@dataclass(frozen=True)
class Thinning:
    """Which toys are fitted exactly, by their quick significance, which ``stretch`` calibrates.

    The ``first`` toys all are, as are those ``above`` a level or within ``band`` of ``z``, and at least a ``floor`` of
    the rest. The quick significance is taken ``from_events`` where nodes are too coarse for it. With ``rough_steps``,
    that of a rough fit takes its place in the ``rough_window``, with a ``rough_stretch`` of its own.

    Below a ln w of ``heavy``, a toy's chance falls with its weight. One that is put in the tail with more is suspect,
    since a quick q that is too high gives just such toys. Its chance rises with the square of its weight. That of one
    which a rough fit leaves just short of the tail rises with its weight.
    """

    z: float = 0.0
    band: float = np.inf
    floor: float = 1.0
    stretch: float = 1.0
    first: int = 0
    above: float = np.inf
    from_events: bool = False
    rough_steps: int | None = None
    rough_window: tuple[float, float] = (-np.inf, np.inf)
    rough_stretch: float = 1.0
    heavy: float = np.inf

    def quick_z(self, search: Search, batch: Batch, ranking: Ranking) -> Array:
        """The calibrated quick significance of each toy."""
        z = self.stretch * search.quick.quick_z(batch, ranking, self.from_events)
        low, high = self.rough_window
        if self.rough_steps is not None and len(rows := np.flatnonzero((z > low) & (z < high))):
            z[rows] = self.rough_stretch * np.sqrt(rough_fits(search, batch, rows, ranking[rows], self.rough_steps).q)
        return np.asarray(z)

    def chance(self, z_quick: Array, log_weight: Array, start: int) -> Array:
        """The chance of an exact fit for each toy of the block that begins at toy ``start``."""
        if start < self.first:
            return np.ones(len(z_quick))
        excess = log_weight - self.heavy if np.isfinite(self.heavy) else np.zeros(len(z_quick))
        most = np.log(HEAVY_BOOST) * ((z_quick > self.z - SHORT_Z) & (self.rough_steps is not None))
        excess = np.where((excess > 0) & (z_quick > self.z), 2 * excess, np.minimum(excess, most))
        chance = np.exp(np.minimum(np.log(_closeness(z_quick - self.z, self.band, self.floor)) + excess, 0))
        chance = np.maximum(chance, self.floor * (1 if self.rough_steps is None else LIGHT_FLOOR))
        return np.where(z_quick > self.above, 1, chance)

    def tuned(self, z_quick: Array, errors: Array, toy_cost: float) -> tuple["Thinning", float]:
        """Choose the band and the floor that reach a precision soonest. Return the cost of that too.

        Weights fall as exp(-z d) with the distance d from the threshold, so the variance comes from within 1 / 2z of
        it. A toy whose quick Z is off by e lands on the wrong side if d < |e|, and then counts 1 / π times if it is
        fitted, with the chance π(d). That multiplies the variance by

            1 + 2 z ⟨ ∫_0^|e| [1 / π(d) - 1] dd ⟩.

        Args:
            z_quick: The quick significances of a sample of toys.
            errors: Their exact significances less the quick ones, for those near the threshold.
            toy_cost: That of a toy without its exact fit, where that fit costs 1.
        """
        z, is_rough = max(self.z, 1), self.rough_steps is not None
        sizes = np.sort(np.abs(errors)) * (1 if is_rough else ERROR_HEADROOM) + LEAST_BAND
        if is_rough:
            sizes = np.minimum(sizes, np.quantile(sizes, USUAL_ERRORS))
        else:
            sizes[-1] *= WORST_HEADROOM
        edges = np.linspace(0, 1, DISTANCES + 1) ** 2 * sizes[-1]
        distances = (edges[1:] + edges[:-1]) / 2
        slipping = np.diff(edges) * (1 - np.searchsorted(sizes, distances) / len(sizes))
        # [band, floor, distance or toy]
        bands = np.maximum(BANDS * sizes.mean(), LEAST_BAND)[:, None, None]
        floors = np.array([np.sqrt(ROUGH_FAILURES * toy_cost)] if is_rough else FLOORS)[:, None]
        variance = 1 + 2 * z * (1 / _chance(distances, bands, floors) - 1) @ slipping
        # Few toys of a pilot lie within a narrow band, so each is smeared over its neighbourhood.
        smeared = (z_quick - self.z + np.linspace(-1, 1, DISTANCES)[:, None] / z).ravel()
        spread = np.quantile(np.abs(smeared), np.linspace(0, 1, QUANTILES))
        cost = variance * (toy_cost + _chance(spread, bands, floors).mean(axis=2))
        band, floor = np.unravel_index(cost.argmin(), cost.shape)
        return replace(self, band=float(bands[band, 0, 0]), floor=float(floors[floor, 0])), float(cost.min())
