"""Models of xarray objects. Importing this registers their classes for `load`."""

from ..extras import require_extra

require_extra("fields")

from . import observed, tabular  # noqa: E402, F401
