"""Running a function of NumPy rows over a field: at once, or chunk by chunk if Dask holds it."""

import math
import threading
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr

from surflow.common.arguments import require_count
from surflow.core.randomness import numpy_generator, seeded

# Dask has a thread for each core, and the kernels use every core, so chunks take turns.
one_at_a_time = threading.Lock()


def map_rows(
    function: Callable[[np.ndarray], np.ndarray],
    arrays: Sequence[xr.DataArray],
    dims: Sequence[str],
    sizes: Mapping[str, int],
    seed: int | None,
    batch_values: int,
) -> xr.DataArray:
    """Apply a function to every row of some variables.

    Args:
        function: maps (rows, variables, *dims) to (rows, *sizes).
        arrays: the variables, which all have the same dimensions.
        dims: the event dimensions. The others count rows.
        sizes: the dimensions of the result for one row, with their lengths.
        seed: for the function's random draws.
        batch_values: about how many values the function takes or returns in one call.
    """
    if seed is not None:
        require_count("The seed", seed, 0)
    row_numbers = []  # these tell each chunk where it lies
    if lazy := [array for array in arrays if array.chunks is not None]:
        chunks = dict(lazy[0].variable.chunksizes) | dict.fromkeys(dims, -1)
        arrays = [array.chunk(chunks) for array in arrays]
        for dim, length in arrays[0].sizes.items():
            if dim not in dims:
                numbers = xr.Variable((dim,), np.arange(length))
                row_numbers.append(numbers.chunk({dim: chunks[dim]}))
        if seed is None:
            # It is drawn here, so that it matters neither when nor where a chunk is computed.
            seed = int(numpy_generator().integers(2**62))

    # The outputs get temporary names, since an input of the same name may have another length.
    final_names = {f"{dim} out": dim for dim in sizes}
    output_sizes = {name: sizes[dim] for name, dim in final_names.items()}
    shape = tuple(sizes.values())
    result = xr.apply_ufunc(
        _ChunkFunction(function, len(arrays), len(dims), shape, seed, batch_values),
        *arrays,
        *row_numbers,
        input_core_dims=[dims] * len(arrays) + [()] * len(row_numbers),
        output_core_dims=[list(final_names)],
        dask="parallelized",
        output_dtypes=[float],
        dask_gufunc_kwargs={"output_sizes": output_sizes},
        keep_attrs=False,
    )
    return result.rename(final_names)


def stack_rows(arrays: Sequence[np.ndarray], event_axes: int) -> np.ndarray:
    """Stack variables of shape (..., *event) as one float64 array (rows, variables, *event)."""
    event_shape = arrays[0].shape[arrays[0].ndim - event_axes :]
    rows = [array.reshape(-1, *event_shape) for array in arrays]
    return np.ascontiguousarray(np.stack(rows, 1), float)


@dataclass(frozen=True)
class _ChunkFunction:
    """What `map_rows` runs on each chunk. It takes the variables, and then any row numbers."""

    function: Callable[[np.ndarray], np.ndarray]
    variables: int
    event_axes: int
    result_shape: tuple[int, ...]  # for one row
    seed: int | None
    batch_values: int

    def __call__(self, *inputs: np.ndarray) -> np.ndarray:
        arrays = inputs[: self.variables]
        row_numbers = inputs[self.variables :]
        x = stack_rows(arrays, self.event_axes)
        result = np.empty((len(x), *self.result_shape))
        values_per_row = max(x[:1].size, math.prod(self.result_shape))
        batch_size = max(1, self.batch_values // values_per_row)
        with one_at_a_time, seeded(self._chunk_seed(x, row_numbers)):
            for start in range(0, len(x), batch_size):
                batch = slice(start, start + batch_size)
                result[batch] = self.function(x[batch]).reshape(-1, *self.result_shape)
        rows_shape = arrays[0].shape[: arrays[0].ndim - self.event_axes]
        return result.reshape((*rows_shape, *self.result_shape))

    def _chunk_seed(self, x: np.ndarray, row_numbers: Sequence[np.ndarray]) -> int | None:
        """Derive a seed from the chunk's values and its place, so that chunks get different noise.

        The first chunk gets the seed that the same values would get in memory.
        """
        if self.seed is None or not x.size:
            return None
        seed = self.seed + zlib.crc32(x.data)
        corner = [int(numbers.flat[0]) for numbers in row_numbers]
        if not any(corner):
            return seed
        sequence = np.random.SeedSequence(seed, spawn_key=corner)
        return int(sequence.generate_state(1, np.uint64)[0])
