"""Moving centers to the small, distant clusters that a sample missed."""

import math

import numpy as np

from ..arrays import Array, ArrayContext, take_rows, to_host
from ..kernels.assignment import Assignment
from ..kernels.reductions import (
    FARTHEST_PER_CLUSTER,
    INERTIA,
    STATISTICS,
    CostlyRows,
    make_costly_rows_reduction,
)
from ..kernels.statistics import ClusterStatistics
from ..metrics import METRICS
from ..sources import DataSource, InMemorySource
from . import merge_split, tuning
from .assignment import EXACT_RULE, AssignmentRule, update_centers
from .callback import NO_CALLBACK
from .convergence import ConvergenceCriterion
from .population import search_population
from .seeding import get_default_trial_count, init_kmeans_plusplus


def relocate_centers_to_outliers(
    source: DataSource,
    centers: Array,
    rule: AssignmentRule = EXACT_RULE,
    rng: np.random.Generator | None = None,
) -> Assignment:
    """Move the centers that cost least to remove to the costliest rows, where those save more than that.

    Each round takes a pass. The rounds end after moves that promise little, or when several have gained
    little. The default fit passes `rng`: each pass then serves as a Lloyd iteration too, and a search
    follows if the costliest rows turn out to dominate the inertia.
    """
    context = source.context
    xp = context.xp
    costly_rows = make_costly_rows_reduction(tuning.get_outlier_count(source.shape[2]))
    assignment = rule.assign_rows(source, centers)
    k = centers.shape[1]
    inertias: list[float] = []
    no_improvement_count = 0
    for _ in range(k - 1):  # each distant cluster may need a round of its own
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
        no_improvement_count += inertia >= (1 - tuning.MIN_OUTLIER_GAIN) * min(inertias, default=math.inf)
        inertias.append(inertia)
        if net_gain <= 0 or no_improvement_count > tuning.MAX_NO_IMPROVEMENT:
            break

        if rng is not None:
            centers = update_centers(source, assignment, statistics)
        points = xp.astype(take_rows(context, rows.points, targets), centers.dtype)
        centers = xp.where(moves.is_merged[..., None], points, centers)
        assignment = rule.assign_rows(source, centers)
        if net_gain < tuning.MIN_OUTLIER_GAIN * inertia:
            break
    # With few clusters, each choice among such rows matters, and single moves do not find the best one.
    is_dominated = (
        k <= tuning.MAX_SMALL_K
        and inertias
        and inertias[0] > tuning.MIN_OUTLIER_INERTIA_RATIO * min(inertias)
    )
    if rng is None or not is_dominated or not source.metric.additive:
        return assignment
    rows = source.reduce_rows(costly_rows, assignment, [STATISTICS])
    summary = _summarize_rows(source, rows, source.reduce_rows(STATISTICS, assignment), centers)
    population_size = tuning.get_population_size(summary.shape[1], k, summary.shape[2])
    seeds = xp.concat(
        [centers, init_kmeans_plusplus(summary, k, rng, get_default_trial_count(k), population_size)]
    )
    found = search_population(
        summary, seeds, population_size + 1, ConvergenceCriterion(k), rng, NO_CALLBACK, has_common_start=False
    )
    return rule.assign_rows(source, found.centers)


def _summarize_rows(
    source: DataSource, rows: CostlyRows, statistics: ClusterStatistics, centers: Array
) -> InMemorySource:
    """The costly `rows`, and one weighted point for the other rows of each cluster.

    Centers that lower the inertia of these points lower that of all rows by at least as much.
    """
    context = source.context
    xp = context.xp
    is_member = rows.labels[:, None, :] == context.arange(centers.shape[1], rows.labels.dtype)[:, None]
    member_weights = xp.where(is_member, rows.weights[:, None, :], 0.0)
    sums = statistics.sums - member_weights @ rows.points
    weights = statistics.weights - xp.sum(member_weights, axis=2)
    weights = xp.where(
        weights > statistics.weights * context.eps**0.5,
        source.metric.compute_divisors(xp, sums, weights),
        0.0,
    )
    means = METRICS["euclidean"].compute_centers(context, sums, weights, centers)
    points = xp.concat([xp.astype(rows.points, centers.dtype), means], axis=1)
    block = source.kernel_set.dense(points, xp.concat([rows.weights, weights], axis=1), source.config)
    return InMemorySource(block, source.kernel_set)


def _estimate_gains(source: DataSource, rows: CostlyRows, cluster_weights: Array) -> Array:
    """The cost (1, m) that a center on each of the `rows` would save; 0 where a better row is near."""
    context = source.context
    xp = context.xp
    pairwise_costs = source.compute_pairwise_costs(rows.points, rows.points)
    is_near = pairwise_costs < rows.costs[..., None] / 2
    savings = xp.maximum(rows.costs[:, None, :] - pairwise_costs, 0.0)
    del pairwise_costs  # a stream's memory limit may hold only a few tables (1, m, m)
    probabilities = rows.compute_probabilities(xp)
    gains = _estimate_total_savings(context, savings, rows.weights, probabilities)

    # The old center moves away from the rows that it loses, which saves up to as much again (Ward's formula).
    is_lost = (savings > 0) & (rows.labels[:, None, :] == rows.labels[..., None])
    del savings
    lost_weights = xp.sum(xp.where(is_lost, (rows.weights / probabilities)[:, None, :], 0.0), axis=2)
    old_weights = take_rows(context, cluster_weights, rows.labels)
    lost_fractions = lost_weights / xp.where(old_weights > 0, old_weights, math.inf)
    gains = gains / xp.maximum(1 - lost_fractions, 0.5)
    gains = xp.where(rows.costs > source.metric.get_cost_floor(xp, source.dtype), gains, 0.0)

    # Of two rows with tied gains, the earlier one is better.
    indices = context.arange(gains.shape[1])
    margins = gains * tuning.GAIN_TIE_TOLERANCE
    thresholds = xp.where(
        indices < indices[:, None], (gains - margins)[..., None], (gains + margins)[..., None]
    )
    return xp.where(xp.any((gains[:, None, :] > thresholds) & is_near, axis=2), 0.0, gains)


def _estimate_total_savings(
    context: ArrayContext, savings: Array, weights: Array, probabilities: Array
) -> Array:
    """The weighted sums (1, m) of `savings` (1, m, m), extrapolated to the rows that were not drawn.

    A row that was drawn with probability p stands for 1/p rows. Three standard errors of that estimate are
    deducted, so it counts only where many drawn rows agree.
    """
    xp = context.xp
    shares = savings * (weights / probabilities)[:, None, :]
    totals = xp.sum(shares, axis=2)
    shares /= xp.where(totals > 0, totals, 1.0)[..., None]
    shares *= shares
    relative_errors = xp.sqrt(xp.vecdot(shares, 1 - probabilities[:, None, :]))
    return xp.maximum(xp.vecdot(savings, weights[:, None, :]), totals * (1 - 3 * relative_errors))
