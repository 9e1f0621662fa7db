"""Plots of the centers at each step of Lloyd's algorithm."""

from __future__ import annotations

from dataclasses import replace
from math import ceil
from typing import cast

import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from ..analysis.inputs import Model, get_clustering
from ..arrays import get_array_context, to_host
from ..core.callback import Step
from .projection import Projection
from .style import FOREGROUND_COLOR, create_axes, create_axes_grid, get_cluster_colors

_MAX_PANELS = 24
_MAX_PANEL_COLUMNS = 4
_MAX_POINTS = 3000  # each panel and each frame redraws every point
_MAX_LARGE_CENTERS = 30  # more centers get smaller markers, over fainter points
_ANIMATION_MILLISECONDS = 10_000
_FRAME_MILLISECONDS_RANGE = (100, 800)


class History:
    """A `callback` that records the centres of each step, for `steps` and `animation`.

    Examples
    --------
    >>> from xkmeans import kmeans, plots, read_table
    >>> melons = read_table("examples/watermelon.csv")
    >>> history = plots.History()
    >>> model = kmeans(melons, 3, algorithm="lloyd", callback=history, random_state=0)
    >>> history.get_centers(model).shape[1:]
    (3, 2)
    """

    def __init__(self) -> None:
        self._runs: list[list[np.ndarray]] = []
        self._active_runs: dict[int, list[np.ndarray]] = {}

    def __call__(self, step: Step) -> None:
        # The run index restarts at 0 for each fit of a sweep.
        if step.phase == "seeding" or step.run not in self._active_runs:
            self._active_runs[step.run] = []
            self._runs.append(self._active_runs[step.run])
        self._active_runs[step.run].append(np.array(to_host(step.centers)))

    def get_centers(self, model: Model) -> np.ndarray:
        """Return the centres at each step of the run that produced `model`.

        Parameters
        ----------
        model : Clustering or KMeans
            The fitted model.

        Returns
        -------
        array (steps, k, d)
            The centres from the seeding on, in the model's cluster order and scaled units.
        """
        model = get_clustering(model)
        final_centers = to_host(model.centers)
        runs = [[centers for centers in run if centers.shape == final_centers.shape] for run in self._runs]
        runs = [run for run in runs if run]
        if not runs:
            raise ValueError("This History recorded no step of the model: pass it to the fit as callback.")

        def compute_mismatch(run: list[np.ndarray]) -> float:
            return float(np.abs(np.sort(run[-1], axis=0) - np.sort(final_centers, axis=0)).sum())

        centers = np.stack(min(runs, key=compute_mismatch))
        final_labels = replace(model, preparation=None, centers=final_centers).predict(centers[-1])
        return centers[:, np.argsort(to_host(final_labels), kind="stable")]


def steps(data: object, model: Model, history: History, axes: np.ndarray | None = None) -> np.ndarray:
    """Plot a panel for each step, with the centres' paths. Of too many steps, evenly spaced ones are drawn.

    Parameters
    ----------
    data : array, data frame, Table or TagSet
        The rows.
    model : Clustering or KMeans
        The fitted model.
    history : History
        The `callback` of the fit.
    axes : array of Axes, default=None
        The axes to draw on, one for each panel. None creates a figure.

    Returns
    -------
    array of Axes
        The axes of the panels.

    Examples
    --------
    >>> from xkmeans import kmeans, plots, read_table
    >>> melons = read_table("examples/watermelon.csv")
    >>> history = plots.History()
    >>> model = kmeans(melons, 3, algorithm="lloyd", callback=history, random_state=0)
    >>> axes = plots.steps(melons, model, history)
    """
    model = get_clustering(model)
    centers = history.get_centers(model)
    if axes is None:
        panel_count = min(len(centers), _MAX_PANELS)
        row_count = ceil(panel_count / _MAX_PANEL_COLUMNS)
        column_count = ceil(panel_count / row_count)
        axes = create_axes_grid((3 * column_count, 2.5 * row_count), row_count, column_count)
    panels = np.ravel(axes)
    projection = Projection(data, model, _MAX_POINTS)
    step_indices = np.unique(np.linspace(len(centers) - 1, 0, len(panels)).round().astype(int))
    for ax, step_index in zip(panels, step_indices, strict=False):
        _StepRenderer(ax, projection, centers, marker_scale=0.5).draw_step(step_index)
        projection.label_axes(ax, font_size=7)
        ax.tick_params(labelsize=7)
    for ax in panels[len(step_indices) :]:
        ax.set_axis_off()
    return axes


