"""How a refitted model differs from the model that it started from."""

from typing import Any

import numpy as np

from ..api.result import Clustering
from ..arrays import to_host
from ..io.distances import convert_distances
from .inputs import compute_assignment, get_feature_matrix
from .stability import UNSTABLE_THRESHOLD


def compare_refit(
    rows: object, model: Clustering, previous_model: Clustering, row_count: int
) -> dict[str, Any]:
    """Label `rows` under both models, and return JSON values. `rows` may be a sample of `row_count` rows.

    A cluster has changed its meaning if its rows under the two models overlap less than those of an unstable
    cluster, or if its center moved farther than its average row lies from it.
    """
    k = model.centers.shape[0]
    labels, distances = compute_assignment(get_feature_matrix(rows, model), model)
    previous_labels, _ = compute_assignment(get_feature_matrix(rows, previous_model), previous_model)
    is_kept = labels == previous_labels
    sizes = np.bincount(labels, minlength=k)
    intersections = np.bincount(labels[is_kept], minlength=k)
    unions = sizes + np.bincount(previous_labels, minlength=k) - intersections
    overlaps = intersections / np.maximum(unions, 1)
    spreads = np.bincount(labels, distances, k) / np.maximum(sizes, 1)
    shifts = _compute_shifts(to_host(previous_model.centers), to_host(model.centers), model.metric)
    is_changed = (overlaps < UNSTABLE_THRESHOLD) | ((shifts > spreads) & (spreads > 0))
    return {
        "relabeled_rows": round(row_count * float(np.mean(~is_kept))),
        "overlaps": overlaps.tolist(),
        "shifts": convert_distances(shifts, model).tolist(),
        "changed_clusters": np.flatnonzero(is_changed).tolist(),
    }


def _compute_shifts(previous_centers: np.ndarray, centers: np.ndarray, metric: str) -> np.ndarray:
    """Return the distance that each center moved, under `metric`."""
    shifts = np.linalg.norm(centers - previous_centers, ord=1 if metric == "manhattan" else 2, axis=1)
    return shifts**2 / 2 if metric == "cosine" else shifts  # 1 − cos, for centers of unit length
