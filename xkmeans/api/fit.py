"""`kmeans()`: validate the arguments, run the core on a data source, and build the result."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import fields, replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array, to_host
from ..core.callback import CallbackDispatcher, Step
from ..core.solve import Solution, find_best_run, finish_fit
from ..core.strategy import FitConfig
from ..errors import FewDistinctRowsWarning, warn_caller
from ..io.paths import PathLike
from ..io.shards import Shards
from ..kernels.row_operations import RowOperation
from ..metrics import METRICS
from ..runtime.executor import execute_job
from ..runtime.job import Job, JobResult
from ..runtime.options import Init, Options, Resources, Seed, as_positive_integer, convert_limit
from ..runtime.resume import attach_checkpoint
from ..runtime.validation import (
    as_centers,
    as_source,
    as_weights,
    is_prepared,
    reshape_flat_array,
    warn_of_image,
)
from ..sources import DataSource, InMemorySource
from ..sources.base import NO_DIRECTION_MESSAGE
from ..utils.keywords import suggest_keywords
from ..utils.progress import show_progress_bar
from ..utils.text import format_count, format_list
from .model_input import describe_input, match_centers
from .result import Clustering
from .size_limits import format_digests, validate_size_limits

_PHASE_DESCRIPTIONS = {
    "seeding": "Seeded",
    "search": "Moving centres",
    "minibatch": "Mini-batches",
    "lloyd": "Iterating",
}


@suggest_keywords
def kmeans(
    X: object,
    k: int,
    *,
    sample_weight: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    metric: str | None = None,
    init: Init = "auto",
    start: ArrayLike | None = None,
    algorithm: str = "auto",
    n_init: int | str = "auto",
    max_iter: int = 300,
    tol: float = 1e-4,
    random_state: Seed = None,
    size_min: ArrayLike | None = None,
    size_max: ArrayLike | None = None,
    compute_labels: bool = True,
    callback: Callable[[Step], object] | None = None,
    verbose: bool = False,
    backend: str = "auto",
    kernels: str = "auto",
    n_threads: int | None = None,
    memory_limit: int | str | None = None,
    checkpoint: PathLike | None = None,
    resume: bool = False,
) -> Clustering:
    """Cluster the rows of `X` into `k` clusters.

    Parameters
    ----------
    X : array (n,), (n, d) or (b, n, d), data frame, sparse matrix, table, tag set, or paths
        The rows. A flat array is one column, for which the default fit finds the exact optimum. A 3-D
        array is a batch of b independent problems. Paths, the result of `read_shards`,
        and HDF5 and Zarr arrays are streamed. A Dask array stays on its workers.
    k : int
        The number of clusters.
    sample_weight : array (n,) or (b, n), default=None
        The weight of each row. None uses a table's weight column, or else 1.
    mask : boolean array (n,) or (b, n), default=None
        The rows to fit. The others may be NaN, and get the label −1. A problem may have fewer than k rows,
        or none.
    metric : {"euclidean", "cosine", "manhattan"}, default=None
        None means "cosine" for tag sets, and "euclidean" for other input.
    init : {"auto", "k-means++", "random"}, array (k, d), data frame or callable, default="auto"
        The seeding method, or the initial centres of plain Lloyd. A data frame is in the original units
        of `X`, and its columns are matched by name. A callable ``init(X, k, random_state)`` returns the
        centres of one run.
    start : array (m, d) or data frame, default=None
        At most k centres, which are extended to k and improved. The result is never worse than they are.
    algorithm : {"auto", "lloyd"}, default="auto"
        "auto" searches for the lowest inertia. "lloyd" is the textbook iteration.
    n_init : int or "auto", default="auto"
        The number of runs, of which the best is kept. "auto" is one.
    max_iter : int, default=300
        The maximum number of centre updates in a run of Lloyd's iteration.
    tol : float, default=1e-4
        Stop when the summed squared shift of the centres is at most `tol` × the mean column variance. On
        large data, "auto" also stops when an update lowers the inertia by a fraction of the order of
        `tol`. With 0, stop when no label changes.
    random_state : int, Generator or RandomState, default=None
        The seed. The same integer gives the same result.
    size_min, size_max : int or array (k,), default=None
        The minimum and maximum number of rows in each cluster.
    compute_labels : bool, default=True
        False skips the last exact pass. The result's `labels`, `inertia` and `weights` are then None.
    callback : callable, default=None
        Called with a `Step` after the seeding and after each step. A true result ends the fit.
    verbose : bool, default=False
        Show a progress bar on standard error.
    backend : {"auto", "numpy", "cupy", "torch", "jax"}, default="auto"
        The array library that runs the fit.
    kernels : {"auto", "portable", "cpu", "cuda"}, default="auto"
        The implementation of the operations over rows.
    n_threads : int, default=None
        The maximum number of CPU threads. None uses every core that the process is allowed.
    memory_limit : int or str, default=None
        The memory limit for streamed input, in bytes or as a size such as "2GB".
    checkpoint : path, default=None
        A directory in which the fit records its progress.
    resume : bool, default=False
        Continue from `checkpoint`.

    Returns
    -------
    Clustering
        The centres, the labels and the inertia, as the type of array that `X` is.

    Examples
    --------
    >>> from xkmeans import kmeans
    >>> result = kmeans([[0, 0], [0, 2], [0, 4], [9, 0], [9, 2]], 2, random_state=0)
    >>> result.centers.tolist()
    [[0.0, 2.0], [9.0, 1.0]]
    >>> result.labels.tolist(), result.inertia
    ([0, 0, 0, 1, 1], 10.0)
    """
    keywords = locals()
    if mask is not None:
        from .ragged import fit_masked_rows  # which imports this module

        return fit_masked_rows(reshape_flat_array(X), k, sample_weight, mask, keywords)
    with Fit(reshape_flat_array(X), k, sample_weight, keywords) as fit:
        return fit.build_model(execute_job(fit.job, fit.solve), FewDistinctRowsWarning)


class Fit(ExitStack):
    """The validated arguments of a fit. Its context holds the checkpoint, which success removes."""

    def __init__(
        self, X: object, k: int, sample_weight: ArrayLike | None, keywords: Mapping[str, Any]
    ) -> None:
        """`keywords` holds any fields of `Options` and `Resources`."""
        super().__init__()
        k = as_positive_integer("k (n_clusters)", k)
        options = Options(**_select_fields(Options, keywords))
        resources = Resources(**_select_fields(Resources, keywords))
        rows = X
        if is_prepared(X):
            rows = X.matrix
            sample_weight = X.weights if sample_weight is None else sample_weight
        matrix = as_source(rows, resources.memory_bytes)
        warn_of_image(matrix)
        if isinstance(matrix.data, Shards):
            X = matrix.data
        self.input_fields = describe_input(X)
        init = match_centers(options.init, X)
        self.options = replace(options, init=init, start=match_centers(options.start, X))
        metric_name = options.metric or getattr(self.input_fields["preparation"], "metric", "euclidean")
        weights = as_weights(sample_weight, matrix)
        self.job = Job(matrix, weights, k, METRICS[metric_name], resources, is_iterative=True)
        self.size_limits = validate_size_limits(self.job, options)

    def __enter__(self) -> Self:
        self.job, self.seed = self.enter_context(attach_checkpoint(self.job, self.options))
        return self

    def solve(self, source: DataSource, row_operations: Sequence[RowOperation] = ()) -> Solution:
        """Run the core. `row_operations` are computed in the same pass as the labels."""
        config = self.make_config(source)
        with show_progress_bar("Seeding", self.options.verbose) as set_description:
            reports_steps = self.options.verbose or config.has_callback
            callback = partial(self._report_step, set_description) if reports_steps else None
            result = find_best_run(source, config, CallbackDispatcher(callback))
            return finish_fit(source, config, result, row_operations)

    def make_config(self, source: DataSource) -> FitConfig:
        """Check the options against the rows, and move any given centers to the rows' backend."""
        options = self.options
        k = self.job.k
        row_count = source.shape[1]
        if k > row_count:
            raise ValueError(f"Cannot make {k} clusters from {row_count} rows (n_samples={row_count}).")
        _check_some_row_has_direction(source)
        start = options.start
        if start is not None:
            start = as_centers(start, "start", source.shape, source.metric, source.context, source.dtype)
            if start.shape[1] > k:
                raise ValueError(f"start has {start.shape[1]} centres, more than the {k} clusters requested.")
        return FitConfig(
            k=k,
            init=options.init if isinstance(options.init, str) else partial(self._load_init, source),
            start=start,
            searches=options.algorithm != "lloyd",
            n_init=1 if options.has_given_centers else options.run_count,
            max_iter=options.max_iter,
            tol=float(options.tol),
            seed=self.seed,
            checkpoint=self.job.checkpoint,
            compute_labels=options.compute_labels,
            limits=self.size_limits,
            has_callback=options.callback is not None,
        )

    def build_model(
        self, job_result: JobResult[Solution], empty_cluster_warning: type[Warning] | None = None
    ) -> Clustering:
        """The solution as the input's type of array."""
        matrix = self.job.matrix
        solution = job_result.value
        result = solution.result
        if self.size_limits is None and empty_cluster_warning is not None:
            _warn_of_empty_clusters(self.job, to_host(result.weights), empty_cluster_warning)
        has_labels = solution.labels is not None
        return Clustering(
            centers=matrix.convert_output(result.centers),
            labels=matrix.convert_row_output(solution.labels) if has_labels else None,
            inertia=matrix.convert_scalar_output(solution.inertia) if has_labels else None,
            weights=matrix.convert_output(result.weights) if has_labels else None,
            n_iter=matrix.convert_scalar_output(result.n_iter),
            converged=matrix.convert_scalar_output(result.converged),
            backend=job_result.backend,
            kernels=job_result.kernels,
            notes=job_result.notes,
            metric=self.job.metric.name,
            resources=self.job.resources,
            size_min=convert_limit(self.options.size_min),
            size_max=convert_limit(self.options.size_max),
            row_digests=None if solution.row_digest is None else format_digests(solution.row_digest),
            **self.input_fields,
        )

    def _load_init(self, source: DataSource, run_index: int) -> Array:
        """The centers (b, k, d) that `init` holds or returns, on the rows' backend."""
        job = self.job
        init = self.options.init
        if callable(init):
            if job.is_partitioned or job.matrix.batched:
                raise ValueError("A function as init needs one 2-D matrix in memory. Pass centres instead.")
            data = job.matrix.data
            random_state = np.random.RandomState(np.random.MT19937(self.seed + run_index))
            init = init(data if data.ndim == 2 else data[0, ...], job.k, random_state=random_state)
        centers = as_centers(init, "init", source.shape, source.metric, source.context, source.dtype)
        if centers.shape[1] != job.k:
            raise ValueError(f"init has {centers.shape[1]} centres, but {job.k} clusters were requested.")
        return centers

    def _report_step(self, set_description: Callable[[str], None], step: Step) -> object:
        """Update the progress bar, and call the user's callback."""
        options = self.options
        run_text = f"Run {step.run + 1} of {options.run_count}: " if options.run_count > 1 else ""
        step_text = f", step {step.iteration}" if step.iteration else ""
        set_description(run_text + _PHASE_DESCRIPTIONS[step.phase] + step_text)
        if options.callback is None:
            return None
        centers_copy = self.job.matrix.convert_output(step.centers + 0.0)
        return options.callback(replace(step, centers=centers_copy))


