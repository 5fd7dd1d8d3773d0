"""What is done with a command's paths before any model is involved. This needs no PyTorch."""

import dataclasses
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from surflow.common.errors import SurflowError, SurflowWarning
from surflow.io.options import Reading

if TYPE_CHECKING:
    import xarray as xr


def read_field(path: Path, variables: Sequence[str] = ()) -> "xr.Dataset":
    from surflow.fields.netcdf.files import read_netcdf  # it needs xarray, which is optional

    return read_netcdf(path, variables)


def warn_of_unused_options(reading: Reading, path: Path, used: Sequence[str] = ()) -> None:
    """Warn of the table options that were given for a path that is no table, other than `used`."""
    flags = []
    for option in dataclasses.fields(reading):
        is_given = getattr(reading, option.name) not in (option.default, [], ())
        if is_given and option.name not in used:
            flags.append("--" + option.name.replace("_", "-"))
    if flags:
        message = f"{path} is not read as a table, so {', '.join(flags)} had no effect."
        warnings.warn(message, SurflowWarning, stacklevel=2)


def refuse_overwriting(output: Path, *inputs: Path | None) -> None:
    """Refuse an output that is one of the inputs, or lies in a folder among them."""
    existing = [path for path in inputs if path and path.exists()]
    if output.exists() and any(output.samefile(path) for path in existing):
        raise SurflowError(f"{output} is also an input. Choose another name for the output.")
    folders = [path.resolve() for path in existing if path.is_dir()]
    if any(output.resolve().is_relative_to(folder) for folder in folders):
        raise SurflowError(
            f"{output} is inside the folder that is read. Choose another place for the output."
        )
