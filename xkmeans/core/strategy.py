"""One run, from the seeding to the last iteration: which algorithm runs at which size.

Samples are local to the functions that draw them, because a stream's blocks need their memory afterwards.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from ..arrays import Array, to_host
from ..kernels.center_groups import Routing
from ..kernels.reductions import INERTIA
from ..sources import DataSource, InMemorySource
from ..sources.checkpoint import Checkpoint
from . import tuning
from .assignment import list_reductions
from .callback import CallbackDispatcher
from .convergence import ConvergenceCriterion
from .lloyd import run_lloyd
from .lloyd_state import LloydResult
from .minibatch import run_minibatch
from .outliers import relocate_centers_to_outliers
from .population import search_population
from .routing import RoutedSource
from .sampling import Sampler
from .seeding import get_default_trial_count, init_in_rounds, init_kmeans_plusplus, init_random


@dataclass(frozen=True)
class FitConfig:
    k: int
    init: str | Array  # "auto", "k-means++", "random", or centers (B, k, d) for one run of plain Lloyd
    start: Array | None  # at most k centers (1, m, d) to grow and improve
    searches: bool  # with merge-split moves; otherwise plain Lloyd follows the seeding
    n_init: int
    max_iter: int
    tol: float
    seed: int
    checkpoint: Checkpoint | None = None
    compute_labels: bool = True


@dataclass(frozen=True)
class _RunContext:
    config: FitConfig
    criterion: ConvergenceCriterion
    rng: np.random.Generator
    callbacks: CallbackDispatcher

    def run_lloyd(self, source: DataSource, centers: Array, criterion: ConvergenceCriterion) -> LloydResult:
        return run_lloyd(source, centers, criterion, self.callbacks, self.config.checkpoint)


def run_once(source: DataSource, config: FitConfig, callbacks: CallbackDispatcher) -> LloydResult:
    # Each run has its own random stream, so a larger n_init only adds runs.
    rng = np.random.default_rng([config.seed, callbacks.run])
    run = _RunContext(config, ConvergenceCriterion(config.max_iter, config.tol), rng, callbacks)
    if not config.searches or config.k == 1:
        return _run_plain_lloyd(source, run)

    if _should_use_minibatches(source, config.k):
        seeds, centers, routing = _search_by_minibatches(source, run)
    else:
        sample_size = _get_sample_size(source, tuning.POPULATION_ROWS_PER_CLUSTER * config.k)
        seeds, found = _search_by_population(Sampler(source, rng).draw_sample(sample_size), run)
        if source.shape[1] <= sample_size:
            result = run.run_lloyd(source, found.centers, ConvergenceCriterion(config.max_iter))
            return replace(result, n_iter=np.minimum(found.n_iter + result.n_iter - 1, config.max_iter))
        centers = found.centers
        routing = None

    result = _refine_centers(source, centers, routing, run)
    if config.start is not None and _read_inertia(source, result.centers) > _read_inertia(
        source, config.start
    ):
        return run.run_lloyd(source, seeds, run.criterion)  # a search on samples can end above its start
    return result


def _run_plain_lloyd(source: DataSource, run: _RunContext) -> LloydResult:
    batch_size, n, _ = source.shape
    k = run.config.k
    sample = source
    if batch_size == 1 and run.config.init != "random":
        sample_size = _get_sample_size(source, tuning.SEEDING_ROWS_PER_CLUSTER * k)
        sample = Sampler(source, run.rng).draw_sample(sample_size)
    is_large_batch = batch_size > 1 and math.prod(source.shape) * k > tuning.MAX_GREEDY_BATCH_WORK
    if is_large_batch and run.config.init == "auto" and run.config.start is None:
        centers = init_in_rounds(sample, tuning.get_rough_seed_counts(k, is_searched=False), run.rng)
    else:
        centers = _choose_seeds(sample, run, batch_size, get_default_trial_count(k))
    is_sampled = sample.shape[1] < n
    del sample
    if is_sampled:
        centers = relocate_centers_to_outliers(source, centers)
    run.callbacks.report_step("seeding", 0, centers)
    return run.run_lloyd(source, centers, run.criterion)


def _should_use_minibatches(source: DataSource, k: int) -> bool:
    _, n, d = source.shape
    is_large = n > tuning.MIN_SAMPLE_ROWS or n * k * d > tuning.MAX_POPULATION_WORK
    return source.metric.additive and is_large


def _search_by_population(sample: InMemorySource, run: _RunContext) -> tuple[Array, LloydResult]:
    """The first solution's seeds, and the best solution."""
    _, n, d = sample.shape
    k = run.config.k
    population_size = tuning.get_population_size(n, k, d)
    if not sample.metric.additive:
        population_size = min(population_size, tuning.MAX_MEDIAN_POPULATION)
    seeds = _choose_seeds(sample, run, population_size, get_default_trial_count(k))
    run.callbacks.report_step("seeding", 0, seeds)
    return seeds[:1, ...], search_population(sample, seeds, run.criterion, run.rng, run.callbacks)


