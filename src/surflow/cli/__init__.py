"""The `surflow` command."""

import io
import sys
import warnings
from typing import Any

from ..errors import SurflowError, SurflowWarning
from .commands import app
from .console import tell

__all__ = ["main"]


def main() -> None:
    """A user's error is one message and exit status 2; a warning is one line."""

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        tell(f"Warning: {message}")

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label must not crash a terminal that cannot show it
    with warnings.catch_warnings(action="always", category=SurflowWarning):
        warnings.showwarning = show
        try:
            app(prog_name="surflow")
        except SurflowError as error:
            tell(f"Error: {error}")
            sys.exit(2)
