"""Finding the toys of a block whose fits kill a worker."""

from collections.abc import Callable
from dataclasses import replace

from roosig.basics.arrays import SomeRows
from roosig.basics.errors import Crash
from roosig.sampling.blocks import Block


def narrowed(block: Block, call: Callable[[Block], SomeRows], failed: SomeRows) -> SomeRows:
    """Call ever smaller parts of a block. A single toy that still crashes takes its row of ``failed``."""

    def narrow(part: range) -> list[SomeRows]:
        if len(part) == 1:
            return [failed[part.start : part.stop]]
        pieces = []
        for half in (part[: len(part) // 2], part[len(part) // 2 :]):
            try:
                pieces.append(call(replace(block, part=half)))
            except Crash:
                pieces += narrow(half)
        return pieces

    return type(failed).joined(narrow(range(block.size)))
