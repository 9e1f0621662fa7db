"""Lower bounds for a first pass, which has none from an earlier iteration.

Each group of centers lies in a ball around its mean. By the triangle inequality, no center of the group is
nearer to a row than the mean is, less the radius.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32, int32

from ...arrays import HOST, take_rows
from ...metrics import Metric
from ..center_groups import compute_center_drift
from .base import CompiledBlock
from .bounds import Bounds, estimate_cycles
from .jit import compile_kernel
from .packing import pack_new_centers
from .quantize import Normalization, PackedCenters
from .scores import compute_scores, convert_to_distances, get_group_panels, get_relative_error
from .simd.memory import allocate_stack_buffer, get_row_pointers, load_vector, offset_pointer, store_vector
from .simd.target import LANES, PANEL_BITS, TILE_ROWS
from .simd.tasks import claim_tasks
from .simd.vectors import fill_vector, get_lane_indices, maximum, minimum, where

_SAMPLE_CENTERS = 16  # used as sample rows by `estimate_scored_fraction`


class GroupBalls(NamedTuple):
    means: np.ndarray  # (B, group_count, d)
    radii: np.ndarray  # (B, group_count)


def _compute_group_balls(metric: Metric, ordered_centers: np.ndarray, group_size: int) -> GroupBalls:
    """The ball around each run of `group_size` of `ordered_centers` (B, k, d)."""
    k = ordered_centers.shape[1]
    starts = np.arange(0, k, group_size)
    sizes = np.diff(starts, append=k)
    means = np.add.reduceat(ordered_centers, starts, axis=1) / sizes[:, None]
    distances = compute_center_drift(HOST, metric, ordered_centers, means.repeat(sizes, axis=1))
    return GroupBalls(means, np.maximum.reduceat(distances, starts, axis=1))


def estimate_scored_fraction(metric: Metric, ordered_centers: np.ndarray, group_size: int) -> float:
    """The fraction of the groups that rows distributed like the first batch item's centers would not skip."""
    balls = _compute_group_balls(metric, ordered_centers, group_size)
    centers = ordered_centers[0]
    sample = centers[:: -(-len(centers) // _SAMPLE_CENTERS), None]
    mean_distances = compute_center_drift(HOST, metric, sample, balls.means[:1])
    # A row is taken to be half as far from its nearest center as from the nearest mean.
    upper_bounds = mean_distances.min(axis=1, keepdims=True) / 2
    return 1 - float(np.mean(mean_distances - balls.radii[0] > upper_bounds))


class BallBounds:
    """Bounds on the distances to the groups of `packed_centers`, in the units of `normalization`."""

    def __init__(
        self,
        block: CompiledBlock,
        prepared_centers: np.ndarray,
        packed_centers: PackedCenters,
        normalization: Normalization,
    ) -> None:
        self.block = block
        ordered_centers = take_rows(HOST, prepared_centers, packed_centers.slot_centers)
        with np.errstate(over="ignore", invalid="ignore"):  # an infinite radius only prunes nothing
            balls = _compute_group_balls(block.metric, ordered_centers, 2**packed_centers.group_bits)
            self._radii = (balls.radii * normalization.scale * (1 + 2.0**-20)).astype(float32)  # rounded up
        slot_means = np.broadcast_to(np.arange(balls.radii.shape[1]), balls.radii.shape)
        self._means = pack_new_centers(block, balls.means, normalization, slot_means, PANEL_BITS)

    def initialize_bounds(self, bounds: Bounds) -> np.ndarray:
        """Fill `bounds.lower`, and return the group (B, padded_rows) of each row's nearest mean."""
        nearest_groups = np.empty(bounds.upper.shape, int32)
        args = (bounds, self._means, self._radii, nearest_groups)
        self.block.run_kernel(_initialize_lower_bounds, *args, cycles=estimate_cycles(bounds, self._means))
        return nearest_groups


@compile_kernel
def _initialize_lower_bounds(
    task_counter: np.ndarray,
    bounds: Bounds,
    packed_means: PackedCenters,
    radii: np.ndarray,
    nearest_groups: np.ndarray,
) -> None:
    """Fill `bounds.lower`, and `nearest_groups` (B, padded_rows) with the group of each row's nearest mean.

    `radii` (B, group_count) are in normalized units, rounded up.
    """
    batch_size, chunk_count, group_count, chunk_size = bounds.lower.shape
    data_batch_size, total_row_count, word_count = bounds.packed_rows.shape
    encoding = packed_means.encoding
    deflation = 1 - get_relative_error(packed_means)
    row_indices = allocate_stack_buffer(int32)
    scores = allocate_stack_buffer(float32)  # (LANES rows, LANES means)
    transposed_scores = allocate_stack_buffer(float32)
    for task in claim_tasks(task_counter, batch_size * chunk_count):
        batch_index = task // chunk_count
        data_index = batch_index % data_batch_size
        first_row = task % chunk_count * chunk_size
        row_count = min(chunk_size, total_row_count - first_row)
        packed_rows = offset_pointer(
            bounds.packed_rows, (data_index * total_row_count + first_row) * word_count
        )
        row_errors = offset_pointer(
            bounds.quantization_errors, data_index * chunk_count * chunk_size + first_row
        )
        for start in range(0, row_count, LANES):
            store_vector(row_indices, 0, minimum(get_lane_indices() + start, row_count - 1))
            best_scores = fill_vector(np.inf, float32)
            best_groups = fill_vector(0, int32)
            for first_group in range(0, group_count, LANES):
                panel, _, _ = get_group_panels(packed_means, batch_index, first_group // LANES)
                for tile_start in range(0, LANES, TILE_ROWS):
                    rows = get_row_pointers(packed_rows, word_count, offset_pointer(row_indices, tile_start))
                    store_vector(
                        scores, tile_start * LANES, compute_scores(encoding, rows, word_count, panel)
                    )
                mean_count = min(LANES, group_count - first_group)
                for lane in range(mean_count):
                    for row in range(LANES):
                        transposed_scores[lane * LANES + row] = scores[row * LANES + lane]

                mean_error = packed_means.quantization_errors[batch_index, first_group // LANES]
                errors = load_vector(row_errors, start) + mean_error
                for lane in range(mean_count):
                    group = first_group + lane
                    mean_scores = load_vector(transposed_scores, lane * LANES)
                    distances = convert_to_distances(encoding, mean_scores) * deflation - errors
                    lower = maximum(distances - radii[batch_index, group], 0.0)
                    store_vector(bounds.lower, (task * group_count + group) * chunk_size + start, lower)
                    best_groups = where(mean_scores < best_scores, group, best_groups)
                    best_scores = minimum(best_scores, mean_scores)
            store_vector(nearest_groups, task * chunk_size + start, best_groups)
