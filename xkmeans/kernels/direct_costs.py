"""Costs from direct differences, for the (row, center) pairs whose expanded form has too few digits left."""

from ..arrays import Array, generate_slices
from .block import Block

# A sparse row's expanded cost is precise if it is at least this fraction of ‖x‖² + ‖c‖².
MIN_PRECISE_RATIO = 0.25


def compute_direct_costs(
    block: Block, prepared_centers: Array, batch_indices: Array, rows: Array, labels: Array
) -> Array:
    """The cost of row `rows[i]` at center `labels[i]`, both of batch item `batch_indices[i]`, for each i."""
    xp = block.xp
    _, k, d = prepared_centers.shape
    centers = xp.reshape(prepared_centers, (-1, d))
    center_indices = labels + batch_indices * k
    chunks = [block.context.full((0,), 0.0)]
    for chunk in generate_slices(rows.shape[0], block.values_per_step // d):
        points = take_batch_points(block, batch_indices[chunk], rows[chunk])
        differences = points - xp.take(centers, center_indices[chunk], axis=0)
        chunks.append(block.metric.compute_costs(xp, differences))
    return xp.concat(chunks)


def take_batch_points(block: Block, batch_indices: Array, rows: Array) -> Array:
    """Row `rows[i]` of batch item `batch_indices[i]`, prepared for the metric, for each i."""
    xp = block.xp
    data_batch_size, n, d = block.shape
    if data_batch_size == 1:
        return block.take_points(rows[None, :])[0, ...]
    indices = batch_indices * n + rows
    points = block.context.to_accumulator_dtype(xp.take(xp.reshape(block.data, (-1, d)), indices, axis=0))
    if block.scales is None:
        return points
    return points * xp.take(xp.reshape(block.scales, (-1,)), indices)[:, None]
