"""Running a job: building its data source on a backend, and falling back when a GPU runs out of memory."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, TypeVarTuple

import array_api_compat as compat
import numpy as np

from ..arrays import HOST, Array, get_array_context, gpu, is_sparse, move_array
from ..errors import BackendUnavailableError, FallbackWarning, summarize_error, warn_caller
from ..io.shards import Shards, read_shards
from ..kernels import KernelSet
from ..kernels.block import BlockConfig
from ..sources import DataSource, InMemorySource
from ..sources.budget import FIT_COPIES, compute_cache_budget
from ..sources.dask_worker import WorkerBlock
from ..sources.gpu_streaming import GpuStreamingSource
from ..sources.partitioned import PartitionConfig
from ..sources.streaming import StreamingSource
from ..utils.keywords import format_option
from ..utils.system import get_free_memory
from ..utils.text import format_bytes
from ..utils.threads import choose_blas_thread_count, limit_blas_threads
from .backends import BackendSelection, get_requested_backend, select_backend, use_device_of
from .first_call import should_run_portable
from .job import Job, JobResult, Value, plan_budget
from .kernel_selection import select_kernel_set
from .options import Resources
from .validation import InputData, as_matrix

if TYPE_CHECKING:
    from ..sources.dask_array import DaskSource

Arguments = TypeVarTuple("Arguments")

_BLOCK_BYTE_LIMITS = (None, 2**24, 2**20)  # tried in turn when a GPU runs out of memory
# For a smaller cache, the query of the free memory would slow the fit. A GPU without it retries uncached.
_ASSUMED_FREE_BYTES = {"numpy": 2**27, "cupy": 2**31}
_STREAMED_REASON = "{} backend; the rows stay on the host, since the GPU cannot hold them"


def execute_job(
    job: Job, task: Callable[[DataSource, *Arguments], Value], *arguments: *Arguments
) -> JobResult[Value]:
    """Call `task(source, *arguments)` on the job's rows, and again if the GPU runs out of memory."""
    if job.is_iterative and not job.metric.additive and job.is_partitioned:
        job = replace(job, matrix=_load_into_memory(job))
    if job.matrix.lazy is not None:
        dask_source = _open_dask_source(job)
        with _limit_blas_threads(job, dask_source.kernel_set):
            return _make_dask_result(job, dask_source, task(dask_source, *arguments))
    with use_device_of(job.matrix.data, job.resources):
        for attempt, block_bytes in _iterate_attempts(job):
            try:
                selection = select_backend(_get_representative_block(attempt), job.k, attempt.resources)
                source = _open_source(attempt, selection, block_bytes)
                with _limit_blas_threads(job, source.kernel_set):
                    value = task(source, *arguments)
                reason = selection.reason if attempt is job else _STREAMED_REASON.format(selection.backend)
                notes = (reason, *sorted(source.config.notes), source.kernel_set.reason)
                return JobResult(value, selection.backend, source.kernel_set.name, notes)
            except Exception as error:
                if not gpu.is_out_of_memory(error):
                    raise
                source = selection = None  # type: ignore[assignment]  # frees the GPU memory for the retry
                cause = f"The GPU ran out of memory, even with small blocks ({summarize_error(error)})"
    if get_requested_backend(job.resources) != "auto":
        raise BackendUnavailableError(
            f"{cause}. To fix it: free GPU memory, or use {format_option('backend', 'auto')}."
        )
    warn_caller(f"{cause}. Running on the CPU.", FallbackWarning)
    result = execute_job(_replace_backend(job, "numpy"), task, *arguments)
    return result._replace(notes=(f"numpy backend. {cause}", *result.notes[1:]))


def _iterate_attempts(job: Job) -> Iterator[tuple[Job, int | None]]:
    """Yield the job with a block size limit, in order of decreasing GPU memory use."""
    yield from ((job, limit) for limit in _BLOCK_BYTE_LIMITS)
    data = job.matrix.data
    can_be_shard = isinstance(data, np.ndarray) and len(data) == 1
    if can_be_shard and (job.metric.additive or not job.is_iterative):
        job = replace(job, matrix=replace(job.matrix, data=read_shards(data[0])))
        if get_requested_backend(job.resources) == "auto":  # one block may be too small a job for "auto"
            job = _replace_backend(job, "cupy")
        yield from ((job, limit) for limit in _BLOCK_BYTE_LIMITS)


def _replace_backend(job: Job, backend: str) -> Job:
    return replace(job, resources=replace(job.resources, backend=backend))


def _get_representative_block(job: Job) -> Array:
    """The array from which the backend is selected: the rows, or zeros shaped like a streamed block."""
    data = job.matrix.data
    if not isinstance(data, Shards):
        return data
    return np.zeros((1, min(plan_budget(job).block_rows, data.shape[0]), data.shape[1]), data.dtype)


