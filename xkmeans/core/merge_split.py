"""Escaping a local optimum: merge the clusters that cost least to remove, and split those that gain most.

The estimates come from cluster statistics and from the centers, so they are the same on every kernel set.
Every function maps device arrays to device arrays of fixed shapes, and reads none.
"""

import math
from typing import NamedTuple

import numpy as np

from ..arrays import Array, ArrayContext, fuse_elementwise, take_rows
from ..kernels.block import Block
from ..kernels.merging import MergeCandidates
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
    context = block.context
    means = context.to_accumulator_dtype(means)  # first, since arithmetic on mixed types is slow
    projected = block.compute_projected_statistics(labels, axes, context.xp.vecdot(means, axes))
    return add_scaled(context, projected.sums, means, projected.weights[..., None], sign=-1)


@fuse_elementwise
def add_scaled(context: ArrayContext, table: Array, other: Array, factors: Array, sign: int = 1) -> Array:
    """table + sign × factors × other, for tables (B, k, d)."""
    return context.to_accumulator_dtype(other) * (sign * factors) + table


def compute_lengths(context: ArrayContext, products: Array, magnitude: Array | float | None) -> Array:
    """The lengths (B, k) of scatter products, with infinity for 0. Their squares need `magnitude` removed."""
    scaled = products if magnitude is None else products / magnitude
    squares = context.xp.vecdot(scaled, scaled)
    return _convert_to_lengths(context, squares, 1.0 if magnitude is None else magnitude)


@fuse_elementwise
def _convert_to_lengths(context: ArrayContext, squares: Array, magnitude: Array | float) -> Array:
    return context.xp.where(squares > 0, context.xp.sqrt(squares) * magnitude, math.inf)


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
    max_count = min(max(costs.shape[1] // tuning.MIN_CLUSTERS_PER_MOVE, 1), gains.shape[1])
    sorted_costs = take_rows(context, costs, center_block.argsort_rows(costs)[:, :max_count])
    gain_order = center_block.argsort_rows(-gains)
    sorted_gains = take_rows(context, gains, gain_order[:, :max_count])
    is_paired = sorted_costs < sorted_gains
    if min_count:
        is_paired = is_paired | ((context.arange(max_count) < min_count) & (sorted_gains > 0))
    max_costs = _find_max_paired_cost(context, sorted_costs, is_paired)[:, None]
    flags = _flag_independent_merges(context, costs, take_rows(context, costs, merges.partners), max_costs)

    # Tied costs can select more clusters than there are pairs.
    ranks = xp.cumulative_sum(flags, axis=1)
    counts = xp.minimum(ranks[:, -1:], _count_pairs(context, is_paired)[:, None])
    is_merged, slots = _assign_slots(context, flags, ranks, counts)
    return Moves(is_merged, slots, gain_order, center_block.argsort_rows(gain_order), counts)


@fuse_elementwise
def _find_max_paired_cost(context: ArrayContext, costs: Array, is_paired: Array) -> Array:
    return context.xp.max(context.xp.where(is_paired, costs, -math.inf), axis=1)


@fuse_elementwise
def _count_pairs(context: ArrayContext, is_paired: Array) -> Array:
    return context.xp.sum(context.xp.astype(is_paired, context.index_dtype), axis=1)


@fuse_elementwise
def _flag_independent_merges(
    context: ArrayContext, costs: Array, partner_costs: Array, max_costs: Array
) -> Array:
    return context.xp.astype((costs <= max_costs) & (partner_costs > max_costs), context.index_dtype)


@fuse_elementwise
def _assign_slots(context: ArrayContext, flags: Array, ranks: Array, counts: Array) -> tuple[Array, Array]:
    is_merged = (flags > 0) & (ranks <= counts)
    return is_merged, context.xp.where(is_merged, ranks - 1, 0)


def split_clusters(
    source: DataSource, geometry: ClusterGeometry, axes: PrincipalAxes, moves: Moves
) -> tuple[Array, Array, Array]:
    """The centers after `moves`; which (B, k) have changed; and the cluster (B, k) that each comes from.

    A split cluster keeps one half, unless it is merged too, and a merged cluster's center takes the other.
    A merged cluster's rows go to its neighbors at the next assignment, whose centers then follow.
    """
    context = source.context
    xp = context.xp
    clusters = context.arange(moves.slots.shape[1])
    origins = xp.where(moves.is_merged, take_rows(context, moves.gain_order, moves.slots), clusters)
    steps = _compute_split_steps(context, axes.scatters, axes.lengths, geometry.weights)
    steps = take_rows(context, steps, origins)
    is_changed, steps = _orient_steps(context, steps, moves.is_merged, moves.gain_ranks, moves.counts)
    halves = take_rows(context, axes.directions, origins)
    halves *= steps[..., None]
    halves += take_rows(context, geometry.means, origins)
    halves = xp.astype(source.metric.prepare_points(context, halves), geometry.centers.dtype, copy=False)
    return xp.where(is_changed[..., None], halves, geometry.centers), is_changed, origins


@fuse_elementwise
def _compute_split_steps(context: ArrayContext, scatters: Array, lengths: Array, weights: Array) -> Array:
    """The multiple of its direction that leads from a cluster's mean to that of one half."""
    xp = context.xp
    return _HALF_MEAN_OFFSET * xp.sqrt(scatters / xp.where(weights > 0, weights, math.inf)) / lengths


@fuse_elementwise
def _orient_steps(
    context: ArrayContext, steps: Array, is_merged: Array, gain_ranks: Array, counts: Array
) -> tuple[Array, Array]:
    return is_merged | (gain_ranks < counts), context.xp.where(is_merged, steps, -steps)
