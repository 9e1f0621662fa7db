"""A summary of the fitted rows, with which `drift.py` compares new rows."""

from typing import TYPE_CHECKING, NotRequired, TypedDict

import numpy as np

from ..api.result import Clustering
from .features import ColumnValues, get_column_values
from .inputs import (
    Assignment,
    Model,
    compute_assignment,
    get_clustering,
    get_feature_matrix,
    preprocess_data,
    select_clustered_rows,
)
from .sampling import limit_sample_rows, sample_indices

if TYPE_CHECKING:
    import pandas as pd

# The tails are included so that a change in a mostly constant column is still detected.
EDGE_QUANTILES = (0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99)
_RANGE_QUANTILES = (0.05, 0.95)  # the middle 90% that the notes quote
_FAR_QUANTILE = 0.99  # of the fitted rows' distances to their centers
_MAX_LEVELS = 30  # rarer levels are pooled with unseen ones
_MAX_SAMPLE_ROWS = 20_000  # gives shares a standard error under 0.4 percentage points


class NumericBaseline(TypedDict):
    missing_share: float
    median: float
    range: list[float]  # the 5th and 95th percentiles
    edges: list[float]
    shares_below: list[float]  # of the non-missing values, strictly below each edge
    shares_above: list[float]


class CategoricalBaseline(TypedDict):
    missing_share: float
    levels: list[str]
    shares: list[float]  # of the non-missing values, ending with that of all other levels


class DriftBaseline(TypedDict):
    """A summary of the fitted rows that holds only JSON values. Every share is of rows, without weights.

    Attributes
    ----------
    row_count : int
        The number of rows behind the cluster shares and the far distance.
    cluster_shares : list of float
        Each cluster's share of the rows.
    far_distance, far_share : float
        The 99th percentile of a row's distance to its centre, and the share of rows beyond it.
    sample_size : int
        The number of rows behind the column summaries.
    numeric_columns, categorical_columns : dict
        The quantiles or level shares of each feature, and its share of blanks.
    descriptions : list of str
        The description of each cluster. Only a model that was saved with its run has this key.

    Examples
    --------
    >>> import numpy as np
    >>> from xkmeans import analysis, kmeans
    >>> X = np.random.default_rng(0).normal(size=(500, 2))
    >>> model = kmeans(X, 3, random_state=0)
    >>> baseline = analysis.build_drift_baseline(X, model)
    >>> baseline["row_count"]
    500
    """

    row_count: int
    cluster_shares: list[float]
    far_distance: float
    far_share: float
    sample_size: int
    numeric_columns: dict[str, NumericBaseline]
    categorical_columns: dict[str, CategoricalBaseline]
    descriptions: NotRequired[list[str]]


def build_drift_baseline(
    data: object, model: Model, *, assignment: Assignment | None = None, sizes: np.ndarray | None = None
) -> DriftBaseline:
    """Summarise the rows that `model` was fitted on, for `compute_drift`.

    Parameters
    ----------
    data : array, data frame, Table or TagSet
        The fitted rows.
    model : Clustering or KMeans
        The fitted model.
    assignment : pair of arrays, default=None
        The result of `model.nearest`, if it is already known. If it covers all rows, `data` may be a uniform
        sample of them, or None to leave out the columns.
    sizes : array (k,), default=None
        If `assignment` is itself a sample, the row count of each cluster in all the data.

    Returns
    -------
    DriftBaseline
        A dictionary of quantiles and shares, with no whole row.

    Examples
    --------
    >>> import numpy as np
    >>> from xkmeans import analysis, kmeans
    >>> X = np.random.default_rng(0).normal(size=(500, 2))
    >>> model = kmeans(X, 3, random_state=0)
    >>> baseline = analysis.build_drift_baseline(X, model)
    >>> list(baseline["numeric_columns"])
    ['1', '2']
    """
    model = get_clustering(model)
    values, (labels, distances) = prepare_rows(data, model, assignment)
    row_counts = np.bincount(labels, minlength=model.centers.shape[0])
    sizes = row_counts if sizes is None else sizes
    # A fitted row attracts its own center. Its leave-one-out distance is that of a comparable new row.
    corrections = sizes / np.maximum(sizes - 1, 1)
    if model.metric == "cosine":  # 1 − cos is a squared distance
        corrections **= 2
    distances = distances * corrections[labels]
    far_distance = float(np.quantile(distances, _FAR_QUANTILE, method="higher"))
    baseline = DriftBaseline(
        row_count=len(labels),
        cluster_shares=(row_counts / len(labels)).tolist(),
        far_distance=far_distance,
        far_share=float(np.mean(distances > far_distance)),
        sample_size=count_rows(values),
        numeric_columns={},
        categorical_columns={},
    )
    for name, column in values.items():
        if compute_missing_share(column) == 1:
            continue
        if isinstance(column, np.ndarray):
            edges = np.unique(np.nanquantile(column, EDGE_QUANTILES, method="nearest"))
            baseline["numeric_columns"][name] = summarize_numbers(column, edges.tolist())
        else:
            counts = column.value_counts()
            levels = [str(level) for level in counts[counts > 0].index[:_MAX_LEVELS]]
            baseline["categorical_columns"][name] = summarize_levels(column, levels)
    return baseline


def prepare_rows(
    data: object, model: Clustering, assignment: Assignment | None
) -> tuple[ColumnValues, Assignment]:
    """Return the feature values of a bounded sample of `data`, and the assignment of all rows."""
    if assignment is not None:
        assignment = select_clustered_rows(assignment)
        if data is None:
            return {}, assignment
    data = preprocess_data(data, model)
    matrix = get_feature_matrix(data)
    row_count, feature_count = matrix.shape
    sample_size = limit_sample_rows(_MAX_SAMPLE_ROWS, feature_count)
    values = get_column_values(data, model, sample_indices(row_count, sample_size), features_only=True)
    return values, assignment or compute_assignment(matrix, model)


def count_rows(values: ColumnValues) -> int:
    return max(map(len, values.values()), default=0)


def compute_missing_share(column: "np.ndarray | pd.Series") -> float:
    return float(np.mean(np.isnan(column) if isinstance(column, np.ndarray) else column.isna()))


def summarize_numbers(column: np.ndarray, edges: list[float]) -> NumericBaseline:
    numbers = np.sort(column[~np.isnan(column)])
    return NumericBaseline(
        missing_share=1 - len(numbers) / len(column),
        median=float(np.median(numbers)),
        range=np.quantile(numbers, _RANGE_QUANTILES).tolist(),
        edges=edges,
        shares_below=(np.searchsorted(numbers, edges, "left") / len(numbers)).tolist(),
        shares_above=(1 - np.searchsorted(numbers, edges, "right") / len(numbers)).tolist(),
    )


def summarize_levels(column: "pd.Series", levels: list[str]) -> CategoricalBaseline:
    counts = column.value_counts().rename(str)
    level_counts = counts.reindex(levels, fill_value=0).to_numpy()
    shares = np.append(level_counts, counts.sum() - level_counts.sum()) / counts.sum()
    return CategoricalBaseline(
        missing_share=compute_missing_share(column), levels=levels, shares=shares.tolist()
    )
