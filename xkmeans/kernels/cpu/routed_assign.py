"""The kernel of routed assignment: choose each row's probes, bucket the rows by group, and score the buckets.

A score is an interval around a distance. Where two intervals overlap, at the last probe or at the nearest
center, float64 costs decide, so the labels do not depend on the encoding.
"""

from typing import NamedTuple

import numpy as np
from numpy import int32

from .jit import compile_inline, compile_kernel, compile_subroutine
from .quantize import Normalization, pack_rows
from .row_ops import compute_cost, load_or_one
from .scores import (
    MAX_KEY,
    GroupPanels,
    TilePrefetch,
    compute_scores,
    find_two_best_keys,
    get_key_scores,
    keep_two_smallest,
    make_keys,
)
from .simd import Pointer, Vector
from .simd.masks import append_indices, pack_mask
from .simd.memory import (
    broadcast_rows,
    get_row_pointers,
    load_element,
    load_tile,
    load_vector,
    offset_pointer,
    store_vector,
)
from .simd.target import LANES, TILE_ROWS, TILE_VALUES
from .simd.tasks import claim_tasks
from .simd.vectors import (
    fill_tile,
    fill_vector,
    get_lane_indices,
    maximum,
    minimum,
    reduce_two_smallest,
    sqrt,
)
from .ties import is_ranked_before


class PackedGroups(NamedTuple):
    """Points in groups of whole panels. The low `slot_bits` of a key are a point's slot in its group."""

    points: np.ndarray  # (1, count, d), prepared
    panels: np.ndarray  # (panel_count, words, LANES)
    slot_points: np.ndarray  # (panel_count * LANES,): the index of each slot's point, or −1
    first_panels: np.ndarray  # (group_count + 1,)
    quantization_errors: np.ndarray  # (group_count,)
    cancellation_errors: np.ndarray  # (group_count,)
    slot_bits: int
    relative_error: float


class RoutedQuery(NamedTuple):
    data: np.ndarray  # (1, n, d)
    row_scales: np.ndarray
    normalization: Normalization
    means: PackedGroups  # in one group
    centers: PackedGroups
    probe_count: int
    labels: np.ndarray  # (1, n)


class RoutedWorkspace(NamedTuple):
    """One thread's arrays, for a task of `row_count` rows."""

    packed_rows: np.ndarray  # (1, row_count, words)
    row_errors: np.ndarray  # (1, row_count)
    pack_counter: np.ndarray
    pack_buffer: np.ndarray
    mean_keys: np.ndarray  # (mean panels * TILE_VALUES,)
    ranked_keys: np.ndarray  # (probe_count + 2, LANES): lane i holds the keys of a tile's row i
    bucket_sizes: np.ndarray  # (group_count,)
    bucket_rows: np.ndarray  # (group_count, stride)
    bucket_lower: np.ndarray  # the same shape: the least distance to a center of the group
    upper: np.ndarray  # (row_count,): the largest distance to the nearest center, without the row's error
    best_lower: np.ndarray  # (row_count,)
    second_lower: np.ndarray  # (row_count,)
    costs: np.ndarray  # (max(row_count, probe_count),), float64
    integers: np.ndarray  # (3, stride), for the keys and lists of one group
    floats: np.ndarray  # (2, stride)


@compile_inline
def _get_lower_bounds(keys: Vector, points: PackedGroups, group: int) -> Vector:
    distances = sqrt(maximum(get_key_scores(keys, points.slot_bits), 0.0))
    return distances * (1 - points.relative_error) - load_element(points.quantization_errors, group)


@compile_inline
def _get_upper_bounds(keys: Vector, points: PackedGroups, group: int) -> Vector:
    scores = maximum(get_key_scores(keys, points.slot_bits), 0.0)
    distances = sqrt(scores + load_element(points.cancellation_errors, group))
    return (distances + load_element(points.quantization_errors, group)) * (1 + points.relative_error)


