"""The results of one fit, and the summaries of `fit` and `predict`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from .. import __version__, analysis
from ..analysis.categories import MAX_PROFILE_PAIRS, select_significant_lifts
from ..analysis.features import restore_units
from ..analysis.inputs import get_clustering
from ..analysis.refit import compare_refit
from ..api.model_input import match_rows, takes_raw_numbers
from ..api.result import Clustering
from ..arrays import to_host
from ..io.shards import Shards
from ..pipeline.inputs import Assignment, PipelineInput, TableInput
from ..pipeline.shards import ShardInput, StreamingConfig
from ..runtime.validation import as_matrix
from ..utils.caching import cached_property
from ..utils.text import format_list
from .descriptions import MAX_READABLE_DIMENSIONS, ClusterDescriber, load_analysis_rows, uses_topic_map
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
    """A fitted model with its data, from which the summary and the files of an output directory are made.

    Attributes
    ----------
    data : array, data frame, Table, TagSet or shards
        Any rows that the model labels. It may have been fitted on a sample of them.
    model : Clustering or KMeans
        The fitted model.
    sweep : Sweep or None
        The result of `choose_k`, for the section on the choice of k.
    history : History or None
        The `callback` of the fit, for the pictures of the steps.
    extras : dict
        Additional entries for the summary.
    known_assignment : array (n, 2) or None
        The label and distance of each row, if the fit computed them.
    has_labels : bool
        False describes only the centres, and labels no row.
    sums : str, sequence of str or None
        The columns to total in each cluster, as in `describe_segments`.
    previous_model : Clustering or None
        The model that `model` is a refit of, for the comparison of the two.

    Examples
    --------
    >>> from xkmeans import kmeans, read_table
    >>> from xkmeans.report import Run
    >>> melons = read_table("examples/watermelon.csv")
    >>> Run(melons, kmeans(melons, 3, random_state=0)).summary["rows"]
    30
    """

    data: object
    model: Clustering
    sweep: analysis.Sweep | None = None
    history: History | None = None
    extras: Summary = field(default_factory=dict)
    known_assignment: Assignment | None = None
    has_labels: bool = True
    sums: str | Sequence[str] | None = None
    previous_model: Clustering | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "model", get_clustering(self.model))  # it may be a fitted KMeans

    @property
    def k(self) -> int:
        """The number of clusters."""
        return self.model.centers.shape[0]

    @cached_property
    def input(self) -> PipelineInput:
        """`data` behind the interface that tables, tag sets and shards share."""
        return _open_input(self.data, self.model)

    @cached_property
    def assignment(self) -> Assignment:
        """The label and the distance of each row."""
        if self.known_assignment is not None:
            return self.known_assignment
        return self.input.assign_clusters(self.model)

    @cached_property
    def describer(self) -> ClusterDescriber:
        """The descriptions of the clusters, each computed on first use."""
        return ClusterDescriber(self.input, self.model, self.assignment, self.sums)

    @property
    def statistics(self) -> LabelStatistics:
        """The sizes, distances and category counts of the clusters."""
        return self.describer.statistics

    @cached_property
    def profile(self) -> pd.DataFrame | None:
        """Each cluster against each category. None without a label, or with too many pairs to list."""
        pairs = self.statistics.pair_counts if self.has_labels else None
        if pairs is None or self.k * pairs.category.nunique() > MAX_PROFILE_PAIRS:
            return None
        return analysis.profile(pairs.cluster.to_numpy(), pairs.category, counts=pairs["count"].to_numpy())

    @cached_property
    def summary(self) -> Summary:
        """The contents of `summary.json`."""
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
            return add_names(summary | {"clusters": []}, model.names) | self.extras
        summary |= self._summarize_rows()
        if self.input.label is not None:
            summary |= self._compare_with_label()
        summary["clusters"] = self._describe_clusters()
        if self.previous_model is not None:
            summary["refit"] = self._compare_with_previous_model(self.previous_model, summary)
        return add_names(summary, model.names) | self.extras

    def build_saved_model(self) -> Clustering:
        """Return the model with the baseline by which `predict` describes the clusters and reports drift."""
        if not self.has_labels:
            return self.model
        baseline = self.describer.build_drift_baseline()
        baseline["descriptions"] = [cluster["description"] for cluster in self.summary["clusters"]]
        return replace(self.model, drift_baseline=baseline)

    def get_centers(self) -> np.ndarray:
        """Return the centres in the original units."""
        return restore_units(to_host(self.model.centers), self.model)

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
        if self.input.is_streamed and not uses_topic_map(
            self.describer.kind, self.k, self.model.centers.shape[1]
        ):
            entries["sampled_rows"] = self.describer.loaded_row_count
        totals = self.describer.totals
        if totals.sums[-1]:
            entries["sums"] = {name: sums["total"] for name, sums in totals.sums[-1].items()}
            entries["notes"] = totals.notes + entries["notes"]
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
            outlier_notes = [f"{note.removesuffix('.')}: {format_list(names)}." for note in segments.notes]
            entries["notes"] = outlier_notes + entries["notes"]
        return entries

    def _compare_with_previous_model(self, previous_model: Clustering, summary: Summary) -> Summary:
        """Return the entry `refit`, and add the previous centers beside those in `summary`."""
        previous_centers = restore_units(to_host(previous_model.centers), previous_model)
        for cluster, center in zip(summary["clusters"], previous_centers, strict=False):
            cluster |= {"previous_center": center.tolist()} if "center" in cluster else {}
        return compare_refit(self.describer.rows, self.model, previous_model, summary["clustered_rows"])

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


def add_names(summary: Summary, names: dict[int, str]) -> Summary:
    """Return `summary` with the names of the clusters, at the top level and in each of `clusters`."""
    clusters = [cluster | {"name": names.get(cluster["cluster"])} for cluster in summary["clusters"]]
    return summary | {"clusters": clusters, "names": _format_names(names)}


def _format_names(names: dict[int, str]) -> dict[str, str]:
    return {str(cluster): name for cluster, name in names.items()}  # JSON keys are strings


def summarize_prediction(data: PipelineInput, model: Clustering, assignment: Assignment) -> Summary:
    k = model.centers.shape[0]
    statistics = compute_label_statistics(data, assignment, k)
    return {
        "k": k,
        "rows": data.row_count,
        "clustered_rows": int(statistics.sizes.sum()),
        "sizes": statistics.sizes.tolist(),
        "names": _format_names(model.names),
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
    rows = match_rows(data, model)
    if isinstance(rows, Dataset):
        return TableInput(rows.filter_for_metric(model.metric))
    if isinstance(rows, Shards):
        return ShardInput(rows, StreamingConfig(model.resources.memory_limit))
    return TableInput.from_rows(rows, model)
