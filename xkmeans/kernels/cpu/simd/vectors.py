"""Vector arithmetic for kernels. The operators `+ - * & | < <= > >= == !=` also work lane by lane."""

import operator
from collections.abc import Callable, Iterable

from llvmlite import ir
from numba.core import types

from .emitter import I32, Emitter, Intrinsic, Operand, Vectors, VectorType, define_intrinsic, is_float
from .target import LANES, get_tile_rows

_ARITHMETIC_OPERATORS = ("add", "sub", "mul", "and_", "or_")
_COMPARISON_SYMBOLS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}


def _infer_common_type(*arg_types: types.Type) -> VectorType | None:
    """The type that the arguments broadcast to, or None if all of them are scalars."""
    vector_types = [arg_type for arg_type in arg_types if isinstance(arg_type, VectorType)]
    if not vector_types:
        return None
    return VectorType(vector_types[0].dtype, max(vector_type.count for vector_type in vector_types))


def _zip_operands(emitter: Emitter, *operands: Operand) -> Iterable[tuple[ir.Value, ...]]:
    common_type = _infer_common_type(*emitter.arg_types[-len(operands) :])
    assert common_type is not None
    return emitter.broadcast_operands(common_type, *operands)


def _define_arithmetic(name: str) -> None:
    @define_intrinsic(_infer_common_type, getattr(operator, name))
    def emit_arithmetic(emitter: Emitter, left: Operand, right: Operand) -> Vectors:
        pairs = list(_zip_operands(emitter, left, right))
        emit_instruction = getattr(emitter.builder, f"f{name}" if is_float(pairs[0][0]) else name)
        return [emit_instruction(*pair) for pair in pairs]


def _define_comparison(name: str) -> None:
    def infer_mask_type(*arg_types: types.Type) -> VectorType | None:
        return None if _infer_common_type(*arg_types) is None else VectorType(types.boolean)

    @define_intrinsic(infer_mask_type, getattr(operator, name))
    def emit_comparison(emitter: Emitter, left: Operand, right: Operand) -> Vectors:
        pairs = _zip_operands(emitter, left, right)
        return [emitter.compare_lanes(_COMPARISON_SYMBOLS[name], *pair) for pair in pairs]


for _name in _ARITHMETIC_OPERATORS:
    _define_arithmetic(_name)
for _name in _COMPARISON_SYMBOLS:
    _define_comparison(_name)


@define_intrinsic(lambda: types.none)
def prevent_unrolling(emitter: Emitter) -> None:
    """Keep LLVM from unrolling the enclosing loop, which would spill a tile's sums to the stack."""
    emitter.insert_barrier()


@define_intrinsic(lambda value, dtype: VectorType(dtype.dtype))
def fill_vector(emitter: Emitter, value: ir.Value, dtype: ir.Value) -> Vectors:
    scalar = emitter.cast_scalar(value, emitter.arg_types[0], emitter.return_type.dtype)
    return [emitter.broadcast_scalar(scalar)]


@define_intrinsic(lambda vector: VectorType(vector.dtype, get_tile_rows(vector.dtype.bitwidth)))
def fill_tile(emitter: Emitter, vector: Vectors) -> Vectors:
    """A copy of `vector` for each row of a tile."""
    return vector * emitter.return_type.count


@define_intrinsic(lambda: VectorType(types.int32))
def get_lane_indices(emitter: Emitter) -> Vectors:
    return [ir.Constant(emitter.get_vector_type(types.int32), list(range(LANES)))]


@define_intrinsic(_infer_common_type)
def minimum(emitter: Emitter, left: Operand, right: Operand) -> Vectors:
    """Where either operand is NaN, this and `maximum` return `right`."""
    return [emitter.select_minimum(*pair) for pair in _zip_operands(emitter, left, right)]


@define_intrinsic(_infer_common_type)
def maximum(emitter: Emitter, left: Operand, right: Operand) -> Vectors:
    return [emitter.select_maximum(*pair) for pair in _zip_operands(emitter, left, right)]


@define_intrinsic(lambda mask, if_true, if_false: _infer_common_type(if_true, if_false))
def where(emitter: Emitter, mask: Vectors, if_true: Operand, if_false: Operand) -> Vectors:
    return [emitter.builder.select(mask[0], *pair) for pair in _zip_operands(emitter, if_true, if_false)]


@define_intrinsic(_infer_common_type)
def divide(emitter: Emitter, left: Operand, right: Operand) -> Vectors:
    return [emitter.builder.fdiv(*pair) for pair in _zip_operands(emitter, left, right)]


@define_intrinsic(_infer_common_type)
def multiply_add(emitter: Emitter, left: Operand, right: Operand, addend: Operand) -> Vectors:
    rows = _zip_operands(emitter, left, right, addend)
    return [emitter.call_elementwise("fmuladd", *operands) for operands in rows]


# The next two finish one row of a tile before they start another. With separate tile-wide operators, LLVM
# keeps every difference in a register at once, and spills the sums.


