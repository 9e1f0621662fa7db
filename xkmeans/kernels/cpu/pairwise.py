"""The costs from every row to every one of a set of points, by direct differences, which cannot cancel."""

import numpy as np
from numpy import float64, int32
from numpy.typing import DTypeLike

from .buffers import allocate_aligned
from .jit import compile_kernel
from .row_ops import load_or_one
from .simd.memory import (
    allocate_stack_buffer,
    broadcast_rows,
    get_row_pointers,
    load_element,
    load_masked,
    load_vector,
    offset_pointer,
    store_masked,
    store_vector,
)
from .simd.target import LANES, get_tile_rows
from .simd.tasks import claim_tasks
from .simd.vectors import (
    accumulate_absolute_difference,
    accumulate_squared_difference,
    convert_vector,
    fill_tile,
    fill_vector,
    get_lane_indices,
    maximum,
    sqrt,
    sum_tile_rows,
)

ROWS_PER_TASK = 128
TAKE_SQUARE_ROOT = 0.0  # as `output_scale`


def build_panels(points: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """`points` (B, k, d) as panels (B, panel_count, d, LANES), padded with zeros."""
    batch_size, k, d = points.shape
    full_count, remainder = divmod(k, LANES)
    panels = allocate_aligned((batch_size, -(-k // LANES), d, LANES), dtype)
    full_panels = points[:, : full_count * LANES].reshape(batch_size, full_count, LANES, d)
    panels[:, :full_count] = full_panels.swapaxes(2, 3)
    panels[:, full_count:] = 0
    panels[:, full_count:, :, :remainder] = points[:, None, full_count * LANES :].swapaxes(2, 3)
    return panels


def allocate_tile_workspace(panels: np.ndarray) -> np.ndarray:
    """A tile of rows in the dtype of `panels`. Each is padded, and ends in its current cost and weight."""
    d = panels.shape[2]
    return np.empty((get_tile_rows(8 * panels.itemsize), (d // LANES + 2) * LANES), panels.dtype)


@compile_kernel
def compute_pairwise_costs(
    task_counter: np.ndarray,
    data: np.ndarray,
    row_scales: np.ndarray,
    panels: np.ndarray,
    squared: bool,
    output_scale: float,
    weights: np.ndarray,
    current_costs: np.ndarray,
    workspace: np.ndarray,
    output: np.ndarray,
) -> None:
    """Fill `output` (B, n, k) with the costs times `output_scale`, or with their square roots.

    If `current_costs` (B, n) is not empty, add to `output` (B, task_count, padded k) the weighted amount
    by which each point would reduce them instead.
    """
    data_batch_size, n, d = data.shape
    batch_size, panel_count, _, _ = panels.shape
    output_width = output.shape[2]
    tile_rows, stride = workspace.shape
    cost_column = stride - 2
    weight_column = stride - 1
    tile_output = allocate_stack_buffer(panels.dtype)
    row_indices = allocate_stack_buffer(int32)
    store_vector(row_indices, 0, get_lane_indices())
    rows = get_row_pointers(workspace, stride, row_indices)
    tasks_per_item = -(-n // ROWS_PER_TASK)
    for task in claim_tasks(task_counter, batch_size * tasks_per_item):
        batch_index = task // tasks_per_item
        start = task % tasks_per_item * ROWS_PER_TASK
        for tile_start in range(start, min(start + ROWS_PER_TASK, n), tile_rows):
            for tile_row in range(tile_rows):
                row = min(tile_start + tile_row, n - 1)
                flat_row = batch_index % data_batch_size * n + row
                point = offset_pointer(data, flat_row * d)
                row_scale = load_or_one(row_scales, flat_row)
                row_copy = offset_pointer(workspace, tile_row * stride)
                for column in range(0, d, LANES):
                    values = convert_vector(load_masked(point, column, d), float64) * row_scale
                    store_vector(row_copy, column, convert_vector(values, panels.dtype))
                if current_costs.size:
                    weight = load_or_one(weights, flat_row)
                    row_copy[cost_column] = load_element(current_costs, batch_index * n + row)
                    row_copy[weight_column] = weight if tile_start + tile_row < n else 0.0

            for panel_index in range(panel_count):
                panel = offset_pointer(panels, (batch_index * panel_count + panel_index) * d * LANES)
                costs = fill_tile(fill_vector(0, panels.dtype))
                if squared:
                    for column in range(d):
                        points = load_vector(panel, column * LANES)
                        costs = accumulate_squared_difference(costs, broadcast_rows(rows, column), points)
                else:
                    for column in range(d):
                        points = load_vector(panel, column * LANES)
                        costs = accumulate_absolute_difference(costs, broadcast_rows(rows, column), points)

                if current_costs.size:
                    reductions = maximum(broadcast_rows(rows, cost_column) - costs, 0.0)
                    reductions = sum_tile_rows(reductions * broadcast_rows(rows, weight_column))
                    offset = task * output_width + panel_index * LANES
                    store_vector(output, offset, load_vector(output, offset) + reductions)
                    continue
                scaled_costs = sqrt(costs) if output_scale == TAKE_SQUARE_ROOT else costs * output_scale
                store_vector(tile_output, 0, scaled_costs)
                for tile_row in range(min(tile_rows, n - tile_start)):
                    output_row = offset_pointer(
                        output, (batch_index * n + tile_start + tile_row) * output_width
                    )
                    row_costs = load_vector(tile_output, tile_row * LANES)
                    store_masked(output_row, panel_index * LANES, output_width, row_costs)
