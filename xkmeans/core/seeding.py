"""Choosing rows as the initial centers, for all batch items at once and with no read from the device."""

import math
from itertools import pairwise

import numpy as np

from ..arrays import Array, ArrayContext, find_top_indices, may_be_true, take_rows
from ..kernels.assignment import AssignedBlock, Assignment
from ..sources import DataSource, InMemorySource
from . import tuning
from .sampling import find_quantile_indices, get_sampling_weights

_MIN_REMAINING_FRACTION = 0.5  # of a seed's cost, after the earlier seeds of its round; else it is redundant


def init_random(source: DataSource, k: int, rng: np.random.Generator, batch_size: int) -> Array:
    """`batch_size` sets of k different rows, each as likely as its weight."""
    n = source.shape[1]
    context, weights = get_sampling_weights(source)
    xp = context.xp
    if weights is None:
        # The i-th smallest draw plus i is strictly ascending, so no row repeats.
        draws = np.sort(rng.integers(n - k + 1, size=(batch_size, k)), axis=1)
        indices = context.asarray(draws + np.arange(k), context.index_dtype)
    else:
        # The largest log-weights plus Gumbel noise are a sample without replacement.
        noise = context.asarray(rng.gumbel(size=(batch_size, n)), context.accumulator_dtype)
        keys = xp.where(weights > 0, xp.log(xp.where(weights > 0, weights, 1.0)) + noise, -math.inf)
        ranks = context.arange(k) % xp.count_nonzero(weights, axis=1, keepdims=True)
        ranks = xp.broadcast_to(ranks, (batch_size, k))
        indices = xp.sort(take_rows(context, find_top_indices(context, keys, k), ranks), axis=1)
    if not isinstance(source, InMemorySource):
        source = source.select_rows(indices[0], None, is_reused=False)
        indices = source.context.arange(k)[None, :]
    return source.context.xp.astype(source.block.take_points(indices), source.dtype)


def init_in_rounds(source: DataSource, counts: list[int], rng: np.random.Generator) -> Array:
    """k-means++ without trials, whose rounds bring the seeds to each of `counts`, as in k-means‖.

    It costs one assignment and few operations, but some seeds are redundant.
    """
    context = source.context
    xp = context.xp
    block = source.get_single_block()
    sizes = np.diff(counts, prepend=0)
    strata = [(np.arange(size) + rng.random((source.shape[0], size))) / size for size in sizes]
    quantiles = context.asarray(np.concatenate(strata, axis=1), context.accumulator_dtype)
    weights = context.full(source.shape[:2], 1.0) if block.weights is None else block.weights
    seeds = [block.take_points(find_quantile_indices(context, weights, quantiles[:, : counts[0]]))]
    costs = None
    for start, stop in pairwise(counts):
        new_costs = AssignedBlock(block, Assignment(seeds[-1])).costs
        costs = new_costs if costs is None else xp.minimum(costs, new_costs)
        masses = _compute_masses(context, costs, weights)
        seeds.append(block.take_points(find_quantile_indices(context, masses, quantiles[:, start:stop])))
    return xp.astype(xp.concat(seeds, axis=1), source.dtype, copy=False)


def _compute_masses(context: ArrayContext, costs: Array, weights: Array) -> Array:
    """The weighted costs (B, n); or the weights alone, where every row lies on a seed."""
    masses = costs * weights
    is_covered = context.xp.max(masses, axis=1, keepdims=True) <= 0
    return context.xp.where(is_covered, weights, masses) if may_be_true(context, is_covered) else masses


def get_default_trial_count(k: int) -> int:
    return 2 + int(math.log(k))


