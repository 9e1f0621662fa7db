"""Heatmaps of clusters against features, tags or categories."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colorbar import Colorbar
from matplotlib.ticker import PercentFormatter

from ..analysis.distinctive import distinctive_tags
from ..analysis.features import format_centers, format_percentage, get_display_names, restore_units
from ..analysis.grouping import select_largest
from ..analysis.inputs import (
    Model,
    compute_assignment,
    get_clustering,
    prepare_host_points,
    prepare_inputs,
    select_rows,
)
from ..analysis.sampling import limit_sample_rows, sample_indices
from ..api.result import Clustering
from ..arrays import Array, is_sparse, to_host
from ..io.distances import is_geographic
from .style import FIGURE_WIDTH, FOREGROUND_COLOR, create_axes
from .text import get_literal_text_properties, truncate_text

if TYPE_CHECKING:
    import pandas as pd

# Beyond these, the tick labels or the cell values are unreadable in the largest figure.
_MAX_CLUSTERS = 100
_MAX_COLUMNS = 40
_MAX_ANNOTATED_CELLS = 160
_MAX_ANNOTATED_COLUMNS = 16
_MAX_HORIZONTAL_LABEL_CHARACTERS = 55  # over all columns; longer tick labels are rotated
_DARK_CELL_FRACTION = 0.6  # of the color range; darker cells have white text
_Z_SCORE_COLOR_RANGE = (1, 3)  # bounds on the color limit, so that neither noise nor an outlier sets it


def profiles(data: object, model: Model, ax: Axes | None = None) -> Axes:
    """Plot each centre's z-scores or, for sparse data, each cluster's share of the distinctive tags.

    Parameters
    ----------
    data : array, data frame, Table or TagSet
        The rows.
    model : Clustering or KMeans
        The fitted model.
    ax : Axes, default=None
        The axes to draw on. None creates a figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from xkmeans import kmeans, plots, read_table
    >>> melons = read_table("examples/watermelon.csv")
    >>> model = kmeans(melons, 3, random_state=0)
    >>> ax = plots.profiles(melons, model)
    """
    feature_names = get_display_names(data, get_clustering(model))
    data, model, matrix, _ = prepare_inputs(data, model)
    labels, _ = compute_assignment(matrix, model)
    cluster_sizes = np.bincount(labels, minlength=model.centers.shape[0])[:_MAX_CLUSTERS]
    row_labels = [f"{cluster} ({size:,})" for cluster, size in enumerate(cluster_sizes)]
    if not is_sparse(matrix):
        return _draw_center_profiles(ax, matrix, model, cluster_sizes, row_labels, feature_names)

    tags = distinctive_tags(data, model, most=_MAX_COLUMNS)
    by_rank = tags.assign(rank=tags.groupby("cluster").cumcount()).sort_values(["rank", "cluster"])
    selected = by_rank.drop_duplicates("tag").head(_MAX_COLUMNS).sort_values(["cluster", "rank"])
    has_tag = matrix[:, selected.column.to_numpy()] != 0
    counts = np.array(
        [np.ravel(has_tag[labels == cluster].sum(axis=0)) for cluster in range(len(row_labels))]
    )
    shares = counts / np.maximum(cluster_sizes, 1)[:, None]
    return _draw_shares(ax, shares, row_labels, list(selected.tag), "Share of the cluster with the tag")


def categories(profiled: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Plot each category's share of all rows and of each cluster.

    Parameters
    ----------
    profiled : DataFrame
        The result of `profile`.
    ax : Axes, default=None
        The axes to draw on. None creates a figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from xkmeans import plots, profile
    >>> ax = plots.categories(profile([0, 0, 1], ["tea", "tea", "wine"]))
    """
    shares = profiled.pivot(index="cluster", columns="category", values="share").iloc[:_MAX_CLUSTERS]
    overall_shares = profiled.groupby("category").overall_share.first().nlargest(_MAX_COLUMNS)
    # Each category is placed by its main cluster, so that the dark cells form a diagonal.
    peak_clusters = shares[overall_shares.index].to_numpy().argmax(axis=0)
    overall_shares = overall_shares.iloc[np.argsort(peak_clusters, kind="stable")]
    cluster_sizes = profiled.groupby("cluster")["count"].sum()
    row_labels = [f"all ({cluster_sizes.sum():,})"]
    row_labels += [f"{cluster} ({cluster_sizes[cluster]:,})" for cluster in shares.index]
    values = np.vstack([overall_shares, shares[overall_shares.index]])
    subset_note = f", for the first {len(shares)}" if len(shares) < len(cluster_sizes) else ""
    ax = _draw_shares(
        ax, values, row_labels, list(overall_shares.index), f"Share of the cluster{subset_note}"
    )
    ax.axhline(0.5, color=FOREGROUND_COLOR, linewidth=1)
    return ax


