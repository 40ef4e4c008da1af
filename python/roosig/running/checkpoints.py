"""Keeping a run's work safe. It goes to a file of its own, so that an old result outlives a failed run."""

import glob
import hashlib
import math
import time
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, Generic

from roosig.basics.errors import OUT_OF_MEMORY, ErrorWithResult, InputError, RunFailure
from roosig.io.files import shortened
from roosig.io.report import where_saved
from roosig.io.result import BaseResult, SomeResult
from roosig.results.identity import WHAT_DIFFERS, difference
from roosig.running import watching
from roosig.running.progress import Progress
from roosig.running.rescue import Rescue, same_shard
from roosig.running.settings import Run

# Seconds between checkpoints, and at least this many times as long as writing one takes.
INTERVAL, RESTS = 3.0, 40
SUFFIX = ".partial.root"
# A supervisor gets a copy of so many toys, 5 MB. A run with more has fits too quick to get stuck in.
MAX_REPORTED_TOYS = 100_000


class Checkpoints(Generic[SomeResult]):
    """The context of all that follows the observed fits. If the run is stopped, it saves what there is.

    Args:
        run: The run's settings.
        base: The result with its observed fits, and no toys yet. It may be replaced as more becomes known.
    """

    def __init__(self, run: Run, base: SomeResult) -> None:
        self._run, self.base = run, base
        # The blocks of each table so far, which whoever throws the toys adds to.
        self.blocks: dict[str, list[Any]] = {}
        self._earlier: BaseResult | None = None
        self._due = time.monotonic() + INTERVAL
        self._checkpoint: Path | None = None
        self._only_scans: list[Path] = []
        # The file with the most toys of this run, and their number.
        self._fullest: tuple[Path | None, int] = None, 0
        if run.path:
            question = repr([[base.identity[key] for key in WHAT_DIFFERS], run.seed, run.shard, run.path.name])
            self._stem = f"{shortened(run.path.stem)}.{hashlib.sha256(question.encode()).hexdigest()[:8]}"
            # A checkpoint of a like question, such as before an edit of the statistic, is not ours to replace.
            names = (self._stem + f"-{number}" * (number > 1) + SUFFIX for number in count(1))
            self._checkpoint = next(path for path in map(run.path.with_name, names) if not path.exists())

    def __enter__(self) -> "Checkpoints[SomeResult]":
        watching.report(self._rescue(self.base))
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, KeyboardInterrupt | RunFailure | MemoryError):
            watching.report(watching.SAVING)
            saved = self._rescue(self.so_far()).save()
            watching.report(None)
            if isinstance(error, KeyboardInterrupt):
                raise saved from None
            cause = error if isinstance(error, RunFailure) else OUT_OF_MEMORY
            raise ErrorWithResult(f"{cause}{where_saved(saved.result, saved.path)}", saved.result) from error

    def _rescue(self, result: BaseResult) -> Rescue:
        path, toys = self._fullest
        fuller = path if toys > result.n_toys else None
        return Rescue(replace(result, is_complete=False), self._run.path, self._checkpoint, fuller)

    def _to_extend(self, output: Path, base: BaseResult) -> BaseResult | None:
        """The result that --resume adds to."""
        from roosig.io.reading import load_result

        if not (self._run.resume and output.exists() and output.stat().st_size):
            return None
        stored: BaseResult = load_result(output)
        if not (stored.is_complete or stored.n_toys):
            return None
        if what := difference(base, stored) or (not same_shard(base, stored) and "--shard"):
            raise InputError(f"cannot resume {output}: it differs from this run in its {what}.")
        if stored.seed is None or self._run.seed not in (None, stored.seed) or stored.settings.get("samples"):
            raise InputError(f"cannot resume {output}: its toys come from other seeds or samples. Run anew and merge.")
        if self._run.toys is not None and stored.longest_table > self._run.toys:
            raise InputError(f"{output} already holds more than {self._run.toys} toys.")
        return stored

    def _find_earlier(self, output: Path, base: BaseResult) -> list[str]:
        """Take up the file with the most toys of this question. Return notes on checkpoints that are of no use."""
        from roosig.io.reading import load_result

        notes, extended = [], self._to_extend(output, base)
        if extended:
            self._earlier, self._fullest = extended, (output, extended.n_toys)
        for path in sorted(output.parent.glob(f"{glob.escape(self._stem)}*{SUFFIX}")):
            try:
                stored = load_result(path)
            except InputError:
                notes.append(f"The checkpoint {path.name} is damaged, so its toys were thrown again. Delete it.")
                continue
            if not stored.n_toys:
                self._only_scans.append(path)
            elif what := difference(base, stored):
                notes.append(f"The checkpoint {path.name} was not used: it differs from this run in its {what}.")
            elif stored.longest_table <= (self._run.toys or math.inf) and (
                not extended or stored.seed == extended.seed
            ):
                if stored.n_toys >= self._fullest[1]:
                    self._earlier, self._fullest, self._checkpoint = stored, (path, stored.n_toys), path
                elif extended:
                    self._checkpoint = path
        return notes

    def resume(self, base: SomeResult) -> SomeResult:
        """Look for earlier toys of the question that ``base`` asks. Return it with the seed of the run."""
        notes = self._find_earlier(self._run.path, base) if self._run.path else []
        seed = self._earlier.seed if self._earlier and self._earlier.n_toys else self._run.drawn_seed()
        self.base = replace(base, seed=seed, notes=(*base.notes, *notes))
        watching.report(self._rescue(self.base))
        return self.base

    def earlier(self, table: str) -> Any:
        """The toys of a table from the earlier run, or None."""
        return self._earlier.tables.get(table) if self._earlier else None

    def so_far(self) -> SomeResult:
        """The result of the toys so far. A table that this run has not reached is that of the earlier run."""
        tables = dict(self._earlier.tables) if self._earlier else {}
        tables |= {name: self.base.TABLE.joined(blocks) for name, blocks in self.blocks.items() if blocks}
        return self.base.with_tables({**self.base.tables, **tables}) if tables else self.base

    def _write(self, result: BaseResult) -> None:
        if self._checkpoint and result.n_toys > self._fullest[1]:
            from roosig.io.writing import write_result

            # A full disk may have room again by the end, and the last write reports it if not.
            with suppress(InputError):
                write_result(replace(result, is_complete=False), self._checkpoint, self._run.path)
                self._fullest = self._checkpoint, result.n_toys

    def save_if_due(self) -> None:
        """Call this whenever there are more toys."""
        if (began := time.monotonic()) <= self._due:
            return
        toys = sum(len(block) for blocks in self.blocks.values() for block in blocks)
        is_reported = bool(watching.watchers) and toys <= MAX_REPORTED_TOYS
        if self._checkpoint or is_reported:
            self._write(result := self.so_far())
            watching.report(self._rescue(result if is_reported else self.base))
        self._due = time.monotonic() + max(INTERVAL, RESTS * (time.monotonic() - began))

    def finish(self, result: SomeResult) -> SomeResult:
        """Write the result, and only then remove the checkpoint."""
        if self._run.path and self._checkpoint:
            watching.report(watching.SAVING)
            with Progress(self._run.progress, "Writing the result"):
                try:
                    result.save(self._run.path)
                except ErrorWithResult:
                    self._write(result)
                    raise
            for path in (self._checkpoint, *self._only_scans):
                path.unlink(missing_ok=True)
        watching.report(None)
        return result
