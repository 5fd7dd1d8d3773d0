"""`ArrayInfo`: converting the user's images, sequences and labels to a flow's arrays, and back."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import pandas as pd

from surflow.common.alignment import align_to_index
from surflow.common.errors import SurflowError
from surflow.common.registry import register
from surflow.schema.columns import OFF_LATTICE, ColumnInfo, Label
from surflow.schema.frames import label_positions, plain_value
from surflow.schema.shapes import as_images, as_tokens

if TYPE_CHECKING:
    from torch import Tensor

    from surflow.spaces import Space

Values = TypeVar("Values")


@register("ArrayInfo")
@dataclass(frozen=True)
class ArrayInfo:
    """One image or sequence, as the user holds it.

    A flow takes images as (N, channels, height, width), and sequences as (N, 1, length) with each
    token's position in the vocabulary.

    Attributes:
        shape: (length,) for tokens. For images it is (height, width), with any channels first, or
            last if `channels_last`.
        dtype: NumPy's name for the type, or "text" for strings whose characters are the tokens.
        channels: a description of each. Tokens have one, whose labels run from the commonest down.
        channels_last: whether the user's images have their channels on the last axis.
        classes: the description of the labels that are given with the observations, if any are.
    """

    shape: tuple[int, ...]
    dtype: str
    channels: tuple[ColumnInfo, ...]
    channels_last: bool = False
    classes: ColumnInfo | None = None

    @property
    def vocabulary(self) -> tuple[Label, ...]:
        """The tokens of training, or () for images."""
        return self.channels[0].labels

    @property
    def space(self) -> "Space":
        """The space of one observation, as the flow takes it."""
        from surflow.spaces import Labels, Lattice, Real  # `inspect` must not wait for PyTorch

        if self.vocabulary:
            classes = len(self.vocabulary) + 1  # the last stands for any new token
            return Labels((1, *self.shape), classes)
        shape = self.to_flow_axes(np.empty((0, *self.shape))).shape[1:]
        steps = [channel.step or 0 for channel in self.channels]
        if not all(steps):
            return Real(shape)
        origins = [channel.origin or 0 for channel in self.channels]
        cells = []
        for channel, origin, step in zip(self.channels, origins, steps, strict=True):
            _, top = channel.bounds
            if top is None:
                return Lattice(shape, steps, origins, None)
            cells.append(round((top - origin) / step) + 1)
        return Lattice(shape, steps, origins, cells)

    @property
    def context(self) -> "Space | None":
        """The space of one observation's label, if there are labels."""
        from surflow.spaces import Labels

        return Labels(1, len(self.classes.labels)) if self.classes else None

    def to_flow_axes(self, array: np.ndarray) -> np.ndarray:
        """Put the channels on axis 1, which is added if the user's array has no channels."""
        if array.shape[1:] != self.shape:
            raise SurflowError(
                f"The data has shape {array.shape}, and the model takes (N, {str(self.shape)[1:]}."
            )
        if self.channels_last:
            return np.moveaxis(array, -1, 1)
        return array if array.ndim == 4 else array[:, None]

    def to_user_axes(self, x: np.ndarray) -> np.ndarray:
        """Invert `to_flow_axes`."""
        return np.moveaxis(x, 1, -1) if self.channels_last else x.reshape(len(x), *self.shape)

    def read(self, data: object) -> np.ndarray:
        """Convert the user's data for the flow, and refuse pixels that are off their lattice."""
        if self.vocabulary:
            tokens = self.to_flow_axes(as_tokens(data))
            positions = label_positions(pd.Series(tokens.ravel()), self.vocabulary)
            return positions.reshape(tokens.shape)
        images = self.to_flow_axes(as_images(data))
        for channel, pixels in zip(self.channels, images.swapaxes(0, 1), strict=True):
            values, _ = count_values(pixels)
            require_on_lattice(channel, values)
        # PyTorch cannot index unsigned types wider than a byte.
        wide = images.dtype.kind == "u" and images.itemsize > 1
        return np.require(images, np.int64 if wide else images.dtype, ["C", "W"])

    def write(self, x: np.ndarray) -> np.ndarray | list[str]:
        """Convert the flow's values to the axes and type of the training data."""
        if not self.vocabulary:
            if np.dtype(self.dtype).kind != "f":
                x = x.round()
            return self.to_user_axes(x).astype(self.dtype)
        positions = self.to_user_axes(x).astype(int)
        tokens = np.array(self.vocabulary, object)[positions]
        if self.dtype == "text":
            return ["".join(row) for row in tokens]
        return tokens.astype(self.dtype)

    def count_new_tokens(self, x: "np.ndarray | Tensor") -> int:
        """Count the tokens in a result of `read` that training never showed."""
        return int((x == len(self.vocabulary)).sum()) if self.vocabulary else 0

    def read_labels(self, given: object, rows: int | None) -> np.ndarray | None:
        """Convert labels to the flow's context: their positions among the classes, as (rows, 1).

        Args:
            rows: how many labels there must be, or None for any number.
        """
        if self.classes is None:
            if given is None:
                return None
            raise SurflowError("This model was fitted without labels, so it takes none as given.")
        if given is None:
            raise SurflowError("This model is conditional: it needs labels as given.")
        labels = as_label_series(given, rows)
        positions = label_positions(labels, self.classes.labels)
        known = positions < len(self.classes.labels)
        if not known.all():
            label = plain_value(labels[~known].iloc[0])
            raise SurflowError(f"The model was fitted without the label {label!r}.")
        return positions[:, None]


