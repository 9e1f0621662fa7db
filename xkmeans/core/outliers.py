"""Moving centers to the small, distant clusters that a sample missed."""

from ..arrays import Array, take_rows
from ..kernels.assignment import Assignment
from ..kernels.reductions import (
    FARTHEST_PER_CLUSTER,
    INERTIA,
    STATISTICS,
    FarthestRows,
    make_farthest_rows_reduction,
)
from ..kernels.statistics import ClusterStatistics
from ..sources import DataSource
from . import merge_split, tuning
from .assignment import EXACT_RULE, AssignmentRule, update_centers


def relocate_centers_to_outliers(
    source: DataSource, centers: Array, rule: AssignmentRule = EXACT_RULE, updates_centers: bool = False
) -> Assignment:
    """Move the centers that cost least to remove to the farthest rows, where those save more than that.

    Each round costs a pass. With `updates_centers`, that pass serves as an iteration of Lloyd's too.
    """
    xp = source.context.xp
    farthest_rows = make_farthest_rows_reduction(tuning.get_outlier_count(source.shape[2]))
    assignment = rule.assign_rows(source, centers)
    for _ in range(tuning.MAX_OUTLIER_ROUNDS if centers.shape[1] > 1 else 0):
        statistics = source.reduce_rows(
            STATISTICS, assignment, prefetch=[INERTIA, FARTHEST_PER_CLUSTER, farthest_rows]
        )
        farthest = source.reduce_rows(farthest_rows, assignment)
        found = _find_moves(source, centers, statistics, farthest)
        if found is None:
            break
        moves, total_gain = found
        min_gain = source.reduce_rows(INERTIA, assignment)[0] * (
            tuning.MIN_OUTLIER_GAIN / source.metric.objective_scale
        )
        if updates_centers:
            centers = update_centers(source, assignment, statistics)
        points = xp.astype(take_rows(source.context, farthest.points, moves.gain_order), centers.dtype)
        centers = xp.where(
            moves.is_merged[..., None], take_rows(source.context, points, moves.slots), centers
        )
        assignment = rule.assign_rows(source, centers)
        if total_gain < min_gain:
            break
    return assignment


def _find_moves(
    source: DataSource, centers: Array, statistics: ClusterStatistics, farthest: FarthestRows
) -> tuple[merge_split.Moves, Array] | None:
    """The moves of centers to `farthest` rows, and the cost that those rows save. None if there are none."""
    xp = source.context.xp
    effective_weights = source.metric.compute_divisors(xp, statistics.sums, statistics.weights)
    center_block = source.make_center_block(centers)
    merges = merge_split.find_merge_candidates(center_block, effective_weights, pivot_jitter=0.0)
    merges = merges._replace(costs=merges.costs * tuning.OUTLIER_COST_FACTOR)
    if not xp.sum(farthest.costs * farthest.weights) > xp.min(merges.costs):
        return None
    gains = _compute_independent_gains(source, farthest)
    moves = merge_split.select_moves(center_block, merges, gains)
    if not moves.counts[0, 0] > 0:
        return None
    return moves, xp.sum(xp.where(moves.gain_ranks < moves.counts, gains, 0.0))


def _compute_independent_gains(source: DataSource, farthest: FarthestRows) -> Array:
    """The cost (1, m) that a center on each row would save; 0 where a row with a larger gain is near."""
    context = source.context
    xp = context.xp
    pairwise_costs = source.compute_pairwise_costs(farthest.points, farthest.points)
    savings = xp.maximum(farthest.costs[:, None, :] - pairwise_costs, 0.0)
    gains = xp.vecdot(savings, farthest.weights[:, None, :])
    gains = xp.where(farthest.costs > source.metric.get_cost_floor(xp, source.dtype), gains, 0.0)
    indices = context.arange(gains.shape[1])
    margins = (
        xp.where(indices < indices[:, None], gains[..., None], -gains[..., None]) * tuning.GAIN_TIE_TOLERANCE
    )
    is_better = gains[:, None, :] > gains[..., None] - margins
    is_near = pairwise_costs < farthest.costs[..., None] / 2
    return xp.where(xp.any(is_better & is_near, axis=2), 0.0, gains)
