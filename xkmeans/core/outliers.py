"""Moving centers to the small, distant clusters that a sample missed."""

import math

from ..arrays import Array, take_rows, to_host
from ..kernels.assignment import Assignment
from ..kernels.reductions import (
    FARTHEST_PER_CLUSTER,
    INERTIA,
    STATISTICS,
    CostlyRows,
    make_costly_rows_reduction,
)
from ..sources import DataSource
from . import merge_split, tuning
from .assignment import EXACT_RULE, AssignmentRule, update_centers


def relocate_centers_to_outliers(
    source: DataSource, centers: Array, rule: AssignmentRule = EXACT_RULE, updates_centers: bool = False
) -> Assignment:
    """Move the centers that cost least to remove to the costliest rows, where those save more than that.

    Each round takes a pass, which with `updates_centers` serves as a Lloyd iteration too. The rounds end
    after moves that promise little, or when several rounds have not lowered the inertia.
    """
    context = source.context
    xp = context.xp
    costly_rows = make_costly_rows_reduction(tuning.get_outlier_count(source.shape[2]))
    assignment = rule.assign_rows(source, centers)
    least_inertia = math.inf
    no_improvement_count = 0
    for _ in range(centers.shape[1] - 1):  # each distant cluster may need a round of its own
        inertia = source.reduce_rows(INERTIA, assignment, [STATISTICS, FARTHEST_PER_CLUSTER, costly_rows])
        statistics = source.reduce_rows(STATISTICS, assignment)
        rows = source.reduce_rows(costly_rows, assignment)

        center_block = source.make_center_block(centers)
        effective_weights = source.metric.compute_divisors(xp, statistics.sums, statistics.weights)
        merges = merge_split.find_merge_candidates(center_block, effective_weights, pivot_jitter=0.0)
        gains = _estimate_gains(source, rows, statistics.weights)
        moves = merge_split.select_moves(center_block, merges, gains)
        targets = take_rows(context, moves.gain_order, moves.slots)
        net_gain = xp.sum(xp.where(moves.is_merged, take_rows(context, gains, targets) - merges.costs, 0.0))
        inertia, net_gain = to_host(xp.stack([inertia[0], net_gain * source.metric.objective_scale]))
        # The inertia can rise for a round, until the neighbors of the removed centers are updated.
        no_improvement_count += inertia >= least_inertia
        least_inertia = min(least_inertia, inertia)
        if net_gain <= 0 or no_improvement_count > tuning.MAX_NO_IMPROVEMENT:
            break

        if updates_centers:
            centers = update_centers(source, assignment, statistics)
        points = xp.astype(take_rows(context, rows.points, targets), centers.dtype)
        centers = xp.where(moves.is_merged[..., None], points, centers)
        assignment = rule.assign_rows(source, centers)
        if net_gain < tuning.MIN_OUTLIER_GAIN * inertia:
            break
    return assignment


def _estimate_gains(source: DataSource, rows: CostlyRows, cluster_weights: Array) -> Array:
    """The cost (1, m) that a center on each of the `rows` would save; 0 where a better row is near."""
    context = source.context
    xp = context.xp
    pairwise_costs = source.compute_pairwise_costs(rows.points, rows.points)
    savings = xp.maximum(rows.costs[:, None, :] - pairwise_costs, 0.0) * rows.weights[:, None, :]
    gains = xp.sum(savings, axis=2)

    # A row that was drawn with probability p stands for 1/p rows. Three standard errors of that estimate are
    # deducted, so it counts only where many drawn rows agree.
    probabilities = rows.compute_probabilities(xp)[:, None, :]
    estimates = savings / probabilities
    totals = xp.sum(estimates, axis=2)
    shares = estimates / xp.where(totals > 0, totals, 1.0)[..., None]
    relative_errors = xp.sqrt(xp.vecdot(shares * shares, 1 - probabilities))
    gains = xp.maximum(gains, totals * (1 - 3 * relative_errors))

    # The old center moves away from the rows that it loses, which saves up to as much again (Ward's formula).
    is_lost = (savings > 0) & (rows.labels[:, None, :] == rows.labels[..., None])
    lost_weights = xp.sum(xp.where(is_lost, rows.weights[:, None, :] / probabilities, 0.0), axis=2)
    old_weights = take_rows(context, cluster_weights, rows.labels)
    lost_fractions = lost_weights / xp.where(old_weights > 0, old_weights, math.inf)
    gains = gains / xp.maximum(1 - lost_fractions, 0.5)
    gains = xp.where(rows.costs > source.metric.get_cost_floor(xp, source.dtype), gains, 0.0)

    indices = context.arange(gains.shape[1])
    margins = xp.where(indices < indices[:, None], gains[..., None], -gains[..., None])
    is_better = gains[:, None, :] > gains[..., None] - margins * tuning.GAIN_TIE_TOLERANCE
    is_near = pairwise_costs < rows.costs[..., None] / 2
    return xp.where(xp.any(is_better & is_near, axis=2), 0.0, gains)
