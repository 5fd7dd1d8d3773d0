"""The sweep operator on many small symmetric matrices, and their products with many vectors.

Sweeping a positive definite matrix A on the indices H, with K the others, gives

    ⎡ -A_HH⁻¹         A_HH⁻¹ A_HK             ⎤
    ⎣  A_KH A_HH⁻¹    A_KK - A_KH A_HH⁻¹ A_HK ⎦

which is all that conditioning a Gaussian needs. LAPACK spends most of its time on overhead at
these sizes, and needs H to have one size. Unlike the other kernels these are for float64, and have
no gradient.
"""

from contextlib import suppress

import torch
from torch import Tensor

from . import compiled
from .compiling import NoTimeToCompile, launch_in_time
from .constants import LEAST_PIVOT
from .dispatch import can_fuse


def sweep(matrices: Tensor, pivots: Tensor) -> tuple[Tensor, Tensor]:
    """Sweep each matrix on its own indices.

    Args:
        matrices: (sets, patterns, n, n), which may be an expanded view.
        pivots: (patterns, n), true at the indices H.

    Returns:
        The swept matrices, and (sets, patterns) log det A_HH.
    """
    if matrices.is_cpu and can_fuse():
        with suppress(NoTimeToCompile):
            swept = matrices.clone(memory_format=torch.contiguous_format)
            log_determinants = matrices.new_empty(matrices.shape[:2])
            launch_in_time(compiled.sweep.sweep, swept, pivots, log_determinants)
            return swept, log_determinants
    return _sweep_reference(matrices, pivots)


def multiply(matrices: Tensor, pattern: Tensor, vectors: Tensor) -> Tensor:
    """Multiply (sets, rows, n) vectors, each by the symmetric matrix of its set and its pattern.

    `matrices` is (sets, patterns, n, n), and `pattern` is (rows,).
    """
    if matrices.is_cpu and can_fuse():
        with suppress(NoTimeToCompile):
            products = vectors.new_empty(vectors.shape)
            launch_in_time(compiled.sweep.multiply, matrices, pattern, vectors, products)
            return products
    return (matrices[:, pattern] @ vectors[..., None])[..., 0]


def _sweep_reference(matrices: Tensor, pivots: Tensor) -> tuple[Tensor, Tensor]:
    log_determinants = matrices.new_zeros(matrices.shape[:2])
    for k, is_pivot in enumerate(pivots.T):
        row = matrices[..., k, :]
        pivot = row[..., k].clamp(min=LEAST_PIVOT)
        scaled = row / pivot[..., None]
        swept = matrices - row[..., None] * scaled[..., None, :]
        swept[..., k, :] = scaled
        swept[..., :, k] = scaled
        swept[..., k, k] = -1 / pivot
        matrices = torch.where(is_pivot[:, None, None], swept, matrices)
        log_determinants = log_determinants + pivot.log() * is_pivot
    return matrices, log_determinants
