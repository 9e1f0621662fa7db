"""Plots of the topics of embeddings, for which neither a heatmap nor a linear projection is informative."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator

from ..analysis import Topic
from ..analysis.inputs import Model, compute_distances, get_clustering, select_rows
from ..api.result import Clustering
from ..utils.text import format_count
from .layout import compute_tsne, snap_to_grid
from .style import LINE_COLOR, create_axes, set_log_scale
from .text import LABEL_DIRECTIONS, LabelPlacer, get_literal_text_properties, truncate_text

_MAX_BARS = 50  # about one page
_MAX_LABEL_ATTEMPTS = 400  # measuring a label takes about a millisecond
_MAX_GRID_TOPICS = 100  # a larger grid would be taller than a page
_MAX_MAPPED_TOPICS = 1000  # the time and memory of the layout are quadratic
_LABEL_CHARACTERS_PER_WORD = 16  # about the width of a grid cell; a long tag takes the space of two words
_GRID_WRAPPER = textwrap.TextWrapper(
    _LABEL_CHARACTERS_PER_WORD, expand_tabs=False, replace_whitespace=False, max_lines=3, placeholder="…"
)
_MIN_SIZE_RATIO = 1.2  # of the largest cluster to the smallest; below it, an axis of sizes shows nothing
_SPREAD_LABEL = "Spread: mean distance to the centre"
_TOTAL_MARKER_AREA = 22_000  # square points, about a tenth of the map
_MAX_MARKER_AREA = 500  # leaves the lower half of a grid cell for the label
_SPREAD_COLORMAP = "coolwarm"


def draw_topic_map(topics: Sequence[Topic], model: Model, ax: Axes | None = None) -> Axes:
    """Plot the centres by t-SNE, with area for size and colour for spread. Only proximity is meaningful.

    Up to 100 clusters are snapped to a grid, so that each has a label, and joined to their nearest cluster.
    Of more, up to 1,000 are drawn, and the largest are labelled as space allows.

    Parameters
    ----------
    topics : sequence of Topic
        The result of `describe_topics`.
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
    >>> from xkmeans import analysis, kmeans, plots
    >>> vectors = [[0, 0], [0, 1], [0, 2], [9, 0], [9, 2]]
    >>> model = kmeans(vectors, 2, random_state=0)
    >>> titles = ["red wine", "dry wine", "port wine", "green tea", "mint tea"]
    >>> topics = analysis.describe_topics(model, model.nearest(vectors), titles)
    >>> ax = plots.draw_topic_map(topics, model)
    """
    model = get_clustering(model)
    if len(topics) > _MAX_MAPPED_TOPICS:
        topics = sorted(topics, key=lambda topic: -topic.size)[:_MAX_MAPPED_TOPICS]
    positions = _embed_centers(model, np.array([topic.cluster for topic in topics]))
    sizes = np.array([topic.size for topic in topics])
    is_gridded = len(topics) <= _MAX_GRID_TOPICS
    if is_gridded:
        positions = snap_to_grid(positions)
        ax = ax or create_axes(height=1.5 + 0.9 * (positions[:, 1].max() + 1), width=9)
        _draw_nearest_neighbor_lines(ax, topics, positions)
    else:
        ax = ax or create_axes(height=9.5, width=11)
    markers = ax.scatter(
        positions[:, 0],
        positions[:, 1],
        s=sizes * min(_TOTAL_MARKER_AREA / sizes.sum(), _MAX_MARKER_AREA / sizes.max()),
        c=_get_spreads(topics),
        cmap=colormaps[_SPREAD_COLORMAP].with_extremes(bad="gray"),
        alpha=0.5,
        edgecolors="#888888",
        linewidths=0.3,
        plotnonfinite=True,
    )
    colorbar = ax.figure.colorbar(markers, ax=ax, shrink=0.6, fraction=0.03, pad=0.01)
    colorbar.set_label(_SPREAD_LABEL, size=8)
    ax.set(xticks=[], yticks=[], frame_on=False)
    k = model.centers.shape[0]
    subject = (
        format_count(k, "cluster") if len(topics) == k else f"The {len(topics):,} largest of {k:,} clusters"
    )
    ax.set_title(f"{subject}; similar ones are close, and area is size", loc="left", size=11)
    if is_gridded:
        _label_grid(ax, topics, positions)
    else:
        _label_largest_topics(ax, topics, positions)
    return ax


def draw_topic_sizes(topics: Sequence[Topic], ax: Axes | None = None) -> Axes:
    """Plot the sizes of the 50 largest clusters as bars, each labelled with its words.

    Parameters
    ----------
    topics : sequence of Topic
        The result of `describe_topics`.
    ax : Axes, default=None
        The axes to draw on. None creates a figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from xkmeans import analysis, kmeans, plots
    >>> vectors = [[0, 0], [0, 1], [0, 2], [9, 0], [9, 2]]
    >>> model = kmeans(vectors, 2, random_state=0)
    >>> titles = ["red wine", "dry wine", "port wine", "green tea", "mint tea"]
    >>> topics = analysis.describe_topics(model, model.nearest(vectors), titles)
    >>> ax = plots.draw_topic_sizes(topics)
    """
    largest = sorted(topics, key=lambda topic: -topic.size)[:_MAX_BARS]
    ax = ax or create_axes(height=1.3 + 0.18 * len(largest))
    bars = ax.barh(range(len(largest)), [topic.size for topic in largest], color=LINE_COLOR, height=0.7)
    ax.bar_label(bars, fmt="{:,.0f}", size=7, padding=2)
    _label_rows(ax, largest)
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.set(xlabel="Rows", xmargin=0.15)
    ax.set_title(
        "Cluster sizes" if len(largest) == len(topics) else f"The {len(largest)} largest clusters", loc="left"
    )
    return ax


def draw_topic_spreads(topics: Sequence[Topic], ax: Axes | None = None) -> Axes:
    """Plot spread against size: near-duplicates lie low, and mixed clusters high.

    Clusters of about equal size are listed by spread instead.

    Parameters
    ----------
    topics : sequence of Topic
        The result of `describe_topics`.
    ax : Axes, default=None
        The axes to draw on. None creates a figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from xkmeans import analysis, kmeans, plots
    >>> vectors = [[0, 0], [0, 1], [0, 2], [9, 0], [9, 2]]
    >>> model = kmeans(vectors, 2, random_state=0)
    >>> titles = ["red wine", "dry wine", "port wine", "green tea", "mint tea"]
    >>> topics = analysis.describe_topics(model, model.nearest(vectors), titles)
    >>> ax = plots.draw_topic_spreads(topics)
    """
    topics = [topic for topic in topics if topic.spread is not None]
    if not topics:
        raise ValueError("No topic has a spread: the assignment passed to describe_topics had no rows.")
    sizes = np.array([topic.size for topic in topics])
    if sizes.max() <= max(_MIN_SIZE_RATIO * sizes.min(), sizes.min() + 1):
        return _draw_ranked_spreads(topics, ax)
    points = np.column_stack([sizes, _get_spreads(topics)])
    ax = ax or create_axes(height=5.5)
    ax.scatter(
        points[:, 0],
        points[:, 1],
        s=np.clip(2000 / len(topics), 8, 30),
        color=LINE_COLOR,
        alpha=0.7,
        linewidths=0,
    )
    set_log_scale(ax, "x", points[:, 0])
    ax.margins(0.08)
    ax.autoscale_view()
    ax.set(xlabel="Rows", ylabel=_SPREAD_LABEL)
    ax.set_title("Near-duplicates lie low, and mixed clusters high", loc="left")

    # Each cluster's best rank among the largest, the tightest and the loosest.
    sort_keys = np.column_stack([-points[:, 0], points[:, 1], -points[:, 1]])
    extreme_ranks = sort_keys.argsort(axis=0).argsort(axis=0).min(axis=1)
    placer = LabelPlacer(ax)
    for index in np.argsort(extreme_ranks, kind="stable")[:_MAX_BARS]:
        placer.add_label(
            _format_label(topics[index], 2, is_numbered=True), points[index], LABEL_DIRECTIONS, size=7
        )
    return ax


def _draw_ranked_spreads(topics: Sequence[Topic], ax: Axes | None) -> Axes:
    ranked = [topics[index] for index in np.argsort(-_get_spreads(topics), kind="stable")]
    title = "Mixed clusters first, near-duplicates last"
    end_count = _MAX_BARS // 2
    is_truncated = len(ranked) > _MAX_BARS
    if is_truncated:
        ranked = ranked[:end_count] + ranked[-end_count:]
        title = f"The {end_count} highest and {end_count} lowest spreads"
    ax = ax or create_axes(height=1.3 + 0.18 * len(ranked))
    ax.barh(range(len(ranked)), _get_spreads(ranked), color=LINE_COLOR, height=0.7)
    if is_truncated:
        ax.axhline(end_count - 0.5, color="gray", linestyle=":", linewidth=1)
    _label_rows(ax, ranked)
    ax.set_xlabel(_SPREAD_LABEL)
    ax.set_title(title, loc="left")
    return ax


def _label_rows(ax: Axes, topics: Sequence[Topic]) -> None:
    """Label the y axis with one topic per unit, the first at the top."""
    labels = [_format_label(topic, 4, is_numbered=True) for topic in topics]
    ax.set_yticks(range(len(topics)), labels, size=8, **get_literal_text_properties(labels))
    ax.set_ylim(len(topics) - 0.4, -0.6)


def _label_grid(ax: Axes, topics: Sequence[Topic], cells: np.ndarray) -> None:
    for topic, (x, y) in zip(topics, cells, strict=True):
        # A tab after punctuation lets a long tag wrap there, and is removed afterwards.
        label = re.sub(r"(?<=[:/_.])(?=\w)", "\t", _format_label(topic, 2, is_numbered=True))
        label = _GRID_WRAPPER.fill(label).replace("\t", "")
        properties = get_literal_text_properties([label])
        properties.update(backgroundcolor="#ffffffcc", in_layout=False)
        ax.text(x, y - 0.25, label, size=8, ha="center", va="top", **properties)
    ax.set(xlim=(-0.7, cells[:, 0].max() + 0.7), ylim=(-0.9, cells[:, 1].max() + 0.4))


def _label_largest_topics(ax: Axes, topics: Sequence[Topic], positions: np.ndarray) -> None:
    ax.margins(0.06, 0.03)
    ax.autoscale_view()
    placer = LabelPlacer(ax)
    for index in np.argsort([-topic.size for topic in topics], kind="stable")[:_MAX_LABEL_ATTEMPTS]:
        label = _format_label(topics[index], 2, is_numbered=False)
        placer.add_label(label, positions[index], LABEL_DIRECTIONS, size=7.5)


def _draw_nearest_neighbor_lines(ax: Axes, topics: Sequence[Topic], positions: np.ndarray) -> None:
    indices = {topic.cluster: index for index, topic in enumerate(topics)}
    lines = [
        positions[[index, indices[neighbor.cluster]]]
        for index, topic in enumerate(topics)
        for neighbor in topic.neighbors[:1]
        if neighbor.cluster in indices
    ]
    ax.add_collection(LineCollection(lines, colors="#d5d5d5", linewidths=0.6, zorder=0))


def _embed_centers(model: Clustering, clusters: np.ndarray) -> np.ndarray:
    """Return 2-D positions for the centers of `clusters`, from their distances in the model's metric."""
    centers = select_rows(model.centers, clusters)
    distances = compute_distances(centers, centers, model).clip(0)
    return compute_tsne(distances if model.metric == "cosine" else distances**2)  # 1 − cos is already squared


def _get_spreads(topics: Sequence[Topic]) -> np.ndarray:
    return np.array([np.nan if topic.spread is None else topic.spread for topic in topics])


def _format_label(topic: Topic, word_count: int, is_numbered: bool) -> str:
    words = ", ".join(truncate_text(word) for word in topic.words[:word_count])
    max_length = word_count * _LABEL_CHARACTERS_PER_WORD + 1  # with the comma after a word of full length
    words = textwrap.shorten(words, max_length, placeholder="", break_on_hyphens=False).rstrip(",")
    if not words:
        return str(topic.cluster)
    return f"{topic.cluster}: {words}" if is_numbered else words
