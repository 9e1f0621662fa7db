"""Moving centers to where the rows are.

Under prices alone, centers would need many iterations to migrate from sparse regions to dense ones, and
more to cross from one separate group of rows to another.
"""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from ..arrays import Array, take_rows
from ..kernels.reductions import STATISTICS
from ..sources import InMemorySource
from ..transport.candidates import Candidates, find_candidates
from ..transport.limits import SizeLimits
from .assignment import EXACT_RULE, update_centers

_MAX_ROUNDS = 10
_MAX_CLUSTER_ROUNDS = 7  # the sizes of single clusters may never converge, and the groups need rounds too
_SMALL_FRACTION = 0.7  # of the lower limit: such a cluster's center would end up far from its present rows
_SPLIT_STEP = 0.1  # from the center of the split cluster towards one of its rows
_MAX_ADJACENT_COST_RATIO = 2  # two clusters are adjacent if a row's costs at them are this close
_MIN_GROUP_IMBALANCE = 1.1  # in clusters; a move changes the difference by 2, so up to 1 it gains nothing

Moves = tuple[np.ndarray, np.ndarray]  # the clusters that give up their centers, and those that they split


def relocate_centers(
    sample: InMemorySource, centers: Array, limits: SizeLimits, rng: np.random.Generator, noise: float = 0.0
) -> Array:
    """Lloyd iterations, in which the centers of small clusters split large ones.

    Each batch item misjudges the size of each cluster by the fraction `noise`, so that the items differ.
    """
    context = sample.context
    batch_size, k, _ = centers.shape
    lower, upper = limits.scale_to_sample(sample.shape[1])
    errors = rng.lognormal(0, noise, (batch_size, k)) if noise else np.ones((batch_size, k))
    for round_index in range(_MAX_ROUNDS):
        rows = np.full((batch_size, k), -1)  # towards which each moved center starts
        parents = np.zeros((batch_size, k), np.int64)
        for item, candidates in enumerate(find_candidates(sample, centers, np.zeros((batch_size, k)), 2)):
            labels = candidates.labels[0]
            sizes = np.bincount(labels, minlength=k)
            moved, split = _choose_cluster_moves(sizes, lower, upper)
            if not len(moved) or round_index >= _MAX_CLUSTER_ROUNDS:
                moved, split = _choose_group_moves(
                    _find_groups(candidates, k), sizes * errors[item], lower, upper
                )
            offsets = (np.cumsum(sizes) - sizes)[split] + rng.integers(sizes[split])
            rows[item, moved] = np.argsort(labels, stable=True)[offsets]
            parents[item, moved] = split
        if rows.max() < 0:
            break
        parent_centers = take_rows(context, centers, context.asarray(parents, context.index_dtype))
        points = sample.block.take_points(context.asarray(np.maximum(rows, 0), context.index_dtype))
        children = context.to_accumulator_dtype(parent_centers) * (1 - _SPLIT_STEP) + _SPLIT_STEP * points
        children = context.xp.astype(sample.metric.prepare_points(context, children), centers.dtype)
        centers = context.xp.where(context.asarray(rows[..., None] >= 0), children, centers)
        assignment = EXACT_RULE.assign_rows(sample, centers)
        centers = update_centers(sample, assignment, sample.reduce_rows(STATISTICS, assignment))
    return centers


def _choose_cluster_moves(sizes: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> Moves:
    ratios = sizes / np.clip(sizes.mean(), lower, upper)
    ascending = np.argsort(ratios, stable=True)
    descending = ascending[::-1]
    small = ascending[ratios[ascending] < _SMALL_FRACTION]
    # A cluster of several times its nominal size is split several times.
    large = np.repeat(descending, np.maximum(np.round(ratios[descending]).astype(int) - 1, 0))
    surplus_count = np.sum(sizes < _SMALL_FRACTION * lower)
    missing_count = np.maximum(np.round(sizes / upper) - 1, 0).sum()
    count = int(min(max(surplus_count, missing_count), len(small), len(large)))
    return small[:count], large[:count]


def _find_groups(candidates: Candidates, k: int) -> np.ndarray:
    """The connected group (k,) of each cluster. Prices move rows cheaply only within a group."""
    is_on_boundary = candidates.costs[-1] <= _MAX_ADJACENT_COST_RATIO * candidates.costs[0]
    pairs = (candidates.labels[0, is_on_boundary], candidates.labels[-1, is_on_boundary])
    return connected_components(csr_array((np.ones(len(pairs[0])), pairs), shape=(k, k)), directed=False)[1]


def _choose_group_moves(groups: np.ndarray, sizes: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> Moves:
    """Moves from the groups that have too many centers for their rows to those that have too few."""
    group_sizes = np.bincount(groups, sizes)
    nominal_sizes = np.clip(sizes.mean(), lower, upper)
    surpluses = (np.bincount(groups, nominal_sizes) - group_sizes) / sizes.mean()
    # A group gives up its smallest clusters first, and has its largest split first.
    order = np.lexsort((sizes, groups))
    sorted_groups = groups[order]
    positions = np.arange(len(order))
    donor_gains = surpluses[sorted_groups] - (positions - np.searchsorted(sorted_groups, sorted_groups))
    receiver_gains = -surpluses[sorted_groups] - (
        np.searchsorted(sorted_groups, sorted_groups, "right") - 1 - positions
    )
    moved = order[np.argsort(-donor_gains, stable=True)]
    split = order[np.argsort(-receiver_gains, stable=True)]
    is_gain = -np.sort(-donor_gains) - np.sort(-receiver_gains) > _MIN_GROUP_IMBALANCE
    is_below = group_sizes < np.bincount(groups, lower)
    is_above = group_sizes > np.bincount(groups, upper)
    is_chosen = is_gain & (is_below[groups[moved]] | is_above[groups[split]]) & (sizes[split] > 0)
    return moved[is_chosen], split[is_chosen]
