"""Time and peak memory of the commands as synthetic tables grow, and the time to start.

It reads no data.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.parquet
from common import race, row, run, timed

import surflow

SURFLOW = [sys.executable, "-m", "surflow"]


def table(rows, columns, seed, classes=4):
    """A chain: each column depends on the one before.

    One is labels, and the numbers are of three kinds.
    """
    rng = np.random.default_rng(seed)
    label = (classes * rng.random(rows) ** 2).astype(int)
    found, x = {"label": np.char.add("c", label.astype(str))}, np.sin(label * 1.7)
    for j in range(1, columns):
        x = 0.6 * x + 0.5 * np.sin(2 * x) + 0.5 * rng.standard_normal(rows)
        found[f"x{j}"] = [x, x.round(1), x.clip(0)][j % 3]
    return pd.DataFrame(found)


def write(name, rows, columns, classes=4, seed=1):
    size = min(rows, 100_000)
    pieces = (
        pyarrow.Table.from_pandas(table(size, columns, seed + i, classes))
        for i in range(rows // size)
    )
    with pyarrow.parquet.ParquetWriter(name, (first := next(pieces)).schema) as writer:
        writer.write_table(first)
        for piece in pieces:
            writer.write_table(piece)


def measure(arguments, program=SURFLOW, **environment):
    """Seconds, peak megabytes and what it printed."""
    start = time.perf_counter()
    with open("printed", "w+") as printed, open("told", "w+") as told:
        process = subprocess.Popen(
            [*program, *arguments.split()],
            stdout=printed,
            stderr=told,
            env=os.environ | environment,
        )
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, Path("told").read_text()
    return time.perf_counter() - start, usage.ru_maxrss / 1024, Path("printed").read_text()


def held_out_score():
    return f"{json.loads(measure('score m test.parquet --json')[2])['mean_log_likelihood']:.3f}"


def job(name, rows, columns, classes=4):
    write("t.parquet", rows, columns, classes)
    write("test.parquet", 10_000, columns, classes, seed=0)
    commands = ["fit t.parquet -o m", "score m t.parquet", "gaussianize m t.parquet -o z.parquet"]
    costs = (measure(command) for command in [*commands, f"sample m -n {rows} -o s.parquet"])
    row(
        name,
        *(f"{seconds:.0f} s, {memory:,.0f} MB" for seconds, memory, _ in costs),
        held_out_score(),
    )


def rows(_):
    for n in (100_000, 1_000_000, 10_000_000):
        job(f"{n:,} rows", n, 4)


def columns(_):
    for n in (10, 100, 500):
        job(f"{n} columns", 10_000, n)


def classes(_):
    job("5,000 classes", 50_000, 4, classes=5000)


def start(_):
    """Each command beside the imports that it cannot do without, and fits on an empty cache."""
    weather = surflow.example_weather()
    weather[:1000].to_csv("t.csv", index=False)
    weather[1000:1100].to_csv("small.csv", index=False)
    python = [sys.executable, "-c"]

    def fit_twice(arguments, cache):
        for which in ("first", "second"):
            seconds, _, _ = measure(f"fit {arguments}", NUMBA_CACHE_DIR=str(Path(cache).resolve()))
            row(f"{which} fit {arguments}", f"{seconds:.1f} s")

    fit_twice("t.csv -o m", "empty")
    weather.to_csv("all.csv", index=False)
    fit_twice("all.csv -o limited --time-limit 10", "empty")
    fit_twice("all.csv -o unlimited", "empty")

    commands = {
        "import pandas": partial(measure, "", [*python, "import pandas"]),
        "inspect": partial(measure, "inspect small.csv"),
        "import pandas, torch": partial(measure, "", [*python, "import pandas, torch"]),
        "score": partial(measure, "score m small.csv"),
    }
    for name, seconds in race(commands, rounds=7).items():
        row(name, f"{seconds:.2f} s")


def limits(_):
    """How long fits with a time limit take."""
    for count in (100, 500):
        frame = table(10_000, count, 0)
        for limit in (10, 60):
            _, seconds = timed(surflow.fit, frame, time_limit=limit)
            row(f"{count} columns", f"limit {limit} s", f"{seconds:.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        run(__doc__, {part.__name__: part for part in (start, limits, rows, columns, classes)})
