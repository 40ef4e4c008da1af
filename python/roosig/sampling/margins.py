"""The pilot's fits, which show how many branches of a toy must be fitted to find its largest q."""

from dataclasses import dataclass, replace

import numpy as np

from roosig.basics.arrays import Array
from roosig.likelihood.batch import Batch
from roosig.sampling.blocks import SEARCH_FITS, toy_cost
from roosig.sampling.pieces import Pieces
from roosig.sampling.proposal import TINY_Z
from roosig.search.exact import RatioFits, Search
from roosig.search.quick import OVERSHADOWED, Ranking

# A minimum that is this close in Z to the lowest is as good. Missing it in every toy would lower p by 5% at 5 sigma.
SAME_Z = 0.01

# These set the margin: how far below the best in the ranking a branch is still fitted. One that is too narrow can
# miss a toy's largest q, which lowers p; one that is too wide costs time.
# The first toys are fitted at every branch: about so many fits, for a number of toys within these limits.
FULL_FITS, FEWEST_IN_FULL, MOST_IN_FULL = 1500, 3, 24
# Where `toy_cost` is above the first number, they are at most so many, or they would take longer than the run.
DEAR_TOY, MOST_DEAR_IN_FULL = 1e6, 8
# Where a fit has a single minimum, they skip branches this far below the best. A ranking that is so far off also has
# lesser errors, which widen the margins below.
HOPELESS = 2.0
# The others try these margins in turn, until one is this many times what any toy needed.
TRIAL_MARGINS, TRIAL_HEADROOM = (0.6, 2.0, 100.0), 1.5
# The run takes this multiple of what was needed, plus the slack up to a limit, plus a least margin.
MARGIN_HEADROOM, MOST_SLACK, LEAST_MARGIN = 2, 0.1, 0.01
# The slack is so many standard deviations of the quick Z about the exact one.
SLACK_SIGMAS = 2
# Of a screened search's toys, about one in a hundred has a far minimum that no ranking foresees. Racing every branch
# for those would take several times as long, and raise p by under 1%. So its margin serves this quantile of the toys.
SCREENED_QUANTILE = 0.98


def _margin_needed(found: RatioFits, ranking: Ranking, z: Array, slack: float) -> Array:
    """For each toy, how far below the top of its ranking the branch with the largest q lay, in units of Z.

    Args:
        found: The exact fits, one for each toy and branch that was tried.
        ranking: The quick Z, as ``[toy, branch]``.
        z: ``[toy]``: the largest exact Z.
        slack: By how much an exact Z may fall short of the top of its ranking before the search looks further.
    """
    wins = np.sqrt(found.q) >= z[found.dataset] - SAME_Z
    winner = np.full(len(z), -np.inf)
    np.maximum.at(winner, found.dataset[wins], ranking.z[found.dataset[wins], found.branch[wins]])
    top = np.minimum(z + slack, np.maximum(ranking.z.max(axis=1), 0))
    return np.where((z > TINY_Z) & (winner > OVERSHADOWED), top - winner, 0)


@dataclass(frozen=True, eq=False)
class PilotFits:
    """Every fit that was ``found``, the ``best`` of each toy, and a search whose margin would have found those.

    That search takes about so many Newton ``steps`` for a toy.
    """

    search: Search
    found: RatioFits
    best: RatioFits
    steps: float

    @classmethod
    def of(cls, search: Search, batch: Batch, ranking: Ranking, order: Array, pieces: Pieces) -> "PilotFits":
        """Fit the toys in ``order``: the first at every branch, and the others with a margin that is wide enough."""

        def fitted(rows: Array, margin: float, work: float = 1.0) -> tuple[RatioFits, float]:
            return pieces.fit(replace(search, margin=margin), batch, rows, ranking[rows], work)

        if len(search.quick) == 1:
            found, steps = fitted(np.sort(order), np.inf)
            return cls(search, found, found, steps)
        most = MOST_IN_FULL if toy_cost(search.fitter.likelihood) < DEAR_TOY else MOST_DEAR_IN_FULL
        in_full = int(np.clip(FULL_FITS / len(search.quick), FEWEST_IN_FULL, most))
        final, rest = search.final_ranking(batch, ranking), order[in_full:]
        widest = np.inf if search.has_further_starts else HOPELESS
        exhaustive = fitted(order[:in_full], widest, 1 if search.is_screened else len(search.quick) / SEARCH_FITS)[0]
        for margin in TRIAL_MARGINS:
            found, steps = fitted(rest, margin)
            found = exhaustive + found
            best, z = found.winners(found.dataset), np.zeros(len(batch))
            z[best.dataset] = np.sqrt(best.q)
            # A screened search ranks by what a branch can reach at most, so its top says nothing.
            misses = (z - np.maximum(final.z.max(axis=1), 0))[best.dataset]
            slack = 0.0 if search.is_screened else SLACK_SIGMAS * float(np.std(misses))
            # A slip in the ranking of a weak toy moves its q little.
            importance = np.minimum(z / search.quick.levels[-1], 1)
            slips = importance * _margin_needed(found, final, z, slack)
            needed = max(float(np.quantile(slips, SCREENED_QUANTILE if search.is_screened else 1)), 0)
            # A larger scatter comes from the null fit, which all branches share.
            search = replace(
                search, margin=MARGIN_HEADROOM * needed + min(slack, MOST_SLACK) + LEAST_MARGIN, slack=slack
            )
            if TRIAL_HEADROOM * needed < margin:
                break
        near = final.z[rest] - np.minimum(z + slack, final.z.max(axis=1))[rest, None]
        share = int(np.sum(near >= -search.margin)) / max(int(np.sum(near >= -margin)), 1)
        return cls(search, found, best, steps * (share or 1))
