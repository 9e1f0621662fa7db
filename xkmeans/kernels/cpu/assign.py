"""The assignment kernel: prune by bounds, score the remaining pairs in tiles, and list the ambiguous rows.

Rows are processed a chunk at a time. For each group of centers, the rows that its lower bound cannot
exclude are gathered into full tiles and scored. Every score becomes an interval that contains the true
distance. A row is unambiguous when only one center's interval starts below the row's upper bound.
"""

import numpy as np
from numpy import float32, int32

from .bounds import (
    LANE_MASK,
    NO_GROUP,
    SELECT_ASSIGNED,
    SELECT_NEAR,
    Bounds,
    Chunk,
    reset_bounds,
    select_rows,
    update_bounds,
)
from .jit import compile_kernel, compile_subroutine
from .quantize import FLOAT_L2, NORM_WORD, PackedCenters
from .row_ops import compute_cost
from .scores import (
    MAX_KEY,
    TilePrefetch,
    compute_scores,
    convert_to_distances,
    find_two_best_keys,
    get_group_panels,
    get_key_scores,
    get_relative_error,
    keep_two_smallest,
    make_keys,
)
from .simd import Pointer
from .simd.masks import append_indices, count_set_bits, load_expanded, pack_mask, unpack_mask
from .simd.memory import (
    allocate_stack_buffer,
    broadcast_elements,
    get_row_pointers,
    load_vector,
    offset_pointer,
    store_vector,
)
from .simd.target import LANES, TILE_ROWS
from .simd.tasks import claim_tasks
from .simd.vectors import (
    accumulate_squared_difference,
    fill_vector,
    get_lane_indices,
    maximum,
    minimum,
    prevent_unrolling,
    where,
)

MAX_CHUNK_ROWS = 1008  # a chunk's buffers fit the L1 cache; a power of two would map them to the same sets

# The record of an ambiguous row: its batch index, its row, its number of candidate centers, and as many of
# those as fit.
RECORD_LENGTH = 32
BATCH_INDEX_FIELD, ROW_FIELD, CANDIDATE_COUNT_FIELD, FIRST_CANDIDATE_FIELD = range(4)
MAX_CANDIDATES = RECORD_LENGTH - FIRST_CANDIDATE_FIELD

_PREFETCH_DISTANCE = 12  # rows; the hardware cannot predict the addresses of the selected rows
_MIN_PREFETCH_WORDS = 9  # shorter rows share cache lines, and need no prefetch
_MAX_TRANSPOSED_WORDS = 11  # up to here, transposing a row costs less than reducing its scores across lanes


@compile_subroutine
def _score_group(
    chunk: Chunk,
    centers: PackedCenters,
    group: int,
    selected_count: int,
    best_keys: Pointer,
    second_keys: Pointer,
) -> None:
    """Write the two smallest keys of each selected row among the centers of `group`."""
    panels = get_group_panels(centers, chunk.batch_index, group)
    for tile_start in range(0, selected_count, TILE_ROWS):
        row_indices = offset_pointer(chunk.selected_rows, tile_start)
        rows = get_row_pointers(chunk.packed_rows, chunk.word_count, row_indices)
        later_indices = offset_pointer(row_indices, _PREFETCH_DISTANCE)
        later_rows = get_row_pointers(chunk.packed_rows, chunk.word_count, later_indices)
        prefetch = TilePrefetch(chunk.word_count >= _MIN_PREFETCH_WORDS, later_rows)
        row_best, row_second = find_two_best_keys(
            centers.encoding, rows, chunk.word_count, panels, centers.group_bits, prefetch
        )
        store_vector(best_keys, tile_start, row_best)
        store_vector(second_keys, tile_start, row_second)


