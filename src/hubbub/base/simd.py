"""Runs of float32 as values in Numba kernels, which LLVM keeps in SIMD registers on any CPU.

Numba's own loops keep a running sum of rows in memory, and check for overlap at every row.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

_intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = intrinsic(prefer_literal=True)


class _Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, count: int) -> None:
        super().__init__(f"lanes{count}")
        self.count = count


def _vector(lanes: _Lanes) -> Any:
    return ir.VectorType(ir.FloatType(), lanes.count)


@register_model(_Lanes)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: _Lanes) -> None:
        super().__init__(manager, lanes, _vector(lanes))


def _address(context: Any, builder: Any, signature: Any, values: Any, lanes: _Lanes) -> Any:
    """A pointer to ``matrix[row, column]``, which are the first three arguments."""
    kind, *index_kinds = signature.args[:3]
    matrix = context.make_array(kind)(context, builder, values[0])
    index = [context.cast(builder, values[1 + n], index_kinds[n], types.intp) for n in range(2)]
    pointer = cgutils.get_item_pointer(context, builder, kind, matrix, index)
    return builder.bitcast(pointer, _vector(lanes).as_pointer())


def _suits(matrix: Any) -> bool:
    return matrix.dtype == types.float32 and matrix.ndim == 2 and matrix.layout == "C"


@_intrinsic
def zeros(_: Any, count: Any) -> Any:
    lanes = _Lanes(count.literal_value)
    return lanes(count), lambda *_: ir.Constant(_vector(lanes), None)


@_intrinsic
def load(_: Any, matrix: Any, row: Any, column: Any, count: Any) -> Any:
    """``matrix[row, column : column + count]``."""
    lanes = _Lanes(count.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values, lanes), align=4)

    return (lanes(matrix, row, column, count), emit) if _suits(matrix) else None


@_intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[3], _address(context, builder, signature, values, lanes), align=4)
        return context.get_dummy_value()

    return (types.none(matrix, row, column, lanes), emit) if _suits(matrix) else None


@_intrinsic
def add_scaled(_: Any, total: Any, factor: Any, lanes: Any) -> Any:
    """``total + factor * lanes``."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        blank = ir.Constant(_vector(lanes), None)
        first = builder.insert_element(blank, values[1], ir.IntType(32)(0))
        everywhere = ir.Constant(ir.VectorType(ir.IntType(32), lanes.count), None)
        factors = builder.shuffle_vector(first, blank, everywhere)
        scaled = builder.fmul(factors, values[2], flags=["contract"])
        return builder.fadd(values[0], scaled, flags=["contract"])

    return lanes(total, types.float32, lanes), emit


@_intrinsic
def add(_: Any, left: Any, right: Any) -> Any:
    return left(left, left), lambda _, builder, __, values: builder.fadd(*values)


@_intrinsic
def multiply(_: Any, left: Any, right: Any) -> Any:
    return left(left, left), lambda _, builder, __, values: builder.fmul(*values)


@_intrinsic
def prefetch(_: Any, vector: Any, index: Any) -> Any:
    """Begin to bring ``vector[index]`` into the cache. The index may be out of bounds."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        data = context.make_array(vector)(context, builder, values[0]).data
        place = builder.gep(data, [context.cast(builder, values[1], index, types.intp)])
        byte, flag = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [byte, flag, flag, flag])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.bitcast(place, byte), flag(0), flag(3), flag(1)])
        return context.get_dummy_value()

    return types.none(vector, index), emit
