"""Writing files so that nothing is lost."""

import os
import secrets
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from roosig.basics.errors import InputError

# Most file systems allow names of 255 bytes. This leaves room for a checkpoint's and a scratch file's additions.
MAX_STEM_BYTES = 200
# All that a result file has at its top level.
RESULT_FOLDERS = {"summary", "scan", "toys", "curves", "field", "figures", "limit"}


def shortened(name: str) -> str:
    return os.fsencode(name)[:MAX_STEM_BYTES].decode(errors="ignore")


def _scratch(path: Path) -> Path:
    return path.with_name(f".{shortened(path.name)}.{secrets.token_hex(4)}.tmp")


def _status(path: Path) -> os.stat_result | None:
    """None if there is no such file. Unlike `Path.exists`, it raises on a loop of links."""
    try:
        return path.stat()
    except FileNotFoundError:
        return None


def check_output(path: Path, inputs: Iterable[Any] = ()) -> None:
    """Refuse, before any work, a path that cannot be written or that is one of the inputs."""
    try:
        if status := _status(path):
            if not stat.S_ISREG(status.st_mode):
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


def _holds_only_a_result(path: Path) -> bool:
    import uproot

    # Other bytes surface as errors of any type.
    with suppress(Exception), path.open("rb") as handle, uproot.open(handle) as file:
        return "summary/roosig" in file and set(file.keys(recursive=False, cycle=False)) <= RESULT_FOLDERS
    return False


def check_result_output(path: Path | None, inputs: Iterable[Any] = ()) -> None:
    """Refuse also to replace anything but a result or an empty file."""
    if path is None:
        return
    check_output(path, inputs)
    if path.exists() and path.stat().st_size and not _holds_only_a_result(path):
        raise InputError(
            f"the output {path} is not a roosig result, or holds more than one, so it is not replaced. "
            "Choose another name, or delete it."
        )


@contextmanager
def replacing(path: Path, like: Path | None = None) -> Iterator[Path]:
    """Give a path to write, which takes the place of ``path`` only once it is whole and on disk.

    Args:
        path: The file to make or replace. A link is followed.
        like: The file whose owner and permissions the new one takes, if it exists; by default ``path``.
    """
    target = Path(os.path.realpath(path))
    scratch = _scratch(target)
    try:
        if old := _status(like or target):
            # What was private must not be readable while it is written.
            scratch.touch(stat.S_IRUSR | stat.S_IWUSR)
        yield scratch
        with scratch.open("rb") as written:
            os.fsync(written.fileno())
        if old:
            # Only root may give a file away, and some file systems have no owners or modes.
            for owner in ((-1, old.st_gid), (old.st_uid, -1)):
                with suppress(OSError):
                    os.chown(scratch, *owner)
            with suppress(OSError):
                scratch.chmod(stat.S_IMODE(old.st_mode))
        scratch.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}. Any earlier file there is unchanged.") from error
    finally:
        with suppress(OSError):
            scratch.unlink()
