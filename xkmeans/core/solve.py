"""A whole fit: `n_init` runs, the best of them, and the final ordering and labelling."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..arrays import Array, take_rows, to_host
from ..kernels.reductions import INERTIA
from ..kernels.row_operations import LABELS, RowOperation
from ..sources import DataSource
from .callback import CallbackDispatcher
from .convergence import ConvergenceCriterion
from .lloyd import run_lloyd
from .lloyd_state import LloydResult
from .strategy import FitConfig, run_once

# In units of eps. The same clusters in another order differ by this much rounding, which must not decide.
INERTIA_TOLERANCE_EPS = 64


@dataclass(frozen=True)
class Solution:
    result: LloydResult
    labels: Array | None  # (B, n); None unless `compute_labels`
    inertia: Array | None  # (B,); likewise
    row_outputs: list[Array]  # one for each of the further row operations


def solve_kmeans(
    source: DataSource,
    config: FitConfig,
    callbacks: CallbackDispatcher,
    row_operations: Sequence[RowOperation] = (),
) -> Solution:
    if isinstance(config.init, str):
        result = _sort_by_weight(source, find_best_run(source, config, callbacks))
    else:
        callbacks.report_step("seeding", 0, config.init)
        criterion = ConvergenceCriterion(config.max_iter, config.tol)
        result = run_lloyd(source, config.init, criterion, callbacks, config.checkpoint)
    if not config.compute_labels:
        return Solution(result, None, None, [])
    return label_rows(source, result, row_operations)


def label_rows(
    source: DataSource, result: LloydResult, row_operations: Sequence[RowOperation] = ()
) -> Solution:
    labels, *row_outputs = source.map_rows([LABELS, *row_operations], result.centers, prefetch=[INERTIA])
    return Solution(result, labels, source.reduce_rows(INERTIA, result.centers), row_outputs)


def find_best_run(source: DataSource, config: FitConfig, callbacks: CallbackDispatcher) -> LloydResult:
    best = run_once(source, config, callbacks)
    if config.n_init == 1:
        return best
    best_inertia = to_host(source.reduce_rows(INERTIA, best.centers))
    batch_size = len(best_inertia)
    for run in range(1, config.n_init):
        if callbacks.stopped:
            break
        callbacks.run = run
        source.reset_bounds()
        result = run_once(source, config, callbacks)
        inertia = to_host(source.reduce_rows(INERTIA, result.centers))
        is_better = inertia < best_inertia * (1 - INERTIA_TOLERANCE_EPS * source.context.eps)
        both = best.concatenate_with(source.context, result)
        best = both.select_batch_items(source.context, np.arange(batch_size) + batch_size * is_better)
        best_inertia = np.where(is_better, inertia, best_inertia)
    return best


def _sort_by_weight(source: DataSource, result: LloydResult) -> LloydResult:
    """Number the clusters heaviest first."""
    context = source.context
    order = context.xp.argsort(-result.weights, axis=1, stable=True)
    source.permute_centers(order)
    centers = take_rows(context, result.centers, order)
    return replace(result, centers=centers, weights=take_rows(context, result.weights, order))