def _open_source(job: Job, selection: BackendSelection, block_bytes: int | None) -> DataSource:
    kernel_set = _select_kernel_set(job, job.resources.kernels, selection.data)
    may_use_portable = job.resources.kernels == "auto" and kernel_set.name == "cpu"
    if may_use_portable and should_run_portable(job, selection.data):
        reason = "portable kernels, since the cpu kernels are not compiled yet; `xkmeans compile` does that"
        kernel_set = replace(_select_kernel_set(job, "portable", selection.data), reason=reason)
    config = BlockConfig(job.metric, _compute_cache_budget(job, selection), job.resources.n_threads)
    if not job.is_iterative and not job.is_partitioned and job.k > 1:  # for k = 1, labels read no rows
        config = replace(config, may_defer_validation=True)
    if block_bytes is not None:
        config = replace(config, cache_budget_bytes=0, block_bytes=block_bytes)
        config.notes.add(f"blocks of {block_bytes // 2**20} MiB, because the GPU was short of memory")
    context = get_array_context(selection.data)
    if not job.is_partitioned:
        weights = None if job.weights is None else move_array(job.weights, context)
        make_block = kernel_set.sparse if is_sparse(selection.data) else kernel_set.dense
        return InMemorySource(make_block(selection.data, weights, config), kernel_set)
    budget = plan_budget(job)
    config.notes.add(f"streamed in blocks of up to {budget.block_rows:,} rows, {budget.description}")
    source_class = GpuStreamingSource if compat.is_cupy_namespace(context.xp) else StreamingSource
    partition = PartitionConfig(context, config, kernel_set, budget, job.checkpoint)
    return source_class(job.matrix.data, job.weights, partition)


def _open_dask_source(job: Job) -> "DaskSource":
    """The centers and the sample are on this host. Each worker selects its own backend and kernels."""
    from ..sources.dask_array import DaskSource

    resources = job.resources
    _, n, d = job.matrix.shape
    host_kernels = "auto" if resources.kernels == "cuda" else resources.kernels
    kernel_set = _select_kernel_set(job, host_kernels, np.zeros((1, 1, d)))
    config = BlockConfig(job.metric, threads=resources.n_threads)
    partition = PartitionConfig(HOST, config, kernel_set, plan_budget(job), job.checkpoint)
    make_block = partial(_make_worker_block, n, job.k, resources)
    return DaskSource(job.matrix.data, job.matrix.lazy, job.weights, partition, make_block, job.is_iterative)


def _make_dask_result(job: Job, source: "DaskSource", value: Value) -> JobResult[Value]:
    host_kernels = source.kernel_set
    backend, kernels = source.get_backend_and_kernels() if job.is_iterative else ("numpy", host_kernels.name)
    note = f"Dask, in {job.matrix.data.numblocks[0]:,} chunks: {backend} backend and {kernels} kernels"
    return JobResult(value, backend, kernels, (note, f"the sample on this host, with {host_kernels.reason}"))


def _make_worker_block(
    n: int,
    k: int,
    resources: Resources,
    values: Array,
    weights: Array | None,
    config: BlockConfig,
    first_row: int,
) -> WorkerBlock:
    selection = select_backend(as_matrix(values).data, k, resources)
    kernel_set = select_kernel_set(resources.kernels, selection.data, k, n)
    weights = None if weights is None else move_array(weights, get_array_context(selection.data))
    block = kernel_set.dense(selection.data, weights, config, first_row)
    return WorkerBlock(block, selection.backend, kernel_set.name)


def _limit_blas_threads(job: Job, kernel_set: KernelSet) -> AbstractContextManager[None]:
    if kernel_set.name == "cpu":  # idle BLAS threads spin, and would take cores from the compiled kernels
        return limit_blas_threads(1)
    _, n, d = job.matrix.shape
    return limit_blas_threads(choose_blas_thread_count(n * job.k * d, job.resources.n_threads))


def _select_kernel_set(job: Job, requested: str, data: Array) -> KernelSet:
    total_rows = job.matrix.shape[1] if job.is_partitioned else None
    kernel_set = select_kernel_set(requested, data, job.k, total_rows)
    if kernel_set.degraded:
        warn_caller(f"Running on the {kernel_set.reason}", FallbackWarning)
    return kernel_set


def _compute_cache_budget(job: Job, selection: BackendSelection) -> int:
    budget = compute_cache_budget(selection.data, job.matrix.copied) if job.is_iterative else 0
    limit = job.resources.memory_bytes
    if limit is None and budget > _ASSUMED_FREE_BYTES.get(selection.backend, budget):
        free_bytes = get_free_memory() if selection.backend == "numpy" else gpu.get_free_bytes()
        limit = max(free_bytes // 2, 1)
    return min(budget, limit or budget)


def _load_into_memory(job: Job) -> InputData:
    """The rows as one array, for a metric whose centers cannot be merged across blocks."""
    cause = f"{format_option('metric', job.metric.name)} needs exact medians, which cannot be merged"
    if job.matrix.lazy is not None:
        raise ValueError(f"{cause} across Dask chunks. Fit on a sample in memory, then predict.")
    required_bytes = FIT_COPIES * job.matrix.data.nbytes
    available_bytes = job.resources.memory_bytes or get_free_memory()
    if required_bytes > available_bytes:
        raise ValueError(
            f"{cause} across blocks, and the whole fit needs {format_bytes(required_bytes)} where it has "
            f"{format_bytes(available_bytes)}. Fit on a sample, then predict."
        )
    return as_matrix(job.matrix.data)
