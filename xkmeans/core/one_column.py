"""The default fit of one column, where dynamic programming finds the optimum without a search."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..kernels.intervals import find_optimal_centers
from ..kernels.reductions import INERTIA
from ..sources import DataSource
from .assignment import EXACT_RULE
from .convergence import ConvergenceCriterion
from .lloyd import run_lloyd
from .lloyd_state import LloydResult
from .outliers import relocate_centers_to_outliers
from .sampling import Sampler
from .strategy import FitConfig, Run

# The table has 2 bits for each distinct value and cluster. These limits are 8 MiB, and 16 bytes a row.
_MIN_TABLE_ENTRIES = 2**25
_TABLE_ENTRIES_PER_ROW = 64
_MIN_BINS_PER_CLUSTER = 8  # with fewer, the search finds a lower inertia


def can_solve_exactly(source: DataSource, config: FitConfig) -> bool:
    _, n, d = source.shape
    is_default_fit = config.searches and config.init == "auto" and not (config.limits or config.has_callback)
    is_euclidean = source.metric.squared and not source.metric.unit_length
    if not (d == 1 and is_default_fit and is_euclidean and config.k > 1):
        return False
    sample_size = _get_sample_size(source)
    value_count = min(sample_size, _get_max_value_count(sample_size, config.k))
    return value_count >= min(n, _MIN_BINS_PER_CLUSTER * config.k)


def solve_one_column(
    source: DataSource, run: Run, run_search: Callable[[DataSource, Run], LloydResult]
) -> LloydResult:
    """The optimum; or that of bins or of a sample, refined by Lloyd's iteration."""
    config = run.config
    sample_size = _get_sample_size(source)
    max_value_count = _get_max_value_count(sample_size, config.k)
    sample = Sampler(source, run.rng).draw_sample(sample_size, is_reused=False)
    solution = find_optimal_centers(sample.block, config.k, max_value_count)
    del sample
    centers = source.context.asarray(solution.centers[..., None], source.dtype)
    is_sampled = sample_size < source.shape[1]
    is_approximate = is_sampled or solution.is_binned.any()

    if config.start is not None and (is_approximate or not solution.is_precise.all()):
        return run_search(source, run)  # which is never worse than `start`
    if not solution.is_precise.all():
        source.config.notes.add(
            "one column, with a search, since its weights or gaps exceed float64's precision"
        )
        return run_search(source, Run(replace(config, start=centers), run.callbacks))
    if not is_approximate:
        source.config.notes.add("one column: the optimum, by dynamic programming")
        result = run_lloyd(source, centers, ConvergenceCriterion(max_iter=0))  # assigns the rows
        return result._replace(n_iter=np.ones_like(result.n_iter), converged=np.ones_like(result.converged))

    subject = f"{sample_size:,} sampled rows" if is_sampled else f"at most {max_value_count:,} bins"
    source.config.notes.add(f"one column: the optimum of {subject}, refined by Lloyd's iteration")
    assignment = relocate_centers_to_outliers(source, centers)
    min_improvement = config.tol * source.reduce_rows(INERTIA, assignment)
    criterion = ConvergenceCriterion(config.max_iter, is_gain_small=lambda gains: gains < min_improvement)
    return run_lloyd(source, assignment, criterion, EXACT_RULE, run.callbacks, config.checkpoint)


def _get_sample_size(source: DataSource) -> int:
    """All rows if they fit in memory. Otherwise half of `sample_limit`, which leaves room for the table."""
    n = source.shape[1]
    return n if n <= source.sample_limit else source.sample_limit // 2


def _get_max_value_count(row_count: int, k: int) -> int:
    return max(_MIN_TABLE_ENTRIES, _TABLE_ENTRIES_PER_ROW * row_count) // k
