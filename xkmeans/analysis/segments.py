"""Describe the clusters of a table: a one-line description, medians, level shares and typical rows."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..api.result import Clustering
from ..utils.text import format_count, format_list
from .column_statistics import (
    CategoricalStatistics,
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
    compute_distances,
    get_clustering,
    get_feature_matrix,
    get_row_weights,
    preprocess_data,
    select_clustered_rows,
    select_rows,
)
from .sampling import sample_stratified_rows
from .traits import format_descriptions, select_traits

_MAX_SAMPLE_ROWS = 50_000  # a sampled median is then within about one percentile of the exact one
_MIN_SAMPLE_ROWS = 2000
_MAX_SAMPLE_VALUES = 4_000_000  # bounds the sorting time on wide data
_MIN_CLUSTER_ROWS = 200
_MAX_REPORTED_COLUMNS = 40
_MAX_REPORTED_LEVELS = 12
_TYPICAL_ROW_COUNT = 5
# An outlier cluster has under this fraction of the mean cluster size, and its nearest center is this many
# times farther away than the median row is from its own center.
_MAX_OUTLIER_SIZE_RATIO = 0.05
_MIN_OUTLIER_DISTANCE_RATIO = 4
_MAX_OUTLIER_CANDIDATES = 1000  # bounds the table of center distances


@dataclass(frozen=True)
class Segment:
    """One cluster, or all rows if `cluster` is None. Shares and medians are weighted, and `size` is not."""

    cluster: int | None
    size: int
    share: float
    description: str
    medians: dict[str, float | None]  # None where the cluster has no value
    level_shares: dict[str, dict[str, float]]
    typical_rows: list[int]  # indices into the feature matrix, nearest the center first


@dataclass(frozen=True)
class SegmentSummary:
    """The segments in cluster order, and the same statistics for all rows."""

    segments: list[Segment]
    overall: Segment
    columns: list[str]  # the reported columns, those that differ most between clusters first
    outlier_clusters: list[int]
    notes: list[str]
    sample_size: int  # the number of rows behind the medians and level shares
    statistics: list[ColumnStatistics] = field(repr=False, compare=False)  # of `columns`, for the plots
    clustered_columns: list[str] = field(repr=False)  # those of `columns` that the model was fitted on
    log_columns: list[str] = field(repr=False)

    def to_json(self) -> dict[str, Any]:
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
) -> SegmentSummary:
    """Describe each cluster by the columns of `data`, including those of a table that were not clustered.

    `assignment` is the result of `model.nearest(data)`, if it is already known.
    """
    model = get_clustering(model)
    data = preprocess_data(data, model)
    matrix = get_feature_matrix(data)
    weights = get_row_weights(data, matrix, sample_weight)
    labels, distances = select_clustered_rows(assignment or compute_assignment(matrix, model))
    if len(labels) != matrix.shape[0]:
        raise ValueError(f"assignment has {len(labels):,} labels, but data has {matrix.shape[0]:,} rows.")
    k = model.centers.shape[0]
    sample_size = int(np.clip(_MAX_SAMPLE_VALUES // matrix.shape[1], _MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS))
    sample = sample_stratified_rows(labels, sample_size, _MIN_CLUSTER_ROWS, weights)
    values = get_column_values(data, model, sample.indices)
    clustered_columns = set(get_clustered_columns(values, data))
    statistics = compute_column_statistics(values, labels[sample.indices], sample.weights, k)
    traits = select_traits(statistics, clustered_columns, k)

    sizes = np.bincount(labels, minlength=k)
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
    descriptions = format_descriptions(traits)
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
    outlier_clusters = _find_outlier_clusters(model, sizes, distances)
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
    """Return, for each categorical column, the shares of the levels most frequent in row `index`."""
    level_shares = {}
    for column in statistics:
        if isinstance(column, CategoricalStatistics):
            shares = column.shares[index]
            order = np.argsort(-shares, kind="stable")[:_MAX_REPORTED_LEVELS]
            level_shares[column.name] = {
                column.levels[level]: float(shares[level]) for level in order if shares[level] > 0
            }
    return level_shares


def _find_outlier_clusters(model: Clustering, sizes: np.ndarray, distances: np.ndarray) -> list[int]:
    """Return the clusters that hold very few rows and lie far from every other cluster."""
    is_small = sizes <= max(1, _MAX_OUTLIER_SIZE_RATIO * sizes.mean())
    candidates = np.flatnonzero(is_small & (sizes > 0))[:_MAX_OUTLIER_CANDIDATES]
    if not len(candidates) or is_small.all():
        return []
    center_distances = compute_distances(select_rows(model.centers, candidates), model.centers, model)
    min_outlier_distance = _MIN_OUTLIER_DISTANCE_RATIO * np.median(distances)
    is_distant = center_distances[:, ~is_small].min(axis=1) > min_outlier_distance
    return candidates[is_distant].tolist()


def _format_outlier_notes(outlier_clusters: list[int], sizes: np.ndarray) -> list[str]:
    if not outlier_clusters:
        return []
    names = format_list([str(cluster) for cluster in outlier_clusters])
    subject = f"Cluster {names} holds" if len(outlier_clusters) == 1 else f"Clusters {names} hold"
    rows = format_count(int(sizes[outlier_clusters].sum()), "outlying row")
    remaining_clusters = format_count(int(np.count_nonzero(sizes)) - len(outlier_clusters), "cluster")
    return [
        f"{subject} only {rows}, which leaves {remaining_clusters} for all the others. "
        "Check the outliers for errors, and remove them, take the log of their columns or raise k."
    ]
