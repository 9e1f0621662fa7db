"""One column against ckmeans (exact) and flash1dkmeans (heuristic): python -m benchmarks.one_column"""

from functools import partial

import numpy as np

from .measurement import measure_in_subprocess

MAX_REPEATS = 5


def prepare_xkmeans(X, k, weights):
    from xkmeans import kmeans

    return lambda seed: kmeans(X[..., None], k, sample_weight=weights, random_state=seed).centers[..., 0]


def prepare_ckmeans(X, k, weights):
    from ckmeans import ckmeans

    return lambda seed: [[cluster.mean() for cluster in ckmeans(values, k)] for values in X]


def prepare_flash1dkmeans(X, k, weights):
    from flash1dkmeans import kmeans_1d

    items = list(zip(X, [None] * len(X) if weights is None else weights, strict=True))
    return lambda seed: [
        kmeans_1d(values, k, sample_weights=item_weights, random_state=seed)[0]
        for values, item_weights in items
    ]


def compute_objective(X, weights, centers):
    total = 0.0
    for index, item_centers in enumerate(np.sort(np.asarray(centers, float))):
        labels = np.searchsorted((item_centers[1:] + item_centers[:-1]) / 2, X[index])
        total += np.sum((X[index] - item_centers[labels]) ** 2 * (1 if weights is None else weights[index]))
    return total


def run_case(shape, k, is_weighted, peer_name, prepare_peer):
    rng = np.random.default_rng(0)
    X = rng.standard_t(8, shape)  # the tails of a network's weights
    weights = rng.lognormal(size=shape) if is_weighted else None
    ours, peer = (
        measure_in_subprocess(partial(prepare_call, weights=weights), X, k, MAX_REPEATS, measure_memory)
        for prepare_call, measure_memory in [(prepare_xkmeans, True), (prepare_peer, False)]
    )
    objective_ratio = compute_objective(X, weights, peer.centers[0]) / compute_objective(
        X, weights, ours.centers[0]
    )
    print(
        f"{shape[0]} × {shape[1]:,}, k={k}{', weighted' * is_weighted}: "
        f"xkmeans {ours.median_seconds:.3f} s and {ours.peak_bytes / X.size:.0f} bytes a row; "
        f"{peer_name} {peer.median_seconds:.3f} s, "
        f"{peer.median_seconds / ours.median_seconds:.2f}x, objective ratio {objective_ratio:.6f}",
        flush=True,
    )


if __name__ == "__main__":
    run_case((400, 3000), 16, False, "ckmeans", prepare_ckmeans)
    run_case((400, 3000), 16, True, "flash1dkmeans", prepare_flash1dkmeans)
    run_case((1, 1_000_000), 20, False, "ckmeans", prepare_ckmeans)
