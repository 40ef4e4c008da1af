"""The command line: exit codes, and a standard output that holds only the answer."""

import atexit
import gc
import os
import signal
import sys

import click

from roosig.cli.commands import commands, shown
from roosig.errors import InputError

BAD_INPUT, INTERRUPTED = 2, 130


def _show_rescued(error: BaseException | None) -> None:
    if result := getattr(error, "result", None):
        click.echo(shown(result, "--json" in sys.argv))


def _answer() -> int:
    """Run the command and print what it returns. Return the exit code."""
    try:
        if isinstance(answer := commands.main(prog_name="roosig", standalone_mode=False), str):
            click.echo(answer)
    except click.ClickException as error:
        error.show()
        return BAD_INPUT
    except InputError as error:
        _show_rescued(error)
        click.echo(f"roosig: {error}", err=True)
        return BAD_INPUT
    except click.Abort as abort:
        _show_rescued(abort.__cause__)
        path = getattr(abort.__cause__, "path", None)
        click.echo(
            "roosig: interrupted." + f" The toys so far are in {path}; the same command resumes." * bool(path), err=True
        )
        return INTERRUPTED
    except BrokenPipeError:
        os.dup2(2, sys.stdout.fileno())
    return 0


def main() -> None:
    # Starting BLAS threads costs more than they give on these small matrices.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # PyROOT compiles a wrapper for each method that it calls, and optimising them takes longer than the run.
    os.environ.setdefault("EXTRA_CLING_ARGS", "-O0")
    os.environ.setdefault("ROOT_BATCH", "1")
    # Nearly all objects come from imports and live to the end.
    gc.set_threshold(100_000)
    # A batch system's notice of eviction is handled like Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # ROOT, its libraries and the workers all print to descriptor 1.
    sys.stdout = open(os.dup(1), "w", encoding=sys.stdout.encoding, errors="replace")  # noqa: SIM115
    os.dup2(2, 1)
    # Registered first, this runs after every other clean-up, and spares only ROOT's slow dismantling of itself.
    code = 1
    atexit.register(lambda: os._exit(code))
    code = _answer()
