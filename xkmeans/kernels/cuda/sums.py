"""Sums by label with the same bits on every run, and with no sorting.

Each term is split into the integer *limbs* of a fixed-point number, which are added atomically. Integer sums
are the same in any order, and a row that leaves a cluster subtracts exactly what it added.

A cluster's accumulator holds `limb_count` runs of d integers for Σ w·x, and then `scalar_limb_count` pairs
for Σ w and Σ w‖x‖². Few clusters get several copies of their accumulators, to lower the contention.
"""

import triton
import triton.language as tl

from .tiles import get_data_index, load_points, locate_tile


@triton.jit
def _make_power_of_two(exponent: tl.tensor) -> tl.tensor:
    return ((exponent + 1023) << 52).to(tl.float64, bitcast=True)


@triton.jit
def _move_terms(
    terms: tl.tensor,
    column_ptrs: tl.tensor,
    new_offsets: tl.tensor,
    old_offsets: tl.tensor,
    limb_count: tl.tensor,
    limb_stride: tl.tensor,
    limb_bits: tl.tensor,
) -> None:
    """Add `terms` (rows, columns) at `new_offsets` and subtract them at `old_offsets`, unless negative."""
    for limb_index in range(limb_count):
        limbs = terms.to(tl.int64)
        limb_ptrs = column_ptrs + limb_index * limb_stride
        is_added = (limbs != 0) & (new_offsets >= 0)[:, None]
        is_subtracted = (limbs != 0) & (old_offsets >= 0)[:, None]
        tl.atomic_add(limb_ptrs + new_offsets[:, None], limbs, mask=is_added, sem="relaxed")
        tl.atomic_add(limb_ptrs + old_offsets[:, None], -limbs, mask=is_subtracted, sem="relaxed")
        terms = (terms - limbs.to(tl.float64)) * _make_power_of_two(limb_bits)


