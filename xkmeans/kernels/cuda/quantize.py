"""Rows and centers as centered, scaled float16 points. `error_bounds` derives what that loses."""

import triton
import triton.language as tl

from .error_bounds import BOUND_ROUNDING, CLIP_LIMIT, HALF_ROUNDING, HALF_SUBNORMAL_STEP, UNBOUNDED_SCORE
from .tiles import get_data_index, load_points, locate_tile

# Times `compute_scale`, this keeps centered rows shorter than 2^12.3: far inside `CLIP_LIMIT`.
SCALE_FACTOR = 2.0**-9
_ORIGIN_SAMPLE_ROWS = tl.constexpr(32)
_MIN_DRIFT = tl.constexpr(2.0**-100)  # so that a drift of 0 means an unchanged center, and never underflow


@triton.jit
def estimate_origin_kernel(
    data_ptr: tl.tensor,
    scales_ptr: tl.tensor,
    origin_ptr: tl.tensor,
    n: tl.tensor,
    d: tl.tensor,
    BLOCK_D: tl.constexpr,
) -> None:
    """The interquartile mean (b, d) of evenly spaced rows, on which outliers have no effect."""
    data_index, start = locate_tile(tl.program_id(0), d, BLOCK_D)
    columns = start + tl.arange(0, BLOCK_D)
    indices = tl.arange(0, _ORIGIN_SAMPLE_ROWS)
    rows = indices * n // _ORIGIN_SAMPLE_ROWS
    points = load_points(data_ptr, scales_ptr, data_index * n + rows, rows < n, columns, d)
    is_earlier = (indices[None, :] < indices[:, None])[:, :, None]
    is_smaller = points[None, :, :] < points[:, None, :]
    is_equal = points[None, :, :] == points[:, None, :]
    ranks = tl.sum((is_smaller | (is_equal & is_earlier)).to(tl.int32), 1)
    is_inner = (ranks >= _ORIGIN_SAMPLE_ROWS // 4) & (ranks < 3 * _ORIGIN_SAMPLE_ROWS // 4)
    origin = tl.sum(tl.where(is_inner, points, 0.0), 0) * (2 / _ORIGIN_SAMPLE_ROWS)
    tl.store(origin_ptr + data_index * d + columns, origin, mask=columns < d)


@triton.jit
def _pack_points(
    data_ptr: tl.tensor,
    scales_ptr: tl.tensor,
    rows: tl.tensor,
    mask: tl.tensor,
    origin_ptr: tl.tensor,
    scale_ptr: tl.tensor,
    output_ptrs: tl.tensor,
    output_mask: tl.tensor,
    d: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> tl.tuple:
    """Write the packed points at `output_ptrs`. Returns ‖x̂‖² and ‖x − x̂‖²."""
    squares = tl.full((rows.shape[0], BLOCK_D), 0, tl.float64)
    squared_errors = tl.full((rows.shape[0], BLOCK_D), 0, tl.float32)
    for start in range(0, WIDTH, BLOCK_D):
        columns = start + tl.arange(0, BLOCK_D)
        origin = tl.load(origin_ptr + columns, mask=columns < d, other=0)
        points = load_points(data_ptr, scales_ptr, rows, mask, columns, d) - origin[None, :]
        points *= tl.load(scale_ptr)
        clipped = tl.minimum(tl.maximum(points.to(tl.float32), -CLIP_LIMIT), CLIP_LIMIT)
        packed = clipped.to(tl.float16)
        tile_mask = output_mask[:, None] & (columns < WIDTH)[None, :]
        tl.store(output_ptrs[:, None] + columns[None, :], packed, mask=tile_mask)
        rounded = packed.to(tl.float32)
        squares += (rounded * rounded).to(tl.float64)  # the product is exact
        squared_errors += (clipped - rounded) * (clipped - rounded)
    return tl.sum(squares, 1).to(tl.float32), tl.sum(squared_errors, 1)


@triton.jit
def pack_rows_kernel(
    data_ptr: tl.tensor,
    scales_ptr: tl.tensor,
    origin_ptr: tl.tensor,
    scale_ptr: tl.tensor,
    packed_rows_ptr: tl.tensor,
    row_norms_ptr: tl.tensor,
    row_errors_ptr: tl.tensor,
    first_row: tl.tensor,
    row_count: tl.tensor,
    n: tl.tensor,
    d: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    """Pack `row_count` rows from `first_row` on. Under cosine, a zero row gets a negative error."""
    data_index, start = locate_tile(tl.program_id(0), row_count, BLOCK_N)
    rows = start + tl.arange(0, BLOCK_N)
    mask = rows < row_count
    data_rows = data_index * n + first_row + rows
    outputs = data_index * row_count + rows
    norms, squared_errors = _pack_points(
        data_ptr,
        scales_ptr,
        data_rows,
        mask,
        origin_ptr + data_index * d,
        scale_ptr,
        packed_rows_ptr + outputs * WIDTH,
        mask,
        d,
        WIDTH,
        BLOCK_D,
    )
    # The 1% covers the conversion through float32; the last term, a center's subnormal coordinates.
    errors = (tl.sqrt(squared_errors) + tl.sqrt(norms) * HALF_ROUNDING) * 1.01 + WIDTH * HALF_SUBNORMAL_STEP
    if scales_ptr is not None:
        errors = tl.where(tl.load(scales_ptr + data_rows, mask=mask, other=0) > 0, errors, -1.0)
    tl.store(row_norms_ptr + outputs, norms, mask=mask)
    tl.store(row_errors_ptr + outputs, errors, mask=mask)


@triton.jit
def pack_centers_kernel(
    centers_ptr: tl.tensor,
    previous_centers_ptr: tl.tensor,
    origin_ptr: tl.tensor,
    scale_ptr: tl.tensor,
    packed_centers_ptr: tl.tensor,
    center_norms_ptr: tl.tensor,
    drifts_ptr: tl.tensor,
    has_moved_ptr: tl.tensor,
    previous_count: tl.tensor,
    data_batch_size: tl.tensor,
    d: tl.tensor,
    k: tl.tensor,
    padded_k: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK_K: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    """Pack the centers, measure their drift, and keep them as the previous ones. Padding scores highest."""
    batch_index, start = locate_tile(tl.program_id(0), padded_k, BLOCK_K)
    indices = start + tl.arange(0, BLOCK_K)
    mask = indices < k
    centers = batch_index * k + indices
    outputs = batch_index * padded_k + indices
    origin_ptr += get_data_index(batch_index, data_batch_size) * d
    norms, _ = _pack_points(
        centers_ptr,
        None,
        centers,
        mask,
        origin_ptr,
        scale_ptr,
        packed_centers_ptr + outputs * WIDTH,
        indices < padded_k,  # so that the padding is finite
        d,
        WIDTH,
        BLOCK_D,
    )
    tl.store(center_norms_ptr + outputs, tl.where(mask, norms, UNBOUNDED_SCORE))

    if previous_centers_ptr is not None:
        squared_shifts = tl.full((BLOCK_K,), 0, tl.float64)
        has_previous = indices < previous_count
        is_changed = mask & ~has_previous
        for first_column in range(0, d, BLOCK_D):
            columns = first_column + tl.arange(0, BLOCK_D)
            points = load_points(centers_ptr, None, centers, mask, columns, d)
            previous = load_points(previous_centers_ptr, None, centers, has_previous, columns, d)
            squared_shifts += tl.sum((points - previous) * (points - previous), 1)
            is_changed |= tl.max((points != previous).to(tl.int32), 1) > 0
            offsets = centers[:, None] * d + columns[None, :]
            tl.debug_barrier()  # other threads may read the same previous values
            tl.store(previous_centers_ptr + offsets, points, mask=mask[:, None] & (columns < d)[None, :])
        drifts = (tl.sqrt(squared_shifts) * tl.load(scale_ptr)).to(tl.float32) * (1 + BOUND_ROUNDING)
        drifts = tl.where(is_changed, tl.minimum(tl.maximum(drifts, _MIN_DRIFT), UNBOUNDED_SCORE), 0.0)
        tl.store(drifts_ptr + outputs, drifts)
        if tl.max(drifts, 0) > 0:
            tl.store(has_moved_ptr + batch_index, 1)
