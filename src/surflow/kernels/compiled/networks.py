"""The kernels for `kernels.networks`, which gives the shapes and the reference implementation.

For each network and block of rows, the forward pass leaves a `state` of shape
(2, hidden layers, BLOCK_ROWS, hidden units): the values h, and the slopes of the activations.
"""

import numba
import numpy as np

from surflow.kernels.constants import LOG2_E

from .embeddings import add_embedding_gradient, add_embeddings
from .lanes import LANES, load, store
from .matmul import add_product, transpose
from .simd import count_blocks, half_power, parallel, serial

Sizes = tuple[int, int, int, int]  # inputs, hidden units, hidden layers, outputs

BLOCK_ROWS = 128
_VALUES, _SLOPES = range(2)  # along a state


@serial
def _layer(weights: np.ndarray, sizes: Sizes, index: int) -> np.ndarray:
    """A view of one network's layer, (1 + inputs, outputs), with the bias in row 0."""
    inputs, hidden, depth, outputs = sizes
    start = 0 if index == 0 else (1 + inputs + (index - 1) * (1 + hidden)) * hidden
    rows = 1 + (hidden if index else inputs)
    columns = outputs if index == depth else hidden
    return weights[start : start + rows * columns].reshape(rows, columns)


@serial
def _after_layers(weights: np.ndarray, sizes: Sizes) -> np.ndarray:
    """A view of one network's parameters for its embeddings."""
    inputs, hidden, depth, outputs = sizes
    return weights[(1 + inputs + (depth - 1) * (1 + hidden)) * hidden + (1 + hidden) * outputs :]


@serial
def _select_inputs(features: np.ndarray, visible: int, chosen: np.ndarray) -> np.ndarray:
    """What one network sees of a block of rows, (rows, visible)."""
    if not len(chosen):
        return features[:, :visible]
    x = np.empty((len(features), visible), np.float32)
    columns = (chosen % features.shape[1]).astype(np.uint32)  # no index can lead outside a row
    for i in range(len(x)):
        for j in range(visible):
            x[i, j] = features[i, columns[j]]
    return x[:, :visible]  # the slice gives both results one Numba type


@parallel
def evaluate(
    weights: np.ndarray,
    features: np.ndarray,
    visible: np.ndarray,
    chosen: np.ndarray,
    sizes: Sizes,
    numbers: np.ndarray,
    labels: np.ndarray,
    starts: np.ndarray,
    outputs: np.ndarray,
    states: np.ndarray,
) -> None:
    """Fill `outputs`, and `states` unless it is empty. A job is one network on one block."""
    _, _, depth, output_size = sizes
    networks = len(weights)
    for job in numba.prange(networks * count_blocks(len(features), BLOCK_ROWS)):
        network = job % networks
        start = job // networks * BLOCK_ROWS
        x = _select_inputs(features[start : start + BLOCK_ROWS], visible[network], chosen[network])
        result = np.empty((len(x), output_size), np.float32)
        state = states[job] if len(states) else np.empty(states.shape[1:], np.float32)
        first = state[_SLOPES, 0, : len(x)]
        _affine(first, x, _layer(weights[network], sizes, 0))
        of_embeddings = _after_layers(weights[network], sizes)
        add_embeddings(first, of_embeddings, x, numbers, labels[network], starts)
        _run_hidden_layers(weights[network], len(x), sizes, state)
        _affine(result, state[_VALUES, -1, : len(x)], _layer(weights[network], sizes, depth))
        transpose(outputs[network, :, start : start + BLOCK_ROWS], result)


@serial
def _affine(result: np.ndarray, x: np.ndarray, layer: np.ndarray) -> None:
    """result = x W + b."""
    for i in range(len(result)):
        for j in range(result.shape[1]):
            result[i, j] = layer[0, j]
    add_product(result, x, layer[1:])


