"""The scatter plot of rows and centers."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes

from ..analysis.features import get_display_names
from ..analysis.inputs import Model, get_clustering
from ..arrays import is_sparse
from ..utils.text import format_count
from .projection import Projection
from .style import FOREGROUND_COLOR, create_axes, get_cluster_colors
from .text import LABEL_DIRECTIONS, LabelPlacer, truncate_text

_MAX_NUMBERED_CLUSTERS = 120  # more numbers would cover the points
_MAX_LOADING_ARROWS = 8
_MAX_LOADING_FEATURES = 100  # in wider data, such as embeddings, no single feature explains a component
_MIN_RELATIVE_LOADING = 0.25  # of the longest arrow; a shorter one has no readable direction
_ARROW_SPAN = 0.7  # the fraction of the distance to the axis limits that the arrows may span
_ARROW_STYLE = {"arrowstyle": "->", "color": "#555555", "linewidth": 1, "shrinkA": 0, "shrinkB": 0}


def clusters(data: object, model: Model, ax: Axes | None = None) -> Axes:
    """Plot the rows coloured by cluster, and the numbered centres.

    Above two features the axes are principal components, with an arrow for each main feature.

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
    >>> ax = plots.clusters(melons, model)
    """
    model = get_clustering(model)
    projection = Projection(data, model)
    k = model.centers.shape[0]
    colors = get_cluster_colors(k)
    centers = projection.project_points(model.centers)

    ax = ax or create_axes(height=5.5)
    projection.draw_points(ax, colors[projection.labels])
    projection.label_axes(ax)
    marker_size = np.clip(2000 / k, 1, 22)
    ax.scatter(
        centers[:, 0], centers[:, 1], s=marker_size, c=FOREGROUND_COLOR, marker="X", linewidths=0, zorder=3
    )
    _mark_outliers(ax, projection, colors)
    ax.autoscale_view()
    placer = LabelPlacer(ax)
    if k <= _MAX_NUMBERED_CLUSTERS:
        for cluster, center in enumerate(centers):
            placer.add_label(
                str(cluster), center, LABEL_DIRECTIONS, size=np.clip(300 / k, 7, 11), weight="bold"
            )
    has_loadings = projection.feature_count <= _MAX_LOADING_FEATURES and not is_sparse(projection.rows)
    if projection.pca is not None and has_loadings:
        loadings = projection.pca.components * np.sqrt(projection.pca.explained_variance_ratio)
        _draw_loadings(ax, placer, loadings, get_display_names(data, model))

    point_count = len(projection.points)
    sample_note = f"{point_count:,} of " if point_count < projection.total_row_count else ""
    ax.set_title(
        f"{format_count(k, 'cluster')}, {sample_note}{projection.total_row_count:,} rows", loc="left"
    )
    return ax


def _mark_outliers(ax: Axes, projection: Projection, colors: np.ndarray) -> None:
    outliers = projection.points[projection.is_outlier]
    if not len(outliers):
        return
    outlier_colors = colors[projection.labels[projection.is_outlier]]
    x, y = outliers.T
    ax.scatter(x, y, s=40, c=outlier_colors, marker="^", edgecolors=FOREGROUND_COLOR, linewidths=0.6)
    note = "1 outlier lies" if len(outliers) == 1 else f"{len(outliers):,} outliers lie"
    ax.set_title(f"▲ {note} beyond the axes", loc="right", size=8)


def _draw_loadings(ax: Axes, placer: LabelPlacer, loadings: np.ndarray, feature_names: list[str]) -> None:
    """Draw an arrow from the mean in the direction in which each of the strongest features increases."""
    lengths = np.linalg.norm(loadings, axis=1)
    strongest = np.argsort(-lengths, kind="stable")[:_MAX_LOADING_ARROWS]
    strongest = strongest[lengths[strongest] > _MIN_RELATIVE_LOADING * lengths.max()]
    if not len(strongest):
        return
    arrows = loadings[strongest]
    lower_limits, upper_limits = ax.viewLim.get_points()
    limit_fractions = np.abs(arrows / np.where(arrows > 0, upper_limits, lower_limits))
    arrows = arrows * _ARROW_SPAN / limit_fractions.max()
    for feature, tip in zip(strongest, arrows, strict=True):
        directions = sorted(LABEL_DIRECTIONS, key=lambda direction: -np.dot(direction, tip))  # outward first
        if placer.add_label(truncate_text(feature_names[feature], 24), tip, directions, size=8):
            ax.annotate("", tuple(tip), xytext=(0, 0), arrowprops=_ARROW_STYLE, in_layout=False, zorder=4)
