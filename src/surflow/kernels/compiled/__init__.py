"""The kernels themselves. Each module has the name of the one above that launches it.

Importing Numba takes time, so a module is imported on first use, as in `compiled.cells.evaluate`.

What they are built from:

    lanes, simd   a vector type; the compiler's decorators, and exp and log for that type
    matmul        a product of small matrices

Numba renews a kernel's cached code only when the kernel's own file changes. After editing a file
that a kernel imports, delete `__pycache__` here and in the folder above.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
