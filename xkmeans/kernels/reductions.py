"""The reductions over rows: each computes its result on one block, and merges the results of two."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from ..arrays import (
    Array,
    Namespace,
    find_top_indices,
    generate_slices,
    get_array_context,
    take_rows,
    to_host,
)
from .assignment import AssignedBlock
from .statistics import ClusterStatistics

Result = TypeVar("Result")

_VALUES_PER_STEP = 2**19  # fixed, so that free memory cannot change the rounding of a sum
# In units of eps. The same clusters in another order differ by this much rounding, which must not decide.
INERTIA_TOLERANCE_EPS = 64
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ divided by the golden ratio
_INDEX_MULTIPLIER = 0x4F1BBCDD  # 2³¹ divided by the golden ratio
_INT32_MAX = 2**31 - 1
NO_COST = -1.0  # in place of the cost of a row or cluster that has no weight


@dataclass(frozen=True)
class Reduction(Generic[Result]):
    """`compute` gives an array, or a `result_type` of arrays."""

    name: str  # identifies it in caches and checkpoints
    compute: Callable[[AssignedBlock], Result] = field(compare=False)
    merge: Callable[[Result, Result], Result] = field(compare=False)  # of earlier and later rows
    result_type: type | None = None  # a NamedTuple
    merge_in_place: Callable[[Result, Result], Result] | None = field(default=None, compare=False)


class CostlyRows(NamedTuple):
    """A priority sample: the rows of highest priority, which is weight × cost / √u for a uniform u."""

    priorities: Array  # (B, count), descending
    costs: Array  # (B, count)
    weights: Array  # (B, count)
    labels: Array  # (B, count)
    points: Array  # (B, count, d)

    def compute_probabilities(self, xp: Namespace) -> Array:
        """The probability (B, count) that each row was drawn: that its priority exceeds the lowest."""
        masses = self.costs * self.weights
        threshold = self.priorities[:, -1:]
        is_certain = (masses >= threshold) | (masses <= 0)
        return xp.where(is_certain, 1.0, masses / xp.where(is_certain, math.inf, threshold)) ** 2


class FarthestPerCluster(NamedTuple):
    costs: Array  # (B, k)
    points: Array  # (B, k, d)


def _add_statistics(first: ClusterStatistics, second: ClusterStatistics) -> ClusterStatistics:
    return ClusterStatistics(first.packed + second.packed)


def _add_statistics_in_place(first: ClusterStatistics, second: ClusterStatistics) -> ClusterStatistics:
    return ClusterStatistics(operator.iadd(first.packed, second.packed))


def _compute_inertia(assigned: AssignedBlock) -> Array:
    block = assigned.block
    costs = assigned.costs
    if block.sample_weights is not None:
        costs = costs * block.sample_weights
    xp = block.xp
    # CuPy gives each output of a sum along an axis one thread block, and a total sum the whole GPU.
    totals = xp.reshape(xp.sum(costs), (1,)) if costs.shape[0] == 1 else xp.sum(costs, axis=1)
    return totals * block.metric.objective_scale


def _compute_scatter(assigned: AssignedBlock) -> Array:
    block = assigned.block
    xp = block.xp
    batch_size, n, d = block.shape
    total = 0.0
    for rows in generate_slices(n, _VALUES_PER_STEP // (batch_size * d)):
        indices = block.context.arange(rows.stop - rows.start)[None, :] + rows.start
        offsets = block.take_points(xp.broadcast_to(indices, (batch_size, indices.shape[1])))
        offsets = offsets - assigned.centers
        squares = xp.vecdot(offsets, offsets)
        if block.weights is not None:
            squares = squares * block.weights[:, rows]
        total = total + xp.sum(squares, axis=1)
    return total


def _compute_row_digest(assigned: AssignedBlock) -> Array:
    """The sum of a hash of each row's index and values, so that it does not depend on the blocks."""
    block = assigned.block
    batch_size, n, d = block.shape
    column_keys = _mix_bits(np.arange(1, d + 1, dtype=np.uint64)) | np.uint64(1)
    digest = np.zeros((batch_size, 2), np.int32)
    for rows in generate_slices(n, n if block.is_sparse else _VALUES_PER_STEP // (batch_size * d)):
        if block.is_sparse:
            terms = _hash_values(block.data.data) * column_keys[to_host(block.data.indices)]
            hashes = np.diff(np.cumulative_sum(terms, include_initial=True)[None, to_host(block.data.indptr)])
        else:
            hashes = _hash_values(block.data[:, rows, :]) @ column_keys
        hashes += np.arange(rows.start, rows.stop, dtype=np.uint64) + np.uint64(assigned.rows.start)
        halves = _mix_bits(hashes).view(np.int32).reshape(batch_size, -1, 2)
        digest += halves.sum(axis=1, dtype=np.int32)
    return block.context.asarray(digest)


def _hash_values(values: Array) -> np.ndarray:
    """The same hash for equal values of any dtype, and 0 for zeros of either sign."""
    return _mix_bits((to_host(values).astype(np.float64) + 0.0).view(np.uint64))


def _mix_bits(words: np.ndarray) -> np.ndarray:
    """A bijection of 64-bit integers, in place."""
    words ^= words >> np.uint64(32)
    words *= _HASH_MULTIPLIER
    words ^= words >> np.uint64(32)
    return words


def _get_masked_costs(assigned: AssignedBlock) -> Array:
    costs = assigned.costs
    weights = assigned.block.weights
    return costs if weights is None else assigned.block.xp.where(weights > 0, costs, NO_COST)


def _draw_costly_rows(count: int, assigned: AssignedBlock) -> CostlyRows:
    block = assigned.block
    context = block.context
    xp = block.xp
    costs = _get_masked_costs(assigned)
    # u is a multiplicative hash of the row's index in the source, so the blocks do not affect the sample.
    hashes = context.arange(block.shape[1], xp.int32) + assigned.rows.start % _INT32_MAX
    hashes = ~(hashes * _INDEX_MULTIPLIER) & _INT32_MAX | 1
    priorities = costs / xp.sqrt(context.to_accumulator_dtype(hashes) / _INT32_MAX)
    if block.weights is not None:
        priorities = priorities * block.weights
    rows = find_top_indices(context, priorities, count)
    priorities, costs, labels = (
        take_rows(context, values, rows) for values in (priorities, costs, assigned.get_labels())
    )
    weights = xp.ones_like(costs) if block.weights is None else take_rows(context, block.weights, rows)
    return CostlyRows(priorities, costs, weights, labels, block.take_points(rows))


def _merge_costly_rows(count: int, first: CostlyRows, second: CostlyRows) -> CostlyRows:
    context = get_array_context(first.costs)
    both = CostlyRows(*(context.xp.concat(pair, axis=1) for pair in zip(first, second, strict=True)))
    indices = find_top_indices(context, both.priorities, count)
    return CostlyRows(*(take_rows(context, values, indices) for values in both))


def _find_farthest_per_cluster(assigned: AssignedBlock) -> FarthestPerCluster:
    block = assigned.block
    context = block.context
    k = assigned.centers.shape[1]
    costs = _get_masked_costs(assigned)
    labels = assigned.get_labels()
    rows = block.argmax_by_label(costs, labels, k)
    has_rows = take_rows(context, labels, rows) == context.arange(k, labels.dtype)
    return FarthestPerCluster(
        costs=block.xp.where(has_rows, take_rows(context, costs, rows), NO_COST),
        points=block.xp.astype(block.take_points(rows), assigned.centers.dtype),
    )


def _merge_farthest_per_cluster(first: FarthestPerCluster, second: FarthestPerCluster) -> FarthestPerCluster:
    xp = get_array_context(first.costs).xp
    is_farther = second.costs > first.costs
    return FarthestPerCluster(
        costs=xp.where(is_farther, second.costs, first.costs),
        points=xp.where(is_farther[..., None], second.points, first.points),
    )


STATISTICS = Reduction(
    "statistics",
    AssignedBlock.compute_statistics,
    _add_statistics,
    ClusterStatistics,
    _add_statistics_in_place,
)
INERTIA: Reduction[Array] = Reduction("inertia", _compute_inertia, operator.add)
# Σ w‖x − point‖² (b,) for a point (b, 1, d) in place of the centers, whatever the metric.
SCATTER: Reduction[Array] = Reduction("scatter", _compute_scatter, operator.add)
# Two int32 (b, 2) that identify the rows' values and their order. It ignores the centers.
ROW_DIGEST: Reduction[Array] = Reduction("row-digest", _compute_row_digest, operator.add)
FARTHEST_PER_CLUSTER = Reduction(
    "farthest-per-cluster", _find_farthest_per_cluster, _merge_farthest_per_cluster, FarthestPerCluster
)


def make_costly_rows_reduction(count: int) -> Reduction[CostlyRows]:
    """Draws `count` rows, each in proportion to its weighted cost squared. The costliest are certain."""
    compute = partial(_draw_costly_rows, count)
    return Reduction(f"costly-{count}", compute, partial(_merge_costly_rows, count), CostlyRows)
