"""A SIMD vector type for Numba: `LANES` float32 values that are worked on at once.

In compiled code a `Lanes` value has the operators of a number, applied lane by lane, and a plain
number beside it is broadcast. A comparison gives a mask, for `where` and `any_of`. This loop sets
y to max(2x, 0):

    for start in range(0, len(x), LANES):
        store(y, (start,), maximum(2 * load(x, (start,)), 0))

Left to itself, LLVM vectorises a loop one register at a time, and the processor then waits on each
long chain of dependent operations. `Lanes` fill four registers, so four chains overlap.

Numba's extension interface asks two things of each function: its result's type, and a "lowering"
that emits its LLVM instructions. Here most lowerings are made from an emitter, a function of an
instruction builder and of operands that are all vectors.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numba
from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 64 if binding.get_host_cpu_features().get("avx512f") else 32

# LLVM's types for a vector of each kind.
FLOATS = ir.VectorType(ir.FloatType(), LANES)
INTEGERS = ir.VectorType(ir.IntType(32), LANES)
BITS = ir.VectorType(ir.IntType(1), LANES)

Lanes = Any  # for annotations: such values exist only in compiled code
Emitter = Callable[..., ir.Value]
Lowering = Callable[[BaseContext, ir.IRBuilder, Signature, Sequence[ir.Value]], ir.Value | None]


class _Vector(types.Type):
    """Numba's type for a vector, of which there are the two below."""


_LANES = _Vector("lanes")
_MASK = _Vector("mask")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    """Tells Numba which LLVM type holds a vector."""

    def __init__(self, manager: DataModelManager, kind: _Vector) -> None:
        super().__init__(manager, kind, FLOATS if kind == _LANES else BITS)


def broadcast(builder: ir.IRBuilder, scalar: ir.Value, count: int = LANES) -> ir.Value:
    """Emit a vector that holds `scalar` in each of `count` lanes."""
    zeros = ir.VectorType(scalar.type, count)(None)
    in_first_lane = builder.insert_element(zeros, scalar, ir.IntType(32)(0))
    source_lanes = ir.VectorType(ir.IntType(32), count)(None)  # lane 0 for all
    return builder.shuffle_vector(in_first_lane, in_first_lane, source_lanes)


def _lowering(emit: Emitter) -> Lowering:
    """The lowering that broadcasts any scalar operands and then calls `emit`."""

    def lower(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        operands = []
        for kind, value in zip(signature.args, args, strict=True):
            if not isinstance(kind, _Vector):
                element = numba.boolean if isinstance(kind, types.Boolean) else numba.float32
                value = broadcast(builder, context.cast(builder, value, kind, element))
            operands.append(value)
        return emit(builder, *operands)

    return lower


def _llvm_function(name: str, result: ir.Type = FLOATS, flags: tuple[str, ...] = ()) -> Emitter:
    """The emitter of a call to one of LLVM's own functions of vectors, such as "sqrt"."""

    def emit(builder: ir.IRBuilder, *operands: ir.Value) -> ir.Value:
        kind = ir.FunctionType(result, [operand.type for operand in operands])
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32")
        return builder.call(function, operands, fastmath=flags)

    return emit


# Python's operators


def _overload_unary(function: object, emit: Emitter, result: _Vector = _LANES) -> None:
    """Give a built-in function of one operand a meaning for vectors."""

    def result_type(a: types.Type) -> _Vector | None:
        return result if isinstance(a, _Vector) else None

    type_callable(function)(lambda context: result_type)
    lower_builtin(function, _Vector)(_lowering(emit))


def _overload_binary(function: object, emit: Emitter, result: _Vector = _LANES) -> None:
    """Give a built-in function of two operands a meaning wherever either is a vector."""

    def result_type(a: types.Type, b: types.Type) -> _Vector | None:
        return result if isinstance(a, _Vector) or isinstance(b, _Vector) else None

    type_callable(function)(lambda context: result_type)
    lower_builtin(function, _Vector, _Vector)(_lowering(emit))
    for scalar in (types.Number, types.Boolean):
        lower_builtin(function, _Vector, scalar)(_lowering(emit))
        lower_builtin(function, scalar, _Vector)(_lowering(emit))


def _arithmetic(instruction: Emitter) -> Emitter:
    # "contract" allows fused multiply-adds. No flag lets the compiler assume that infinity and NaN
    # are absent, or reorder a sum.
    return lambda builder, a, b: instruction(builder, a, b, flags=["contract"])


def _comparison(symbol: str) -> Emitter:
    # An ordered comparison is false where either side is NaN.
    return lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)


