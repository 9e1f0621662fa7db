"""Drives the assignment kernel for one dense block: groups the centers, and keeps bounds between calls."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...arrays import HOST, generate_slices
from ..center_groups import compute_center_drift
from ..ties import resolve_near_ties
from .assign import (
    BATCH_INDEX_FIELD,
    CANDIDATE_COUNT_FIELD,
    MAX_CANDIDATES,
    MAX_CHUNK_ROWS,
    RECORD_LENGTH,
    ROW_FIELD,
    assign_labels_kernel,
)
from .base import CompiledBlock
from .bounds import Bounds, estimate_cycles
from .buffers import EMPTY_ARRAY, EMPTY_LABELS, allocate_aligned
from .distances import rescore_ambiguous_rows
from .group_balls import BallBounds
from .packing import (
    SLICE_WORDS,
    choose_normalization,
    get_slice_row_count,
    pack_new_centers,
    run_center_packing,
    run_row_packing,
)
from .pruning import MAX_GROUP_COUNT, GroupPlan, plan_iterations, plan_single_pass
from .quantize import INT8, INT16, PackedCenters, get_word_count
from .simd.target import HAS_NARROW_INT8_DOT, LANES

_WORD_BYTES = 4  # of a packed word, and of a bound
_CHUNK_BYTES = 2**19  # a chunk's packed rows stay in the L2 cache while every group is scored
_MIN_CHUNK_ROWS = 256  # in a smaller chunk, a group selects too few rows to fill its tiles
_MIN_CHUNK_COUNT = 4  # so that several threads have work
_MAX_SLICE_ROWS_PER_THREAD = 2**16  # the allocator reuses buffers of this size, where larger ones page-fault
_RECORD_BUFFER_CHUNKS = 4  # the kernel returns to Python when less than one chunk's records fit
# In normalized units: far above the distances between rows in range, and far below a clipped coordinate.
_MAX_IN_RANGE_DISTANCE = 2.0**40
# Rows are scored unpacked if their squares are far from the limits of float32, and their mean is near 0.
_MIN_UNPACKED_NORM = 2.0**-10
_MAX_UNPACKED_NORM = 2.0**30
_MAX_UNPACKED_ORIGIN_RATIO = 0.9  # ‖origin‖² over the largest ‖x‖²
# An integer encoding is slower than the next wider one once a row needs more float64 costs than this
# constant plus k times this factor.
_BREAK_EVEN_RESCORES = {INT8: 0.1, INT16: 0.5}
_BREAK_EVEN_RESCORES_PER_CENTER = {INT8: 1 / 150 if HAS_NARROW_INT8_DOT else 1 / 500, INT16: 1 / 500}


class RowOutOfRangeError(Exception):
    """A row is not finite, or is far outside a norm range that `is_assumed`."""


class _PackedRows(NamedTuple):
    words: np.ndarray  # (b, row_count, word_count)
    quantization_errors: np.ndarray  # (b, padded_rows)


@dataclass(frozen=True)
class _IterationState:
    """The bounds, centers and labels of the previous iteration."""

    packed_centers: PackedCenters
    bounds: Bounds
    prepared_centers: np.ndarray
    labels: np.ndarray


class CpuAssigner:
    def __init__(self, block: CompiledBlock, encoding: int) -> None:
        self.block = block
        self.encoding = encoding
        self.scored_pair_count = 0  # (row, group) pairs, over all calls
        self.has_ties = np.zeros(1, bool)  # in the last call
        self._rescored_count = 0  # float64 costs, in the last call
        self._costs = EMPTY_ARRAY  # an output of the last call
        self._state: _IterationState | None = None
        self._packed_rows: _PackedRows | None = None
        self._available_bytes = block.config.cache_budget_bytes

        data_batch_size, n, d = block.shape
        self._normalization = choose_normalization(block, encoding)
        origin = self._normalization.origin
        self._is_unpacked = encoding < INT16 and _can_score_unpacked(block, origin)
        if self._is_unpacked:
            self._normalization = self._normalization._replace(origin=np.zeros_like(origin), scale=1.0)
        else:
            self._available_bytes -= data_batch_size * n * get_word_count(encoding, d) * _WORD_BYTES
        if self._available_bytes > 0:
            self._packed_rows = self._pack_rows(slice(0, n))

    def find_nearest(
        self, prepared_centers: np.ndarray, is_iterating: bool, costs: np.ndarray = EMPTY_ARRAY
    ) -> np.ndarray:
        """`costs` (B, n) receives those of the rows' costs that need no second read of the rows."""
        self._costs = costs if self._is_unpacked else EMPTY_ARRAY
        batch_size = len(prepared_centers)
        n = self.block.shape[1]
        labels = np.empty((batch_size, n), np.int32)
        max_group_count = min(self._available_bytes // (_WORD_BYTES * batch_size * n), MAX_GROUP_COUNT)
        self._rescored_count = 0
        self.has_ties[0] = False
        state = self._state
        if state is not None and state.prepared_centers.shape == prepared_centers.shape:
            self._state = None  # an interrupted call leaves invalid bounds
            packed_centers = state.packed_centers
            bounds = state.bounds
            previous_labels = state.labels
            drifts = compute_center_drift(HOST, self.block.metric, prepared_centers, state.prepared_centers)
            run_center_packing(self.block, prepared_centers, drifts, self._normalization, packed_centers)
            balls = None
        elif is_iterating and self._packed_rows is not None and max_group_count > 0:
            self._state = state = None  # frees the old bounds before the new ones are allocated
            plan = plan_iterations(self.block, prepared_centers, max_group_count)
            packed_centers, balls = self._prepare_first_pass(plan, prepared_centers)
            bounds = _allocate_bounds(self._packed_rows, packed_centers)
            previous_labels = EMPTY_LABELS
        else:
            self._assign_once(prepared_centers, labels)
            return labels
        self._assign_rows(bounds, packed_centers, balls, 0, prepared_centers, previous_labels, labels)
        self._state = _IterationState(packed_centers, bounds, prepared_centers, labels)
        return labels

    def is_encoding_too_coarse(self, prepared_centers: np.ndarray) -> bool:
        """Whether the last call spent more time on float64 costs than its integer encoding saved."""
        batch_size, k, _ = prepared_centers.shape
        break_even = _BREAK_EVEN_RESCORES[self.encoding] + k * _BREAK_EVEN_RESCORES_PER_CENTER[self.encoding]
        return self._rescored_count > break_even * batch_size * self.block.shape[1]

    def permute_centers(self, order: np.ndarray) -> None:
        state = self._state
        if state is None or state.prepared_centers.shape[:2] != order.shape:
            return
        new_indices = np.argsort(order, axis=1).astype(np.int32)
        slot_centers = state.packed_centers.slot_centers
        slot_centers[...] = np.take_along_axis(new_indices, slot_centers, axis=1)
        labels = np.stack([new.take(old) for new, old in zip(new_indices, state.labels, strict=True)])
        prepared_centers = np.take_along_axis(state.prepared_centers, order[..., None], axis=1)
        self._state = replace(state, prepared_centers=prepared_centers, labels=labels)

    def _prepare_first_pass(
        self, plan: GroupPlan, prepared_centers: np.ndarray
    ) -> tuple[PackedCenters, BallBounds | None]:
        block = self.block
        normalization = self._normalization
        packed = pack_new_centers(block, prepared_centers, normalization, plan.slot_centers, plan.group_bits)
        return packed, BallBounds(block, prepared_centers, packed, normalization) if plan.has_balls else None

    def _assign_once(self, prepared_centers: np.ndarray, labels: np.ndarray) -> None:
        """Label the rows, and keep no bounds."""
        batch_size, _, d = prepared_centers.shape
        n = self.block.shape[1]
        plan = plan_single_pass(self.block, self.encoding, prepared_centers)
        packed_centers, balls = self._prepare_first_pass(plan, prepared_centers)
        group_count = packed_centers.group_drifts.shape[1]
        bound_bytes = _WORD_BYTES * batch_size * n * group_count
        if self._packed_rows is not None and bound_bytes <= max(
            self._available_bytes, _WORD_BYTES * SLICE_WORDS
        ):
            bounds = _allocate_bounds(self._packed_rows, packed_centers)
            self._assign_rows(bounds, packed_centers, balls, 0, prepared_centers, EMPTY_LABELS, labels)
            return
        # A row has its words, its lower bounds, its upper bound, its quantization error and its group.
        word_count = 0 if self._is_unpacked and batch_size == 1 else get_word_count(self.encoding, d)
        words_per_row = batch_size * (word_count + group_count + 3)
        max_rows = _MAX_SLICE_ROWS_PER_THREAD * self.block.max_threads
        for rows in generate_slices(n, min(get_slice_row_count(words_per_row), max_rows)):
            bounds = _allocate_bounds(self._pack_rows(rows), packed_centers)
            self._assign_rows(
                bounds, packed_centers, balls, rows.start, prepared_centers, EMPTY_LABELS, labels
            )
            del bounds

    def _pack_rows(self, rows: slice) -> _PackedRows:
        block = self.block
        data_batch_size, _, d = block.shape
        row_count = rows.stop - rows.start
        if self._is_unpacked:
            words = np.ascontiguousarray(block.data[:, rows])
            errors = _allocate_quantization_errors(words.shape)
            errors[:, :row_count] = 0
            return _PackedRows(words, errors)
        words = np.empty((data_batch_size, row_count, get_word_count(self.encoding, d)), np.float32)
        packed_rows = _PackedRows(words, _allocate_quantization_errors(words.shape))
        run_row_packing(block, rows.start, self._normalization, *packed_rows)
        return packed_rows

    def _assign_rows(
        self,
        bounds: Bounds,
        packed_centers: PackedCenters,
        balls: BallBounds | None,
        first_row: int,
        prepared_centers: np.ndarray,
        previous_labels: np.ndarray,
        labels: np.ndarray,
    ) -> None:
        """Label the rows of `bounds` by their scores, then by float64 costs, then by the shared tie rule."""
        block = self.block
        chunk_size = bounds.lower.shape[3]
        k = prepared_centers.shape[1]
        nearest_groups = EMPTY_LABELS if balls is None else balls.initialize_bounds(bounds)
        assign_args = (bounds, packed_centers, first_row, previous_labels, nearest_groups, labels)
        rescore_args = (block.kernel_data, block.row_scales, prepared_centers, block.metric.squared)

        def assign_tasks(task_counter: np.ndarray) -> list[np.ndarray]:
            records = np.empty((_RECORD_BUFFER_CHUNKS * chunk_size, RECORD_LENGTH), np.int32)
            scored_pair_count = np.zeros(1, np.int64)
            near_ties = []
            while record_count := assign_labels_kernel(
                task_counter, *assign_args, records, scored_pair_count, prepared_centers, self._costs
            ):
                candidate_counts = records[:record_count, CANDIDATE_COUNT_FIELD]
                self._rescored_count += int(
                    np.where(candidate_counts > MAX_CANDIDATES, k, candidate_counts).sum()
                )
                if tie_count := rescore_ambiguous_rows(
                    *rescore_args, records[:record_count], labels, self.has_ties
                ):
                    near_ties.append(records[:tie_count, [BATCH_INDEX_FIELD, ROW_FIELD]].astype(np.int64))
                if record_count + chunk_size <= len(records):  # the kernel returned since no task is left
                    break
            self.scored_pair_count += int(scored_pair_count[0])
            return near_ties

        cycles = estimate_cycles(bounds, packed_centers)
        near_ties = [part for parts in block.run_worker(assign_tasks, cycles) for part in parts]
        row_count = bounds.packed_rows.shape[1]
        if block.norm_range.is_assumed and not bounds.upper[:, :row_count].max() < _MAX_IN_RANGE_DISTANCE:
            raise RowOutOfRangeError
        if near_ties:
            batch_indices, rows = np.concatenate(near_ties).T
            labels[batch_indices, rows] = resolve_near_ties(block, prepared_centers, batch_indices, rows)


def _can_score_unpacked(block: CompiledBlock, origin: np.ndarray) -> bool:
    return (
        block.data.dtype == np.float32
        and block.data.flags.carray
        and block.scales is None
        and _MIN_UNPACKED_NORM < block.max_row_norm < _MAX_UNPACKED_NORM
        and np.vecdot(origin, origin).max() < _MAX_UNPACKED_ORIGIN_RATIO * block.max_row_norm**2
    )


def _choose_chunk_size(row_count: int, word_count: int) -> int:
    size = min(_CHUNK_BYTES // (_WORD_BYTES * word_count), row_count // _MIN_CHUNK_COUNT)
    size = min(max(size, _MIN_CHUNK_ROWS), MAX_CHUNK_ROWS, row_count)
    return size + -size % LANES


def _allocate_quantization_errors(packed_shape: tuple[int, ...]) -> np.ndarray:
    """An uninitialized error for each row, padded to whole chunks with rows to skip."""
    data_batch_size, row_count, word_count = packed_shape
    padded_rows = row_count + -row_count % _choose_chunk_size(row_count, word_count)
    errors = allocate_aligned((data_batch_size, padded_rows), np.float32)
    errors[:, row_count:] = -1
    return errors


def _allocate_bounds(packed_rows: _PackedRows, packed_centers: PackedCenters) -> Bounds:
    batch_size, group_count = packed_centers.group_drifts.shape
    chunk_size = _choose_chunk_size(*packed_rows.words.shape[1:])
    padded_rows = packed_rows.quantization_errors.shape[1]
    upper = allocate_aligned((batch_size, padded_rows), np.float32)
    lower = allocate_aligned((batch_size, padded_rows // chunk_size, group_count, chunk_size), np.float32)
    return Bounds(*packed_rows, upper, lower)
