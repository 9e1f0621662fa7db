"""Describe the clusters of a table: a one-line description, medians, level shares and typical rows."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..utils.text import format_count, format_list
from .column_statistics import (
    ColumnStatistics,
    NumericStatistics,
    compute_column_statistics,
)
from .distinctive import find_central_rows
from .features import get_clustered_columns, get_column_values
from .inputs import (
    Assignment,
    Model,
    compute_assignment,
    prepare_inputs,
    select_clustered_rows,
)
from .outliers import count_cluster_rows, find_outlier_clusters
from .sampling import limit_sample_rows, sample_stratified_rows
from .traits import format_descriptions, select_traits

_MAX_SAMPLE_ROWS = 50_000  # a sampled median is then within about one percentile of the exact one
_MIN_CLUSTER_ROWS = 200
_MAX_REPORTED_COLUMNS = 40
_MAX_REPORTED_LEVELS = 12
_TYPICAL_ROW_COUNT = 5


@dataclass(frozen=True)
class Segment:
    """One cluster, or all rows if `cluster` is None. Shares and medians are weighted, and `size` is not."""

    cluster: int | None
    size: int
    share: float
    description: str
    medians: dict[str, float | None]
    level_shares: dict[str, dict[str, float]]
    typical_rows: list[int]


@dataclass(frozen=True)
class SegmentSummary:
    """The segments in cluster order, and the same statistics for all rows."""

    segments: list[Segment]
    overall: Segment
    columns: list[str]
    outlier_clusters: list[int]
    notes: list[str]
    sample_size: int
    statistics: list[ColumnStatistics] = field(repr=False, compare=False)
    clustered_columns: list[str] = field(repr=False)
    log_columns: list[str] = field(repr=False)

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


def describe_segments(
    data: object,
    model: Model,
    *,
    sample_weight: ArrayLike | None = None,
    assignment: Assignment | None = None,
    sizes: ArrayLike | None = None,
) -> SegmentSummary:
    """Describe each cluster by the columns of `data`, including those of a table that were not clustered.

    `assignment` is the result of `model.nearest(data)`, if it is already known.
    """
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
    statistics.sort(key=lambda column: -_compute_mean_effect(column, shares))
    # Every column that a description names is reported, whatever its rank.
    named_columns = {trait.column for cluster_traits in traits for trait in cluster_traits}
    statistics = [
        column
        for rank, column in enumerate(statistics)
        if rank < _MAX_REPORTED_COLUMNS or column.name in named_columns
    ]
    statistics.sort(key=lambda column: column.name not in clustered_columns)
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
        )
        for cluster in range(k)
    ]
    overall = Segment(
        None, len(labels), 1.0, "all rows", _get_medians(statistics, k), _get_level_shares(statistics, k), []
    )
    columns = [column.name for column in statistics]
    return SegmentSummary(
        segments=segments,
        overall=overall,
        columns=columns,
        outlier_clusters=outlier_clusters,
        notes=_format_outlier_notes(outlier_clusters, sizes),
        sample_size=len(sample.indices),
        statistics=statistics,
        clustered_columns=[name for name in columns if name in clustered_columns],
        log_columns=list(getattr(model.preparation, "log_columns", ())),
    )


def _compute_mean_effect(column: ColumnStatistics, cluster_shares: np.ndarray) -> float:
    effects = np.abs(column.effect_sizes).reshape(len(cluster_shares), -1)
    return float(cluster_shares @ effects.max(axis=1))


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
