"""`partial_fit`: updating a model with one batch of rows at a time."""

from dataclasses import replace

import numpy as np

from ..arrays import HOST, to_host
from ..arrays.nested import move_nested
from ..core.callback import CallbackDispatcher
from ..core.incremental import IncrementalState, update_incrementally
from ..core.lloyd_state import LloydResult
from ..core.solve import Solution, find_best_run, label_rows
from ..kernels.statistics import ClusterStatistics
from ..runtime.executor import execute_job
from ..runtime.job import JobResult
from ..runtime.options import draw_seed
from ..sources import DataSource
from .fit import Fit
from .result import Clustering


def restore_state(model: Clustering) -> IncrementalState:
    """The state from which `fit_batch` continues a complete fit."""
    if model.weights is None:
        raise ValueError(
            "partial_fit cannot continue this model: it has no cluster weights, "
            "after compute_labels=False or a change to the shape of cluster_centers_."
        )
    centers = to_host(model.centers)[None]
    weights = to_host(model.weights)[None]
    return IncrementalState(centers, ClusterStatistics.from_sums(centers * weights[..., None], weights))


def fit_batch(
    fit: Fit, state: IncrementalState | None, batch_count: int
) -> tuple[Clustering, IncrementalState]:
    """The model after one more batch, with that batch's labels and inertia; and the next call's `state`."""
    job = replace(fit.job, is_iterative=state is None)
    if fit.size_limits is not None:
        raise ValueError("partial_fit cannot keep size limits, which apply to all the rows at once. Use fit.")
    if not job.metric.additive:
        raise ValueError(
            f"partial_fit cannot use metric={job.metric.name!r}: medians cannot be merged. Use fit."
        )
    if state is not None and state.centers.shape[1:] != (job.k, job.matrix.shape[2]):
        raise ValueError(
            f"The model's centres have shape {state.centers.shape[1:]}, "
            f"but n_clusters={job.k} and X has {job.matrix.shape[2]} features."
        )
    job_result = execute_job(job, _update_state, fit, state, batch_count)
    solution, state = job_result.value
    return fit.build_model(JobResult(solution, *job_result[1:])), state


def _update_state(
    source: DataSource, fit: Fit, state: IncrementalState | None, batch_count: int
) -> tuple[Solution, IncrementalState]:
    if state is None:
        fit.seed = draw_seed(fit.options.random_state)
        config = fit.make_config(source)
        if callable(config.init):
            centers = config.init(0)
        else:
            centers = find_best_run(source, config, CallbackDispatcher()).centers
        state = IncrementalState(centers, ClusterStatistics.make_zeros(source.context, *centers.shape))
    state = update_incrementally(source, move_nested(state, source.context))
    weights = state.statistics.weights
    result = LloydResult(state.centers, None, weights, np.array([batch_count + 1]), np.array([False]))
    solution = label_rows(source, result) if fit.options.compute_labels else Solution(result, None, None, [])
    return solution, move_nested(state, HOST)
