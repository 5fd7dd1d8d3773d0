"""The commands that draw paths of a time series. Their docstrings are their help."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from surflow.common.errors import SurflowError
from surflow.io.options import Reading

from .options import MAX_DRAWS, Data, Device, ModelFile, Output, Seed, at_most, reads_tables

if TYPE_CHECKING:
    from surflow.series.model import SeriesModel

Paths = Annotated[
    int, Option("-n", metavar="N", callback=at_most(MAX_DRAWS, "-n"), help="Paths to draw.")
]
GivenRows = Annotated[
    Path | None, Option(metavar="DATA", help="The given columns at those times, with the times.")
]


@reads_tables
def forecast(
    model: ModelFile,
    data: Data,
    steps: Annotated[int, Option(metavar="N", help="How many steps to draw.")],
    output: Output,
    n: Paths = 100,
    given: GivenRows = None,
    seed: Seed = 0,
    device: Device = "cpu",
    *,
    reading: Reading,
) -> None:
    """Draw paths of the steps that follow the last row of each series in DATA."""
    from .inputs import Input
    from .outputs import writing

    fitted = _open_series_model(model, device)
    with writing(output, model, data, given, like=None) as write:
        history = fitted._read_possible(Input([fitted], data, reading).whole().data, "the history")
        rows = Input([fitted], given, reading).whole().data if given else None
        for piece in fitted._generator.forecast(history, steps, n, rows, seed):
            write(piece)


@reads_tables
def simulate(
    model: ModelFile,
    start: Annotated[str, Option(metavar="T", help="The first time, such as 2031-01-01.")],
    end: Annotated[str, Option(metavar="T", help="The last time.")],
    output: Output,
    n: Paths = 1,
    given: GivenRows = None,
    seed: Seed = 0,
    device: Device = "cpu",
    *,
    reading: Reading,
) -> None:
    """Draw paths of every series from no history. They are written as they are drawn."""
    from .inputs import Input
    from .outputs import writing

    fitted = _open_series_model(model, device)
    times = fitted._reader.clock.steps_between(start, end)
    with writing(output, model, given, like=None, rows=n * len(times)) as write:
        rows = Input([fitted], given, reading).whole().data if given else None
        for piece in fitted._generator.simulate(times, n, rows, seed):
            write(piece)


def _open_series_model(path: Path, device: str) -> "SeriesModel":
    from .inputs import is_series_model, open_model

    model = open_model(path, device)
    if not is_series_model(model):
        raise SurflowError(f"The model in {path} knows no time. Fit it with --time NAME.")
    return model
