"""Counting the Newton steps of some fits, so that their cost is known without a clock."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

Found = TypeVar("Found")

# Starting a fit takes a few evaluations of the rates, and each look for other minima one of their slopes. In steps:
START, LOOK_ALONG_FOLDS, LOOK_FOR_RIDGES = 0.3, 1.5, 0.5

_SPENT = ContextVar("steps", default=0.0)


def spend(steps: float) -> None:
    _SPENT.set(_SPENT.get() + steps)


def with_effort(work: Callable[[], Found]) -> tuple[Found, float]:
    """Return what the work gives, and the steps that it took."""
    before = _SPENT.get()
    _SPENT.set(0.0)
    try:
        return work(), _SPENT.get()
    finally:
        spend(before)
