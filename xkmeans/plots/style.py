"""Shared plot styling: colors and figure creation."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import hsv_to_rgb
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, LogLocator, NullLocator

FOREGROUND_COLOR = "#222222"
ACCENT_COLOR = "#d1495b"
LINE_COLOR = "#1f6f9f"
FIGURE_WIDTH = 7.5  # inches
POINTS_PER_INCH = 72
_OFFSCREEN_DPI = 120
_GOLDEN_ANGLE = 0.381966  # as a fraction of the hue circle
_MAX_LOG_TICKS = 5

_is_offscreen = ContextVar("is_offscreen", default=False)


@contextmanager
def use_offscreen_figures() -> Iterator[None]:
    """Create figures without pyplot, which keeps a reference to each figure and may open a window."""
    token = _is_offscreen.set(True)
    try:
        yield
    finally:
        _is_offscreen.reset(token)


def create_axes(height: float, width: float = FIGURE_WIDTH) -> Axes:
    return create_axes_grid((width, height), 1, 1)[0, 0]


def create_axes_grid(size: tuple[float, float], row_count: int, column_count: int) -> np.ndarray:
    """Return a 2-D array of axes in a new figure."""
    if _is_offscreen.get():
        figure = Figure(size, dpi=_OFFSCREEN_DPI, layout="tight")
        FigureCanvasAgg(figure)
    else:
        import matplotlib.pyplot as plt

        figure = plt.figure(figsize=size, layout="tight")
    axes = figure.subplots(row_count, column_count, squeeze=False)
    for ax in axes.flat:
        ax.spines[["top", "right"]].set_visible(False)
    return axes


def get_cluster_colors(k: int) -> np.ndarray:
    """Return RGB colors (k, 3). Above ten clusters, consecutive hues differ by the golden angle."""
    palette = matplotlib.color_sequences["tab10"]
    if k <= len(palette):
        return np.array(palette[:k])
    indices = np.arange(k)
    hues = (0.58 + indices * _GOLDEN_ANGLE) % 1
    saturations = 0.85 - indices % 2 * 0.3
    values = 0.92 - indices % 3 * 0.15
    return hsv_to_rgb(np.stack([hues, saturations, values], axis=1))


def set_log_scale(ax: Axes, axis_name: str, values: np.ndarray) -> None:
    """Make axis "x" or "y" logarithmic, with a linear range around zero if some of `values` are ≤ 0."""
    magnitudes = np.abs(values[values != 0])
    if not len(magnitudes):
        return
    set_scale = ax.set_xscale if axis_name == "x" else ax.set_yscale
    axis = ax.xaxis if axis_name == "x" else ax.yaxis
    if values.min() > 0:
        set_scale("log")
        is_short = values.max() < 100 * values.min()
        axis.set_major_locator(
            LogLocator(subs=(1, 2, 5)) if is_short else LogLocator(numticks=_MAX_LOG_TICKS)
        )
    else:
        threshold = 10 ** np.ceil(np.log10(np.quantile(magnitudes, 0.05)))
        decade_count = max(1, np.ceil(np.log10(magnitudes.max() / threshold)))
        # Ticks are `stride` decades apart, and the first is as far from 0.
        stride = np.ceil(decade_count / (1 if values.min() < 0 < values.max() else _MAX_LOG_TICKS - 2))
        set_scale("symlog", linthresh=threshold, linscale=stride)
        ticks = threshold * 10 ** np.arange(0, decade_count + 1, stride)
        axis.set_major_locator(FixedLocator([*-ticks, 0, *ticks]))
    axis.set_major_formatter(format_tick)
    axis.set_minor_locator(NullLocator())


def format_tick(value: float, position: float = 0) -> str:
    """Format a tick label compactly, as in 2500, 40k or 1.5M."""
    for unit, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= max(unit, 1e4):
            return f"{value / unit:.10g}{suffix}"
    return f"{value:.10g}"