@define_intrinsic(_infer_common_type)
def accumulate_squared_difference(emitter: Emitter, sums: Vectors, left: Vectors, right: Vectors) -> Vectors:
    results = []
    for row_sums, *operands in _zip_operands(emitter, sums, left, right):
        differences = emitter.builder.fsub(*operands)
        results.append(emitter.call_elementwise("fmuladd", differences, differences, row_sums))
    return results


@define_intrinsic(_infer_common_type)
def accumulate_absolute_difference(emitter: Emitter, sums: Vectors, left: Vectors, right: Vectors) -> Vectors:
    return [
        emitter.builder.fadd(row_sums, emitter.call_elementwise("fabs", emitter.builder.fsub(*operands)))
        for row_sums, *operands in _zip_operands(emitter, sums, left, right)
    ]


def _define_elementwise(llvm_name: str) -> Intrinsic:
    @define_intrinsic(lambda vectors: vectors)
    def emit_elementwise(emitter: Emitter, vectors: Vectors) -> Vectors:
        return [emitter.call_elementwise(llvm_name, vector) for vector in vectors]

    return emit_elementwise


# Elementwise functions have NumPy's names.
absolute = _define_elementwise("fabs")
sqrt = _define_elementwise("sqrt")
rint = _define_elementwise("rint")


@define_intrinsic(lambda vectors, dtype: VectorType(dtype.dtype, vectors.count))
def convert_vector(emitter: Emitter, vectors: Vectors, dtype: ir.Value) -> Vectors:
    """Convert the values to `dtype`. Integers can only be narrowed, or converted to floats."""
    source_dtype = emitter.arg_types[0].dtype
    result_dtype = emitter.return_type.dtype
    if source_dtype == result_dtype:
        return vectors
    if isinstance(result_dtype, types.Integer):
        instruction = "fptosi" if isinstance(source_dtype, types.Float) else "trunc"
    elif isinstance(source_dtype, types.Integer):
        instruction = "uitofp" if source_dtype in types.unsigned_domain else "sitofp"
    else:
        instruction = "fpext" if source_dtype.bitwidth < result_dtype.bitwidth else "fptrunc"
    emit_instruction = getattr(emitter.builder, instruction)
    return [emit_instruction(vector, emitter.get_vector_type(result_dtype)) for vector in vectors]


@define_intrinsic(lambda vectors, dtype: VectorType(dtype.dtype, vectors.count))
def bitcast_vector(emitter: Emitter, vectors: Vectors, dtype: ir.Value) -> Vectors:
    result_type = emitter.get_vector_type(emitter.return_type.dtype)
    return [emitter.builder.bitcast(vector, result_type) for vector in vectors]


def _define_reduction(combine: Callable[[Emitter, ir.Value, ir.Value], ir.Value]) -> Intrinsic:
    """An intrinsic that combines all lanes of all vectors into a scalar, in a fixed order."""

    @define_intrinsic(lambda vectors: vectors.dtype)
    def emit_reduction(emitter: Emitter, vectors: Vectors) -> ir.Value:
        values = emitter.concatenate_vectors(vectors)
        while values.type.count > 1:
            values = combine(emitter, *emitter.split_vector(values, values.type.count // 2))
        return emitter.builder.extract_element(values, I32(0))

    return emit_reduction


reduce_sum = _define_reduction(Emitter.add_lanes)
reduce_max = _define_reduction(Emitter.select_maximum)
reduce_min = _define_reduction(Emitter.select_minimum)


@define_intrinsic(lambda tile: VectorType(tile.dtype))
def sum_tile_rows(emitter: Emitter, tile: Vectors) -> Vectors:
    """The sum of a tile's vectors, lane by lane."""
    while len(tile) > 1:
        tile = [emitter.add_lanes(*pair) for pair in zip(tile[::2], tile[1::2], strict=True)]
    return tile


@define_intrinsic(lambda best, second_best: types.UniTuple(VectorType(best.dtype), 2))
def reduce_two_smallest(emitter: Emitter, best: Vectors, second_best: Vectors) -> list[ir.Value]:
    """From tiles of each lane's two smallest values, two vectors whose lane i holds row i's two smallest."""
    width = LANES  # lanes per row; each round halves it, and packs two vectors into one
    while width > 1:
        low_lanes = [lane for lane in range(2 * LANES) if lane % width < width // 2]
        high_lanes = [lane + width // 2 for lane in low_lanes]
        merged_best = []
        merged_second_best = []
        for row in range(0, len(best), 2):
            low_best = emitter.shuffle_lanes(low_lanes, *best[row : row + 2])
            high_best = emitter.shuffle_lanes(high_lanes, *best[row : row + 2])
            low_second = emitter.shuffle_lanes(low_lanes, *second_best[row : row + 2])
            high_second = emitter.shuffle_lanes(high_lanes, *second_best[row : row + 2])
            merged_best.append(emitter.select_minimum(low_best, high_best))
            larger_best = emitter.select_maximum(low_best, high_best)
            smaller_second = emitter.select_minimum(low_second, high_second)
            merged_second_best.append(emitter.select_minimum(larger_best, smaller_second))
        best = merged_best
        second_best = merged_second_best
        width //= 2
    empty = ir.Constant(ir.ArrayType(best[0].type, 1), None)
    return [emitter.builder.insert_value(empty, vectors[0], 0) for vectors in (best, second_best)]
