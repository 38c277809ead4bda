"""A SIMD vector type for Numba kernels, for loops that the compiler cannot vectorise or keep in registers by itself.

A vector is a value with a fixed number of lanes. It supports `+ - * / & | << >>` and `< <= > >= ==`, with a scalar
operand broadcast to the vector's dtype. LLVM maps it to the registers of any CPU, so no instruction set is required.
These functions can be called only from kernels. They do not check bounds, and they assume that no value is NaN and
that the last axis of an array is contiguous.
"""

import operator
from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_jitable, register_model, type_callable

type Vector = Any
type _Definition = tuple[Any, Callable[..., Any]]  # A Numba signature and its code generator.

_INT32 = ir.IntType(32)
_FLOAT_FLAGS = ("nnan", "nsz", "contract")  # "contract" allows fused multiply-add.
_ARITHMETIC_INSTRUCTIONS = {  # For floats, and for integers.
    operator.add: ("fadd", "add"),
    operator.sub: ("fsub", "sub"),
    operator.mul: ("fmul", "mul"),
    operator.truediv: ("fdiv", None),
    operator.and_: (None, "and_"),
    operator.or_: (None, "or_"),
    operator.lshift: (None, "shl"),
    operator.rshift: (None, "ashr"),
}
_COMPARISON_SYMBOLS = {operator.lt: "<", operator.le: "<=", operator.gt: ">", operator.ge: ">=", operator.eq: "=="}


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, lane_count: int) -> None:
        self.dtype = dtype
        self.lane_count = lane_count
        super().__init__(f"Vector({dtype}, {lane_count})")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector_type: _VectorType) -> None:
        lane_type = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(lane_type, vector_type.lane_count))


def define_subroutine[Function: Callable[..., Any]](function: Function) -> Function:
    """As `compile_kernel`, for a function that only kernels call. It compiles sooner, and is inlined."""
    return cast(Function, register_jitable(forceinline=True, error_model="numpy", fastmath={"nnan", "nsz"})(function))


def _define_intrinsic(definition: Callable[..., _Definition]) -> Callable[..., Any]:
    function: Callable[..., Any] = intrinsic(prefer_literal=True)(definition)
    return function


@_define_intrinsic
def load_scalar(_: Any, array: Any, index: Any) -> _Definition:
    """Returns `array[index]` for a tuple `index`, without the cost of supporting negative indices."""
    return array.dtype(array, index), lambda context, builder, signature, args: builder.load(
        _get_pointer(context, builder, signature, args)
    )


@_define_intrinsic
def load_vector(_: Any, array: Any, index: Any, lane_count: Any) -> _Definition:
    """Returns `lane_count` (a constant) consecutive elements of `array`, starting at the tuple `index`."""
    result = _VectorType(array.dtype, lane_count.literal_value)

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _get_pointer(context, builder, signature, args)
        return builder.load(pointer, typ=context.get_value_type(result), align=1)

    return result(array, index, lane_count), generate_code


@_define_intrinsic
def load_partial_vector(_: Any, array: Any, index: Any, lane_count: Any, count: Any) -> _Definition:
    """As `load_vector`, but reads at most `count` elements. The other lanes are 0."""
    result = _VectorType(array.dtype, lane_count.literal_value)

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lane_indices = ir.VectorType(_INT32, result.lane_count)(list(range(result.lane_count)))
        counts = _broadcast_scalar(context, builder, args[3], count, _VectorType(types.int32, result.lane_count))
        zeros = context.get_value_type(result)(None)
        pointer = _get_pointer(context, builder, signature, args)
        operands = [pointer, _INT32(1), builder.icmp_signed("<", lane_indices, counts), zeros]
        return _call_llvm(builder, f"masked.load.{_get_suffix(result)}.p0", zeros.type, operands)

    return result(array, index, lane_count, count), generate_code


@_define_intrinsic
def load_column(_: Any, array: Any, index: Any, lane_count: Any) -> _Definition:
    """As `load_vector`, but reads along the first axis."""
    result = _VectorType(array.dtype, lane_count.literal_value)

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _get_pointer(context, builder, signature, args)
        stride = builder.extract_value(context.make_array(array)(context, builder, args[0]).strides, 0)
        vector = context.get_value_type(result)(None)
        for lane in range(result.lane_count):
            element = builder.load(cgutils.pointer_add(builder, pointer, builder.mul(stride, stride.type(lane))))
            vector = builder.insert_element(vector, element, _INT32(lane))
        return vector

    return result(array, index, lane_count), generate_code


