"""The kernel of `Block.partition_values`: the dynamic program of `kernels/partition.py`, on fewer states.

Lloyd's iteration in one dimension is monotone, and the optimum is one of its fixed points. So iterating from
the lowest possible boundaries bounds the optimal ones from below, and from the highest bounds them from
above. The program visits only the states between the two.
"""

from typing import NamedTuple

import numpy as np

from ..partition import PrefixSums
from .jit import compile_inline, compile_kernel, compile_subroutine
from .simd import Pointer
from .simd.memory import load_masked, load_vector, offset_pointer, store_vector
from .simd.target import LANES
from .simd.vectors import (
    convert_vector,
    divide,
    fill_vector,
    get_lane_indices,
    maximum,
    reduce_max,
    reduce_min,
    where,
)

_SUM_ERROR = 2.0**-51  # of one step of a prefix sum, as a fraction of the largest such sum


class _Workspace(NamedTuple):
    """The arrays of one problem. An index is a position in its prefix sums."""

    limits: np.ndarray  # (2, k + 1): the least and the greatest index of each boundary
    gains: np.ndarray  # (2, max_length): of the previous and of the current number of intervals
    predecessors: np.ndarray  # (2, max_length): the start of the last interval, likewise
    table: np.ndarray  # (k, bytes): each layer's ascending predecessors, as 2 bits each


