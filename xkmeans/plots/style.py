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
from matplotlib.ticker import LogLocator, NullLocator

from ..analysis.features import format_number

FOREGROUND_COLOR = "#222222"
ACCENT_COLOR = "#d1495b"
LINE_COLOR = "#1f6f9f"
FIGURE_WIDTH = 7.5  # inches
POINTS_PER_INCH = 72
_OFFSCREEN_DPI = 120
_GOLDEN_ANGLE = 0.381966  # as a fraction of the hue circle
_MIN_DECADES_FOR_SPARSE_TICKS = 2  # a shorter log axis also has ticks at 2 and 5 times each power of ten

_is_offscreen = ContextVar("is_offscreen", default=False)


@contextmanager
def use_offscreen_figures() -> Iterator[None]:
    """Create figures without pyplot, which keeps a reference to each figure and may open a window."""
    token = _is_offscreen.set(True)
    try:
        yield
    finally:
        _is_offscreen.reset(token)


def create_figure(size: tuple[float, float]) -> Figure:
    if _is_offscreen.get():
        figure = Figure(size, dpi=_OFFSCREEN_DPI, layout="tight")
        FigureCanvasAgg(figure)
        return figure
    import matplotlib.pyplot as plt

    return plt.figure(figsize=size, layout="tight")


def create_axes(height: float, width: float = FIGURE_WIDTH) -> Axes:
    return create_figure((width, height)).subplots()


def create_axes_grid(
    size: tuple[float, float], row_count: int, column_count: int, sharex: bool = False
) -> np.ndarray:
    """Return a 2-D array of axes in a new figure."""
    return create_figure(size).subplots(row_count, column_count, squeeze=False, sharex=sharex)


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


def hide_top_and_right_spines(ax: Axes) -> None:
    ax.spines[["top", "right"]].set_visible(False)


def set_log_scale(ax: Axes, axis_name: str, values: np.ndarray) -> None:
    """Make axis "x" or "y" logarithmic, with a linear range around zero if some of `values` are ≤ 0."""
    magnitudes = np.abs(values[values != 0])
    if not len(magnitudes):
        return
    set_scale = ax.set_xscale if axis_name == "x" else ax.set_yscale
    axis = ax.xaxis if axis_name == "x" else ax.yaxis
    if values.min() > 0:
        set_scale("log")
        decade_count = np.log10(values.max() / values.min())
        if decade_count < _MIN_DECADES_FOR_SPARSE_TICKS:
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    else:
        set_scale("symlog", linthresh=10 ** np.ceil(np.log10(np.quantile(magnitudes, 0.05))))
    axis.set_major_formatter(lambda value, _: format_number(value))
    axis.set_minor_locator(NullLocator())
