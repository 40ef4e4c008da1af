"""A progress bar on standard error."""

import time
from typing import Any


class Progress:
    """Unless ``wanted`` says otherwise, the bar shows only in a terminal and once the work has taken a while."""

    def __init__(self, wanted: bool | None, unit: str) -> None:
        self._disable, self._unit = None if wanted is None else not wanted, unit
        self._due = time.monotonic() + (0 if wanted else 0.5)
        self._bar: Any = None

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def show(self, done: int, total: int | None, text: str = "") -> None:
        if self._bar is None:
            if time.monotonic() < self._due:
                return
            # A small model's toys take no longer than this import.
            from tqdm import tqdm

            self._bar = tqdm(
                initial=done, total=total, unit=self._unit, unit_scale=True, leave=False, disable=self._disable
            )
        self._bar.total = total
        self._bar.set_postfix_str(text, refresh=False)
        self._bar.update(done - self._bar.n)
