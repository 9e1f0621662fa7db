"""Vector loads and stores. A source or destination is a contiguous array or a pointer; offsets are flat."""

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types

from .emitter import I32, Emitter, Vectors, VectorType, define_intrinsic, get_type_suffix
from .target import CACHE_LINE_BYTES, LANES, TILE_ROWS, get_tile_rows

# Numba has no 16-bit floats, so such arrays are viewed as records, which load as float32.
FLOAT16_BITS = np.dtype([("float16_bits", np.uint16)])
BFLOAT16_BITS = np.dtype([("bfloat16_bits", np.uint16)])
STACK_BUFFER_LENGTH = 2048  # usable values; two more vectors absorb stores that run past the end


@define_intrinsic(lambda source, offset: types.CPointer(source.dtype))
def offset_pointer(emitter: Emitter, source: ir.Value, offset: ir.Value) -> ir.Value:
    return emitter.get_address(source, offset)


@define_intrinsic(lambda pointer, dtype: types.CPointer(dtype.dtype))
def cast_pointer(emitter: Emitter, pointer: ir.Value, dtype: ir.Value) -> ir.Value:
    return emitter.builder.bitcast(pointer, emitter.context.get_value_type(emitter.return_type))


@define_intrinsic(lambda dtype: types.CPointer(dtype.dtype))
def allocate_stack_buffer(emitter: Emitter, dtype: ir.Value) -> ir.Value:
    """A buffer of `STACK_BUFFER_LENGTH` values, zeroed on entry to the calling function."""
    builder = emitter.builder
    element_type = emitter.context.get_value_type(emitter.return_type.dtype)
    length = STACK_BUFFER_LENGTH + 2 * LANES
    # `cgutils.alloca_once` zeroes with an aggregate store, which LLVM takes 0.2 s to split and rejoin.
    with builder.goto_entry_block():
        buffer = builder.alloca(element_type, size=I32(length))
        buffer.align = CACHE_LINE_BYTES
        cgutils.memset(
            builder, buffer, cgutils.intp_t(length * emitter.context.get_abi_sizeof(element_type)), 0
        )
    return buffer


@define_intrinsic(lambda source, offset: types.none)
def prefetch_line(emitter: Emitter, source: ir.Value, offset: ir.Value) -> None:
    _emit_prefetch(emitter, emitter.get_address(source, offset))


@define_intrinsic(lambda row_pointers, column: types.none)
def prefetch_rows(emitter: Emitter, row_pointers: ir.Value, column: ir.Value) -> None:
    for pointer in cgutils.unpack_tuple(emitter.builder, row_pointers):
        _emit_prefetch(emitter, emitter.builder.gep(pointer, [column]))


