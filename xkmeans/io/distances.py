"""Distances in the unit that users see. This module imports no reader, so that array models can use it."""

from typing import Any

import numpy as np

from ..arrays import Array

_EARTH_RADIUS_KM = 6371.0088  # the mean radius


def is_geographic(model: Any) -> bool:
    """Whether `model` was fitted on coordinates, as unit vectors."""
    return getattr(model.preparation, "is_geographic", False)


def convert_distances(distances: Array, model: Any) -> Array:
    """Convert the distances of a model of coordinates to kilometers along a great circle. Keep any others."""
    if not is_geographic(model) or model.metric == "manhattan":
        return distances
    chords = np.sqrt(2 * distances) if model.metric == "cosine" else distances
    return 2 * _EARTH_RADIUS_KM * np.arcsin(np.minimum(chords / 2, 1))
