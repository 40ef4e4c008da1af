"""The command line: exit codes, and a standard output that holds only the answer."""

import atexit
import ctypes
import gc
import io
import logging
import os
import sys
from contextlib import redirect_stdout, suppress

import click

from roosig.basics.errors import OUT_OF_MEMORY, InputError
from roosig.cli.commands import commands
from roosig.cli.outcome import BAD_INPUT, INTERRUPTED, Outcome, stopped
from roosig.cli.supervisor import supervised

STDOUT, STDERR = 1, 2
# The numbers of glibc's M_MMAP_THRESHOLD and M_TOP_PAD, with the bytes that they are set to.
MALLOC_OPTIONS = {-3: 2**25, -2: 2**26}


def _run_command() -> Outcome:
    try:
        # Only click itself prints, for --help and --version.
        with redirect_stdout(io.StringIO()) as printed:
            answer = commands.main(prog_name="roosig", standalone_mode=False)
        return Outcome(0, answer if isinstance(answer, str) else printed.getvalue().rstrip("\n"))
    except click.ClickException as error:
        error.show(message := io.StringIO())
        return Outcome(BAD_INPUT, message=message.getvalue().rstrip("\n"))
    except (InputError, OSError) as error:
        return stopped(BAD_INPUT, str(error), error)
    except MemoryError:
        return stopped(BAD_INPUT, OUT_OF_MEMORY)
    except click.Abort as abort:
        if not hasattr(abort.__cause__, "result"):
            # The parent knows what there is to rescue.
            raise KeyboardInterrupt from None
        return stopped(INTERRUPTED, "interrupted.", abort.__cause__)


def _work() -> Outcome:
    # Starting BLAS threads costs more than they give on these small matrices.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # PyROOT compiles a wrapper for each method that it calls, and optimising them takes longer than the run.
    os.environ.setdefault("EXTRA_CLING_ARGS", "-O0")
    os.environ.setdefault("ROOT_BATCH", "1")
    if sys.platform == "linux":
        # Left to itself, glibc hands each large work array back to the system, and faults the next one in again.
        for option, size in MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, size)
    # Nearly all objects come from imports and live to the end.
    gc.set_threshold(100_000)
    # Dask logs a traceback for each lost connection; roosig reports the loss itself.
    logging.disable(logging.ERROR)
    # After workers are killed, loky warns of the locks that it then cleans up.
    os.environ.setdefault("PYTHONWARNINGS", "ignore:resource_tracker")
    # ROOT, its libraries and the workers all print to standard output.
    os.dup2(STDERR, STDOUT)
    # Registered first, this runs after every other clean-up, and spares only ROOT's slow dismantling of itself.
    atexit.register(os._exit, 1)
    return _run_command()


def _print(outcome: Outcome) -> int:
    """Return the exit code."""
    code, answer, message = outcome
    try:
        if answer:
            with open(STDOUT, "w", errors="replace", closefd=False) as stdout:
                print(answer, file=stdout)
    except BrokenPipeError:
        # The reader, such as `head`, has all that it wants.
        pass
    except OSError as error:
        # Standard error may have room for the answer.
        code, message = BAD_INPUT, f"{answer}\nroosig: cannot write to standard output: {error.strerror}.\n{message}"
    if message:
        with suppress(OSError), open(STDERR, "w", errors="replace", closefd=False) as stderr:
            print(message.rstrip("\n"), file=stderr)
    return code


def _fill_closed_streams() -> None:
    """A standard stream that the caller has closed would be taken by the next file that is opened."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= STDERR:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def main() -> None:
    try:
        _fill_closed_streams()
        outcome = supervised(_work)
    except OSError as error:
        outcome = stopped(BAD_INPUT, f"cannot start: {error.strerror}.")
    if outcome:
        sys.exit(_print(outcome))
