"""Blocks of toys, which depend only on the seed and on their place in the run."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from roosig.likelihood.likelihood import Likelihood

# These set the sizes of blocks and of the pilot. They change which toys a seed gives and the time, but cannot bias p.
# The work of an unbinned channel, of a constraint and of drawing one event, where that of a bin is 1.
CHANNEL_COST, CONSTRAINT_COST, EVENT_COST = 100, 2, 10
# A step of a fit takes one evaluation for each parameter, and about so many more.
EXTRA_EVALUATIONS = 2
# A search takes about so many fits for each toy, and one more for so many signal points.
SEARCH_FITS, POINTS_FOR_EACH_FIT = 4, 250
# The size of the first blocks. A later one is this many times smaller than the run so far.
FIRST_BLOCK, BLOCK_GROWTH = 256, 8


class Stream(IntEnum):
    """The independent uses of a run's seed. Changing a value changes the toys that a seed gives."""

    TOYS = 0  # The toys that count, block by block.
    PILOT = 1  # The pilot run, and the check of RooFit's generator.
    SAMPLES = 2  # The toys and global observables that complete a user's samples.
    SCANS = 3  # Background-only toys for the covariance of Z.
    PLAIN_PILOT = 4  # The toys that show where the tail of plain toys starts.
    LEARNING = 5  # The rounds in which a mixture learns.
    LOCAL_RUN = 6  # The seed of the local run that goes with a global one.
    SELECTION = 7  # The toys that show which weights are usual after a selection.


def toy_cost(likelihood: Likelihood) -> float:
    """A rough measure of the work of one fitted toy. Whole numbers make it the same on every machine."""
    parameters = likelihood.parameters
    nodes = sum(
        term.size if term.is_counted else CHANNEL_COST if term.spec.channel else CONSTRAINT_COST
        for term in likelihood.terms
    )
    events = sum(len(term.observed) for term in likelihood.terms)
    searched = len(parameters.points) > 1 or len(parameters.shapes) > 0
    fits = SEARCH_FITS + len(parameters.points) // POINTS_FOR_EACH_FIT if searched else 1
    return nodes * (len(parameters.free) + EXTRA_EVALUATIONS) * fits + EVENT_COST * events


@dataclass(frozen=True)
class Block:
    """Toys ``start`` to ``start + size``. To find a toy that crashes, only ``part`` of them are fitted."""

    start: int
    size: int
    part: range | None = None
    fit: bool = True


@dataclass(frozen=True)
class BlockSizes:
    """Small blocks come first, so that a short run stops in time; then large ones, which are faster."""

    largest: int
    first: int = FIRST_BLOCK

    def at(self, start: int) -> int:
        """The size of the block that begins with this toy, unless the run ends within it."""
        return min(max(start // BLOCK_GROWTH, self.first), self.largest)

    def blocks(self, total: int) -> Iterator[Block]:
        """Cut a run of ``total`` toys into blocks."""
        start = 0
        while start < total:
            yield Block(start, min(self.at(start), total - start))
            start += self.at(start)


def stream(seed: int, *key: int) -> np.random.Generator:
    """The random numbers of one use of a seed. ``key`` is a `Stream`, then perhaps a first toy or a round."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))
