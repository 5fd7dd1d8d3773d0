"""The kernels for `kernels.sweep`, which gives the shapes and the reference implementations."""

import math

import numba
import numpy as np

from surflow.kernels.constants import (
    LEAST_PIVOT,
)

from .simd import (
    parallel,
)


@parallel
def sweep(matrices: np.ndarray, pivots: np.ndarray, log_determinants: np.ndarray) -> None:
    sets, patterns, n, _ = matrices.shape
    for own in numba.prange(sets):
        row = np.empty(n)
        for pattern in range(patterns):
            a = matrices[own, pattern]
            log_determinant = 0.0
            for k in range(n):
                if not pivots[pattern, k]:
                    continue
                pivot = max(a[k, k], LEAST_PIVOT)
                inverse = 1 / pivot
                log_determinant += math.log(pivot)
                for i in range(n):
                    row[i] = a[k, i]
                for i in range(n):
                    factor = row[i] * inverse
                    for j in range(n):
                        a[i, j] -= factor * row[j]
                for i in range(n):
                    a[i, k] = row[i] * inverse
                    a[k, i] = row[i] * inverse
                a[k, k] = -inverse
            log_determinants[own, pattern] = log_determinant


@parallel
def multiply(
    matrices: np.ndarray, pattern: np.ndarray, vectors: np.ndarray, products: np.ndarray
) -> None:
    sets, rows, n = vectors.shape
    for own in numba.prange(sets):
        for row in range(rows):
            a = matrices[own, pattern[row]]
            for i in range(n):
                total = 0.0
                for j in range(n):
                    total += a[i, j] * vectors[own, row, j]
                products[own, row, i] = total
