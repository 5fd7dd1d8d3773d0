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

import numba
import numpy as np
import torch
from torch import Tensor

from .dispatch import Operation, Tensors
from .lanes import LANES, Lanes, fill, load, store, sum_lanes
from .simd import inline, parallel, scratch, serial
from .threads import launch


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


# The kernels. They apply one reflection after another to `LANES` columns of a matrix at a time.


def _forward(vectors: Tensor, *, for_backward: bool) -> Tensors:
    count, _, size = vectors.shape
    product = vectors.new_empty(count, size, size)
    launch(_multiply_each, vectors, product)
    return (product,)


def _backward(inputs: Tensors, outputs: Tensors, grad_results: Tensors) -> Tensors:
    (vectors,) = inputs
    (product,) = outputs
    (grad_product,) = grad_results
    grad_vectors = vectors.new_zeros(vectors.shape)
    launch(_differentiate_each, vectors, product, grad_product, grad_vectors)
    return (grad_vectors,)


_OPERATION = Operation(_reference, _forward, _backward)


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
def _multiply_each(vectors: np.ndarray, product: np.ndarray) -> None:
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
def _differentiate_each(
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
