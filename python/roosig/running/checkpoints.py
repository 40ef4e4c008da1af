"""Keeping a run's toys safe. They go to a file of their own, so that an old result outlives a failed run."""

import hashlib
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from roosig.errors import InputError
from roosig.results import Result, Toys
from roosig.running.identity import WHAT_DIFFERS, difference
from roosig.running.settings import Run

# Seconds between checkpoints, and at least this many times as long as writing one takes.
INTERVAL, RESTS = 3.0, 40


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with the result of the toys so far and the file that holds it."""

    def __init__(self, result: Result, path: Path | None) -> None:
        super().__init__()
        self.result, self.path = result, path


class Checkpoints:
    def __init__(self, run: Run, base: Result) -> None:
        self.output, self.partial = run.path, None
        self.earlier: Result | None = None
        self._due = time.monotonic() + INTERVAL
        if self.output is None:
            return
        from roosig.output.reading import load_result

        question = repr([[base.identity[key] for key in WHAT_DIFFERS], run.seed, run.shard])
        self.partial = self.output.with_name(
            f"{self.output.stem}.{hashlib.sha256(question.encode()).hexdigest()[:8]}.partial.root"
        )
        candidates = []
        if run.resume and self.output.exists():
            candidates.append(stored := load_result(self.output))
            shard = stored.settings.get("shard")
            if what := difference(base, stored) or (tuple(shard or ()) != tuple(run.shard or ()) and "--shard"):
                raise InputError(f"cannot resume {self.output}: it differs from this run in its {what}.")
            if stored.seed is None or run.seed not in (None, stored.seed) or stored.settings.get("samples"):
                raise InputError(
                    f"cannot resume {self.output}: its toys come from other seeds or samples. Run anew and merge."
                )
        if self.partial.exists() and not difference(base, stored := load_result(self.partial)):
            candidates.append(stored)
        candidates = [stored for stored in candidates if stored.seed == candidates[0].seed]
        self.earlier = max(candidates, key=lambda stored: stored.n_toys, default=None)
        if self.earlier and run.toys is not None and self.earlier.n_toys > run.toys:
            if run.resume:
                raise InputError(f"{self.output} already holds more than {run.toys} toys.")
            self.earlier, self.partial = None, self.partial.with_suffix(f".{run.toys}.root")

    @property
    def toys(self) -> Toys:
        return self.earlier.toys if self.earlier and self.earlier.toys is not None else Toys.joined([])

    def save_if_due(self, result: Callable[[], Result]) -> None:
        if self.partial and (began := time.monotonic()) > self._due:
            # A full disk may have room again by the end, and the last write reports it if not.
            with suppress(InputError):
                result().save(self.partial)
            self._due = time.monotonic() + max(INTERVAL, RESTS * (time.monotonic() - began))

    def interrupt(self, result: Result) -> Interrupted:
        if not (self.output and self.partial and result.n_toys):
            return Interrupted(result, None)
        result.save(self.partial)
        if self.output.exists():
            return Interrupted(result, self.partial)
        result.save(self.output)
        return Interrupted(result, self.output)

    def finish(self, result: Result) -> None:
        if self.output and self.partial:
            result.save(self.output)
            self.partial.unlink(missing_ok=True)
