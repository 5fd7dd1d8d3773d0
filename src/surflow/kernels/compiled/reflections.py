"""Kernels that apply one reflection after another to `LANES` columns of a matrix at a time.

`kernels.reflections` gives the shapes and the reference implementation.
"""

import numba
import numpy as np

from .lanes import LANES, Lanes, fill, load, store, sum_lanes
from .simd import (
    inline,
    parallel,
    scratch,
    serial,
)


@inline
def _reflect(columns: np.ndarray, v: np.ndarray) -> Lanes:
    """Reflect each column c in place. Return 2 vᵀc / vᵀv, the multiple of v that it lost."""
    multiple = fill(0)
    squared_length = 0.0
    for i in range(len(v)):
        multiple += v[i] * load(columns, (i,))
        squared_length += v[i] * v[i]
    multiple *= 2 / squared_length
    for i in range(len(v)):
        store(columns, (i,), load(columns, (i,)) - v[i] * multiple)
    return multiple


@parallel
def multiply(vectors: np.ndarray, product: np.ndarray) -> None:
    for job in numba.prange(len(vectors)):
        _multiply(vectors[job], product[job])


@serial
def _multiply(vectors: np.ndarray, product: np.ndarray) -> None:
    """Fill `product` by reflecting the columns of the identity."""
    size = len(product)
    for start in range(0, size, LANES):
        columns = scratch(1, size)[0]
        for i in range(start, min(start + LANES, size)):
            columns[i, i - start] = 1
        for k in range(len(vectors)):
            _reflect(columns, vectors[k])
        for i in range(size):
            store(product, (i, start), load(columns, (i,)))


@parallel
def differentiate(
    vectors: np.ndarray, product: np.ndarray, grad_product: np.ndarray, grad_vectors: np.ndarray
) -> None:
    for job in numba.prange(len(vectors)):
        _differentiate(vectors[job], product[job], grad_product[job], grad_vectors[job])


@serial
def _differentiate(
    vectors: np.ndarray, product: np.ndarray, grad_product: np.ndarray, grad_vectors: np.ndarray
) -> None:
    """Add to `grad_vectors`.

    A reflection undoes itself, so going backwards recovers each partial product, and none is saved.
    """
    size = len(product)
    memory = scratch(2, size)
    columns = memory[0]
    grad_columns = memory[1]
    for start in range(0, size, LANES):
        for i in range(size):
            store(columns, (i,), load(product, (i, start)))
            store(grad_columns, (i,), load(grad_product, (i, start)))
        for k in range(len(vectors) - 1, -1, -1):
            column_multiple = _reflect(columns, vectors[k])
            grad_multiple = _reflect(grad_columns, vectors[k])
            for i in range(size):
                gained = column_multiple * load(grad_columns, (i,))
                lost = grad_multiple * load(columns, (i,))
                grad_vectors[k, i] += sum_lanes(gained - lost)
