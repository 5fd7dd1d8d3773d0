"""The networks of `kernels.networks` in float64 and without gradients, for normal scores.

Rows run along the last axis throughout, as they do in a table's features and in a mixture's
parameters, so nothing is transposed.

Shapes:
    weights: (networks, parameters).
    features: (inputs, rows).
    embedded: (networks, hidden units, rows or 0), what any embeddings add to the first layer.
    outputs: (networks, outputs, rows).
"""

import numba
import numpy as np

from .matmul import add_product_float64
from .simd import count_blocks, exp_float64, parallel, serial

BLOCK_ROWS = 48  # a multiple of a strip's width, and no power of two, which would crowd the cache


@parallel
def infer(
    weights: np.ndarray,
    features: np.ndarray,
    visible: np.ndarray,
    sizes: tuple[int, int, int, int],
    embedded: np.ndarray,
    outputs: np.ndarray,
) -> None:
    """Fill `outputs`. A job is all the networks on one block of rows."""
    for block in numba.prange(count_blocks(outputs.shape[2], BLOCK_ROWS)):
        _infer_block(weights, features, visible, sizes, embedded, block * BLOCK_ROWS, outputs)


@serial
def _infer_block(
    weights: np.ndarray,
    features: np.ndarray,
    visible: np.ndarray,
    sizes: tuple[int, int, int, int],
    embedded: np.ndarray,
    first: int,
    outputs: np.ndarray,
) -> None:
    inputs, hidden, depth, output_size = sizes
    rows = slice(first, first + BLOCK_ROWS)
    x = np.zeros((len(features), BLOCK_ROWS))
    h = np.empty((hidden, BLOCK_ROWS))
    affine = np.empty((max(hidden, output_size), BLOCK_ROWS))
    for j in range(len(x)):
        _add(x[j], features[j, rows])

    for network in range(len(weights)):
        own = weights[network]
        _affine(affine[:hidden], own, x[: visible[network]])
        for j in range(hidden):
            _add(affine[j], embedded[network, j, rows])
        h.fill(0)
        _add_silu(h.ravel(), affine.ravel())
        start = (1 + inputs) * hidden
        for _ in range(1, depth):
            _affine(affine[:hidden], own[start:], h)
            _add_silu(h.ravel(), affine.ravel())
            start += (1 + hidden) * hidden
        _affine(affine[:output_size], own[start:], h)
        for j in range(output_size):
            result = outputs[network, j, rows]
            for i in range(len(result)):
                result[i] = affine[j, i]


@serial
def _add(total: np.ndarray, values: np.ndarray) -> None:
    for i in range(len(values)):
        total[i] += values[i]


@serial
def _affine(result: np.ndarray, layer: np.ndarray, x: np.ndarray) -> None:
    """result = b + Wᵀ x, where `layer` starts with b and then W."""
    units = len(result)
    for j in range(units):
        for i in range(BLOCK_ROWS):
            result[j, i] = layer[j]
    matrix = layer[units : (1 + len(x)) * units].reshape(len(x), units)
    add_product_float64(result, matrix.T, x)


@serial
def _add_silu(h: np.ndarray, preactivations: np.ndarray) -> None:
    for i in range(len(h)):
        a = preactivations[i]
        h[i] += a / (1 + exp_float64(700.0 if a < -700 else -a))
