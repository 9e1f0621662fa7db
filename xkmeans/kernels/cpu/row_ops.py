"""Operations on one row. Those that sums need have one name for a dense array (b, n, d) and for a `Csr`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba.core import types
from numba.extending import overload
from numpy import float64

from .jit import INLINE_OPTIONS, compile_inline
from .simd import Pointer
from .simd.memory import (
    load_element,
    load_float64,
    load_masked,
    load_vector,
    offset_pointer,
    prefetch_line,
    store_vector,
)
from .simd.target import LANES
from .simd.vectors import absolute, convert_vector, fill_vector, multiply_add, reduce_sum

RowOperation = Callable[..., Any]

_MAX_SCALAR_COLUMNS = 6  # up to here, a scalar loop is faster than masked loads and a reduction


class Csr(NamedTuple):
    """The arrays of a SciPy CSR matrix."""

    row_starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray


@compile_inline
def load_or_one(factors: np.ndarray, flat_row: int) -> float:
    """A row's weight or scale. An empty `factors` means 1 for every row."""
    return load_element(factors, flat_row) if factors.size else 1.0


@compile_inline
def compute_cost(
    point: Pointer, point_scale: float, center: Pointer, center_scale: float, d: int, squared: bool
) -> float:
    """The squared L2 distance between the scaled points if `squared`, else their L1 distance."""
    if d <= _MAX_SCALAR_COLUMNS:
        cost = 0.0
        for column in range(d):
            difference = (
                load_float64(point, column) * point_scale - load_float64(center, column) * center_scale
            )
            cost += difference * difference if squared else abs(difference)
        return cost
    costs = fill_vector(0, float64)
    for column in range(0, d, LANES):
        point_values = convert_vector(load_masked(point, column, d), float64)
        center_values = convert_vector(load_masked(center, column, d), float64)
        differences = point_values * point_scale - center_values * center_scale
        costs = multiply_add(differences, differences, costs) if squared else costs + absolute(differences)
    return reduce_sum(costs)


def _overload_by_storage(dense_version: RowOperation, sparse_version: RowOperation) -> RowOperation:
    """Make `dense_version` callable from kernels, dispatching to `sparse_version` for a `Csr`."""

    @overload(dense_version, jit_options=INLINE_OPTIONS, strict=False)
    def select_version(data_type: types.Type, *other_types: types.Type) -> RowOperation:
        return dense_version if isinstance(data_type, types.Array) else sparse_version

    return dense_version


def _add_dense_row(data: np.ndarray, row: int, prefetch_row: int, factor: float, sums: Pointer) -> None:
    """Add `factor` times a row to `sums`."""
    d = data.shape[2]
    point = offset_pointer(data, row * d)
    tail_start = d - d % LANES
    for column in range(0, tail_start, LANES):
        prefetch_line(data, prefetch_row * d + column)
        values = convert_vector(load_vector(point, column), float64)
        store_vector(sums, column, multiply_add(values, factor, load_vector(sums, column)))
    prefetch_line(data, prefetch_row * d + d - 1)
    for column in range(tail_start, d):
        sums[column] += load_float64(point, column) * factor


def _add_sparse_row(data: Csr, row: int, prefetch_row: int, factor: float, sums: Pointer) -> None:
    for entry in range(data.row_starts[row], data.row_starts[row + 1]):
        sums[load_element(data.columns, entry)] += load_float64(data.values, entry) * factor


def _compute_dense_dot(data: np.ndarray, row: int, other: Pointer) -> float:
    """The dot product of a row with the d float64 values at `other`."""
    d = data.shape[2]
    point = offset_pointer(data, row * d)
    products = fill_vector(0, float64)
    for column in range(0, d, LANES):
        values = convert_vector(load_masked(point, column, d), float64)
        products = multiply_add(values, load_masked(other, column, d), products)
    return reduce_sum(products)


def _compute_sparse_dot(data: Csr, row: int, other: Pointer) -> float:
    result = 0.0
    for entry in range(data.row_starts[row], data.row_starts[row + 1]):
        result += load_float64(data.values, entry) * other[load_element(data.columns, entry)]
    return result


add_row = _overload_by_storage(_add_dense_row, _add_sparse_row)
compute_row_dot = _overload_by_storage(_compute_dense_dot, _compute_sparse_dot)
