"""Fused CPU kernels, compiled by Numba.

Each operation is written twice. Its reference implementation, in plain PyTorch, specifies it and
runs on any device and dtype. Its kernel computes the same for float32 on the CPU, only faster.
To learn what an operation does, read the first and skip the second.

The operations:

    cells         the log mass that a mixture of logistics gives to an interval
    tails         the CDF of such mixtures, in float64
    networks      many small residual networks on one batch of rows, with their `embeddings`
    mixture       the Gaussianizing map of a mixture of logistics (kernels in `mixture_loops`)
    spline        the rational-quadratic spline (kernels in `spline_loops`)
    reflections   a product of Householder reflections
    stack         linear and Gaussianizing maps in turn (`stack_loops`, with `tabulation`)
    mixture_fit   EM for a mixture of logistics, which has a kernel only
    sweep         the sweep operator, which conditions Gaussians
    paths         a time series, drawn step by step (with `quantiles`)
    banded        solves and inverses of banded matrices, which have kernels only
    averages      moving averages, likewise

What they are built from:

    dispatch      the choice between kernel and reference, and the link to autograd
    inverse       implicit gradients for inverses
    threads       launching a kernel on Numba's threads
    lanes, simd   a vector type; the compiler's decorators, and exp and log for that type
    matmul        a product of small matrices

Numba renews a kernel's cached code only when the kernel's own file changes. After editing `lanes`,
`simd`, `matmul` or `quantiles`, delete this folder's `__pycache__`.
"""
