"""Plots of cluster quality: the sweep over k, its scores, the silhouettes and the stability."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from ..analysis import Sweep
from ..analysis.inputs import Model, compute_assignment, prepare_inputs, select_rows
from ..analysis.sampling import sample_weighted_rows
from ..analysis.silhouette import MAX_SILHOUETTE_ROWS, compute_silhouettes
from ..analysis.stability import STABLE_THRESHOLD, UNSTABLE_THRESHOLD
from .style import (
    ACCENT_COLOR,
    FIGURE_WIDTH,
    FOREGROUND_COLOR,
    LINE_COLOR,
    create_axes,
    create_axes_grid,
    format_tick,
    get_cluster_colors,
)

_OBJECTIVE_LABELS = {
    "euclidean": "Within-cluster sum of squares",
    "cosine": "Sum of 1 − cosine",
    "manhattan": "Sum of Manhattan distances",
}
_SCORE_TITLES = {
    "silhouette": "Silhouette (higher is better)",
    "calinski_harabasz": "Calinski–Harabasz (higher is better)",
    "davies_bouldin": "Davies–Bouldin (lower is better)",
    "bic": "BIC (lower is better)",
}
_MAX_LABELED_BARS = 20  # more labels would overlap
_CLUSTER_SPACING = 1 / 8  # between silhouette profiles, relative to the mean cluster weight


def sweep(result: Sweep, ax: Axes | None = None) -> Axes:
    """Plot the objective at each k, and mark the elbow, the recommended k and its alternatives.

    Parameters
    ----------
    result : Sweep
        The result of `choose_k`.
    ax : Axes, default=None
        The axes to draw on. None creates a figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from xkmeans import choose_k, plots, read_table
    >>> melons = read_table("examples/watermelon.csv")
    >>> ax = plots.sweep(choose_k(melons, range(1, 6)))
    """
    ax = ax or create_axes(height=4)
    _draw_curve(ax, result, result.inertia)
    elbow_inertia = result.inertia[result.ks == result.elbow]
    label = f"elbow, k={result.elbow}"
    ax.plot(
        result.elbow, elbow_inertia, "o", markersize=14, fillstyle="none", color=FOREGROUND_COLOR, label=label
    )
    ax.set(xlabel="k", ylabel=_OBJECTIVE_LABELS[result.model.metric], ylim=(0, None))
    ax.legend(frameon=False)
    return ax


def scores(result: Sweep, axes: np.ndarray | None = None) -> np.ndarray:
    """Plot the four scores at each k, in four panels.

    Parameters
    ----------
    result : Sweep
        The result of `choose_k`.
    axes : array of Axes, default=None
        The axes to draw on, one for each panel. None creates a figure.

    Returns
    -------
    array of Axes
        The axes of the panels.

    Examples
    --------
    >>> from xkmeans import choose_k, plots, read_table
    >>> melons = read_table("examples/watermelon.csv")
    >>> axes = plots.scores(choose_k(melons, range(1, 6)))
    """
    if axes is None:
        axes = create_axes_grid((FIGURE_WIDTH, 5), 2, 2)
    for ax, (name, title) in zip(np.ravel(axes), _SCORE_TITLES.items(), strict=True):
        _draw_curve(ax, result, getattr(result, name))
        ax.set_title(title, loc="left", size=10, y=1)
        ax.yaxis.set_major_locator(MaxNLocator(4))
        # An offset label would overlap the title.
        ax.yaxis.set_major_formatter(format_tick)
        ax.set(xlabel="k", xlim=(result.ks[0] - 0.5, result.ks[-1] + 0.5))
    return axes


def _draw_curve(ax: Axes, result: Sweep, values: np.ndarray) -> None:
    choice_label = "recommended" if result.clear else "best split"
    ax.axvline(result.best, color=ACCENT_COLOR, linestyle="--", label=f"{choice_label}, k={result.best}")
    ax.plot(result.ks, values, "o-", color=LINE_COLOR, markersize=3.5)
    for k in result.alternatives:
        ax.axvline(k, color=ACCENT_COLOR, linestyle=":", linewidth=1, label=f"alternative, k={k}")
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))


def silhouettes(
    data: object, model: Model, ax: Axes | None = None, *, sample_weight: ArrayLike | None = None
) -> Axes:
    """Plot each row's silhouette, sorted within its cluster. Large data is sampled.

    Parameters
    ----------
    data : array, data frame, Table or TagSet
        The rows.
    model : Clustering or KMeans
        The fitted model.
    ax : Axes, default=None
        The axes to draw on. None creates a figure.
    sample_weight : array (n,), default=None
        The weight of each row. None uses a table's weight column, or else 1.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from xkmeans import kmeans, plots, read_table
    >>> melons = read_table("examples/watermelon.csv")
    >>> model = kmeans(melons, 3, random_state=0)
    >>> ax = plots.silhouettes(melons, model)
    """
    data, model, matrix, weights = prepare_inputs(data, model, sample_weight)
    row_count = matrix.shape[0]
    k = model.centers.shape[0]
    sample = sample_weighted_rows(row_count, MAX_SILHOUETTE_ROWS, weights)
    labels = compute_assignment(matrix, model)[0][sample.indices]
    values = compute_silhouettes(select_rows(matrix, sample.indices), [labels], model, sample.weights)[0]
    weights = np.ones(len(labels)) if sample.weights is None else sample.weights

    ax = ax or create_axes(height=min(9, 3.5 + k / 15))
    _draw_silhouette_profiles(ax, values, labels, weights, k)
    mean_silhouette = np.average(values, weights=weights)
    ax.axvline(mean_silhouette, color=FOREGROUND_COLOR, linestyle="--", linewidth=1.2)
    ax.set(xlabel="Silhouette", ylabel="Cluster", xlim=(min(-0.1, values.min() - 0.02), 1))
    sample_note = f", on {len(labels):,} of {row_count:,} rows" if len(labels) < row_count else ""
    ax.set_title(f"Mean silhouette {mean_silhouette:.2f}{sample_note}", loc="left")
    return ax


def _draw_silhouette_profiles(
    ax: Axes, values: np.ndarray, labels: np.ndarray, weights: np.ndarray, k: int
) -> None:
    """Draw one horizontal bar for each row, with a thickness proportional to its weight."""
    colors = get_cluster_colors(k)
    nonempty_clusters = np.unique(labels)
    spacing = _CLUSTER_SPACING * weights.sum() / len(nonempty_clusters)
    max_tick_count = 22 + min(k, 100) / 5  # grows with the height of the figure
    min_tick_distance = weights.sum() / max_tick_count
    ticks: dict[float, str] = {}
    offset = 0.0
    for cluster in nonempty_clusters:
        members = np.flatnonzero(labels == cluster)
        members = members[np.argsort(-values[members])]
        edges = offset + np.cumulative_sum(weights[members], include_initial=True)
        widths = np.append(values[members], values[members[-1]])
        ax.fill_betweenx(edges, widths, step="post", color=colors[cluster], linewidth=0)
        midpoint = (edges[0] + edges[-1]) / 2
        if not ticks or midpoint - max(ticks) > min_tick_distance:
            ticks[midpoint] = str(cluster)
        offset = edges[-1] + spacing
    ax.set_yticks(list(ticks), list(ticks.values()), size=8)
    ax.set_ylim(offset, -spacing)


def draw_stability(stability: Sequence[float], ax: Axes | None = None) -> Axes:
    """Plot the stability of each cluster, with the thresholds for stable and unstable clusters.

    Parameters
    ----------
    stability : sequence of float
        The result of `compute_stability`. NaN has no bar.
    ax : Axes, default=None
        The axes to draw on. None creates a figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from xkmeans import plots
    >>> ax = plots.draw_stability([0.98, 0.61])
    """
    ax = ax or create_axes(height=3)
    k = len(stability)
    bars = ax.bar(range(k), stability, color=get_cluster_colors(k), width=0.7)
    if k <= _MAX_LABELED_BARS:
        ax.bar_label(
            bars,
            fmt="%.2f",
            size=8,
            label_type="center",
            bbox={"facecolor": "white", "linewidth": 0, "pad": 1},
        )
    thresholds = {STABLE_THRESHOLD: "stable above", UNSTABLE_THRESHOLD: "unstable below"}
    for threshold in thresholds:
        ax.axhline(threshold, color=FOREGROUND_COLOR, linestyle="--", linewidth=0.8)
    threshold_axis = ax.secondary_yaxis("right")
    threshold_axis.set_yticks(
        list(thresholds), [f"{name} {value}" for value, name in thresholds.items()], size=8
    )
    ax.xaxis.set_major_locator(MaxNLocator(_MAX_LABELED_BARS + 1, integer=True, min_n_ticks=1))
    ax.set(xlabel="Cluster", ylabel="Mean Jaccard index", xlim=(-0.6, k - 0.4), ylim=(0, 1))
    ax.set_title("Stability under resampling", loc="left")
    return ax
