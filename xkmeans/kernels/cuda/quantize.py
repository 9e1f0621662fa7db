"""Rows and centers as centered, scaled float16 points. `error_bounds` derives what that loses."""

import triton
import triton.language as tl

from .arguments import CenterHistory, Normalization, PackedCenters, PackedRows, Points
from .error_bounds import BOUND_ROUNDING, CLIP_LIMIT, HALF_ROUNDING, HALF_SUBNORMAL_STEP, UNBOUNDED_SCORE
from .tiles import load_points, locate_tile

# Times `compute_scale`, this keeps centered rows shorter than 2^12.3: far inside `CLIP_LIMIT`.
SCALE_FACTOR = 2.0**-9
_ORIGIN_SAMPLE_ROWS = tl.constexpr(32)
_MIN_DRIFT = tl.constexpr(2.0**-100)  # so that a drift of 0 means an unchanged center, and never underflow


@triton.jit
def estimate_origin_kernel(data: Points, origin_ptr: tl.tensor, BLOCK_D: tl.constexpr) -> None:
    """The interquartile mean (b, d) of evenly spaced rows, on which outliers have no effect."""
    data_index, start = locate_tile(tl.program_id(0), data.d, BLOCK_D)
    columns = start + tl.arange(0, BLOCK_D)
    indices = tl.arange(0, _ORIGIN_SAMPLE_ROWS)
    rows = indices * data.n // _ORIGIN_SAMPLE_ROWS
    points = load_points(data, data_index * data.n + rows, rows < data.n, columns)
    is_earlier = (indices[None, :] < indices[:, None])[:, :, None]
    is_smaller = points[None, :, :] < points[:, None, :]
    is_equal = points[None, :, :] == points[:, None, :]
    ranks = tl.sum((is_smaller | (is_equal & is_earlier)).to(tl.int32), 1)
    is_inner = (ranks >= _ORIGIN_SAMPLE_ROWS // 4) & (ranks < 3 * _ORIGIN_SAMPLE_ROWS // 4)
    origin = tl.sum(tl.where(is_inner, points, 0.0), 0) * (2 / _ORIGIN_SAMPLE_ROWS)
    tl.store(origin_ptr + data_index * data.d + columns, origin, mask=columns < data.d)


@triton.jit
def _pack_points(
    data: Points,
    batch_index: tl.tensor,
    rows: tl.tensor,
    mask: tl.tensor,
    normalization: Normalization,
    output_ptrs: tl.tensor,
    output_mask: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> tl.tuple:
    """Write the packed points at `output_ptrs`. Returns ‖x̂‖² and ‖x − x̂‖²."""
    origin_ptr = normalization.origin + tl.minimum(batch_index, normalization.batch_size - 1) * data.d
    squares = tl.full((rows.shape[0], BLOCK_D), 0, tl.float64)
    squared_errors = tl.full((rows.shape[0], BLOCK_D), 0, tl.float32)
    for start in range(0, WIDTH, BLOCK_D):
        columns = start + tl.arange(0, BLOCK_D)
        origin = tl.load(origin_ptr + columns, mask=columns < data.d, other=0)
        points = load_points(data, batch_index * data.n + rows, mask, columns) - origin[None, :]
        points *= tl.load(normalization.scale)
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
    data: Points, packed: PackedRows, WIDTH: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_D: tl.constexpr
) -> None:
    """Under cosine, a zero row gets a negative error."""
    batch_index, start = locate_tile(tl.program_id(0), packed.row_count, BLOCK_N)
    positions = start + tl.arange(0, BLOCK_N)
    mask = positions < packed.row_count
    rows = packed.first_row + positions
    outputs = batch_index * packed.row_count + positions
    output_ptrs = packed.points + outputs * WIDTH
    norms, squared_errors = _pack_points(
        data, batch_index, rows, mask, packed.normalization, output_ptrs, mask, WIDTH, BLOCK_D
    )
    # The 1% covers the conversion through float32; the last term, a center's subnormal coordinates.
    errors = (tl.sqrt(squared_errors) + tl.sqrt(norms) * HALF_ROUNDING) * 1.01 + WIDTH * HALF_SUBNORMAL_STEP
    if data.scales is not None:
        scales = tl.load(data.scales + batch_index * data.n + rows, mask=mask, other=0)
        errors = tl.where(scales > 0, errors, -1.0)
    tl.store(packed.norms + outputs, norms, mask=mask)
    tl.store(packed.errors + outputs, errors, mask=mask)


@triton.jit
def pack_centers_kernel(
    centers: Points,
    normalization: Normalization,
    packed: PackedCenters,
    history: CenterHistory,
    order_ptr: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK_K: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    """Pack the centers, in `order` if given. With a `history`, measure their drift and keep them in it."""
    batch_index, start = locate_tile(tl.program_id(0), packed.padded_k, BLOCK_K)
    indices = start + tl.arange(0, BLOCK_K)
    mask = indices < packed.k
    outputs = batch_index * packed.padded_k + indices
    output_ptrs = packed.points + outputs * WIDTH
    output_mask = indices < packed.padded_k  # the padding must be finite too
    sources = indices if order_ptr is None else tl.load(order_ptr + indices, mask=mask, other=0)
    norms, _ = _pack_points(
        centers, batch_index, sources, mask, normalization, output_ptrs, output_mask, WIDTH, BLOCK_D
    )
    tl.store(packed.norms + outputs, tl.where(mask, norms, UNBOUNDED_SCORE))
    if history is not None:
        rows = batch_index * packed.k + indices
        has_previous = indices < history.previous_k
        is_changed = mask & ~has_previous
        squared_shifts = tl.full((BLOCK_K,), 0, tl.float64)
        for first_column in range(0, centers.d, BLOCK_D):
            columns = first_column + tl.arange(0, BLOCK_D)
            column_mask = (columns < centers.d)[None, :]
            points = load_points(centers, rows, mask, columns)
            previous_ptrs = history.previous + rows[:, None] * centers.d + columns[None, :]
            shifts = points - tl.load(previous_ptrs, mask=has_previous[:, None] & column_mask, other=0)
            squared_shifts += tl.sum(shifts * shifts, 1)
            is_changed |= tl.max((shifts != 0).to(tl.int32), 1) > 0
            tl.debug_barrier()  # other threads may read the same previous values
            tl.store(previous_ptrs, points, mask=mask[:, None] & column_mask)
        drifts = (tl.sqrt(squared_shifts) * tl.load(normalization.scale)).to(tl.float32) * (
            1 + BOUND_ROUNDING
        )
        drifts = tl.where(is_changed, tl.minimum(tl.maximum(drifts, _MIN_DRIFT), UNBOUNDED_SCORE), 0.0)
        tl.store(history.drifts + outputs, drifts)
        if tl.max(drifts, 0) > 0:
            tl.store(history.has_moved + batch_index, 1)