@compile_inline
def _get_group_panels(points: PackedGroups, group: int) -> GroupPanels:
    first_panel = points.first_panels[group]
    stride = points.panels.shape[1] * LANES
    panel_count = points.first_panels[group + 1] - first_panel
    return GroupPanels(offset_pointer(points.panels, first_panel * stride), panel_count, stride)


@compile_inline
def _compute_row_cost(query: RoutedQuery, row: int, points: PackedGroups, index: int) -> float:
    d = query.data.shape[2]
    row_scale = load_or_one(query.row_scales, row)
    point = offset_pointer(points.points, index * d)
    return compute_cost(offset_pointer(query.data, row * d), row_scale, point, 1.0, d, True)


@compile_subroutine
def _score_tile(
    encoding: int, workspace: RoutedWorkspace, rows: Pointer, points: PackedGroups, group: int, keys: Pointer
) -> None:
    """Write the keys of a tile of `rows` at every point of `group`, as (panel, row, lane)."""
    word_count = workspace.packed_rows.shape[2]
    row_pointers = get_row_pointers(workspace.packed_rows, word_count, rows)
    first_panel, panel_count, panel_stride = _get_group_panels(points, group)
    for index in range(panel_count):
        panel = offset_pointer(first_panel, index * panel_stride)
        scores = maximum(compute_scores(encoding, row_pointers, word_count, panel), 0.0)
        slots = get_lane_indices() + index * LANES
        store_vector(keys, index * TILE_VALUES, make_keys(scores, slots, points.slot_bits))


@compile_inline
def _rank_keys(
    keys: Pointer, panel_count: int, rank_count: int, ranked_keys: np.ndarray, lanes: Pointer
) -> None:
    """Write the `rank_count` smallest keys of each row of a tile, two in each pass."""
    min_keys = fill_vector(0, int32)
    for rank in range(0, rank_count, 2):
        store_vector(ranked_keys, rank * LANES, min_keys)
        min_key_tile = broadcast_rows(
            get_row_pointers(offset_pointer(ranked_keys, rank * LANES), 1, lanes), 0
        )
        best = second_best = fill_tile(fill_vector(MAX_KEY, int32))
        for panel in range(panel_count):
            # A key below `min_keys` wraps around to above every other.
            offsets = (load_tile(keys, panel * TILE_VALUES) - min_key_tile) & MAX_KEY
            best, second_best = keep_two_smallest(best, second_best, offsets)
        row_best, row_second = reduce_two_smallest(best, second_best)
        store_vector(ranked_keys, rank * LANES, row_best + min_keys)
        store_vector(ranked_keys, (rank + 1) * LANES, row_second + min_keys)
        min_keys = row_second + min_keys + 1


@compile_subroutine
def _rank_probes_exactly(
    query: RoutedQuery, workspace: RoutedWorkspace, row: int, tile_row: int, limit: float
) -> None:
    """Rank a row's groups by float64 costs, among those whose distance may be below `limit`."""
    means = query.means
    candidates = offset_pointer(workspace.integers, 0)
    count = 0
    for panel in range(len(means.panels)):
        keys = load_vector(workspace.mean_keys, panel * TILE_VALUES + tile_row * LANES)
        is_candidate = _get_lower_bounds(keys, means, 0) <= limit
        count = append_indices(candidates, count, panel * LANES, pack_mask(is_candidate))
    costs = workspace.costs
    for index in range(count):
        group = candidates[index]
        if means.slot_points[group] < 0:  # padding passes an infinite limit
            break
        cost = _compute_row_cost(query, row, means, group)
        rank = min(index, query.probe_count)
        while rank > 0 and cost < costs[rank - 1]:
            costs[rank] = costs[rank - 1]
            workspace.ranked_keys[rank, tile_row] = workspace.ranked_keys[rank - 1, tile_row]
            rank -= 1
        costs[rank] = cost
        workspace.ranked_keys[rank, tile_row] = group


