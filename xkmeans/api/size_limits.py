"""Size limits: checking them before any work is done, and recognizing the rows that they were kept on."""

import math
from typing import TYPE_CHECKING

from ..arrays import move_array, to_host
from ..core.size_limits.limits import SizeLimits, make_size_limits
from ..core.size_limits.passes import bind_labels
from ..kernels.reductions import INERTIA
from ..kernels.row_operations import RowOperation
from ..runtime.executor import execute_job
from ..runtime.job import Job, plan_budget
from ..runtime.options import Options, convert_limit
from ..utils.text import format_bytes

if TYPE_CHECKING:
    from .result import Clustering

_SAME_INERTIA_TOLERANCE = 1e-5  # covers a device without float64
_BYTES_PER_ROW = 250  # the peak on the host: each row's candidates, and the solver's arcs


def validate_size_limits(job: Job, options: Options) -> SizeLimits | None:
    if options.size_min is None and options.size_max is None:
        return None
    row_count = job.matrix.shape[1]
    if job.k > row_count:
        return None  # the fit reports this, as it does without limits
    if not job.metric.additive:
        raise ValueError(f"Size limits need metric='euclidean' or 'cosine'; got {job.metric.name!r}.")
    if job.weights is not None and (job.weights != 1).any():
        raise ValueError("Size limits count rows, so they cannot be combined with sample_weight (--weight).")
    if not options.compute_labels:
        raise ValueError("Size limits apply to the labels, which compute_labels=False (--no-labels) skips.")
    if options.start is not None:
        raise ValueError("Size limits cannot be combined with start, nor with choose_k, which uses it.")
    limits = make_size_limits(
        convert_limit(options.size_min), convert_limit(options.size_max), row_count, job.k
    )
    if job.is_partitioned:
        budget = plan_budget(job)
        if (required_bytes := _BYTES_PER_ROW * row_count) > budget.available_bytes // 2:
            shortfall = format_bytes(2 * required_bytes - budget.available_bytes)
            raise ValueError(
                f"Size limits on {row_count:,} rows keep {format_bytes(required_bytes)} in memory, and "
                f"as much again for the blocks. They need {shortfall} more to run {budget.description}. "
                "Raise --memory (memory_limit in Python)."
            )
    return limits


def bind_fitted_labels(model: "Clustering", job: Job, operations: list[RowOperation]) -> list[RowOperation]:
    """`operations` under the model's own labels, if it has size limits and `job` has the rows of its fit."""
    if not model.has_size_limits or model.labels is None or model.centers.ndim != 2:
        return operations
    labels = to_host(model.labels)
    labels = labels[None, labels >= 0]
    if labels.shape != tuple(job.matrix.shape[:2]):
        return operations
    (inertia,) = bind_labels([INERTIA], labels)
    result = execute_job(
        job, lambda source: source.reduce_rows(inertia, move_array(model.centers, source.context)[None, ...])
    )
    is_same = math.isclose(to_host(result.value).item(), model.inertia, rel_tol=_SAME_INERTIA_TOLERANCE)
    return bind_labels(operations, labels) if is_same else operations
