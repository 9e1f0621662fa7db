"""What each cluster is: a segment of a table, a set of tags or a topic of vectors."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from .. import analysis
from ..analysis.features import get_column_values
from ..analysis.inputs import compute_assignment, get_feature_matrix
from ..analysis.stability import MAX_STABILITY_K, MIN_SAMPLED_STABILITY
from ..analysis.topics import MAX_TOPICS
from ..analysis.totals import Totals, compute_totals, read_summed_columns
from ..api.model_input import get_model_columns
from ..api.result import Clustering
from ..io.columns import is_id_name
from ..io.distances import convert_distances
from ..pipeline.inputs import Assignment, PipelineInput, TableInput
from ..utils.caching import cached_property
from ..utils.keywords import format_option
from ..utils.text import truncate_end
from .statistics import MAX_NAME_LENGTH, LabelStatistics, RowSelection, compute_label_statistics

if TYPE_CHECKING:
    from ..io.tables import Dataset

ClusterKind: TypeAlias = Literal["segments", "tags", "topics"]

MAX_READABLE_DIMENSIONS = 30  # more unnamed columns are the coordinates of a vector, not measurements
_MIN_STREAMED_ROWS = 6000
_MAX_STREAMED_ROWS = 20_000  # as many as a scatter plot draws
_MAX_STREAMED_VALUES = 2_000_000  # bounds the sample of wide rows, of which the analysis makes float64 copies
_MAX_DESCRIBED_SEGMENTS = 300  # bounds summary.json and the page, since each has up to 40 medians
_MAX_PROJECTED_TAG_CLUSTERS = 10  # two principal components of tags separate only a few clusters
_TYPICAL_ROW_COUNT = 5
_EXAMPLE_ROW_COUNT = 3
_CENTRAL_ROW_COUNT = 15  # more than are shown, because repeated names are dropped
_WORD_SAMPLE_ROWS = 50_000  # over all clusters
_MAX_WORD_SAMPLE_CLUSTER_ROWS = 2000  # gives a word's share a standard error of about one point
_DESCRIPTION_WORD_COUNT = 6
_DESCRIPTION_TAG_COUNT = 2  # tags are longer than words, and each is also listed with its share


def get_cluster_kind(data: PipelineInput, model: Clustering) -> ClusterKind:
    preprocessor_kind = getattr(model.preparation, "kind", None)
    if preprocessor_kind == "tags":
        return "tags"
    if preprocessor_kind == "vectors" or data.is_sparse:
        return "topics"
    has_column_names = preprocessor_kind == "table" or get_model_columns(model) is not None
    return "segments" if has_column_names or len(data.columns) <= MAX_READABLE_DIMENSIONS else "topics"


def uses_topic_map(kind: ClusterKind, k: int, dimension: int) -> bool:
    """Return whether clusters.png is a map of the centers, because a projection would show little."""
    if kind == "segments" or dimension <= MAX_READABLE_DIMENSIONS:
        return False
    return kind == "topics" or k > _MAX_PROJECTED_TAG_CLUSTERS


class ClusterDescriber:
    """Describes the clusters from one pass over `assignment`, and from rows in memory where it needs them."""

    def __init__(
        self, data: PipelineInput, model: Clustering, assignment: Assignment, sums: str | Sequence[str] | None
    ) -> None:
        self.sums = sums
        self.data = data
        self.model = model
        self.assignment = assignment
        self.k = model.centers.shape[0]
        self.kind = get_cluster_kind(data, model)
        self.described_count = min(self.k, _MAX_DESCRIBED_SEGMENTS if self.kind == "segments" else MAX_TOPICS)

    @cached_property
    def statistics(self) -> LabelStatistics:
        central_rows = RowSelection(self.described_count, _CENTRAL_ROW_COUNT)
        random_rows = None
        name_column = self.data.name_column
        if self.kind == "topics" and name_column is not None and not is_id_name(name_column):
            max_rows = min(_WORD_SAMPLE_ROWS // self.described_count, _MAX_WORD_SAMPLE_CLUSTER_ROWS)
            random_rows = RowSelection(self.described_count, max_rows, use_locations=False)
        return compute_label_statistics(self.data, self.assignment, self.k, central_rows, random_rows)

    @cached_property
    def rows(self) -> "Dataset | np.ndarray":
        """All rows that have a cluster, or a sample of streamed input."""
        return load_analysis_rows(self.data, self.model)

    @property
    def loaded_row_count(self) -> int:
        return get_feature_matrix(self.rows).shape[0]

    @cached_property
    def segments(self) -> analysis.SegmentSummary | None:
        if self.kind != "segments":
            return None
        if self.data.is_streamed:
            return analysis.describe_segments(self.rows, self.model, sums=(), sizes=self.statistics.sizes)
        return analysis.describe_segments(
            self.rows, self.model, sums=(), assignment=self.statistics.get_sampled_assignment()
        )

    @cached_property
    def topics(self) -> list[analysis.Topic]:
        """The topics of vectors or of tags. Sizes, spreads and central names are those of all rows."""
        statistics = self.statistics
        sample = statistics.random_rows or RowSelection(0, 0)
        topics = analysis.describe_topics(
            self.model, (sample.labels, sample.keys), sample.names or None, sizes=statistics.sizes
        )
        if self.kind == "tags":
            topics = [
                replace(topic, words=[tag["tag"] for tag in self._tags.get(topic.cluster, [])])
                for topic in topics
            ]
        return [
            replace(
                topic,
                spread=self._get_spread(topic.cluster),
                central_rows=[],
                central_names=self.get_typical_names(topic.cluster),
            )
            for topic in topics
        ]

    @cached_property
    def totals(self) -> Totals:
        if self.data.is_streamed and self.sums:
            raise ValueError(f"{format_option('sums')} needs the rows in memory, but the input is streamed.")
        rows = self.rows if self.sums or self.kind == "segments" else None
        columns = read_summed_columns(rows, rows, self.model, self.sums)
        labels, _ = self.statistics.get_sampled_assignment()
        return compute_totals(columns, rows, labels, getattr(rows, "weights", None), self.k)

    def compute_stability(self) -> list[float | None] | None:
        """Return each cluster's stability, or None for one that is undetermined.

        The whole result is None above `MAX_STABILITY_K`, or with fewer rows in memory than clusters.
        """
        if self.k > MAX_STABILITY_K:
            return None
        weights = getattr(self.rows, "weights", None)
        if (self.loaded_row_count if weights is None else np.count_nonzero(weights)) < self.k:
            return None
        min_value = MIN_SAMPLED_STABILITY if self.loaded_row_count < self.statistics.sizes.sum() else 0
        stability = analysis.compute_stability(self.rows, self.model)
        return [value if value >= min_value else None for value in stability]

    def build_drift_baseline(self) -> analysis.DriftBaseline:
        assignment = self.statistics.get_sampled_assignment()
        if self.model.has_size_limits:  # new rows get their nearest center, whatever the limits
            unlimited_model = replace(self.model, size_min=None, size_max=None)
            assignment = compute_assignment(get_feature_matrix(self.rows), unlimited_model)
        return analysis.build_drift_baseline(
            self.rows if self.kind == "segments" else None,
            self.model,
            assignment=assignment,
            sizes=self.statistics.sizes,
        )

    def describe_clusters(self) -> list[dict[str, Any]]:
        """The entries of `clusters` in the summary."""
        statistics = self.statistics
        shares = statistics.weights / statistics.weights.sum()
        clusters: list[dict[str, Any]] = [
            {
                "cluster": cluster,
                "size": int(statistics.sizes[cluster]),
                "share": float(shares[cluster]),
                "description": "" if statistics.sizes[cluster] else "empty",
                "spread": self._get_spread(cluster),
                "typical": self.get_typical_names(cluster),
            }
            for cluster in range(self.described_count)
        ]
        for entry, sums in zip(clusters, self.totals.sums, strict=False):
            entry |= {"sums": sums} if sums else {}
        for cluster, example in self._generate_examples():
            clusters[cluster].setdefault("examples", []).append(example)
        if self.segments is not None:
            for entry, segment in zip(clusters, self.segments.segments, strict=False):
                if segment.share:  # a sample of streamed rows may miss a cluster
                    entry["description"] = segment.description
                entry |= {"medians": segment.medians, "level_shares": segment.level_shares}
            return clusters

        term_count = _DESCRIPTION_TAG_COUNT if self.kind == "tags" else _DESCRIPTION_WORD_COUNT
        topics = {topic.cluster: topic for topic in self.topics}
        for cluster, entry in enumerate(clusters):
            topic = topics.get(cluster)
            words = [] if topic is None else topic.words
            if words:
                entry["description"] = ", ".join(words[:term_count])
            entry |= {"tags": self._tags.get(cluster, [])} if self.kind == "tags" else {"words": words}
            entry["neighbors"] = [] if topic is None else list(map(asdict, topic.neighbors))
        return clusters

    def _generate_examples(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """Yield the cluster, and the name and the values or tags, of the rows nearest each center."""
        if self.kind == "topics" or not isinstance(self.data, TableInput):
            return
        dataset = self.data.dataset
        labels, distances = self.statistics.get_sampled_assignment()
        central_rows = analysis.find_central_rows(labels, distances, self.k, _EXAMPLE_ROW_COUNT)
        indices = np.concatenate(central_rows[: self.described_count])
        if self.segments is None:
            tags = np.array(dataset.columns, object)
            contents = [{"tags": tags[columns].tolist()} for columns in dataset.matrix[indices].tolil().rows]
        else:
            import pandas as pd

            frame = pd.DataFrame(get_column_values(dataset, self.model, indices))[self.segments.columns]
            records = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
            contents = [{"values": record} for record in records]
        for index, name, content in zip(indices, dataset.get_item_names(indices), contents, strict=True):
            yield int(labels[index]), {"name": truncate_end(name, MAX_NAME_LENGTH)} | content

    @cached_property
    def _tags(self) -> dict[int, list[dict[str, Any]]]:
        tags: dict[int, list[dict[str, Any]]] = {}
        ranked_tags = analysis.distinctive_tags(self.rows, self.model).drop(columns="column")
        for record in ranked_tags.to_dict("records"):
            tags.setdefault(record.pop("cluster"), []).append(record)
        return tags

    def _get_spread(self, cluster: int) -> float | None:
        weight = self.statistics.weights[cluster]
        if not weight:
            return None
        return float(convert_distances(self.statistics.distance_sums[cluster] / weight, self.model))

    def get_typical_names(self, cluster: int) -> list[str]:
        central_rows = self.statistics.central_rows
        assert central_rows is not None
        return list(dict.fromkeys(central_rows.get_names(cluster)))[:_TYPICAL_ROW_COUNT]


def load_analysis_rows(data: PipelineInput, model: Clustering) -> "Dataset | np.ndarray":
    max_rows = np.clip(_MAX_STREAMED_VALUES // len(data.columns), _MIN_STREAMED_ROWS, _MAX_STREAMED_ROWS)
    return data.load_analysis_rows(model.metric, int(max_rows))
