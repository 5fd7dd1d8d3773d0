"""A variable of labels, such as classes of land cover, is modelled by each label's position."""

import numpy as np
import pandas as pd

from surflow.schema.columns import ColumnInfo


def as_positions(x: np.ndarray, column: ColumnInfo) -> np.ndarray:
    """A label that training never showed comes after all the others. Numbers stay as they are."""
    if not column.labels:
        return x
    found = pd.Index(_numbers(column)).get_indexer(x.ravel()).reshape(x.shape)
    return np.where(np.isnan(x), np.nan, np.where(found < 0, len(column.labels), found))


def as_values(x: np.ndarray, column: ColumnInfo) -> np.ndarray:
    """The inverse, which gives NaN for a new label."""
    if not column.labels:
        return x
    return np.append(_numbers(column), np.nan)[np.nan_to_num(x, nan=-1).astype(int)]


def _numbers(column: ColumnInfo) -> np.ndarray:
    """The labels as a field holds them, in which names are positions already."""
    if isinstance(column.labels[0], str):
        return np.arange(len(column.labels), dtype=float)
    return np.array(column.labels, float)
