"""Factoring, solving and inverting the banded precision matrix of the gaps in a time series.

The band narrows and widens with the number of gaps, so the lower triangle is stored column by
column: column n has its entries from row n on at `values[starts[n] : starts[n + 1]]`. No column
ends above the one before it. The factors of Q = L D Lᵀ then fit the same band, and so do the
entries of Q⁻¹ that its diagonal depends on.

These are for float64, and have no gradient. SciPy's banded solvers need one width for the whole
band, and give no diagonal of the inverse.
"""

import numpy as np
from numba.extending import register_jitable

from .compiled.simd import one_thread

LEAST_PIVOT = 1e-12


@one_thread
def assemble(
    products: np.ndarray,
    orders: np.ndarray,
    steps: np.ndarray,
    coordinates: np.ndarray,
    starts: np.ndarray,
    values: np.ndarray,
) -> None:
    """Write the precision of an autoregression, whose innovations are Σₖ Bₖ z[t - k], among gaps.

    Args:
        products: (orders, k, d, coordinates, coordinates) Bₖ₊dᵀ Bₖ for each order of the filter.
        orders: (all steps,) the order that each step uses.
        steps, coordinates: (gaps,) where each gap is, in rising order of the steps.
        starts, values: the band.
    """
    for n in range(len(steps)):
        for offset in range(starts[n + 1] - starts[n]):
            later = steps[n + offset]
            distance = later - steps[n]
            total = 0.0
            for k in range(min(len(products) - distance, len(orders) - later)):
                order = orders[later + k]
                total += products[order, k, distance, coordinates[n], coordinates[n + offset]]
            values[starts[n] + offset] = total


@one_thread
def factor(starts: np.ndarray, values: np.ndarray) -> None:
    """Replace Q by L, with D on the diagonal in place of its ones."""
    for n in range(len(starts) - 1):
        start = starts[n]
        length = starts[n + 1] - start
        values[start] = max(values[start], LEAST_PIVOT)
        for offset in range(1, length):
            multiplier = values[start + offset] / values[start]
            _subtract(
                values, starts[n + offset], multiplier, values, start + offset, length - offset
            )
            values[start + offset] = multiplier


@one_thread
def solve_lower(starts: np.ndarray, values: np.ndarray, vector: np.ndarray) -> None:
    """Replace b by L⁻¹ b."""
    for n in range(len(vector)):
        _subtract(vector, n + 1, vector[n], values, starts[n] + 1, starts[n + 1] - starts[n] - 1)


@one_thread
def solve_upper(starts: np.ndarray, values: np.ndarray, vector: np.ndarray) -> None:
    """Replace b by L⁻ᵀ b."""
    for n in range(len(vector) - 1, -1, -1):
        vector[n] -= _dot(vector, n + 1, values, starts[n] + 1, starts[n + 1] - starts[n] - 1)


@one_thread
def invert(starts: np.ndarray, values: np.ndarray, inverse: np.ndarray) -> None:
    """Write the band of Q⁻¹ into zeros, from the factors, by Takahashi's recursion."""
    for n in range(len(starts) - 2, -1, -1):
        below = starts[n] + 1
        length = starts[n + 1] - below
        # Below the diagonal it is -Σ l, with l that part of L and Σ the inverse's block after n.
        for k in range(length):
            column = starts[n + 1 + k]
            inverse[below + k] -= _dot(inverse, column, values, below + k, length - k)
            _subtract(
                inverse, below + k + 1, values[below + k], inverse, column + 1, length - k - 1
            )
        inverse[starts[n]] = 1 / values[starts[n]] - _dot(inverse, below, values, below, length)


# A slice would cost as much as these short loops. Unsigned indices let them be vectorised.


@register_jitable(fastmath=True, forceinline=True)
def _dot(a: np.ndarray, a_start: int, b: np.ndarray, b_start: int, length: int) -> float:
    total = 0.0
    for index in range(length):
        total += a[np.uint64(a_start + index)] * b[np.uint64(b_start + index)]
    return total


@register_jitable(fastmath=True, forceinline=True)
def _subtract(
    a: np.ndarray, a_start: int, multiplier: float, b: np.ndarray, b_start: int, length: int
) -> None:
    for index in range(length):
        a[np.uint64(a_start + index)] -= multiplier * b[np.uint64(b_start + index)]
