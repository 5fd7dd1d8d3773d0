"""Orders of a map's cells, and the searches by which a cell finds its neighbours.

An order gives each cell a turn. A cell may see those whose turn is earlier, so all the cells of one
turn can be drawn together. The numbers here are part of the model file's format.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from surflow.kernels.kriging import OCTANTS

KNOWN = -1  # the turn of a cell that every other may see
NEVER = np.iinfo(np.int32).max  # and of one that none may
NEIGHBOURS = 24
STRIDES = 6  # the coarsest lattice has a stride of 2⁶ cells
LEVEL = 2**16  # turns are counted from a multiple of this on each lattice

# Bayer's matrix. Each cell lies as far as it can from those before it, and the first four make up
# the lattice of twice the stride.
BAYER = np.array([[0, 8, 2, 10], [12, 4, 14, 6], [3, 11, 1, 9], [15, 7, 13, 5]], np.int32)


class Search(NamedTuple):
    """Where a cell looks for neighbours.

    Attributes:
        radius: how far, in cells.
        per_octant: the most from one direction, so that a cell in a hole sees all its sides.
        shape: the cells that it passes over: "" for none, "below", "row", "column" or "disc".
        size: the radius of that disc.
    """

    radius: int
    per_octant: int = 4
    shape: str = ""
    size: float = 0.0


EARLIER = Search(6, NEIGHBOURS, "below")  # for the order of reading
NEARBY = Search(12)
ANYWHERE = Search(2 ** (STRIDES + 1))


@lru_cache(64)
def offsets(search: Search, height: int, width: int, wraps: bool) -> np.ndarray:
    """(candidates, 3): the rows down, the columns across and the octant, nearest first."""
    rows = min(search.radius, height - 1)
    columns = min(search.radius, (width - 1) // 2 if wraps else width - 1)
    down, across = np.mgrid[-rows : rows + 1, -columns : columns + 1].reshape(2, -1)
    distance = np.hypot(down, across)
    passed_over = {
        "": distance == 0,
        "below": (distance == 0) | (down > 0),
        "row": down == 0,
        "column": across == 0,
        "disc": distance <= search.size,
    }
    kept = np.flatnonzero((distance <= search.radius) & ~passed_over[search.shape])
    kept = kept[np.argsort(distance[kept], kind="stable")]
    octant = np.round(np.arctan2(down, across) * OCTANTS / (2 * np.pi)) % OCTANTS
    return np.stack([down, across, octant], 1)[kept].astype(np.int32)


def reading_order(height: int, columns: np.ndarray) -> np.ndarray:
    """(height, width) turns along each row, and from row to row.

    Args:
        columns: the position of each column in the whole map, of which this may be a part.
    """
    rank = columns.argsort().argsort()
    return (np.arange(height)[:, None] * len(columns) + rank).astype(np.int32)


def coarse_to_fine(height: int, width: int, shift: tuple[int, int] = (0, 0)) -> np.ndarray:
    """(height, width) turns on ever finer lattices, with Bayer's order within each.

    The coarsest goes by diagonals from a corner, so that no two parts of a map start apart.

    Args:
        shift: moves the lattices, so that no place is always drawn first.
    """
    turns = np.empty((height, width), np.int32)
    for level in range(STRIDES + 1):
        stride = 2**level
        down, across = (-own % stride for own in shift)
        rows = (np.arange(down, height, stride)[:, None] + shift[0]) // stride
        columns = (np.arange(across, width, stride) + shift[1]) // stride
        own = BAYER[rows % 4, columns % 4] if level < STRIDES else 2 * rows + columns
        turns[down::stride, across::stride] = own + (STRIDES - level) * LEVEL
    return turns


def scattered(height: int, width: int) -> np.ndarray:
    """(height, width) sixteen turns, for cells that are related only to near ones."""
    return BAYER[np.arange(height)[:, None] % 4, np.arange(width) % 4]


def wavefronts(height: int, width: int) -> np.ndarray:
    """(height, width) turns like the order of reading, but each row only four cells behind."""
    return 4 * np.arange(height)[:, None] + np.arange(width)


def stride_of(turns: np.ndarray) -> np.ndarray:
    """The stride of the lattice on which each turn of `coarse_to_fine` is drawn."""
    return 2.0 ** (STRIDES - turns // LEVEL)


def by_turn(cells: np.ndarray, turns: np.ndarray) -> list[np.ndarray]:
    """Group positions in the flattened `turns`, in the order in which they are drawn."""
    own = turns.ravel()[cells]
    order = own.argsort(kind="stable")
    return np.split(cells[order], np.flatnonzero(np.diff(own[order])) + 1) if len(cells) else []
