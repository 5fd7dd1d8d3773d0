"""float32 functions that LLVM can vectorise. A call to the C library would keep a loop scalar."""

import warnings
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from ..errors import SurflowWarning

f32 = np.float32  # Numba widens to float64 on meeting a bare literal, so every constant is wrapped
ZERO, HALF, ONE, TWO = f32(0), f32(0.5), f32(1), f32(2)
BLOCK = 256  # rows worked on at once: the scratch arrays of a block stay in the first two caches

# No flag here lets the compiler assume that infinity and NaN are absent, or reorder a sum.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract", "nsz"}, "nogil": True}
inline = numba.njit(forceinline=True, **_OPTIONS)
serial = numba.njit(**_OPTIONS)


def parallel(kernel: Callable[..., None]) -> Any:
    """Numba caches it beside the source, or if that is read-only, in the user's cache folder."""
    try:
        return numba.njit(parallel=True, cache=True, **_OPTIONS)(kernel)
    except RuntimeError:
        message = "No folder can hold the compiled kernels, so every run compiles them. Set NUMBA_CACHE_DIR to one."
        warnings.warn(message, SurflowWarning, stacklevel=1)
        return numba.njit(parallel=True, **_OPTIONS)(kernel)


def _bit_cast(source: Any, target: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(target))

    return intrinsic(lambda typing_context, value: (target(source), generate))


_bits = _bit_cast(numba.float32, numba.int32)
_from_bits = _bit_cast(numba.int32, numba.float32)


@inline
def larger(a: f32, b: f32) -> f32:
    """The maximum, or NaN if `a` is NaN."""
    return b if a < b else a


@inline
def smaller(a: f32, b: f32) -> f32:
    """The minimum, or NaN if `a` is NaN."""
    return b if a > b else a


_ROUNDER = f32(1.5 * 2**23)  # adding it leaves the nearest integer in the low bits
LOG2_E = f32(1.4426950408889634)


@inline
def _power_of_two(rounded: f32, r: f32) -> f32:
    """2^(n + r), from n + _ROUNDER and |r| <= 1/2. The polynomial is a least-squares fit, good to 1e-7."""
    q = r * r  # powers in pairs, since the chain of dependent operations sets the speed
    high = (f32(0.2402223786) + f32(0.05550893057) * r) + q * (f32(0.009671707225) + f32(0.00132186773) * r)
    return _from_bits(np.int32(_bits((ONE + f32(0.6931468558) * r) + q * high) + (_bits(rounded) << 23)))


@inline
def exp(x: f32) -> f32:
    """exp(x) for x < 88. It is 0 below -80, which keeps slow subnormal numbers out of later products."""
    rounded = x * LOG2_E + _ROUNDER
    return ZERO if x < f32(-80) else _power_of_two(rounded, x * LOG2_E - (rounded - _ROUNDER))


@inline
def half_power(x: f32) -> f32:
    """2^-x for x >= 0, but no less than 2^-90: the cheapest exponential, for the innermost loops."""
    x = smaller(x, f32(90))
    rounded = _ROUNDER - x
    return _power_of_two(rounded, (_ROUNDER - rounded) - x)


@inline
def one_minus_exp(x: f32) -> f32:
    """1 - exp(-x) for x >= 0, accurate near 0."""
    series = ONE - x * (HALF - x * (f32(1 / 6) - x * (f32(1 / 24) - x * (f32(1 / 120) - x * f32(1 / 720)))))
    return x * series if x < f32(0.25) else ONE - exp(-x)


@inline
def log(x: f32) -> f32:
    """log(x) for a positive normal number; NaN passes through."""
    exponent = np.int32(np.int32(_bits(x) - 0x3F3504F3) >> 23)  # leaves a mantissa in [√½, √2)
    mantissa = _from_bits(np.int32(_bits(x) - (exponent << 23)))
    s = (mantissa - ONE) / (mantissa + ONE)
    q = s * s
    series = TWO + q * (f32(2 / 3) + q * (f32(2 / 5) + q * (f32(2 / 7) + q * f32(2 / 9))))
    return s * series + f32(exponent) * f32(0.6931471805599453) if x == x else x


@numba.njit(**{**_OPTIONS, "fastmath": {"reassoc"}})
def total(values: np.ndarray) -> f32:
    """The sum, in whatever order is fastest."""
    result = ZERO
    for i in range(len(values)):
        result += values[i]
    return result
