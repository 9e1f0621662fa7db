"""The results of one fit, and the summaries of `fit` and `predict`."""

from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from .. import __version__, analysis
from ..analysis.categories import MAX_PROFILE_PAIRS, select_significant_lifts
from ..analysis.inputs import get_clustering
from ..api.model_input import match_without_reading, read_table_for_model, takes_raw_numbers
from ..api.result import Clustering
from ..arrays import to_host
from ..io.shards import Shards
from ..pipeline.inputs import Assignment, PipelineInput, TableInput
from ..pipeline.shards import ShardInput, StreamingConfig
from ..runtime.validation import as_matrix
from ..utils.caching import cached_property
from ..utils.text import format_list
from .descriptions import MAX_READABLE_DIMENSIONS, ClusterDescriber, load_analysis_rows
from .statistics import LabelStatistics, compute_label_statistics

if TYPE_CHECKING:
    import pandas as pd

    from ..plots import History

Summary: TypeAlias = dict[str, Any]  # JSON values only

# These bound the size of summary.json; profile.csv is complete.
_MAX_LISTED_CATEGORIES = 300
_MAX_FINDINGS = 20


@dataclass(frozen=True, eq=False)
class Run:
    """A model fitted on all of `data`, or on a sample of it. `data` is anything that the model labels."""

    data: object
    model: Clustering
    sweep: analysis.Sweep | None = None
    history: "History | None" = None  # for the figures of the steps
    extras: Summary = field(default_factory=dict)  # additional entries for the summary
    known_assignment: Assignment | None = None  # if the fit computed it
    has_labels: bool = True  # False: centers only, and no row is labelled

    def __post_init__(self) -> None:
        object.__setattr__(self, "model", get_clustering(self.model))  # it may be a fitted KMeans

    @property
    def k(self) -> int:
        return self.model.centers.shape[0]

    @cached_property
    def input(self) -> PipelineInput:
        return _open_input(self.data, self.model)

    @cached_property
    def assignment(self) -> Assignment:
        if self.known_assignment is not None:
            return self.known_assignment
        return self.input.assign_clusters(self.model)

    @cached_property
    def describer(self) -> ClusterDescriber:
        return ClusterDescriber(self.input, self.model, self.assignment)

    @property
    def statistics(self) -> LabelStatistics:
        return self.describer.statistics

    @cached_property
    def profile(self) -> "pd.DataFrame | None":
        """Each cluster against each category. None without a label, or with too many pairs to list."""
        pairs = self.statistics.pair_counts if self.has_labels else None
        if pairs is None or self.k * pairs.category.nunique() > MAX_PROFILE_PAIRS:
            return None
        return analysis.profile(pairs.cluster.to_numpy(), pairs.category, counts=pairs["count"].to_numpy())

    @cached_property
    def summary(self) -> Summary:
        model = self.model
        summary = {
            "version": __version__,
            "inputs": self.input.names,
            "k": self.k,
            "rows": self.input.row_count,
            "clustered_rows": None,
            "fitted_rows": None,
            **self.input.describe_features(),
            "name": self.input.name_column,
            "dimensions": model.centers.shape[1],
            "streamed": self.input.is_streamed,
            "metric": model.metric,
            "inertia": None,
            "n_iter": None if model.n_iter is None else int(model.n_iter),
            "converged": None if model.converged is None else bool(model.converged),
            "sizes": None,
            "stability": None,
            "backend": model.backend,
            "kernels": model.kernels,
            "notes": list(self.input.notes),
            "fit_notes": list(model.notes),
        }
        if model.has_size_limits:
            summary |= {"size_min": model.size_min, "size_max": model.size_max}
        if model.breaks is not None:
            summary["breaks"] = to_host(model.breaks).tolist()
        if self.sweep is not None:
            summary["sweep"] = self.sweep.to_json() | {"rows": self.sweep.model.labels.shape[0]}
        if not self.has_labels:
            return summary | {"clusters": []} | self.extras
        summary |= self._summarize_rows()
        if self.input.label is not None:
            summary |= self._compare_with_label()
        summary["clusters"] = self._describe_clusters()
        return summary | self.extras

    def build_saved_model(self) -> Clustering:
        """The model, with the baseline by which `predict` describes the clusters and reports drift."""
        if not self.has_labels:
            return self.model
        baseline = self.describer.build_drift_baseline()
        baseline["descriptions"] = [cluster["description"] for cluster in self.summary["clusters"]]
        return replace(self.model, drift_baseline=baseline)

    def get_centers(self) -> np.ndarray:
        """The centers in the original units."""
        preparation = self.model.preparation
        if preparation is not None and preparation.kind == "table":
            return preparation.inverse_transform(self.model.centers)
        return to_host(self.model.centers)

    def _summarize_rows(self) -> Summary:
        statistics = self.statistics
        clustered_rows = int(statistics.sizes.sum())
        fit_labels = self.model.labels
        entries: Summary = {
            "clustered_rows": clustered_rows,
            "fitted_rows": clustered_rows if fit_labels is None else min(fit_labels.shape[0], clustered_rows),
            "inertia": statistics.get_inertia(self.model.metric),
            "sizes": statistics.sizes.tolist(),
            "stability": self.describer.compute_stability(),
            "notes": [*self.input.notes, *statistics.notes],
        }
        if (segments := self.describer.segments) is not None:
            entries["described_columns"] = segments.columns
            entries["overall"] = {
                "medians": segments.overall.medians,
                "level_shares": segments.overall.level_shares,
                "sample_size": segments.sample_size,
            }
            entries["outlier_clusters"] = segments.outlier_clusters
            names = [
                name
                for cluster in segments.outlier_clusters
                for name in self.describer.get_typical_names(cluster)
            ]
            entries["notes"] += [
                f"{note.removesuffix('.')}: {format_list(names)}." for note in segments.notes
            ]
        return entries

    def _compare_with_label(self) -> Summary:
        pairs = self.statistics.pair_counts
        assert pairs is not None
        scores = analysis.agreement(
            pairs.cluster.to_numpy(), pairs.category, counts=pairs["count"].to_numpy()
        )
        category_sizes = self.statistics.count_categories()
        labeled_rows = int(category_sizes.sum())
        entries = {
            "label": self.input.label,
            "rows_without_label": int(self.statistics.sizes.sum()) - labeled_rows,
            **asdict(scores),
            "overall_shares": (category_sizes.head(_MAX_LISTED_CATEGORIES) / labeled_rows).to_dict(),
            "categories": len(category_sizes),
        }
        if self.profile is not None:
            findings = select_significant_lifts(self.profile).head(_MAX_FINDINGS)
            entries["findings"] = findings.drop(columns=["could_be_chance", "strength"]).to_dict("records")
        return entries

    def _compute_ranges(self) -> list[list[float] | None]:
        """For one column: each cluster's least and greatest value in original units, or None if empty."""
        rows = load_analysis_rows(self.input, self.model)
        values = as_matrix(getattr(rows, "matrix", rows)).to_dense()[0, :, 0]
        labels = self.assignment[:, 0].astype(np.intp)
        extremes = np.full((2, self.k), np.nan)
        np.fmin.at(extremes[0], labels, values)
        np.fmax.at(extremes[1], labels, values)
        preparation = self.model.preparation
        if preparation is not None and preparation.kind == "table":
            extremes = preparation.inverse_transform(extremes[..., None])[..., 0]
        # Rounding hides the error of the inverse transform, which is relative to the largest value.
        digits = 6 if values.dtype == np.float32 else 13
        magnitude = np.nanmax(np.abs(extremes)) or 1
        extremes = extremes.round(digits - int(np.log10(magnitude))) + 0.0
        return [None if np.isnan(low) else [low, high] for low, high in extremes.T.tolist()]

    def _describe_clusters(self) -> list[Summary]:
        clusters = self.describer.describe_clusters()
        has_columns = getattr(self.model.preparation, "kind", "table") == "table"
        if has_columns and self.model.centers.shape[1] <= MAX_READABLE_DIMENSIONS:
            for cluster, center in zip(clusters, self.get_centers(), strict=False):
                cluster["center"] = center.tolist()
        if self.model.breaks is not None and not self.input.is_streamed:
            for cluster, value_range in zip(clusters, self._compute_ranges(), strict=False):
                cluster["range"] = value_range
        if self.profile is not None:
            most_common = self.profile.loc[self.profile.groupby("cluster")["count"].idxmax()]
            for row in most_common[most_common.cluster < len(clusters)].itertuples():
                clusters[row.cluster] |= {"commonest": row.category, "commonest_share": row.share}
        return clusters


