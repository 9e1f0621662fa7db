"""Clusters of outliers: a few rows that lie far from every segment."""

import numpy as np

from ..api.result import Clustering
from .inputs import compute_distances, select_rows
from .sampling import is_frequency_weights

MIN_SEGMENT_ROWS = 5
_MAX_OUTLIER_SHARE = 0.1  # if more of the rows are in small clusters, small clusters are the norm
_MIN_OUTLIER_DISTANCE_RATIO = 4  # to the nearest segment's center, over a row's mean distance to its own


def count_cluster_rows(labels: np.ndarray, weights: np.ndarray | None, k: int) -> np.ndarray:
    """Return the row count of each cluster. An integer weight counts as that many rows."""
    if weights is not None and not is_frequency_weights(weights):
        weights = weights > 0
    return np.bincount(labels, weights, k)


def find_outlier_clusters(model: Clustering, sizes: np.ndarray, mean_distance: float) -> np.ndarray:
    """Return the far clusters of fewer than five rows. `mean_distance` is that of a row to its center."""
    is_segment = sizes >= MIN_SEGMENT_ROWS
    candidates = np.flatnonzero(~is_segment & (sizes > 0))
    if not 0 < sizes[candidates].sum() <= _MAX_OUTLIER_SHARE * sizes.sum():
        return candidates[:0]
    segment_centers = select_rows(model.centers, np.flatnonzero(is_segment))
    distances = compute_distances(select_rows(model.centers, candidates), segment_centers, model)
    return candidates[distances.min(axis=1) > _MIN_OUTLIER_DISTANCE_RATIO * mean_distance]
