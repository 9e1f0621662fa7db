"""The lowest-cost centers of each row: score all in low precision, and rank the candidates in float64.

A row's scores are reduced to the minima of a few buckets of centers. The m-th smallest minimum is the score
of the worst of m different centers, so with the error margin added it bounds the scores of the top m.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32, float64, int32

from ...arrays import generate_slices
from ..block import TopCenters
from .base import CompiledBlock
from .buffers import allocate_aligned
from .jit import compile_inline, compile_kernel, compile_subroutine
from .packing import choose_normalization, get_slice_row_count, pack_new_centers, run_row_packing
from .quantize import FLOAT_L1, Normalization, PackedCenters, get_word_count
from .row_ops import compute_cost, load_or_one
from .scores import compute_scores, get_relative_error
from .simd import Pointer
from .simd.masks import append_indices, pack_mask
from .simd.memory import (
    allocate_stack_buffer,
    get_row_pointers,
    load_element,
    load_vector,
    offset_pointer,
    store_vector,
)
from .simd.target import LANES, PANEL_BITS, TILE_ROWS, TILE_VALUES
from .simd.tasks import claim_tasks
from .simd.vectors import fill_vector, minimum, reduce_min, where
from .threads import ROW_OVERHEAD_CYCLES
from .ties import is_ranked_before

# The rows of a task share each panel while it is in the L1 cache, and their scores should fit the L2 cache.
_TASK_SCORES = 2**15
_MIN_TASK_ROWS = 16
_MAX_TASK_ROWS = 128
_BUCKETS_PER_RESULT = 2  # the threshold then admits about 1.4 candidates for each result


class _Query(NamedTuple):
    data: np.ndarray  # (b, n, d)
    row_scales: np.ndarray
    prepared_centers: np.ndarray  # (B, k, d)
    prices: np.ndarray  # (B, k)
    packed_centers: PackedCenters
    packed_prices: np.ndarray  # (B, panel_count * LANES), in the units of the scores
    center_errors: np.ndarray  # (B, 2): the largest quantization error and cancellation error
    labels: np.ndarray  # (B, n, count)
    costs: np.ndarray  # (B, n, count)


class _Workspace(NamedTuple):
    scores: np.ndarray  # (tile_count, panel_count, TILE_ROWS, LANES)
    minima: np.ndarray  # (bucket_count,)
    candidates: np.ndarray
    totals: np.ndarray  # (count,)


def find_top_centers(
    block: CompiledBlock, encoding: int, prepared_centers: np.ndarray, count: int, prices: np.ndarray | None
) -> TopCenters:
    data_batch_size, n, d = block.shape
    normalization = choose_normalization(block, encoding)
    query = _make_query(block, normalization, prepared_centers, count, prices)
    slice_row_count = get_slice_row_count(data_batch_size * get_word_count(encoding, d))
    for rows in generate_slices(n, slice_row_count):
        _find_in_rows(block, normalization, query, rows)
    return TopCenters(query.labels, query.costs)


def _make_query(
    block: CompiledBlock,
    normalization: Normalization,
    prepared_centers: np.ndarray,
    count: int,
    prices: np.ndarray | None,
) -> _Query:
    batch_size, k, _ = prepared_centers.shape
    prices = np.zeros((batch_size, k)) if prices is None else np.array(prices, float64, order="C")
    slot_centers = np.broadcast_to(np.arange(k), (batch_size, k))
    centers = pack_new_centers(block, prepared_centers, normalization, slot_centers, PANEL_BITS)
    packed_prices = np.zeros((batch_size, centers.panels.shape[1] * LANES), float32)
    with np.errstate(over="ignore"):  # an infinite score only makes more candidates
        scaled_prices = prices * normalization.scale
        packed_prices[:, :k] = scaled_prices * normalization.scale if block.metric.squared else scaled_prices
    errors = np.stack(
        [centers.quantization_errors.max(axis=1), centers.cancellation_errors.max(axis=1)], axis=1
    )
    shape = (batch_size, block.shape[1], count)
    return _Query(
        block.kernel_data,
        block.row_scales,
        prepared_centers,
        prices,
        centers,
        packed_prices,
        errors.astype(float64),
        np.empty(shape, int32),
        np.empty(shape),
    )


def _find_in_rows(block: CompiledBlock, normalization: Normalization, query: _Query, rows: slice) -> None:
    data_batch_size, _, d = block.shape
    row_count = rows.stop - rows.start
    count = query.labels.shape[2]
    panels = query.packed_centers.panels
    panel_count = panels.shape[1]
    packed_rows = np.empty((data_batch_size, row_count, get_word_count(normalization.encoding, d)), float32)
    row_errors = np.empty((data_batch_size, row_count), float32)
    task_rows = min(max(_TASK_SCORES // (panel_count * LANES), _MIN_TASK_ROWS), _MAX_TASK_ROWS)
    bucket_vectors = min(-(-_BUCKETS_PER_RESULT * count // LANES), panel_count)

    def find_tasks(task_counter: np.ndarray) -> None:
        workspace = _Workspace(
            allocate_aligned((task_rows // TILE_ROWS, panel_count, TILE_ROWS, LANES), float32),
            allocate_aligned((bucket_vectors * LANES,), float32),
            np.empty((panel_count + 1) * LANES, int32),
            np.empty(count),
        )
        find_top_centers_kernel(task_counter, query, rows.start, packed_rows, row_errors, workspace)

    run_row_packing(block, rows.start, normalization, packed_rows, row_errors)
    block.run_worker(
        find_tasks,
        cycles=row_count * (panels.size // LANES + len(panels) * count * (d + ROW_OVERHEAD_CYCLES)),
    )


@compile_subroutine
def _score_rows(
    centers: PackedCenters,
    batch_index: int,
    packed_prices: Pointer,
    packed_rows: Pointer,
    word_count: int,
    row_count: int,
    scores: Pointer,
) -> None:
    """Write the score plus the price of every center, in the layout of `_Workspace.scores`."""
    _, panel_count, panel_words, _ = centers.panels.shape
    row_indices = allocate_stack_buffer(int32)
    for row in range(row_count + TILE_ROWS):
        row_indices[row] = min(row, row_count - 1)
    for panel_index in range(panel_count):
        panel = offset_pointer(
            centers.panels, (batch_index * panel_count + panel_index) * panel_words * LANES
        )
        for tile in range(-(-row_count // TILE_ROWS)):
            rows = get_row_pointers(packed_rows, word_count, offset_pointer(row_indices, tile * TILE_ROWS))
            tile_scores = compute_scores(centers.encoding, rows, word_count, panel)
            tile_scores = tile_scores + load_vector(packed_prices, panel_index * LANES)
            store_vector(scores, (tile * panel_count + panel_index) * TILE_VALUES, tile_scores)


@compile_inline
def _bound_ranked_score(scores: Pointer, panel_count: int, count: int, minima: np.ndarray) -> float:
    """An upper bound on the `count`-th smallest of a row's scores."""
    vector_count = len(minima) // LANES
    for vector in range(vector_count):
        smallest = load_vector(scores, vector * TILE_VALUES)
        for panel_index in range(vector + vector_count, panel_count, vector_count):
            smallest = minimum(smallest, load_vector(scores, panel_index * TILE_VALUES))
        store_vector(minima, vector * LANES, smallest)
    bounds = fill_vector(np.inf, float32)
    for vector in range(vector_count):
        values = load_vector(minima, vector * LANES)
        ranks = fill_vector(0, int32)
        for bucket in range(len(minima)):
            ranks = where(values >= load_element(minima, bucket), ranks + 1, ranks)
        bounds = minimum(bounds, where(ranks >= count, values, np.inf))
    return reduce_min(bounds)


