"""The `surflow` command."""

import io
import signal
import sys
import warnings
from typing import Annotated, Any

import typer

import surflow

from ..errors import SurflowError, SurflowWarning
from .commands import compare, gaussianize, impute, observe, reconstruct, report, sample, score
from .console import show, tell
from .fitting import demo, fit, inspect

__all__ = ["main"]

app = typer.Typer(
    help="Fit probability models to real data, and account for every nat of the score.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (demo, inspect, fit, score, report, compare, sample, gaussianize, impute, observe, reconstruct):
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        show(f"surflow {surflow.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def main() -> None:
    """A user's error is one message and exit status 2; a warning is one line, given once."""
    shown = set()

    def warn(message: Warning | str, *_: Any, **__: Any) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            tell(f"Warning: {message}")

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label must not crash a terminal that cannot show it
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that drafts are removed
    with warnings.catch_warnings(action="always", category=SurflowWarning):
        warnings.showwarning = warn
        try:
            app(prog_name="surflow")
        except SurflowError as error:
            tell(f"Error: {error}")
            sys.exit(2)
        finally:
            signal.signal(signal.SIGTERM, before)