def animation(data: object, model: Model, history: History, ax: Axes | None = None) -> FuncAnimation:
    """Animate every step of a fit.

    Parameters
    ----------
    data : array, data frame, Table or TagSet
        The rows.
    model : Clustering or KMeans
        The fitted model.
    history : History
        The `callback` of the fit.
    ax : Axes, default=None
        The axes to draw on. None creates a figure.

    Returns
    -------
    FuncAnimation
        The animation, with a frame for each step.

    Examples
    --------
    >>> from xkmeans import kmeans, plots, read_table
    >>> melons = read_table("examples/watermelon.csv")
    >>> history = plots.History()
    >>> model = kmeans(melons, 3, algorithm="lloyd", callback=history, random_state=0)
    >>> plots.animation(melons, model, history).save("steps.gif", writer="pillow")
    """
    model = get_clustering(model)
    centers = history.get_centers(model)
    projection = Projection(data, model, _MAX_POINTS)
    ax = ax or create_axes(height=4.5, width=6)
    renderer = _StepRenderer(ax, projection, centers, marker_scale=1)
    projection.label_axes(ax)
    renderer.draw_step(0)
    figure = cast(Figure, ax.figure)
    figure.draw_without_rendering()
    figure.set_layout_engine("none")  # a layout for each frame would be slow, and would shift the axes
    interval = int(np.clip(_ANIMATION_MILLISECONDS // len(centers), *_FRAME_MILLISECONDS_RANGE))
    return FuncAnimation(figure, renderer.draw_step, len(centers), interval=interval)


class _StepRenderer:
    """Creates the artists on `ax` once, and updates them for any step of `centers` (steps, k, d)."""

    def __init__(self, ax: Axes, projection: Projection, centers: np.ndarray, marker_scale: float) -> None:
        k = centers.shape[1]
        is_large = k <= _MAX_LARGE_CENTERS
        self._ax = ax
        self._projection = projection
        self._centers = centers
        self._colors = get_cluster_colors(k)
        self._paths = np.stack([projection.project_points(step_centers) for step_centers in centers], axis=1)
        self._points = projection.draw_points(ax, self._colors[projection.labels], marker_scale)
        if not is_large:
            self._points.set_alpha(0.2)
        self._path_lines = LineCollection(
            list(self._paths), colors=FOREGROUND_COLOR, linewidths=1.2 if is_large else 0.6, zorder=2
        )
        ax.add_collection(self._path_lines)
        self._center_markers = ax.scatter(
            self._paths[:, 0, 0],
            self._paths[:, 0, 1],
            s=(220 if is_large else 60) * marker_scale,
            c=self._colors,
            marker="X",
            edgecolors=FOREGROUND_COLOR,
            linewidths=0.8,
            zorder=3,
        )

    def draw_step(self, step_index: int) -> list[Artist]:
        rows = self._projection.rows
        step_centers = get_array_context(rows).asarray(self._centers[step_index])
        step_model = replace(self._projection.model, preparation=None, centers=step_centers)
        labels = to_host(step_model.predict(rows))
        self._points.set_facecolor(self._colors[labels].tolist())
        self._path_lines.set_segments(list(self._paths[:, : step_index + 1]))
        self._center_markers.set_offsets(self._paths[:, step_index])
        title = self._ax.set_title(f"Step {step_index}" if step_index else "Start", loc="left", y=1)
        return [self._points, self._path_lines, self._center_markers, title]
