"""When more processes pay: fits under torchrun, and questions on a Dask cluster.

The table is ERA-Interim's grid points as Parquet, which has more rows than a fit holds at once.
"""

import json
import sys
import tempfile
from contextlib import chdir

import dask.dataframe as dd
import numpy as np
import pandas as pd
import torch
import xarray as xr
from common import row, run, timed
from dask import config
from distributed import Client, LocalCluster
from scale import SURFLOW, measure

import surflow as sf

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
WAYS = [
    ("one process, one thread", SURFLOW, "1"),
    ("one process, two threads", SURFLOW, "2"),
    ("two processes", [*TORCHRUN, "--master-addr", "127.0.0.1", "-m", "surflow"], "1"),
]
PLACE = ["month", "level", "latitude", "longitude"]
IMAGE_SECONDS = 40
# By default a worker hands freed memory back to the system at once, and must ask for it again.
NO_TRIMMING = {"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None}


def grid_points(folder):
    """Training and test rows. The test rows are every twentieth meridian."""
    points = xr.load_dataset(folder / "fields/era-interim-uvz.nc").to_dataframe().reset_index()
    is_test = points.longitude.rank(method="dense") % 20 == 0
    return points[~is_test], points[is_test]


def torchrun(folder):
    train, test = grid_points(folder)
    given = " ".join(f"--given {name}" for name in PLACE)
    digits = np.load(folder / "images/mnist.npz")
    with tempfile.TemporaryDirectory() as work, chdir(work):
        train.to_parquet("train.parquet", index=False, row_group_size=50_000)
        test.to_parquet("test.parquet", index=False)
        np.savez("train.npz", images=digits["train"][:10_000])
        np.savez("test.npz", images=digits["test"][:500])
        row("fit", "how", "seconds", "steps", "largest process (MB)", "test nats a row")
        for job, suffix, options in [
            (f"{len(train):,} grid points", "parquet", given),
            ("MNIST", "npz", f"--time-limit {IMAGE_SECONDS}"),
        ]:
            for name, program, threads in WAYS:
                command = f"fit train.{suffix} -o m {options}"
                seconds, memory, _ = measure(command, program, OMP_NUM_THREADS=threads)
                steps = sf.load("m").learning_curves[0].steps[-1]
                ledger = json.loads(measure(f"score m test.{suffix} --json")[2])
                score = f"{ledger['mean_log_likelihood']:.2f}"
                row(job, name, f"{seconds:.0f}", f"{steps:,}", f"{memory:,.0f}", score)


def median_wind(rows, model):
    return pd.DataFrame({"u": model.predict(rows, "u").median()}, rows.index)


def fill(rows, model):
    return model.impute(rows, seed=int(rows.index[0]))


def on_cluster(function, rows, model, like):
    """Start two workers, and have them work on parts of the rows."""
    with (
        config.set(NO_TRIMMING),
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as workers,
        Client(workers) as client,
    ):
        shared = client.scatter(model, broadcast=True)
        parts = dd.from_pandas(rows, npartitions=8)
        return parts.map_partitions(function, shared, meta=like).compute()


def cluster(folder):
    train, _ = grid_points(folder)
    model = sf.fit(train, given=PLACE, time_limit=60)
    truth = train.sample(2_000_000, replace=True, random_state=0, ignore_index=True)
    hidden = np.random.default_rng(0).random((len(truth), 3)) < 0.2
    holed = truth.copy()
    holed[["z", "u", "v"]] = holed[["z", "u", "v"]].mask(hidden)
    fill(holed[:20_000], model)  # so that no timing includes compiling
    median_wind(holed[:20_000], model)
    row("job", "rows", "one thread (s)", "two threads (s)", "two workers (s)", "MAE of u")
    for function, like in [(median_wind, holed[["u"]][:0]), (fill, holed[:0])]:
        for count in (60_000, len(holed)):
            rows = holed[:count]
            seconds = []
            for threads in (1, 2):
                torch.set_num_threads(threads)
                here, elapsed = timed(function, rows, model)
                seconds.append(elapsed)
            there, elapsed = timed(on_cluster, function, rows, model, like)
            errors = [(found.u - truth.u[:count])[hidden[:count, 1]] for found in (here, there)]
            cells = [f"{value:.1f}" for value in (*seconds, elapsed)]
            error = " / ".join(f"{error.abs().mean():.3f}" for error in errors)
            row(function.__name__, f"{count:,}", *cells, error)


if __name__ == "__main__":
    run(__doc__, {"torchrun": torchrun, "dask": cluster})
