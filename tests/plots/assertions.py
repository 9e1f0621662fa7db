"""Checks on the text of a drawn figure."""

from matplotlib.text import Text


def get_strings(text_artists):
    return [artist.get_text() for artist in text_artists]


def assert_no_clipped_text(figure):
    """Assert that every drawn text lies inside the figure."""
    figure.draw_without_rendering()
    ticks = [tick for ax in figure.axes for axis in (ax.xaxis, ax.yaxis) for tick in axis.majorTicks]
    hidden_labels = {tick.label1 for tick in ticks} | {tick.label2 for tick in ticks}
    for ax in figure.axes:
        for axis in (ax.xaxis, ax.yaxis):
            lower, upper = sorted(axis.get_view_interval())
            for tick in axis.get_major_ticks():
                if ax.axison and lower <= tick.get_loc() <= upper:
                    hidden_labels -= {tick.label1, tick.label2}
    bounds = figure.bbox.padded(1)
    for text in figure.findobj(Text):
        if text.get_visible() and text.get_text() and text not in hidden_labels:
            box = text.get_window_extent()
            assert bounds.contains(*box.min), text
            assert bounds.contains(*box.max), text