@compile_inline
def _add_error_margin(score: float, centers: PackedCenters, error: float, cancellation_error: float) -> float:
    """The largest score of a center that may truly be cheaper than one with this `score`.

    Prices are not negative, so they only overstate the distance to which the error is proportional.
    """
    inflation = 1 + 2 * get_relative_error(centers)
    if centers.encoding == FLOAT_L1:
        return (score + 2 * error) * inflation * inflation
    distance = (np.sqrt(max(score, 0.0) + cancellation_error) + 2 * error) * inflation * inflation
    return distance * distance


@compile_kernel
def find_top_centers_kernel(
    task_counter: np.ndarray,
    query: _Query,
    first_row: int,
    packed_rows: np.ndarray,
    row_errors: np.ndarray,
    workspace: _Workspace,
) -> None:
    """Fill `query.labels` and `query.costs` for `packed_rows`, which start at `first_row`."""
    data_batch_size, n, d = query.data.shape
    batch_size, k, _ = query.prepared_centers.shape
    _, row_count, word_count = packed_rows.shape
    count = query.labels.shape[2]
    centers = query.packed_centers
    squared = centers.encoding != FLOAT_L1
    panel_count = centers.panels.shape[1]
    task_rows = len(workspace.scores) * TILE_ROWS
    tasks_per_item = -(-row_count // task_rows)
    candidates = offset_pointer(workspace.candidates, 0)
    totals = offset_pointer(workspace.totals, 0)
    for task in claim_tasks(task_counter, batch_size * tasks_per_item):
        batch_index = task // tasks_per_item
        data_index = batch_index % data_batch_size
        start = task % tasks_per_item * task_rows
        task_row_count = min(task_rows, row_count - start)
        _score_rows(
            centers,
            batch_index,
            offset_pointer(query.packed_prices, batch_index * panel_count * LANES),
            offset_pointer(packed_rows, (data_index * row_count + start) * word_count),
            word_count,
            task_row_count,
            offset_pointer(workspace.scores, 0),
        )
        prices = offset_pointer(query.prices, batch_index * k)
        center_error = load_element(query.center_errors, 2 * batch_index)
        cancellation_error = load_element(query.center_errors, 2 * batch_index + 1)
        for offset in range(task_row_count):
            tile_start = offset // TILE_ROWS * panel_count * TILE_VALUES
            scores = offset_pointer(workspace.scores, tile_start + offset % TILE_ROWS * LANES)
            score = _bound_ranked_score(scores, panel_count, count, workspace.minima)
            # A zero-norm row has a negative error, and its result is not used.
            error = max(load_element(row_errors, data_index * row_count + start + offset), 0.0) + center_error
            threshold = float32(_add_error_margin(score, centers, error, cancellation_error))
            candidate_count = 0
            for panel_index in range(panel_count):
                bits = pack_mask(load_vector(scores, panel_index * TILE_VALUES) <= threshold)
                candidate_count = append_indices(candidates, candidate_count, panel_index * LANES, bits)

            row = first_row + start + offset
            point = offset_pointer(query.data, (data_index * n + row) * d)
            row_scale = load_or_one(query.row_scales, data_index * n + row)
            labels = offset_pointer(query.labels, (batch_index * n + row) * count)
            costs = offset_pointer(query.costs, (batch_index * n + row) * count)
            length = 0
            for index in range(candidate_count):
                label = candidates[index]
                if label >= k:  # the padding of the last panel passes an infinite threshold
                    break
                center = offset_pointer(query.prepared_centers, (batch_index * k + label) * d)
                cost = compute_cost(point, row_scale, center, 1.0, d, squared)
                total = cost + prices[label]
                position = length  # an insertion sort
                while position > 0 and is_ranked_before(
                    total, label, totals[position - 1], labels[position - 1]
                ):
                    if position < count:
                        labels[position] = labels[position - 1]
                        costs[position] = costs[position - 1]
                        totals[position] = totals[position - 1]
                    position -= 1
                if position < count:
                    labels[position] = label
                    costs[position] = cost
                    totals[position] = total
                length = min(length + 1, count)
