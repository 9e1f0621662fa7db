"""Kernels for CSR rows: norms, duplicate rows, and costs in float64."""

import numpy as np
from numpy import float64

from .jit import compile_kernel, compile_subroutine
from .row_ops import Csr, compute_row_dot, load_or_one
from .simd import Pointer
from .simd.memory import cast_pointer, load_element, load_float64, load_masked, offset_pointer
from .simd.target import LANES
from .simd.tasks import claim_tasks
from .simd.vectors import fill_vector, multiply_add, reduce_sum

ROWS_PER_TASK = 256

_HASH_MULTIPLIER = 1_000_003  # a prime
_MIN_INERTIA_FRACTION = 2.0**-12  # an assigned cost may lose 12 of its 53 bits to cancellation


@compile_kernel
def compute_squared_norms(task_counter: np.ndarray, data: Csr, squared_norms: np.ndarray) -> None:
    n = len(squared_norms)
    for task in claim_tasks(task_counter, -(-n // ROWS_PER_TASK)):
        for row in range(task * ROWS_PER_TASK, min((task + 1) * ROWS_PER_TASK, n)):
            squared_norm = 0.0
            for entry in range(data.row_starts[row], data.row_starts[row + 1]):
                value = load_float64(data.values, entry)
                squared_norm += value * value
            squared_norms[row] = squared_norm


@compile_kernel
def find_duplicates(
    data: Csr, squared_norms: np.ndarray, hash_table: np.ndarray, duplicate_of: np.ndarray
) -> None:
    """Fill `duplicate_of` with an earlier row that equals each row, or else the row itself.

    A collision in the zeroed `hash_table` evicts the earlier row, so some duplicates are not found.
    """
    norm_bits = cast_pointer(offset_pointer(squared_norms, 0), np.int64)
    for row in range(len(duplicate_of)):
        start = data.row_starts[row]
        length = data.row_starts[row + 1] - start
        row_hash = norm_bits[row]
        for entry in range(start, start + length):
            row_hash = row_hash * _HASH_MULTIPLIER + load_element(data.columns, entry)
        bucket = (row_hash ^ row_hash >> 29) % len(hash_table)
        other_row = hash_table[bucket]
        other_start = data.row_starts[other_row]
        other_length = data.row_starts[other_row + 1] - other_start
        is_equal = squared_norms[other_row] == squared_norms[row] and other_length == length
        for offset in range(length if is_equal else 0):
            entry = start + offset
            other_entry = other_start + offset
            is_equal &= load_element(data.columns, entry) == load_element(data.columns, other_entry)
            is_equal &= load_float64(data.values, entry) == load_float64(data.values, other_entry)
        duplicate_of[row] = hash_table[bucket] = other_row if is_equal else row


@compile_subroutine
def compute_squared_distance(
    data: Csr, row: int, row_scale: float, center: Pointer, d: int, norm_sum: float, min_fraction: float
) -> float:
    """‖x − c‖² by the expanded form, where `norm_sum` is ‖x‖² + ‖c‖².

    A result below `min_fraction` of `norm_sum` has cancelled, and is recomputed by direct differences.
    """
    squared_distance = norm_sum - 2 * row_scale * compute_row_dot(data, row, center)
    if squared_distance >= norm_sum * min_fraction:
        return squared_distance
    nonzero_columns_sum = 0.0
    zero_columns_sums = fill_vector(0, float64)
    zeros_start = 0
    end_entry = data.row_starts[row + 1]
    for entry in range(data.row_starts[row], end_entry + 1):
        zeros_end = int(load_element(data.columns, entry)) if entry < end_entry else d
        for column in range(zeros_start, zeros_end, LANES):
            values = load_masked(center, column, zeros_end)
            zero_columns_sums = multiply_add(values, values, zero_columns_sums)
        if entry < end_entry:
            difference = load_float64(data.values, entry) * row_scale - center[zeros_end]
            nonzero_columns_sum += difference * difference
        zeros_start = zeros_end + 1
    return nonzero_columns_sum + reduce_sum(zero_columns_sums)


@compile_kernel
def compute_assigned_costs(
    task_counter: np.ndarray,
    data: Csr,
    row_scales: np.ndarray,
    row_squared_norms: np.ndarray,
    prepared_centers: np.ndarray,
    center_squared_norms: np.ndarray,
    labels: np.ndarray,
    rows: np.ndarray,
    costs: np.ndarray,
) -> None:
    """Write to `costs` (B, n) the squared distance of each of `rows` to its assigned center."""
    batch_size, k, d = prepared_centers.shape
    for task in claim_tasks(task_counter, -(-len(rows) // ROWS_PER_TASK)):
        for batch_index in range(batch_size):
            for row_index in range(task * ROWS_PER_TASK, min((task + 1) * ROWS_PER_TASK, len(rows))):
                row = rows[row_index]
                row_scale = load_or_one(row_scales, row)
                label = labels[batch_index, row]
                center = offset_pointer(prepared_centers, (batch_index * k + label) * d)
                norm_sum = row_squared_norms[row] + center_squared_norms[batch_index, label]
                costs[batch_index, row] = compute_squared_distance(
                    data, row, row_scale, center, d, norm_sum, _MIN_INERTIA_FRACTION
                )