@serial
def _run_hidden_layers(weights: np.ndarray, rows: int, sizes: Sizes, state: np.ndarray) -> None:
    """Fill one network's `state` for a block of rows.

    A layer's pre-activations wait where their slopes will go. The first layer's are there already.
    """
    _, _, depth, _ = sizes
    values = state[_VALUES]
    slopes = state[_SLOPES]
    for index in range(depth):
        if index:
            _affine(slopes[index, :rows], values[index - 1, :rows], _layer(weights, sizes, index))
        value = values[index, :rows].ravel()
        slope = slopes[index, :rows].ravel()
        previous = values[index - 1, :rows].ravel()  # unused in the first layer
        for i in range(0, len(value), LANES):
            preactivation = load(slope, (i,))
            sigmoid = 1 / (1 + half_power(preactivation * LOG2_E))
            activation = preactivation * sigmoid
            store(slope, (i,), sigmoid + activation * (1 - sigmoid))
            store(value, (i,), activation + load(previous, (i,)) if index else activation)


@parallel
def differentiate(
    weights: np.ndarray,
    features: np.ndarray,
    visible: np.ndarray,
    chosen: np.ndarray,
    sizes: Sizes,
    numbers: np.ndarray,
    labels: np.ndarray,
    starts: np.ndarray,
    states: np.ndarray,
    grad_outputs: np.ndarray,
    grad_weights: np.ndarray,
) -> None:
    """Add to `grad_weights`, (shards, networks, parameters). The shards take blocks in turn."""
    networks = len(weights)
    shards = len(grad_weights)
    for job in numba.prange(networks * shards):
        network = job % networks
        shard = job // networks
        for start in range(shard * BLOCK_ROWS, len(features), shards * BLOCK_ROWS):
            stop = start + BLOCK_ROWS
            x = _select_inputs(features[start:stop], visible[network], chosen[network])
            state = states[start // BLOCK_ROWS * networks + network]
            grad_block = grad_outputs[network, :, start:stop]
            gradient = grad_weights[shard, network]
            grad_first = _backpropagate(weights[network], x, sizes, state, grad_block, gradient)
            add_embedding_gradient(
                _after_layers(gradient, sizes),
                _after_layers(weights[network], sizes),
                x,
                numbers,
                labels[network],
                starts,
                grad_first,
            )


@serial
def _backpropagate(
    weights: np.ndarray,
    x: np.ndarray,
    sizes: Sizes,
    state: np.ndarray,
    grad_outputs: np.ndarray,
    grad_weights: np.ndarray,
) -> np.ndarray:
    """Add the gradient of one network's layers on one block of rows to `grad_weights`.

    Returns the (rows, hidden units) gradient by the first layer's pre-activations.
    """
    _, hidden, depth, outputs = sizes
    rows = len(x)
    grad_affine = np.empty((rows, outputs), np.float32)  # by the present layer's h W + b
    grad_h = np.zeros((rows, hidden), np.float32)  # it adds up along the residual connections
    transpose(grad_affine, grad_outputs)
    for index in range(depth, 0, -1):
        layer_input = state[_VALUES, index - 1, :rows]
        _add_layer_gradient(_layer(grad_weights, sizes, index), layer_input, grad_affine)
        transposed = np.empty((grad_affine.shape[1], hidden), np.float32)
        transpose(transposed, _layer(weights, sizes, index)[1:])
        add_product(grad_h, grad_affine, transposed)

        # Back through the activation of the layer before.
        grad_affine = np.empty_like(grad_h)
        flat_grad_affine = grad_affine.ravel()
        flat_slopes = state[_SLOPES, index - 1].ravel()
        flat_grad_h = grad_h.ravel()
        for i in range(len(flat_grad_affine)):
            flat_grad_affine[i] = flat_slopes[i] * flat_grad_h[i]
    _add_layer_gradient(_layer(grad_weights, sizes, 0), x, grad_affine)
    return grad_affine


@serial
def _add_layer_gradient(grad_layer: np.ndarray, x: np.ndarray, grad_affine: np.ndarray) -> None:
    """Add the gradients by b and W, from the gradient by x W + b."""
    for i in range(len(grad_affine)):
        for j in range(grad_affine.shape[1]):
            grad_layer[0, j] += grad_affine[i, j]
    add_product(grad_layer[1 : 1 + x.shape[1]], x.T, grad_affine)
