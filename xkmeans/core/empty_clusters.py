"""Relocating empty clusters to the rows that are farthest from their centers."""

import math
from typing import NamedTuple

from ..arrays import Array, take_rows
from ..kernels.reductions import FARTHEST_PER_CLUSTER, NO_COST
from ..sources import DataSource
from .assignment import Clusters

# Two candidates per empty cluster and a few more, since those that lie near a farther one are skipped.
_CANDIDATES_PER_EMPTY_CLUSTER = 2
_EXTRA_CANDIDATES = 30
_MAX_CANDIDATES = 1024  # each is compared with every other


class Relocation(NamedTuple):
    centers: Array  # (B, k, d)
    has_distant_rows: Array  # (B,): false if every row lies on a center, so that relocation cannot help


def relocate_empty_clusters(
    source: DataSource, clusters: Clusters, centers: Array, max_empty_count: int
) -> Relocation:
    """`centers`, with those that are empty in `clusters` moved to distant rows.

    Each cluster contributes one candidate row, so that the new centers are spread out, and a weight acts as
    repeated rows do. `max_empty_count` only sizes the arrays: any upper bound gives the same result.
    """
    context = source.context
    xp = context.xp
    is_empty = clusters.statistics.weights <= 0
    costs, points = _find_candidates(source, clusters, max_empty_count)
    usable_counts = xp.count_nonzero(costs > source.metric.get_cost_floor(xp, centers.dtype), axis=1)[:, None]

    # The i-th empty cluster takes the i-th farthest candidate. With none left, it duplicates a row.
    ranks = xp.cumulative_sum(xp.astype(is_empty, context.index_dtype), axis=1) - 1
    has_candidate = is_empty & (ranks < usable_counts)
    selected = take_rows(context, xp.argsort(-costs, axis=1, stable=True), xp.where(has_candidate, ranks, 0))
    is_relocated = has_candidate | (is_empty & (usable_counts == 0))
    centers = xp.where(is_relocated[..., None], take_rows(context, points, selected), centers)
    return Relocation(centers, usable_counts[:, 0] > 0)


def _find_candidates(source: DataSource, clusters: Clusters, max_empty_count: int) -> tuple[Array, Array]:
    """The farthest rows of some clusters, and each one's cost at its center or at a farther candidate."""
    context = source.context
    xp = context.xp
    k = clusters.centers.shape[1]
    max_count = min(_CANDIDATES_PER_EMPTY_CLUSTER * max_empty_count + _EXTRA_CANDIDATES, _MAX_CANDIDATES, k)
    counts = _CANDIDATES_PER_EMPTY_CLUSTER * clusters.empty_counts + _EXTRA_CANDIDATES
    farthest = source.reduce_rows(FARTHEST_PER_CLUSTER, clusters.assignment)
    order = xp.argsort(-farthest.costs, axis=1, stable=True)[:, :max_count]
    points = take_rows(context, farthest.points, order)
    ranks = context.arange(max_count)
    pairwise_costs = xp.where(ranks[:, None] > ranks, source.compute_pairwise_costs(points, points), math.inf)
    costs = xp.minimum(take_rows(context, farthest.costs, order), xp.min(pairwise_costs, axis=2))
    return xp.where(ranks < counts[:, None], costs, NO_COST), points
