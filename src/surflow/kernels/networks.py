"""Many small residual networks, all run on one batch of rows.

Each network computes, with its own weights,

    h = silu(x W + b + embeddings(x))
    h = h + silu(h W + b)    for each further hidden layer
    output = h W + b

As separate PyTorch calls such networks are mostly overhead, so the kernel takes a block of rows
through all the layers while it is in the cache.

Shapes:
    sizes: the numbers of inputs, hidden units, hidden layers and outputs. Those of hidden units
        and of outputs are multiples of `TILE`.
    weights: (networks, parameters). A row holds, for each layer in turn, b and then W, flattened
        from (1 + the layer's inputs, its outputs). Then come the parameters of any `embeddings`.
    features: (rows, features).
    chosen: (networks, inputs): which features are each network's inputs. With a shape of
        (networks, 0), the inputs are simply the first features.
    visible: (networks,): each network sees only this many of its inputs, the first ones.
"""

import math
from contextlib import suppress

import torch
from torch import Tensor
from torch.nn.functional import silu

from . import compiled, embeddings
from .compiling import NoTimeToCompile, launch_in_time
from .dispatch import Gradients, Operation, Tensors, can_fuse_float64
from .embeddings import Embedded

Sizes = tuple[int, int, int, int]  # inputs, hidden units, hidden layers, outputs


def layer_shapes(sizes: Sizes) -> list[tuple[int, int]]:
    """The shape (1 + inputs, outputs) of each layer's bias and matrix, stacked."""
    inputs, hidden, depth, outputs = sizes
    residual_layers = [(1 + hidden, hidden)] * (depth - 1)
    return [(1 + inputs, hidden), *residual_layers, (1 + hidden, outputs)]


def run_networks(
    weights: Tensor,
    features: Tensor,
    visible: Tensor,
    chosen: Tensor,
    sizes: Sizes,
    embedded: Embedded | None = None,
) -> Tensor:
    """Every network's outputs for every row, of shape (networks, outputs, rows)."""
    if embedded is None:
        embedded = Embedded(visible[:0], visible.new_empty(len(visible), 0), visible.new_zeros(1))
    if can_fuse_float64(weights, features) and not chosen.shape[1]:
        with suppress(NoTimeToCompile):
            return _infer(weights, features, visible, sizes, embedded)
    # The kernel differentiates by the weights alone, which is all that training on data needs.
    function = _reference if features.requires_grad else _OPERATION
    return function(
        weights, features, visible=visible, chosen=chosen, sizes=sizes, embedded=embedded
    )[0]


def _reference(
    weights: Tensor,
    features: Tensor,
    *,
    visible: Tensor,
    chosen: Tensor,
    sizes: Sizes,
    embedded: Embedded,
) -> Tensors:
    inputs, hidden, _, _ = sizes
    shapes = layer_shapes(sizes)
    counts = [rows * columns for rows, columns in shapes]
    *pieces, of_embeddings = weights.split([*counts, weights.shape[1] - sum(counts)], 1)
    # Rows run along the last axis here, so a layer is (networks, outputs, 1 + inputs).
    layers = [piece.unflatten(1, shape).mT for piece, shape in zip(pieces, shapes, strict=True)]
    first, *residual_layers, last = layers

    x = features.T[chosen] if chosen.shape[1] else features[:, :inputs].T
    inputs = x.shape[-2]  # those that no network sees may be absent
    is_visible = torch.arange(inputs, device=weights.device) < visible[:, None, None]
    h = first[..., :1] + (first[..., 1 : 1 + inputs] * is_visible) @ x
    if of_embeddings.shape[1] and inputs:
        x = x.expand(len(weights), -1, -1)
        h = h + embeddings.reference(of_embeddings, x, visible, embedded, hidden)
    h = silu(h)
    for layer in residual_layers:
        h = h + silu(torch.baddbmm(layer[..., :1], layer[..., 1:], h))
    return (torch.baddbmm(last[..., :1], last[..., 1:], h),)


def _infer(
    weights: Tensor, features: Tensor, visible: Tensor, sizes: Sizes, embedded: Embedded
) -> Tensor:
    inputs, hidden, _, output_size = sizes
    x = features[:, :inputs].T
    of_embeddings = weights[:, sum(rows * columns for rows, columns in layer_shapes(sizes)) :]
    added = weights.new_empty(len(weights), hidden, 0)
    if of_embeddings.shape[1] and len(x):
        each = x.expand(len(weights), -1, -1)
        added = embeddings.reference(of_embeddings, each, visible, embedded, hidden)
    outputs = weights.new_empty(len(weights), output_size, len(features))
    launch_in_time(compiled.inference.infer, weights, x, visible, sizes, added, outputs)
    return outputs


# Launching the kernels


def _forward(
    weights: Tensor,
    features: Tensor,
    *,
    visible: Tensor,
    chosen: Tensor,
    sizes: Sizes,
    embedded: Embedded,
    for_backward: bool,
) -> Tensors:
    """The outputs and, `for_backward`, the state of each job."""
    _, hidden, depth, output_size = sizes
    networks = len(weights)
    rows = len(features)
    block_rows = compiled.networks.BLOCK_ROWS
    jobs = networks * math.ceil(rows / block_rows)
    outputs = weights.new_empty(networks, output_size, rows)
    states = weights.new_empty(jobs if for_backward else 0, 2, depth, block_rows, hidden)
    described = (weights, features, visible, chosen, sizes, *embedded)
    launch_in_time(compiled.networks.evaluate, *described, outputs, states)
    return outputs, states


def _backward(
    inputs: Tensors,
    outputs: Tensors,
    grad_results: Tensors,
    *,
    visible: Tensor,
    chosen: Tensor,
    sizes: Sizes,
    embedded: Embedded,
) -> Gradients:
    weights, features = inputs
    _, states = outputs
    (grad_outputs,) = grad_results
    # Two shards of the rows each add up a gradient of their own. Their number is fixed, so that
    # the result does not depend on the number of threads.
    shards = weights.new_zeros(2, *weights.shape)
    networks = (weights, features, visible, chosen, sizes, *embedded)
    launch_in_time(compiled.networks.differentiate, *networks, states, grad_outputs, shards)
    return shards[0].add_(shards[1]), None


_OPERATION = Operation(_reference, _forward, _backward)
