"""Elkan's bounds for tiles of rows: which centers a tile can skip.

Rows are sorted by label, so the rows of a tile are near the same few centers. For each center, a tile keeps
a *margin*: a lower bound on (distance to that center − upper bound) over its rows. When the centers move, a
margin shrinks by its center's drift and by the largest growth of an upper bound. A center is scored only
when its margin reaches zero.

A margin is one byte: a float with 4 mantissa bits, rounded down, relative to the tile's `margin_bias`.
"""

import triton
import triton.language as tl

from .arguments import PackedCenters, PackedRows, RowLists, RowState, TileBounds
from .error_bounds import HALF_SUBNORMAL_STEP, UNBOUNDED_SCORE, compute_upper_bound
from .tiles import get_first_packed_row, locate_tile

_MANTISSA_BITS = tl.constexpr(4)
_DROPPED_BITS = tl.constexpr(23 - 4)  # of a float32
_BINADES_BELOW_RADIUS = tl.constexpr(9)  # codes cover 2^-9 to 2^7 times the tile's largest upper bound
_MARGIN_ROUNDING = tl.constexpr(2.0**-20)


@triton.jit
def encode_margins(margins: tl.tensor, margin_bias: tl.tensor) -> tl.tensor:
    """0 means that the center must be scored."""
    codes = (margins.to(tl.int32, bitcast=True) >> _DROPPED_BITS) - margin_bias
    return tl.minimum(tl.maximum(codes, 0), 255)


@triton.jit
def decode_margins(codes: tl.tensor, margin_bias: tl.tensor) -> tl.tensor:
    margins = ((codes + margin_bias) << _DROPPED_BITS).to(tl.float32, bitcast=True)
    return tl.where(codes > 0, margins, -UNBOUNDED_SCORE)


@triton.jit
def _compute_assigned_scores(
    row_ptrs: tl.tensor, center_ptrs: tl.tensor, mask: tl.tensor, WIDTH: tl.constexpr, BLOCK_D: tl.constexpr
) -> tl.tensor:
    """‖x̂ − ĉ‖² from differences, so that its error is relative to itself."""
    scores = tl.full(mask.shape, 0, tl.float32)
    for start in range(0, WIDTH, BLOCK_D):
        columns = (start + tl.arange(0, BLOCK_D))[None, :]
        tile_mask = mask[:, None] & (columns < WIDTH)
        points = tl.load(row_ptrs[:, None] + columns, mask=tile_mask, other=0).to(tl.float32)
        centers = tl.load(center_ptrs[:, None] + columns, mask=tile_mask, other=0).to(tl.float32)
        scores += tl.sum((points - centers) * (points - centers), 1)
    return scores


@triton.jit
def update_bounds_kernel(
    packed: PackedRows,
    packed_centers: PackedCenters,
    drifts_ptr: tl.tensor,
    state: RowState,
    lists: RowLists,
    bounds: TileBounds,
    first_tile: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    """Recompute the upper bounds of a tile, shrink its margins, and list the centers that it must score."""
    row_count = packed.row_count
    padded_k = packed_centers.padded_k
    slot = tl.program_id(0).to(tl.int64)
    tile = first_tile + slot
    batch_index, start = locate_tile(tile, row_count, BLOCK_N)
    mask = start + tl.arange(0, BLOCK_N) < row_count
    ranks = tl.minimum(start + tl.arange(0, BLOCK_N), row_count - 1)  # the last row pads the tile
    rows = tl.load(lists.rows + batch_index * row_count + ranks)
    outputs = batch_index * row_count + rows
    packed_rows = get_first_packed_row(packed, batch_index) + rows
    centers = batch_index * padded_k + tl.load(state.labels + outputs)
    row_errors = tl.load(packed.errors + packed_rows)
    previous_bounds = tl.load(state.upper_bounds + outputs)
    previous_bias = tl.load(bounds.margin_biases + tile)
    mask &= row_errors >= 0

    has_moved = mask & (tl.load(drifts_ptr + centers) > 0)
    row_ptrs = packed.points + packed_rows * WIDTH
    scores = _compute_assigned_scores(
        row_ptrs, packed_centers.points + centers * WIDTH, has_moved, WIDTH, BLOCK_D
    )
    upper_bounds = tl.where(has_moved, compute_upper_bound(scores, 0.0, row_errors, WIDTH), previous_bounds)
    growth = tl.max(tl.where(mask, upper_bounds - previous_bounds, -UNBOUNDED_SCORE / 2), 0)
    radius = tl.max(tl.where(mask, upper_bounds, HALF_SUBNORMAL_STEP), 0)
    margin_bias = ((radius.to(tl.int32, bitcast=True) >> 23) - _BINADES_BELOW_RADIUS) << _MANTISSA_BITS
    tl.debug_barrier()  # several threads read each of the values that are stored next
    tl.store(state.upper_bounds + outputs, upper_bounds, mask=has_moved)
    tl.store(bounds.margin_biases + tile, margin_bias)

    center_count = tl.full((), 0, tl.int32)
    listed_drifts = tl.full((BLOCK_K,), 0, tl.float32)
    for first_center in range(0, padded_k.to(tl.int32), BLOCK_K):
        indices = first_center + tl.arange(0, BLOCK_K)
        margin_ptrs = bounds.margins + tile * padded_k + indices
        margins = decode_margins(
            tl.load(margin_ptrs, mask=indices < padded_k, other=0).to(tl.int32), previous_bias
        )
        drifts = tl.load(drifts_ptr + batch_index * padded_k + indices, mask=indices < padded_k, other=0)
        shrinkage = drifts + growth
        margins = tl.where(shrinkage == 0, margins, margins * (1 - _MARGIN_ROUNDING) - shrinkage)
        codes = encode_margins(margins, margin_bias)
        is_listed = (codes == 0) & (indices < packed_centers.k)
        flags = is_listed.to(tl.int32)
        positions = center_count + tl.cumsum(flags, 0) - flags
        center_count += tl.sum(flags, 0)
        listed_drifts = tl.maximum(listed_drifts, tl.where(is_listed, drifts, 0.0))
        tl.debug_barrier()
        tl.store(margin_ptrs, codes.to(tl.uint8), mask=indices < padded_k)
        tl.store(bounds.center_lists + slot * padded_k + positions, indices, mask=is_listed)
    # The list includes the assigned centers. If none on it has moved, no label can change.
    tl.store(bounds.center_counts + slot, tl.where(tl.max(listed_drifts, 0) > 0, center_count, 0))
