"""Bit masks, and stream compaction: from a mask to a dense list of indices, and from a dense list back."""

from collections.abc import Iterator

from llvmlite import ir
from numba.core import cgutils, types

from .emitter import I32, Emitter, Vectors, VectorType, define_intrinsic
from .target import LANES, REGISTER_LANES

# For each byte value: the positions of its set bits, and the number of set bits below each position.
_BIT_POSITIONS = [([bit for bit in range(8) if byte >> bit & 1] + [0] * 8)[:8] for byte in range(256)]
_BIT_RANKS = [[(byte % 2**bit).bit_count() for bit in range(8)] for byte in range(256)]


@define_intrinsic(lambda mask: types.int64)
def pack_mask(emitter: Emitter, mask: Vectors) -> ir.Value:
    """The integer whose bit i is lane i of `mask`."""
    return emitter.builder.zext(emitter.builder.bitcast(mask[0], ir.IntType(LANES)), ir.IntType(64))


@define_intrinsic(lambda bits: VectorType(types.boolean))
def unpack_mask(emitter: Emitter, bits: ir.Value) -> Vectors:
    lane_bits = emitter.builder.trunc(bits, ir.IntType(LANES))
    return [emitter.builder.bitcast(lane_bits, emitter.get_vector_type(types.boolean))]


@define_intrinsic(lambda bits: types.int64)
def count_set_bits(emitter: Emitter, bits: ir.Value) -> ir.Value:
    return emitter.builder.ctpop(bits)


@define_intrinsic(lambda indices, length, first_index, bits: types.int64)
def append_indices(
    emitter: Emitter, indices: ir.Value, length: ir.Value, first_index: ir.Value, bits: ir.Value
) -> ir.Value:
    """Append `first_index + lane` to `indices[:length]` for each set bit, and return the new length.

    Up to 8 elements past the new length are overwritten.
    """
    builder = emitter.builder
    end = emitter.get_address(indices, length)
    lookups = _look_up_bytes(emitter, "bit_positions", _BIT_POSITIONS, end, bits)
    for byte_index, (positions, address) in enumerate(lookups):
        base = builder.add(builder.trunc(first_index, I32), I32(8 * byte_index))
        builder.store(builder.add(positions, emitter.broadcast_scalar(base, 8)), address, align=1)
    return builder.add(length, builder.ctpop(bits))


@define_intrinsic(lambda destination, length, vector, bits: types.int64)
def append_values(
    emitter: Emitter, destination: ir.Value, length: ir.Value, vector: Vectors, bits: ir.Value
) -> ir.Value:
    """Like `append_indices`, for the values in the lanes of `vector`."""
    end = emitter.get_address(destination, length)
    lookups = _look_up_bytes(emitter, "bit_positions", _BIT_POSITIONS, end, bits)
    for values, (positions, address) in zip(emitter.split_vector(vector[0], 8), lookups, strict=True):
        emitter.builder.store(_permute_lanes(emitter, values, positions), address, align=1)
    return emitter.builder.add(length, emitter.builder.ctpop(bits))


@define_intrinsic(lambda source, offset, bits: VectorType(types.int32))
def load_expanded(emitter: Emitter, source: ir.Value, offset: ir.Value, bits: ir.Value) -> Vectors:
    """Load consecutive values into the lanes whose bits are set. The other lanes are unspecified."""
    start = emitter.get_address(source, offset)
    halves = [
        _permute_lanes(emitter, emitter.builder.load(address, align=1), ranks)
        for ranks, address in _look_up_bytes(emitter, "bit_ranks", _BIT_RANKS, start, bits)
    ]
    return [emitter.concatenate_vectors(halves)]


def _permute_lanes(emitter: Emitter, values: ir.Value, indices: ir.Value) -> ir.Value:
    """`values[indices]` for 8 lanes, with indices that are known only at run time."""
    builder = emitter.builder
    if REGISTER_LANES > 4 and values.type.element in (I32, ir.FloatType()):
        words = builder.bitcast(values, indices.type)
        return builder.bitcast(
            emitter.call_function("llvm.x86.avx2.permd", words.type, words, indices), values.type
        )
    result = ir.Constant(values.type, None)
    for lane in map(I32, range(8)):
        value = builder.extract_element(values, builder.extract_element(indices, lane))
        result = builder.insert_element(result, value, lane)
    return result


def _look_up_bytes(
    emitter: Emitter, table_name: str, table: list[list[int]], address: ir.Value, bits: ir.Value
) -> Iterator[tuple[ir.Value, ir.Value]]:
    """For each byte of `bits`: its row of `table`, and `address` advanced by the set bits before it."""
    builder = emitter.builder
    if table_name not in builder.module.globals:
        table_bytes = bytearray(value for row in table for value in row)
        cgutils.global_constant(builder.module, table_name, cgutils.make_bytearray(table_bytes))
    row_type = ir.VectorType(ir.IntType(8), 8)
    rows = builder.bitcast(builder.module.globals[table_name], row_type.as_pointer())
    destination_type = ir.VectorType(address.type.pointee, 8)
    for shift in range(0, LANES, 8):
        byte = builder.and_(builder.lshr(bits, bits.type(shift)), bits.type(255))
        row = builder.zext(builder.load(builder.gep(rows, [byte]), align=1), ir.VectorType(I32, 8))
        yield row, builder.bitcast(address, destination_type.as_pointer())
        address = builder.gep(address, [builder.ctpop(byte)])
