"""Assignment of CSR rows. The centers are stored as d × k, so each non-zero is a vector operation over k."""

from typing import NamedTuple

import numpy as np
from numpy import float32, int32

from ..portable.dense import AMBIGUOUS
from .buffers import allocate_aligned
from .csr import ROWS_PER_TASK, compute_squared_distance
from .jit import compile_inline, compile_kernel
from .row_ops import Csr, load_or_one
from .scores import keep_two_smallest
from .simd import Vector
from .simd.masks import append_indices, pack_mask
from .simd.memory import (
    allocate_stack_buffer,
    load_element,
    load_float64,
    load_vector,
    offset_pointer,
    prefetch_line,
    store_vector,
)
from .simd.target import LANES
from .simd.tasks import claim_tasks
from .simd.vectors import (
    absolute,
    fill_vector,
    get_lane_indices,
    maximum,
    multiply_add,
    reduce_max,
    reduce_min,
    where,
)
from .ties import is_near_tie, update_nearest

_COLUMNS_PER_TASK = 64  # a tile of this many columns by `LANES` centers fits the L1 cache
_TWO_SCORES = 2.001  # the best may rise and the second fall; rounded up
_PREFETCH_DISTANCE = 16  # non-zeros
_EXTRA_ROUNDINGS = 12  # in a score, beside the one for each non-zero
_MIN_RESCORE_FRACTION = 0.25  # a cost that decides a label may lose 2 bits to cancellation


class TransposedCenters(NamedTuple):
    """The centers in float32, and the state that lets the next call skip rows."""

    scale: float
    values: np.ndarray  # (d, padded k): −2 × `scale` × the centers
    squared_norms: np.ndarray  # (padded k,): of the scaled centers; infinity in the padding
    column_changes: np.ndarray  # (d,): the largest change of `values` in each column at the last update
    margins: np.ndarray  # (n,): a lower bound on each row's second best score minus its best; ≤ 0 if unknown


def allocate_transposed_centers(n: int, k: int, d: int, scale: float) -> TransposedCenters:
    padded_k = k + -k % (2 * LANES)
    values = allocate_aligned((d, padded_k), float32)
    values[...] = 0
    squared_norms = np.full(padded_k, np.inf, float32)
    return TransposedCenters(scale, values, squared_norms, np.empty(d, float32), margins=np.zeros(n))


