"""Kriging from the nearest known cells, under a stationary covariance.

References:
    Vecchia (1988), Estimation and Model Identification for Continuous Spatial Processes.
    <https://doi.org/10.1111/j.2517-6161.1988.tb01729.x>
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from surflow.kernels import kriging as kernel
from surflow.kernels.threads import launch

from .orders import KNOWN, NEARBY, NEIGHBOURS, NEVER, Search, offsets

NEAREST = 4  # neighbours whose own values are handed on
CELLS_AT_ONCE = 2**14


class Canvas(NamedTuple):
    """Maps to krige, and which of their cells are known to which.

    Attributes:
        values: (maps, height, width, channels) float32.
        turns: (maps, height, width) int32; see `orders`.
        whitened: how many of the first channels get innovations.
        wraps: whether the last column adjoins the first.
    """

    values: np.ndarray
    turns: np.ndarray
    whitened: int
    wraps: bool


class Kriged(NamedTuple):
    """The kriging of some cells. The tensors are float32, on the CPU.

    Attributes:
        means: (rows, channels).
        deviations: (rows,) of the errors, as the covariance has them.
        innovations: (rows, whitened channels, neighbours), and 0 past the last neighbour.
        nearest: (rows, channels, NEAREST) the first neighbours' values.
        slots: (rows, neighbours) positions in `offsets`, and -1 past the last neighbour.
        offsets: (candidates + 1, 2) down and across. The last is 0, for the slots that are -1.
    """

    means: Tensor
    deviations: Tensor
    innovations: Tensor
    nearest: Tensor
    slots: Tensor
    offsets: Tensor


def krige(
    covariance: np.ndarray,
    canvas: Canvas,
    cells: np.ndarray,
    search: Search,
    neighbours: int = NEIGHBOURS,
) -> Kriged:
    """Krige cells from those whose turn is earlier. One that is `KNOWN` sees the others that are.

    Args:
        covariance: by offset, out to twice the search's radius or across the whole map.
        cells: (rows,) positions in the flattened maps.
    """
    values, turns, whitened, wraps = canvas
    _, height, width, channels = values.shape
    candidates = offsets(search, height, width, wraps)
    limits = turns.ravel()[cells].clip(min=KNOWN + 1)
    rows = len(cells)
    slots = np.empty((rows, neighbours), np.int32)
    nearest = np.empty((rows, channels, NEAREST), np.float32)
    innovations = np.empty((rows, whitened, neighbours), np.float32)
    means = np.empty((rows, channels), np.float32)
    variances = np.empty(rows, np.float32)
    inputs = (values, turns, cells, limits, candidates, search.per_octant, wraps, covariance)
    launch(kernel.krige, *inputs, slots, nearest, innovations, means, variances)
    padded = np.pad(candidates[:, :2], [(0, 1), (0, 0)]).astype(np.float32)
    results = (means, np.sqrt(variances), innovations, nearest, slots, padded)
    return Kriged(*map(torch.from_numpy, results))


def first_guess(
    covariance: np.ndarray, values: np.ndarray, wanted: np.ndarray, wraps: bool
) -> np.ndarray:
    """Complete (maps, height, width) values, by kriging at the `wanted` gaps and otherwise by 0."""
    known = ~np.isnan(values)
    guess = np.where(known, values, 0).astype(np.float32)
    turns = np.where(known, KNOWN, NEVER).astype(np.int32)
    canvas = Canvas(guess[..., None], turns, 0, wraps)
    gaps = np.flatnonzero(~known & wanted & known.any((1, 2), keepdims=True))
    for cells in in_batches(gaps):
        guess.ravel()[cells] = krige(covariance, canvas, cells, NEARBY, 16).means[:, 0]
    return guess


def in_batches(cells: np.ndarray) -> list[np.ndarray]:
    """Pieces whose kriging and networks stay in the processor's cache."""
    return [cells[start : start + CELLS_AT_ONCE] for start in range(0, len(cells), CELLS_AT_ONCE)]
