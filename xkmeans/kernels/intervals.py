"""The optimal centers of one column, whose clusters are intervals of the sorted values.

This runs on the host for every backend, since differences of prefix sums need float64.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from ..arrays import generate_slices, to_host
from ..utils.threads import get_thread_count
from .block import Block
from .partition import PrefixSums

_VALUES_PER_TASK = 2**15  # the problems of a task, with their temporaries, fit the L2 cache
# Fractions of a problem's total scatter, to which the rounding error of its gains is proportional.
_TIE_PENALTY = 2.0**-47
_MIN_PRECISE_COST = 2.0**-30
_MAX_ROUNDS = 3  # of shortening the gaps; each gains about 10 digits
_WEIGHT_BITS = 52


class IntervalSolution(NamedTuple):
    centers: np.ndarray  # (b, k), ascending; the last repeats if a problem has fewer distinct values
    is_binned: np.ndarray  # (b,): the optimum is that of bins of the values
    is_precise: np.ndarray  # (b,): False if rounding may have hidden a better partition


def find_optimal_centers(block: Block, k: int, max_value_count: int) -> IntervalSolution:
    """Solve each problem of `block`. One of more than `max_value_count` distinct values is binned first."""
    batch_size, n, _ = block.shape
    values = to_host(block.data.toarray()).T if block.is_sparse else to_host(block.data)[..., 0]
    weights = None if block.weights is None else to_host(block.weights)

    def solve_task(items: slice) -> IntervalSolution:
        sorted_values, sorted_weights = _sort_values(
            values[items], None if weights is None else weights[items]
        )
        return _solve_sorted(block, sorted_values, sorted_weights, k, max_value_count)

    tasks = list(generate_slices(batch_size, _VALUES_PER_TASK // n))
    if len(tasks) == 1:
        return solve_task(tasks[0])
    with ThreadPoolExecutor(get_thread_count(block.config.threads)) as pool:
        return IntervalSolution(*map(np.concatenate, zip(*pool.map(solve_task, tasks), strict=True)))


def _sort_values(values: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The float64 `values` (b, n) in ascending order, and their weights, whose prefix sums are exact."""
    values = values.astype(np.result_type(values.dtype, np.float32), copy=False)
    if weights is None:
        return np.sort(values, axis=1).astype(np.float64, copy=False), np.broadcast_to(1.0, values.shape)
    if not (has_weight := weights > 0).all():  # a row of no weight takes the largest value of the others
        maxima = values.max(axis=1, keepdims=True, where=has_weight, initial=-np.inf)
        values = np.where(has_weight, values, np.nan_to_num(maxima, neginf=0))
    order = np.argsort(values, axis=1)
    order += np.arange(0, values.size, values.shape[1])[:, None]
    _, exponents = np.frexp(weights.sum(axis=1, keepdims=True, dtype=np.float64))
    integer_weights = np.ceil(np.ldexp(weights.take(order), _WEIGHT_BITS - exponents, dtype=np.float64))
    return values.take(order).astype(np.float64, copy=False), integer_weights * 2.0**-_WEIGHT_BITS


def _solve_sorted(
    block: Block, values: np.ndarray, weights: np.ndarray, k: int, max_value_count: int
) -> IntervalSolution:
    is_boundary, is_binned = _mark_boundaries(values, max_value_count)
    positions = values
    for _ in range(_MAX_ROUNDS):
        boundaries, scatters = _find_boundaries(block, positions, weights, is_boundary, k)
        centers, costs = _compute_means_and_costs(values, weights, boundaries)
        is_precise = (costs >= _MIN_PRECISE_COST * scatters) | (costs == 0)
        if is_precise.all():
            break
        positions = _shorten_gaps(values, weights, costs)
    return IntervalSolution(centers, is_binned, is_precise)


