"""The distribution of each column in each segment."""

from __future__ import annotations

from math import ceil

import numpy as np
from matplotlib import color_sequences
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ..analysis import SegmentSummary
from ..analysis.column_statistics import CategoricalStatistics
from ..analysis.features import format_column_name
from ..analysis.grouping import select_largest
from .style import (
    FIGURE_WIDTH,
    FOREGROUND_COLOR,
    create_axes_grid,
    format_tick,
    get_cluster_colors,
    set_log_scale,
)
from .text import get_literal_text_properties, truncate_text

_MAX_PANELS = 9
_MAX_PANEL_COLUMNS = 3
_MAX_CLUSTERS = 20  # the largest; more rows would make the figure taller than a page
_MAX_LEVELS = 5  # the rest are drawn as "other"
_MIN_LOG_RANGE_RATIO = 10  # a cluster this many times beyond the overall 95th percentile forces a log axis
_PANEL_WIDTH = 30  # characters; a color patch of the legend takes about four
_OVERALL_COLOR = (0.6, 0.6, 0.6)
_OTHER_LEVEL_COLOR = "#dddddd"


def draw_distributions(summary: SegmentSummary, axes: np.ndarray | None = None) -> np.ndarray:
    """Plot the distribution of up to nine columns in each segment, the clustered columns first.

    A numeric column is drawn as box plots with whiskers at the 5th and 95th percentiles. A category or a flag
    is drawn as stacked shares.

    Parameters
    ----------
    summary : SegmentSummary
        The result of `describe_segments`.
    axes : array of Axes, default=None
        The axes to draw on, one for each panel. None creates a figure.

    Returns
    -------
    array of Axes
        The axes of the panels.

    Examples
    --------
    >>> from xkmeans import analysis, kmeans, plots, read_table
    >>> melons = read_table("examples/watermelon.csv")
    >>> model = kmeans(melons, 3, random_state=0)
    >>> axes = plots.draw_distributions(analysis.describe_segments(melons, model))
    """
    if not summary.statistics:
        raise ValueError("summary has no columns to plot: sparse data and vectors have no column statistics.")
    k = len(summary.segments)
    shares = np.array([segment.share for segment in summary.segments])
    clusters = select_largest(shares, min(_MAX_CLUSTERS, int(np.count_nonzero(shares))))
    row_indices = np.append(clusters, k)  # index k holds the statistics of all rows
    colors = np.vstack([get_cluster_colors(k)[clusters], _OVERALL_COLOR])
    if axes is None:
        panel_count = min(len(summary.statistics), _MAX_PANELS)
        row_count = ceil(panel_count / _MAX_PANEL_COLUMNS)
        panel_height = 1.3 + 0.17 * len(row_indices)
        axes = create_axes_grid(
            (FIGURE_WIDTH, row_count * panel_height), row_count, ceil(panel_count / row_count)
        )
    panels = np.ravel(axes)
    for ax, column in zip(panels, summary.statistics, strict=False):
        if isinstance(column, CategoricalStatistics):
            _draw_level_shares(ax, column, row_indices)
        elif column.code_shares is not None and len(column.code_shares.levels) == 2:
            _draw_level_shares(ax, column.code_shares, row_indices)
        else:
            _draw_boxes(ax, column.quantiles[row_indices], colors, column.name in summary.log_columns)
        is_clustered = column.name in summary.clustered_columns
        name = truncate_text(format_column_name(column.name), 26 if is_clustered else 16)
        title = name if is_clustered else f"{name} (not clustered)"
        ax.set_title(title, loc="left", size=9, y=1, **get_literal_text_properties([title]))
        ax.set_yticks(range(len(row_indices)), [*map(str, clusters), "all"])
        ax.set_ylim(len(row_indices) - 0.4, -0.6)
        ax.tick_params(labelsize=8)
    for ax in panels[len(summary.statistics) :]:
        ax.set_axis_off()
    return axes


def _draw_boxes(ax: Axes, quantiles: np.ndarray, colors: np.ndarray, is_logged: bool) -> None:
    positions = np.arange(len(quantiles))
    lower_whiskers, lower_quartiles, medians, upper_quartiles, upper_whiskers = quantiles.T
    values = quantiles[np.isfinite(quantiles)]
    # A cluster of outliers would compress the other boxes on a linear axis.
    overall_magnitude = np.abs(quantiles[-1]).max()
    has_outliers = np.abs(values).max() > _MIN_LOG_RANGE_RATIO * overall_magnitude > 0
    if is_logged or has_outliers:
        set_log_scale(ax, "x", values)
        ax.set_xlabel("log scale", size=7.5, labelpad=1)
    else:
        label_length = max(
            len(format_tick(tick)) for tick in MaxNLocator(4).tick_values(values.min(), values.max())
        )
        ax.xaxis.set_major_locator(
            MaxNLocator(int(np.clip(_PANEL_WIDTH // (label_length + 3), 1, 4)), min_n_ticks=1)
        )
        ax.xaxis.set_major_formatter(format_tick)
    ax.hlines(positions, lower_whiskers, upper_whiskers, colors=colors.tolist(), linewidth=1)
    ax.hlines(positions, lower_quartiles, upper_quartiles, colors=colors.tolist(), linewidth=8)
    ax.scatter(medians, positions, marker="|", s=90, color=FOREGROUND_COLOR, linewidths=1.5, zorder=3)


def _draw_level_shares(ax: Axes, column: CategoricalStatistics, row_indices: np.ndarray) -> None:
    # The levels that are most frequent in any drawn cluster, so that a small cluster's level is shown.
    level_indices = select_largest(column.shares[row_indices].max(axis=0), _MAX_LEVELS)
    shares = column.shares[np.ix_(row_indices, level_indices)]
    names = [truncate_text(column.levels[index], 12) for index in level_indices]
    colors: list[object] = list(color_sequences["Set2"][: len(names)])
    remainders = 1 - shares.sum(axis=1)
    if not np.allclose(remainders, 0):
        shares = np.column_stack([shares, remainders])
        names.append("other" if len(names) < len(column.levels) else "blank")
        colors.append(_OTHER_LEVEL_COLOR)
    offsets = np.cumsum(shares, axis=1) - shares
    bars = [
        ax.barh(range(len(shares)), shares[:, index], left=offsets[:, index], color=color, height=0.75)
        for index, color in enumerate(colors)
    ]
    legend = ax.legend(
        bars,
        names,
        loc="upper left",
        bbox_to_anchor=(0, 0),
        ncols=max(2, _PANEL_WIDTH // (max(map(len, names)) + 4)),
        borderaxespad=0.2,
        frameon=False,
        fontsize=7.5,
        handlelength=0.8,
        handletextpad=0.3,
        columnspacing=0.8,
    )
    properties = get_literal_text_properties(names)
    for text in legend.get_texts():
        text.set(**properties)
    ax.set(xlim=(0, 1), xticks=[])
    ax.spines["bottom"].set_visible(False)
