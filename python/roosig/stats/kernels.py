"""Covariances from a resolution alone: a Gaussian peak on a flat, known background."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from roosig.basics.arrays import Array
from roosig.basics.errors import InputError
from roosig.stats.covariance import Covariance, check_matrix_size
from roosig.stats.grid import Axes, Grid, given_places, read_axes


def _widths(given: ArrayLike) -> Array:
    try:
        return np.asarray(given, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"the resolution must be one or several numbers: {error}") from error


def _overlaps(grid: Grid, resolutions: list[Array], method: str) -> Covariance:
    if not grid.is_rectangle:
        raise InputError("a kernel needs points that fill a rectangle, and these are a list.")
    check_matrix_size(grid.size)
    factor: Array = np.ones((1, 1))
    for (name, values), sigma in zip(grid.axes.items(), resolutions, strict=True):
        if sigma.shape not in ((), values.shape) or not np.all((sigma > 0) & np.isfinite(sigma)):
            raise InputError(f"the resolution in {name} must be positive: one number, or one for each point.")
        sigma = np.broadcast_to(sigma, values.shape)
        squares = sigma[:, None] ** 2 + sigma**2
        distances = values[:, None] - values
        matrix = np.sqrt(2 * np.outer(sigma, sigma) / squares) * np.exp(-(distances**2) / (2 * squares))
        factor = np.kron(factor, Covariance.from_matrix(matrix).factor)
    return Covariance(grid, factor, method)


def squared_exponential(scan: Axes | Grid, resolution: ArrayLike) -> Covariance:
    """exp(-d² / 4 sigma²), for a peak of width sigma and points that lie d apart.

    Args:
        scan: The values of each scanned parameter.
        resolution: sigma: one number, or one for each axis.

    >>> round(float(squared_exponential({"m": [0, 2]}, 1.0).matrix[0, 1]), 4)
    0.3679
    """
    grid, sigmas = Grid.of(scan), np.atleast_1d(_widths(resolution))
    if sigmas.shape not in ((1,), (len(grid.axes),)):
        raise InputError("give one resolution, or one for each axis of the scan. For one that varies, use gibbs.")
    return _overlaps(grid, list(np.broadcast_to(sigmas, len(grid.axes))), "squared-exponential")


def gibbs(scan: Axes | Grid, resolution: ArrayLike | Callable[[Array], ArrayLike]) -> Covariance:
    """The overlap of peaks whose width varies along one axis.

    Args:
        scan: The values of one parameter.
        resolution: The width at each of those values, or a function of them.
    """
    axes = read_axes(scan)
    if len(axes) != 1:
        raise InputError("the Gibbs kernel takes a scan of one parameter.")
    (values,) = axes.values()
    sigma = _widths(resolution(values) if callable(resolution) else resolution)
    return _overlaps(Grid.of(axes), [sigma[given_places(axes)] if sigma.shape == values.shape else sigma], "gibbs")