@triton.jit
def move_rows_kernel(
    data_ptr: tl.tensor,
    scales_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    squared_norms_ptr: tl.tensor,
    labels_ptr: tl.tensor,
    summed_labels_ptr: tl.tensor,
    changed_rows_ptr: tl.tensor,
    accumulators_ptr: tl.tensor,
    data_batch_size: tl.tensor,
    weights_batch_size: tl.tensor,
    n: tl.tensor,
    d: tl.tensor,
    k: tl.tensor,
    copy_count: tl.tensor,
    cluster_stride: tl.tensor,
    limb_count: tl.tensor,
    scalar_limb_count: tl.tensor,
    limb_bits: tl.tensor,
    point_shift: tl.tensor,
    weight_shift: tl.tensor,
    norm_shift: tl.tensor,
    BLOCK_N: tl.constexpr,
    ROWS_PER_STEP: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    """Move each row from the cluster in `summed_labels` to that in `labels`, if they differ."""
    batch_index, start = locate_tile(tl.program_id(0), n, BLOCK_N)
    labels_ptr += batch_index * n + start
    summed_labels_ptr += batch_index * n + start
    changed_rows_ptr += batch_index * n + start
    tile_rows = tl.arange(0, BLOCK_N)
    labels = tl.load(labels_ptr + tile_rows, mask=start + tile_rows < n, other=0)
    is_changed = labels != tl.load(summed_labels_ptr + tile_rows, mask=start + tile_rows < n, other=0)
    changed_count = tl.sum(is_changed.to(tl.int32), 0)
    if changed_count == 0:
        return
    positions = tl.cumsum(is_changed.to(tl.int32), 0) - 1
    tl.store(changed_rows_ptr + positions, tile_rows.to(tl.uint8), mask=is_changed)
    tl.debug_barrier()

    copy_index = tl.program_id(0) % copy_count.to(tl.int32)
    accumulators_ptr += (batch_index * copy_count + copy_index) * k * cluster_stride
    for first in range(0, changed_count, ROWS_PER_STEP):
        entries = first + tl.arange(0, ROWS_PER_STEP)
        mask = entries < changed_count
        rows = tl.load(changed_rows_ptr + entries, mask=mask, other=0).to(tl.int32)
        new_offsets = tl.load(labels_ptr + rows, mask=mask, other=-1) * cluster_stride
        old_offsets = tl.load(summed_labels_ptr + rows, mask=mask, other=-1) * cluster_stride
        data_rows = get_data_index(batch_index, data_batch_size) * n + start + rows
        weights = tl.full((ROWS_PER_STEP,), 1, tl.float64)
        if weights_ptr is not None:
            weight_rows = get_data_index(batch_index, weights_batch_size) * n + start + rows
            weights = tl.load(weights_ptr + weight_rows, mask=mask, other=0)
        for first_column in range(0, d, BLOCK_D):
            columns = first_column + tl.arange(0, BLOCK_D)
            terms = load_points(data_ptr, scales_ptr, data_rows, mask, columns, d) * weights[:, None]
            terms *= _make_power_of_two(point_shift)
            _move_terms(
                terms, accumulators_ptr + columns[None, :], new_offsets, old_offsets, limb_count, d, limb_bits
            )
        weight_terms = weights * _make_power_of_two(weight_shift)
        squared_norms = tl.load(squared_norms_ptr + data_rows, mask=mask, other=0)
        norm_terms = weights * squared_norms * _make_power_of_two(norm_shift)
        pair = tl.arange(0, 2)[None, :]
        scalar_terms = tl.where(pair == 0, weight_terms[:, None], norm_terms[:, None])
        scalar_ptrs = accumulators_ptr + limb_count * d + pair
        _move_terms(scalar_terms, scalar_ptrs, new_offsets, old_offsets, scalar_limb_count, 2, limb_bits)
    tl.debug_barrier()  # other threads have read these labels
    tl.store(summed_labels_ptr + tile_rows, labels, mask=is_changed)


@triton.jit
def read_statistics_kernel(
    accumulators_ptr: tl.tensor,
    statistics_ptr: tl.tensor,
    d: tl.tensor,
    k: tl.tensor,
    copy_count: tl.tensor,
    cluster_stride: tl.tensor,
    limb_count: tl.tensor,
    scalar_limb_count: tl.tensor,
    limb_bits: tl.tensor,
    point_shift: tl.tensor,
    weight_shift: tl.tensor,
    norm_shift: tl.tensor,
    BLOCK_VALUES: tl.constexpr,
    BLOCK_COPIES: tl.constexpr,
) -> None:
    """The accumulators as packed float64 statistics (B, k, d + 2)."""
    batch_index, start = locate_tile(tl.program_id(0), k * (d + 2), BLOCK_VALUES)
    # One 64-bit division for the program, and 32-bit ones for its values.
    flat_columns = (start % (d + 2)).to(tl.int32) + tl.arange(0, BLOCK_VALUES)
    clusters = start // (d + 2) + flat_columns // (d + 2).to(tl.int32)
    columns = flat_columns % (d + 2).to(tl.int32)
    is_scalar = columns >= d
    copies = tl.arange(0, BLOCK_COPIES)[:, None]
    cluster_ptrs = (
        accumulators_ptr + ((batch_index * copy_count + copies) * k + clusters[None, :]) * cluster_stride
    )
    totals = tl.full((BLOCK_VALUES,), 0, tl.float64)
    for step in range(scalar_limb_count):
        limb_index = scalar_limb_count - 1 - step
        offsets = tl.where(is_scalar, limb_count * d + 2 * limb_index + columns - d, limb_index * d + columns)
        mask = (clusters < k) & (limb_index < tl.where(is_scalar, scalar_limb_count, limb_count))
        limbs = tl.load(cluster_ptrs + offsets[None, :], mask=mask[None, :] & (copies < copy_count), other=0)
        totals = totals * _make_power_of_two(-limb_bits) + tl.sum(limbs, 0).to(tl.float64)
    shifts = tl.where(is_scalar, tl.where(columns == d, weight_shift, norm_shift), point_shift)
    outputs = batch_index * k * (d + 2) + start + tl.arange(0, BLOCK_VALUES)
    tl.store(statistics_ptr + outputs, totals * _make_power_of_two(-shifts), mask=clusters < k)
