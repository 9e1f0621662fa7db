"""The command line. A command's module is imported only when it runs, so --help is quick."""

import atexit
import gc
import io
import sys
import warnings
from typing import Annotated

import typer

from .. import __version__
from ..errors import BackendUnavailableError
from ..utils.keywords import use_flag_names
from . import commands, terminal
from .signature import make_command

_GC_THRESHOLD = 100_000  # allocations between collections
_USAGE_ERROR_STATUS = 2

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("fit", no_args_is_help=True)(make_command("fit", commands.FitCommand))
app.command("predict", no_args_is_help=True)(make_command("predict", commands.PredictCommand))
app.command("name", no_args_is_help=True)(make_command("name", commands.NameCommand))
app.command("compare", no_args_is_help=True)(make_command("compare", commands.CompareCommand))
app.command("backends")(make_command("backends", commands.BackendsCommand))
app.command("compile")(make_command("compile", commands.CompileCommand))


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"xkmeans {__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """k-means from a file to an answer: labels, centres, pictures and a report."""


def main(arguments: list[str] | None = None) -> None:
    if arguments is None:
        # Garbage collection during the imports and at exit would add a fifth to the time of a small job.
        gc.set_threshold(_GC_THRESHOLD)
        atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    with warnings.catch_warnings(), use_flag_names():
        # The plots warn once about a missing font; Matplotlib would warn for each glyph.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        warnings.showwarning = lambda message, *_: terminal.print_diagnostic("Warning", str(message))
        try:
            app(arguments, prog_name="xkmeans")
        except OSError as error:
            _exit_with_error(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        except MemoryError as error:
            _exit_with_error(f"Out of memory. {error}")
        except (ValueError, BackendUnavailableError) as error:
            _exit_with_error(str(error))


def _exit_with_error(message: str) -> None:
    terminal.print_diagnostic("Error", message)
    sys.exit(_USAGE_ERROR_STATUS)
