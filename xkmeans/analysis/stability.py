"""Bootstrap stability: the mean Jaccard index of each cluster with its best match in a refit."""

import warnings
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from ..api.fit import kmeans
from ..api.result import Clustering
from ..arrays import Array, is_sparse, to_host
from ..errors import FewDistinctRowsWarning
from .inputs import (
    Model,
    get_clustering,
    get_feature_matrix,
    get_labels,
    get_row_weights,
    prepare_host_points,
    preprocess_data,
    select_rows,
)
from .sampling import create_generator, sample_stratified_rows

MAX_STABILITY_K = 100  # the largest k for which a report computes the stability
STABLE_THRESHOLD = 0.85  # at or above: the cluster recurs almost unchanged
UNSTABLE_THRESHOLD = 0.7  # below: partitions of Gaussian noise score as high

_MIN_SAMPLE_ROWS = 1000
# A center in more dimensions needs more rows. On 384-dimensional embeddings, 30 rows for each cluster
# understated the mean stability by 0.23, and 120 rows by 0.05.
_SAMPLE_ROWS_PER_CLUSTER_RANGE = (30, 120)
_DIMENSIONS_PER_SAMPLE_ROW = 3
MAX_SAMPLE_ROWS = 6000
_MIN_CLUSTER_ROWS = 15  # so that a resample practically never omits a small cluster of large data
_MAX_RESAMPLES = 96  # gives a standard error of about 0.02 for an unstable cluster
_MAX_RESAMPLED_ROWS = 24_000  # over all resamples; a larger sample varies less, and needs fewer
_MIN_RESAMPLES = 8
_MAX_DISTANCE_TERMS = 2**28  # resamples × rows × k × d in one iteration; bounds the time on wide data
_MAX_BATCH_VALUES = 2**20  # 8 MB of float64; a larger batch is fitted one resample at a time
_MAX_ITER = 30  # later iterations move too few rows to change the Jaccard index
_TOLERANCE = 1e-3


def compute_stability(data: object, model: Model, *, sample_weight: ArrayLike | None = None) -> list[float]:
    """Return each cluster's stability, from 0 to 1.

    A bounded sample of `data` is resampled with replacement and clustered again. The stability is the
    mean over the resamples of the largest Jaccard index between the cluster and a refitted cluster. An
    empty cluster scores 0. The result is deterministic.
    """
    model = get_clustering(model)
    data = preprocess_data(data, model)
    matrix = get_feature_matrix(data)
    weights = get_row_weights(data, matrix, sample_weight)
    labels = get_labels(matrix, model)
    k = model.centers.shape[0]
    sample_size = _choose_sample_size(k, matrix.shape[1])
    sample = sample_stratified_rows(labels, sample_size, _MIN_CLUSTER_ROWS, weights)
    points = prepare_host_points(select_rows(matrix, sample.indices), model.metric)
    if to_host(model.centers).dtype == np.float32:  # float64 would need kernels that the fit did not compile
        points = points.astype(np.float32)
    labels = labels[sample.indices]
    row_weights = np.ones(len(labels)) if sample.weights is None else sample.weights
    if model.metric == "cosine":  # a zero row cannot be normalized, so it cannot be a seed
        is_nonzero = np.ravel(abs(points).sum(axis=1)) > 0
        points = points[is_nonzero]
        labels = labels[is_nonzero]
        row_weights = row_weights[is_nonzero]
    row_count = len(labels)
    if row_count < k:
        raise ValueError(f"Stability requires at least k={k} rows of positive weight; got {row_count}.")
    if k == 1:
        return [1.0]

    if model.has_size_limits:
        return _compute_limited_stability(points, labels, model, matrix.shape[0])

    resample_count = _choose_resample_count(points, k)
    rng = create_generator()
    # A resample is represented by the number of times that each row was drawn.
    draw_counts = rng.multinomial(row_count, np.full(row_count, 1 / row_count), resample_count)
    seed_indices = _draw_one_row_per_cluster(rng, labels, k, resample_count)
    refitted_labelings = _refit_resamples(points, draw_counts * row_weights, seed_indices, model)
    jaccard_indices = [
        _compute_best_jaccard(labels, refitted_labels, row_weights, k)
        for refitted_labels in refitted_labelings
    ]
    return np.mean(jaccard_indices, axis=0).tolist()


