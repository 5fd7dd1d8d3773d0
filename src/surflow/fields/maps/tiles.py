"""Running a function over a stack of maps tile by tile, with overlap between the tiles.

An array here is (*others, times, variables, height, width), held by NumPy or by Dask. A tile is one
chunk of it, and its window adds the cells around it in space and time.
"""

import itertools
import math
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph

from surflow.common.arguments import require_count
from surflow.core.randomness import new_seed, seeded
from surflow.fields.chunks import one_at_a_time

# Cells on each side, which is as far as any score or p-value looks: 12 for a neighbour, 12 for the
# guess of a gap there in another map, and 7 along a stripe.
HALO = 32
TILE_CELLS = 2**20
TIME, VARIABLE, ROW, COLUMN = range(-4, 0)

Array: TypeAlias = np.ndarray | da.Array


@dataclass(frozen=True)
class Window:
    """A tile and its surroundings.

    Attributes:
        number: the tile's position among the chunks, along each axis.
        positions: along each axis, those in the whole array that the window holds.
        core: the tile within the window.
    """

    number: tuple[int, ...]
    positions: tuple[np.ndarray, ...]
    core: tuple[slice, ...]

    @property
    def tile(self) -> tuple[slice, ...]:
        """The tile within the whole array."""
        own = (positions[core] for positions, core in zip(self.positions, self.core, strict=True))
        return tuple(slice(one[0], one[-1] + 1) for one in own)


# It maps a window's values to the tile's results, which may have other "variables".
Function: TypeAlias = Callable[[Window, np.ndarray], np.ndarray]


class Tiling:
    """The tiles of one array: its own chunks if it has any, cut or joined to a workable size.

    Args:
        x: the array.
        wraps: whether its last column adjoins its first.
    """

    def __init__(self, x: Array, wraps: bool) -> None:
        self.chunks = _chunks(x, wraps)
        self.x = x.rechunk(self.chunks) if isinstance(x, da.Array) else x
        self.wraps = wraps and len(self.chunks[COLUMN]) > 1
        self.starts = [np.cumsum([0, *sizes]) for sizes in self.chunks]

    def windows(self) -> Iterator[Window]:
        shape = self.x.shape
        halos = (*[0] * (len(shape) - 4), 1, 0, HALO, HALO)
        for number in np.ndindex(*map(len, self.chunks)):
            positions = []
            core = []
            for axis, (own, halo, size) in enumerate(zip(number, halos, shape, strict=True)):
                start, stop = self.starts[axis][own : own + 2]
                wide = np.arange(start - halo, stop + halo)
                if not (self.wraps and axis == len(shape) - 1):
                    wide = wide[(wide >= 0) & (wide < size)]
                positions.append(wide % size)
                core.append(slice(start - wide[0], stop - wide[0]))
            yield Window(number, tuple(positions), tuple(core))

    def load(self, window: Window, x: Array | None = None) -> np.ndarray:
        """The window's values, in a new array."""
        x = self.x if x is None else x
        *leading, columns = window.positions
        part = x[tuple(slice(own[0], own[-1] + 1) for own in leading)]
        return np.array(part[..., columns], float)

    def map(self, function: Function, variables: int, seed: int | None) -> Array:
        """Join the function's results for all the tiles."""
        run = partial(_run, function, _fixed(seed))
        windows = list(self.windows())
        if isinstance(self.x, da.Array):
            return self._lazily(self.x, run, windows, variables)
        result = np.empty((*self.x.shape[:VARIABLE], variables, *self.x.shape[ROW:]))
        for window in windows:
            *leading, _, rows, columns = window.tile
            result[(*leading, slice(None), rows, columns)] = run(window, self.load(window))
        return result

    def update(self, function: Function, seed: int | None) -> Array:
        """Replace each tile by the function's result, which its later neighbours then see.

        Tiles are coloured so that no two of one colour touch, and the colours take turns. So draws
        that are conditional on a window have no seams.
        """
        run = partial(_run, function, _fixed(seed))
        windows = sorted(self.windows(), key=self._colour)
        x = self.x if isinstance(self.x, da.Array) else np.array(self.x, float)
        for _, alike in itertools.groupby(windows, self._colour):
            if isinstance(x, da.Array):
                x = self._lazily(x, run, list(alike), x.shape[VARIABLE])
                continue
            for window in alike:
                x[window.tile] = run(window, self.load(window, x))
        return x

    def _colour(self, window: Window) -> tuple[int, ...]:
        time, _, row, column = window.number[TIME:]
        meets_the_first = self.wraps and column == len(self.chunks[COLUMN]) - 1
        return time % 2, row % 2, 2 if meets_the_first and column % 2 == 0 else column % 2

    def _lazily(
        self, x: da.Array, run: Function, windows: Sequence[Window], variables: int
    ) -> da.Array:
        """Add a task for each window, which reads the chunks that it overlaps. Others stay."""
        name = f"surflow-{uuid.uuid4().hex}"
        tasks: dict = {(name, *number): (x.name, *number) for number in np.ndindex(x.numblocks)}
        for window in windows:
            pairs = zip(self.starts, window.positions, strict=True)
            along = [np.unique(np.searchsorted(starts, own, "right") - 1) for starts, own in pairs]
            numbers = list(itertools.product(*(own.tolist() for own in along)))
            corners = [[self.starts[axis][n] for axis, n in enumerate(own)] for own in numbers]
            task = partial(_run_on_chunks, run, window, corners)
            tasks[name, *window.number] = (task, [(x.name, *number) for number in numbers])
        chunks = (*self.chunks[:VARIABLE], (variables,), *self.chunks[ROW:])
        graph = HighLevelGraph.from_collections(name, tasks, dependencies=[x])
        return da.Array(graph, name, chunks, dtype=float)


