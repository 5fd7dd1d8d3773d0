"""The `surflow` command.

The commands are plain functions, in `fitting.py`, `commands.py`, `questions.py` and `ensembles.py`.
Typer makes their help from their docstrings, and their options from the types in `options.py`. A
command reads through `training_data.py` or `inputs.py`, calls the library, and writes through
`outputs.py` and `console.py`.

The help must not wait for PyTorch or pandas, so each command imports what needs them when it runs.
"""

import atexit
import gc
import io
import re
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, NoReturn

import typer

from surflow import __version__
from surflow.common.errors import SurflowError, SurflowWarning

from .commands import compare, gaussianize, impute, observe, reconstruct, report, sample, score
from .console import drain, show, tell
from .ensembles import forecast, simulate
from .fitting import demo, fit, inspect
from .questions import anomalies, predict

__all__ = ["main"]

COMMANDS: list[Callable[..., None]] = [  # in the order of the help
    demo,
    inspect,
    fit,
    score,
    report,
    compare,
    sample,
    gaussianize,
    impute,
    predict,
    anomalies,
    forecast,
    simulate,
    observe,
    reconstruct,
]

app = typer.Typer(
    help="Fit one model to real data, and get chances, filled gaps, faults and new samples.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in COMMANDS:
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        show(f"surflow {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """Turn a signal to end into an exception, so that half-written files are removed.

    A signal that is ignored, as under nohup, stays ignored.
    """
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    before = {number: signal.getsignal(number) for number in numbers}
    for number, handler in before.items():
        if handler is not signal.SIG_IGN:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """Keep Python from searching PyTorch's many objects for garbage, as it starts and as it ends.

    Those searches are a large part of a short command's time.
    """
    before = gc.get_threshold()
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        yield
    finally:
        gc.set_threshold(*before)


def _fail(message: str) -> NoReturn:
    tell(f"Error: {message}")
    sys.exit(2)


def _is_out_of_memory(error: Exception) -> bool:
    # PyTorch has no class of its own for this on the CPU.
    says_so = re.search("allocate memory|out of memory", str(error))
    return isinstance(error, MemoryError) or bool(says_so)


def main() -> None:
    """Run the command. A user's error is one message and exit status 2, and a warning one line."""
    shown = set()

    def warn_once(message: Warning | str, *_: object, **__: object) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            tell(f"Warning: {message}")

    if isinstance(sys.stdout, io.TextIOWrapper):
        # A label must not crash a terminal that cannot show it.
        sys.stdout.reconfigure(errors="backslashreplace")
    every_warning = warnings.catch_warnings(action="always", category=SurflowWarning)
    with _collecting_seldom(), _unwinding_on_signals(), every_warning:
        warnings.showwarning = warn_once
        try:
            app(prog_name="surflow")
        except SurflowError as error:
            _fail(str(error))
        except OSError as error:
            _fail(f"{error}.")
        except (MemoryError, RuntimeError) as error:
            if not _is_out_of_memory(error):
                raise
            _fail("There is not enough memory. Use less data, or a smaller -n or -k.")
        finally:
            drain(sys.stdout)
            drain(sys.stderr)
