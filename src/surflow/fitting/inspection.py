"""`inspect`: what `fit` will take the data to be."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..columns import Name
from ..schema.arrays import describe_images, dimensions, is_field
from ..schema.frames import find_columns
from ..schema.inspection import Declarations, Schema, describe_columns
from .tables import opened


def inspect(data: Any, *, columns: Declarations | None = None, ignore: Name | Iterable[Name] = ()) -> Schema:
    """Describe each column, channel or variable, as `fit` would with the same arguments.

    >>> inspect([n % 9 * 0.18 + 32 for n in range(40)])[0].step
    0.18
    """
    if is_field(data):
        from ..fields.cf import as_dataset  # these need xarray, which is optional
        from .fields import describe_fields, thinned

        return Schema(describe_fields(thinned(as_dataset(data)).compute(), columns or {}, ignore))
    if dimensions(data) > 2:
        return Schema(describe_images(data, None, columns or {}).channels)
    frame, file = opened(data, np.random.default_rng(0))
    left_out = dict.fromkeys(find_columns(frame, ignore), "Left out, as asked.")
    return Schema(describe_columns(frame, columns or {}, left_out, [], file.rows if file else 0))
