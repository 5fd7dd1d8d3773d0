"""Simple kriging of many cells of a grid, each from its nearest known cells.

With C = L Lᵀ the covariance among a cell's neighbours, c their covariance with it and y their
values:

    innovations = L⁻¹ y,    mean = cᵀ C⁻¹ y,    variance = C(0) - cᵀ C⁻¹ c.

An innovation is a neighbour's standardised error given the nearer ones. Away from gaps and coasts,
one cell after another has the same pattern of neighbours, and the factor is then kept.

It works in float64, and has no gradient.
"""

import math

import numba
import numpy as np

from .compiled.simd import count_blocks, parallel, serial

BLOCK_CELLS = 256  # a thread's job
LEAST_PIVOT = 1e-12  # of C(0)
OCTANTS = 8
# The search ends at this multiple of the nearest neighbour's distance, plus so many cells. Further
# cells are screened by the nearer ones. Both are part of the model file's format.
FURTHER = 3.0
MARGIN = 6.0

DOWN, ACROSS, OCTANT = range(3)  # along a row of `offsets`


@parallel
def krige(
    values: np.ndarray,
    turns: np.ndarray,
    cells: np.ndarray,
    limits: np.ndarray,
    offsets: np.ndarray,
    per_octant: int,
    wraps: bool,
    covariance: np.ndarray,
    slots: np.ndarray,
    nearest: np.ndarray,
    innovations: np.ndarray,
    means: np.ndarray,
    variances: np.ndarray,
) -> None:
    """Krige every channel at some cells, with the same weights.

    Args:
        values: (maps, height, width, channels).
        turns: (maps, height, width). A neighbour is known if its turn is under the cell's limit.
        cells, limits: (rows,) positions in the flattened maps, and their limits.
        offsets: (candidates, 3) where to look, nearest first.
        per_octant: the most neighbours from one direction.
        wraps: whether the last column adjoins the first.
        covariance: by offset, with that of 0 in the middle.
        slots: (rows, neighbours), filled with positions in `offsets`, and then with -1.
        nearest: (rows, channels, a few), filled with the first neighbours' values, or the mean.
        innovations: (rows, the first channels, neighbours), filled with those, and then with 0.
        means: (rows, channels), filled.
        variances: (rows,), filled.
    """
    most = slots.shape[1]
    channels = values.shape[3]
    flat = values.reshape(-1, channels)
    for block in numba.prange(count_blocks(len(cells), BLOCK_CELLS)):
        factored = np.full(most, -2, np.int32)
        found = np.empty(most, np.int64)
        counts = np.empty(OCTANTS, np.int64)
        factor = np.empty((most + 1, most + 1))
        weights = np.empty(most)
        errors = np.empty((innovations.shape[1], most))
        variance = 0.0
        for row in range(block * BLOCK_CELLS, min((block + 1) * BLOCK_CELLS, len(cells))):
            own = slots[row]
            count = _search(
                turns, cells[row], limits[row], offsets, per_octant, wraps, counts, own, found
            )
            is_new = False
            for k in range(most):
                is_new |= own[k] != factored[k]
                factored[k] = own[k]
            if is_new:
                variance = _factor(covariance, offsets, own, count, factor, weights)
            variances[row] = variance

            for channel in range(channels):
                mean = 0.0
                for k in range(count):
                    mean += weights[k] * flat[found[k], channel]
                means[row, channel] = mean
                for k in range(nearest.shape[2]):
                    nearest[row, channel, k] = flat[found[k], channel] if k < count else mean
            for k in range(most):
                for channel in range(len(errors)):
                    error = 0.0
                    if k < count:
                        error = flat[found[k], channel] - _dot(factor, k, errors, channel, k)
                        error *= factor[k, k]
                    errors[channel, k] = error
                    innovations[row, channel, k] = error


@serial
def _search(
    turns: np.ndarray,
    cell: int,
    limit: int,
    offsets: np.ndarray,
    per_octant: int,
    wraps: bool,
    counts: np.ndarray,
    slots: np.ndarray,
    found: np.ndarray,
) -> int:
    """Write the neighbours' slots and their positions in the maps, and return their number."""
    _, height, width = turns.shape
    own_map = cell // (height * width)
    own_row = cell // width % height
    own_column = cell % width
    for octant in range(OCTANTS):
        counts[octant] = 0
    count = 0
    furthest = math.inf  # squared
    for slot in range(len(offsets)):
        down = offsets[slot, DOWN]
        across = offsets[slot, ACROSS]
        distance = down * down + across * across
        if count == len(slots) or distance > furthest:
            break
        row = own_row + down
        column = own_column + across
        if wraps:
            column += width * ((column < 0) - (column >= width))
        if not (0 <= row < height and 0 <= column < width):
            continue
        octant = offsets[slot, OCTANT]
        if turns[own_map, row, column] < limit and counts[octant] < per_octant:
            if count == 0:
                furthest = (FURTHER * math.sqrt(distance) + MARGIN) ** 2
            counts[octant] += 1
            slots[count] = slot
            found[count] = (own_map * height + row) * width + column
            count += 1
    for k in range(count, len(slots)):
        slots[k] = -1
    return count


@serial
def _factor(
    covariance: np.ndarray,
    offsets: np.ndarray,
    slots: np.ndarray,
    count: int,
    factor: np.ndarray,
    weights: np.ndarray,
) -> float:
    """Write L, with its diagonal inverted, and the kriging weights. Return the variance.

    The cell itself is the last row of L, after its neighbours.
    """
    middle_row = covariance.shape[0] // 2
    middle_column = covariance.shape[1] // 2
    sill = covariance[middle_row, middle_column]
    pivot = sill
    for i in range(count + 1):
        row = middle_row + (offsets[slots[i], DOWN] if i < count else 0)
        column = middle_column + (offsets[slots[i], ACROSS] if i < count else 0)
        for j in range(i):
            entry = covariance[row - offsets[slots[j], DOWN], column - offsets[slots[j], ACROSS]]
            factor[i, j] = (entry - _dot(factor, i, factor, j, j)) * factor[j, j]
        pivot = max(sill - _dot(factor, i, factor, i, i), LEAST_PIVOT * sill)
        factor[i, i] = 1 / math.sqrt(pivot)
    for i in range(count - 1, -1, -1):
        weight = factor[count, i]
        for j in range(i + 1, count):
            weight -= factor[j, i] * weights[j]
        weights[i] = weight * factor[i, i]
    return pivot


@serial
def _dot(a: np.ndarray, i: int, b: np.ndarray, j: int, length: int) -> float:
    """The product of the first entries of row i of a and row j of b."""
    total = 0.0
    for k in range(length):
        total += a[np.uint64(i), np.uint64(k)] * b[np.uint64(j), np.uint64(k)]
    return total
