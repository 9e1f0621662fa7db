"""The fits and scores of a sweep over k, maintained so that the inertia never increases with k."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..api.model_input import describe_input, get_preparation
from ..api.result import Clustering
from ..arrays import to_host
from ..runtime.options import Resources
from . import scores
from .inputs import (
    compute_assignment,
    fit_without_warning,
    get_feature_matrix,
    get_row_weights,
    prepare_host_points,
    select_rows,
)
from .outliers import count_cluster_rows, find_outlier_clusters
from .sampling import is_frequency_weights, sample_weighted_rows
from .separation import Separation, measure_separation
from .silhouette import MAX_SILHOUETTE_ROWS, compute_silhouettes

_EXACT_FIT_TOLERANCE = 1e-14  # relative to the inertia at k=1; anything lower is rounding error
_RESOURCE_OPTIONS = ("backend", "kernels", "n_threads")


@dataclass
class SweepEntry:
    """The fit at one k. `model` has no labels, since those of every k would take n × len(ks) memory."""

    model: Clustering
    sample_labels: np.ndarray
    inertia: float
    largest_cluster_share: float
    outlier_clusters: np.ndarray
    segment_count: int  # of the clusters that are not outliers
    calinski_harabasz: float
    davies_bouldin: float
    bic: float
    silhouette: float = np.nan


class SweepState:
    """A mapping from k to its `SweepEntry`. `report_progress` takes a description of each step."""

    def __init__(
        self,
        data: object,
        sample_weight: ArrayLike | None,
        options: dict[str, Any],
        report_progress: Callable[[str], None],
    ) -> None:
        self._matrix = get_feature_matrix(data)
        self._weights = get_row_weights(data, self._matrix, sample_weight)
        self._input_fields = describe_input(data)
        self._metric = options["metric"] or getattr(get_preparation(data), "metric", "euclidean")
        self._fit_options = options | {"metric": self._metric}
        self._sample_fit_options = {name: options[name] for name in _RESOURCE_OPTIONS} | {"random_state": 0}
        self._entries: dict[int, SweepEntry] = {}
        self._separations: dict[tuple[int, int | None], Separation] = {}
        self.is_exhausted = False  # whether an automatic sweep ended at its limit or at an exact fit
        self._report_progress = report_progress

        # Fitted first, so that invalid data raises the error of kmeans().
        single_cluster_model = fit_without_warning(self._matrix, 1, self._weights, self._fit_options)
        self._total_inertia = float(single_cluster_model.inertia)
        self.row_count = self._matrix.shape[0]
        self._weight_per_row = 1.0  # converts weights to the row counts of Calinski–Harabasz and BIC
        self._sample = sample_weighted_rows(self.row_count, MAX_SILHOUETTE_ROWS, self._weights)
        self._sample_rows = select_rows(self._matrix, self._sample.indices)
        if self._weights is not None:
            self.row_count = int(np.count_nonzero(self._weights))
            if not is_frequency_weights(self._weights):
                self._weight_per_row = float(self._weights.sum() / self.row_count)
        self._add_entry(single_cluster_model)

    def __getitem__(self, k: int) -> SweepEntry:
        return self._entries[k]

    @property
    def ks(self) -> list[int]:
        return sorted(self._entries)

    @property
    def max_k(self) -> int:
        return max(self._entries)

    @property
    def has_exact_fit(self) -> bool:
        """Whether every distinct row is a center at `max_k`, so that no larger k is meaningful."""
        return self._is_exact_fit(self[self.max_k].inertia)

    def fit_ks(self, ks: Iterable[int]) -> None:
        """Fit and score each of `ks` that has no entry yet."""
        new_ks = sorted(set(ks) - set(self._entries))
        changed_ks = set()
        for k in new_ks:
            self._report_progress(f"Fitting k={k}")
            previous_k = max(fitted_k for fitted_k in self._entries if fitted_k < k)
            if not self._is_exact_fit(self[previous_k].inertia):
                changed_ks.add(self._add_entry(self._fit_new_k(k, previous_k)))
        # Restore monotonicity after a poor initialization, or after a better fit at a smaller k.
        for previous_k, k in pairwise(self.ks):
            if self[k].inertia > self[previous_k].inertia:
                changed_ks.add(self._add_entry(self._fit_with_warm_start(k, previous_k)))
        self._report_progress("Scoring")
        entries = [self[k] for k in changed_ks]
        silhouettes = self._compute_mean_silhouettes([entry.sample_labels for entry in entries])
        for entry, silhouette in zip(entries, silhouettes, strict=True):
            entry.silhouette = silhouette

    def has_better_clusters(self, k: int, min_silhouette: float) -> bool:
        """Return whether one Lloyd run on the sample alone gives clear clusters above `min_silhouette`."""
        self._report_progress(f"Estimating the silhouette at k={k}")
        options = self._sample_fit_options | {"metric": self._metric, "algorithm": "lloyd"}
        labels = to_host(fit_without_warning(self._sample_rows, k, self._sample.weights, options).labels)
        if self._compute_mean_silhouettes([labels])[0] <= min_silhouette:
            return False
        return self._measure_sample_separation(labels, np.ones(len(labels), bool)).is_clear

    def measure_separation(self, k: int, parent_k: int | None = None) -> Separation:
        """Test the segments at `k`; with `parent_k`, only within the largest cluster at that k."""
        if (k, parent_k) not in self._separations:
            self._report_progress(f"Comparing k={k} with noise")
            labels = self[k].sample_labels
            is_tested = ~np.isin(labels, self[k].outlier_clusters)
            if parent_k is not None:
                parent_labels = self[parent_k].sample_labels
                is_tested &= parent_labels == np.bincount(parent_labels, self._sample.weights).argmax()
            self._separations[k, parent_k] = self._measure_sample_separation(labels, is_tested)
        return self._separations[k, parent_k]

    def _measure_sample_separation(self, labels: np.ndarray, is_tested: np.ndarray) -> Separation:
        rows = prepare_host_points(select_rows(self._sample_rows, np.flatnonzero(is_tested)), self._metric)
        weights = None if self._sample.weights is None else self._sample.weights[is_tested]
        options = self._sample_fit_options | self._get_sample_resources()
        return measure_separation(rows, labels[is_tested], weights, options)

    def _get_sample_resources(self) -> dict[str, Any]:
        """Scores must not load or compile kernels that the fits did not need."""
        resources = {name: self._fit_options[name] for name in _RESOURCE_OPTIONS}
        return resources | ({"kernels": "portable"} if self[self.max_k].model.kernels == "portable" else {})

    def build_model(self, k: int) -> Clustering:
        """Return the fit at `k` with its labels and the input's preprocessor."""
        model = self[k].model
        return replace(model, labels=model.predict(self._matrix), **self._input_fields)

    def _is_exact_fit(self, inertia: float) -> bool:
        return inertia <= _EXACT_FIT_TOLERANCE * self._total_inertia

    def _fit_new_k(self, k: int, previous_k: int) -> Clustering:
        if self._fit_options["init"] != "auto":
            return fit_without_warning(self._matrix, k, self._weights, self._fit_options)
        return self._fit_with_warm_start(k, previous_k)

    def _fit_with_warm_start(self, k: int, previous_k: int) -> Clustering:
        options = self._fit_options | {"init": "auto", "start": self[previous_k].model.centers}
        return fit_without_warning(self._matrix, k, self._weights, options)

    def _compute_mean_silhouettes(self, labelings: list[np.ndarray]) -> list[float]:
        model = replace(self[1].model, resources=Resources(**self._get_sample_resources()))
        silhouettes = compute_silhouettes(self._sample_rows, labelings, model, self._sample.weights)
        return np.average(silhouettes, axis=1, weights=self._sample.weights).tolist() if labelings else []

    def _add_entry(self, model: Clustering) -> int:
        """Store `model` with its scores, and return its k."""
        labels, distances = compute_assignment(self._matrix, model)
        inertia = float(model.inertia)
        cluster_sizes = np.bincount(labels, self._weights) / self._weight_per_row
        k = model.centers.shape[0]
        if self._is_exact_fit(inertia):  # drop the empty clusters
            nonempty = np.flatnonzero(cluster_sizes)
            k = len(nonempty)
            centers, weights = (select_rows(values, nonempty) for values in (model.centers, model.weights))
            model = replace(model, centers=centers, weights=weights)
            labels, distances = compute_assignment(self._matrix, model)
        total_size = float(cluster_sizes.sum())
        feature_count = self._matrix.shape[1]
        row_counts = count_cluster_rows(labels, self._weights, k)
        outlier_clusters = find_outlier_clusters(
            model, row_counts, np.average(distances, weights=self._weights)
        )
        self._entries[k] = SweepEntry(
            model=replace(model, labels=None),
            sample_labels=labels[self._sample.indices],
            inertia=inertia,
            largest_cluster_share=cluster_sizes.max() / total_size,
            outlier_clusters=outlier_clusters,
            segment_count=k - len(outlier_clusters),
            calinski_harabasz=scores.compute_calinski_harabasz(inertia, self._total_inertia, total_size, k),
            davies_bouldin=scores.compute_davies_bouldin(model, labels, distances, self._weights),
            bic=scores.compute_bic(
                inertia / self._weight_per_row, cluster_sizes, feature_count, self._metric
            ),
        )
        return k
