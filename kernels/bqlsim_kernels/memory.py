"""`Rows`, a pointer into a frame, and the other raw pointers that kernels pass around.

`rows[i]` reads or writes `Lanes`, `rows[i, lane]` one number, and `rows + i` points further on.
Nothing is bounds-checked: the caller sizes the frame from the same layout.
"""

import operator
from typing import Any, TypeAlias

import numba
from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from bqlsim_kernels.compilation import inline, kernel
from bqlsim_kernels.layout import CLOCK, FAULT, FAULT_TIME, FAULTED, MACHINE, WIDTH
from bqlsim_kernels.simd import REALS, Mask, anywhere, broadcast, llvm_intrinsic, primitive, where

Rows: TypeAlias = Any
Pointer: TypeAlias = Any
Machine: TypeAlias = Any  # one record of layout.MACHINE
Record: TypeAlias = Any  # one record of layout.RECORD


class RowsType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("rows")


@register_model(RowsType)
class _RowsModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, rows: RowsType) -> None:
        super().__init__(manager, rows, ir.DoubleType().as_pointer())


ROWS, NUMBERS, INTEGERS = RowsType(), types.CPointer(types.float64), types.CPointer(types.int32)

SOLVER_SIGNATURE = types.void(ROWS, numba.from_dtype(MACHINE))
STAGE_SIGNATURE = types.void(ROWS, NUMBERS, ROWS)  # frame, the record's data, its normals
EQUATION_SIGNATURE = types.void(ROWS, ROWS, ROWS)  # frame, amounts, output


def _locate(context: Any, builder: Any, signature: Any, arguments: Any) -> tuple[Any, Any]:
    """The address that an index names, and the type that lies there."""
    index_type, index = signature.args[1], arguments[1]
    if isinstance(index_type, types.Integer):
        row = context.cast(builder, index, index_type, types.intp)
        return builder.gep(arguments[0], [builder.mul(row, row.type(WIDTH))]), REALS
    row, lane = builder.extract_value(index, 0), builder.extract_value(index, 1)
    offset = builder.add(builder.mul(row, row.type(WIDTH)), lane)
    return builder.gep(arguments[0], [offset]), types.float64


def _type_of_item(rows: Any, index: Any) -> Any:
    if rows != ROWS:
        return None
    return REALS if isinstance(index, types.Integer) else types.float64


def _get_item(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    address, item = _locate(context, builder, signature, arguments)
    pointer = builder.bitcast(address, context.get_value_type(item).as_pointer())
    return builder.load(pointer, align=8)


def _set_item(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    address, item = _locate(context, builder, signature, arguments)
    convert = broadcast if item == REALS else type(context).cast
    value = convert(context, builder, arguments[2], signature.args[2], item)
    # Unfenced, `x[i] = where(mask, new, x[i])` becomes a masked store, which AMD runs very slowly.
    value = llvm_intrinsic(builder, "arithmetic.fence", value) if item == REALS else value
    builder.store(value, builder.bitcast(address, value.type.as_pointer()), align=8)
    return context.get_dummy_value()


type_callable(operator.getitem)(lambda _: _type_of_item)
type_callable(operator.setitem)(
    lambda _: lambda rows, index, value: types.none if rows == ROWS else None
)
type_callable(operator.add)(lambda _: lambda rows, offset: ROWS if rows == ROWS else None)
for _index in (types.Integer, types.BaseTuple):
    lower_builtin(operator.getitem, RowsType, _index)(_get_item)
    lower_builtin(operator.setitem, RowsType, _index, types.Any)(_set_item)
lower_builtin(operator.add, RowsType, types.Integer)(lambda *emitting: _locate(*emitting)[0])


def _pointer_to(target: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(target))

    return primitive(lambda address: target)(emit)


rows_at, numbers_at, integers_at = _pointer_to(ROWS), _pointer_to(NUMBERS), _pointer_to(INTEGERS)


def _caller(typer: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, *passed = arguments
        function = ir.FunctionType(ir.VoidType(), [argument.type for argument in passed])
        builder.call(builder.inttoptr(address, function.as_pointer()), passed)
        return context.get_dummy_value()

    return primitive(typer)(emit)


# The model and its solver are reached through addresses, so the walk is compiled only once.
call_solver = _caller(lambda address, frame, machine: types.none)
call_model = _caller(lambda address, frame, inputs, rows: types.none)


@inline
def is_interrupted(machine: Machine) -> bool:
    return bool(integers_at(machine.interruption)[0])


@inline
def fail(frame: Rows, failed: Mask, fault: float) -> None:
    """Record the first fault of each failed lane. The walk reports it."""
    if anywhere(failed):
        _record_fault(frame, failed, fault)


@kernel
def _record_fault(frame: Rows, failed: Mask, fault: float) -> None:
    first = failed & (frame[FAULT] == 0)
    frame[FAULTED, 0] = 1.0
    frame[FAULT] = where(first, fault, frame[FAULT])
    frame[FAULT_TIME] = where(first, frame[CLOCK], frame[FAULT_TIME])
