"""Local, global and expected significances, and upper limits, from a RooWorkspace.

Names load on first use, so that importing roosig is quick and does not start ROOT.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from roosig.basics.version import __version__

_HOMES = {
    "basics.errors": ("InputError",),
    "inference.expected_significance": ("expected_significance",),
    "inference.field_covariance": ("field_covariance",),
    "inference.field_significance": ("field_significance",),
    "inference.global_significance": ("global_significance",),
    "inference.inspect": ("inspect",),
    "inference.local_significance": ("local_significance",),
    "inference.merge": ("merge",),
    "inference.scan": ("scan",),
    "inference.upper_limit": ("upper_limit",),
    "io.limit": ("LimitResult",),
    "io.expected": ("ExpectedResult",),
    "io.export": ("export",),
    "io.reading": ("load_result",),
    "io.result": ("Result",),
    "roofit.samples": ("Sample",),
    "roofit.sources": ("Model", "load_model"),
    "running.rescue": ("Interrupted",),
    "sampling.user_statistic": ("Dataset",),
    "stats.covariance": ("Covariance",),
    "stats.crossings": ("analytic_crossings", "counted_crossings", "grid_loss", "sampled_crossings"),
    "stats.field_tail": ("conditioned_p", "direct_p", "sample"),
    "stats.kernels": ("gibbs", "squared_exponential"),
}
__all__ = sorted(name for names in _HOMES.values() for name in names)

if TYPE_CHECKING:
    from roosig.basics.errors import InputError
    from roosig.inference.expected_significance import expected_significance
    from roosig.inference.field_covariance import field_covariance
    from roosig.inference.field_significance import field_significance
    from roosig.inference.global_significance import global_significance
    from roosig.inference.inspect import inspect
    from roosig.inference.local_significance import local_significance
    from roosig.inference.merge import merge
    from roosig.inference.scan import scan
    from roosig.inference.upper_limit import upper_limit
    from roosig.io.expected import ExpectedResult
    from roosig.io.export import export
    from roosig.io.limit import LimitResult
    from roosig.io.reading import load_result
    from roosig.io.result import Result
    from roosig.roofit.samples import Sample
    from roosig.roofit.sources import Model, load_model
    from roosig.running.rescue import Interrupted
    from roosig.sampling.user_statistic import Dataset
    from roosig.stats.covariance import Covariance
    from roosig.stats.crossings import analytic_crossings, counted_crossings, grid_loss, sampled_crossings
    from roosig.stats.field_tail import conditioned_p, direct_p, sample
    from roosig.stats.kernels import gibbs, squared_exponential


def __getattr__(name: str) -> Any:
    if name == "plots":
        return import_module("roosig.plots")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"roosig.{home}"), name)
    raise AttributeError(f"module 'roosig' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "plots"]
