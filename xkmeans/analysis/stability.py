"""Bootstrap stability: the mean Jaccard index of each cluster with its best match in a refit."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count, islice
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..api.result import Clustering
from ..arrays import Array, is_sparse, to_host
from ..utils.keywords import suggest_keywords
from .inputs import (
    Model,
    compute_assignment,
    fit_without_warning,
    prepare_host_points,
    prepare_inputs,
    select_rows,
)
from .outliers import MIN_SEGMENT_ROWS
from .sampling import RowSample, create_generator, sample_stratified_rows, sample_weighted_rows

MAX_STABILITY_K = 100  # the largest k for which a report computes the stability
STABLE_THRESHOLD = 0.85  # at or above: the cluster recurs almost unchanged
UNSTABLE_THRESHOLD = 0.7  # below: partitions of Gaussian noise score as high
# A sample is less stable than all the rows, so only a figure this high is within 0.1 of theirs.
MIN_SAMPLED_STABILITY = 0.9

_MIN_SAMPLE_ROWS = 3000
_SAMPLE_ROWS_PER_CLUSTER = 60
_MIN_CLUSTER_ROWS = 15  # so that a resample practically never omits a small cluster of large data
_MAX_STANDARD_ERROR = 0.04
_RESAMPLE_COUNT_RANGE = (12, 150)
_MAX_BATCHED_VALUES = 2**16
_MAX_DISTANCE_TERMS = 2**25  # resamples × stored values × k; bounds the time to a few seconds


@suggest_keywords
def compute_stability(data: object, model: Model, *, sample_weight: ArrayLike | None = None) -> list[float]:
    """Measure how well each cluster recurs when the rows are resampled and clustered again.

    Parameters
    ----------
    data : array, data frame, Table or TagSet
        The rows that `model` was fitted on.
    model : Clustering or KMeans
        The fitted model.
    sample_weight : array of shape (n,), default=None
        Row weights; None uses the table's weight column, if it has one.

    Returns
    -------
    list of float
        For each cluster, the mean over bootstrap resamples of its largest Jaccard index with a refitted
        cluster, from 0 to 1. An empty cluster scores 0. The value is NaN where a few seconds of refits
        cannot determine it to within 0.1. The result is deterministic.

    Examples
    --------
    >>> from xkmeans import analysis, kmeans
    >>> X = [[value + offset] for offset in (0, 100) for value in range(20)]
    >>> analysis.compute_stability(X, kmeans(X, 2, random_state=0))
    [1.0, 1.0]
    """
    data, model, matrix, weights = prepare_inputs(data, model, sample_weight)
    labels, _ = compute_assignment(matrix, model)
    k = model.centers.shape[0]
    row_count = len(labels) if weights is None else int(np.count_nonzero(weights))
    if row_count < k:
        raise ValueError(f"Stability requires at least k={k} rows of positive weight; got {row_count}.")
    if k == 1:
        return [1.0]

    stored_value_count = matrix.nnz if is_sparse(matrix) else matrix.shape[0] * matrix.shape[1]
    min_count, max_count = _RESAMPLE_COUNT_RANGE
    affordable_count = min(_MAX_DISTANCE_TERMS // (stored_value_count * k), max_count)
    sample_size = max(_MIN_SAMPLE_ROWS, _SAMPLE_ROWS_PER_CLUSTER * k)
    if row_count > sample_size:
        sample = sample_stratified_rows(labels, sample_size, _MIN_CLUSTER_ROWS, weights)
        stability = _estimate_stability(matrix, labels, sample, model, min_count)
        stability[(stability < MIN_SAMPLED_STABILITY) & (stability > 0)] = np.nan
        if not np.isnan(stability).any() or affordable_count < min_count or model.has_size_limits:
            return stability.tolist()
    all_rows = sample_weighted_rows(len(labels), len(labels), weights)
    return _estimate_stability(matrix, labels, all_rows, model, max(affordable_count, min_count)).tolist()


def _estimate_stability(
    matrix: Array, labels: np.ndarray, sample: RowSample, model: Clustering, max_resamples: int
) -> np.ndarray:
    """Add resamples of `sample` until each mean is precise. One that is still imprecise is NaN."""
    jaccard_indices = []
    # A resample often omits a cluster of outliers, whose mean would therefore need the most resamples.
    is_segment = np.bincount(labels, minlength=model.centers.shape[0]) >= MIN_SEGMENT_ROWS
    for resample_indices in islice(_generate_jaccard_indices(matrix, labels, sample, model), max_resamples):
        jaccard_indices.append(resample_indices)
        is_precise = np.std(jaccard_indices, axis=0) <= _MAX_STANDARD_ERROR * np.sqrt(len(jaccard_indices))
        if (
            len(jaccard_indices) >= _RESAMPLE_COUNT_RANGE[0]
            and is_precise[is_segment if is_segment.any() else ...].all()
        ):
            break
    return np.where(is_precise, np.mean(jaccard_indices, axis=0), np.nan)


def _generate_jaccard_indices(
    matrix: Array, labels: np.ndarray, sample: RowSample, model: Clustering
) -> Iterator[np.ndarray]:
    """Yield each cluster's best Jaccard index with a default fit to one resample after another."""
    k = model.centers.shape[0]
    points = prepare_host_points(select_rows(matrix, sample.indices), model.metric)
    if to_host(model.centers).dtype == np.float32:  # float64 would need kernels that the fit did not compile
        points = points.astype(np.float32)
    labels = labels[sample.indices]
    weights = np.ones(len(labels)) if sample.weights is None else sample.weights
    if model.metric == "cosine":  # a zero row has no direction, so its label is arbitrary
        is_nonzero = np.ravel(abs(points).sum(axis=1)) > 0
        points, labels, weights = points[is_nonzero], labels[is_nonzero], weights[is_nonzero]
    row_count = len(labels)
    options: dict[str, Any] = {
        "metric": model.metric,
        "backend": "numpy",
        # The resamples must not trigger a compilation that the fit itself did not need.
        "kernels": "portable" if model.kernels == "portable" else "auto",
        "n_threads": model.resources.n_threads,
    }
    rng = create_generator()
    # Small dense resamples are fitted as a batch, which shares the overhead of each iteration.
    is_batched = not is_sparse(points) and points.size <= _MAX_BATCHED_VALUES
    batch_shape = _RESAMPLE_COUNT_RANGE[:1] if is_batched else ()
    batch = np.broadcast_to(points, batch_shape + points.shape) if is_batched else points
    for seed in count():
        options["random_state"] = seed
        if model.has_size_limits:  # limits count rows, not weights, so the drawn rows are repeated
            rows = rng.integers(row_count, size=row_count)
            limits = _scale_size_limits(model, row_count, matrix.shape[0])
            refit = fit_without_warning(points[rows], k, None, options | limits)
            yield _compute_best_jaccard(labels[rows], refit.labels, np.ones(row_count), k)
        else:
            draw_counts = rng.multinomial(row_count, np.full(row_count, 1 / row_count), batch_shape)
            refit = fit_without_warning(batch, k, draw_counts * weights, options)
            for refitted_labels in np.atleast_2d(refit.labels):
                yield _compute_best_jaccard(labels, refitted_labels, weights, k)


