"""What every kernel is written with: decorators that compile it, scratch memory, exp and log.

A kernel is called from Python, returns nothing, and writes into arrays that it is given. It is
decorated by `parallel` if it loops over `numba.prange`, and otherwise by `one_thread`. The
functions that it calls are `serial`, or `inline` if they belong in an innermost loop.

The elementary functions work on `Lanes`, the float32 vectors of `kernels.lanes`. The last one,
`exp_float64`, works on a number.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numba
import numpy as np
from llvmlite import ir
from numba.core import event
from numba.extending import register_jitable

from surflow.common.errors import SurflowWarning
from surflow.kernels.constants import (
    LOG2_E,
    LOG_2,
)

from .lanes import FLOATS, INTEGERS, LANES, Lanes, binary, maximum, minimum, unary, where

# Division by zero gives infinity or NaN. The compiler may fuse a product with a sum, and may
# ignore the sign of a zero.
_OPTIONS = {"error_model": "numpy", "fastmath": {"contract", "nsz"}}

inline = register_jitable(forceinline=True, **_OPTIONS)
serial = register_jitable(**_OPTIONS)

Kernel = Callable[..., None]


def parallel(function: Kernel) -> Kernel:
    """Compile a kernel whose `numba.prange` loop is shared among threads."""
    return _compile(function, parallel=True)


def one_thread(function: Kernel) -> Kernel:
    """Compile a kernel that runs on the calling thread."""
    return _compile(function, parallel=False)


def _compile(function: Kernel, parallel: bool) -> Kernel:
    """Compile on first use, and cache the code beside the source or in the user's cache folder."""
    try:
        return numba.njit(parallel=parallel, nogil=True, cache=True, **_OPTIONS)(function)
    except RuntimeError:
        message = (
            "No folder can hold the compiled kernels, so every run compiles them. "
            "Set NUMBA_CACHE_DIR to one."
        )
        warnings.warn(message, SurflowWarning, stacklevel=1)
        return numba.njit(parallel=parallel, nogil=True, **_OPTIONS)(function)


_ERROR: ContextVar[type[Exception] | None] = ContextVar("in place of compiling", default=None)


class _BeforeCompiling(event.Listener):
    """Numba calls this when it has found a function neither in memory nor in its cache."""

    def on_start(self, _: event.Event) -> None:
        error = _ERROR.get()
        if error:
            raise error

    def on_end(self, _: event.Event) -> None:
        pass


event.register("numba:compile", _BeforeCompiling())


@contextmanager
def raising_in_place_of_compiling(error: type[Exception]) -> Iterator[None]:
    token = _ERROR.set(error)
    try:
        yield
    finally:
        _ERROR.reset(token)


@inline
def count_blocks(rows: int, block_size: int) -> int:
    """The number of blocks that hold so many rows, of which the last may be short."""
    return (rows + block_size - 1) // block_size


@serial
def scratch(tables: int, vectors: int) -> np.ndarray:
    """Zeros of shape (tables, vectors, LANES), to `load` and `store` by their first two indices.

    They start on a cache line of 64 bytes, which Numba's own arrays need not.
    """
    size = tables * vectors * LANES
    padded = np.zeros(size + 16, np.float32)
    bytes_to_next_line = -np.intp(padded.ctypes.data) % 64
    start = bytes_to_next_line // 4
    return padded[start : start + size].reshape(tables, vectors, LANES)


@inline
def clamp(x: Lanes, low: float, high: float) -> Lanes:
    """x limited to [low, high]. NaN passes through."""
    return minimum(maximum(x, low), high)


# A float32 has 23 bits below its exponent. Adding this number to it therefore rounds it to an
# integer, and leaves that integer in the low bits.
ROUNDER = 1.5 * 2**23


@binary
def _times_power_of_two(builder: ir.IRBuilder, x: ir.Value, rounded: ir.Value) -> ir.Value:
    """x 2ⁿ, from x and `rounded` = n + ROUNDER, by adding n to the bits of x's exponent."""
    shifted = builder.shl(builder.bitcast(rounded, INTEGERS), INTEGERS(23))
    return builder.bitcast(builder.add(builder.bitcast(x, INTEGERS), shifted), FLOATS)


@unary
def _nearest_exponent(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """The n for which x / 2ⁿ lies in [√½, √2)."""
    root_half = INTEGERS(0x3F3504F3)  # the bits of √½
    above_root_half = builder.sub(builder.bitcast(x, INTEGERS), root_half)
    return builder.sitofp(builder.ashr(above_root_half, INTEGERS(23)), FLOATS)


@inline
def _unclamped_half_power(x: Lanes) -> Lanes:
    """2^-x for |x| < 126, as 2^r 2^n with n the integer nearest to -x."""
    rounded = ROUNDER - x
    r = (ROUNDER - rounded) - x
    # Horner's rule for a least-squares fit to 2^r, good to 1e-7.
    series = 0.05550893057 + r * (0.009671707225 + r * 0.00132186773)
    series = 1 + r * (0.6931468558 + r * (0.2402223786 + r * series))
    return _times_power_of_two(series, rounded)


@inline
def half_power(x: Lanes) -> Lanes:
    """2^-x, kept between 2^-90 and 2^90: the cheapest exponential, for the innermost loops."""
    return _unclamped_half_power(clamp(x, -90, 90))


@inline
def exp(x: Lanes) -> Lanes:
    """exp(x) for x < 87. It is 0 below -80, to keep slow subnormal numbers out of products."""
    return where(x < -80, 0, _unclamped_half_power(x * -LOG2_E))


@inline
def one_minus_exp(x: Lanes) -> Lanes:
    """1 - exp(-x) for x ≥ 0. Near 0, where the subtraction would cancel, it is Taylor's series."""
    series = 1 - x * (1 / 2 - x * (1 / 6 - x * (1 / 24 - x * (1 / 120 - x * (1 / 720)))))
    return where(x < 0.25, x * series, 1 - exp(-x))


@inline
def log(x: Lanes) -> Lanes:
    """log(x) for a positive number that is not subnormal. NaN passes through."""
    exponent = _nearest_exponent(x)
    mantissa = _times_power_of_two(x, ROUNDER - exponent)
    # log(mantissa) = 2 artanh(s), by Taylor's series.
    s = (mantissa - 1) / (mantissa + 1)
    q = s * s
    is_number = x == x
    log_mantissa = s * (2 + q * (2 / 3 + q * (2 / 5 + q * (2 / 7 + q * (2 / 9)))))
    return where(is_number, log_mantissa + exponent * LOG_2, x)


@inline
def exp_float64(x: float) -> float:
    """exp(x) for x < 709, and 0 below -708. Unlike the library's, it lets a loop be vectorised."""
    rounded = x * LOG2_E + 1.5 * 2.0**52  # leaves the nearest integer n in the low bits
    n = rounded - 1.5 * 2.0**52
    r = (x - n * 0.6931471803691238) - n * 1.9082149292705877e-10  # log 2 in two parts
    # Taylor's series, as its even and odd halves.
    q = r * r
    even = 1 / 720 + q * (1 / 40320 + q * (1 / 3628800 + q * (1 / 479001600)))
    even = 1 + q * (1 / 2 + q * (1 / 24 + q * even))
    odd = 1 / 5040 + q * (1 / 362880 + q * (1 / 39916800 + q * (1 / 6227020800)))
    odd = 1 + q * (1 / 6 + q * (1 / 120 + q * odd))
    power_of_two = np.int64((np.float64(rounded).view(np.int64) + 1023) << 52).view(np.float64)
    return 0.0 if x < -708 else (even + r * odd) * power_of_two
