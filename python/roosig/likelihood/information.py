"""The Fisher information, from the slopes of the log rates."""

import numpy as np
import scipy

from roosig.basics.arrays import Array, finite

# A parameter whose slopes are smaller than this changes no rate.
FLAT = 1e-40
# This is added to the unit diagonal, so that parameters that do the same thing leave the matrix invertible.
RIDGE = 1e-8
# From so many parameters, inverting a triangle as such repays the import of SciPy's routine. It changes only the time.
MANY_PARAMETERS = 200


def whitening(slopes: Array, variance: Array) -> Array:
    """The inverse Cholesky factor of the Fisher information I_ij = Σ_k v_k s_ik s_jk. A flat direction gets no step.

    Args:
        slopes: s, the slopes of the log rates, as ``[point, parameter, node]``.
        variance: v, that of the weights, as ``[point, node]``.
    """
    return inverse_root(information(slopes, variance))


def information(slopes: Array, variance: Array) -> Array:
    """I, as ``[point, parameter, parameter]``, from the arguments of `whitening`."""
    weighted = slopes * np.sqrt(variance)[:, None]
    return np.asarray(weighted @ weighted.transpose(0, 2, 1))


def inverse_root(fisher: Array) -> Array:
    """The `whitening` of this information."""
    norm = np.sqrt(np.einsum("ipp->ip", fisher))
    inverse_norm = np.where((norm > FLAT) & (norm < np.inf), 1 / norm, 0)
    unit = finite(fisher * inverse_norm[..., None] * inverse_norm[:, None]) + RIDGE * np.eye(norm.shape[1])
    lower = np.linalg.cholesky(unit)
    if norm.shape[1] < MANY_PARAMETERS:
        return np.asarray(np.linalg.inv(lower) * inverse_norm[:, None])
    for own in lower:
        own[:] = scipy.linalg.lapack.dtrtri(own.T)[0].T
    return np.asarray(lower * inverse_norm[:, None])
