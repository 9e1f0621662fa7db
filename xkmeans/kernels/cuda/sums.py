"""Sums by label with the same bits on every run.

Each term is split into the integer *limbs* of a fixed-point number. Integer sums are the same in any order,
and a row that leaves a cluster subtracts exactly what it added. The rows are sorted into buckets first, so a
program sums a *segment* of one bucket in registers, and adds only that sum atomically.

A cluster's accumulator holds `limb_count` runs of d integers for Σ w·x, and then `scalar_limb_count` pairs
for Σ w and Σ w‖x‖².
"""

from typing import NamedTuple

import triton
import triton.language as tl

from ...arrays import Array
from .arguments import Points
from .buckets import BucketTable, unpack_entries
from .tiles import get_first_point, load_points, locate_tile

# Adding 1.5 × 2^52 rounds a float64 to an integer, which is then the difference of the two bit patterns.
# That is several times faster than a conversion.
_ROUNDING_OFFSET = tl.constexpr(1.5 * 2.0**52)
_ROUNDING_OFFSET_BITS = tl.constexpr(0x4338 << 48)
MAX_LIMB_BITS = 50  # for which that holds
MIN_ENTRIES_PER_RANGE = tl.constexpr(32)  # with fewer, the atomic additions outweigh the sums
_SCALAR_LIMBS_PER_PASS = tl.constexpr(2)


class FixedPointFormat(NamedTuple):
    """Each kind of term is multiplied by 2 to the power of its shift, and then split into limbs."""

    limb_bits: Array
    limb_count: Array
    scalar_limb_count: Array
    point_shift: Array
    weight_shift: Array
    norm_shift: Array
    cluster_stride: Array  # the integers of one accumulator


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
    data: Points,
    weights: Points,
    batch_index: tl.tensor,
    entries_ptr: tl.tensor,
    entry_count: tl.tensor,
    columns: tl.tensor,
    cluster_ptr: tl.tensor,
    number_format: FixedPointFormat,
    IS_SCALAR: tl.constexpr,
    LIMBS_PER_PASS: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> None:
    """Add some `columns` of a segment's weighted rows. With `IS_SCALAR`, `data` are the squared norms."""
    if IS_SCALAR:
        limb_count = number_format.scalar_limb_count
        width = 2
        shifts = tl.where(columns == 0, number_format.weight_shift, number_format.norm_shift)[None, :]
    else:
        limb_count = number_format.limb_count
        width = data.d
        shifts = number_format.point_shift
    for first_limb in range(0, limb_count.to(tl.int32), LIMBS_PER_PASS):
        sums = (tl.full((BLOCK_N, columns.shape[0]), 0, tl.int64),) * LIMBS_PER_PASS
        for first_entry in range(0, entry_count, BLOCK_N):
            positions = first_entry + tl.arange(0, BLOCK_N)
            mask = positions < entry_count
            _, rows, is_leaving = unpack_entries(tl.load(entries_ptr + positions, mask=mask, other=0))
            factors = tl.where(is_leaving, -1.0, 1.0).to(tl.float64)
            if weights.data is not None:
                factors *= tl.load(
                    weights.data + get_first_point(weights, batch_index) + rows, mask=mask, other=0
                )
            rows += get_first_point(data, batch_index)
            if IS_SCALAR:
                norms = tl.load(data.data + rows, mask=mask, other=0)
                points = tl.where(columns[None, :] == 0, mask.to(tl.float64)[:, None], norms[:, None])
            else:
                points = load_points(data, rows, mask, columns)
            terms = points * (factors[:, None] * _make_power_of_two(shifts))
            for _limb in range(first_limb):
                terms = _split_limb(terms, number_format.limb_bits)[1]
            new_sums = ()  # type: tuple
            for index in tl.static_range(LIMBS_PER_PASS):
                limbs, terms = _split_limb(terms, number_format.limb_bits)
                new_sums = new_sums + (sums[index] + limbs,)  # noqa: RUF005 (Triton cannot unpack tuples)
            sums = new_sums
        for index in tl.static_range(LIMBS_PER_PASS):
            if first_limb + index < limb_count:
                totals = tl.sum(sums[index], 0)
                limb_ptrs = cluster_ptr + (first_limb + index) * width + columns
                tl.atomic_add(limb_ptrs, totals, mask=(totals != 0) & (columns < width), sem="relaxed")


