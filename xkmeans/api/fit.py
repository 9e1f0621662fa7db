"""`kmeans()`: validate the arguments, run the core on a data source, and build the result."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array, to_host
from ..core.callback import CallbackDispatcher, Step
from ..core.size_limits.limits import SizeLimits
from ..core.solve import Solution, solve_kmeans
from ..core.strategy import FitConfig
from ..errors import FewDistinctRowsWarning
from ..io.shards import Shards
from ..kernels.row_operations import RowOperation
from ..metrics import METRICS
from ..runtime.executor import execute_job
from ..runtime.job import Job, JobResult, Value
from ..runtime.options import Options, Resources, check_positive_integer, convert_limit
from ..runtime.resume import attach_checkpoint
from ..runtime.validation import InputData, as_centers, as_source, as_weights, is_prepared
from ..sources import DataSource, InMemorySource
from ..sources.base import NO_DIRECTION_MESSAGE
from ..utils.progress import show_progress_bar
from ..utils.text import format_count, parse_bytes
from .model_input import (
    expand_rows,
    get_feature_names,
    get_input_paths,
    get_preparation,
    select_usable_weights,
)
from .result import Clustering
from .seeding import call_init_function
from .size_limits import validate_size_limits

if TYPE_CHECKING:
    from ..io.preprocessors import Preprocessor

StepCallback = Callable[[Step], object]

_RESOURCE_NAMES = [field.name for field in fields(Resources)]
_OPTION_NAMES = [field.name for field in fields(Options)]
_KEYWORDS = _OPTION_NAMES + _RESOURCE_NAMES
_PHASE_DESCRIPTIONS = {
    "seeding": "Seeded",
    "search": "Moving centres",
    "minibatch": "Mini-batches",
    "lloyd": "Iterating",
}


@dataclass(frozen=True)
class FitRequest:
    """The validated arguments of a fit, and what the model will record of the input."""

    job: Job
    options: Options
    preparation: "Preprocessor | None" = None
    feature_names: tuple[str, ...] | None = None
    input_paths: tuple[Path, ...] = ()
    usable: np.ndarray | None = None  # for shards with missing vectors: the file rows that `job` holds
    size_limits: SizeLimits | None = None
    empty_cluster_warning: type[Warning] = FewDistinctRowsWarning


def kmeans(X: object, k: int, *, sample_weight: ArrayLike | None = None, **options: Any) -> Clustering:
    """Cluster the rows of `X` into `k` clusters.

    `X` is an array (n, d), a data frame, a sparse matrix, the result of `read_table` or `read_tags`, or a
    batch (b, n, d) of independent matrices. Paths, `read_shards`, HDF5 and Zarr arrays are streamed, and a
    Dask array stays on its workers. The options are those of `KMeans`, and `start`: at most k centres that
    are extended to k and then improved.
    """
    return fit_model(prepare_fit(X, k, sample_weight, options))


def fit_model(request: FitRequest) -> Clustering:
    with attach_checkpoint(request.job, request.options) as (job, seed):
        if job is not request.job:
            request = replace(request, job=job)
        return execute_fit(request, seed)[0]


def prepare_fit(X: object, k: int, sample_weight: ArrayLike | None, keywords: dict[str, Any]) -> FitRequest:
    if unknown_names := [name for name in keywords if name not in _KEYWORDS]:
        known_names = ", ".join(_KEYWORDS)
        raise TypeError(f"Unknown option {unknown_names[0]!r}. The options are {known_names}.")
    check_positive_integer("k (n_clusters)", k)
    options = Options(**{name: keywords[name] for name in _OPTION_NAMES if name in keywords})
    resources = Resources(**{name: keywords[name] for name in _RESOURCE_NAMES if name in keywords})
    rows = X
    if is_prepared(X):
        rows = X.matrix
        sample_weight = X.weights if sample_weight is None else sample_weight
    matrix = as_source(rows, parse_bytes(resources.memory_limit))
    usable = None
    if isinstance(matrix.data, Shards):
        X = matrix.data
        usable = X.get_usable_mask()
    preparation = get_preparation(X)
    metric = METRICS[options.metric or getattr(preparation, "metric", None) or "euclidean"]
    weights = as_weights(select_usable_weights(sample_weight, usable), matrix)
    job = Job(matrix, weights, int(k), metric, resources, is_iterative=True)
    size_limits = validate_size_limits(job, options)
    return FitRequest(
        job, options, preparation, get_feature_names(X), get_input_paths(X), usable, size_limits
    )


def execute_fit(
    request: FitRequest, seed: int, row_operations: Sequence[RowOperation] = ()
) -> tuple[Clustering, list[Array]]:
    """The model, and the output of each of `row_operations` from the labelling pass."""
    job = request.job
    options = request.options
    with show_progress_bar("Seeding") if options.verbose else nullcontext() as set_description:
        callback = _make_callback(job.matrix, options, set_description)
        job_result = execute_job(job, _fit_source, request, seed, callback, row_operations)
    solution = job_result.value
    if request.size_limits is None:
        _warn_of_empty_clusters(
            to_host(solution.result.weights), job.metric.unit_length, request.empty_cluster_warning
        )
    row_outputs = [job.matrix.convert_output(output) for output in solution.row_outputs]
    return build_clustering(request, solution, job_result), row_outputs


def _fit_source(
    source: DataSource,
    request: FitRequest,
    seed: int,
    callback: StepCallback | None,
    row_operations: Sequence[RowOperation],
) -> Solution:
    options = request.options
    callbacks = CallbackDispatcher(callback)

    def solve_from_seed(run_seed: int) -> Solution:
        config = make_fit_config(source, request.job, options, run_seed)
        if request.size_limits is None:
            return solve_kmeans(source, config, callbacks, row_operations)
        from ..core.size_limits.fit import solve_with_limits  # imports SciPy's graph algorithms

        return solve_with_limits(source, config, request.size_limits, callbacks, row_operations)

    best = solve_from_seed(seed)
    if callable(options.init) and options.compute_labels:  # each call of the function starts one run
        while not callbacks.stopped and callbacks.run + 1 < options.run_count:
            callbacks.run += 1
            source.reset_bounds()
            solution = solve_from_seed(seed + callbacks.run)
            best = min(best, solution, key=lambda candidate: to_host(candidate.inertia).item())
    return best


def make_fit_config(source: DataSource, job: Job, options: Options, seed: int) -> FitConfig:
    """Check the options against the rows, and move any given centers to the rows' backend."""
    k = job.k
    batch_size, row_count, _ = source.shape
    if k > row_count:
        raise ValueError(f"Cannot make {k} clusters from {row_count} rows (n_samples={row_count}).")
    _check_some_row_has_direction(source)
    init = call_init_function(options.init, job, seed) if callable(options.init) else options.init
    if not isinstance(init, str):
        init = as_centers(init, "init", source.shape, source.metric, source.context, source.dtype)
        if init.shape[1] != k:
            raise ValueError(f"init has {init.shape[1]} centres, but {k} clusters were requested.")
    start = options.start
    if start is not None:
        start = as_centers(start, "start", source.shape, source.metric, source.context, source.dtype)
        if start.shape[1] > k:
            raise ValueError(f"start has {start.shape[1]} centres, more than the {k} clusters requested.")
    return FitConfig(
        k=k,
        init=init,
        start=start,
        searches=options.algorithm != "lloyd" and batch_size == 1,
        n_init=options.run_count,
        max_iter=int(options.max_iter),
        tol=float(options.tol),
        seed=seed,
        checkpoint=job.checkpoint,
        compute_labels=bool(options.compute_labels),
    )


