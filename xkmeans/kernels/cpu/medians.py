"""The weighted median of each column of each cluster, by a vectorized quickselect.

A task copies a few columns of one cluster into contiguous buffers, and selects in each. A buffer ends in
a vector of NaN, which no comparison selects, so that every load is a whole vector.
"""

from typing import NamedTuple

import numpy as np
from numpy import float64
from numpy.typing import DTypeLike

from .buffers import allocate_aligned
from .jit import compile_inline, compile_kernel, compile_subroutine
from .simd import Pointer
from .simd.masks import append_values, count_set_bits, pack_mask
from .simd.memory import (
    load_float64,
    load_masked,
    load_vector,
    offset_pointer,
    prefetch_line,
    store_transposed,
    store_vector,
)
from .simd.target import LANES
from .simd.tasks import claim_tasks
from .simd.vectors import convert_vector, fill_vector, minimum, reduce_min, reduce_sum, where

MAX_COLUMNS_PER_TASK = 32  # adjacent cache lines of a row load faster than scattered ones

_PREFETCH_DISTANCE = 16  # rows
_MIN_WINDOW_LENGTH = 512  # for a shorter column, sampling takes longer than it saves
_WINDOW_DEVIATIONS = 2.0  # of the sample median's rank, on each side; 5% of the windows miss the median
# Pivots are sampled by a linear congruential generator, so that no order of the rows takes quadratic time.
_RANDOM_MULTIPLIER = 6364136223846793005
_RANDOM_BITS = 20  # for each of three samples, from the high end of the state


class MedianWorkspace(NamedTuple):
    """One thread's buffers."""

    columns: np.ndarray  # (columns per task, capacity)
    weights: np.ndarray  # (capacity,), or empty if every weight is 1
    window: np.ndarray  # (capacity,): a sample of a column, then its values near the median
    candidates: np.ndarray  # (capacity,): the values that may still be the result
    candidate_weights: np.ndarray


