"""The embeddings' part of the networks' kernels. `kernels.embeddings` holds the reference.

`x` is the (rows, inputs) that one network sees, and `labels` that network's own.
"""

import numpy as np

from surflow.kernels.constants import LABEL_UNIT, VECTOR

from .lanes import LANES, Lanes, fill, load, store, sum_lanes
from .matmul import add_product
from .simd import ROUNDER, inline, serial


@serial
def add_embeddings(
    result: np.ndarray,
    weights: np.ndarray,
    x: np.ndarray,
    numbers: np.ndarray,
    labels: np.ndarray,
    starts: np.ndarray,
) -> None:
    """Add to `result`, the first layer's (rows, hidden) x W + b."""
    frequencies, vectors, matrix = _split(weights, len(numbers), starts[-1], result.shape[1])
    waves, _ = _waves(frequencies, x, numbers, False)
    add_product(result, waves.T, matrix)
    for column in range(len(labels)):
        if labels[column] < x.shape[1]:
            positions = _positions(x, labels[column], starts[column], starts[column + 1])
            first = 2 * len(numbers) + VECTOR * column
            add_product(result, _look_up(vectors, positions), matrix[first:])


@serial
def add_embedding_gradient(
    grad_weights: np.ndarray,
    weights: np.ndarray,
    x: np.ndarray,
    numbers: np.ndarray,
    labels: np.ndarray,
    starts: np.ndarray,
    grad_result: np.ndarray,
) -> None:
    """Add the gradient by the embeddings' parameters, from that by the first layer's x W + b."""
    hidden = grad_result.shape[1]
    frequencies, vectors, matrix = _split(weights, len(numbers), starts[-1], hidden)
    grad_frequencies, grad_vectors, grad_matrix = _split(
        grad_weights, len(numbers), starts[-1], hidden
    )

    waves, slopes = _waves(frequencies, x, numbers, True)
    add_product(grad_matrix[: len(waves)], waves, grad_result)
    summed = np.zeros((len(waves), hidden), np.float32)  # over the rows first, as one product
    add_product(summed, slopes, grad_result)
    for wave in range(len(waves)):
        grad_frequencies[wave // 2] += _dot(summed[wave], matrix[wave])

    for column in range(len(labels)):
        if labels[column] < x.shape[1]:
            positions = _positions(x, labels[column], starts[column], starts[column + 1])
            first = 2 * len(numbers) + VECTOR * column
            looked_up = _look_up(vectors, positions)
            add_product(grad_matrix[first : first + VECTOR], looked_up.T, grad_result)
            for i in range(len(x)):
                for k in range(VECTOR):
                    grad_vectors[positions[i], k] += _dot(grad_result[i], matrix[first + k])


@serial
def _split(
    weights: np.ndarray, frequencies: int, labels: int, hidden: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Views of the frequencies, the vectors and the matrix."""
    end = frequencies + labels * VECTOR
    vectors = weights[frequencies:end].reshape(labels, VECTOR)
    matrix = weights[end:].reshape((len(weights) - end) // hidden, hidden)
    return weights[:frequencies], vectors, matrix


@serial
def _waves(
    frequencies: np.ndarray, x: np.ndarray, numbers: np.ndarray, with_slopes: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The visible sines and cosines, (waves, rows), and their derivatives by their frequencies."""
    count = 0
    while count < len(numbers) and numbers[count] < x.shape[1]:
        count += 1
    waves = np.empty((2 * count, len(x)), np.float32)
    slopes = np.empty((2 * count if with_slopes else 0, len(x)), np.float32)
    column = np.empty(len(x), np.float32)
    for k in range(count):
        if k == 0 or numbers[k] != numbers[k - 1]:
            for i in range(len(x)):
                column[i] = x[i, numbers[k]]
        for start in range(0, len(x), LANES):
            values = load(column, (start,))
            sine, cosine = _sine_and_cosine(frequencies[k] * values)
            store(waves, (2 * k, start), sine)
            store(waves, (2 * k + 1, start), cosine)
            if with_slopes:
                store(slopes, (2 * k, start), 2 * np.pi * values * cosine)
                store(slopes, (2 * k + 1, start), -2 * np.pi * values * sine)
    return waves, slopes


@inline
def _sine_and_cosine(turns: Lanes) -> tuple[Lanes, Lanes]:
    """sin 2πt and cos 2πt, from Taylor's series for half of the angle, good to 3e-7."""
    whole_turns = (turns + ROUNDER) - ROUNDER
    half = np.pi * (turns - whole_turns)
    q = half * half
    sine = 1 / 120 - q * (1 / 5040 - q * (1 / 362880 - q * (1 / 39916800)))
    sine = half * (1 - q * (1 / 6 - q * sine))
    cosine = 1 / 720 - q * (1 / 40320 - q * (1 / 3628800 - q * (1 / 479001600)))
    cosine = 1 - q * (1 / 2 - q * (1 / 24 - q * cosine))
    return 2 * sine * cosine, 1 - 2 * sine * sine


@serial
def _positions(x: np.ndarray, label: int, start: int, stop: int) -> np.ndarray:
    """Each row's position among the vectors. No input can lead outside its column's."""
    positions = np.empty(len(x), np.int64)
    for i in range(len(x)):
        positions[i] = min(start + max(int(x[i, label] / LABEL_UNIT), 0), stop - 1)
    return positions


@serial
def _look_up(vectors: np.ndarray, positions: np.ndarray) -> np.ndarray:
    rows = np.empty((len(positions), VECTOR), np.float32)
    for i in range(len(rows)):
        for k in range(VECTOR):
            rows[i, k] = vectors[positions[i], k]
    return rows


@serial
def _dot(a: np.ndarray, b: np.ndarray) -> float:
    total = fill(0)
    for start in range(0, len(a), LANES):
        total += load(a, (start,)) * load(b, (start,))
    return sum_lanes(total)