@_define_intrinsic
def store_vector(_: Any, array: Any, index: Any, vector: Any) -> _Definition:
    """Writes `vector` to consecutive elements of `array`, of the same dtype, starting at the tuple `index`."""
    if array.dtype != vector.dtype:
        raise TypeError(f"vector must have the array's dtype {array.dtype}; received {vector.dtype}")

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = builder.bitcast(_get_pointer(context, builder, signature, args), args[2].type.as_pointer())
        builder.store(args[2], pointer, align=1)

    return types.void(array, index, vector), generate_code


@_define_intrinsic
def gather_vector(_: Any, array: Any, row: Any, indices: Any) -> _Definition:
    """Returns `array[row, indices]` for a C-contiguous `array` and a vector of `indices`."""
    result = _VectorType(array.dtype, indices.lane_count)

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        index = context.cast(builder, args[1], row, types.intp), context.get_constant(types.intp, 0)
        data = cgutils.get_item_pointer(
            context, builder, array, context.make_array(array)(context, builder, args[0]), index
        )
        vector = context.get_value_type(result)(None)
        for lane in map(_INT32, range(result.lane_count)):
            element = builder.load(builder.gep(data, [builder.extract_element(args[2], lane)]))
            vector = builder.insert_element(vector, element, lane)
        return vector

    return result(array, row, indices), generate_code


@_define_intrinsic
def fill_vector(_: Any, value: Any, lane_count: Any) -> _Definition:
    """Returns `lane_count` (a constant) copies of the scalar `value`."""
    result = _VectorType(types.unliteral(value), lane_count.literal_value)
    return result(value, lane_count), lambda context, builder, _, args: _broadcast_scalar(
        context, builder, args[0], value, result
    )


@_define_intrinsic
def convert_lanes(_: Any, vector: Any, dtype: Any) -> _Definition:
    """Converts each lane to `dtype`, as `ndarray.astype` does. Integers must be signed."""
    result = _VectorType(dtype.instance_type, vector.lane_count)
    is_wider = result.dtype.bitwidth > vector.dtype.bitwidth
    if _is_float(vector):
        instruction = ("fpext" if is_wider else "fptrunc") if _is_float(result) else "fptosi"
    else:
        instruction = "sitofp" if _is_float(result) else "sext" if is_wider else "trunc"
    return result(vector, dtype), lambda context, builder, _, args: getattr(builder, instruction)(
        args[0], context.get_value_type(result)
    )


@_define_intrinsic
def view_lanes(_: Any, vector: Any, dtype: Any) -> _Definition:
    """Reinterprets the bits of each lane as `dtype`, which has the same size."""
    result = _VectorType(dtype.instance_type, vector.lane_count)
    return result(vector, dtype), lambda context, builder, _, args: builder.bitcast(
        args[0], context.get_value_type(result)
    )


@_define_intrinsic
def select_lanes(_: Any, mask: Any, if_true: Any, if_false: Any) -> _Definition:
    """As `np.where`. One of `if_true` and `if_false` may be a scalar."""
    result = _find_vector_type(if_true, if_false)

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(args[0], *_broadcast_operands(context, builder, signature.args[1:], args[1:]))

    return result(mask, if_true, if_false), generate_code


@_define_intrinsic
def minimum(_: Any, a: Any, b: Any) -> _Definition:
    """As `np.minimum`. One operand may be a scalar."""
    return _define_extremum("<", a, b)


@_define_intrinsic
def maximum(_: Any, a: Any, b: Any) -> _Definition:
    """As `np.maximum`. One operand may be a scalar."""
    return _define_extremum(">", a, b)


@_define_intrinsic
def sqrt(_: Any, vector: Any) -> _Definition:
    """As `np.sqrt`."""
    return vector(vector), lambda _, builder, __, args: _call_llvm(
        builder, f"sqrt.{_get_suffix(vector)}", args[0].type, args
    )