def summarize_prediction(data: PipelineInput, model: Clustering, assignment: Assignment) -> Summary:
    k = model.centers.shape[0]
    statistics = compute_label_statistics(data, assignment, k)
    return {
        "k": k,
        "rows": data.row_count,
        "clustered_rows": int(statistics.sizes.sum()),
        "sizes": statistics.sizes.tolist(),
        "descriptions": model.drift_baseline.get("descriptions", []) if model.drift_baseline else [],
        "filled": data.describe_features().get("filled", {}),
        "notes": list(data.notes),
        "drift": _summarize_drift(data, model, statistics),
    }


def _summarize_drift(data: PipelineInput, model: Clustering, statistics: LabelStatistics) -> Summary | None:
    """None if the model has no baseline, or no row has a cluster."""
    baseline = model.drift_baseline
    assignment = statistics.get_sampled_assignment()
    if baseline is None or not len(assignment[0]):
        return None
    rows = None
    if baseline["numeric_columns"] or baseline["categorical_columns"]:
        rows = load_analysis_rows(data, model)
        if takes_raw_numbers(
            model.preparation
        ):  # the reader has already put the columns in the model's order
            rows = getattr(rows, "matrix", rows)
    if data.is_sparse:  # the columns of a sparse matrix are not compared
        baseline = baseline | {"numeric_columns": {}}
    return analysis.compute_drift(rows, model, baseline, assignment=assignment).to_json()


def _open_input(data: object, model: Clustering) -> PipelineInput:
    if isinstance(data, PipelineInput):
        return data
    from ..io.tables import Dataset

    if model.centers.ndim != 2:
        raise ValueError(f"A Run takes one model, not a batch; its centers have shape {model.centers.shape}.")
    if isinstance(data, Dataset) and data.preparation == model.preparation:
        return TableInput(data.filter_for_metric(model.metric))
    rows = match_without_reading(data, model)
    if rows is None:
        return TableInput(read_table_for_model(data, model).filter_for_metric(model.metric))
    if isinstance(rows, Shards):
        return ShardInput(rows, StreamingConfig(model.resources.memory_limit))
    return TableInput.from_rows(rows, model)
