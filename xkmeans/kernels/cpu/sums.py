"""Sums by label in float64, for dense and sparse rows.

A task is a fixed range of rows and a range of clusters. Each cluster receives its rows in the same order
however the clusters are partitioned, so the result does not depend on the number of threads.
"""

import numpy as np
from numpy import int32

from .jit import compile_kernel
from .row_ops import Csr, add_row, compute_row_dot, load_or_one
from .simd.masks import append_indices, pack_mask
from .simd.memory import (
    STACK_BUFFER_LENGTH,
    allocate_stack_buffer,
    load_element,
    load_masked,
    offset_pointer,
)
from .simd.target import LANES
from .simd.tasks import claim_tasks
from .simd.vectors import get_lane_indices

_PREFETCH_DISTANCE = 4  # rows


@compile_kernel
def accumulate_rows(
    task_counter: np.ndarray,
    data: np.ndarray | Csr,
    row_scales: np.ndarray,
    weights: np.ndarray,
    squared_norms: np.ndarray,
    labels: np.ndarray,
    previous_labels: np.ndarray,
    axes: np.ndarray,
    axis_offsets: np.ndarray,
    cluster_range_count: int,
    statistics: np.ndarray,
) -> None:
    """Add each row's (w·x, w, w·‖raw x‖²) to `statistics` (B, row_range_count, k, d + 2).

    With `previous_labels`, only move the rows whose label changed. With `axes`, multiply each weight by
    x·axes[label] − axis_offsets[label].
    """
    batch_size, row_range_count, k, width = statistics.shape
    data_batch_size, n = squared_norms.shape
    d = width - 2
    weight_column = d
    squared_norm_column = d + 1
    selected_rows = allocate_stack_buffer(int32)
    for task in claim_tasks(task_counter, batch_size * row_range_count * cluster_range_count):
        table_index = task // cluster_range_count
        batch_index = table_index // row_range_count
        row_range = table_index % row_range_count
        cluster_range = task % cluster_range_count
        first_cluster = cluster_range * k // cluster_range_count
        end_cluster = (cluster_range + 1) * k // cluster_range_count
        end_row = (row_range + 1) * n // row_range_count
        for start in range(row_range * n // row_range_count, end_row, STACK_BUFFER_LENGTH):
            row_count = min(STACK_BUFFER_LENGTH, end_row - start)
            row_offset = batch_index % data_batch_size * n + start
            new_labels = offset_pointer(labels, batch_index * n + start)
            old_labels = offset_pointer(previous_labels, batch_index * n + start)
            # Add the rows to their new clusters, then subtract them from their old ones.
            for is_removal in range(2 if previous_labels.size else 1):
                pass_labels = old_labels if is_removal else new_labels
                sign = -1.0 if is_removal else 1.0
                selected_count = 0
                for row in range(0, row_count, LANES):
                    clusters = load_masked(pass_labels, row, row_count)
                    mask = (clusters >= first_cluster) & (clusters < end_cluster)
                    mask = mask & (get_lane_indices() < row_count - row)
                    if previous_labels.size:
                        new_clusters = load_masked(new_labels, row, row_count)
                        mask = mask & (new_clusters != load_masked(old_labels, row, row_count))
                    selected_count = append_indices(selected_rows, selected_count, row, pack_mask(mask))

                for index in range(selected_count):
                    label = pass_labels[selected_rows[index]]
                    row = row_offset + selected_rows[index]
                    weight = sign * load_or_one(weights, row)
                    row_scale = load_or_one(row_scales, row)
                    if axes.size:
                        cluster = batch_index * k + label
                        projection = compute_row_dot(data, row, offset_pointer(axes, cluster * d)) * row_scale
                        weight *= projection - load_element(axis_offsets, cluster)
                    sums = offset_pointer(statistics, (table_index * k + label) * width)
                    later_row = (
                        row_offset + selected_rows[min(index + _PREFETCH_DISTANCE, selected_count - 1)]
                    )
                    add_row(data, row, later_row, weight * row_scale, sums)
                    sums[weight_column] += weight
                    sums[squared_norm_column] += weight * load_element(squared_norms, row)
