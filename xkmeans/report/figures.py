"""The figure files of a run, drawn without a display."""

import gc
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from .descriptions import uses_topic_map
from .summary import Run

if TYPE_CHECKING:
    from matplotlib.animation import FuncAnimation
    from matplotlib.axes import Axes

_MIN_SPREAD_PLOT_CLUSTERS = 10  # the list of clusters shows fewer just as well
_ANIMATION_DPI = 90  # a GIF has a frame for each step, so it is kept small
_PNG_COMPRESSION_LEVEL = 3  # higher levels cost time and save little


def list_figure_names(has_sweep: bool, has_label: bool, has_history: bool) -> list[str]:
    """The files that `draw_figures` may write."""
    names = ["clusters.png", "distributions.png", "profiles.png", "silhouettes.png", "spreads.png"]
    if has_sweep:
        names += ["sweep.png", "scores.png"]
    if has_label:
        names.append("categories.png")
    if has_history:
        names += ["steps.png", "steps.gif"]
    return names


def draw_figures(run: Run, directory: Path) -> list[Path]:
    from ..plots.style import use_offscreen_figures

    paths = []
    with use_offscreen_figures():
        for name, plot in _generate_plots(run):
            path = directory / name
            _save_plot(plot, path)
            paths.append(path)
            if run.input.is_streamed:  # a figure is cyclic, and its pixels would count against the limit
                del plot
                gc.collect()
    return paths


def _save_plot(plot: "Axes | FuncAnimation", path: Path) -> None:
    from matplotlib.animation import FuncAnimation

    if isinstance(plot, FuncAnimation):
        plot.save(path, writer="pillow", dpi=_ANIMATION_DPI)
    else:
        # Unlike savefig, print_png draws the figure only once.
        print_png = plot.figure.canvas.print_png  # type: ignore[attr-defined]
        print_png(path, pil_kwargs={"compress_level": _PNG_COMPRESSION_LEVEL})


def _generate_plots(run: Run) -> Iterator[tuple[str, "Axes | FuncAnimation"]]:
    from .. import plots

    model = run.model
    describer = run.describer
    has_topic_map = uses_topic_map(describer.kind, *model.centers.shape)
    if has_topic_map:
        yield "clusters.png", plots.draw_topic_map(describer.topics, model)
        if describer.kind == "topics" and len(describer.topics) >= _MIN_SPREAD_PLOT_CLUSTERS:
            yield "spreads.png", plots.draw_topic_spreads(describer.topics)
    else:
        yield "clusters.png", plots.clusters(describer.rows, model)
    if run.k > 1 and describer.segments is not None and describer.segments.columns:
        yield "distributions.png", plots.draw_distributions(describer.segments).flat[0]
    if run.k > 1 and (describer.kind == "tags" or not has_topic_map):
        yield "profiles.png", plots.profiles(describer.rows, model)
        yield "silhouettes.png", plots.silhouettes(describer.rows, model)
    if run.sweep is not None:
        yield "sweep.png", plots.sweep(run.sweep)
        yield "scores.png", plots.scores(run.sweep).flat[0]
    if run.profile is not None:
        yield "categories.png", plots.categories(run.profile)
    if run.history is not None:
        yield "steps.png", plots.steps(describer.rows, model, run.history).flat[0]
        yield "steps.gif", plots.animation(describer.rows, model, run.history)
