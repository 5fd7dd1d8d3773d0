"""Describing a table without fitting it. This needs no PyTorch."""

from collections.abc import Mapping

import numpy as np

from surflow.common.types import FilePath, Table
from surflow.model.options import Names
from surflow.schema.columns import Name
from surflow.schema.frames import find_columns
from surflow.schema.inspection import Declarations, Schema, describe_columns
from surflow.schema.rules.collect import with_rules

from .read import open_table

IGNORED = "Left out, as asked."


def inspect_table(
    data: Table | FilePath,
    columns: Declarations,
    ignore: Names,
    missing_values: object,
    trace: Mapping[Name, float] | None,
) -> Schema:
    """Read a table and describe its columns, without the checks that only a fit needs."""
    frame, parquet = open_table(data, np.random.default_rng(0))
    left_out = dict.fromkeys(find_columns(frame, ignore), IGNORED)
    rows = parquet.rows if parquet else len(frame)  # of large Parquet data, frame is a sample
    described = describe_columns(
        frame, columns, left_out, given=[], rows=rows, missing_values=missing_values, trace=trace
    )
    return Schema(with_rules(frame, described, [], find=True))
