"""`inspect`. It is apart from `fit`, so that it need not wait for PyTorch."""

from collections.abc import Mapping

from surflow.arrays.describe import describe_images
from surflow.common.types import Data, FilePath
from surflow.model.options import Names, require_table_for_codes
from surflow.schema.columns import Name
from surflow.schema.inspection import Declarations, Schema
from surflow.schema.shapes import dimensions, is_field
from surflow.tables.inspection import inspect_table


def inspect(
    data: Data | FilePath,
    *,
    columns: Declarations | None = None,
    ignore: Names = (),
    missing_values: object = None,
    trace: Mapping[Name, float] | None = None,
) -> Schema:
    """Say what `fit` would take each column, channel or variable to be, and on what evidence.

    Args:
        data: a table, images or a field, as for `fit`.
        columns: kinds by name, such as "rounded:0.1" or a `Column`. The others are inferred.
        ignore: columns to leave out.
        missing_values: codes that stand for a missing value, as for `fit`.
        trace: detection limits by name, as for `fit`.

    Examples:
        >>> inspect([n % 9 * 0.18 + 32 for n in range(40)])[0].step
        0.18
    """
    require_table_for_codes(data, missing_values, trace)
    if is_field(data):
        from surflow.fields.describe import inspect_field  # it needs xarray, which is optional

        return inspect_field(data, columns or {}, ignore, missing_values)
    if dimensions(data) > 2:
        return Schema(describe_images(data, None, columns or {}).channels)
    return inspect_table(data, columns or {}, ignore, missing_values, trace)