def _chunks(x: Array, wraps: bool) -> tuple[tuple[int, ...], ...]:
    """Sides of at least two halos, so that only neighbours overlap, and at most `TILE_CELLS`."""
    sizes = list(x.chunksize if isinstance(x, da.Array) else x.shape)
    sizes[VARIABLE] = x.shape[VARIABLE]
    for axis in (ROW, COLUMN):
        sizes[axis] = max(sizes[axis], 2 * HALO)
    if wraps and x.shape[COLUMN] < sizes[COLUMN] + 2 * HALO:  # a window would meet itself
        sizes[COLUMN] = x.shape[COLUMN]
    sizes = [min(size, length) for size, length in zip(sizes, x.shape, strict=True)]
    room = TILE_CELLS // sizes[VARIABLE]
    if sizes[ROW] * sizes[COLUMN] > room:
        sizes[ROW] = min(sizes[ROW], max(math.isqrt(room), 4 * HALO))
        sizes[COLUMN] = min(sizes[COLUMN], max(room // sizes[ROW], 4 * HALO))
    room //= sizes[ROW] * sizes[COLUMN]
    for axis in reversed(range(x.ndim - 3)):
        sizes[axis] = max(min(sizes[axis], room), 1)
        room //= sizes[axis]
    pieces = (math.ceil(length / size) for size, length in zip(sizes, x.shape, strict=True))
    return tuple(
        tuple(np.diff(np.linspace(0, length, count + 1).round()).astype(int).tolist())
        for length, count in zip(x.shape, pieces, strict=True)
    )


def _fixed(seed: int | None) -> int:
    """A seed is drawn now, so that it matters neither when nor where a tile is computed."""
    if seed is None:
        return new_seed()
    require_count("The seed", seed, 0)
    return seed


def _run(function: Function, seed: int, window: Window, x: np.ndarray) -> np.ndarray:
    sequence = np.random.SeedSequence(seed, spawn_key=window.number)
    with one_at_a_time, seeded(int(sequence.generate_state(1, np.uint64)[0])):
        return function(window, x)


def _run_on_chunks(
    run: Function, window: Window, corners: Sequence[Sequence[int]], chunks: Sequence[np.ndarray]
) -> np.ndarray:
    x = np.empty(tuple(map(len, window.positions)))
    for corner, chunk in zip(corners, chunks, strict=True):
        within = [own - start for own, start in zip(window.positions, corner, strict=True)]
        held = [(own >= 0) & (own < size) for own, size in zip(within, chunk.shape, strict=True)]
        x[np.ix_(*held)] = chunk[np.ix_(*(own[has] for own, has in zip(within, held, strict=True)))]
    return run(window, x)