_overload_binary(operator.add, _arithmetic(ir.IRBuilder.fadd))
_overload_binary(operator.iadd, _arithmetic(ir.IRBuilder.fadd))
_overload_binary(operator.sub, _arithmetic(ir.IRBuilder.fsub))
_overload_binary(operator.isub, _arithmetic(ir.IRBuilder.fsub))
_overload_binary(operator.mul, _arithmetic(ir.IRBuilder.fmul))
_overload_binary(operator.imul, _arithmetic(ir.IRBuilder.fmul))
_overload_binary(operator.truediv, _arithmetic(ir.IRBuilder.fdiv))
_overload_binary(operator.itruediv, _arithmetic(ir.IRBuilder.fdiv))
_overload_unary(operator.neg, ir.IRBuilder.fneg)
_overload_unary(abs, _llvm_function("fabs"))

_overload_binary(operator.lt, _comparison("<"), _MASK)
_overload_binary(operator.le, _comparison("<="), _MASK)
_overload_binary(operator.gt, _comparison(">"), _MASK)
_overload_binary(operator.ge, _comparison(">="), _MASK)
_overload_binary(operator.eq, _comparison("=="), _MASK)
_overload_binary(operator.and_, ir.IRBuilder.and_, _MASK)
_overload_binary(operator.or_, ir.IRBuilder.or_, _MASK)
_overload_unary(operator.invert, ir.IRBuilder.not_, _MASK)


# Functions of vectors. Each is written as its emitter, and called without the builder.


def unary(emit: Emitter, result: types.Type = _LANES) -> Callable[..., Lanes]:
    """Turn an emitter into a function of one vector that compiled code can call."""
    return intrinsic(lambda typing, a: (result(a), _lowering(emit)))


def binary(emit: Emitter) -> Callable[..., Lanes]:
    """Turn an emitter into a function of two vectors that compiled code can call."""
    return intrinsic(lambda typing, a, b: (_LANES(a, b), _lowering(emit)))