def _choose_sample_size(k: int, dimension: int) -> int:
    min_cluster_rows, max_cluster_rows = _SAMPLE_ROWS_PER_CLUSTER_RANGE
    cluster_rows = min(dimension // _DIMENSIONS_PER_SAMPLE_ROW, max_cluster_rows, MAX_SAMPLE_ROWS // k)
    return max(_MIN_SAMPLE_ROWS, k * max(min_cluster_rows, cluster_rows))


def _compute_limited_stability(
    points: Array, labels: np.ndarray, model: Clustering, row_count: int
) -> list[float]:
    """Size limits count rows, not weights, so each resample repeats its rows and is compared on those."""
    k = model.centers.shape[0]
    if model.weights is not None:  # the `row_count` rows of the data may be a sample of the fitted ones
        row_count = int(to_host(model.weights).sum())
    rng = create_generator()
    model = _scale_size_limits(model, len(labels) / row_count, len(labels))
    jaccard_indices = []
    for seed_indices in _draw_one_row_per_cluster(rng, labels, k, _MIN_RESAMPLES):
        rows = rng.integers(len(labels), size=len(labels))
        refitted_labels = _refit_labels(points[rows], None, points[seed_indices], model)
        jaccard_indices.append(_compute_best_jaccard(labels[rows], refitted_labels, np.ones(len(rows)), k))
    return np.mean(jaccard_indices, axis=0).tolist()


def _scale_size_limits(model: Clustering, ratio: float, max_size: int) -> Clustering:
    """Return `model` with its limits multiplied by `ratio`, rounded so that they stay feasible."""
    size_min = np.floor(np.multiply(0 if model.size_min is None else model.size_min, ratio))
    size_max = max_size if model.size_max is None else np.ceil(np.multiply(model.size_max, ratio))
    return replace(model, size_min=size_min.astype(int).tolist(), size_max=np.asarray(size_max, int).tolist())


def _choose_resample_count(points: Array, k: int) -> int:
    stored_values = points.nnz if is_sparse(points) else points.size
    max_count = min(_MAX_RESAMPLED_ROWS // points.shape[0], _MAX_DISTANCE_TERMS // (stored_values * k))
    return int(np.clip(max_count, _MIN_RESAMPLES, _MAX_RESAMPLES))


def _draw_one_row_per_cluster(
    rng: np.random.Generator, labels: np.ndarray, k: int, resample_count: int
) -> np.ndarray:
    """Return row indices (resample_count, k). An empty cluster gets a row of another cluster."""
    sizes = np.bincount(labels, minlength=k)
    offsets = np.cumsum(sizes) - sizes
    positions = offsets + rng.integers(np.maximum(sizes, 1), size=(resample_count, k))
    return np.argsort(labels, kind="stable")[positions % len(labels)]


def _refit_resamples(
    points: Array, resample_weights: np.ndarray, seed_indices: np.ndarray, model: Clustering
) -> np.ndarray:
    """Return the labels (resamples, m) of all `points` under a fit to each resample."""
    resample_count = len(resample_weights)
    if not is_sparse(points) and resample_count * points.size <= _MAX_BATCH_VALUES:
        batch = np.broadcast_to(points, (resample_count, *points.shape))
        return _refit_labels(batch, resample_weights, points[seed_indices], model)
    labelings = [
        _refit_labels(points, weights, points[indices], model)
        for weights, indices in zip(resample_weights, seed_indices, strict=True)
    ]
    return np.stack(labelings)


def _refit_labels(points: Array, weights: np.ndarray | None, seeds: Array, model: Clustering) -> np.ndarray:
    """Return the labels of a k-means++ fit, unless a fit from `seeds` has a significantly lower inertia.

    k-means++ alone would report its own local minima as instability, which one seed in each cluster
    avoids. Starting from the model's centers instead would overstate the stability of small data.
    """
    k = model.centers.shape[0]
    options = {
        "sample_weight": weights,
        "metric": model.metric,
        "algorithm": "lloyd",
        "n_init": 1,
        "size_min": model.size_min,
        "size_max": model.size_max,
        "max_iter": _MAX_ITER,
        "tol": _TOLERANCE,
        "random_state": 0,
        "backend": "numpy",
        # The resamples must not trigger a compilation that the fit itself did not need.
        "kernels": "portable" if model.kernels == "portable" else "auto",
        "n_threads": model.resources.n_threads,
    }
    with warnings.catch_warnings(action="ignore", category=FewDistinctRowsWarning):
        seeded_fit = kmeans(points, k, init=seeds, **options)
        independent_fit = kmeans(points, k, init="k-means++", **options)
    # The relative standard error of a sum of squared Gaussian values.
    margin = np.sqrt(2 / (points.shape[-2] * points.shape[-1]))
    uses_independent_fit = np.asarray(independent_fit.inertia < (1 + margin) * seeded_fit.inertia)
    return np.where(uses_independent_fit[..., None], np.asarray(independent_fit.labels), seeded_fit.labels)


def _compute_best_jaccard(
    labels: np.ndarray, refitted_labels: np.ndarray, weights: np.ndarray, k: int
) -> np.ndarray:
    """Return, for each cluster of `labels`, its largest Jaccard index with a cluster of `refitted_labels`."""
    cells = labels.astype(np.int64) * k + refitted_labels
    occupied_cells, inverse = np.unique(cells, return_inverse=True)
    clusters, refitted_clusters = np.divmod(occupied_cells, k)
    intersections = np.bincount(inverse, weights)
    unions = np.bincount(labels, weights)[clusters] + np.bincount(refitted_labels, weights)[refitted_clusters]
    unions -= intersections
    best_indices = np.zeros(k)
    np.maximum.at(best_indices, clusters, intersections / unions)
    return np.minimum(best_indices, 1)
