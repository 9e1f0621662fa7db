"""Escaping a local optimum: merge the clusters that cost least to remove, and split those that gain most.

The estimates come from cluster statistics and from the centers, so they are the same on every kernel set.
Every function maps device arrays to device arrays of fixed shapes, and reads none.
"""

import math
from typing import NamedTuple

import numpy as np

from ..arrays import Array, ArrayContext, Namespace, take_rows
from ..kernels.block import Block
from ..kernels.merging import MergeCandidates
from ..kernels.statistics import ClusterStatistics
from ..sources import DataSource
from . import tuning

_HALF_MEAN_OFFSET = 0.85  # in standard deviations: 0.8 for half a Gaussian, 0.87 for half a uniform


class ClusterGeometry(NamedTuple):
    centers: Array  # (B, k, d)
    means: Array  # (B, k, d)
    weights: Array  # (B, k)
    effective_weights: Array  # (B, k): `Metric.compute_divisors`; below the weight if unit rows diverge


class PrincipalAxes(NamedTuple):
    directions: Array  # (B, k, d), of any length
    lengths: Array  # (B, k): of the directions; infinity in place of 0, since they are only divided by
    scatters: Array  # (B, k): Σ w·((x − mean)·axis)² of each cluster


class Moves(NamedTuple):
    """Each move removes the center of a merged cluster, and adds one at a target."""

    is_merged: Array  # (B, k)
    slots: Array  # (B, k): for a merged cluster, its move's index in `gain_order`
    gain_order: Array  # (B, m): the targets, largest gain first
    gain_ranks: Array  # (B, m): the inverse permutation
    counts: Array  # (B, 1)


def compute_geometry(source: DataSource, centers: Array, sums: Array, weights: Array) -> ClusterGeometry:
    """`centers` must be those that the `sums` give."""
    xp = source.context.xp
    means = source.metric.compute_means(xp, sums, weights, centers)
    return ClusterGeometry(centers, means, weights, source.metric.compute_divisors(xp, sums, weights))


def draw_random_axes(context: ArrayContext, count: int, d: int, rng: np.random.Generator) -> Array:
    """Unit vectors (count, 1, d) to start power iteration from. One can serve all clusters."""
    axes = rng.standard_normal((count, 1, d))
    return context.asarray(axes / np.linalg.norm(axes, axis=2, keepdims=True), context.accumulator_dtype)


def compute_scatter_products(block: Block, labels: Array, means: Array, axes: Array) -> Array:
    """One step of power iteration: each cluster's scatter matrix times its row of `axes` (B, k, d).

    For unit `axes`, the result's length tends to the cluster's scatter along its principal axis.
    """
    xp = block.xp
    projected = block.compute_projected_statistics(labels, axes, project_means(xp, means, axes))
    return center_projected_sums(xp, projected, means)


def project_means(xp: Namespace, means: Array, axes: Array) -> Array:
    return xp.vecdot(xp.astype(means, axes.dtype, copy=False), axes)


def center_projected_sums(xp: Namespace, projected: ClusterStatistics, means: Array) -> Array:
    """The scatter products, from the result of `Block.compute_projected_statistics`."""
    products = xp.astype(means, projected.sums.dtype)  # first, since arithmetic on mixed types is slow
    products *= -projected.weights[..., None]
    products += projected.sums
    return products


def compute_lengths(context: ArrayContext, products: Array, magnitude: Array | float | None) -> Array:
    """The lengths (B, k) of scatter products, with infinity for 0. Their squares need `magnitude` removed."""
    xp = context.xp
    scaled = products if magnitude is None else products / magnitude
    lengths = xp.sqrt(xp.vecdot(scaled, scaled))
    return xp.where(lengths > 0, lengths if magnitude is None else lengths * magnitude, math.inf)


