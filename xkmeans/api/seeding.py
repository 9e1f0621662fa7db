"""Seeding in scikit-learn's forms: `kmeans_plusplus`, and a function as `init`."""

from collections.abc import Sized

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array, to_host
from ..core.seeding import get_default_trial_count, init_kmeans_plusplus
from ..kernels.cache import CachedBlock
from ..kernels.row_operations import ASSIGNED_DISTANCES, LABELS
from ..metrics import METRICS
from ..runtime.executor import execute_job
from ..runtime.job import Job
from ..runtime.options import InitFunction, Options, Resources, Seed, check_positive_integer
from ..runtime.validation import as_matrix, as_weights
from ..sources import DataSource


def kmeans_plusplus(
    X: object,
    n_clusters: int,
    *,
    sample_weight: ArrayLike | None = None,
    x_squared_norms: Sized | None = None,
    random_state: Seed = None,
    n_local_trials: int | None = None,
) -> tuple[Array, np.ndarray]:
    """The greedy k-means++ seeds of `X`, and their row indices. `x_squared_norms` is only checked."""
    check_positive_integer("n_clusters", n_clusters)
    trial_count = get_default_trial_count(n_clusters) if n_local_trials is None else n_local_trials
    check_positive_integer("n_local_trials", trial_count)
    matrix = as_matrix(X)
    row_count = matrix.shape[1]
    if matrix.batched:
        raise ValueError(f"kmeans_plusplus takes one 2-D matrix; got shape {tuple(matrix.shape)}.")
    if n_clusters > row_count:
        raise ValueError(f"Cannot choose n_clusters={n_clusters} seeds from n_samples={row_count} rows.")
    if x_squared_norms is not None and len(x_squared_norms) != row_count:
        raise ValueError(
            f"The length of x_squared_norms is {len(x_squared_norms)}, but X has {row_count} rows."
        )
    weights = as_weights(sample_weight, matrix)
    job = Job(matrix, weights, int(n_clusters), METRICS["euclidean"], Resources(), is_iterative=True)
    seed = Options(random_state=random_state).draw_seed()
    centers, indices = execute_job(job, _choose_rows, job.k, int(trial_count), seed).value
    return matrix.convert_output(centers), indices


def call_init_function(function: InitFunction, job: Job, seed: int) -> ArrayLike:
    """The centers that `function(X, k, random_state=...)` returns for the job's rows."""
    if job.is_partitioned or job.matrix.batched:
        raise ValueError("A function as init needs one 2-D matrix in memory. Pass the centres instead.")
    data = job.matrix.data
    random_state = np.random.RandomState(np.random.MT19937(seed))
    return function(data if data.ndim == 2 else data[0, ...], job.k, random_state=random_state)


def _choose_rows(source: DataSource, k: int, trial_count: int, seed: int) -> tuple[Array, np.ndarray]:
    centers = init_kmeans_plusplus(source, k, np.random.default_rng(seed), trial_count, 1)
    labels, distances = (
        to_host(output)[0] for output in source.map_rows([LABELS, ASSIGNED_DISTANCES], centers)
    )
    if (weights := source.get_host_weights()) is not None:
        distances = np.where(weights[0] > 0, distances, np.inf)
    # A seed is the nearest row of its cluster. One that repeats an earlier seed shares that one's row.
    order = np.lexsort((distances, labels))
    first_copies = to_host(CachedBlock(source.make_block(centers)).get_labels(centers))[0]
    return centers, order[np.searchsorted(labels[order], first_copies)]
