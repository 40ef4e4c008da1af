"""Writing files so that nothing is lost."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from roosig.errors import InputError


def _scratch(path: Path) -> Path:
    return path.with_name(f".{path.name[:100]}.{secrets.token_hex(4)}.tmp")


def check_output(path: Path | None, inputs: Iterable[Any]) -> None:
    """Refuse, before any work, a path that cannot be written or that is one of the inputs."""
    if path is None:
        return
    try:
        if path.exists():
            if not path.is_file():
                raise InputError(f"the output {path} is not a regular file.")
            for source in inputs:
                if isinstance(source, str | os.PathLike) and os.path.exists(source) and path.samefile(source):
                    raise InputError(f"the output {path} is an input file. Choose another name.")
            path.open("r+b").close()
        scratch = _scratch(path.resolve())
        scratch.touch()
        scratch.unlink()
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}.") from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a path to write, which takes the place of ``path`` only once it is whole and on disk."""
    target = path.resolve()
    scratch = _scratch(target)
    try:
        yield scratch
        with scratch.open("rb") as written:
            os.fsync(written.fileno())
        scratch.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}. Any earlier file there is unchanged.") from error
    finally:
        scratch.unlink(missing_ok=True)
