"""Machine instructions that the kernels need and Numba lacks. Python cannot call these."""

import math
from collections.abc import Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

_INT32 = ir.IntType(32)


@intrinsic
def call_address(_: Any, function: Any, arguments: Any) -> Any:
    """Call the C function at an address, which takes a tuple's 64-bit integers and gives an int."""

    def emit(context: Any, builder: Any, _: Any, given: Any) -> Any:
        words = [builder.extract_value(given[1], at) for at in range(len(arguments))]
        kind = ir.FunctionType(_INT32, [word.type for word in words])
        return builder.call(builder.inttoptr(given[0], kind.as_pointer()), words)

    return types.int32(types.intp, types.UniTuple(types.int64, len(arguments))), emit


@intrinsic
def prefetch(_: Any, array: Any, row: Any) -> Any:
    """Start to bring a row of a contiguous array into the processor's cache. Any `row` is safe."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        fields = context.make_array(array)(context, builder, arguments[0])
        size = builder.extract_value(fields.strides, 0)
        data = builder.bitcast(fields.data, ir.IntType(8).as_pointer())
        first = builder.gep(data, [builder.mul(arguments[1], size)])
        kind = ir.FunctionType(ir.VoidType(), [first.type, *[_INT32] * 3])
        fetch = builder.module.declare_intrinsic("llvm.prefetch", [first.type], kind)
        # Both ends of the row, which is the whole of one that lies in two cache lines.
        for address in (first, builder.gep(first, [builder.sub(size, size.type(1))])):
            builder.call(fetch, [address, _INT32(0), _INT32(3), _INT32(1)])

    return types.void(array, types.intp), emit


@intrinsic
def best_score(_: Any, means: Any, priors: Any, visits: Any, reach: Any) -> Any:
    """The first argmax of `means + reach * priors / (visits + 1)`, in vector instructions.

    The arrays are float32 fields of a record. The result is an index even if a score is NaN.
    """
    (count,) = means.shape
    lanes = 1 << (count - 1).bit_length()
    exact, padded = (ir.VectorType(ir.FloatType(), size) for size in (count, lanes))

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def pick(vector: Any, indices: Iterable[int], beyond: float = 0) -> Any:
            order = ir.VectorType(_INT32, lanes)([*indices])
            return builder.shuffle_vector(vector, vector.type(float(beyond)), order)

        def load(place: int, padding: float) -> Any:
            data = context.make_array(signature.args[place])(
                context, builder, arguments[place]
            ).data
            vector = builder.load(builder.bitcast(data, exact.as_pointer()), align=4)
            return pick(vector, (min(lane, count) for lane in range(lanes)), padding)

        factor = pick(builder.insert_element(padded(None), arguments[3], _INT32(0)), [0] * lanes)
        bonus = builder.fdiv(
            builder.fmul(factor, load(1, 0)), builder.fadd(load(2, 0), padded(1.0))
        )
        top = scores = builder.fadd(load(0, -math.inf), bonus)
        for bit in range(lanes.bit_length() - 1):
            other = pick(top, (lane ^ 1 << bit for lane in range(lanes)))
            top = builder.select(builder.fcmp_ordered(">", top, other), top, other)
        best = builder.bitcast(builder.fcmp_ordered("==", scores, top), ir.IntType(lanes))
        first = builder.cttz(builder.or_(best, best.type(1 << count - 1)), ir.IntType(1)(1))
        resize = builder.trunc if lanes > 64 else builder.zext
        return resize(first, context.get_value_type(types.uintp))

    return types.uintp(means, priors, visits, types.float32), emit
