"""Reductions over the labelled rows. Their memory does not grow with the number of batches."""

from typing import TYPE_CHECKING

import numpy as np

from ..analysis import find_central_rows
from ..analysis.sampling import create_generator
from ..pipeline.inputs import Assignment, LabeledBatch, PipelineInput
from ..utils.text import truncate_end

if TYPE_CHECKING:
    import pandas as pd

_MAX_STREAMED_SAMPLE_ROWS = 200_000  # labels and distances, for drift: 2.4 MB
MAX_NAME_LENGTH = 200  # characters; bounds the memory of the names when they are whole documents


class RowSelection:
    """For each of the first `cluster_count` clusters, the `max_rows` rows with the smallest keys."""

    def __init__(self, cluster_count: int, max_rows: int, use_locations: bool = True) -> None:
        self.cluster_count = cluster_count
        self.max_rows = max_rows
        self.use_locations = use_locations  # in place of blank names
        # Ordered by cluster, then by key, then by position in the input.
        self.labels = np.zeros(0, np.int32)
        self.keys = np.zeros(0)
        self.names: list[str] = []

    def add_batch(self, batch: LabeledBatch, keys: np.ndarray) -> None:
        candidates = np.flatnonzero(batch.labels < self.cluster_count)
        labels = np.concatenate([self.labels, batch.labels[candidates]])
        keys = np.concatenate([self.keys, keys[candidates]])
        selected = np.concatenate(find_central_rows(labels, keys, self.cluster_count, self.max_rows))
        # Only the names of the selected rows are converted to Python strings.
        previous_count = len(self.names)
        new_rows = candidates[selected[selected >= previous_count] - previous_count]
        new_names = iter(batch.get_names(new_rows, self.use_locations))
        self.names = [
            self.names[index] if index < previous_count else truncate_end(next(new_names), MAX_NAME_LENGTH)
            for index in selected.tolist()
        ]
        self.labels = labels[selected]
        self.keys = keys[selected]

    def get_names(self, cluster: int) -> list[str]:
        start, stop = np.searchsorted(self.labels, [cluster, cluster + 1])
        return self.names[start:stop]


class LabelStatistics:
    """The statistics of the rows that have a cluster.

    `central_rows` is filled with the rows nearest each center, and `random_rows` with a uniform sample of
    each cluster. Neither depends on how the rows are divided into batches.
    """

    def __init__(
        self,
        k: int,
        sample_rate: float,
        central_rows: RowSelection | None = None,
        random_rows: RowSelection | None = None,
    ) -> None:
        self.sizes = np.zeros(k, np.int64)
        self.weights = np.zeros(k)
        self.distance_sums = np.zeros(k)  # weighted, as is the next
        self.squared_distance_sum = 0.0
        self.central_rows = central_rows
        self.random_rows = random_rows
        # The columns are cluster, category and count, in order of first occurrence.
        self.pair_counts: pd.DataFrame | None = None
        self.notes: tuple[str, ...] = ()
        self._sample_rate = sample_rate
        self._sampled_labels: list[np.ndarray] = []
        self._sampled_distances: list[np.ndarray] = []
        self._rng = create_generator()

    def add_batch(self, batch: LabeledBatch) -> None:
        k = len(self.sizes)
        self.sizes += np.bincount(batch.labels, minlength=k)
        self.weights += np.bincount(batch.labels, batch.weights, k)
        weighted_distances = batch.distances if batch.weights is None else batch.distances * batch.weights
        self.distance_sums += np.bincount(batch.labels, weighted_distances, k)
        self.squared_distance_sum += float(weighted_distances @ batch.distances)

        random_keys = self._rng.random(len(batch.labels))
        is_sampled = random_keys < self._sample_rate
        self._sampled_labels.append(batch.labels[is_sampled])
        self._sampled_distances.append(batch.distances[is_sampled])
        if self.central_rows is not None:
            self.central_rows.add_batch(batch, batch.distances)
        if self.random_rows is not None:
            self.random_rows.add_batch(batch, random_keys)
        if batch.categories is not None:
            import pandas as pd

            pairs = pd.DataFrame({"cluster": batch.labels, "category": batch.categories.array, "count": 1})
            self.pair_counts = _sum_pairs(pd.concat([self.pair_counts, pairs]))

    def get_inertia(self, metric: str) -> float:
        return self.squared_distance_sum if metric == "euclidean" else float(self.distance_sums.sum())

    def get_sampled_assignment(self) -> tuple[np.ndarray, np.ndarray]:
        """The labels and distances of all rows of loaded input, or of a uniform sample of streamed input."""
        return np.concatenate(self._sampled_labels), np.concatenate(self._sampled_distances)

    def count_categories(self) -> "pd.Series":
        """The number of rows in each category, largest first."""
        assert self.pair_counts is not None
        totals = self.pair_counts.groupby("category", sort=False)["count"].sum()
        return totals.sort_values(ascending=False, kind="stable")

    def merge_spellings(self) -> None:
        """Give categories such as Soup and soup their most common spelling, as the table reader does."""
        from ..io.tables.spellings import build_canonical_names, format_spelling_notes

        assert self.pair_counts is not None
        canonical_names = build_canonical_names(self.count_categories().to_dict())
        categories = self.pair_counts.category
        self.pair_counts["category"] = categories.map(canonical_names).fillna(categories)
        self.pair_counts = _sum_pairs(self.pair_counts)
        self.notes += format_spelling_notes("categories", canonical_names)


def compute_label_statistics(
    data: PipelineInput,
    assignment: Assignment,
    k: int,
    central_rows: RowSelection | None = None,
    random_rows: RowSelection | None = None,
) -> LabelStatistics:
    sample_rate = _MAX_STREAMED_SAMPLE_ROWS / data.row_count if data.is_streamed else 1.0
    statistics = LabelStatistics(k, sample_rate, central_rows, random_rows)
    for batch in data.iterate_labeled_batches(assignment):
        statistics.add_batch(batch)
    if data.label and data.merges_spellings:
        statistics.merge_spellings()
    return statistics


def _sum_pairs(pairs: "pd.DataFrame") -> "pd.DataFrame":
    """One row for each distinct pair. Rows with a missing category are dropped."""
    return pairs.groupby(["cluster", "category"], sort=False, as_index=False)["count"].sum()
