"""The distance bounds of a chunk of rows: their update, and the selection of the rows that need scoring."""

from typing import NamedTuple

import numpy as np
from numpy import float32, int32

from .jit import compile_subroutine
from .quantize import PackedCenters
from .simd import Pointer
from .simd.masks import append_indices, pack_mask
from .simd.memory import load_vector, offset_pointer, store_vector
from .simd.target import LANES
from .simd.vectors import fill_vector, minimum, multiply_add, where

NO_GROUP = -1
LANE_MASK = 2**LANES - 1
SELECT_ASSIGNED = 1  # the rows that are assigned to a group
SELECT_NEAR = 2  # the other rows, whose lower bound to it is within their threshold

_ROUNDING_MARGIN = 2.0**-22  # widens a bound by more than the float32 rounding of its update


class Bounds(NamedTuple):
    """Packed rows and bounds on their distances, in normalized units, padded to whole chunks."""

    packed_rows: np.ndarray  # (b, row_count, word_count)
    quantization_errors: np.ndarray  # (b, padded_rows): negative for a row to skip
    upper: np.ndarray  # (B, padded_rows): on the distance to the assigned center
    lower: np.ndarray  # (B, chunk_count, group_count, chunk_size): on the distance to a group's other centers


class Chunk(NamedTuple):
    """Pointers to one chunk's part of `Bounds`, and to the thread's buffers."""

    batch_index: int
    row_count: int
    packed_rows: Pointer
    word_count: int
    quantization_errors: Pointer
    upper: Pointer
    lower: Pointer
    group_stride: int  # from one group's lower bounds to the next
    assigned_groups: Pointer  # the group of each row's previous center if the row is active, else `NO_GROUP`
    best: Pointer  # each row's smallest lower bound so far
    best_slots: Pointer  # the slot of the center that has it
    second_best: Pointer  # each row's second smallest lower bound so far
    active_starts: Pointer  # the first row of each vector with an active row: one that may change its label
    selected_rows: Pointer  # the rows to score against the current group
    selected_masks: Pointer  # `start << LANES | lane bits` for each vector with a selected row


def estimate_cycles(bounds: Bounds, centers: PackedCenters) -> int:
    """The approximate CPU cycles of scoring the rows of `bounds` against `centers`."""
    return bounds.upper.size * (8 + centers.panels[0].size // 64)


@compile_subroutine
def update_bounds(chunk: Chunk, centers: PackedCenters, previous_labels: Pointer, labels: Pointer) -> int:
    """Widen the bounds by the centers' drift, and copy the labels. Returns the number of active vectors."""
    k = centers.slot_centers.shape[1]
    center_drifts = offset_pointer(centers.center_drifts, chunk.batch_index * k)
    center_groups = offset_pointer(centers.center_groups, chunk.batch_index * k)
    # These two buffers are unused until scoring starts.
    drifts = chunk.second_best
    min_lower = chunk.best
    for start in range(0, chunk.row_count, LANES):
        store_vector(drifts, start, fill_vector(0, float32))
        store_vector(min_lower, start, fill_vector(np.inf, float32))
    for row in range(chunk.row_count):
        label = previous_labels[row]
        labels[row] = label
        drifts[row] = center_drifts[label]
        chunk.assigned_groups[row] = center_groups[label]

    for group in range(centers.group_drifts.shape[1]):
        group_lower = offset_pointer(chunk.lower, group * chunk.group_stride)
        group_drift = centers.group_drifts[chunk.batch_index, group]
        for start in range(0, chunk.row_count, LANES):
            lower = multiply_add(load_vector(group_lower, start), 1 - _ROUNDING_MARGIN, -group_drift)
            store_vector(group_lower, start, lower)
            store_vector(min_lower, start, minimum(load_vector(min_lower, start), lower))

    active_count = 0
    for start in range(0, chunk.row_count, LANES):
        upper = (load_vector(chunk.upper, start) + load_vector(drifts, start)) * (1 + _ROUNDING_MARGIN)
        is_active = load_vector(min_lower, start) <= upper
        groups = where(is_active, load_vector(chunk.assigned_groups, start), NO_GROUP)
        store_vector(chunk.upper, start, upper)
        store_vector(chunk.assigned_groups, start, groups)
        chunk.active_starts[active_count] = start
        active_count += pack_mask(is_active) != 0
    return active_count


@compile_subroutine
def reset_bounds(
    chunk: Chunk, group_count: int, has_lower_bounds: bool, nearest_groups: Pointer, labels: Pointer
) -> int:
    """Activate every row, with an infinite upper bound and label 0. Returns the number of active vectors.

    If `has_lower_bounds`, rows are assigned to `nearest_groups`. Otherwise the lower bounds are zeroed.
    """
    for row in range(chunk.row_count):
        labels[row] = 0
    for start in range(0, chunk.row_count, LANES):
        is_active = load_vector(chunk.quantization_errors, start) >= 0
        store_vector(chunk.upper, start, where(is_active, fill_vector(np.inf, float32), -np.inf))
        chunk.active_starts[start // LANES] = start
        if has_lower_bounds:
            store_vector(
                chunk.assigned_groups, start, where(is_active, load_vector(nearest_groups, start), NO_GROUP)
            )
            continue
        store_vector(chunk.assigned_groups, start, fill_vector(NO_GROUP, int32))
        for group in range(group_count):
            store_vector(chunk.lower, group * chunk.group_stride + start, fill_vector(0, float32))
    return -(-chunk.row_count // LANES)


@compile_subroutine
def select_rows(
    chunk: Chunk, group: int, active_count: int, thresholds: Pointer, selection: int
) -> tuple[int, int]:
    """Select the rows to score against `group`. `selection` combines `SELECT_ASSIGNED` and `SELECT_NEAR`.

    Returns the lengths of `chunk.selected_rows` and `chunk.selected_masks`.
    """
    lower = offset_pointer(chunk.lower, group * chunk.group_stride)
    assigned_filter = LANE_MASK if selection & SELECT_ASSIGNED else 0
    near_filter = LANE_MASK if selection & SELECT_NEAR else 0
    mask_count = 0
    for index in range(active_count):
        start = chunk.active_starts[index]
        near_bits = pack_mask(load_vector(lower, start) <= load_vector(thresholds, start))
        assigned_bits = pack_mask(load_vector(chunk.assigned_groups, start) == group)
        bits = assigned_bits & assigned_filter | near_bits & ~assigned_bits & near_filter
        chunk.selected_masks[mask_count] = start << LANES | bits
        mask_count += bits != 0
    selected_count = 0
    for index in range(mask_count):
        mask = chunk.selected_masks[index]
        selected_count = append_indices(chunk.selected_rows, selected_count, mask >> LANES, mask & LANE_MASK)
    store_vector(chunk.selected_rows, selected_count, fill_vector(0, int32))  # pads the last tile
    return selected_count, mask_count
