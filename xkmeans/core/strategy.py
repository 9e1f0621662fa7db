"""One run, from the seeding to the last iteration: which algorithm runs at which size.

Samples are local to the functions that draw them, because a stream's blocks need their memory afterwards.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..arrays import Array, to_host
from ..kernels.assignment import Assignment
from ..kernels.center_groups import Routing
from ..kernels.reductions import INERTIA
from ..sources import DataSource, InMemorySource
from ..sources.checkpoint import Checkpoint
from ..transport.limits import SizeLimits
from . import tuning
from .assignment import EXACT_RULE, AssignmentRule, list_reductions
from .callback import CallbackDispatcher
from .convergence import ConvergenceCriterion
from .lloyd import run_lloyd
from .lloyd_state import LloydResult
from .minibatch import run_minibatch
from .outliers import relocate_centers_to_outliers
from .population import search_population
from .routing import RoutedRule
from .sampling import Sampler
from .seeding import get_default_trial_count, init_in_rounds, init_kmeans_plusplus, init_random


@dataclass(frozen=True)
class FitConfig:
    k: int
    # "auto", "k-means++", "random", or a function from the index of a run to its centers (B, k, d).
    init: str | Callable[[int], Array]
    start: Array | None  # at most k centers (1, m, d) to grow and improve
    searches: bool  # with merge-split moves; otherwise plain Lloyd follows the seeding
    n_init: int
    max_iter: int
    tol: float
    seed: int
    checkpoint: Checkpoint | None = None
    compute_labels: bool = True
    limits: SizeLimits | None = None


class Run:
    """The settings and the random numbers of the run that `callbacks.run` counts."""

    def __init__(self, config: FitConfig, callbacks: CallbackDispatcher) -> None:
        self.config = config
        self.callbacks = callbacks
        self.criterion = ConvergenceCriterion(config.max_iter, config.tol)
        # Each run has its own random stream, so a larger n_init only adds runs.
        self.rng = np.random.default_rng([config.seed, callbacks.run])


def select_algorithm(config: FitConfig) -> Callable[[DataSource, Run], LloydResult]:
    """The function that makes one run without size limits."""
    is_searched = config.searches and isinstance(config.init, str) and config.k > 1
    return run_search if is_searched else run_plain_lloyd


def run_search(source: DataSource, run: Run) -> LloydResult:
    config = run.config
    rng = run.rng
    if _should_use_minibatches(source, config.k):
        seeds, centers, routing = _search_by_minibatches(source, run)
    else:
        sample_size = _get_sample_size(source, tuning.POPULATION_ROWS_PER_CLUSTER * config.k)
        seeds, found = _search_by_population(Sampler(source, rng).draw_sample(sample_size), run)
        if source.shape[1] <= sample_size:
            criterion = ConvergenceCriterion(config.max_iter)
            result = run_lloyd(source, found.centers, criterion, EXACT_RULE, run.callbacks, config.checkpoint)
            return result._replace(n_iter=np.minimum(found.n_iter + result.n_iter - 1, config.max_iter))
        centers = found.centers
        routing = None

    result = _refine_centers(source, centers, routing, run)
    if config.start is not None and _read_inertia(source, result.centers) > _read_inertia(
        source, config.start
    ):
        # A search on samples can end above its start.
        return run_lloyd(source, seeds, run.criterion, EXACT_RULE, run.callbacks, config.checkpoint)
    return result


def run_plain_lloyd(source: DataSource, run: Run) -> LloydResult:
    config = run.config
    start = config.init(run.callbacks.run) if callable(config.init) else _seed_plain_lloyd(source, run)
    run.callbacks.report_step("seeding", 0, start.centers if isinstance(start, Assignment) else start)
    return run_lloyd(source, start, run.criterion, EXACT_RULE, run.callbacks, config.checkpoint)


def _seed_plain_lloyd(source: DataSource, run: Run) -> Array | Assignment:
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
    return relocate_centers_to_outliers(source, centers) if is_sampled else centers


def _should_use_minibatches(source: DataSource, k: int) -> bool:
    _, n, d = source.shape
    is_large = n > tuning.MIN_SAMPLE_ROWS or n * k * d > tuning.MAX_POPULATION_WORK
    return source.metric.additive and is_large


def _search_by_population(sample: InMemorySource, run: Run) -> tuple[Array, LloydResult]:
    """The first solution's seeds, and the best solution."""
    _, n, d = sample.shape
    k = run.config.k
    population_size = tuning.get_population_size(n, k, d)
    if not sample.metric.additive:
        population_size = min(population_size, tuning.MAX_MEDIAN_POPULATION)
    seeds = _choose_seeds(sample, run, population_size, get_default_trial_count(k))
    run.callbacks.report_step("seeding", 0, seeds)
    return seeds[:1, ...], search_population(sample, seeds, run.criterion, run.rng, run.callbacks)


def _search_by_minibatches(source: DataSource, run: Run) -> tuple[Array, Array, Routing | None]:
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


def _choose_seeds(source: DataSource, run: Run, batch_size: int, trial_count: int) -> Array:
    xp = source.context.xp
    config = run.config
    if config.init == "random":
        return init_random(source, config.k, run.rng, batch_size)
    start = (
        batch_size if config.start is None else xp.concat([config.start] * (batch_size // source.shape[0]))
    )
    return init_kmeans_plusplus(source, config.k, run.rng, trial_count, start)


def _refine_centers(source: DataSource, centers: Array, routing: Routing | None, run: Run) -> LloydResult:
    """Iterations on all rows, until one improves the objective too little."""
    config = run.config
    if run.callbacks.stopped:
        return run_lloyd(source, centers, run.criterion, EXACT_RULE, run.callbacks, config.checkpoint)
    rule: AssignmentRule = EXACT_RULE if routing is None else RoutedRule(routing)
    assignment = relocate_centers_to_outliers(source, centers, rule, updates_centers=True)
    inertia = source.reduce_rows(INERTIA, assignment, prefetch=list_reductions(centers))
    is_streamed = source.sample_limit < source.shape[1]
    tol_factor = tuning.MIN_STREAMED_IMPROVEMENT_PER_TOL if is_streamed else tuning.MIN_IMPROVEMENT_PER_TOL
    min_improvement = inertia * (tol_factor * config.tol / source.metric.objective_scale)
    criterion = replace(
        run.criterion,
        get_min_improvement=lambda: min_improvement,
        assigns_after_convergence=rule.is_exact and config.compute_labels,
    )
    result = run_lloyd(source, assignment, criterion, rule, run.callbacks, config.checkpoint)
    if rule.is_exact:
        return result
    if not config.compute_labels and source.context.xp.all(result.weights > 0):
        return result._replace(labels=None)
    # The exact rule labels the rows, and fills the clusters that routing left empty.
    exact = run_lloyd(source, result.centers, ConvergenceCriterion(max_iter=0))
    return exact._replace(n_iter=result.n_iter, converged=result.converged)


def _read_inertia(source: DataSource, centers: Array) -> float:
    return to_host(source.reduce_rows(INERTIA, Assignment(centers))).item()