def allocate_median_workspace(
    column_count: int, max_cluster_size: int, dtype: DTypeLike, is_weighted: bool
) -> MedianWorkspace:
    # An odd number of vectors, so that the columns map to different cache sets.
    capacity = ((max_cluster_size // LANES + 2) | 1) * LANES
    return MedianWorkspace(
        columns=allocate_aligned((column_count, capacity), dtype),
        weights=np.empty(capacity * is_weighted),
        window=allocate_aligned((capacity,), dtype),
        candidates=allocate_aligned((capacity,), dtype),
        candidate_weights=np.empty(capacity * is_weighted),
    )


@compile_subroutine
def _sum_values(values: Pointer, length: int) -> float:
    sums = fill_vector(0, float64)
    for start in range(0, length, LANES):
        sums = sums + load_masked(values, start, length)
    return reduce_sum(sums)


@compile_subroutine
def _sum_weights_up_to(
    values: Pointer, weights: Pointer, is_weighted: bool, length: int, pivot: float
) -> tuple[float, float]:
    """The weight of the values below `pivot`, and of those not above it."""
    if is_weighted:
        below = not_above = fill_vector(0, float64)
        for start in range(0, length, LANES):
            vector = load_vector(values, start)
            below = below + where(vector < pivot, load_vector(weights, start), 0.0)
            not_above = not_above + where(vector <= pivot, load_vector(weights, start), 0.0)
        return reduce_sum(below), reduce_sum(not_above)
    below_count = not_above_count = 0
    for start in range(0, length, LANES):
        vector = load_vector(values, start)
        below_count += count_set_bits(pack_mask(vector < pivot))
        not_above_count += count_set_bits(pack_mask(vector <= pivot))
    return float(below_count), float(not_above_count)


@compile_subroutine
def _select_by_weight(
    values: Pointer, length: int, target_weight: float, pivot: float, workspace: MedianWorkspace
) -> tuple[float, float]:
    """The smallest of `values` whose cumulative weight reaches `target_weight`, and that weight.

    `pivot`, the first one tried, must be one of the values.
    """
    is_weighted = workspace.weights.size > 0
    weights = offset_pointer(workspace.weights, 0)
    candidates = offset_pointer(workspace.candidates, 0)
    candidate_weights = offset_pointer(workspace.candidate_weights, 0)
    discarded_weight = 0.0  # of the values below every candidate
    random_state = length
    while True:
        below, not_above = _sum_weights_up_to(values, weights, is_weighted, length, pivot)
        keeps_lower_side = discarded_weight + below >= target_weight
        if not keeps_lower_side:
            discarded_weight += not_above
            if discarded_weight >= target_weight:
                return pivot, discarded_weight

        candidate_count = 0
        sign = 1.0 if keeps_lower_side else -1.0
        for start in range(0, length, LANES):
            vector = load_vector(values, start)
            bits = pack_mask(vector * sign < pivot * sign)
            if is_weighted:
                append_values(candidate_weights, candidate_count, load_vector(weights, start), bits)
            candidate_count = append_values(candidates, candidate_count, vector, bits)
        if candidate_count == 0:  # the weights add up to less than before, by rounding
            return pivot, target_weight
        store_vector(candidates, candidate_count, fill_vector(np.nan, workspace.candidates.dtype))
        values = candidates
        weights = candidate_weights
        length = candidate_count

        random_state = random_state * _RANDOM_MULTIPLIER + 1
        first = values[_scale_random_bits(random_state, 1, length)]
        second = values[_scale_random_bits(random_state, 2, length)]
        third = values[_scale_random_bits(random_state, 3, length)]
        pivot = max(min(first, second), min(max(first, second), third))


@compile_inline
def _scale_random_bits(random_state: int, sample: int, length: int) -> int:
    bits = random_state >> (64 - sample * _RANDOM_BITS) & (1 << _RANDOM_BITS) - 1
    return bits * length >> _RANDOM_BITS


@compile_subroutine
def _find_successor(values: Pointer, length: int, value: float, workspace: MedianWorkspace) -> float:
    """The smallest of `values` above `value`; if there is none, `value`."""
    smallest = fill_vector(np.inf, workspace.columns.dtype)
    for start in range(0, length, LANES):
        vector = load_vector(values, start)
        smallest = minimum(smallest, where(vector > value, vector, np.inf))
    successor = reduce_min(smallest)
    return successor if successor < np.inf else value


@compile_subroutine
def _filter_window(values: Pointer, length: int, workspace: MedianWorkspace) -> tuple[int, int]:
    """Copy the unweighted `values` between two quantiles of a sample to `workspace.window` (Floyd–Rivest).

    Returns the number of values below the window, and the number in it.
    """
    window = offset_pointer(workspace.window, 0)
    padding = fill_vector(np.nan, workspace.window.dtype)
    stride = int(np.cbrt(length)) | 1
    sample_size = length // stride
    for index in range(sample_size):
        window[index] = values[index * stride]
    store_vector(window, sample_size, padding)
    radius = _WINDOW_DEVIATIONS * np.sqrt(sample_size) / 2
    low, _ = _select_by_weight(window, sample_size, sample_size / 2 - radius, float64(window[0]), workspace)
    high, _ = _select_by_weight(window, sample_size, sample_size / 2 + radius, low, workspace)

    below_count = window_length = 0
    for start in range(0, length, LANES):
        vector = load_vector(values, start)
        below_bits = pack_mask(vector < low)
        below_count += count_set_bits(below_bits)
        window_length = append_values(window, window_length, vector, pack_mask(vector <= high) ^ below_bits)
    store_vector(window, window_length, padding)
    return below_count, window_length


@compile_subroutine
def _compute_median(
    values: Pointer, length: int, total_weight: float, weight_tolerance: float, workspace: MedianWorkspace
) -> float:
    lower_target = total_weight / 2 * (1 - weight_tolerance)
    upper_target = total_weight / 2 * (1 + weight_tolerance)
    if length >= _MIN_WINDOW_LENGTH and not workspace.weights.size:
        below_count, window_length = _filter_window(values, length, workspace)
        if below_count < lower_target and upper_target <= below_count + window_length:
            values = offset_pointer(workspace.window, 0)
            length = window_length
            lower_target -= below_count
            upper_target -= below_count
    pivot = float64(values[length // 2])
    lower, cumulative_weight = _select_by_weight(values, length, lower_target, pivot, workspace)
    if cumulative_weight >= upper_target:
        return lower
    successor = _find_successor(values, length, lower, workspace)
    upper, _ = _select_by_weight(values, length, upper_target, successor, workspace)
    return (lower + upper) / 2


@compile_subroutine
def _gather_columns(
    data: Pointer, d: int, rows: Pointer, row_count: int, column_count: int, columns: np.ndarray
) -> None:
    """Copy the first `column_count` values of `rows` to `columns`, transposed. The last row may repeat."""
    capacity = columns.shape[1]
    tail_start = column_count - column_count % LANES
    last_index = row_count - 1
    for start in range(0, row_count, 4):
        first = offset_pointer(data, rows[start] * d)
        second = offset_pointer(data, rows[min(start + 1, last_index)] * d)
        third = offset_pointer(data, rows[min(start + 2, last_index)] * d)
        fourth = offset_pointer(data, rows[min(start + 3, last_index)] * d)
        for index in range(start + _PREFETCH_DISTANCE, min(start + _PREFETCH_DISTANCE + 4, row_count)):
            for column in range(0, column_count + LANES - 1, LANES):
                prefetch_line(data, rows[index] * d + column)
        for column in range(0, tail_start, LANES):
            store_transposed(
                columns,
                column * capacity + start,
                capacity,
                convert_vector(load_vector(first, column), columns.dtype),
                convert_vector(load_vector(second, column), columns.dtype),
                convert_vector(load_vector(third, column), columns.dtype),
                convert_vector(load_vector(fourth, column), columns.dtype),
            )
        for column in range(tail_start, column_count):
            destination = offset_pointer(columns, column * capacity + start)
            destination[0] = load_float64(first, column)
            destination[1] = load_float64(second, column)
            destination[2] = load_float64(third, column)
            destination[3] = load_float64(fourth, column)


@compile_kernel
def compute_medians_kernel(
    task_counter: np.ndarray,
    data: np.ndarray,
    weights: np.ndarray,
    sorted_rows: np.ndarray,
    cluster_offsets: np.ndarray,
    weight_tolerance: float,
    workspace: MedianWorkspace,
    medians: np.ndarray,
) -> None:
    """Write to `medians` (k, d) those of the non-empty clusters of `data` (n, d).

    Cluster i has the rows `sorted_rows[cluster_offsets[i] : cluster_offsets[i + 1]]`. Where half the weight,
    within the relative `weight_tolerance`, lies on each side of an interval, the median is its midpoint.
    """
    k, d = medians.shape
    columns_per_task, capacity = workspace.columns.shape
    tasks_per_cluster = -(-d // columns_per_task)
    for task in claim_tasks(task_counter, k * tasks_per_cluster):
        cluster = task // tasks_per_cluster
        rows = offset_pointer(sorted_rows, cluster_offsets[cluster])
        row_count = cluster_offsets[cluster + 1] - cluster_offsets[cluster]
        first_column = task % tasks_per_cluster * columns_per_task
        column_count = min(columns_per_task, d - first_column) if row_count else 0
        total_weight = float(row_count)
        if weights.size:
            for index in range(row_count):
                workspace.weights[index] = weights[rows[index]]
            total_weight = _sum_values(offset_pointer(workspace.weights, 0), row_count)
        _gather_columns(
            offset_pointer(data, first_column), d, rows, row_count, column_count, workspace.columns
        )
        for column in range(column_count):
            values = offset_pointer(workspace.columns, column * capacity)
            store_vector(values, row_count, fill_vector(np.nan, workspace.columns.dtype))
            median = _compute_median(values, row_count, total_weight, weight_tolerance, workspace)
            medians[cluster, first_column + column] = median
