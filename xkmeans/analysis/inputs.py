"""Convert the arguments of the analysis and plot functions to a Clustering, a matrix, labels and weights."""

from dataclasses import replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from ..api.fit import Fit
from ..api.model_input import match_rows
from ..api.result import Clustering, replace_centers
from ..arrays import Array, get_array_context, is_sparse, to_host
from ..metrics import compute_inverse_norms
from ..runtime.backends import copy_to_host
from ..runtime.executor import execute_job
from ..runtime.validation import as_matrix, as_weights, is_prepared

Assignment = tuple[np.ndarray, np.ndarray]  # the label of each row, and its distance to that center


class FittedEstimator(Protocol):
    """The attributes of a fitted `KMeans`. Importing the class would import scikit-learn."""

    result_: Clustering
    cluster_centers_: Array


Model = Clustering | FittedEstimator


def get_clustering(model: Model) -> Clustering:
    """Return `model` itself, or the result of a fitted `KMeans` with its current `cluster_centers_`."""
    if isinstance(model, Clustering):
        return model
    if not hasattr(model, "result_"):
        raise TypeError(
            "model must be a Clustering or a fitted xkmeans.KMeans; "
            f"got a {type(model).__name__} with no result_ attribute."
        )
    return replace_centers(model.result_, model.cluster_centers_)


def preprocess_data(data: object, model: Clustering) -> object:
    """Match `data` to the model's columns and apply its preprocessor, unless that was already done."""
    is_unnamed = model.preparation is None and model.feature_names is None
    if is_unnamed or (is_prepared(data) and data.preparation == model.preparation):
        return data
    return match_rows(data, model)


def get_feature_matrix(data: object, model: Clustering | None = None) -> Array:
    """Return the rows (n, d) of `data` in the feature space of the model's centers."""
    if model is not None:
        data = preprocess_data(data, model)
    matrix = as_matrix(data.matrix if is_prepared(data) else data)
    if matrix.batched:
        raise ValueError(f"The data must be one 2-D matrix; got a batch of shape {matrix.shape}.")
    return matrix.data if is_sparse(matrix.data) else matrix.data[0, ...]


def get_row_weights(data: object, matrix: Array, sample_weight: ArrayLike | None) -> np.ndarray | None:
    """Return the validated weights (n,): `sample_weight`, or else those of the table's weight column."""
    if sample_weight is None and is_prepared(data):
        sample_weight = getattr(data, "weights", None)
    weights = as_weights(sample_weight, as_matrix(matrix))
    return None if weights is None else weights[0]


def prepare_inputs(
    data: object, model: Model, sample_weight: ArrayLike | None = None
) -> tuple[object, Clustering, Array, np.ndarray | None]:
    """Return the preprocessed data, the model as a `Clustering`, the feature matrix and the row weights."""
    model = get_clustering(model)
    data = preprocess_data(data, model)
    matrix = get_feature_matrix(data)
    return data, model, matrix, get_row_weights(data, matrix, sample_weight)


def fit_without_warning(
    rows: Array, k: int, weights: np.ndarray | None, options: dict[str, Any]
) -> Clustering:
    """Run `kmeans` without the warning that `k` exceeds the number of distinct rows."""
    with Fit(rows, k, weights, options) as fit:
        return fit.build_model(execute_job(fit.job, fit.solve))


def compute_assignment(matrix: Array, model: Clustering) -> Assignment:
    labels, distances = replace(model, preparation=None).find_assignment(matrix)
    return to_host(labels), to_host(distances)


def compute_distances(rows: Array, centers: Array, model: Clustering) -> np.ndarray:
    """Return the distances from preprocessed `rows` to any `centers`, by the model's metric and backend."""
    return to_host(replace(model, preparation=None, centers=centers).transform(rows))


def select_clustered_rows(assignment: Assignment) -> Assignment:
    """Return a result of `model.nearest` on the host, without the unusable rows, whose label is −1."""
    labels, distances = map(to_host, assignment)
    has_cluster = labels >= 0
    return (labels, distances) if has_cluster.all() else (labels[has_cluster], distances[has_cluster])


def select_rows(matrix: Array, indices: np.ndarray) -> Array:
    """Return the rows at `indices`, in the array library and on the device of `matrix`."""
    if isinstance(matrix, np.ndarray) or is_sparse(matrix):
        return matrix[indices]
    context = get_array_context(matrix)
    return context.xp.take(matrix, context.asarray(indices, context.index_dtype), axis=0)


def prepare_host_points(rows: Array, metric: str) -> Array:
    """Return a float64 host copy of `rows`, CSR if they are, and normalized if `metric` is cosine."""
    points = copy_to_host(rows).astype(np.float64)
    if metric != "cosine":
        return points
    if is_sparse(points):
        squared_norms = np.asarray(points.multiply(points).sum(axis=1)).reshape(-1, 1)
        return points.multiply(compute_inverse_norms(np, squared_norms)).tocsr()
    return points * compute_inverse_norms(np, np.vecdot(points, points))[:, None]
