"""The full scan: score every row against every center, and list the rows whose best two are too close.

The loop keeps the best score of each panel of centers, and the best of each lane across panels. The nearest
center is where those two meet. The second best differs from it in panel or in lane, so it is the better of
the second panel and the second lane. That takes two `min` instructions per score, and no index.
"""

import triton
import triton.language as tl

from .arguments import PackedCenters, PackedRows, RowLists, RowState
from .error_bounds import UNBOUNDED_SCORE, compute_score_error, compute_search_radius, compute_upper_bound
from .products import load_operand, multiply_operands
from .tiles import append_to_list, get_first_packed_row, locate_tile


@triton.jit
def find_best_two(
    row_operand: tl.tuple,
    centers: PackedCenters,
    batch_index: tl.tensor,
    start: tl.tensor,
    stop: tl.tensor,
    MASKS_END: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> tl.tuple:
    """Each row's best two of the scores ‖ĉ‖² − 2x̂·ĉ from center `start` to `stop`, and the best's index.

    Whole panels are read. With `MASKS_END`, the centers from `stop` on are left out.
    """
    lanes = tl.arange(0, BLOCK_K)
    lane_ptrs = centers.points + (batch_index * centers.padded_k + lanes) * WIDTH
    norm_ptrs = centers.norms + batch_index * centers.padded_k + lanes
    lane_best = tl.full((BLOCK_N, BLOCK_K), UNBOUNDED_SCORE, tl.float32)
    best = tl.full((BLOCK_N,), UNBOUNDED_SCORE, tl.float32)
    second_best = best
    best_panel_start = tl.full((BLOCK_N,), 0, tl.int32)
    for panel_start in range(start, stop, BLOCK_K):
        center_operand = load_operand(lane_ptrs, tl.cast(panel_start, tl.int64), WIDTH, IS_RIGHT=True)
        center_norms = tl.load(norm_ptrs + panel_start)
        if MASKS_END:
            center_norms = tl.where(lanes < stop - panel_start, center_norms, UNBOUNDED_SCORE)
        products = multiply_operands(row_operand, center_operand, WIDTH)
        factors = tl.full(products.shape, -2, tl.float32)
        scores = tl.fma(products, factors, tl.broadcast_to(center_norms[None, :], products.shape))
        lane_best = tl.minimum(lane_best, scores)
        panel_best = tl.min(scores, 1)
        second_best = tl.minimum(second_best, tl.maximum(best, panel_best))
        best_panel_start = tl.where(panel_best < best, panel_start, best_panel_start)
        best = tl.minimum(best, panel_best)

    # A lane's key is its excess over the best score, rounded down, with the lane in the low bits. Subtracting
    # the least key and 1 wraps that key around, which leaves the second least.
    keys = (lane_best - best[:, None]).to(tl.int32, bitcast=True) & -BLOCK_K | lanes[None, :]
    best_key = tl.min(keys, 1)
    gaps = tl.min((keys - (best_key + 1)[:, None]).to(tl.uint32, bitcast=True), 1)
    second_key = gaps.to(tl.int32, bitcast=True) + best_key + 1
    second_best = tl.minimum(second_best, best + (second_key & -BLOCK_K).to(tl.float32, bitcast=True))
    best_lane = best_key & (BLOCK_K - 1)
    # With equal best scores, panel and lane may be those of different centers, and meet in the padding.
    return best, second_best, tl.where(second_best == best, start, best_panel_start + best_lane)


@triton.jit
def assign_labels_kernel(
    packed: PackedRows,
    centers: PackedCenters,
    has_moved_ptr: tl.tensor,
    state: RowState,
    ambiguous: RowLists,
    WIDTH: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    """Give each row the label of its best score, and an upper bound on the distance to that center."""
    batch_index, start = locate_tile(tl.program_id(0), packed.row_count, BLOCK_N)
    mask = start + tl.arange(0, BLOCK_N) < packed.row_count
    rows = tl.minimum(start + tl.arange(0, BLOCK_N), packed.row_count - 1)  # the last row pads the tile
    outputs = batch_index * packed.row_count + rows
    list_ptr = ambiguous.rows + batch_index * packed.row_count
    if tl.load(has_moved_ptr + batch_index) == 0:
        # At most the order of the centers has changed, which matters only to ties.
        is_tied = tl.load(state.is_tied + outputs) != 0
        append_to_list(list_ptr, ambiguous.lengths + batch_index, rows, mask & is_tied)
        return

    packed_rows = get_first_packed_row(packed, batch_index) + rows
    row_operand = load_operand(packed.points, packed_rows, WIDTH, IS_RIGHT=False)
    stop = centers.padded_k.to(tl.int32)
    best, second_best, labels = find_best_two(
        row_operand, centers, batch_index, 0, stop, False, WIDTH, BLOCK_N, BLOCK_K
    )

    row_norms = tl.load(packed.norms + packed_rows)
    row_errors = tl.load(packed.errors + packed_rows)
    score_errors = compute_score_error(row_norms, WIDTH)
    upper_bounds = compute_upper_bound(best + row_norms, score_errors, row_errors, WIDTH)
    radii = compute_search_radius(upper_bounds, row_errors, WIDTH)
    is_ambiguous = mask & (row_errors >= 0) & (second_best + row_norms <= radii * radii + score_errors)
    tl.store(state.labels + outputs, labels, mask=mask)
    tl.store(state.upper_bounds + outputs, upper_bounds, mask=mask)
    tl.store(state.is_tied + outputs, 0, mask=mask)
    append_to_list(list_ptr, ambiguous.lengths + batch_index, rows, is_ambiguous)