@compile_subroutine
def _fill_buckets(query: RoutedQuery, workspace: RoutedWorkspace, first_row: int) -> None:
    """Append each row to the buckets of its `probe_count` nearest groups."""
    means = query.means
    row_count = workspace.packed_rows.shape[1]
    stride = workspace.bucket_rows.shape[1]
    keys = offset_pointer(workspace.mean_keys, 0)
    rows = offset_pointer(workspace.integers, stride)
    lanes = offset_pointer(workspace.integers, 2 * stride)
    store_vector(lanes, 0, get_lane_indices())
    limits = offset_pointer(workspace.floats, 0)
    sizes = offset_pointer(workspace.bucket_sizes, 0)
    bucket_rows = offset_pointer(workspace.bucket_rows, 0)
    for group in range(len(workspace.bucket_sizes)):
        sizes[group] = 0
    for start in range(0, row_count, TILE_ROWS):
        store_vector(rows, 0, minimum(get_lane_indices() + start, row_count - 1))
        _score_tile(query.normalization.encoding, workspace, rows, means, 0, keys)
        _rank_keys(keys, len(means.panels), query.probe_count + 1, workspace.ranked_keys, lanes)
        last_keys = load_vector(workspace.ranked_keys, (query.probe_count - 1) * LANES)
        next_keys = load_vector(workspace.ranked_keys, query.probe_count * LANES)
        upper = _get_upper_bounds(last_keys, means, 0) + load_vector(workspace.row_errors, start) * 2
        ambiguous_bits = pack_mask(_get_lower_bounds(next_keys, means, 0) <= upper)
        store_vector(limits, 0, upper)
        for tile_row in range(min(TILE_ROWS, row_count - start)):
            row = start + tile_row
            if load_element(workspace.row_errors, row) < 0:  # a zero-norm row
                continue
            if ambiguous_bits >> tile_row & 1:
                _rank_probes_exactly(query, workspace, first_row + row, tile_row, limits[tile_row])
            for rank in range(query.probe_count):
                group = (
                    load_element(workspace.ranked_keys, rank * LANES + tile_row) & (1 << means.slot_bits) - 1
                )
                bucket_rows[group * stride + sizes[group]] = row
                sizes[group] += 1


@compile_subroutine
def _score_bucket(query: RoutedQuery, workspace: RoutedWorkspace, group: int, labels: Pointer) -> None:
    """Update each row's best center, its upper bound, and its two smallest lower bounds."""
    centers = query.centers
    word_count = workspace.packed_rows.shape[2]
    stride = workspace.bucket_rows.shape[1]
    size = workspace.bucket_sizes[group]
    rows = offset_pointer(workspace.bucket_rows, group * stride)
    store_vector(rows, size, fill_vector(0, int32))  # completes the last tile
    best_keys = offset_pointer(workspace.integers, 0)
    second_keys = offset_pointer(workspace.integers, stride)
    panels = _get_group_panels(centers, group)
    for start in range(0, size, TILE_ROWS):
        tile = get_row_pointers(workspace.packed_rows, word_count, offset_pointer(rows, start))
        row_best, row_second = find_two_best_keys(
            query.normalization.encoding,
            tile,
            word_count,
            panels,
            centers.slot_bits,
            TilePrefetch(False, tile),
        )
        store_vector(best_keys, start, row_best)
        store_vector(second_keys, start, row_second)

    lower = offset_pointer(workspace.bucket_lower, group * stride)
    upper = offset_pointer(workspace.floats, 0)
    second_lower = offset_pointer(workspace.floats, stride)
    for start in range(0, size, LANES):
        keys = load_vector(best_keys, start)
        store_vector(lower, start, _get_lower_bounds(keys, centers, group))
        store_vector(upper, start, _get_upper_bounds(keys, centers, group))
        store_vector(second_lower, start, _get_lower_bounds(load_vector(second_keys, start), centers, group))
    slot_points = offset_pointer(centers.slot_points, centers.first_panels[group] * LANES)
    slot_mask = (1 << centers.slot_bits) - 1
    row_upper = offset_pointer(workspace.upper, 0)
    row_best_lower = offset_pointer(workspace.best_lower, 0)
    row_second_lower = offset_pointer(workspace.second_lower, 0)
    for index in range(size):
        row = rows[index]
        old_best = row_best_lower[row]
        label = slot_points[best_keys[index] & slot_mask]
        labels[row] += (label - labels[row]) * (lower[index] < old_best)  # a branch would be mispredicted
        row_best_lower[row] = min(old_best, lower[index])
        row_second_lower[row] = min(row_second_lower[row], second_lower[index], max(old_best, lower[index]))
        row_upper[row] = min(row_upper[row], upper[index])


