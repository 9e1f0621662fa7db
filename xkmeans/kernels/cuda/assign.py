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
    members_ptr: tl.tensor,
    start: tl.tensor,
    stop: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> tl.tuple:
    """Each row's best two of the scores ‖ĉ‖² − 2x̂·ĉ, and the position of the best.

    The positions from `start` to `stop` are those of whole panels of centers, or else of a list of `members`.
    """
    points_ptr = centers.points + batch_index * centers.padded_k * WIDTH
    norms_ptr = centers.norms + batch_index * centers.padded_k
    lanes = tl.arange(0, BLOCK_K)
    lane_best = tl.full((BLOCK_N, BLOCK_K), UNBOUNDED_SCORE, tl.float32)
    best = tl.full((BLOCK_N,), UNBOUNDED_SCORE, tl.float32)
    second_best = best
    best_panel_start = tl.full((BLOCK_N,), 0, tl.int32)
    for panel_start in range(start, stop, BLOCK_K):
        if members_ptr is None:
            lane_ptrs = points_ptr + lanes * WIDTH  # which the compiler keeps out of the loop
            center_operand = load_operand(lane_ptrs, tl.cast(panel_start, tl.int64), WIDTH, IS_RIGHT=True)
            center_norms = tl.load(norms_ptr + lanes + panel_start)
        else:
            members = tl.load(members_ptr + tl.minimum(panel_start + lanes, stop - 1)).to(tl.int64)
            center_operand = load_operand(points_ptr, members, WIDTH, IS_RIGHT=True)
            center_norms = tl.where(panel_start + lanes < stop, tl.load(norms_ptr + members), UNBOUNDED_SCORE)
        products = multiply_operands(row_operand, center_operand, WIDTH)
        factors = tl.full(products.shape, -2, tl.float32)
        scores = tl.fma(products, factors, tl.broadcast_to(center_norms[None, :], products.shape))
        lane_best = tl.minimum(lane_best, scores)
        panel_best = tl.min(scores, 1)
        second_best = tl.minimum(second_best, tl.maximum(best, panel_best))
        best_panel_start = tl.where(panel_best < best, panel_start, best_panel_start)
        best = tl.minimum(best, panel_best)

    best_lane = tl.min(tl.where(lane_best == best[:, None], lanes[None, :], BLOCK_K), 1)
    other_lanes = tl.where(lanes[None, :] == best_lane[:, None], UNBOUNDED_SCORE, lane_best)
    second_best = tl.minimum(second_best, tl.min(other_lanes, 1))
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
        row_operand, centers, batch_index, None, 0, stop, WIDTH, BLOCK_N, BLOCK_K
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
