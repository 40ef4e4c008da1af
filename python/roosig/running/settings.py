"""How long to run, where, and where the result goes."""

import math
import secrets
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from roosig.basics import inputs
from roosig.basics.errors import InputError
from roosig.running.workers import MAX_JOBS

MAX_TOYS, MAX_SHARDS = 50_000_000, 100_000
DEFAULT_PRECISION = 0.05


def _shard(given: Any) -> tuple[int, int]:
    numbers = given.split("/") if isinstance(given, str) else inputs.several(given)
    if len(numbers) != 2:
        raise InputError(f"--shard takes I/N, such as 0/10, not {given!r}.")
    count = inputs.whole(numbers[1], "N in --shard I/N", 1, MAX_SHARDS)
    return inputs.whole(numbers[0], "I in --shard I/N", 0, count), count


@dataclass(frozen=True)
class Run:
    """Make one with `of`, which checks what the user gave.

    A run for a precision also stops once it has as many toys as its ``patience``.
    """

    precision: float | None
    toys: int | None
    seed: int | None
    jobs: int | None
    scheduler: Any
    shard: tuple[int, int] | None
    path: Path | None
    resume: bool
    progress: bool | None
    patience: float = math.inf

    @classmethod
    def of(
        cls,
        precision: Any = None,
        toys: Any = None,
        seed: Any = None,
        jobs: Any = None,
        scheduler: Any = None,
        shard: Any = None,
        output: Any = None,
        resume: Any = False,
        progress: Any = None,
    ) -> "Run":
        """The arguments are those of `roosig.local_significance`."""
        if precision is not None and toys is not None:
            raise InputError("give --precision or --toys, not both.")
        if jobs is not None and scheduler is not None:
            raise InputError("give --jobs or --scheduler, not both.")
        if resume and output is None:
            raise InputError("--resume continues the run in the output file; name that with -o.")
        return cls(
            None if precision is None else inputs.precision_of(precision),
            None if toys is None else inputs.whole(toys, "--toys", 1, MAX_TOYS),
            inputs.seed_of(seed),
            None if jobs is None else inputs.whole(jobs, "--jobs", 1, MAX_JOBS),
            scheduler,
            None if shard is None else _shard(shard),
            None if output is None else inputs.path_of(output, "the output"),
            inputs.flag(resume, "resume"),
            None if progress is None else inputs.flag(progress, "progress"),
        )

    def for_method(self, method: str) -> "Run":
        """The run of a verb whose asymptotic method has no use for toys or workers."""
        if "toys" in method:
            return self
        if self.toys or self.precision or self.shard or self.resume:
            raise InputError("--toys, --precision, --shard and --resume need --method toys.")
        return replace(self, jobs=1, scheduler=None)

    @property
    def target(self) -> float:
        return self.precision or DEFAULT_PRECISION

    @property
    def shards(self) -> int:
        return self.shard[1] if self.shard else 1

    def drawn_seed(self) -> int:
        return secrets.randbits(48) if self.seed is None else self.seed
