"""Costs in float64, computed from the unpacked rows."""

import numpy as np

from .assign import (
    BATCH_INDEX_FIELD,
    CANDIDATE_COUNT_FIELD,
    FIRST_CANDIDATE_FIELD,
    MAX_CANDIDATES,
    RECORD_LENGTH,
    ROW_FIELD,
)
from .jit import compile_kernel
from .row_ops import compute_cost, load_or_one
from .simd.memory import load_element, offset_pointer, prefetch_line
from .simd.target import LANES
from .simd.tasks import claim_tasks
from .ties import is_near_tie, update_nearest

_ROWS_PER_TASK = 1024
_PREFETCH_DISTANCE = 2  # records


@compile_kernel
def compute_assigned_costs(
    task_counter: np.ndarray,
    data: np.ndarray,
    row_scales: np.ndarray,
    prepared_centers: np.ndarray,
    labels: np.ndarray,
    squared: bool,
    costs: np.ndarray,
) -> None:
    """Replace each 0 in `costs` (B, n) by the row's cost at its center; with empty `labels`, at center 0."""
    data_batch_size, n, d = data.shape
    batch_size, k, _ = prepared_centers.shape
    tasks_per_item = -(-n // _ROWS_PER_TASK)
    for task in claim_tasks(task_counter, batch_size * tasks_per_item):
        batch_index = task // tasks_per_item
        start = task % tasks_per_item * _ROWS_PER_TASK
        row_offset = batch_index % data_batch_size * n
        item_costs = offset_pointer(costs, batch_index * n)
        for row in range(start, min(start + _ROWS_PER_TASK, n)):
            if item_costs[row] != 0:
                continue
            label = load_element(labels, batch_index * n + row) if labels.size else 0
            center = offset_pointer(prepared_centers, (batch_index * k + label) * d)
            point = offset_pointer(data, (row_offset + row) * d)
            row_scale = load_or_one(row_scales, row_offset + row)
            item_costs[row] = compute_cost(point, row_scale, center, 1.0, d, squared)


@compile_kernel
def rescore_ambiguous_rows(
    data: np.ndarray,
    row_scales: np.ndarray,
    prepared_centers: np.ndarray,
    squared: bool,
    records: np.ndarray,
    labels: np.ndarray,
    has_ties: np.ndarray,
) -> int:
    """Label each recorded row by the float64 costs of its candidates, and return the number of near ties.

    The batch indices and rows of the near ties are moved to the front of `records`. `has_ties[0]` is set
    if there may be a near tie or an exact one.
    """
    data_batch_size, n, d = data.shape
    k = prepared_centers.shape[1]
    tie_count = 0
    for index in range(len(records)):
        later_record = offset_pointer(
            records, min(index + _PREFETCH_DISTANCE, len(records) - 1) * RECORD_LENGTH
        )
        later_row = later_record[BATCH_INDEX_FIELD] % data_batch_size * n + later_record[ROW_FIELD]
        for column in range(0, d, LANES):
            prefetch_line(data, later_row * d + column)

        record = offset_pointer(records, index * RECORD_LENGTH)
        batch_index = record[BATCH_INDEX_FIELD]
        row = record[ROW_FIELD]
        flat_row = batch_index % data_batch_size * n + row
        point = offset_pointer(data, flat_row * d)
        row_scale = load_or_one(row_scales, flat_row)
        has_overflowed = record[CANDIDATE_COUNT_FIELD] > MAX_CANDIDATES
        best_cost = second_cost = np.inf
        label = 0
        for candidate in range(k if has_overflowed else record[CANDIDATE_COUNT_FIELD]):
            center_index = candidate if has_overflowed else record[FIRST_CANDIDATE_FIELD + candidate]
            center = offset_pointer(prepared_centers, (batch_index * k + center_index) * d)
            cost = compute_cost(point, row_scale, center, 1.0, d, squared)
            if cost == best_cost:
                has_ties[0] = True
            best_cost, label, second_cost = update_nearest(cost, center_index, best_cost, label, second_cost)
        labels[batch_index, row] = label
        if is_near_tie(best_cost, second_cost):
            records[tie_count, BATCH_INDEX_FIELD] = batch_index
            records[tie_count, ROW_FIELD] = row
            tie_count += 1
            has_ties[0] = True
    return tie_count
