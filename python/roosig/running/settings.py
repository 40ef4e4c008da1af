"""How long to run, where, and where the result goes."""

import operator
import os
import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from roosig.errors import InputError
from roosig.grid import number
from roosig.running.workers import MAX_JOBS

MAX_TOYS = 50_000_000
MIN_PRECISION, DEFAULT_PRECISION = 5e-4, 0.05


def _whole(value: Any, what: str, low: int, high: int) -> None:
    try:
        inside = low <= operator.index(value) <= high
    except TypeError:
        inside = False
    if not inside:
        raise InputError(f"{what} must be a whole number from {low} to the limit of {high:,}, not {value!r}.")


@dataclass(frozen=True)
class Run:
    precision: float | None = None
    toys: int | None = None
    seed: int | None = None
    jobs: int | None = None
    scheduler: Any = None
    shard: tuple[int, int] | None = None
    output: str | os.PathLike[str] | None = None
    resume: bool = False
    progress: bool | None = None

    def __post_init__(self) -> None:
        if self.precision is not None and self.toys is not None:
            raise InputError("give --precision or --toys, not both.")
        if self.precision is not None and not MIN_PRECISION <= number(self.precision, "--precision") < 1:
            raise InputError(
                f"--precision is the relative error of p, such as 0.05: from the limit of {MIN_PRECISION} to below 1."
            )
        for value, what, low, high in (
            (self.toys, "--toys", 1, MAX_TOYS),
            (self.seed, "--seed", 0, 2**63 - 1),
            (self.jobs, "--jobs", 1, MAX_JOBS),
        ):
            if value is not None:
                _whole(value, what, low, high)
        if self.jobs is not None and self.scheduler is not None:
            raise InputError("give --jobs or --scheduler, not both.")
        if self.shard is not None:
            _whole(self.shard[1], "N in --shard I/N", 1, 100_000)
            _whole(self.shard[0], "I in --shard I/N", 0, self.shard[1])
        if self.resume and self.output is None:
            raise InputError("--resume continues the run in the output file; name that with -o.")

    @property
    def target(self) -> float:
        return float(self.precision or DEFAULT_PRECISION)

    @property
    def path(self) -> Path | None:
        return None if self.output is None else Path(self.output)

    def drawn_seed(self) -> int:
        return secrets.randbits(48) if self.seed is None else int(self.seed)