def _draw_center_profiles(
    ax: Axes | None,
    matrix: Array,
    model: Clustering,
    cluster_sizes: np.ndarray,
    row_labels: list[str],
    feature_names: list[str],
) -> Axes:
    row_count, feature_count = matrix.shape
    indices = sample_indices(row_count, limit_sample_rows(row_count, feature_count))
    sample = prepare_host_points(select_rows(matrix, indices), model.metric)
    centers = to_host(model.centers)[:_MAX_CLUSTERS]
    center_texts = format_centers(centers, model)
    if is_geographic(model):
        sample = restore_units(sample, model)
        centers = restore_units(centers, model)
    feature_count = centers.shape[1]
    deviations = sample.std(axis=0)
    z_scores = (centers - sample.mean(axis=0)) / np.where(deviations > 0, deviations, np.inf)
    between_cluster_variances = cluster_sizes @ z_scores**2
    columns = select_largest(between_cluster_variances, _MAX_COLUMNS)
    cell_texts = center_texts[:, columns].tolist()
    color_limit = np.clip(np.abs(z_scores).max(), *_Z_SCORE_COLOR_RANGE)

    column_labels = [feature_names[column] for column in columns]
    ax, colorbar = _draw_heatmap(
        ax, z_scores[:, columns], cell_texts, row_labels, column_labels, "RdBu_r", (-color_limit, color_limit)
    )
    colorbar.set_label("Standard deviations\nfrom the mean", size=8)
    subset_note = f", in the {len(columns)} columns that differ most" if len(columns) < feature_count else ""
    ax.set_title(f"Centres{subset_note}", loc="left")
    return ax


def _draw_shares(
    ax: Axes | None, shares: np.ndarray, row_labels: list[str], column_labels: Sequence[object], title: str
) -> Axes:
    cell_texts = [[format_percentage(share) for share in row] for row in shares]
    ax, colorbar = _draw_heatmap(ax, shares, cell_texts, row_labels, column_labels, "Blues", (0, 1))
    colorbar.formatter = PercentFormatter(1)
    ax.set_title(title, loc="left")
    return ax


def _draw_heatmap(
    ax: Axes | None,
    values: np.ndarray,
    cell_texts: list[list[str]],
    row_labels: list[str],
    column_labels: Sequence[object],
    colormap: str,
    color_limits: tuple[float, float],
) -> tuple[Axes, Colorbar]:
    """Draw the cells, with their texts if they fit. New axes are large enough for every label."""
    row_count, column_count = values.shape
    height = 2.4 + min(0.4 * max(row_count, 3), 3.5 + 0.11 * row_count)
    ax = ax or create_axes(height, width=min(12, max(FIGURE_WIDTH, 3 + 0.6 * column_count)))
    min_value, max_value = color_limits
    mesh = ax.pcolormesh(
        np.arange(column_count + 1) - 0.5,
        np.arange(row_count + 1) - 0.5,
        values,
        cmap=colormap,
        vmin=min_value,
        vmax=max_value,
        edgecolors="white",
        linewidth=0.3,
    )
    tick_labels = [truncate_text(label) for label in column_labels]
    tick_properties = get_literal_text_properties(tick_labels)
    if column_count * max(map(len, tick_labels), default=0) > _MAX_HORIZONTAL_LABEL_CHARACTERS:
        tick_properties |= {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(range(column_count), tick_labels, size=8, **tick_properties)
    ax.set_yticks(range(row_count), row_labels, size=8)
    ax.set(ylabel="Cluster (rows)", ylim=(row_count - 0.5, -0.5), frame_on=False)
    ax.tick_params(length=0)
    if values.size <= _MAX_ANNOTATED_CELLS and column_count <= _MAX_ANNOTATED_COLUMNS:
        for (row, column), value in np.ndenumerate(values):
            color = "white" if abs(value) > _DARK_CELL_FRACTION * max_value else FOREGROUND_COLOR
            text = cell_texts[row][column]
            ax.text(column, row, text, ha="center", va="center", size=8, color=color, in_layout=False)
    return ax, ax.figure.colorbar(mesh, ax=ax, aspect=30, pad=0.02)