def find_merge_candidates(
    center_block: Block, weights: Array, pivot_jitter: Array | float
) -> MergeCandidates:
    """Each center's cheapest merge. At large k only nearby ones are compared; `pivot_jitter` varies them."""
    context = center_block.context
    xp = context.xp
    batch_size, k, d = center_block.shape
    if k <= tuning.MAX_ALL_PAIRS_K or batch_size > 1:
        return center_block.find_merge_partners(weights)

    # Sort the centers by their nearest pivot, and cut that order into windows. A pair that one choice of
    # pivots separates is seldom separated by the next.
    pivot_count = tuning.get_pivot_count(k)
    positions = (context.arange(pivot_count, context.accumulator_dtype) + pivot_jitter) * (
        (k - 1) / pivot_count
    )
    pivots = center_block.take_points(xp.astype(positions, context.index_dtype)[None, :])
    order = center_block.argsort_rows(context.to_accumulator_dtype(center_block.find_nearest(pivots, False)))
    window_size = tuning.MERGE_WINDOW_SIZE
    ranks = context.arange(k + -k % window_size)[None, :]
    members = take_rows(context, order, ranks % k)
    member_weights = xp.where(ranks < k, take_rows(context, weights, members), 0.0)
    windows = center_block.make_similar_block(
        xp.reshape(center_block.take_raw_rows(members), (-1, window_size, d))
    )
    merges = windows.find_merge_partners(xp.reshape(member_weights, (-1, window_size)))
    partners = take_rows(context, xp.reshape(members, (-1, window_size)), merges.partners)
    inverse_order = center_block.argsort_rows(order)
    return MergeCandidates(
        *(
            take_rows(context, xp.reshape(values, (1, -1)), inverse_order)
            for values in (merges.costs, partners)
        )
    )


def estimate_split_gains(source: DataSource, geometry: ClusterGeometry, scatters: Array) -> Array:
    """The cost (B, k) that halving each cluster across its principal axis would save."""
    xp = source.context.xp
    return source.metric.estimate_split_gains(xp, scatters, geometry.weights, geometry.effective_weights)


def select_moves(center_block: Block, merges: MergeCandidates, gains: Array, min_count: int = 0) -> Moves:
    """Pair the cheapest merges with the largest `gains` (B, m) while the gain exceeds the cost.

    The first `min_count` pairs need only a positive gain. A cluster whose partner is selected too is left
    for a later round, so that all moves are independent.
    """
    context = center_block.context
    xp = context.xp
    costs = merges.costs
    max_count = min(_get_max_move_count(costs.shape[1]), gains.shape[1])
    sorted_costs = take_rows(context, costs, center_block.argsort_rows(costs)[:, :max_count])
    gain_order = center_block.argsort_rows(-gains)
    sorted_gains = take_rows(context, gains, gain_order[:, :max_count])
    is_paired = sorted_costs < sorted_gains
    if min_count:
        is_paired = is_paired | ((context.arange(max_count) < min_count) & (sorted_gains > 0))
    is_selected = costs <= xp.max(xp.where(is_paired, sorted_costs, -math.inf), axis=1, keepdims=True)
    is_merged = is_selected & ~take_rows(context, is_selected, merges.partners)

    # Tied costs can select more clusters than there are pairs.
    ranks = xp.cumulative_sum(xp.astype(is_merged, context.index_dtype), axis=1)
    pair_counts = xp.sum(xp.astype(is_paired, context.index_dtype), axis=1, keepdims=True)
    counts = xp.minimum(ranks[:, -1:], pair_counts)
    is_merged = is_merged & (ranks <= counts)
    slots = xp.where(is_merged, ranks - 1, 0)
    return Moves(is_merged, slots, gain_order, center_block.argsort_rows(gain_order), counts)


def split_clusters(
    source: DataSource, geometry: ClusterGeometry, axes: PrincipalAxes, moves: Moves
) -> tuple[Array, Array, Array]:
    """The centers after `moves`; which (B, k) have changed; and the cluster (B, k) that each comes from.

    A merged cluster's rows go to its neighbors at the next assignment, whose centers then follow.
    """
    context = source.context
    xp = context.xp
    k = moves.slots.shape[1]
    max_count = _get_max_move_count(k)
    targets = moves.gain_order[:, :max_count]
    variances = axes.scatters / xp.where(geometry.weights > 0, geometry.weights, math.inf)
    steps = take_rows(context, _HALF_MEAN_OFFSET * xp.sqrt(variances) / axes.lengths, targets)
    offsets = take_rows(context, axes.directions, targets) * steps[..., None]
    means = take_rows(context, geometry.means, targets)
    halves = source.metric.prepare_points(context, xp.concat([means + offsets, means - offsets], axis=1))
    points = xp.concat([xp.astype(halves, geometry.centers.dtype, copy=False), geometry.centers], axis=1)

    # A target that is also merged gives only one half, in place of its own center.
    clusters = context.arange(k)
    is_split = moves.gain_ranks < moves.counts
    indices = xp.where(is_split, moves.gain_ranks + max_count, clusters + 2 * max_count)
    indices = xp.where(moves.is_merged, moves.slots, indices)
    origins = xp.where(moves.is_merged, take_rows(context, targets, moves.slots), clusters)
    return take_rows(context, points, indices), is_split | moves.is_merged, origins


def _get_max_move_count(k: int) -> int:
    return max(k // tuning.MIN_CLUSTERS_PER_MOVE, 1)
