"""The tags or words that distinguish each cluster, and the rows nearest its center."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..arrays import Array
from .grouping import split_by_label
from .inputs import Model, compute_assignment, get_clustering, get_feature_matrix

if TYPE_CHECKING:
    import pandas as pd

# Added to both shares in the log ratio, so that a rare term that is absent elsewhere does not rank first.
_SHARE_SMOOTHING = 0.01
# A term this many times rarer than its cluster's top term is not representative of the cluster.
_MAX_SHARE_RATIO = 15


def distinctive_tags(items: object, model: Model, most: int = 8) -> pd.DataFrame:
    """Find the tags that set each cluster apart.

    Tags rank by `(share − share_elsewhere) × ln(share / share_elsewhere)`, which requires a tag to be both
    frequent inside the cluster and rarer outside it.

    Parameters
    ----------
    items : TagSet, sparse matrix or lists of tags
        The tagged items.
    model : Clustering or KMeans
        The fitted model.
    most : int, default=8
        The maximum number of tags for each cluster.

    Returns
    -------
    DataFrame
        One row for each `cluster` and `tag`, the most distinctive first. `column` is the tag's index in the
        matrix. `share` and `share_elsewhere` are the shares of items with the tag inside and outside the
        cluster.

    Examples
    --------
    >>> from xkmeans import analysis, kmeans, read_tags
    >>> items = read_tags([["pet", "purrs"]] * 3 + [["pet", "barks"]] * 2)
    >>> analysis.distinctive_tags(items, kmeans(items, 2, random_state=0)).tag.tolist()
    ['purrs', 'barks']
    """
    model = get_clustering(model)
    matrix = get_feature_matrix(items, model)
    tag_names = getattr(model.preparation, "tags", range(1, matrix.shape[1] + 1))
    return rank_terms(matrix, compute_assignment(matrix, model)[0], model.centers.shape[0], tag_names, most)


def rank_terms(
    matrix: Array,
    labels: np.ndarray,
    k: int,
    term_names: Sequence[str | int],
    max_terms: int,
    min_count: int = 1,
) -> pd.DataFrame:
    """Rank the columns of a row-by-term `matrix` for each cluster, as `distinctive_tags` describes."""
    import pandas as pd
    import scipy.sparse

    row_count = matrix.shape[0]
    membership = scipy.sparse.csr_array(
        (np.ones(row_count), (labels, np.arange(row_count))), shape=(k, row_count)
    )
    counts = (membership @ scipy.sparse.csr_array(matrix != 0, dtype=float)).tocoo()
    cluster_sizes = np.bincount(labels, minlength=k)[counts.row]
    counts_elsewhere = counts.sum(axis=0)[counts.col] - counts.data
    shares = counts.data / cluster_sizes
    shares_elsewhere = counts_elsewhere / np.maximum(row_count - cluster_sizes, 1)
    log_ratios = np.log((shares + _SHARE_SMOOTHING) / (shares_elsewhere + _SHARE_SMOOTHING))
    scores = (shares - shares_elsewhere) * log_ratios
    frame = pd.DataFrame(
        {
            "cluster": counts.row,
            "tag": np.array(term_names, object)[counts.col],
            "column": counts.col,
            "count": counts.data.astype(int),
            "share": shares,
            "share_elsewhere": shares_elsewhere,
        }
    )
    order = np.lexsort((counts.col, -scores, counts.row))
    is_eligible = (shares > shares_elsewhere) & (counts.data >= np.minimum(min_count, cluster_sizes))
    ranked = frame.iloc[order[is_eligible[order]]]
    top_shares = ranked.groupby("cluster").share.transform("first")
    ranked = ranked[ranked.share >= top_shares / _MAX_SHARE_RATIO]
    return ranked.groupby("cluster").head(max_terms).reset_index(drop=True)


def find_central_rows(
    labels: np.ndarray, distances: np.ndarray, k: int, max_rows: int = 5
) -> list[np.ndarray]:
    """Find the rows nearest each centre.

    Parameters
    ----------
    labels, distances : array (n,)
        The result of `model.nearest`.
    k : int
        The number of clusters.
    max_rows : int, default=5
        The maximum number of rows for each cluster.

    Returns
    -------
    list of arrays
        The row indices of each cluster, by ascending distance.

    Examples
    --------
    >>> import numpy as np
    >>> from xkmeans import analysis
    >>> analysis.find_central_rows(np.array([0, 0, 1]), np.array([0.9, 0.2, 0.5]), 2)
    [array([1, 0]), array([2])]
    """
    central_rows = []
    for members in split_by_label(labels, k):
        if len(members) > max_rows:
            cutoff = np.partition(distances[members], max_rows)[max_rows]
            members = members[distances[members] <= cutoff]
        central_rows.append(members[np.argsort(distances[members], kind="stable")[:max_rows]])
    return central_rows
