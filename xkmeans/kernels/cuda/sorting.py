"""Sorts and grouped maxima in a launch or two, with no synchronization, so that a graph can capture them."""

from typing import NamedTuple

import triton
import triton.language as tl

from ...arrays import Array, Namespace
from .launch import launch_kernel
from .tiles import locate_tile

_ROWS_PER_PROGRAM = 512
_SORTED_PER_PROGRAM = 16
_COMPARED_PER_STEP = 128


@triton.jit
def argsort_kernel(
    values_ptr: tl.tensor, order_ptr: tl.tensor, n: tl.tensor, BLOCK_N: tl.constexpr, BLOCK_M: tl.constexpr
) -> None:
    """A stable argsort of each row of (B, n), by counting the values that precede each one."""
    batch_index, start = locate_tile(tl.program_id(0), n, BLOCK_N)
    values_ptr += batch_index * n
    indices = start.to(tl.int32) + tl.arange(0, BLOCK_N)
    values = _load_sort_keys(values_ptr, indices, n)
    counts = tl.full((BLOCK_N, BLOCK_M), 0, tl.int32)
    for first in range(0, n.to(tl.int32), BLOCK_M):
        other_indices = first + tl.arange(0, BLOCK_M)
        others = _load_sort_keys(values_ptr, other_indices, n)[None, :]
        is_earlier = other_indices[None, :] < indices[:, None]
        counts += tl.where(is_earlier, others <= values[:, None], others < values[:, None]).to(tl.int32)
    tl.store(order_ptr + batch_index * n + tl.sum(counts, 1), indices.to(tl.int64), mask=indices < n)


@triton.jit
def _load_sort_keys(values_ptr: tl.tensor, indices: tl.tensor, n: tl.tensor) -> tl.tensor:
    values = tl.load(values_ptr + indices, mask=indices < n, other=0).to(tl.float64)
    return tl.where((indices < n) & (values == values), values, float("inf"))


@triton.jit
def argmax_by_label_kernel(
    values_ptr: tl.tensor,
    labels_ptr: tl.tensor,
    maxima_ptr: tl.tensor,
    indices_ptr: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    BLOCK_N: tl.constexpr,
) -> None:
    """Without `indices_ptr`, each label's largest value; with it, the first index that has that value.

    The values are compared as integers, which orders floats that are not negative, and puts those first.
    """
    batch_index, start = locate_tile(tl.program_id(0), n, BLOCK_N)
    rows = start + tl.arange(0, BLOCK_N)
    mask = rows < n
    values = tl.load(values_ptr + batch_index * n + rows, mask=mask, other=0).to(tl.int64, bitcast=True)
    clusters = batch_index * k + tl.load(labels_ptr + batch_index * n + rows, mask=mask, other=0)
    maxima = tl.load(maxima_ptr + clusters)  # a stale value only costs a needless atomic operation
    if indices_ptr is None:
        tl.atomic_max(maxima_ptr + clusters, values, mask=mask & (values > maxima), sem="relaxed")
    else:
        tl.atomic_min(indices_ptr + clusters, rows, mask=mask & (values == maxima), sem="relaxed")


@triton.jit
def scatter_rows_kernel(
    labels_ptr: tl.tensor,
    offsets_ptr: tl.tensor,
    row_order_ptr: tl.tensor,
    row_count: tl.tensor,
    k: tl.tensor,
    BLOCK_N: tl.constexpr,
) -> None:
    """A pass of a counting sort by label: advance each label's offset, and write the row there if asked."""
    batch_index, start = locate_tile(tl.program_id(0), row_count, BLOCK_N)
    rows = start + tl.arange(0, BLOCK_N)
    mask = rows < row_count
    labels = tl.load(labels_ptr + batch_index * row_count + rows, mask=mask, other=0)
    positions = tl.atomic_add(offsets_ptr + batch_index * k + labels, 1, mask=mask, sem="relaxed")
    if row_order_ptr is not None:
        tl.store(row_order_ptr + positions, rows.to(tl.int32), mask=mask)


def argsort_rows(xp: Namespace, values: Array) -> Array:
    batch_size, n = values.shape
    order = xp.empty(values.shape, dtype=xp.int64)
    launch_kernel(
        argsort_kernel,
        batch_size * triton.cdiv(n, _SORTED_PER_PROGRAM),
        values_ptr=xp.ascontiguousarray(values),
        order_ptr=order,
        n=n,
        BLOCK_N=_SORTED_PER_PROGRAM,
        BLOCK_M=_COMPARED_PER_STEP,
    )
    return order


def argmax_by_label(xp: Namespace, values: Array, labels: Array, k: int) -> Array:
    batch_size, n = values.shape
    maxima = xp.full((batch_size, k), xp.iinfo(xp.int64).min, dtype=xp.int64)
    indices = xp.full((batch_size, k), n, dtype=xp.int64)
    for output in (None, indices):
        launch_kernel(
            argmax_by_label_kernel,
            batch_size * triton.cdiv(n, _ROWS_PER_PROGRAM),
            values_ptr=values,
            labels_ptr=labels,
            maxima_ptr=maxima,
            indices_ptr=output,
            n=n,
            k=k,
            BLOCK_N=_ROWS_PER_PROGRAM,
        )
    return indices % n


class Buckets(NamedTuple):
    order: Array  # (B, n), int32: the indices of each batch item by label; within a label, in any order
    sizes: Array  # (B × k,)
    ends: Array  # (B × k,): offsets into the flattened `order`


def sort_by_label(xp: Namespace, labels: Array, k: int) -> Buckets:
    batch_size, n = labels.shape

    def scatter_rows(offsets: Array, order: Array | None) -> None:
        launch_kernel(
            scatter_rows_kernel,
            batch_size * triton.cdiv(n, _ROWS_PER_PROGRAM),
            labels_ptr=labels,
            offsets_ptr=offsets,
            row_order_ptr=order,
            row_count=n,
            k=k,
            BLOCK_N=_ROWS_PER_PROGRAM,
        )

    sizes = xp.zeros(batch_size * k, dtype=xp.int64)
    scatter_rows(sizes, None)
    buckets = Buckets(xp.empty_like(labels), sizes, xp.cumsum(sizes) - sizes)
    scatter_rows(buckets.ends, buckets.order)  # which advances each start to its end
    return buckets
