"""What the command prints and returns, for each way in which a run can end."""

import json
import sys
from typing import Any, NamedTuple

BAD_INPUT, INTERRUPTED = 2, 130


class Outcome(NamedTuple):
    code: int
    answer: str = ""
    message: str = ""


def shown(thing: Any, as_json: bool) -> str:
    return json.dumps(thing.to_dict(), allow_nan=False) if as_json else repr(thing)


def shown_result(result: Any, as_json: bool) -> str:
    """With the result's table, if it has one."""
    table = "" if as_json or not result.table() else f"{result.table()}\n\n"
    return table + shown(result, as_json)


def stopped(code: int, cause: str, error: BaseException | None = None) -> Outcome:
    """A run that did not finish. ``error`` may carry its ``result`` so far, and the ``path`` where that is saved."""
    if (result := getattr(error, "result", None)) is None:
        return Outcome(code, message=f"roosig: {cause}")
    from roosig.io.report import where_saved

    where = where_saved(result, getattr(error, "path", None))
    return Outcome(code, shown_result(result, "--json" in sys.argv), f"roosig: {cause}{where}")
