"""Drives routed assignment for one dense block: packs the groups, and allocates each thread's workspace."""

from functools import partial

import numpy as np
from numpy import float32, int32

from ..center_groups import CenterGroups
from .base import CompiledBlock
from .buffers import allocate_aligned, require_writable
from .packing import choose_normalization, pack_new_centers
from .quantize import NORM_WORD, Normalization, allocate_row_workspace, get_word_count
from .routed_assign import PackedGroups, RoutedQuery, RoutedWorkspace, assign_routed_kernel
from .scores import get_relative_error
from .simd.target import LANES, PANEL_BITS, TILE_ROWS, TILE_VALUES

_ROWS_PER_BUCKET = 8 * TILE_ROWS  # on average, so that few tiles are partly empty
_MIN_TASK_ROWS = 512
_MAX_TASK_ROWS = 4096  # so that a task's packed rows stay in the cache


def find_nearest_routed(
    block: CompiledBlock, encoding: int, prepared_centers: np.ndarray, groups: CenterGroups, probe_count: int
) -> np.ndarray:
    _, n, _ = block.shape
    normalization = choose_normalization(block, encoding)
    sizes = np.bincount(groups.labels[0], minlength=groups.means.shape[1])
    means = require_writable(groups.means[:, sizes > 0])
    group_count = means.shape[1]
    if probe_count >= group_count:
        return block.find_nearest(prepared_centers, is_iterating=False)
    members = np.argsort(groups.labels[0], stable=True)
    query = RoutedQuery(
        block.kernel_data,
        block.row_scales,
        normalization,
        _pack_groups(block, normalization, means, np.arange(group_count), np.array([group_count])),
        _pack_groups(block, normalization, prepared_centers, members, sizes[sizes > 0]),
        probe_count,
        np.empty((1, n), int32),
    )
    task_rows = min(max(_ROWS_PER_BUCKET * group_count // probe_count, _MIN_TASK_ROWS), _MAX_TASK_ROWS)
    task_rows = n // -(-n // task_rows)
    words_per_row = get_word_count(encoding, block.shape[2])
    points_per_row = group_count + probe_count * len(members) // group_count
    whole_rows = n - n % task_rows
    for rows, row_count in [(slice(0, whole_rows), task_rows), (slice(whole_rows, n), n - whole_rows)]:
        if rows.start < rows.stop:
            cycles = (rows.stop - rows.start) * points_per_row * words_per_row // 8
            block.run_worker(partial(_run_tasks, _slice_query(query, rows), row_count), cycles)
    return query.labels


def _slice_query(query: RoutedQuery, rows: slice) -> RoutedQuery:
    return query._replace(
        data=query.data[:, rows], row_scales=query.row_scales[:, rows], labels=query.labels[:, rows]
    )


def _pack_groups(
    block: CompiledBlock,
    normalization: Normalization,
    points: np.ndarray,
    members: np.ndarray,
    sizes: np.ndarray,
) -> PackedGroups:
    """`members` lists the indices of `points` group by group, for groups of these `sizes`."""
    first_panels = np.cumulative_sum(-(-sizes // LANES), include_initial=True)
    first_members = np.cumulative_sum(sizes, include_initial=True)
    slot_points = np.full(first_panels[-1] * LANES, -1, int32)
    slot_points[
        np.repeat(first_panels[:-1] * LANES - first_members[:-1], sizes) + np.arange(len(members))
    ] = members
    # A padding slot is packed as its panel's first point, so that it cannot increase the panel's errors.
    is_padding = slot_points.reshape(-1, LANES) < 0
    filled = np.where(is_padding, slot_points[::LANES, None], slot_points.reshape(-1, LANES))
    packed = pack_new_centers(block, points, normalization, filled.reshape(1, -1), PANEL_BITS)
    packed.panels[0, :, NORM_WORD][is_padding] = np.inf
    slot_bits = max(int(sizes.max() - 1).bit_length(), PANEL_BITS)
    return PackedGroups(
        points,
        packed.panels[0],
        slot_points,
        first_panels,
        np.maximum.reduceat(packed.quantization_errors[0], first_panels[:-1]),
        np.maximum.reduceat(packed.cancellation_errors[0], first_panels[:-1]),
        slot_bits,
        get_relative_error.py_func(packed._replace(group_bits=slot_bits)),  # type: ignore[attr-defined]
    )


def _run_tasks(query: RoutedQuery, row_count: int, task_counter: np.ndarray) -> None:
    d = query.data.shape[2]
    group_count = len(query.centers.first_panels) - 1
    stride = max(row_count, group_count) + 2 * LANES  # vectors are stored past the end of a list
    max_panel_count = max(len(query.means.panels), int(np.diff(query.centers.first_panels).max()))
    upper, best_lower, second_lower = np.empty((3, row_count), float32)
    workspace = RoutedWorkspace(
        packed_rows=np.empty((1, row_count, get_word_count(query.normalization.encoding, d)), float32),
        row_errors=np.zeros((1, row_count + LANES), float32),
        pack_counter=np.zeros(1, np.int64),
        pack_buffer=allocate_row_workspace(d),
        mean_keys=allocate_aligned((max_panel_count * TILE_VALUES,), int32),
        ranked_keys=np.zeros((query.probe_count + 2, LANES), int32),
        bucket_sizes=np.empty(group_count, int32),
        bucket_rows=np.empty((group_count, stride), int32),
        bucket_lower=np.empty((group_count, stride), float32),
        upper=upper,
        best_lower=best_lower,
        second_lower=second_lower,
        costs=np.empty(stride),
        integers=np.zeros((3, stride), int32),
        floats=np.empty((2, stride), float32),
    )
    assign_routed_kernel(task_counter, query, workspace)