def _select_fields(data_class: type, keywords: Mapping[str, Any]) -> dict[str, Any]:
    return {field.name: keywords[field.name] for field in fields(data_class) if field.name in keywords}


def _check_some_row_has_direction(source: DataSource) -> None:
    """Under cosine, rows of zeros get weight 0. The weights are read from the device only in that case."""
    if not (source.metric.unit_length and isinstance(source, InMemorySource)):
        return
    weights = source.get_host_weights() if source.block.norm_range.has_zero_rows else None
    if weights is not None and not (has_weight := weights.any(axis=1)).all():
        prefix = f"Batch item {np.argmin(has_weight)}: " if len(weights) > 1 else ""
        raise ValueError(prefix + NO_DIRECTION_MESSAGE)


def _warn_of_empty_clusters(job: Job, weights: np.ndarray, category: type[Warning]) -> None:
    nonempty_counts = np.count_nonzero(weights, axis=1)
    indices = np.flatnonzero(nonempty_counts < job.k).tolist()
    if not indices:
        return
    count = int(nonempty_counts[indices[0]])
    subject = f"Batch item {indices[0]} of X" if job.matrix.batched else "X"
    distinct = format_count(count, "distinct direction" if job.metric.unit_length else "distinct row")
    message = f"{subject} has only {distinct}, so {job.k - count} of the {job.k} clusters are empty."
    if indices[1:]:
        message += f" These batch items have empty clusters too: {format_list(indices[1:])}."
    warn_caller(message, category)
