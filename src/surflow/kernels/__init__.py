"""Fused CPU kernels, compiled by Numba.

Each operation is written twice. Its reference implementation, in plain PyTorch, specifies it and
runs on any device and dtype. Its kernel computes the same for float32 on the CPU, only faster.
To learn what an operation does, read the first and skip the second.

The operations. Their kernels are in `compiled`, which imports Numba when one is first launched.

    cells         the log mass that a mixture of logistics gives to an interval
    tails         the CDF of such mixtures, in float64
    networks      many small residual networks on one batch of rows, with their `embeddings`
    mixture       the Gaussianizing map of a mixture of logistics
    spline        the rational-quadratic spline
    reflections   a product of Householder reflections
    stack         linear and Gaussianizing maps in turn, with the `tabulation` of the latter
    mixture_fit   EM for a mixture of logistics, which has a kernel only
    sweep         the sweep operator, which conditions Gaussians

Series and maps always need Numba, so these hold their kernels themselves:

    paths         a time series, drawn step by step
    banded        solves and inverses of banded matrices
    averages      moving averages
    kriging       a cell from its nearest known cells

What runs them:

    dispatch      the choice between kernel and reference, and the link to autograd
    compiling     no compiling where a time limit is near
    inverse       implicit gradients for inverses
    threads       launching a kernel on Numba's threads
"""