def init_kmeans_plusplus(
    source: DataSource, k: int, rng: np.random.Generator, trial_count: int, start: Array | int
) -> Array:
    """Greedy k-means++: grow the centers `start` (B, m, d), or that many empty sets, to k each.

    A seed is the best of `trial_count` rows that are drawn in proportion to their weighted costs. Once one
    more seed changes the costs little, a round chooses several.
    """
    context = source.context
    xp = context.xp
    block = source.get_single_block()
    batch_size, start_count = (start, 1) if isinstance(start, int) else start.shape[:2]
    round_sizes = _plan_rounds(start_count, k, trial_count)
    draws = rng.random((batch_size, 1 + sum(round_sizes) * trial_count))
    quantiles = context.asarray(draws, context.accumulator_dtype)
    weights = context.full((1, 1), 1.0) if block.weights is None else block.weights
    if isinstance(start, int):
        masses = xp.broadcast_to(weights, (batch_size, source.shape[1]))
        start = block.take_points(find_quantile_indices(context, masses, quantiles[:, :1]))

    seeds = [context.to_accumulator_dtype(start)]
    accepted = [context.full((batch_size, start_count), True, xp.bool)]
    costs = None
    count = start_count
    for size in round_sizes:
        if count >= k and not may_be_true(context, xp.count_nonzero(xp.concat(accepted, axis=1), axis=1) < k):
            break
        new_costs = AssignedBlock(block, Assignment(seeds[-1])).costs
        costs = new_costs if costs is None else xp.minimum(costs, new_costs)
        masses = _compute_masses(context, costs, weights)
        offset = 1 + (count - start_count) * trial_count
        indices = find_quantile_indices(context, masses, quantiles[:, offset : offset + size * trial_count])
        points, is_accepted = _choose_seeds(source, costs, indices, trial_count)
        if size > 1:
            if seeds[0].shape[1] < size:
                seeds = [xp.concat(seeds, axis=1)]
            # A copy of an earlier seed leaves the costs as they are.
            points = xp.where(is_accepted[..., None], points, seeds[0][:, :size, :])
        seeds.append(points)
        accepted.append(is_accepted)
        count += size

    centers = xp.astype(xp.concat(seeds, axis=1), source.dtype, copy=False)
    if count == k:
        return centers
    is_rejected = context.to_accumulator_dtype(~xp.concat(accepted, axis=1))
    return take_rows(context, centers, block.argsort_rows(is_rejected)[:, :k])


def _plan_rounds(count: int, k: int, trial_count: int) -> list[int]:
    """The number of seeds in each round after the first `count`. Those beyond k replace rejected ones."""
    sizes = []
    while count < k:
        sizes.append(tuning.get_seeding_round_size(count, k, trial_count))
        count += sizes[-1]
    largest = max(sizes, default=1)
    retry_sizes = [2**exponent for exponent in range(largest.bit_length())] + [largest]
    return sizes + retry_sizes * (largest > 1)


def _choose_seeds(source: DataSource, costs: Array, indices: Array, trial_count: int) -> tuple[Array, Array]:
    """The best (B, size, d) of each `trial_count` rows of `indices`, and which (B, size) to accept."""
    context = source.context
    xp = context.xp
    block = source.get_single_block()
    candidates = block.take_points(indices)
    reductions = block.compute_potential_reduction(candidates, costs)
    chosen = _find_best_trials(context, reductions, trial_count)
    if chosen.shape[1] == 1:
        return take_rows(context, candidates, chosen), xp.ones_like(chosen, dtype=xp.bool)

    # Each candidate keeps a fraction of its cost after the seeds that precede its own in this round.
    candidate_costs = take_rows(context, costs, indices)
    pairwise_costs = source.compute_pairwise_costs(candidates, candidates)
    fractions = pairwise_costs / xp.where(candidate_costs > 0, candidate_costs, math.inf)[:, None, :]
    fractions = xp.where((pairwise_costs < candidate_costs[:, None, :]), fractions, 1.0)
    is_earlier = context.arange(chosen.shape[1])[:, None] < context.arange(indices.shape[1]) // trial_count
    remaining = xp.min(xp.where(is_earlier, take_rows(context, fractions, chosen), 1.0), axis=1)
    chosen = _find_best_trials(context, reductions * remaining, trial_count)
    remaining = xp.min(xp.where(is_earlier, take_rows(context, fractions, chosen), 1.0), axis=1)
    is_accepted = take_rows(context, remaining, chosen) > _MIN_REMAINING_FRACTION
    return take_rows(context, candidates, chosen), is_accepted


def _find_best_trials(context: ArrayContext, scores: Array, trial_count: int) -> Array:
    """The index (B, size) of the first highest score in each run of `trial_count` scores."""
    xp = context.xp
    scores = xp.reshape(scores, (scores.shape[0], -1, trial_count))
    is_best = scores >= xp.max(scores, axis=2, keepdims=True) * (1 - tuning.GAIN_TIE_TOLERANCE)
    return xp.argmax(xp.astype(is_best, xp.int8), axis=2) + context.arange(scores.shape[1]) * trial_count
