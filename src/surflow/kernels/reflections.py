"""A product of Householder reflections, which is an orthogonal matrix:

    Q = Hₖ ⋯ H₁,    Hᵢ = I - 2 vᵢ vᵢᵀ / vᵢᵀ vᵢ

As separate PyTorch calls on small matrices, the product and its gradient are mostly overhead.

Shapes:
    vectors: (products, reflections, size), with one v in each row.
    product: (products, size, size).

References:
    Joffrain et al. (2006), Accumulating Householder transformations, revisited.
    <https://doi.org/10.1145/1141885.1141886>
"""

import torch
from torch import Tensor

from . import compiled
from .compiling import launch_in_time
from .dispatch import Operation, Tensors


def product_of_reflections(vectors: Tensor) -> Tensor:
    """The matrices Q that reflect along their first vector, then the second, and so on."""
    return _OPERATION(vectors)[0]


def _reference(vectors: Tensor) -> Tensors:
    """Q = I - (T⁻¹ V)ᵀ V, where T is the upper triangle of V Vᵀ with its diagonal halved."""
    gram = vectors @ vectors.mT
    halved_diagonal = gram - gram.diagonal(dim1=1, dim2=2).diag_embed() / 2
    solved = torch.linalg.solve_triangular(halved_diagonal, vectors, upper=True)
    identity = torch.eye(vectors.shape[2], dtype=vectors.dtype, device=vectors.device)
    return (identity - solved.mT @ vectors,)


# Launching the kernels


def _forward(vectors: Tensor, *, for_backward: bool) -> Tensors:
    count, _, size = vectors.shape
    product = vectors.new_empty(count, size, size)
    launch_in_time(compiled.reflections.multiply, vectors, product)
    return (product,)


def _backward(inputs: Tensors, outputs: Tensors, grad_results: Tensors) -> Tensors:
    (vectors,) = inputs
    (product,) = outputs
    (grad_product,) = grad_results
    grad_vectors = vectors.new_zeros(vectors.shape)
    launch_in_time(compiled.reflections.differentiate, vectors, product, grad_product, grad_vectors)
    return (grad_vectors,)


_OPERATION = Operation(_reference, _forward, _backward)
