"""Runs the packing kernels of `quantize` on a block's threads, each with a workspace of its own."""

import numpy as np

from ..normalization import compute_scale, estimate_origin
from .base import CompiledBlock
from .quantize import (
    Normalization,
    PackedCenters,
    allocate_packed_centers,
    allocate_row_workspace,
    pack_centers,
    pack_rows,
)
from .simd.target import LANES
from .threads import ROW_OVERHEAD_CYCLES

SLICE_WORDS = 2**21  # rows that are not cached are packed in slices of this many 32-bit words
_MIN_SLICE_ROWS = 1024


def choose_normalization(block: CompiledBlock, encoding: int) -> Normalization:
    origin = np.ascontiguousarray(estimate_origin(block))
    return Normalization(encoding, origin, compute_scale(block.max_row_norm))


def get_slice_row_count(words_per_row: int) -> int:
    return max(SLICE_WORDS // words_per_row, _MIN_SLICE_ROWS)


def run_row_packing(
    block: CompiledBlock, first_row: int, normalization: Normalization, words: np.ndarray, errors: np.ndarray
) -> None:
    """Fill `words` (b, row_count, word_count) and the quantization `errors`, from `first_row` on."""
    data_batch_size, row_count, _ = words.shape
    d = block.shape[2]
    source = (block.kernel_data, block.row_scales, first_row, normalization)

    def pack_tasks(task_counter: np.ndarray) -> None:
        pack_rows(task_counter, *source, words, errors, allocate_row_workspace(d))

    block.run_worker(pack_tasks, cycles=data_batch_size * row_count * (d + ROW_OVERHEAD_CYCLES))


def run_center_packing(
    block: CompiledBlock,
    prepared_centers: np.ndarray,
    drifts: np.ndarray,
    normalization: Normalization,
    packed_centers: PackedCenters,
) -> None:
    """Fill `packed_centers` from `prepared_centers` (B, k, d), which have moved by `drifts` (B, k)."""

    def pack_tasks(task_counter: np.ndarray) -> None:
        workspace = np.empty(2 * (prepared_centers.shape[2] + LANES), np.float32)
        pack_centers(task_counter, prepared_centers, drifts, normalization, packed_centers, workspace)

    block.run_worker(pack_tasks, cycles=2 * prepared_centers.size)


def pack_new_centers(
    block: CompiledBlock,
    points: np.ndarray,
    normalization: Normalization,
    slot_centers: np.ndarray,
    group_bits: int,
) -> PackedCenters:
    """`points` (B, k, d), packed in the order of `slot_centers`, with no drift."""
    packed = allocate_packed_centers(normalization.encoding, points.shape[2], slot_centers, group_bits)
    run_center_packing(block, points, np.zeros(points.shape[:2]), normalization, packed)
    return packed