def in_order_of(data: object, values: Values, what: str) -> Values:
    """Match labels or weights to the observations: by index if both have one, else by position.

    Args:
        what: the values' name in a message, such as "the weights".
    """
    if not isinstance(values, pd.Series | pd.DataFrame):
        return values
    rows: pd.Series | pd.DataFrame = values
    if isinstance(data, pd.Series | pd.DataFrame):
        rows = align_to_index(rows, data.index, what)
    return rows.reset_index(drop=True)


def as_label_series(given: object, rows: int | None) -> pd.Series:
    """Read one label for each observation. `rows` is their number, or None for any."""
    labels = np.atleast_1d(np.asanyarray(given.cpu() if hasattr(given, "cpu") else given))
    if labels.shape[1:] == (1,):
        labels = labels[:, 0]
    if labels.ndim != 1 or rows not in (None, len(labels)) or pd.isna(labels).any():
        raise SurflowError(
            f"given must hold one label for each observation, without gaps, not {labels.shape}."
        )
    return pd.Series(labels)


def count_values(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find the pixels' distinct values in rising order, with their counts. All must be finite."""
    dtype = np.promote_types(pixels.dtype, np.uint8)  # truth values count as numbers
    series = pd.Series(pixels.ravel().astype(dtype, copy=False))
    counts = series.value_counts(dropna=False).sort_index()
    values = counts.index.to_numpy(float)
    if not np.isfinite(values).all():
        raise SurflowError("The images hold NaN or infinity, and only a table may have gaps.")
    return values, counts.to_numpy()


def require_on_lattice(channel: ColumnInfo, values: np.ndarray) -> None:
    """Refuse values that lie between a rounded channel's steps, or beyond its bounds."""
    if not channel.step:
        return
    assert channel.origin is not None
    position = (values - channel.origin) / channel.step
    off = np.abs(position - position.round()) > OFF_LATTICE
    lower, upper = channel.bounds
    if lower is not None and upper is not None:
        off |= (values < lower) | (values > upper)
    if off.any():
        end = "" if upper is None else f" to {upper:g}"
        raise SurflowError(
            f"Channel {channel.name} holds {values[off][0]:g}, which is not on its lattice: "
            f"steps of {channel.step:g} from {channel.origin:g}{end}. "
            "Were the images rescaled or resampled?"
        )
