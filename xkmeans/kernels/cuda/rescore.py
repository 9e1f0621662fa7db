"""Deciding in float64, by the shared tie rule, the rows that have several candidates."""

import triton
import triton.language as tl

from ...arrays import HOST
from ..ties import get_tie_tolerance
from .arguments import PackedRows, Points, RowLists, RowState, TileBounds, Wave
from .candidates import PANELS_PER_WORD
from .distances import compute_pair_costs
from .tiles import get_bit_index, get_first_point, locate_tile

_TIE_TOLERANCE = tl.constexpr(get_tie_tolerance(HOST))
NO_INDEX = tl.constexpr(2**30)  # beyond every list of centers


@triton.jit
def _pop_candidates(words: tl.tensor, mask: tl.tensor, BLOCK_K: tl.constexpr) -> tl.tuple:
    """The list position of one candidate of each row in `mask`, and the words without it."""
    lanes = tl.arange(0, BLOCK_K)[None, :]
    lane = tl.min(tl.where(words != 0, lanes, BLOCK_K), 1)
    is_selected = lanes == lane[:, None]
    word = tl.sum(tl.where(is_selected, words, 0), 1)
    bit = word & -word
    panel = -get_bit_index(bit) + (PANELS_PER_WORD - 1)
    positions = tl.where(word != 0, panel * BLOCK_K + lane, NO_INDEX)
    return positions, tl.where(is_selected & mask[:, None], words ^ bit[:, None], words)


@triton.jit
def is_tied(costs: tl.tensor, min_costs: tl.tensor) -> tl.tensor:
    return costs <= min_costs + min_costs * _TIE_TOLERANCE


@triton.jit
def update_nearest(
    min_costs: tl.tensor,
    label_costs: tl.tensor,
    labels: tl.tensor,
    costs: tl.tensor,
    centers: tl.tensor,
    mask: tl.tensor,
) -> tl.tuple:
    """The tie rule, for one more center in any order."""
    costs = tl.where(mask, costs, float("inf"))
    min_costs = tl.minimum(min_costs, costs)
    is_preferred = (centers < labels) | (is_tied(label_costs, min_costs) == 0)
    is_selected = mask & is_tied(costs, min_costs) & is_preferred
    return min_costs, tl.where(is_selected, costs, label_costs), tl.where(is_selected, centers, labels)


@triton.jit
def rescore_kernel(
    data: Points,
    centers: Points,
    packed: PackedRows,
    state: RowState,
    lists: RowLists,
    bounds: TileBounds,
    wave: Wave,
    padded_k: tl.tensor,
    TILE_ROWS: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    """Label the rows that `find_candidates_kernel` listed. Their count is known only on the device."""
    k = centers.n
    row_count = packed.row_count
    rescore_count = tl.load(wave.rescore_count)
    for start in range(tl.program_id(0) * BLOCK_N, rescore_count, tl.num_programs(0) * BLOCK_N):
        mask = start + tl.arange(0, BLOCK_N) < rescore_count
        entries = tl.load(wave.rescore_list + tl.minimum(start + tl.arange(0, BLOCK_N), rescore_count - 1))
        slots = (entries // TILE_ROWS).to(tl.int64)
        batch_indices, tile_starts = locate_tile(wave.first_tile + slots, row_count, TILE_ROWS)
        rows = tl.load(lists.rows + batch_indices * row_count + tile_starts + entries % TILE_ROWS)
        data_rows = get_first_point(data, batch_indices) + packed.first_row + rows
        center_counts = (
            k.to(tl.int32) if bounds.center_counts is None else tl.load(bounds.center_counts + slots)
        )
        word_offsets = entries[:, None].to(tl.int64) * BLOCK_K + tl.arange(0, BLOCK_K)[None, :]
        words = tl.load(wave.candidate_words + word_offsets, mask=mask[:, None], other=0)
        words = words.to(tl.int32, bitcast=True)

        min_costs = tl.full((BLOCK_N,), float("inf"), tl.float64)
        second_costs = min_costs
        label_costs = min_costs
        labels = tl.full((BLOCK_N,), NO_INDEX, tl.int32)
        positions, words = _pop_candidates(words, mask, BLOCK_K)
        while tl.min(positions, 0) < NO_INDEX:
            is_active = positions < NO_INDEX
            indices = positions
            if bounds.center_lists is not None:
                indices = tl.load(bounds.center_lists + slots * padded_k + positions, mask=is_active, other=0)
            center_rows = batch_indices * k + indices
            costs = compute_pair_costs(data, data_rows, centers, center_rows, is_active, BLOCK_D)
            second_costs = tl.minimum(
                second_costs, tl.where(is_active, tl.maximum(min_costs, costs), second_costs)
            )
            min_costs, label_costs, labels = update_nearest(
                min_costs, label_costs, labels, costs, indices, is_active
            )

            # A bit stands for a panel in every segment, so those are visited before the next bit.
            positions += PANELS_PER_WORD * BLOCK_K
            is_exhausted = positions >= center_counts
            next_positions, words = _pop_candidates(words, is_exhausted, BLOCK_K)
            positions = tl.where(is_exhausted, next_positions, positions)

        outputs = batch_indices * row_count + rows
        tl.store(state.labels + outputs, labels, mask=mask & (labels < k))
        tl.store(state.is_tied + outputs, 1, mask=mask & is_tied(second_costs, min_costs))
