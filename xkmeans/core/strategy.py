"""One run, from the seeding to the last iteration: which algorithm runs at which size.

Samples are local to the functions that draw them, because a stream's blocks need their memory afterwards.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..arrays import Array, generate_slices, to_host
from ..kernels.assignment import Assignment
from ..kernels.center_groups import Routing
from ..kernels.reductions import INERTIA
from ..sources import DataSource, InMemorySource
from ..sources.checkpoint import Checkpoint
from ..transport.limits import SizeLimits
from . import tuning
from .assignment import EXACT_RULE, AssignmentRule, list_reductions
from .callback import NO_CALLBACK, CallbackDispatcher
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
    start: Array | None  # at most k centers (b, m, d) to grow and improve
    searches: bool  # with merge-split moves; otherwise plain Lloyd follows the seeding
    n_init: int
    max_iter: int
    tol: float
    seed: int
    checkpoint: Checkpoint | None = None
    compute_labels: bool = True
    limits: SizeLimits | None = None
    has_callback: bool = False  # it expects iterations, so the exact solver for one column is not used


class Run:
    """The settings and the random numbers of the run that `callbacks.run` counts."""

    def __init__(
        self, config: FitConfig, callbacks: CallbackDispatcher, rng: np.random.Generator | None = None
    ) -> None:
        self.config = config
        self.callbacks = callbacks
        self.criterion = ConvergenceCriterion(config.max_iter, config.tol)
        # Each run has its own random stream, so a larger n_init only adds runs.
        self.rng = rng or np.random.default_rng([config.seed, callbacks.run])


def select_algorithm(config: FitConfig, source: DataSource) -> Callable[[DataSource, Run], LloydResult]:
    """The function that makes one run without size limits."""
    if not config.searches or callable(config.init) or config.k == 1:
        return run_plain_lloyd
    return run_search if source.shape[0] == 1 else run_batch_search


def run_plain_lloyd(source: DataSource, run: Run) -> LloydResult:
    config = run.config
    start = config.init(run.callbacks.run) if callable(config.init) else _seed_plain_lloyd(source, run)
    run.callbacks.report_step("seeding", 0, start.centers if isinstance(start, Assignment) else start)
    return run_lloyd(source, start, run.criterion, EXACT_RULE, run.callbacks, config.checkpoint)


def run_search(source: DataSource, run: Run) -> LloydResult:
    """Merge-split moves, on a population of solutions or between mini-batches, and then Lloyd's iteration."""
    config = run.config
    sample_size = _get_population_sample_size(source, config.k)
    routing = None
    if sample_size is None:
        seeds, centers, routing = _search_by_minibatches(source, run)
    else:
        sample = Sampler(source, run.rng).draw_sample(sample_size)
        population_size = _get_population_size(sample, config.k)
        seeds = _choose_seeds(sample, run, population_size)
        run.callbacks.report_step("seeding", 0, seeds)
        found = search_population(
            sample,
            seeds,
            population_size,
            run.criterion,
            run.rng,
            run.callbacks,
            has_common_start=config.start is not None,
        )
        del sample
        if source.shape[1] <= sample_size:
            return _finish_search(source, found, run, ConvergenceCriterion(config.max_iter))
        centers = found.centers

    result = _refine_centers(source, centers, routing, run)
    if config.start is None or _read_inertia(source, result.centers) <= _read_inertia(source, config.start):
        return result
    # A search on samples can end above its start.
    return run_lloyd(source, seeds[:1, ...], run.criterion, EXACT_RULE, run.callbacks, config.checkpoint)


def run_batch_search(source: DataSource, run: Run) -> LloydResult:
    """`run_search` for each problem of a batch: many at once if they are small, or else one at a time."""
    assert isinstance(source, InMemorySource)
    config = run.config
    batch_size, n, d = source.shape
    is_small = n <= (_get_population_sample_size(source, config.k) or 0)
    population_size = _get_population_size(source, config.k) if is_small else 1
    chunk_size = tuning.get_search_chunk_size(population_size * n * (d + config.k)) if is_small else 1
    results = []
    for problems in generate_slices(batch_size, chunk_size):
        chunk = source.select_problems(problems, population_size)
        start = None if config.start is None else config.start[problems, ...]
        chunk_run = Run(replace(config, start=start, compute_labels=False), NO_CALLBACK, run.rng)
        if is_small:
            seeds = _choose_seeds(chunk, chunk_run, chunk.shape[0])
            result = search_population(
                chunk,
                seeds,
                population_size,
                run.criterion,
                run.rng,
                NO_CALLBACK,
                has_common_start=start is not None,
            )
        else:
            result = run_search(chunk, chunk_run)
        results.append(result._replace(labels=None))
    found = LloydResult.concatenate_items(results)
    run.callbacks.report_step("search", 1, found.centers)
    if is_small:
        return _finish_search(source, found, run, ConvergenceCriterion(config.max_iter))
    return _finish_search(source, found, run, ConvergenceCriterion(0))._replace(converged=found.converged)


