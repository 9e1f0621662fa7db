"""`kmeans_plusplus`: the seeding alone."""

from __future__ import annotations

from collections.abc import Sized

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array, to_host
from ..core.seeding import get_default_trial_count, init_kmeans_plusplus
from ..kernels.assignment import AssignedBlock, Assignment
from ..kernels.row_operations import ASSIGNED_DISTANCES, LABELS
from ..metrics import METRICS
from ..runtime.executor import execute_job
from ..runtime.job import Job
from ..runtime.options import Resources, Seed, as_positive_integer, draw_seed
from ..runtime.validation import as_matrix, as_weights
from ..sources import DataSource
from ..utils.keywords import suggest_keywords


@suggest_keywords
def kmeans_plusplus(
    X: object,
    n_clusters: int,
    *,
    sample_weight: ArrayLike | None = None,
    x_squared_norms: Sized | None = None,
    random_state: Seed = None,
    n_local_trials: int | None = None,
) -> tuple[Array, np.ndarray]:
    """Choose seeds among the rows of `X` by greedy k-means++, with the interface of scikit-learn.

    Parameters
    ----------
    X : array (n, d), data frame or sparse matrix
        The rows.
    n_clusters : int
        The number of seeds.
    sample_weight : array (n,), default=None
        The weight of each row.
    x_squared_norms : array (n,), default=None
        Accepted for compatibility with scikit-learn. Only its length is checked.
    random_state : int, Generator or RandomState, default=None
        The seed of the random numbers.
    n_local_trials : int, default=None
        The number of candidates for each seed, of which the best is kept. None grows with log(n_clusters).

    Returns
    -------
    centers : array (n_clusters, d)
        The seeds.
    indices : ndarray (n_clusters,)
        The row of `X` that each seed is.

    Examples
    --------
    >>> from xkmeans import kmeans_plusplus
    >>> centers, indices = kmeans_plusplus([[0], [0], [5], [5]], 2, random_state=0)
    >>> sorted(indices.tolist())
    [0, 2]
    """
    n_clusters = as_positive_integer("n_clusters", n_clusters)
    trial_count = get_default_trial_count(n_clusters) if n_local_trials is None else n_local_trials
    trial_count = as_positive_integer("n_local_trials", trial_count)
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
    job = Job(matrix, weights, n_clusters, METRICS["euclidean"], Resources(), is_iterative=True)
    seed = draw_seed(random_state)
    centers, indices = execute_job(job, _choose_rows, job.k, trial_count, seed).value
    return matrix.convert_output(centers), indices


def _choose_rows(source: DataSource, k: int, trial_count: int, seed: int) -> tuple[Array, np.ndarray]:
    centers = init_kmeans_plusplus(source, k, np.random.default_rng(seed), trial_count, 1)
    labels, distances = (
        to_host(output)[0] for output in source.map_rows([LABELS, ASSIGNED_DISTANCES], Assignment(centers))
    )
    if (weights := source.get_host_weights()) is not None:
        distances = np.where(weights[0] > 0, distances, np.inf)
    # A seed is the nearest row of its cluster. One that repeats an earlier seed shares that one's row.
    order = np.lexsort((distances, labels))
    first_copies = to_host(AssignedBlock(source.make_block(centers), Assignment(centers)).get_labels())[0]
    return centers, order[np.searchsorted(labels[order], first_copies)]
