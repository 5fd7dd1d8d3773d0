"""What the data is: a table's columns, or the channels of images."""

from collections.abc import Iterable
from typing import Any

from ..columns import Name
from .arrays import describe_images, dimensions
from .frames import as_frame, find_columns
from .inspection import Declarations, Schema, describe_columns


def inspect(data: Any, *, columns: Declarations | None = None, ignore: Name | Iterable[Name] = ()) -> Schema:
    """Describe each column of a table, or each channel of images, as `fit` would with the same arguments.

    >>> inspect([n % 9 * 0.18 + 32 for n in range(40)])[0].step
    0.18
    """
    if dimensions(data) > 2:
        return Schema(describe_images(data, None, columns or {}).channels)
    frame = as_frame(data)
    left_out = dict.fromkeys(find_columns(frame, ignore), "Left out, as asked.")
    return Schema(describe_columns(frame, columns or {}, left_out, given=[]))