@compile_subroutine
def _rescore_bucket(
    query: RoutedQuery, workspace: RoutedWorkspace, group: int, first_row: int, keys: Pointer
) -> None:
    """Compare the float64 costs of the centers that may be within a row's `upper` bound."""
    centers = query.centers
    stride = workspace.bucket_rows.shape[1]
    limits = offset_pointer(workspace.upper, 0)
    labels = offset_pointer(query.labels, first_row)
    rows = offset_pointer(workspace.integers, 0)
    size = 0
    for pair in range(group * stride, group * stride + workspace.bucket_sizes[group]):
        rows[size] = load_element(workspace.bucket_rows, pair)
        size += load_element(workspace.bucket_lower, pair) <= limits[rows[size]]
    store_vector(rows, size, fill_vector(0, int32))
    slots = offset_pointer(workspace.integers, stride)
    first_panel = centers.first_panels[group]
    for start in range(0, size, TILE_ROWS):
        _score_tile(
            query.normalization.encoding, workspace, offset_pointer(rows, start), centers, group, keys
        )
        for tile_row in range(min(TILE_ROWS, size - start)):
            row = rows[start + tile_row]
            for panel in range(centers.first_panels[group + 1] - first_panel):
                row_keys = load_vector(keys, panel * TILE_VALUES + tile_row * LANES)
                bits = pack_mask(_get_lower_bounds(row_keys, centers, group) <= limits[row])
                for index in range(append_indices(slots, 0, (first_panel + panel) * LANES, bits)):
                    label = centers.slot_points[slots[index]]
                    if label < 0:
                        break
                    cost = _compute_row_cost(query, first_row + row, centers, label)
                    if is_ranked_before(cost, label, workspace.costs[row], labels[row]):
                        labels[row] = label
                        workspace.costs[row] = cost


@compile_kernel
def assign_routed_kernel(task_counter: np.ndarray, query: RoutedQuery, workspace: RoutedWorkspace) -> None:
    n = query.data.shape[1]
    row_count = workspace.packed_rows.shape[1]
    group_count = len(workspace.bucket_sizes)
    for task in claim_tasks(task_counter, -(-n // row_count)):
        first_row = task * row_count
        labels = offset_pointer(query.labels, first_row)
        workspace.pack_counter[0] = 0
        pack_rows(
            workspace.pack_counter,
            query.data,
            query.row_scales,
            first_row,
            query.normalization,
            workspace.packed_rows,
            workspace.row_errors,
            workspace.pack_buffer,
        )
        for row in range(row_count):
            labels[row] = 0
            workspace.upper[row] = workspace.best_lower[row] = workspace.second_lower[row] = np.inf
        _fill_buckets(query, workspace, first_row)
        for group in range(group_count):
            _score_bucket(query, workspace, group, labels)
        for row in range(row_count):
            limit = workspace.upper[row] + 2 * load_element(workspace.row_errors, row)
            workspace.upper[row] = limit if workspace.second_lower[row] <= limit else -np.inf
            workspace.costs[row] = np.inf
        for group in range(group_count):
            _rescore_bucket(query, workspace, group, first_row, offset_pointer(workspace.mean_keys, 0))