@unary
def fill(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    """A number in every lane. The lowering has broadcast it already."""
    return value


@binary
def maximum(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    """The larger of a and b in each lane. It is NaN just where a is."""
    return builder.select(builder.fcmp_ordered("<", a, b), b, a)


@binary
def minimum(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    """The smaller of a and b in each lane. It is NaN just where a is."""
    return builder.select(builder.fcmp_ordered(">", a, b), b, a)


@intrinsic
def where(
    typing: Context, mask: types.Type, a: types.Type, b: types.Type
) -> tuple[Signature, Lowering]:
    """a in the lanes where the mask holds, and b in the others."""
    return _LANES(mask, a, b), _lowering(ir.IRBuilder.select)


def _emit_any(builder: ir.IRBuilder, mask: ir.Value) -> ir.Value:
    return cgutils.is_not_null(builder, builder.bitcast(mask, ir.IntType(LANES)))


def _emit_sum(builder: ir.IRBuilder, values: ir.Value) -> ir.Value:
    add_up = _llvm_function("vector.reduce.fadd", ir.FloatType(), flags=("reassoc",))
    return add_up(builder, ir.FloatType()(0), values)


sqrt = unary(_llvm_function("sqrt"))
any_of = unary(_emit_any, numba.boolean)  # whether a mask holds in some lane
sum_lanes = unary(_emit_sum, numba.float32)


# Memory


@intrinsic
def load(typing: Context, array: types.Array, index: types.Type) -> tuple[Signature, Lowering]:
    """The values from the tuple `index` on along the last axis, and zeros beyond its end.

    That axis must be contiguous. An index that leaves it out is for the arrays of `simd.scratch`,
    whose last axis holds just the lanes.
    """
    return _LANES(array, index), _lower_load


@intrinsic
def store(
    typing: Context, array: types.Array, index: types.Type, values: types.Type
) -> tuple[Signature, Lowering]:
    """Write values where `load` would read them. Nothing is written beyond the last axis's end."""
    return numba.void(array, index, _LANES), _lower_store


def _locate(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
) -> tuple[ir.Value, ir.Value | None]:
    """Emit the address of `array[index]`, and the number of values from there to the row's end.

    That number is None for a scratch array, where a whole vector always fits.
    """
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, args[0])
    index = [
        context.cast(builder, value, kind, numba.intp)
        for value, kind in zip(cgutils.unpack_tuple(builder, args[1]), index_type, strict=True)
    ]
    is_scratch = len(index) < array_type.ndim
    if is_scratch:
        index.append(cgutils.intp_t(0))
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, index)
    pointer = builder.bitcast(pointer, FLOATS.as_pointer())
    if is_scratch:
        return pointer, None
    row_length = builder.extract_value(array.shape, array_type.ndim - 1)
    return pointer, builder.sub(row_length, index[-1])


def _lower_load(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
) -> ir.Value:
    pointer, remaining = _locate(context, builder, signature, args)
    if remaining is None:
        return builder.load(pointer, align=4)
    result = cgutils.alloca_once(builder, FLOATS)
    buffer = cgutils.alloca_once(builder, FLOATS)
    fits = builder.icmp_signed(">=", remaining, cgutils.intp_t(LANES))
    with builder.if_else(fits, likely=True) as (whole_vector, end_of_row):
        with whole_vector:
            builder.store(builder.load(pointer, align=4), result)
        with end_of_row:
            builder.store(FLOATS(None), buffer)
            cgutils.raw_memcpy(builder, buffer, pointer, remaining, itemsize=4)
            builder.store(builder.load(buffer), result)
    return builder.load(result)


def _lower_store(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
) -> None:
    pointer, remaining = _locate(context, builder, signature, args)
    values = args[2]
    if remaining is None:
        builder.store(values, pointer, align=4)
        return
    buffer = cgutils.alloca_once(builder, FLOATS)
    fits = builder.icmp_signed(">=", remaining, cgutils.intp_t(LANES))
    with builder.if_else(fits, likely=True) as (whole_vector, end_of_row):
        with whole_vector:
            builder.store(values, pointer, align=4)
        with end_of_row:
            builder.store(values, buffer)
            cgutils.raw_memcpy(builder, pointer, buffer, remaining, itemsize=4)


@intrinsic
def gather(typing: Context, array: types.Array, index: types.Type) -> tuple[Signature, Lowering]:
    """`array[index + j]` for j = 0 to 3, as four vectors. Each lane has its own whole index.

    The array is contiguous, with one axis. Loading each lane's four values at once and transposing
    them is several times as fast as the processor's own gather instruction.
    """
    return numba.types.UniTuple(_LANES, 4)(array, _LANES), _lower_gather


def _lower_gather(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
) -> ir.Value:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    indices = builder.fptosi(args[1], INTEGERS)

    def shuffle(a: ir.Value, b: ir.Value, order: Sequence[int]) -> ir.Value:
        return builder.shuffle_vector(a, b, ir.VectorType(ir.IntType(32), len(order))(list(order)))

    def load_four(lane: int) -> ir.Value:
        index = builder.extract_element(indices, ir.IntType(32)(lane))
        pointer = builder.gep(data, [builder.zext(index, cgutils.intp_t)])
        four = ir.VectorType(ir.FloatType(), 4)
        return builder.load(builder.bitcast(pointer, four.as_pointer()), align=4)

    def load_lanes(lanes: range) -> ir.Value:
        """These lanes' values, end to end."""
        if len(lanes) == 1:
            return load_four(lanes[0])
        half = len(lanes) // 2
        return shuffle(load_lanes(lanes[:half]), load_lanes(lanes[half:]), range(4 * len(lanes)))

    def interleave(a: ir.Value, b: ir.Value, pattern: Sequence[int]) -> ir.Value:
        """Shuffle each group of four alike, as one instruction does. From LANES on, it takes b."""
        return shuffle(a, b, [group + j for group in range(0, LANES, 4) for j in pattern])

    # The usual transpose of a 4 × 4 matrix, in every group of four lanes at once.
    rows = [load_lanes(range(lane, LANES, 4)) for lane in range(4)]
    columns = []
    for j in (0, 2):
        pairs = (j, LANES + j, j + 1, LANES + j + 1)
        upper = interleave(rows[0], rows[1], pairs)
        lower = interleave(rows[2], rows[3], pairs)
        columns.append(interleave(upper, lower, (0, 1, LANES, LANES + 1)))
        columns.append(interleave(upper, lower, (2, 3, LANES + 2, LANES + 3)))
    return context.make_tuple(builder, signature.return_type, columns)
