"""A whole fit: `n_init` runs, the best of them, and the final ordering and labelling."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..arrays import Array, get_array_context, move_array, take_rows, to_host
from ..kernels.reductions import INERTIA, INERTIA_TOLERANCE_EPS, ROW_DIGEST
from ..kernels.row_operations import LABELS, RowOperation
from ..sources import DataSource
from .callback import CallbackDispatcher
from .lloyd_state import LloydResult
from .one_column import can_solve_exactly, solve_one_column
from .strategy import FitConfig, Run, select_algorithm


@dataclass(frozen=True)
class Solution:
    result: LloydResult
    labels: Array | None  # (B, n); None unless `compute_labels`
    inertia: Array | None  # (B,); likewise
    row_outputs: list[Array]  # one for each of the further row operations
    row_digest: Array | None = None  # under size limits: identifies the rows to which `labels` apply


def find_best_run(source: DataSource, config: FitConfig, callbacks: CallbackDispatcher) -> LloydResult:
    """For each batch item, the run of least inertia."""
    run_algorithm = select_algorithm(config, source)
    if can_solve_exactly(source, config):
        return solve_one_column(source, Run(config, callbacks), run_algorithm)
    while True:
        run = Run(config, callbacks)
        if config.limits is None:
            result = run_algorithm(source, run)
        else:
            from .size_limits import find_start, run_within_limits  # imports SciPy's sparse solvers

            result = run_within_limits(source, run, *find_start(source, run))
        if config.n_init == 1:
            return result
        inertia = to_host(source.reduce_rows(INERTIA, result.assignment))
        if callbacks.run == 0:
            best, best_inertia = result, inertia
        else:
            is_better = inertia < best_inertia * (1 - INERTIA_TOLERANCE_EPS * source.context.eps)
            both = LloydResult.concatenate_items([best, result])
            best = both.select_items(np.arange(len(inertia)) + len(inertia) * is_better)
            best_inertia = np.where(is_better, inertia, best_inertia)
        if callbacks.stopped or callbacks.run + 1 == config.n_init:
            return best
        callbacks.run += 1
        source.reset_bounds()


def finish_fit(
    source: DataSource, config: FitConfig, result: LloydResult, row_operations: Sequence[RowOperation] = ()
) -> Solution:
    """Number the clusters and label the rows. `row_operations` are computed in the pass of the labels."""
    has_limits = config.limits is not None
    if isinstance(config.init, str) and not (config.limits and config.limits.is_per_cluster):
        result = _sort_clusters(source, result, keeps_labels=has_limits)
    if not config.compute_labels:
        return Solution(result, None, None, [])
    return label_rows(source, result, row_operations, computes_digest=has_limits)


def label_rows(
    source: DataSource,
    result: LloydResult,
    row_operations: Sequence[RowOperation] = (),
    computes_digest: bool = False,
) -> Solution:
    assignment = source.assign_rows(result.assignment)
    prefetch = [INERTIA, ROW_DIGEST] if computes_digest else [INERTIA]
    labels, *row_outputs = source.map_rows([LABELS, *row_operations], assignment, prefetch)
    inertia = source.reduce_rows(INERTIA, assignment, prefetch[1:])
    row_digest = source.reduce_rows(ROW_DIGEST, assignment) if computes_digest else None
    return Solution(result, labels, inertia, row_outputs, row_digest)


def _sort_clusters(source: DataSource, result: LloydResult, keeps_labels: bool) -> LloydResult:
    """Number the clusters heaviest first, or in one column by value.

    Unless `keeps_labels`, ties must be decided again.
    """
    context = source.context
    keys = result.centers[..., 0] if source.shape[2] == 1 else -result.weights
    order = context.xp.argsort(keys, axis=1, stable=True)
    source.permute_centers(order)
    labels = None
    if keeps_labels:
        label_context = get_array_context(result.labels)
        new_numbers = move_array(np.argsort(to_host(order), axis=1).astype(np.int32), label_context)
        labels = take_rows(label_context, new_numbers, result.labels)
    centers = take_rows(context, result.centers, order)
    return result._replace(centers=centers, labels=labels, weights=take_rows(context, result.weights, order))
