"""The expected significance in large samples, where √q is normal about that of the Asimov dataset.

See Cowan, Cranmer, Gross and Vitells, arXiv:1007.1727.
"""

from dataclasses import replace

import numpy as np
import scipy

from roosig.basics.arrays import Array
from roosig.io.expected import ExpectedResult
from roosig.stats import wilks
from roosig.stats.band import BAND, POWER_LEVELS, rising
from roosig.stats.covariance import Covariance
from roosig.stats.field_tail import conditioned_sums, estimates

# The √q that reaches a level of the power is interpolated between these. They reach 5 sigma for any allowed scan.
ROOTS = np.arange(2.0, 9.5, 0.5)
# The field is drawn about so many times at each point, with draws within these limits. Its error is reported.
FIELD_ELEMENTS, FIELD_DRAWS = 2e6, (1000, 20_000)


def _significance(law: wilks.Wilks, covariance: Covariance | None, roots: Array) -> tuple[Array, Array]:
    """The Z that an experiment reports for each signed √q, and its error: local, or with a ``covariance`` global."""
    log_p, error = law.log_p(wilks.signed_square(roots)), np.zeros(len(roots))
    if covariance:
        draws, two_sided = (
            int(np.clip(FIELD_ELEMENTS / covariance.grid.size, *FIELD_DRAWS)),
            law.weights == wilks.TWO_SIDED,
        )
        is_open = log_p < 0
        sums = conditioned_sums(covariance, roots[is_open], two_sided, draws, np.random.default_rng(0))
        log_p[is_open], error[is_open] = estimates(*sums, draws)
    z_error = [wilks.z_error(*both) for both in zip(log_p, error, strict=True)]
    return wilks.z_values(log_p), np.nan_to_num(z_error)


def with_asimov_band(
    result: ExpectedResult, q_asimov: float, law: wilks.Wilks, covariance: Covariance | None
) -> ExpectedResult:
    """Fill in the band and the power.

    Args:
        result: One that lacks them.
        q_asimov: The q of the signal's Asimov dataset.
        law: That of q at one point under the null.
        covariance: That of the scan, for a global significance.
    """
    centre, sigmas, is_folded = wilks.signed_root(q_asimov), np.array(BAND, float), law.weights == wilks.TWO_SIDED
    roots = centre + sigmas if law.uncapped else np.maximum(centre + sigmas, 0)
    if is_folded:
        # A deficit counts too, which matters for a signal of less than about 3 sigma.
        roots = scipy.stats.foldnorm.ppf(scipy.special.ndtr(sigmas), centre)
    z, errors = _significance(law, covariance, np.r_[roots, ROOTS])
    levels = np.interp(POWER_LEVELS, z[len(roots) :], ROOTS)
    power = scipy.special.ndtr(centre - levels) + is_folded * scipy.special.ndtr(-centre - levels)
    slips = np.interp(POWER_LEVELS, z[len(roots) :], errors[len(roots) :])
    slips *= np.exp(-((centre - levels) ** 2) / 2) / np.sqrt(2 * np.pi)
    return replace(
        result,
        z_band=tuple(rising(z[: len(roots)]).tolist()),
        z_band_error=tuple(errors[: len(roots)].tolist()),
        q_band=tuple(wilks.signed_square(roots).tolist()),
        power=dict(zip(map(str, POWER_LEVELS), power.tolist(), strict=True)),
        power_error=dict(zip(map(str, POWER_LEVELS), slips.tolist(), strict=True)),
    )