@_define_intrinsic
def sum_lanes(_: Any, vector: Any) -> _Definition:
    """Returns the sum of the lanes of a float `vector`, in an unspecified order."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zero = args[0].type.element(-0.0)
        return _call_llvm(builder, f"vector.reduce.fadd.{_get_suffix(vector)}", zero.type, [zero, *args], ("reassoc",))

    return vector.dtype(vector), generate_code


@_define_intrinsic
def is_any_lane_set(_: Any, mask: Any) -> _Definition:
    """As `np.any`, for the result of a comparison."""
    bits = ir.IntType(mask.lane_count)
    return types.boolean(mask), lambda _, builder, __, args: builder.icmp_unsigned(
        "!=", builder.bitcast(args[0], bits), bits(0)
    )


def _is_float(vector_type: _VectorType) -> bool:
    return isinstance(vector_type.dtype, types.Float)


def _get_suffix(vector_type: _VectorType) -> str:
    """Returns the type's name in LLVM intrinsics, such as v8f32."""
    return f"v{vector_type.lane_count}{'f' if _is_float(vector_type) else 'i'}{vector_type.dtype.bitwidth}"


def _find_vector_type(*operand_types: Any) -> Any:
    """Returns the one vector type among `operand_types`, or None if they have none or several."""
    vector_types = {operand for operand in operand_types if isinstance(operand, _VectorType)}
    return vector_types.pop() if len(vector_types) == 1 else None


def _call_llvm(builder: Any, name: str, result_type: Any, operands: Any, flags: tuple[str, ...] = ()) -> Any:
    function_type = ir.FunctionType(result_type, [operand.type for operand in operands])
    function = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{name}")
    return builder.call(function, operands, fastmath=flags)


def _get_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Returns the address of `args[0][args[1]]`."""
    array_type, index_types = signature.args[:2]
    items = zip(cgutils.unpack_tuple(builder, args[1]), index_types, strict=True)
    index = [context.cast(builder, item, item_type, types.intp) for item, item_type in items]
    array = context.make_array(array_type)(context, builder, args[0])
    return cgutils.get_item_pointer(context, builder, array_type, array, index)


def _broadcast_scalar(context: Any, builder: Any, value: Any, value_type: Any, vector_type: _VectorType) -> Any:
    if isinstance(value_type, _VectorType):
        return value
    zeros = context.get_value_type(vector_type)(None)
    vector = builder.insert_element(zeros, context.cast(builder, value, value_type, vector_type.dtype), _INT32(0))
    return builder.shuffle_vector(vector, zeros, ir.VectorType(_INT32, vector_type.lane_count)(None))


def _broadcast_operands(context: Any, builder: Any, operand_types: Any, operands: Any) -> list[Any]:
    vector_type = _find_vector_type(*operand_types)
    return [
        _broadcast_scalar(context, builder, *pair, vector_type) for pair in zip(operands, operand_types, strict=True)
    ]


def _compare_lanes(builder: Any, symbol: str, vector_type: _VectorType, operands: list[Any]) -> Any:
    return (builder.fcmp_ordered if _is_float(vector_type) else builder.icmp_signed)(symbol, *operands)


def _define_extremum(symbol: str, a: Any, b: Any) -> _Definition:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        operands = _broadcast_operands(context, builder, signature.args, args)
        return builder.select(_compare_lanes(builder, symbol, signature.return_type, operands), *operands)

    return _find_vector_type(a, b)(a, b), generate_code


def _register_operator(function: Callable[[Any, Any], Any]) -> None:
    def infer_type(a: Any, b: Any) -> Any:
        vector_type = _find_vector_type(a, b)
        if vector_type is not None and function in _COMPARISON_SYMBOLS:
            return _VectorType(types.boolean, vector_type.lane_count)
        return vector_type

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector_type = _find_vector_type(*signature.args)
        operands = _broadcast_operands(context, builder, signature.args, args)
        if function in _COMPARISON_SYMBOLS:
            return _compare_lanes(builder, _COMPARISON_SYMBOLS[function], vector_type, operands)
        float_instruction, integer_instruction = _ARITHMETIC_INSTRUCTIONS[function]
        if _is_float(vector_type):
            return getattr(builder, str(float_instruction))(*operands, flags=_FLOAT_FLAGS)
        return getattr(builder, str(integer_instruction))(*operands)

    type_callable(function)(lambda _: infer_type)
    for operand_types in ((_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType)):
        lower_builtin(function, *operand_types)(generate_code)


for _function in (*_ARITHMETIC_INSTRUCTIONS, *_COMPARISON_SYMBOLS):
    _register_operator(_function)