@compile_kernel
def transpose_centers(task_counter: np.ndarray, centers: np.ndarray, transposed: TransposedCenters) -> None:
    """Update `transposed.values` and `transposed.column_changes` from `centers` (k, d)."""
    k, d = centers.shape
    padded_k = transposed.values.shape[1]
    factor = -2 * transposed.scale
    tile = allocate_stack_buffer(float32)
    changes = allocate_stack_buffer(float32)
    for task in claim_tasks(task_counter, -(-d // _COLUMNS_PER_TASK)):
        first_column = task * _COLUMNS_PER_TASK
        column_count = min(_COLUMNS_PER_TASK, d - first_column)
        for column in range(column_count):
            store_vector(changes, column * LANES, fill_vector(0, float32))
        for first_center in range(0, k, LANES):
            for column in range(column_count):
                source = offset_pointer(centers, first_column + column)
                for lane in range(LANES):
                    tile[column * LANES + lane] = source[min(first_center + lane, k - 1) * d] * factor
            for column in range(column_count):
                offset = (first_column + column) * padded_k + first_center
                values = load_vector(tile, column * LANES)
                change = absolute(values - load_vector(transposed.values, offset))
                store_vector(changes, column * LANES, maximum(load_vector(changes, column * LANES), change))
                store_vector(transposed.values, offset, values)
        for column in range(column_count):
            transposed.column_changes[first_column + column] = reduce_max(
                load_vector(changes, column * LANES)
            )


@compile_inline
def _score_row(
    data: Csr, row: int, row_factor: float, transposed: TransposedCenters, scores: np.ndarray
) -> tuple[Vector, Vector, Vector]:
    """Fill `scores` with ‖c‖² − 2 x·c for each center.

    Returns each lane's smallest score, the offset of the vector that holds it, and the second smallest.
    """
    padded_k = transposed.values.shape[1]
    best = second_best = fill_vector(np.inf, float32)
    best_offsets = fill_vector(0, int32)
    last_entry = len(data.columns) - 1
    offset = 0
    while offset < padded_k:
        # Four independent sums hide the latency of the additions. The padding leaves at least two.
        has_four_vectors = padded_k - offset >= 4 * LANES
        sums0 = load_vector(transposed.squared_norms, offset)
        sums1 = load_vector(transposed.squared_norms, offset + LANES)
        sums2 = sums3 = fill_vector(np.inf, float32)
        if has_four_vectors:
            sums2 = load_vector(transposed.squared_norms, offset + 2 * LANES)
            sums3 = load_vector(transposed.squared_norms, offset + 3 * LANES)
        for entry in range(data.row_starts[row], data.row_starts[row + 1]):
            value = float32(load_float64(data.values, entry) * row_factor)
            center_values = offset_pointer(
                transposed.values, load_element(data.columns, entry) * padded_k + offset
            )
            later_column = load_element(data.columns, min(entry + _PREFETCH_DISTANCE, last_entry))
            prefetch_line(transposed.values, later_column * padded_k + offset)
            prefetch_line(transposed.values, later_column * padded_k + offset + LANES)
            sums0 = multiply_add(load_vector(center_values, 0), value, sums0)
            sums1 = multiply_add(load_vector(center_values, LANES), value, sums1)
            if has_four_vectors:
                sums2 = multiply_add(load_vector(center_values, 2 * LANES), value, sums2)
                sums3 = multiply_add(load_vector(center_values, 3 * LANES), value, sums3)
        for sums in (sums0, sums1, sums2, sums3):
            store_vector(scores, offset, sums)
            best_offsets = where(sums < best, offset, best_offsets)
            best, second_best = keep_two_smallest(best, second_best, sums)
            offset += LANES
    return best, best_offsets, second_best


@compile_kernel
def assign_labels_kernel(
    task_counter: np.ndarray,
    data: Csr,
    row_scales: np.ndarray,
    row_squared_norms: np.ndarray,
    centers: np.ndarray,
    center_squared_norms: np.ndarray,
    transposed: TransposedCenters,
    max_norm_change: float,
    rows: np.ndarray,
    scores: np.ndarray,
    labels: np.ndarray,
) -> None:
    """Label `rows`: score in float32, and rescore the close centers in float64. A near tie gets `AMBIGUOUS`.

    A row is skipped while its margin exceeds twice the largest change of a score, which is bounded by
    `max_norm_change` and the changes in the row's non-zero columns. `scores` is a workspace.
    """
    k, d = centers.shape
    scale = transposed.scale
    candidates = allocate_stack_buffer(int32)
    for task in claim_tasks(task_counter, -(-len(rows) // ROWS_PER_TASK)):
        for row_index in range(task * ROWS_PER_TASK, min((task + 1) * ROWS_PER_TASK, len(rows))):
            row = rows[row_index]
            row_scale = load_or_one(row_scales, row)
            margin = transposed.margins[row]
            if margin > 0:
                margin -= _TWO_SCORES * max_norm_change
                change_factor = _TWO_SCORES * row_scale * scale
                for entry in range(data.row_starts[row], data.row_starts[row + 1]):
                    column_change = load_element(transposed.column_changes, load_element(data.columns, entry))
                    margin -= abs(load_float64(data.values, entry)) * column_change * change_factor
                    if margin <= 0:
                        break
                transposed.margins[row] = margin
            if margin > 0 or row_scale == 0:
                continue

            lane_best, lane_offsets, lane_second = _score_row(
                data, row, row_scale * scale, transposed, scores
            )
            best = reduce_min(lane_best)
            label = reduce_min(where(lane_best == best, lane_offsets + get_lane_indices(), k))
            second_best = reduce_min(where(get_lane_indices() == label % LANES, lane_second, lane_best))
            # A candidate has ‖c‖ ≤ ‖x‖ + ‖x − c‖, which bounds the error of its score without its norm.
            scaled_norm = row_squared_norms[row] * scale * scale
            roundings = data.row_starts[row + 1] - data.row_starts[row] + _EXTRA_ROUNDINGS
            relative_error = roundings * 2.0**-24
            threshold = best + relative_error * (24 * scaled_norm + 6 * max(best + scaled_norm, 0.0))
            threshold += roundings * 2.0**-120  # underflow
            second_error = 6 * relative_error * abs(second_best + scaled_norm)
            transposed.margins[row] = second_best - threshold - second_error
            labels[row] = label
            if second_best > threshold:
                continue

            best_cost = second_cost = np.inf
            for offset in range(0, k, LANES):
                is_candidate = (load_vector(scores, offset) <= threshold) & (get_lane_indices() < k - offset)
                for index in range(append_indices(candidates, 0, offset, pack_mask(is_candidate))):
                    candidate = candidates[index]
                    center = offset_pointer(centers, candidate * d)
                    norm_sum = row_squared_norms[row] + center_squared_norms[candidate]
                    cost = compute_squared_distance(
                        data, row, row_scale, center, d, norm_sum, _MIN_RESCORE_FRACTION
                    )
                    best_cost, label, second_cost = update_nearest(
                        cost, candidate, best_cost, label, second_cost
                    )
            labels[row] = AMBIGUOUS if is_near_tie(best_cost, second_cost) else label
