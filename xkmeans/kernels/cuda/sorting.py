"""Sorts and grouped maxima in a launch or two, with no synchronization, so that a graph can capture them."""

import triton
import triton.language as tl

from ...arrays import Array, Namespace
from .launch import launch_kernel
from .tiles import locate_tile

_ROWS_PER_PROGRAM = 512
_SORTED_PER_PROGRAM = 16
_COMPARED_PER_STEP = 64
_RUN_BITS = tl.constexpr(10)
_RUN_LENGTH = tl.constexpr(2**10)


@triton.jit
def _load_sort_keys(values_ptr: tl.tensor, indices: tl.tensor, n: tl.tensor) -> tl.tensor:
    values = tl.load(values_ptr + indices, mask=indices < n, other=0).to(tl.float64)
    return tl.where((indices < n) & (values == values), values, float("inf"))


@triton.jit
def sort_runs_kernel(
    values_ptr: tl.tensor,
    keys_ptr: tl.tensor,
    order_ptr: tl.tensor,
    n: tl.tensor,
    BLOCK_N: tl.constexpr,
    BLOCK_M: tl.constexpr,
) -> None:
    """A stable sort of each *run* of the rows (B, n), by counting the values that precede each one."""
    batch_index, start = locate_tile(tl.program_id(0), n, BLOCK_N)
    values_ptr += batch_index * n
    run_start = start.to(tl.int32) & -_RUN_LENGTH
    indices = start.to(tl.int32) + tl.arange(0, BLOCK_N)
    values = _load_sort_keys(values_ptr, indices, n)
    counts = tl.full((BLOCK_N, BLOCK_M), 0, tl.int32)
    for first in range(run_start, tl.minimum(run_start + _RUN_LENGTH, n.to(tl.int32)), BLOCK_M):
        other_indices = first + tl.arange(0, BLOCK_M)
        others = _load_sort_keys(values_ptr, other_indices, n)[None, :]
        is_earlier = other_indices[None, :] < indices[:, None]
        counts += tl.where(is_earlier, others <= values[:, None], others < values[:, None]).to(tl.int32)
    outputs = batch_index * n + run_start + tl.sum(counts, 1)
    tl.store(keys_ptr + outputs, values, mask=indices < n)
    tl.store(order_ptr + outputs, indices.to(tl.int64), mask=indices < n)


@triton.jit
def merge_runs_kernel(
    keys_ptr: tl.tensor,
    run_order_ptr: tl.tensor,
    order_ptr: tl.tensor,
    n: tl.tensor,
    BLOCK_N: tl.constexpr,
    BLOCK_M: tl.constexpr,
) -> None:
    """Merge the sorted runs: a key's rank is the sum of its ranks in each run, found by binary search."""
    batch_index, start = locate_tile(tl.program_id(0), n, BLOCK_N)
    keys_ptr += batch_index * n
    positions = start.to(tl.int32) + tl.arange(0, BLOCK_N)
    keys = _load_sort_keys(keys_ptr, positions, n)[:, None]
    ranks = tl.full((BLOCK_N,), 0, tl.int32)
    for first in range(0, n.to(tl.int32), BLOCK_M * _RUN_LENGTH):
        run_starts = first + tl.arange(0, BLOCK_M)[None, :] * _RUN_LENGTH
        counts = tl.full((BLOCK_N, BLOCK_M), 0, tl.int32)
        for bit in range(_RUN_BITS, -1, -1):
            trial_counts = counts + (1 << bit)
            probes = run_starts + tl.minimum(trial_counts, _RUN_LENGTH) - 1
            others = _load_sort_keys(keys_ptr, probes, n)
            precedes = tl.where(probes < positions[:, None], others <= keys, others < keys)
            counts = tl.where(precedes & (trial_counts <= _RUN_LENGTH), trial_counts, counts)
        ranks += tl.sum(counts, 1)
    indices = tl.load(run_order_ptr + batch_index * n + positions, mask=positions < n)
    tl.store(order_ptr + batch_index * n + ranks, indices, mask=positions < n)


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
    values = (values ^ -(2**63)).to(tl.uint64, bitcast=True)  # the same order, with 0 as the least
    # Other programs may raise these meanwhile. A stale value only costs a needless atomic operation.
    maxima = tl.load(maxima_ptr + clusters, volatile=True)
    if indices_ptr is None:
        tl.atomic_max(maxima_ptr + clusters, values, mask=mask & (values > maxima), sem="relaxed")
    else:
        tl.atomic_min(indices_ptr + clusters, rows, mask=mask & (values == maxima), sem="relaxed")


def argsort_rows(xp: Namespace, values: Array) -> Array:
    batch_size, n = values.shape
    keys = xp.empty(values.shape, dtype=xp.float64)
    run_order = xp.empty(values.shape, dtype=xp.int64)
    grid_size = batch_size * triton.cdiv(n, _SORTED_PER_PROGRAM)
    sizes = {"BLOCK_N": _SORTED_PER_PROGRAM, "BLOCK_M": _COMPARED_PER_STEP}
    launch_kernel(sort_runs_kernel, grid_size, xp.ascontiguousarray(values), keys, run_order, n, **sizes)
    if n <= _RUN_LENGTH.value:
        return run_order
    order = xp.empty_like(run_order)
    launch_kernel(merge_runs_kernel, grid_size, keys, run_order, order, n, **sizes)
    return order


def argmax_by_label(xp: Namespace, values: Array, labels: Array, k: int) -> Array:
    batch_size, n = values.shape
    maxima = xp.zeros((batch_size, k), dtype=xp.uint64)
    indices = xp.full((batch_size, k), n, dtype=xp.int64)
    grid_size = batch_size * triton.cdiv(n, _ROWS_PER_PROGRAM)
    for output in (None, indices):
        launch_kernel(
            argmax_by_label_kernel, grid_size, values, labels, maxima, output, n, k, BLOCK_N=_ROWS_PER_PROGRAM
        )
    return indices % n