def _mark_boundaries(values: np.ndarray, max_value_count: int) -> tuple[np.ndarray, np.ndarray]:
    """The mask (b, n + 1) of the indices at which an interval may start or end; and which are binned."""
    is_boundary = np.ones((len(values), values.shape[1] + 1), bool)
    is_boundary[:, 1:-1] = values[:, 1:] != values[:, :-1]
    is_binned = np.count_nonzero(is_boundary, axis=1) - 1 > max_value_count
    for item in np.flatnonzero(is_binned):
        # Half of the bin edges are equally spaced by rank. The others are the widest gaps, for the tails.
        edge_count = max_value_count // 2
        ranks = np.cumsum(is_boundary[item, 1:-1])
        gaps = np.diff(values[item])
        is_wide = gaps > np.partition(gaps, -edge_count)[-edge_count]
        is_boundary[item, 1:-1] &= is_wide | (ranks % (ranks[-1] // edge_count + 1) == 0)
    return is_boundary, is_binned


def _find_boundaries(
    block: Block, values: np.ndarray, weights: np.ndarray, is_boundary: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """The indices (b, k + 1) of the best boundaries, and each problem's scatter Σ w (x − mean)²."""
    prefix_weights = np.cumulative_sum(weights, axis=1, include_initial=True)
    offsets = values - _divide_or_zero(np.vecdot(values, weights), prefix_weights[:, -1])[:, None]
    weighted_offsets = offsets * weights
    scatters = np.vecdot(offsets, weighted_offsets)
    del offsets
    prefix_sums = np.cumulative_sum(weighted_offsets, axis=1, include_initial=True)[is_boundary]
    del weighted_offsets
    prefix_weights = prefix_weights[is_boundary]

    value_counts = np.count_nonzero(is_boundary, axis=1) - 1
    ends = np.cumsum(value_counts + 1) - 1
    starts = ends - value_counts
    # With at most k values, each is an interval, and the remaining intervals are empty.
    boundaries = starts[:, None] + np.minimum(np.arange(k + 1), value_counts[:, None])
    if (has_choice := value_counts > k).any():
        penalties = _TIE_PENALTY * scatters[has_choice]
        prefix = PrefixSums(prefix_weights, prefix_sums, starts[has_choice], ends[has_choice], penalties)
        boundaries[has_choice] = block.partition_values(prefix, k)
    return np.flatnonzero(is_boundary)[boundaries] % is_boundary.shape[1], scatters


def _compute_means_and_costs(
    values: np.ndarray, weights: np.ndarray, boundaries: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean (b, k) of each interval, and the total cost (b,), from differences within the intervals."""
    batch_size, n = values.shape
    sizes = np.diff(boundaries, axis=1)
    is_filled = sizes > 0
    sizes = sizes[is_filled]
    starts = (boundaries[:, :-1] + np.arange(batch_size)[:, None] * n)[is_filled]
    first_values = values.take(starts)
    offsets = values - np.repeat(first_values, sizes).reshape(values.shape)
    sums = np.add.reduceat((offsets * weights).ravel(), starts)
    mean_offsets = _divide_or_zero(sums, np.add.reduceat(weights.ravel(), starts))
    offsets -= np.repeat(mean_offsets, sizes).reshape(values.shape)
    means = np.repeat(values[:, -1:], is_filled.shape[1], axis=1)
    means[is_filled] = first_values + mean_offsets
    return means, np.vecdot(offsets * weights, offsets)


def _shorten_gaps(values: np.ndarray, weights: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """Values that have the same optimum but less scatter, given the `costs` (b,) of some partition.

    An interval across a gap g between two values of weight at least w costs at least w g² / 2. Where that
    exceeds `costs`, the gap is a boundary of the optimum, and stays one when it is shortened to this limit.
    """
    pair_weights = np.maximum(np.minimum(weights[:, 1:], weights[:, :-1]), 2.0**-_WEIGHT_BITS)
    max_gaps = 2 * np.sqrt(costs[:, None] / pair_weights)
    return np.cumulative_sum(np.minimum(np.diff(values, axis=1), max_gaps), axis=1, include_initial=True)


def _divide_or_zero(sums: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return sums / np.where(weights > 0, weights, 1)
