"""The search on few rows: merge-split moves on a population of solutions, keeping the best."""

from dataclasses import replace

import numpy as np

from ..arrays import Array, take_rows, to_host
from ..kernels.assignment import Assignment
from ..kernels.reductions import INERTIA, STATISTICS
from ..sources import InMemorySource
from . import merge_split, tuning
from .callback import CallbackDispatcher
from .convergence import ConvergenceCriterion
from .hartigan import refine_hartigan, should_refine_hartigan
from .lloyd import run_lloyd
from .lloyd_state import LloydResult

_POWER_ITERATIONS = 2  # a rough principal axis suffices, since Lloyd's iteration follows the split
_DUPLICATE_EXPONENT = 0.7  # inertias within eps to this power differ only by the rounding of their sums


def search_population(
    source: InMemorySource,
    seeds: Array,
    criterion: ConvergenceCriterion,
    rng: np.random.Generator,
    callbacks: CallbackDispatcher,
) -> LloydResult:
    """The best solution that the population `seeds` (B, k, d) leads to."""
    context = source.context
    population_size, k, _ = seeds.shape
    population = run_lloyd(source, seeds, criterion, callbacks=callbacks)
    inertias = to_host(source.reduce_rows(INERTIA, population.assignment))
    if context.xp.any(population.weights == 0):  # every row lies on a center
        return population.select_with(population, np.argmin(inertias, keepdims=True))

    min_gain = (
        tuning.TRIAL_IMPROVEMENT_FRACTION * tuning.MIN_RELATIVE_IMPROVEMENT / source.metric.objective_scale
    )
    trial_criterion = replace(criterion, get_min_improvement=lambda: min_gain * float(inertias.min()))
    max_no_improvement = tuning.get_max_no_improvement(population_size)
    no_improvement_count = 0
    for round_number in range(1, tuning.MAX_POPULATION_ROUNDS + 1):
        best_inertia = float(inertias.min())
        if no_improvement_count == max_no_improvement or callbacks.stopped or not best_inertia > 0:
            break
        proposals = _propose_moves(source, population.assignment, no_improvement_count, rng)
        trials = run_lloyd(source, proposals, trial_criterion)
        trial_inertias = to_host(source.reduce_rows(INERTIA, trials.assignment))
        has_improved = trial_inertias.min() < best_inertia * (1 - tuning.MIN_RELATIVE_IMPROVEMENT)
        no_improvement_count = 0 if has_improved else no_improvement_count + 1

        inertias = np.concatenate([inertias, trial_inertias])
        selected = _rank_solutions(inertias, context.eps)[:population_size]
        population = population.select_with(trials, selected)
        inertias = inertias[selected]
        callbacks.report_step("search", round_number, population.centers[:1, ...])

    if should_refine_hartigan(source, k) and not callbacks.stopped:
        population = refine_hartigan(source, population, criterion.max_iter)
        inertias = to_host(source.reduce_rows(INERTIA, population.assignment))
    return population.select_with(population, _rank_solutions(inertias, context.eps)[:1])


def _rank_solutions(inertias: np.ndarray, eps: float) -> np.ndarray:
    """Best first, with duplicates last. Duplicates differ by rounding, which must not order them."""
    order = np.argsort(inertias, stable=True)
    is_distinct = np.append(True, inertias[order[1:]] > inertias[order[:-1]] * (1 + eps**_DUPLICATE_EXPONENT))
    distinct = np.minimum.reduceat(order, np.flatnonzero(is_distinct))
    is_duplicate = np.ones(len(order), bool)
    is_duplicate[distinct] = False
    return np.concatenate([distinct, np.flatnonzero(is_duplicate)])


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