def _search_by_minibatches(source: DataSource, run: _RunContext) -> tuple[Array, Array, Routing | None]:
    """The seeds, the centers that they lead to, and the routing with which to refine those."""
    _, n, d = source.shape
    config = run.config
    k = config.k
    keeps_bounds = isinstance(source, InMemorySource)
    if n <= source.sample_limit:
        source = Sampler(source, run.rng).draw_sample(n)
    sample_size = max(tuning.MINIBATCH_SEEDING_ROWS_PER_CLUSTER * k, tuning.MIN_SEEDING_ROWS)
    sample = Sampler(source, run.rng).draw_sample(min(sample_size, source.sample_limit))
    if tuning.should_seed_by_population(k, d):
        seeds, found = _search_by_population(sample, run)
        centers = found.centers
    else:
        if config.init != "auto" or config.start is not None:
            seeds = _choose_seeds(sample, run, 1, tuning.MINIBATCH_SEEDING_TRIALS)
        elif tuning.should_seed_randomly(k, d):
            seeds = init_random(sample, k, run.rng, 1)
        elif d >= tuning.MIN_GREEDY_SEEDING_COLUMNS:
            seeds = _choose_seeds(sample, run, 1, tuning.MINIBATCH_SEEDING_TRIALS)
        else:
            seeds = init_in_rounds(sample, tuning.get_rough_seed_counts(k, is_searched=True), run.rng)
        centers = seeds
        run.callbacks.report_step("seeding", 0, seeds)
    del sample
    if tuning.should_skip_minibatches(k, d) or run.callbacks.stopped:
        return seeds, centers, None
    return seeds, *run_minibatch(source, centers, run.rng, run.callbacks, keeps_bounds)


def _get_sample_size(source: DataSource, row_count: int) -> int:
    return min(max(tuning.MIN_SAMPLE_ROWS, row_count), source.sample_limit)


def _choose_seeds(source: DataSource, run: _RunContext, batch_size: int, trial_count: int) -> Array:
    xp = source.context.xp
    config = run.config
    if config.init == "random":
        return init_random(source, config.k, run.rng, batch_size)
    start = (
        batch_size if config.start is None else xp.concat([config.start] * (batch_size // source.shape[0]))
    )
    return init_kmeans_plusplus(source, config.k, run.rng, trial_count, start)


def _refine_centers(
    source: DataSource, centers: Array, routing: Routing | None, run: _RunContext
) -> LloydResult:
    """Iterations on all rows, until one improves the objective too little."""
    criterion = run.criterion
    if run.callbacks.stopped:
        return run.run_lloyd(source, centers, criterion)
    training_source = source if routing is None else RoutedSource(source, routing)
    centers = relocate_centers_to_outliers(training_source, centers, updates_centers=True)
    total_cost = training_source.reduce_rows(INERTIA, centers, prefetch=list_reductions(centers))
    total_cost = total_cost / source.metric.objective_scale
    is_streamed = source.sample_limit < source.shape[1]
    tol_factor = tuning.MIN_STREAMED_IMPROVEMENT_PER_TOL if is_streamed else tuning.MIN_IMPROVEMENT_PER_TOL
    criterion = criterion.with_min_improvement(tol_factor * criterion.tol * total_cost)
    criterion = replace(criterion, assigns_after_convergence=routing is None and run.config.compute_labels)
    result = run.run_lloyd(training_source, centers, criterion)
    if routing is None or not run.config.compute_labels:
        return result
    exact = run_lloyd(source, result.centers, ConvergenceCriterion(max_iter=0))
    return replace(result, centers=exact.centers, weights=exact.weights)


def _read_inertia(source: DataSource, centers: Array) -> float:
    return to_host(source.reduce_rows(INERTIA, centers)).item()
