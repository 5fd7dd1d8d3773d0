"""The arguments of `fit`, and the checks on them that every kind of data shares."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pandas as pd

from surflow.common.errors import SurflowError
from surflow.common.types import Data, FilePath
from surflow.schema.columns import Name
from surflow.schema.frames import locate, to_numbers
from surflow.schema.inspection import Declarations
from surflow.schema.shapes import dimensions, is_field

if TYPE_CHECKING:
    import torch

MIN_ROWS = 10

# The names only, so that a wrong one is refused without importing any method.
TOKEN_METHODS = ("argmax", "diffusion", "causal")
TABLE_METHODS = ("auto", "autoregressive", "rbig", "gaussianization", "spline")
METHODS = (*TABLE_METHODS, "flow++", "realnvp", *TOKEN_METHODS)
SCHEMES = ("auto", "uniform", "variational")

Names: TypeAlias = Name | Iterable[Name]
Given: TypeAlias = Names | Data | None  # columns or variables, or a label for each image
Weights: TypeAlias = Name | Data | None  # a column or variable, or a weight for each row
# A share of the rows, a column or dimension of groups, a mask, or other data.
Validation: TypeAlias = float | Name | Data | FilePath | None


@dataclass(frozen=True)
class Options:
    """The arguments of `fit` that it passes on to each kind of data. `fit` documents them.

    Attributes:
        deadline: when the fit must end, on the clock of `training.now`. It is infinite if there is
            no time limit.
        any_cell: whether a table also gets the networks for a cell given any known cells.
    """

    columns: Declarations
    ignore: Names
    given: Given
    weights: Weights
    validation: Validation
    method: str
    dequantization: str
    deadline: float
    device: "torch.device"
    missing_values: object = None
    trace: Mapping[Name, float] | None = None
    rules: tuple[str, ...] = ()
    find_rules: bool = True
    target: Name | None = None
    any_cell: bool = True

    def tensor(self, array: np.ndarray) -> "torch.Tensor":
        """Put an array on the device of the fit."""
        import torch  # `inspect` shares this module, and must not wait for it

        return torch.from_numpy(array).to(self.device)


def absent(option: object) -> bool:
    """Say whether an option is None or an empty collection. Column 0 and arrays are present."""
    return option is None or (isinstance(option, list | tuple | dict) and not option)


def require_method(method: str, dequantization: str) -> None:
    """Refuse a method or a kind of noise that does not exist."""
    if method not in METHODS:
        raise SurflowError(f"There is no method {method!r}. Choose from {', '.join(METHODS)}.")
    if dequantization not in SCHEMES:
        raise SurflowError(
            f"dequantization is one of {', '.join(SCHEMES)}, not {dequantization!r}."
        )


def require_table(data: Data | FilePath, options: str, for_arrays: bool = False) -> None:
    """Refuse options that only a table has. `for_arrays` is as in `require_table_for_codes`."""
    if is_field(data):
        raise SurflowError(f"{options} are for tables. Convert the field with to_dataframe().")
    if for_arrays or dimensions(data) > 2:
        raise SurflowError(f"{options} are for tables, not for images or sequences.")


def require_table_for_codes(
    data: Data | FilePath,
    missing_values: object,
    trace: Mapping[Name, float] | None,
    for_arrays: bool = False,
) -> None:
    """Refuse `missing_values` and `trace` for the kinds of data that have no place for them.

    Args:
        for_arrays: whether the method is one for images or sequences, whatever the data's shape.
    """
    if is_field(data):
        if trace:
            raise SurflowError("trace is for tables. Convert the field with to_dataframe().")
        return
    is_array = for_arrays or dimensions(data) > 2
    if is_array and (trace or not absent(missing_values)):
        raise SurflowError("missing_values and trace are for tables, not for images or sequences.")


def rule_texts(rules: str | Iterable[str]) -> tuple[str, ...]:
    """Read the `rules` of `fit` or `inspect`, which may be a single text."""
    texts = [rules] if isinstance(rules, str) or not isinstance(rules, Iterable) else list(rules)
    for text in texts:
        if not isinstance(text, str):
            raise SurflowError(f'A rule is a text, such as "tmin <= tmax", and not {text!r}.')
    return tuple(texts)


def require_rows(rows: int) -> None:
    """Refuse data with too few rows to fit."""
    if rows < MIN_ROWS:
        raise SurflowError(
            f"The data has too few rows: {rows}, and a fit needs at least {MIN_ROWS}."
        )


def checked_weights(weights: Weights, index: pd.Index) -> np.ndarray:
    """Give a weight of zero or more for each row of the index, by default 1."""
    if weights is None:
        return np.ones(len(index))
    values = np.asarray(weights)
    if values.shape != (len(index),):
        raise SurflowError(
            f"The weights have shape {values.shape}, but the data has {len(index)} rows."
        )
    series = pd.Series(values, index, name=getattr(weights, "name", None) or "weights")
    numbers = to_numbers(series)
    invalid = ~(numbers >= 0)  # NaN too
    if invalid.any():
        raise SurflowError(f"{locate(series, invalid)}. A weight must be zero or more.")
    return numbers.copy()  # pandas gives a read-only view, of which PyTorch warns
