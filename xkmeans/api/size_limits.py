"""Size limits: checking them before any work is done, and recognizing the rows of such a fit."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array, to_host
from ..kernels.assignment import Assignment
from ..kernels.reductions import INERTIA, ROW_DIGEST
from ..runtime.job import Job, plan_budget
from ..runtime.options import Options, convert_limit
from ..sources import DataSource
from ..transport.limits import SizeLimits, make_size_limits
from ..utils.keywords import format_option
from ..utils.text import format_bytes

if TYPE_CHECKING:
    from .result import Clustering

AssignRows = Callable[[DataSource, Array], Assignment]  # of the rows and the centers (b, k, d)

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
        raise ValueError(f"Size limits count rows, so they cannot take {format_option('sample_weight')}.")
    if not options.compute_labels:
        raise ValueError(f"Size limits need the labels that {format_option('compute_labels', False)} skips.")
    if options.start is not None:
        raise ValueError("Size limits cannot be combined with start, nor with choose_k, which uses it.")
    return _make_job_limits(job, options.size_min, options.size_max, least_size=1)


def _make_job_limits(
    job: Job, size_min: ArrayLike | None, size_max: ArrayLike | None, least_size: int
) -> SizeLimits:
    row_count = job.matrix.shape[1]
    limits = make_size_limits(convert_limit(size_min), convert_limit(size_max), row_count, job.k, least_size)
    if job.is_partitioned:
        budget = plan_budget(job)
        if (required_bytes := _BYTES_PER_ROW * row_count) > budget.available_bytes // 2:
            shortfall = format_bytes(2 * required_bytes - budget.available_bytes)
            raise ValueError(
                f"Size limits on {row_count:,} rows keep {format_bytes(required_bytes)} in memory, and "
                f"as much again for the blocks. They need {shortfall} more to run {budget.description}. "
                f"Raise {format_option('memory_limit')}."
            )
    return limits


def select_assignment(
    model: "Clustering", job: Job, size_min: ArrayLike | None = None, size_max: ArrayLike | None = None
) -> AssignRows:
    """The function that labels the job's rows: within the given limits, or else as the fit did."""
    if size_min is None and size_max is None:
        return partial(_recall_fitted_labels, model)
    return make_limited_assignment(job, size_min, size_max)


def make_limited_assignment(job: Job, size_min: ArrayLike | None, size_max: ArrayLike | None) -> AssignRows:
    from ..core.size_limits import assign_within_limits  # imports SciPy's sparse solvers

    return partial(assign_within_limits, limits=_make_job_limits(job, size_min, size_max, least_size=0))


def format_digests(digests: Array) -> tuple[str, ...]:
    """The result of `ROW_DIGEST` as text, for each batch item."""
    return tuple(digest.astype(">i4").tobytes().hex() for digest in to_host(digests))


def _recall_fitted_labels(model: "Clustering", source: DataSource, centers: Array) -> Assignment:
    """The model's own labels, if it has size limits and `source` has its rows; else the nearest."""
    nearest = Assignment(centers)
    if not model.has_size_limits or model.labels is None:
        return nearest
    labels = to_host(model.labels).astype(np.int32, copy=False)
    labels = labels[None, labels >= 0] if labels.ndim == 1 else labels
    if labels.shape != tuple(source.shape[:2]):
        return nearest
    fitted = Assignment(centers, labels)
    if model.row_digests is not None:
        is_same = format_digests(source.reduce_rows(ROW_DIGEST, nearest)) == model.row_digests
    else:  # an older model file: every row's cost at its stored label must add up to the stored inertia
        tolerance = source.context.eps**0.6
        is_same = np.allclose(to_host(source.reduce_rows(INERTIA, fitted)), model.inertia, tolerance, 0)
    return fitted if is_same else nearest
