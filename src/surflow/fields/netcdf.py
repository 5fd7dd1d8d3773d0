"""Reading and writing NetCDF files."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import dask
import xarray as xr

from ..errors import SurflowError
from ..files import require_file
from .grid import listed


def read_netcdf(path: Path, variables: Sequence[str] = ()) -> xr.Dataset:
    """Lazily, in Dask's chunks. Bounds and grid mappings become coordinates, and so stay with the results."""
    require_file(path)
    try:
        with warnings.catch_warnings(), dask.config.set({"array.chunk-size": "16MiB"}):
            # Integers cannot hold a fill value of NaN, and links to variables that were cut out do no harm.
            warnings.filterwarnings("ignore", ".*(non-conforming '_FillValue'|referenced in .* not in variables)")
            dataset = xr.open_dataset(
                path, engine="netcdf4", chunks="auto", decode_coords="all", decode_times=False
            )
    except (OSError, ValueError) as error:
        raise SurflowError(f"Cannot read {path} as NetCDF: {str(error).splitlines()[0].rstrip('.')}.") from error
    if unknown := [name for name in variables if name not in dataset.variables]:
        raise SurflowError(f"{path} has no variable {unknown[0]!r}. It has {listed(dataset.data_vars)}.")
    return (
        dataset.drop_vars([name for name in dataset.data_vars if name not in variables]) if variables else dataset
    )


def write_netcdf(field: Any, draft: Path) -> None:
    dataset = field if isinstance(field, xr.Dataset) else field.to_dataset()
    with dask.config.set(scheduler="synchronous"):  # threads would only read ahead of the model
        dataset.assign_attrs(Conventions="CF-1.8").to_netcdf(draft, engine="netcdf4")
