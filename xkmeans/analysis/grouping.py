"""Selecting indices: those of each cluster, and those of the largest values."""

import numpy as np


def split_by_label(labels: np.ndarray, k: int) -> list[np.ndarray]:
    """Return the ascending row indices of each of the `k` clusters."""
    order = np.argsort(labels.astype(np.min_scalar_type(k)), kind="stable")  # 16 bits get a radix sort
    return np.split(order, np.cumsum(np.bincount(labels, minlength=k))[:-1])


def select_largest(values: np.ndarray, count: int) -> np.ndarray:
    """Return the ascending indices of the `count` largest `values`. Ties go to the lower index."""
    return np.sort(np.argsort(-values, kind="stable")[:count])
