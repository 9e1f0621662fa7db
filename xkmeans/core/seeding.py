"""Choosing rows as the initial centers, for all batch items at once and with no read from the device."""

import math
from collections import Counter
from functools import partial
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from ..arrays import Array, ArrayContext, find_top_indices, fuse_elementwise, may_be_true, take_rows
from ..kernels.assignment import AssignedBlock, Assignment
from ..sources import DataSource, InMemorySource
from . import tuning
from .sampling import find_quantile_indices, get_sampling_weights

_MIN_REMAINING_FRACTION = 0.5  # of a seed's cost, after the earlier seeds of its round; else it is redundant
_MAX_CANDIDATES = 256  # of one round, roughly; each is compared with every other


class _SeedingState(NamedTuple):
    costs: Array  # (B, n): of each row at its nearest seed
    drawn_count: Array  # (1,)
    rows: Array  # (B, seeds): the row of each seed; plus n if it is rejected or not yet drawn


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
    return _replace_zero_masses(context, masses, context.xp.max(masses, axis=1, keepdims=True), weights)


@fuse_elementwise
def _replace_zero_masses(context: ArrayContext, masses: Array, max_masses: Array, weights: Array) -> Array:
    is_covered = max_masses <= 0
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
    n = source.shape[1]
    batch_size, start_count = (start, 1) if isinstance(start, int) else start.shape[:2]
    round_sizes = _plan_rounds(start_count, k, trial_count)
    draws = rng.random((batch_size, 1 + sum(round_sizes) * trial_count))
    weights = context.full((1, 1), 1.0) if block.weights is None else block.weights
    if isinstance(start, int):
        masses = xp.broadcast_to(weights, (batch_size, n))
        first_quantiles = context.asarray(draws[:, :1], context.accumulator_dtype)
        start = block.take_points(find_quantile_indices(context, masses, first_quantiles))
    start = context.to_accumulator_dtype(start)
    if not round_sizes:
        return xp.astype(start, source.dtype)

    quantiles = context.asarray(draws[:, 1:].reshape(batch_size, -1, trial_count), context.accumulator_dtype)
    run_round = partial(_run_round, source, weights, quantiles)
    compiled_rounds = {
        size: source.compile_step(partial(run_round, context.arange(size)), call_count)
        for size, call_count in Counter(round_sizes).items()
    }
    state = _SeedingState(
        costs=AssignedBlock(block, Assignment(start)).costs,
        drawn_count=context.full((1,), 0, context.index_dtype),
        rows=context.full(quantiles.shape[:2], n, context.index_dtype),
    )
    missing_count = k - start_count
    for size, drawn_count in zip(round_sizes, accumulate(round_sizes, initial=0), strict=False):
        is_spare = drawn_count >= missing_count  # a round that only replaces rejected seeds
        if is_spare and not may_be_true(context, xp.count_nonzero(state.rows < n, axis=1) < missing_count):
            break
        state = compiled_rounds[size](state)

    rows = state.rows
    if rows.shape[1] > missing_count:
        accepted_first = block.argsort_rows(context.to_accumulator_dtype(rows >= n))
        rows = take_rows(context, rows, accepted_first[:, :missing_count]) % n
    return xp.astype(xp.concat([start, block.take_points(rows)], axis=1), source.dtype, copy=False)