def _emit_prefetch(emitter: Emitter, address: ir.Value) -> None:
    address = emitter.builder.bitcast(address, ir.IntType(8).as_pointer())
    # The flags are: for reading, into every cache level, as data.
    emitter.call_function("llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(3), I32(1))


@define_intrinsic(lambda source, offset: source.dtype)
def load_element(emitter: Emitter, source: ir.Value, offset: ir.Value) -> ir.Value:
    """`source.flat[offset]`, without the check for a negative index."""
    return emitter.builder.load(emitter.get_address(source, offset))


def _get_loaded_dtype(source: types.Array | types.CPointer) -> types.Type:
    return types.float32 if isinstance(source.dtype, types.Record) else source.dtype


def _get_stored_type(emitter: Emitter) -> ir.Type:
    dtype = emitter.arg_types[0].dtype
    return ir.IntType(16) if isinstance(dtype, types.Record) else emitter.context.get_value_type(dtype)


def _decode_values(emitter: Emitter, values: ir.Value) -> ir.Value:
    """Convert 16-bit floats to float32, without the instructions that some CPUs lack. Other types pass."""
    dtype = emitter.arg_types[0].dtype
    if not isinstance(dtype, types.Record):
        return values
    builder = emitter.builder

    def make_constant(value: int) -> ir.Value:
        return emitter.broadcast_scalar(I32(value))

    bits = builder.sext(values, emitter.get_vector_type(types.int32))
    if "bfloat16_bits" in dtype.fields:  # the high half of a float32
        return builder.bitcast(builder.shl(bits, make_constant(16)), emitter.get_vector_type(types.float32))
    # Move the exponent and the mantissa to their float32 positions, and clear the copies of the sign.
    bits = builder.and_(builder.shl(bits, make_constant(13)), make_constant(-0x70002000))
    exponent_mask = make_constant(0x0F800000)
    is_non_finite = builder.icmp_unsigned("==", builder.and_(bits, exponent_mask), exponent_mask)
    bits = builder.select(is_non_finite, builder.or_(bits, make_constant(0x7F800000)), bits)
    floats = builder.bitcast(bits, emitter.get_vector_type(types.float32))
    return builder.fmul(floats, emitter.broadcast_scalar(ir.FloatType()(2.0**112)))  # rebias the exponent


@define_intrinsic(lambda source, offset: types.float64)
def load_float64(emitter: Emitter, source: ir.Value, offset: ir.Value) -> ir.Value:
    """One element of any stored type."""
    value = emitter.builder.load(emitter.get_address(source, offset, _get_stored_type(emitter)), align=1)
    value = emitter.builder.extract_element(_decode_values(emitter, emitter.broadcast_scalar(value)), I32(0))
    return emitter.cast_scalar(value, _get_loaded_dtype(emitter.arg_types[0]), types.float64)


@define_intrinsic(lambda source, offset: VectorType(_get_loaded_dtype(source)))
def load_vector(emitter: Emitter, source: ir.Value, offset: ir.Value) -> Vectors:
    address = emitter.get_address(source, offset, ir.VectorType(_get_stored_type(emitter), LANES))
    return [_decode_values(emitter, emitter.builder.load(address, align=1))]


@define_intrinsic(lambda source, offset: VectorType(source.dtype, get_tile_rows(source.dtype.bitwidth)))
def load_tile(emitter: Emitter, source: ir.Value, offset: ir.Value) -> Vectors:
    """The tile that `store_vector` wrote."""
    builder = emitter.builder
    address = emitter.get_address(source, offset, emitter.get_vector_type(emitter.return_type.dtype))
    return [
        builder.load(builder.gep(address, [I32(row)]), align=1) for row in range(emitter.return_type.count)
    ]


@define_intrinsic(lambda source, offset, end: VectorType(_get_loaded_dtype(source)))
def load_masked(emitter: Emitter, source: ir.Value, offset: ir.Value, end: ir.Value) -> Vectors:
    """Like `load_vector`, but elements from index `end` on are not read, and their lanes are zero."""
    builder = emitter.builder
    vector_type = ir.VectorType(_get_stored_type(emitter), LANES)
    address = emitter.get_address(source, offset, vector_type)
    result = cgutils.alloca_once(builder, vector_type)
    is_full, mask = _compute_tail_mask(emitter, offset, end)
    with builder.if_else(is_full) as (full_branch, partial_branch):
        with full_branch:
            builder.store(builder.load(address, align=1), result)
        with partial_branch:
            name = f"llvm.masked.load.{get_type_suffix(vector_type)}.p0"
            zeros = ir.Constant(vector_type, None)
            builder.store(emitter.call_function(name, vector_type, address, I32(1), mask, zeros), result)
    return [_decode_values(emitter, builder.load(result))]


@define_intrinsic(lambda destination, offset, vectors: types.none)
def store_vector(emitter: Emitter, destination: ir.Value, offset: ir.Value, vectors: Vectors) -> None:
    """Write a vector, or a tile's vectors consecutively."""
    # LLVM would turn a load, a selection and a store into a masked store, which is microcoded on AMD CPUs.
    emitter.insert_barrier()
    address = emitter.get_address(destination, offset, vectors[0].type)
    for row, values in enumerate(vectors):
        emitter.builder.store(values, emitter.builder.gep(address, [I32(row)]), align=1)


@define_intrinsic(lambda destination, offset, end, vectors: types.none)
def store_masked(
    emitter: Emitter, destination: ir.Value, offset: ir.Value, end: ir.Value, vectors: Vectors
) -> None:
    """Write one vector, leaving the elements from index `end` on unchanged."""
    (values,) = vectors
    address = emitter.get_address(destination, offset, values.type)
    is_full, mask = _compute_tail_mask(emitter, offset, end)
    with emitter.builder.if_else(is_full) as (full_branch, partial_branch):
        with full_branch:
            emitter.builder.store(values, address, align=1)
        with partial_branch:
            name = f"llvm.masked.store.{get_type_suffix(values.type)}.p0"
            emitter.call_function(name, ir.VoidType(), values, address, I32(1), mask)


@define_intrinsic(lambda destination, offset, stride, *vectors: types.none)
def store_transposed(
    emitter: Emitter, destination: ir.Value, offset: ir.Value, stride: ir.Value, *vectors: Vectors
) -> None:
    """Write lane i of four vectors consecutively, at `offset + i * stride`."""
    builder = emitter.builder
    first, second, third, fourth = (vector for (vector,) in vectors)
    address = emitter.get_address(destination, offset)
    for lane in range(4):
        # Both rounds stay within runs of four lanes, where one instruction does each shuffle.
        runs = range(0, LANES, 4)
        pair_lanes = [run + (lane & 2) + index for run in runs for index in (0, LANES, 1, LANES + 1)]
        low_pairs = emitter.shuffle_lanes(pair_lanes, first, second)
        high_pairs = emitter.shuffle_lanes(pair_lanes, third, fourth)
        column_lanes = [run + 2 * (lane & 1) + index for run in runs for index in (0, 1, LANES, LANES + 1)]
        columns = emitter.split_vector(emitter.shuffle_lanes(column_lanes, low_pairs, high_pairs), 4)
        for run, column in zip(runs, columns, strict=True):
            target = builder.gep(address, [builder.mul(stride, stride.type(run + lane))])
            builder.store(column, builder.bitcast(target, column.type.as_pointer()), align=1)


def _compute_tail_mask(emitter: Emitter, offset: ir.Value, end: ir.Value) -> tuple[ir.Value, ir.Value]:
    """Whether a whole vector at `offset` ends before `end`, and the mask of the lanes that do."""
    builder = emitter.builder
    remaining = builder.sub(end, offset)
    is_full = builder.icmp_signed(">=", remaining, remaining.type(LANES))
    lanes = ir.Constant(emitter.get_vector_type(types.int32), list(range(LANES)))
    return is_full, builder.icmp_signed("<", lanes, emitter.broadcast_scalar(builder.trunc(remaining, I32)))


@define_intrinsic(lambda source, stride, indices: types.UniTuple(types.CPointer(source.dtype), TILE_ROWS))
def get_row_pointers(emitter: Emitter, source: ir.Value, stride: ir.Value, indices: ir.Value) -> Vectors:
    """Pointers to the rows `indices[:TILE_ROWS]` of `source`, whose rows are `stride` elements apart."""
    builder = emitter.builder
    pointers = []
    for tile_row in range(TILE_ROWS):
        row = builder.sext(builder.load(builder.gep(indices, [I32(tile_row)])), stride.type)
        pointers.append(emitter.get_address(source, builder.mul(row, stride)))
    return pointers


def _infer_tile_type(row_pointers: types.UniTuple, column: types.Integer) -> VectorType:
    dtype = row_pointers.dtype.dtype
    return VectorType(dtype, get_tile_rows(dtype.bitwidth))


@define_intrinsic(_infer_tile_type)
def broadcast_rows(emitter: Emitter, row_pointers: ir.Value, column: ir.Value) -> Vectors:
    """A tile in which each row's vector repeats that row's element `column`."""
    builder = emitter.builder
    pointers = cgutils.unpack_tuple(builder, row_pointers)[: emitter.return_type.count]
    return [emitter.broadcast_scalar(builder.load(builder.gep(pointer, [column]))) for pointer in pointers]


@define_intrinsic(lambda source, offset: VectorType(source.dtype, TILE_ROWS))
def broadcast_elements(emitter: Emitter, source: ir.Value, offset: ir.Value) -> Vectors:
    """A tile in which vector i repeats `source[offset + i]`."""
    builder = emitter.builder
    address = emitter.get_address(source, offset)
    return [emitter.broadcast_scalar(builder.load(builder.gep(address, [I32(i)]))) for i in range(TILE_ROWS)]