@triton.jit
def add_rows_kernel(
    data: Points,
    squared_norms: Points,
    weights: Points,
    entries_ptr: tl.tensor,
    buckets: BucketTable,
    range_bits: tl.tensor,
    accumulators_ptr: tl.tensor,
    number_format: FixedPointFormat,
    LIMBS_PER_PASS: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    """Add one of 2^`range_bits` ranges of the entries, for a tile of columns or, last, for the scalars."""
    k = buckets.k.to(tl.int32)
    column_tile = tl.program_id(0) >> range_bits.to(tl.int32)
    total_count = tl.load(buckets.ends + buckets.bucket_count - 1)  # known only on the device
    range_size = tl.maximum((total_count >> range_bits) + 1, MIN_ENTRIES_PER_RANGE)
    start = (tl.program_id(0) - (column_tile << range_bits.to(tl.int32))) * range_size
    if start >= total_count:
        return
    stop = tl.minimum(start + range_size, total_count)
    while start < stop:
        segment_ptr = entries_ptr + start
        bucket, _, _ = unpack_entries(tl.load(segment_ptr))
        count = (tl.minimum(tl.load(buckets.ends + bucket), stop) - start).to(tl.int32)
        batch_index = bucket // (buckets.copy_count.to(tl.int32) * k)
        cluster_ptr = accumulators_ptr + (batch_index * k + bucket % k) * number_format.cluster_stride
        if column_tile * BLOCK_D < data.d:
            columns = column_tile * BLOCK_D + tl.arange(0, BLOCK_D)
            _add_segment(
                data,
                weights,
                batch_index,
                segment_ptr,
                count,
                columns,
                cluster_ptr,
                number_format,
                IS_SCALAR=False,
                LIMBS_PER_PASS=LIMBS_PER_PASS,
                BLOCK_N=BLOCK_N,
            )
        else:
            scalars_ptr = cluster_ptr + number_format.limb_count * data.d
            _add_segment(
                squared_norms,
                weights,
                batch_index,
                segment_ptr,
                count,
                tl.arange(0, 2),
                scalars_ptr,
                number_format,
                IS_SCALAR=True,
                LIMBS_PER_PASS=_SCALAR_LIMBS_PER_PASS,
                BLOCK_N=MIN_ENTRIES_PER_RANGE,
            )
        start += count


@triton.jit
def read_statistics_kernel(
    accumulators_ptr: tl.tensor,
    number_format: FixedPointFormat,
    statistics_ptr: tl.tensor,
    cluster_count: tl.tensor,
    d: tl.tensor,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    """The accumulators as packed float64 statistics (cluster_count, d + 2)."""
    cluster_tile, first_column = locate_tile(tl.program_id(0), d + 2, BLOCK_SIZE)
    clusters = (cluster_tile * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE))[:, None]
    columns = (first_column + tl.arange(0, BLOCK_SIZE))[None, :]
    mask = (clusters < cluster_count) & (columns < d + 2)
    is_scalar = columns >= d
    limb_counts = tl.where(is_scalar, number_format.scalar_limb_count, number_format.limb_count)
    offsets = columns + is_scalar * (number_format.limb_count - 1) * d
    limb_ptrs = accumulators_ptr + clusters * number_format.cluster_stride + offsets
    totals = tl.full((BLOCK_SIZE, BLOCK_SIZE), 0, tl.float64)
    for step in range(number_format.scalar_limb_count.to(tl.int32)):
        limb_index = number_format.scalar_limb_count - 1 - step
        limb_offsets = limb_index * tl.where(is_scalar, 2, d)
        limbs = tl.load(limb_ptrs + limb_offsets, mask=mask & (limb_index < limb_counts), other=0)
        totals = totals * _make_power_of_two(-number_format.limb_bits) + limbs.to(tl.float64)
    scalar_shifts = tl.where(columns == d, number_format.weight_shift, number_format.norm_shift)
    shifts = tl.where(is_scalar, scalar_shifts, number_format.point_shift)
    tl.store(statistics_ptr + clusters * (d + 2) + columns, totals * _make_power_of_two(-shifts), mask=mask)
