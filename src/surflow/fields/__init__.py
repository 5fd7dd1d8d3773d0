"""Models of xarray objects. Importing this registers their classes for `load`."""

from importlib.util import find_spec

from ..errors import SurflowError

if not all(map(find_spec, ["xarray", "netCDF4", "dask"])):
    raise SurflowError("Fields need xarray, netCDF4 and Dask: pip install 'surflow[fields]'")

from . import observed, tabular  # noqa: F401