def _finish_search(
    source: DataSource, found: LloydResult, run: Run, criterion: ConvergenceCriterion
) -> LloydResult:
    """Continue the iterations that led to `found`."""
    result = run_lloyd(source, found.centers, criterion, EXACT_RULE, run.callbacks, run.config.checkpoint)
    return result._replace(n_iter=np.minimum(found.n_iter + result.n_iter - 1, run.config.max_iter))


def _get_population_sample_size(source: DataSource, k: int) -> int | None:
    """The most rows that a population searches, or None if mini-batches are faster."""
    _, n, d = source.shape
    size = tuning.get_population_sample_size(n, k, d, allows_minibatches=source.metric.additive)
    return size and min(size, source.sample_limit)


def _get_population_size(source: DataSource, k: int) -> int:
    size = tuning.get_population_size(source.shape[1], k, source.shape[2])
    return size if source.metric.additive else min(size, tuning.MAX_MEDIAN_POPULATION)


def _seed_plain_lloyd(source: DataSource, run: Run) -> Array | Assignment:
    batch_size, n, _ = source.shape
    config = run.config
    sample_size = min(
        max(tuning.MIN_SAMPLE_ROWS, tuning.SEEDING_ROWS_PER_CLUSTER * config.k), source.sample_limit
    )
    is_large_batch = batch_size > 1 and math.prod(source.shape) * config.k > tuning.MAX_GREEDY_BATCH_WORK
    if is_large_batch and config.init == "auto" and config.start is None:
        return init_in_rounds(source, tuning.get_rough_seed_counts(config.k), run.rng)
    if batch_size > 1 or config.init == "random":
        return _choose_seeds(source, run, batch_size)
    centers = _choose_seeds(Sampler(source, run.rng).draw_sample(sample_size), run, 1)
    return relocate_centers_to_outliers(source, centers) if sample_size < n else centers


def _search_by_minibatches(source: DataSource, run: Run) -> tuple[Array, Array, Routing | None]:
    """The seeds, the centers that they lead to, and the routing with which to refine those."""
    n = source.shape[1]
    config = run.config
    k = config.k
    keeps_bounds = isinstance(source, InMemorySource)
    if n <= source.sample_limit:
        source = Sampler(source, run.rng).draw_sample(n)
    sample_size = max(tuning.MINIBATCH_SEEDING_ROWS_PER_CLUSTER * k, tuning.MIN_SEEDING_ROWS)
    sample = Sampler(source, run.rng).draw_sample(min(sample_size, source.sample_limit))
    if config.init == "auto" and config.start is None:
        seeds = init_random(sample, k, run.rng, 1)  # the moves correct them for less than k-means++ costs
        if _count_distinct_seeds(sample, seeds) < tuning.MIN_DISTINCT_SEED_FRACTION * k:
            seeds = init_in_rounds(sample, tuning.get_rough_seed_counts(k), run.rng)
    else:
        seeds = _choose_seeds(sample, run, 1, tuning.MINIBATCH_SEEDING_TRIALS)
    del sample
    run.callbacks.report_step("seeding", 0, seeds)
    if run.callbacks.stopped:
        return seeds, seeds, None
    return seeds, *run_minibatch(source, seeds, run.rng, run.callbacks, keeps_bounds)


def _count_distinct_seeds(source: DataSource, seeds: Array) -> int:
    """By one projection of each, so that little is read from the device."""
    context = source.context
    direction = context.xp.sin(context.arange(seeds.shape[2], seeds.dtype) + 1)
    return len(np.unique(to_host(context.xp.sum(seeds * direction, axis=2))))


def _choose_seeds(source: DataSource, run: Run, batch_size: int, trial_count: int | None = None) -> Array:
    """`batch_size` sets of seeds, by the method that `init` names."""
    config = run.config
    if config.init == "random":
        return init_random(source, config.k, run.rng, batch_size)
    start = batch_size
    if config.start is not None:
        start = source.context.xp.repeat(config.start, batch_size // config.start.shape[0], axis=0)
    return init_kmeans_plusplus(
        source, config.k, run.rng, trial_count or get_default_trial_count(config.k), start
    )


def _refine_centers(source: DataSource, centers: Array, routing: Routing | None, run: Run) -> LloydResult:
    """Iterations on all rows, until one improves the objective too little."""
    config = run.config
    if run.callbacks.stopped:
        return run_lloyd(source, centers, run.criterion, EXACT_RULE, run.callbacks, config.checkpoint)
    rule: AssignmentRule = EXACT_RULE if routing is None else RoutedRule(routing)
    assignment = relocate_centers_to_outliers(source, centers, rule, run.rng)
    inertia = source.reduce_rows(INERTIA, assignment, prefetch=list_reductions(centers))
    is_streamed = source.sample_limit < source.shape[1]
    tol_factor = tuning.MIN_STREAMED_IMPROVEMENT_PER_TOL if is_streamed else tuning.MIN_IMPROVEMENT_PER_TOL
    min_improvement = inertia * (tol_factor * config.tol / source.metric.objective_scale)
    criterion = replace(
        run.criterion,
        is_gain_small=lambda gains: gains < min_improvement,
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
