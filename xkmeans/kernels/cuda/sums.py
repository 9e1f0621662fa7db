"""Sums by label with the same bits on every run.

Each term is split into the integer *limbs* of a fixed-point number. Integer sums are the same in any order,
and a row that leaves a cluster subtracts exactly what it added. The rows are sorted into buckets first, so a
program sums a *segment* of one bucket in registers, and adds only that sum atomically.

A cluster's accumulator holds `limb_count` runs of d integers for Σ w·x, and then `scalar_limb_count` pairs
for Σ w and Σ w‖x‖².
"""

import triton
import triton.language as tl

from .buckets import unpack_entries
from .tiles import get_data_index, load_points, locate_tile

# Adding 1.5 × 2^52 rounds a float64 to an integer, which is then the difference of the two bit patterns.
# That is several times faster than a conversion.
_ROUNDING_OFFSET = tl.constexpr(1.5 * 2.0**52)
_ROUNDING_OFFSET_BITS = tl.constexpr(0x4338 << 48)
MAX_LIMB_BITS = 50  # for which that holds
_MIN_ENTRIES_PER_PROGRAM = tl.constexpr(32)  # with fewer, the atomic additions outweigh the sums
_SCALAR_LIMBS_PER_PASS = tl.constexpr(2)


@triton.jit
def _make_power_of_two(exponent: tl.tensor) -> tl.tensor:
    return ((exponent + 1023) << 52).to(tl.float64, bitcast=True)


@triton.jit
def _split_limb(terms: tl.tensor, limb_bits: tl.tensor) -> tl.tuple:
    """The nearest integers, and the remainders in units of the next limb."""
    offset = tl.full((), _ROUNDING_OFFSET, tl.float64)
    rounded = terms + offset
    limbs = rounded.to(tl.int64, bitcast=True) - _ROUNDING_OFFSET_BITS
    return limbs, (terms - (rounded - offset)) * _make_power_of_two(limb_bits)


