"""Plots of a clustering. Each is drawn on the given axes or on new ones, which are returned."""

from .curves import draw_stability, scores, silhouettes, sweep
from .distributions import draw_distributions
from .heatmaps import categories, profiles
from .iterations import History, animation, steps
from .scatter import clusters
from .topics import draw_topic_map, draw_topic_sizes, draw_topic_spreads

__all__ = [
    "History",
    "animation",
    "categories",
    "clusters",
    "draw_distributions",
    "draw_stability",
    "draw_topic_map",
    "draw_topic_sizes",
    "draw_topic_spreads",
    "profiles",
    "scores",
    "silhouettes",
    "steps",
    "sweep",
]
