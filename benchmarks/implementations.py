"""Each library's implementation of each benchmarked task.

A `prepare_*` function does the untimed setup and returns the callable to time. That callable takes a
seed, and returns the centers if the task has any.
"""

from dataclasses import replace

import numpy as np

ITERATIONS = 20
WARM_ITERATIONS = 2
_SETUP_ROWS = 5000  # for the temporary fit that initializes an estimator's attributes
_SAMPLE_ROWS_PER_CENTER = 16


def select_initial_centers(X, k):
    indices = np.random.default_rng(0).choice(X.shape[-2], k, replace=False)
    rows = X[..., indices, :]
    return rows.toarray() if hasattr(rows, "toarray") else rows


def _generate_weights(X, weighted):
    return np.random.default_rng(0).random(X.shape[0]).astype(X.dtype) if weighted else None


def prepare_xkmeans_lloyd(X, k, weighted=False, **options):
    from xkmeans import KMeans, kmeans

    defaults = {"init": select_initial_centers(X, k), "max_iter": ITERATIONS, "tol": 0, "backend": "numpy"}
    options = defaults | options
    if X.ndim == 3:
        return lambda seed: kmeans(X, k, **options).centers
    weights = _generate_weights(X, weighted)
    return lambda seed: KMeans(k, **options).fit(X, sample_weight=weights).cluster_centers_


def prepare_sklearn_lloyd(X, k, weighted=False):
    from sklearn.cluster import KMeans

    initial_centers = select_initial_centers(X, k)
    weights = _generate_weights(X, weighted)

    def fit_centers(rows, init):
        model = KMeans(k, init=init, n_init=1, max_iter=ITERATIONS, tol=0)
        return model.fit(rows, sample_weight=weights).cluster_centers_

    if X.ndim == 3:
        return lambda seed: np.array(list(map(fit_centers, X, initial_centers)))
    return lambda seed: fit_centers(X, initial_centers)


def prepare_faiss_lloyd(X, k):
    import faiss

    initial_centers = select_initial_centers(X, k)

    def fit_centers(seed):
        # The large max_points_per_centroid turns off subsampling.
        model = faiss.Kmeans(X.shape[1], k, niter=ITERATIONS, max_points_per_centroid=2**30 // k, seed=seed)
        model.train(X, init_centroids=initial_centers)
        return model.centroids

    return fit_centers


def prepare_superkmeans_lloyd(X, k):
    from superkmeans import SuperKMeans

    full_pass_options = {"hierarchical": False, "sampling_fraction": 1.0, "early_termination": False}
    return lambda seed: SuperKMeans(k, X.shape[1], iters=ITERATIONS, seed=seed, **full_pass_options).train(X)


def prepare_xkmeans_default(X, k, **options):
    from xkmeans import KMeans, kmeans

    if X.ndim == 3:
        return lambda seed: kmeans(X, k, random_state=seed, backend="numpy", **options).centers
    return lambda seed: KMeans(k, random_state=seed, backend="numpy", **options).fit(X).cluster_centers_


def prepare_xkmeans_loop(X, k):
    """A default fit of each problem of a batch."""
    from xkmeans import kmeans

    return lambda seed: np.stack([kmeans(rows, k, random_state=seed).centers for rows in X])


def prepare_sklearn_default(X, k, **options):
    from sklearn.cluster import KMeans

    return lambda seed: KMeans(k, random_state=seed, **options).fit(X).cluster_centers_


def prepare_emeans_default(X, k):
    from faiss.contrib.e_means import NumpyEmeans

    return lambda seed: NumpyEmeans(X.shape[1], k, seed=seed).train(X)[0]


def prepare_rabitqlib_default(X, k):
    from rabitqlib import QGEMeans

    def fit_centers(seed):
        model = QGEMeans(X.shape[1], k, seed=seed, final_assignment="exact")
        model.train(X)
        return model.centroids

    return fit_centers


def prepare_superkmeans_default(X, k):
    from superkmeans import SuperKMeans

    def fit_centers(seed):
        model = SuperKMeans(k, X.shape[1], hierarchical=True, seed=seed)
        centers = model.train(X)
        model.assign(X, centers)
        return centers

    return fit_centers


def prepare_bkmeans_default(X, k):
    from bkmeans import BKMeans

    return lambda seed: BKMeans(n_clusters=k, random_state=seed).fit(X).cluster_centers_


def prepare_xkmeans_warm_start(X, k):
    import torch

    from xkmeans import kmeans

    rows = torch.from_numpy(X)
    initial_centers = torch.from_numpy(select_initial_centers(X, k))
    return lambda seed: kmeans(rows, k, init=initial_centers, max_iter=WARM_ITERATIONS).centers.numpy()


def prepare_torch_warm_start(X, k):
    import torch

    rows = torch.from_numpy(X)
    initial_centers = torch.from_numpy(select_initial_centers(X, k))

    def fit_centers(seed):
        centers = initial_centers
        labels = torch.cdist(rows, centers).argmin(dim=1)
        for _ in range(WARM_ITERATIONS):
            sums = torch.zeros_like(centers).index_add_(0, labels, rows)
            centers = sums / torch.bincount(labels, minlength=k).clamp(min=1)[:, None]
            labels = torch.cdist(rows, centers).argmin(dim=1)
        return centers.numpy()

    return fit_centers


def prepare_xkmeans_partial_fit(X, k):
    from xkmeans import KMeans

    return _discard_result(KMeans(k, random_state=0).partial_fit, X)


def prepare_sklearn_partial_fit(X, k):
    from sklearn.cluster import MiniBatchKMeans

    return _discard_result(MiniBatchKMeans(k, random_state=0).partial_fit, X)


def prepare_xkmeans_seeding(X, k):
    """The callback stops the fit after seeding. The time includes labeling, unlike scikit-learn's."""
    return prepare_xkmeans_default(X, k, init="k-means++", algorithm="lloyd", callback=lambda step: True)


def prepare_sklearn_seeding(X, k):
    from sklearn.cluster import kmeans_plusplus

    return lambda seed: kmeans_plusplus(X, k, random_state=seed)[0]


def prepare_xkmeans_inference(X, k, method="predict", row_count=None):
    from xkmeans import KMeans

    model = KMeans(k, init=X[:k], max_iter=1, backend="numpy").fit(X[:_SETUP_ROWS])
    model.cluster_centers_ = _compute_realistic_centers(X, k)
    model.result_ = replace(model.result_, centers=model.cluster_centers_)
    return _discard_result(getattr(model, method), X[:row_count])


def prepare_sklearn_inference(X, k, method="predict", row_count=None):
    from sklearn.cluster import KMeans

    model = KMeans(k, init=X[:k], n_init=1, max_iter=1).fit(X[:_SETUP_ROWS])
    model.cluster_centers_ = _compute_realistic_centers(X, k)
    return _discard_result(getattr(model, method), X[:row_count])


def prepare_faiss_inference(X, k, row_count=None):
    import faiss

    index = faiss.IndexFlatL2(X.shape[1])
    index.add(_compute_realistic_centers(X, k))
    return _discard_result(index.search, X[:row_count], 1)


def _discard_result(function, *arguments):
    def call_function(seed):
        function(*arguments)

    return call_function


def _compute_realistic_centers(X, k):
    """Return the same centers for every library: three Lloyd iterations of SciPy on a sample."""
    from scipy.cluster.vq import kmeans2

    stride = max(len(X) // (_SAMPLE_ROWS_PER_CENTER * k), 1)
    centers, _ = kmeans2(X[::stride], select_initial_centers(X, k), iter=3, minit="matrix")
    return centers
