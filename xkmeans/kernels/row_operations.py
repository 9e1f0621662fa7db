"""The operations that give a result for each row, (B, n, ...)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from ..arrays import Array, assign_masked, get_center_dtype
from .assignment import AssignedBlock
from .block import Block


@dataclass(frozen=True)
class RowOperation:
    name: str  # identifies it in checkpoints and Dask keys
    compute: Callable[[AssignedBlock], Array]
    values_per_row: int | None = 1  # None for one per center; with many, blocks must have fewer rows


def _compute_assigned_distances(assigned: AssignedBlock) -> Array:
    return assigned.block.metric.convert_to_distances(assigned.block.xp, assigned.costs)


def _compute_distances(assigned: AssignedBlock) -> Array:
    block = assigned.block
    dtype = block.xp.result_type(get_center_dtype(block.context, block.data.dtype), assigned.centers.dtype)
    distances = block.compute_distances(assigned.prepared_centers, dtype)
    if block.zero_norm_mask is None:
        return distances
    # A zero row counts as orthogonal to every center.
    return assign_masked(
        distances, block.xp.broadcast_to(block.zero_norm_mask[..., None], distances.shape), 1.0
    )


def _find_top_labels(count: int, assigned: AssignedBlock) -> Array:
    return assigned.find_top_centers(count).labels


def _compute_top_distances(count: int, assigned: AssignedBlock) -> Array:
    return assigned.block.metric.convert_to_distances(
        assigned.block.xp, assigned.find_top_centers(count).costs
    )


def _compute_assignment(assigned: AssignedBlock) -> Array:
    labels = assigned.get_labels()
    return _interleave_assignment(assigned.block, labels, _compute_assigned_distances(assigned))


def _compute_top_assignment(count: int, assigned: AssignedBlock) -> Array:
    labels = _find_top_labels(count, assigned)
    return _interleave_assignment(assigned.block, labels, _compute_top_distances(count, assigned))


def _interleave_assignment(block: Block, labels: Array, distances: Array) -> Array:
    """The label and the distance of each rank, (B, n, 2 × ranks), from arrays (B, n) or (B, n, ranks)."""
    pairs = block.xp.stack([block.context.to_accumulator_dtype(labels), distances], axis=-1)
    pairs = block.xp.reshape(pairs, (*labels.shape[:2], -1))
    if block.zero_norm_mask is None:
        return pairs
    return block.xp.where(block.zero_norm_mask[..., None], -1.0, pairs)


def make_assignment_operation(count: int) -> RowOperation:
    """`ASSIGNMENT`, followed by the label and the distance of each further rank: (B, n, 2 × count)."""
    if count == 1:
        return ASSIGNMENT
    return RowOperation(f"top-{count}-assignment", partial(_compute_top_assignment, count), 2 * count)


def make_top_operations(count: int) -> list[RowOperation]:
    """The labels of each row's `count` ≤ k nearest centers, nearest first, and the distances to them."""
    return [
        RowOperation(f"top-{count}-labels", partial(_find_top_labels, count), values_per_row=count),
        RowOperation(f"top-{count}-distances", partial(_compute_top_distances, count), values_per_row=count),
    ]


LABELS = RowOperation("labels", AssignedBlock.get_labels)
ASSIGNED_DISTANCES = RowOperation("assigned-distances", _compute_assigned_distances)
DISTANCES = RowOperation("distances", _compute_distances, values_per_row=None)
# Each row's label and distance, (B, n, 2). Under cosine, a zero row gets −1 for both.
ASSIGNMENT = RowOperation("assignment", _compute_assignment)
