"""The weighted median of each column of each cluster, by sorting."""

from typing import TYPE_CHECKING

from ..arrays import Array, ArrayContext, to_host
from .label_sort import sort_by_label

if TYPE_CHECKING:
    from .block import Block

_VALUES_PER_SORT = 2**22  # bounds the temporaries of a sort


def compute_cluster_medians(block: "Block", labels: Array, centers: Array) -> Array:
    medians = [
        _compute_item_medians(block, labels[item, :], centers[item, ...], item % block.shape[0])
        for item in range(centers.shape[0])
    ]
    return block.xp.stack(medians)


def sort_rows_by_label(block: "Block", labels: Array, k: int, data_index: int) -> tuple[Array, Array]:
    """The rows of positive weight in the order of their `labels` (n,), and each cluster's offset (k + 1,)."""
    xp = block.xp
    if block.weights is not None:
        labels = xp.where(block.weights[data_index, :] > 0, labels, k)
    return sort_by_label(block.context, labels, k)


def get_weight_tolerance(context: ArrayContext) -> float:
    """A cumulative weight within this relative distance of half the total counts as exactly half."""
    return 16 * context.eps


def _compute_item_medians(block: "Block", labels: Array, centers: Array, data_index: int) -> Array:
    xp = block.xp
    k = centers.shape[0]
    order, device_offsets = sort_rows_by_label(block, labels, k, data_index)
    offsets = to_host(device_offsets).tolist()
    medians = []
    for cluster in range(k):
        if offsets[cluster] == offsets[cluster + 1]:
            medians.append(centers[cluster, :])
            continue
        members = order[offsets[cluster] : offsets[cluster + 1]]
        weights = None if block.weights is None else xp.take(block.weights[data_index, :], members)
        chunks = block.iterate_column_chunks(data_index, members, _VALUES_PER_SORT)
        median = xp.concat([_compute_column_medians(block.context, chunk, weights) for chunk in chunks])
        medians.append(xp.astype(median, centers.dtype))
    return xp.stack(medians)


def _compute_column_medians(context: ArrayContext, points: Array, weights: Array | None) -> Array:
    """The median of each column of `points` (m, d); between two candidates, their midpoint."""
    xp = context.xp
    count = points.shape[0]
    columns = xp.reshape(xp.reshape(points.T, (-1,)), (-1, count))  # a contiguous copy, which sorts faster
    if weights is None:
        ordered = xp.sort(columns, axis=1, stable=False)
        lower = context.to_accumulator_dtype(ordered[:, (count - 1) // 2])
        upper = context.to_accumulator_dtype(ordered[:, count // 2])
        return (lower + upper) / 2
    order = xp.argsort(columns, axis=1, stable=False)
    ordered_weights = xp.reshape(xp.take(weights, xp.reshape(order, (-1,))), order.shape)
    cumulative_weights = xp.cumulative_sum(ordered_weights, axis=1)
    half_weight = cumulative_weights[:, -1:] / 2
    tolerance = get_weight_tolerance(context)
    ranks = [
        xp.count_nonzero(cumulative_weights < half_weight * factor, axis=1)
        for factor in (1 - tolerance, 1 + tolerance)
    ]
    rows = xp.take_along_axis(order, xp.stack(ranks, axis=1), axis=1)
    return xp.mean(context.to_accumulator_dtype(xp.take_along_axis(columns, rows, axis=1)), axis=1)
