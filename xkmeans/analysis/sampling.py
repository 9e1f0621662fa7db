"""Deterministic row samples of bounded size."""

from typing import NamedTuple

import numpy as np

from ..utils.sampling import draw_row_indices

# An uncommon seed: data generated from the same random stream would correlate with the samples.
_SEED = 0x5D1C_83A7
_MAX_SAMPLE_VALUES = 4_000_000  # 32 MB of float64
_MIN_SAMPLE_ROWS = 2000


class RowSample(NamedTuple):
    """Ascending row indices, and weights under which sums over the sample estimate sums over all rows."""

    indices: np.ndarray
    weights: np.ndarray | None


def create_generator() -> np.random.Generator:
    return np.random.default_rng(_SEED)


def limit_sample_rows(max_rows: int, feature_count: int) -> int:
    """Return `max_rows`, or fewer if the rows are so wide that the sample would take too much memory."""
    return min(max_rows, max(_MIN_SAMPLE_ROWS, _MAX_SAMPLE_VALUES // feature_count))


def sample_indices(row_count: int, max_rows: int) -> np.ndarray:
    """Return at most `max_rows` ascending indices, drawn uniformly with a fixed seed."""
    return draw_row_indices(row_count, max_rows, _SEED)


def sample_weighted_rows(row_count: int, max_rows: int, weights: np.ndarray | None) -> RowSample:
    """Sample by priority sampling, which keeps every high-weight row and no zero-weight row."""
    if weights is None:
        return RowSample(sample_indices(row_count, max_rows), None)
    if np.count_nonzero(weights) <= max_rows:
        indices = np.flatnonzero(weights)
        return RowSample(indices, weights[indices])
    priorities = weights / (1 - create_generator().random(row_count))
    order = np.argpartition(-priorities, max_rows)
    indices = np.sort(order[:max_rows])
    threshold = priorities[order[max_rows]]
    return RowSample(indices, np.maximum(weights[indices], threshold))


def sample_stratified_rows(
    labels: np.ndarray, max_rows: int, min_cluster_rows: int, weights: np.ndarray | None
) -> RowSample:
    """Sample about `max_rows` rows, oversampling each small cluster to about `min_cluster_rows` rows."""
    if len(labels) <= max_rows:
        return sample_weighted_rows(len(labels), max_rows, weights)
    cluster_weights = np.bincount(labels, weights)
    expected_counts = max_rows * cluster_weights / cluster_weights.sum()
    factors = np.ones(len(cluster_weights))
    is_small = (expected_counts > 0) & (expected_counts < min_cluster_rows)
    factors[is_small] = min_cluster_rows / expected_counts[is_small]
    row_factors = factors[labels]
    scaled_weights = row_factors if weights is None else row_factors * weights
    indices, sampled_weights = sample_weighted_rows(len(labels), max_rows, scaled_weights)
    return RowSample(indices, sampled_weights / row_factors[indices])


def resample_by_weight(row_count: int, weights: np.ndarray | None) -> np.ndarray:
    """Return row indices that repeat in proportion to `weights`, as many as Kish's effective sample size."""
    if weights is None:
        return np.arange(row_count)
    sample_size = round(weights.sum() ** 2 / (weights @ weights))
    return np.searchsorted(np.cumsum(weights) / weights.sum(), (np.arange(sample_size) + 0.5) / sample_size)


def is_frequency_weights(weights: np.ndarray) -> bool:
    """Return whether all weights are integers, in which case the scores treat them as row counts."""
    return bool((weights == np.round(weights)).all())
