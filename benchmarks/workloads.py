"""The benchmark data. A file NAME.npy or NAME.npz in the data directory overrides a generated workload."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import sparse

EXAMPLES_DIRECTORY = Path(__file__).parents[1] / "examples"
DATA_DIRECTORY = "benchmarks/data"


class MixtureSpec(NamedTuple):
    """The arguments of `make_mixture`, as the workload of a case."""

    n: int
    d: int
    cluster_count: int
    center_scale: float
    dtype: str


def extract_patches(side):
    """Return every `side` × `side` RGB patch of scikit-learn's two sample images."""
    from sklearn.datasets import load_sample_images

    windows = [sliding_window_view(image, (side, side, 3)) for image in load_sample_images().images]
    return np.vstack([window.reshape(-1, 3 * side**2) for window in windows])


def sample_rows(rows, row_count):
    return rows[np.random.default_rng(0).permutation(len(rows))[:row_count]].astype(np.float32)


def make_mixture(n, d, cluster_count, center_scale, dtype, seed=0, size_skew=0.0):
    """Return unit-variance Gaussian clusters, or uniform noise if `cluster_count` is 0.

    The centers have standard deviation `center_scale`, and the log of the cluster sizes `size_skew`.
    """
    rng = np.random.default_rng(seed)
    if cluster_count == 0:
        return rng.random((n, d), dtype)
    shares = np.exp(size_skew * rng.normal(size=cluster_count))
    rows = rng.standard_normal((n, d), dtype)
    centers = (rng.normal(size=(cluster_count, d)) * center_scale).astype(dtype)
    rows += centers[rng.choice(cluster_count, n, p=shares / shares.sum())]
    return rows


def make_grid(side, rows_per_cluster):
    centers = np.indices((side, side)).reshape(2, -1).T * 6.0
    noise = np.random.default_rng(0).normal(size=(side**2 * rows_per_cluster, 2))
    return centers.repeat(rows_per_cluster, axis=0) + noise


def make_tfidf_documents(n=40_000, vocabulary_size=30_000, document_length=60, topic_count=300):
    """Return TF-IDF rows of documents whose Zipf-distributed words are 40% specific to one topic."""
    from sklearn.feature_extraction.text import TfidfTransformer

    rng = np.random.default_rng(0)
    shape = (n, document_length)
    word_ranks = (vocabulary_size ** rng.random(shape)).astype(int) - 1
    topic_offsets = rng.integers(vocabulary_size, size=topic_count)[rng.integers(topic_count, size=(n, 1))]
    columns = (word_ranks + topic_offsets * (rng.random(shape) < 0.4)) % vocabulary_size
    rows = np.arange(n).repeat(document_length)
    counts = sparse.csr_matrix((np.ones(columns.size, np.float32), (rows, columns.ravel())))
    return TfidfTransformer().fit_transform(counts)


def load_sklearn_dataset(name):
    from sklearn import datasets

    return getattr(datasets, f"load_{name}")().data


def load_melons(row_count):
    import pandas as pd

    return pd.read_csv(EXAMPLES_DIRECTORY / "watermelon.csv").select_dtypes("float").to_numpy()[:row_count]


GENERATORS = {
    "pixels": lambda: extract_patches(1).astype(np.float32),
    "patch27": lambda: sample_rows(extract_patches(3), 500_000),
    "patch108": lambda: sample_rows(extract_patches(6), 200_000),
    "text": make_tfidf_documents,
    "iris": lambda: load_sklearn_dataset("iris"),
    "digits": lambda: load_sklearn_dataset("digits"),
    "melons30": lambda: load_melons(30),
    "melons17": lambda: load_melons(17),
    "grid": lambda: make_grid(10, 60),
    "large-grid": lambda: make_grid(10, 3000),
    "unbalanced": lambda: make_mixture(8000, 4, 25, 12, np.float64, size_skew=2),
    "large-unbalanced": lambda: make_mixture(300_000, 16, 60, 8, np.float32, size_skew=2.5),
    "many": lambda: make_mixture(200_000, 32, 3000, 1, np.float32),
    "codebooks": lambda: make_mixture(48 * 4000, 8, 40, 1.5, np.float32).reshape(48, 4000, 8),
    "small-problems": lambda: make_mixture(100 * 200, 4, 8, 2, np.float32).reshape(100, 200, 4),
    "large-problems": lambda: make_mixture(4 * 40_000, 8, 40, 1.5, np.float32).reshape(4, 40_000, 8),
    "batch": lambda: make_mixture(256 * 4096, 16, 64, 1, np.float32).reshape(256, 4096, 16),
}


def load_workload(workload, data_directory):
    """Return the data for a name, a path or a `MixtureSpec`, or None if its file does not exist."""
    if isinstance(workload, MixtureSpec):
        return make_mixture(*workload)
    for path in (
        Path(workload),
        Path(data_directory, f"{workload}.npy"),
        Path(data_directory, f"{workload}.npz"),
    ):
        if path.suffix and path.exists():
            return np.load(path) if path.suffix == ".npy" else sparse.load_npz(path)
    return GENERATORS[workload]() if workload in GENERATORS else None
