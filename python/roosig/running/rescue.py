"""Saving what a run has when it is stopped."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from roosig.basics.errors import InputError
from roosig.io.result import BaseResult
from roosig.results.identity import difference


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with the observed scan and the toys so far as ``result``, and the file that holds it as ``path``."""

    def __init__(self, result: Any, path: Path | None) -> None:
        super().__init__()
        self.result, self.path = result, path


def same_shard(one: BaseResult, other: BaseResult) -> bool:
    return one.settings.get("shard") == other.settings.get("shard")


def _may_replace(output: Path, result: BaseResult) -> bool:
    """An unfinished result takes the place of nothing but an earlier state of the same run."""
    from roosig.io.reading import load_result

    if not output.exists() or not output.stat().st_size:
        return True
    with suppress(InputError):
        stored = load_result(output)
        is_earlier = not stored.n_toys or (stored.seed == result.seed and stored.n_toys <= result.n_toys)
        return not stored.is_complete and is_earlier and same_shard(stored, result) and not difference(stored, result)
    return False


@dataclass(frozen=True)
class Rescue:
    """An unfinished result and where it goes. ``fuller`` is a file of the same run that holds more toys."""

    result: BaseResult
    output: Path | None
    checkpoint: Path | None
    fuller: Path | None

    def save(self) -> Interrupted:
        if not (self.output and self.checkpoint):
            return Interrupted(self.result, None)
        from roosig.io.reading import load_result
        from roosig.io.writing import write_result

        result = replace(load_result(self.fuller), is_complete=False) if self.fuller else self.result
        replaces = _may_replace(self.output, result)
        if result.n_toys or not replaces:
            write_result(result, self.checkpoint, self.output)
        if replaces:
            write_result(result, self.output)
        return Interrupted(result, self.output if replaces else self.checkpoint)