@triton.jit
def _add_segment(
    sum_ptrs: tl.tensor,
    entries_ptr: tl.tensor,
    entry_count: tl.tensor,
    data_ptr: tl.tensor,
    scales_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    columns: tl.tensor,
    d: tl.tensor,
    factors: tl.tensor,
    limb_count: tl.tensor,
    limb_bits: tl.tensor,
    IS_SCALAR: tl.constexpr,
    LIMBS_PER_PASS: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> None:
    """Add some `columns` of a segment's weighted rows. With `IS_SCALAR`, a row is the pair (1, ‖x‖²)."""
    for first_limb in range(0, limb_count.to(tl.int32), LIMBS_PER_PASS):
        sums = (tl.full((BLOCK_N, columns.shape[0]), 0, tl.int64),) * LIMBS_PER_PASS
        for first_entry in range(0, entry_count, BLOCK_N):
            positions = first_entry + tl.arange(0, BLOCK_N)
            mask = positions < entry_count
            _, rows, is_leaving = unpack_entries(tl.load(entries_ptr + positions, mask=mask, other=0))
            weights = tl.where(is_leaving, -1.0, 1.0).to(tl.float64)
            if weights_ptr is not None:
                weights *= tl.load(weights_ptr + rows, mask=mask, other=0)
            if IS_SCALAR:
                norms = tl.load(data_ptr + rows, mask=mask, other=0)
                points = tl.where(columns[None, :] == 0, mask.to(tl.float64)[:, None], norms[:, None])
            else:
                points = load_points(data_ptr, scales_ptr, rows, mask, columns, d)
            terms = points * (weights[:, None] * factors)
            for _limb in range(first_limb):
                terms = _split_limb(terms, limb_bits)[1]
            new_sums = ()  # type: tuple
            for index in tl.static_range(LIMBS_PER_PASS):
                limbs, terms = _split_limb(terms, limb_bits)
                new_sums = new_sums + (sums[index] + limbs,)  # noqa: RUF005 (Triton cannot unpack tuples)
            sums = new_sums
        for index in tl.static_range(LIMBS_PER_PASS):
            if first_limb + index < limb_count:
                totals = tl.sum(sums[index], 0)
                limb_ptrs = sum_ptrs + (first_limb + index) * d
                tl.atomic_add(limb_ptrs, totals, mask=(totals != 0) & (columns < d), sem="relaxed")


@triton.jit
def add_rows_kernel(
    data_ptr: tl.tensor,
    scales_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    squared_norms_ptr: tl.tensor,
    entries_ptr: tl.tensor,
    bucket_ends_ptr: tl.tensor,
    accumulators_ptr: tl.tensor,
    data_batch_size: tl.tensor,
    weights_batch_size: tl.tensor,
    n: tl.tensor,
    d: tl.tensor,
    k: tl.tensor,
    copy_count: tl.tensor,
    bucket_count: tl.tensor,
    range_count: tl.tensor,
    cluster_stride: tl.tensor,
    limb_count: tl.tensor,
    scalar_limb_count: tl.tensor,
    limb_bits: tl.tensor,
    point_shift: tl.tensor,
    weight_shift: tl.tensor,
    norm_shift: tl.tensor,
    LIMBS_PER_PASS: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    """Add one range of the entries, for one tile of columns. The last tile stands for the two scalars."""
    tile_count = (d.to(tl.int32) + (BLOCK_D - 1)) // BLOCK_D + 1
    total_count = tl.load(bucket_ends_ptr + bucket_count - 1)  # known only on the device
    range_size = tl.maximum(total_count // range_count + 1, _MIN_ENTRIES_PER_PROGRAM)
    start = tl.program_id(0) // tile_count * range_size
    stop = tl.minimum(start + range_size, total_count)
    column_tile = tl.program_id(0) % tile_count
    while start < stop:
        bucket, _, _ = unpack_entries(tl.load(entries_ptr + start))
        entry_count = (tl.minimum(tl.load(bucket_ends_ptr + bucket), stop) - start).to(tl.int32)
        batch_index = bucket // (copy_count * k).to(tl.int32)
        cluster_ptr = accumulators_ptr + (batch_index * k + bucket % k.to(tl.int32)) * cluster_stride
        first_row = get_data_index(batch_index, data_batch_size) * n
        first_weight = get_data_index(batch_index, weights_batch_size) * n
        if column_tile < tile_count - 1:
            columns = column_tile * BLOCK_D + tl.arange(0, BLOCK_D)
            _add_segment(
                cluster_ptr + columns,
                entries_ptr + start,
                entry_count,
                data_ptr + first_row * d,
                None if scales_ptr is None else scales_ptr + first_row,
                None if weights_ptr is None else weights_ptr + first_weight,
                columns,
                d,
                _make_power_of_two(point_shift),
                limb_count,
                limb_bits,
                IS_SCALAR=False,
                LIMBS_PER_PASS=LIMBS_PER_PASS,
                BLOCK_N=BLOCK_N,
            )
        else:
            pair = tl.arange(0, 2)
            _add_segment(
                cluster_ptr + limb_count * d + pair,
                entries_ptr + start,
                entry_count,
                squared_norms_ptr + first_row,
                None,
                None if weights_ptr is None else weights_ptr + first_weight,
                pair,
                2,
                _make_power_of_two(tl.where(pair == 0, weight_shift, norm_shift))[None, :],
                scalar_limb_count,
                limb_bits,
                IS_SCALAR=True,
                LIMBS_PER_PASS=_SCALAR_LIMBS_PER_PASS,
                BLOCK_N=32,
            )
        start += entry_count


@triton.jit
def read_statistics_kernel(
    accumulators_ptr: tl.tensor,
    statistics_ptr: tl.tensor,
    d: tl.tensor,
    cluster_count: tl.tensor,
    cluster_stride: tl.tensor,
    limb_count: tl.tensor,
    scalar_limb_count: tl.tensor,
    limb_bits: tl.tensor,
    point_shift: tl.tensor,
    weight_shift: tl.tensor,
    norm_shift: tl.tensor,
    BLOCK_K: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    """The accumulators as packed float64 statistics (cluster_count, d + 2)."""
    cluster_tile, first_column = locate_tile(tl.program_id(0), d + 2, BLOCK_D)
    clusters = (cluster_tile * BLOCK_K + tl.arange(0, BLOCK_K))[:, None]
    columns = (first_column + tl.arange(0, BLOCK_D))[None, :]
    mask = (clusters < cluster_count) & (columns < d + 2)
    is_scalar = columns >= d
    limb_ptrs = accumulators_ptr + clusters * cluster_stride + columns + is_scalar * (limb_count - 1) * d
    totals = tl.full((BLOCK_K, BLOCK_D), 0, tl.float64)
    for step in range(scalar_limb_count.to(tl.int32)):
        limb_index = scalar_limb_count - 1 - step
        offsets = limb_index * tl.where(is_scalar, 2, d)
        limbs = tl.load(
            limb_ptrs + offsets,
            mask=mask & (limb_index < tl.where(is_scalar, scalar_limb_count, limb_count)),
            other=0,
        )
        totals = totals * _make_power_of_two(-limb_bits) + limbs.to(tl.float64)
    shifts = tl.where(is_scalar, tl.where(columns == d, weight_shift, norm_shift), point_shift)
    tl.store(statistics_ptr + clusters * (d + 2) + columns, totals * _make_power_of_two(-shifts), mask=mask)