def _scale_size_limits(model: Clustering, sample_size: int, row_count: int) -> dict[str, Any]:
    """Return the model's limits in proportion to `sample_size`, rounded so that they stay feasible."""
    # The `row_count` rows of the data may themselves be a sample of the fitted rows.
    ratio = sample_size / (row_count if model.weights is None else to_host(model.weights).sum())
    size_min = np.floor(np.multiply(0 if model.size_min is None else model.size_min, ratio))
    size_max = sample_size if model.size_max is None else np.ceil(np.multiply(model.size_max, ratio))
    return {"size_min": size_min.astype(int).tolist(), "size_max": np.asarray(size_max, int).tolist()}


def _compute_best_jaccard(
    labels: np.ndarray, refitted_labels: np.ndarray, weights: np.ndarray, k: int
) -> np.ndarray:
    """Return, for each cluster of `labels`, its largest Jaccard index with a cluster of `refitted_labels`."""
    cells, inverse = np.unique_inverse(labels.astype(np.int64) * k + refitted_labels)
    clusters, refitted_clusters = np.divmod(cells, k)
    intersections = np.bincount(inverse, weights)
    unions = np.bincount(labels, weights)[clusters] + np.bincount(refitted_labels, weights)[refitted_clusters]
    best_indices = np.zeros(k)
    np.maximum.at(best_indices, clusters, intersections / (unions - intersections))
    return np.minimum(best_indices, 1)
