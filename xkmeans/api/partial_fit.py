"""`partial_fit`: updating a model with one batch of rows at a time."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import HOST, to_host
from ..arrays.nested import move_nested
from ..core.callback import CallbackDispatcher
from ..core.incremental import IncrementalState, update_incrementally
from ..core.lloyd_state import LloydResult
from ..core.solve import Solution, find_best_run, label_rows
from ..kernels.statistics import ClusterStatistics
from ..runtime.executor import execute_job
from ..runtime.job import JobResult
from ..sources import DataSource
from .fit import FitRequest, build_clustering, make_fit_config, prepare_fit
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
    X: object,
    k: int,
    sample_weight: ArrayLike | None,
    options: Mapping[str, Any],
    state: IncrementalState | None,
    batch_count: int,
) -> tuple[Clustering, IncrementalState]:
    """The model after one more batch, with that batch's labels and inertia; and the next call's `state`."""
    request = prepare_fit(X, k, sample_weight, options)
    job = request.job
    if request.size_limits is not None:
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
    job_result = execute_job(
        replace(job, is_iterative=state is None), _update_state, request, state, batch_count
    )
    solution, state = job_result.value
    request = replace(request, empty_cluster_warning=None)  # later batches may fill a cluster
    return build_clustering(request, JobResult(solution, *job_result[1:])), state


def _update_state(
    source: DataSource, request: FitRequest, state: IncrementalState | None, batch_count: int
) -> tuple[Solution, IncrementalState]:
    if state is None:
        config = make_fit_config(source, replace(request, seed=request.options.draw_seed()))
        if isinstance(config.init, str):
            centers = find_best_run(source, config, CallbackDispatcher()).centers
        else:
            centers = config.init(0)
        state = IncrementalState(centers, ClusterStatistics.make_zeros(source.context, *centers.shape))
    else:
        state = move_nested(state, source.context)
    state = update_incrementally(source, state)
    weights = state.statistics.weights
    result = LloydResult(state.centers, None, weights, np.array([batch_count + 1]), np.array([False]))
    solution = (
        label_rows(source, result) if request.options.compute_labels else Solution(result, None, None, [])
    )
    return solution, move_nested(state, HOST)
