"""The arguments and options that several commands share, as Typer's annotated types."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from surflow.common.errors import SurflowError
from surflow.io.options import Reading

MAX_DRAWS = 100_000  # for one row or observation, which are held in memory together
MAX_SAMPLES = 100_000_000


def at_most(limit: int, flag: str) -> Callable[[int], int]:
    """An option's callback, so that a count past its limit is refused before anything is loaded."""

    def check(count: int) -> int:
        if count > limit:
            raise SurflowError(
                f"{flag} is {count:,}; the limit is {limit:,}. Use a smaller number."
            )
        return count

    return check


def _existing(path: Path) -> Path:
    """An argument's callback, so that a mistyped name is refused before anything is loaded."""
    if not path.exists():
        raise SurflowError(f"{path} does not exist.")
    return path


def _model_file(path: Path) -> Path:
    from surflow.core.header import read_header
    from surflow.core.upgrades import FORMAT

    read_header(_existing(path), "model", FORMAT)
    return path


Data = Annotated[
    Path,
    Argument(
        callback=_existing,
        metavar="DATA",
        help="A table (CSV, TSV, xlsx, Parquet, .npy), images (.npy, .npz, a folder), NetCDF "
        "or Zarr.",
    ),
]
ModelFile = Annotated[
    Path, Argument(callback=_model_file, metavar="MODEL", help="A file that 'surflow fit' wrote.")
]
Output = Annotated[
    Path,
    Option(
        "--output",
        "-o",
        metavar="OUT",
        help="A table as above, .npy or .png for images, or .nc for fields.",
    ),
]
Seed = Annotated[int, Option(metavar="N", help="The same seed gives the same result.")]
Device = Annotated[str, Option(metavar="D", help="Where the model runs, such as cuda.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Columns = Annotated[
    list[str] | None,
    Option(
        "--column",
        metavar="NAME=KIND",
        help="continuous, rounded:STEP, categorical or circular:PERIOD.",
    ),
]
Variable = Annotated[
    str | None, Option(metavar="NAME", help="The variable to read from an .npz or NetCDF file.")
]
Labels = Annotated[
    str | None,
    Option(metavar="NAME", help="The images' labels: an array of the .npz, or 'folder'."),
]
Draws = Annotated[
    int,
    Option(
        "-k",
        metavar="N",
        callback=at_most(MAX_DRAWS, "-k"),
        help="Importance samples, for a model that gives a bound.",
    ),
]
Proposals = Annotated[
    int,
    Option(
        "-k",
        metavar="N",
        callback=at_most(MAX_DRAWS, "-k"),
        help="Proposals for each row with gaps.",
    ),
]
Mask = Annotated[
    str | None,
    Option(
        metavar="NAME|FILE",
        help="1 where a field can have values, such as the sea: a variable, FILE or FILE:VARIABLE.",
    ),
]
Members = Annotated[
    int,
    Option(
        "-n", metavar="N", callback=at_most(MAX_DRAWS, "-n"), help="Members for each observation."
    ),
]
Samples = Annotated[
    int,
    Option(
        "-n",
        metavar="N",
        callback=at_most(MAX_SAMPLES, "-n"),
        help="Rows to draw; with --given, for each of its rows.",
    ),
]
Variables = Annotated[
    list[str] | None, Option("--variable", metavar="NAME", help="Use only these of the file's.")
]
Ignore = Annotated[list[str] | None, Option(metavar="NAME", help="Leave this column out.")]

# An option for each field of `Reading`, in the order of the help.
_READING_OPTIONS = {
    "separator": Annotated[
        str | None, Option(metavar="C", help="Between a table's values: a character, or tab.")
    ],
    "decimal": Annotated[str | None, Option(metavar="C", help="The decimal mark: . or ,")],
    "thousands": Annotated[str | None, Option(metavar="C", help="The mark between thousands.")],
    "header": Annotated[
        bool | None, Option("--header/--no-header", help="Whether the first row holds names.")
    ],
    "skip_lines": Annotated[
        str | None, Option(metavar="LINES", help="Lines to leave out, as in 1-3,7.")
    ],
    "missing": Annotated[
        list[str] | None,
        Option(metavar="[NAME=]CODE", help="Stands for a gap, in one column or in all."),
    ],
    "trace": Annotated[
        list[str] | None,
        Option(metavar="NAME=LIMIT", help="A detection limit, for cells such as T or <0.01."),
    ],
    "keep": Annotated[
        list[str] | None,
        Option(metavar="[NAME=]TEXT", help="A value such as -9999 or NA that is real."),
    ],
    "sheet": Annotated[str | None, Option(metavar="NAME", help="The worksheet to read.")],
    "encoding": Annotated[str, Option(metavar="NAME", help="Of a text file.")],
}


def reads_tables(command: Callable[..., None]) -> Callable[..., None]:
    """Give the command an option for each field of `Reading`, and pass them to it as `reading`."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        options = {name: arguments.pop(name) for name in _READING_OPTIONS}
        command(**arguments, reading=Reading(**options))

    # Typer takes a command's options from its signature.
    parameters = dict(inspect.signature(command).parameters)
    del parameters["reading"]
    for name, annotation in _READING_OPTIONS.items():
        parameters[name] = inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=getattr(Reading, name),
            annotation=annotation,
        )
    run.__signature__ = inspect.Signature(list(parameters.values()))  # type: ignore[attr-defined]
    return run
