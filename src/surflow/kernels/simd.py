"""float32 functions that LLVM can vectorise. A call to the C library would keep a loop scalar."""

from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

f32 = np.float32  # Numba widens to float64 on meeting a bare literal, so every constant is wrapped
ZERO, HALF, ONE, TWO = f32(0), f32(0.5), f32(1), f32(2)
BLOCK = 256  # rows worked on at once: the scratch arrays of a block stay in the first two caches

# No flag here lets the compiler assume that infinity and NaN are absent, or reorder a sum.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract", "nsz"}, "nogil": True}
inline = numba.njit(forceinline=True, **_OPTIONS)
serial = numba.njit(**_OPTIONS)
parallel = numba.njit(parallel=True, cache=True, **_OPTIONS)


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


@inline
def _exp_series(r: f32) -> f32:
    """(exp(r) - 1) / r for |r| <= log(2) / 2."""
    tail = f32(1 / 24) + r * (f32(1 / 120) + r * (f32(1 / 720) + r * f32(1 / 5040)))
    return ONE + r * (HALF + r * (f32(1 / 6) + r * tail))


@inline
def exp(x: f32) -> f32:
    """exp(x) for x < 88. It is 0 below -80, which keeps slow subnormal numbers out of later products."""
    rounder = f32(1.5 * 2**23)  # adding it leaves the nearest integer in the low bits
    shifted = x * f32(1.4426950408889634) + rounder
    n = shifted - rounder
    r = x - n * f32(0.693359375) + n * f32(2.12194440e-4)  # log 2 in two parts, the first exact
    power = _from_bits(np.int32((_bits(shifted) + 127) << 23))
    return ZERO if x < f32(-80) else (ONE + r * _exp_series(r)) * power


@inline
def one_minus_exp(x: f32) -> f32:
    """1 - exp(-x) for x >= 0, accurate near 0."""
    return x * _exp_series(-x) if x < f32(0.34) else ONE - exp(-x)


@inline
def log(x: f32) -> f32:
    """log(x) for a positive normal number; NaN passes through."""
    exponent = np.int32(np.int32(_bits(x) - 0x3F3504F3) >> 23)  # leaves a mantissa in [√½, √2)
    mantissa = _from_bits(np.int32(_bits(x) - (exponent << 23)))
    s = (mantissa - ONE) / (mantissa + ONE)
    q = s * s
    series = TWO + q * (f32(2 / 3) + q * (f32(2 / 5) + q * (f32(2 / 7) + q * f32(2 / 9))))
    return s * series + f32(exponent) * f32(0.6931471805599453) if x == x else x