def _plan_rounds(count: int, k: int, trial_count: int) -> list[int]:
    """The number of seeds in each round after the first `count`. Those beyond k replace rejected ones.

    A round has few seeds compared with those so far, and with those that remain. The sizes are powers of two,
    so that few distinct rounds are compiled.
    """
    sizes = []
    while count < k:
        size = 1 + min(count // 8, (k - count) // 4, _MAX_CANDIDATES // trial_count)
        sizes.append(2 ** round(math.log2(size)) if size > 2 else 1)  # two seeds take longer than two rounds
        count += sizes[-1]
    largest = max(sizes, default=1)
    return sizes + [*sorted(set(sizes)), largest] * (largest > 1)


def _run_round(
    source: DataSource, weights: Array, quantiles: Array, ranks: Array, state: _SeedingState
) -> _SeedingState:
    """Draw one seed for each of `ranks`, from that many of the `quantiles` (B, seeds, trials)."""
    context = source.context
    xp = context.xp
    block = source.get_single_block()
    batch_size, seed_count, trial_count = quantiles.shape
    size = ranks.shape[0]
    round_quantiles = xp.reshape(xp.take(quantiles, state.drawn_count + ranks, axis=1), (batch_size, -1))
    indices = find_quantile_indices(context, _compute_masses(context, state.costs, weights), round_quantiles)
    candidates = block.take_points(indices)
    reductions = block.compute_potential_reduction(candidates, state.costs)
    reductions = xp.reshape(reductions, (batch_size, size, trial_count))
    chosen = _find_best_trials(context, reductions)
    if size == 1:
        new_rows = take_rows(context, indices, chosen)
    else:
        candidate_costs = take_rows(context, state.costs, indices)
        chosen, is_accepted = _avoid_redundant_seeds(source, candidates, candidate_costs, reductions, chosen)
        chosen = xp.where(is_accepted, chosen, chosen[:, :1])  # a repeated seed leaves the costs as they are
        new_rows = _mark_rejected_rows(
            context, take_rows(context, indices, chosen), is_accepted, source.shape[1]
        )
    new_costs = AssignedBlock(block, Assignment(take_rows(context, candidates, chosen))).costs

    positions = context.arange(seed_count) - state.drawn_count
    new_rows = xp.take(new_rows, positions % size, axis=1)
    rows = _insert_rows(context, state.rows, new_rows, positions, size)
    return _SeedingState(xp.minimum(state.costs, new_costs), state.drawn_count + size, rows)


@fuse_elementwise
def _mark_rejected_rows(context: ArrayContext, rows: Array, is_accepted: Array, n: int) -> Array:
    return context.xp.where(is_accepted, rows, rows + n)


@fuse_elementwise
def _insert_rows(context: ArrayContext, rows: Array, new_rows: Array, positions: Array, size: int) -> Array:
    return context.xp.where((positions >= 0) & (positions < size), new_rows, rows)


def _avoid_redundant_seeds(
    source: DataSource, candidates: Array, candidate_costs: Array, reductions: Array, chosen: Array
) -> tuple[Array, Array]:
    """Choose again, allowing for the earlier seeds of the round. Also returns which (B, size) to accept."""
    context = source.context
    xp = context.xp
    _, size, trial_count = reductions.shape
    pairwise_costs = source.compute_pairwise_costs(candidates, candidates)
    positions = context.arange(size * trial_count)

    def compute_remaining_fractions(chosen: Array) -> Array:
        seed_costs = take_rows(context, pairwise_costs, chosen)
        seed_ends = positions[trial_count - 1 :: trial_count, None]
        return _find_min_fractions(context, seed_costs, candidate_costs[:, None, :], seed_ends, positions)

    fractions = xp.reshape(compute_remaining_fractions(chosen), reductions.shape)
    chosen = _find_best_trials(context, reductions * fractions)
    return chosen, take_rows(context, compute_remaining_fractions(chosen), chosen) > _MIN_REMAINING_FRACTION


@fuse_elementwise
def _find_min_fractions(
    context: ArrayContext, seed_costs: Array, costs: Array, seed_ends: Array, positions: Array
) -> Array:
    """The fraction of its cost that each candidate keeps after the seeds whose trials precede its own."""
    xp = context.xp
    is_reduced = (seed_ends < positions) & (seed_costs < costs)
    return xp.min(xp.where(is_reduced, seed_costs / xp.where(costs > 0, costs, 1.0), 1.0), axis=1)


def _find_best_trials(context: ArrayContext, scores: Array) -> Array:
    """The flat index (B, size) of the first highest of each seed's `scores` (B, size, trials)."""
    xp = context.xp
    _, size, trial_count = scores.shape
    indices = xp.reshape(context.arange(size * trial_count), (size, trial_count))
    best = xp.max(scores, axis=2, keepdims=True)
    return _find_first_tied(context, scores, best, indices, size * trial_count)


@fuse_elementwise
def _find_first_tied(context: ArrayContext, scores: Array, best: Array, indices: Array, count: int) -> Array:
    xp = context.xp
    return xp.min(xp.where(scores >= best * (1 - tuning.GAIN_TIE_TOLERANCE), indices, count), axis=2)
