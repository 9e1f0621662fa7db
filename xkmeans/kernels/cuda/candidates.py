"""Finding each row's candidates: the centers that its upper bound does not rule out.

Centers lie along the first axis of the product here, so that a center's margin over the tile's rows is a
reduction within a thread. A row's candidates are a word for each lane, with a bit for each panel of a
*segment* of 32 panels, the first one highest. The words of several segments are combined by OR.
"""

import triton
import triton.language as tl

from .arguments import PackedCenters, PackedRows, RowLists, RowState, TileBounds, Wave
from .bounds import encode_margins
from .error_bounds import (
    BOUND_ROUNDING,
    UNBOUNDED_SCORE,
    compute_score_error,
    compute_search_radius,
    shrink_distance,
)
from .products import load_operand, multiply_operands
from .tiles import append_to_list, get_first_packed_row, locate_tile

PANELS_PER_WORD = tl.constexpr(32)
_TWO_BITS = tl.constexpr(3)  # mark two candidates that share a bit; rescoring further centers is harmless


@triton.jit
def _get_word_ptrs(words_ptr: tl.tensor, words: tl.tensor) -> tl.tensor:
    """A row's words are contiguous."""
    rows = tl.arange(0, words.shape[1])[None, :]
    return words_ptr + (rows * words.shape[0] + tl.arange(0, words.shape[0])[:, None])


@triton.jit
def _merge_words(words_ptr: tl.tensor, words: tl.tensor, has_previous: tl.tensor) -> None:
    word_ptrs = _get_word_ptrs(words_ptr, words)
    tl.debug_barrier()  # other threads may have stored the previous words
    previous = tl.load(word_ptrs, mask=has_previous, other=0)
    merged = previous | words
    tl.store(word_ptrs, tl.where(previous & words != 0, merged | _TWO_BITS, merged))


@triton.jit
def _has_several_bits(words: tl.tensor) -> tl.tensor:
    """Whether each row of the tile has more than one bit set in `words`."""
    return tl.sum(tl.where(words & (words - 1) != 0, 2, tl.minimum(words, 1)), 0) > 1


@triton.jit
def find_candidates_kernel(
    packed: PackedRows,
    packed_centers: PackedCenters,
    state: RowState,
    lists: RowLists,
    bounds: TileBounds,
    wave: Wave,
    WIDTH: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    """List the rows of a tile that have several candidates, and renew the margins of the scored centers.

    Without bounds, the rows are the ambiguous ones of a full scan, and every center is scored. With them,
    they are all rows in sorted order, and the centers are those on the tile's list.
    """
    row_count = packed.row_count
    padded_k = packed_centers.padded_k
    slot = tl.program_id(0).to(tl.int64)
    tile = wave.first_tile + slot
    batch_index, start = locate_tile(tile, row_count, BLOCK_N)
    if lists.lengths is None:
        list_length = row_count
        center_count = tl.load(bounds.center_counts + slot)
    else:
        list_length = tl.load(lists.lengths + batch_index).to(tl.int64)
        center_count = packed_centers.k.to(tl.int32)
    if (start >= list_length) | (center_count == 0):
        return

    positions = start + tl.arange(0, BLOCK_N)
    rows = tl.load(lists.rows + batch_index * row_count + tl.minimum(positions, list_length - 1))
    packed_rows = get_first_packed_row(packed, batch_index) + rows
    row_operand = load_operand(packed.points, packed_rows, WIDTH, IS_RIGHT=True)
    row_norms = tl.load(packed.norms + packed_rows)
    row_errors = tl.load(packed.errors + packed_rows)
    mask = (positions < list_length) & (row_errors >= 0)
    radii = compute_search_radius(
        tl.load(state.upper_bounds + batch_index * row_count + rows), row_errors, WIDTH
    )
    row_terms = tl.where(
        mask, row_norms - compute_score_error(row_norms, WIDTH) - radii * radii, UNBOUNDED_SCORE
    )
    packed_centers_ptr = packed_centers.points + batch_index * padded_k * WIDTH
    center_norms_ptr = packed_centers.norms + batch_index * padded_k
    if bounds.margins is not None:
        list_ptr = bounds.center_lists + slot * padded_k
        margins_ptr = bounds.margins + tile * padded_k
        max_radius = tl.max(tl.where(mask, radii, 0.0), 0)
        margin_bias = tl.load(bounds.margin_biases + tile)

    lanes = tl.arange(0, BLOCK_K)
    candidate_words_ptr = wave.candidate_words + slot * (BLOCK_N * BLOCK_K)
    has_several_segments = center_count > PANELS_PER_WORD * BLOCK_K
    words = tl.full((BLOCK_K, BLOCK_N), 0, tl.uint32)
    for segment_start in range(0, center_count, PANELS_PER_WORD * BLOCK_K):
        segment_stop = tl.minimum(segment_start + PANELS_PER_WORD * BLOCK_K, center_count)
        words = tl.full((BLOCK_K, BLOCK_N), 0, tl.uint32)
        for panel_start in range(segment_start, segment_stop, BLOCK_K):
            is_listed = panel_start + lanes < center_count
            centers = panel_start + lanes
            if bounds.margins is not None:
                centers = tl.load(list_ptr + tl.minimum(centers, center_count - 1))
            center_operand = load_operand(packed_centers_ptr, centers.to(tl.int64), WIDTH, IS_RIGHT=False)
            products = multiply_operands(center_operand, row_operand, WIDTH)
            center_norms = tl.where(is_listed, tl.load(center_norms_ptr + centers), UNBOUNDED_SCORE)
            # How far each score exceeds its row's limit. One instruction shifts the sign into the word.
            factors = tl.full(products.shape, -2, tl.float32)
            excess = tl.fma(products, factors, tl.broadcast_to(row_terms[None, :], products.shape))
            excess += center_norms[:, None]
            words = words << 1 | excess.to(tl.uint32, bitcast=True) >> 31
            if bounds.margins is not None:
                # √(excess + r²) − r falls as the radius r grows, so the largest radius serves for every row.
                distances = tl.sqrt(tl.maximum(tl.min(excess, 1), 0.0) + max_radius * max_radius)
                margins = shrink_distance(distances * (1 - BOUND_ROUNDING) - max_radius, WIDTH)
                tl.store(
                    margins_ptr + centers, encode_margins(margins, margin_bias).to(tl.uint8), mask=is_listed
                )

        panel_count = (segment_stop - segment_start + (BLOCK_K - 1)) // BLOCK_K
        words <<= (-panel_count + PANELS_PER_WORD).to(tl.uint32)
        if has_several_segments:
            _merge_words(candidate_words_ptr, words, segment_start > 0)

    # The assigned center is always a candidate, so a row with only one keeps its label.
    if has_several_segments:
        tl.debug_barrier()
        needs_rescore = mask & _has_several_bits(tl.load(_get_word_ptrs(candidate_words_ptr, words)))
    else:
        needs_rescore = mask & _has_several_bits(words)
        tl.store(_get_word_ptrs(candidate_words_ptr, words), words, mask=needs_rescore[None, :])
    append_to_list(
        wave.rescore_list, wave.rescore_count, slot * BLOCK_N + tl.arange(0, BLOCK_N), needs_rescore
    )
