"""Checking reconstructions against the range and the roughness of the training data."""

import math
import warnings

import torch
from torch import Tensor

from surflow.common.errors import SurflowWarning
from surflow.core.modules import Float64Module
from surflow.schema.columns import ColumnInfo

BEYOND = 0.25  # of the range, by which a member may pass it
ROUGHER = 2.0  # times the roughest training map
FEW_MAPS = 10  # with fewer, each quarter of a map counts as one too


class Extremes(Float64Module):
    """What the training fields reached.

    Attributes:
        range: their least and greatest value.
        roughness: the greatest root mean square difference between a map's neighbouring cells.
    """

    range: Tensor
    roughness: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_float64("range", [0, 1])
        self.register_float64("roughness", math.inf)

    def fit(self, x: Tensor) -> None:
        """Record (fields, levels, height, width) fields."""
        self.range = torch.stack(x[x.isfinite()].aminmax())
        parts = [x]
        if len(x) < FEW_MAPS:
            parts += [quarter for half in x.chunk(2, 2) for quarter in half.chunk(2, 3)]
        self.roughness = torch.stack([_roughest(part) for part in parts]).max()

    def span(self, means: Tensor) -> tuple[float, float]:
        """Limits for the cells of blocks with these means: a little past the range and them."""
        low, high = self.range.tolist()
        margin = 0.8 * BEYOND * (high - low)
        under = (low - means).nan_to_num(0).max().clamp(min=0).item()
        over = (means - high).nan_to_num(0).max().clamp(min=0).item()
        return low - margin - 2 * under, high + margin + 2 * over


def check_members(members: Tensor, column: ColumnInfo, extremes: Extremes | None) -> None:
    """Warn of fields that could hardly be true. A file of format 1 knows only the bounds."""
    values = members[members.isfinite()]
    if not len(values):
        return
    least, most = (value.item() for value in values.aminmax())
    found = []
    low, high = column.bounds
    slack = 1e-6 * max(abs(least), abs(most))
    if low is not None and least < low - slack:
        found.append(f"fall to {least:.4g}, under the lower bound of {low:.4g}")
    if high is not None and most > high + slack:
        found.append(f"reach {most:.4g}, over the upper bound of {high:.4g}")
    if extremes is not None:
        low, high = extremes.range.tolist()
        margin = BEYOND * (high - low)
        if not found and (least < low - margin or most > high + margin):
            found.append(
                f"range from {least:.4g} to {most:.4g}, and the training data from {low:.4g} to "
                f"{high:.4g}"
            )
        ratio = _roughest(members) / (extremes.roughness + (column.step or 0) / 4)
        if ratio > ROUGHER:
            found.append(f"are up to {ratio:.3g} times as rough as the roughest training map")
    if found:
        message = (
            f"The reconstructions of {column.name!r} {', and '.join(found)}. "
            "Check that the observations are like those of training, or fit the model anew."
        )
        warnings.warn(message, SurflowWarning, stacklevel=2)


def _roughest(x: Tensor) -> Tensor:
    squares = torch.cat([x.diff(dim=dim).square().flatten(2) for dim in (2, 3)], 2)
    return squares.nanmean(2).nan_to_num(0).max().sqrt()