def partition_values(prefix: PrefixSums, k: int) -> np.ndarray:
    max_length = int((prefix.ends - prefix.starts).max()) + LANES  # vectors are stored past the end
    workspace = _Workspace(
        np.empty((2, k + 1), np.int64),
        np.empty((2, max_length)),
        np.empty((2, max_length), np.int32),
        np.empty((k, max_length // 4 + 1), np.uint8),
    )
    boundaries = np.empty((len(prefix.starts), k + 1), np.int64)
    _partition_problems(prefix, workspace, boundaries)
    return boundaries


@compile_inline
def _bound_mean(weights: Pointer, sums: Pointer, start: int, end: int, error: float) -> float:
    """The mean of an interval, shifted by `error` for each of its values."""
    return (sums[end] - sums[start] + error * (end - start)) / (weights[end] - weights[start])


@compile_subroutine
def _advance_limits(
    weights: Pointer, sums: Pointer, limits: Pointer, k: int, direction: int, sum_error: float
) -> None:
    """Lloyd's iteration on the boundaries `limits`, which move only in `direction`, 1 or −1."""
    error = direction * sum_error  # no rounding may move a boundary too far
    for _ in range(limits[k]):
        has_moved = False
        for boundary in range(1, k):
            index = limits[boundary]
            lower_mean = _bound_mean(weights, sums, limits[boundary - 1], index, -error)
            upper_mean = _bound_mean(weights, sums, index, limits[boundary + 1], -error)
            midpoint = (lower_mean + upper_mean) / 2
            last_index = limits[boundary + direction] - direction
            while index != last_index:
                # Times `direction`, these differences are the weighted value and the weight of one point.
                value_sum = sums[index + direction] - sums[index]
                if value_sum + sum_error >= midpoint * (weights[index + direction] - weights[index]):
                    break
                index += direction
            has_moved |= index != limits[boundary]
            limits[boundary] = index
        if not has_moved:
            break


@compile_subroutine
def _solve_layer(weights: Pointer, sums: Pointer, penalty: float, layer: int, workspace: _Workspace) -> None:
    """For each end of interval `layer`, find its best start.

    Each level halves the stride between ends, down to `LANES`. The ends between those fill one vector.
    """
    max_length = workspace.gains.shape[1]
    gains = offset_pointer(workspace.gains, layer % 2 * max_length)
    previous_gains = offset_pointer(workspace.gains, (layer + 1) % 2 * max_length)
    predecessors = offset_pointer(workspace.predecessors, layer % 2 * max_length)
    previous_predecessors = offset_pointer(workspace.predecessors, (layer + 1) % 2 * max_length)
    first_start = workspace.limits[0, layer]
    last_start = workspace.limits[1, layer]
    first_end = workspace.limits[0, layer + 1]
    last_end = workspace.limits[1, layer + 1]
    stride = 1
    while 2 * stride <= last_end - first_end + 1:
        stride *= 2
    while stride >= LANES:
        for end in range(first_end + stride - 1, last_end + 1, 2 * stride):
            low = predecessors[end - stride] if end - stride >= first_end else first_start
            high = predecessors[end + stride] if end + stride <= last_end else last_start
            high = min(high, end - 1)
            low = min(max(low, previous_predecessors[min(end, last_start)]), high)
            best_gains = fill_vector(-np.inf, np.float64)
            best_starts = fill_vector(low, np.int32)
            for start in range(low, high + 1, LANES):
                starts = get_lane_indices() + start
                interval_sums = sums[end] - load_masked(sums, start, last_end + 1)
                interval_weights = weights[end] - load_masked(weights, start, last_end + 1)
                totals = divide(interval_sums * interval_sums, interval_weights) + load_vector(
                    previous_gains, start
                )
                totals = where(starts <= high, totals, -np.inf)
                best_starts = where(totals > best_gains, starts, best_starts)
                best_gains = maximum(totals, best_gains)
            predecessors[end] = reduce_min(where(best_gains == reduce_max(best_gains), best_starts, high))
        stride //= 2

    for end in range(first_end, last_end + 1, LANES):
        low = predecessors[end - 1] if end > first_end else first_start
        high = predecessors[end + LANES - 1] if end + LANES - 1 <= last_end else min(last_start, last_end - 1)
        low = min(max(low, previous_predecessors[min(end, last_start)]), high)
        ends = get_lane_indices() + end
        end_sums = load_masked(sums, end, last_end + 1)
        end_weights = load_masked(weights, end, last_end + 1)
        best_gains = fill_vector(-np.inf, np.float64)
        best_starts = fill_vector(low, np.int32)
        for start in range(low, high + 1):
            interval_sums = end_sums - sums[start]
            totals = (
                divide(interval_sums * interval_sums, end_weights - weights[start]) + previous_gains[start]
            )
            totals = where(ends > start, totals, -np.inf)
            best_starts = where(totals > best_gains, start, best_starts)
            best_gains = maximum(totals, best_gains)
        store_vector(gains, end, best_gains - convert_vector(ends, np.float64) * penalty)
        store_vector(predecessors, end, best_starts)

    bits = offset_pointer(workspace.table, layer * workspace.table.shape[1])
    for byte in range((last_start - first_start + last_end - first_end) // 8 + 1):
        bits[byte] = 0
    predecessor = first_start
    for end in range(first_end, last_end + 1):
        predecessor = max(predecessor, predecessors[end])  # rounding must not break the order
        position = predecessor - first_start + end - first_end
        bits[position >> 3] |= 1 << (position & 7)


@compile_subroutine
def _read_predecessor(workspace: _Workspace, layer: int, end: int) -> int:
    """Decode `table`: the zero bits before the set bit of `end` count up from the least start."""
    bits = offset_pointer(workspace.table, layer * workspace.table.shape[1])
    rank = end - workspace.limits[0, layer + 1]
    position = set_count = 0
    while set_count <= rank:
        set_count += bits[position >> 3] >> (position & 7) & 1
        position += 1
    return workspace.limits[0, layer] + position - set_count


@compile_kernel
def _partition_problems(prefix: PrefixSums, workspace: _Workspace, boundaries: np.ndarray) -> None:
    k = len(workspace.table)
    for problem in range(len(prefix.starts)):
        offset = prefix.starts[problem]
        count = prefix.ends[problem] - offset
        weights = offset_pointer(prefix.weights, offset)
        sums = offset_pointer(prefix.sums, offset)
        max_sum = 0.0
        for index in range(count + 1):
            max_sum = max(max_sum, abs(sums[index]))
        for side in range(2):
            limits = offset_pointer(workspace.limits, side * (k + 1))
            for boundary in range(k):
                limits[boundary] = boundary + side * (count - k)
            limits[0] = 0
            limits[k] = count
            _advance_limits(weights, sums, limits, k, 1 - 2 * side, _SUM_ERROR * max_sum)

        workspace.gains[1, 0] = 0.0
        workspace.predecessors[1, 0] = 0
        for layer in range(k):
            _solve_layer(weights, sums, prefix.penalties[problem], layer, workspace)
        end = count
        for layer in range(k - 1, -1, -1):
            boundaries[problem, layer + 1] = offset + end
            end = _read_predecessor(workspace, layer, end)
        boundaries[problem, 0] = offset
