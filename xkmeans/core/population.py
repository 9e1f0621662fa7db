"""The search on few rows: merge-split moves on a population of solutions, keeping the best.

A batch of b problems is searched at once. Its P solutions for each problem are consecutive batch items.
"""

from dataclasses import replace

import numpy as np

from ..arrays import Array, take_rows, to_host
from ..kernels.assignment import Assignment
from ..kernels.reductions import INERTIA, STATISTICS
from ..sources import InMemorySource
from . import merge_split, tuning
from .callback import CallbackDispatcher
from .convergence import ConvergenceCriterion
from .hartigan import move_single_rows, should_refine_hartigan
from .lloyd import run_lloyd
from .lloyd_state import LloydResult

_POWER_ITERATIONS = 2  # a rough principal axis suffices, since Lloyd's iteration follows the split
_DUPLICATE_EXPONENT = 0.7  # inertias within eps to this power differ only by the rounding of their sums


def search_population(
    source: InMemorySource,
    seeds: Array,
    population_size: int,
    criterion: ConvergenceCriterion,
    rng: np.random.Generator,
    callbacks: CallbackDispatcher,
    *,
    has_common_start: bool,
) -> LloydResult:
    """The best solution of each problem that the `seeds` (b × `population_size`, k, d) lead to."""

    def compute_inertias(solutions: LloydResult) -> np.ndarray:
        return to_host(source.reduce_rows(INERTIA, solutions.assignment)).reshape(-1, population_size)

    eps = source.context.eps
    population = run_lloyd(source, seeds, criterion, callbacks=callbacks)
    inertias = compute_inertias(population)
    indices = np.arange(inertias.size).reshape(inertias.shape)
    if source.context.xp.all(source.context.xp.any(population.weights == 0, axis=1)):
        return population.select_items(indices[:, 0])  # every row lies on a center

    min_gain = tuning.MIN_SEARCH_GAIN / source.metric.objective_scale
    trial_criterion = replace(criterion, is_gain_small=lambda gains: gains < min_improvements)
    no_improvement_count = 0
    # Solutions from a common start agree whether or not they are good.
    has_agreement = not has_common_start and _has_agreement(inertias, population_size)
    for round_number in range(1, tuning.MAX_POPULATION_ROUNDS + 1):
        best_inertias = inertias.min(axis=1)
        is_finished = no_improvement_count == tuning.get_max_no_improvement(population_size)
        if is_finished or has_agreement or callbacks.stopped or not best_inertias.any():
            break
        min_improvements = source.context.asarray(
            np.repeat(min_gain * best_inertias, population_size), source.context.accumulator_dtype
        )
        proposals = _propose_moves(source, population.assignment, no_improvement_count, rng)
        trials = run_lloyd(source, proposals, trial_criterion)

        inertias = np.concatenate([inertias, compute_inertias(trials)], axis=1)
        has_agreement = _has_agreement(inertias, population_size)
        ranking = _rank_solutions(inertias, eps)[:, :population_size]
        selected = np.take_along_axis(np.hstack([indices, indices + indices.size]), ranking, axis=1)
        population = LloydResult.concatenate_items([population, trials]).select_items(selected.ravel())
        inertias = np.take_along_axis(inertias, ranking, axis=1)
        gains = (best_inertias - inertias[:, 0]) / np.where(best_inertias > 0, best_inertias, 1)
        no_improvement_count = 0 if gains.mean() > tuning.MIN_SEARCH_GAIN else no_improvement_count + 1
        callbacks.report_step("search", round_number, population.centers[:1, ...])

    if should_refine_hartigan(source, seeds.shape[1]) and not callbacks.stopped:
        centers = move_single_rows(source, population.assignment)
        if centers is not None:
            refined = run_lloyd(source, centers, ConvergenceCriterion(criterion.max_iter))
            population = refined._replace(n_iter=population.n_iter)
            inertias = compute_inertias(population)
    return population.select_items(indices[:, 0] + _rank_solutions(inertias, eps)[:, 0])


def _has_agreement(inertias: np.ndarray, population_size: int) -> bool:
    """Whether, for every problem, enough solutions are variants of the best one."""
    is_best = inertias <= inertias.min(axis=1, keepdims=True) * (1 + tuning.MIN_SEARCH_GAIN)
    return is_best.sum(axis=1).min() >= tuning.get_min_agreement(population_size)


def _rank_solutions(inertias: np.ndarray, eps: float) -> np.ndarray:
    """The order of each row: best first, with duplicates last. Their rounding must not order duplicates."""
    is_equal = np.isclose(inertias[:, :, None], inertias[:, None, :], eps**_DUPLICATE_EXPONENT, 0)
    is_duplicate = np.tril(is_equal, -1).any(axis=2)
    return np.argsort(np.where(is_duplicate, np.inf, inertias), axis=1, stable=True)


def _propose_moves(
    source: InMemorySource, assignment: Assignment, no_improvement_count: int, rng: np.random.Generator
) -> Array:
    """The centers after the moves whose perturbed estimates show a gain, and after one move at least."""
    context = source.context
    xp = context.xp
    centers = assignment.centers
    population_size, k, d = centers.shape
    statistics = source.reduce_rows(STATISTICS, assignment)
    geometry = merge_split.compute_geometry(source, centers, statistics.sums, statistics.weights)
    directions = merge_split.draw_random_axes(context, population_size, d, rng)
    lengths = context.full((population_size, k), 1.0)
    for _ in range(_POWER_ITERATIONS):
        axes = directions / lengths[..., None]
        directions = merge_split.compute_scatter_products(
            source.block, assignment.labels, geometry.means, axes
        )
        magnitude = xp.max(xp.abs(directions))
        lengths = merge_split.compute_lengths(context, directions, xp.where(magnitude > 0, magnitude, 1.0))
    principal_axes = merge_split.PrincipalAxes(
        directions, lengths, xp.where(xp.isfinite(lengths), lengths, 0.0)
    )

    sigma = tuning.get_move_noise(no_improvement_count)
    noise = context.asarray(rng.lognormal(0, sigma, (2, population_size, k)), context.accumulator_dtype)
    center_block = source.make_center_block(centers)
    merges = merge_split.find_merge_candidates(center_block, geometry.effective_weights, rng.random())
    merges = merges._replace(costs=merges.costs * noise[0, ...])
    gains = merge_split.estimate_split_gains(source, geometry, principal_axes.scatters) * noise[1, ...]
    if k == 2:
        # No third cluster exists, so one cluster is split and the other removed: first that of lower gain.
        merges = merges._replace(costs=gains if no_improvement_count % 2 == 0 else -gains)
    # Splitting either cluster of the cheapest merge would usually undo it.
    cheapest = xp.argmin(merges.costs, axis=1, keepdims=True)
    clusters = context.arange(k)
    is_excluded = clusters == cheapest
    if k > 2:
        is_excluded = is_excluded | (clusters == take_rows(context, merges.partners, cheapest))
    moves = merge_split.select_moves(center_block, merges, xp.where(is_excluded, 0.0, gains), min_count=1)
    return merge_split.split_clusters(source, geometry, principal_axes, moves)[0]
