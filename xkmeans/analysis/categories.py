"""Compare cluster labels with known categories."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from math import lgamma
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from ..api.result import Clustering
from ..arrays import to_host
from .inputs import Model

if TYPE_CHECKING:
    import pandas as pd

MAX_PROFILE_PAIRS = 5_000_000  # about 400 MB as a data frame
_FALSE_DISCOVERY_RATE = 0.05
_MIN_LIFT_SUPPORT = 5  # rows; a lift computed from fewer is too noisy to report
_TAIL_TOLERANCE = 1e-12  # relative size of the last term summed in a hypergeometric tail


@dataclass(frozen=True)
class Agreement:
    """The result of `agreement`. Each score is 1 if the clusters equal the categories.

    Attributes
    ----------
    purity : float
        The share of rows that are in their cluster's most frequent category.
    nmi : float
        The mutual information, normalised by the arithmetic mean of the two entropies.
    ari : float
        The adjusted Rand index, which is about 0 for random labels.

    Examples
    --------
    >>> from xkmeans.analysis import agreement
    >>> agreement([0, 0, 0, 1], ["tea", "tea", "wine", "wine"]).purity
    0.75
    """

    purity: float
    nmi: float
    ari: float


def agreement(
    labels: ArrayLike | Model, categories: Iterable[Hashable], counts: ArrayLike | None = None
) -> Agreement:
    """Score how well clusters match known categories.

    Parameters
    ----------
    labels : array (n,), Clustering or KMeans
        The cluster of each row, or a fitted model. Rows with the label −1 are ignored.
    categories : iterable of n values
        The known category of each row. Rows with a missing category are ignored.
    counts : array (n,), default=None
        The number of rows that each pair of a label and a category stands for. None means 1.

    Returns
    -------
    Agreement
        The purity, the normalised mutual information and the adjusted Rand index.

    Examples
    --------
    >>> from xkmeans.analysis import agreement
    >>> agreement([0, 0, 1, 1], ["tea", "tea", "wine", "wine"]).ari
    1.0
    """
    joint_counts = _count_cells(labels, categories, counts)
    row_count = int(joint_counts.sum())
    cluster_sizes = joint_counts.groupby("cluster").sum()
    category_sizes = joint_counts.groupby("category", sort=False).sum()

    entropy_sum = _compute_entropy(cluster_sizes) + _compute_entropy(category_sizes)
    mutual_information = entropy_sum - _compute_entropy(joint_counts)

    cluster_pairs = _count_pairs(cluster_sizes)
    category_pairs = _count_pairs(category_sizes)
    expected_index = cluster_pairs * category_pairs / max(1, row_count * (row_count - 1) / 2)
    index_range = (cluster_pairs + category_pairs) / 2 - expected_index
    return Agreement(
        purity=float(joint_counts.groupby("cluster").max().sum() / row_count),
        nmi=max(0.0, 2 * mutual_information / entropy_sum) if entropy_sum > 0 else 1.0,
        ari=(_count_pairs(joint_counts) - expected_index) / index_range if index_range > 0 else 1.0,
    )


def profile(
    labels: ArrayLike | Model, categories: Iterable[Hashable], counts: ArrayLike | None = None
) -> pd.DataFrame:
    """Compare each cluster with each category.

    Parameters
    ----------
    labels : array (n,), Clustering or KMeans
        The cluster of each row, or a fitted model. Rows with the label −1 are ignored.
    categories : iterable of n values
        The known category of each row. Rows with a missing category are ignored.
    counts : array (n,), default=None
        The number of rows that each pair of a label and a category stands for. None means 1.

    Returns
    -------
    DataFrame
        One row for each pair of `cluster` and `category`, with its `count`. `share` is the category's share
        of the cluster, and `lift` is `share / overall_share − 1`. `p_value` is from a two-sided exact test,
        adjusted for the number of pairs (Benjamini–Hochberg), and `could_be_chance` is true where it exceeds
        0.05. `strength` is `count × ln(1 + lift)`, the sort key within each cluster.

    Examples
    --------
    >>> from xkmeans import profile
    >>> profile([0, 0, 1, 1], ["tea", "tea", "wine", "wine"]).lift.tolist()
    [1.0, -1.0, 1.0, -1.0]
    """
    import pandas as pd

    observed = _count_cells(labels, categories, counts)
    row_count = int(observed.sum())
    cells = [observed.index.unique(level) for level in observed.index.names]
    cluster_count, category_count = map(len, cells)
    if cluster_count * category_count > MAX_PROFILE_PAIRS:
        raise ValueError(
            f"{category_count:,} categories are too many to compare with {cluster_count:,} clusters: "
            f"the limit is {MAX_PROFILE_PAIRS:,} pairs."
        )
    frame = observed.reindex(pd.MultiIndex.from_product(cells), fill_value=0).reset_index()
    joint_counts = frame["count"].to_numpy()
    cluster_sizes = frame.groupby("cluster")["count"].transform("sum").to_numpy()
    category_sizes = frame.groupby("category", sort=False)["count"].transform("sum").to_numpy()
    frame["share"] = joint_counts / cluster_sizes
    frame["overall_share"] = category_sizes / row_count
    frame["lift"] = frame.share / frame.overall_share - 1
    frame["p_value"] = _adjust_p_values(
        _compute_p_values(joint_counts, cluster_sizes, category_sizes, row_count)
    )
    frame["could_be_chance"] = frame.p_value > _FALSE_DISCOVERY_RATE
    frame["strength"] = joint_counts * np.log1p(np.where(joint_counts > 0, frame.lift, 0))
    return frame.sort_values(["cluster", "strength"], ascending=[True, False], ignore_index=True)


def select_significant_lifts(profile_frame: pd.DataFrame) -> pd.DataFrame:
    """Return the positive, significant lifts with sufficient support, by descending strength."""
    is_significant = ~profile_frame.could_be_chance & (profile_frame.lift > 0)
    has_support = profile_frame["count"] >= _MIN_LIFT_SUPPORT
    return profile_frame[is_significant & has_support].sort_values("strength", ascending=False, kind="stable")


def _count_cells(
    labels: ArrayLike | Model, categories: Iterable[Hashable], counts: ArrayLike | None
) -> pd.Series:
    """Return the row count of each pair of a cluster and a category that occurs."""
    import pandas as pd

    labels = labels.labels if isinstance(labels, Clustering) else getattr(labels, "labels_", labels)
    if labels is None:
        raise ValueError("The model stores no labels. Pass model.predict(X) as labels.")
    labels = to_host(labels) if hasattr(labels, "__dlpack__") else np.asarray(labels)
    series = categories if isinstance(categories, pd.Series) else pd.Series(list(categories))
    if labels.shape != series.shape:
        raise ValueError(f"There are {labels.size} labels but {len(series)} categories.")
    counts = np.ones(len(labels), np.int64) if counts is None else np.asarray(counts)
    if counts.shape != labels.shape or not ((counts >= 0) & (counts == np.round(counts))).all():
        raise ValueError(f"counts must hold one integer >= 0 for each of the {len(labels)} labels.")
    is_valid = series.notna().to_numpy() & (labels != -1) & (counts > 0)
    if not is_valid.any():
        raise ValueError("No clustered row has a category: every value of categories is missing.")
    pairs = pd.DataFrame(
        {"cluster": labels, "category": series.to_numpy(object), "count": counts.astype(int)}
    )
    return pairs[is_valid].groupby(["cluster", "category"], sort=False)["count"].sum()


def _compute_entropy(counts: pd.Series) -> float:
    shares = counts / counts.sum()
    return float(-shares @ np.log(shares))


def _count_pairs(counts: pd.Series) -> float:
    return float(counts @ (counts - 1.0) / 2)


def _compute_log_binomials(totals: np.ndarray, selections: np.ndarray) -> np.ndarray:
    values, inverse = np.unique([totals, selections, totals - selections], return_inverse=True)
    log_factorials = np.array([lgamma(value + 1) for value in values])[inverse]  # SciPy is slow to import
    return log_factorials[0] - log_factorials[1] - log_factorials[2]


def _compute_p_values(
    counts: np.ndarray, cluster_sizes: np.ndarray, category_sizes: np.ndarray, row_count: int
) -> np.ndarray:
    """Return twice the hypergeometric tail of each count, without the slow import of scipy.stats."""
    # The lower tail of a category is the upper tail of its complement, so only upper tails are summed.
    is_lower_tail = counts * row_count < cluster_sizes * category_sizes
    counts = np.where(is_lower_tail, cluster_sizes - counts, counts)
    category_sizes = np.where(is_lower_tail, row_count - category_sizes, category_sizes)

    log_terms = _compute_log_binomials(category_sizes, counts)
    log_terms += _compute_log_binomials(row_count - category_sizes, cluster_sizes - counts)
    log_terms -= _compute_log_binomials(np.full_like(cluster_sizes, row_count), cluster_sizes)
    terms = np.exp(log_terms)
    tails = terms.copy()
    active = np.arange(len(counts))
    successes = counts.astype(float)
    while len(active):
        draws = cluster_sizes[active]
        positives = category_sizes[active]
        # The ratio P(successes + 1) / P(successes) of the hypergeometric distribution.
        terms = terms * (positives - successes) * (draws - successes)
        terms /= (successes + 1) * (row_count - positives - draws + successes + 1)
        tails[active] += terms
        is_unconverged = terms > _TAIL_TOLERANCE * tails[active]
        active = active[is_unconverged]
        terms = terms[is_unconverged]
        successes = successes[is_unconverged] + 1
    return np.minimum(1, 2 * tails)


def _adjust_p_values(p_values: np.ndarray) -> np.ndarray:
    """Apply the Benjamini–Hochberg adjustment."""
    order = np.argsort(-p_values)
    ranks = np.arange(len(order), 0, -1)
    adjusted = np.empty_like(p_values)
    adjusted[order] = np.minimum.accumulate(p_values[order] * len(order) / ranks)
    return adjusted