def _check_some_row_has_direction(source: DataSource) -> None:
    """Under cosine, rows of zeros get weight 0. The weights are read from the device only in that case."""
    if not (source.metric.unit_length and isinstance(source, InMemorySource)):
        return
    weights = source.get_host_weights() if source.block.norm_range.has_zero_rows else None
    if weights is not None and not weights.any(axis=1).all():
        raise ValueError(NO_DIRECTION_MESSAGE)


def build_clustering(request: FitRequest, solution: Solution, job_result: JobResult[Value]) -> Clustering:
    matrix = request.job.matrix
    result = solution.result

    def convert_scalar(values: np.ndarray) -> float | Array:
        return matrix.convert_output(values) if matrix.batched else values.item()

    labels = inertia = weights = None
    if solution.labels is not None:
        labels = expand_rows(matrix.convert_output(solution.labels), request.usable)
        inertia = convert_scalar(to_host(solution.inertia))
        weights = matrix.convert_output(result.weights)
    return Clustering(
        centers=matrix.convert_output(result.centers),
        labels=labels,
        inertia=inertia,
        n_iter=convert_scalar(result.n_iter),
        converged=convert_scalar(result.converged),
        weights=weights,
        backend=job_result.backend,
        kernels=job_result.kernels,
        notes=job_result.notes,
        metric=request.job.metric.name,
        preparation=request.preparation,
        feature_names=request.feature_names,
        input_paths=request.input_paths,
        resources=request.job.resources,
        size_min=convert_limit(request.options.size_min),
        size_max=convert_limit(request.options.size_max),
    )


def _make_callback(
    matrix: InputData, options: Options, set_description: Callable[[str], None] | None
) -> StepCallback | None:
    """One callback for the core. The user's gets a copy of the centers, in the input's array type."""
    if options.callback is None and set_description is None:
        return None

    def report_step(step: Step) -> object:
        if set_description is not None:
            set_description(_describe_step(step, options.run_count))
        if options.callback is None:
            return None
        centers_copy = step.centers + 0.0
        return options.callback(replace(step, centers=matrix.convert_output(centers_copy)))

    return report_step


def _describe_step(step: Step, run_count: int) -> str:
    prefix = f"Run {step.run + 1} of {run_count}: " if run_count > 1 else ""
    suffix = f", step {step.iteration}" if step.iteration else ""
    return f"{prefix}{_PHASE_DESCRIPTIONS[step.phase]}{suffix}"


def _warn_of_empty_clusters(weights: np.ndarray, is_unit_length: bool, category: type[Warning]) -> None:
    k = weights.shape[1]
    nonempty_count = int(np.count_nonzero(weights, axis=1).min())
    if nonempty_count < k:
        distinct = format_count(nonempty_count, "distinct direction" if is_unit_length else "distinct row")
        message = f"X has only {distinct}, so {k - nonempty_count} of the {k} clusters are empty."
        warnings.warn(message, category, stacklevel=5)
