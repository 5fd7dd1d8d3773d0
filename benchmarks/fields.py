"""Profiles, spectra and grid points. A part that runs an example also redraws its picture."""

import tempfile
from pathlib import Path

import numpy as np
import xarray as xr
from common import example, in_new_process, peak_megabytes, row, run, timed

import surflow as sf


def score_lazily(folder, name):
    model, cube = (
        sf.load(folder / "m.surflow"),
        xr.open_dataset(folder / name, chunks={"month": 1, "level": 1}),
    )
    model.log_prob(cube.isel(month=0, level=0)).compute()
    return timed(model.log_prob(cube).to_netcdf, folder / "scores.nc")[1], peak_megabytes()


def lazy(folder):
    """ERA-Interim, repeated along its months, from one NetCDF file to another."""
    data = xr.load_dataset(folder / "fields/era-interim-uvz.nc", mask_and_scale=False)
    row("grid points", "seconds", "peak MB")
    with tempfile.TemporaryDirectory() as name:
        sf.fit(xr.load_dataset(folder / "fields/era-interim-uvz.nc"), time_limit=10).save(
            Path(name, "m.surflow")
        )
        for variable in data.data_vars.values():
            del variable.attrs["_FillValue"]  # NaN, which integers cannot hold
        for copies in (1, 10):
            cube = xr.concat([data] * copies, "month").assign_coords(month=np.arange(2 * copies))
            cube.to_netcdf(Path(name, f"{copies}.nc"))
            seconds, memory = in_new_process(score_lazily, Path(name), f"{copies}.nc")
            row(f"{cube['z'].size:,}", f"{seconds:.1f}", f"{memory:.0f}")


if __name__ == "__main__":
    parts = {
        "profiles": example("profiles", "fields"),
        "plumes": example("plumes", "fields/Indian_pines_corrected.npy"),
        "dask": lazy,
    }
    run(__doc__, parts)
