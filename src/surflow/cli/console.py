"""Results go to standard output, and everything else to standard error."""

import json
import math
import sys
from typing import Any

from rich.console import Console

from ..display import printable, render


def show(content: Any) -> None:
    if isinstance(content, str):
        print("\n".join(map(printable, content.split("\n"))))
    elif sys.stdout.isatty():
        Console().print(content)
    else:
        print(render(content))


def show_json(data: Any) -> None:
    print(json.dumps(_finite(data), indent=2, allow_nan=False))


def tell(message: str) -> None:
    print(printable(message), file=sys.stderr)


def _finite(data: Any) -> Any:
    """JSON has no infinity or NaN, so they become null."""
    if isinstance(data, dict):
        return {key: _finite(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_finite(value) for value in data]
    return None if isinstance(data, float) and not math.isfinite(data) else data
