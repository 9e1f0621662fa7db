"""Labels for a few rows, for which packing the centers would take longer than direct comparisons."""

import numpy as np

from ...metrics import Metric
from .jit import compile_inline, compile_kernel
from .row_ops import compute_cost
from .simd import Pointer
from .simd.memory import load_vector, offset_pointer
from .simd.target import LANES
from .simd.vectors import absolute, convert_vector, fill_vector, multiply_add, reduce_sum
from .ties import is_near_tie, update_nearest

_SUPPORTED_DTYPES = (np.dtype(np.float32), np.dtype(np.float64))
_MAX_COST = 1e270  # below the largest squared norm that a `Block` accepts
_COLUMNS_PER_CHECK = 4 * LANES  # the reduction for a partial cost takes as long as this many columns
_UNDERFLOW_ERROR = 2.0**-100  # above the error that float32 underflow adds to a cost


def predict_small_batch(rows: np.ndarray, centers: np.ndarray, metric: Metric) -> np.ndarray | None:
    """Exact labels; or None if an unsupported layout, an invalid value or a near tie needs a `Block`."""
    has_supported_dtypes = rows.dtype in _SUPPORTED_DTYPES and centers.dtype in _SUPPORTED_DTYPES
    if has_supported_dtypes and rows.flags.carray and centers.flags.carray:
        labels = np.empty(len(rows), np.int32)
        if _label_rows(rows, centers, metric.squared, metric.unit_length, labels):
            return labels
    return None


@compile_inline
def _compute_point_scale(point: Pointer, d: int, unit_length: bool) -> float:
    return 1 / np.sqrt(compute_cost(point, 1.0, point, 0.0, d, True)) if unit_length else 1.0


@compile_inline
def _is_farther(rows: np.ndarray, row: int, center: Pointer, squared: bool, best_cost: float) -> bool:
    """Whether a partial cost, in the dtype of `rows`, proves that `center` is farther than `best_cost`."""
    d = rows.shape[1]
    threshold = best_cost * (1 + (d + 8) * 2.0**-23) + _UNDERFLOW_ERROR
    costs = fill_vector(0, rows.dtype)
    column = 0
    while column + LANES <= d:
        differences = load_vector(rows, row * d + column) - convert_vector(
            load_vector(center, column), rows.dtype
        )
        costs = multiply_add(differences, differences, costs) if squared else costs + absolute(differences)
        is_checked = column & _COLUMNS_PER_CHECK - 1 == 0 or column + 2 * LANES > d
        if is_checked and threshold < reduce_sum(costs) < np.inf:
            return True
        column += LANES
    return False


@compile_kernel
def _label_rows(
    rows: np.ndarray, centers: np.ndarray, squared: bool, unit_length: bool, labels: np.ndarray
) -> bool:
    """Fill `labels`, and return whether every row was valid and had no near tie."""
    k, d = centers.shape
    can_prune = not unit_length and centers.itemsize <= rows.itemsize  # the conversion must be exact
    for row in range(len(rows)):
        point = offset_pointer(rows, row * d)
        row_scale = _compute_point_scale(point, d, unit_length)
        best_cost = second_cost = np.inf
        label = 0
        for center_index in range(k):
            center = offset_pointer(centers, center_index * d)
            if can_prune and _is_farther(rows, row, center, squared, best_cost):
                continue
            center_scale = _compute_point_scale(center, d, unit_length)
            cost = compute_cost(point, row_scale, center, center_scale, d, squared)
            if not (cost < _MAX_COST and row_scale > 0):
                return False
            best_cost, label, second_cost = update_nearest(cost, center_index, best_cost, label, second_cost)
        if is_near_tie(best_cost, second_cost):
            return False
        labels[row] = label
    return True
