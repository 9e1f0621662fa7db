"""The least-cost partition of sorted values into k intervals, by dynamic programming in NumPy.

An interval of weight W and weighted sum S costs Σ w x² − S² / W. The first term has the same total in every
partition, so the best one has the greatest gain Σ S² / W. Layer m of the program holds, for each end, the
greatest gain of m + 1 intervals and the start of the last. That start never decreases with the end or with m,
so divide and conquer finds a layer in O(n log n). All problems and all ends of a level are computed at once.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import generate_slices

_ENDS_PER_STEP = 2**14  # bounds the temporaries


class PrefixSums(NamedTuple):
    """Several problems, concatenated. Each has more than k values, in strictly ascending order."""

    weights: np.ndarray  # the total weight before each possible boundary, strictly ascending in a problem
    sums: np.ndarray  # the weighted sum of the values before it
    starts: np.ndarray  # (problems,): the index of the boundary before the first value
    ends: np.ndarray  # (problems,): the index of the boundary after the last value
    # (problems,): times its index, the gain that a boundary loses. It exceeds the rounding error of a gain,
    # so that of several optimal partitions every implementation finds the one with the lowest boundaries.
    penalties: np.ndarray


def partition_values(prefix: PrefixSums, k: int) -> np.ndarray:
    """The indices (problems, k + 1) of the boundaries of each problem's best partition."""
    # State i of layer m is the end `indices[i] + m + 1`, which leaves room for the other intervals.
    state_counts = prefix.ends - prefix.starts - k + 1
    first_states = np.repeat(np.cumsum(state_counts) - state_counts, state_counts).astype(np.int32)
    states = np.arange(len(first_states), dtype=np.int32)
    indices = np.repeat(prefix.starts.astype(np.int32), state_counts) + (states - first_states)

    gains = np.where(states == first_states, 0.0, -np.inf)
    min_predecessors = first_states
    table = []
    for layer in range(k):
        layer_prefix = prefix._replace(weights=prefix.weights[layer:], sums=prefix.sums[layer:])
        gains, predecessors = _solve_layer(layer_prefix, indices, gains, min_predecessors)
        gains -= np.repeat(prefix.penalties, state_counts) * (states - first_states)
        min_predecessors = np.maximum(predecessors - 1, first_states)
        table.append(_pack_ascending(predecessors))

    boundaries = [prefix.ends]
    best_states = np.cumsum(state_counts) - 1
    for layer in reversed(range(k)):
        best_states = np.flatnonzero(np.unpackbits(table[layer]))[best_states] - best_states
        boundaries.append(indices[best_states] + layer)
    return np.stack(boundaries[::-1], axis=1)


def _solve_layer(
    prefix: PrefixSums, indices: np.ndarray, previous_gains: np.ndarray, min_predecessors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each state's greatest gain, and the state of the previous layer that gives it."""
    state_count = len(indices)
    gains = np.empty(state_count)
    # Element −1, and so `state_count + 1`, precedes every state. Element `state_count` follows them.
    predecessors = np.zeros(state_count + 2, np.int32)
    predecessors[state_count] = state_count
    for level in reversed(range(state_count.bit_length())):
        stride = 1 << level
        level_states = np.arange(stride - 1, state_count, 2 * stride)
        for chunk in generate_slices(len(level_states), _ENDS_PER_STEP):
            states = level_states[chunk]
            highs = np.minimum(predecessors[np.minimum(states + stride, state_count)], states)
            lows = np.minimum(np.maximum(predecessors[states - stride], min_predecessors[states]), highs)
            counts = highs - lows + 1
            offsets = np.cumsum(counts) - counts
            candidates = np.repeat(lows - offsets, counts)
            candidates += np.arange(len(candidates))

            totals = _compute_interval_gains(prefix, indices[candidates], indices[states] + 1, counts)
            totals += previous_gains[candidates]
            gains[states] = best_gains = np.maximum.reduceat(totals, offsets)
            best_candidates = np.flatnonzero(totals == np.repeat(best_gains, counts))
            predecessors[states] = candidates[best_candidates[np.searchsorted(best_candidates, offsets)]]
    return gains, predecessors[:state_count]


def _compute_interval_gains(
    prefix: PrefixSums, starts: np.ndarray, ends: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """S² / W from each of `starts` to its end. `ends[i]` is that of the next `counts[i]` starts."""
    gains = np.repeat(prefix.sums[ends], counts)
    gains -= prefix.sums[starts]
    gains *= gains
    weights = np.repeat(prefix.weights[ends], counts)
    weights -= prefix.weights[starts]
    gains /= weights
    return gains


def _pack_ascending(values: np.ndarray) -> np.ndarray:
    """Two bits for each of the non-decreasing `values` below their count: bit `values[i] + i` is set."""
    bits = np.zeros(2 * len(values), bool)
    bits[values + np.arange(len(values))] = True
    return np.packbits(bits)
