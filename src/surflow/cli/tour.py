"""`surflow demo`: the whole job, on the bundled weather table as it comes."""

from pathlib import Path

import numpy as np
import pandas as pd
from rich.table import Table

from surflow.api import fit
from surflow.common.display import grid
from surflow.common.errors import SurflowError
from surflow.data import example_weather
from surflow.inspection import inspect
from surflow.io.output.writers import writing
from surflow.kernels.dispatch import references_only
from surflow.model.base import Model
from surflow.report.exhibits import format_p_value

from .console import show

COLUMNS = {"wind_dir": "circular:360"}
SECONDS = 45  # the fit's time limit


def run(folder: Path) -> None:
    """Inspect, fit, score, sample and report, and leave the files in this folder."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SurflowError(f"Cannot make the folder {folder}: {error.strerror}.") from error
    weather = example_weather()
    show(
        "Hourly weather at New York's three airports in 2013 (nycflights13, CC0): "
        f"{len(weather):,} rows.\n"
    )
    show("1. What the columns are. Only the wind direction is declared.\n")
    show(inspect(weather, columns=COLUMNS))

    is_held_out = np.arange(len(weather)) % 5 == 4
    held_out = weather[is_held_out]
    show(
        f"\n2. Fitting all but every fifth row, for at most {SECONDS} seconds once the kernels are "
        "compiled."
    )
    # A first fit compiles the kernels, which could take all the time.
    with references_only(False):
        fit(weather[["temp", "dewp"]].head(20), progress=False)
    model = fit(weather[~is_held_out], columns=COLUMNS, time_limit=SECONDS)

    show("\n3. The ledger of the held-out rows.\n")
    show(model.ledger(held_out))

    show("\n4. The strangest of them, and the cell to blame.\n")
    show(_strangest_rows(model, held_out))

    samples = model.sample(1000, seed=0)
    show("\n5. New rows, drawn from the model.\n")
    show(_first_rows(samples.drop(columns="year")))

    model.report(held_out, title="New York weather, 2013").save(folder / "report.html")
    model.save(folder / "weather.surflow")
    for name, table in [("samples.csv", samples), ("held-out.csv", held_out)]:
        with writing(folder / name) as write:
            write(table)
    show(f"\nWrote weather.surflow, samples.csv, held-out.csv and report.html in {folder}.")
    show(f"Open {folder / 'report.html'} in a browser. Then try:")
    show(f"  surflow impute {folder / 'weather.surflow'} {folder / 'held-out.csv'} -o filled.csv")


def _strangest_rows(model: Model, weather: pd.DataFrame) -> Table:
    """The six greatest anomalies, each with the cell to blame and the range expected there."""
    rows = []
    for label, found in model.anomalies(weather).nlargest(6, "score").iterrows():
        where = weather.loc[label, ["origin", "time_hour"]]
        cell = found[["column", "value", "low", "high"]]
        rows.append([*where, format_p_value(found["p_value"]), *map(_format_value, cell)])
    headings = ["airport", "time", "p", "column", "value", "expected from", "to"]
    return grid(headings, rows, right=[2, 4, 5, 6])


def _first_rows(frame: pd.DataFrame) -> Table:
    rows = [list(map(_format_value, row)) for row in frame.head(8).itertuples(index=False)]
    return grid(list(frame), rows, right=range(1, frame.shape[1]))


def _format_value(value: object) -> str:
    if pd.isna(value):
        return "gap"
    return f"{round(value, 2):g}" if isinstance(value, float) else str(value)