@compile_subroutine
def _score_group_transposed(
    chunk: Chunk,
    centers: PackedCenters,
    group: int,
    selected_count: int,
    best_keys: Pointer,
    second_keys: Pointer,
    columns: Pointer,
) -> None:
    """`_score_group` for narrow `FLOAT_L2` rows: one row per lane, so that no reduction crosses lanes.

    `columns` is a workspace for `LANES` transposed rows and a tile of scores.
    """
    panels, _, panel_stride = get_group_panels(centers, chunk.batch_index, group)
    group_size = 1 << centers.group_bits
    center_count = min(group_size, centers.slot_centers.shape[1] - group * group_size)
    tile_scores = offset_pointer(columns, _MAX_TRANSPOSED_WORDS * LANES)
    for start in range(0, selected_count, LANES):
        for first_lane in range(0, LANES, TILE_ROWS):
            row_indices = offset_pointer(chunk.selected_rows, start + first_lane)
            rows = get_row_pointers(chunk.packed_rows, chunk.word_count, row_indices)
            for column in range(chunk.word_count):
                prevent_unrolling()
                for tile_row in range(TILE_ROWS):
                    columns[column * LANES + first_lane + tile_row] = rows[tile_row][column]
        best = second = fill_vector(MAX_KEY, int32)
        for first_slot in range(0, center_count, TILE_ROWS):
            lanes = offset_pointer(panels, first_slot // LANES * panel_stride + first_slot % LANES)
            sums = broadcast_elements(lanes, NORM_WORD * LANES)
            for column in range(chunk.word_count):
                prevent_unrolling()
                center_values = broadcast_elements(lanes, (column + 1) * LANES)
                sums = accumulate_squared_difference(
                    sums, center_values, load_vector(columns, column * LANES)
                )
            store_vector(tile_scores, 0, sums)
            for index in range(TILE_ROWS):
                scores = load_vector(tile_scores, index * LANES)
                keys = make_keys(scores, first_slot + index, centers.group_bits)
                best, second = keep_two_smallest(best, second, keys)
        store_vector(best_keys, start, best)
        store_vector(second_keys, start, second)


@compile_subroutine
def _merge_group_scores(
    chunk: Chunk,
    centers: PackedCenters,
    group: int,
    mask_count: int,
    best_keys: Pointer,
    second_keys: Pointer,
) -> None:
    """Convert the keys of `_score_group` to bounds, and keep each row's two smallest lower bounds."""
    group_lower = offset_pointer(chunk.lower, group * chunk.group_stride)
    encoding = centers.encoding
    relative_error = get_relative_error(centers)
    center_error = centers.quantization_errors[chunk.batch_index, group]
    cancellation_error = centers.cancellation_errors[chunk.batch_index, group]
    slot_mask = (1 << centers.group_bits) - 1
    key_offset = 0
    for index in range(mask_count):
        start = chunk.selected_masks[index] >> LANES
        bits = chunk.selected_masks[index] & LANE_MASK
        is_scored = unpack_mask(bits)
        keys = load_expanded(best_keys, key_offset, bits)
        scores = get_key_scores(keys, centers.group_bits)
        second_scores = get_key_scores(load_expanded(second_keys, key_offset, bits), centers.group_bits)
        key_offset += count_set_bits(bits)

        errors = load_vector(chunk.quantization_errors, start) + center_error
        lower = convert_to_distances(encoding, scores) * (1 - relative_error) - errors
        second_lower = convert_to_distances(encoding, second_scores) * (1 - relative_error) - errors
        upper = convert_to_distances(encoding, maximum(0.0, scores) + cancellation_error) + errors
        upper = upper * (1 + relative_error)
        old_upper = load_vector(chunk.upper, start)
        store_vector(group_lower, start, where(is_scored, lower, load_vector(group_lower, start)))
        store_vector(chunk.upper, start, where(is_scored, minimum(old_upper, upper), old_upper))

        lower = where(is_scored, lower, np.inf)
        best = load_vector(chunk.best, start)
        second_best = minimum(load_vector(chunk.second_best, start), where(is_scored, second_lower, np.inf))
        slots = keys & slot_mask | group << centers.group_bits
        store_vector(
            chunk.best_slots, start, where(lower < best, slots, load_vector(chunk.best_slots, start))
        )
        best, second_best = keep_two_smallest(best, second_best, lower)
        store_vector(chunk.best, start, best)
        store_vector(chunk.second_best, start, second_best)


@compile_subroutine
def _label_unambiguous_rows(
    chunk: Chunk, centers: PackedCenters, active_count: int, labels: Pointer, thresholds: Pointer
) -> tuple[int, int]:
    """Label the unambiguous rows. Returns their number in `selected_rows`, and that of the active vectors.

    `thresholds` receives the upper bound of each ambiguous row, and −∞ for the other rows.
    """
    labeled_count = remaining_count = 0
    for index in range(active_count):
        start = chunk.active_starts[index]
        upper = load_vector(chunk.upper, start)
        second_best = load_vector(chunk.second_best, start)
        is_ambiguous = second_best <= upper
        is_unambiguous = (load_vector(chunk.best, start) <= upper) & (second_best > upper)
        labeled_count = append_indices(chunk.selected_rows, labeled_count, start, pack_mask(is_unambiguous))
        store_vector(thresholds, start, where(is_ambiguous, upper, -np.inf))
        store_vector(chunk.assigned_groups, start, fill_vector(NO_GROUP, int32))
        chunk.active_starts[remaining_count] = start
        remaining_count += pack_mask(is_ambiguous) != 0
    slot_centers = offset_pointer(centers.slot_centers, chunk.batch_index * centers.slot_centers.shape[1])
    for index in range(labeled_count):
        row = chunk.selected_rows[index]
        slot = chunk.best_slots[row]
        labels[row] = slot_centers[slot]
        # The bound of the assigned group now excludes the assigned center. For an ambiguous row it does
        # not, so that row is active again in the next call.
        chunk.lower[(slot >> centers.group_bits) * chunk.group_stride + row] = chunk.second_best[row]
    return labeled_count, remaining_count


@compile_subroutine
def _record_ambiguous_rows(
    chunk: Chunk,
    centers: PackedCenters,
    active_count: int,
    thresholds: Pointer,
    first_row: int,
    records: Pointer,
) -> int:
    """Record each ambiguous row with the centers whose interval starts within its threshold.

    Returns the number of records.
    """
    # These three buffers are unused once the unambiguous rows are labeled.
    record_indices = chunk.best_slots
    tile_scores = chunk.best
    candidate_slots = chunk.selected_masks

    record_count = 0
    for index in range(active_count):
        start = np.int64(chunk.active_starts[index])
        bits = pack_mask(load_vector(thresholds, start) > -np.inf)
        record_count = append_indices(chunk.selected_rows, record_count, start, bits)
    for index in range(record_count):
        record_indices[chunk.selected_rows[index]] = index
        record = offset_pointer(records, index * RECORD_LENGTH)
        record[BATCH_INDEX_FIELD] = chunk.batch_index
        record[ROW_FIELD] = first_row + chunk.selected_rows[index]
        record[CANDIDATE_COUNT_FIELD] = 0

    k = centers.slot_centers.shape[1]
    slot_centers = offset_pointer(centers.slot_centers, chunk.batch_index * k)
    deflation = 1 - 2 * get_relative_error(centers)
    for group in range(centers.group_drifts.shape[1]):
        selected_count, _ = select_rows(chunk, group, active_count, thresholds, int(SELECT_NEAR))
        panels, panel_count, panel_stride = get_group_panels(centers, chunk.batch_index, group)
        center_error = centers.quantization_errors[chunk.batch_index, group]
        for tile_start in range(0, selected_count, TILE_ROWS):
            row_indices = offset_pointer(chunk.selected_rows, tile_start)
            rows = get_row_pointers(chunk.packed_rows, chunk.word_count, row_indices)
            for panel_index in range(panel_count):
                panel = offset_pointer(panels, panel_index * panel_stride)
                store_vector(tile_scores, 0, compute_scores(centers.encoding, rows, chunk.word_count, panel))
                first_slot = (group << centers.group_bits) + panel_index * LANES
                for tile_row in range(min(TILE_ROWS, selected_count - tile_start)):
                    row = row_indices[tile_row]
                    scores = load_vector(tile_scores, tile_row * LANES)
                    error = chunk.quantization_errors[row] + center_error
                    lower = convert_to_distances(centers.encoding, scores) * deflation - error
                    is_candidate = (lower <= thresholds[row]) & (get_lane_indices() < k - first_slot)
                    record = offset_pointer(records, record_indices[row] * RECORD_LENGTH)
                    for index in range(
                        append_indices(candidate_slots, 0, first_slot, pack_mask(is_candidate))
                    ):
                        field = min(FIRST_CANDIDATE_FIELD + record[CANDIDATE_COUNT_FIELD], RECORD_LENGTH - 1)
                        record[field] = slot_centers[candidate_slots[index]]
                        record[CANDIDATE_COUNT_FIELD] += 1
    return record_count


@compile_kernel
def assign_labels_kernel(
    task_counter: np.ndarray,
    bounds: Bounds,
    centers: PackedCenters,
    first_row: int,
    previous_labels: np.ndarray,
    nearest_groups: np.ndarray,
    labels: np.ndarray,
    ambiguous_rows: np.ndarray,
    scored_pair_count: np.ndarray,
    prepared_centers: np.ndarray,
    costs: np.ndarray,
) -> int:
    """Label the unambiguous rows of `bounds`, which start at `first_row`, and record the others.

    With `previous_labels`, `bounds` is that of the previous call. With `nearest_groups`, its lower bounds
    are from `BallBounds`. If both are empty, it is uninitialized.

    Returns the number of records in `ambiguous_rows`; it returns early if those of another chunk might not
    fit. `scored_pair_count[0]` is increased by the number of (row, group) pairs scored. Unless `costs`
    is empty, the rows must be unpacked, and it receives the costs of the unambiguous ones.
    """
    batch_size, chunk_count, group_count, chunk_size = bounds.lower.shape
    data_batch_size, row_count, word_count = bounds.packed_rows.shape
    best_keys = allocate_stack_buffer(int32)
    second_keys = allocate_stack_buffer(int32)
    thresholds = allocate_stack_buffer(float32)
    transposed_rows = allocate_stack_buffer(float32)
    # With no upper bounds yet, a first round over each row's nearest group finds them.
    selections = (SELECT_ASSIGNED, SELECT_NEAR) if nearest_groups.size else (SELECT_ASSIGNED | SELECT_NEAR, 0)
    is_transposed = centers.encoding == FLOAT_L2 and word_count <= _MAX_TRANSPOSED_WORDS
    record_count = 0
    for task in claim_tasks(task_counter, batch_size * chunk_count):
        batch_index = task // chunk_count
        data_index = batch_index % data_batch_size
        start = task % chunk_count * chunk_size
        chunk = Chunk(
            batch_index=batch_index,
            row_count=min(chunk_size, row_count - start),
            packed_rows=offset_pointer(bounds.packed_rows, (data_index * row_count + start) * word_count),
            word_count=word_count,
            quantization_errors=offset_pointer(
                bounds.quantization_errors, data_index * chunk_count * chunk_size + start
            ),
            upper=offset_pointer(bounds.upper, task * chunk_size),
            lower=offset_pointer(bounds.lower, task * group_count * chunk_size),
            group_stride=chunk_size,
            assigned_groups=allocate_stack_buffer(int32),
            best=allocate_stack_buffer(float32),
            best_slots=allocate_stack_buffer(int32),
            second_best=allocate_stack_buffer(float32),
            active_starts=allocate_stack_buffer(int32),
            selected_rows=allocate_stack_buffer(int32),
            selected_masks=allocate_stack_buffer(int32),
        )
        label_offset = batch_index * labels.shape[1] + first_row + start
        chunk_labels = offset_pointer(labels, label_offset)
        if previous_labels.size:
            chunk_previous_labels = offset_pointer(previous_labels, label_offset)
            active_count = update_bounds(chunk, centers, chunk_previous_labels, chunk_labels)
        else:
            chunk_groups = offset_pointer(nearest_groups, task * chunk_size)
            active_count = reset_bounds(
                chunk, group_count, nearest_groups.size > 0, chunk_groups, chunk_labels
            )

        for index in range(active_count):
            store_vector(chunk.best, chunk.active_starts[index], fill_vector(np.inf, float32))
            store_vector(chunk.second_best, chunk.active_starts[index], fill_vector(np.inf, float32))
        for selection in selections:
            for group in range(group_count if active_count and selection else 0):
                selected_count, mask_count = select_rows(chunk, group, active_count, chunk.upper, selection)
                if is_transposed:
                    _score_group_transposed(
                        chunk, centers, group, selected_count, best_keys, second_keys, transposed_rows
                    )
                else:
                    _score_group(chunk, centers, group, selected_count, best_keys, second_keys)
                _merge_group_scores(chunk, centers, group, mask_count, best_keys, second_keys)
                scored_pair_count[0] += selected_count

        labeled_count, active_count = _label_unambiguous_rows(
            chunk, centers, active_count, chunk_labels, thresholds
        )
        for index in range(labeled_count if costs.size else 0):
            row = chunk.selected_rows[index]
            point = offset_pointer(chunk.packed_rows, row * word_count)
            center_index = batch_index * prepared_centers.shape[1] + chunk_labels[row]
            center = offset_pointer(prepared_centers, center_index * word_count)
            cost = compute_cost(point, 1.0, center, 1.0, word_count, centers.encoding == FLOAT_L2)
            costs[batch_index, first_row + start + row] = cost
        if active_count:
            records = offset_pointer(ambiguous_rows, record_count * RECORD_LENGTH)
            record_count += _record_ambiguous_rows(
                chunk, centers, active_count, thresholds, first_row + start, records
            )
        if record_count + chunk_size > len(ambiguous_rows):
            break
    return record_count
