"""Brute force in float64, and test data."""

import numpy as np

WATERMELONS = np.array(
    [
        [697, 774, 634, 608, 556, 403, 481, 437, 666, 243, 245, 343, 639, 657, 360],
        [593, 719, 359, 339, 282, 748, 714, 483, 478, 525, 751, 532, 473, 725, 446],
        [460, 376, 264, 318, 215, 237, 149, 211, 91, 267, 57, 99, 161, 198, 370],
        [42, 103, 188, 241, 257, 232, 346, 312, 437, 369, 489, 472, 376, 445, 459],
    ]
).reshape(2, 30).T / 1000  # fmt: skip

METRICS = ["euclidean", "cosine", "manhattan"]


def normalize_rows(points):
    norms = np.linalg.norm(points, axis=1, keepdims=True)
    return points / np.where(norms > 0, norms, 1)


def compute_costs(X, centers, metric="euclidean"):
    """What each row would add to the inertia in each cluster."""
    X = np.asarray(X, float)
    centers = np.asarray(centers, float)
    if metric == "manhattan":
        return np.stack([np.abs(X - center).sum(axis=1) for center in centers], axis=1)
    if metric == "cosine":
        return np.where(
            X.any(axis=1, keepdims=True), compute_costs(normalize_rows(X), normalize_rows(centers)) / 2, 1.0
        )
    return np.stack([((X - center) ** 2).sum(axis=1) for center in centers], axis=1)


def assert_exact(X, result, weights=None, has_float64=True):
    """No center is nearer than the labelled one, and the inertia is the true objective."""
    costs = compute_costs(X, result.centers, result.metric)
    assigned_costs = costs[np.arange(len(costs)), result.labels]
    relative_error = 1e-13 if has_float64 else 1e-5
    absolute_error = 0
    if result.metric == "cosine":
        absolute_error = relative_error**2 + relative_error * np.sqrt(assigned_costs)
    assert np.all(assigned_costs <= costs.min(axis=1) * (1 + relative_error) + absolute_error)
    weights = np.ones(len(costs)) if weights is None else weights
    tolerance = (100 * relative_error * assigned_costs + absolute_error) @ weights
    assert abs(result.inertia - assigned_costs @ weights) <= tolerance


def make_blobs(n, d, k, seed=0, spread=4.0, dtype=float):
    rng = np.random.default_rng(seed)
    return (rng.normal(size=(k, d))[rng.integers(k, size=n)] * spread + rng.normal(size=(n, d))).astype(dtype)
