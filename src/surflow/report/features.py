"""Turns sets of rows into standardised numbers, so that the sets can be compared with each other.

The sets, or sides, are the data, the samples and perhaps a third. They are pooled before anything
is computed, so that all are treated alike.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from surflow.common.errors import SurflowError
from surflow.common.types import Table
from surflow.schema.containers import as_frame, has_names
from surflow.schema.frames import find_columns
from surflow.schema.shapes import as_images, dimensions, has_channels_last

MAX_LABELS = 64  # of a column, that get a one-hot feature each


def as_features(
    real: Table, samples: Table, third: Table | None = None, *, ranks: bool
) -> list[Tensor]:
    """One float32 tensor for each side that is given.

    Args:
        real: a table, a list of texts, or an array of images.
        samples: the same kind of thing. If its columns have names, only those columns are used.
        third: a further side.
        ranks: whether a table's numbers also get features from their ranks and their ties.

    Returns:
        (rows, features) for tables and texts, and (rows, channels, height, width) for images.
    """
    sides = [side for side in (real, samples, third) if side is not None]
    if dimensions(real) > 2:
        return _image_features(sides)
    return table_features(sides, ranks)[0]


def table_features(sides: Sequence[Table], ranks: bool) -> tuple[list[Tensor], dict[str, slice]]:
    """The (rows, features) of each side of `as_features`, and where each column's features lie."""
    frames = [as_frame(_split_texts(side)) for side in sides]
    names = frames[1].columns
    if has_names(sides[1]):
        frames = [frame[find_columns(frame, names)] for frame in frames]
    else:
        widths = [frame.shape[1] for frame in frames]
        if len(set(widths)) > 1:
            raise SurflowError(f"The tables differ in their number of columns: {widths}.")

    pooled = pd.concat([frame.set_axis(names, axis=1) for frame in frames], ignore_index=True)
    features: list[np.ndarray] = []
    places = {}
    for name, column in pooled.items():
        start = len(features)
        if column.dtype.kind in "iuf":
            features += _number_features(column, ranks)
        else:
            features += _label_features(column)
        places[str(name)] = slice(start, len(features))
    matrix = torch.from_numpy(np.stack(features, 1)).float()
    return list(matrix.split([len(frame) for frame in frames])), places


def _image_features(sides: Sequence[Table]) -> list[Tensor]:
    """The images with their channels first, standardised by one mean and one deviation."""
    images = [as_images(side) for side in sides]
    if len({side.shape[1:] for side in images}) > 1:
        shapes = ", ".join(str(side.shape) for side in images)
        raise SurflowError(f"The images differ in shape: {shapes}.")
    pooled = torch.from_numpy(np.concatenate(images).astype(np.float32))
    if not pooled.isfinite().all():
        raise SurflowError("The images hold NaN or infinity.")
    if has_channels_last(pooled.shape):
        pooled = pooled.movedim(-1, 1)
    elif pooled.ndim == 3:
        pooled = pooled[:, None]
    pooled -= pooled.mean()
    pooled /= pooled.std().clamp(min=1e-30)
    return list(pooled.split([len(side) for side in images]))


def _split_texts(data: Table) -> Table:
    """A list of texts as a table with a column for each position. Anything else stays as it is."""
    if isinstance(data, list) and all(isinstance(text, str) for text in data):
        return pd.DataFrame(map(list, data))
    return data


def _label_features(column: pd.Series) -> list[np.ndarray]:
    """One-hot features for the most frequent labels, and one that keeps all the others apart."""
    codes, _ = pd.factorize(column)
    frequent = pd.Series(codes).value_counts().index[:MAX_LABELS]
    one_hot = [(codes == code).astype(float) for code in frequent]
    rare = np.where(np.isin(codes, frequent), 0, 1 + codes / len(codes))
    return [*one_hot, rare]


def _number_features(column: pd.Series, ranks: bool) -> list[np.ndarray]:
    """The standardised value and whether it is missing, and with `ranks` two features more."""
    values = column.to_numpy(float, na_value=np.nan)
    finite = np.isfinite(values)
    standardised = np.zeros(len(values))
    if finite.any():
        standardised[finite] = _standardise(values[finite])
    features = [standardised, (~finite).astype(float)]
    if ranks:
        # 10.35702 and 10.357019999999999 are one value, so the last digits must not break a tie.
        mantissas, exponents = np.frexp(values)
        numbers = pd.Series(np.ldexp(mantissas.round(12), exponents))
        # Normal scores tame a skewed column.
        levels = (numbers.rank() - 0.5) / max(1, numbers.count())
        normal_scores = torch.special.ndtri(torch.tensor(levels.to_numpy()))
        features.append(normal_scores.nan_to_num(0).numpy())
        # How often a value recurs shows a lattice or an atom that the samples miss.
        ties = numbers.map(numbers.value_counts()).fillna(1).to_numpy(float)
        features.append(_standardise(np.log(ties)))
    return features


def _standardise(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / (values.std() or 1)
