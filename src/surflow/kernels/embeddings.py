"""Learnt embeddings of a network's inputs, which add to its first layer.

A number x becomes sin 2πfx and cos 2πfx for learnt frequencies f, from which a small network builds
steps and bumps in few updates. A label becomes a learnt vector. These values have a matrix of their
own, and their product with it is added to the first layer's x W + b.

A network's parameters for them are, in order:

    (frequencies,)                                            the frequencies
    (labels of all columns, VECTOR)                           the vectors
    (2 frequencies + VECTOR labelled columns, hidden units)   the matrix, with a sine's row
                                                              before its cosine's

References:
    Gorishniy et al. (2022), On Embeddings for Numerical Features in Tabular Deep Learning.
    <https://arxiv.org/abs/2203.05556>
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from .constants import LABEL_UNIT, VECTOR


class Embedded(NamedTuple):
    """Which inputs are embedded. An input that a network cannot see adds nothing to it.

    Attributes:
        numbers: (frequencies,) the input that each frequency multiplies, in rising order.
        labels: (networks, labelled columns) the input that holds each column's label.
        starts: (labelled columns + 1,) where each column's vectors start, and the last ones end.
    """

    numbers: Tensor
    labels: Tensor
    starts: Tensor


def embedding_shapes(frequencies: int, labels: list[int], hidden: int) -> list[tuple[int, ...]]:
    """The shapes of one network's parameters, given each labelled column's number of labels."""
    values = 2 * frequencies + VECTOR * len(labels)
    return [(frequencies,), (sum(labels), VECTOR), (values, hidden)]


def reference(
    weights: Tensor, x: Tensor, visible: Tensor, embedded: Embedded, hidden: int
) -> Tensor:
    """The (networks, hidden, rows) addition to the first layer, from (networks, inputs, rows)."""
    numbers, labels, starts = embedded
    matrix_size = (2 * len(numbers) + VECTOR * labels.shape[1]) * hidden
    sizes = [len(numbers), weights.shape[1] - len(numbers) - matrix_size, matrix_size]
    frequencies, vectors, matrix = weights.split(sizes, 1)

    phases = 2 * math.pi * frequencies[..., None] * x[:, numbers.clamp(max=x.shape[1] - 1)]
    waves = torch.stack([phases.sin(), phases.cos()], 2)
    waves = waves * (numbers < visible[:, None])[..., None, None]

    network = torch.arange(len(weights), device=x.device)[:, None]
    held = x[network, labels.clamp(max=x.shape[1] - 1)]  # (networks, columns, rows)
    positions = (held / LABEL_UNIT).long().clamp(min=0) + starts[:-1, None]
    positions = positions.minimum(starts[1:, None] - 1)
    looked_up = vectors.unflatten(1, (sizes[1] // VECTOR, VECTOR))[network[..., None], positions].mT
    looked_up = looked_up * (labels < visible[:, None])[..., None, None]

    values = torch.cat([waves.flatten(1, 2), looked_up.flatten(1, 2)], 1)
    return matrix.unflatten(1, (-1, hidden)).mT @ values
