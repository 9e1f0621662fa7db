"""Describe the clusters of a table: a one-line description, medians, level shares and typical rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..utils.keywords import suggest_keywords
from ..utils.notebook import format_html_table
from ..utils.text import format_count, format_list
from .column_statistics import (
    ColumnStatistics,
    NumericStatistics,
    compute_column_statistics,
)
from .distinctive import find_central_rows
from .features import format_number, format_percentage, get_clustered_columns, get_column_values
from .inputs import (
    Assignment,
    Model,
    compute_assignment,
    prepare_inputs,
    select_clustered_rows,
)
from .outliers import count_cluster_rows, find_outlier_clusters
from .sampling import limit_sample_rows, sample_stratified_rows
from .totals import compute_totals, read_summed_columns
from .traits import format_descriptions, select_traits

_MAX_SAMPLE_ROWS = 50_000  # a sampled median is then within about one percentile of the exact one
_MIN_CLUSTER_ROWS = 200
_MAX_REPORTED_COLUMNS = 40
_MAX_REPORTED_LEVELS = 12
_MAX_DISPLAYED_COLUMNS = 6
_TYPICAL_ROW_COUNT = 5


@dataclass(frozen=True)
class Segment:
    """One cluster of a table, or all its rows.

    Attributes
    ----------
    cluster : int or None
        The cluster's number, or None for all rows.
    size : int
        The number of rows.
    share : float
        The weighted share of all rows.
    description : str
        Up to five traits, such as "high spend, 80% phone".
    medians : dict
        The weighted median of each numeric column, in original units. None where the cluster has no
        value.
    level_shares : dict
        For each category, flag or code, the weighted share of each frequent level.
    typical_rows : list of int
        Indices into the feature matrix, nearest the centre first.
    sums : dict
        For each summed column, the weighted "total" and its "share" of the overall total.
    name : str or None
        The cluster's name in the model.

    Examples
    --------
    >>> from xkmeans import analysis, kmeans, read_table
    >>> table = read_table({"spend": [10, 11, 13, 16, 450, 500]})
    >>> summary = analysis.describe_segments(table, kmeans(table, 2, random_state=0), sums="spend")
    >>> summary.segments[1].sums
    {'spend': {'total': 950.0, 'share': 0.95}}
    """

    cluster: int | None
    size: int
    share: float
    description: str
    medians: dict[str, float | None] = field(repr=False)
    level_shares: dict[str, dict[str, float]] = field(repr=False)
    typical_rows: list[int] = field(repr=False)
    sums: dict[str, dict[str, float | None]] = field(repr=False)
    name: str | None = None


@dataclass(frozen=True, repr=False)
class SegmentSummary:
    """The result of `describe_segments`. In a notebook it is shown as a table.

    Attributes
    ----------
    segments : list of Segment
        The clusters, in order.
    overall : Segment
        The same statistics for all rows.
    columns : list of str
        The reported columns: the clustered ones, then the others, each by how much they differ.
    outlier_clusters : list of int
        The far clusters of fewer than five rows.
    notes : list of str
        A sentence on any outliers, and on the few rows that hold much of a total.
    sample_size : int
        The number of rows behind the traits, medians and level shares.
    statistics, clustered_columns, log_columns : list
        The quantiles, shares and scales that `plots.draw_distributions` draws.

    Examples
    --------
    >>> from xkmeans import analysis, kmeans, read_table
    >>> table = read_table({"spend": [10, 11, 13, 16, 450, 500]})
    >>> summary = analysis.describe_segments(table, kmeans(table, 2, random_state=0), sums="spend")
    >>> summary
    <SegmentSummary: 2 segments of 6 rows>
    """

    segments: list[Segment]
    overall: Segment
    columns: list[str]
    outlier_clusters: list[int]
    notes: list[str]
    sample_size: int
    statistics: list[ColumnStatistics] = field(compare=False)
    clustered_columns: list[str]
    log_columns: list[str]

    def __repr__(self) -> str:
        return (
            f"<SegmentSummary: {format_count(len(self.segments), 'segment')} of {self.overall.size:,} rows>"
        )

    def _repr_html_(self) -> str:
        columns = [name for name in self.columns if name in self.overall.medians][:_MAX_DISPLAYED_COLUMNS]
        headers = ["Cluster", "Size", "Share", "Description", *(f"Median {name}" for name in columns)]
        headers += [f"Share of {name}" for name in self.overall.sums]
        rows = []
        for segment in [*self.segments, self.overall]:
            title = "" if segment.cluster is None else f"{segment.cluster} {segment.name or ''}"
            medians = [segment.medians[name] for name in columns]
            shares = [sums["share"] for sums in segment.sums.values()]
            cells = [title, f"{segment.size:,}", format_percentage(segment.share), segment.description]
            cells += ["" if median is None else format_number(median) for median in medians]
            rows.append(cells + ["" if share is None else format_percentage(share) for share in shares])
        return format_html_table(" ".join(self.notes), headers, rows, len(rows))

    def to_json(self) -> dict[str, Any]:
        """Return the attributes as JSON values."""
        return {
            "segments": [asdict(segment) for segment in self.segments],
            "overall": asdict(self.overall),
            "columns": self.columns,
            "outlier_clusters": self.outlier_clusters,
            "notes": self.notes,
            "sample_size": self.sample_size,
        }


@suggest_keywords
def describe_segments(
    data: object,
    model: Model,
    *,
    sums: str | Sequence[str] | None = None,
    sample_weight: ArrayLike | None = None,
    assignment: Assignment | None = None,
    sizes: ArrayLike | None = None,
) -> SegmentSummary:
    """Describe each cluster by the columns of `data`, including those of a table that were not clustered.

    Parameters
    ----------
    data : array, data frame or Table
        The rows.
    model : Clustering or KMeans
        The fitted model.
    sums : str or sequence of str, default=None
        The columns to total in each cluster, whether or not they are features. None totals the features
        whose logarithm the model takes.
    sample_weight : array (n,), default=None
        The weight of each row. None uses a table's weight column, or else 1.
    assignment : pair of arrays, default=None
        The result of `model.nearest(data)`, if it is already known.
    sizes : array (k,), default=None
        If `data` is a sample, the row count of each cluster in all the data.

    Returns
    -------
    SegmentSummary
        A description, medians, level shares, totals and typical rows for each cluster.

    Examples
    --------
    >>> from xkmeans import analysis, kmeans, read_table
    >>> table = read_table({"spend": [10, 11, 13, 16, 450, 500]})
    >>> summary = analysis.describe_segments(table, kmeans(table, 2, random_state=0), sums="spend")
    >>> [segment.description for segment in summary.segments]
    ['low spend', 'high spend']
    """
    source = data
    data, model, matrix, weights = prepare_inputs(data, model, sample_weight)
    labels, distances = select_clustered_rows(assignment or compute_assignment(matrix, model))
    if len(labels) != matrix.shape[0]:
        raise ValueError(f"assignment has {len(labels):,} labels, but data has {matrix.shape[0]:,} rows.")
    k = model.centers.shape[0]
    sample_size = limit_sample_rows(_MAX_SAMPLE_ROWS, matrix.shape[1])
    sample = sample_stratified_rows(labels, sample_size, _MIN_CLUSTER_ROWS, weights)
    values = get_column_values(data, model, sample.indices)
    clustered_columns = set(get_clustered_columns(values, data))
    statistics = compute_column_statistics(values, labels[sample.indices], sample.weights, k)
    traits = select_traits(statistics, clustered_columns, k)

    row_counts = count_cluster_rows(labels, weights, k) if sizes is None else np.asarray(sizes)
    outlier_clusters = find_outlier_clusters(
        model, row_counts, np.average(distances, weights=weights)
    ).tolist()
    sizes = np.bincount(labels, minlength=k) if sizes is None else row_counts
    cluster_weights = np.bincount(labels, weights, k)
    shares = cluster_weights / cluster_weights.sum()
    named_columns = {trait.column for cluster_traits in traits for trait in cluster_traits}
    statistics = _select_reported_columns(statistics, shares, named_columns)
    statistics.sort(key=lambda column: column.name not in clustered_columns)
    totals = compute_totals(read_summed_columns(source, data, model, sums), data, labels, weights, k)
    descriptions = format_descriptions(traits)
    for cluster in outlier_clusters:
        descriptions[cluster] = f"outliers: {descriptions[cluster]}" if traits[cluster] else "outliers"
    typical_rows = find_central_rows(labels, distances, k, _TYPICAL_ROW_COUNT)
    segments = [
        Segment(
            cluster=cluster,
            size=int(sizes[cluster]),
            share=float(shares[cluster]),
            description=descriptions[cluster] if shares[cluster] else "empty",
            medians=_get_medians(statistics, cluster),
            level_shares=_get_level_shares(statistics, cluster),
            typical_rows=typical_rows[cluster].tolist(),
            sums=totals.sums[cluster],
            name=model.names.get(cluster),
        )
        for cluster in range(k)
    ]
    overall = Segment(
        None,
        len(labels),
        1.0,
        "all rows",
        _get_medians(statistics, k),
        _get_level_shares(statistics, k),
        [],
        totals.sums[k],
    )
    columns = [column.name for column in statistics]
    return SegmentSummary(
        segments=segments,
        overall=overall,
        columns=columns,
        outlier_clusters=outlier_clusters,
        notes=_format_outlier_notes(outlier_clusters, sizes) + totals.notes,
        sample_size=len(sample.indices),
        statistics=statistics,
        clustered_columns=[name for name in columns if name in clustered_columns],
        log_columns=list(getattr(model.preparation, "log_columns", ())),
    )


def _select_reported_columns(
    statistics: list[ColumnStatistics], cluster_shares: np.ndarray, named_columns: set[str]
) -> list[ColumnStatistics]:
    """Return the columns that differ most between the clusters, in that order, and all `named_columns`."""

    def compute_mean_effect(column: ColumnStatistics) -> float:
        return float(
            cluster_shares @ np.abs(column.effect_sizes).reshape(len(cluster_shares), -1).max(axis=1)
        )

    ranked = enumerate(sorted(statistics, key=compute_mean_effect, reverse=True))
    return [column for rank, column in ranked if rank < _MAX_REPORTED_COLUMNS or column.name in named_columns]


def _get_medians(statistics: list[ColumnStatistics], index: int) -> dict[str, float | None]:
    medians = {
        column.name: column.medians[index] for column in statistics if isinstance(column, NumericStatistics)
    }
    return {name: None if np.isnan(median) else float(median) for name, median in medians.items()}


def _get_level_shares(statistics: list[ColumnStatistics], index: int) -> dict[str, dict[str, float]]:
    """Return, for each column of categories or codes, the shares of its top levels in row `index`."""
    level_shares = {}
    for column in statistics:
        shares_by_level = column.code_shares if isinstance(column, NumericStatistics) else column
        if shares_by_level is not None:
            shares = shares_by_level.shares[index]
            order = np.argsort(-shares, kind="stable")[:_MAX_REPORTED_LEVELS]
            level_shares[column.name] = {
                shares_by_level.levels[level]: float(shares[level]) for level in order if shares[level] > 0
            }
    return level_shares


def _format_outlier_notes(outlier_clusters: list[int], sizes: np.ndarray) -> list[str]:
    if not outlier_clusters:
        return []
    names = format_list([str(cluster) for cluster in outlier_clusters])
    subject = f"Cluster {names} holds" if len(outlier_clusters) == 1 else f"Clusters {names} hold"
    rows = format_count(int(sizes[outlier_clusters].sum()), "outlying row")
    segments = format_count(int(np.count_nonzero(sizes)) - len(outlier_clusters), "segment")
    return [f"{subject} only {rows}, far from the {segments} of the other rows."]
